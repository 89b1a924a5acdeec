#include "unit/node_rig.h"

#include "codec/amqp091/frame.h"
#include "codec/amqp091/method.h"

#include <assert.h>

static void notify(void *context, enum node_event event) {
    struct node_rig *rig = context;
    rig->event = event;
    rig->has_event = true;
}

static bool has_event(void *context) {
    return ((struct node_rig *)context)->has_event;
}

static void await_event(struct node_rig *rig, enum node_event event) {
    bool came = sim_run_until(rig->sim, has_event, rig, RIG_TIMEOUT_MS);
    assert(came && rig->event == event);
    rig->has_event = false;
}

struct config *node_rig_configure(const char *settings) {
    struct config *config = config_new();
    struct error err;
    bool is_valid = config_read(config, "rabbitmq.conf", bytes_of(settings), &err) &&
                    config_finish(config, &err);
    assert(is_valid);
    return config;
}

static void start(struct node_rig *rig, const struct config *config,
                  const struct auth_backend *backend) {
    *rig = (struct node_rig){.sim = sim_new(1)};
    struct error err;
    rig->os = sim_boot(sim_add_host(rig->sim, RIG_HOST));
    struct node_options options = {.config = config,
                                   .name = "coney@" RIG_HOST,
                                   .data_dir = "/data",
                                   .without_http = true,
                                   .last_backend = backend,
                                   .notify = notify,
                                   .context = rig};
    rig->node = node_start(rig->os, &options, &err);
    await_event(rig, NODE_READY);
}

void node_rig_start_with(struct node_rig *rig, const struct config *config) {
    start(rig, config, NULL);
}

void node_rig_start_with_backend(struct node_rig *rig, const char *settings,
                                 const struct auth_backend *backend) {
    struct config *config = node_rig_configure(settings);
    start(rig, config, backend);
    rig->config = config;
}

void node_rig_start(struct node_rig *rig, const char *settings) {
    node_rig_start_with_backend(rig, settings, NULL);
}

void node_rig_stop(struct node_rig *rig) {
    node_stop(rig->node);
    await_event(rig, NODE_STOPPED);
    node_free(&rig->node);
    os_free(&rig->os);
    sim_free(&rig->sim);
    config_free(&rig->config);
}

void put_guest_handshake(struct buffer *out) {
    write_bytes(out, BYTES(PROTOCOL_HEADER));
    method_put(out, 0,
               &(struct method){.id = METHOD_CONNECTION_START_OK,
                                .mechanism = BYTES("PLAIN"),
                                .response = BYTES("\0guest\0guest")});
    method_put(out, 0,
               &(struct method){
                   .id = METHOD_CONNECTION_TUNE_OK, .channel_max = 2, .frame_max = RIG_FRAME_MAX});
    method_put(out, 0, &(struct method){.id = METHOD_CONNECTION_OPEN, .virtual_host = BYTES("/")});
}
