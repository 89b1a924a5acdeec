#include "cmd/ctl/call.h"

#include "base/data_dir.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "cmd/ctl/listing.h"
#include "cmd/ctl/template.h"

#include <time.h>
#include <unistd.h>

enum { DEFAULT_TIMEOUT_SECONDS = 60, PAUSE_MS = 20 };

void call_init(struct call *call, const char *program) {
    *call = (struct call){.program = program, .given = json_object(), .values = json_object()};
}

void call_free(struct call *call) {
    json_decref(call->given);
    json_decref(call->values);
    http_close(&call->http);
    buffer_free(&call->reply.body);
    buffer_free(&call->reply.silent_nodes);
}

bool call_fail(struct call *call, int status, const char *format, ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    error_set(&call->failure, REPLY_PLAIN, "%s", (const char *)text.data);
    buffer_free(&text);
    call->status = status;
    return false;
}

json_t *call_value(const struct call *call, const char *path) {
    return value_at(call->values, bytes_of(path));
}

const char *call_text(const struct call *call, const char *path) {
    return value_text(call->values, path);
}

bool call_flag(const struct call *call, const char *name) {
    return json_is_true(call_value(call, name));
}

void call_set(struct call *call, const char *name, json_t *value) {
    if (value != NULL)
        json_object_set_new(call->values, name, value);
    else
        json_object_del(call->values, name);
}

bool call_formats(const struct call *call, const char *formatter) {
    return strcmp(call_text(call, "formatter"), formatter) == 0;
}

static uint64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void call_set_timeout(struct call *call, json_int_t seconds) {
    call->deadline_ms = seconds > 0 ? now_ms() + min_u64((uint64_t)seconds, INT32_MAX) * 1000 : 0;
}

static void start_the_clock(struct call *call) {
    unsigned usual = call->command->timeout_seconds;
    if (call_value(call, "timeout") == NULL)
        call_set(call, "timeout", json_integer(usual > 0 ? usual : DEFAULT_TIMEOUT_SECONDS));
    call_set_timeout(call, json_integer_value(call_value(call, "timeout")));
}

bool call_pause(struct call *call, const char *what) {
    return call_pause_ms(call, what, PAUSE_MS);
}

bool call_pause_ms(struct call *call, const char *what, uint64_t ms) {
    if (call->deadline_ms != 0 && now_ms() + ms >= call->deadline_ms)
        return call_fail(call, EX_TEMPFAIL, "timed out waiting for %s", what);
    nanosleep(&(struct timespec){(time_t)(ms / 1000), (long)(ms % 1000) * 1000000}, NULL);
    return true;
}

/* Under RABBITMQ_MNESIA_BASE each node of this machine has a directory of its own name. */
static char *find_data_dir(const struct call *call) {
    char *named = data_dir_of(json_string_value(json_object_get(call->given, "node")));
    if (access(named, F_OK) == 0)
        return named;
    free(named);
    return data_dir_default();
}

static bool connect_once(struct call *call) {
    if (call->http.curl != NULL)
        return true;
    const char *url = json_string_value(call_value(call, "url"));
    const char *data_dir = json_string_value(call_value(call, "data-dir"));
    if (url != NULL && data_dir != NULL)
        return call_fail(call, EX_USAGE, "give --data-dir or --url, not both");
    if (url == NULL && data_dir == NULL && words_of(getenv("CONEY_URL")).len > 0)
        url = getenv("CONEY_URL");
    char *directory = data_dir != NULL ? memory_strdup(data_dir) : find_data_dir(call);
    bool opened = http_open(&call->http, url, directory,
                            json_string_value(call_value(call, "ca-file")), &call->failure);
    free(directory);
    if (!opened) {
        http_close(&call->http);
        call->status = EX_USAGE;
    }
    return opened;
}

/* RabbitMQ's exit statuses tell a missing user from a missing virtual host, and both from the
 * absence of what the command is about. */
static int status_for_refusal(const struct command *command, long code, const char *reason_text) {
    struct bytes reason = bytes_of(reason_text);
    if (code == 401 || code == 403)
        return EX_NOPERM;
    if (code == 409) /* the node is stopped and must run, or the reverse */
        return EX_USAGE;
    if (bytes_starts_with(reason, BYTES("no user ")))
        return EX_NOUSER;
    if (bytes_starts_with(reason, BYTES("no vhost ")))
        return EX_DATAERR;
    if (code != 404)
        return code == 412 || code == 500 ? EX_SOFTWARE : EX_UNAVAILABLE;
    if (command->gone_already != NULL && strstr(reason_text, command->gone_already) != NULL)
        return EX_OK;
    return command->status_if_absent != 0 ? command->status_if_absent : EX_DATAERR;
}

static void print_line_to(FILE *file, const char *template, const json_t *values) {
    struct buffer line = {0};
    template_write_text(&line, template, values);
    write_u8(&line, '\n');
    fwrite(line.data, 1, line.len, file);
    buffer_free(&line);
}

static bool judge_reply(struct call *call) {
    long code = call->reply.status;
    if (code / 100 == 2) {
        if (call_value(call, "reply.warning") != NULL)
            print_line_to(stderr, "Warning: <reply.warning>", call->values);
        const struct buffer *silent = &call->reply.silent_nodes;
        if (silent->len > 0 && call->command->columns != NULL) {
            call_set(call, "silent_nodes", json_stringn((const char *)silent->data, silent->len));
            print_line_to(stderr,
                          "Warning: this list leaves out <silent_nodes>, which did not answer",
                          call->values);
        }
        return true;
    }
    const char *reason = call_text(call, "reply.reason");
    int status = status_for_refusal(call->command, code, reason);
    if (status == EX_OK)
        return true;
    if (reason[0] == '\0')
        return call_fail(call, status, "%s answered with HTTP status %ld", call->http.place, code);
    return call_fail(call, status, "%s", reason);
}

static bool exchange(struct call *call, struct http_request request) {
    if (call->deadline_ms != 0)
        request.timeout_ms = max_u64(subtract_saturating(call->deadline_ms, now_ms()), 1);
    call->outcome = http_send(&call->http, request, &call->reply, &call->failure);
    if (call->outcome != HTTP_ANSWERED) {
        call->status = call->outcome == HTTP_TIMED_OUT   ? EX_TEMPFAIL
                       : call->outcome == HTTP_FORBIDDEN ? EX_NOPERM
                                                         : EX_UNAVAILABLE;
        return false;
    }
    const struct buffer *body = &call->reply.body;
    json_t *reply = json_loadb((const char *)body->data, body->len, JSON_ALLOW_NUL, NULL);
    call_set(call, "reply", reply);
    if (call->reply.message_count >= 0)
        call_set(call, "message_count", json_integer(call->reply.message_count));
    bool needs_body = body->len > 0 || call->reply.status == 200;
    if (reply == NULL && needs_body && call->reply.status / 100 == 2)
        return call_fail(call, EX_UNAVAILABLE, "%s is no management API: its answer is not JSON",
                         call->http.place);
    return judge_reply(call);
}

bool call_send(struct call *call, const char *request, struct bytes body) {
    if (!connect_once(call))
        return false;
    struct bytes rest = bytes_of(request), method, empty;
    struct buffer route = {0}, header = {0};
    word_next(&rest, ' ', &method);
    bool sent = template_write_route(&route, rest, call->values, &empty) ||
                call_fail(call, EX_USAGE, "<%.*s> must not be empty", BYTES_ARG(empty));
    if (sent) {
        char *verb = memory_printf("%.*s", BYTES_ARG(method));
        if (call->command->header != NULL && !bytes_is(method, "GET"))
            template_write_text(&header, call->command->header, call->values);
        write_u8(&route, 0);
        write_u8(&header, 0);
        sent = exchange(
            call, (struct http_request){.method = verb,
                                        .route = (const char *)route.data,
                                        .header = header.len > 1 ? (const char *)header.data : NULL,
                                        .body = body});
        free(verb);
    }
    buffer_free(&route);
    buffer_free(&header);
    return sent;
}

bool call_request(struct call *call, const char *request, const char *body) {
    struct buffer text = {0};
    if (body != NULL)
        template_write_body(&text, body, call->values);
    bool sent = call_send(call, request, buffer_bytes(&text));
    buffer_free(&text);
    return sent;
}

/* The name of the node reached, in the value "reached". */
static bool ask_name(struct call *call) {
    if (!call_request(call, "GET /api/app", NULL))
        return false;
    call_set(call, "reached", json_string(call_text(call, "reply.node")));
    return true;
}

bool call_learn_node(struct call *call) {
    if (call_value(call, "node") != NULL)
        return true;
    if (!ask_name(call))
        return false;
    call_set(call, "node", json_incref(call_value(call, "reached")));
    return true;
}

static bool names_node(const char *typed, const char *node) {
    size_t len = strchr(typed, '@') != NULL ? strlen(node) : strcspn(node, "@");
    return strlen(typed) == len && strncmp(typed, node, len) == 0;
}

/* Scripts for RabbitMQ call the node at hand "rabbit", with no host, with localhost, or with the
 * short or long name of its host. */
static bool may_mean_node(const char *typed, const char *node) {
    struct bytes host = bytes_of(typed), own_host = bytes_of(node), name, own_name, label,
                 own_label;
    word_next(&host, '@', &name);
    word_next(&own_host, '@', &own_name);
    bool is_here = bytes_is(host, "localhost") || bytes_equal(host, own_host);
    word_next(&host, '.', &label);
    word_next(&own_host, '.', &own_label);
    is_here |= bytes_equal(label, own_label) && (host.len == 0 || own_host.len == 0);
    return is_here && (bytes_is(name, "rabbit") || bytes_equal(name, own_name));
}

static const char *find_member(struct call *call, const char *typed) {
    size_t i;
    json_t *member;
    json_array_foreach(call_value(call, "reply"), i, member) {
        if (names_node(typed, value_text(member, "name")))
            return value_text(member, "name");
    }
    return NULL;
}

bool call_check_node(struct call *call) {
    const char *typed = json_string_value(json_object_get(call->given, "node"));
    if (typed == NULL)
        return true;
    if (!ask_name(call))
        return false;
    const char *reached = call_text(call, "reached");
    const char *meant = NULL;
    if (names_node(typed, reached) || strcmp(typed, "rabbit") == 0)
        meant = reached;
    else if (call_request(call, "GET /api/nodes?columns=name", NULL))
        meant = find_member(call, typed);
    else if (!may_mean_node(typed, reached))
        return false;
    if (meant == NULL && may_mean_node(typed, reached))
        meant = reached;
    if (meant != reached && call->command->reached_node_only)
        return call_fail(call, EX_USAGE, "%s acts on the node reached, which is %s, not %s",
                         call->command->name, reached, typed);
    if (meant != NULL) {
        call_set(call, "node", json_string(meant));
        return true;
    }
    return call_fail(
        call, EX_UNAVAILABLE,
        "%s is not in the cluster of %s; reach another broker with --data-dir or --url", typed,
        reached);
}

static bool mentions_node(const char *template) {
    return template != NULL && strstr(template, "<node>") != NULL;
}

static bool announce_and_run(struct call *call) {
    const struct command *command = call->command;
    if ((mentions_node(command->banner) || mentions_node(command->done)) && !call_learn_node(call))
        return false;
    if (command->banner != NULL)
        call_announce(call, command->banner);
    if (call_flag(call, "dry-run") && !command->rehearses)
        return true;
    return command->run != NULL ? command->run(call) : call_perform(call);
}

bool call_run(struct call *call) {
    start_the_clock(call);
    if (!call->command->checks_node_itself)
        return call_check_node(call) && announce_and_run(call);
    call_set(call, "node", NULL);
    return announce_and_run(call);
}

bool call_run_other(struct call *call, const char *name) {
    const struct command *own = call->command;
    call->command = command_find(name);
    putchar('\n');
    bool succeeded = announce_and_run(call);
    call->command = own;
    return succeeded;
}

bool call_perform(struct call *call) {
    const struct command *command = call->command;
    if (command->columns != NULL)
        return listing_fetch(call, command->request) &&
               listing_print(call, call_value(call, "reply"));
    return call_request(call, command->request, command->body) &&
           (command->done == NULL || call_say(call, command->done));
}

bool call_read_password(struct call *call) {
    char *line = NULL;
    size_t capacity = 0;
    const char *password = isatty(STDIN_FILENO)                   ? getpass("Password: ")
                           : getline(&line, &capacity, stdin) > 0 ? line
                                                                  : NULL;
    size_t len = password != NULL ? strcspn(password, "\r\n") : 0;
    call_set(call, "password", len > 0 ? json_stringn(password, len) : NULL);
    free(line);
    return call_value(call, "password") != NULL ||
           call_fail(call, EX_SOFTWARE,
                     "no password, as an argument or in UTF-8 on standard input");
}

bool printed_as_json(const struct call *call, const json_t *value) {
    if (call_formats(call, "json"))
        print_json(value);
    return call_formats(call, "json");
}

void print_line(const char *template, const json_t *values) {
    print_line_to(stdout, template, values);
}

void print_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_ANY_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
}

void call_announce(struct call *call, const char *template) {
    if (call_flag(call, "quiet") || call_flag(call, "silent") || call_formats(call, "json") ||
        call_formats(call, "csv"))
        return;
    print_line(template, call->values);
    fflush(stdout);
}

bool call_say(struct call *call, const char *template) {
    if (!call_formats(call, "json")) {
        print_line(template, call->values);
        return true;
    }
    struct buffer text = {0};
    template_write_text(&text, template, call->values);
    json_t *result = json_pack("{sssO*so}", "result", "ok", "node", call_value(call, "node"),
                               "message", value_from_bytes(buffer_bytes(&text)));
    print_json(result);
    json_decref(result);
    buffer_free(&text);
    return true;
}
