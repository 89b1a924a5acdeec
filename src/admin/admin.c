#include "admin/admin.h"

#include "admin/http/request.h"
#include "admin/http/server.h"
#include "admin/state.h"
#include "base/memory.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

#include <stdlib.h>

/* The index of a module, or for NULL how many there are. */
static size_t module_index(const struct admin_module *module) {
    size_t index = 0;
    while (admin_modules[index] != module)
        index++;
    return index;
}

struct admin *admin_new(const struct admin_options *options) {
    struct admin *admin = memory_zalloc(sizeof *admin);
    admin->node = *options;
    admin->loop = os_loop(options->os);
    admin->started_at_ms = admin->loop->now_ms;
    admin->is_stopped = options->app != NULL && options->app->is_stopped;
    admin->http = http_server_new(admin);
    admin->module_states = memory_zalloc(module_index(NULL) * sizeof(void *));
    if (admin->is_stopped)
        return admin;
    for (size_t i = 0; admin_modules[i] != NULL; i++)
        if (admin_modules[i]->create != NULL)
            admin->module_states[i] = admin_modules[i]->create(admin);
    remote_serve(admin);
    return admin;
}

const struct admin_options *admin_node(const struct admin *admin) {
    return &admin->node;
}

void *admin_module_state(struct admin *admin, const struct admin_module *module) {
    return admin->module_states[module_index(module)];
}

void admin_add_listener(struct admin *admin, struct admin_listener listener) {
    admin->listeners = array_reserve(admin->listeners, &admin->listener_capacity,
                                     admin->listener_count + 1, sizeof listener);
    admin->listeners[admin->listener_count++] = listener;
}

static const char *const protocols[][2] = {
    [SURFACE_MANAGEMENT] = {"http", "https"},
    [SURFACE_METRICS] = {"http/prometheus", "https/prometheus"}};

bool admin_listen(struct admin *admin, enum admin_surface surface, struct endpoint where,
                  struct tls_context *tls, struct error *err) {
    struct listener *listener = http_server_listen(admin->http, surface, where, tls, err);
    if (listener != NULL && surface != SURFACE_LOCAL)
        admin_add_listener(
            admin, (struct admin_listener){
                       .protocol = protocols[surface][tls != NULL],
                       .address = listener_address(listener),
                       .tls = tls,
                       .purpose = surface == SURFACE_METRICS ? "Prometheus metrics" : "HTTP API"});
    return listener != NULL;
}

void admin_remove_listeners(struct admin *admin, const char *protocol) {
    size_t kept = 0;
    for (size_t i = 0; i < admin->listener_count; i++)
        if (strcmp(admin->listeners[i].protocol, protocol) != 0)
            admin->listeners[kept++] = admin->listeners[i];
    admin->listener_count = kept;
}

void admin_stop_listening(struct admin *admin, enum admin_surface surface) {
    http_server_stop_listening(admin->http, surface);
    admin_remove_listeners(admin, protocols[surface][false]);
    admin_remove_listeners(admin, protocols[surface][true]);
}

void admin_set_ready(struct admin *admin) {
    admin->is_ready = true;
}

bool admin_is_ready(const struct admin *admin) {
    return admin->is_ready;
}

static void run_sequel(struct task *task) {
    struct admin *admin = container_of(task, struct admin, sequel.task);
    admin->sequel.run(admin->sequel.ctx);
}

void admin_then(struct admin *admin, void (*run)(void *ctx), void *ctx) {
    admin->sequel.run = run;
    admin->sequel.ctx = ctx;
    admin->sequel.task.run = run_sequel;
    task_postpone(admin->loop, &admin->sequel.task);
}

bool admin_wind_down(struct admin *admin) {
    bool have_ended = true;
    for (size_t i = 0; admin_modules[i] != NULL; i++)
        if (admin_modules[i]->wind_down != NULL)
            have_ended &= admin_modules[i]->wind_down(admin->module_states[i]);
    return have_ended;
}

void admin_close(struct admin *admin) {
    if (admin->http == NULL)
        return;
    if (!admin->is_stopped)
        peers_serve(admin->node.peers, PEER_ADMIN, NULL, NULL);
    for (struct list_node *n = list_first(&admin->requests); n != NULL;
         n = list_next(&admin->requests, n))
        request_end(container_of(n, struct request, in_admin));
    http_server_free(&admin->http);
    task_cancel(&admin->sequel.task);
    for (size_t i = 0; admin_modules[i] != NULL; i++) {
        if (admin_modules[i]->destroy != NULL && !admin->is_stopped) {
            admin_modules[i]->destroy(admin->module_states[i]);
            admin->module_states[i] = NULL;
        }
    }
}

void admin_free(struct admin **handle) {
    struct admin *admin = *handle;
    if (admin == NULL)
        return;
    *handle = NULL;
    admin_close(admin);
    while (!list_is_empty(&admin->requests))
        request_free(container_of(list_first(&admin->requests), struct request, in_admin));
    free(admin->module_states);
    free(admin->listeners);
    free(admin);
}
