#include "codec/amqp10/composite.h"

#include "base/memory.h"
#include "codec/amqp10/quick.h"

enum shape {
    SHAPE_IGNORED,
    SHAPE_FLAG,    /* bool: null is false */
    SHAPE_ROLE,    /* bool, mandatory */
    SHAPE_NUMBER,  /* uint32_t, mandatory */
    SHAPE_OPTION,  /* struct amqp10_option */
    SHAPE_SIZE,    /* uint64_t: null is 0 */
    SHAPE_NAME,    /* struct bytes, mandatory */
    SHAPE_TEXT,    /* struct bytes */
    SHAPE_ENCODED, /* struct bytes */
};

struct field_layout {
    uint8_t shape, type;
    uint16_t offset;
};

#define AT(shape, type, member)                                                                    \
    { SHAPE_##shape, AMQP10_##type, offsetof(struct amqp10_composite, member) }
#define FLAG(member) AT(FLAG, BOOL, member)
#define UINT(member) AT(NUMBER, UINT, member)
#define OPTION(member) AT(OPTION, UINT, member)
#define ENCODED(member) AT(ENCODED, NULL, member)
#define IGNORED                                                                                    \
    { SHAPE_IGNORED, AMQP10_NULL, 0 }

static const struct field_layout open_fields[] = {AT(NAME, STRING, open.container_id),
                                                  AT(TEXT, STRING, open.hostname),
                                                  OPTION(open.max_frame_size),
                                                  AT(OPTION, USHORT, open.channel_max),
                                                  OPTION(open.idle_timeout_ms),
                                                  IGNORED,
                                                  IGNORED,
                                                  ENCODED(open.offered_capabilities),
                                                  ENCODED(open.desired_capabilities),
                                                  ENCODED(open.properties)};
static const struct field_layout begin_fields[] = {
    AT(OPTION, USHORT, begin.remote_channel), UINT(begin.next_outgoing_id),
    UINT(begin.incoming_window), UINT(begin.outgoing_window), OPTION(begin.handle_max)};
static const struct field_layout attach_fields[] = {AT(NAME, STRING, attach.name),
                                                    UINT(attach.handle),
                                                    AT(ROLE, BOOL, attach.is_receiver),
                                                    AT(OPTION, UBYTE, attach.sender_mode),
                                                    AT(OPTION, UBYTE, attach.receiver_mode),
                                                    ENCODED(attach.source),
                                                    ENCODED(attach.target),
                                                    ENCODED(attach.unsettled),
                                                    IGNORED,
                                                    OPTION(attach.initial_delivery_count),
                                                    AT(SIZE, ULONG, attach.max_message_size),
                                                    ENCODED(attach.offered_capabilities),
                                                    ENCODED(attach.desired_capabilities),
                                                    ENCODED(attach.properties)};
static const struct field_layout flow_fields[] = {OPTION(flow.next_incoming_id),
                                                  UINT(flow.incoming_window),
                                                  UINT(flow.next_outgoing_id),
                                                  UINT(flow.outgoing_window),
                                                  OPTION(flow.handle),
                                                  OPTION(flow.delivery_count),
                                                  OPTION(flow.link_credit),
                                                  OPTION(flow.available),
                                                  FLAG(flow.drain),
                                                  FLAG(flow.echo),
                                                  ENCODED(flow.properties)};
static const struct field_layout transfer_fields[] = {UINT(transfer.handle),
                                                      OPTION(transfer.delivery_id),
                                                      AT(TEXT, BINARY, transfer.delivery_tag),
                                                      OPTION(transfer.message_format),
                                                      FLAG(transfer.settled),
                                                      FLAG(transfer.more),
                                                      AT(OPTION, UBYTE, transfer.receiver_mode),
                                                      ENCODED(transfer.state),
                                                      FLAG(transfer.resume),
                                                      FLAG(transfer.aborted)};
static const struct field_layout disposition_fields[] = {
    AT(ROLE, BOOL, disposition.is_receiver), UINT(disposition.first), OPTION(disposition.last),
    FLAG(disposition.settled), ENCODED(disposition.state)};
static const struct field_layout detach_fields[] = {UINT(detach.handle), FLAG(detach.closed),
                                                    ENCODED(detach.error)};
static const struct field_layout reason_fields[] = {ENCODED(reason)};
static const struct field_layout error_fields[] = {
    AT(NAME, SYMBOL, error.condition), AT(TEXT, STRING, error.description), ENCODED(error.info)};
#define TERMINUS_FIELDS                                                                            \
    AT(TEXT, STRING, terminus.address), OPTION(terminus.durable),                                  \
        AT(TEXT, SYMBOL, terminus.expiry_policy), OPTION(terminus.timeout_s),                      \
        FLAG(terminus.dynamic), ENCODED(terminus.node_properties)
static const struct field_layout source_fields[] = {TERMINUS_FIELDS,
                                                    AT(TEXT, SYMBOL, terminus.distribution_mode),
                                                    ENCODED(terminus.filter),
                                                    ENCODED(terminus.default_outcome),
                                                    ENCODED(terminus.outcomes),
                                                    ENCODED(terminus.capabilities)};
static const struct field_layout target_fields[] = {TERMINUS_FIELDS,
                                                    ENCODED(terminus.capabilities)};
static const struct field_layout modified_fields[] = {FLAG(modified.delivery_failed),
                                                      FLAG(modified.undeliverable_here),
                                                      ENCODED(modified.annotations)};
static const struct field_layout header_fields[] = {
    FLAG(header.durable), AT(OPTION, UBYTE, header.priority), OPTION(header.ttl_ms),
    FLAG(header.first_acquirer), OPTION(header.delivery_count)};
static const struct field_layout mechanisms_fields[] = {ENCODED(sasl.mechanisms)};
static const struct field_layout init_fields[] = {AT(NAME, SYMBOL, sasl.mechanism),
                                                  AT(TEXT, BINARY, sasl.data)};
static const struct field_layout exchange_fields[] = {AT(NAME, BINARY, sasl.data)};
static const struct field_layout outcome_fields[] = {AT(NUMBER, UBYTE, sasl.code)};

#define FIELDS(fields) fields, ARRAY_LEN(fields)
static const struct layout {
    const char *name;
    const struct field_layout *fields;
    size_t count;
} layouts[AMQP10_KINDS] = {
    [AMQP10_OPEN] = {"amqp:open:list", FIELDS(open_fields)},
    [AMQP10_BEGIN] = {"amqp:begin:list", FIELDS(begin_fields)},
    [AMQP10_ATTACH] = {"amqp:attach:list", FIELDS(attach_fields)},
    [AMQP10_FLOW] = {"amqp:flow:list", FIELDS(flow_fields)},
    [AMQP10_TRANSFER] = {"amqp:transfer:list", FIELDS(transfer_fields)},
    [AMQP10_DISPOSITION] = {"amqp:disposition:list", FIELDS(disposition_fields)},
    [AMQP10_DETACH] = {"amqp:detach:list", FIELDS(detach_fields)},
    [AMQP10_END] = {"amqp:end:list", FIELDS(reason_fields)},
    [AMQP10_CLOSE] = {"amqp:close:list", FIELDS(reason_fields)},
    [AMQP10_ERROR] = {"amqp:error:list", FIELDS(error_fields)},
    [AMQP10_RECEIVED] = {.name = "amqp:received:list"},
    [AMQP10_ACCEPTED] = {.name = "amqp:accepted:list"},
    [AMQP10_REJECTED] = {"amqp:rejected:list", FIELDS(reason_fields)},
    [AMQP10_RELEASED] = {.name = "amqp:released:list"},
    [AMQP10_MODIFIED] = {"amqp:modified:list", FIELDS(modified_fields)},
    [AMQP10_SOURCE] = {"amqp:source:list", FIELDS(source_fields)},
    [AMQP10_TARGET] = {"amqp:target:list", FIELDS(target_fields)},
    [AMQP10_DELETE_ON_CLOSE] = {.name = "amqp:delete-on-close:list"},
    [AMQP10_COORDINATOR] = {.name = "amqp:coordinator:list"},
    [AMQP10_SASL_MECHANISMS] = {"amqp:sasl-mechanisms:list", FIELDS(mechanisms_fields)},
    [AMQP10_SASL_INIT] = {"amqp:sasl-init:list", FIELDS(init_fields)},
    [AMQP10_SASL_CHALLENGE] = {"amqp:sasl-challenge:list", FIELDS(exchange_fields)},
    [AMQP10_SASL_RESPONSE] = {"amqp:sasl-response:list", FIELDS(exchange_fields)},
    [AMQP10_SASL_OUTCOME] = {"amqp:sasl-outcome:list", FIELDS(outcome_fields)},
    [AMQP10_HEADER] = {"amqp:header:list", FIELDS(header_fields)},
    [AMQP10_DELIVERY_ANNOTATIONS] = {.name = "amqp:delivery-annotations:map"},
    [AMQP10_MESSAGE_ANNOTATIONS] = {.name = "amqp:message-annotations:map"},
    [AMQP10_PROPERTIES] = {.name = "amqp:properties:list"},
    [AMQP10_APPLICATION_PROPERTIES] = {.name = "amqp:application-properties:map"},
    [AMQP10_DATA] = {.name = "amqp:data:binary"},
    [AMQP10_SEQUENCE] = {.name = "amqp:amqp-sequence:list"},
    [AMQP10_VALUE] = {.name = "amqp:amqp-value:*"},
    [AMQP10_FOOTER] = {.name = "amqp:footer:map"},
};

static enum amqp10_kind kind_of_code(uint64_t code) {
    return code < AMQP10_KINDS && layouts[code].name != NULL ? (enum amqp10_kind)code
                                                             : AMQP10_NO_KIND;
}

enum amqp10_kind amqp10_kind_of(struct bytes descriptor) {
    if (descriptor.len == 2 && descriptor.data[0] == CODE_SMALL_ULONG)
        return kind_of_code(descriptor.data[1]);
    struct amqp10_value value = amqp10_decode(descriptor);
    if (value.type == AMQP10_ULONG)
        return kind_of_code(value.number);
    for (enum amqp10_kind kind = 0; value.type == AMQP10_SYMBOL && kind < AMQP10_KINDS; kind++)
        if (layouts[kind].name != NULL && bytes_is(value.data, layouts[kind].name))
            return kind;
    return AMQP10_NO_KIND;
}

const char *amqp10_kind_name(enum amqp10_kind kind) {
    return kind == AMQP10_NO_KIND ? "an unknown type" : layouts[kind].name;
}

/* Clients are careless about the width of a number and the type of a text, so any will do. */
static bool fits(const struct amqp10_value *value, enum amqp10_type type) {
    if (value->type == type)
        return true;
    if (!amqp10_is_unsigned(type))
        return type != AMQP10_BOOL && (amqp10_is_text(value->type) || value->type == AMQP10_BINARY);
    uint64_t most = UINT64_MAX >> (64 - (8U << (type - AMQP10_UBYTE)));
    return (amqp10_is_unsigned(value->type) || amqp10_is_signed(value->type)) &&
           value->number <= most;
}

static const char *take_field(const struct field_layout *field, const struct amqp10_value *value,
                              struct amqp10_composite *composite) {
    void *member = (char *)composite + field->offset;
    bool is_null = value->type == AMQP10_NULL;
    if (field->shape == SHAPE_IGNORED)
        return NULL;
    if (field->shape == SHAPE_ENCODED) {
        *(struct bytes *)member = is_null ? (struct bytes){0} : value->encoded;
        return amqp10_is_compound(value->type) && value->data.len + value->count > 0
                   ? amqp10_validate(value->encoded)
                   : NULL;
    }
    if (is_null &&
        (field->shape == SHAPE_ROLE || field->shape == SHAPE_NUMBER || field->shape == SHAPE_NAME))
        return "a mandatory field is missing";
    if (!is_null && !fits(value, field->type))
        return "a field is of the wrong type";
    if (field->shape == SHAPE_FLAG || field->shape == SHAPE_ROLE)
        *(bool *)member = value->number != 0;
    else if (field->shape == SHAPE_NUMBER)
        *(uint32_t *)member = (uint32_t)value->number;
    else if (field->shape == SHAPE_OPTION)
        *(struct amqp10_option *)member = (struct amqp10_option){!is_null, (uint32_t)value->number};
    else if (field->shape == SHAPE_SIZE)
        *(uint64_t *)member = value->number;
    else
        *(struct bytes *)member = value->data;
    return NULL;
}

const char *amqp10_read_composite(struct cursor *c, struct amqp10_composite *out) {
    static const char cut_short[] = "a list is cut short, or holds a value of no known type";
    if (quick_read_composite(c, out))
        return NULL;
    struct amqp10_value list, value;
    amqp10_read(c, &list);
    *out = (struct amqp10_composite){.kind = amqp10_kind_of(list.descriptor)};
    if (c->failed)
        return cut_short;
    if (list.type != AMQP10_LIST)
        return list.type == AMQP10_NULL && out->kind == AMQP10_NO_KIND
                   ? NULL
                   : "a described list was expected";
    const struct layout *layout = &layouts[out->kind];
    struct amqp10_items items = amqp10_items_of(&list);
    for (size_t i = 0; i < layout->count; i++) {
        amqp10_next(&items, &value);
        const char *fault =
            items.in.failed ? cut_short : take_field(&layout->fields[i], &value, out);
        if (fault != NULL)
            return fault;
    }
    return NULL;
}

const char *amqp10_decode_composite(struct bytes encoded, struct amqp10_composite *out) {
    struct cursor c = cursor_over(encoded.len > 0 ? encoded : BYTES("\x40"));
    return amqp10_read_composite(&c, out);
}

/* False if it wrote a value that may be left out at the end of the list. */
static bool put_field(struct buffer *out, const struct field_layout *field,
                      const struct amqp10_composite *composite) {
    const void *member = (const char *)composite + field->offset;
    const struct bytes *text = member;
    const struct amqp10_option *option = member;
    if (field->shape == SHAPE_FLAG || field->shape == SHAPE_ROLE) {
        amqp10_put_number(out, AMQP10_BOOL, *(const bool *)member);
        return field->shape == SHAPE_ROLE || *(const bool *)member;
    }
    if (field->shape == SHAPE_NUMBER) {
        amqp10_put_number(out, field->type, *(const uint32_t *)member);
    } else if (field->shape == SHAPE_OPTION && option->is_set) {
        amqp10_put_number(out, field->type, option->value);
    } else if (field->shape == SHAPE_SIZE && *(const uint64_t *)member != 0) {
        amqp10_put_number(out, field->type, *(const uint64_t *)member);
    } else if (field->shape == SHAPE_NAME || (field->shape == SHAPE_TEXT && text->data != NULL)) {
        amqp10_put_bytes(out, field->type, *text);
    } else if (field->shape == SHAPE_ENCODED && text->len > 0) {
        write_bytes(out, *text);
    } else {
        amqp10_put_null(out);
        return false;
    }
    return true;
}

void amqp10_put_composite(struct buffer *out, const struct amqp10_composite *composite) {
    const struct layout *layout = &layouts[composite->kind];
    amqp10_put_descriptor(out, (uint8_t)composite->kind);
    size_t list = amqp10_open(out), end = list;
    uint32_t count = 0;
    for (uint32_t i = 0; i < layout->count; i++) {
        if (put_field(out, &layout->fields[i], composite)) {
            count = i + 1;
            end = out->len;
        }
    }
    out->len = end;
    amqp10_close(out, list, AMQP10_LIST, count);
}
