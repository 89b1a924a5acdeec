/* A client of AMQP 1.0, with one session that has one link. */
#include "base/numbers.h"
#include "bridge/remote.h"
#include "bridge/state.h"
#include "codec/amqp10/frame.h"
#include "message/amqp10.h"
#include "os/os.h"

#include <inttypes.h>

enum { SESSION_WINDOW = INT32_MAX, DEFAULT_CREDIT = 1000, PROTOCOL_HEADER_BYTES = 8 };

struct client10 {
    struct remote remote;
    enum { AWAITS_SASL_HEADER, IN_SASL, AWAITS_HEADER, IN_AMQP } stage;
    uint32_t frame_max;
    bool is_receiver, is_attaching;
    struct task answer; /* for basic.qos, which needs no frame */

    /* Counts of transfer frames and of deliveries. Those of 32 bits wrap, as on the wire. */
    uint32_t next_incoming_id, next_outgoing_id, remote_window;
    uint32_t delivery_count, credit;
    uint64_t max_message_size;

    /* A sender's. The delivery with id n is the publish with number n + 1. */
    uint64_t published;
    struct buffer unsent; /* frames that wait for the session's window */
    struct conversion conversion;

    /* A receiver's. Tags count deliveries from 1. */
    uint32_t prefetch, delivery_id;
    uint64_t acknowledged;
    struct ring open_ids; /* of the deliveries after that one */
    bool is_mid_delivery;
    struct buffer arriving;
};

static void put(struct client10 *client, const struct amqp10_composite *performative) {
    amqp10_put_frame(socket_output(client->remote.socket), 0, performative);
}

static void log_in(struct client10 *client) {
    const struct uri *uri = client->remote.end.options.uri;
    struct amqp10_sasl init = {.mechanism = BYTES("ANONYMOUS"), .data = BYTES("")};
    struct buffer response = {0};
    if (uri_option_is(uri, URI_SASL, "external") ||
        uri_option_is(uri, URI_AUTH_MECHANISM, "external")) {
        init.mechanism = BYTES("EXTERNAL");
    } else if (uri->user != NULL && !uri_option_is(uri, URI_SASL, "anon")) {
        remote_put_plain_login(&client->remote, &response);
        init = (struct amqp10_sasl){.mechanism = BYTES("PLAIN"), .data = buffer_bytes(&response)};
    }
    put(client, &(struct amqp10_composite){AMQP10_SASL_INIT, .sasl = init});
    buffer_free(&response);
}

static void open_connection(struct client10 *client) {
    struct remote *remote = &client->remote;
    const struct uri *uri = remote->end.options.uri;
    struct buffer hostname = {0}, container = {0};
    if (uri->options[URI_HOSTNAME] != NULL)
        buffer_printf(&hostname, "%s", uri->options[URI_HOSTNAME]);
    else if (uri->vhost != NULL)
        buffer_printf(&hostname, "vhost:%s", uri->vhost);
    else
        buffer_printf(&hostname, "%s", uri->host);
    buffer_printf(&container, "%s %016" PRIx64, remote->end.options.name,
                  os_random_u64(remote->end.options.bridges->options.os));
    remote->silence_limit_ms = uri_number(
        uri, URI_IDLE_TIME_OUT, uri_number(uri, URI_HEARTBEAT, REMOTE_HEARTBEAT_S) * 2 * 1000);
    socket_send(remote->socket, AMQP10_PROTOCOL_HEADER);
    put(client, &(struct amqp10_composite){AMQP10_OPEN,
                                           .open = {.container_id = buffer_bytes(&container),
                                                    .hostname = buffer_bytes(&hostname),
                                                    .max_frame_size = amqp10_some(REMOTE_FRAME_MAX),
                                                    .idle_timeout_ms = amqp10_some(
                                                        (uint32_t)remote->silence_limit_ms / 2)}});
    buffer_free(&hostname);
    buffer_free(&container);
    client->stage = AWAITS_HEADER;
}

static void on_open(struct client10 *client, const struct amqp10_open *open) {
    uint64_t most = min_u64(amqp10_or(open->max_frame_size, UINT32_MAX), REMOTE_FRAME_MAX);
    client->frame_max = (uint32_t)max_u64(most, AMQP10_SMALLEST_MAX_FRAME);
    client->remote.heartbeat = AMQP10_EMPTY_FRAME;
    client->remote.beat_every_ms = amqp10_or(open->idle_timeout_ms, 0) / 2;
    put(client,
        &(struct amqp10_composite){AMQP10_BEGIN, .begin = {.incoming_window = SESSION_WINDOW,
                                                           .outgoing_window = SESSION_WINDOW}});
}

static void put_flow(struct client10 *client) {
    put(client, &(struct amqp10_composite){
                    AMQP10_FLOW, .flow = {.next_incoming_id = amqp10_some(client->next_incoming_id),
                                          .incoming_window = SESSION_WINDOW,
                                          .next_outgoing_id = client->next_outgoing_id,
                                          .outgoing_window = SESSION_WINDOW,
                                          .handle = amqp10_some(0),
                                          .delivery_count = amqp10_some(client->delivery_count),
                                          .link_credit = amqp10_some(client->credit)}});
}

static void grant_credit(struct client10 *client) {
    client->credit = (uint32_t)subtract_saturating(client->prefetch, client->open_ids.count);
    put_flow(client);
}

static void answer(struct client10 *client) {
    const struct end_options *options = &client->remote.end.options;
    options->events->answered(options->context, &(struct method){0}, NULL);
}

static void answer_later(struct task *task) {
    answer(container_of(task, struct client10, answer));
}

/* A refused link has no terminus, and its detach follows with the reason. */
static void on_attach(struct client10 *client, const struct amqp10_attach *attach) {
    if (!client->is_attaching || (client->is_receiver ? attach->source : attach->target).len == 0)
        return;
    client->is_attaching = false;
    client->max_message_size = attach->max_message_size;
    if (client->is_receiver) {
        client->delivery_count = amqp10_or(attach->initial_delivery_count, 0);
        grant_credit(client);
    }
    answer(client);
}

static void send_unsent(struct client10 *client) {
    size_t size = 0;
    for (; size < client->unsent.len && client->remote_window > 0; client->remote_window--) {
        size += load_u32(client->unsent.data + size);
        client->next_outgoing_id++;
    }
    if (size == 0)
        return;
    socket_send(client->remote.socket, (struct bytes){client->unsent.data, size});
    buffer_drop_front(&client->unsent, size);
}

/* What is left of an allowance that was counted from `granted_at`, now that the count is `count`.
 */
static uint32_t left_of(uint32_t allowance, uint32_t granted_at, uint32_t count) {
    return (uint32_t)subtract_saturating(allowance, (uint32_t)(count - granted_at));
}

static void on_flow(struct client10 *client, const struct amqp10_flow *flow) {
    const struct end_options *options = &client->remote.end.options;
    client->remote_window = left_of(flow->incoming_window, amqp10_or(flow->next_incoming_id, 0),
                                    client->next_outgoing_id);
    if (!client->is_receiver && flow->link_credit.is_set)
        client->credit = left_of(flow->link_credit.value, amqp10_or(flow->delivery_count, 0),
                                 client->delivery_count);
    send_unsent(client);
    if (flow->echo && flow->handle.is_set)
        put_flow(client);
    options->events->writable(options->context);
}

static struct bytes route_annotation(const struct amqp10_sections *sections, struct bytes name) {
    struct amqp10_value map = amqp10_decode(sections->annotations), value = amqp10_find(&map, name);
    return amqp10_is_text(value.type) && value.data.len <= UINT8_MAX ? value.data
                                                                     : (struct bytes){0};
}

static void deliver(struct client10 *client, struct bytes encoded) {
    struct end *end = &client->remote.end;
    struct message message = {0};
    struct amqp10_sections sections;
    struct error err;
    if (!amqp10_admit(encoded, &message, &sections, &err)) {
        end_finish(end, &err);
        return;
    }
    message.exchange = route_annotation(&sections, BYTES("x-exchange"));
    message.routing_key = route_annotation(&sections, BYTES("x-routing-key"));
    struct buffer record = {0};
    write_message(&record, &message);
    *(uint32_t *)ring_push(&client->open_ids, sizeof(uint32_t)) = client->delivery_id;
    end->options.events->delivered(
        end->options.context,
        &(struct parcel){buffer_take(&record), client->acknowledged + client->open_ids.count,
                         .redelivered = amqp10_or(sections.header.delivery_count, 0) > 0});
}

static void on_transfer(struct client10 *client, const struct amqp10_transfer *transfer,
                        struct bytes payload) {
    client->next_incoming_id++;
    if (!client->is_mid_delivery) {
        client->delivery_id = transfer->delivery_id.value;
        client->delivery_count++;
    }
    if (!client->is_receiver || client->open_ids.count > 2 * (size_t)client->prefetch) {
        remote_fail(&client->remote, "it sent messages for which it had no credit");
        return;
    }
    if (client->arriving.len + payload.len > REMOTE_MESSAGE_MAX) {
        remote_fail(&client->remote, "it sent a message of over 512 MiB");
        return;
    }
    if (client->is_mid_delivery || transfer->more) {
        write_bytes(&client->arriving, payload);
        payload = buffer_bytes(&client->arriving);
    }
    client->is_mid_delivery = transfer->more && !transfer->aborted;
    if (client->is_mid_delivery)
        return;
    if (transfer->aborted)
        grant_credit(client);
    else
        deliver(client, payload);
    buffer_free(&client->arriving);
}

static uint64_t number_of(const struct client10 *client, uint32_t delivery_id) {
    return subtract_saturating(client->published + 1,
                               (uint32_t)((uint32_t)client->published - delivery_id));
}

static void on_disposition(struct client10 *client, const struct amqp10_disposition *disposition) {
    const struct end_options *options = &client->remote.end.options;
    struct amqp10_composite state;
    if (client->is_receiver || amqp10_decode_composite(disposition->state, &state) != NULL ||
        (!disposition->settled && (state.kind < AMQP10_ACCEPTED || state.kind > AMQP10_MODIFIED)))
        return;
    if (!disposition->settled)
        put(client, &(struct amqp10_composite){AMQP10_DISPOSITION,
                                               .disposition = {.first = disposition->first,
                                                               .last = disposition->last,
                                                               .settled = true}});
    options->events->confirmed(options->context, number_of(client, disposition->first),
                               number_of(client, amqp10_or(disposition->last, disposition->first)),
                               state.kind == AMQP10_ACCEPTED);
}

/* A detach, an end or a close. When closing, each answers the one that was sent before. */
static void on_farewell(struct client10 *client, enum amqp10_kind kind, struct bytes reason) {
    struct amqp10_composite fault;
    if (kind != AMQP10_CLOSE || !client->remote.is_closing)
        put(client, &(struct amqp10_composite){.kind = AMQP10_CLOSE});
    if (client->remote.is_closing) {
        if (kind == AMQP10_CLOSE)
            end_finish(&client->remote.end, NULL);
    } else if (amqp10_decode_composite(reason, &fault) == NULL && fault.kind == AMQP10_ERROR) {
        remote_fail(&client->remote, "%.*s: %.*s", BYTES_ARG(fault.error.condition),
                    BYTES_ARG(fault.error.description));
    } else {
        remote_fail(&client->remote, "it ended the link without giving a reason");
    }
}

static void on_performative(struct client10 *client, const struct amqp10_composite *frame,
                            struct bytes payload) {
    switch (frame->kind) {
    case AMQP10_SASL_MECHANISMS:
        log_in(client);
        break;
    case AMQP10_SASL_OUTCOME:
        if (frame->sasl.code == SASL_OK)
            open_connection(client);
        else
            remote_fail(&client->remote, "it refused the login");
        break;
    case AMQP10_OPEN:
        on_open(client, &frame->open);
        break;
    case AMQP10_BEGIN:
        client->next_incoming_id = frame->begin.next_outgoing_id;
        client->remote_window = frame->begin.incoming_window;
        end_opened(&client->remote.end);
        break;
    case AMQP10_ATTACH:
        on_attach(client, &frame->attach);
        break;
    case AMQP10_FLOW:
        on_flow(client, &frame->flow);
        break;
    case AMQP10_TRANSFER:
        on_transfer(client, &frame->transfer, payload);
        break;
    case AMQP10_DISPOSITION:
        on_disposition(client, &frame->disposition);
        break;
    case AMQP10_DETACH:
        on_farewell(client, frame->kind, frame->detach.error);
        break;
    case AMQP10_END:
    case AMQP10_CLOSE:
        on_farewell(client, frame->kind, frame->reason);
        break;
    default:
        remote_fail(&client->remote, "it sent an unexpected frame");
    }
}

/* Each returns how many bytes it has used, which is 0 if it needs more. */
static size_t take_header(struct client10 *client, struct bytes input) {
    bool is_sasl = client->stage == AWAITS_SASL_HEADER;
    if (input.len < PROTOCOL_HEADER_BYTES)
        return 0;
    if (!bytes_starts_with(input, is_sasl ? AMQP10_SASL_HEADER : AMQP10_PROTOCOL_HEADER))
        remote_fail(&client->remote,
                    "it does not speak AMQP 1.0 with SASL on this port, or expects TLS");
    client->stage = is_sasl ? IN_SASL : IN_AMQP;
    return PROTOCOL_HEADER_BYTES;
}

static size_t take_frame(struct client10 *client, struct bytes input) {
    struct amqp10_frame frame;
    enum amqp10_frame_verdict verdict = amqp10_frame_parse(input, REMOTE_FRAME_MAX, &frame);
    if (verdict == AMQP10_FRAME_PARTIAL)
        return 0;
    if (verdict == AMQP10_FRAME_WHOLE && frame.body.len == 0)
        return frame.size;
    struct cursor body = cursor_over(frame.body);
    struct amqp10_composite performative;
    const char *fault = verdict == AMQP10_FRAME_WHOLE ? amqp10_read_composite(&body, &performative)
                                                      : "its size is wrong";
    if (fault == NULL &&
        (performative.kind >= AMQP10_SASL_MECHANISMS) != (client->stage == IN_SASL))
        fault = "it is out of turn";
    if (fault != NULL) {
        remote_fail(&client->remote, "it sent a malformed frame: %s", fault);
        return 0;
    }
    on_performative(client, &performative, body.rest);
    return frame.size;
}

static size_t receive(struct remote *remote, struct bytes input) {
    struct client10 *client = (struct client10 *)remote;
    size_t used = 0;
    for (size_t size = 1; size > 0 && !remote->end.is_closed; used += size) {
        bool has_frames = client->stage == IN_SASL || client->stage == IN_AMQP;
        size = (has_frames ? take_frame : take_header)(client, bytes_skip(input, used));
    }
    return used;
}

static struct end *open_client(const struct end_options *options) {
    struct client10 *client = memory_zalloc(sizeof *client);
    client->remote.received = receive;
    client->answer.run = answer_later;
    client->frame_max = AMQP10_SMALLEST_MAX_FRAME;
    remote_start(&client->remote, &amqp10_end, options, AMQP10_SASL_HEADER);
    return &client->remote.end;
}

static void attach(struct client10 *client, struct bytes name, struct bytes address) {
    bool is_receiver = client->is_receiver;
    struct amqp10_terminus theirs = {.address = address}, ours = {0};
    struct buffer source = {0}, target = {0};
    if (is_receiver)
        theirs.default_outcome = AMQP10_STATE_RELEASED;
    amqp10_put_composite(&source, &(struct amqp10_composite){
                                      AMQP10_SOURCE, .terminus = is_receiver ? theirs : ours});
    amqp10_put_composite(&target, &(struct amqp10_composite){
                                      AMQP10_TARGET, .terminus = is_receiver ? ours : theirs});
    bool is_settled = !is_receiver && !client->remote.end.options.confirms;
    put(client,
        &(struct amqp10_composite){
            AMQP10_ATTACH,
            .attach = {.name = name.len > 0 ? name : bytes_of(client->remote.end.options.name),
                       .is_receiver = is_receiver,
                       .sender_mode = amqp10_some(is_settled ? SENDER_SETTLED : SENDER_UNSETTLED),
                       .source = buffer_bytes(&source),
                       .target = buffer_bytes(&target),
                       .initial_delivery_count = {.is_set = !is_receiver}}});
    buffer_free(&source);
    buffer_free(&target);
    client->is_attaching = true;
}

static void request(struct end *end, const struct method *method) {
    struct client10 *client = (struct client10 *)end;
    if (method->id == METHOD_BASIC_QOS) {
        client->prefetch = method->prefetch_count != 0 ? method->prefetch_count : DEFAULT_CREDIT;
        task_schedule(client->remote.loop, &client->answer);
        return;
    }
    assert(method->id == METHOD_BASIC_CONSUME || method->id == METHOD_CONFIRM_SELECT);
    client->is_receiver = method->id == METHOD_BASIC_CONSUME;
    attach(client, method->consumer_tag, method->queue);
}

static struct bytes take_front(struct bytes *rest, size_t most) {
    struct bytes front = {rest->data, min_u64(rest->len, most)};
    *rest = bytes_skip(*rest, front.len);
    return front;
}

static void put_transfers(struct client10 *client, struct bytes head, struct bytes body) {
    const size_t room = client->frame_max - AMQP10_TRANSFER_OVERHEAD;
    struct amqp10_plain_transfer transfer = {.delivery_id = (uint32_t)client->published++,
                                             .settled = !client->remote.end.options.confirms};
    do {
        struct bytes first = take_front(&head, room), second = take_front(&body, room - first.len);
        size_t size = first.len + second.len;
        bool fits = client->remote_window > 0;
        client->remote_window -= fits;
        client->next_outgoing_id += fits;
        transfer.more = head.len + body.len > 0;
        uint8_t *at = buffer_extend(fits ? socket_output(client->remote.socket) : &client->unsent,
                                    AMQP10_TRANSFER_OVERHEAD + size);
        bytes_put(bytes_put(amqp10_store_transfer(at, &transfer, size), first), second);
    } while (transfer.more);
}

static bool publish(struct end *end, struct message *message, struct bytes address) {
    (void)address;
    struct client10 *client = (struct client10 *)end;
    end->blocked = client->credit == 0 ? "the destination gives no credit" : NULL;
    if (client->credit == 0 || client->remote_window == 0 || !remote_has_room(&client->remote))
        return false;
    amqp10_deliverable(message, (struct amqp10_delivery){0}, &client->conversion);
    size_t size = message->properties.len + message->body.len;
    if (client->max_message_size != 0 && size > client->max_message_size)
        return remote_fail(&client->remote,
                           "the next message has %zu bytes, and it takes at most %" PRIu64, size,
                           client->max_message_size);
    put_transfers(client, message->properties, message->body);
    client->credit--;
    client->delivery_count++;
    return true;
}

static uint32_t open_id(const struct client10 *client, size_t position) {
    return *(uint32_t *)ring_at(&client->open_ids, position, sizeof(uint32_t));
}

static void settle(struct client10 *client, size_t count, struct bytes state) {
    if (count == 0)
        return;
    put(client, &(struct amqp10_composite){AMQP10_DISPOSITION,
                                           .disposition = {true, open_id(client, 0),
                                                           amqp10_some(open_id(client, count - 1)),
                                                           true, state}});
    ring_drop_front(&client->open_ids, count);
    client->acknowledged += count;
}

static void acknowledge(struct end *end, uint64_t tag) {
    struct client10 *client = (struct client10 *)end;
    settle(client, tag - client->acknowledged, AMQP10_STATE_ACCEPTED);
    grant_credit(client);
}

/* The end's answer shows that the broker has read the dispositions. */
static void close_client(struct end *end) {
    struct client10 *client = (struct client10 *)end;
    client->remote.is_closing = true;
    client->is_attaching = false;
    task_cancel(&client->answer);
    buffer_free(&client->unsent);
    remote_set_room(end, true);
    if (client->open_ids.count > 0) {
        client->credit = 0;
        put_flow(client);
        settle(client, client->open_ids.count, AMQP10_STATE_RELEASED);
    }
    put(client, &(struct amqp10_composite){.kind = AMQP10_END});
}

static void free_client(struct end *end) {
    struct client10 *client = (struct client10 *)end;
    remote_free(&client->remote);
    task_cancel(&client->answer);
    conversion_free(&client->conversion);
    buffer_free(&client->unsent);
    buffer_free(&client->arriving);
    ring_free(&client->open_ids);
    free(client);
}

const struct end_type amqp10_end = {open_client,     request,      publish,      acknowledge,
                                    remote_set_room, remote_check, close_client, free_client};
