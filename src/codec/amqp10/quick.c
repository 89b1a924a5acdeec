#include "codec/amqp10/quick.h"

#define INLINE __attribute__((always_inline)) static inline

struct fields {
    const uint8_t *at, *end;
    uint32_t left;
    bool is_unusual;
};

/* Takes the code of the next field, which is a null after the last. */
INLINE uint8_t next_code(struct fields *f) {
    if (f->left == 0)
        return CODE_NULL;
    f->left--;
    return f->at < f->end ? *f->at++ : CODE_DESCRIBED;
}

/* NULL if there are not that many. */
INLINE const uint8_t *take(struct fields *f, size_t count) {
    if ((size_t)(f->end - f->at) < count)
        return NULL;
    f->at += count;
    return f->at - count;
}

INLINE struct amqp10_option next_number(struct fields *f, enum amqp10_type type) {
    uint8_t code = next_code(f);
    const uint8_t *at;
    if (code == CODE_UINT0)
        return amqp10_some(0);
    if ((code == CODE_SMALL_UINT || code == CODE_UBYTE) && (at = take(f, 1)) != NULL)
        return amqp10_some(*at);
    if (code == CODE_UINT && type == AMQP10_UINT && (at = take(f, 4)) != NULL)
        return amqp10_some(load_u32(at));
    f->is_unusual |= code != CODE_NULL;
    return (struct amqp10_option){0};
}

INLINE uint32_t next_mandatory(struct fields *f) {
    struct amqp10_option number = next_number(f, AMQP10_UINT);
    f->is_unusual |= !number.is_set;
    return number.value;
}

INLINE bool next_flag(struct fields *f, bool is_mandatory) {
    uint8_t code = next_code(f);
    f->is_unusual |= code != CODE_TRUE && code != CODE_FALSE && (is_mandatory || code != CODE_NULL);
    return code == CODE_TRUE;
}

INLINE struct bytes next_tag(struct fields *f) {
    uint8_t code = next_code(f);
    const uint8_t *len, *at;
    if (code == CODE_BINARY8 && (len = take(f, 1)) != NULL && (at = take(f, *len)) != NULL)
        return (struct bytes){at, *len};
    f->is_unusual |= code != CODE_NULL;
    return (struct bytes){0};
}

/* A state without fields, such as accepted. */
INLINE struct bytes next_state(struct fields *f) {
    uint8_t code = next_code(f);
    const uint8_t *at;
    if (code == CODE_DESCRIBED && (at = take(f, 3)) != NULL && at[0] == CODE_SMALL_ULONG &&
        at[2] == CODE_LIST0)
        return (struct bytes){at - 1, 4};
    f->is_unusual |= code != CODE_NULL;
    return (struct bytes){0};
}

INLINE void read_transfer(struct fields *f, struct amqp10_transfer *out) {
    out->handle = next_mandatory(f);
    out->delivery_id = next_number(f, AMQP10_UINT);
    out->delivery_tag = next_tag(f);
    out->message_format = next_number(f, AMQP10_UINT);
    out->settled = next_flag(f, false);
    out->more = next_flag(f, false);
    out->receiver_mode = next_number(f, AMQP10_UBYTE);
    out->state = next_state(f);
    out->resume = next_flag(f, false);
    out->aborted = next_flag(f, false);
}

INLINE void read_disposition(struct fields *f, struct amqp10_disposition *out) {
    out->is_receiver = next_flag(f, true);
    out->first = next_mandatory(f);
    out->last = next_number(f, AMQP10_UINT);
    out->settled = next_flag(f, false);
    out->state = next_state(f);
}

INLINE struct fields fields_of(const struct quick_value *list) {
    struct fields f = {.at = list->data.data, .end = list->data.data + list->data.len};
    if (list->data.len > 0) {
        f.left = list->is_wide ? load_u32(f.at) : *f.at;
        f.at += list->is_wide ? 4 : 1;
    }
    return f;
}

bool quick_read_header(struct bytes encoded, struct amqp10_header *out) {
    struct quick_value list;
    if (!quick_peek(encoded, &list) || list.type != AMQP10_LIST)
        return false;
    struct fields f = fields_of(&list);
    out->durable = next_flag(&f, false);
    out->priority = next_number(&f, AMQP10_UBYTE);
    out->ttl_ms = next_number(&f, AMQP10_UINT);
    out->first_acquirer = next_flag(&f, false);
    out->delivery_count = next_number(&f, AMQP10_UINT);
    return !f.is_unusual;
}

bool quick_read_composite(struct cursor *c, struct amqp10_composite *out) {
    struct quick_value list;
    if (c->failed || !quick_peek(c->rest, &list) || list.type != AMQP10_LIST)
        return false;
    struct fields f = fields_of(&list);
    if (list.descriptor == AMQP10_TRANSFER)
        read_transfer(&f, &out->transfer);
    else if (list.descriptor == AMQP10_DISPOSITION)
        read_disposition(&f, &out->disposition);
    else
        return false;
    if (f.is_unusual)
        return false;
    out->kind = list.descriptor;
    c->rest = bytes_skip(c->rest, list.size);
    return true;
}
