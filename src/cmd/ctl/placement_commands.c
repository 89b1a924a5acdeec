/* The commands that say what the loss of a node or a zone would stop, and move classic queues. */
#include "cmd/ctl/node_commands.h"
#include "cmd/ctl/report.h"

#define QUEUE "/api/queues/<vhost>/<queue>"

static void list_if_any(struct call *call, const char *path, const char *heading) {
    if (json_array_size(call_value(call, path)) == 0)
        return;
    puts(heading);
    report_print((struct paragraph[]){{NULL, path, "  <readable_name>"}, {0}}, call->values);
}

bool run_naming_queues(struct call *call) {
    bool ok = call_perform(call);
    if (call->outcome != HTTP_ANSWERED || call_formats(call, "json"))
        return ok;
    list_if_any(call, "reply.queues", "These would lose their majority:");
    list_if_any(
        call, "reply.classic_queues",
        "These classic queues are unavailable while their node is stopped (see move_queue):");
    return ok;
}

static bool run_move_queue(struct call *call) {
    if (!call_request(call, call->command->request, call->command->body))
        return false;
    if (json_is_false(call_value(call, "wait")))
        return call_say(call, "The move has begun");
    while (call_request(call, "GET " QUEUE "?columns=node,moving_to,move_error", NULL)) {
        if (json_is_string(call_value(call, "reply.move_error")))
            return call_fail(call, EX_UNAVAILABLE, "the queue stays on %s, because %s",
                             call_text(call, "reply.node"), call_text(call, "reply.move_error"));
        if (call_value(call, "reply.moving_to") == NULL)
            return call_say(call, call->command->done);
        if (!call_pause(call, "the move, which goes on: see list_queues name node moving_to"))
            return false;
    }
    return false;
}

/* clang-format off */
static const struct command commands[] = {
    {"move_queue", "vhost wait", "<queue> <member>", .summary = "Moves a classic queue to another node while it is in use",
     .banner = "Moving queue '<queue>' in vhost '<vhost>' to node <member> ...",
     .request = "PUT " QUEUE "/node", .body = "{\"node\":<member>}", .done = "Queue '<queue>' is on node <reply.node>",
     .run = run_move_queue, .timeout_seconds = LONG_JOB_SECONDS},
    {"cancel_move_queue", "vhost", "<queue>", .summary = "Stops that; the queue stays where it is",
     .banner = "Cancelling the move of queue '<queue>' in vhost '<vhost>' ...", .request = "DELETE " QUEUE "/node"},
    {"check_if_zone_is_quorum_critical", NULL, "<zone>",
     .summary = "Fails if losing every node of a zone would cost a queue its majority",
     .banner = "Checking if zone <zone> is critical for quorum of any queues/streams ...",
     .request = "GET /api/health/checks/zone-is-quorum-critical/<zone>",
     .done = "No queue or stream would lose its majority with zone <zone>", .run = run_naming_queues},
    {0},
};
/* clang-format on */

const struct section placement_section = {"Classic queues and zones", commands};
