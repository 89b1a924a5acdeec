/* A client of AMQP 0-9-1. Messages go over one channel and declarations over another, since a
 * failed declaration closes its channel. */
#include "base/numbers.h"
#include "bridge/remote.h"
#include "codec/amqp091/frame.h"
#include "codec/amqp091/table.h"
#include "message/admission.h"
#include "message/format.h"

#include <inttypes.h>

enum { DATA_CHANNEL = 1, COMMAND_CHANNEL = 2, SMALLEST_FRAME_MAX = 4096 };

struct client091 {
    struct remote remote;
    uint32_t frame_max;
    bool has_greeting, has_command_channel, is_asking;
    struct buffer deferred; /* a request that waits for the command channel to open */
    struct bytes consumer_tag;
    bool may_deliver, has_delivered;
    struct conversion conversion;
    struct buffer headers, properties;

    /* The delivery that is arriving. */
    enum frame_type expected;
    struct parcel parcel;
    uint8_t exchange[UINT8_MAX], routing_key[UINT8_MAX];
    size_t exchange_len, routing_key_len;
    uint8_t *body_at;
    uint64_t body_left;
};

static void put(struct client091 *client, uint16_t channel, const struct method *method) {
    method_put(socket_output(client->remote.socket), channel, method);
}

static void put_client_properties(struct buffer *out, const char *name) {
    table_put_text(out, "product", "Coney");
    table_put_text(out, "version", CONEY_VERSION);
    table_put_text(out, "connection_name", name);
    size_t opened = table_open(out, "capabilities", FIELD_TABLE);
    table_put_bool(out, "authentication_failure_close", true);
    table_put_bool(out, "basic.nack", true);
    table_put_bool(out, "connection.blocked", true);
    table_put_bool(out, "consumer_cancel_notify", true);
    table_put_bool(out, "publisher_confirms", true);
    table_close(out, opened);
}

static void log_in(struct client091 *client, const struct method *start) {
    struct end *end = &client->remote.end;
    bool is_external = uri_option_is(end->options.uri, URI_AUTH_MECHANISM, "external");
    struct buffer properties = {0}, response = {0};
    bytes_free(&end->cluster_name);
    end->cluster_name = bytes_copy(table_find(start->peer_properties, "cluster_name").data);
    put_client_properties(&properties, end->options.name);
    if (!is_external)
        remote_put_plain_login(&client->remote, &response);
    put(client, 0,
        &(struct method){METHOD_CONNECTION_START_OK, .peer_properties = buffer_bytes(&properties),
                         .mechanism = bytes_of(is_external ? "EXTERNAL" : "PLAIN"),
                         .response = buffer_bytes(&response), .locale = BYTES("en_US")});
    buffer_free(&properties);
    buffer_free(&response);
}

static void tune(struct client091 *client, const struct method *offer) {
    struct remote *remote = &client->remote;
    const struct uri *uri = remote->end.options.uri;
    uint64_t heartbeat_s = uri_number(uri, URI_HEARTBEAT, REMOTE_HEARTBEAT_S);
    uint64_t wanted = uri_number(uri, URI_FRAME_MAX, 0);
    uint64_t frame_max = min_u64(wanted != 0 ? wanted : REMOTE_FRAME_MAX,
                                 offer->frame_max != 0 ? offer->frame_max : UINT32_MAX);
    client->frame_max = (uint32_t)max_u64(frame_max, SMALLEST_FRAME_MAX);
    remote->heartbeat = BYTES("\x08\0\0\0\0\0\0\xCE");
    remote->beat_every_ms = heartbeat_s * 1000 / 2;
    remote->silence_limit_ms = heartbeat_s * 1000 * 2;
    put(client, 0,
        &(struct method){METHOD_CONNECTION_TUNE_OK, .channel_max = COMMAND_CHANNEL,
                         .frame_max = client->frame_max, .heartbeat = (uint16_t)heartbeat_s});
    put(client, 0, &(struct method){METHOD_CONNECTION_OPEN, .virtual_host = uri_vhost(uri)});
}

static struct error error_of(const struct method *close) {
    struct error err;
    error_set(&err, REPLY_PLAIN, "%.*s", BYTES_ARG(close->reply_text));
    err.code = (enum reply_code)close->reply_code;
    return err;
}

static void answer(struct client091 *client, const struct method *reply, const struct error *err) {
    const struct end_options *options = &client->remote.end.options;
    bool was_asking = client->is_asking;
    client->is_asking = false;
    if (was_asking)
        options->events->answered(options->context, reply, err);
}

static void on_connection_method(struct client091 *client, const struct method *method) {
    struct end *end = &client->remote.end;
    struct error err = error_of(method);
    switch (method->id) {
    case METHOD_CONNECTION_START:
        log_in(client, method);
        break;
    case METHOD_CONNECTION_TUNE:
        tune(client, method);
        break;
    case METHOD_CONNECTION_OPEN_OK:
        put(client, DATA_CHANNEL, &(struct method){.id = METHOD_CHANNEL_OPEN});
        break;
    case METHOD_CONNECTION_BLOCKED:
        end->blocked = "the destination has a memory or disk alarm";
        break;
    case METHOD_CONNECTION_UNBLOCKED:
        end->blocked = NULL;
        end->options.events->writable(end->options.context);
        break;
    case METHOD_CONNECTION_CLOSE:
        put(client, 0, &(struct method){.id = METHOD_CONNECTION_CLOSE_OK});
        end_finish(end, &err);
        break;
    case METHOD_CONNECTION_CLOSE_OK:
        end_finish(end, NULL);
        break;
    default:
        remote_fail(&client->remote, "it sent an unexpected %s", method_name(method->id));
    }
}

static void on_command_method(struct client091 *client, const struct method *method) {
    if (method->id == METHOD_CHANNEL_OPEN_OK) {
        client->has_command_channel = true;
        socket_send(client->remote.socket, buffer_bytes(&client->deferred));
        buffer_free(&client->deferred);
    } else if (method->id == METHOD_CHANNEL_CLOSE) {
        struct error err = error_of(method);
        put(client, COMMAND_CHANNEL, &(struct method){.id = METHOD_CHANNEL_CLOSE_OK});
        client->has_command_channel = false;
        answer(client, NULL, &err);
    } else {
        answer(client, method, NULL);
    }
}

static void close_connection(struct client091 *client) {
    put(client, 0,
        &(struct method){METHOD_CONNECTION_CLOSE, .reply_code = REPLY_SUCCESS,
                         .reply_text = BYTES("Goodbye")});
}

static void on_data_method(struct client091 *client, const struct method *method) {
    struct end *end = &client->remote.end;
    struct error err;
    switch (method->id) {
    case METHOD_BASIC_ACK:
    case METHOD_BASIC_NACK:
        end->options.events->confirmed(end->options.context,
                                       method->multiple ? 0 : method->delivery_tag,
                                       method->delivery_tag, method->id == METHOD_BASIC_ACK);
        break;
    case METHOD_CHANNEL_OPEN_OK:
        end_opened(end);
        break;
    case METHOD_CHANNEL_CLOSE:
        err = error_of(method);
        close_connection(client);
        end_finish(end, &err);
        break;
    case METHOD_CHANNEL_CLOSE_OK:
        close_connection(client);
        break;
    case METHOD_BASIC_RETURN: /* it comes before the confirm, which is never read */
        close_connection(client);
        remote_fail(&client->remote, "it has no queue '%.*s'", BYTES_ARG(method->routing_key));
        break;
    case METHOD_BASIC_CANCEL:
        close_connection(client);
        remote_fail(&client->remote,
                    "it cancelled the consumer: the queue was deleted or is unavailable");
        break;
    case METHOD_BASIC_CONSUME_OK:
        bytes_free(&client->consumer_tag);
        client->consumer_tag = bytes_copy(method->consumer_tag);
        answer(client, method, NULL);
        break;
    case METHOD_BASIC_CANCEL_OK:
        bytes_free(&client->consumer_tag);
        answer(client, method, NULL);
        break;
    case METHOD_BASIC_QOS_OK:
    case METHOD_CONFIRM_SELECT_OK:
        answer(client, method, NULL);
        break;
    default:
        remote_fail(&client->remote, "it sent an unexpected %s", method_name(method->id));
    }
}

static void begin_delivery(struct client091 *client, const struct basic_deliver *deliver) {
    client->parcel =
        (struct parcel){.tag = deliver->delivery_tag, .redelivered = deliver->redelivered};
    client->exchange_len = deliver->exchange.len;
    client->routing_key_len = deliver->routing_key.len;
    bytes_put(client->exchange, deliver->exchange);
    bytes_put(client->routing_key, deliver->routing_key);
    client->expected = FRAME_HEADER;
    client->has_delivered = true;
}

static void on_method(struct client091 *client, const struct frame *frame) {
    struct basic_deliver deliver;
    struct method method;
    struct error err;
    if (frame->channel == DATA_CHANNEL && client->may_deliver &&
        method_decode_deliver(frame->payload, &deliver))
        begin_delivery(client, &deliver);
    else if (!method_decode(frame->payload, &method, &err))
        end_finish(&client->remote.end, &err);
    else if (frame->channel == 0)
        on_connection_method(client, &method);
    else if (frame->channel == DATA_CHANNEL)
        on_data_method(client, &method);
    else
        on_command_method(client, &method);
}

static bool take_header(struct client091 *client, struct bytes payload) {
    struct content_header header;
    if (!content_header_decode(payload, &header))
        return remote_fail(&client->remote, "it sent a malformed content header");
    if (header.body_size > REMOTE_MESSAGE_MAX)
        return remote_fail(&client->remote, "it sent a message of %" PRIu64 " bytes, over 512 MiB",
                           header.body_size);
    struct message message = {.exchange = {client->exchange, client->exchange_len},
                              .routing_key = {client->routing_key, client->routing_key_len},
                              .properties = header.properties,
                              .body.len = header.body_size};
    struct properties properties;
    struct error err;
    client->properties.len = 0;
    if (!properties_admit(header.properties, &properties, &err) ||
        !message_admit(&message, &properties, (struct bytes){0}, &client->properties, &err))
        return end_finish(&client->remote.end, &err);
    size_t size = message_record_size(&message);
    struct block *block = block_new(size);
    client->parcel.record = (struct slice){block, {block->data, size}};
    client->body_at = message_store_prefix(block->data, &message);
    client->body_left = header.body_size;
    client->expected = FRAME_BODY;
    return true;
}

static bool take_body(struct client091 *client, struct bytes payload) {
    if (payload.len > client->body_left)
        return remote_fail(&client->remote, "it sent a body that is longer than it had said");
    client->body_at = bytes_put(client->body_at, payload);
    client->body_left -= payload.len;
    return true;
}

static void on_frame(struct client091 *client, const struct frame *frame) {
    const struct end_options *options = &client->remote.end.options;
    if (frame->type == FRAME_HEARTBEAT)
        return;
    if (frame->type != (frame->channel == DATA_CHANNEL ? client->expected : FRAME_METHOD)) {
        remote_fail(&client->remote, "it sent an unexpected frame of type %u", frame->type);
    } else if (frame->type == FRAME_METHOD) {
        on_method(client, frame);
    } else if ((frame->type == FRAME_HEADER ? take_header : take_body)(client, frame->payload) &&
               client->body_left == 0) {
        struct parcel parcel = client->parcel;
        client->parcel.record = (struct slice){0};
        client->expected = FRAME_METHOD;
        options->events->delivered(options->context, &parcel);
    }
}

static size_t receive(struct remote *remote, struct bytes input) {
    struct client091 *client = (struct client091 *)remote;
    struct bytes rest = input;
    while (!remote->end.is_closed) {
        /* A content header cannot be split, so a broker may send one that exceeds frame_max. */
        struct frame frame;
        enum frame_status status =
            frame_next(&rest, max_u64(client->frame_max, 8 * (uint64_t)REMOTE_FRAME_MAX), &frame);
        if (status == FRAME_INCOMPLETE)
            break;
        if (status == FRAME_COMPLETE)
            on_frame(client, &frame);
        else
            remote_fail(remote, client->has_greeting
                                    ? "it sent a malformed frame"
                                    : "it does not speak AMQP 0-9-1 on this port, or expects TLS");
        client->has_greeting = true;
    }
    return input.len - rest.len;
}

static struct end *open_client(const struct end_options *options) {
    struct client091 *client = memory_zalloc(sizeof *client);
    client->remote.received = receive;
    client->expected = FRAME_METHOD;
    client->frame_max = SMALLEST_FRAME_MAX;
    remote_start(&client->remote, &amqp091_end, options, BYTES(PROTOCOL_HEADER));
    return &client->remote.end;
}

static void request(struct end *end, const struct method *method) {
    struct client091 *client = (struct client091 *)end;
    client->is_asking = true;
    client->may_deliver |= method->id == METHOD_BASIC_CONSUME;
    if (method->id == METHOD_BASIC_CANCEL) {
        put(client, DATA_CHANNEL,
            &(struct method){METHOD_BASIC_CANCEL, .consumer_tag = client->consumer_tag});
    } else if (method->id >> 16 == CLASS_BASIC || method->id == METHOD_CONFIRM_SELECT) {
        put(client, DATA_CHANNEL, method);
    } else if (client->has_command_channel) {
        put(client, COMMAND_CHANNEL, method);
    } else {
        put(client, COMMAND_CHANNEL, &(struct method){.id = METHOD_CHANNEL_OPEN});
        method_put(&client->deferred, COMMAND_CHANNEL, method);
    }
}

/* The default exchange would also give the message to the queues that its CC header names. */
static void rename_cc(struct client091 *client, struct message *message) {
    struct properties properties;
    if (table_find(properties_headers(message->properties), "CC").type == FIELD_ABSENT ||
        !properties_scan(message->properties, &properties))
        return;
    client->headers.len = client->properties.len = 0;
    for (struct field field; table_next(&properties.headers, &field);) {
        if (bytes_is(field.name, "CC"))
            table_put(&client->headers, "x-original-cc", field.value);
        else
            write_bytes(&client->headers, field.encoded);
    }
    properties.headers = buffer_bytes(&client->headers);
    properties_put(&client->properties, &properties);
    message->properties = buffer_bytes(&client->properties);
}

static bool publish(struct end *end, struct message *message, struct bytes queue) {
    struct client091 *client = (struct client091 *)end;
    if (end->blocked != NULL || !remote_has_room(&client->remote))
        return false;
    if (message_needs_conversion(message, FORMAT_AMQP091))
        message_convert(message, &message_formats, FORMAT_AMQP091, &client->conversion);
    bool is_to_queue = queue.len > 0;
    if (is_to_queue)
        rename_cc(client, message);
    struct buffer *out = socket_output(client->remote.socket);
    method_put(out, DATA_CHANNEL,
               &(struct method){METHOD_BASIC_PUBLISH,
                                .exchange = is_to_queue ? BYTES("") : message->exchange,
                                .routing_key = is_to_queue ? queue : message->routing_key,
                                .mandatory = is_to_queue});
    content_put(out, DATA_CHANNEL, client->frame_max, message->properties, message->body);
    return true;
}

static void acknowledge(struct end *end, uint64_t tag) {
    method_put_ack(socket_output(((struct remote *)end)->socket), DATA_CHANNEL,
                   (struct basic_ack){tag, true});
}

/* A nack does not count against a quorum queue's delivery limit, as closing the channel would. The
 * channel's close-ok shows that the broker has read the acknowledgements. */
static void close_client(struct end *end) {
    struct client091 *client = (struct client091 *)end;
    client->remote.is_closing = true;
    client->is_asking = false;
    remote_set_room(end, true);
    if (client->consumer_tag.len > 0)
        put(client, DATA_CHANNEL,
            &(struct method){METHOD_BASIC_CANCEL, .consumer_tag = client->consumer_tag});
    if (client->has_delivered)
        put(client, DATA_CHANNEL,
            &(struct method){METHOD_BASIC_NACK, .multiple = true, .requeue = true});
    put(client, DATA_CHANNEL, &(struct method){METHOD_CHANNEL_CLOSE, .reply_code = REPLY_SUCCESS});
}

static void free_client(struct end *end) {
    struct client091 *client = (struct client091 *)end;
    remote_free(&client->remote);
    slice_release(&client->parcel.record);
    conversion_free(&client->conversion);
    buffer_free(&client->deferred);
    buffer_free(&client->headers);
    buffer_free(&client->properties);
    bytes_free(&client->consumer_tag);
    free(client);
}

const struct end_type amqp091_end = {open_client,     request,      publish,      acknowledge,
                                     remote_set_room, remote_check, close_client, free_client};
