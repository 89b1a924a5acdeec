/* message.h: one published message, and its record: the form that it has in a batch, which is the
 * same in memory, on disk and between nodes.
 *
 *     u32 body size, u32 properties size, u8 flags,
 *     short string exchange, short string routing key, properties,
 *     [u64 lifetime in ms], [long string hidden keys], [u16 copies, u16 deaths before a move], body
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* What a queue at its length limit does with a message. The numbers pass between nodes. */
enum when_full {
    WHEN_FULL_OVERFLOW, /* as its overflow setting says */
    WHEN_FULL_REFUSE,   /* refuses it, and drops and dead-letters nothing */
    WHEN_FULL_PASS_ON,  /* as the first, but one that it dead-letters counts as stored */
};

/* Every field is borrowed. */
struct message {
    struct bytes exchange, routing_key;
    struct bytes properties; /* the flags and list of a content header, valid, and without BCC */
    struct bytes body;
    struct bytes hidden_keys; /* what the field array of the BCC header held */
    uint64_t ttl_ms;          /* the expiration property, if has_ttl */
    bool has_ttl;
    bool persistent;
    bool has_died; /* so its x-death header is the broker's, not a client's */
    /* Of a dead letter: how many there may be of it by now, or 0 for one; and how many records at
     * the end of its x-death are from before an operator moved it. */
    uint16_t copies, deaths_before_move;
    uint8_t when_full; /* an enum when_full, which a record does not hold */
    /* The publisher fills in these three from the properties; a record does not hold them. */
    bool has_priority;
    uint8_t priority;
    struct bytes headers; /* the fields of the headers table, without its size */
    /* If not empty, this whole message as a record, which queues then share instead of copying. */
    struct slice record;
};

enum {
    RECORD_PERSISTENT = 1 << 0,
    RECORD_HAS_TTL = 1 << 1,
    RECORD_HAS_HIDDEN_KEYS = 1 << 2,
    RECORD_HAS_DIED = 1 << 3,
    RECORD_HAS_DEATH_COUNTS = 1 << 4
};
enum { RECORD_FIXED_SIZE = 4 + 4 + 1 + 1 + 1 };

static inline bool message_has_death_counts(const struct message *m) {
    return (m->copies | m->deaths_before_move) != 0;
}

static inline size_t message_record_size(const struct message *m) {
    return RECORD_FIXED_SIZE + m->exchange.len + m->routing_key.len + m->properties.len +
           (m->has_ttl ? 8 : 0) + (m->hidden_keys.len > 0 ? 4 + m->hidden_keys.len : 0) +
           (message_has_death_counts(m) ? 4 : 0) + m->body.len;
}

/* Stores all of a record but its body, and returns where that goes. */
static inline uint8_t *message_store_prefix(uint8_t *to, const struct message *m) {
    to = store_u32(to, (uint32_t)m->body.len);
    to = store_u32(to, (uint32_t)m->properties.len);
    to = store_u8(to, (m->persistent ? RECORD_PERSISTENT : 0) | (m->has_ttl ? RECORD_HAS_TTL : 0) |
                          (m->has_died ? RECORD_HAS_DIED : 0) |
                          (message_has_death_counts(m) ? RECORD_HAS_DEATH_COUNTS : 0) |
                          (m->hidden_keys.len > 0 ? RECORD_HAS_HIDDEN_KEYS : 0));
    to = bytes_put(store_u8(to, (uint8_t)m->exchange.len), m->exchange);
    to = bytes_put(store_u8(to, (uint8_t)m->routing_key.len), m->routing_key);
    to = bytes_put(to, m->properties);
    if (m->has_ttl)
        to = store_u64(to, m->ttl_ms);
    if (m->hidden_keys.len > 0)
        to = bytes_put(store_u32(to, (uint32_t)m->hidden_keys.len), m->hidden_keys);
    if (message_has_death_counts(m))
        to = store_u16(store_u16(to, m->copies), m->deaths_before_move);
    return to;
}

static inline void write_message(struct buffer *b, const struct message *m) {
    bytes_put(message_store_prefix(buffer_extend(b, message_record_size(m)), m), m->body);
}

/* Reads the next record of a batch. Leaves the fields that a record does not hold as they are.
 * Inlined, it keeps the cursor in registers and skips the fields that its caller does not use. */
__attribute__((always_inline)) static inline bool read_message(struct cursor *c,
                                                               struct message *m) {
    struct cursor in = *c;
    uint32_t body_len = read_u32(&in);
    uint32_t properties_len = read_u32(&in);
    uint8_t flags = read_u8(&in);
    m->exchange = read_short_string(&in);
    m->routing_key = read_short_string(&in);
    m->properties = read_bytes(&in, properties_len);
    m->persistent = flags & RECORD_PERSISTENT;
    m->has_died = flags & RECORD_HAS_DIED;
    m->has_ttl = flags & RECORD_HAS_TTL;
    m->ttl_ms = m->has_ttl ? read_u64(&in) : 0;
    m->hidden_keys = flags & RECORD_HAS_HIDDEN_KEYS ? read_long_string(&in) : (struct bytes){0};
    m->copies = flags & RECORD_HAS_DEATH_COUNTS ? read_u16(&in) : 0;
    m->deaths_before_move = flags & RECORD_HAS_DEATH_COUNTS ? read_u16(&in) : 0;
    m->body = read_bytes(&in, body_len);
    *c = in;
    return !in.failed;
}
