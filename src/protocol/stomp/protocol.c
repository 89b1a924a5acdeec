#include "protocol/stomp/protocol.h"

#include "protocol/stomp/connection.h"

static void update_room(struct client *client) {
    struct stomp *stomp = stomp_of(client);
    if (stomp->state == STOMP_RUNNING)
        session_set_room(stomp->session, !client->is_backed_up && !client->is_cut_off);
}

/* STOMP has no frame for an alarm. */
static void blocked(struct client *client, const char *reason) {
    (void)client, (void)reason;
}

static void unblocked(struct client *client) {
    (void)client;
}

static void permissions_changed(struct client *client) {
    stomp_recheck_consumers(stomp_of(client));
}

static bool owes_confirms(struct client *client) {
    struct stomp *stomp = stomp_of(client);
    return stomp->session != NULL && !client->is_cut_off &&
           (stomp_awaits_confirms(stomp) || stomp->committing != NULL ||
            (stomp->receipts.decided > 0 && socket_backlog(client->socket) > 0));
}

static void describe(const struct client *client, struct client_facts *facts) {
    static const char *const names[][STOMP_VERSIONS] = {
        {"STOMP 1.0", "STOMP 1.1", "STOMP 1.2"},
        {"Web STOMP 1.0", "Web STOMP 1.1", "Web STOMP 1.2"}};
    const struct stomp *stomp = stomp_of(client);
    facts->protocol = names[client->websocket != NULL][stomp->reader.version];
    facts->client_properties = stomp->client_properties;
    facts->heartbeat_s = (uint32_t)(stomp->heartbeat.interval_ms / 1000);
    facts->frame_max = (uint32_t)stomp->settings->max_frame_bytes;
    facts->channels = facts->channel_max = 1;
}

static struct channel_facts channel_after(const struct client *client, uint16_t after_number) {
    const struct stomp *stomp = stomp_of(client);
    if (after_number >= STOMP_CHANNEL || stomp->session == NULL)
        return (struct channel_facts){0};
    struct channel_facts facts = {.number = STOMP_CHANNEL,
                                  .state = stomp->is_congested ? "flow" : "running",
                                  .confirm =
                                      stomp->receipts.decided > 0 || stomp_awaits_confirms(stomp),
                                  .session = stomp->session};
    stomp_count_uncommitted(stomp, &facts);
    return facts;
}

const struct protocol stomp_protocol = {
    .name = "STOMP",
    .label = "stomp",
    .subprotocols = (const char *const[]){"v12.stomp", "v11.stomp", "v10.stomp", NULL},
    .create = stomp_create,
    .free = stomp_free,
    .received = stomp_received,
    .disconnected = stomp_disconnected,
    .backed_up = update_room,
    .drained = update_room,
    .blocked = blocked,
    .unblocked = unblocked,
    .permissions_changed = permissions_changed,
    .owes_confirms = owes_confirms,
    .close = stomp_fail,
    .describe = describe,
    .channel_after = channel_after,
};
