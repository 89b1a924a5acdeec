/* AMQP 1.0, on one session: a link to publish on, and one for each subscription. */
#include "base/memory.h"
#include "base/numbers.h"
#include "base/percent.h"
#include "cmd/bench/dialect.h"
#include "codec/amqp10/address.h"
#include "codec/amqp10/frame.h"
#include "codec/amqp10/sections.h"
#include "os/socket.h"

enum { WINDOW = INT32_MAX, CREDIT_WITHOUT_PREFETCH = 100000 };

struct subscription_link {
    uint32_t delivered, credited_at;
};

struct state {
    enum amqp10_kind awaited;
    bool expects_header;
    uint32_t next_incoming_id, next_outgoing_id;

    /* Publishing, on handle 0. */
    bool is_anonymous;
    uint32_t window_end, credit_end, sent;
    struct buffer waiting; /* transfers beyond the window or the credit */
    size_t head_route;
    struct buffer head, message;

    /* Consuming, each subscription on the handle of its number. */
    struct subscription_link *links;
    size_t link_count, link_capacity;
    struct buffer arriving;
    uint32_t arriving_id;
};

static const char *contradiction(const struct bench_options *options) {
    return options->producers > 0 && options->confirms == 0 ? "--protocol amqp10 needs --confirms"
                                                            : NULL;
}

static void send_frame(struct peer *peer, const struct amqp10_composite *performative) {
    amqp10_put_frame(socket_output(peer->socket), 0, performative);
}

static bool call(struct peer *peer, const struct amqp10_composite *request,
                 enum amqp10_kind answer) {
    struct state *state = peer->state;
    send_frame(peer, request);
    for (state->awaited = answer; state->awaited != AMQP10_NO_KIND;)
        if (!driver_await(peer->driver, amqp10_kind_name(answer)))
            return false;
    return true;
}

static bool open_connection(struct peer *peer) {
    struct state *state = peer->state;
    struct buffer login = {0}, hostname = {0};
    buffer_printf(&login, "%c%s%c%s", 0, peer->target->user, 0, peer->target->password);
    buffer_printf(&hostname, "vhost:%s", peer->target->vhost);
    state->expects_header = true;
    socket_send(peer->socket, AMQP10_SASL_HEADER);
    bool ok = call(peer,
                   &(struct amqp10_composite){
                       .kind = AMQP10_SASL_INIT,
                       .sasl = {.mechanism = BYTES("PLAIN"), .data = buffer_bytes(&login)}},
                   AMQP10_SASL_OUTCOME);
    if (ok)
        socket_send(peer->socket, AMQP10_PROTOCOL_HEADER);
    ok = ok &&
         call(peer,
              &(struct amqp10_composite){.kind = AMQP10_OPEN,
                                         .open = {.container_id = BYTES("coney-bench"),
                                                  .hostname = buffer_bytes(&hostname)}},
              AMQP10_OPEN) &&
         call(peer,
              &(struct amqp10_composite){
                  .kind = AMQP10_BEGIN,
                  .begin = {.incoming_window = WINDOW, .outgoing_window = WINDOW}},
              AMQP10_BEGIN);
    buffer_free(&login);
    buffer_free(&hostname);
    return ok;
}

static void close_connection(struct peer *peer) {
    struct state *state = peer->state;
    if (!peer->driver->failed) {
        peer->closed_well = true;
        call(peer, &(struct amqp10_composite){.kind = AMQP10_CLOSE}, AMQP10_CLOSE);
    }
    buffer_free(&state->waiting);
    buffer_free(&state->head);
    buffer_free(&state->message);
    buffer_free(&state->arriving);
    free(state->links);
}

/* Publishing */

static void put_address(struct buffer *out, const char *exchange, const char *key) {
    write_bytes(out, exchange[0] == '\0' ? BYTES(AMQP10_QUEUES) : BYTES(AMQP10_EXCHANGES));
    percent_encode(out, bytes_of(exchange));
    if (exchange[0] != '\0')
        write_u8(out, '/');
    percent_encode(out, bytes_of(key));
}

static void put_address_of_route(struct buffer *out, const struct load *load, size_t route) {
    put_address(out, load->topology.exchange.text,
                topology_routing_key(&load->topology, route).text);
}

static bool attach(struct peer *peer, struct amqp10_attach link,
                   const struct amqp10_terminus *remote, enum amqp10_kind answer) {
    struct buffer source = {0}, target = {0}, name = {0};
    const struct amqp10_terminus local = {0};
    amqp10_put_composite(
        &source,
        &(struct amqp10_composite){AMQP10_SOURCE, .terminus = link.is_receiver ? *remote : local});
    amqp10_put_composite(
        &target,
        &(struct amqp10_composite){AMQP10_TARGET, .terminus = link.is_receiver ? local : *remote});
    buffer_printf(&name, "link-%u", link.handle);
    link.name = buffer_bytes(&name);
    link.source = buffer_bytes(&source);
    link.target = buffer_bytes(&target);
    bool ok = call(peer, &(struct amqp10_composite){AMQP10_ATTACH, .attach = link}, answer);
    buffer_free(&source);
    buffer_free(&target);
    buffer_free(&name);
    return ok;
}

static bool prepare_to_publish(struct peer *peer) {
    struct state *state = peer->state;
    struct buffer address = {0};
    state->is_anonymous = topology_routes(&peer->load->topology) > 1;
    if (!state->is_anonymous)
        put_address_of_route(&address, peer->load, 0);
    bool ok = attach(peer,
                     (struct amqp10_attach){.sender_mode = amqp10_some(SENDER_UNSETTLED),
                                            .initial_delivery_count = amqp10_some(0)},
                     &(struct amqp10_terminus){.address = buffer_bytes(&address)}, AMQP10_FLOW);
    buffer_free(&address);
    return ok;
}

static void prepare_head(struct peer *peer, size_t route) {
    struct state *state = peer->state;
    struct buffer *head = &state->head, address = {0};
    head->len = 0;
    state->head_route = route;
    amqp10_put_composite(
        head, &(struct amqp10_composite){AMQP10_HEADER,
                                         .header.durable = peer->load->options->persistent});
    if (state->is_anonymous) {
        put_address_of_route(&address, peer->load, route);
        amqp10_put_descriptor(head, AMQP10_PROPERTIES);
        size_t list = amqp10_open(head);
        for (unsigned i = 0; i < AMQP10_TO; i++)
            amqp10_put_null(head);
        amqp10_put_string(head, buffer_bytes(&address));
        amqp10_close(head, list, AMQP10_LIST, AMQP10_TO + 1);
    }
    amqp10_put_data_prefix(head, peer->load->options->size);
    buffer_free(&address);
}

/* Counts a transfer as sent, if the broker allows one now. */
static bool take_allowance(struct state *state, bool more) {
    if ((int32_t)(state->window_end - state->next_outgoing_id) <= 0 ||
        (int32_t)(state->credit_end - state->sent) <= 0)
        return false;
    state->next_outgoing_id++;
    state->sent += !more;
    return true;
}

static void send_waiting(struct peer *peer) {
    struct state *state = peer->state;
    const uint8_t *frames = state->waiting.data;
    size_t end = 0;
    while (end < state->waiting.len &&
           take_allowance(state, frames[end + AMQP10_TRANSFER_OVERHEAD - 1] == CODE_TRUE))
        end += load_u32(frames + end);
    if (end > 0) {
        socket_send(peer->socket, (struct bytes){frames, end});
        buffer_drop_front(&state->waiting, end);
    }
}

static void publish(struct peer *peer, const struct outgoing *messages, size_t count) {
    struct state *state = peer->state;
    for (const struct outgoing *each = messages; each < messages + count; each++) {
        if (state->head.len == 0 || each->route != state->head_route)
            prepare_head(peer, each->route);
        state->message.len = 0;
        write_bytes(&state->message, buffer_bytes(&state->head));
        dialect_put_body(&state->message, peer->load, each->stamp);
        for (struct bytes rest = buffer_bytes(&state->message), part; rest.len > 0;) {
            part = (struct bytes){rest.data,
                                  min_u64(rest.len, peer->frame_max - AMQP10_TRANSFER_OVERHEAD)};
            rest = bytes_skip(rest, part.len);
            struct amqp10_plain_transfer transfer = {.delivery_id = (uint32_t)(each->number - 1),
                                                     .more = rest.len > 0};
            struct buffer *out = state->waiting.len == 0 && take_allowance(state, transfer.more)
                                     ? socket_output(peer->socket)
                                     : &state->waiting;
            uint8_t *at = buffer_extend(out, AMQP10_TRANSFER_OVERHEAD + part.len);
            bytes_put(amqp10_store_transfer(at, &transfer, part.len), part);
        }
    }
}

static void take_flow(struct peer *peer, const struct amqp10_flow *flow) {
    struct state *state = peer->state;
    state->window_end = amqp10_or(flow->next_incoming_id, 0) + flow->incoming_window;
    if (flow->link_credit.is_set && state->link_count == 0)
        state->credit_end = amqp10_or(flow->delivery_count, 0) + flow->link_credit.value;
    send_waiting(peer);
}

static void take_disposition(struct peer *peer, const struct amqp10_disposition *disposition) {
    const struct state *state = peer->state;
    enum amqp10_kind outcome = amqp10_kind_of(amqp10_decode(disposition->state).descriptor);
    if (outcome != AMQP10_ACCEPTED) {
        peer_fail(peer, "did not accept a message: ", bytes_of(amqp10_kind_name(outcome)));
        return;
    }
    uint32_t count = amqp10_or(disposition->last, disposition->first) - disposition->first + 1;
    for (uint32_t i = 0; i < count && i < state->sent; i++)
        peer_confirmed(peer, (uint64_t)disposition->first + i + 1, false);
}

/* Consuming */

static uint32_t credit_of(const struct peer *peer) {
    uint64_t prefetch = peer->load->options->prefetch;
    return prefetch > 0 ? (uint32_t)prefetch : CREDIT_WITHOUT_PREFETCH;
}

static void give_credit(struct peer *peer, uint32_t handle) {
    struct state *state = peer->state;
    struct subscription_link *link = &state->links[handle];
    link->credited_at = link->delivered;
    send_frame(peer, &(struct amqp10_composite){
                         .kind = AMQP10_FLOW,
                         .flow = {.next_incoming_id = amqp10_some(state->next_incoming_id),
                                  .incoming_window = WINDOW,
                                  .outgoing_window = WINDOW,
                                  .handle = amqp10_some(handle),
                                  .delivery_count = amqp10_some(link->delivered),
                                  .link_credit = amqp10_some(credit_of(peer))}});
}

static void put_offset_filter(struct buffer *out, const char *offset) {
    static const char name[] = "rabbitmq:stream-offset-spec";
    uint64_t number;
    size_t map = amqp10_open(out);
    amqp10_put_symbol(out, name);
    write_u8(out, CODE_DESCRIBED);
    amqp10_put_symbol(out, name);
    if (bytes_to_u64(bytes_of(offset), &number))
        amqp10_put_number(out, AMQP10_ULONG, number);
    else
        amqp10_put_string(out, bytes_of(offset));
    amqp10_close(out, map, AMQP10_MAP, 2);
}

static bool subscribe(struct peer *peer, size_t subscription, uint64_t queue) {
    struct state *state = peer->state;
    const struct bench_options *options = peer->load->options;
    struct buffer address = {0}, filter = {0};
    put_address(&address, "", topology_queue(&peer->load->topology, queue).text);
    if (bench_uses_streams(options))
        put_offset_filter(&filter, options->stream_offset);
    state->links = array_reserve(state->links, &state->link_capacity, ++state->link_count,
                                 sizeof *state->links);
    state->links[subscription] = (struct subscription_link){0};
    uint32_t mode = options->prefetch > 0 ? SENDER_UNSETTLED : SENDER_SETTLED;
    bool ok = attach(peer,
                     (struct amqp10_attach){.handle = (uint32_t)subscription,
                                            .is_receiver = true,
                                            .sender_mode = amqp10_some(mode)},
                     &(struct amqp10_terminus){.address = buffer_bytes(&address),
                                               .filter = buffer_bytes(&filter)},
                     AMQP10_ATTACH);
    if (ok)
        give_credit(peer, (uint32_t)subscription);
    buffer_free(&address);
    buffer_free(&filter);
    return ok;
}

static void take_message(struct peer *peer, uint32_t handle, struct bytes encoded) {
    struct state *state = peer->state;
    struct bytes head, body;
    struct amqp10_sections sections;
    const char *fault = amqp10_split(encoded, &head, &body, &sections);
    if (fault != NULL || handle >= state->link_count) {
        peer_fail(peer, "sent a bad transfer: ", bytes_of(fault != NULL ? fault : "no such link"));
        return;
    }
    if (!peer_delivered(peer, handle, body))
        return;
    if (peer->load->options->prefetch > 0)
        send_frame(peer,
                   &(struct amqp10_composite){.kind = AMQP10_DISPOSITION,
                                              .disposition = {.is_receiver = true,
                                                              .first = state->arriving_id,
                                                              .settled = true,
                                                              .state = AMQP10_STATE_ACCEPTED}});
    struct subscription_link *link = &state->links[handle];
    if (++link->delivered - link->credited_at > credit_of(peer) / 4)
        give_credit(peer, handle);
}

static void take_transfer(struct peer *peer, const struct amqp10_transfer *transfer,
                          struct bytes payload) {
    struct state *state = peer->state;
    state->next_incoming_id++;
    state->arriving_id = amqp10_or(transfer->delivery_id, state->arriving_id);
    if (transfer->more || state->arriving.len > 0) {
        write_bytes(&state->arriving, payload);
        payload = buffer_bytes(&state->arriving);
    }
    if (!transfer->more) {
        take_message(peer, transfer->handle, payload);
        state->arriving.len = 0;
    }
}

static void take_ending(struct peer *peer, struct bytes reason) {
    struct amqp10_composite why;
    if (amqp10_decode_composite(reason, &why) == NULL && why.kind == AMQP10_ERROR)
        peer_fail(peer, "refused: ",
                  why.error.description.len > 0 ? why.error.description : why.error.condition);
}

static void take_frame(struct peer *peer, struct bytes body) {
    struct state *state = peer->state;
    struct cursor in = cursor_over(body);
    struct amqp10_composite frame;
    const char *fault = amqp10_read_composite(&in, &frame);
    if (fault != NULL)
        peer_fail(peer, "sent a bad frame: ", bytes_of(fault));
    else if (frame.kind == AMQP10_TRANSFER)
        take_transfer(peer, &frame.transfer, in.rest);
    else if (frame.kind == AMQP10_DISPOSITION)
        take_disposition(peer, &frame.disposition);
    else if (frame.kind == AMQP10_FLOW)
        take_flow(peer, &frame.flow);
    else if (frame.kind == AMQP10_SASL_OUTCOME && frame.sasl.code != SASL_OK)
        peer_fail(peer, "refused the login", (struct bytes){0});
    else if (frame.kind == AMQP10_OPEN)
        peer->frame_max = (uint32_t)max_u64(amqp10_or(frame.open.max_frame_size, UINT32_MAX),
                                            AMQP10_SMALLEST_MAX_FRAME);
    else if (frame.kind == AMQP10_BEGIN)
        state->next_incoming_id = frame.begin.next_outgoing_id;
    else if (frame.kind >= AMQP10_DETACH && frame.kind <= AMQP10_CLOSE)
        take_ending(peer, frame.kind == AMQP10_DETACH ? frame.detach.error : frame.reason);
    state->expects_header = frame.kind == AMQP10_SASL_OUTCOME;
    if (frame.kind == state->awaited) {
        state->awaited = AMQP10_NO_KIND;
        driver_wake(peer->driver);
    }
}

static size_t received(struct peer *peer, struct bytes data) {
    struct state *state = peer->state;
    for (size_t used = 0;;) {
        struct bytes rest = bytes_skip(data, used);
        struct amqp10_frame frame;
        enum amqp10_frame_verdict verdict = amqp10_frame_parse(rest, UINT32_MAX, &frame);
        if (state->expects_header && rest.len >= AMQP10_SASL_HEADER.len &&
            (bytes_starts_with(rest, AMQP10_SASL_HEADER) ||
             bytes_starts_with(rest, AMQP10_PROTOCOL_HEADER))) {
            state->expects_header = false;
            used += AMQP10_SASL_HEADER.len;
        } else if (verdict == AMQP10_FRAME_WHOLE) {
            used += frame.size;
            if (frame.body.len > 0)
                take_frame(peer, frame.body);
        } else {
            if (verdict != AMQP10_FRAME_PARTIAL)
                peer_fail(peer, "does not speak AMQP 1.0", (struct bytes){0});
            return used;
        }
    }
}

const struct dialect amqp10_dialect = {
    .name = "amqp10",
    .state_size = sizeof(struct state),
    .contradiction = contradiction,
    .open = open_connection,
    .received = received,
    .close = close_connection,
    .prepare_to_publish = prepare_to_publish,
    .publish = publish,
    .subscribe = subscribe,
};
