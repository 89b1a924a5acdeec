/* consumers.c: subscriptions, their credit and their chunks, and single active consumers. */
#include "protocol/stream/connection.h"

#include "base/checksum.h"
#include "base/numbers.h"
#include "codec/amqp091/table.h"

#include <stdio.h>

#define TAG_PREFIX "stream.subid-"

enum {
    CHUNK_MAGIC = 0x50,
    TRAILER_BYTES = 1 + 1 + 8, /* a type, the length of the name, and an id */
    UPDATE_TIMEOUT_MS = 60000, /* the rest of its group may be waiting for the answer */
    /* The Node.js client runs a consumer's handler before its subscribe returns, if the response
     * and a chunk come in one read. */
    FIRST_DELIVERY_DELAY_MS = 5,
    MOST_FILTER_VALUES = 256,
    MOST_PROPERTY_BYTES = 64 * 1024,
};

static struct stream_consumer *find(const struct stream_connection *c, uint64_t id) {
    return id_map_get(&c->consumers, id + 1);
}

static struct subscription *reader_of(const struct stream_consumer *consumer) {
    return session_find_subscription(consumer->connection->session, bytes_of(consumer->tag));
}

static struct queue_def *stream_of(const struct stream_consumer *consumer) {
    return catalog_queue_by_id(consumer->connection->client.server->catalog, consumer->stream);
}

/* One that is still starting gets no answer from the session, so its command ends here. */
void stream_consumer_free(struct stream_consumer *consumer) {
    if (consumer == NULL)
        return;
    struct stream_connection *c = consumer->connection;
    struct subscription *reader = reader_of(consumer);
    if (reader != NULL && c->pending.consumer == consumer)
        stream_answer_pending(c, CODE_STREAM_NOT_AVAILABLE);
    if (c->pending.consumer == consumer)
        c->pending.consumer = NULL;
    if (reader != NULL)
        reader_stop(reader);
    seat_leave(&consumer->seat);
    timer_stop(c->client.server->loop, &consumer->update_deadline);
    timer_stop(c->client.server->loop, &consumer->first_delivery);
    id_map_remove(&c->consumers, consumer->id + 1U);
    buffer_free(&consumer->properties);
    buffer_free(&consumer->filter);
    free(consumer);
}

static void grant(const struct stream_consumer *consumer) {
    struct subscription *reader = reader_of(consumer);
    if (reader != NULL)
        reader_grant(reader, consumer->is_reading ? (uint32_t)consumer->credits : 0,
                     !consumer->is_grouped || consumer->seat.is_active);
}

/* The command waits until stream_reader_started. */
static void start_reader(struct stream_consumer *consumer, const struct stream_command *command,
                         struct offset_spec spec) {
    static const enum stream_start starts[] = {[OFFSET_FIRST] = STREAM_FIRST,
                                               [OFFSET_LAST] = STREAM_LAST,
                                               [OFFSET_NEXT] = STREAM_NEXT,
                                               [OFFSET_AT] = STREAM_OFFSET,
                                               [OFFSET_TIME] = STREAM_TIME};
    struct stream_connection *c = consumer->connection;
    struct chunk_reading reading = {
        starts[spec.type],
        (int64_t)(spec.type == OFFSET_AT ? min_u64(spec.value, INT64_MAX) : spec.value)};
    stream_wait(c, command);
    c->pending.consumer = consumer;
    struct error err;
    if (!session_consume(c->session, stream_of(consumer),
                         &(struct consume){.tag = bytes_of(consumer->tag),
                                           .no_ack = true,
                                           .arguments = buffer_bytes(&consumer->filter),
                                           .chunks = &reading},
                         &err))
        stream_reader_started(c, &(struct session_answer){.error = &err});
}

static void begin_reading(struct timer *timer) {
    struct stream_consumer *consumer = container_of(timer, struct stream_consumer, first_delivery);
    consumer->is_reading = true;
    grant(consumer);
}

void stream_reader_started(void *context, const struct session_answer *answer) {
    struct stream_connection *c = context;
    struct stream_consumer *consumer = c->pending.consumer;
    bool is_new = c->pending.key == KEY_SUBSCRIBE;
    if (consumer == NULL || answer->error != NULL) {
        stream_answer_pending(c, consumer == NULL ? CODE_NO_STREAM : CODE_STREAM_NOT_AVAILABLE);
        if (consumer != NULL && !is_new)
            stream_give_up(c, stream_of(consumer));
        else
            stream_consumer_free(consumer);
        return;
    }
    if (is_new && consumer->is_grouped &&
        !seat_join(c->client.server->broker, stream_of(consumer), &consumer->seat)) {
        client_log(&c->client, LEVEL_WARNING,
                   "refused a subscription: the stream has %d single active consumers on this node",
                   SEATS_MAX);
        stream_answer_pending(c, CODE_PRECONDITION_FAILED);
        stream_consumer_free(consumer);
        return;
    }
    stream_answer_pending(c, CODE_OK);
    consumer->is_reading = consumer->seat.is_active && consumer->update_correlation == 0;
    grant(consumer);
    consumer->first_delivery.run = begin_reading;
    if (!consumer->is_grouped)
        timer_start(c->client.server->loop, &consumer->first_delivery, FIRST_DELIVERY_DELAY_MS);
}

static void update_overdue(struct timer *timer) {
    const struct stream_consumer *consumer =
        container_of(timer, struct stream_consumer, update_deadline);
    stream_fail(consumer->connection, CODE_PRECONDITION_FAILED,
                "subscription %u has not answered consumer_update within %d s", consumer->id,
                UPDATE_TIMEOUT_MS / 1000);
}

static void turn_changed(struct seat *seat) {
    struct stream_consumer *consumer = container_of(seat, struct stream_consumer, seat);
    struct stream_connection *c = consumer->connection;
    consumer->is_reading = false;
    grant(consumer);
    if (c->stage != STAGE_RUNNING)
        return;
    consumer->update_correlation = ++c->last_correlation;
    consumer->update_deadline.run = update_overdue;
    timer_start(c->client.server->loop, &consumer->update_deadline, UPDATE_TIMEOUT_MS);
    struct stream_frame frame = stream_begin(c, KEY_CONSUMER_UPDATE);
    write_u32(frame.out, consumer->update_correlation);
    write_u8(frame.out, consumer->id);
    write_u8(frame.out, seat->is_active);
    stream_send(c, frame);
}

/* The answer to an update that a later one has overtaken is ignored. */
bool stream_consumer_updated(struct stream_connection *c, const struct stream_command *command) {
    size_t position = 0;
    struct stream_consumer *consumer;
    while ((consumer = id_map_next(&c->consumers, &position)) != NULL &&
           consumer->update_correlation != command->correlation)
        continue;
    if (consumer == NULL || command->correlation == 0)
        return true;
    consumer->update_correlation = 0;
    timer_stop(c->client.server->loop, &consumer->update_deadline);
    if (consumer->seat.is_active) {
        reader_stop(reader_of(consumer));
        start_reader(consumer, command,
                     command->offset.type != OFFSET_NONE ? command->offset : consumer->start);
    } else {
        seat_step_down(&consumer->seat);
    }
    return true;
}

static bool read_filter(struct stream_consumer *consumer) {
    struct bytes properties = buffer_bytes(&consumer->properties);
    struct buffer *out = &consumer->filter;
    size_t count = 0;
    size_t opened = table_open(out, "x-stream-filter", FIELD_ARRAY);
    struct field field;
    for (struct bytes rest = properties; table_next(&rest, &field);) {
        if (bytes_starts_with(field.name, BYTES("filter."))) {
            table_put(out, NULL, field.value);
            count++;
        }
    }
    table_close(out, opened);
    table_put_bool(out, "x-stream-match-unfiltered",
                   bytes_is(table_find(properties, "match-unfiltered").data, "true"));
    if (count == 0)
        buffer_free(out);
    return count <= MOST_FILTER_VALUES;
}

/* NULL, or what is wrong with its properties. */
static const char *read_properties(struct stream_consumer *consumer,
                                   const struct queue_def *stream) {
    struct bytes properties = buffer_bytes(&consumer->properties);
    struct bytes name = table_find(properties, "name").data;
    if (properties.len > MOST_PROPERTY_BYTES || !read_filter(consumer))
        return "it has over 64 KiB of properties, or over 256 filter values";
    if (name.len > TRACKED_NAME_BYTES)
        return "its name has over 255 bytes";
    consumer->is_grouped = bytes_is(table_find(properties, "single-active-consumer").data, "true");
    if (!consumer->is_grouped)
        return NULL;
    consumer->seat =
        (struct seat){.is = {.group = name,
                             .partition = NO_PARTITION,
                             .subscription_id = consumer->id,
                             .connection_name = consumer->connection->client.named.name},
                      .changed = turn_changed};
    struct field_value super = table_find(properties, "super-stream");
    const struct exchange *exchange = vhost_find_exchange(stream->vhost, super.data);
    if (super.type != FIELD_ABSENT && exchange != NULL)
        super_stream_place(exchange, stream, &consumer->seat.is.partition);
    return name.len > 0 ? NULL : "a single active consumer must have a name";
}

bool stream_subscribe(struct stream_connection *c, const struct stream_command *command) {
    struct queue_def *stream;
    enum stream_code code = stream_find(c, NEED_READ, command->stream, &stream);
    if (code != CODE_OK)
        return stream_refuse(c, command, code);
    if (find(c, command->id) != NULL)
        return stream_respond(c, command, CODE_SUBSCRIPTION_EXISTS);
    struct stream_consumer *consumer = memory_alloc(sizeof *consumer);
    *consumer = (struct stream_consumer){.connection = c,
                                         .id = command->id,
                                         .stream = stream->id,
                                         .start = command->offset,
                                         .credits = command->credit};
    snprintf(consumer->tag, sizeof consumer->tag, TAG_PREFIX "%u", consumer->id);
    id_map_put(&c->consumers, command->id + 1U, consumer);
    stream_pairs_to_table(command->pairs, &consumer->properties);
    const char *fault = read_properties(consumer, stream);
    if (fault != NULL) {
        client_log(&c->client, LEVEL_WARNING, "refused subscription %u: %s", consumer->id, fault);
        stream_consumer_free(consumer);
        return stream_respond(c, command, CODE_PRECONDITION_FAILED);
    }
    stream_watch(c);
    start_reader(consumer, command, consumer->start);
    return true;
}

bool stream_unsubscribe(struct stream_connection *c, const struct stream_command *command) {
    struct stream_consumer *consumer = find(c, command->id);
    stream_respond(c, command, consumer != NULL ? CODE_OK : CODE_NO_SUBSCRIPTION);
    stream_consumer_free(consumer);
    return true;
}

bool stream_credit(struct stream_connection *c, const struct stream_command *command) {
    struct stream_consumer *consumer = find(c, command->id);
    if (consumer != NULL) {
        consumer->credits = min_u64(consumer->credits + command->credit, UINT32_MAX);
        grant(consumer);
        return true;
    }
    struct stream_frame frame = stream_begin(c, KEY_CREDIT | KEY_RESPONSE);
    stream_write_code(c, frame, CODE_NO_SUBSCRIPTION);
    write_u8(frame.out, command->id);
    stream_send(c, frame);
    return true;
}

static void send_chunk(const struct stream_consumer *consumer,
                       const struct chunk_delivery *delivery, const struct chunk *chunk,
                       struct block *block) {
    struct stream_connection *c = consumer->connection;
    struct buffer *out = socket_output(c->client.socket);
    size_t opened = stream_frame_open(out, KEY_DELIVER, c->deliver_version);
    write_u8(out, consumer->id);
    if (c->deliver_version >= 2)
        write_u64(out, delivery->last_committed);
    write_u8(out, CHUNK_MAGIC);
    write_u8(out, 0); /* it holds messages */
    write_u16(out, (uint16_t)chunk->entry_count);
    write_u32(out, delivery->messages);
    write_u64(out, delivery->timestamp_ms);
    write_u64(out, 1); /* the epoch */
    write_u64(out, delivery->first_offset);
    write_u32(out, chunk->crc);
    write_u32(out, (uint32_t)chunk->entries.len);
    /* As in RabbitMQ, the size of a trailer that is not sent: a named publisher's sequence. */
    write_u32(out, chunk->publisher.len > 0 ? TRAILER_BYTES + (uint32_t)chunk->publisher.len : 0);
    write_u32(out, 0); /* the size of a filter, and padding */
    store_u32(out->data + opened, (uint32_t)(out->len - opened - 4 + chunk->entries.len));
    socket_send_slice(c->client.socket, (struct slice){block, chunk->entries});
    client_wrote(&c->client, 0);
}

void stream_chunk_delivered(void *context, struct bytes tag,
                            const struct chunk_delivery *delivery) {
    struct stream_connection *c = context;
    uint64_t id = 0;
    bytes_to_u64(bytes_skip(tag, strlen(TAG_PREFIX)), &id);
    struct stream_consumer *consumer = find(c, id);
    if (!consumer->is_reading || consumer->credits == 0 || c->stage != STAGE_RUNNING)
        return;
    consumer->credits--;
    consumer->consumed += delivery->messages;
    consumer->last_offset = delivery->first_offset + delivery->messages - 1;
    struct chunk chunk;
    struct cursor in = cursor_over(delivery->body.bytes);
    if (delivery->holds_records) {
        struct buffer converted = {0};
        records_to_entries(delivery->body.bytes, &converted);
        struct slice entries = buffer_take(&converted);
        chunk = (struct chunk){.entry_count = delivery->messages,
                               .crc = checksum_zlib(entries.bytes),
                               .entries = entries.bytes};
        send_chunk(consumer, delivery, &chunk, entries.block);
        slice_release(&entries);
    } else if (read_chunk(&in, &chunk)) {
        send_chunk(consumer, delivery, &chunk, delivery->body.block);
    }
}
