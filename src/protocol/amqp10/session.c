/* A session's life, and the order in which it serves its frames. */
#include "protocol/amqp10/session.h"

#include "base/numbers.h"
#include "broker/inquiry.h"
#include "broker/topology.h"

void amqp_session_send(struct amqp_session *session, const struct amqp10_composite *performative) {
    container_send(session->container, session->channel, performative);
}

static uint32_t window_to_grant(struct amqp_session *session) {
    if (session->container->is_alarmed)
        return 0;
    session->incoming_window = INCOMING_WINDOW;
    return INCOMING_WINDOW;
}

void amqp_session_send_flow(struct amqp_session *session, struct amqp10_flow flow) {
    flow.next_incoming_id = amqp10_some(session->next_incoming_id);
    flow.incoming_window = window_to_grant(session);
    flow.next_outgoing_id = session->next_outgoing_id;
    flow.outgoing_window = INT32_MAX;
    amqp_session_send(session, &(struct amqp10_composite){.kind = AMQP10_FLOW, .flow = flow});
}

void amqp_session_wake(struct amqp_session *session) {
    task_schedule(client_of_session(session)->server->loop, &session->task);
}

void amqp_session_end_wait(struct amqp_session *session) {
    topology_cancel(&session->wait.topology);
    inquiry_cancel(&session->wait.inquiry);
    buffer_free(&session->wait.frame);
    session->wait = (struct wait){0};
    amqp_session_wake(session);
}

void amqp_session_stop(struct amqp_session *session) {
    if (session->broker == NULL)
        return;
    /* First, so that what the links hold goes back as failed deliveries. */
    client_close_session(client_of_session(session), &session->broker);
    for (size_t i = 0; i < session->link_slots; i++)
        if (session->links[i] != NULL)
            link_free(session->links[i]);
    amqp_session_end_wait(session);
    answers_clear(&session->answers);
    publishing_relieved(session);
    confirm_stop(session);
    ring_free(&session->pending);
    ring_free(&session->unsettled);
}

void amqp_session_free(struct amqp_session *session) {
    struct container *container = session->container;
    assert(session->broker == NULL);
    container->held_bytes -= session->held.len - session->held_done;
    container->sessions[session->channel] = NULL;
    container->session_count--;
    task_cancel(&session->task);
    buffer_free(&session->held);
    buffer_free(&session->headers);
    free(session->links);
    free(session);
}

static void send_end(struct amqp_session *session, const struct fault *fault) {
    struct buffer reason = {0};
    if (fault != NULL)
        fault_put(&reason, fault, (struct bytes){0}, session->container->frame_max_out);
    amqp_session_send(
        session, &(struct amqp10_composite){.kind = AMQP10_END, .reason = buffer_bytes(&reason)});
    buffer_free(&reason);
}

void amqp_session_fail(struct amqp_session *session, struct link *link, const struct fault *fault) {
    if (fault->scope == FAULT_CONNECTION) {
        container_fail(session->container, fault);
    } else if (fault->scope < FAULT_SESSION && link != NULL) {
        link_fail(link, fault);
    } else {
        client_log(client_of_session(session), LEVEL_WARNING, "session %u ended: %s",
                   session->channel, error_detail(&fault->error));
        amqp_session_stop(session);
        send_end(session, fault);
    }
}

static void permissions_answered(struct task *task) {
    struct amqp_session *session = container_of(task, struct amqp_session, answers.resume);
    if (session->wait.kind == WAIT_PERMISSION)
        amqp_session_end_wait(session);
    amqp_session_wake(session);
}

static bool begin(struct amqp_session *session, const struct amqp10_begin *request,
                  struct fault *fault) {
    static const struct session_handler handler = {
        .confirmed = confirm_published,
        .refused = confirm_refused,
        .delivered = consuming_delivered,
        .answered = consuming_answered,
        .cancelled = consuming_cancelled,
        .relieved = publishing_relieved,
        .reported = consuming_reported,
    };
    struct client *client = client_of_session(session);
    if (!session->has_ended || request->remote_channel.is_set)
        return fault_set(fault, FAULT_CONNECTION, CONDITION_ILLEGAL_STATE,
                         "channel %u cannot begin a session now", session->channel);
    session->has_ended = false;
    session->access = client_access(client, &session->answers);
    session->answers.resume.run = permissions_answered;
    session->handle_max = (uint32_t)min_u64(amqp10_or(request->handle_max, UINT32_MAX),
                                            client->server->options.link_max - 1);
    session->next_incoming_id = request->next_outgoing_id;
    session->remote_incoming_window = request->incoming_window;
    session->remote_outgoing_window = request->outgoing_window;
    session->incoming_window = session->next_outgoing_id = session->next_delivery_id = 0;
    amqp_session_send(session, &(struct amqp10_composite){
                                   .kind = AMQP10_BEGIN,
                                   .begin = {.remote_channel = amqp10_some(session->channel),
                                             .incoming_window = window_to_grant(session),
                                             .outgoing_window = INT32_MAX,
                                             .handle_max = amqp10_some(session->handle_max)}});
    /* The broker numbers channels from 1. */
    session->broker =
        client_open_session(client, session->channel + 1, &handler, session, &fault->error);
    if (session->broker != NULL) {
        deliver_update_room(session);
        return true;
    }
    fault->scope = FAULT_SESSION;
    fault->condition = CONDITION_LIMIT;
    return false;
}

static void receive_end(struct amqp_session *session) {
    if (session->broker != NULL) {
        session_flush_confirms(session->broker);
        amqp_session_stop(session);
        send_end(session, NULL);
    }
    session->has_ended = true;
    amqp_session_wake(session);
}

/* A link that the broker has detached gives true, and no link. */
static bool find_link(struct amqp_session *session, uint32_t handle, struct link **out,
                      struct fault *fault) {
    struct link *link = link_at(session, handle);
    *out = link != NULL && link->node != NODE_NONE ? link : NULL;
    return link != NULL || fault_set(fault, FAULT_SESSION, "amqp:session:unattached-handle",
                                     "no link is attached with the handle %u", handle);
}

static bool receive_flow(struct amqp_session *session, const struct amqp10_flow *flow,
                         struct link **link, struct fault *fault) {
    uint32_t in_flight = session->next_outgoing_id - amqp10_or(flow->next_incoming_id, 0);
    if (in_flight > INT32_MAX)
        return fault_set(fault, FAULT_SESSION, "amqp:session:window-violation",
                         "next-incoming-id (%u) leads next-outgoing-id (%u)",
                         flow->next_incoming_id.value, session->next_outgoing_id);
    session->remote_incoming_window =
        (uint32_t)subtract_saturating(flow->incoming_window, in_flight);
    session->remote_outgoing_window = flow->outgoing_window;
    deliver_pending(session);
    if (flow->handle.is_set && !find_link(session, flow->handle.value, link, fault))
        return false;
    if (*link != NULL && (*link)->is_consuming)
        return consuming_receive_flow(*link, flow, fault);
    if (flow->echo && *link != NULL)
        confirm_send_link_flow(*link);
    else if (flow->echo && !flow->handle.is_set)
        amqp_session_send_flow(session, (struct amqp10_flow){0});
    return true;
}

static bool receive_transfer(struct amqp_session *session, const struct arrived_frame *frame,
                             struct link **link, struct fault *fault) {
    if (session->incoming_window == 0)
        return fault_set(fault, FAULT_SESSION, "amqp:session:window-violation",
                         "a transfer came while the incoming window was closed");
    session->incoming_window--;
    session->next_incoming_id++;
    bool ok = find_link(session, frame->performative.transfer.handle, link, fault) &&
              (*link == NULL || publishing_receive_transfer(*link, frame, fault));
    if (!ok && fault->scope == FAULT_UNDECIDED) {
        session->incoming_window++;
        session->next_incoming_id--;
    } else if (session->incoming_window < INCOMING_WINDOW / 2 && !session->container->is_alarmed) {
        amqp_session_send_flow(session, (struct amqp10_flow){0});
    }
    return ok;
}

/* Sets *link if the frame is about one. */
static bool dispatch(struct amqp_session *session, const struct arrived_frame *frame,
                     struct link **link, struct fault *fault) {
    const struct amqp10_composite *performative = &frame->performative;
    if (performative->kind == AMQP10_BEGIN)
        return begin(session, &performative->begin, fault);
    if (session->has_ended)
        return fault_set(fault, FAULT_CONNECTION, CONDITION_ILLEGAL_STATE,
                         "%s on channel %u, which has no session",
                         amqp10_kind_name(performative->kind), session->channel);
    if (performative->kind == AMQP10_END)
        receive_end(session);
    if (session->broker == NULL)
        return true;
    switch (performative->kind) {
    case AMQP10_TRANSFER:
        return receive_transfer(session, frame, link, fault);
    case AMQP10_DISPOSITION:
        return settle_receive_disposition(session, &performative->disposition, fault);
    case AMQP10_FLOW:
        return receive_flow(session, &performative->flow, link, fault);
    case AMQP10_ATTACH:
        return link_receive_attach(session, frame, link, fault);
    default: /* some clients answer a refusal with two detaches */
        if (link_at(session, performative->detach.handle) != NULL)
            link_receive_detach(link_at(session, performative->detach.handle),
                                &performative->detach);
        return true;
    }
}

/* Returns false if the frame waits for a permission. */
static bool serve(struct amqp_session *session, const struct arrived_frame *frame) {
    struct fault fault;
    struct link *link = NULL;
    if (dispatch(session, frame, &link, &fault))
        return true;
    if (fault.scope == FAULT_UNDECIDED) {
        session->wait.kind = WAIT_PERMISSION;
        return false;
    }
    amqp_session_fail(session, link, &fault);
    return true;
}

static bool may_serve_held(const struct amqp_session *session) {
    return session->held_done < session->held.len && session->wait.kind == WAIT_NOTHING &&
           session->container->state == CONTAINER_RUNNING &&
           !client_is_swamped(client_of_session(session));
}

static void serve_held(struct amqp_session *session) {
    while (may_serve_held(session)) {
        struct cursor in =
            cursor_over(bytes_skip(buffer_bytes(&session->held), session->held_done));
        struct arrived_frame frame;
        arrived_frame_decode(read_long_string(&in), &frame);
        if (!serve(session, &frame))
            break;
        session->held_done += sizeof(uint32_t) + frame.body.len;
        session->container->held_bytes -= sizeof(uint32_t) + frame.body.len;
        answers_trim(&session->answers);
    }
    if (session->held_done >= session->held.len / 2 && session->held_done > 0) {
        buffer_drop_front(&session->held, session->held_done);
        session->held_done = 0;
    }
    if (session->held.len == 0)
        buffer_free(&session->held);
}

static void run(struct task *task) {
    struct amqp_session *session = container_of(task, struct amqp_session, task);
    struct container *container = session->container;
    if (session->must_recheck && session->broker != NULL)
        links_recheck(session);
    if (session->has_timed_out_links && session->broker != NULL)
        consuming_resume_timed_out(session);
    serve_held(session);
    if (session->has_ended && session->held.len == 0)
        amqp_session_free(session);
    container_throttle(container);
}

/* A channel without a session is one whose session has ended. */
static struct amqp_session *find_or_make(struct container *container, uint16_t channel) {
    if (channel < container->session_slots && container->sessions[channel] != NULL)
        return container->sessions[channel];
    size_t old_slots = container->session_slots;
    container->sessions = array_reserve(container->sessions, &container->session_slots,
                                        channel + 1U, sizeof(struct amqp_session *));
    for (size_t i = old_slots; i < container->session_slots; i++)
        container->sessions[i] = NULL;
    struct amqp_session *session = container->sessions[channel] = memory_alloc(sizeof *session);
    *session = (struct amqp_session){.container = container,
                                     .channel = channel,
                                     .has_ended = true,
                                     .task = {.run = run, .phase = PHASE_CLIENT}};
    container->session_count++;
    return session;
}

bool amqp_session_receive(struct container *container, uint16_t channel,
                          const struct arrived_frame *frame, struct fault *fault) {
    if (channel > container->channel_max)
        return fault_set(fault, FAULT_CONNECTION, CONDITION_FRAMING,
                         "channel number (%u) exceeds maximum channel number (%u)", channel,
                         container->channel_max);
    struct amqp_session *session = find_or_make(container, channel);
    if (amqp_session_is_busy(session) || !serve(session, frame)) {
        write_long_string(&session->held, frame->body);
        container->held_bytes += sizeof(uint32_t) + frame->body.len;
        container_throttle(container);
    }
    return true;
}
