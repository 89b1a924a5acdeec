#include "broker/proxy.h"

#include "base/numbers.h"
#include "broker/inquiry.h"
#include "broker/session_state.h"
#include "cluster/peers/peers.h"

enum {
    SLOWEST_RETRY_MS = 256,
    HOME_TIMEOUT_MS = 1000, /* enough to reconnect, or to find a bypass */
};

static struct request *request_at(const struct proxy *proxy, size_t position) {
    return ring_at(&proxy->requests, position, sizeof(struct request));
}

static void post(struct proxy *proxy, struct mail mail) {
    mail.node = proxy->target;
    mail.queue = proxy->def->id;
    mail.attachment = proxy->attachment;
    mail.is_reader = proxy->role == PROXY_READER;
    post_mail(proxy->broker, &mail);
}

static void send_request(struct proxy *proxy, const struct request *request) {
    struct mail mail = request->mail;
    mail.payload = slice_retain(mail.payload);
    post(proxy, mail);
}

void proxy_queue_request(struct proxy *proxy, struct mail mail, request_done *done, void *context) {
    mail.sequence = broker_next_number(proxy->broker);
    struct request *request = ring_push(&proxy->requests, sizeof *request);
    *request = (struct request){
        .mail = mail, .done = done, .context = context, .made_ms = proxy->broker->loop->now_ms};
    if (proxy->state == PROXY_ATTACHED)
        send_request(proxy, request);
    else
        task_schedule(proxy->broker->loop, &proxy->task);
}

void proxy_request(struct proxy *proxy, struct mail mail, request_done *done, void *context) {
    proxy_seal(proxy);
    proxy_queue_request(proxy, mail, done, context);
}

void proxy_tell(struct proxy *proxy, struct mail mail) {
    proxy_seal(proxy);
    if (proxy->state == PROXY_ATTACHED)
        post(proxy, mail);
    else
        slice_release(&mail.payload);
}

/* The request stays in the ring until drop_finished. */
static void finish(struct proxy *proxy, size_t position, const struct mail *answer,
                   const struct error *failure) {
    struct request request = *request_at(proxy, position); /* a copy: `done` may add requests */
    *request_at(proxy, position) =
        (struct request){.mail.sequence = request.mail.sequence, .is_over = true};
    if (request.done != NULL)
        request.done(proxy, &request, answer, failure);
    slice_release(&request.mail.payload);
}

static void drop_finished(struct proxy *proxy) {
    while (proxy->requests.count > 0 && request_at(proxy, 0)->is_over)
        ring_drop_front(&proxy->requests, 1);
    if (proxy->requests.count == 0)
        ring_free(&proxy->requests);
}

static void take_answer(struct proxy *proxy, const struct mail *answer) {
    size_t low = 0;
    size_t high = proxy->requests.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (request_at(proxy, middle)->mail.sequence < answer->sequence)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < proxy->requests.count && request_at(proxy, low)->mail.sequence == answer->sequence &&
        !request_at(proxy, low)->is_over && mail_answers(answer, &request_at(proxy, low)->mail))
        finish(proxy, low, answer, NULL);
    drop_finished(proxy);
}

void proxy_fail_requests(struct proxy *proxy,
                         bool (*picks)(struct proxy *proxy, const struct request *request,
                                       void *context),
                         void *context, const struct error *why) {
    for (size_t i = 0; i < proxy->requests.count; i++)
        if (!request_at(proxy, i)->is_over && picks(proxy, request_at(proxy, i), context))
            finish(proxy, i, NULL, why);
    size_t count = 0; /* drop_finished frees only the front, where old requests may linger */
    for (size_t i = 0; i < proxy->requests.count; i++)
        if (!request_at(proxy, i)->is_over)
            *request_at(proxy, count++) = *request_at(proxy, i);
    proxy->requests.count = count;
    drop_finished(proxy);
}

static void fail_all(struct proxy *proxy, const struct error *why) {
    proxy_seal(proxy);
    for (size_t i = 0; i < proxy->requests.count; i++)
        if (!request_at(proxy, i)->is_over)
            finish(proxy, i, NULL, why);
    drop_finished(proxy);
    subscriptions_sever(proxy, why);
}

static bool is_hopeless(const struct proxy *proxy, const struct request *request) {
    const struct mail *mail = &request->mail;
    if (request->is_over || mail->kind == MAIL_ENQUEUE || mail->kind == MAIL_SETTLE)
        return false;
    if ((mail->kind == MAIL_SUBSCRIBE || mail->kind == MAIL_GET) &&
        id_map_get(&proxy->broker->subscriptions, mail->consumer) == NULL)
        return true; /* its consumer or get has ended */
    /* A consumer that is not listed at the next attachment ends anyway. */
    return mail->kind == MAIL_UNSUBSCRIBE || mail->kind == MAIL_FLUSH ||
           proxy->broker->loop->now_ms - request->made_ms >= INQUIRY_TIMEOUT_MS;
}

static void fail_hopeless(struct proxy *proxy) {
    for (size_t i = 0; i < proxy->requests.count; i++) {
        if (is_hopeless(proxy, request_at(proxy, i))) {
            struct error why;
            error_set(&why, REPLY_INTERNAL_ERROR,
                      "%s has lost its leader: a majority of its replicas must be reachable",
                      queue_label(proxy->def).text);
            finish(proxy, i, NULL, &why);
        }
    }
    drop_finished(proxy);
}

static bool may_have_seats(const struct proxy *proxy) {
    return proxy->role == PROXY_WRITER && queue_traits(proxy->def)->is_log;
}

static bool has_business(const struct proxy *proxy) {
    return proxy->requests.count > 0 || proxy->batch_count > 0 || proxy->settling.count > 0 ||
           proxy->owes_reclaim || !list_is_empty(&proxy->subscriptions) ||
           (may_have_seats(proxy) && !list_is_empty(&proxy->resident->seats));
}

static bool is_up(const struct proxy *proxy, uint32_t node) {
    return node != 0 && peers_is_up(proxy->broker->parts.peers, node);
}

/* The leader that the local replica knows of, if that node is up; else 0. */
static uint32_t locally_known_leader(const struct proxy *proxy) {
    uint32_t leader = proxy->role == PROXY_WRITER ? proxy->resident->leader : 0;
    return is_up(proxy, leader) ? leader : 0;
}

static uint32_t choose_target(const struct proxy *proxy) {
    const struct members *members = &proxy->def->members;
    if (!queue_traits(proxy->def)->is_replicated)
        return proxy->def->home;
    if (proxy->role == PROXY_READER && members_has(members, proxy->broker->self))
        return proxy->broker->self;
    if (locally_known_leader(proxy) != 0)
        return locally_known_leader(proxy);
    if (is_up(proxy, proxy->hint))
        return proxy->hint;
    for (unsigned i = 0; i < members->count; i++)
        if (is_up(proxy, members->nodes[(proxy->attempts + i) % members->count]))
            return members->nodes[(proxy->attempts + i) % members->count];
    return 0;
}

static void attach_to(struct proxy *proxy, uint32_t node) {
    proxy->state = PROXY_ATTACHING;
    proxy->target = node;
    proxy->attachment = broker_next_number(proxy->broker);
    timer_stop(proxy->broker->loop, &proxy->timer);
    post(proxy, (struct mail){.kind = MAIL_ATTACH,
                              .attach.incarnation = peers_incarnation(proxy->broker->parts.peers)});
}

static void retry_later(struct proxy *proxy) {
    uint64_t delay_ms =
        min_u64((uint64_t)1 << min_u64(proxy->attempts++ / 2, 16), SLOWEST_RETRY_MS);
    timer_start(proxy->broker->loop, &proxy->timer, delay_ms);
}

static struct error home_is_down(const struct proxy *proxy) {
    struct error why;
    error_set(&why, REPLY_NOT_FOUND, "home node '%s' of durable %s is down or inaccessible",
              peers_name(proxy->broker->parts.peers, proxy->def->home),
              queue_label(proxy->def).text);
    return why;
}

static void fail_with_home_gone(struct proxy *proxy) {
    struct error why = home_is_down(proxy);
    fail_all(proxy, &why);
    proxy->owes_reclaim = false;
}

/* A publisher without confirms would not hear of a failure, so its batches stay until they hold it
 * up, or hold up a stop. */
static bool is_batch_waited_for(const struct broker *broker, const struct request *batch) {
    const struct publisher_run *run = batch->context;
    for (uint32_t left = batch->mail.enqueue.count; left > 0; left -= run->count, run++) {
        const struct session *session = session_find(broker, run->session);
        if (run->first_number != 0 || (session != NULL && session->was_congested))
            return true;
    }
    return broker->stopping;
}

static bool is_waited_for(struct proxy *proxy, const struct request *request, void *context) {
    (void)context;
    return request->mail.kind == MAIL_ENQUEUE ? is_batch_waited_for(proxy->broker, request)
                                              : request->mail.kind != MAIL_SETTLE;
}

/* A silent home node keeps our consumers and their messages, so only requests that a client waits
 * for fail. */
static void wait_for_silent_home(struct proxy *proxy) {
    retry_later(proxy);
    if (catalog_node_down_ms(proxy->broker->parts.catalog, proxy->def->home) < HOME_TIMEOUT_MS)
        return;
    struct error why = home_is_down(proxy);
    proxy_fail_requests(proxy, is_waited_for, NULL, &why);
}

static void detach(struct proxy *proxy) {
    proxy->owes_reclaim |= proxy->state == PROXY_ATTACHED && proxy->had_consumers;
    proxy->state = PROXY_DETACHED;
    proxy->attachment = 0;
    task_schedule(proxy->broker->loop, &proxy->task);
}

static void run(struct task *task) {
    struct proxy *proxy = container_of(task, struct proxy, task);
    proxy_seal(proxy);
    if (proxy->state != PROXY_DETACHED || timer_is_running(&proxy->timer))
        return;
    fail_hopeless(proxy);
    if (!has_business(proxy))
        return;
    uint32_t target = choose_target(proxy);
    if (is_up(proxy, target))
        attach_to(proxy, target);
    else if (queue_traits(proxy->def)->is_replicated)
        retry_later(proxy);
    else if (peers_is_gone(proxy->broker->parts.peers, target))
        fail_with_home_gone(proxy);
    else
        wait_for_silent_home(proxy);
}

static void on_timer(struct timer *timer) {
    struct proxy *proxy = container_of(timer, struct proxy, timer);
    task_schedule(proxy->broker->loop, &proxy->task);
}

/* Settlements that may not be committed are listed as held, or the queue would redeliver their
 * messages. */
static void reclaim(struct proxy *proxy) {
    struct buffer held = {0};
    for (size_t i = 0; i < proxy->requests.count; i++)
        if (request_at(proxy, i)->mail.kind == MAIL_SETTLE)
            write_bytes(&held, request_at(proxy, i)->mail.payload.bytes);
    subscriptions_list_held(proxy, &held);
    post(proxy, (struct mail){.kind = MAIL_RECLAIM,
                              .reclaim.is_first = !proxy->has_reclaimed,
                              .payload = buffer_take(&held)});
    proxy->has_reclaimed = true;
}

static void resume(struct proxy *proxy, uint64_t settled_sequence) {
    proxy_seal(proxy);
    /* Resending a committed requeue would count it twice, or requeue a later delivery. */
    for (size_t i = 0; i < proxy->requests.count; i++)
        if (request_at(proxy, i)->mail.kind == MAIL_SETTLE &&
            request_at(proxy, i)->mail.sequence <= settled_sequence)
            finish(proxy, i, NULL, NULL);
    fail_hopeless(proxy);
    proxy->state = PROXY_ATTACHED;
    proxy->attempts = 0;
    proxy->owes_reclaim = false;
    subscriptions_resume(proxy);
    if (proxy->role == PROXY_WRITER)
        reclaim(proxy);
    for (size_t i = 0; i < proxy->requests.count; i++)
        if (!request_at(proxy, i)->is_over)
            send_request(proxy, request_at(proxy, i));
    if (may_have_seats(proxy)) /* last: whoever becomes active must find the offsets stored */
        seats_send(proxy);
}

void proxy_receive(struct proxy *proxy, const struct mail *mail) {
    if (proxy->state == PROXY_DETACHED || mail->attachment != proxy->attachment ||
        mail->node != proxy->target)
        return;
    if (mail->kind == MAIL_MOVED) {
        proxy->hint = mail->leader.node == mail->node ? 0 : mail->leader.node;
        if (proxy->state == PROXY_ATTACHING)
            retry_later(proxy);
        detach(proxy);
    } else if (mail->kind == MAIL_ATTACHED) {
        resume(proxy, mail->attached.settled_sequence);
    } else if (mail->kind == MAIL_TURN) {
        seats_receive(proxy, mail);
    } else if (mail_is_answer(mail)) {
        take_answer(proxy, mail);
    } else {
        subscription_receive(proxy, mail);
    }
}

bool proxy_summoned(struct proxy *proxy, uint32_t leader) {
    detach(proxy);
    proxy->hint = leader;
    if (!has_business(proxy))
        return false;
    attach_to(proxy, leader);
    return true;
}

void proxy_reconsider(struct proxy *proxy) {
    uint32_t leader = locally_known_leader(proxy);
    if (proxy->state == PROXY_DETACHED || (leader != 0 && leader != proxy->target)) {
        timer_stop(proxy->broker->loop, &proxy->timer);
        detach(proxy);
    }
}

void proxy_node_changed(struct proxy *proxy, uint32_t node, enum node_change change) {
    /* A queue that has moved may summon its proxies before their catalogs know. */
    bool is_home = !queue_traits(proxy->def)->is_replicated && proxy->def->home == node &&
                   (proxy->state == PROXY_DETACHED || proxy->target == node);
    if (change == NODE_IS_DOWN && proxy->state != PROXY_DETACHED && proxy->target == node)
        detach(proxy);
    else if (change == NODE_IS_GONE && is_home)
        fail_with_home_gone(proxy);
    else if (change == NODE_IS_UP && is_home)
        proxy_reconsider(proxy);
}

void proxy_definition_changed(struct proxy *proxy) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, proxy->def, proxy->broker->parts.queue_defaults);
    proxy->max_priority = (uint8_t)settings.max_priority;
    proxy->is_ordered = settings.ordering_header.len > 0;
    proxy->batch_messages = proxy->is_ordered ? ORDERED_BATCH_MESSAGES : BATCH_MAX_MESSAGES;
    proxy->single_active_consumer = settings.single_active_consumer;
    if (proxy->consumer_timeout_ms != settings.consumer_timeout_ms) {
        proxy->consumer_timeout_ms = settings.consumer_timeout_ms;
        subscriptions_retime(proxy);
    }
}

bool proxy_refusal(const struct proxy *proxy, enum refusal refusal, struct error *err) {
    struct label label = queue_label(proxy->def);
    if (refusal == REFUSAL_EXCLUSIVE_USE)
        return error_set(err, REPLY_ACCESS_REFUSED, "%s in exclusive use", label.text);
    if (refusal == REFUSAL_LATE)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "the request was held up, and %s has taken messages since it was made; "
                         "make it again if it is meant for those too",
                         label.text);
    if (refusal == REFUSAL_NO_MESSAGE)
        return error_set(err, REPLY_NOT_FOUND, "that message is no longer in %s", label.text);
    if (refusal == REFUSAL_DEAD_LETTER)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "that message is a dead letter already, and waits for its target");
    if (refusal == REFUSAL_NO_DEAD_LETTER_EXCHANGE)
        return error_set(
            err, REPLY_PRECONDITION_FAILED,
            "%s has no dead-letter exchange: set one by a policy, or delete the message",
            label.text);
    if (refusal == REFUSAL_STOPPING)
        return error_set(err, REPLY_NOT_FOUND, "the home node of %s is stopping", label.text);
    return error_set(err, REPLY_PRECONDITION_FAILED, "%s %s", label.text,
                     refusal == REFUSAL_IN_USE ? "in use" : "not empty");
}

struct proxy *proxy_new(struct broker *broker, struct queue_def *def, enum proxy_role role) {
    struct proxy *proxy = memory_alloc(sizeof *proxy);
    *proxy = (struct proxy){.broker = broker,
                            .resident = resident_of(def),
                            .def = def,
                            .role = role,
                            .task = {.run = run, .phase = PHASE_MAIL},
                            .timer = {.run = on_timer}};
    proxy->resident->proxies[role] = proxy;
    proxy_definition_changed(proxy);
    return proxy;
}

void proxy_free(struct proxy **handle, bool deleted) {
    struct proxy *proxy = *handle;
    if (proxy == NULL)
        return;
    *handle = NULL;
    struct error why;
    error_set(&why, REPLY_NOT_FOUND, "no %s", queue_label(proxy->def).text);
    proxy->is_deleted = deleted;
    proxy->state = PROXY_DETACHED;
    seats_sever(proxy);
    fail_all(proxy, &why);
    flows_end_proxy(proxy);
    task_cancel(&proxy->task);
    timer_stop(proxy->broker->loop, &proxy->timer);
    free(proxy->batches);
    free(proxy);
}
