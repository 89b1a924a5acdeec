/* A command is its operation's number, then a tag and a value for each field that is not zero, then
 * a zero. Operations share tags, so each has a layout that says which field a tag stands for. */
#include "catalog/state.h"

#include "base/cursor.h"
#include "catalog/command_tags.h"

enum kind { KIND_BYTES, KIND_BOOL, KIND_U32, KIND_U64, KIND_MEMBERS };

union value {
    struct bytes bytes;
    bool flag;
    uint32_t u32;
    uint64_t u64;
    struct members members;
};

static const size_t kind_sizes[] = {
    [KIND_BYTES] = sizeof(struct bytes),     [KIND_BOOL] = sizeof(bool),
    [KIND_U32] = sizeof(uint32_t),           [KIND_U64] = sizeof(uint64_t),
    [KIND_MEMBERS] = sizeof(struct members),
};

static const struct encoding {
    enum kind kind;
    uint32_t most; /* of a KIND_U32, which may be an enum */
} encodings[TAG_END] = {
    [TAG_VHOST] = {KIND_BYTES, 0},
    [TAG_USER] = {KIND_BYTES, 0},
    [TAG_NAME] = {KIND_BYTES, 0},
    [TAG_VALUE] = {KIND_BYTES, 0},
    [TAG_ARGUMENTS] = {KIND_BYTES, 0},
    [TAG_ID] = {KIND_U64, 0},
    [TAG_NUMBER] = {KIND_U64, 0},
    [TAG_NODE] = {KIND_U32, UINT32_MAX},
    [TAG_HEIR] = {KIND_U32, UINT32_MAX},
    [TAG_LIMIT] = {KIND_U32, UINT32_MAX},
    [TAG_ENABLED] = {KIND_BOOL, 0},
    [TAG_DESCRIPTION] = {KIND_BYTES, 0},
    [TAG_TAGS] = {KIND_BYTES, 0},
    [TAG_DEFAULT_QUEUE_TYPE] = {KIND_BYTES, 0},
    [TAG_PASSWORD_HASH] = {KIND_BYTES, 0},
    [TAG_HASHING] = {KIND_U32, HASHING_MD5},
    [TAG_CONFIGURE_PATTERN] = {KIND_BYTES, 0},
    [TAG_WRITE_PATTERN] = {KIND_BYTES, 0},
    [TAG_READ_PATTERN] = {KIND_BYTES, 0},
    [TAG_POLICY_KIND] = {KIND_U32, POLICY_KIND_COUNT - 1},
    [TAG_PATTERN] = {KIND_BYTES, 0},
    [TAG_APPLY_TO] = {KIND_U32, TARGET_ALL},
    [TAG_TARGETS] = {KIND_U32, TARGET_ALL},
    [TAG_EXCHANGE_TYPE] = {KIND_U32, EXCHANGE_TYPE_COUNT - 1},
    [TAG_QUEUE_TYPE] = {KIND_U32, QUEUE_KV},
    [TAG_DURABLE] = {KIND_BOOL, 0},
    [TAG_AUTO_DELETE] = {KIND_BOOL, 0},
    [TAG_INTERNAL] = {KIND_BOOL, 0},
    [TAG_IF_UNUSED] = {KIND_BOOL, 0},
    [TAG_OWNER_NODE] = {KIND_U32, UINT32_MAX},
    [TAG_OWNER_INCARNATION] = {KIND_U64, 0},
    [TAG_OWNER_CONNECTION] = {KIND_U64, 0},
    [TAG_MEMBERS] = {KIND_MEMBERS, 0},
    [TAG_DESTINATION] = {KIND_BYTES, 0},
    [TAG_KEY] = {KIND_BYTES, 0},
    [TAG_TO_EXCHANGE] = {KIND_BOOL, 0},
    [TAG_KEEPS_ADMINISTRATOR] = {KIND_BOOL, 0},
    [TAG_IS_VALIDATED] = {KIND_BOOL, 0},
    [TAG_UNFIT_TYPES] = {KIND_U32, UINT32_MAX},
    [TAG_INDEX] = {KIND_U64, 0},
    [TAG_EXPECTED_VERSION] = {KIND_U64, 0},
    [TAG_LEVEL] = {KIND_U32, UINT32_MAX},
    [TAG_LOG_ID] = {KIND_U64, 0},
    [TAG_NEW_HOME] = {KIND_U32, UINT32_MAX},
    [TAG_RELOCATION] = {KIND_U64, 0},
    [TAG_RELOCATION_END] = {KIND_U32, RELOCATION_ENDS - 1},
};

/* Where a tag's value is in a command. The size is 0 if the operation has no such field. */
struct place {
    uint16_t offset, size;
};
typedef struct place layout[TAG_END];

#define FIELD(tag, member)                                                                         \
    [tag] = {offsetof(struct catalog_command, member), sizeof((struct catalog_command *)0)->member}

static const layout common = {
    FIELD(TAG_VHOST, vhost),
    FIELD(TAG_KEEPS_ADMINISTRATOR, keeps_administrator),
    FIELD(TAG_IS_VALIDATED, is_validated),
    FIELD(TAG_EXPECTED_VERSION, expected_version),
};
static const layout add_queue = {
    FIELD(TAG_NAME, add_queue.name),
    FIELD(TAG_ARGUMENTS, add_queue.arguments),
    FIELD(TAG_QUEUE_TYPE, add_queue.type),
    FIELD(TAG_DURABLE, add_queue.durable),
    FIELD(TAG_AUTO_DELETE, add_queue.auto_delete),
    FIELD(TAG_OWNER_NODE, add_queue.owner.node),
    FIELD(TAG_OWNER_INCARNATION, add_queue.owner.incarnation),
    FIELD(TAG_OWNER_CONNECTION, add_queue.owner.connection),
    FIELD(TAG_NUMBER, add_queue.max_queues),
    FIELD(TAG_ID, add_queue.id),
    FIELD(TAG_MEMBERS, add_queue.placement.members),
    FIELD(TAG_NODE, add_queue.placement.home),
    FIELD(TAG_LIMIT, add_queue.placement.replica_limit.count),
    FIELD(TAG_HEIR, add_queue.placement.replica_limit.node),
    FIELD(TAG_ENABLED, add_queue.placement.is_paused),
    FIELD(TAG_INDEX, add_queue.placement.kept_index),
    FIELD(TAG_LOG_ID, add_queue.placement.log_id),
    FIELD(TAG_NEW_HOME, add_queue.placement.relocation.to),
    FIELD(TAG_RELOCATION, add_queue.placement.relocation.number),
};
static const layout put_node = {
    FIELD(TAG_NODE, put_node.node),
    FIELD(TAG_NAME, put_node.name),
    FIELD(TAG_NUMBER, put_node.port),
};
static const layout forget_node = {
    FIELD(TAG_NODE, forget_node.node),
    FIELD(TAG_HEIR, forget_node.heir),
    FIELD(TAG_ID, forget_node.incarnation),
    FIELD(TAG_IF_UNUSED, forget_node.keeps_only_copies),
};
static const layout set_draining = {
    FIELD(TAG_NODE, set_draining.node),
    FIELD(TAG_ENABLED, set_draining.is_draining),
};
static const layout start_node = {
    FIELD(TAG_NODE, start_node.node),
    FIELD(TAG_ID, start_node.incarnation),
    FIELD(TAG_NUMBER, start_node.highest_log_id),
    FIELD(TAG_LEVEL, start_node.newest_level),
    FIELD(TAG_VALUE, start_node.zone),
};
static const layout set_zone = {
    FIELD(TAG_NODE, set_zone.node),
    FIELD(TAG_VALUE, set_zone.zone),
};
static const layout expire_node = {
    FIELD(TAG_NODE, expire_node.node),
    FIELD(TAG_ID, expire_node.incarnation),
    FIELD(TAG_NUMBER, expire_node.first_spared_id),
};
static const layout put_vhost = {
    FIELD(TAG_NAME, put_vhost.name), FIELD(TAG_DESCRIPTION, put_vhost.description),
    FIELD(TAG_TAGS, put_vhost.tags), FIELD(TAG_DEFAULT_QUEUE_TYPE, put_vhost.default_queue_type),
    FIELD(TAG_ID, put_vhost.id),
};
static const layout delete_vhost = {
    FIELD(TAG_NAME, delete_vhost.name),
    FIELD(TAG_ENABLED, delete_vhost.only_if_closing),
};
static const layout vhost_flag = {FIELD(TAG_ENABLED, vhost_flag.is_set)};
static const layout set_limit = {
    FIELD(TAG_USER, set_limit.user),
    FIELD(TAG_LIMIT, set_limit.which),
    FIELD(TAG_NUMBER, set_limit.value),
    FIELD(TAG_ENABLED, set_limit.keeps_negative),
};
static const layout put_user = {
    FIELD(TAG_NAME, put_user.name),      FIELD(TAG_PASSWORD_HASH, put_user.password_hash),
    FIELD(TAG_TAGS, put_user.tags),      FIELD(TAG_HASHING, put_user.hashing),
    FIELD(TAG_ID, put_user.login_epoch),
};
static const layout delete_user = {FIELD(TAG_NAME, delete_user.name)};
static const layout permissions = {
    FIELD(TAG_USER, permissions.user),
    FIELD(TAG_CONFIGURE_PATTERN, permissions.patterns[ACCESS_CONFIGURE]),
    FIELD(TAG_WRITE_PATTERN, permissions.patterns[ACCESS_WRITE]),
    FIELD(TAG_READ_PATTERN, permissions.patterns[ACCESS_READ]),
    FIELD(TAG_NAME, permissions.exchange),
    FIELD(TAG_ENABLED, permissions.clears_all_exchanges),
};
static const layout policy = {
    FIELD(TAG_NAME, policy.name),       FIELD(TAG_POLICY_KIND, policy.kind),
    FIELD(TAG_PATTERN, policy.pattern), FIELD(TAG_ARGUMENTS, policy.definition),
    FIELD(TAG_NUMBER, policy.priority), FIELD(TAG_APPLY_TO, policy.apply_to),
    FIELD(TAG_TARGETS, policy.targets),
};
static const layout parameter = {
    FIELD(TAG_NAME, parameter.name),
    FIELD(TAG_VALUE, parameter.value),
};
static const layout vhost_parameter = {
    FIELD(TAG_NAME, parameter.name),
    FIELD(TAG_ARGUMENTS, parameter.value),
    FIELD(TAG_KEY, parameter.component),
    FIELD(TAG_USER, parameter.author),
    FIELD(TAG_ID, parameter.id),
    FIELD(TAG_NODE, parameter.run.node),
    FIELD(TAG_NUMBER, parameter.run.moved),
    FIELD(TAG_INDEX, parameter.run.position),
};
static const layout add_exchange = {
    FIELD(TAG_NAME, add_exchange.name),
    FIELD(TAG_ARGUMENTS, add_exchange.arguments),
    FIELD(TAG_EXCHANGE_TYPE, add_exchange.type),
    FIELD(TAG_DURABLE, add_exchange.durable),
    FIELD(TAG_AUTO_DELETE, add_exchange.auto_delete),
    FIELD(TAG_INTERNAL, add_exchange.internal),
    FIELD(TAG_NUMBER, add_exchange.max_exchanges),
    FIELD(TAG_ID, add_exchange.id),
    FIELD(TAG_MEMBERS, add_exchange.placement.members),
    FIELD(TAG_NODE, add_exchange.placement.home),
    FIELD(TAG_LIMIT, add_exchange.placement.replica_limit.count),
    FIELD(TAG_HEIR, add_exchange.placement.replica_limit.node),
    FIELD(TAG_ENABLED, add_exchange.placement.is_paused),
    FIELD(TAG_INDEX, add_exchange.placement.kept_index),
    FIELD(TAG_LOG_ID, add_exchange.placement.log_id),
};
static const layout delete_exchange = {
    FIELD(TAG_NAME, delete_exchange.name),
    FIELD(TAG_ID, delete_exchange.id),
    FIELD(TAG_IF_UNUSED, delete_exchange.if_unused),
    FIELD(TAG_ENABLED, delete_exchange.guard.is_retired),
    FIELD(TAG_INDEX, delete_exchange.guard.kept_index),
};
static const layout delete_queue = {
    FIELD(TAG_ID, delete_queue.id),
    FIELD(TAG_ENABLED, delete_queue.guard.is_retired),
    FIELD(TAG_INDEX, delete_queue.guard.kept_index),
};
static const layout keep_queue = {
    FIELD(TAG_ID, keep_queue.id),
    FIELD(TAG_INDEX, keep_queue.kept_index),
};
static const layout release_owner = {
    FIELD(TAG_OWNER_NODE, release_owner.owner.node),
    FIELD(TAG_OWNER_INCARNATION, release_owner.owner.incarnation),
    FIELD(TAG_OWNER_CONNECTION, release_owner.owner.connection),
};
static const layout binding = {
    FIELD(TAG_NAME, binding.source),
    FIELD(TAG_DESTINATION, binding.destination),
    FIELD(TAG_KEY, binding.key),
    FIELD(TAG_ARGUMENTS, binding.arguments),
    FIELD(TAG_TO_EXCHANGE, binding.to_exchange),
    FIELD(TAG_OWNER_NODE, binding.requester.node),
    FIELD(TAG_OWNER_INCARNATION, binding.requester.incarnation),
    FIELD(TAG_OWNER_CONNECTION, binding.requester.connection),
    FIELD(TAG_ENABLED, binding.ignores_owner),
    FIELD(TAG_UNFIT_TYPES, binding.unfit_types),
};
static const layout set_members = {
    FIELD(TAG_ID, set_members.id),
    FIELD(TAG_MEMBERS, set_members.members),
    FIELD(TAG_LIMIT, set_members.replica_limit.count),
    FIELD(TAG_HEIR, set_members.replica_limit.node),
};
static const layout begin_relocation = {
    FIELD(TAG_ID, begin_relocation.id),
    FIELD(TAG_NEW_HOME, begin_relocation.node),
};
static const layout end_relocation = {
    FIELD(TAG_ID, end_relocation.id),
    FIELD(TAG_RELOCATION, end_relocation.number),
    FIELD(TAG_RELOCATION_END, end_relocation.how),
};
static const layout set_arguments = {
    FIELD(TAG_ID, set_arguments.id),
    FIELD(TAG_ARGUMENTS, set_arguments.arguments),
};
static const layout set_paused = {
    FIELD(TAG_ID, set_paused.id),
    FIELD(TAG_ENABLED, set_paused.is_paused),
};
static const layout import_part = {
    FIELD(TAG_NODE, import_part.node),
    FIELD(TAG_NUMBER, import_part.offset),
    FIELD(TAG_VALUE, import_part.commands),
    FIELD(TAG_ENABLED, import_part.only_if_unseeded),
};
static const layout set_loaded_digest = {FIELD(TAG_VALUE, set_loaded_digest.digest)};
static const layout raise_level = {
    FIELD(TAG_LEVEL, raise_level.level),
    FIELD(TAG_ENABLED, raise_level.only_if_unset),
};
static const layout set_term = {FIELD(TAG_NUMBER, set_term.term)};

static const struct place *const layouts[CATALOG_OP_END] = {
    [CATALOG_PUT_NODE] = put_node,
    [CATALOG_FORGET_NODE] = forget_node,
    [CATALOG_SET_DRAINING] = set_draining,
    [CATALOG_START_NODE] = start_node,
    [CATALOG_EXPIRE_NODE] = expire_node,
    [CATALOG_PUT_VHOST] = put_vhost,
    [CATALOG_DELETE_VHOST] = delete_vhost,
    [CATALOG_SET_TRACING] = vhost_flag,
    [CATALOG_SET_PROTECTED] = vhost_flag,
    [CATALOG_SET_VHOST_LIMIT] = set_limit,
    [CATALOG_PUT_USER] = put_user,
    [CATALOG_DELETE_USER] = delete_user,
    [CATALOG_SET_USER_LIMIT] = set_limit,
    [CATALOG_SET_PERMISSIONS] = permissions,
    [CATALOG_CLEAR_PERMISSIONS] = permissions,
    [CATALOG_SET_TOPIC_PERMISSIONS] = permissions,
    [CATALOG_CLEAR_TOPIC_PERMISSIONS] = permissions,
    [CATALOG_PUT_POLICY] = policy,
    [CATALOG_DELETE_POLICY] = policy,
    [CATALOG_PUT_PARAMETER] = parameter,
    [CATALOG_DELETE_PARAMETER] = parameter,
    [CATALOG_PUT_VHOST_PARAMETER] = vhost_parameter,
    [CATALOG_DELETE_VHOST_PARAMETER] = vhost_parameter,
    [CATALOG_SET_PARAMETER_RUN] = vhost_parameter,
    [CATALOG_ADD_EXCHANGE] = add_exchange,
    [CATALOG_DELETE_EXCHANGE] = delete_exchange,
    [CATALOG_ADD_QUEUE] = add_queue,
    [CATALOG_DELETE_QUEUE] = delete_queue,
    [CATALOG_RELEASE_OWNER] = release_owner,
    [CATALOG_BIND] = binding,
    [CATALOG_UNBIND] = binding,
    [CATALOG_SET_MEMBERS] = set_members,
    [CATALOG_SET_ARGUMENTS] = set_arguments,
    [CATALOG_SET_PAUSED] = set_paused,
    [CATALOG_STAGE_IMPORT] = import_part,
    [CATALOG_FINISH_IMPORT] = import_part,
    [CATALOG_SET_LOADED_DIGEST] = set_loaded_digest,
    [CATALOG_KEEP_QUEUE] = keep_queue,
    [CATALOG_SET_CLOSING] = vhost_flag,
    [CATALOG_RAISE_LEVEL] = raise_level,
    [CATALOG_BEGIN_RELOCATION] = begin_relocation,
    [CATALOG_END_RELOCATION] = end_relocation,
    [CATALOG_SET_ZONE] = set_zone,
    [CATALOG_SET_TERM] = set_term,
};

_Static_assert(offsetof(struct catalog_command, add_queue) + sizeof(struct command_add_queue) ==
                   sizeof(struct catalog_command),
               "the union's first member must be its largest");

static struct place place_of(enum catalog_op op, enum command_tag tag) {
    struct place place = common[tag].size != 0 ? common[tag] : layouts[op][tag];
    assert(place.size == 0 || place.size == kind_sizes[encodings[tag].kind]);
    return place;
}

/* A number's value, or the length of anything else. */
static uint64_t magnitude(enum kind kind, const void *at) {
    switch (kind) {
    case KIND_BYTES:
        return ((const struct bytes *)at)->len;
    case KIND_BOOL:
        return *(const bool *)at;
    case KIND_U32:
        return *(const uint32_t *)at;
    case KIND_U64:
        return *(const uint64_t *)at;
    case KIND_MEMBERS:
        return ((const struct members *)at)->count;
    }
    return 0;
}

void command_encode(struct buffer *out, const struct catalog_command *command) {
    assert(command->op > 0 && command->op < CATALOG_OP_END);
    write_u8(out, (uint8_t)command->op);
    for (enum command_tag tag = 1; tag < TAG_END; tag++) {
        struct place place = place_of(command->op, tag);
        const void *at = (const char *)command + place.offset;
        uint64_t number = place.size == 0 ? 0 : magnitude(encodings[tag].kind, at);
        if (number == 0)
            continue;
        assert(encodings[tag].kind != KIND_U32 || number <= encodings[tag].most);
        write_u8(out, (uint8_t)tag);
        if (encodings[tag].kind == KIND_MEMBERS)
            members_encode(at, out);
        else
            write_varint(out, number);
        if (encodings[tag].kind == KIND_BYTES)
            write_bytes(out, *(const struct bytes *)at);
    }
    write_u8(out, 0);
}

static void decode_field(struct cursor *in, const struct encoding *field, void *at) {
    uint64_t number = field->kind == KIND_MEMBERS ? 0 : read_varint(in);
    switch (field->kind) {
    case KIND_BYTES:
        *(struct bytes *)at = read_bytes(in, number);
        break;
    case KIND_BOOL:
        *(bool *)at = number != 0;
        break;
    case KIND_U32:
        *(uint32_t *)at = (uint32_t)number;
        cursor_refuse_unknown(in, number > field->most);
        break;
    case KIND_U64:
        *(uint64_t *)at = number;
        break;
    case KIND_MEMBERS:
        members_decode(in, at);
        break;
    }
}

bool command_decode(struct cursor *in, struct catalog_command *out) {
    *out = (struct catalog_command){.op = read_u8(in)};
    in->failed |= out->op == 0;
    cursor_refuse_unknown(in, out->op >= CATALOG_OP_END);
    for (uint8_t tag; (tag = read_u8(in)) != 0;) {
        cursor_refuse_unknown(in, tag >= TAG_END);
        if (in->failed)
            break;
        /* Stored commands may have fields that their operation never read. */
        union value unused;
        struct place place = place_of(out->op, tag);
        decode_field(in, &encodings[tag],
                     place.size != 0 ? (char *)out + place.offset : (void *)&unused);
    }
    return !in->failed;
}
