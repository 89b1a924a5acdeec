/* Consuming links: from a source to a consumer of the broker's session, and the link's credit. */
#include "base/numbers.h"
#include "cluster/peers/peers.h"
#include "protocol/amqp10/session.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const outcomes[] = {"amqp:accepted:list", "amqp:rejected:list",
                                       "amqp:released:list", "amqp:modified:list"};

static struct subscription *subscription_of(const struct link *link) {
    if (link->node != NODE_QUEUE || link->session->broker == NULL)
        return NULL;
    return session_find_subscription(link->session->broker, bytes_of(link->consuming.tag));
}

static struct link *link_tagged(const struct amqp_session *session, struct bytes tag) {
    uint64_t handle;
    struct link *link = bytes_to_u64(tag, &handle) ? link_at(session, handle) : NULL;
    return link != NULL && link->is_consuming && link->node == NODE_QUEUE ? link : NULL;
}

static struct amqp10_terminus source_of(const struct amqp10_attach *attach) {
    struct amqp10_composite source;
    amqp10_decode_composite(attach->source, &source);
    return source.terminus;
}

static bool subscribe(struct link *link, struct fault *fault) {
    struct amqp_session *session = link->session;
    struct consuming *consuming = &link->consuming;
    struct queue_def *queue =
        vhost_require_queue(client_of_session(session)->vhost, link->resource, &fault->error);
    consuming->queue_id = queue == NULL ? 0 : queue->id;
    /* A message that turns out to be too large for the link must be able to go back. */
    struct consume consume = {.tag = bytes_of(consuming->tag),
                              .no_ack =
                                  link->mode == SENDER_SETTLED && consuming->max_message_size == 0,
                              .is_credited = true,
                              .arguments = consuming->arguments};
    return (queue != NULL && session_consume(session->broker, queue, &consume, &fault->error)) ||
           fault_classify(fault);
}

bool consuming_start(struct link *link, struct fault *fault) {
    struct amqp10_attach attach;
    link_awaited_attach(link, &attach);
    snprintf(link->consuming.tag, sizeof link->consuming.tag, "%" PRIu32, link->handle);
    link->consuming.max_message_size = attach.max_message_size;
    filters_read(link, source_of(&attach).filter, attach.properties);
    return subscribe(link, fault);
}

static bool check_outcomes(struct bytes asked, struct fault *fault) {
    struct amqp10_value value = amqp10_decode(asked);
    for (struct amqp10_items items = amqp10_items_of(&value); amqp10_next(&items, &value);) {
        bool is_known = false;
        for (size_t i = 0; i < ARRAY_LEN(outcomes); i++)
            is_known |= bytes_is(value.data, outcomes[i]);
        if (!is_known)
            return fault_set(fault, FAULT_LINK, CONDITION_NOT_IMPLEMENTED,
                             "Outcome not supported: %.*s", BYTES_ARG(value.data));
    }
    return true;
}

struct queue_def *consuming_readable_queue(struct amqp_session *session, struct bytes name,
                                           struct fault *fault) {
    const struct client *client = client_of_session(session);
    struct peers *peers = client->server->peers;
    struct queue_def *queue = access_readable_queue(
        &session->access, client->vhost, name,
        (struct queue_owner){peers_self(peers), peers_incarnation(peers), client->id},
        &fault->error);
    if (queue == NULL)
        fault_classify(fault);
    return queue;
}

bool consuming_attach(struct link *link, const struct arrived_frame *frame,
                      const struct amqp10_terminus *source, struct fault *fault) {
    struct amqp10_address address;
    if (!amqp10_parse_address(source->address, &address) || !address.is_queue)
        return fault_set(fault, FAULT_LINK, CONDITION_INVALID_FIELD,
                         "the source '%.*s' is not /queues/NAME, with the name percent-encoded",
                         BYTES_ARG(source->address));
    if (!check_outcomes(source->outcomes, fault))
        return false;
    const struct queue_def *queue =
        consuming_readable_queue(link->session, amqp10_name_bytes(&address.name), fault);
    if (queue == NULL)
        return false;
    /* Whoever asks to browse must not find that the messages have been taken. */
    if (bytes_is(source->distribution_mode, "copy") && !queue_traits(queue)->is_log)
        return fault_set(fault, FAULT_LINK, CONDITION_NOT_IMPLEMENTED,
                         "only a stream has the distribution-mode copy");
    link->node = NODE_QUEUE;
    link->resource = bytes_copy(queue->name);
    link_await(link, frame->body);
    return consuming_start(link, fault);
}

static void answer_attach(struct link *link) {
    static const char *const filter_kinds[] = {"AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"};
    const struct subscription *subscription = subscription_of(link);
    const struct queue_def *queue =
        subscription == NULL ? NULL : subscription_facts(subscription).queue;
    bool is_stream = queue != NULL && queue_traits(queue)->is_log;
    struct amqp10_attach attach;
    link_awaited_attach(link, &attach);
    struct amqp10_terminus source = source_of(&attach);
    struct buffer known = {0}, capabilities = {0};
    amqp10_put_symbols(&known, outcomes, ARRAY_LEN(outcomes));
    if (is_stream)
        amqp10_put_symbols(&capabilities, filter_kinds, ARRAY_LEN(filter_kinds));
    source.distribution_mode = is_stream ? BYTES("copy") : BYTES("move");
    source.filter = link->consuming.filters;
    source.default_outcome = AMQP10_STATE_RELEASED;
    source.capabilities = (struct bytes){0};
    if (source.outcomes.len == 0)
        source.outcomes = buffer_bytes(&known);
    link_answer(link, &attach, &source, buffer_bytes(&capabilities));
    buffer_free(&known);
    buffer_free(&capabilities);
}

static void grant(struct link *link, bool wants_report) {
    const struct consuming *consuming = &link->consuming;
    session_grant(subscription_of(link),
                  &(struct grant_of_credit){.credit = link->credit,
                                            .drains = consuming->drains,
                                            .wants_report = wants_report || consuming->drains ||
                                                            consuming->echoes});
}

void consuming_answered(void *context, const struct session_answer *answer) {
    struct amqp_session *session = context;
    struct link *link = session->wait.link;
    struct fault fault;
    if (answer->error != NULL) {
        fault_from(&fault, answer->error);
        link_fail(link, &fault);
    } else if (!link->is_answered) {
        answer_attach(link);
    } else { /* it has started again after a timeout */
        grant(link, true);
        amqp_session_end_wait(session);
    }
}

void consuming_delivered(void *context, struct bytes tag, const struct delivery_run *run) {
    deliver_transfers(link_tagged(context, tag), run);
}

/* Direct replies */

static void replies_answered(void *link, const struct session_answer *answer) {
    (void)answer;
    answer_attach(link);
}

/* There is no queue in which a reply could wait for credit. */
static void replies_delivered(void *context, struct bytes tag, const struct delivery_run *run) {
    (void)tag;
    struct link *link = context;
    if (link->credit > 0)
        deliver_transfers(link, run);
    else
        client_log(client_of_session(link->session), LEVEL_WARNING,
                   "dropped a direct reply to link '%.*s', which has no credit",
                   BYTES_ARG(link->name));
}

bool consuming_start_replies(struct link *link, struct fault *fault) {
    static const struct session_handler handler = {.answered = replies_answered,
                                                   .delivered = replies_delivered};
    struct client *client = client_of_session(link->session);
    struct session *replies = session_open(client->server->broker, client->vhost, &handler, link);
    struct amqp10_attach attach;
    link_awaited_attach(link, &attach);
    link->consuming.replies = replies;
    link->consuming.max_message_size = attach.max_message_size;
    session_set_traffic(replies, &client->tally->traffic);
    session_set_origin(replies, (struct session_origin){client->named.name, client->user,
                                                        link->session->channel + 1, client->id});
    deliver_update_room(link->session);
    return session_consume(replies, NULL,
                           &(struct consume){.tag = BYTES("replies"), .no_ack = true},
                           &fault->error) ||
           fault_classify(fault);
}

/* Credit */

static void answer_flow(struct link *link, uint64_t available, bool tells_activity) {
    struct consuming *consuming = &link->consuming;
    if (consuming->drains) {
        link->delivery_count += link->credit;
        link->credit = 0;
    }
    if (consuming->drains || consuming->echoes || tells_activity)
        deliver_flow(link, available, tells_activity);
    consuming->drains = consuming->echoes = false;
}

bool consuming_receive_flow(struct link *link, const struct amqp10_flow *flow,
                            struct fault *fault) {
    struct consuming *consuming = &link->consuming;
    if ((flow->drain || flow->echo) && !deliver_may_answer(link->session, fault))
        return false;
    uint32_t in_flight = link->delivery_count - amqp10_or(flow->delivery_count, 0);
    if (flow->link_credit.is_set)
        link->credit = (uint32_t)subtract_saturating(flow->link_credit.value,
                                                     in_flight > INT32_MAX ? 0 : in_flight);
    deliver_waiting_responses(link);
    consuming->drains = flow->drain;
    consuming->echoes |= flow->echo;
    /* The first report says whether it is the single active consumer. */
    if (subscription_of(link) != NULL)
        grant(link, !consuming->has_had_flow);
    else
        answer_flow(link, 0, false);
    consuming->has_had_flow = true;
    return true;
}

void consuming_reported(void *context, struct bytes tag, const struct consumer_report *report) {
    struct link *link = link_tagged(context, tag);
    struct consuming *consuming = &link->consuming;
    enum activity activity = !report->is_single || !consuming->has_had_flow ? consuming->activity
                             : report->is_active                            ? ACTIVITY_ACTIVE
                                                                            : ACTIVITY_WAITING;
    bool is_news = activity != consuming->activity;
    consuming->activity = activity;
    if (report->is_answer)
        answer_flow(link, report->available, is_news);
    else if (is_news)
        deliver_flow(link, 0, true);
}

/* Endings */

void consuming_cancelled(void *context, struct bytes tag, enum cancel_cause cause,
                         const struct error *why) {
    struct amqp_session *session = context;
    struct link *link = link_tagged(session, tag);
    struct fault fault;
    fault_from(&fault, why);
    if (cause == CANCEL_PUBLISH_DROPPED) {
        amqp_session_fail(session, NULL, &fault);
    } else if (link == NULL || !link->is_answered || subscription_of(link) != NULL) {
        return; /* the link that it was about has gone */
    } else if (cause == CANCEL_TIMED_OUT) {
        link->consuming.has_timed_out = link->consuming.ever_timed_out = true;
        session->has_timed_out_links = true;
        settle_tell_released(link);
        answer_flow(link, 0, false);
        amqp_session_wake(session);
    } else {
        const struct queue_def *queue =
            vhost_find_queue(client_of_session(session)->vhost, link->resource);
        bool exists = queue != NULL && queue->id == link->consuming.queue_id;
        fault.condition = cause == CANCEL_BY_OPERATOR ? "amqp:link:detach-forced"
                          : exists                    ? CONDITION_ILLEGAL_STATE
                                                      : CONDITION_DELETED;
        link_fail(link, &fault);
    }
}

/* A link that has timed out gets messages again once the client has settled what it had. */
void consuming_resume_timed_out(struct amqp_session *session) {
    session->has_timed_out_links = false;
    for (size_t i = 0; i < session->link_slots && session->broker != NULL; i++) {
        struct link *link = session->links[i];
        if (link == NULL || !link->is_consuming || !link->consuming.has_timed_out)
            continue;
        if (link->consuming.unsettled + link->consuming.pending > 0 ||
            session->wait.kind != WAIT_NOTHING) {
            session->has_timed_out_links = true;
            continue;
        }
        struct fault fault;
        link->consuming.has_timed_out = false;
        link_await(link, (struct bytes){0});
        if (!subscribe(link, &fault))
            link_fail(link, &fault);
    }
}

void consuming_stop(struct link *link) {
    struct consuming *consuming = &link->consuming;
    struct subscription *subscription = subscription_of(link);
    if (subscription != NULL)
        session_abandon(subscription);
    session_close(&consuming->replies);
    settle_return_all(link);
    deliver_forget_link(link);
    consuming->has_timed_out = false;
    bytes_free(&consuming->arguments);
    bytes_free(&consuming->filters);
}
