#include "sim/keeper.h"

#include "sim/run.h"

#include <stdio.h>

static struct keeper *keeper_of(struct client *client) {
    return container_of(client, struct keeper, client);
}

static struct site *home_of(struct run *run) {
    return &run->sites[run->plan.classic_home];
}

static void on_opened(struct client *client) {
    struct keeper *keeper = keeper_of(client);
    char name[32];
    keeper->generation += !keeper->has_declared;
    (void)snprintf(name, sizeof name, "kept-%u", keeper->generation);
    if (!keeper->has_declared) {
        client_send(client, (struct method){.id = METHOD_QUEUE_DECLARE,
                                            .queue = bytes_of(name),
                                            .durable = true,
                                            .auto_delete = true});
        return;
    }
    keeper->has_declared = false;
    keeper->home_boots = home_of(client->run)->boots;
    client_send(client, (struct method){.id = METHOD_BASIC_CONSUME,
                                        .queue = bytes_of(name),
                                        .consumer_tag = BYTES("auto-delete")});
    client_send(client, (struct method){.id = METHOD_QUEUE_DECLARE, .exclusive = true});
    client->only_site = home_of(client->run);
}

static void check_cancel(struct keeper *keeper, struct bytes tag) {
    struct run *run = keeper->client.run;
    const struct site *home = home_of(run);
    bool has_home_ended = site_parts(home) == NULL || home->boots != keeper->home_boots;
    /* A node that is drained puts its new queues elsewhere. */
    bool is_excused = bytes_is(tag, "auto-delete") && (has_home_ended || home->was_drained);
    if (!run_may_give_up_on_nodes(run) && !is_excused)
        run_fail(run, "a short silence has cost the keeper its %.*s queue", BYTES_ARG(tag));
    client_drop(&keeper->client);
}

static void on_method(struct client *client, const struct method *method) {
    struct keeper *keeper = keeper_of(client);
    if (method->id == METHOD_BASIC_CANCEL) {
        check_cancel(keeper, method->consumer_tag);
    } else if (method->id == METHOD_QUEUE_DECLARE_OK &&
               bytes_starts_with(method->queue, BYTES("kept-"))) {
        keeper->has_declared = true;
        client->only_site = NULL;
        client_drop(client);
    } else if (method->id == METHOD_QUEUE_DECLARE_OK) {
        client_send(client, (struct method){.id = METHOD_BASIC_CONSUME,
                                            .queue = method->queue,
                                            .consumer_tag = BYTES("exclusive")});
    }
}

/* As without a majority, with a full disk, or while the home is down. */
static bool may_be_refused(struct client *client, const struct method *close) {
    (void)client;
    return close->failed_method == METHOD_QUEUE_DECLARE ||
           close->failed_method == METHOD_BASIC_CONSUME;
}

struct keeper *keeper_new(struct run *run) {
    static const struct client_role role = {
        .opened = on_opened, .method = on_method, .may_be_refused = may_be_refused};
    struct keeper *keeper = memory_zalloc(sizeof *keeper);
    keeper->client.only_site = home_of(run);
    client_start(&keeper->client, run, &role, "keeper");
    return keeper;
}
