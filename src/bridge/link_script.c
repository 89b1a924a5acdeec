/* The requests that a link makes of its ends. Each is its side, flags and mark, and a frame. */
#include "bridge/link.h"

#include "base/cursor.h"
#include "codec/amqp091/frame.h"

void link_ask(struct link *link, enum side side, unsigned flags, uint8_t mark,
              const struct method *method) {
    write_u8(&link->script, (uint8_t)side);
    write_u8(&link->script, (uint8_t)flags);
    write_u8(&link->script, mark);
    method_put(&link->script, 0, method);
    task_schedule(link->loop, &link->step);
}

void link_ensure(struct link *link, enum side side, uint8_t mark, struct method declaration) {
    struct method probe = {declaration.id, declaration.queue, declaration.exchange,
                           .type = declaration.type, .passive = true};
    link_ask(link, side, MAY_FAIL, mark, &probe);
    link_ask(link, side, IF_FAILED, mark, &declaration);
}

void link_consume(struct link *link, struct bytes queue, struct bytes tag, struct bytes arguments) {
    link->is_consuming = true;
    link_ask(link, SOURCE, 0, 0,
             &(struct method){METHOD_BASIC_QOS, .prefetch_count = link->prefetch});
    link_ask(
        link, SOURCE, 0, 0,
        &(struct method){METHOD_BASIC_CONSUME, queue, .consumer_tag = tag, .arguments = arguments});
}

void link_cancel(struct link *link) {
    link->is_consuming = false;
    link_ask(link, SOURCE, 0, 0, &(struct method){.id = METHOD_BASIC_CANCEL});
}

bool script_is_idle(const struct link *link) {
    return !link->is_asking && link->script_at == link->script.len;
}

void script_clear(struct link *link) {
    buffer_free(&link->script);
    link->script_at = 0;
}

void script_run(struct link *link) {
    while (!link->is_asking && link->script_at < link->script.len) {
        struct cursor in = cursor_over(bytes_skip(buffer_bytes(&link->script), link->script_at));
        link->asked_side = read_u8(&in);
        link->asked_flags = read_u8(&in);
        link->asked_mark = read_u8(&in);
        struct frame frame;
        struct method method;
        struct error err;
        frame_next(&in.rest, SIZE_MAX, &frame);
        link->script_at = link->script.len - in.rest.len;
        struct end *end = link_end(link, link->asked_side);
        if (end == NULL || ((link->asked_flags & IF_FAILED) && !link->last_failed))
            continue;
        if (!method_decode(frame.payload, &method, &err)) {
            link_fail_attempt(link, link->asked_side, &err);
            return;
        }
        if (method.id == METHOD_CONFIRM_SELECT)
            method.queue = link->queue;
        link->is_asking = true;
        link->asked_ms = link->loop->now_ms;
        end->type->request(end, &method);
    }
    if (link->script_at == link->script.len)
        script_clear(link);
}

void script_on_answer(void *context, const struct method *reply, const struct error *err) {
    struct link *link = context;
    link->is_asking = false;
    link->last_failed = reply == NULL;
    if (reply == NULL && !(link->asked_flags & MAY_FAIL))
        link_fail_attempt(link, link->asked_side, err);
    else if (link->asked_mark != 0 && link->phase <= LINK_RUNNING)
        link->kind->answered(link, link->asked_mark, reply);
    task_schedule(link->loop, &link->step);
}
