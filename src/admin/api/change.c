#include "admin/api/change.h"

#include "admin/api/versions.h"
#include "admin/api/views.h"
#include "base/cursor.h"
#include "base/memory.h"
#include "broker/audit/changes.h"

#include <inttypes.h>
#include <stdlib.h>

struct change {
    struct draft draft;
    struct request *req;
    bool may_create;
    size_t submitted, awaited;
    struct catalog_result outcome; /* the first command's, or the first failure */
    bool is_refused;               /* it was refused before anything was submitted */
    struct buffer *deferred;       /* the commands that wait for a conditional one to succeed */
    json_t *warning;               /* for the reply, or NULL */
};

struct submission {
    struct change *change;
    struct catalog_request *pending;
    bool is_first;
};

static void cancel_submission(void *ctx) {
    struct submission *submission = ctx;
    catalog_cancel(&submission->pending);
}

static void submit_deferred(struct change *change);

static void command_done(void *ctx, const struct catalog_result *result) {
    struct submission *submission = ctx;
    struct change *change = submission->change;
    submission->pending = NULL;
    if (change->outcome.ok && (submission->is_first || !result->ok))
        change->outcome = *result;
    if (change->outcome.ok && submission->is_first && change->deferred != NULL)
        submit_deferred(change);
    if (--change->awaited > 0)
        return;
    if (!change->outcome.ok) {
        reply_catalog_failure(change->req, &change->outcome);
        return;
    }
    request_log_action(change->req);
    bool created = change->may_create && change->outcome.created;
    if (change->warning != NULL)
        reply_json(change->req, created ? 201 : 200, json_pack("{sO}", "warning", change->warning));
    else
        reply_empty(change->req, created ? 201 : 204);
}

static void submit(struct change *change, const struct catalog_command *command) {
    const struct draft *draft = &change->draft;
    struct submission *submission = request_alloc(change->req, sizeof *submission);
    *submission = (struct submission){.change = change, .is_first = change->submitted++ == 0};
    change->awaited++;
    if (command->op == CATALOG_SET_TOPIC_PERMISSIONS)
        change->warning =
            request_keep(change->req, topic_permission_warning(draft->node->catalog, command->vhost,
                                                               command->permissions.user,
                                                               command->permissions.exchange));
    struct catalog_command guarded = *command;
    guarded.keeps_administrator =
        draft->author.len > 0; /* the local socket may remove the last administrator */
    guarded.actor = request_actor(change->req);
    if (change_is_recorded(command->op))
        request_is_recorded(change->req);
    submission->pending = catalog_submit(draft->node->catalog, &guarded, command_done, submission);
    request_on_end(change->req, cancel_submission, submission);
}

static void submit_deferred(struct change *change) {
    struct cursor in = {.rest = buffer_bytes(change->deferred)};
    for (struct catalog_command command; in.rest.len > 0 && command_decode(&in, &command);)
        submit(change, &command);
}

static void emit(struct draft *draft, const struct catalog_command *command) {
    struct change *change = container_of(draft, struct change, draft);
    if (change->is_refused)
        return;
    if (change->deferred != NULL) {
        command_encode(change->deferred, command);
        return;
    }
    struct catalog_command conditional = *command;
    change->is_refused = !request_check_condition(change->req, &conditional);
    if (conditional.expected_version != 0)
        change->deferred = request_buffer(change->req);
    if (!change->is_refused)
        submit(change, &conditional);
}

static struct change *change_new(struct request *req) {
    struct change *change = request_alloc(req, sizeof *change);
    *change = (struct change){
        .draft = {.node = request_node(req), .req = req, .author = request_user(req), .emit = emit},
        .req = req,
        .may_create = true,
        .outcome.ok = true};
    return change;
}

void reply_after_command(struct request *req, const struct catalog_command *command) {
    emit(&change_new(req)->draft, command);
}

static void draft_body(struct request *req, drafter *draft, bool may_create) {
    static const char *const names[] = {"vhost", "user", "component", "name", NULL};
    for (const char *const *name = names; *name != NULL; name++)
        if (request_has_param(req, *name))
            json_set_bytes(request_json(req), *name, request_param(req, *name));
    struct error err;
    struct change *change = change_new(req);
    change->may_create = may_create;
    change->draft.in = (struct json_reader){.object = request_json(req), .err = &err};
    bool is_valid = draft(&change->draft);
    if (change->is_refused)
        return;
    if (!is_valid) {
        reply_failure(req, &err);
    } else if (change->submitted == 0) {
        request_is_recorded(req);
        reply_empty(req, 204);
    }
}

void reply_after_draft(struct request *req, drafter *draft) {
    draft_body(req, draft, true);
}

void reply_after_update(struct request *req, drafter *draft) {
    draft_body(req, draft, false);
}

void reply_after_limit(struct request *req, json_t *value, drafter *draft) {
    json_object_set_new(request_json(req), "limits",
                        json_pack("[{so so?}]", "name",
                                  json_from_bytes(request_param(req, "limit")), "value", value));
    reply_after_update(req, draft);
}

void reply_message_count(struct request *req, uint64_t count) {
    char *text = memory_printf("%" PRIu64, count);
    reply_header(req, "X-Message-Count", text);
    free(text);
    request_log_action(req);
    reply_empty(req, 204);
}

static void topology_done(void *ctx, const struct topology_result *result) {
    struct topology_change *change = ctx;
    change->op = NULL;
    if (!result->ok) {
        reply_failure(change->req, &result->error);
    } else if (change->tells_count) {
        reply_message_count(change->req, result->messages);
    } else {
        if (change->is_logged)
            request_log_action(change->req);
        if (change->location != NULL)
            reply_header(change->req, "Location", change->location);
        reply_empty(change->req, result->created || change->location != NULL ? 201 : 204);
    }
}

static void cancel_topology(void *ctx) {
    struct topology_change *change = ctx;
    topology_cancel(&change->op);
}

struct topology_change *topology_change_new(struct request *req) {
    struct access access = request_access(req, request_param(req, "vhost"));
    struct topology_change *change = request_alloc(req, sizeof *change);
    *change = (struct topology_change){.req = req,
                                       .caller = {.broker = request_node(req)->broker,
                                                  .vhost = access.vhost,
                                                  .principal = access.principal,
                                                  .unrestricted = access.unrestricted,
                                                  .done = topology_done,
                                                  .context = change,
                                                  .actor = *request_actor(req)}};
    request_is_recorded(req);
    request_on_end(req, cancel_topology, change);
    return change;
}
