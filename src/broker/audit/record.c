#include "broker/audit/record.h"

#include "base/checksum.h"
#include "base/cursor.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "codec/amqp091/table.h"

/* The mark is not UTF-8, so no name holds it. */
enum { MARK = 0xffa1, HEAD_BYTES = 2 + 2 + 4, DETAILS_MAX_BYTES = 4096 };

const char *const audit_text_names[AUDIT_TEXTS] = {"node",   "user",  "address", "protocol",
                                                   "action", "vhost", "name",    "reason"};

static struct bytes cut(struct bytes text) {
    return (struct bytes){text.data, min_u64(text.len, UINT8_MAX)};
}

void audit_record_write(struct buffer *out, const struct audit_record *record) {
    size_t start = out->len;
    buffer_extend(out, HEAD_BYTES);
    write_u64(out, record->time_ms);
    write_varint(out, record->sequence);
    for (enum audit_text text = 0; text < AUDIT_TEXTS; text++)
        write_short_string(out, cut(record->texts[text]));
    size_t end = out->len + DETAILS_MAX_BYTES;
    struct field field;
    for (struct bytes rest = record->details; table_next(&rest, &field);)
        if (out->len + field.encoded.len <= end)
            write_bytes(out, field.encoded);
    struct bytes body = bytes_skip(buffer_bytes(out), start + HEAD_BYTES);
    store_u32(store_u16(store_u16(out->data + start, MARK), (uint16_t)body.len), checksum(0, body));
}

static bool take_record(struct bytes *rest, struct audit_record *record) {
    struct cursor in = cursor_over(*rest);
    if (read_u16(&in) != MARK)
        return false;
    uint16_t size = read_u16(&in);
    uint32_t sum = read_u32(&in);
    struct cursor body = cursor_over(read_bytes(&in, size));
    if (in.failed || size > AUDIT_RECORD_MAX_BYTES || checksum(0, body.rest) != sum)
        return false;
    record->time_ms = read_u64(&body);
    record->sequence = read_varint(&body);
    for (enum audit_text text = 0; text < AUDIT_TEXTS; text++)
        record->texts[text] = read_short_string(&body);
    record->details = body.rest;
    if (body.failed || table_validate(record->details) != TABLE_VALID)
        return false;
    *rest = in.rest;
    return true;
}

bool audit_record_next(struct bytes *rest, struct audit_record *record) {
    for (; rest->len > 0; *rest = bytes_skip(*rest, 1))
        if (take_record(rest, record))
            return true;
    return false;
}

void audit_records_trim(struct buffer *records, size_t size) {
    struct cursor in = cursor_over(buffer_bytes(records));
    while (in.rest.len > size && read_u16(&in) == MARK)
        read_bytes(&in, read_u16(&in) + sizeof(uint32_t));
    buffer_drop_front(records, records->len - in.rest.len);
}

static bool matches(const struct audit_record *record, const struct audit_query *query) {
    for (enum audit_text text = 0; text < AUDIT_TEXTS; text++)
        if (query->texts[text].data != NULL &&
            !bytes_equal(record->texts[text], cut(query->texts[text])))
            return false;
    return record->time_ms >= query->since_ms && record->time_ms <= query->until_ms;
}

static int newest_first(const void *left, const void *right) {
    const struct audit_record *a = left, *b = right;
    if (a->time_ms != b->time_ms)
        return a->time_ms > b->time_ms ? -1 : 1;
    int by_node = bytes_compare(a->texts[AUDIT_NODE], b->texts[AUDIT_NODE]);
    return by_node != 0 ? by_node : (a->sequence < b->sequence) - (a->sequence > b->sequence);
}

/* Returns how many are left. */
static size_t keep_newest(struct audit_record *found, size_t count, size_t limit) {
    qsort(found, count, sizeof *found, newest_first);
    size_t kept = 0;
    for (size_t i = 0; i < count && kept < limit; i++)
        if (kept == 0 || newest_first(&found[kept - 1], &found[i]) != 0)
            found[kept++] = found[i];
    return kept;
}

void audit_records_select(struct buffer *out, struct bytes records,
                          const struct audit_query *query) {
    size_t count = 0, capacity = 2 * query->limit + 1;
    struct audit_record *found = memory_alloc(capacity * sizeof *found);
    while (audit_record_next(&records, &found[count]))
        if (matches(&found[count], query) && ++count == capacity)
            count = keep_newest(found, count, query->limit);
    count = keep_newest(found, count, query->limit);
    for (size_t i = 0; i < count; i++)
        audit_record_write(out, &found[i]);
    free(found);
}
