#include "base/numbers.h"
#include "cmd/ctl/listing.h"
#include "cmd/ctl/report.h"

#include <math.h>
#include <time.h>
#include <unistd.h>

#define QUEUE "/api/queues/<vhost>/<queue>"
#define MATCH_OPTIONS                                                                              \
    "routing-key header header-value header-value-contains message-id correlation-id property "    \
    "property-value body ids"

/* These look at every virtual host unless one is named. */
static bool request_everywhere(struct call *call) {
    call_set(call, "vhost", json_incref(json_object_get(call->given, "vhost")));
    return call_request(call, call->command->request, NULL);
}

static bool run_list_everywhere(struct call *call) {
    return request_everywhere(call) && listing_print(call, call_value(call, "reply"));
}

static bool print_findings(struct call *call) {
    if (printed_as_json(call, call_value(call, "reply")))
        return true;
    if (json_array_size(call_value(call, "reply.findings")) == 0)
        return call_say(call, "Nothing is wrong.");
    report_print(
        (struct paragraph[]){{NULL, "reply.findings", "\n[<severity>] <message>\n  <remedy>"}, {0}},
        call->values);
    const char *kind;
    json_t *count;
    json_object_foreach(call_value(call, "reply.omitted"), kind, count) {
        call_set(call, "kind", json_string(kind));
        call_set(call, "count", json_incref(count));
        print_line("\n... and <count> more of the kind <kind>.", call->values);
    }
    return true;
}

/* 0 for the gravest. */
static int rank_of(const char *severity) {
    return strcmp(severity, "critical") == 0 ? 0 : strcmp(severity, "warning") == 0 ? 1 : 2;
}

static bool run_doctor(struct call *call) {
    if (!request_everywhere(call) || !print_findings(call))
        return false;
    const json_t *findings = call_value(call, "reply.findings");
    for (size_t i = 0; call_value(call, "fail-on") != NULL && i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (rank_of(value_text(finding, "severity")) <= rank_of(call_text(call, "fail-on")))
            return call_fail(call, EX_UNAVAILABLE, "the doctor reports %s, of severity %s",
                             value_text(finding, "kind"), value_text(finding, "severity"));
    }
    return true;
}

static bool run_queue_settings(struct call *call) {
    if (!call_request(call, call->command->request, NULL))
        return false;
    json_t *rows = json_array(), *setting;
    const char *name;
    json_object_foreach(call_value(call, "reply.settings"), name, setting) {
        json_object_set_new(setting, "setting", json_string(name));
        json_array_append(rows, setting);
    }
    if (call_flag(call, "reply.paused"))
        call_announce(call, "Its deliveries are paused.");
    call_set(call, "reply", rows);
    return listing_print(call, rows);
}

static void gather_match(struct call *call) {
    json_t *match = json_object();
    for (struct bytes rest = BYTES(MATCH_OPTIONS), word; word_next(&rest, ' ', &word);) {
        char name[32];
        (void)snprintf(name, sizeof name, "%.*s", BYTES_ARG(word));
        json_t *value = call_value(call, name);
        for (char *dash; (dash = strchr(name, '-')) != NULL;)
            *dash = '_';
        json_object_set(match, name, value);
    }
    call_set(call, "match", json_object_size(match) > 0 ? json_incref(match) : NULL);
    json_decref(match);
}

static void print_state(const json_t *message) {
    const char *state = value_text(message, "state");
    if (json_is_string(value_at(message, BYTES("held_by.consumer_tag"))))
        print_line("  held for <held_for_ms> ms by consumer '<held_by.consumer_tag>' of user "
                   "'<held_by.channel_details.user>' on channel <held_by.channel_details.name>",
                   message);
    else if (json_is_object(value_at(message, BYTES("held_by.channel_details"))))
        print_line("  held for <held_for_ms> ms after a get by user "
                   "'<held_by.channel_details.user>' on channel <held_by.channel_details.name>",
                   message);
    else if (strcmp(state, "held") == 0)
        print_line("  held, or on its way to or from a consumer", message);
    else if (strcmp(state, "dead_letter") == 0)
        print_line("  a dead letter that waits for its target", message);
    else if (strcmp(state, "delayed") == 0)
        print_line("  delayed until <due_at:time>", message);
}

static void print_message(const json_t *message) {
    print_line(
        json_object_get(message, "offset") != NULL
            ? "\nOffset <offset>, from exchange '<exchange>' with routing key '<routing_key>'"
            : "\nMessage <id>, from exchange '<exchange>' with routing key '<routing_key>'\n"
              "  redelivered: <redelivered>, delivery count: <delivery_count>, returns: "
              "<return_count>",
        message);
    print_state(message);
    print_line("  enqueued: <enqueued_at:time>\n  properties: <properties:json>", message);
    const json_t *deaths = value_at(message, BYTES("properties.headers.x-death"));
    for (size_t i = 0; i < json_array_size(deaths); i++)
        print_line("  died in '<queue>': <reason>, count <count>", json_array_get(deaths, i));
    print_line("  body (<payload_bytes> bytes, as <payload_encoding>): <payload>", message);
}

static bool read_since(struct call *call) {
    if (call_value(call, "since") == NULL)
        return true;
    struct tm date = {0};
    const char *rest = strptime(call_text(call, "since"), "%Y-%m-%dT%H:%M:%S", &date);
    char *zone = (char *)rest;
    double fraction = rest != NULL && *rest == '.' ? strtod(rest, &zone) : 0;
    if (rest == NULL || strcmp(zone, "Z") != 0 || fraction >= 1)
        return call_fail(call, EX_USAGE, "--since must be a time such as 2026-05-04T09:30:00Z");
    call_set(call, "since_ms", json_integer(timegm(&date) * 1000 + llround(fraction * 1000)));
    return true;
}

/* An answer may be short although more follow, so this asks until it has enough. */
static bool gather_messages(struct call *call, json_t *messages) {
    enum { USUAL_COUNT = 20, LARGEST_PAGE = 1000 };
    const json_t *count = call_value(call, "count");
    if (count != NULL && json_integer_value(count) < 1)
        return call_fail(call, EX_USAGE, "--count must be at least 1");
    uint64_t wanted = count != NULL ? (uint64_t)json_integer_value(count) : USUAL_COUNT;
    if (!read_since(call))
        return false;
    if (wanted > LARGEST_PAGE && strcmp(call_text(call, "position"), "end") == 0)
        return call_fail(call, EX_USAGE, "with --position end, --count may be at most 1000");
    gather_match(call);
    do {
        uint64_t page = min_u64(wanted - json_array_size(messages), LARGEST_PAGE);
        call_set(call, "page", json_integer((json_int_t)page));
        if (!call_request(call, call->command->request,
                          "{\"position\":<position>,\"count\":<page>,\"truncate\":<truncate>,"
                          "\"since\":<since_ms>,\"held\":<held>,\"match\":<match>}"))
            return false;
        json_array_extend(messages, call_value(call, "reply.messages"));
        call_set(call, "position", json_incref(call_value(call, "reply.next_position")));
    } while (json_array_size(messages) < wanted && json_is_string(call_value(call, "position")));
    return true;
}

static bool run_peek(struct call *call) {
    json_t *messages = json_array();
    call_set(call, "found", messages);
    json_int_t place = json_integer_value(call_value(call, "place"));
    if (place < 1)
        return call_fail(call, EX_USAGE, "the place must be at least 1");
    call_set(call, "count", json_integer(place));
    call_set(call, "truncate", json_integer(50000));
    call_set(call, "held", json_false());
    if (!gather_messages(call, messages))
        return false;
    const json_t *message = json_array_get(messages, (size_t)place - 1);
    if (message == NULL)
        return call_fail(call, EX_DATAERR, "Target queue does not have a message at that position");
    if (call_formats(call, "json"))
        print_json(message);
    else
        print_message(message);
    return true;
}

static bool run_browse(struct call *call) {
    json_t *messages = json_array();
    call_set(call, "found", json_pack("{so}", "messages", messages));
    if (!gather_messages(call, messages))
        return false;
    json_object_set(call_value(call, "found"), "next_position", call_value(call, "position"));
    if (printed_as_json(call, call_value(call, "found")))
        return true;
    for (size_t i = 0; i < json_array_size(messages); i++)
        print_message(json_array_get(messages, i));
    if (json_array_size(messages) == 0)
        call_announce(call, "No message was found.");
    if (json_is_string(call_value(call, "position")))
        call_announce(call, "\nMore may follow: go on with --position <position>");
    return true;
}

static bool follow_transfer(struct call *call) {
    bool shows_progress = isatty(STDERR_FILENO) && !call_flag(call, "quiet");
    bool ok = true;
    while (ok && strcmp(call_text(call, "reply.state"), "running") == 0) {
        if (shows_progress)
            fprintf(stderr, "Looked at %lld of %lld, moved %lld\r",
                    json_integer_value(call_value(call, "reply.scanned")),
                    json_integer_value(call_value(call, "reply.total")),
                    json_integer_value(call_value(call, "reply.moved")));
        ok = call_pause(call, "the transfer, which goes on: see list_transfers") &&
             call_request(call, "GET /api/transfers/<vhost>/<id>", NULL);
    }
    if (shows_progress)
        fputs("\033[K", stderr);
    return ok;
}

static void say_rehearsed(struct call *call) {
    call_say(call, "Would <reply.kind> <reply.moved> messages. Nothing was changed.");
    const char *name;
    json_t *count;
    json_object_foreach(call_value(call, "reply.moved_by_queue"), name, count) {
        call_set(call, "target", json_string(name));
        call_set(call, "share", json_incref(count));
        call_say(call, "  <share> to '<target>'");
    }
}

static bool run_transfer(struct call *call) {
    gather_match(call);
    if (!call_request(call, call->command->request,
                      "{\"destination\":<destination>,\"count\":<count>,\"match\":<match>,"
                      "\"clear_history\":<clear-history>,\"to\":<to>,\"rate\":<rate>,"
                      "\"dry_run\":<dry-run>}"))
        return false;
    call_set(call, "id", json_string(call_text(call, "reply.id")));
    bool waits = !json_is_false(call_value(call, "wait"));
    if (waits && !follow_transfer(call))
        return false;
    if (!printed_as_json(call, call_value(call, "reply"))) {
        if (waits && call_flag(call, "dry-run"))
            say_rehearsed(call);
        else
            call_say(call, waits ? call->command->done : "Started transfer <id>");
        if (json_is_string(call_value(call, "reply.reason")))
            call_say(call, "<reply.reason>");
    }
    const char *state = call_text(call, "reply.state"), *error = call_text(call, "reply.error");
    return !waits || strcmp(state, "done") == 0 ||
           call_fail(call, EX_UNAVAILABLE, "the transfer %s%s",
                     error[0] != '\0' ? "failed: " : "was cancelled", error);
}

static bool run_explain_route(struct call *call) {
    if (call_text(call, "exchange")[0] == '\0')
        call_set(call, "exchange", json_string("amq.default"));
    if (!call_request(call, call->command->request,
                      "{\"routing_key\":<key>,\"headers\":<headers>}"))
        return false;
    if (printed_as_json(call, call_value(call, "reply")))
        return true;
    report_print((struct paragraph[]){{NULL, "reply.steps", "<message>"}, {0}}, call->values);
    return call_say(call, call_flag(call, "reply.routed") ? "It reaches <reply.queues>."
                                                          : "It reaches no queue.");
}

#define BROWSE_OPTIONS "vhost count position truncate " MATCH_OPTIONS
#define TRANSFER_OPTIONS "vhost count rate clear-history wait " MATCH_OPTIONS

/* clang-format off */
static const struct command commands[] = {
    {"doctor", "vhost fail-on waiting-seconds unacked-seconds",
     .summary = "Says what is wrong, and what to do about it, in every virtual host or in one",
     .banner = "Examining the broker ...", .run = run_doctor,
     .request = "GET /api/doctor/<vhost>?waiting_seconds=<waiting-seconds>&unacked_seconds=<unacked-seconds>"},
    {"queue_settings", "vhost", "<queue>", .summary = "Lists a queue's settings in effect, and where each came from",
     .banner = "Listing settings of queue '<queue>' in vhost '<vhost>' ...",
     .request = "GET " QUEUE "/settings", .columns = "setting value origin policy", .run = run_queue_settings},
    {"browse_queue", BROWSE_OPTIONS " since held", "<queue>", .summary = "Shows or searches a queue's messages, and changes nothing",
     .banner = "Browsing queue '<queue>' in vhost '<vhost>' ...",
     .request = "POST " QUEUE "/browse", .run = run_browse, .timeout_seconds = 300},
    {"peek", "vhost", "<queue> <place>", .summary = "Shows one of them",
     .banner = "Peeking at quorum queue <queue> at position <place> on node <node> ...",
     .request = "POST " QUEUE "/browse", .run = run_peek},
    {"browse_delayed", BROWSE_OPTIONS, "<exchange>", .summary = "The same for messages that wait in a delayed exchange",
     .banner = "Browsing exchange '<exchange>' in vhost '<vhost>' ...",
     .request = "POST /api/exchanges/<vhost>/<exchange>/browse", .run = run_browse, .timeout_seconds = 300},
    {"move_messages", TRANSFER_OPTIONS, "<queue> <destination>",
     .summary = "Moves messages to another queue: all, the first few, or those that match",
     .banner = "Moving messages from '<queue>' to '<destination>' in vhost '<vhost>' ...",
     .request = "POST " QUEUE "/move", .done = "Moved <reply.moved> messages",
     .run = run_transfer, .rehearses = true, .timeout_seconds = 300},
    {"replay_dead_letters", "to " TRANSFER_OPTIONS, "<queue>", .summary = "Sends dead letters back to the queues they died in",
     .banner = "Replaying dead letters from '<queue>' in vhost '<vhost>' ...", .request = "POST " QUEUE "/replay",
     .done = "Replayed <reply.moved> messages, and left <reply.skipped> that have no queue to return to",
     .run = run_transfer, .rehearses = true, .timeout_seconds = 300},
    {"list_transfers", "vhost", .summary = "Lists running and recent moves and replays, in every virtual host or in one",
     .banner = "Listing transfers ...", .request = "GET /api/transfers/<vhost>",
     .columns = "id kind vhost source destination state dry_run total moved skipped remaining error", .run = run_list_everywhere},
    {"cancel_transfer", "vhost", "<id>", .summary = "Stops a move or a replay; what has moved stays moved",
     .banner = "Cancelling transfer <id> ...", .request = "DELETE /api/transfers/<vhost>/<id>"},
    {"explain_route", "vhost headers", "<exchange> <key>",
     .summary = "Shows where a message with a routing key would go, without publishing it",
     .banner = "Explaining the route of '<key>' from exchange '<exchange>' in vhost '<vhost>' ...",
     .request = "POST /api/exchanges/<vhost>/<exchange>/explain", .run = run_explain_route},
    {"list_exchange_feeders", "vhost", "<exchange>",
     .summary = "Lists the queues that dead-letter to an exchange, and the exchanges whose alternate it is",
     .banner = "Listing what feeds exchange '<exchange>' in vhost '<vhost>' ...",
     .request = "GET /api/exchanges/<vhost>/<exchange>/feeders", .columns = "kind name"},
    {"list_unroutable", "vhost", .summary = "Lists recent publishes that reached no queue, in every virtual host or in one",
     .banner = "Listing unroutable messages ...", .request = "GET /api/unroutable/<vhost>",
     .columns = "vhost exchange routing_key count last_at:time", .run = run_list_everywhere},
    {"pause_queue", "vhost", "<queue>", .summary = "Stops a queue's deliveries; it still accepts messages",
     .banner = "Pausing queue '<queue>' in vhost '<vhost>' ...", .request = "POST " QUEUE "/pause"},
    {"resume_queue", "vhost", "<queue>", .summary = "Starts them again",
     .banner = "Resuming queue '<queue>' in vhost '<vhost>' ...", .request = "POST " QUEUE "/resume"},
    {0},
};
/* clang-format on */

const struct section troubleshooting_section = {"Troubleshooting", commands};
