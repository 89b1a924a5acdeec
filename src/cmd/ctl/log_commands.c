/* The commands about a node's log file. */
#include "cmd/ctl/node_commands.h"

enum { FOLLOW_PAUSE_MS = 200 };

static bool run_log_location(struct call *call) {
    if (!call_request(call, GET_STATUS, NULL))
        return false;
    json_t *paths = call_value(call, "reply.log_files");
    if (json_array_size(paths) == 0)
        json_array_append_new(paths, json_string("<stderr>"));
    call_set(call, "path", json_incref(json_array_get(paths, 0)));
    if (!call_formats(call, "json"))
        return call_say(call, "<path>");
    json_t *result = json_pack("{ss sO sO?}", "result", "ok", "node_name", call_value(call, "node"),
                               "paths", paths);
    print_json(result);
    json_decref(result);
    return true;
}

static bool print_log(struct call *call, const char *request) {
    if (!call_request(call, request, NULL))
        return false;
    call_set(call, "from", json_incref(call_value(call, "reply.next")));
    size_t i;
    json_t *line;
    json_array_foreach(call_value(call, "reply.lines"), i, line) {
        call_set(call, "line", json_incref(line));
        print_line("<line>", call->values);
    }
    return fflush(stdout) == 0 || call_fail(call, EX_IOERR, "cannot write the output");
}

static bool run_log_tail(struct call *call) {
    if (!call_formats(call, "json"))
        return print_log(call, call->command->request);
    if (!call_request(call, call->command->request, NULL))
        return false;
    print_json(call_value(call, "reply.lines"));
    return true;
}

static bool run_log_tail_stream(struct call *call) {
    if (!call_learn_node(call) || !print_log(call, "GET /api/log?node=<node>&lines=0"))
        return false;
    call_announce(call, "Streaming logs from node <node> ...");
    call_set_timeout(call, json_integer_value(call_value(call, "duration")));
    while (call_pause_ms(call, "more lines", FOLLOW_PAUSE_MS))
        if (!print_log(call, "GET /api/log?node=<node>&from=<from>"))
            return call->outcome == HTTP_TIMED_OUT;
    return true;
}

/* clang-format off */
static const struct command commands[] = {
    {"log_location", "all", .summary = "Prints the path of the log file",
     .banner = "Log file location(s) on node <node> ...", .run = run_log_location},
    {"log_tail", "number", .summary = "Prints its last lines, up to 1 MiB",
     .banner = "Last <number> log lines on node <node> ...", .request = "GET /api/log?node=<node>&lines=<number>",
     .run = run_log_tail},
    {"log_tail_stream", "duration", .summary = "Prints its new lines as they are written",
     .run = run_log_tail_stream},
    {"rotate_logs", .summary = "Only checks that there is such a file: one that is moved away is reopened unasked",
     .request = "GET /api/log?node=<node>&lines=0"},
    {0},
};
/* clang-format on */

const struct section log_section = {"The log", commands};
