/* Back-pressure in both directions.
 *
 * A client that reads slowly first stops getting deliveries. Its input is still read, since it may
 * be unable to read until its own write completes. Reading stops only if it also leaves megabytes
 * of replies unread. */
#include "base/numbers.h"
#include "client/client.h"

static const size_t BACKLOG_LIMIT = 512 * KIB;
static const size_t UNREAD_REPLIES_LIMIT = 8 * MIB;

bool client_is_swamped(const struct client *client) {
    return client->unread_reply_bytes > UNREAD_REPLIES_LIMIT;
}

void client_throttle(struct client *client) {
    bool is_slowed = client->is_blocked || client->is_held_back ||
                     task_is_scheduled(&client->yield) || client->is_congested ||
                     client_is_swamped(client) || client_holds_too_much(client);
    bool should_pause = client->is_undecided || (client->is_running && is_slowed);
    if (should_pause == client->is_paused)
        return;
    client->is_paused = should_pause;
    if (should_pause) {
        socket_pause(client->socket);
    } else {
        socket_resume(client->socket);
        client_present_later(client);
    }
}

void client_set_congested(struct client *client, bool is_congested) {
    client->is_congested = is_congested;
    client_throttle(client);
}

static void answered(struct task *task) {
    struct client *client = container_of(task, struct client, answers.resume);
    client->is_undecided = false;
    client_throttle(client);
}

void client_await_answers(struct client *client) {
    client->answers.resume.run = answered;
    client->is_undecided = true;
    client_throttle(client);
}

static void end_yield(struct task *task) {
    client_throttle(container_of(task, struct client, yield));
}

bool client_may_publish(struct client *client) {
    struct client_server *server = client->server;
    unsigned alarms = alarms_in_cluster(server->options.alarms);
    if (client->is_leaving) {
        client->is_held_back = true;
    } else if (alarms != 0) {
        client->protocol->blocked(client, alarms_reason(alarms));
        client->is_blocked = true;
    } else if (client->published_in_turn == server->loop->turn ||
               !alarms_turn_is_spent(server->options.alarms)) {
        /* A client that has published in this turn may continue, so that its messages share
         * batches. */
        client->published_in_turn = server->loop->turn;
        return true;
    } else {
        client->yield.run = end_yield;
        task_postpone(server->loop, &client->yield);
    }
    client_throttle(client);
    return false;
}

void client_unblock(struct client *client) {
    if (!client->is_blocked || !client->is_running)
        return;
    client->protocol->unblocked(client);
    client->is_blocked = false;
    client_throttle(client);
}

void client_wrote(struct client *client, size_t reply_bytes) {
    if (client->is_cut_off)
        return;
    if (client->is_backed_up) {
        client->unread_reply_bytes += reply_bytes;
        client_throttle(client);
    } else if (socket_backlog(client->socket) > BACKLOG_LIMIT) {
        client->is_backed_up = true;
        client->protocol->backed_up(client);
        socket_await_drain(client->socket);
    }
}

void client_drained(struct client *client) {
    if (!client->is_backed_up)
        return;
    client->unread_reply_bytes = 0;
    client->is_backed_up = false;
    client->protocol->drained(client);
    client_throttle(client);
}

/* The memory alarm cannot bound these bytes: it would stop reading the very frames that free them,
 * and block every publisher of the cluster for good. A client within its own allowance is never
 * refused. */
bool client_add_unrouted(struct client *client, size_t bytes, struct error *err) {
    struct client_server *server = client->server;
    uint64_t allowance = 2 * server->options.max_message_size + MIB;
    if (client->unrouted_bytes + bytes > allowance &&
        server->unrouted_bytes + bytes > alarms_memory_limit_bytes(server->options.alarms) / 2)
        return error_set(
            err, REPLY_PRECONDITION_FAILED,
            "uncommitted and unfinished messages fill half of "
            "vm_memory_high_watermark: commit more often, or publish on fewer channels");
    client->unrouted_bytes += bytes;
    server->unrouted_bytes += bytes;
    return true;
}

void client_drop_unrouted(struct client *client, size_t bytes) {
    client->unrouted_bytes -= bytes;
    client->server->unrouted_bytes -= bytes;
}
