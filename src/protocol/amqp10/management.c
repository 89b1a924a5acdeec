/* The management link pair: requests, their routes, and responses. */
#include "protocol/amqp10/management.h"

#include "codec/amqp10/fields.h"
#include "codec/amqp10/sections.h"

#include <stdio.h>

bool management_attach(struct link *link, const struct amqp10_attach *attach,
                       const struct amqp10_terminus *terminus, struct fault *fault) {
    struct amqp10_value properties = amqp10_decode(attach->properties);
    struct amqp10_value paired = amqp10_find(&properties, BYTES("paired"));
    if (paired.type != AMQP10_BOOL || paired.number == 0)
        return fault_set(fault, FAULT_LINK, CONDITION_INVALID_FIELD,
                         "Link property 'paired' is not set to boolean value 'true'");
    link->node = NODE_MANAGEMENT;
    if (link->is_consuming) {
        link->mode = SENDER_SETTLED;
        link->consuming.max_message_size = attach->max_message_size;
    }
    link_answer(link, attach, terminus, (struct bytes){0});
    return true;
}

void management_respond(struct amqp_session *session, int status, struct bytes value) {
    struct link *link = session->wait.link;
    struct buffer out = {0};
    char subject[sizeof "200"];
    snprintf(subject, sizeof subject, "%d", status);
    amqp10_put_descriptor(&out, AMQP10_PROPERTIES);
    size_t list = amqp10_open(&out);
    for (unsigned i = 0; i < AMQP10_CORRELATION_ID; i++) {
        if (i == AMQP10_SUBJECT)
            amqp10_put_string(&out, bytes_of(subject));
        else
            amqp10_put_null(&out);
    }
    write_bytes(&out, buffer_bytes(&session->wait.frame));
    amqp10_close(&out, list, AMQP10_LIST, AMQP10_CORRELATION_ID + 1);
    amqp10_put_descriptor(&out, AMQP10_APPLICATION_PROPERTIES);
    size_t map = amqp10_open(&out);
    management_put_text(&out, "http:response", BYTES("1.1"));
    amqp10_close(&out, map, AMQP10_MAP, 2);
    amqp10_put_descriptor(&out, AMQP10_VALUE);
    write_bytes(&out, value.len > 0 ? value : BYTES("\x40"));

    struct fault fault;
    amqp_session_end_wait(session);
    if (!deliver_response(link, buffer_bytes(&out), &fault))
        link_fail(link, &fault);
    buffer_free(&out);
}

bool management_refuse(struct amqp_session *session, int status, const char *format, ...) {
    struct buffer text = {0}, value = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    text.len = bytes_utf8_prefix(buffer_bytes(&text));
    amqp10_put_string(&value, buffer_bytes(&text));
    management_respond(session, status, buffer_bytes(&value));
    buffer_free(&text);
    buffer_free(&value);
    return true;
}

void management_fail(struct amqp_session *session, const struct error *err) {
    const struct management_route *route = session->wait.route;
    int status = err->code == REPLY_PRECONDITION_FAILED ? route->if_inequivalent
                 : err->code == REPLY_NOT_FOUND         ? route->if_missing
                 : err->code == REPLY_INTERNAL_ERROR    ? 503
                                                        : 0;
    struct fault fault;
    fault_from(&fault, err);
    if (fault.scope == FAULT_SESSION)
        amqp_session_fail(session, NULL, &fault);
    else
        management_refuse(session, status != 0 ? status : 400, "%s", error_detail(err));
}

static void topology_done(void *context, const struct topology_result *result) {
    struct amqp_session *session = context;
    session->wait.topology = NULL;
    if (!result->ok)
        management_fail(session, &result->error);
    else if (session->wait.route->done != NULL)
        session->wait.route->done(session, result);
    else
        management_respond(session, 204, (struct bytes){0});
}

struct topology_caller management_caller(struct amqp_session *session) {
    return client_caller(client_of_session(session), topology_done, session);
}

static bool read_field(const struct body_field *field, const struct amqp10_value *value) {
    if (field->flag != NULL && value->type == AMQP10_BOOL)
        *field->flag = value->number != 0;
    else if (field->text != NULL && amqp10_is_text(value->type) && value->data.len <= UINT8_MAX)
        *field->text = value->data;
    else if (field->table != NULL && value->type == AMQP10_MAP && field->table->len == 0)
        amqp10_to_table(field->table, value);
    else
        return value->type == AMQP10_NULL;
    return true;
}

bool management_read_body(const struct management_call *call, const struct body_field *fields) {
    if (call->body.type != AMQP10_MAP)
        return !management_refuse(call->session, 400, "the body must be a map");
    struct amqp10_value key, value;
    for (struct amqp10_items items = amqp10_items_of(&call->body);
         amqp10_next_pair(&items, &key, &value);) {
        const struct body_field *field = fields;
        while (field->name != NULL && !bytes_is(key.data, field->name))
            field++;
        if (field->name == NULL || !read_field(field, &value))
            return !management_refuse(call->session, 400, "bad property '%.*s'",
                                      BYTES_ARG(key.data));
    }
    return true;
}

bool management_read_name(const struct management_call *call, struct bytes part, bool is_query,
                          struct amqp10_name *out) {
    if (!amqp10_unescape(part, is_query, out) || !bytes_is_utf8(amqp10_name_bytes(out)))
        return !management_refuse(call->session, 400,
                                  "'%.*s' is not at most 255 bytes of UTF-8, percent-encoded",
                                  BYTES_ARG(part));
    if (memchr(out->text, '\n', out->len) != NULL || memchr(out->text, '\r', out->len) != NULL)
        return !management_refuse(
            call->session, 400,
            "Bad name '%.*s': line feed and carriage return characters not allowed",
            BYTES_ARG(amqp10_name_bytes(out)));
    return true;
}

/* The request is held by its session, and so does not come from the socket again. */
static void token_answered(struct task *task) {
    struct container *container = container_of(task, struct container, client.answers.resume);
    container->client.is_undecided = false;
    container_throttle(container);
    for (size_t i = 0; i < container->session_slots; i++)
        if (container->sessions[i] != NULL && container->sessions[i]->wait.kind == WAIT_PERMISSION)
            amqp_session_end_wait(container->sessions[i]);
}

static bool renew_token(struct management_call *call) {
    struct amqp_session *session = call->session;
    struct client *client = client_of_session(session);
    if (call->body.type != AMQP10_BINARY && call->body.type != AMQP10_STRING)
        return management_refuse(session, 400, "the body must be a token");
    if (client_update_secret(client, call->body.data, &call->fault->error)) {
        management_respond(session, 204, (struct bytes){0});
        return true;
    }
    fault_classify(call->fault);
    if (call->fault->scope == FAULT_UNDECIDED) {
        client->answers.resume.run = token_answered;
    } else {
        call->fault->scope = FAULT_CONNECTION;
        call->fault->condition = CONDITION_UNAUTHORIZED;
    }
    return false;
}

static bool matches(const struct management_route *route, struct bytes path, struct bytes *part) {
    if (route->suffix == NULL)
        return bytes_is(path, route->prefix);
    size_t around = strlen(route->prefix) + strlen(route->suffix);
    if (path.len < around || !bytes_starts_with(path, bytes_of(route->prefix)))
        return false;
    *part = (struct bytes){path.data + strlen(route->prefix), path.len - around};
    return bytes_is(bytes_skip(path, path.len - strlen(route->suffix)), route->suffix) &&
           memchr(part->data, '/', part->len) == NULL;
}

static bool route_call(struct management_call *call, struct bytes method, struct bytes path) {
    static const struct management_route token_routes[] = {
        {"PUT", "/auth/tokens", .serve = renew_token}, {0}};
    static const struct management_route *const tables[] = {
        management_queue_routes, management_exchange_routes, token_routes};
    const uint8_t *mark = path.len == 0 ? NULL : memchr(path.data, '?', path.len);
    if (mark != NULL) {
        call->query = bytes_skip(path, (size_t)(mark - path.data) + 1);
        path.len -= call->query.len + 1;
    }
    for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
        for (const struct management_route *route = tables[i]; route->method != NULL; route++) {
            if (bytes_is(method, route->method) && matches(route, path, &call->part)) {
                call->session->wait.route = route;
                return route->serve(call);
            }
        }
    }
    return management_refuse(call->session, 400, "there is no request %.*s %.*s", BYTES_ARG(method),
                             BYTES_ARG(path));
}

static struct link *responder_of(const struct link *requests) {
    const struct amqp_session *session = requests->session;
    for (size_t i = 0; i < session->link_slots; i++) {
        struct link *link = session->links[i];
        if (link != NULL && link->node == NODE_MANAGEMENT && link->is_consuming &&
            bytes_equal(link->name, requests->name))
            return link;
    }
    return NULL;
}

bool management_request(struct link *link, struct bytes message, struct fault *fault) {
    struct amqp_session *session = link->session;
    struct link *responder = responder_of(link);
    if (responder == NULL)
        return fault_set(fault, FAULT_LINK, CONDITION_PRECONDITION,
                         "a management request needs a receiver of the same name");
    if (!deliver_may_answer(session, fault))
        return false;
    struct bytes head, body;
    struct amqp10_sections sections;
    const char *why = amqp10_split(message, &head, &body, &sections);
    if (why != NULL)
        return fault_set(fault, FAULT_LINK, CONDITION_DECODE, "%s", why);

    session_flush_credit(session->broker);
    session->wait.kind = WAIT_MANAGEMENT;
    session->wait.link = responder;
    struct bytes id = amqp10_property(&sections, AMQP10_MESSAGE_ID).encoded;
    write_bytes(&session->wait.frame, id.len > 0 ? id : BYTES("\x40"));
    struct management_call call = {.session = session, .fault = fault};
    call.body = sections.body_is_plain ? (struct amqp10_value){.type = AMQP10_BINARY, .data = body}
                                       : amqp10_decode(body);
    if (route_call(&call, amqp10_property(&sections, AMQP10_SUBJECT).data,
                   amqp10_property(&sections, AMQP10_TO).data))
        return true;
    amqp_session_end_wait(session);
    return false;
}
