/* From the first protocol header, through SASL, to `open`. */
#include "base/numbers.h"
#include "client/announcement.h"
#include "client/sasl.h"
#include "codec/amqp10/fields.h"
#include "protocol/amqp10/container.h"

#define VHOST_PREFIX "vhost:"

enum { SHORTEST_IDLE_TIMEOUT_MS = 100 };

static void offer_mechanisms(struct container *container) {
    const char *names[SASL_MECHANISM_COUNT];
    struct buffer offered = {0};
    amqp10_put_symbols(&offered, names, sasl_offered(&container->client, names));
    container_send(container, 0,
                   &(struct amqp10_composite){.kind = AMQP10_SASL_MECHANISMS,
                                              .sasl.mechanisms = buffer_bytes(&offered)});
    buffer_free(&offered);
}

void opening_receive_header(struct container *container, struct bytes header) {
    bool is_first = container->state == CONTAINER_AWAITING_SASL_HEADER;
    struct bytes expected = is_first ? AMQP10_SASL_HEADER : AMQP10_PROTOCOL_HEADER;
    socket_send(container->client.socket, expected);
    if (!bytes_equal(header, expected)) {
        client_log(&container->client, LEVEL_ERROR, "refused: %s",
                   is_first ? "a client of AMQP 1.0 must begin with SASL"
                            : "the header after SASL is not that of AMQP 1.0");
        container_hang_up(container);
        return;
    }
    container->state = is_first ? CONTAINER_AUTHENTICATING : CONTAINER_OPENING;
    if (is_first)
        offer_mechanisms(container);
}

static bool log_in(struct container *container, struct bytes mechanism, struct bytes response,
                   struct fault *fault) {
    bool ok = sasl_log_in(&container->client, mechanism, response, &fault->error);
    if (!ok && fault->error.code == REPLY_UNDECIDED)
        return fault_classify(fault);
    container_send(container, 0,
                   &(struct amqp10_composite){.kind = AMQP10_SASL_OUTCOME,
                                              .sasl.code = ok ? SASL_OK : SASL_AUTH});
    if (ok)
        container->state = CONTAINER_AWAITING_HEADER;
    else if (fault->error.code == REPLY_ACCESS_REFUSED) /* which has been logged */
        container_hang_up(container);
    else
        return fault_classify(fault);
    return true;
}

static bool receive_sasl(struct container *container, const struct amqp10_composite *frame,
                         struct fault *fault) {
    const struct amqp10_sasl *sasl = &frame->sasl;
    bool is_challenged = container->challenged.len > 0;
    if (frame->kind != (is_challenged ? AMQP10_SASL_RESPONSE : AMQP10_SASL_INIT))
        return fault_set(fault, FAULT_CONNECTION, CONDITION_ILLEGAL_STATE, "%s during SASL",
                         amqp10_kind_name(frame->kind));
    if (is_challenged || sasl->data.data != NULL || !bytes_is(sasl->mechanism, "PLAIN"))
        return log_in(container, is_challenged ? container->challenged : sasl->mechanism,
                      sasl->data, fault);
    /* RFC 4422: a client that has sent no initial response gets an empty challenge. */
    container->challenged = bytes_copy(sasl->mechanism);
    container_send(container, 0, &(struct amqp10_composite){.kind = AMQP10_SASL_CHALLENGE});
    return true;
}

void opening_send_open(struct container *container) {
    static const char *const capabilities[] = {"LINK_PAIR_V1_0", "ANONYMOUS-RELAY"};
    const struct client_options *options = &container->client.server->options;
    struct buffer table = {0}, offered = {0}, properties = {0};
    table_put_text(&table, "node", options->node_name);
    announcement_put(&table, container->client.server);
    amqp10_put_field(&properties, (struct field_value){FIELD_TABLE, buffer_bytes(&table)},
                     AMQP10_SYMBOL);
    amqp10_put_symbols(&offered, capabilities, ARRAY_LEN(capabilities));
    /* Half the real timeout, as the specification advises. */
    uint32_t idle_timeout_ms = options->heartbeat_s * 1000 / 2;
    container_send(
        container, 0,
        &(struct amqp10_composite){
            .kind = AMQP10_OPEN,
            .open = {.container_id = table_find(buffer_bytes(&table), "cluster_name").data,
                     .max_frame_size = amqp10_some(options->frame_max),
                     .channel_max = amqp10_some(container->channel_max),
                     .idle_timeout_ms = amqp10_some(idle_timeout_ms),
                     .offered_capabilities = buffer_bytes(&offered),
                     .properties = buffer_bytes(&properties)}});
    buffer_free(&table);
    buffer_free(&offered);
    buffer_free(&properties);
}

static void send_heartbeat(struct client *client) {
    socket_send(client->socket, AMQP10_EMPTY_FRAME);
}

static void heartbeats_missed(struct client *client) {
    struct fault fault;
    fault_set(&fault, FAULT_CONNECTION, CONDITION_LIMIT,
              "no frame received from client within idle timeout threshold: %us",
              client->server->options.heartbeat_s);
    client->is_cut_off = true;
    container_fail(container_of_client(client), &fault);
    client_drained(client);
}

static bool check_open(const struct amqp10_open *open, struct fault *fault) {
    uint32_t frame_max = amqp10_or(open->max_frame_size, UINT32_MAX);
    uint32_t idle_ms = amqp10_or(open->idle_timeout_ms, 0);
    if (frame_max < AMQP10_SMALLEST_MAX_FRAME)
        return fault_set(fault, FAULT_CONNECTION, "amqp:frame-size-too-small",
                         "max-frame-size (%u) is below the least allowed (%d)", frame_max,
                         AMQP10_SMALLEST_MAX_FRAME);
    if (idle_ms > 0 && idle_ms < SHORTEST_IDLE_TIMEOUT_MS)
        return fault_set(fault, FAULT_CONNECTION, CONDITION_NOT_ALLOWED,
                         "idle-time-out (%u ms) is below the least allowed (%d ms)", idle_ms,
                         SHORTEST_IDLE_TIMEOUT_MS);
    return true;
}

static struct vhost *choose_vhost(struct client *client, struct bytes hostname,
                                  struct fault *fault) {
    struct bytes name = bytes_starts_with(hostname, BYTES(VHOST_PREFIX))
                            ? bytes_skip(hostname, strlen(VHOST_PREFIX))
                            : bytes_of(client->server->options.default_vhost);
    struct vhost *vhost = client_choose_vhost(client, name, &fault->error);
    if (vhost == NULL)
        fault_classify(fault);
    if (vhost == NULL && fault->error.code == REPLY_NOT_ALLOWED)
        fault->condition = catalog_find_vhost(client->server->catalog, name) == NULL
                               ? CONDITION_NOT_FOUND
                               : CONDITION_UNAUTHORIZED;
    return vhost;
}

static void remember_client(struct container *container, const struct amqp10_open *open) {
    struct buffer table = {0};
    struct amqp10_value properties = amqp10_decode(open->properties);
    if (properties.type == AMQP10_MAP)
        amqp10_to_table(&table, &properties);
    container->properties = bytes_copy(buffer_bytes(&table));
    container->id = bytes_copy(open->container_id);
    buffer_free(&table);
}

static bool receive_open(struct container *container, const struct amqp10_open *open,
                         struct fault *fault) {
    struct client *client = &container->client;
    const struct client_options *options = &client->server->options;
    struct vhost *vhost =
        check_open(open, fault) ? choose_vhost(client, open->hostname, fault) : NULL;
    if (vhost == NULL)
        return false;
    remember_client(container, open);
    if (!client_open(client, vhost, &fault->error)) {
        fault_classify(fault);
        fault->condition = CONDITION_LIMIT;
        return false;
    }
    container->state = CONTAINER_RUNNING;
    container->is_alarmed = alarms_in_cluster(options->alarms) != 0;
    container->channel_max =
        (uint16_t)min_u64(amqp10_or(open->channel_max, UINT16_MAX), options->session_max - 1);
    container->frame_max_in = options->frame_max;
    container->frame_max_out = amqp10_or(open->max_frame_size, UINT32_MAX);
    opening_send_open(container);
    container->heartbeat =
        (struct heartbeat){.client = client,
                           .interval_ms = amqp10_or(open->idle_timeout_ms, 0) / 2,
                           .timeout_ms = options->heartbeat_s * UINT64_C(1000),
                           .send = send_heartbeat,
                           .missed = heartbeats_missed};
    heartbeat_begin(&container->heartbeat);
    return true;
}

bool opening_receive(struct container *container, const struct amqp10_composite *performative,
                     struct fault *fault) {
    if (container->state == CONTAINER_AUTHENTICATING)
        return receive_sasl(container, performative, fault);
    if (performative->kind == AMQP10_OPEN)
        return receive_open(container, &performative->open, fault);
    return fault_set(fault, FAULT_CONNECTION, CONDITION_ILLEGAL_STATE, "%s before open",
                     amqp10_kind_name(performative->kind));
}
