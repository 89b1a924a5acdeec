#include "cmd/ctl/node_commands.h"
#include "cmd/ctl/report.h"
#include "cmd/ctl/template.h"

static bool run_check_running(struct call *call) {
    if (!call_request(call, GET_APP, NULL))
        return false;
    if (!node_is(call, "running"))
        return call_fail(call, EX_UNAVAILABLE, "node %s is %s: it has not fully booted",
                         call_text(call, "node"), call_text(call, "reply.state"));
    return call_say(call, call->command->done);
}

/* Succeeds whichever the answer is. */
static bool say_whether(struct call *call, const char *state, const char *otherwise) {
    if (!call_request(call, GET_APP, NULL))
        return false;
    const char *template = node_is(call, state) ? call->command->done : otherwise;
    if (!call_formats(call, "json"))
        return call_say(call, template);
    struct buffer text = {0};
    template_write_text(&text, template, call->values);
    call_set(call, "result",
             json_pack("{sbso}", "result", node_is(call, state), "message",
                       value_from_bytes(buffer_bytes(&text))));
    buffer_free(&text);
    print_json(call_value(call, "result"));
    return true;
}

static bool run_is_running(struct call *call) {
    return say_whether(call, "running",
                       "RabbitMQ on node <node> is not running or has not fully booted yet (check "
                       "with is_booting)");
}

static bool run_is_booting(struct call *call) {
    return say_whether(call, "starting",
                       "RabbitMQ on node <node> is fully booted (check with is_running), stopped "
                       "or has not started booting yet");
}

static bool run_check_certificates(struct call *call) {
    if (call_value(call, "unit") == NULL)
        call_set(call, "unit", json_string("weeks"));
    if (call_perform(call))
        return true;
    if (call->outcome == HTTP_ANSWERED && call->reply.status == 400)
        call->status = EX_USAGE;
    return false;
}

#define LEADERLESS "GET /api/health/checks/quorum-queues-without-elected-leaders/"

static bool run_check_leaders(struct call *call) {
    return call_request(call,
                        call_flag(call, "across-all-vhosts")
                            ? LEADERLESS "all-vhosts/pattern/<pattern>"
                            : LEADERLESS "vhost/<vhost>/pattern/<pattern>",
                        NULL) &&
           call_say(call, call->command->done);
}

/* Keeps, as the value "alarms", those of the node or of the whole cluster. */
static bool fetch_alarms(struct call *call, bool local) {
    if (!call_request(call, GET_STATUS, NULL))
        return false;
    json_t *alarms = json_array(), *alarm;
    size_t i;
    json_array_foreach(call_value(call, "reply.alarms"), i, alarm) {
        if (!local || json_equal(json_object_get(alarm, "node"), call_value(call, "node")))
            json_array_append(alarms, alarm);
    }
    call_set(call, "alarms", alarms);
    return true;
}

static bool check_alarms(struct call *call, bool local) {
    if (!fetch_alarms(call, local))
        return false;
    const json_t *alarms = call_value(call, "alarms");
    if (json_array_size(alarms) == 0)
        return call_say(call, call->command->done);
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(alarms); i++)
        template_write_text(&text, i > 0 ? "; " ALARM_TEXT : ALARM_TEXT, json_array_get(alarms, i));
    call_fail(call, EX_UNAVAILABLE, "publishers are blocked: %.*s", BYTES_ARG(buffer_bytes(&text)));
    buffer_free(&text);
    return false;
}

static bool run_check_alarms(struct call *call) {
    return check_alarms(call, false);
}

static bool run_check_local_alarms(struct call *call) {
    return check_alarms(call, true);
}

/* Prints the list that the value `name` holds. */
static bool print_list(struct call *call, const char *name, const char *text) {
    if (!call_formats(call, "json")) {
        report_print((struct paragraph[]){{NULL, name, text}, {0}}, call->values);
        return true;
    }
    json_t *result = json_pack("{sssO*sO*}", "result", "ok", "node", call_value(call, "node"), name,
                               call_value(call, name));
    print_json(result);
    json_decref(result);
    return true;
}

static bool run_alarms(struct call *call) {
    if (!fetch_alarms(call, false))
        return false;
    if (json_array_size(call_value(call, "alarms")) == 0 && !call_formats(call, "json"))
        return call_say(call, call->command->done);
    return print_list(call, "alarms", ALARM_TEXT);
}

static bool run_listeners(struct call *call) {
    if (!call_request(call, GET_STATUS, NULL))
        return false;
    call_set(call, "listeners", json_incref(call_value(call, "reply.listeners")));
    return print_list(call, "listeners", LISTENER_TEXT);
}

#define ASKING "Asking node <node> "
#define NO_ALARMS "Node <node> reported no alarms, local or clusterwide"

/* clang-format off */
static const struct command commands[] = {
    {"ping", .summary = "Checks that the node answers", .banner = "Will ping <node>.",
     .request = GET_APP, .done = "Ping succeeded"},
    {"check_running", .summary = "Checks that the node serves clients",
     .banner = "Checking if RabbitMQ is running on node <node> ...",
     .done = "RabbitMQ on node <node> is fully booted and running", .run = run_check_running},
    {"is_running", .summary = "Says whether it does, and succeeds either way", .banner = ASKING "for its status ...",
     .done = "RabbitMQ on node <node> is fully booted and running", .run = run_is_running},
    {"is_booting", .summary = "Says whether it is starting", .banner = ASKING "for its boot status ...",
     .done = "RabbitMQ on node <node> is booting", .run = run_is_booting},
    {"node_health_check", .summary = "The older name of check_running",
     .banner = "Checking health of node <node> ...", .done = "Health check passed", .run = run_check_running},
    {"check_if_metadata_store_is_initialized", .summary = "Fails until the node has read the definitions",
     .banner = "Checking if metadata store on node <node> has finished initializing ...",
     .done = "Metadata store on node <node> has completed its initialization", .run = run_check_running},
    {"check_if_metadata_store_is_initialized_with_data", .summary = "The same",
     .banner = "Checking if metadata store on node <node> has finished initializing ...",
     .done = "Metadata store on node <node> has completed its initialization", .run = run_check_running},
    {"check_local_alarms", .summary = "Fails if the node has a memory or disk alarm",
     .banner = ASKING "to report any local resource alarms ...",
     .done = "Node <node> reported no local alarms", .run = run_check_local_alarms},
    {"check_alarms", .summary = "Fails if any node has one",
     .banner = ASKING "to report any known resource alarms ...", .done = NO_ALARMS, .run = run_check_alarms},
    {"alarms", .summary = "Lists the alarms in effect",
     .banner = ASKING "to report any known resource alarms ...", .done = NO_ALARMS, .run = run_alarms},
    {"listeners", .summary = "Lists the ports that the node listens on",
     .banner = ASKING "to report its protocol listeners ...", .run = run_listeners},
    {"check_port_listener", NULL, "<port>", .summary = "Fails unless the node listens on a port",
     .banner = ASKING "if there's an active listener on port <port> ...",
     .request = "GET /api/health/checks/port-listener/<port>",
     .done = "A listener for port <port> is running on node <node>.", .reached_node_only = true},
    {"check_protocol_listener", NULL, "<protocol>", .summary = "Fails unless the node listens for a protocol",
     .banner = ASKING "if there's an active listener for protocol <protocol> ...",
     .request = "GET /api/health/checks/protocol-listener/<protocol>",
     .done = "A listener for protocol <protocol> is running on node <node>.", .reached_node_only = true},
    {"check_virtual_hosts", .summary = "Fails unless every virtual host is available",
     .banner = "Checking if all vhosts are running on node <node> ...",
     .request = "GET /api/health/checks/virtual-hosts",
     .done = "Node <node> reported all vhosts as running", .reached_node_only = true},
    {"check_if_node_is_quorum_critical", .summary = "Fails if stopping the node would cost a queue its majority",
     .banner = "Checking if node <node> is critical for quorum of any queues/streams ...",
     .request = "GET /api/health/checks/node-is-quorum-critical",
     .done = "Node <node> reported no queues/streams with minimum quorum", .run = run_naming_queues, .reached_node_only = true},
    {"check_for_quorum_queues_without_an_elected_leader", "vhost across-all-vhosts", "<pattern>",
     .summary = "Fails if a quorum queue that matches has no leader",
     .banner = "Checking leader replicas of quorum queues matching '<pattern>' ...",
     .done = "Node <node> reported all quorum queue as having responsive leader replicas", .run = run_check_leaders},
    {"check_certificate_expiration", "within unit", .summary = "Fails if a port's certificate expires soon",
     .banner = "Checking certificate expiration for all certificates on node <node> ...",
     .request = "GET /api/health/checks/certificate-expiration/<within>/<unit>",
     .done = "No certificates are expiring within <within> <unit>.", .run = run_check_certificates, .reached_node_only = true},
    {0},
};
/* clang-format on */

const struct section health_section = {"Health checks", commands};
