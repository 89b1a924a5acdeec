/* A session's last job: it finishes what its client has published, publishes its will, and stores
 * or discards its state. */
#include "protocol/mqtt/queues.h"
#include "protocol/mqtt/stored.h"

enum {
    /* What is not stored by then is on its way all the same. The next holder should not wait for a
     * queue that has lost its majority, nor should a stop. */
    ACTIONS_TIMEOUT_MS = 3000,
    END_TIMEOUT_MS = 8000,
    ACTIONS_POLL_MS = 1,
};

/* Discarding */

static void forget_state(struct mqtt_session *session) {
    if (!session->job->ok)
        return;
    session->job->has_record = session->is_stored = false;
    mqtt_subscriptions_clear(session);
    flow_free(session);
}

static void delete_rows(struct mqtt_session *session) {
    if (session->is_stored)
        stored_delete_all(session, (struct action){.kind = ACTION_JOB});
    (session->is_stored ? job_wait : job_go)(session, forget_state);
}

static void leave_groups(struct mqtt_session *session) {
    for_each_subscription (subscription, session) {
        if (subscription_is_shared(subscription)) {
            session->job->subscription = subscription;
            job_call(session, mqtt_queue_leave_group, leave_groups);
            return;
        }
    }
}

static void leave_groups_and_rows(struct mqtt_session *session) {
    job_call(session, leave_groups, delete_rows);
}

/* The record goes last, so that the reaper tries again after a failure. */
void mqtt_discard_session(struct mqtt_session *session) {
    if (!session->job->ok)
        return;
    const struct queue_def *queue = own_queue(session, QUEUE_OF_QOS_0);
    if (queue == NULL)
        queue = own_queue(session, QUEUE_OF_QOS_1);
    if (queue == NULL) {
        job_go(session, leave_groups_and_rows);
        return;
    }
    struct topology_caller caller = job_caller(session);
    session->job->op = topology_delete_queue(&caller, queue->name, false, false);
    job_wait(session, mqtt_discard_session);
}

/* Storing */

static void store(struct mqtt_session *session) {
    stored_write_record(session, session->job->left_ms, (struct action){.kind = ACTION_JOB});
    job_wait(session, NULL);
}

static void store_unless_discarded(struct mqtt_session *session) {
    enum { RETRY_MS = 5000 };
    if (session->job->ok)
        return;
    /* An expiry that is due at once would have the reaper spin. */
    session->expiry_s = 0;
    session->job->left_ms = mqtt_service_now_ms(session->service) + RETRY_MS;
    job_go(session, store);
}

static void release_exclusive_queue(struct mqtt_session *session) {
    if (session->flow != NULL && session->flow->exclusive_owner != 0) {
        struct topology_caller caller = job_caller(session);
        caller.connection = session->flow->exclusive_owner;
        session->job->op = topology_release_connection(&caller);
    }
    (session->job->op != NULL ? job_wait : job_go)(session, leave_groups);
}

static bool has_passed(const struct mqtt_session *session, uint32_t seconds) {
    return seconds != NEVER_EXPIRES && mqtt_service_now_ms(session->service) >=
                                           session->job->left_ms + seconds * UINT64_C(1000);
}

/* A message of a group goes back to the group, unless the client may have it at QoS 2. */
static void set_aside_unacknowledged(struct mqtt_session *session, bool is_kept) {
    struct flow *flow = session->flow;
    acks_return_unsent(flow);
    catalog_for_each_linked (struct sent, sent, &flow->sent, in_flow) {
        bool is_shared = sent->source.kind == QUEUE_OF_GROUP;
        if (sent->state == SENT_AT_QOS_1 && is_kept && !is_shared && !sent->has_row)
            stored_write_sent(flow, sent, (struct action){.kind = ACTION_NONE});
        else if (sent->state == SENT_AT_QOS_2 && is_shared && !session->is_stored)
            sent_settle(flow, sent, SETTLE_DISCARD);
        if (is_kept && !is_shared) /* a bad link must not count against a delivery limit */
            sent_settle(flow, sent, SETTLE_SHOWN);
    }
}

static void close_flow(struct mqtt_session *session) {
    bool is_kept = session->is_stored && !has_passed(session, session->expiry_s);
    if (session->flow != NULL) {
        set_aside_unacknowledged(session, is_kept);
        flow_reset(session);
    }
    if (!is_kept || (has_passed(session, session->will_delay_s) && !session->was_taken_over))
        mqtt_publish_will(session);
    if (is_kept)
        job_for_each_queue(session, mqtt_queue_match_expiry, store);
    else if (session->is_stored)
        job_call(session, mqtt_discard_session, store_unless_discarded);
    else
        job_go(session, release_exclusive_queue);
}

static void await_actions(struct mqtt_session *session) {
    const struct flow *flow = session->flow;
    uint64_t waited_ms = session_loop(session)->now_ms - session->job->began_ms;
    if (flow != NULL && (flow->actions.count > 0 || flow->complete_count > 0) &&
        waited_ms < ACTIONS_TIMEOUT_MS)
        job_sleep(session, ACTIONS_POLL_MS + waited_ms / 4, await_actions);
    else
        job_go(session, close_flow);
}

/* The write is not waited for. It must be made, or the record would name this node as its holder.
 */
static void on_deadline(struct timer *timer) {
    struct mqtt_session *session = container_of(timer, struct job, deadline)->session;
    if (session->is_stored)
        stored_write_record(session, session->job->left_ms, (struct action){.kind = ACTION_NONE});
    mqtt_session_drop(session);
}

void mqtt_end_session(struct mqtt_session *session) {
    struct job *job = session->job;
    job->is_ending = true;
    job->began_ms = session_loop(session)->now_ms;
    if (job->left_ms == 0)
        job->left_ms = mqtt_service_now_ms(session->service);
    job->deadline.run = on_deadline;
    timer_start(session_loop(session), &job->deadline, END_TIMEOUT_MS);
    job_go(session, await_actions);
}
