/* A shovel of a whole node, on a simulated machine, connects to a server that sends the input. The
 * first byte chooses the shovel's protocol, and whether the server is its source. The input is also
 * read as a URI and as a link's settings. */
#include "base/cursor.h"
#include "bridge/bridges.h"
#include "bridge/settings.h"
#include "bridge/uri.h"
#include "catalog/catalog.h"
#include "os/socket.h"
#include "unit/node_rig.h"

#include <assert.h>

enum { SERVER_PORT = 5999, MARK_PAUSE = 0xfe };

static size_t ignore(void *context, struct bytes data) {
    (void)context;
    return data.len;
}

static void hung_up(void *context, const char *reason) {
    (void)reason;
    socket_abort(context);
}

static void accepted(void *context, struct socket *socket) {
    static const struct socket_events events = {.received = ignore, .closed = hung_up};
    *(struct socket **)context = socket;
    socket_start(socket, &events, context);
}

static void read_as_definition(struct bytes input) {
    struct uri uri;
    struct error err;
    if (uri_parse(input, &uri, &err)) {
        assert(strchr(uri.shown, '?') == NULL);
        uri_free(&uri);
    }
    if (table_validate(input) == TABLE_VALID) {
        settings_check(BYTES(COMPONENT_SHOVEL), input, &err);
        settings_check(BYTES(COMPONENT_UPSTREAM), input, &err);
        settings_check(BYTES(COMPONENT_UPSTREAM_SET), input, &err);
    }
}

static void submit(const struct node_rig *rig, enum catalog_op op, struct bytes settings) {
    catalog_submit(node_parts(rig->node)->catalog,
                   &(struct catalog_command){
                       op, BYTES("/"),
                       .parameter = {BYTES("s"), settings, .component = BYTES(COMPONENT_SHOVEL)}},
                   NULL, NULL);
}

static void define_shovel(const struct node_rig *rig, bool is_amqp10, bool is_source) {
    struct buffer settings = {0};
    table_put_text(&settings, is_source ? "src-uri" : "dest-uri", "amqp://localhost:5999");
    table_put_text(&settings, is_source ? "dest-uri" : "src-uri", "amqp://");
    table_put_text(&settings, is_source ? "dest-queue" : "src-queue", "q");
    table_put_text(&settings, is_source ? "src-protocol" : "dest-protocol",
                   is_amqp10 ? "amqp10" : "amqp091");
    if (is_amqp10)
        table_put_text(&settings, is_source ? "src-address" : "dest-address", "a");
    else
        table_put_text(&settings, is_source ? "src-queue" : "dest-queue", "a");
    table_put_bool(&settings, "dest-add-forward-headers", true);
    table_put_i64(&settings, "reconnect-delay", 0);
    submit(rig, CATALOG_PUT_VHOST_PARAMETER, buffer_bytes(&settings));
    buffer_free(&settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (config == NULL)
        config = node_rig_configure("");
    read_as_definition((struct bytes){data, size});

    struct node_rig rig = {0};
    struct socket *server = NULL;
    struct error err;
    node_rig_start_with(&rig, config);
    struct listener *listener = listener_open(rig.os, (struct endpoint){.port = SERVER_PORT}, NULL,
                                              accepted, &server, &err);
    struct cursor script = cursor_over((struct bytes){data, size});
    uint8_t choice = read_u8(&script);
    define_shovel(&rig, choice & 1, choice & 2);
    sim_run_for(rig.sim, 300);
    assert(server != NULL);
    while (cursor_has_more(&script) && server != NULL) {
        uint8_t c = read_u8(&script);
        if (c == MARK_PAUSE)
            sim_run_for(rig.sim, 50);
        else
            write_u8(socket_output(server), c);
    }
    sim_run_for(rig.sim, 200);
    submit(&rig, CATALOG_DELETE_VHOST_PARAMETER, (struct bytes){0});
    sim_run_for(rig.sim, 200);
    assert(bridges_next_link(node_parts(rig.node)->bridges, NULL) == NULL);
    if (server != NULL)
        socket_abort(&server);
    listener_close(&listener);
    node_rig_stop(&rig);
    return 0;
}
