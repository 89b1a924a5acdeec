#include "sim/shoveller.h"

#include "bridge/bridges.h"
#include "bridge/link.h"
#include "bridge/settings.h"
#include "catalog/catalog.h"
#include "codec/amqp091/properties.h"
#include "sim/client.h"
#include "sim/run.h"

#include <inttypes.h>

#define SOURCE_QUEUE "shovel-in"
#define DESTINATION_QUEUE "shovel-out"
#define SHOVEL "mover"

enum { MOST_MESSAGES = 2000, MOST_UNCONFIRMED = 20, MOST_PAUSE_MS = 150 };

struct shoveller {
    struct client client;
    struct timer pulse;
    struct buffer settings;
    uint64_t defined_ms;
    bool is_ready, is_finishing;
    uint64_t published, first_on_channel, answered; /* counts of messages, numbered from 0 */
    enum answer fates[MOST_MESSAGES];
    bool has_arrived[MOST_MESSAGES];
};

static struct shoveller *shoveller_of(struct client *client) {
    return container_of(client, struct shoveller, client);
}

/* `prefix` is "src" or "dest". An end over the network lists every node. */
static void choose_end(struct shoveller *shoveller, const char *prefix, const char *queue) {
    struct run *run = shoveller->client.run;
    struct buffer *out = &shoveller->settings;
    enum { LOCAL, AMQP091, AMQP10, WAYS } way = (int)sim_random(run->sim, WAYS);
    size_t opened = table_open(out, memory_printf("%s-uri", prefix), FIELD_ARRAY);
    for (unsigned i = 0; i < (way == LOCAL ? 1 : run->plan.node_count); i++)
        table_put_text(out, NULL,
                       way == LOCAL ? "amqp://"
                                    : memory_printf("amqp://guest:guest@%s?heartbeat=2",
                                                    run->sites[i].host_name));
    table_close(out, opened);
    table_put_text(out, memory_printf("%s-protocol", prefix), way == AMQP10 ? "amqp10" : "amqp091");
    table_put_text(out, memory_printf("%s-%s", prefix, way == AMQP10 ? "address" : "queue"),
                   way == AMQP10 ? memory_printf("/queues/%s", queue) : queue);
    table_put_bool(out, memory_printf("%s-predeclared", prefix), true);
}

static void keep_defined(struct shoveller *shoveller) {
    struct run *run = shoveller->client.run;
    const struct site *site = shoveller->client.site;
    if (site_parts(site) == NULL || !site->is_ready || site->is_frozen ||
        (shoveller->defined_ms != 0 && run_now_ms(run) < shoveller->defined_ms + 2000))
        return;
    struct catalog *catalog = site_parts(site)->catalog;
    const struct vhost *vhost = catalog_find_vhost(catalog, BYTES("/"));
    if (vhost == NULL ||
        vhost_find_parameter(vhost, BYTES(COMPONENT_SHOVEL), BYTES(SHOVEL)) != NULL)
        return;
    shoveller->defined_ms = run_now_ms(run);
    catalog_submit(
        catalog,
        &(struct catalog_command){CATALOG_PUT_VHOST_PARAMETER, vhost->name,
                                  .parameter = {BYTES(SHOVEL), buffer_bytes(&shoveller->settings),
                                                .component = BYTES(COMPONENT_SHOVEL)}},
        NULL, NULL);
}

static void publish(struct shoveller *shoveller) {
    struct buffer properties = {0};
    uint8_t body[8];
    store_u64(body, shoveller->published++);
    properties_put(&properties,
                   &(struct properties){.present = PROPERTY_DELIVERY_MODE, .delivery_mode = 2});
    client_send(&shoveller->client,
                (struct method){.id = METHOD_BASIC_PUBLISH, .routing_key = BYTES(SOURCE_QUEUE)});
    client_send_content(&shoveller->client, buffer_bytes(&properties),
                        (struct bytes){body, sizeof body});
    buffer_free(&properties);
}

static void on_pulse(struct timer *timer) {
    struct shoveller *shoveller = container_of(timer, struct shoveller, pulse);
    struct run *run = shoveller->client.run;
    timer_start(os_loop(run->client_os), timer, 1 + sim_random(run->sim, MOST_PAUSE_MS));
    if (!shoveller->client.is_open || !shoveller->is_ready)
        return;
    keep_defined(shoveller);
    for (uint64_t count = sim_random(run->sim, 4);
         count > 0 && !shoveller->is_finishing && shoveller->published < MOST_MESSAGES &&
         shoveller->published - shoveller->answered < MOST_UNCONFIRMED;
         count--)
        publish(shoveller);
}

static void declare(struct client *client, struct bytes queue) {
    struct buffer arguments = {0};
    table_put_text(&arguments, "x-queue-type", "quorum");
    table_put_i64(&arguments, "x-delivery-limit", -1);
    client_send(client, (struct method){METHOD_QUEUE_DECLARE, queue, .durable = true,
                                        .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void on_opened(struct client *client) {
    struct shoveller *shoveller = shoveller_of(client);
    shoveller->is_ready = false;
    shoveller->first_on_channel = shoveller->answered = shoveller->published;
    client_send(client, (struct method){.id = METHOD_CONFIRM_SELECT});
    declare(client, BYTES(SOURCE_QUEUE));
    declare(client, BYTES(DESTINATION_QUEUE));
    client_send(client, (struct method){METHOD_BASIC_CONSUME, .queue = BYTES(DESTINATION_QUEUE)});
}

static void on_method(struct client *client, const struct method *method) {
    struct shoveller *shoveller = shoveller_of(client);
    shoveller->is_ready |= method->id == METHOD_BASIC_CONSUME_OK;
    if (method->id == METHOD_BASIC_CANCEL)
        client_drop(client);
    if (method->id != METHOD_BASIC_ACK && method->id != METHOD_BASIC_NACK)
        return;
    uint64_t last = shoveller->first_on_channel + method->delivery_tag - 1;
    for (uint64_t i = method->multiple ? shoveller->first_on_channel : last; i <= last; i++) {
        if (shoveller->fates[i] != UNANSWERED)
            continue;
        shoveller->fates[i] = method->id == METHOD_BASIC_ACK ? CONFIRMED : NACKED;
        shoveller->answered++;
    }
}

static void on_delivered(struct client *client, const struct delivery *delivery) {
    struct shoveller *shoveller = shoveller_of(client);
    if (delivery->body.len != 8 || load_u64(delivery->body.data) >= shoveller->published)
        run_fail(client->run, "the shovel has brought a message that nobody published");
    shoveller->has_arrived[load_u64(delivery->body.data)] = true;
    client_send(client, (struct method){METHOD_BASIC_ACK, .delivery_tag = delivery->tag});
}

/* For want of a majority or of disk space. */
static bool may_be_refused(struct client *client, const struct method *close) {
    return close->reply_code == REPLY_INTERNAL_ERROR ||
           (close->reply_code == REPLY_RESOURCE_ERROR && client->run->may_refuse);
}

struct shoveller *shoveller_new(struct run *run) {
    static const struct client_role role = {on_opened, on_method, on_delivered, may_be_refused};
    struct shoveller *shoveller = memory_zalloc(sizeof *shoveller);
    client_start(&shoveller->client, run, &role, "shoveller");
    choose_end(shoveller, "src", SOURCE_QUEUE);
    choose_end(shoveller, "dest", DESTINATION_QUEUE);
    table_put_i64(&shoveller->settings, "reconnect-delay", 1);
    table_put_i64(&shoveller->settings, "src-prefetch-count",
                  1 + (int64_t)sim_random(run->sim, 50));
    shoveller->pulse.run = on_pulse;
    timer_start(os_loop(run->client_os), &shoveller->pulse, 0);
    return shoveller;
}

void shoveller_wind_down(struct shoveller *shoveller) {
    if (shoveller != NULL)
        shoveller->is_finishing = true;
}

const char *shoveller_unfinished(struct shoveller *shoveller) {
    if (shoveller == NULL)
        return NULL;
    const struct run *run = shoveller->client.run;
    unsigned running = 0;
    const char *error = "";
    for (const struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        const struct link *link = site_parts(site) != NULL && site->is_ready
                                      ? bridges_next_link(site_parts(site)->bridges, NULL)
                                      : NULL;
        running += link != NULL && link->phase == LINK_RUNNING;
        error = link != NULL && link->is_wanted ? link->last_error.text : error;
    }
    if (running != 1)
        return memory_printf("%u nodes run the shovel: %s", running, error);
    for (uint64_t i = 0; i < shoveller->published; i++)
        if (shoveller->fates[i] == CONFIRMED && !shoveller->has_arrived[i])
            return memory_printf("the shovel does not bring message %" PRIu64, i);
    return NULL;
}

void shoveller_quit(struct shoveller *shoveller) {
    if (shoveller == NULL)
        return;
    timer_stop(os_loop(shoveller->client.run->client_os), &shoveller->pulse);
    client_quit(&shoveller->client);
}
