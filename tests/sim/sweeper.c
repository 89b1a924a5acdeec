#include "sim/sweeper.h"

#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "sim/client.h"
#include "sim/run.h"

enum {
    MAX_TIMEOUT_MS = 4000,
    MAX_KEEPING_MS = 5000,
    HANG_UP_MS = 100, /* for the node to learn that its client has left */
};

enum step {
    STEP_RESTOCK, /* declare, publish, and await the confirm */
    STEP_KEEP,    /* let time pass */
    STEP_COUNT,
    STEP_SWEEP,
    STEP_LEAVE,
};

struct sweeper {
    struct client client;
    bool is_classic;
    enum step step;
    struct timer timer;
};

static struct sweeper *sweeper_of(struct client *client) {
    return container_of(client, struct sweeper, client);
}

static void wait_in(struct sweeper *sweeper, enum step step, uint64_t delay_ms) {
    sweeper->step = step;
    timer_start(os_loop(sweeper->client.run->client_os), &sweeper->timer, delay_ms);
}

static void declare(struct sweeper *sweeper) {
    struct buffer arguments = {0};
    table_put_text(&arguments, "x-queue-type", sweeper->is_classic ? "classic" : "quorum");
    table_put_i64(&arguments, "x-message-ttl", SWEPT_LIFETIME_MS);
    table_put_i64(&arguments, "x-expires", SWEPT_LIFETIME_MS);
    client_send(&sweeper->client, (struct method){.id = METHOD_QUEUE_DECLARE,
                                                  .queue = BYTES(SWEPT_QUEUE),
                                                  .durable = true,
                                                  .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void publish(struct client *client) {
    struct buffer properties = {0};
    properties_put(&properties,
                   &(struct properties){.present = PROPERTY_DELIVERY_MODE, .delivery_mode = 2});
    client_send(client,
                (struct method){.id = METHOD_BASIC_PUBLISH, .routing_key = BYTES(SWEPT_QUEUE)});
    client_send_content(client, buffer_bytes(&properties), BYTES("stock"));
    buffer_free(&properties);
}

static void sweep(struct sweeper *sweeper) {
    struct run *run = sweeper->client.run;
    enum method_id id = sim_chance(run->sim, 50) ? METHOD_QUEUE_PURGE : METHOD_QUEUE_DELETE;
    run_note(run, "sweeper: asks for %s", method_name(id));
    client_send(&sweeper->client, (struct method){.id = id, .queue = BYTES(SWEPT_QUEUE)});
    wait_in(sweeper, STEP_LEAVE, sim_random(run->sim, MAX_TIMEOUT_MS));
}

static void take_step(struct sweeper *sweeper) {
    if (!sweeper->client.is_open)
        return;
    if (sweeper->step == STEP_RESTOCK || sweeper->step == STEP_COUNT)
        declare(sweeper);
    else if (sweeper->step == STEP_SWEEP)
        sweep(sweeper);
}

static void on_timer(struct timer *timer) {
    struct sweeper *sweeper = container_of(timer, struct sweeper, timer);
    if (sweeper->step == STEP_LEAVE) {
        client_quit(&sweeper->client);
        wait_in(sweeper, STEP_RESTOCK, HANG_UP_MS);
    } else if (sweeper->step == STEP_RESTOCK) {
        client_drop(&sweeper->client);
    } else {
        sweeper->step = STEP_COUNT;
        take_step(sweeper);
    }
}

static void on_opened(struct client *client) {
    client_send(client, (struct method){.id = METHOD_CONFIRM_SELECT});
    take_step(sweeper_of(client));
}

static void on_method(struct client *client, const struct method *method) {
    struct sweeper *sweeper = sweeper_of(client);
    struct run *run = client->run;
    if (method->id == METHOD_QUEUE_DECLARE_OK && sweeper->step == STEP_RESTOCK) {
        publish(client);
    } else if (method->id == METHOD_QUEUE_DECLARE_OK) {
        if (method->message_count == 0)
            run_fail(run, "a message that was confirmed after the last sweep is gone");
        sweeper->step = STEP_SWEEP;
        client_drop(client); /* so that any node may be asked, in any state */
    } else if (method->id == METHOD_BASIC_ACK) {
        run_note(run, "sweeper: has a message confirmed");
        wait_in(sweeper, STEP_KEEP, sim_random(run->sim, MAX_KEEPING_MS));
    } else if (method->id == METHOD_BASIC_NACK) {
        client_drop(client);
    } else if (method->id == METHOD_QUEUE_PURGE_OK || method->id == METHOD_QUEUE_DELETE_OK) {
        wait_in(sweeper, STEP_LEAVE, 0);
    }
}

/* For want of a majority, of the queue's node or of disk space, or because it came too late. */
static bool may_be_refused(struct client *client, const struct method *close) {
    return close->reply_code == REPLY_INTERNAL_ERROR ||
           (close->reply_code == REPLY_NOT_FOUND &&
            (sweeper_of(client)->is_classic || sweeper_of(client)->step == STEP_LEAVE)) ||
           (close->reply_code == REPLY_RESOURCE_ERROR && client->run->may_refuse) ||
           (close->reply_code == REPLY_PRECONDITION_FAILED &&
            sweeper_of(client)->step == STEP_LEAVE);
}

struct sweeper *sweeper_new(struct run *run) {
    static const struct client_role role = {
        .opened = on_opened, .method = on_method, .may_be_refused = may_be_refused};
    struct sweeper *sweeper = memory_zalloc(sizeof *sweeper);
    sweeper->is_classic = !run->plan.may_lose_a_node && sim_chance(run->sim, 50);
    sweeper->timer.run = on_timer;
    client_start(&sweeper->client, run, &role, "sweeper");
    return sweeper;
}

void sweeper_quit(struct sweeper *sweeper) {
    if (sweeper == NULL)
        return;
    timer_stop(os_loop(sweeper->client.run->client_os), &sweeper->timer);
    client_quit(&sweeper->client);
}
