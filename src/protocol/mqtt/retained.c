/* Retained messages: the rows of a vhost's RETAINED_LOG, each a record under its topic. A new
 * subscription has them replayed, a page at a time and at its own pace: through its queue, or at
 * QoS 0 straight to the socket. */
#include "base/numbers.h"
#include "base/topic.h"
#include "protocol/mqtt/queues.h"

enum {
    PAGE_MESSAGES = 256,
    PREFETCH_BYTES = 1024 * 1024, /* read before a SUBACK, for all its filters */
    MOST_OVERTAKEN = 65536,
    MOST_REPEATED_REPLAYS = 1000, /* that may wait, beyond one for each subscription allowed */
};

bool retained_has_room(const struct mqtt_settings *settings, const struct queue_def *log,
                       struct bytes topic, const struct message *message) {
    const struct kv_rows *rows = kv_local_rows(log);
    if (rows == NULL)
        return true;
    uint64_t size = topic.len + message_record_size(message);
    if (rows->count < settings->max_retained_messages &&
        rows->bytes + size <= settings->max_retained_bytes)
        return true;
    const struct kv_row *old = kv_rows_find(rows, topic);
    uint64_t freed = old != NULL ? old->key.len + old->value.len : 0;
    return old != NULL &&
           (size <= freed || rows->bytes + size - freed <= settings->max_retained_bytes);
}

void retained_write(struct flow *flow, struct queue_def *log, const struct message *message,
                    uint64_t number) {
    struct mqtt_head head = mqtt_head_read(message->properties);
    struct kv_write write = {KV_DELETE, .key = head.topic};
    struct buffer record = {0};
    if (message->body.len > 0) {
        write_message(&record, message);
        write = (struct kv_write){KV_PUT, head.topic, buffer_bytes(&record),
                                  .expires_ms =
                                      message->has_ttl ? head.published_ms + message->ttl_ms : 0};
    }
    kv_write(flow->core, log, &write, number);
    buffer_free(&record);
}

struct retained_replay {
    struct list_node in_replays;
    struct bytes filter; /* owned */
    struct subscription_options options;
    struct buffer after;
    struct slice page; /* read, and not yet sent */
};

struct replays {
    struct list fresh, running;         /* before their SUBACK, and after */
    size_t count;                       /* of both */
    struct retained_replay *prefetched; /* the last of `fresh` that has been asked for */
    size_t prefetched_bytes;
    struct inquiry *inquiry;
    bool awaits_queue;
    uint64_t queued; /* how many are in the session's queue */
    /* A page may be older than a message that the client has had since: these are their topics. */
    struct name_map overtaken;
};

static struct retained_replay *replay_at(struct list_node *node) {
    return node != NULL ? container_of(node, struct retained_replay, in_replays) : NULL;
}

static void replay_free(struct replays *replays, struct retained_replay *replay) {
    replays->count--;
    list_remove(&replay->in_replays);
    bytes_free(&replay->filter);
    buffer_free(&replay->after);
    slice_release(&replay->page);
    free(replay);
}

void replays_free(struct replays **handle) {
    struct replays *replays = *handle;
    if (replays == NULL)
        return;
    inquiry_cancel(&replays->inquiry);
    for (struct list_node *n; (n = list_pop_front(&replays->fresh)) != NULL;)
        replay_free(replays, replay_at(n));
    for (struct list_node *n; (n = list_pop_front(&replays->running)) != NULL;)
        replay_free(replays, replay_at(n));
    for (struct name_node *topic; (topic = name_map_first(&replays->overtaken)) != NULL;) {
        name_map_remove(&replays->overtaken, topic);
        bytes_free(&topic->name);
        free(topic);
    }
    free(replays);
    *handle = NULL;
}

static bool is_idle(const struct replays *replays) {
    return list_is_empty(&replays->fresh) && list_is_empty(&replays->running) &&
           !replays->awaits_queue;
}

void replays_open(struct mqtt_session *session) {
    if (session->replays != NULL && is_idle(session->replays))
        replays_free(&session->replays);
    if (session->replays == NULL && vhost_find_kv(session->vhost, RETAINED_LOG) != NULL) {
        session->replays = memory_zalloc(sizeof *session->replays);
        session->replays->overtaken.key = &session_loop(session)->hash_key;
    }
}

void replays_add(struct mqtt_session *session, struct bytes filter,
                 struct subscription_options options) {
    if (session->replays == NULL && session->connection != NULL)
        replays_open(session);
    if (session->replays == NULL)
        return;
    if (session->replays->count >=
        (uint64_t)settings_of(session->connection)->max_subscriptions + MOST_REPEATED_REPLAYS) {
        mqtt_connection_fail(session->connection, MQTT_QUOTA_EXCEEDED,
                             "it subscribes faster than it reads its retained messages");
        return;
    }
    session->replays->count++;
    struct retained_replay *replay = memory_alloc(sizeof *replay);
    *replay = (struct retained_replay){.filter = bytes_copy(filter), .options = options};
    list_push_back(&session->replays->fresh, &replay->in_replays);
}

bool replays_admit(struct mqtt_session *session, const struct mqtt_head *head) {
    struct replays *replays = session->replays;
    if (!head->retain)
        return true;
    bool is_overtaken = name_map_find(&replays->overtaken, head->topic) != NULL;
    if (head->is_replayed) {
        replays->queued -= head->qos > 0 && replays->queued > 0;
        return !is_overtaken;
    }
    if (!is_overtaken && replays->overtaken.count < MOST_OVERTAKEN) {
        struct name_node *topic = memory_zalloc(sizeof *topic);
        topic->name = bytes_copy(head->topic);
        name_map_insert(&replays->overtaken, topic);
    }
    return true;
}

/* NULL if the log has gone. */
static struct inquiry *read_page(struct mqtt_session *session, const struct retained_replay *replay,
                                 inquiry_callback *done) {
    struct queue_def *log = vhost_find_kv(session->vhost, RETAINED_LOG);
    struct kv_query query = {topic_filter_prefix(replay->filter), buffer_bytes(&replay->after),
                             replay->filter};
    return log != NULL ? kv_read(session_broker(session), log, &query, PAGE_MESSAGES, done, session)
                       : NULL;
}

static bool is_unread(const struct client *client) {
    return client->is_backed_up || client->is_cut_off;
}

static void keep_prefetched(struct mqtt_session *session) {
    struct job *job = session->job;
    if (session->replays == NULL || !job->ok)
        return;
    session->replays->prefetched->page = slice_retain(job->page);
    session->replays->prefetched_bytes += job->page.bytes.len;
    job_go(session, replays_prefetch);
}

/* So a client that publishes on its SUBACK gets the retained messages before its own. One that is
 * behind gets no page ahead, or each SUBSCRIBE of a few bytes would hold one in memory. */
void replays_prefetch(struct mqtt_session *session) {
    struct replays *replays = session->replays;
    if (replays == NULL || replays->prefetched_bytes > PREFETCH_BYTES ||
        is_unread(&session->connection->client) || !list_is_empty(&replays->running) ||
        replays->queued >= PAGE_MESSAGES)
        return;
    struct retained_replay *next = replay_at(
        replays->prefetched == NULL ? list_first(&replays->fresh)
                                    : list_next(&replays->fresh, &replays->prefetched->in_replays));
    if (next == NULL)
        return;
    replays->prefetched = next;
    session->job->inquiry = read_page(session, next, job_on_answer);
    if (session->job->inquiry != NULL)
        job_wait(session, keep_prefetched);
}

/* Returns whether it went to the queue. */
static bool replay_one(struct mqtt_session *session, const struct retained_replay *replay,
                       struct bytes record, struct buffer *properties) {
    struct cursor in = cursor_over(record);
    struct message message = {0};
    if (!read_message(&in, &message) || message.format != FORMAT_MQTT)
        return false;
    struct mqtt_head head = mqtt_head_read(message.properties);
    head.is_replayed = true;
    head.qos = (uint8_t)min_u64(head.qos, replay->options.bits & MQTT_OPTION_QOS);
    head.subscription_id = replay->options.id;
    properties->len = 0;
    mqtt_head_write(properties, &head);
    message.properties = buffer_bytes(properties);
    struct queue_def *queue = head.qos > 0 ? own_queue(session, QUEUE_OF_QOS_1) : NULL;
    if (queue != NULL) {
        struct flow *flow = flow_of(session);
        session_publish_to(
            flow->core, queue,
            &(struct publish){&message,
                              .number = flow_expect(flow, (struct action){.kind = ACTION_NONE})});
    } else if (head.qos == 0) {
        struct outgoing outgoing = mqtt_outgoing_of(session->service, &message);
        mqtt_deliver_replayed(session, &outgoing);
    }
    return queue != NULL;
}

static void send_page(struct mqtt_session *session, struct retained_replay *replay) {
    struct replays *replays = session->replays;
    struct kv_page page = kv_page_open(replay->page.bytes);
    struct buffer properties = {0};
    uint64_t queued = 0;
    for (struct bytes topic, record; kv_page_next(&page, &topic, &record);)
        queued += replay_one(session, replay, record, &properties);
    buffer_free(&properties);
    replay->after.len = 0;
    write_bytes(&replay->after, page.resume);
    slice_release(&replay->page);
    if (replay->after.len == 0)
        replay_free(replays, replay);
    replays->queued += queued;
    if (queued > 0 && !replays->awaits_queue) {
        replays->awaits_queue = true;
        flow_append(session->flow, (struct action){.kind = ACTION_REPLAY});
    }
}

static void on_page(void *context, const struct inquiry_answer *answer) {
    struct mqtt_session *session = context;
    session->replays->inquiry = NULL;
    if (answer->error != NULL) {
        mqtt_connection_fail_with(session->connection, answer->error);
        return;
    }
    replay_at(list_first(&session->replays->running))->page = slice_retain(answer->page);
    replays_go_on(session);
}

/* The count of queued messages is too high if the queue has dropped some, so an idle client gets
 * more all the same. */
static bool is_ready_for_more(const struct mqtt_session *session) {
    const struct flow *flow = session->flow;
    const struct replays *replays = session->replays;
    return !is_unread(&session->connection->client) && !replays->awaits_queue &&
           (replays->queued < PAGE_MESSAGES || flow->window_used + flow->waiting.count == 0);
}

void replays_go_on(struct mqtt_session *session) {
    struct replays *replays = session->replays;
    if (replays == NULL || replays->inquiry != NULL)
        return;
    for (struct retained_replay *replay;
         (replay = replay_at(list_first(&replays->running))) != NULL;) {
        if (replay->page.block != NULL) {
            send_page(session, replay);
            continue;
        }
        if (!is_ready_for_more(session))
            return;
        replays->inquiry = read_page(session, replay, on_page);
        if (replays->inquiry != NULL)
            return;
        replay_free(replays, replay);
    }
    if (is_idle(replays) && replays->queued == 0 && session->job == NULL)
        replays_free(&session->replays);
}

void replays_start(struct mqtt_session *session) {
    struct replays *replays = session->replays;
    if (replays == NULL)
        return;
    for (struct list_node *n; (n = list_pop_front(&replays->fresh)) != NULL;)
        list_push_back(&replays->running, n);
    replays->prefetched = NULL;
    replays->prefetched_bytes = 0;
    replays_go_on(session);
    if (is_idle(replays) && replays->queued == 0)
        replays_free(&session->replays);
}

void replays_page_stored(struct mqtt_session *session) {
    if (session->replays == NULL)
        return;
    session->replays->awaits_queue = false;
    replays_go_on(session);
}
