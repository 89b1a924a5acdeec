/* The outcomes of what a client publishes, and the credit that they free. */
#include "protocol/amqp10/session.h"

/* The most that a link may have sent and not had settled. So a queue that does not answer stops
 * only the links that feed it, unless their messages are large enough to congest the session. */
enum { LINK_CREDIT = 4096 };

struct unconfirmed {
    struct link *link; /* NULL once it is settled, or the link has gone */
    uint32_t delivery_id;
    bool is_unrouted;
};

/* Why the publishes with these numbers will be rejected. */
struct refusal_note {
    struct list_node in_session;
    uint64_t first, end;
    struct buffer state;
};

static struct unconfirmed *unconfirmed_at(const struct amqp_session *session, size_t position) {
    return ring_at(&session->unconfirmed, position, sizeof(struct unconfirmed));
}

void confirm_send_link_flow(struct link *link) {
    amqp_session_send_flow(link->session,
                           (struct amqp10_flow){.handle = amqp10_some(link->handle),
                                                .delivery_count = amqp10_some(link->delivery_count),
                                                .link_credit = amqp10_some(link->credit)});
}

void confirm_renew_credit(struct link *link) {
    if (link->credit + link->publishing.unconfirmed > LINK_CREDIT / 2)
        return;
    link->credit = LINK_CREDIT - link->publishing.unconfirmed;
    confirm_send_link_flow(link);
}

uint64_t confirm_expect(struct link *link, uint32_t delivery_id) {
    struct amqp_session *session = link->session;
    *(struct unconfirmed *)ring_push(&session->unconfirmed, sizeof(struct unconfirmed)) =
        (struct unconfirmed){.link = link, .delivery_id = delivery_id};
    link->publishing.unconfirmed++;
    return session->confirmed_count + session->unconfirmed.count;
}

void confirm_as_released(struct amqp_session *session) {
    unconfirmed_at(session, session->unconfirmed.count - 1)->is_unrouted = true;
}

/* Deliveries with consecutive ids and one outcome. */
struct range {
    struct link *link; /* NULL if it is empty */
    uint32_t first, last;
    struct bytes state;
};

static void send_range(const struct range *range) {
    amqp_session_send(range->link->session,
                      &(struct amqp10_composite){
                          .kind = AMQP10_DISPOSITION,
                          .disposition = {.is_receiver = true,
                                          .first = range->first,
                                          .last = {range->last != range->first, range->last},
                                          .settled = true,
                                          .state = range->state}});
}

void confirm_now(struct link *link, uint32_t delivery_id, struct bytes state) {
    send_range(&(struct range){link, delivery_id, delivery_id, state});
}

static void put_rejected(struct buffer *out, const struct amqp_session *session,
                         const struct fault *fault, struct bytes info) {
    struct buffer error = {0};
    fault_put(&error, fault, info, session->container->frame_max_out);
    amqp10_put_composite(
        out, &(struct amqp10_composite){.kind = AMQP10_REJECTED, .reason = buffer_bytes(&error)});
    buffer_free(&error);
}

void confirm_as_rejected(struct link *link, uint32_t delivery_id, const struct fault *fault) {
    struct buffer state = {0};
    put_rejected(&state, link->session, fault, (struct bytes){0});
    confirm_now(link, delivery_id, buffer_bytes(&state));
    buffer_free(&state);
}

void confirm_refused(void *context, const struct refusal_of_run *refusal) {
    struct amqp_session *session = context;
    if (refusal->first_number == 0)
        return;
    struct bytes queue = refusal->queue->name;
    bool is_full = refusal->why == NULL;
    struct fault fault;
    if (is_full)
        fault_set(&fault, FAULT_DELIVERY, CONDITION_LIMIT, "queue '%.*s' exceeded maximum length",
                  BYTES_ARG(queue));
    else
        fault_set(&fault, FAULT_DELIVERY, CONDITION_PRECONDITION, "queue '%.*s' is unavailable",
                  BYTES_ARG(queue));
    struct buffer info = {0};
    size_t map = amqp10_open(&info);
    amqp10_put_symbol(&info, "queue");
    amqp10_put_string(&info, queue);
    amqp10_put_symbol(&info, "reason");
    amqp10_put_symbol(&info, is_full ? "maxlen" : "unavailable");
    amqp10_close(&info, map, AMQP10_MAP, 4);

    struct refusal_note *note = memory_alloc(sizeof *note);
    *note = (struct refusal_note){.first = refusal->first_number,
                                  .end = refusal->first_number + refusal->count};
    put_rejected(&note->state, session, &fault, buffer_bytes(&info));
    list_push_back(&session->refusals, &note->in_session);
    buffer_free(&info);
}

static struct bytes rejection_of(const struct amqp_session *session, uint64_t number) {
    catalog_for_each_linked (struct refusal_note, note, &session->refusals, in_session)
        if (number >= note->first && number < note->end)
            return buffer_bytes(&note->state);
    return BYTES("\x00\x53\x25\x45"); /* the broker is stopping, and has given up on it */
}

static bool is_spent(const struct amqp_session *session, const struct refusal_note *note) {
    for (uint64_t number = note->end - 1; number >= note->first; number--)
        if (number > session->confirmed_count &&
            unconfirmed_at(session, number - session->confirmed_count - 1)->link != NULL)
            return false;
    return true;
}

static void drop_refusals(struct amqp_session *session) {
    for (struct list_node *n = list_first(&session->refusals), *next; n != NULL; n = next) {
        struct refusal_note *note = container_of(n, struct refusal_note, in_session);
        next = list_next(&session->refusals, n);
        if (!is_spent(session, note))
            continue;
        list_remove(n);
        buffer_free(&note->state);
        free(note);
    }
}

static void finish_range(struct range *range) {
    if (range->link == NULL)
        return;
    send_range(range);
    range->link->publishing.unconfirmed -= range->last - range->first + 1;
    confirm_renew_credit(range->link);
}

void confirm_published(void *context, uint64_t number, bool multiple, bool stored) {
    struct amqp_session *session = context;
    const struct bytes accepted = AMQP10_STATE_ACCEPTED, released = AMQP10_STATE_RELEASED;
    if (number <= session->confirmed_count) /* its link has gone */
        return;
    size_t end = number - session->confirmed_count;
    struct range range = {0};
    for (size_t i = multiple ? 0 : end - 1; i < end; i++) {
        struct unconfirmed *each = unconfirmed_at(session, i);
        if (each->link == NULL)
            continue;
        struct bytes state = !stored ? rejection_of(session, session->confirmed_count + i + 1)
                             : each->is_unrouted ? released
                                                 : accepted;
        if (each->link != range.link || each->delivery_id != range.last + 1 ||
            each->delivery_id == 0 || state.data != range.state.data) {
            finish_range(&range);
            range = (struct range){.link = each->link, .first = each->delivery_id, .state = state};
        }
        range.last = each->delivery_id;
        each->link = NULL;
    }
    finish_range(&range);
    size_t settled = 0;
    while (settled < session->unconfirmed.count && unconfirmed_at(session, settled)->link == NULL)
        settled++;
    ring_drop_front(&session->unconfirmed, settled);
    session->confirmed_count += settled;
    if (session->unconfirmed.count == 0)
        ring_trim(&session->unconfirmed, sizeof(struct unconfirmed));
    drop_refusals(session);
}

void confirm_forget_link(struct link *link) {
    struct amqp_session *session = link->session;
    for (size_t i = 0; link->publishing.unconfirmed > 0; i++) {
        if (unconfirmed_at(session, i)->link == link) {
            unconfirmed_at(session, i)->link = NULL;
            link->publishing.unconfirmed--;
        }
    }
}

void confirm_stop(struct amqp_session *session) {
    drop_refusals(session);
    ring_free(&session->unconfirmed);
    session->confirmed_count = 0;
}
