/* rights.c: whether a client may use a stream, and the end of that: its deletion, or a lost right.
 */
#include "protocol/stream/connection.h"

enum stream_code stream_code_of(struct stream_connection *c, const struct error *err) {
    if (err->code == REPLY_UNDECIDED) {
        client_await_answers(&c->client);
        return CODE_UNDECIDED;
    }
    if (err->code == REPLY_NOT_FOUND)
        return CODE_NO_STREAM;
    if (err->code == REPLY_RESOURCE_LOCKED)
        return CODE_STREAM_EXISTS;
    client_log(&c->client, LEVEL_WARNING, "refused a command: %s", error_detail(err));
    if (err->code == REPLY_ACCESS_REFUSED)
        return CODE_ACCESS_REFUSED;
    return err->code == REPLY_INTERNAL_ERROR ? CODE_INTERNAL_ERROR : CODE_PRECONDITION_FAILED;
}

bool stream_refuse(struct stream_connection *c, const struct stream_command *command,
                   enum stream_code code) {
    return code != CODE_UNDECIDED && stream_respond(c, command, code);
}

enum stream_code stream_check(struct stream_connection *c, enum stream_need need,
                              enum resource_kind kind, struct bytes name) {
    static const enum access_right rights[] = {[NEED_READ] = ACCESS_READ,
                                               [NEED_WRITE] = ACCESS_WRITE,
                                               [NEED_CONFIGURE] = ACCESS_CONFIGURE,
                                               [NEED_READ_OR_WRITE] = ACCESS_READ};
    if (name.len > NAME_MAX_BYTES)
        return CODE_NO_STREAM;
    struct access access = client_access(&c->client, &c->client.answers);
    struct error err;
    if (access_check(&access, rights[need], kind, name, &err) ||
        (need == NEED_READ_OR_WRITE && err.code == REPLY_ACCESS_REFUSED &&
         access_check(&access, ACCESS_WRITE, kind, name, &err)))
        return CODE_OK;
    return stream_code_of(c, &err);
}

enum stream_code stream_find(struct stream_connection *c, enum stream_need need, struct bytes name,
                             struct queue_def **stream) {
    enum stream_code code = stream_check(c, need, RESOURCE_QUEUE, name);
    *stream = vhost_find_stream(c->client.vhost, name);
    return code == CODE_OK && *stream == NULL ? CODE_NO_STREAM : code;
}

void stream_give_up(struct stream_connection *c, const struct queue_def *stream) {
    bool was_used = false;
    for (uint64_t key = 1; key <= UINT8_MAX + 1; key++) {
        struct stream_publisher *publisher = id_map_get(&c->publishers, key);
        struct stream_consumer *consumer = id_map_get(&c->consumers, key);
        if (publisher != NULL && publisher->stream == stream->id) {
            stream_publisher_free(c, publisher);
            was_used = true;
        }
        if (consumer != NULL && consumer->stream == stream->id) {
            stream_consumer_free(consumer);
            was_used = true;
        }
    }
    if (!was_used || c->stage != STAGE_RUNNING)
        return;
    struct stream_frame frame = stream_begin(c, KEY_METADATA_UPDATE);
    stream_write_code(c, frame, CODE_STREAM_NOT_AVAILABLE);
    write_stream_string(frame.out, stream->name);
    stream_send(c, frame);
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct stream_connection *c = container_of(observer, struct stream_connection, observer);
    if (event->change == CATALOG_QUEUE_REMOVING && event->queue->type == QUEUE_STREAM &&
        event->queue->vhost == c->client.vhost)
        stream_give_up(c, event->queue);
}

void stream_watch(struct stream_connection *c) {
    c->observer.changed = on_catalog_change;
    if (!list_is_linked(&c->observer.in_catalog))
        catalog_observe(c->client.server->catalog, &c->observer);
}

static void recheck(struct stream_connection *c, uint64_t id, enum access_right right) {
    const struct queue_def *stream = catalog_queue_by_id(c->client.server->catalog, id);
    struct access access = client_access(&c->client, &c->recheck);
    struct error err;
    if (stream == NULL || access_check(&access, right, RESOURCE_QUEUE, stream->name, &err) ||
        err.code == REPLY_UNDECIDED)
        return;
    client_log(&c->client, LEVEL_WARNING, "ended its use of a stream: %s", error_detail(&err));
    stream_give_up(c, stream);
}

static void recheck_all(struct task *task) {
    struct stream_connection *c = container_of(task, struct stream_connection, recheck.resume);
    for (uint64_t key = 1; key <= UINT8_MAX + 1 && c->stage == STAGE_RUNNING; key++) {
        const struct stream_publisher *publisher = id_map_get(&c->publishers, key);
        if (publisher != NULL)
            recheck(c, publisher->stream, ACCESS_WRITE);
        const struct stream_consumer *consumer = id_map_get(&c->consumers, key);
        if (consumer != NULL)
            recheck(c, consumer->stream, ACCESS_READ);
    }
}

void stream_recheck_rights(struct client *client) {
    struct stream_connection *c = stream_connection_of(client);
    answers_clear(&c->recheck);
    c->recheck.resume.run = recheck_all;
    recheck_all(&c->recheck.resume);
}
