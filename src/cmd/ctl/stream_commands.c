#include "base/quantity.h"
#include "cmd/ctl/listing.h"

#include <string.h>

static bool run_list_connections(struct call *call) {
    if (!call_request(call, call->command->request, NULL))
        return false;
    json_t *connections = json_incref(call_value(call, "reply")), *connection, *consumer;
    call_set(call, "connections", connections);
    if (!call_request(call, "GET /api/stream/consumers", NULL))
        return false;
    json_t *counts = json_object();
    size_t i;
    json_array_foreach(call_value(call, "reply"), i, consumer) {
        const char *name = value_text(consumer, "connection_details.name");
        json_object_set_new(counts, name,
                            json_integer(json_integer_value(json_object_get(counts, name)) + 1));
    }
    json_array_foreach(connections, i, connection) {
        json_int_t count =
            json_integer_value(json_object_get(counts, value_text(connection, "name")));
        json_object_set_new(connection, "subscriptions", json_integer(count));
    }
    json_decref(counts);
    return listing_print(call, connections);
}

static void add_tracking(json_t *rows, json_t *reply, const char *member, const char *type) {
    const char *name;
    json_t *value;
    json_t *lags = strcmp(type, "offset") == 0 ? json_object_get(reply, "offset_lags") : NULL;
    json_object_foreach(json_object_get(reply, member), name, value) {
        json_array_append_new(rows, json_pack("{ss ss sO sO*}", "type", type, "name", name,
                                              "tracking_value", value, "offset_lag",
                                              json_object_get(lags, name)));
    }
}

static bool run_list_tracking(struct call *call) {
    if (call_flag(call, "all") + call_flag(call, "offset") + call_flag(call, "writer") > 1)
        return call_fail(call, EX_USAGE, "give only one of --all, --offset and --writer");
    if (!call_request(call, call->command->request, NULL))
        return false;
    json_t *rows = json_array();
    call_set(call, "rows", rows);
    if (!call_flag(call, "writer"))
        add_tracking(rows, call_value(call, "reply"), "offsets", "offset");
    if (!call_flag(call, "offset"))
        add_tracking(rows, call_value(call, "reply"), "writers", "writer");
    return listing_print(call, rows);
}

static bool run_on_reference(struct call *call) {
    if (call_value(call, "stream") == NULL || call_value(call, "reference") == NULL)
        return call_fail(call, EX_USAGE, "%s needs --stream and --reference", call->command->name);
    return call_perform(call);
}

static bool convert_size(struct call *call, const char *name) {
    uint64_t size;
    if (call_value(call, name) == NULL)
        return true;
    if (!quantity_parse_bytes(bytes_of(call_text(call, name)), &size) || size > INT64_MAX)
        return call_fail(call, EX_USAGE, "--%s takes a size, such as 500mb or 20gb", name);
    call_set(call, name, json_integer((json_int_t)size));
    return true;
}

/* RabbitMQ's command takes an ISO 8601 duration, and a stream a number with one unit. */
static bool convert_age(struct call *call) {
    static const struct {
        char letter;
        bool is_time;
        unsigned seconds;
    } units[] = {{'Y', false, 365 * 86400}, {'M', false, 30 * 86400}, {'D', false, 86400},
                 {'H', true, 3600},         {'M', true, 60},          {'S', true, 1}};
    const char *text = call_text(call, "max-age");
    if (*text++ != 'P')
        return true;
    json_int_t seconds = 0;
    bool is_time = false;
    for (size_t i = 0; i < ARRAY_LEN(units); i++) {
        if (*text == 'T' && units[i].is_time && !is_time) {
            is_time = true;
            text++;
        }
        size_t digits = strspn(text, "0123456789");
        if (units[i].is_time != is_time || digits == 0 || digits > 9 ||
            text[digits] != units[i].letter)
            continue;
        seconds += strtoll(text, NULL, 10) * units[i].seconds;
        text += digits + 1;
    }
    if (*text != '\0' || seconds == 0)
        return call_fail(call, EX_USAGE, "--max-age takes a duration, such as P7D or PT10M30S");
    call_set(call, "max-age", json_sprintf("%" JSON_INTEGER_FORMAT "s", seconds));
    return true;
}

static bool run_add_super_stream(struct call *call) {
    if (call_value(call, "routing-keys") != NULL)
        call_set(call, "binding-keys", json_incref(call_value(call, "routing-keys")));
    if (call_value(call, "binding-keys") == NULL && call_value(call, "partitions") == NULL)
        call_set(call, "partitions", json_integer(3));
    if (!convert_size(call, "max-length-bytes") ||
        !convert_size(call, "stream-max-segment-size-bytes") || !convert_age(call))
        return false;
    call_set(call, "arguments",
             json_pack("{sO* sO* sO* sO* sO*}", "max-length-bytes",
                       call_value(call, "max-length-bytes"), "max-age", call_value(call, "max-age"),
                       "stream-max-segment-size-bytes",
                       call_value(call, "stream-max-segment-size-bytes"), "queue-leader-locator",
                       call_value(call, "leader-locator"), "initial-cluster-size",
                       call_value(call, "initial-cluster-size")));
    return call_perform(call);
}

#define COLUMNS "[<column>...]"
#define WHOSE "connection_pid=connection_details.name:pid node=connection_details.node "
#define GROUP "/api/stream/groups/<vhost>/<stream>/<reference>"
#define SUPER_STREAM "/api/stream/super-streams/<vhost>/<name>"

/* clang-format off */
static const struct command commands[] = {
    {"list_stream_connections", NULL, COLUMNS, .summary = "Lists the connections of the stream protocol",
     .banner = "Listing stream connections ...", .request = "GET /api/stream/connections",
     .default_columns = "node conn_name", .run = run_list_connections,
     .columns = "conn_name=name pid=name:pid node port peer_port host peer_host user vhost subscriptions ssl "
                "ssl_protocol ssl_cipher peer_cert_subject peer_cert_issuer peer_cert_validity auth_mechanism "
                "connection_state=state heartbeat=timeout frame_max client_properties:table connected_at"},
    {"list_stream_publishers", "vhost", COLUMNS, .summary = "Lists its publishers",
     .banner = "Listing stream publishers ...", .request = "GET /api/stream/publishers/<vhost>",
     .default_columns = "publisher_id stream reference messages_published messages_confirmed messages_errored",
     .columns = WHOSE "publisher_id stream=queue.name reference messages_published=published "
                "messages_confirmed=confirmed messages_errored=errored"},
    {"list_stream_consumers", "vhost", COLUMNS, .summary = "Lists its consumers, with their offsets and lag",
     .banner = "Listing stream consumers ...", .request = "GET /api/stream/consumers/<vhost>",
     .default_columns = "subscription_id stream messages_consumed offset offset_lag credits active activity_status properties",
     .columns = WHOSE "subscription_id stream=queue.name messages_consumed=consumed offset offset_lag credits "
                "active activity_status properties:table"},
    {"list_stream_consumer_groups", "vhost", COLUMNS, .summary = "Lists the groups of single active consumers",
     .banner = "Listing stream consumer groups ...", .request = "GET /api/stream/groups/<vhost>",
     .columns = "stream reference partition_index consumers"},
    {"list_stream_group_consumers", "vhost stream reference", COLUMNS, .summary = "Lists the consumers of one group",
     .banner = "Listing group consumers ...", .request = "GET " GROUP, .run = run_on_reference,
     .default_columns = "subscription_id connection_name state", .columns = "subscription_id connection_name state node"},
    {"activate_stream_consumer", "vhost stream reference", NULL,
     .summary = "Lets a group go on without waiting for the consumer that is stepping down",
     .banner = "Activating a consumer in the group ...", .request = "POST " GROUP "/activate", .run = run_on_reference},
    {"list_stream_tracking", "vhost all offset writer", "<stream> " COLUMNS,
     .summary = "Lists a stream's stored offsets, and the sequences of its named publishers",
     .banner = "Listing tracking information for stream <stream> ...",
     .request = "GET /api/stream/<vhost>/<stream>/tracking", .run = run_list_tracking,
     .default_columns = "type name tracking_value", .columns = "type name tracking_value offset_lag"},
    {"reset_offset", "vhost stream reference", NULL, .summary = "Sets a stored offset to 0",
     .banner = "Resetting stored offset ...", .request = "POST /api/stream/<vhost>/<stream>/tracking/<reference>/reset",
     .run = run_on_reference, .done = "Done"},
    {"add_super_stream", "vhost partitions binding-keys routing-keys max-length-bytes max-age "
                         "stream-max-segment-size-bytes leader-locator initial-cluster-size", "<name>",
     .summary = "Declares a super stream and its partitions", .banner = "Adding a super stream ...",
     .request = "PUT " SUPER_STREAM, .run = run_add_super_stream, .done = "Super stream <name> has been created",
     .body = "{\"partitions\":<partitions>,\"binding-keys\":<binding-keys>,\"arguments\":<arguments>}",
     .timeout_seconds = LONG_JOB_SECONDS},
    {"delete_super_stream", "vhost", "<name>", .summary = "Deletes a super stream, its partitions and their messages",
     .banner = "Deleting a super stream ...", .request = "DELETE " SUPER_STREAM,
     .done = "Super stream <name> has been deleted", .timeout_seconds = LONG_JOB_SECONDS},
    {0},
};
/* clang-format on */

const struct section stream_section = {"The stream protocol", commands};
