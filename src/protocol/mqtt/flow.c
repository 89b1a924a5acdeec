#include "protocol/mqtt/flow.h"

#include "base/numbers.h"
#include "protocol/mqtt/job.h"

static struct action *action_at(const struct flow *flow, size_t position) {
    return ring_at(&flow->actions, position, sizeof(struct action));
}

static void take_action(struct flow *flow, const struct action *action) {
    struct mqtt_session *session = flow->session;
    struct error refusal;
    switch ((enum action_kind)action->kind) {
    case ACTION_PUBACK:
    case ACTION_PUBREC:
    case ACTION_REFUSAL:
    case ACTION_PUBCOMP:
    case ACTION_ROUTE:
        mqtt_publish_take_action(flow, action);
        break;
    case ACTION_RETAIN:
        if (action->has_failed)
            action_at(flow, 0)->has_failed = true;
        break;
    case ACTION_SEND:
    case ACTION_RELEASE:
        acks_take_action(flow, action);
        break;
    case ACTION_REPLAY:
        replays_page_stored(session);
        break;
    case ACTION_JOB:
        if (action->has_failed)
            error_set(&refusal, REPLY_INTERNAL_ERROR, "the session's state could not be stored");
        job_resume(session, action->has_failed ? &refusal : NULL);
        break;
    case ACTION_NONE:
        break;
    }
}

static void take_decided(struct flow *flow) {
    while (flow->actions.count > 0 && action_at(flow, 0)->is_decided) {
        struct action action = *action_at(flow, 0);
        ring_drop_front(&flow->actions, 1);
        take_action(flow, &action);
    }
    if (flow->actions.count == 0)
        ring_trim(&flow->actions, sizeof(struct action));
}

uint64_t flow_expect(struct flow *flow, struct action action) {
    action.number = ++flow->last_number;
    *(struct action *)ring_push(&flow->actions, sizeof action) = action;
    return action.number;
}

void flow_append(struct flow *flow, struct action action) {
    action.number = flow->last_number;
    action.is_decided = true;
    if (flow->actions.count == 0)
        take_action(flow, &action);
    else
        *(struct action *)ring_push(&flow->actions, sizeof action) = action;
}

static void on_confirmed(void *context, uint64_t number, bool multiple, bool stored) {
    struct flow *flow = context;
    size_t first = multiple ? 0 : subtract_saturating(number, action_at(flow, 0)->number);
    for (size_t i = first; i < flow->actions.count && action_at(flow, i)->number <= number; i++) {
        struct action *action = action_at(flow, i);
        if (!action->is_decided && (multiple || action->number == number)) {
            action->is_decided = true;
            action->has_failed |= !stored;
        }
    }
    take_decided(flow);
}

static void on_delivered(void *context, struct bytes consumer_tag, const struct delivery_run *run) {
    struct flow *flow = context;
    const struct queue_def *queue = vhost_find_queue(flow->session->vhost, consumer_tag);
    const struct source *source = queue != NULL ? id_map_get(&flow->sources, queue->id) : NULL;
    if (source != NULL)
        mqtt_deliver_run(flow, source, run, 0);
}

static void on_answered(void *context, const struct session_answer *answer) {
    struct flow *flow = context;
    if (answer->got != NULL && flow->retaken != NULL)
        mqtt_deliver_run(flow, &flow->retaken->source, answer->got, flow->retaken->id);
    job_resume(flow->session, answer->error);
}

static void on_cancelled(void *context, struct bytes consumer_tag, enum cancel_cause cause,
                         const struct error *why) {
    (void)consumer_tag;
    struct flow *flow = context;
    if (cause != CANCEL_PUBLISH_DROPPED) /* which QoS 0 allows */
        mqtt_connection_fail(flow->session->connection, MQTT_BROKER_ERROR, "%s", error_detail(why));
}

static void on_relieved(void *context) {
    struct flow *flow = context;
    flow->is_congested = false;
    mqtt_session_throttle(flow->session);
}

static void open_core(struct flow *flow) {
    static const struct session_handler handler = {.confirmed = on_confirmed,
                                                   .delivered = on_delivered,
                                                   .answered = on_answered,
                                                   .cancelled = on_cancelled,
                                                   .relieved = on_relieved};
    struct mqtt_session *session = flow->session;
    flow->core = session_open(session_broker(session), session->vhost, &handler, flow);
    flow->last_number = 0;
    if (session->connection == NULL)
        return;
    struct client *client = &session->connection->client;
    session_set_traffic(flow->core, &client->tally->traffic);
    session_set_origin(flow->core,
                       (struct session_origin){client->named.name, client->user, 1, client->id});
    session_set_room(flow->core, !client->is_backed_up);
    flow->access = client_access(client, &client->answers);
    flow->access.client = &flow->access_client;
}

struct flow *flow_open(struct mqtt_session *session) {
    struct flow *flow = session->flow = memory_alloc(sizeof *flow);
    *flow = (struct flow){.session = session,
                          .access_client.id = session_client_id(session),
                          .pump = {.run = mqtt_deliver_pump, .phase = PHASE_MAIL}};
    open_core(flow);
    return flow;
}

void flow_detach(struct mqtt_session *session) {
    struct flow *flow = session->flow;
    if (flow == NULL)
        return;
    session_set_origin(flow->core, (struct session_origin){0});
    session_set_room(flow->core, false);
    list_remove(&flow->in_held);
}

static void close_core(struct flow *flow) {
    acks_forget(flow);
    mqtt_publish_forget(flow);
    session_close(&flow->core);
    ring_free(&flow->actions);
    task_cancel(&flow->pump);
}

void flow_reset(struct mqtt_session *session) {
    close_core(flow_of(session));
    open_core(session->flow);
}

void flow_free(struct mqtt_session *session) {
    if (session->flow == NULL)
        return;
    close_core(session->flow);
    pattern_free(&session->flow->access_client.pattern);
    free(session->flow);
    session->flow = NULL;
}
