/* A connection's sessions and links, under the names of RabbitMQ's HTTP API. */
#include "codec/amqp10/fields.h"
#include "protocol/amqp10/session.h"

static void put_text_or_null(struct buffer *out, const char *name, struct bytes text) {
    table_put(out, name, (struct field_value){text.data != NULL ? FIELD_STRING : FIELD_VOID, text});
}

static void put_filter_value(struct buffer *out, struct amqp10_value value) {
    value.descriptor = (struct bytes){0};
    if (value.type != AMQP10_MAP) {
        amqp10_to_field(out, BYTES("value"), &value);
        return;
    }
    size_t array = table_open(out, "value", FIELD_ARRAY);
    struct amqp10_value key, wanted;
    for (struct amqp10_items items = amqp10_items_of(&value);
         amqp10_next_pair(&items, &key, &wanted);) {
        size_t pair = table_open(out, NULL, FIELD_TABLE);
        amqp10_to_field(out, BYTES("key"), &key);
        amqp10_to_field(out, BYTES("value"), &wanted);
        table_close(out, pair);
    }
    table_close(out, array);
}

static void put_filters(struct buffer *out, struct bytes filters) {
    size_t array = table_open(out, "filter", FIELD_ARRAY);
    struct amqp10_value set = amqp10_decode(filters), name, filter;
    for (struct amqp10_items items = amqp10_items_of(&set);
         amqp10_next_pair(&items, &name, &filter);) {
        struct amqp10_value descriptor = amqp10_decode(filter.descriptor);
        size_t table = table_open(out, NULL, FIELD_TABLE);
        table_put_string(out, "name", name.data);
        amqp10_to_field(out, BYTES("descriptor"), &descriptor);
        put_filter_value(out, filter);
        table_close(out, table);
    }
    table_close(out, array);
}

static void put_consuming(struct buffer *out, const struct link *link) {
    const struct consuming *consuming = &link->consuming;
    put_text_or_null(out, "source_address", link->address);
    table_put_string(out, "queue_name", link->resource);
    table_put_bool(out, "send_settled", link->mode == SENDER_SETTLED);
    if (consuming->max_message_size == 0 || consuming->max_message_size > INT64_MAX)
        table_put_text(out, "max_message_size", "unlimited");
    else
        table_put_i64(out, "max_message_size", (int64_t)consuming->max_message_size);
    put_filters(out, consuming->filters);
    table_put_bool(out, "consumer_timeout", consuming->ever_timed_out);
}

static void put_publishing(struct buffer *out, const struct link *link) {
    static const char *const modes[] = {"unsettled", "settled", "mixed"};
    const struct client_options *options = &client_of_session(link->session)->server->options;
    table_put_text(out, "snd_settle_mode", modes[link->mode]);
    put_text_or_null(out, "target_address", link->address);
    table_put_i64(out, "max_message_size", (int64_t)options->max_message_size);
    table_put_i64(out, "unconfirmed_messages", link->publishing.unconfirmed);
}

/* Returns how many deliveries they have unsettled. */
static int64_t put_links(struct buffer *out, const char *name, const struct amqp_session *session,
                         bool are_consuming) {
    int64_t unsettled = 0;
    size_t array = table_open(out, name, FIELD_ARRAY);
    for (size_t i = 0; i < session->link_slots; i++) {
        const struct link *link = session->links[i];
        if (link == NULL || link->node == NODE_NONE || link->is_consuming != are_consuming)
            continue;
        size_t table = table_open(out, NULL, FIELD_TABLE);
        table_put_i64(out, "handle", link->handle);
        table_put_string(out, "link_name", link->name);
        (are_consuming ? put_consuming : put_publishing)(out, link);
        table_put_i64(out, "delivery_count", link->delivery_count);
        table_put_i64(out, "credit", link->credit);
        table_close(out, table);
        unsettled += are_consuming ? link->consuming.unsettled : 0;
    }
    table_close(out, array);
    return unsettled;
}

void report_sessions(const struct client *client, struct buffer *array) {
    const struct container *container = container_of_client(client);
    for (size_t i = 0; i < container->session_slots; i++) {
        const struct amqp_session *session = container->sessions[i];
        if (session == NULL || session->broker == NULL)
            continue;
        size_t table = table_open(array, NULL, FIELD_TABLE);
        table_put_i64(array, "channel_number", session->channel);
        table_put_i64(array, "handle_max", session->handle_max);
        table_put_i64(array, "next_incoming_id", session->next_incoming_id);
        table_put_i64(array, "incoming_window",
                      container->is_alarmed ? 0 : session->incoming_window);
        table_put_i64(array, "next_outgoing_id", session->next_outgoing_id);
        table_put_i64(array, "remote_incoming_window", session->remote_incoming_window);
        table_put_i64(array, "remote_outgoing_window", session->remote_outgoing_window);
        put_links(array, "incoming_links", session, false);
        int64_t unsettled = put_links(array, "outgoing_links", session, true);
        table_put_i64(array, "outgoing_unsettled_deliveries", unsettled);
        table_close(array, table);
    }
}
