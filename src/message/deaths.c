#include "message/deaths.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "message/annotations.h"

const char *death_reason_name(enum death_reason reason) {
    static const char *const names[] = {"rejected", "expired", "maxlen", "delivery_limit"};
    return names[reason];
}

/* Store format 1 had no annotations, and wrote them into the properties. */
static struct bytes annotation(const struct message *message, const char *name) {
    if (!message->has_died)
        return (struct bytes){0};
    struct field_value value = table_find(message->annotations, name);
    if (value.type == FIELD_ABSENT)
        value = table_find(properties_headers(message->properties), name);
    return value.data;
}

static struct bytes history_of(const struct message *message) {
    return annotation(message, "x-death");
}

void put_routing_keys(struct buffer *table, const char *name, const struct message *message,
                      const struct message_view *view) {
    size_t keys = table_open(table, name, FIELD_ARRAY);
    table_put_string(table, NULL, message->routing_key);
    struct field_value cc = table_find(view_bytes(view, VIEW_HEADERS), "CC");
    struct field_value key;
    for (struct bytes rest = cc.data; cc.type == FIELD_ARRAY && array_next(&rest, &key);)
        if (key.type == FIELD_STRING)
            table_put(table, NULL, key);
    table_close(table, keys);
}

static bool says(struct field_value record, const char *name, struct bytes text) {
    return bytes_equal(table_find(record.data, name).data, text);
}

static bool is_like(struct field_value record, const struct death *death) {
    return says(record, "queue", death->queue) &&
           says(record, "reason", bytes_of(death_reason_name(death->reason)));
}

static void put_first_time(struct buffer *out, const struct message *message,
                           const struct message_view *view, const struct death *death) {
    struct bytes expiration = view_bytes(view, VIEW_EXPIRATION);
    table_put_i64(out, "count", 1);
    table_put_text(out, "reason", death_reason_name(death->reason));
    table_put_string(out, "queue", death->queue);
    table_put_timestamp(out, "time", death->wall_ms / 1000);
    table_put_string(out, "exchange", message->exchange);
    put_routing_keys(out, "routing-keys", message, view);
    if (expiration.len > 0)
        table_put_string(out, "original-expiration", expiration);
}

static void put_once_more(struct buffer *out, struct bytes record) {
    struct field field;
    int64_t count;
    for (struct bytes rest = record; table_next(&rest, &field);) {
        if (bytes_is(field.name, "count") && field_get_int(field.value, &count))
            table_put_i64(out, "count", count + 1);
        else
            write_bytes(out, field.encoded);
    }
}

static size_t count_records(struct bytes history) {
    size_t count = 0;
    for (struct field_value record; array_next(&history, &record);)
        count++;
    return count;
}

/* One record for each queue and reason, the latest first. */
static void put_history(struct buffer *out, struct message *message,
                        const struct message_view *view, const struct death *death) {
    struct bytes history = history_of(message);
    struct field_value record;
    bool repeats = false;
    struct bytes older = history;
    while (!repeats && array_next(&older, &record))
        repeats = is_like(record, death);
    if (repeats && message->deaths_before_move > 0 &&
        count_records(older) < message->deaths_before_move)
        message->deaths_before_move--;

    size_t array = table_open(out, "x-death", FIELD_ARRAY);
    size_t latest = table_open(out, NULL, FIELD_TABLE);
    if (repeats)
        put_once_more(out, record.data);
    else
        put_first_time(out, message, view, death);
    table_close(out, latest);
    for (struct bytes rest = history; array_next(&rest, &record);)
        if (!is_like(record, death))
            table_put(out, NULL, record);
    table_close(out, array);
}

struct death_times death_take_times(struct bytes *rest, struct bytes record) {
    struct death_times times;
    struct field_value first, last;
    if (array_next(rest, &first) && array_next(rest, &last) &&
        field_get_int(first, &times.first_ms) && field_get_int(last, &times.last_ms))
        return times;
    uint64_t seconds = 0;
    field_get_timestamp(table_find(record, "time"), &seconds);
    return (struct death_times){(int64_t)(seconds * 1000), (int64_t)(seconds * 1000)};
}

/* The first and the last time of each record, in the order of put_history. */
static void put_times(struct buffer *out, const struct message *message,
                      const struct death *death) {
    struct bytes stored = table_find(message->annotations, DEATH_TIMES_ANNOTATION).data;
    struct field_value record;
    int64_t first_ms = (int64_t)death->wall_ms;
    for (struct bytes rest = history_of(message), left = stored; array_next(&rest, &record);) {
        struct death_times times = death_take_times(&left, record.data);
        if (is_like(record, death))
            first_ms = times.first_ms;
    }
    size_t array = table_open(out, DEATH_TIMES_ANNOTATION, FIELD_ARRAY);
    table_put_i64(out, NULL, first_ms);
    table_put_i64(out, NULL, (int64_t)death->wall_ms);
    for (struct bytes rest = history_of(message), left = stored; array_next(&rest, &record);) {
        struct death_times times = death_take_times(&left, record.data);
        if (is_like(record, death))
            continue;
        table_put_i64(out, NULL, times.first_ms);
        table_put_i64(out, NULL, times.last_ms);
    }
    table_close(out, array);
}

uint32_t death_add_failures(const struct message *letter, uint32_t failures) {
    int64_t earlier = 0;
    field_get_int(table_find(letter->annotations, DEATH_FAILURES_ANNOTATION), &earlier);
    return (uint32_t)min_u64(add_saturating((uint64_t)earlier, failures), UINT32_MAX);
}

#define SUMMARY_NAMES(which)                                                                       \
    (const char *const[]) {                                                                        \
        "x-" which "-death-reason", "x-" which "-death-queue", "x-" which "-death-exchange"        \
    }

static void put_summary(struct buffer *out, const char *const names[3],
                        const struct message *message, const struct death *death) {
    table_put_text(out, names[0], death_reason_name(death->reason));
    table_put_string(out, names[1], death->queue);
    table_put_string(out, names[2], message->exchange);
}

static bool is_replaced(const struct message *message, struct bytes annotation) {
    return bytes_is(annotation, "x-death") || annotation_is_internal(annotation) ||
           bytes_starts_with(annotation, BYTES("x-last-death-")) ||
           (!message->has_died && bytes_starts_with(annotation, BYTES("x-first-death-")));
}

void death_record(struct message *message, const struct message_view *view,
                  const struct death *death, struct buffer *out) {
    out->len = 0;
    struct field field;
    for (struct bytes rest = message->annotations; table_next(&rest, &field);)
        if (!is_replaced(message, field.name))
            write_bytes(out, field.encoded);
    put_history(out, message, view, death);
    put_times(out, message, death);
    uint32_t failures = death_add_failures(message, death->failures);
    if (failures > 0)
        table_put_i64(out, DEATH_FAILURES_ANNOTATION, failures);
    if (!message->has_died)
        put_summary(out, SUMMARY_NAMES("first"), message, death);
    put_summary(out, SUMMARY_NAMES("last"), message, death);
    message->annotations = buffer_bytes(out);
    message->hides |= HIDES_EXPIRATION | (death->replaces_keys ? HIDES_CC : 0);
    message->has_ttl = false;
    message->has_died = true;
    if (death->reason == DEATH_REJECTED || death->reason == DEATH_DELIVERY_LIMIT)
        message->copies = 0; /* a client has received this copy */
}

static struct death_place place_of(const struct message *message, struct field_value record) {
    struct field_value key;
    struct bytes keys = table_find(record.data, "routing-keys").data;
    return (struct death_place){.queue = table_find(record.data, "queue").data,
                                .exchange = table_find(record.data, "exchange").data,
                                .routing_key =
                                    array_next(&keys, &key) ? key.data : message->routing_key};
}

bool death_latest(const struct message *message, struct death_place *out) {
    struct bytes history = history_of(message);
    struct field_value latest;
    if (!array_next(&history, &latest))
        return false;
    *out = place_of(message, latest);
    return true;
}

/* A repeated death moves its record to the front, so the last record need not be the first death.
 */
bool death_first(const struct message *message, struct death_place *out) {
    struct bytes queue = annotation(message, "x-first-death-queue");
    struct bytes reason = annotation(message, "x-first-death-reason");
    struct bytes history = history_of(message);
    for (struct field_value record; array_next(&history, &record);) {
        if (says(record, "queue", queue) && says(record, "reason", reason)) {
            *out = place_of(message, record);
            return true;
        }
    }
    return false;
}

void death_clear_history(struct message *message) {
    message->annotations = (struct bytes){0}; /* a record holds no other annotations */
    message->hides |= HIDES_HISTORY;
    message->has_died = false;
}

void death_note_move(struct message *message) {
    message->copies = 0;
    message->deaths_before_move = (uint16_t)min_u64(count_records(history_of(message)), UINT16_MAX);
}

bool death_is_cycle(const struct message *letter, struct bytes queue) {
    struct bytes rest = history_of(letter);
    uint64_t recent = letter->deaths_before_move == 0
                          ? UINT64_MAX
                          : subtract_saturating(count_records(rest), letter->deaths_before_move);
    for (struct field_value record; recent > 0 && array_next(&rest, &record); recent--) {
        if (says(record, "reason", bytes_of(death_reason_name(DEATH_REJECTED))))
            return false;
        if (says(record, "queue", queue))
            return true;
    }
    return false;
}
