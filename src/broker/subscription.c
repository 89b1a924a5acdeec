/* subscription.c: a session's consumers and gets, from their start to their end. */
#include "broker/session_state.h"
#include "broker/streams.h"
#include "cluster/clock.h"

#include "base/numbers.h"
#include "queue/question.h"

struct subscription *subscription_new(struct session *session, struct proxy *proxy,
                                      const struct consume *consume) {
    struct broker *broker = session->broker;
    struct subscription *subscription = memory_alloc(sizeof *subscription);
    *subscription = (struct subscription){.id = broker_next_number(broker),
                                          .session = session,
                                          .proxy = proxy,
                                          .no_ack = consume->no_ack,
                                          .exclusive = consume->exclusive,
                                          .is_credited = consume->is_credited,
                                          .active = true,
                                          .prefetch = consume->prefetch};
    if (consume->arguments.len > 0)
        subscription->arguments = slice_copy(consume->arguments);
    if (consume->tag.len > 0) {
        subscription->named.name = bytes_copy(consume->tag);
        name_map_insert(&session->consumers, &subscription->named);
        broker->totals.consumers++;
        session->traffic->consumers++;
    }
    if (proxy != NULL) {
        flows_catch_up_acks(session);
        bool is_first = session->source_queue == 0 || session->source_queue == proxy->def->id;
        session->source_queue = is_first ? proxy->def->id : SEVERAL_QUEUES;
        proxy->had_consumers = true;
        list_push_back(&proxy->subscriptions, &subscription->in_proxy);
    }
    list_push_back(&session->subscriptions, &subscription->in_session);
    id_map_put(&broker->subscriptions, subscription->id, subscription);
    return subscription;
}

static bool is_consumer(const struct subscription *subscription) {
    return subscription->named.name.len > 0;
}

void subscription_release(struct subscription *subscription) {
    if (subscription->stage != SUBSCRIPTION_ENDED || subscription->held > 0)
        return;
    list_remove(&subscription->in_proxy);
    list_remove(&subscription->in_session);
    flow_release(&subscription->flow);
    bytes_free(&subscription->named.name);
    slice_release(&subscription->arguments);
    free(subscription);
}

static void note_running(struct subscription *subscription, bool is_running) {
    if (subscription->has_started != is_running)
        events_note_consumer(subscription, is_running);
    subscription->has_started = is_running;
}

void subscription_end(struct subscription *subscription) {
    struct session *session = subscription->session;
    if (subscription->stage == SUBSCRIPTION_ENDED)
        return;
    subscription->stage = SUBSCRIPTION_ENDED;
    note_running(subscription, false);
    id_map_remove(&session->broker->subscriptions, subscription->id);
    if (is_consumer(subscription)) {
        name_map_remove(&session->consumers, &subscription->named);
        session->broker->totals.consumers--;
        session->traffic->consumers--;
    }
    if (subscription->is_direct_reply)
        reply_end(session);
    credit_end(subscription);
    subscription_release(subscription);
}

void subscription_abandon(struct subscription *subscription) {
    if (subscription->proxy != NULL && is_consumer(subscription) &&
        subscription->stage < SUBSCRIPTION_CANCELLING)
        proxy_request(subscription->proxy,
                      (struct mail){.kind = MAIL_UNSUBSCRIBE,
                                    .unsubscribe.is_abrupt = true,
                                    .consumer = subscription->id},
                      NULL, NULL);
    subscription_end(subscription);
}

void session_abandon(struct subscription *subscription) {
    subscription_abandon(subscription);
}

/* The subscription that the mail is for; NULL if it has ended. */
static struct subscription *subscription_of(const struct proxy *proxy, const struct mail *mail) {
    return id_map_get(&proxy->broker->subscriptions, mail->consumer);
}

static void answer_now(struct session *session, struct session_answer answer) {
    session->handler->answered(session->context, &answer);
}

/* Returns the subscription if its request succeeded. Otherwise reports the error and ends it. */
static struct subscription *if_granted(struct proxy *proxy, const struct request *request,
                                       const struct mail *answer, const struct error *failure) {
    struct subscription *subscription = subscription_of(proxy, &request->mail);
    if (subscription == NULL || (failure == NULL && answer->kind != MAIL_REFUSED))
        return subscription;
    struct error refusal;
    if (failure == NULL)
        proxy_refusal(proxy, answer->refused.why, &refusal);
    session_answer_later(subscription->session, failure != NULL ? failure : &refusal);
    subscription_end(subscription);
    return NULL;
}

static struct mail subscribe_mail(struct subscription *subscription) {
    struct mail mail = {.kind = MAIL_SUBSCRIBE,
                        .consumer = subscription->id,
                        .subscribe = {.start = subscription->position,
                                      .by_time = subscription->by_time,
                                      .reads_chunks = subscription->reads_chunks,
                                      .no_ack = subscription->no_ack,
                                      .is_exclusive = subscription->exclusive},
                        .payload = slice_retain(subscription->arguments)};
    mail.subscribe.credit = credit_start(subscription);
    return mail;
}

static void on_subscribed(struct proxy *proxy, const struct request *request,
                          const struct mail *answer, const struct error *failure) {
    struct subscription *subscription = if_granted(proxy, request, answer, failure);
    if (subscription == NULL)
        return;
    subscription->stage = SUBSCRIPTION_RUNNING;
    note_running(subscription, true);
    credit_changed(subscription);
    answer_now(subscription->session, (struct session_answer){0});
}

/* The leader says where a stream ends, since the replica that serves the reader may be behind. */
static void on_stream_end(struct proxy *proxy, const struct request *request,
                          const struct mail *answer, const struct error *failure) {
    struct subscription *reader = if_granted(proxy, request, answer, failure);
    if (reader == NULL)
        return;
    const struct clock *clock = proxy->broker->parts.clock;
    if (reader->start == STREAM_TIME)
        reader->position = clock_from_date_ms(clock, reader->position);
    reader->by_time = reader->start == STREAM_TIME && reader->position <= clock_ms(clock);
    if (reader->start == STREAM_FIRST)
        reader->position = 0;
    else if (reader->start == STREAM_LAST)
        reader->position = answer->end.last_batch_offset;
    else if (reader->start != STREAM_OFFSET && !reader->by_time)
        reader->position = answer->end.next_offset;
    if (reader->reads_chunks && !reader->by_time)
        reader->position = min_u64(reader->position, answer->end.next_offset);
    proxy_request(reader->proxy, subscribe_mail(reader), on_subscribed, NULL);
}

static bool check_consume(const struct session *session, const struct queue_def *queue,
                          const struct consume *consume, struct error *err) {
    if (consume->chunks != NULL)
        return true;
    if (consume->is_credited)
        return true;
    if (queue_traits(queue)->is_log && consume->prefetch == 0)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "consumer prefetch count is not set for stream %s",
                         queue_label(queue).text);
    if (queue_traits(queue)->is_log && consume->no_ack)
        return error_set(err, REPLY_NOT_IMPLEMENTED,
                         "automatic acknowledgement not supported by stream %s",
                         queue_label(queue).text);
    if (!queue_traits(queue)->shares_prefetch && session->shared_prefetch > 0)
        return error_set(err, REPLY_NOT_IMPLEMENTED, "%s does not support global qos",
                         queue_label(queue).text);
    return true;
}

bool session_consume(struct session *session, struct queue_def *queue,
                     const struct consume *consume, struct error *err) {
    if (queue == NULL)
        return reply_consume(session, consume, err);
    struct broker *broker = session->broker;
    struct consumer_settings settings;
    uint64_t date_ms = clock_to_date_ms(broker->parts.clock, clock_ms(broker->parts.clock));
    if (!check_consume(session, queue, consume, err) ||
        !consumer_settings_parse(&settings, queue, consume->arguments, (int64_t)date_ms, err))
        return false;

    bool reads = queue_traits(queue)->is_log;
    struct proxy *writer = proxy_for(broker, queue, PROXY_WRITER);
    struct subscription *subscription =
        subscription_new(session, reads ? proxy_for(broker, queue, PROXY_READER) : writer, consume);
    subscription->active = !writer->single_active_consumer;
    subscription->has_own_timeout = settings.has_timeout;
    subscription->own_timeout_ms = settings.timeout_ms;
    if (reads) {
        subscription->exclusive = false; /* exclusivity means nothing on a stream */
        subscription->reads_chunks = consume->chunks != NULL;
        if (subscription->reads_chunks) {
            settings.start = consume->chunks->start;
            settings.start_at = consume->chunks->start_at;
        }
        subscription->start = settings.start;
        subscription->position = settings.start_at > 0 ? (uint64_t)settings.start_at : 0;
        proxy_request(writer, (struct mail){.kind = MAIL_FIND_END, .consumer = subscription->id},
                      on_stream_end, NULL);
    } else {
        proxy_request(writer, subscribe_mail(subscription), on_subscribed, NULL);
    }
    return true;
}

/* With or without an answer from the queue, the consumer is gone. */
static void on_unsubscribed(struct proxy *proxy, const struct request *request,
                            const struct mail *answer, const struct error *failure) {
    (void)answer, (void)failure;
    struct subscription *subscription = subscription_of(proxy, &request->mail);
    if (subscription != NULL) {
        session_answer_later(subscription->session, NULL);
        subscription_end(subscription);
    }
}

void session_cancel(struct session *session, struct subscription *subscription) {
    if (subscription->proxy == NULL) {
        subscription_end(subscription);
        session_answer_later(session, NULL);
        return;
    }
    subscription->stage = SUBSCRIPTION_CANCELLING;
    proxy_request(subscription->proxy,
                  (struct mail){.kind = MAIL_UNSUBSCRIBE, .consumer = subscription->id},
                  on_unsubscribed, NULL);
}

/* No client has seen these messages, but later ones may have overtaken them, so they are requeued
 * as redelivered. */
static void put_back(struct proxy *proxy, const struct mail_run *run) {
    for (uint32_t i = 0; i < run->count && proxy->role == PROXY_WRITER; i++)
        proxy_settle(proxy, run->first + i, OUTCOME_ORPHANED);
}

/* Whether the queue keeps a message that needs no ack until it hears that it has arrived. */
static bool awaits_arrival(const struct proxy *proxy) {
    return queue_traits(proxy->def)->hands_out &&
           (queue_traits(proxy->def)->is_replicated || proxy->target != proxy->broker->self);
}

/* Gives the messages of the mail their tags. */
static struct delivery_run accept_run(struct subscription *subscription, const struct mail *mail) {
    struct session *session = subscription->session;
    const struct proxy *proxy = subscription->proxy;
    struct delivery_run run = {.records = mail->payload,
                               .count = mail->run.count,
                               .first_tag = session->last_tag + 1,
                               .redelivered = mail->run.redelivered,
                               .acquired_count = mail->run.acquired,
                               .delivery_count = mail->run.failures,
                               .from_stream = proxy != NULL && proxy->role == PROXY_READER,
                               .first_offset = mail->run.first};
    session->last_tag += run.count;
    if (!subscription->no_ack)
        held_add(subscription, run.first_tag, mail->run.first, run.count);
    else if (proxy != NULL && awaits_arrival(proxy))
        for (uint32_t i = 0; i < run.count; i++)
            proxy_settle(subscription->proxy, mail->run.first + i, OUTCOME_CONSUMED);
    return run;
}

void subscription_count(struct subscription *subscription, enum counter counter, uint32_t amount) {
    struct session *session = subscription->session;
    if (subscription->flow == NULL && subscription->proxy != NULL)
        subscription->flow = flow_of_deliveries(session, subscription->proxy);
    flow_add(subscription->flow, session->broker->loop, counter, amount);
    session_count(session, counter, amount);
}

static void count_run(struct subscription *subscription, const struct delivery_run *run,
                      enum counter counter) {
    struct session *session = subscription->session;
    subscription_count(subscription, counter, run->count);
    if (run->redelivered)
        subscription_count(subscription, COUNT_REDELIVER, run->count);
    if (session->vhost != NULL && session->vhost->tracing && subscription->proxy != NULL)
        firehose_deliver(session, subscription->proxy->def->name, run);
}

void subscription_deliver(struct subscription *subscription, const struct mail *mail) {
    struct session *session = subscription->session;
    struct delivery_run run = accept_run(subscription, mail);
    count_run(subscription, &run, subscription->no_ack ? COUNT_DELIVER_NO_ACK : COUNT_DELIVER);
    if (run.from_stream) {
        subscription->by_time = false;
        subscription->position = mail->run.first + mail->run.count;
        subscription->lag = mail->run.left;
    }
    credit_received(subscription, mail->run.count, mail->payload.bytes.len);
    session->handler->delivered(session->context, subscription->named.name, &run);
}

void subscription_receive(struct proxy *proxy, const struct mail *mail) {
    struct subscription *subscription = subscription_of(proxy, mail);
    if (subscription == NULL || subscription->proxy != proxy || !is_consumer(subscription)) {
        if (mail->kind == MAIL_DELIVER)
            put_back(proxy, &mail->run);
    } else if (mail->kind == MAIL_DELIVER) {
        subscription_deliver(subscription, mail);
    } else if (mail->kind == MAIL_CHUNK && subscription->reads_chunks) {
        reader_deliver_chunk(subscription, mail);
    } else if (mail->kind == MAIL_WANT) {
        credit_wanted(subscription);
    } else if (mail->kind == MAIL_DRAINED) {
        credit_drained(subscription, mail);
    } else if (mail->kind == MAIL_ACTIVITY) {
        subscription->active = mail->activity.is_active;
        credit_report(subscription, false, 0);
    } else if (mail->kind == MAIL_CAUGHT_UP) {
        subscription->caught_up_to = mail->caught_up.offset;
        subscription->lag = 0;
    }
}

static void on_got(struct proxy *proxy, const struct request *request, const struct mail *answer,
                   const struct error *failure) {
    struct subscription *get = if_granted(proxy, request, answer, failure);
    if (get == NULL) {
        if (answer != NULL && answer->kind == MAIL_GOT)
            put_back(proxy, &answer->run);
        return;
    }
    struct session *session = get->session;
    struct delivery_run run = accept_run(get, answer);
    bool is_take = request->mail.get.id != 0;
    if (!is_take && run.count > 0)
        count_run(get, &run, get->no_ack ? COUNT_GET_NO_ACK : COUNT_GET);
    else if (!is_take)
        subscription_count(get, COUNT_GET_EMPTY, 1);
    subscription_end(get);
    answer_now(session, (struct session_answer){.got = run.count > 0 ? &run : NULL,
                                                .messages_left = answer->run.left});
}

static bool get(struct session *session, struct queue_def *queue, uint64_t message_id, bool no_ack,
                struct error *err) {
    if (!queue_traits(queue)->hands_out)
        return error_set(err, REPLY_NOT_IMPLEMENTED, "basic.get not supported by %s queues %s",
                         queue_traits(queue)->name, queue_label(queue).text);
    struct proxy *proxy = proxy_for(session->broker, queue, PROXY_WRITER);
    struct subscription *get =
        subscription_new(session, proxy, &(struct consume){.no_ack = no_ack});
    proxy_request(proxy,
                  (struct mail){.kind = MAIL_GET, .consumer = get->id, .get = {message_id, no_ack}},
                  on_got, NULL);
    return true;
}

bool session_get(struct session *session, struct queue_def *queue, bool no_ack, struct error *err) {
    if (queue_traits(queue)->locks_gets_out &&
        proxy_for(session->broker, queue, PROXY_WRITER)->single_active_consumer)
        return error_set(
            err, REPLY_RESOURCE_LOCKED,
            "cannot obtain access to locked %s. basic.get operations are not supported "
            "by quorum queues with single active consumer",
            queue_label(queue).text);
    return get(session, queue, 0, no_ack, err);
}

bool session_call_off_get(struct session *session) {
    for (struct list_node *n = list_first(&session->subscriptions); n != NULL;
         n = list_next(&session->subscriptions, n)) {
        struct subscription *subscription = container_of(n, struct subscription, in_session);
        if (!is_consumer(subscription) && subscription->stage != SUBSCRIPTION_ENDED) {
            subscription_end(subscription);
            return true;
        }
    }
    return false;
}

bool session_take(struct session *session, struct queue_def *queue, uint64_t message_id,
                  struct error *err) {
    return get(session, queue, max_u64(message_id, 1), false, err);
}

static struct subscription *in_proxy(struct list_node *node) {
    return container_of(node, struct subscription, in_proxy);
}

void subscriptions_resume(struct proxy *proxy) {
    for (struct list_node *n = list_first(&proxy->subscriptions); n != NULL;
         n = list_next(&proxy->subscriptions, n)) {
        /* The queue may know this consumer already. Name it, or its absence could trigger
         * auto-delete. */
        if (in_proxy(n)->stage == SUBSCRIPTION_STARTING && is_consumer(in_proxy(n)))
            proxy_tell(proxy, (struct mail){.kind = MAIL_CREDIT, .consumer = in_proxy(n)->id});
        if (in_proxy(n)->stage != SUBSCRIPTION_RUNNING)
            continue;
        struct mail mail = subscribe_mail(in_proxy(n));
        mail.subscribe.is_resumed = true;
        mail.subscribe.was_active = proxy->single_active_consumer && in_proxy(n)->active;
        proxy_tell(proxy, mail);
    }
}

void subscriptions_sever(struct proxy *proxy, const struct error *why) {
    for (struct list_node *n; (n = list_pop_front(&proxy->subscriptions)) != NULL;) {
        struct subscription *subscription = in_proxy(n);
        note_running(subscription, false);
        subscription->proxy = NULL;
        if (subscription->stage == SUBSCRIPTION_STARTING)
            session_answer_later(subscription->session, why);
        else if (subscription->stage == SUBSCRIPTION_RUNNING)
            session_cancel_later(subscription->session, subscription->named.name, CANCEL_QUEUE_GONE,
                                 why);
        subscription_end(subscription);
    }
}

static struct subscription *named(struct name_node *node) {
    return node == NULL ? NULL : container_of(node, struct subscription, named);
}

struct subscription *session_find_subscription(const struct session *session, struct bytes tag) {
    return named(name_map_find(&session->consumers, tag));
}

struct subscription *session_next_subscription(const struct session *session,
                                               const struct subscription *previous) {
    return named(previous == NULL ? name_map_first(&session->consumers)
                                  : name_map_next(&session->consumers, &previous->named));
}

static uint64_t next_offset_of(const struct subscription *reader) {
    return max_u64(reader->by_time ? 0 : reader->position, reader->caught_up_to);
}

static uint64_t lag_of(const struct subscription *reader) {
    const struct proxy *proxy = reader->proxy;
    uint64_t end;
    if (proxy == NULL || proxy->role != PROXY_READER || !broker_stream_end(proxy->def, &end))
        return reader->lag;
    return subtract_saturating(end, next_offset_of(reader));
}

struct subscription_facts subscription_facts(const struct subscription *subscription) {
    return (struct subscription_facts){
        .consume = {.tag = subscription->named.name,
                    .no_ack = subscription->no_ack,
                    .exclusive = subscription->exclusive,
                    .prefetch = subscription->prefetch,
                    .arguments = subscription->arguments.bytes},
        .queue = subscription->proxy == NULL ? NULL : subscription->proxy->def,
        .active = subscription->active,
        .unacked = subscription->held,
        .timeout_ms = subscription_timeout_ms(subscription),
        .next_offset = next_offset_of(subscription),
        .offset_lag = lag_of(subscription)};
}
