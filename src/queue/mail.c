/* mail.c: mail between nodes: its kind, the common fields and then its own, each as a varint. */
#include "queue/mail.h"

#include <assert.h>

struct mail_field {
    uint8_t offset, size; /* a size of 0 ends a list */
    bool is_flag;
};

#define MEMBER(name) ((struct mail *)NULL)->name
#define AT(name)                                                                                   \
    {                                                                                              \
        offsetof(struct mail, name), sizeof MEMBER(name),                                          \
            _Generic(MEMBER(name), bool                                                            \
                     : true, default                                                               \
                     : false)                                                                      \
    }
#define CREDIT(name)                                                                               \
    AT(name.limit), AT(name.limit_bytes), AT(name.settled), AT(name.on_demand), AT(name.report),   \
        AT(name.drains), AT(name.wants_counts)
#define RUN                                                                                        \
    AT(run.first), AT(run.left), AT(run.count), AT(run.acquired), AT(run.failures),                \
        AT(run.redelivered)

enum { MOST_FIELDS = 15 };

static const struct mail_field common_fields[] = {AT(queue),    AT(attachment), AT(consumer),
                                                  AT(sequence), AT(is_reader),  {0}};

static const struct {
    struct mail_field fields[MOST_FIELDS + 1];
    enum mail_kind answer;
    bool is_local;
} kinds[MAIL_KIND_END] = {
    [MAIL_ATTACH] = {.fields = {AT(attach.incarnation)}},
    [MAIL_RECLAIM] = {.fields = {AT(reclaim.is_first)}},
    [MAIL_CREDIT] = {.fields = {CREDIT(credit)}},
    [MAIL_ENQUEUE] = {.fields = {AT(enqueue.count), AT(enqueue.body_bytes), AT(enqueue.lane),
                                 AT(enqueue.when_full), AT(enqueue.is_durable), AT(enqueue.has_ttl),
                                 AT(enqueue.is_fanned_out), AT(enqueue.producer),
                                 AT(enqueue.serial), AT(enqueue.is_chunk)},
                      .answer = MAIL_STORED},
    [MAIL_SUBSCRIBE] = {.fields = {CREDIT(subscribe.credit), AT(subscribe.start),
                                   AT(subscribe.by_time), AT(subscribe.no_ack),
                                   AT(subscribe.is_exclusive), AT(subscribe.is_resumed),
                                   AT(subscribe.was_active), AT(subscribe.reads_chunks)},
                        .answer = MAIL_DONE},
    [MAIL_UNSUBSCRIBE] = {.fields = {AT(unsubscribe.is_abrupt)}, .answer = MAIL_DONE},
    [MAIL_FLUSH] = {.answer = MAIL_DONE},
    [MAIL_SETTLE] = {.answer = MAIL_DONE},
    [MAIL_GET] = {.fields = {AT(get.id), AT(get.no_ack)}, .answer = MAIL_GOT},
    [MAIL_DECLARE] = {.answer = MAIL_COUNTED},
    [MAIL_HOLD] = {.fields = {AT(removal.made_ms)}, .answer = MAIL_HELD},
    [MAIL_PURGE] = {.fields = {AT(held.term), AT(held.last_batch_index)}, .answer = MAIL_COUNTED},
    [MAIL_RETIRE] = {.fields = {AT(removal.made_ms), AT(removal.if_unused), AT(removal.if_empty)},
                     .answer = MAIL_COUNTED},
    [MAIL_BROWSE] = {.fields = {AT(browse.position), AT(browse.limit), AT(browse.by_time),
                                AT(browse.shows_all)},
                     .answer = MAIL_PAGE},
    [MAIL_DISPOSE] = {.fields = {AT(dispose.id), AT(dispose.how)}, .answer = MAIL_COUNTED},
    [MAIL_TRACKING] = {.fields = {AT(tracking.subject)}, .answer = MAIL_PAGE},
    [MAIL_FIND_END] = {.answer = MAIL_END},
    [MAIL_TRANSFERRED] = {.is_local = true},
    [MAIL_MAY_END] = {.is_local = true},
    [MAIL_ATTACHED] = {.fields = {AT(attached.settled_sequence)}},
    [MAIL_MOVED] = {.fields = {AT(leader.node)}},
    [MAIL_REFUSED] = {.fields = {AT(refused.why)}},
    [MAIL_STORED] = {.fields = {AT(stored.count)}},
    [MAIL_GOT] = {.fields = {RUN}},
    [MAIL_COUNTED] = {.fields = {AT(counted.messages), AT(counted.consumers),
                                 AT(counted.kept_index)}},
    [MAIL_HELD] = {.fields = {AT(held.term), AT(held.last_batch_index)}},
    [MAIL_PAGE] = {.fields = {AT(page.total), AT(page.next_position)}},
    [MAIL_END] = {.fields = {AT(end.next_offset), AT(end.last_batch_offset), AT(end.first_offset)}},
    [MAIL_DELIVER] = {.fields = {RUN}},
    [MAIL_DRAINED] = {.fields = {AT(drained.limit), AT(drained.report), AT(drained.available)}},
    [MAIL_ACTIVITY] = {.fields = {AT(activity.is_active)}},
    [MAIL_CAUGHT_UP] = {.fields = {AT(caught_up.offset)}},
    [MAIL_CHUNK] = {.fields = {AT(chunk.first), AT(chunk.left), AT(chunk.last_committed),
                               AT(chunk.enqueued_ms), AT(chunk.count), AT(chunk.holds_records)}},
    [MAIL_TURN] = {.fields = {AT(turn.number), AT(turn.is_active)}},
    [MAIL_LEADER] = {.is_local = true},
    [MAIL_TRANSFER] = {.is_local = true},
    [MAIL_UNUSED] = {.is_local = true},
    [MAIL_RETIRED] = {.is_local = true},
    [MAIL_KEEP] = {.is_local = true},
    [MAIL_REPLY] = {.fields = {AT(reply.vhost), AT(reply.session), AT(reply.secret)}},
};

bool mail_answers(const struct mail *answer, const struct mail *request) {
    if (answer->kind == MAIL_REFUSED)
        return request->kind != MAIL_ENQUEUE && answer->refused.why != REFUSAL_NONE;
    return answer->kind == kinds[request->kind].answer;
}

static void write_fields(struct buffer *out, const struct mail *mail,
                         const struct mail_field *field) {
    for (; field->size > 0; field++) {
        const void *at = (const char *)mail + field->offset;
        write_varint(out, field->size == 8   ? *(const uint64_t *)at
                          : field->size == 4 ? *(const uint32_t *)at
                                             : *(const uint8_t *)at);
    }
}

static void read_fields(struct cursor *in, struct mail *mail, const struct mail_field *field) {
    for (; field->size > 0; field++) {
        void *at = (char *)mail + field->offset;
        uint64_t value = read_varint(in);
        if (field->size == 8)
            *(uint64_t *)at = value;
        else if (field->size == 4)
            *(uint32_t *)at = (uint32_t)value;
        else
            *(uint8_t *)at = field->is_flag ? value != 0 : (uint8_t)value;
    }
}

void write_mail(struct buffer *out, const struct mail *mail) {
    assert(!kinds[mail->kind].is_local);
    write_u8(out, mail->kind);
    write_fields(out, mail, common_fields);
    write_fields(out, mail, kinds[mail->kind].fields);
}

static uint32_t message_count(const struct mail *mail) {
    if (mail->kind == MAIL_DELIVER || mail->kind == MAIL_GOT)
        return mail->run.count;
    return mail->kind == MAIL_ENQUEUE ? mail->enqueue.count : 0;
}

bool read_mail(struct cursor *in, struct mail *mail) {
    mail->kind = read_u8(in);
    if (mail->kind >= MAIL_KIND_END || kinds[mail->kind].is_local)
        return false;
    read_fields(in, mail, common_fields);
    read_fields(in, mail, kinds[mail->kind].fields);
    return !in->failed && message_count(mail) <= BATCH_MAX_MESSAGES;
}
