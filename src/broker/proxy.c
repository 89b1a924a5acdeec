#include "broker/proxy.h"

#include "base/numbers.h"
#include "broker/inquiry.h"
#include "broker/session_state.h"
#include "cluster/peers/peers.h"
#include "store/log.h"

enum {
    SLOWEST_RETRY_MS = 256,
    HOME_PATIENCE_MS = 1000, /* enough to reconnect, or to find a bypass */
};

static struct request *request_at(const struct link *link, size_t position) {
    return ring_at(&link->requests, position, sizeof(struct request));
}

static void post(struct link *link, struct mail mail) {
    mail.node = link->target;
    mail.queue = link->def->id;
    mail.attachment = link->attachment;
    mail.flags |= link->role == LINK_READER ? MAIL_READER : 0;
    post_mail(link->broker, &mail);
}

static void send_request(struct link *link, const struct request *request) {
    struct mail mail = request->mail;
    mail.payload = slice_retain(mail.payload);
    post(link, mail);
}

void link_queue_request(struct link *link, struct mail mail, request_done *done, void *context) {
    mail.sequence = broker_next_number(link->broker);
    struct request *request = ring_push(&link->requests, sizeof *request);
    *request = (struct request){
        .mail = mail, .done = done, .context = context, .made_ms = link->broker->loop->now_ms};
    if (link->state == LINK_ATTACHED)
        send_request(link, request);
    else
        task_schedule(link->broker->loop, &link->task);
}

void link_request(struct link *link, struct mail mail, request_done *done, void *context) {
    link_seal(link);
    link_queue_request(link, mail, done, context);
}

void link_tell(struct link *link, struct mail mail) {
    link_seal(link);
    if (link->state == LINK_ATTACHED)
        post(link, mail);
    else
        slice_release(&mail.payload);
}

/* It stays in its place, for drop_finished. */
static void finish(struct link *link, size_t position, const struct mail *answer,
                   const struct error *failure) {
    struct request request = *request_at(link, position); /* `done` may make more */
    *request_at(link, position) =
        (struct request){.mail.sequence = request.mail.sequence, .is_over = true};
    if (request.done != NULL)
        request.done(link, &request, answer, failure);
    slice_release(&request.mail.payload);
}

static void drop_finished(struct link *link) {
    while (link->requests.count > 0 && request_at(link, 0)->is_over)
        ring_drop_front(&link->requests, 1);
    if (link->requests.count == 0)
        ring_free(&link->requests);
}

static void take_answer(struct link *link, const struct mail *answer) {
    size_t low = 0;
    size_t high = link->requests.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (request_at(link, middle)->mail.sequence < answer->sequence)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < link->requests.count && request_at(link, low)->mail.sequence == answer->sequence &&
        !request_at(link, low)->is_over)
        finish(link, low, answer, NULL);
    drop_finished(link);
}

void link_fail_requests(struct link *link,
                        bool (*picks)(struct link *link, const struct request *request,
                                      void *context),
                        void *context, const struct error *why) {
    for (size_t i = 0; i < link->requests.count; i++)
        if (!request_at(link, i)->is_over && picks(link, request_at(link, i), context))
            finish(link, i, NULL, why);
    size_t count = 0; /* older ones may stay for long, so drop_finished would not get to these */
    for (size_t i = 0; i < link->requests.count; i++)
        if (!request_at(link, i)->is_over)
            *request_at(link, count++) = *request_at(link, i);
    link->requests.count = count;
    drop_finished(link);
}

static void fail_all(struct link *link, const struct error *why) {
    link_seal(link);
    for (size_t i = 0; i < link->requests.count; i++)
        if (!request_at(link, i)->is_over)
            finish(link, i, NULL, why);
    drop_finished(link);
    subscriptions_sever(link, why);
}

static bool is_hopeless(const struct link *link, const struct request *request) {
    const struct mail *mail = &request->mail;
    if (request->is_over || mail->kind == MAIL_ENQUEUE || mail->kind == MAIL_SETTLE)
        return false;
    if ((mail->kind == MAIL_SUBSCRIBE || mail->kind == MAIL_GET) &&
        id_map_get(&link->broker->subscriptions, mail->consumer) == NULL)
        return true; /* nobody is left to take what it would bring */
    /* A consumer ends by not being named again. */
    return mail->kind == MAIL_UNSUBSCRIBE ||
           link->broker->loop->now_ms - request->made_ms >= INQUIRY_PATIENCE_MS;
}

static void fail_hopeless(struct link *link) {
    for (size_t i = 0; i < link->requests.count; i++) {
        if (is_hopeless(link, request_at(link, i))) {
            struct error why;
            error_set(&why, REPLY_INTERNAL_ERROR,
                      "%s has lost its leader: a majority of its replicas must be reachable",
                      queue_label(link->def).text);
            finish(link, i, NULL, &why);
        }
    }
    drop_finished(link);
}

static bool has_business(const struct link *link) {
    return link->requests.count > 0 || link->batch_count > 0 || link->settling.count > 0 ||
           link->owes_reclaim || !list_is_empty(&link->subscriptions);
}

static bool is_up(const struct link *link, uint32_t node) {
    return node != 0 && peers_is_up(link->broker->parts.peers, node);
}

/* The leader, as far as the local replica knows; 0 if there is none or it does not. */
static uint32_t locally_known_leader(const struct link *link) {
    const struct log *log = link->resident->log;
    uint32_t leader = log != NULL && link->role == LINK_WRITER ? log_leader(log) : 0;
    return is_up(link, leader) ? leader : 0;
}

static uint32_t choose_target(const struct link *link) {
    const struct members *members = &link->def->members;
    if (link->def->type == QUEUE_CLASSIC)
        return link->def->home;
    if (link->role == LINK_READER && link->resident->queue != NULL)
        return link->broker->self;
    if (locally_known_leader(link) != 0)
        return locally_known_leader(link);
    if (is_up(link, link->hint))
        return link->hint;
    for (unsigned i = 0; i < members->count; i++)
        if (is_up(link, members->nodes[(link->attempts + i) % members->count]))
            return members->nodes[(link->attempts + i) % members->count];
    return 0;
}

static void attach_to(struct link *link, uint32_t node) {
    link->state = LINK_ATTACHING;
    link->target = node;
    link->attachment = broker_next_number(link->broker);
    timer_stop(link->broker->loop, &link->timer);
    post(link, (struct mail){.kind = MAIL_ATTACH,
                             .position = peers_incarnation(link->broker->parts.peers)});
}

static void retry_later(struct link *link) {
    uint64_t delay_ms = min_u64((uint64_t)1 << min_u64(link->attempts++ / 2, 16), SLOWEST_RETRY_MS);
    timer_start(link->broker->loop, &link->timer, delay_ms);
}

static struct error home_is_down(const struct link *link) {
    struct error why;
    error_set(&why, REPLY_NOT_FOUND, "home node '%s' of durable %s is down or inaccessible",
              peers_name(link->broker->parts.peers, link->def->home), queue_label(link->def).text);
    return why;
}

static void fail_with_home_gone(struct link *link) {
    struct error why = home_is_down(link);
    fail_all(link, &why);
    link->owes_reclaim = false;
}

static bool is_waited_for(struct link *link, const struct request *request, void *context) {
    (void)link, (void)context;
    return request->mail.kind != MAIL_SETTLE;
}

/* A silent home keeps our consumers and what they hold, so only what somebody waits for fails. */
static void wait_for_silent_home(struct link *link) {
    retry_later(link);
    if (catalog_node_down_ms(link->broker->parts.catalog, link->def->home) < HOME_PATIENCE_MS)
        return;
    struct error why = home_is_down(link);
    link_fail_requests(link, is_waited_for, NULL, &why);
}

static void detach(struct link *link) {
    link->owes_reclaim |= link->state == LINK_ATTACHED && link->had_consumers;
    link->state = LINK_DETACHED;
    link->attachment = 0;
    task_schedule(link->broker->loop, &link->task);
}

static void run(struct task *task) {
    struct link *link = container_of(task, struct link, task);
    link_seal(link);
    if (link->state != LINK_DETACHED || timer_is_running(&link->timer))
        return;
    fail_hopeless(link);
    if (!has_business(link))
        return;
    uint32_t target = choose_target(link);
    if (is_up(link, target))
        attach_to(link, target);
    else if (link->def->type != QUEUE_CLASSIC)
        retry_later(link);
    else if (peers_is_gone(link->broker->parts.peers, target))
        fail_with_home_gone(link);
    else
        wait_for_silent_home(link);
}

static void on_timer(struct timer *timer) {
    struct link *link = container_of(timer, struct link, timer);
    task_schedule(link->broker->loop, &link->task);
}

/* What has been settled but may not be in the log counts as held, or it would be sent again. */
static void reclaim(struct link *link) {
    struct buffer held = {0};
    for (size_t i = 0; i < link->requests.count; i++)
        if (request_at(link, i)->mail.kind == MAIL_SETTLE)
            write_bytes(&held, request_at(link, i)->mail.payload.bytes);
    subscriptions_list_held(link, &held);
    post(link, (struct mail){.kind = MAIL_RECLAIM, .payload = buffer_take(&held)});
}

static void resume(struct link *link, uint64_t settled_sequence) {
    link_seal(link);
    /* Repeating a return that the log has would count it twice, or hit a later delivery. */
    for (size_t i = 0; i < link->requests.count; i++)
        if (request_at(link, i)->mail.kind == MAIL_SETTLE &&
            request_at(link, i)->mail.sequence <= settled_sequence)
            finish(link, i, NULL, NULL);
    fail_hopeless(link);
    link->state = LINK_ATTACHED;
    link->attempts = 0;
    link->owes_reclaim = false;
    subscriptions_resume(link);
    if (link->role == LINK_WRITER)
        reclaim(link);
    for (size_t i = 0; i < link->requests.count; i++)
        if (!request_at(link, i)->is_over)
            send_request(link, request_at(link, i));
}

void link_receive(struct link *link, const struct mail *mail) {
    if (link->state == LINK_DETACHED || mail->attachment != link->attachment ||
        mail->node != link->target)
        return;
    if (mail->kind == MAIL_MOVED) {
        link->hint = mail->position == mail->node ? 0 : (uint32_t)mail->position;
        if (link->state == LINK_ATTACHING)
            retry_later(link);
        detach(link);
    } else if (mail->kind == MAIL_ATTACHED) {
        resume(link, mail->sequence);
    } else if (mail->kind == MAIL_ANSWER) {
        take_answer(link, mail);
    } else {
        subscription_receive(link, mail);
    }
}

bool link_summoned(struct link *link, uint32_t leader) {
    detach(link);
    link->hint = leader;
    if (!has_business(link))
        return false;
    attach_to(link, leader);
    return true;
}

void link_reconsider(struct link *link) {
    uint32_t leader = locally_known_leader(link);
    if (link->state == LINK_DETACHED || (leader != 0 && leader != link->target)) {
        timer_stop(link->broker->loop, &link->timer);
        detach(link);
    }
}

void link_node_changed(struct link *link, uint32_t node, enum node_change change) {
    bool is_home = link->def->type == QUEUE_CLASSIC && link->def->home == node;
    if (change == NODE_IS_DOWN && link->state != LINK_DETACHED && link->target == node)
        detach(link);
    else if (change == NODE_IS_GONE && is_home)
        fail_with_home_gone(link);
    else if (change == NODE_IS_UP && is_home)
        link_reconsider(link);
}

void link_definition_changed(struct link *link) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, link->def, link->broker->parts.queue_defaults);
    link->max_priority = (uint8_t)settings.max_priority;
    link->single_active_consumer = settings.single_active_consumer;
    if (link->consumer_timeout_ms != settings.consumer_timeout_ms) {
        link->consumer_timeout_ms = settings.consumer_timeout_ms;
        subscriptions_retime(link);
    }
}

bool link_refusal(const struct link *link, enum refusal refusal, struct error *err) {
    struct label label = queue_label(link->def);
    if (refusal == REFUSAL_EXCLUSIVE_USE)
        return error_set(err, REPLY_ACCESS_REFUSED, "%s in exclusive use", label.text);
    if (refusal == REFUSAL_LATE)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "the request was held up, and %s has taken messages since it was made; "
                         "make it again if it is meant for those too",
                         label.text);
    if (refusal == REFUSAL_STOPPING)
        return error_set(err, REPLY_NOT_FOUND, "the home node of %s is stopping", label.text);
    return error_set(err, REPLY_PRECONDITION_FAILED, "%s %s", label.text,
                     refusal == REFUSAL_IN_USE ? "in use" : "not empty");
}

struct link *link_new(struct broker *broker, struct queue_def *def, enum link_role role) {
    struct link *link = memory_alloc(sizeof *link);
    *link = (struct link){.broker = broker,
                          .resident = resident_of(def),
                          .def = def,
                          .role = role,
                          .task = {.run = run, .phase = PHASE_MAIL},
                          .timer = {.run = on_timer}};
    link->resident->links[role] = link;
    link_definition_changed(link);
    return link;
}

void link_free(struct link **handle, bool deleted) {
    struct link *link = *handle;
    if (link == NULL)
        return;
    *handle = NULL;
    struct error why;
    error_set(&why, REPLY_NOT_FOUND, "no %s", queue_label(link->def).text);
    link->is_deleted = deleted;
    link->state = LINK_DETACHED;
    fail_all(link, &why);
    task_cancel(&link->task);
    timer_stop(link->broker->loop, &link->timer);
    free(link->batches);
    free(link);
}
