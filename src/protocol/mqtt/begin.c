/* A session's first job: it claims the identifier, reads what is stored, and resumes or discards
 * that. The reaper and operators take the same steps without a connection. */
#include "base/numbers.h"
#include "base/topic.h"
#include "broker/stats.h"
#include "protocol/mqtt/queues.h"
#include "protocol/mqtt/stored.h"

enum {
    ROWS_PER_PAGE = 1024,
    /* How long to wait for the consumer of a node that has fallen silent. */
    OLD_CONSUMER_TIMEOUT_MS = 10000,
    OLD_CONSUMER_POLL_MS = 50,
};

static const struct action then_job = {.kind = ACTION_JOB};

/* Leaves what is stored as it was found. */
static void give_up(struct mqtt_session *session) {
    if (!session->job->ok && session->connection != NULL)
        mqtt_connection_fail(session->connection, MQTT_UNAVAILABLE, "cannot begin its session: %s",
                             error_detail(&session->job->error));
    else if (!session->job->ok && session->job->is_weak_claim)
        reaper_look_again(session->service->reaper);
    session->is_stored = false;
    slice_release(&session->will);
    mqtt_subscriptions_clear(session);
}

/* Resuming */

static void accept_connection(struct mqtt_session *session) {
    struct job *job = session->job;
    if (!job->ok)
        mqtt_connection_fail(session->connection, MQTT_UNAVAILABLE, "cannot resume its session: %s",
                             error_detail(&job->error));
    if (session->connection != NULL)
        mqtt_connection_accept(session->connection, job->is_present,
                               buffer_bytes(&job->wish.connack));
    if (session->connection == NULL) {
        slice_release(&session->will);
        if (job->is_present)
            session->expiry_s = job->wish.expiry_s; /* the stored one */
    } else if (session->flow != NULL) {
        task_schedule(session_loop(session), &session->flow->pump);
    }
}

static void bind_if_prepared(struct mqtt_session *session) {
    if (session->job->ok)
        job_go(session, mqtt_queue_bind);
}

static void resume_queue(struct mqtt_session *session) {
    if (session->job->queue_kind == QUEUE_OF_GROUP)
        job_call(session, mqtt_queue_prepare, bind_if_prepared);
    else if (job_queue(session) != NULL)
        job_go(session, mqtt_queue_consume);
}

static job_step retake;

static struct sent *sent_at(struct list_node *node) {
    return node != NULL ? container_of(node, struct sent, in_flow) : NULL;
}

/* If its queue no longer has a message at QoS 2, all that is left is to free its identifier. */
static void after_retaking(struct mqtt_session *session) {
    struct flow *flow = session->flow;
    struct sent *sent = flow->retaken;
    if (!session->job->ok) {
        job_go(session, accept_connection);
        return;
    }
    flow->retaken = sent_at(list_next(&flow->sent, &sent->in_flow));
    job_go(session, retake);
    if (sent->tag != 0)
        return;
    if (sent->state == SENT_AT_QOS_1) {
        stored_delete_sent(flow, sent);
        sent_remove(flow, sent);
        return;
    }
    if (sent->record.bytes.len == 0)
        sent->state = SENT_RELEASED;
    *(struct waiting *)ring_push(&flow->waiting, sizeof(struct waiting)) = (struct waiting){
        .records = slice_retain(sent->record), .source = sent->source, .resent_id = sent->id};
}

/* Each message that was on its way is fetched by its id, so it keeps its packet identifier. */
static void retake(struct mqtt_session *session) {
    struct job *job = session->job;
    const struct sent *sent = session->flow->retaken;
    if (sent == NULL || session->connection == NULL) {
        job_for_each_queue(session, resume_queue, accept_connection);
        return;
    }
    struct queue_def *queue =
        catalog_queue_by_id(session->service->server->catalog, sent->source.queue_id);
    job->ok =
        queue == NULL || session_take(session->flow->core, queue, sent->message_id, &job->error);
    (queue != NULL && job->ok ? job_wait : job_go)(session, after_retaking);
}

static job_step count_old_consumers;

static bool shows_held_message(struct bytes page) {
    struct cursor in = cursor_over(page);
    for (struct browsed message; cursor_has_more(&in) && read_browsed(&in, &message);)
        if (message.holder != 0)
            return true;
    return false;
}

/* While the previous holder consumes, a message that cannot be fetched may yet come back, and later
 * ones would overtake those that it has fetched ahead. */
static void await_old_consumer(struct mqtt_session *session) {
    struct job *job = session->job;
    if (job->ok && job->consumers == 0 && !shows_held_message(job->page.bytes)) {
        job_go(session, retake);
    } else if (job->ok && session->connection != NULL &&
               session_loop(session)->now_ms < job->began_ms + OLD_CONSUMER_TIMEOUT_MS) {
        job_sleep(session, OLD_CONSUMER_POLL_MS, count_old_consumers);
    } else {
        job->ok = job->ok && error_set(&job->error, REPLY_RESOURCE_LOCKED,
                                       "its queue still has another consumer");
        job_go(session, accept_connection);
    }
}

/* What was on its way to a consumer that has ended stays held until its node returns it. */
static void look_for_held_messages(struct mqtt_session *session) {
    struct job *job = session->job;
    struct queue_def *queue = own_queue(session, QUEUE_OF_QOS_1);
    if (!job->ok || job->consumers > 0 || queue == NULL || session->connection == NULL) {
        job_go(session, await_old_consumer);
        return;
    }
    struct question question = {ASK_BROWSE, .limit = 2 * settings_of(session->connection)->prefetch,
                                .shows_all = true};
    job->inquiry = inquiry_start(session_broker(session), queue, &question, job_on_answer, session);
    job_wait(session, await_old_consumer);
}

static void count_old_consumers(struct mqtt_session *session) {
    struct queue_def *queue = own_queue(session, QUEUE_OF_QOS_1);
    bool has_qos_2 = false;
    catalog_for_each_linked (struct sent, sent, &session->flow->sent, in_flow)
        has_qos_2 |= sent->state != SENT_AT_QOS_1;
    for_each_subscription (subscription, session)
        has_qos_2 |= (subscription->options.bits & MQTT_OPTION_QOS) == 2;
    if (queue == NULL || !has_qos_2) {
        job_go(session, retake);
        return;
    }
    session->job->inquiry =
        inquiry_start(session_broker(session), queue, &(struct question){.kind = ASK_DECLARE},
                      job_on_answer, session);
    job_wait(session, look_for_held_messages);
}

static void forget_due_key(struct mqtt_session *session) {
    if (session->job->due_key.len > 0)
        stored_delete_key(session, buffer_bytes(&session->job->due_key));
    session->job->due_key.len = 0;
}

/* Messages that expired while the client was away use up packet identifiers, as in Mosquitto. */
static void skip_expired_ids(struct mqtt_session *session) {
    const struct queue_def *queue = own_queue(session, QUEUE_OF_QOS_1);
    struct queue_report report;
    if (queue != NULL && broker_queue_report(session_broker(session), queue, &report) &&
        report.account.left[fate_of_death(DEATH_EXPIRED, false)] > 0)
        session->flow->last_id =
            (uint16_t)max_u64(session->flow->last_id, account_left(&report.account) % UINT16_MAX);
}

static void resume(struct mqtt_session *session) {
    if (!session->job->ok) {
        give_up(session);
        return;
    }
    forget_due_key(session);
    skip_expired_ids(session);
    session->flow->retaken = sent_at(list_first(&session->flow->sent));
    job_go(session, count_old_consumers);
}

static bool is_will_due(const struct mqtt_session *session) {
    return mqtt_service_now_ms(session->service) >=
           session->job->left_ms + min_u64(session->will_delay_s, session->expiry_s) * 1000;
}

static job_step read_page;

/* The previous holder could write until the record was taken, so its messages are read only now. */
static void read_messages(struct mqtt_session *session) {
    struct job *job = session->job;
    job->has_taken_record = true;
    job_go(session, job->ok && job->has_record ? read_page : resume);
}

/* From here on the session has the new connection's will and expiry. */
static void adopt_wish(struct mqtt_session *session) {
    struct job *job = session->job;
    if (!job->ok || session->connection == NULL) {
        give_up(session);
        return;
    }
    if (is_will_due(session) && !job->takes_over)
        mqtt_publish_will(session);
    slice_release(&session->will);
    session->will = slice_retain(job->wish.will);
    session->will_delay_s = job->wish.will_delay_s;
    uint32_t stored_expiry_s = job->has_record ? session->expiry_s : job->wish.expiry_s;
    session->expiry_s = job->wish.expiry_s;
    job->wish.expiry_s = stored_expiry_s;
    job->left_ms = 0;
    session->is_stored = job->is_present || session->expiry_s > 0;
    if (session->is_stored)
        stored_write_record(session, 0, then_job);
    (session->is_stored ? job_wait : job_go)(session, session->is_stored ? read_messages
                                                                         : accept_connection);
}

static void load_bindings(struct mqtt_session *session, enum queue_kind kind) {
    const struct queue_def *queue = own_queue(session, kind);
    if (queue == NULL)
        return;
    struct buffer room = {0};
    catalog_for_each_linked (struct binding, binding, &queue->incoming, in_destination) {
        struct subscription_options options;
        struct bytes filter = binding_subscription(binding, kind, &room, &options);
        if (bytes_is(binding->source->name, settings_of(session->connection)->exchange) &&
            mqtt_is_string(filter) && topic_filter_is_valid(filter) &&
            !bytes_starts_with(filter, BYTES("$share/")))
            mqtt_subscription_add(session, filter, options);
    }
    buffer_free(&room);
}

/* Deciding */

static void discard_for_new(struct mqtt_session *session) {
    if (!session->job->ok) {
        give_up(session);
        return;
    }
    forget_due_key(session);
    if (is_will_due(session) || session->job->takes_over)
        mqtt_publish_will(session);
    slice_release(&session->will);
    job_call(session, mqtt_discard_session, adopt_wish);
}

static void take_record_to_discard(struct mqtt_session *session) {
    if (session->job->has_record)
        stored_write_record(session, 0, then_job);
    (session->job->has_record ? job_wait : job_go)(session, discard_for_new);
}

/* The old session may be another user's, and a group's last member deletes the group's queue. */
static void check_groups(struct mqtt_session *session) {
    struct job *job = session->job;
    job->spares_groups = true;
    if (session->connection == NULL)
        return;
    struct access access = job_access(session);
    for_each_subscription (member, session) {
        job_choose_queue_of(member);
        if (!access_check(&access, ACCESS_CONFIGURE, RESOURCE_QUEUE, buffer_bytes(&job->queue),
                          &job->error)) {
            job_is_undecided(session, check_groups);
            return;
        }
    }
    job->spares_groups = false;
}

static void leave_to_end(struct mqtt_session *session) {
    if (session->job->ok)
        forget_due_key(session);
    else
        give_up(session);
}

static bool has_queue_that_is(const struct mqtt_session *session, bool is_exclusive) {
    for (enum queue_kind kind = QUEUE_OF_QOS_0; kind <= QUEUE_OF_QOS_1; kind++) {
        const struct queue_def *queue = own_queue(session, kind);
        if (queue != NULL && queue->exclusive == is_exclusive)
            return true;
    }
    return false;
}

/* Queues without a record have come from RabbitMQ's definitions, and make a session too. */
static bool can_resume(const struct mqtt_session *session) {
    const struct job *job = session->job;
    if (job->wish.clean_start || has_queue_that_is(session, true))
        return false;
    if (!job->has_record)
        return has_queue_that_is(session, false);
    return (job->stored_queues & ~own_queues(session)) == 0 &&
           (session->expiry_s == NEVER_EXPIRES ||
            mqtt_service_now_ms(session->service) <
                job->left_ms + session->expiry_s * UINT64_C(1000));
}

static void decide(struct mqtt_session *session) {
    struct job *job = session->job;
    if (job->is_weak_claim || job->is_removal) {
        session->expiry_s = job->is_removal ? 0 : session->expiry_s;
        if (job->has_record)
            stored_write_record(session, 0, then_job);
        (job->has_record ? job_wait : job_go)(session, leave_to_end);
    } else if (session->connection == NULL) {
        give_up(session);
    } else if (can_resume(session)) {
        job->is_present = true;
        load_bindings(session, QUEUE_OF_QOS_0);
        load_bindings(session, QUEUE_OF_QOS_1);
        job_call(session, mqtt_check_subscriptions, adopt_wish);
    } else {
        job_call(session, check_groups, take_record_to_discard);
    }
}

/* Reading what is stored */

/* False if the reaper finds that a node holds the session after all. */
static bool load_record(struct mqtt_session *session, const struct session_record *record) {
    struct job *job = session->job;
    if (job->is_weak_claim && record->left_ms == 0 &&
        !stored_holder_is_gone(session->service->server->peers, record))
        return false;
    job->has_record = session->is_stored = true;
    job->left_ms = record->left_ms != 0 ? record->left_ms : mqtt_service_now_ms(session->service);
    job->stored_queues = record->queues;
    job->takes_over = record->was_taken_over;
    if (record->due_ms != 0 && job->due_key.len == 0)
        stored_put_due_key(&job->due_key, record->due_ms, session_client_id(session));
    session->expiry_s = record->expiry_s;
    session->will_delay_s = record->will_delay_s;
    if (record->will.len > 0)
        session->will = slice_copy(record->will);
    flow_of(session)->last_id = record->last_id;
    return true;
}

static void after_reading(struct mqtt_session *session) {
    job_go(session, session->job->has_taken_record ? resume : decide);
}

static void load_page(struct mqtt_session *session) {
    struct job *job = session->job;
    if (!job->ok) {
        give_up(session);
        return;
    }
    struct kv_page page = kv_page_open(job->page.bytes);
    struct session_record record;
    for (struct bytes key, value, client_id; kv_page_next(&page, &key, &value);) {
        if (job->has_taken_record) {
            stored_load_message(session, key, value);
        } else if (!stored_is_record(key, &client_id)) {
            stored_load_share(session, key, value);
        } else if (read_session_record(value, &record) && !load_record(session, &record)) {
            forget_due_key(session);
            return;
        }
    }
    job->resume.len = 0;
    write_bytes(&job->resume, page.resume);
    job_go(session, page.resume.len > 0 ? read_page : after_reading);
}

static void read_page(struct mqtt_session *session) {
    struct job *job = session->job;
    struct queue_def *log = vhost_find_kv(session->vhost, SESSIONS_LOG);
    (log != NULL ? job_wait : job_go)(session, log != NULL ? load_page : after_reading);
    if (log == NULL)
        return;
    struct buffer prefix = {0};
    stored_put_prefix(&prefix, session_client_id(session));
    job->inquiry =
        kv_read(session_broker(session), log,
                &(struct kv_query){buffer_bytes(&prefix), .after = buffer_bytes(&job->resume)},
                ROWS_PER_PAGE, job_on_answer, session);
    buffer_free(&prefix);
}

static bool is_retained(struct slice will) {
    struct cursor in = cursor_over(will.bytes);
    struct message message;
    return read_message(&in, &message) && mqtt_head_read(message.properties).retain;
}

static void declare_logs(struct mqtt_session *session) {
    struct job *job = session->job;
    struct bytes missing = {0};
    if (!job->ok) {
        give_up(session);
        return;
    }
    if (vhost_find_kv(session->vhost, SESSIONS_LOG) == NULL &&
        (job->wish.expiry_s > 0 || has_queue_that_is(session, false)))
        missing = SESSIONS_LOG;
    else if (is_retained(job->wish.will) && vhost_find_kv(session->vhost, RETAINED_LOG) == NULL)
        missing = RETAINED_LOG;
    if (missing.len == 0) {
        job_go(session, read_page);
        return;
    }
    struct topology_caller caller = job_caller(session);
    job->op = kv_declare(&caller, missing);
    job_wait(session, declare_logs);
}

static void after_claim(struct mqtt_session *session) {
    session->job->is_claiming = false;
    if (session->job->ok)
        job_go(session, declare_logs);
}

static void claim(struct mqtt_session *session) {
    job_call(session, claim_identifier, after_claim);
}

void mqtt_session_begin(struct mqtt_session *session, struct session_wish wish) {
    job_new(session, claim)->wish = wish;
    job_run(session);
}

void mqtt_session_tend(struct mqtt_session *session, struct bytes due_key) {
    struct job *job = job_new(session, claim);
    job->is_weak_claim = true;
    write_bytes(&job->due_key, due_key);
    job_run(session);
}

void mqtt_session_remove(struct mqtt_session *session) {
    job_new(session, claim)->is_removal = true;
    job_run(session);
}
