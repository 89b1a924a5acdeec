/* Reads frames and hands each to its handler, again after each step that it has to wait for. */
#include "base/numbers.h"
#include "protocol/stomp/connection.h"

enum stomp_outcome stomp_refuse(struct stomp_call *call, const char *summary, const char *format,
                                ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    error_set(&call->error, REPLY_PLAIN, "%s", (const char *)text.data);
    buffer_free(&text);
    call->summary = summary;
    return STOMP_REFUSED;
}

bool stomp_read_destination(struct stomp_call *call, struct destination *out) {
    struct bytes text = stomp_header(call->frame, "destination"), command = call->frame->command;
    enum destination_verdict verdict = destination_parse(text, out);
    if (text.data == NULL)
        stomp_refuse(call, "Missing destination", "\"%.*s\" must include a 'destination' header\n",
                     BYTES_ARG(command));
    else if (text.len == 0)
        stomp_refuse(call, "Invalid destination", "Destination cannot be blank");
    else if (verdict == DESTINATION_UNKNOWN)
        stomp_refuse(call, "Unknown destination",
                     "'%.*s' is not a valid destination.\nValid destination types are: "
                     "/temp-queue, /exchange, /topic, /queue, /amq/queue, /reply-queue/.\n",
                     BYTES_ARG(text));
    else if (verdict == DESTINATION_INVALID)
        stomp_refuse(call, "Invalid destination", "'%.*s' is not a valid %s destination\n",
                     BYTES_ARG(destination_after_prefix(text)), destination_kind_name(out->kind));
    else if (out->kind == DESTINATION_TEMP_QUEUE)
        stomp_refuse(call, "Invalid destination", "'%.*s' is not a valid destination for '%.*s'\n",
                     BYTES_ARG(text), BYTES_ARG(command));
    else
        return true;
    return false;
}

bool stomp_read_number(struct stomp_call *call, const char *name, uint64_t most, uint64_t *out) {
    struct bytes text = stomp_header(call->frame, name);
    if (text.data == NULL || (bytes_to_u64(stomp_trim(text), out) && *out <= most))
        return true;
    stomp_refuse(call, "Invalid header", "'%s' must be a whole number from 0 to %ju, not '%.*s'",
                 name, (uintmax_t)most, BYTES_ARG(text));
    return false;
}

/* Steps */

enum stomp_outcome stomp_await(struct stomp *stomp, enum stomp_step step,
                               struct topology_op *topology) {
    stomp->progress.steps |= step;
    stomp->progress.topology = topology;
    client_hold_input(&stomp->client);
    return STOMP_WAITING;
}

void stomp_step_done(struct stomp *stomp, const struct error *error) {
    if (stomp->state != STOMP_RUNNING)
        return;
    if (error != NULL) {
        stomp->progress.error = memory_alloc(sizeof *error);
        *stomp->progress.error = *error;
    }
    client_release_input(&stomp->client);
}

static void topology_done(void *context, const struct topology_result *result) {
    struct stomp *stomp = context;
    struct stomp_progress *progress = &stomp->progress;
    progress->topology = NULL;
    if (result->ok && stomp_has_made(stomp, STEP_DECLARE_OWN) && progress->queue.len == 0) {
        progress->queue = bytes_copy(result->queue);
        progress->is_queue_new = result->created;
    }
    stomp_step_done(stomp, result->ok ? NULL : &result->error);
}

struct topology_caller stomp_caller(struct stomp *stomp) {
    return client_caller(&stomp->client, topology_done, stomp);
}

void stomp_forget_progress(struct stomp *stomp) {
    struct stomp_progress *progress = &stomp->progress;
    topology_cancel(&progress->topology);
    if (progress->is_queue_new && stomp->unused_queue.len == 0)
        stomp->unused_queue = bytes_copy(progress->queue);
    bytes_free(&progress->queue);
    bytes_free(&progress->receipt);
    free(progress->error);
    *progress = (struct stomp_progress){0};
}

/* Frames */

static enum stomp_outcome serve_disconnect(struct stomp_call *call) {
    struct stomp *stomp = call->stomp;
    client_log(&stomp->client, LEVEL_INFO, "closed by the client (vhost '%.*s', user '%.*s')",
               BYTES_ARG(stomp->client.vhost_name), BYTES_ARG(stomp->client.user));
    if (call->receipt.data != NULL)
        stomp_put_receipt(&stomp->farewell, stomp->reader.version, call->receipt);
    stomp_finish(stomp);
    return STOMP_DONE;
}

static bool is_greeting(struct bytes command) {
    return bytes_is(command, "CONNECT") || bytes_is(command, "STOMP");
}

static enum stomp_outcome dispatch(struct stomp_call *call) {
    static const struct {
        const char *command;
        enum stomp_outcome (*serve)(struct stomp_call *call);
    } handlers[] = {
        {"SEND", stomp_serve_send},       {"ACK", stomp_serve_ack},
        {"NACK", stomp_serve_ack},        {"SUBSCRIBE", stomp_serve_subscribe},
        {"BEGIN", stomp_serve_begin},     {"COMMIT", stomp_serve_commit},
        {"ABORT", stomp_serve_abort},     {"UNSUBSCRIBE", stomp_serve_unsubscribe},
        {"DISCONNECT", serve_disconnect},
    };
    struct stomp *stomp = call->stomp;
    struct bytes command = call->frame->command;
    if (stomp->progress.error != NULL) {
        call->error = *stomp->progress.error;
        return STOMP_REFUSED;
    }
    if (stomp->state == STOMP_GREETING) {
        call->is_fatal = true;
        if (is_greeting(command))
            return stomp_serve_connect(call);
        enum stomp_outcome outcome = stomp_connect_implicitly(call);
        if (outcome != STOMP_DONE)
            return outcome;
        call->is_fatal = false;
    }
    for (size_t i = 0; i < ARRAY_LEN(handlers); i++)
        if (bytes_is(command, handlers[i].command))
            return handlers[i].serve(call);
    call->is_fatal = is_greeting(command);
    return call->is_fatal
               ? stomp_refuse(call, "Illegal command", "You have logged in already")
               : stomp_refuse(call, "Bad command", "Could not interpret command \"%.*s\"\n",
                              BYTES_ARG(command));
}

/* False if the frame is to be served again. */
static bool serve(struct stomp *stomp, const struct stomp_frame *frame) {
    struct stomp_call call; /* its error is large, and is set only by a refusal */
    call.stomp = stomp;
    call.frame = frame;
    call.receipt = stomp_header(frame, "receipt");
    call.summary = NULL;
    call.is_fatal = false;
    enum stomp_outcome outcome = dispatch(&call);
    if (outcome == STOMP_REFUSED && call.error.code == REPLY_UNDECIDED) {
        client_await_answers(&stomp->client);
        return false;
    }
    if (outcome == STOMP_WAITING || stomp->state > STOMP_RUNNING)
        return outcome != STOMP_WAITING;
    if (stomp->progress.steps != 0)
        stomp_forget_progress(stomp);
    if (stomp->client.answers.queries.count > 0)
        answers_trim(&stomp->client.answers);
    struct stomp_error error = {call.summary, &call.error, {BYTES("receipt-id"), call.receipt}};
    if (outcome == STOMP_REFUSED && (call.is_fatal || call.summary == NULL))
        stomp_finish_with_error(stomp, error);
    else if (outcome == STOMP_REFUSED)
        stomp_send_error(stomp, error);
    else if (call.receipt.data != NULL)
        stomp_send_receipt(stomp, call.receipt);
    return true;
}

/* False when it needs more input, or must wait. */
static bool serve_next(struct stomp *stomp, struct bytes *input) {
    const struct stomp_settings *settings = stomp->settings;
    stomp->reader.max_frame_bytes =
        stomp->state == STOMP_RUNNING
            ? settings->max_frame_bytes
            : min_u64(settings->max_frame_bytes, settings->max_frame_bytes_before_login);
    struct stomp_frame frame;
    struct error err;
    enum stomp_status status = stomp_read(&stomp->reader, input, &frame, &err);
    if (status == STOMP_MALFORMED)
        stomp_finish_with_error(stomp, (struct stomp_error){"Bad frame", .error = &err});
    if (status != STOMP_COMPLETE)
        return false;
    if (serve(stomp, &frame))
        return true;
    *input =
        (struct bytes){frame.command.data, input->len + (size_t)(input->data - frame.command.data)};
    return false;
}

size_t stomp_received(struct client *client, struct bytes data) {
    struct stomp *stomp = stomp_of(client);
    stomp->settings = client->service->settings;
    struct bytes rest = data;
    while (stomp->state <= STOMP_RUNNING && !client->is_paused && serve_next(stomp, &rest))
        continue;
    buffer_free(&stomp->reader.unescaped);
    if (stomp->state == STOMP_RUNNING && client->is_cut_off && !client->is_paused &&
        !client->input.is_held)
        stomp_finish(stomp);
    return stomp->state <= STOMP_RUNNING ? data.len - rest.len : data.len;
}
