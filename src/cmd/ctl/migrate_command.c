/* `migrate`: starts, follows and ends a move from another broker, which the broker itself makes. */
#include "cmd/ctl/listing.h"
#include "cmd/ctl/report.h"

#include "base/percent.h"

#include <time.h>
#include <unistd.h>

#define MIGRATION "/api/migration"
#define CLIENT_TEXT "<name>: user '<user>' in vhost '<vhost>', <protocol> <client> <label>"

enum {
    POLL_MS = 500,
    LINE_EVERY_S = 5, /* of progress, where no terminal shows it in place */
    STUCK_S = 20,
    STREAM_LENGTH_AGE_S = 6, /* RabbitMQ counts a stream every 5 s */
    TIMES_EMPTY = 4,
    SETTLING_S = 20, /* RabbitMQ's counts are 5 s old, and a stream's end shows after 10 s */
};

static json_int_t number(const json_t *object, const char *member) {
    return json_integer_value(json_object_get(object, member));
}

static bool state_is(const json_t *object, const char *states) {
    return words_contain(states, ' ', bytes_of(value_text(object, "state")));
}

static time_t now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

static void print_list(const json_t *reply, const char *heading, const char *list,
                       const char *text) {
    putchar('\n');
    report_print((struct paragraph[]){{heading, list, text}, {0}}, reply);
}

static void print_list_if_any(const json_t *reply, const char *heading, const char *list,
                              const char *text) {
    if (json_array_size(json_object_get(reply, list)) > 0)
        print_list(reply, heading, list, text);
}

static void print_queues(struct call *call, const json_t *reply) {
    if (json_array_size(json_object_get(reply, "queues")) == 0)
        return;
    if (call_value(call, "formatter") == NULL)
        call_set(call, "formatter", json_string("pretty_table"));
    putchar('\n');
    listing_print(call, json_object_get(reply, "queues"));
}

static void print_differences(const json_t *report) {
    print_list_if_any(report, "Differences", "differences", "<>");
    print_list_if_any(report, "Definitions that are here already, with other values", "differing",
                      "<>");
    print_list_if_any(report, "Obstacles", "obstacles", "<>");
}

#define DEFINITIONS_TEXT                                                                           \
    "<definitions.vhosts> vhosts, <definitions.users> users, <definitions.policies> policies, "    \
    "<definitions.parameters> parameters, <definitions.exchanges> exchanges, "                     \
    "<definitions.queues> queues and <definitions.bindings> bindings"

/* A password on the command line shows in the list of processes and in the shell's history. */
static bool complete_login(struct call *call) {
    const char *url = call_text(call, "from"), *login = strstr(url, "//");
    const char *at = login != NULL ? strrchr(login, '@') : NULL;
    if (at == NULL || memchr(login, ':', (size_t)(at - login)) != NULL)
        return true;
    if (!call_read_password(call))
        return false;
    struct buffer whole = {0};
    buffer_printf(&whole, "%.*s:", (int)(at - url), url);
    percent_encode(&whole, bytes_of(call_text(call, "password")));
    write_bytes(&whole, bytes_of(at));
    call_set(call, "from", value_from_bytes(buffer_bytes(&whole)));
    buffer_free(&whole);
    return true;
}

static bool send_addresses(struct call *call, const char *request) {
    call_set(call, "vhost", json_incref(json_object_get(call->given, "vhost")));
    return complete_login(call) &&
           call_request(call, request,
                        "{\"from\":<from>,\"amqp\":<amqp>,\"vhost\":<vhost>,\"force\":<force>}");
}

static bool run_check(struct call *call) {
    if (!send_addresses(call, "POST " MIGRATION "/check"))
        return false;
    const json_t *report = call_value(call, "reply");
    if (!printed_as_json(call, call_value(call, "reply"))) {
        print_line("<product> <version> at <from>, with AMQP at <amqp>. Nothing was changed.",
                   report);
        print_line("Would import " DEFINITIONS_TEXT ", and move <messages> messages.", report);
        print_queues(call, report);
        print_differences(report);
        print_list(report, "Clients of the old broker", "clients", CLIENT_TEXT);
    }
    return json_array_size(json_object_get(report, "obstacles")) == 0 ||
           call_fail(call, EX_DATAERR, "a migration would meet the obstacles that are listed");
}

static void print_progress(FILE *file, const json_t *status, const char *end) {
    json_int_t seconds = number(status, "seconds_left");
    fprintf(file, "Moved %lld messages, %lld left", number(status, "moved"),
            number(status, "left"));
    if (number(status, "movable") > 0 && json_is_integer(json_object_get(status, "seconds_left")))
        fprintf(file, ", at %.0f a second: about %lld:%02lld:%02lld to go",
                json_number_value(json_object_get(status, "rate")), seconds / 3600,
                seconds / 60 % 60, seconds % 60);
    fputs(end, file);
    fflush(file);
}

static void print_status(struct call *call) {
    const json_t *status = call_value(call, "reply");
    print_progress(stdout, status, ".\n");
    if (json_object_get(status, "from_error") != NULL)
        print_line("Only the links are counted: <from_error>", status);
    print_queues(call, status);
    if (json_object_get(status, "clients") != NULL)
        print_list(status, "Clients of the old broker", "clients", CLIENT_TEXT);
}

static bool run_status(struct call *call) {
    if (!call_request(call, "GET " MIGRATION, NULL))
        return false;
    if (printed_as_json(call, call_value(call, "reply")))
        return true;
    if (state_is(call_value(call, "reply"), "none"))
        return call_say(call, "No migration is under way.");
    call_say(call, "Migrating <reply.vhosts> from <reply.from>");
    print_status(call);
    return true;
}

/* Publishers may keep a queue from ever being empty, so its backlog is what it had when it was
 * first counted. Less may come, since messages expire. `goals` has a goal for each queue. */
static bool has_backlog(json_t *goals, const json_t *queue, bool trusts_streams) {
    bool is_moving = state_is(queue, "moving");
    if (!is_moving && !state_is(queue, "following"))
        return state_is(queue, "starting queued stuck");
    if (!trusts_streams && strcmp(value_text(queue, "type"), "stream") == 0)
        return is_moving;
    char *key = memory_printf("%s\n%s", value_text(queue, "vhost"), value_text(queue, "name"));
    json_int_t moved = number(queue, "moved");
    if (json_object_get(goals, key) == NULL)
        json_object_set_new(goals, key, json_pack("{sI}", "moved", moved + number(queue, "left")));
    json_t *goal = json_object_get(goals, key);
    free(key);
    json_object_set_new(goal, "empty", json_integer(number(goal, "empty") + !is_moving));
    return moved < number(goal, "moved") && number(goal, "empty") < TIMES_EMPTY;
}

/* Why the backlog is not over: NULL if it is, and "" if it only takes time. */
static const char *hindrance(json_t *goals, const json_t *status, bool trusts_streams) {
    const char *found = json_string_value(json_object_get(status, "from_error"));
    const json_t *queue;
    size_t index;
    json_array_foreach(json_object_get(status, "queues"), index, queue) {
        if (has_backlog(goals, queue, trusts_streams) && (found == NULL || *found == '\0'))
            found = value_text(queue, "reason");
    }
    return found;
}

static bool follow(struct call *call, json_t *goals) {
    bool is_in_place = isatty(STDERR_FILENO);
    time_t began_s = now_s(), changed_s = began_s, said_s = 0;
    for (json_int_t movable = 0;;) {
        time_t asked_s = now_s();
        if (!call_request(call, "GET " MIGRATION "?clients=false", NULL))
            return false;
        const json_t *status = call_value(call, "reply");
        const char *why = hindrance(goals, status, asked_s - began_s > STREAM_LENGTH_AGE_S);
        if (state_is(status, "none"))
            return call_fail(call, EX_UNAVAILABLE, "somebody has ended the migration");
        if (why == NULL)
            return true;
        if (number(status, "movable") < movable || *why == '\0')
            changed_s = now_s();
        movable = number(status, "movable");
        if (now_s() - changed_s >= STUCK_S)
            return call_fail(call, EX_UNAVAILABLE, "the migration is stuck, and keeps trying: %s",
                             why);
        if (!call_flag(call, "quiet") && !call_flag(call, "silent") &&
            (is_in_place || now_s() - said_s >= LINE_EVERY_S)) {
            print_progress(stderr, status, is_in_place ? "\033[K\r" : "\n");
            said_s = now_s();
        }
        if (!call_pause_ms(call, "the backlog, which is still being moved: see migrate --status",
                           POLL_MS + (uint64_t)(now_s() - asked_s) * 1000))
            return false;
    }
}

static bool run_start(struct call *call) {
    if (!send_addresses(call, "POST " MIGRATION))
        return false;
    if (!call_formats(call, "json")) {
        print_line("Imported " DEFINITIONS_TEXT " from <from>.", call_value(call, "reply"));
        print_differences(call_value(call, "reply"));
        puts("\nThe broker now moves the messages, whether or not this command goes on.");
        fflush(stdout);
    }
    if (json_is_false(call_value(call, "wait"))) {
        printed_as_json(call, call_value(call, "reply"));
        return true;
    }
    if (json_object_get(call->given, "timeout") == NULL)
        call_set_timeout(call, 0);
    json_t *goals = json_object();
    bool is_over = follow(call, goals);
    json_decref(goals);
    if (isatty(STDERR_FILENO))
        fputs("\033[K", stderr);
    if (!is_over || !call_request(call, "GET " MIGRATION, NULL))
        return false;
    if (!printed_as_json(call, call_value(call, "reply"))) {
        print_status(call);
        puts("\nThe backlog that could be moved is here, and what is still published follows. A "
             "queue that is\nwaiting moves when its consumers have left the old broker. When all "
             "clients have, run\nmigrate --finish.");
    }
    return true;
}

static bool run_finish(struct call *call) {
    time_t began_s = now_s();
    while (!call_request(call, "POST " MIGRATION "/finish", NULL)) {
        if (call->outcome != HTTP_ANSWERED || call->reply.status != 409)
            return false;
        call->status = EX_UNAVAILABLE;
        if (!json_is_true(call_value(call, "reply.may_pass")) || now_s() - began_s >= SETTLING_S ||
            !call_pause_ms(call, "the last messages", POLL_MS))
            return false;
    }
    if (printed_as_json(call, call_value(call, "reply")))
        return true;
    const json_t *status = call_value(call, "reply");
    print_line("The migration from <from> is finished: <moved> messages were moved.", status);
    print_queues(call, status);
    print_list_if_any(status, "Still on the old broker, so what they publish now stays there",
                      "clients", CLIENT_TEXT);
    return true;
}

static bool run_cancel(struct call *call) {
    return call_request(call, "DELETE " MIGRATION, NULL) &&
           (printed_as_json(call, call_value(call, "reply")) ||
            call_say(call,
                     "The migration from <reply.from> is cancelled. The <reply.moved> messages "
                     "that were moved stay here, and the rest there."));
}

static bool run_migrate(struct call *call) {
    bool has_url = call_value(call, "from") != NULL;
    bool checks = call_flag(call, "check") || call_flag(call, "dry-run");
    if (has_url + call_flag(call, "status") + call_flag(call, "finish") +
            call_flag(call, "cancel") !=
        1)
        return call_fail(call, EX_USAGE, "give one of --from URL, --status, --finish and --cancel");
    if (has_url)
        return checks ? run_check(call) : run_start(call);
    if (checks || call_flag(call, "force") || call_value(call, "amqp") != NULL ||
        json_object_get(call->given, "vhost") != NULL)
        return call_fail(call, EX_USAGE,
                         "--check, --dry-run, --vhost, --amqp and --force go only with --from");
    return call_flag(call, "status")   ? run_status(call)
           : call_flag(call, "finish") ? run_finish(call)
                                       : run_cancel(call);
}

/* clang-format off */
static const struct command commands[] = {
    {"migrate", "from check vhost amqp force wait status finish cancel",
     .summary = "Brings over a running RabbitMQ's definitions and messages, while its clients go on",
     .columns = "vhost name type state left moved consumers reason", .run = run_migrate,
     .rehearses = true, .timeout_seconds = LONG_JOB_SECONDS},
    {0},
};
/* clang-format on */

const struct section migration_section = {"Moving from RabbitMQ", commands};
