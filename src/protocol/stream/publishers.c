/* publishers.c: gathers what a publisher has sent in one read into a chunk, and confirms that. */
#include "protocol/stream/connection.h"

#include "base/numbers.h"
#include "codec/stream/entry.h"

enum {
    MOST_IDS = 4096, /* of one chunk or confirm: a reader of the last chunk gets them all */
    LONG_RUN = 32,
    /* In a confirm, after the frame's size, key and version. */
    PUBLISHER_AT = 8,
    COUNT_AT = PUBLISHER_AT + 1,
    IDS_AT = COUNT_AT + 4,
};

static bool is_taken(const struct stream_connection *c, uint64_t stream, struct bytes reference) {
    size_t position = 0;
    for (const struct stream_publisher *other;
         reference.len > 0 && (other = id_map_next(&c->publishers, &position)) != NULL;)
        if (other->stream == stream && bytes_equal(other->reference, reference))
            return true;
    return false;
}

bool stream_declare_publisher(struct stream_connection *c, const struct stream_command *command) {
    struct queue_def *stream;
    enum stream_code code = stream_find(c, NEED_WRITE, command->stream, &stream);
    if (code != CODE_OK)
        return stream_refuse(c, command, code);
    if (command->text.len > TRACKED_NAME_BYTES || is_taken(c, stream->id, command->text) ||
        id_map_get(&c->publishers, command->id + 1U) != NULL)
        return stream_respond(c, command, CODE_PRECONDITION_FAILED);
    struct stream_publisher *publisher = memory_alloc(sizeof *publisher);
    *publisher = (struct stream_publisher){.id = command->id,
                                           .serial = ++c->last_serial,
                                           .stream = stream->id,
                                           .reference = bytes_copy(command->text)};
    id_map_put(&c->publishers, command->id + 1U, publisher);
    c->client.tally->publishers++;
    stream_watch(c);
    return stream_respond(c, command, CODE_OK);
}

void stream_publisher_free(struct stream_connection *c, struct stream_publisher *publisher) {
    if (publisher == NULL)
        return;
    assert(c->open.publisher != publisher);
    id_map_remove(&c->publishers, publisher->id + 1U);
    c->client.tally->publishers--;
    bytes_free(&publisher->reference);
    free(publisher);
}

bool stream_delete_publisher(struct stream_connection *c, const struct stream_command *command) {
    struct stream_publisher *publisher = id_map_get(&c->publishers, command->id + 1U);
    stream_respond(c, command, publisher != NULL ? CODE_OK : CODE_NO_PUBLISHER);
    stream_publisher_free(c, publisher);
    return true;
}

/* `ids` holds a u64 for each. */
static void send_errors(struct stream_connection *c, uint8_t publisher, struct bytes ids,
                        enum stream_code code) {
    for (struct cursor in = cursor_over(ids); cursor_has_more(&in);) {
        uint32_t count = (uint32_t)min_u64(in.rest.len / sizeof(uint64_t), MOST_IDS);
        struct stream_frame frame = stream_begin(c, KEY_PUBLISH_ERROR);
        write_u8(frame.out, publisher);
        write_u32(frame.out, count);
        for (; count > 0; count--) {
            write_u64(frame.out, read_u64(&in));
            stream_write_code(c, frame, code);
        }
        stream_send(c, frame);
    }
}

/* If a named publisher went on after a chunk was lost, its later ids would make the stream take a
 * retry of that chunk for a repeat. So it ends, and its client starts again from the stream's
 * sequence. */
void stream_chunk_stored(void *context, const struct chunk_receipt *receipt, bool is_stored) {
    struct stream_connection *c = context;
    struct bytes confirm = receipt->bytes.bytes;
    struct stream_publisher *publisher =
        id_map_get(&c->publishers, confirm.data[PUBLISHER_AT] + 1U);
    c->unconfirmed_chunks--;
    if (publisher == NULL || publisher->serial != receipt->publisher || c->stage != STAGE_RUNNING)
        return;
    *(is_stored ? &publisher->confirmed : &publisher->errored) += load_u32(confirm.data + COUNT_AT);
    if (is_stored) {
        socket_send(c->client.socket, confirm);
        client_wrote(&c->client, confirm.len);
        return;
    }
    send_errors(c, publisher->id, bytes_skip(confirm, IDS_AT), CODE_STREAM_NOT_AVAILABLE);
    publisher->has_lost_chunk = publisher->reference.len > 0;
}

void stream_seal_chunk(struct stream_connection *c) {
    struct open_chunk *open = &c->open;
    if (open->publisher == NULL)
        return;
    store_u32(open->confirm.data + COUNT_AT, open->ids);
    stream_frame_close(&open->confirm, 0);
    open->publisher->published += open->ids;
    c->unconfirmed_chunks++;
    session_publish_chunk(c->session,
                          catalog_queue_by_id(c->client.server->catalog, open->publisher->stream),
                          chunk_finish(&open->builder),
                          (struct chunk_receipt){buffer_take(&open->confirm),
                                                 open->publisher->serial, open->messages});
    *open = (struct open_chunk){0};
    c->is_congested = session_is_congested(c->session);
    stream_throttle(c);
}

static void open_chunk(struct stream_connection *c, struct stream_publisher *publisher,
                       size_t expected_bytes) {
    struct open_chunk *open = &c->open;
    open->publisher = publisher;
    chunk_start(&open->builder, publisher->reference, min_u64(expected_bytes, CHUNK_BYTES));
    stream_frame_open(&open->confirm, KEY_PUBLISH_CONFIRM, 1);
    write_u8(&open->confirm, publisher->id);
    write_u32(&open->confirm, 0);
}

/* Filters pass or skip whole chunks, so a long run of one value does not share its chunk. */
static bool would_mix_a_run(const struct open_chunk *open, uint64_t filter_hash) {
    return open->run >= LONG_RUN && (filter_hash != open->filter_hash || open->run < open->ids);
}

static void add(struct stream_connection *c, struct stream_publisher *publisher,
                const struct published_entry *item, size_t bytes_left) {
    struct open_chunk *open = &c->open;
    const struct stream_entry *entry = &item->entry;
    uint64_t filter_hash =
        item->has_filter_value ? chunk_hash_filter_value(item->filter_value) : NO_FILTER_VALUE;
    if (open->publisher != publisher || open->ids == MOST_IDS ||
        would_mix_a_run(open, filter_hash) ||
        !chunk_has_room(&open->builder, entry->encoded.len, entry->messages)) {
        stream_seal_chunk(c);
        open_chunk(c, publisher, entry->encoded.len + bytes_left);
    }
    bool is_repeat = open->builder.is_named && open->ids > 0 && item->id <= open->builder.last_id;
    if (!is_repeat)
        chunk_add(&open->builder, entry->encoded, entry->messages, item->id, filter_hash);
    write_u64(&open->confirm, item->id);
    open->ids++;
    open->run = filter_hash == open->filter_hash ? open->run + 1 : 1;
    open->filter_hash = filter_hash;
    open->messages += entry->messages;
    client_count_size(&c->client, entry->content.len);
}

static const char *fault_of(const struct stream_connection *c, const struct stream_entry *entry) {
    if (entry->content.len > c->client.server->options.max_message_size)
        return "it is larger than max_message_size";
    return entry->is_sub_entry ? sub_entry_fault(entry, stream_settings_of(c)->most_unpacked_bytes)
                               : NULL;
}

/* Refuses every entry from the cursor on, and returns how many that is. */
static size_t refuse_rest(struct stream_connection *c, const struct stream_command *command,
                          struct cursor *in, enum stream_code code) {
    struct buffer ids = {0};
    for (struct published_entry item;
         cursor_has_more(in) && read_published(in, command->version, &item);)
        write_u64(&ids, item.id);
    send_errors(c, command->id, buffer_bytes(&ids), code);
    size_t count = ids.len / sizeof(uint64_t);
    buffer_free(&ids);
    return count;
}

/* After a bad entry the rest of its frame is refused too, as in RabbitMQ. */
static void take_entries(struct stream_connection *c, struct stream_publisher *publisher,
                         const struct stream_command *command, struct cursor *in) {
    struct published_entry item;
    for (struct cursor before = *in;
         cursor_has_more(in) && read_published(in, command->version, &item); before = *in) {
        const char *fault = fault_of(c, &item.entry);
        if (fault == NULL) {
            add(c, publisher, &item, in->rest.len);
            continue;
        }
        client_log(&c->client, LEVEL_WARNING, "refused an entry of publisher %u: %s", publisher->id,
                   fault);
        *in = before;
        size_t count = refuse_rest(c, command, in, CODE_PRECONDITION_FAILED);
        publisher->published += count;
        publisher->errored += count;
    }
}

bool stream_publish(struct stream_connection *c, const struct stream_command *command) {
    struct stream_publisher *publisher = id_map_get(&c->publishers, command->id + 1U);
    if (publisher != NULL && publisher->has_lost_chunk) {
        stream_seal_chunk(c);
        stream_give_up(c, catalog_queue_by_id(c->client.server->catalog, publisher->stream));
        publisher = NULL;
    }
    struct cursor in = cursor_over(command->published.items);
    if (publisher == NULL)
        refuse_rest(c, command, &in, CODE_NO_PUBLISHER);
    else if (client_may_publish(&c->client))
        take_entries(c, publisher, command, &in);
    else
        return false;
    if (in.failed)
        stream_fail(c, CODE_UNKNOWN_FRAME, "an entry of a publish frame is cut short");
    return true;
}
