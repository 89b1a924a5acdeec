/* topology.c: creating and deleting streams and super streams, and the partitions of the latter. */
#include "protocol/stream/connection.h"

#include "catalog/route.h"
#include "codec/amqp091/table.h"

static void put_arguments(struct buffer *out, struct stream_array pairs) {
    table_put_text(out, "x-queue-type", "stream");
    for (struct cursor in = cursor_over(pairs.items); cursor_has_more(&in);) {
        struct bytes name = read_stream_string(&in);
        stream_put_argument(out, name, (struct field_value){FIELD_STRING, read_stream_string(&in)});
    }
}

static void on_changed(void *context, const struct topology_result *result) {
    struct stream_connection *c = context;
    bool existed = c->pending.key == KEY_CREATE && !result->created;
    stream_answer_pending(c, !result->ok ? stream_code_of(c, &result->error)
                             : existed   ? CODE_STREAM_EXISTS
                                         : CODE_OK);
}

bool stream_create(struct stream_connection *c, const struct stream_command *command) {
    struct bytes name = command->stream;
    if (name.len == 0 || name.len > NAME_MAX_BYTES || bytes_starts_with(name, BYTES("amq.")))
        return stream_respond(c, command, CODE_PRECONDITION_FAILED);
    enum stream_code code = stream_check(c, NEED_CONFIGURE, RESOURCE_QUEUE, name);
    if (code != CODE_OK)
        return stream_refuse(c, command, code);
    struct buffer arguments = {0};
    put_arguments(&arguments, command->pairs);
    struct topology_caller caller = client_caller(&c->client, on_changed, c);
    stream_wait(c, command);
    c->pending.change = topology_declare_queue(
        &caller, &(struct queue_declaration){
                     .name = name, .durable = true, .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
    return true;
}

bool stream_delete(struct stream_connection *c, const struct stream_command *command) {
    struct queue_def *stream;
    enum stream_code code = stream_find(c, NEED_CONFIGURE, command->stream, &stream);
    if (code != CODE_OK)
        return stream_refuse(c, command, code);
    struct topology_caller caller = client_caller(&c->client, on_changed, c);
    stream_wait(c, command);
    c->pending.change = topology_delete_queue(&caller, command->stream, false, false);
    return true;
}

static bool await_super_change(struct stream_connection *c, const struct stream_command *command,
                               const struct error *err) {
    if (c->pending.super_change == NULL)
        return stream_refuse(c, command, stream_code_of(c, err));
    stream_wait(c, command);
    return true;
}

static struct bytes *strings_of(struct stream_array array) { /* the caller frees it */
    struct bytes *strings = memory_alloc((array.count + 1) * sizeof *strings);
    struct cursor in = cursor_over(array.items);
    for (uint32_t i = 0; i < array.count; i++)
        strings[i] = read_stream_string(&in);
    return strings;
}

bool stream_create_super(struct stream_connection *c, const struct stream_command *command) {
    if (command->names.count != command->keys.count)
        return stream_respond(c, command, CODE_PRECONDITION_FAILED);
    struct buffer arguments = {0};
    put_arguments(&arguments, command->pairs);
    struct bytes *partitions = strings_of(command->names);
    struct bytes *keys = strings_of(command->keys);
    struct topology_caller caller = client_caller(&c->client, on_changed, c);
    struct access access = client_access(&c->client, &c->client.answers);
    struct error err;
    c->pending.super_change =
        super_stream_create(&caller, &access,
                            &(struct super_stream){.name = command->stream,
                                                   .count = command->names.count,
                                                   .partitions = partitions,
                                                   .keys = keys,
                                                   .arguments = buffer_bytes(&arguments)},
                            &err);
    free(partitions);
    free(keys);
    buffer_free(&arguments);
    return await_super_change(c, command, &err);
}

bool stream_delete_super(struct stream_connection *c, const struct stream_command *command) {
    struct topology_caller caller = client_caller(&c->client, on_changed, c);
    struct access access = client_access(&c->client, &c->client.answers);
    struct error err;
    c->pending.super_change = super_stream_delete(&caller, &access, command->stream, &err);
    return await_super_change(c, command, &err);
}

static enum stream_code find_super_stream(struct stream_connection *c, enum stream_need need,
                                          struct bytes name, struct exchange **exchange) {
    enum stream_code code = stream_check(c, need, RESOURCE_EXCHANGE, name);
    *exchange = vhost_find_exchange(c->client.vhost, name);
    return code == CODE_OK && *exchange == NULL ? CODE_NO_STREAM : code;
}

/* Lists those of the queues that are streams, if the client has that right to all of them. */
static bool respond_with_streams(struct stream_connection *c, const struct stream_command *command,
                                 enum stream_need need, struct queue_def *const *queues,
                                 size_t count) {
    uint32_t streams = 0;
    for (size_t i = 0; i < count; i++) {
        if (queues[i]->type != QUEUE_STREAM)
            continue;
        enum stream_code code = stream_check(c, need, RESOURCE_QUEUE, queues[i]->name);
        if (code != CODE_OK)
            return stream_refuse(c, command, code);
        streams++;
    }
    struct stream_frame frame =
        stream_begin_response(c, command->key, command->correlation, CODE_OK);
    write_u32(frame.out, streams);
    for (size_t i = 0; i < count; i++)
        if (queues[i]->type == QUEUE_STREAM)
            write_stream_string(frame.out, queues[i]->name);
    stream_send(c, frame);
    return true;
}

bool stream_route(struct stream_connection *c, const struct stream_command *command) {
    struct exchange *exchange;
    enum stream_code code = find_super_stream(c, NEED_WRITE, command->stream, &exchange);
    if (code != CODE_OK)
        return stream_refuse(c, command, code);
    struct route_result route = {0};
    struct message message = {.routing_key = command->text, .properties = BYTES("\0\0")};
    if (command->text.len <= NAME_MAX_BYTES)
        route_message(&route, c->client.server->catalog,
                      &(struct route_request){.exchange = exchange, .message = &message});
    bool is_done = respond_with_streams(c, command, NEED_WRITE, route.queues, route.count);
    route_free(&route);
    return is_done;
}

bool stream_partitions(struct stream_connection *c, const struct stream_command *command) {
    struct exchange *exchange;
    enum stream_code code = find_super_stream(c, NEED_READ_OR_WRITE, command->stream, &exchange);
    if (code != CODE_OK)
        return stream_refuse(c, command, code);
    size_t count;
    struct queue_def **streams = super_stream_partitions(exchange, &count);
    bool is_done = respond_with_streams(c, command, NEED_READ_OR_WRITE, streams, count);
    free((void *)streams);
    return is_done;
}
