/* The routes that check, start, show and end a migration. */
#include "admin/migration/migration.h"

#include "admin/definitions/definitions.h"
#include "admin/modules.h"
#include "admin/remote.h"

#include <inttypes.h>

struct start {
    struct old_broker *old;
    bool only_checks, is_forced, has_vhost;
    struct bytes vhost;
    json_t *report;
};

static void on_started(struct request *req, void *ctx, const struct error *err) {
    const struct start *start = ctx;
    if (err != NULL) {
        reply_failure(req, err);
        return;
    }
    request_log_action(req);
    reply_json(req, 201, json_incref(start->report));
}

/* All records have the same addresses, so a new password reaches the earlier ones too. */
static void put_records(struct request *req, struct start *start) {
    struct changes *changes = migration_changes(req, start->old);
    const json_t *names = json_object_get(start->report, "vhosts");
    catalog_for_each (struct vhost, vhost, &request_node(req)->catalog->vhosts)
        if (migration_record(vhost) != NULL)
            migration_put_record(changes, vhost->name);
    for (size_t i = 0; i < json_array_size(names); i++)
        migration_put_record(changes, json_bytes(json_array_get(names, i)));
    migration_commit(changes, on_started, start);
}

static void on_imported(struct request *req, void *ctx, const struct import_report *imported) {
    struct start *start = ctx;
    json_array_extend(json_object_get(start->report, "differences"), imported->skipped);
    json_object_set(start->report, "differing", imported->differing);
    if (imported->failure != NULL && start->only_checks)
        json_array_append_new(json_object_get(start->report, "obstacles"),
                              json_from_bytes(bytes_of(error_detail(imported->failure))));
    if (start->only_checks)
        reply_json(req, 200, json_incref(start->report));
    else if (imported->failure != NULL)
        reply_failure(req, imported->failure);
    else
        put_records(req, start);
}

/* Replies and returns true if another broker is being moved. */
static bool refuse_second_old_broker(struct request *req, const struct start *start) {
    const struct vhost_parameter *record = migration_first_record(request_node(req)->catalog);
    const char *other = record != NULL ? migration_old_broker(req, record)->shown : NULL;
    if (start->only_checks || other == NULL || strcmp(other, start->old->shown) == 0)
        return false;
    reply_error(req, 409, "a migration from %s is under way: finish or cancel it first", other);
    return true;
}

static void on_answers(struct request *req, void *ctx, json_t *answers, const struct error *err) {
    struct start *start = ctx;
    struct error why;
    json_t *all = json_object_get(answers, "definitions");
    if (err != NULL ||
        (start->old->amqp_uri == NULL &&
         !old_broker_find_amqp(req, start->old, json_object_get(answers, "overview"), &why))) {
        reply_error(req, 503, "%s", err != NULL ? err->text : why.text);
        return;
    }
    if (refuse_second_old_broker(req, start))
        return;
    json_t *definitions =
        start->has_vhost ? definitions_of_vhost(all, start->vhost) : json_incref(all);
    start->report = request_keep(req, migration_check(req, start->old, answers, definitions));
    json_object_del(answers, "definitions"); /* the import frees it on a worker */
    const json_t *obstacle = json_array_get(json_object_get(start->report, "obstacles"), 0);
    if (json_array_size(json_object_get(start->report, "vhosts")) == 0) {
        reply_error(req, 400, "no vhost '%.*s' on %s", BYTES_ARG(start->vhost), start->old->shown);
    } else if (obstacle != NULL && !start->only_checks && !start->is_forced) {
        reply_error(req, 409,
                    "nothing was changed: %s. --check lists every obstacle, and --force goes "
                    "ahead without what cannot come over",
                    json_string_value(obstacle));
    } else {
        import_definitions(req, definitions,
                           (struct import_options){.only_rehearses = start->only_checks,
                                                   .done = on_imported,
                                                   .ctx = start});
        return;
    }
    json_decref(definitions);
}

static void begin(struct request *req, bool only_checks) {
    struct error err;
    struct json_reader in = {request_json(req), .err = &err};
    struct start *start = request_alloc(req, sizeof *start);
    struct bytes url = json_require_text(&in, "from"), amqp = json_read_text(&in, "amqp", "");
    *start = (struct start){.only_checks = only_checks,
                            .is_forced = json_read_bool(&in, "force", false),
                            .has_vhost = json_is_string(json_object_get(in.object, "vhost")),
                            .vhost = json_read_name(&in, "vhost", "")};
    if (in.failed || (start->old = old_broker_new(req, url, &err)) == NULL ||
        (amqp.len > 0 && !old_broker_set_amqp(req, start->old, amqp, &err)))
        reply_error(req, 400, "%s", error_detail(&err));
    else if (!refuse_second_old_broker(req, start))
        old_broker_ask(req, start->old, migration_check_questions, on_answers, start);
}

static void post_check(struct request *req) {
    begin(req, true);
}

static void post_migration(struct request *req) {
    begin(req, false);
}

static void reply_with_status(struct request *req, void *ctx, const struct survey *survey) {
    (void)ctx;
    reply_json(req, 200, migration_status(req, survey));
}

static void get_migration(struct request *req) {
    const char *clients = request_query(req, "clients");
    if (migration_first_record(request_node(req)->catalog) == NULL)
        reply_json(req, 200, json_pack("{ss}", "state", "none"));
    else
        migration_survey(
            req, clients != NULL && strcmp(clients, "false") == 0 ? SURVEY_QUEUES : SURVEY_CLIENTS,
            reply_with_status, NULL);
}

struct ending {
    const char *state;
    json_t *status;
};

static void on_ended(struct request *req, void *ctx, const struct error *err) {
    const struct ending *ending = ctx;
    if (err != NULL) {
        reply_failure(req, err);
        return;
    }
    request_log_action(req);
    json_object_set_new(ending->status, "state", json_string(ending->state));
    reply_json(req, 200, json_incref(ending->status));
}

static void on_records_removed(struct request *req, void *ctx, const struct error *err) {
    if (err != NULL) {
        on_ended(req, ctx, err);
        return;
    }
    struct changes *changes = migration_changes(req, NULL);
    migration_remove_strays(changes);
    migration_commit(changes, on_ended, ctx);
}

static void end(struct request *req, const struct survey *survey, const char *state) {
    struct ending *ending = request_alloc(req, sizeof *ending);
    struct changes *changes = migration_changes(req, survey->old);
    *ending = (struct ending){state, request_keep(req, migration_status(req, survey))};
    migration_remove_records(changes);
    for (size_t i = 0; i < survey->count; i++)
        if (survey->queues[i].has_link && survey->queues[i].is_stream)
            migration_remove_link(changes, &survey->queues[i]);
    migration_commit(changes, on_records_removed, ending);
}

static void cancel(struct request *req, void *ctx, const struct survey *survey) {
    (void)ctx;
    end(req, survey, "cancelled");
}

/* Queues that are not durable were never meant to outlast their broker. */
static bool holds_up_finish(const struct progress *queue) {
    if (queue->state == PROGRESS_STAYING)
        return queue->left > 0 && row_flag(queue->listed, "durable") &&
               !row_flag(queue->listed, "exclusive");
    return queue->left > 0 || queue->is_unsettled || queue->state == PROGRESS_STARTING ||
           queue->state == PROGRESS_QUEUED || queue->state == PROGRESS_STUCK;
}

static bool needs_operator(const struct progress *queue) {
    return queue->state == PROGRESS_STAYING || queue->state == PROGRESS_STUCK ||
           (queue->state == PROGRESS_WAITING && queue->left > 0);
}

static void refuse_finish(struct request *req, const struct progress *queue) {
    const char *why = queue->reason != NULL              ? queue->reason
                      : queue->state == PROGRESS_WAITING ? "it still has consumers there"
                      : queue->left > 0                  ? "they are being moved"
                                        : "more may be arriving, or be held by a client";
    json_t *reason = json_sprintf(
        "not finished: queue '%.*s' in vhost '%.*s' has %" PRIu64 " messages on the old broker: %s",
        BYTES_ARG(queue->name), BYTES_ARG(queue->vhost), queue->left, why);
    reply_json(req, 409,
               json_pack("{ss so sb}", "error", "conflict", "reason", reason, "may_pass",
                         !needs_operator(queue)));
}

static void finish(struct request *req, void *ctx, const struct survey *survey) {
    (void)ctx;
    const struct progress *worst = NULL;
    for (size_t i = 0; i < survey->count; i++)
        if (holds_up_finish(&survey->queues[i]) && (worst == NULL || !needs_operator(worst)))
            worst = &survey->queues[i];
    if (survey->answers == NULL)
        reply_error(req, 503, "cannot tell what remains: %s", survey->err.text);
    else if (worst != NULL)
        refuse_finish(req, worst);
    else
        end(req, survey, "finished");
}

static bool require_migration(struct request *req) {
    if (migration_first_record(request_node(req)->catalog) != NULL)
        return true;
    reply_error(req, 404, "no migration is under way");
    return false;
}

static void post_finish(struct request *req) {
    if (require_migration(req))
        migration_survey(req, SURVEY_CLIENTS, finish, NULL);
}

/* It does not ask the old broker, so it works whatever state that is in. */
static void delete_migration(struct request *req) {
    if (require_migration(req))
        migration_survey(req, SURVEY_LINKS, cancel, NULL);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/migration", RIGHT_ADMINISTRATOR, get_migration},
    {HTTP_POST, "/api/migration", RIGHT_ADMINISTRATOR, post_migration},
    {HTTP_DELETE, "/api/migration", RIGHT_ADMINISTRATOR, delete_migration},
    {HTTP_POST, "/api/migration/check", RIGHT_ADMINISTRATOR, post_check},
    {HTTP_POST, "/api/migration/finish", RIGHT_ADMINISTRATOR, post_finish},
    {0},
};

const struct admin_module migration_module = {
    .routes = routes, .create = migration_job_new, .destroy = migration_job_free};
