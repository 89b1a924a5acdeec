#include "queue/kv/rows.h"

#include "base/memory.h"
#include "base/topic.h"

enum { PAGE_BYTES = 256 * 1024, MOST_ROWS_SCANNED = 4096 };

/* Sets links[h] to the link at height h that leads to the first row not before `key`. */
static void seek(struct kv_rows *rows, struct bytes key, struct kv_row **links[KV_HEIGHT]) {
    struct kv_row **tower = rows->first;
    for (int height = KV_HEIGHT - 1; height >= 0; height--) {
        while (tower[height] != NULL && bytes_compare(tower[height]->key, key) < 0)
            tower = tower[height]->next;
        links[height] = &tower[height];
    }
}

static void unlink_row(struct kv_rows *rows, struct kv_row **links[KV_HEIGHT]) {
    struct kv_row *row = *links[0];
    for (int height = 0; height < KV_HEIGHT && *links[height] == row; height++)
        *links[height] = row->next[height];
    rows->count--;
    rows->bytes -= row->key.len + row->value.len;
    free(row);
}

static void note_expiry(struct kv_rows *rows, uint64_t expires_ms) {
    if (expires_ms != UINT64_MAX &&
        (rows->next_expiry_ms == 0 || expires_ms < rows->next_expiry_ms))
        rows->next_expiry_ms = expires_ms;
}

void kv_rows_put(struct kv_rows *rows, struct bytes key, struct bytes value, uint64_t expires_ms) {
    struct kv_row **links[KV_HEIGHT];
    seek(rows, key, links);
    if (*links[0] != NULL && bytes_equal((*links[0])->key, key))
        unlink_row(rows, links);
    uint64_t chance = hash_bytes(rows->key, key) | UINT64_C(1) << (2 * (KV_HEIGHT - 1));
    size_t height = 1 + (size_t)__builtin_ctzll(chance) / 2;
    struct kv_row *row =
        memory_alloc(sizeof *row + height * sizeof(struct kv_row *) + key.len + value.len);
    uint8_t *text = (uint8_t *)&row->next[height];
    bytes_put(bytes_put(text, key), value);
    *row = (struct kv_row){{text, key.len}, {text + key.len, value.len}, expires_ms};
    for (size_t i = 0; i < height; i++) {
        row->next[i] = *links[i];
        *links[i] = row;
    }
    rows->count++;
    rows->bytes += key.len + value.len;
    note_expiry(rows, expires_ms);
}

void kv_rows_delete(struct kv_rows *rows, struct bytes key, bool is_prefix) {
    struct kv_row **links[KV_HEIGHT];
    seek(rows, key, links);
    while (*links[0] != NULL &&
           (is_prefix ? bytes_starts_with : bytes_equal)((*links[0])->key, key))
        unlink_row(rows, links);
}

void kv_rows_drop_expired(struct kv_rows *rows, uint64_t now_ms) {
    if (rows->next_expiry_ms == 0 || rows->next_expiry_ms > now_ms)
        return;
    rows->next_expiry_ms = 0;
    struct kv_row **links[KV_HEIGHT];
    seek(rows, (struct bytes){0}, links);
    for (struct kv_row *row; (row = *links[0]) != NULL;) {
        if (row->expires_ms <= now_ms) {
            unlink_row(rows, links);
            continue;
        }
        note_expiry(rows, row->expires_ms);
        for (int height = 0; height < KV_HEIGHT && *links[height] == row; height++)
            links[height] = &row->next[height];
    }
}

static const struct kv_row *first_from(const struct kv_rows *rows, struct bytes key) {
    struct kv_row **links[KV_HEIGHT];
    seek((struct kv_rows *)rows, key, links);
    return *links[0];
}

const struct kv_row *kv_rows_find(const struct kv_rows *rows, struct bytes key) {
    const struct kv_row *row = first_from(rows, key);
    return row != NULL && bytes_equal(row->key, key) ? row : NULL;
}

const struct kv_row *kv_rows_first(const struct kv_rows *rows, struct bytes prefix,
                                   struct bytes after) {
    const struct kv_row *row = first_from(rows, bytes_compare(after, prefix) > 0 ? after : prefix);
    if (row != NULL && bytes_equal(row->key, after))
        row = row->next[0];
    return row != NULL && bytes_starts_with(row->key, prefix) ? row : NULL;
}

static void write_text(struct buffer *out, struct bytes text) {
    write_varint(out, text.len);
    write_bytes(out, text);
}

static struct bytes read_text(struct cursor *in) {
    return read_bytes(in, read_varint(in));
}

void write_kv_write(struct buffer *out, const struct kv_write *write) {
    write_u8(out, write->verb);
    write_text(out, write->key);
    write_text(out, write->value);
    write_varint(out, write->expires_ms);
    write_text(out, write->guard);
    if (write->guard.len > 0)
        write_u64(out, write->token);
}

bool read_kv_write(struct cursor *in, struct kv_write *write) {
    write->verb = read_u8(in);
    cursor_refuse_unknown(in, write->verb == 0 || write->verb >= KV_VERB_END);
    write->key = read_text(in);
    write->value = read_text(in);
    write->expires_ms = read_varint(in);
    write->guard = read_text(in);
    write->token = write->guard.len > 0 ? read_u64(in) : 0;
    return !in->failed;
}

void write_kv_query(struct buffer *out, const struct kv_query *query) {
    write_text(out, query->prefix);
    write_text(out, query->after);
    write_text(out, query->filter);
}

bool read_kv_query(struct cursor *in, struct kv_query *query) {
    query->prefix = read_text(in);
    query->after = read_text(in);
    query->filter = read_text(in);
    return !in->failed;
}

void kv_rows_put_page(const struct kv_rows *rows, const struct kv_query *query, uint32_t limit,
                      uint64_t now_ms, struct buffer *out) {
    struct buffer found = {0};
    struct bytes last = {0};
    const struct kv_row *row = kv_rows_first(rows, query->prefix, query->after);
    for (size_t scanned = 0;
         row != NULL && limit > 0 && found.len < PAGE_BYTES && scanned < MOST_ROWS_SCANNED;
         row = kv_row_next(row, query->prefix), scanned++) {
        last = row->key;
        if (row->expires_ms <= now_ms ||
            (query->filter.len > 0 && !topic_matches(query->filter, row->key)))
            continue;
        write_text(&found, row->key);
        write_text(&found, row->value);
        limit--;
    }
    write_text(out, row != NULL ? last : (struct bytes){0});
    write_bytes(out, buffer_bytes(&found));
    buffer_free(&found);
}

struct kv_page kv_page_open(struct bytes page) {
    struct kv_page opened = {.rows = cursor_over(page)};
    opened.resume = read_text(&opened.rows);
    return opened;
}

bool kv_page_next(struct kv_page *page, struct bytes *key, struct bytes *value) {
    *key = read_text(&page->rows);
    *value = read_text(&page->rows);
    return !page->rows.failed;
}
