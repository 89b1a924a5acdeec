/* A command is its operation's number, then a tag and a value for each field that is not zero, then
 * a zero. A field's tag is its place in the table below, from 1, so new fields go at the end. */
#include "catalog/state.h"

#include "base/cursor.h"

enum kind { KIND_BYTES, KIND_BOOL, KIND_U32, KIND_U64, KIND_MEMBERS };

#define AT(member) offsetof(struct catalog_command, member)

static const struct command_field {
    size_t offset;
    enum kind kind;
    uint32_t most; /* of a KIND_U32, which may be an enum */
} fields[] = {
    {AT(vhost), KIND_BYTES, 0},
    {AT(user), KIND_BYTES, 0},
    {AT(name), KIND_BYTES, 0},
    {AT(value), KIND_BYTES, 0},
    {AT(arguments), KIND_BYTES, 0},
    {AT(id), KIND_U64, 0},
    {AT(number), KIND_U64, 0},
    {AT(node), KIND_U32, UINT32_MAX},
    {AT(heir), KIND_U32, UINT32_MAX},
    {AT(limit), KIND_U32, UINT32_MAX},
    {AT(enabled), KIND_BOOL, 0},
    {AT(description), KIND_BYTES, 0},
    {AT(tags), KIND_BYTES, 0},
    {AT(default_queue_type), KIND_BYTES, 0},
    {AT(password_hash), KIND_BYTES, 0},
    {AT(hashing), KIND_U32, HASHING_MD5},
    {AT(patterns[ACCESS_CONFIGURE]), KIND_BYTES, 0},
    {AT(patterns[ACCESS_WRITE]), KIND_BYTES, 0},
    {AT(patterns[ACCESS_READ]), KIND_BYTES, 0},
    {AT(policy_kind), KIND_U32, POLICY_KIND_COUNT - 1},
    {AT(pattern), KIND_BYTES, 0},
    {AT(apply_to), KIND_U32, TARGET_ALL},
    {AT(targets), KIND_U32, TARGET_ALL},
    {AT(exchange_type), KIND_U32, EXCHANGE_TYPE_COUNT - 1},
    {AT(queue_type), KIND_U32, QUEUE_STREAM},
    {AT(durable), KIND_BOOL, 0},
    {AT(auto_delete), KIND_BOOL, 0},
    {AT(internal), KIND_BOOL, 0},
    {AT(if_unused), KIND_BOOL, 0},
    {AT(owner.node), KIND_U32, UINT32_MAX},
    {AT(owner.incarnation), KIND_U64, 0},
    {AT(owner.connection), KIND_U64, 0},
    {AT(members), KIND_MEMBERS, 0},
    {AT(destination), KIND_BYTES, 0},
    {AT(key), KIND_BYTES, 0},
    {AT(to_exchange), KIND_BOOL, 0},
    {AT(keeps_administrator), KIND_BOOL, 0},
    {AT(is_validated), KIND_BOOL, 0},
    {AT(unfit_types), KIND_U32, UINT32_MAX},
    {AT(index), KIND_U64, 0},
    {AT(expected_version), KIND_U64, 0},
    {AT(level), KIND_U32, UINT32_MAX},
    {AT(log_id), KIND_U64, 0},
};

_Static_assert(sizeof(enum queue_type) == sizeof(uint32_t), "enums are coded as KIND_U32");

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
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        const void *at = (const char *)command + fields[i].offset;
        uint64_t number = magnitude(fields[i].kind, at);
        if (number == 0)
            continue;
        assert(fields[i].kind != KIND_U32 || number <= fields[i].most);
        write_u8(out, (uint8_t)(i + 1));
        if (fields[i].kind == KIND_MEMBERS)
            members_encode(at, out);
        else
            write_varint(out, number);
        if (fields[i].kind == KIND_BYTES)
            write_bytes(out, *(const struct bytes *)at);
    }
    write_u8(out, 0);
}

static void decode_field(struct cursor *in, const struct command_field *field, void *at) {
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
        cursor_refuse_unknown(in, tag > ARRAY_LEN(fields));
        if (!in->failed)
            decode_field(in, &fields[tag - 1], (char *)out + fields[tag - 1].offset);
    }
    return !in->failed;
}
