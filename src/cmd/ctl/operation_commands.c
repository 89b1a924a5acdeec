#include "cmd/ctl/call.h"
#include "cmd/ctl/report.h"

#include <errno.h>
#include <sys/stat.h>

#define CLOSE_CONNECTION "DELETE /api/connections/<connection>"
#define WITH_EXPLANATION "X-Reason: <explanation>"

static bool run_delete_queue(struct call *call) {
    if (call_perform(call))
        return true;
    if (call->reply.status == 400) /* it is in use, or not empty */
        call->status = EX_DATAERR;
    return false;
}

static bool run_close_connection(struct call *call) {
    call_set(call, "connection", value_name_of_pid(call_value(call, "pid")));
    return call_perform(call);
}

static bool is_to_be_closed(const struct call *call, const json_t *connection) {
    const json_t *vhost = json_object_get(call->given, "vhost");
    return (vhost == NULL || json_equal(vhost, json_object_get(connection, "vhost"))) &&
           (call_flag(call, "global") ||
            json_equal(call_value(call, "node"), json_object_get(connection, "node")));
}

static bool run_close_all_connections(struct call *call) {
    json_int_t delay = json_integer_value(call_value(call, "per-connection-delay"));
    uint64_t delay_ms = delay > 0 ? (uint64_t)delay : 0;
    if (!call_learn_node(call) ||
        !call_request(call, "GET /api/connections?columns=name,node,vhost", NULL))
        return false;
    json_t *connections = json_incref(call_value(call, "reply"));
    json_int_t closed = 0, limit = json_integer_value(call_value(call, "limit"));
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(connections) && (limit == 0 || closed < limit);
         i++) {
        const json_t *connection = json_array_get(connections, i);
        if (!is_to_be_closed(call, connection))
            continue;
        call_set(call, "connection", json_incref(json_object_get(connection, "name")));
        ok = (closed == 0 || call_pause_ms(call, "the next connection", delay_ms)) &&
             call_request(call, CLOSE_CONNECTION, NULL);
        closed++;
    }
    json_decref(connections);
    call_set(call, "count", json_integer(closed));
    return ok && call_say(call, "Closed <count> connections");
}

static bool names_a_file(const struct call *call) {
    return call_value(call, "file") != NULL && strcmp(call_text(call, "file"), "-") != 0;
}

static bool file_failed(struct call *call, const char *verb) {
    return call_fail(call, EX_DATAERR, "cannot %s %s: %s", verb,
                     names_a_file(call) ? call_text(call, "file") : "standard input",
                     strerror(errno));
}

/* A new file is for its owner alone: it holds the hashes of passwords. */
static bool write_file(const char *path, struct bytes contents) {
    umask(0077);
    FILE *file = fopen(path, "we");
    if (file == NULL)
        return false;
    bool written = fwrite(contents.data, 1, contents.len, file) == contents.len;
    return fclose(file) == 0 && written;
}

static bool run_export_definitions(struct call *call) {
    if (names_a_file(call))
        call_announce(call, "Exporting definitions in JSON to a file at \"<file>\" ...");
    if (!call_request(call, "GET /api/definitions", NULL))
        return false;
    write_u8(&call->reply.body, '\n');
    struct bytes contents = buffer_bytes(&call->reply.body);
    if (names_a_file(call))
        return write_file(call_text(call, "file"), contents) || file_failed(call, "write");
    fwrite(contents.data, 1, contents.len, stdout);
    return true;
}

static bool read_input(struct call *call, struct buffer *contents) {
    enum { PIECE = 65536, MOST = 1 << 30 };
    FILE *file = names_a_file(call) ? fopen(call_text(call, "file"), "re") : stdin;
    if (file == NULL)
        return file_failed(call, "read");
    while (!feof(file) && !ferror(file) && contents->len <= MOST)
        contents->len += fread(buffer_reserve(contents, PIECE), 1, PIECE, file);
    bool read = !ferror(file) || file_failed(call, "read");
    if (file != stdin)
        fclose(file);
    return read &&
           (contents->len <= MOST || call_fail(call, EX_DATAERR, "the input is over 1 GiB"));
}

static void print_import_notes(const struct call *call) {
    static const struct paragraph notes[][2] = {
        {{NULL, "skipped", "Skipped: <>"}},
        {{NULL, "differing", "Differs: <>"}},
    };
    const json_t *reply = call_value(call, "reply");
    if (call_formats(call, "json") && reply != NULL)
        print_json(reply);
    for (size_t i = 0; !call_formats(call, "json") && i < sizeof notes / sizeof *notes; i++)
        if (json_array_size(json_object_get(reply, notes[i]->each)) > 0)
            report_print(notes[i], reply);
}

static bool run_import_definitions(struct call *call) {
    call_announce(call, names_a_file(call)
                            ? "Importing definitions in JSON from a file at \"<file>\" ..."
                            : "Importing definitions in JSON from standard input ...");
    struct buffer contents = {0};
    bool imported = read_input(call, &contents) &&
                    call_send(call, "POST /api/definitions?skip-if-unchanged=<skip-if-unchanged>",
                              buffer_bytes(&contents));
    buffer_free(&contents);
    if (imported)
        print_import_notes(call);
    else if (call->reply.status == 400)
        call->status = EX_DATAERR;
    return imported;
}

/* clang-format off */
static const struct command commands[] = {
    {"purge_queue", "vhost", "<queue>", .summary = "Removes a queue's ready messages",
     .banner = "Purging queue '<queue>' in vhost '<vhost>' ...",
     .request = "DELETE /api/queues/<vhost>/<queue>/contents"},
    {"delete_queue", "vhost if-empty if-unused force", "<queue>",
     .summary = "Deletes a queue; --force changes nothing, as no queue is protected",
     .banner = "Deleting queue '<queue>' on vhost '<vhost>' ...",
     .request = "DELETE /api/queues/<vhost>/<queue>?if-empty=<if-empty>&if-unused=<if-unused>",
     .done = "Queue was successfully deleted with <message_count> ready messages",
     .run = run_delete_queue, .status_if_absent = EX_USAGE},
    {"close_connection", NULL, "<pid> <explanation>", .summary = "Closes a client's connection",
     .banner = "Closing connection <pid>, reason: <explanation>...",
     .request = CLOSE_CONNECTION, .header = WITH_EXPLANATION, .run = run_close_connection,
     .gone_already = "no connection '"},
    {"delete_mqtt_session", "vhost", "<client_id>", .summary = "Closes and discards a stored MQTT session",
     .banner = "Deleting the MQTT session \"<client_id>\" in vhost \"<vhost>\" ...",
     .request = "DELETE /api/mqtt/sessions/<vhost>/<client_id>"},
    {"delete_mqtt_retained", "vhost", "<topic>", .summary = "Deletes a topic's retained message",
     .banner = "Deleting the retained message of \"<topic>\" in vhost \"<vhost>\" ...",
     .request = "DELETE /api/mqtt/retained/<vhost>/<topic>"},
    {"close_all_connections", "vhost global limit per-connection-delay", "<explanation>",
     .summary = "Closes the node's connections, or those to one virtual host; with --global, every node's",
     .banner = "Closing connections, reason: <explanation>...",
     .header = WITH_EXPLANATION, .run = run_close_all_connections,
     .gone_already = "no connection '"},
    {"close_all_user_connections", NULL, "<username> <explanation>", .summary = "Closes a user's connections",
     .banner = "Closing connections of user <username>, reason: <explanation>...",
     .request = "DELETE /api/connections/username/<username>", .header = WITH_EXPLANATION},
    {"export_definitions", "format", "<file>", .summary = "Writes the users, topology and policies as JSON",
     .run = run_export_definitions, .timeout_seconds = 300},
    {"import_definitions", "format skip-if-unchanged", "[<file>]",
     .summary = "Imports such a file, from Coney or RabbitMQ: all of it or nothing",
     .run = run_import_definitions, .timeout_seconds = 300},
    {0},
};
/* clang-format on */

const struct section operation_section = {"Queues, connections and definitions", commands};
