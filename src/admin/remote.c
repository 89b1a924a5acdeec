/* remote.c: between nodes, a call is {"procedure": name, "args": ...}, and its answer either
 * {"result": ...} or {"code": reply code, "text": ...}, with "silent" if the node could not run it.
 * A call to this node skips the text. */
#include "admin/remote.h"

#include "admin/http/request.h"
#include "admin/json.h"
#include "admin/state.h"
#include "base/memory.h"
#include "cluster/peers/peers.h"

#include <stdlib.h>

enum { CALL_TIMEOUT_MS = 30000 };

/* The side that asks. */
struct question_to_node {
    struct request *req;
    struct list_node in_request;
    void (*done)(struct request *req, void *ctx, json_t *result, const struct error *err);
    void *ctx;
    uint32_t node;
    struct peer_call *remote;
    struct call *local;
    json_t *answer;
    struct task deliver;
};

/* The side that answers: to `asker` on this node, to `peer`, or to nobody if the asker has gone. */
struct call {
    struct request *req;
    struct question_to_node *asker;
    struct peer_request peer;
};

static json_t *parse(struct bytes text) {
    return json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
}

static json_t *failure(const struct error *err) {
    return json_pack("{si ss}", "code", (int)err->code, "text", error_detail(err));
}

static json_t *silence(const char *node, const char *why) {
    struct error err;
    error_set(&err, REPLY_INTERNAL_ERROR, "node %s %s", node, why);
    json_t *answer = failure(&err);
    json_object_set_new(answer, "silent", json_true());
    return answer;
}

static void answer_later(struct question_to_node *question, json_t *answer) {
    question->local = NULL;
    question->answer = answer;
    task_schedule(question->req->admin->loop, &question->deliver);
}

static void end_call(struct call *call, json_t *answer) {
    if (call->peer.node != 0 && !call->req->has_ended) {
        struct buffer text = {0};
        json_append(&text, answer);
        peers_reply(call->req->admin->node.peers, call->peer, buffer_bytes(&text));
        buffer_free(&text);
    }
    if (call->asker != NULL)
        answer_later(call->asker, json_incref(answer));
    call->asker = NULL;
    json_decref(answer);
    request_free(call->req);
}

void call_return(struct call *call, json_t *result) {
    end_call(call, json_pack("{so?}", "result", result));
}

void call_fail(struct call *call, const struct error *err) {
    end_call(call, failure(err));
}

struct request *call_request(struct call *call) {
    return call->req;
}

static void start_call(struct admin *admin, json_t *message, struct question_to_node *asker,
                       struct peer_request peer) {
    struct request *req = request_new(admin);
    struct call *call = request_alloc(req, sizeof *call);
    *call = (struct call){req, asker, peer};
    req->json = message;
    if (asker != NULL)
        asker->local = call;

    struct bytes name = json_bytes(json_object_get(message, "procedure"));
    struct error err;
    error_set(&err, REPLY_NOT_IMPLEMENTED, "node %s does not know the procedure '%.*s'",
              admin->node.node_name, BYTES_ARG(name));
    for (const struct admin_module *const *module = admin_modules; *module != NULL; module++) {
        for (const struct procedure *p = (*module)->procedures; p != NULL && p->name != NULL; p++) {
            if (!bytes_is(name, p->name))
                continue;
            if (admin->is_ready || (*module)->serves_while_starting)
                p->run(admin, call, json_object_get(message, "args"));
            else
                end_call(call, silence(admin->node.node_name, "is starting"));
            return;
        }
    }
    call_fail(call, &err);
}

static void called_by_peer(void *admin, struct peer_request peer, struct bytes text) {
    start_call(admin, parse(text), NULL, peer);
}

void remote_serve(struct admin *admin) {
    static const struct peer_events events = {.called = called_by_peer};
    peers_serve(admin->node.peers, PEER_ADMIN, &events, admin);
}

static void free_question(struct question_to_node *question) {
    list_remove(&question->in_request);
    task_cancel(&question->deliver);
    peers_cancel(&question->remote);
    if (question->local != NULL)
        question->local->asker = NULL;
    json_decref(question->answer);
    free(question);
}

void remote_cancel_calls(struct request *req) {
    for (struct list_node *n; (n = list_pop_front(&req->remote_calls)) != NULL;)
        free_question(container_of(n, struct question_to_node, in_request));
}

json_t *remote_silent_nodes(const struct request *req) {
    return req->silent_nodes;
}

static void note_silence(struct request *req, uint32_t node) {
    const char *name = peers_name(req->admin->node.peers, node);
    if (req->silent_nodes == NULL)
        req->silent_nodes = request_keep(req, json_array());
    for (size_t i = 0; i < json_array_size(req->silent_nodes); i++)
        if (bytes_is(json_bytes(json_array_get(req->silent_nodes, i)), name))
            return;
    json_array_append_new(req->silent_nodes, json_string(name));
    reply_header(req, "X-Silent-Nodes", name);
}

bool reply_if_nodes_silent(struct request *req, const char *consequence) {
    size_t count = json_array_size(req->silent_nodes);
    if (count == 0)
        return false;
    struct buffer *names = request_buffer(req);
    for (size_t i = 0; i < count; i++)
        buffer_printf(names, "%s%s", i > 0 ? ", " : "",
                      json_string_value(json_array_get(req->silent_nodes, i)));
    reply_error(req, 503, "%s %s %s not answer, so %s", count > 1 ? "nodes" : "node",
                (const char *)names->data, count > 1 ? "do" : "does", consequence);
    return true;
}

static void deliver_answer(struct task *task) {
    struct question_to_node *question = container_of(task, struct question_to_node, deliver);
    list_remove(&question->in_request); /* `done` may end the request */
    json_t *result = json_object_get(question->answer, "result");
    struct error err;
    if (result == NULL)
        error_set(&err, (enum reply_code)json_count(question->answer, "code"), "%.*s",
                  BYTES_ARG(json_bytes(json_object_get(question->answer, "text"))));
    if (result == NULL && json_is_true(json_object_get(question->answer, "silent")))
        note_silence(question->req, question->node);
    question->done(question->req, question->ctx, result, result == NULL ? &err : NULL);
    free_question(question);
}

static void peer_answered(void *ctx, bool answered, struct bytes text) {
    struct question_to_node *question = ctx;
    question->remote = NULL;
    const char *node = peers_name(question->req->admin->node.peers, question->node);
    answer_later(question, answered ? parse(text) : silence(node, "is down or does not answer"));
}

void remote_call(struct request *req, const char *node, const char *procedure, json_t *args,
                 void (*done)(struct request *req, void *ctx, json_t *result,
                              const struct error *err),
                 void *ctx) {
    json_t *message = json_pack("{ss so?}", "procedure", procedure, "args", args);
    if (req->has_ended) {
        json_decref(message);
        return;
    }
    struct peers *peers = req->admin->node.peers;
    struct question_to_node *question = memory_alloc(sizeof *question);
    *question = (struct question_to_node){.req = req,
                                          .done = done,
                                          .ctx = ctx,
                                          .node = peers_find(peers, bytes_of(node)),
                                          .deliver.run = deliver_answer};
    list_push_back(&req->remote_calls, &question->in_request);
    if (question->node == peers_self(peers)) {
        start_call(req->admin, json_incref(message), question, (struct peer_request){0});
    } else if (question->node == 0) {
        struct error err;
        error_set(&err, REPLY_NOT_FOUND, "no node '%s' in the cluster", node);
        answer_later(question, failure(&err));
    } else {
        struct buffer text = {0};
        json_append(&text, message);
        question->remote = peers_call(peers, question->node, PEER_ADMIN, buffer_bytes(&text),
                                      CALL_TIMEOUT_MS, peer_answered, question);
        buffer_free(&text);
    }
    json_decref(message);
}

struct gathering {
    json_t *results;
    size_t awaited;
    void (*done)(struct request *req, void *ctx, json_t *results);
    void *ctx;
    struct gathered {
        struct gathering *of;
        void *member; /* of `results`, as an iterator */
    } nodes[CLUSTER_NODES_MAX];
};

static void node_gathered(struct request *req, void *ctx, json_t *result, const struct error *err) {
    (void)err;
    struct gathered *node = ctx;
    struct gathering *gathering = node->of;
    if (result != NULL)
        json_object_iter_set(gathering->results, node->member, result);
    if (--gathering->awaited > 0)
        return;
    json_t *results = gathering->results;
    gathering->results = NULL;
    req->spare_gathering = gathering;
    gathering->done(req, gathering->ctx, results);
    json_decref(results);
}

static void drop_results(void *ctx) {
    struct gathering *gathering = ctx;
    json_decref(gathering->results);
}

void remote_gather(struct request *req, const char *procedure, json_t *args,
                   void (*done)(struct request *req, void *ctx, json_t *results), void *ctx) {
    if (req->has_ended) {
        json_decref(args);
        return;
    }
    struct gathering *gathering = req->spare_gathering; /* a long listing gathers many times */
    req->spare_gathering = NULL;
    if (gathering == NULL) {
        gathering = request_alloc(req, sizeof *gathering);
        request_on_end(req, drop_results, gathering);
    }
    struct peer_info nodes[CLUSTER_NODES_MAX];
    size_t count = peers_list(req->admin->node.peers, nodes);
    *gathering =
        (struct gathering){.results = json_object(), .awaited = count, .done = done, .ctx = ctx};
    for (size_t i = 0; i < count; i++) {
        json_object_set_new_nocheck(gathering->results, nodes[i].name, json_null());
        gathering->nodes[i] =
            (struct gathered){gathering, json_object_iter_at(gathering->results, nodes[i].name)};
        remote_call(req, nodes[i].name, procedure, json_incref(args), node_gathered,
                    &gathering->nodes[i]);
    }
    json_decref(args);
}

static void reply_with_result(struct request *req, void *ctx, json_t *result,
                              const struct error *err) {
    (void)ctx;
    if (result == NULL)
        reply_failure(req, err);
    else if (json_is_null(result))
        reply_empty(req, 204);
    else
        reply_json(req, 200, json_incref(result));
}

void reply_from_node(struct request *req, const char *node, const char *procedure, json_t *args) {
    remote_call(req, node, procedure, args, reply_with_result, NULL);
}
