/* rows.h: the contents of a key-value log: rows in the order of their keys, all in memory; and the
 * writes and queries that reach it. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/hash.h"

struct kv_row {
    struct bytes key, value;
    uint64_t expires_ms; /* cluster time, or UINT64_MAX. An expired row may linger, unseen */
    struct kv_row *next[];
};

enum { KV_HEIGHT = 16 };

/* A skip list. Start it with only `key` set. */
struct kv_rows {
    const struct hash_key *key;
    struct kv_row *first[KV_HEIGHT];
    uint64_t count, bytes;
    uint64_t next_expiry_ms; /* no row expires earlier; 0 if none does */
};

void kv_rows_put(struct kv_rows *rows, struct bytes key, struct bytes value, uint64_t expires_ms);
void kv_rows_delete(struct kv_rows *rows, struct bytes key, bool is_prefix);
void kv_rows_drop_expired(struct kv_rows *rows, uint64_t now_ms);

const struct kv_row *kv_rows_find(const struct kv_rows *rows, struct bytes key); /* or NULL */
/* The first row whose key has the prefix and comes after `after`, which may be empty; or NULL. */
const struct kv_row *kv_rows_first(const struct kv_rows *rows, struct bytes prefix,
                                   struct bytes after);

static inline const struct kv_row *kv_row_next(const struct kv_row *row, struct bytes prefix) {
    return row->next[0] != NULL && bytes_starts_with(row->next[0]->key, prefix) ? row->next[0]
                                                                                : NULL;
}

/* The numbers are written to disk. */
enum kv_verb { KV_PUT = 1, KV_DELETE, KV_DELETE_PREFIX, KV_VERB_END };

struct kv_write {
    enum kv_verb verb;
    struct bytes key, value; /* the key is not empty */
    uint64_t expires_ms;     /* cluster time; 0 for never */
    /* Unless `guard` is empty, the write is refused if the value of that row, as it was before this
     * turn's writes, does not start with the eight bytes of `token`. A refusal also refuses the
     * node's later writes of the same turn. */
    struct bytes guard;
    uint64_t token;
};

void write_kv_write(struct buffer *out, const struct kv_write *write);
bool read_kv_write(struct cursor *in, struct kv_write *write);

struct kv_query {
    struct bytes prefix, after;
    struct bytes filter; /* unless it is empty, only keys that are topics which it matches */
};

void write_kv_query(struct buffer *out, const struct kv_query *query);
bool read_kv_query(struct cursor *in, struct kv_query *query);

/* Appends a page of at most `limit` rows and about 256 KiB. It looks at a bounded number of rows,
 * so it may be empty although more follow. */
void kv_rows_put_page(const struct kv_rows *rows, const struct kv_query *query, uint32_t limit,
                      uint64_t now_ms, struct buffer *out);

struct kv_page {
    struct bytes resume; /* the `after` of the next page; empty at the end */
    struct cursor rows;
};

struct kv_page kv_page_open(struct bytes page);
bool kv_page_next(struct kv_page *page, struct bytes *key, struct bytes *value);
