/* message.h: one published message, and its record: the form that it has in a batch, which is the
 * same in memory, on disk and between nodes.
 *
 * A message is an envelope, which the core reads; annotations, which the broker adds; and the
 * publisher's properties and body, which only their format can read (format.h).
 *
 *     u32 body size, u32 properties size, u8 flags,
 *     short string exchange, short string routing key, properties,
 *     [u64 lifetime in ms], [long string hidden keys], [u16 copies, u16 deaths before a move],
 *     [u8 format], [u8 hides, long string annotations], body
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* What a queue at its length limit does with a message. The numbers are part of the peer
 * protocol. */
enum when_full {
    WHEN_FULL_OVERFLOW, /* as its overflow setting says */
    WHEN_FULL_REFUSE,   /* refuses it, and drops and dead-letters nothing */
    WHEN_FULL_PASS_ON,  /* as OVERFLOW, but a dead-lettered message counts as stored */
    /* As REFUSE, for an operator's move, which no queue takes for a duplicate either. */
    WHEN_FULL_REFUSE_MOVE,
};

/* The parts of the publisher's properties that consumers no longer see. Records hold these
 * numbers. */
enum hides {
    HIDES_EXPIRATION = 1 << 0,
    HIDES_CC = 1 << 1,
    HIDES_HISTORY = 1 << 2, /* x-death, and the headers that name the first and the last death */
    HIDES_KNOWN = (1 << 3) - 1
};

/* A queue stores a message that has one of these only once (queue/core/producers.h), provided that
 * no serial IDENTITY_WINDOW or more above its own has been published since its first attempt. */
struct message_identity {
    uint64_t producer, serial; /* both above 0 */
    bool is_repeat;            /* it may have been published before, so no tap gets it */
};

enum { IDENTITY_WINDOW = 64 };

/* Every field is borrowed. */
struct message {
    /* The publisher's bytes. Properties are all that is not the body, and name no hidden key. */
    struct bytes properties, body;
    uint8_t format; /* an enum format_tag */

    /* The annotations: see annotations.h and deaths.h. */
    uint8_t hides;
    bool has_died; /* so its x-death is the broker's, not a client's */
    /* For a dead letter: an upper bound on its number of copies (0 means one), and how many records
     * at the end of its x-death predate an operator's move. */
    uint16_t copies, deaths_before_move;
    struct bytes annotations;

    /* The envelope. */
    struct bytes exchange, routing_key;
    struct bytes hidden_keys; /* a field array of further keys that no consumer sees, as from BCC */
    uint64_t ttl_ms;          /* if has_ttl */
    bool has_ttl;
    bool persistent;
    uint8_t when_full; /* an enum when_full, which a record does not hold */
    /* These three are not stored in a record either. The publisher's protocol or message_complete
     * sets them. */
    bool has_priority;
    uint8_t priority;
    struct bytes headers; /* a field table, for routing */
    bool lacks_cc;        /* optional: spares routing a search of the headers */

    const struct message_identity *identity; /* or NULL. A record does not hold it */

    /* If not empty, this whole message as a record, which queues then share instead of copying. */
    struct slice record;
};

enum {
    RECORD_PERSISTENT = 1 << 0,
    RECORD_HAS_TTL = 1 << 1,
    RECORD_HAS_HIDDEN_KEYS = 1 << 2,
    RECORD_HAS_DIED = 1 << 3,
    RECORD_HAS_DEATH_COUNTS = 1 << 4,
    RECORD_HAS_FORMAT = 1 << 5, /* without it the format is 0 */
    RECORD_HAS_ANNOTATIONS = 1 << 6,
    RECORD_KNOWN_FLAGS = (1 << 7) - 1
};
enum { RECORD_FLAGS_OFFSET = 4 + 4, RECORD_FIXED_SIZE = RECORD_FLAGS_OFFSET + 1 + 1 + 1 };

static inline bool message_is_annotated(const struct message *m) {
    return (m->hides | m->annotations.len) != 0;
}

/* Whether its record has any of the parts after the lifetime. Most have none, and are spared a test
 * for each. */
static inline bool message_has_rare_parts(const struct message *m) {
    return m->format != 0 || m->hides != 0 || m->has_died || m->copies != 0 ||
           m->deaths_before_move != 0 || (m->annotations.len | m->hidden_keys.len) != 0;
}

/* Not inline, so that the two functions below stay small enough to be. */
__attribute__((cold, pure)) size_t message_rare_parts_size(const struct message *m);
__attribute__((cold)) uint8_t *message_store_rare_parts(uint8_t *to, const struct message *m,
                                                        uint8_t *flags);

static inline size_t message_record_size(const struct message *m) {
    size_t size = RECORD_FIXED_SIZE + m->exchange.len + m->routing_key.len + m->properties.len +
                  (m->has_ttl ? 8 : 0) + m->body.len;
    return message_has_rare_parts(m) ? size + message_rare_parts_size(m) : size;
}

/* Stores all of a record but its body, and returns where that goes. */
static inline uint8_t *message_store_prefix(uint8_t *to, const struct message *m) {
    uint8_t *flags = to + RECORD_FLAGS_OFFSET;
    to = store_u32(to, (uint32_t)m->body.len);
    to = store_u32(to, (uint32_t)m->properties.len);
    to = store_u8(to, (m->persistent ? RECORD_PERSISTENT : 0) | (m->has_ttl ? RECORD_HAS_TTL : 0));
    to = bytes_put(store_u8(to, (uint8_t)m->exchange.len), m->exchange);
    to = bytes_put(store_u8(to, (uint8_t)m->routing_key.len), m->routing_key);
    to = bytes_put(to, m->properties);
    if (m->has_ttl)
        to = store_u64(to, m->ttl_ms);
    return message_has_rare_parts(m) ? message_store_rare_parts(to, m, flags) : to;
}

static inline void write_message(struct buffer *b, const struct message *m) {
    bytes_put(message_store_prefix(buffer_extend(b, message_record_size(m)), m), m->body);
}

/* Reads the next record of a batch. Leaves the fields that a record does not hold as they are.
 * An unknown flag fails it; records_are_known tells that from damage.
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
    m->hidden_keys = m->annotations = (struct bytes){0};
    m->copies = m->deaths_before_move = m->format = m->hides = 0;
    if (__builtin_expect(flags & ~(RECORD_PERSISTENT | RECORD_HAS_TTL | RECORD_HAS_DIED), false)) {
        in.failed |= flags & ~RECORD_KNOWN_FLAGS;
        if (flags & RECORD_HAS_HIDDEN_KEYS)
            m->hidden_keys = read_long_string(&in);
        if (flags & RECORD_HAS_DEATH_COUNTS) {
            m->copies = read_u16(&in);
            m->deaths_before_move = read_u16(&in);
        }
        if (flags & RECORD_HAS_FORMAT)
            m->format = read_u8(&in);
        if (flags & RECORD_HAS_ANNOTATIONS) {
            m->hides = read_u8(&in);
            m->annotations = read_long_string(&in);
        }
    }
    m->body = read_bytes(&in, body_len);
    *c = in;
    return !in.failed;
}
