/* The commands that stop, start and reset a node, and wait for it. */
#include "cmd/ctl/node_commands.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

bool node_is(const struct call *call, const char *state) {
    return strcmp(call_text(call, "reply.state"), state) == 0;
}

/* A process of another user, as the broker's often is, answers EPERM. */
static bool check_process(struct call *call) {
    json_int_t pid = json_integer_value(call_value(call, "pid"));
    return pid == 0 || kill((pid_t)pid, 0) == 0 || errno != ESRCH ||
           call_fail(call, EX_SOFTWARE, "process is not running.");
}

/* The control socket is gone for a moment whenever the node restarts. */
bool node_await(struct call *call, const char *states) {
    for (;;) {
        bool answered = call_request(call, GET_APP, NULL);
        if (answered && words_contain(states, ' ', bytes_of(call_text(call, "reply.state"))))
            return true;
        if (!answered && (call->status != EX_UNAVAILABLE || !check_process(call)))
            return false;
        struct error last = call->failure;
        if (!call_pause(call,
                        strcmp(states, "stopped") == 0 ? "the node to stop" : "the node to start"))
            return answered ? false : call_fail(call, EX_TEMPFAIL, "timed out: %s", last.text);
    }
}

bool node_perform_and_settle(struct call *call) {
    bool succeeded = call_request(call, call->command->request, call->command->body);
    if (call->outcome != HTTP_ANSWERED)
        return false;
    struct call result = *call;
    call_set(call, "result", json_incref(call_value(call, "reply")));
    bool has_settled = node_await(call, "stopped running starting");
    if (!succeeded)
        return call_fail(call, result.status, "%s", result.failure.text);
    return has_settled;
}

static bool run_stop_app(struct call *call) {
    return call_perform(call) && node_await(call, "stopped");
}

/* A node that cannot start again ends its process. */
static bool run_start_app(struct call *call) {
    if (!call_perform(call))
        return false;
    if (call->http.listener_pid > 0)
        call_set(call, "pid", json_integer(call->http.listener_pid));
    return node_await(call, "running");
}

static bool run_await_startup(struct call *call) {
    return node_await(call, "running starting stopping stopped") && call_check_node(call) &&
           node_await(call, "running");
}

/* 0 while the file is missing or empty; -1, with the call failed, if it is of no use. */
static long read_pid_file(struct call *call) {
    const char *path = call_text(call, "pidfile");
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        if (errno == ENOENT)
            return 0;
        call_fail(call, EX_SOFTWARE, "could not read pid from %s: %s", path, strerror(errno));
        return -1;
    }
    char line[32];
    bool is_empty = fgets(line, sizeof line, file) == NULL;
    fclose(file);
    long pid = is_empty ? 0 : strtol(line, NULL, 10);
    if (is_empty || (pid > 0 && pid <= INT32_MAX))
        return pid;
    call_fail(call, EX_SOFTWARE, "garbage in pid file %s", path);
    return -1;
}

/* The file may be left from an earlier run, so the process that it names is not watched. */
static bool await_pid_file(struct call *call) {
    call_announce(call, "Waiting for pid file '<pidfile>' to appear");
    long pid;
    while ((pid = read_pid_file(call)) == 0)
        if (!call_pause(call, "the pid file"))
            return false;
    return pid > 0;
}

static bool run_wait(struct call *call) {
    bool has_file = call_value(call, "pidfile") != NULL;
    if (has_file == (call_value(call, "pid") != NULL))
        return call_fail(call, EX_USAGE, "give either a pid file or --pid");
    uint64_t pid = 0;
    if (!has_file && (!bytes_to_u64(value_bytes(call_value(call, "pid")), &pid) || pid > INT32_MAX))
        return call_fail(call, EX_USAGE, "pid must be the number of a process");
    call_set(call, "pid", json_integer((json_int_t)pid));
    if ((has_file && !await_pid_file(call)) ||
        !node_await(call, "running starting stopping stopped") || !call_check_node(call))
        return false;
    /* As in RabbitMQ, the short default covers only the start of the process. */
    if (json_object_get(call->given, "timeout") == NULL)
        call->deadline_ms += LONG_JOB_SECONDS * 1000UL;
    if (!node_await(call, "running"))
        return false;
    call_announce(call, "Applications 'rabbit_and_plugins' are running on node '<reply.node>'");
    return true;
}

/* A node closes its listeners first, and holds its data directory until its process has ended. */
static bool await_exit(struct call *call, int process) {
    struct pollfd ended = {.fd = process, .events = POLLIN};
    while (process >= 0 ? poll(&ended, 1, 0) == 0 : call_request(call, GET_APP, NULL))
        if (!call_pause(call, "the node to stop"))
            return false;
    return process >= 0 || call->status == EX_UNAVAILABLE;
}

static bool run_shutdown(struct call *call) {
    if (!call_check_node(call) || !call_learn_node(call))
        return call_flag(call, "idempotent") && call->outcome == HTTP_NO_BROKER;
    bool is_local = json_equal(call_value(call, "node"), call_value(call, "reached"));
    int process =
        is_local && call->http.listener_pid > 0 ? pidfd_open(call->http.listener_pid, 0) : -1;
    call_announce(call, "Shutting down node <node> ...");
    bool stopped = call_request(call, "POST /api/shutdown?node=<node>", NULL);
    if (stopped && !json_is_false(call_value(call, "wait"))) {
        stopped = await_exit(call, process);
        if (stopped)
            call_announce(call, "Node <node> successfully shut down");
    }
    if (process >= 0)
        close(process);
    return stopped;
}

/* clang-format off */
static const struct command commands[] = {
    {"await_startup", .summary = "Waits until the node serves clients",
     .run = run_await_startup, .checks_node_itself = true, .timeout_seconds = LONG_JOB_SECONDS},
    {"wait", "pid", "[<pidfile>]", .summary = "The same, once a pid file exists or while a process runs",
     .run = run_wait, .checks_node_itself = true, .timeout_seconds = 10},
    {"shutdown", "wait", .summary = "Stops the node, and waits for its end",
     .run = run_shutdown, .checks_node_itself = true, .timeout_seconds = LONG_JOB_SECONDS},
    {"stop", "idempotent", "[<pidfile>]", .summary = "The same as shutdown",
     .run = run_shutdown, .checks_node_itself = true, .timeout_seconds = LONG_JOB_SECONDS},
    {"stop_app", .summary = "Stops the node cleanly, but leaves its process to wait for start_app",
     .banner = "Stopping rabbit application on node <node> ...", .request = "POST /api/app/stop",
     .run = run_stop_app, .reached_node_only = true, .timeout_seconds = LONG_JOB_SECONDS},
    {"start_app", .summary = "Starts it again, and waits until it serves clients",
     .banner = "Starting node <node> ...", .request = "POST /api/app/start",
     .run = run_start_app, .reached_node_only = true, .timeout_seconds = LONG_JOB_SECONDS},
    {"reset", .summary = "Takes a stopped node out of its cluster, and erases its definitions and messages",
     .banner = "Resetting node <node> ...", .request = "POST /api/app/reset",
     .run = node_perform_and_settle, .reached_node_only = true, .timeout_seconds = LONG_JOB_SECONDS},
    {"force_reset", .summary = "Erases them without telling the cluster",
     .banner = "Forcefully resetting node <node> ...", .request = "POST /api/app/reset?force=true",
     .run = node_perform_and_settle, .reached_node_only = true},
    {"suspend_listeners", .summary = "Closes the ports for clients, and keeps the connections that are open",
     .banner = "Will suspend client connection listeners on node <node>. The node will no longer accept client connections!",
     .request = "POST /api/listeners/suspend?node=<node>"},
    {"resume_listeners", .summary = "Opens those ports again",
     .banner = "Will resume client connection listeners on node <node>. The node will now accept client connections",
     .request = "POST /api/listeners/resume?node=<node>"},
    {0},
};
/* clang-format on */

const struct section app_section = {"Starting and stopping", commands};
