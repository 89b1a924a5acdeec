#include "protocol/mqtt/queues.h"

#include "base/numbers.h"
#include "base/topic.h"
#include "broker/broker.h"
#include "codec/amqp091/table.h"
#include "protocol/mqtt/stored.h"

#include <inttypes.h>

enum {
    /* A group's queue is deleted when its last member leaves. This is for one that cannot. */
    LEAST_GROUP_EXPIRY_S = 60,
    QOS_0_PREFETCH = 1000,
    MOST_ATTEMPTS = 5,
};

static const char options_argument[] = "x-mqtt-subscription-opts", expiry_argument[] = "x-expires";

/* A name that is too long, or has a line break, ends in a hash of all that it stands for. */
struct bytes mqtt_queue_name(struct buffer *out, enum queue_kind kind, struct bytes subject) {
    static const char *const endings[] = {"qos0", "qos1", "-shared"};
    enum { HASHED_PREFIX_BYTES = 160 };
    out->len = 0;
    write_bytes(out, BYTES("mqtt-subscription-"));
    size_t plain = 0;
    while (plain < subject.len && subject.data[plain] != '\r' && subject.data[plain] != '\n')
        plain++;
    if (plain == subject.len && out->len + plain + strlen(endings[kind]) <= NAME_MAX_BYTES) {
        write_bytes(out, subject);
        write_bytes(out, bytes_of(endings[kind]));
        return buffer_bytes(out);
    }
    plain = bytes_utf8_prefix((struct bytes){subject.data, min_u64(plain, HASHED_PREFIX_BYTES)});
    buffer_printf(out, "%.*s%s~%016" PRIx64 "%016" PRIx64, (int)plain, subject.data, endings[kind],
                  hash_bytes(&(struct hash_key){0, 1}, subject),
                  hash_bytes(&(struct hash_key){1, 0}, subject));
    return buffer_bytes(out);
}

struct queue_def *own_queue(const struct mqtt_session *session, enum queue_kind kind) {
    return vhost_find_queue(
        session->vhost, mqtt_queue_name(&session->service->key, kind, session_client_id(session)));
}

unsigned own_queues(const struct mqtt_session *session) {
    return (own_queue(session, QUEUE_OF_QOS_0) != NULL ? 1U << QUEUE_OF_QOS_0 : 0) |
           (own_queue(session, QUEUE_OF_QOS_1) != NULL ? 1U << QUEUE_OF_QOS_1 : 0);
}

void job_choose_queue(struct mqtt_session *session, enum queue_kind kind, struct bytes whole) {
    session->job->queue_kind = kind;
    session->job->attempts = 0;
    mqtt_queue_name(&session->job->queue, kind,
                    kind == QUEUE_OF_GROUP ? whole : session_client_id(session));
}

void job_choose_queue_of(const struct mqtt_subscription *subscription) {
    enum queue_kind own =
        subscription->options.bits & MQTT_OPTION_QOS ? QUEUE_OF_QOS_1 : QUEUE_OF_QOS_0;
    job_choose_queue(subscription->session,
                     subscription_is_shared(subscription) ? QUEUE_OF_GROUP : own,
                     subscription_whole(subscription));
}

struct queue_def *job_queue(const struct mqtt_session *session) {
    return vhost_find_queue(session->vhost, buffer_bytes(&session->job->queue));
}

static void take_next_queue(struct mqtt_session *session) {
    struct job *job = session->job;
    if (!job->ok)
        return;
    if (job->queue_kind == QUEUE_OF_QOS_0) {
        job_choose_queue(session, QUEUE_OF_QOS_1, (struct bytes){0});
        job_call(session, job->each, take_next_queue);
        return;
    }
    const struct list *all = &session->subscriptions;
    for (struct list_node *n = job->queue_kind == QUEUE_OF_GROUP
                                   ? list_next(all, &job->subscription->in_session)
                                   : list_first(all);
         n != NULL; n = list_next(all, n)) {
        struct mqtt_subscription *member = container_of(n, struct mqtt_subscription, in_session);
        if (!subscription_is_shared(member))
            continue;
        job->subscription = member;
        job->filter = mqtt_split_filter(subscription_whole(member), member->options.bits);
        job->rest.subscription_id = member->options.id;
        job_choose_queue_of(member);
        job_call(session, job->each, take_next_queue);
        return;
    }
}

static void take_first_queue(struct mqtt_session *session) {
    job_choose_queue(session, QUEUE_OF_QOS_0, (struct bytes){0});
    job_call(session, session->job->each, take_next_queue);
}

void job_for_each_queue(struct mqtt_session *session, job_step *each, job_step *then) {
    session->job->each = each;
    job_call(session, take_first_queue, then);
}

/* Bindings */

static bool option_is_set(struct bytes options, const char *name) {
    bool is_set = false;
    field_get_bool(table_find(options, name), &is_set);
    return is_set;
}

/* One that RabbitMQ made has no filter, and before 5.0 no options. */
struct bytes binding_subscription(const struct binding *binding, enum queue_kind kind,
                                  struct buffer *room, struct subscription_options *options) {
    struct field_value found = table_find(binding->arguments, options_argument);
    struct bytes table = found.type == FIELD_TABLE ? found.data : (struct bytes){0};
    int64_t qos = 0, id = 0;
    field_get_int(table_find(table, "qos"), &qos);
    field_get_int(table_find(table, "id"), &id);
    options->id = id > 0 && id <= MQTT_VARINT_MAX ? (uint32_t)id : 0;
    options->bits =
        (kind == QUEUE_OF_QOS_0 ? 0 : 1 + (qos == 2)) |
        (option_is_set(table, "no-local") ? MQTT_OPTION_NO_LOCAL : 0) |
        (option_is_set(table, "retain-as-published") ? MQTT_OPTION_RETAIN_AS_PUBLISHED : 0);
    if (binding->filter != NULL)
        return binding_filter(binding);
    room->len = 0;
    topic_put_filter_from_key(room, binding->key);
    return buffer_bytes(room);
}

static void put_binding_arguments(struct buffer *out, const struct job *job) {
    table_put_string(out, FILTER_ARGUMENT, job->filter.filter);
    if (job->queue_kind == QUEUE_OF_GROUP)
        return;
    uint8_t bits = job->filter.options;
    size_t options = table_open(out, options_argument, FIELD_TABLE);
    table_put_i32(out, "qos", bits & MQTT_OPTION_QOS);
    table_put_bool(out, "no-local", bits & MQTT_OPTION_NO_LOCAL);
    table_put_bool(out, "retain-as-published", bits & MQTT_OPTION_RETAIN_AS_PUBLISHED);
    if (job->rest.subscription_id != 0)
        table_put_i32(out, "id", (int32_t)job->rest.subscription_id);
    table_close(out, options);
}

/* False if the queue at hand has no binding for the job's filter, other than with `kept`. */
static bool unbind_one(struct mqtt_session *session, const struct bytes *kept, job_step *again) {
    struct job *job = session->job;
    const struct queue_def *queue = job_queue(session);
    if (queue == NULL || !job->ok)
        return false;
    catalog_for_each_linked (struct binding, binding, &queue->incoming, in_destination) {
        struct subscription_options unused;
        struct bytes filter =
            binding_subscription(binding, job->queue_kind, &session->service->key, &unused);
        if (!bytes_equal(filter, job->filter.filter) ||
            (kept != NULL && table_equal(binding->arguments, *kept)))
            continue;
        struct topology_caller caller = job_caller(session);
        job->op = topology_unbind(
            &caller, &(struct binding_declaration){binding->source->name, queue->name,
                                                   .key = binding->key, binding->arguments});
        job_wait(session, again);
        return true;
    }
    return false;
}

void mqtt_queue_unbind(struct mqtt_session *session) {
    unbind_one(session, NULL, mqtt_queue_unbind);
}

static void unbind_replaced(struct mqtt_session *session) {
    if (session->job->is_new)
        return;
    struct buffer arguments = {0};
    put_binding_arguments(&arguments, session->job);
    struct bytes kept = buffer_bytes(&arguments);
    unbind_one(session, &kept, unbind_replaced);
    buffer_free(&arguments);
}

void mqtt_queue_bind(struct mqtt_session *session) {
    struct job *job = session->job;
    if (session->connection == NULL)
        return;
    const struct mqtt_settings *settings = settings_of(session->connection);
    struct buffer key = {0}, arguments = {0};
    topic_put_key(&key, job->filter.filter, settings->sparkplug);
    put_binding_arguments(&arguments, job);
    struct topology_caller caller = job_caller(session);
    job->op = topology_bind(&caller, &(struct binding_declaration){
                                         bytes_of(settings->exchange), buffer_bytes(&job->queue),
                                         .key = topic_key_cut(buffer_bytes(&key)),
                                         buffer_bytes(&arguments)});
    buffer_free(&key);
    buffer_free(&arguments);
    job_wait(session, unbind_replaced);
}

/* Queues */

static void put_expiry(struct buffer *arguments, const struct mqtt_session *session) {
    uint64_t least_s = session->job->queue_kind == QUEUE_OF_GROUP ? LEAST_GROUP_EXPIRY_S : 1;
    if (session->expiry_s != NEVER_EXPIRES)
        table_put_i64(arguments, expiry_argument,
                      (int64_t)max_u64(session->expiry_s, least_s) * 1000);
}

/* A group's queue must outlast all its members, so its expiry only rises. */
void mqtt_queue_match_expiry(struct mqtt_session *session) {
    const struct queue_def *queue = job_queue(session);
    if (queue == NULL || queue->exclusive || session->expiry_s == 0)
        return;
    int64_t now_ms = INT64_MAX;
    field_get_int(table_find(queue->arguments, expiry_argument), &now_ms);
    int64_t wanted_ms = session->expiry_s == NEVER_EXPIRES ? INT64_MAX : session->expiry_s * 1000LL;
    if (session->job->queue_kind == QUEUE_OF_GROUP ? now_ms >= wanted_ms : now_ms == wanted_ms)
        return;
    struct buffer arguments = {0};
    put_expiry(&arguments, session);
    struct field field;
    for (struct bytes rest = queue->arguments; table_next(&rest, &field);)
        if (!bytes_is(field.name, expiry_argument))
            write_bytes(&arguments, field.encoded);
    job_commit(session,
               &(struct catalog_command){CATALOG_SET_ARGUMENTS,
                                         .set_arguments = {queue->id, buffer_bytes(&arguments)}},
               NULL);
    buffer_free(&arguments);
}

static void note_consumer(struct mqtt_session *session) {
    const struct queue_def *queue = job_queue(session);
    if (session->job->ok)
        job_go(session, mqtt_queue_match_expiry);
    else if (queue != NULL)
        free(id_map_remove(&session->flow->sources, queue->id));
}

void mqtt_queue_consume(struct mqtt_session *session) {
    struct job *job = session->job;
    struct bytes name = buffer_bytes(&job->queue);
    struct queue_def *queue = vhost_require_queue(session->vhost, name, &job->error);
    job->ok = queue != NULL;
    if (queue == NULL || session->connection == NULL)
        return;
    struct flow *flow = flow_of(session);
    struct source *source = id_map_get(&flow->sources, queue->id);
    if (source == NULL) {
        source = memory_zalloc(sizeof *source);
        id_map_put(&flow->sources, queue->id, source);
    }
    *source = (struct source){queue->id, job->queue_kind,
                              .options = {job->rest.subscription_id, job->filter.options}};
    if (session_find_subscription(flow->core, name) != NULL)
        return;
    bool is_at_qos_0 =
        source->kind == QUEUE_OF_QOS_0 ||
        (source->kind == QUEUE_OF_GROUP && !(source->options.bits & MQTT_OPTION_QOS));
    struct consume consume = {name, .prefetch =
                                        is_at_qos_0 ? QOS_0_PREFETCH : session->connection->window};
    job->ok = session_consume(flow->core, queue, &consume, &job->error);
    (job->ok ? job_wait : job_go)(session, note_consumer);
}

static bool wants_quorum(const struct mqtt_session *session) {
    enum queue_type type = broker_parts(session_broker(session))->topology->default_queue_type;
    queue_type_parse(session->vhost->default_queue_type, &type);
    return session->job->queue_kind != QUEUE_OF_QOS_0 &&
           (type == QUEUE_QUORUM || settings_of(session->connection)->has_quorum_queues);
}

/* The last member of a group may delete its queue just as another joins. */
static void prepare_again_if_gone(struct mqtt_session *session) {
    struct job *job = session->job;
    if (!job->ok && ++job->attempts < MOST_ATTEMPTS && job->queue_kind == QUEUE_OF_GROUP)
        job_go(session, mqtt_queue_prepare);
}

/* Another member of a group may have declared it first, with another expiry. */
static void consume_if_declared(struct mqtt_session *session) {
    struct job *job = session->job;
    if (job->ok || (job->queue_kind == QUEUE_OF_GROUP && job_queue(session) != NULL))
        job_call(session, mqtt_queue_consume, prepare_again_if_gone);
}

void mqtt_queue_prepare(struct mqtt_session *session) {
    struct job *job = session->job;
    if (session->connection == NULL)
        return;
    if (job_queue(session) != NULL) {
        job_call(session, mqtt_queue_consume, prepare_again_if_gone);
        return;
    }
    bool is_exclusive = !session->is_stored && job->queue_kind != QUEUE_OF_GROUP;
    struct buffer arguments = {0};
    if (!is_exclusive)
        put_expiry(&arguments, session);
    table_put_text(&arguments, "x-queue-type",
                   !is_exclusive && wants_quorum(session) ? "quorum" : "classic");
    session->connection->client.has_exclusive_queues |= is_exclusive;
    struct topology_caller caller = job_caller(session);
    job->op = topology_declare_queue(
        &caller, &(struct queue_declaration){buffer_bytes(&job->queue), .durable = true,
                                             .exclusive = is_exclusive, .skip_counts = true,
                                             .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
    job_wait(session, consume_if_declared);
}

/* Groups. Their queue is kept if any step fails, and then expires. */

static void forgive(struct mqtt_session *session) {
    session->job->ok = true;
}

static void delete_if_unused(struct mqtt_session *session) {
    struct job *job = session->job;
    const struct queue_def *queue = job_queue(session);
    if (queue == NULL || !job->ok || job->consumers > 0 || job->spares_groups)
        return;
    struct topology_caller caller = job_caller(session);
    job->op = topology_delete_queue(&caller, queue->name,
                                    queue_traits(queue)->deletes_conditionally, false);
    job_wait(session, NULL);
}

static void count_consumers(struct mqtt_session *session) {
    struct job *job = session->job;
    struct queue_def *queue = job_queue(session);
    struct kv_page page = kv_page_open(job->page.bytes);
    if (queue == NULL || !job->ok || cursor_has_more(&page.rows))
        return;
    job->inquiry = inquiry_start(session_broker(session), queue,
                                 &(struct question){.kind = ASK_DECLARE}, job_on_answer, session);
    job_wait(session, delete_if_unused);
}

static void find_stored_member(struct mqtt_session *session) {
    struct job *job = session->job;
    struct queue_def *log = vhost_find_kv(session->vhost, SESSIONS_LOG);
    slice_release(&job->page);
    (log != NULL ? job_wait : job_go)(session, count_consumers);
    if (log == NULL)
        return;
    struct buffer prefix = {0};
    stored_put_group_prefix(&prefix, buffer_bytes(&job->queue));
    job->inquiry =
        kv_read(session_broker(session), log, &(struct kv_query){.prefix = buffer_bytes(&prefix)},
                1, job_on_answer, session);
    buffer_free(&prefix);
}

static void forget_source(struct mqtt_session *session) {
    const struct queue_def *queue = job_queue(session);
    if (queue != NULL && session->flow != NULL)
        free(id_map_remove(&session->flow->sources, queue->id));
    job_call(session, find_stored_member, forgive);
}

void mqtt_queue_leave_group(struct mqtt_session *session) {
    struct job *job = session->job;
    job_choose_queue_of(job->subscription);
    struct bytes name = buffer_bytes(&job->queue);
    if (session->is_stored)
        stored_write_share(session, subscription_whole(job->subscription), name, NULL,
                           (struct action){.kind = ACTION_NONE});
    mqtt_subscription_remove(job->subscription);
    job->subscription = NULL;
    struct subscription *consumer =
        session->flow != NULL ? session_find_subscription(session->flow->core, name) : NULL;
    if (consumer != NULL)
        session_cancel(session->flow->core, consumer);
    (consumer != NULL ? job_wait : job_go)(session, forget_source);
}
