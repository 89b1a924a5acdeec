#include "protocol/amqp10/fault.h"

#include "auth/auth.h"
#include "base/numbers.h"

bool fault_set(struct fault *fault, enum fault_scope scope, const char *condition,
               const char *format, ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    fault->scope = scope;
    fault->condition = condition;
    error_set(&fault->error, REPLY_PLAIN, "%.*s", BYTES_ARG(buffer_bytes(&text)));
    buffer_free(&text);
    return false;
}

static const char *condition_of(enum reply_code code) {
    switch (code) {
    case REPLY_ACCESS_REFUSED:
        return CONDITION_UNAUTHORIZED;
    case REPLY_NOT_FOUND:
        return CONDITION_NOT_FOUND;
    case REPLY_RESOURCE_LOCKED:
        return "amqp:resource-locked";
    case REPLY_PRECONDITION_FAILED:
        return CONDITION_PRECONDITION;
    case REPLY_FRAME_ERROR:
        return CONDITION_DECODE;
    case REPLY_RESOURCE_ERROR:
        return CONDITION_LIMIT;
    case REPLY_NOT_ALLOWED:
        return CONDITION_NOT_ALLOWED;
    case REPLY_NOT_IMPLEMENTED:
        return CONDITION_NOT_IMPLEMENTED;
    default:
        return CONDITION_INTERNAL;
    }
}

bool fault_classify(struct fault *fault) {
    enum reply_code code = fault->error.code;
    fault->condition = condition_of(code);
    fault->scope = code == REPLY_UNDECIDED        ? FAULT_UNDECIDED
                   : code == REPLY_ACCESS_REFUSED ? FAULT_SESSION
                                                  : FAULT_LINK;
    return false;
}

bool fault_from(struct fault *fault, const struct error *err) {
    fault->error = *err;
    return fault_classify(fault);
}

void fault_put(struct buffer *out, const struct fault *fault, struct bytes info, size_t frame_max) {
    enum { AROUND_DESCRIPTION = 128 };
    struct bytes text = bytes_of(error_detail(&fault->error));
    text.len = min_u64(text.len, subtract_saturating(frame_max, AROUND_DESCRIPTION + info.len));
    text.len = bytes_utf8_prefix(text);
    amqp10_put_composite(
        out, &(struct amqp10_composite){.kind = AMQP10_ERROR,
                                        .error = {bytes_of(fault->condition), text, info}});
}
