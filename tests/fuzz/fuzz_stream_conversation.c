/* Two clients of the stream protocol talk to a whole node on a simulated machine. The input is a
 * script: most steps send a well-formed command on a few names, and some send any bytes. Whatever
 * they do, the node forgets them once they have left. */
#include "base/memory.h"
#include "client/inspect.h"
#include "codec/stream/command.h"
#include "unit/node_rig.h"

#include <assert.h>

enum { CLIENTS = 2, PORT = 5552 };

/* The fields of each command, as letters: see put_field. */
static const char *const layouts[KEY_END] = {
    [KEY_DECLARE_PUBLISHER] = "cinn",
    [KEY_PUBLISH] = "ie",
    [KEY_QUERY_SEQUENCE] = "cnn",
    [KEY_DELETE_PUBLISHER] = "ci",
    [KEY_SUBSCRIBE] = "cinohp",
    [KEY_CREDIT] = "ih",
    [KEY_STORE_OFFSET] = "nnq",
    [KEY_QUERY_OFFSET] = "cnn",
    [KEY_UNSUBSCRIBE] = "ci",
    [KEY_CREATE] = "cnp",
    [KEY_DELETE] = "cn",
    [KEY_METADATA] = "cl",
    [KEY_CLOSE] = "chn",
    [KEY_ROUTE] = "cnn",
    [KEY_PARTITIONS] = "cn",
    [KEY_CONSUMER_UPDATE] = "cho",
    [KEY_STATS] = "cn",
    [KEY_CREATE_SUPER_STREAM] = "cnllp",
    [KEY_DELETE_SUPER_STREAM] = "cn",
    [KEY_RESOLVE_OFFSET] = "cnop",
};

static void put_name(struct buffer *out, uint8_t choice) {
    static const char *const names[] = {"a", "b", "c", ""};
    write_stream_string(out, bytes_of(names[choice % ARRAY_LEN(names)]));
}

static void put_pairs(struct buffer *out, uint8_t chosen) {
    static const char *const pairs[8][2] = {{"single-active-consumer", "true"},
                                            {"name", "a"},
                                            {"super-stream", "c"},
                                            {"filter.0", "a"},
                                            {"match-unfiltered", "true"},
                                            {"max-length-bytes", "1"},
                                            {"max-age", "1s"},
                                            {"stream-max-segment-size-bytes", "1"}};
    write_u32(out, __builtin_popcount(chosen));
    for (unsigned i = 0; i < ARRAY_LEN(pairs); i++)
        if (chosen & 1U << i)
            write_stream_pair(out, bytes_of(pairs[i][0]), bytes_of(pairs[i][1]));
}

static void put_field(struct buffer *out, char field, struct cursor *script) {
    uint8_t choice = read_u8(script);
    if (field == 'c') { /* a correlation id */
        write_u32(out, choice);
    } else if (field == 'i') { /* a publisher's or a subscription's */
        write_u8(out, choice % 3);
    } else if (field == 'h') {
        write_u16(out, choice);
    } else if (field == 'q') {
        write_u64(out, choice);
    } else if (field == 'n') {
        put_name(out, choice);
    } else if (field == 'p') {
        put_pairs(out, choice);
    } else if (field == 'o') {
        write_u16(out, 1 + choice % OFFSET_TIME);
        if (1 + choice % OFFSET_TIME >= OFFSET_AT)
            write_u64(out, choice / OFFSET_TIME);
    } else { /* a list of names, or of entries */
        write_u32(out, choice % 4);
        for (uint8_t i = 0; i < choice % 4; i++) {
            if (field == 'l') {
                put_name(out, i);
                continue;
            }
            write_u64(out, read_u8(script));
            put_name(out, choice / 4);
            write_long_string(out, BYTES("message"));
        }
    }
}

static void put_command(struct buffer *out, enum stream_key key, struct cursor *script) {
    size_t opened = stream_frame_open(out, key == KEY_CONSUMER_UPDATE ? key | KEY_RESPONSE : key,
                                      stream_highest_version(key));
    if (layouts[key] == NULL)
        write_bytes(out, read_short_string(script));
    for (const char *field = layouts[key]; field != NULL && *field != '\0'; field++)
        put_field(out, *field, script);
    stream_frame_close(out, opened);
}

static size_t discard(void *context, struct bytes data) {
    (void)context;
    return data.len;
}

static void hung_up(void *socket, const char *reason) {
    (void)reason;
    socket_abort(socket);
}

static void take_step(struct node_rig *rig, struct socket *sockets[CLIENTS],
                      struct cursor *script) {
    static const struct socket_events events = {.received = discard, .closed = hung_up};
    uint8_t step = read_u8(script);
    struct socket **socket = &sockets[step & 1];
    unsigned action = step >> 1;
    if (*socket == NULL) {
        *socket = socket_connect(rig->os, (struct endpoint){.host = "localhost", .port = PORT},
                                 NULL, &events, (void *)socket);
        if (action != 127)
            socket_send(*socket,
                        BYTES("\0\0\0\x1f\0\x13\0\1\0\0\0\1\0\5PLAIN\0\0\0\x0c\0guest\0guest"
                              "\0\0\0\x0b\0\x15\0\1\0\0\0\2\0\1/"));
    }
    if (action < 3 * KEY_END)
        put_command(socket_output(*socket), action % KEY_END, script);
    else if (action < 124)
        sim_run_for(rig->sim, read_u8(script));
    else if (action < 126)
        socket_abort(socket);
    else
        socket_send(*socket, read_short_string(script));
}

static bool has_no_clients(void *node) {
    struct client_server_facts facts = client_server_facts(node_parts(node)->clients);
    return facts.connections == 0 && facts.channels == 0 && facts.publishers == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (config == NULL)
        config = node_rig_configure("stream.listeners.tcp.1 = 5552\n");
    struct node_rig rig = {0};
    struct socket *sockets[CLIENTS] = {0};
    node_rig_start_with(&rig, config);
    for (struct cursor script = cursor_over((struct bytes){data, size}); cursor_has_more(&script);)
        take_step(&rig, sockets, &script);
    sim_run_for(rig.sim, 100);
    for (size_t i = 0; i < CLIENTS; i++)
        socket_abort(&sockets[i]);
    bool are_forgotten = sim_run_until(rig.sim, has_no_clients, rig.node, RIG_TIMEOUT_MS);
    assert(are_forgotten);
    node_rig_stop(&rig);
    return 0;
}
