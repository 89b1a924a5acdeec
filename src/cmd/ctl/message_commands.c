/* The commands that follow a queue's messages, and that act on one message or one consumer. */
#include "cmd/ctl/listing.h"

#define QUEUE "/api/queues/<vhost>/<queue>"

static void add_line(json_t *rows, const char *what, json_t *count) {
    json_array_append_new(
        rows, json_pack("{ss ss sO?}", "messages", what, "outcome", "", "count", count));
}

/* The first line, less the lines with an outcome, is the depth. */
static bool run_account(struct call *call) {
    if (!call_request(call, call->command->request, NULL))
        return false;
    if (call_value(call, "reply.messages_entered") == NULL)
        return call_fail(call, EX_UNAVAILABLE, "the queue has no leader that could answer");
    json_t *rows = json_array(), *way;
    size_t index;
    call_set(call, "rows", rows);
    add_line(rows, "entered", call_value(call, "reply.messages_entered"));
    json_array_foreach(call_value(call, "reply.messages_left"), index, way) {
        json_object_set(way, "messages", json_object_get(way, "reason"));
        json_array_append(rows, way);
    }
    add_line(rows, "in_queue", call_value(call, "reply.messages"));
    add_line(rows, "refused", call_value(call, "reply.messages_refused"));
    if (call_value(call, "reply.messages_deduplicated") != NULL)
        add_line(rows, "deduplicated", call_value(call, "reply.messages_deduplicated"));
    return listing_print(call, rows);
}

static bool run_list_publishers(struct call *call) {
    return call_request(call, call->command->request, NULL) &&
           listing_print(call, call_value(call, "reply.publishers"));
}

static bool run_list_deliveries(struct call *call) {
    return call_request(call, call->command->request, NULL) &&
           listing_print(call, call_value(call, "reply.deliveries"));
}

static bool run_list_blocked_keys(struct call *call) {
    return call_request(call, call->command->request, NULL) &&
           listing_print(call, call_value(call, "reply"));
}

#define CHANNEL_COLUMNS "channel=channel_details.name user=channel_details.user "

/* clang-format off */
static const struct command commands[] = {
    {"queue_account", "vhost", "<queue>", .summary = "Shows how many messages entered a queue, and how each left it",
     .banner = "Accounting for the messages of queue '<queue>' in vhost '<vhost>' ...",
     .request = "GET " QUEUE, .columns = "messages outcome count", .run = run_account},
    {"queue_publishers", "vhost", "<queue>", .summary = "Lists the channels that publish to a queue, the busiest first",
     .banner = "Listing publishers of queue '<queue>' in vhost '<vhost>' ...", .request = "GET " QUEUE,
     .columns = CHANNEL_COLUMNS "exchange=exchange.name messages=stats.publish rate=stats.publish_details.rate",
     .run = run_list_publishers},
    {"queue_deliveries", "vhost", "<queue>", .summary = "The same for the channels that take from it",
     .banner = "Listing deliveries of queue '<queue>' in vhost '<vhost>' ...", .request = "GET " QUEUE,
     .columns = CHANNEL_COLUMNS "messages=stats.deliver_get redelivered=stats.redeliver acknowledged=stats.ack "
                "rate=stats.deliver_get_details.rate",
     .run = run_list_deliveries},
    {"list_blocked_keys", "vhost", "<queue>", .summary = "Lists the ordering keys whose messages wait, and for whom",
     .banner = "Listing blocked keys of queue '<queue>' in vhost '<vhost>' ...", .request = "GET " QUEUE "/blocked-keys",
     .columns = "key messages_blocked blocked_for_ms id state consumer_tag=held_by.consumer_tag "
                "channel=held_by.channel_details.name",
     .run = run_list_blocked_keys},
    {"delete_message", "vhost", "<queue> <id>", .summary = "Deletes one message, by the id that browse_queue shows, even if it is held",
     .banner = "Deleting message <id> from queue '<queue>' in vhost '<vhost>' ...",
     .request = "DELETE " QUEUE "/messages/<id>"},
    {"dead_letter_message", "vhost", "<queue> <id>", .summary = "Sends it to the queue's dead-letter exchange instead",
     .banner = "Dead-lettering message <id> from queue '<queue>' in vhost '<vhost>' ...",
     .request = "POST " QUEUE "/messages/<id>/dead-letter"},
    {"release_message", "vhost", "<queue> <id>", .summary = "Makes one that is held, or waits for a retry, ready again",
     .banner = "Releasing message <id> in queue '<queue>' in vhost '<vhost>' ...",
     .request = "POST " QUEUE "/messages/<id>/release"},
    {"cancel_consumer", "vhost channel", "<queue> <tag>", .summary = "Cancels one consumer, and returns the messages that it holds",
     .banner = "Cancelling consumer '<tag>' of queue '<queue>' in vhost '<vhost>' ...",
     .request = "DELETE " QUEUE "/consumers/<tag>?channel=<channel>"},
    {0},
};
/* clang-format on */

const struct section message_section = {"Following and removing messages", commands};
