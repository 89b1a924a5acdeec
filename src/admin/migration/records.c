/* A migration's parameters in the catalog. */
#include "admin/migration/migration.h"

#include "base/loop.h"
#include "base/numbers.h"
#include "base/percent.h"
#include "bridge/settings.h"
#include "catalog/witness.h"
#include "os/os.h"

#define COMPONENT_RECORD "coney-migration"
#define RECORD_NAME "from"

enum { PREFETCH = 1000, RECONNECT_DELAY_S = 1, LINK_CLOSES_MS = 5000 };

const struct vhost_parameter *migration_record(const struct vhost *vhost) {
    return vhost != NULL ? vhost_find_parameter(vhost, BYTES(COMPONENT_RECORD), BYTES(RECORD_NAME))
                         : NULL;
}

const struct vhost_parameter *migration_first_record(const struct catalog *catalog) {
    catalog_for_each (struct vhost, vhost, &catalog->vhosts)
        if (vhost->parameters.count > 0 && migration_record(vhost) != NULL)
            return migration_record(vhost);
    return NULL;
}

uint64_t migration_started_at_ms(const struct vhost_parameter *record) {
    return setting_number(record->settings, "started-at", 0);
}

const struct actor *migration_actor(struct request *req, const struct vhost_parameter *record) {
    struct actor *actor = request_alloc(req, sizeof *actor);
    actor->reason = "migration";
    if (record != NULL)
        actor_set_user(actor, setting_text(record->settings, "operator", BYTES("")));
    return actor;
}

/* Both addresses were valid when they were stored. */
struct old_broker *migration_old_broker(struct request *req, const struct vhost_parameter *record) {
    struct error err;
    struct old_broker *old = old_broker_new(req, setting(record->settings, "url").data, &err);
    bool is_valid =
        old != NULL && old_broker_set_amqp(req, old, setting(record->settings, "amqp").data, &err);
    assert(is_valid);
    return old;
}

bool migration_link_is_current(const struct vhost *vhost, struct bytes queue,
                               const struct old_broker *old) {
    const struct vhost_parameter *link =
        vhost_find_parameter(vhost, BYTES(COMPONENT_MIGRATED_QUEUE), queue);
    struct buffer uri = {0};
    old_broker_put_amqp_uri(&uri, old, vhost->name);
    bool is_current = bytes_equal(setting(link->settings, "src-uri").data, buffer_bytes(&uri));
    buffer_free(&uri);
    return is_current;
}

bool migration_has_parameters(const struct catalog *catalog) {
    catalog_for_each (struct vhost, vhost, &catalog->vhosts)
        catalog_for_each (struct vhost_parameter, parameter, &vhost->parameters)
            if (bytes_is(parameter->component, COMPONENT_RECORD) ||
                bytes_is(parameter->component, COMPONENT_MIGRATED_QUEUE))
                return true;
    return false;
}

/* It holds only for the same queue here and the same broker there. */
struct tally migration_tally(const struct vhost *vhost, struct bytes queue,
                             const struct old_broker *old) {
    const struct vhost_parameter *tally =
        vhost_find_parameter(vhost, BYTES(COMPONENT_MIGRATION_TALLY), queue);
    const struct queue_def *here = vhost_find_queue(vhost, queue);
    if (tally == NULL || here == NULL ||
        setting_number(tally->settings, "queue-id", 0) != here->id ||
        !setting_is(tally->settings, "from", old->shown))
        return (struct tally){0};
    return (struct tally){
        true,
        setting_number(tally->settings, "moved-before", 0) +
            max_u64(setting_number(tally->settings, "moved", 0), tally->run.moved),
        max_u64(setting_number(tally->settings, "offset", 0), tally->run.position),
        tally->run.moved == 0 ? setting_number(tally->settings, "made-at", 0) + LINK_CLOSES_MS : 0};
}

struct changes {
    struct request *req;
    struct catalog *catalog;
    const struct old_broker *old;
    const struct actor *actor;
    struct buffer *settings, *text;

    struct submission *submissions;
    size_t pending;
    bool has_failed;
    struct error err;
    void (*done)(struct request *req, void *ctx, const struct error *err);
    void *ctx;
};

struct submission {
    struct changes *changes;
    struct catalog_request *pending;
    struct submission *next;
};

static void cancel_changes(void *ctx) {
    const struct changes *changes = ctx;
    for (struct submission *each = changes->submissions; each != NULL; each = each->next)
        catalog_cancel(&each->pending);
}

struct changes *migration_changes(struct request *req, const struct old_broker *old) {
    struct changes *changes = request_alloc(req, sizeof *changes);
    *changes = (struct changes){req,
                                request_node(req)->catalog,
                                old,
                                request_actor(req),
                                .settings = request_buffer(req),
                                .text = request_buffer(req)};
    request_on_close(req, cancel_changes, changes);
    return changes;
}

static void report(struct changes *changes) {
    if (changes->pending == 0)
        changes->done(changes->req, changes->ctx, changes->has_failed ? &changes->err : NULL);
}

/* What another node has removed meanwhile is no failure. */
static void on_applied(void *context, const struct catalog_result *result) {
    struct submission *submission = context;
    struct changes *changes = submission->changes;
    submission->pending = NULL;
    if (!result->ok && result->error.code != REPLY_NOT_FOUND) {
        changes->has_failed = true;
        changes->err = result->error;
    }
    changes->pending--;
    report(changes);
}

void migration_commit(struct changes *changes,
                      void (*done)(struct request *req, void *ctx, const struct error *err),
                      void *ctx) {
    changes->done = done;
    changes->ctx = ctx;
    report(changes);
}

/* A put takes its value from `settings`. */
static void submit(struct changes *changes, enum catalog_op op, struct bytes vhost,
                   struct bytes component, struct bytes name) {
    struct submission *submission = request_alloc(changes->req, sizeof *submission);
    struct catalog_command command = {
        op, vhost, .actor = changes->actor,
        .parameter = {name, buffer_bytes(changes->settings), .component = component}};
    *submission = (struct submission){changes, .next = changes->submissions};
    submission->pending = catalog_submit(changes->catalog, &command, on_applied, submission);
    changes->submissions = submission;
    changes->pending++;
    changes->settings->len = 0;
}

static uint64_t date_ms(const struct changes *changes) {
    return os_loop(request_node(changes->req)->os)->wall_ms;
}

void migration_put_record(struct changes *changes, struct bytes vhost) {
    const struct vhost_parameter *earlier = migration_first_record(changes->catalog);
    table_put_text(changes->settings, "operator", changes->actor->user);
    table_put_text(changes->settings, "url", changes->old->url);
    table_put_text(changes->settings, "amqp", changes->old->amqp_uri);
    table_put_i64(changes->settings, "started-at",
                  (int64_t)(earlier != NULL ? migration_started_at_ms(earlier) : date_ms(changes)));
    submit(changes, CATALOG_PUT_VHOST_PARAMETER, vhost, BYTES(COMPONENT_RECORD),
           BYTES(RECORD_NAME));
}

void migration_put_link(struct changes *changes, const struct progress *queue) {
    struct buffer *settings = changes->settings, *uri = changes->text;
    uri->len = 0;
    old_broker_put_amqp_uri(uri, changes->old, queue->vhost);
    table_put_string(settings, "src-uri", buffer_bytes(uri));
    table_put_string(settings, "src-queue", queue->name);
    table_put_bool(settings, "src-predeclared", true);
    table_put_i64(settings, "src-prefetch-count", PREFETCH);
    if (queue->is_stream) {
        size_t opened = table_open(settings, "src-consumer-args", FIELD_TABLE);
        if (queue->tally.offset != 0)
            table_put_i64(settings, "x-stream-offset", (int64_t)queue->tally.offset);
        else
            table_put_text(settings, "x-stream-offset", "first");
        table_close(settings, opened);
    }
    uri->len = 0;
    write_bytes(uri, BYTES("amqp:///"));
    percent_encode(uri, queue->vhost);
    table_put_string(settings, "dest-uri", buffer_bytes(uri));
    table_put_string(settings, "dest-queue", queue->name);
    table_put_bool(settings, "dest-predeclared", true);
    table_put_bool(settings, "dest-renew", listed_setting(queue->listed, "expires") != NULL);
    table_put_i64(settings, "reconnect-delay", RECONNECT_DELAY_S);
    submit(changes, CATALOG_PUT_VHOST_PARAMETER, queue->vhost, BYTES(COMPONENT_MIGRATED_QUEUE),
           queue->name);
}

void migration_remove_link(struct changes *changes, const struct progress *queue) {
    const struct vhost *vhost = catalog_find_vhost(changes->catalog, queue->vhost);
    const struct queue_def *here = vhost_find_queue(vhost, queue->name);
    if (here != NULL) {
        uint64_t offset = json_count(queue->link, "next_offset");
        table_put_text(changes->settings, "from", changes->old->shown);
        table_put_i64(changes->settings, "made-at", (int64_t)date_ms(changes));
        table_put_i64(changes->settings, "queue-id", (int64_t)here->id);
        table_put_i64(changes->settings, "moved-before", (int64_t)queue->tally.moved);
        table_put_i64(changes->settings, "moved", (int64_t)(queue->moved - queue->tally.moved));
        table_put_i64(changes->settings, "offset",
                      (int64_t)(offset != 0 ? offset : queue->tally.offset));
        submit(changes, CATALOG_PUT_VHOST_PARAMETER, queue->vhost, BYTES(COMPONENT_MIGRATION_TALLY),
               queue->name);
    }
    submit(changes, CATALOG_DELETE_VHOST_PARAMETER, queue->vhost, BYTES(COMPONENT_MIGRATED_QUEUE),
           queue->name);
}

void migration_remove_records(struct changes *changes) {
    catalog_for_each (struct vhost, vhost, &changes->catalog->vhosts)
        if (migration_record(vhost) != NULL)
            submit(changes, CATALOG_DELETE_VHOST_PARAMETER, vhost->name, BYTES(COMPONENT_RECORD),
                   BYTES(RECORD_NAME));
}

/* The tally of a stream stays, or a later migration would copy its messages again. */
static bool is_stray(const struct vhost *vhost, const struct vhost_parameter *parameter) {
    if (!bytes_is(parameter->component, COMPONENT_MIGRATION_TALLY))
        return bytes_is(parameter->component, COMPONENT_MIGRATED_QUEUE);
    const struct queue_def *queue = vhost_find_queue(vhost, parameter->own_name);
    return queue == NULL || queue->type != QUEUE_STREAM;
}

void migration_remove_strays(struct changes *changes) {
    catalog_for_each (struct vhost, vhost, &changes->catalog->vhosts) {
        if (migration_record(vhost) != NULL)
            continue;
        catalog_for_each (struct vhost_parameter, parameter, &vhost->parameters)
            if (is_stray(vhost, parameter))
                submit(changes, CATALOG_DELETE_VHOST_PARAMETER, vhost->name, parameter->component,
                       parameter->own_name);
    }
}
