/* The move of a classic queue has begun between two whole nodes, and a script speaks for one of
 * them. The other may give the move up, but must not crash. */
#include "broker/relocation/state.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/frame.h"
#include "codec/amqp091/method.h"
#include "os/file.h"
#include "unit/node_rig.h"

#include <assert.h>

enum { NODES = 2, STEPS_MAX = 32 };

struct member {
    struct os *os;
    struct node *node;
    enum node_event event;
    bool has_event;
};

static void notify(void *context, enum node_event event) {
    struct member *member = context;
    member->event = event;
    member->has_event = true;
}

static bool has_event(void *context) {
    return ((struct member *)context)->has_event;
}

static void await_event(struct sim *sim, struct member *member, enum node_event event) {
    bool came = sim_run_until(sim, has_event, member, RIG_TIMEOUT_MS);
    assert(came && member->event == event);
    member->has_event = false;
}

static void start(struct member *member, struct sim *sim, const char *name) {
    static const struct config *config;
    if (config == NULL)
        config = node_rig_configure("cluster.secret_file = /secret\n"
                                    "cluster_formation.classic_config.nodes.1 = n@a\n"
                                    "cluster_formation.classic_config.nodes.2 = n@b\n");
    *member = (struct member){.os = sim_boot(sim_add_host(sim, name + 2))};
    struct file *file;
    file_open(member->os, "/secret", FILE_WRITE | FILE_CREATE, &file);
    file_write(file, BYTES("the two nodes share this secret"), 0);
    file_close(&file);
    struct error err;
    member->node = node_start(member->os,
                              &(struct node_options){.config = config,
                                                     .name = name,
                                                     .data_dir = "/data",
                                                     .without_http = true,
                                                     .without_peer_tls = true,
                                                     .notify = notify,
                                                     .context = member},
                              &err);
}

static const struct node_parts *parts_of(const struct member *member) {
    return node_parts(member->node);
}

static struct queue_def *queue_of(const struct member *member) {
    struct list_node *first = list_first(&parts_of(member)->catalog->queues);
    return first != NULL ? container_of(first, struct queue_def, in_catalog) : NULL;
}

static bool has_queue(void *member) {
    return queue_of(member) != NULL;
}

static bool is_moving(void *member) {
    return queue_of(member)->relocation.to != 0;
}

static size_t ignore(void *context, struct bytes data) {
    (void)context;
    return data.len;
}

static void ignore_close(void *context, const char *reason) {
    (void)context;
    (void)reason;
}

static struct socket *declare(const struct member *home) {
    static const struct socket_events events = {.received = ignore, .closed = ignore_close};
    struct socket *socket = socket_connect(
        home->os, (struct endpoint){.host = "a", .port = RIG_PORT}, NULL, &events, NULL);
    struct buffer out = {0};
    put_guest_handshake(&out);
    method_put(&out, 1, &(struct method){.id = METHOD_CHANNEL_OPEN});
    method_put(&out, 1,
               &(struct method){.id = METHOD_QUEUE_DECLARE, .queue = BYTES("q"), .durable = true});
    socket_send(socket, buffer_bytes(&out));
    buffer_free(&out);
    return socket;
}

/* Most heads name this move and have sizes that fit, or they would not get far. */
static void send_step(struct cursor *script, const struct member *sender,
                      const struct member *target, uint64_t number, uint64_t *sent_bytes) {
    uint64_t queue = queue_of(target)->id;
    uint8_t kind = read_u8(script) % 8, value = read_u8(script);
    struct bytes rest = read_short_string(script);
    struct slice body = slice_copy(read_short_string(script));
    struct buffer head = {0};
    if (kind != 0) {
        write_u8(&head, kind);
        write_varint(&head, queue);
        write_varint(&head, number);
        write_varint(&head, value < 224 ? value : UINT64_MAX >> (255 - value));
    }
    if (kind == RELOCATION_IMAGE && rest.len == 1) {
        write_u64(&head, rest.data[0]);
        write_u64(&head, *sent_bytes);
    } else {
        write_bytes(&head, rest);
    }
    *sent_bytes += kind == RELOCATION_ENTRY ? relocation_cost(body) : 0;
    /* The image is stored but never opened: a node halts, rightly, at what it takes for newer data.
     */
    if (kind == RELOCATION_IMAGE || kind == 0)
        catalog_submit(
            parts_of(target)->catalog,
            &(struct catalog_command){CATALOG_END_RELOCATION,
                                      .end_relocation = {queue, number, RELOCATION_CANCELLED}},
            NULL, NULL);
    peers_send(parts_of(sender)->peers, peers_self(parts_of(target)->peers), PEER_RELOCATION,
               buffer_bytes(&head), body);
    buffer_free(&head);
    slice_release(&body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct cursor script = cursor_over((struct bytes){data, size});
    uint8_t choice = read_u8(&script);
    struct sim *sim = sim_new(choice / 2 % 4);
    struct member members[NODES], *sender = &members[choice % 2],
                                  *target = &members[1 - choice % 2];
    start(&members[0], sim, "n@a");
    start(&members[1], sim, "n@b");
    for (int i = 0; i < NODES; i++)
        await_event(sim, &members[i], NODE_READY);
    struct socket *socket = declare(&members[0]);
    bool is_set = sim_run_until(sim, has_queue, target, RIG_TIMEOUT_MS);
    assert(is_set);

    peers_serve(parts_of(sender)->peers, PEER_RELOCATION, NULL, NULL);
    catalog_submit(
        parts_of(target)->catalog,
        &(struct catalog_command){
            CATALOG_BEGIN_RELOCATION,
            .begin_relocation = {queue_of(target)->id, peers_self(parts_of(&members[1])->peers)}},
        NULL, NULL);
    is_set = sim_run_until(sim, is_moving, target, RIG_TIMEOUT_MS);
    assert(is_set);
    uint64_t number = queue_of(target)->relocation.number, sent_bytes = 0;
    for (int step = 0; step < STEPS_MAX && cursor_has_more(&script); step++) {
        send_step(&script, sender, target, number, &sent_bytes);
        sim_run_for(sim, read_u8(&script) % 4);
    }
    sim_run_for(sim, 50);

    socket_close(&socket, 0);
    for (int i = 0; i < NODES; i++)
        node_stop(members[i].node);
    for (int i = 0; i < NODES; i++) {
        await_event(sim, &members[i], NODE_STOPPED);
        node_free(&members[i].node);
        os_free(&members[i].os);
    }
    sim_free(&sim);
    return 0;
}
