/* From the filters and properties of a consuming link to the arguments of its consumer. */
#include "codec/amqp10/fields.h"
#include "message/selector.h"
#include "protocol/amqp10/session.h"

enum { MOST_FILTERS = 32 }; /* further ones are not applied */

/* Each appends the argument, or returns false for a value that it cannot use. */
typedef bool put_argument(struct buffer *out, const char *name, const struct amqp10_value *value);

static bool put_offset(struct buffer *out, const char *name, const struct amqp10_value *value) {
    bool is_integer = amqp10_is_unsigned(value->type) || amqp10_is_signed(value->type);
    if (value->type == AMQP10_TIMESTAMP)
        table_put_timestamp(out, name, (int64_t)value->number < 0 ? 0 : value->number / 1000);
    else if (amqp10_is_text(value->type))
        table_put_string(out, name, value->data);
    else if (is_integer && value->number <= INT64_MAX)
        table_put_i64(out, name, (int64_t)value->number);
    else
        return false;
    return true;
}

static bool put_values(struct buffer *out, const char *name, const struct amqp10_value *value) {
    struct amqp10_value plain = *value;
    plain.descriptor = (struct bytes){0};
    return (value->type == AMQP10_STRING || value->type == AMQP10_LIST) &&
           amqp10_to_field(out, bytes_of(name), &plain);
}

static bool put_flag(struct buffer *out, const char *name, const struct amqp10_value *value) {
    if (value->type == AMQP10_BOOL)
        table_put_bool(out, name, value->number != 0);
    return value->type == AMQP10_BOOL;
}

static bool put_sql(struct buffer *out, const char *name, const struct amqp10_value *value) {
    if (value->type == AMQP10_STRING)
        table_put_string(out, name, value->data);
    return value->type == AMQP10_STRING;
}

static bool put_encoded(struct buffer *out, const char *name, const struct amqp10_value *value) {
    table_put(out, name, (struct field_value){FIELD_BINARY, value->encoded});
    return true;
}

static const struct filter_kind {
    const char *symbol;
    uint64_t code; /* 0 if it has none */
    const char *argument;
    put_argument *put;
} kinds[] = {
    {"rabbitmq:stream-offset-spec", 0, "x-stream-offset", put_offset},
    {"rabbitmq:stream-filter", 0, "x-stream-filter", put_values},
    {"rabbitmq:stream-match-unfiltered", 0, "x-stream-match-unfiltered", put_flag},
    {"amqp:properties-filter", 0x173, SELECTOR_PROPERTIES, put_encoded},
    {"amqp:application-properties-filter", 0x174, SELECTOR_APPLICATION_PROPERTIES, put_encoded},
    {"amqp:sql-filter", 0x120, SELECTOR_SQL, put_sql},
};

static const struct filter_kind *kind_of(const struct amqp10_value *name,
                                         const struct amqp10_value *filter) {
    /* RabbitMQ's client for Node.js gives these three a name, and no descriptor. */
    bool goes_by_name =
        filter->descriptor.len == 0 && bytes_starts_with(name->data, BYTES("rabbitmq:stream-"));
    struct amqp10_value descriptor = goes_by_name ? *name : amqp10_decode(filter->descriptor);
    for (const struct filter_kind *kind = kinds; kind < kinds + ARRAY_LEN(kinds); kind++)
        if (amqp10_is_text(descriptor.type) ? bytes_is(descriptor.data, kind->symbol)
                                            : descriptor.type == AMQP10_ULONG && kind->code != 0 &&
                                                  descriptor.number == kind->code)
            return kind;
    return NULL;
}

static bool add_filter(const struct link *link, struct buffer *arguments,
                       const struct amqp10_value *name, const struct amqp10_value *filter) {
    const struct filter_kind *kind = kind_of(name, filter);
    size_t before = arguments->len;
    if (kind == NULL || table_find(buffer_bytes(arguments), kind->argument).type != FIELD_ABSENT ||
        !kind->put(arguments, kind->argument, filter))
        return false;
    struct error err;
    if (selector_check(bytes_skip(buffer_bytes(arguments), before), &err))
        return true;
    client_log(client_of_session(link->session), LEVEL_WARNING,
               "the %s of link '%.*s' is not applied: %s", kind->symbol, BYTES_ARG(link->name),
               error_detail(&err));
    arguments->len = before;
    return false;
}

static void add_number(struct buffer *arguments, const char *name, struct amqp10_value value) {
    if (amqp10_is_signed(value.type) || amqp10_is_unsigned(value.type))
        table_put_i64(arguments, name, (int64_t)value.number);
}

void filters_read(struct link *link, struct bytes filters, struct bytes link_properties) {
    struct buffer arguments = {0}, in_force = {0};
    struct amqp10_value properties = amqp10_decode(link_properties);
    add_number(&arguments, "x-priority", amqp10_find(&properties, BYTES("rabbitmq:priority")));
    add_number(&arguments, "x-consumer-timeout",
               amqp10_find(&properties, BYTES("rabbitmq:consumer-timeout")));

    struct amqp10_value set = amqp10_decode(filters), name, filter;
    if (set.type == AMQP10_MAP) {
        size_t map = amqp10_open(&in_force);
        uint32_t count = 0;

        struct amqp10_items items = amqp10_items_of(&set);
        for (unsigned tried = 0; tried < MOST_FILTERS && amqp10_next_pair(&items, &name, &filter);
             tried++) {
            if (add_filter(link, &arguments, &name, &filter)) {
                write_bytes(&in_force, name.encoded);
                write_bytes(&in_force, filter.encoded);
                count += 2;
            }
        }
        amqp10_close(&in_force, map, AMQP10_MAP, count);
    }
    link->consuming.arguments = bytes_copy(buffer_bytes(&arguments));
    link->consuming.filters = bytes_copy(buffer_bytes(&in_force));
    buffer_free(&arguments);
    buffer_free(&in_force);
}
