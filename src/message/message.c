#include "message/message.h"

static bool has_death_counts(const struct message *m) {
    return (m->copies | m->deaths_before_move) != 0;
}

size_t message_rare_parts_size(const struct message *m) {
    return (m->hidden_keys.len > 0 ? 4 + m->hidden_keys.len : 0) + (has_death_counts(m) ? 4 : 0) +
           (m->format != 0 ? 1 : 0) + (message_is_annotated(m) ? 1 + 4 + m->annotations.len : 0);
}

uint8_t *message_store_rare_parts(uint8_t *to, const struct message *m, uint8_t *flags) {
    if (m->has_died)
        *flags |= RECORD_HAS_DIED;
    if (m->hidden_keys.len > 0) {
        *flags |= RECORD_HAS_HIDDEN_KEYS;
        to = bytes_put(store_u32(to, (uint32_t)m->hidden_keys.len), m->hidden_keys);
    }
    if (has_death_counts(m)) {
        *flags |= RECORD_HAS_DEATH_COUNTS;
        to = store_u16(store_u16(to, m->copies), m->deaths_before_move);
    }
    if (m->format != 0) {
        *flags |= RECORD_HAS_FORMAT;
        to = store_u8(to, m->format);
    }
    if (message_is_annotated(m)) {
        *flags |= RECORD_HAS_ANNOTATIONS;
        to = store_u32(store_u8(to, m->hides), (uint32_t)m->annotations.len);
        to = bytes_put(to, m->annotations);
    }
    return to;
}
