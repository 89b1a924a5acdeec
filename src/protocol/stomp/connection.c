/* A connection's errors and its end. The order is always the same: the last receipts go out, the
 * session closes, exclusive queues go, and only then comes the last frame, so that the client can
 * reconnect at once. */
#include "protocol/stomp/connection.h"

#include <ctype.h>

enum {
    DRAIN_TIMEOUT_MS = 5000,    /* for the frames that a client sent before it left */
    CONFIRM_TIMEOUT_MS = 30000, /* for the receipts that precede the last frame */
    RELEASE_TIMEOUT_MS = 3000,  /* for exclusive queues to go */
};

void stomp_sent(struct stomp *stomp, size_t start) {
    client_frame_output(&stomp->client, start, stomp_websocket_kind(stomp));
    client_wrote(&stomp->client, socket_output(stomp->client.socket)->len - start);
}

static void put_error(struct stomp *stomp, struct buffer *out, struct stomp_error e) {
    char code[32] = "";
    for (size_t i = 0; e.summary == NULL && reply_code_name(e.error->code)[i] != '\0'; i++)
        code[i] = (char)tolower((uint8_t)reply_code_name(e.error->code)[i]);
    const char *summary = e.summary != NULL ? e.summary : code;
    client_log(&stomp->client,
               e.error->code == REPLY_CONNECTION_FORCED ? LEVEL_INFO : LEVEL_WARNING,
               "STOMP error '%s': %s", summary, error_detail(e.error));
    buffer_printf(out, "ERROR\nmessage:%s\ncontent-type:text/plain\nversion:1.0,1.1,1.2\n",
                  summary);
    if (e.about.value.data != NULL)
        stomp_put_header(out, stomp->reader.version, e.about.name, e.about.value);
    stomp_end_head(out, strlen(e.error->text));
    write_bytes(out, bytes_of(e.error->text));
    stomp_end_frame(out);
}

void stomp_send_error(struct stomp *stomp, struct stomp_error error) {
    struct buffer *out = socket_output(stomp->client.socket);
    size_t start = out->len;
    put_error(stomp, out, error);
    stomp_sent(stomp, start);
}

static void set_deadline(struct stomp *stomp, void (*expired)(struct timer *), uint64_t delay_ms) {
    stomp->client.timer.run = expired;
    timer_start(stomp_loop(stomp), &stomp->client.timer, delay_ms);
}

static void enter(struct stomp *stomp, enum stomp_state state) {
    bool was_serving = stomp->state <= STOMP_RUNNING;
    stomp->state = state;
    client_begin_closing(&stomp->client);
    if (!was_serving)
        return;
    heartbeat_stop(&stomp->heartbeat);
    answers_clear(&stomp->recheck);
    stomp_forget_progress(stomp);
    stomp_end_transactions(stomp);
    client_release_input(&stomp->client);
}

static void withdraw(struct stomp *stomp) {
    if (stomp->session != NULL)
        client_close_session(&stomp->client, &stomp->session);
    stomp->client.tally->publishers -= stomp->has_published;
    stomp->has_published = false;
    client_withdraw(&stomp->client);
}

void stomp_free(struct client *client) {
    struct stomp *stomp = stomp_of(client);
    bool may_say_farewell = stomp->state >= STOMP_RELEASING;
    enter(stomp, STOMP_GONE);
    withdraw(stomp);
    if (may_say_farewell && stomp->farewell.len > 0) {
        size_t start = socket_output(client->socket)->len;
        socket_send(client->socket, buffer_bytes(&stomp->farewell));
        client_frame_output(client, start, stomp_websocket_kind(stomp));
    }
    topology_cancel(&stomp->progress.topology);
    task_cancel(&stomp->closer);
    stomp_free_subscriptions(stomp);
    stomp_forget_declared(stomp);
    client_release(client);
    ring_free(&stomp->receipts.outcomes);
    buffer_free(&stomp->receipts.queued);
    buffer_free(&stomp->reader.unescaped);
    buffer_free(&stomp->farewell);
    bytes_free(&stomp->client_properties);
    bytes_free(&stomp->unused_queue);
    free(stomp);
}

static void dispose(struct task *task) {
    stomp_free(&container_of(task, struct stomp, closer)->client);
}

static void discard(struct stomp *stomp) {
    enter(stomp, STOMP_GONE);
    task_schedule(stomp_loop(stomp), &stomp->closer);
}

static void delete_queues(void *context, const struct topology_result *result) {
    (void)result;
    struct stomp *stomp = context;
    struct topology_caller caller = client_caller(&stomp->client, delete_queues, stomp);
    stomp->progress.topology = NULL;
    if (stomp->client.has_exclusive_queues) {
        stomp->client.has_exclusive_queues = false;
        stomp->progress.topology = topology_release_connection(&caller);
    } else if (stomp->unused_queue.len > 0) { /* without a first consumer it would stay for good */
        stomp->progress.topology = topology_delete_queue(&caller, stomp->unused_queue, true, false);
        bytes_free(&stomp->unused_queue);
    } else {
        discard(stomp);
    }
}

static void release_overdue(struct timer *timer) {
    discard(container_of(timer, struct stomp, client.timer));
}

static void release(struct stomp *stomp) {
    enter(stomp, STOMP_RELEASING);
    withdraw(stomp);
    set_deadline(stomp, release_overdue, RELEASE_TIMEOUT_MS);
    delete_queues(stomp, NULL);
}

void stomp_fail(struct client *client, const struct error *reason) {
    struct stomp *stomp = stomp_of(client);
    if (stomp->state >= STOMP_RELEASING)
        return;
    buffer_free(&stomp->farewell); /* the receipt of a DISCONNECT would vouch for too much */
    if (stomp->settings != NULL)   /* else it has sent nothing yet */
        put_error(stomp, &stomp->farewell, (struct stomp_error){.error = reason});
    release(stomp);
}

static void confirms_overdue(struct timer *timer) {
    struct error err;
    error_set(&err, REPLY_INTERNAL_ERROR, "the last messages were not confirmed in time");
    stomp_fail(container_of(timer, struct client, timer), &err);
}

void stomp_finish(struct stomp *stomp) {
    enter(stomp, STOMP_FINISHING);
    if (!stomp_awaits_confirms(stomp)) {
        release(stomp);
        return;
    }
    session_set_room(stomp->session, false);
    set_deadline(stomp, confirms_overdue,
                 stomp->client.is_cut_off ? DRAIN_TIMEOUT_MS : CONFIRM_TIMEOUT_MS);
}

void stomp_finish_with_error(struct stomp *stomp, struct stomp_error error) {
    put_error(stomp, &stomp->farewell, error);
    stomp_finish(stomp);
}

void stomp_receipts_are_sent(struct stomp *stomp) {
    if (stomp->state == STOMP_FINISHING)
        release(stomp);
}

static void drain_overdue(struct timer *timer) {
    release(container_of(timer, struct stomp, client.timer));
}

/* A client may send its frames and leave at once. Those that are held still take effect, and it
 * may still be reading. */
void stomp_disconnected(struct client *client, const char *reason) {
    struct stomp *stomp = stomp_of(client);
    client->is_cut_off = true;
    heartbeat_stop(&stomp->heartbeat);
    if (stomp->state > STOMP_RUNNING)
        return;
    if (stomp->state == STOMP_RUNNING && client_holds_input(client)) {
        session_set_room(stomp->session, false);
        set_deadline(stomp, drain_overdue, DRAIN_TIMEOUT_MS);
        return;
    }
    /* Load balancers connect and disconnect without sending anything, which is not logged. */
    if (socket_traffic(client->socket).received.total > 0)
        client_log(client, reason != NULL ? LEVEL_WARNING : LEVEL_INFO, "%s",
                   reason != NULL ? reason : "closed by the client, without DISCONNECT");
    stomp_finish(stomp);
}

static void recheck_answered(struct task *task) {
    stomp_recheck_consumers(container_of(task, struct stomp, recheck.resume));
}

struct client *stomp_create(void) {
    struct stomp *stomp = memory_alloc(sizeof *stomp);
    *stomp = (struct stomp){.closer = {.run = dispose, .phase = PHASE_CLIENT},
                            .recheck.resume.run = recheck_answered};
    return &stomp->client;
}
