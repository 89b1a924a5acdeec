/* MESSAGE frames, from messages of any format. */
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "message/format.h"
#include "protocol/stomp/connection.h"

/* From this size on, a body is sent from where it lies in its queue's batch. */
enum { SMALLEST_UNCOPIED_BODY = 16 * 1024 };

#define PROPERTY(header, field)                                                                    \
    { {(const uint8_t *)(header), sizeof(header) - 1}, field }

const struct stomp_property stomp_properties[STOMP_PROPERTIES] = {
    PROPERTY("app-id", VIEW_APP_ID),
    PROPERTY("user-id", VIEW_USER_ID),
    PROPERTY("type", VIEW_TYPE),
    PROPERTY("timestamp", VIEW_TIMESTAMP),
    PROPERTY("amqp-message-id", VIEW_MESSAGE_ID),
    PROPERTY("expiration", VIEW_EXPIRATION),
    PROPERTY("reply-to", VIEW_REPLY_TO),
    PROPERTY("correlation-id", VIEW_CORRELATION_ID),
    PROPERTY("priority", VIEW_PRIORITY),
    PROPERTY("persistent", VIEW_DELIVERY_MODE),
    PROPERTY("content-encoding", VIEW_CONTENT_ENCODING),
    PROPERTY("content-type", VIEW_CONTENT_TYPE),
};

enum view_field stomp_field_of(struct bytes header) {
    for (size_t i = 0; i < STOMP_PROPERTIES; i++)
        if (bytes_equal(header, stomp_properties[i].header))
            return stomp_properties[i].field;
    return VIEW_FIELDS;
}

/* What the messages of one run share. */
struct rendering {
    enum stomp_version version;
    struct buffer opening; /* the command, and the subscription's header */
    struct buffer id;      /* a message-id without its delivery tag, escaped */
    struct bytes topic_exchange;
    bool has_ack_header;
    struct buffer annotations, scratch;
    struct message_view view;
};

/* A publisher's header must not pass for one that the broker vouches for or frames the body with.
 * Clients differ in which of two they believe. */
static bool is_reserved(const struct message_view *view, struct bytes name) {
    static const char *const names[] = {"subscription", "destination", "message-id",    "ack",
                                        "redelivered",  "user-id",     "content-length"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (bytes_is(name, names[i]))
            return true;
    enum view_field field = stomp_field_of(name);
    return field != VIEW_FIELDS && view_has(view, field);
}

/* Tables, arrays and fractions have no form in a header. */
static void put_user_headers(struct buffer *out, struct rendering *r) {
    struct field field;
    for (struct bytes rest = view_bytes(&r->view, VIEW_HEADERS); table_next(&rest, &field);) {
        int64_t number;
        if (is_reserved(&r->view, field.name))
            continue;
        if (field.value.type == FIELD_STRING) {
            stomp_put_header(out, r->version, field.name, field.value.data);
        } else if (field.value.type == FIELD_BOOL || field_get_int(field.value, &number)) {
            struct field_text text = field_format(field.value);
            stomp_put_header(out, r->version, field.name, bytes_of(text.text));
        }
    }
}

static void put_property(struct buffer *out, struct rendering *r, const struct stomp_property *p) {
    struct bytes value = view_bytes(&r->view, p->field);
    r->scratch.len = 0;
    if (p->field == VIEW_DELIVERY_MODE) {
        if (view_number(&r->view, p->field) == DELIVERY_MODE_PERSISTENT)
            write_bytes(out, BYTES("persistent:true\n"));
        return;
    }
    if (!view_field_is_text(p->field)) {
        stomp_put_number(&r->scratch, view_number(&r->view, p->field));
        value = buffer_bytes(&r->scratch);
    } else if (p->field == VIEW_REPLY_TO && !destination_has_prefix(value)) {
        write_bytes(&r->scratch, BYTES("/reply-queue/"));
        write_bytes(&r->scratch, value);
        value = buffer_bytes(&r->scratch);
    }
    stomp_put_header(out, r->version, p->header, value);
}

static void put_id(struct buffer *out, const struct rendering *r, struct bytes header,
                   uint64_t tag) {
    write_bytes(out, header);
    write_bytes(out, buffer_bytes(&r->id));
    stomp_put_number(out, tag);
    write_u8(out, '\n');
}

static void put_head(struct buffer *out, struct rendering *r, const struct message *message,
                     uint64_t tag, bool redelivered) {
    write_bytes(out, buffer_bytes(&r->opening));
    r->scratch.len = 0;
    destination_put(&r->scratch, message->exchange, message->routing_key, r->topic_exchange);
    write_bytes(out, BYTES("destination:"));
    stomp_put_escaped(out, r->version, buffer_bytes(&r->scratch));
    put_id(out, r, BYTES("\nmessage-id:"), tag);
    write_bytes(out, redelivered ? BYTES("redelivered:true\n") : BYTES("redelivered:false\n"));
    if (r->has_ack_header)
        put_id(out, r, BYTES("ack:"), tag);
    put_user_headers(out, r);
    for (size_t i = 0; i < STOMP_PROPERTIES; i++)
        if (view_has(&r->view, stomp_properties[i].field))
            put_property(out, r, &stomp_properties[i]);
    stomp_end_head(out, r->view.body.len);
}

static void rendering_init(struct rendering *r, const struct stomp *stomp, struct bytes tag,
                           enum ack_mode mode) {
    enum stomp_version version = stomp->reader.version;
    *r = (struct rendering){.version = version,
                            .topic_exchange = bytes_of(stomp->settings->topic_exchange),
                            .has_ack_header = mode != ACK_AUTO && version == STOMP_1_2};
    write_bytes(&r->opening, BYTES("MESSAGE\n"));
    if (bytes_starts_with(tag, BYTES("T_")))
        stomp_put_header(&r->opening, version, BYTES("subscription"),
                         bytes_skip(tag, strlen("T_")));
    stomp_put_escaped(&r->id, version, tag);
    write_bytes(&r->id, BYTES(ID_SEPARATOR));
    write_bytes(&r->id, bytes_of(stomp->session_id));
    write_bytes(&r->id, BYTES(ID_SEPARATOR));
}

static void rendering_free(struct rendering *r) {
    buffer_free(&r->opening);
    buffer_free(&r->id);
    buffer_free(&r->annotations);
    buffer_free(&r->scratch);
    view_free(&r->view);
}

void stomp_delivered(void *context, struct bytes tag, const struct delivery_run *run) {
    struct stomp *stomp = context;
    struct client *client = &stomp->client;
    struct stomp_subscription *subscription = stomp_find_subscription(stomp, tag);
    stomp_note_unacked(subscription, run);
    struct rendering r;
    rendering_init(&r, stomp, tag, subscription->mode);
    struct cursor records = cursor_over(run->records.bytes);
    for (uint32_t i = 0; i < run->count; i++) {
        struct message message;
        read_message(&records, &message);
        delivery_run_annotate(run, i, &message, &r.annotations);
        view_read(&r.view, &message_formats, &message);
        struct buffer *out = socket_output(client->socket);
        size_t start = out->len;
        put_head(out, &r, &message, run->first_tag + i, run->redelivered);
        struct bytes body = r.view.body;
        if (body.len >= SMALLEST_UNCOPIED_BODY && body.data == message.body.data &&
            client->websocket == NULL)
            socket_send_slice(client->socket, (struct slice){run->records.block, body});
        else
            write_bytes(out, body);
        stomp_end_frame(out);
        client_frame_output(client, start, stomp_websocket_kind(stomp));
    }
    rendering_free(&r);
    client_wrote(client, 0);
}
