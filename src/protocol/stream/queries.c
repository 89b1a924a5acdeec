/* queries.c: stored offsets, sequences, where a stream begins and ends, and which nodes have it. */
#include "protocol/stream/connection.h"

#include "base/numbers.h"

#define NO_LEADER UINT16_MAX

/* It has no response, so a refusal is only logged. */
bool stream_store(struct stream_connection *c, const struct stream_command *command) {
    struct queue_def *stream;
    enum stream_code code = stream_find(c, NEED_READ, command->stream, &stream);
    if (code != CODE_OK)
        return code != CODE_UNDECIDED;
    if (command->text.len == 0 || command->text.len > TRACKED_NAME_BYTES) {
        client_log(&c->client, LEVEL_WARNING,
                   "did not store an offset: its name must have 1 to %d bytes", TRACKED_NAME_BYTES);
        return true;
    }
    stream_store_offset(c->client.server->broker, c->session, stream,
                        (struct tracked){command->text, command->offset.value});
    c->is_congested = session_is_congested(c->session);
    stream_throttle(c);
    return true;
}

static void ask(struct stream_connection *c, struct queue_def *stream, struct question question,
                inquiry_callback *done) {
    c->pending.stream = stream->id;
    c->pending.inquiry = inquiry_start(c->client.server->broker, stream, &question, done, c);
}

/* True once it has responded. */
static bool has_failed(struct stream_connection *c, const struct inquiry_answer *answer) {
    c->pending.inquiry = NULL;
    if (answer->error != NULL)
        stream_answer_pending(
            c, answer->error->code == REPLY_NOT_FOUND ? CODE_NO_STREAM : CODE_STREAM_NOT_AVAILABLE);
    return answer->error != NULL;
}

static void answer_with_number(struct stream_connection *c, uint64_t number) {
    struct stream_frame frame =
        stream_begin_response(c, c->pending.key, c->pending.correlation, CODE_OK);
    if (c->pending.key == KEY_RESOLVE_OFFSET)
        write_u16(frame.out, OFFSET_AT);
    write_u64(frame.out, number);
    stream_send(c, frame);
    stream_end_wait(c);
}

static enum stream_code code_if_unknown(enum stream_key key) {
    return key == KEY_QUERY_OFFSET ? CODE_NO_OFFSET : CODE_OK;
}

static void on_tracked(void *context, const struct inquiry_answer *answer) {
    struct stream_connection *c = context;
    struct cursor in = cursor_over(answer->page.bytes);
    struct tracked found;
    if (has_failed(c, answer))
        return;
    if (read_tracked(&in, &found))
        answer_with_number(c, found.value);
    else
        stream_answer_pending(c, code_if_unknown(c->pending.key));
}

bool stream_query(struct stream_connection *c, const struct stream_command *command) {
    struct queue_def *stream;
    enum stream_code code = stream_find(c, NEED_READ, command->stream, &stream);
    if (code != CODE_OK)
        return stream_refuse(c, command, code);
    if (command->text.len == 0 || command->text.len > TRACKED_NAME_BYTES)
        return stream_respond(c, command, code_if_unknown(command->key));
    stream_wait(c, command);
    ask(c, stream,
        (struct question){.kind = ASK_TRACKING,
                          .subject = command->key == KEY_QUERY_OFFSET ? TRACKING_OFFSETS
                                                                      : TRACKING_SEQUENCES,
                          .name = command->text},
        on_tracked);
    return true;
}

/* Each is -1 for an empty stream. A chunk's id is its first offset. */
static void answer_with_stats(struct stream_connection *c, const struct inquiry_answer *ends) {
    const struct tracked stats[] = {{BYTES("first_chunk_id"), ends->first_offset},
                                    {BYTES("last_chunk_id"), ends->next_position},
                                    {BYTES("committed_chunk_id"), ends->next_position},
                                    {BYTES("committed_offset"), ends->messages - 1}};
    struct stream_frame frame =
        stream_begin_response(c, KEY_STATS, c->pending.correlation, CODE_OK);
    write_u32(frame.out, ARRAY_LEN(stats));
    for (size_t i = 0; i < ARRAY_LEN(stats); i++) {
        write_stream_string(frame.out, stats[i].name);
        write_u64(frame.out, ends->messages == 0 ? UINT64_MAX : stats[i].value);
    }
    stream_send(c, frame);
    stream_end_wait(c);
}

static void on_first_since(void *context, const struct inquiry_answer *answer) {
    struct stream_connection *c = context;
    struct cursor in = cursor_over(answer->page.bytes);
    struct browsed first;
    if (!has_failed(c, answer))
        answer_with_number(c, read_browsed(&in, &first) ? first.id : c->pending.offset.value);
}

static void on_ends(void *context, const struct inquiry_answer *ends) {
    struct stream_connection *c = context;
    struct offset_spec spec = c->pending.offset;
    if (has_failed(c, ends))
        return;
    if (c->pending.key == KEY_STATS) {
        answer_with_stats(c, ends);
    } else if (spec.type == OFFSET_TIME && (int64_t)spec.value > 0) {
        c->pending.offset.value = ends->messages;
        ask(c, catalog_queue_by_id(c->client.server->catalog, c->pending.stream),
            (struct question){
                .kind = ASK_BROWSE, .position = spec.value, .by_time = true, .limit = 1},
            on_first_since);
    } else {
        uint64_t offset = spec.type == OFFSET_LAST   ? ends->next_position
                          : spec.type == OFFSET_NEXT ? ends->messages
                          : spec.type == OFFSET_AT   ? spec.value
                                                     : 0;
        answer_with_number(c, min_u64(max_u64(offset, ends->first_offset), ends->messages));
    }
}

bool stream_ask_for_ends(struct stream_connection *c, const struct stream_command *command) {
    struct queue_def *stream;
    enum stream_code code = stream_find(c, NEED_READ, command->stream, &stream);
    if (code != CODE_OK)
        return stream_refuse(c, command, code);
    stream_wait(c, command);
    c->pending.offset = command->offset;
    ask(c, stream, (struct question){.kind = ASK_STREAM_END}, on_ends);
    return true;
}

/* `position` is the stream's in the request. */
static void write_replicas(struct buffer *out, enum stream_code code, uint32_t position,
                           const struct located_node *nodes, size_t count) {
    uint16_t leader = NO_LEADER;
    uint16_t followers[CLUSTER_NODES_MAX];
    uint32_t follower_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (nodes[i].roles.data[position] == REPLICA_LEADER && leader == NO_LEADER)
            leader = (uint16_t)i;
        else if (nodes[i].roles.data[position] != REPLICA_NONE)
            followers[follower_count++] = (uint16_t)i;
    }
    write_u16(out, code == CODE_OK && leader == NO_LEADER ? CODE_STREAM_NOT_AVAILABLE : code);
    write_u16(out, leader);
    write_u32(out, follower_count);
    for (uint32_t i = 0; i < follower_count; i++)
        write_u16(out, followers[i]);
}

static bool has_any_replica(const struct located_node *node) {
    for (size_t i = 0; i < node->roles.len; i++)
        if (node->roles.data[i] != REPLICA_NONE)
            return true;
    return false;
}

static void on_located(void *context, const struct located_node *all, size_t all_count) {
    struct stream_connection *c = context;
    struct located_node *nodes = memory_alloc((all_count + 1) * sizeof *nodes);
    size_t count = 0;
    for (size_t i = 0; i < all_count; i++)
        if (has_any_replica(&all[i]))
            nodes[count++] = all[i];

    struct stream_frame frame = stream_begin(c, KEY_METADATA | KEY_RESPONSE);
    write_u32(frame.out, c->pending.correlation);
    write_u32(frame.out, (uint32_t)count);
    for (size_t i = 0; i < count; i++) {
        write_u16(frame.out, (uint16_t)i);
        write_stream_string(frame.out, bytes_of(nodes[i].address.host));
        write_u32(frame.out, nodes[i].address.port);
    }
    struct cursor names = cursor_over(buffer_bytes(&c->pending.names));
    write_u32(frame.out, read_u32(&names));
    for (uint32_t position = 0; cursor_has_more(&names); position++) {
        write_stream_string(frame.out, read_stream_string(&names));
        write_replicas(frame.out, read_u16(&names), position, nodes, count);
    }
    stream_send(c, frame);
    free(nodes);
    stream_end_wait(c);
}

bool stream_metadata(struct stream_connection *c, const struct stream_command *command) {
    struct buffer *names = &c->pending.names;
    struct buffer ids = {0};
    enum stream_code code = CODE_OK;
    names->len = 0;
    write_u32(names, command->names.count);
    for (struct cursor in = cursor_over(command->names.items);
         code != CODE_UNDECIDED && cursor_has_more(&in);) {
        struct bytes name = read_stream_string(&in);
        struct queue_def *stream;
        code = stream_find(c, NEED_READ_OR_WRITE, name, &stream);
        write_stream_string(names, name);
        write_u16(names, code);
        write_u64(&ids, code == CODE_OK ? stream->id : 0);
    }
    if (code != CODE_UNDECIDED) {
        stream_wait(c, command);
        c->pending.location = location_start(c->client.server, buffer_bytes(&ids),
                                             socket_tls(c->client.socket) != NULL, on_located, c);
    }
    buffer_free(&ids);
    return code != CODE_UNDECIDED;
}
