#include "queue/mail.h"

#define MAIL_FIELDS(X)                                                                             \
    X(uint8_t, kind)                                                                               \
    X(uint8_t, lane)                                                                               \
    X(uint8_t, refusal)                                                                            \
    X(uint16_t, flags)                                                                             \
    X(uint32_t, count)                                                                             \
    X(uint32_t, acquired)                                                                          \
    X(uint32_t, failures)                                                                          \
    X(uint64_t, queue)                                                                             \
    X(uint64_t, attachment)                                                                        \
    X(uint64_t, sequence)                                                                          \
    X(uint64_t, consumer)                                                                          \
    X(uint64_t, position)                                                                          \
    X(uint64_t, limit)                                                                             \
    X(uint64_t, size)                                                                              \
    X(uint64_t, total)

void write_mail(struct buffer *out, const struct mail *mail) {
#define WRITE(type, field) write_varint(out, mail->field);
    MAIL_FIELDS(WRITE)
#undef WRITE
}

bool read_mail(struct cursor *in, struct mail *mail) {
#define READ(type, field) mail->field = (type)read_varint(in);
    MAIL_FIELDS(READ)
#undef READ
    return !in->failed && mail->count <= BATCH_MAX_MESSAGES;
}
