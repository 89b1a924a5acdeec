/* Keeps a migration's links in step with the old broker's queues. It runs on the node of the first
 * record, and has no timer while there is no migration. */
#include "admin/migration/migration.h"

#include "admin/definitions/definitions.h"
#include "admin/http/request.h"
#include "admin/state.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "bridge/bridges.h"

enum {
    TICK_MS = 250,
    ROUND_EVERY_MS = 3000,
    BUSY_ROUND_EVERY_MS = 500, /* while queues wait for a link */
    REST_PER_WORK = 4,         /* a long list of queues is work for the old broker too */
    IMPORT_AGAIN_MS = 30000,
};

struct job_state {
    struct admin *admin;
    struct catalog_observer observer;
    struct timer tick;

    struct request *round; /* NULL between two */
    bool has_ended, is_busy;
    uint64_t began_ms, next_round_ms, next_import_ms;
    uint64_t newest_record; /* the highest id when the last round began */
    const struct survey *survey;
    json_t *absent; /* the round's queues that are not here: see names_add */
    struct error last_error;
};

static void end_round(struct request *req, void *ctx, const struct error *err) {
    (void)req;
    struct job_state *job = ctx;
    struct loop *loop = job->admin->loop;
    if (err != NULL && strcmp(err->text, job->last_error.text) != 0)
        logger_write(&loop->logger, LEVEL_WARNING, "migration: %s", error_detail(err));
    job->last_error = err != NULL ? *err : (struct error){0};
    job->next_round_ms =
        loop->now_ms +
        max_u64(job->is_busy ? BUSY_ROUND_EVERY_MS : ROUND_EVERY_MS,
                min_u64((loop->now_ms - job->began_ms) * REST_PER_WORK, IMPORT_AGAIN_MS));
    job->has_ended = true;
}

static void on_imported(struct request *req, void *ctx, const struct import_report *report) {
    struct job_state *job = ctx;
    job->is_busy = report->failure == NULL;
    job->next_import_ms =
        job->admin->loop->now_ms + (report->failure != NULL ? IMPORT_AGAIN_MS : ROUND_EVERY_MS);
    end_round(req, job, report->failure);
}

static void on_definitions(struct request *req, void *ctx, json_t *answers,
                           const struct error *err) {
    struct job_state *job = ctx;
    if (err != NULL || migration_first_record(job->admin->node.catalog) == NULL)
        end_round(req, job, err);
    else
        import_definitions(
            req, definitions_of_queues(json_object_get(answers, "definitions"), job->absent),
            (struct import_options){.done = on_imported, .ctx = job});
}

/* Clients may declare more queues on the old broker while the migration runs. */
static void import_new_queues(struct request *req, void *ctx, const struct error *err) {
    static const struct old_broker_question questions[] = {{"definitions", "definitions"}, {0}};
    struct job_state *job = ctx;
    if (err != NULL || json_object_size(job->absent) == 0 ||
        job->admin->loop->now_ms < job->next_import_ms)
        end_round(req, job, err);
    else
        old_broker_ask(req, job->survey->old, questions, on_definitions, job);
}

static bool lacks_link(const struct progress *queue) {
    return !queue->has_link && queue->is_here && queue->state < PROGRESS_STUCK;
}

static bool needs_link(const struct progress *queue) {
    return lacks_link(queue) && !queue->is_stream && queue->has_backlog;
}

static bool can_spare_link(const struct progress *queue) {
    return queue->has_link && !queue->is_stream &&
           (queue->state == PROGRESS_STUCK || queue->state == PROGRESS_WAITING ||
            (queue->state == PROGRESS_FOLLOWING && !queue->is_unsettled)) &&
           json_count(queue->link, "pending") == 0;
}

/* Every queue has a link while there are enough. After that, idle ones go to queues with a
 * backlog. */
static void share_links(struct job_state *job, struct changes *changes) {
    const struct progress *queues = job->survey->queues, *end = queues + job->survey->count;
    size_t room = subtract_saturating(MIGRATION_MOST_LINKS, job->survey->links), needed = 0;
    for (const struct progress *queue = queues; queue < end; queue++)
        needed += needs_link(queue);
    for (const struct progress *queue = queues; queue < end; queue++) {
        bool is_useless = queue->state == PROGRESS_GONE || queue->state == PROGRESS_STAYING;
        job->is_busy |= queue->is_outdated;
        if (queue->has_link &&
            (is_useless || queue->is_outdated || (room < needed && can_spare_link(queue)))) {
            migration_remove_link(changes, queue);
            room += !queue->is_stream;
        }
    }
    size_t spare = subtract_saturating(room, needed);
    job->is_busy |= room < needed;
    for (const struct progress *queue = queues; queue < end; queue++) {
        size_t *supply = needs_link(queue) ? &room : &spare;
        if (lacks_link(queue) && queue->is_stream &&
            job->admin->loop->wall_ms < queue->tally.open_until_ms) {
            job->is_busy = true;
        } else if (lacks_link(queue) && (queue->is_stream || *supply > 0)) {
            migration_put_link(changes, queue);
            *supply -= !queue->is_stream;
        }
    }
}

static void on_survey(struct request *req, void *ctx, const struct survey *survey) {
    struct job_state *job = ctx;
    if (survey->answers == NULL) {
        end_round(req, job, &survey->err);
        return;
    }
    struct changes *changes = migration_changes(req, survey->old);
    job->survey = survey;
    job->absent = request_keep(req, json_object());
    for (size_t i = 0; i < survey->count; i++)
        if (!survey->queues[i].is_here && survey->queues[i].state < PROGRESS_STAYING)
            names_add(job->absent, survey->queues[i].vhost, survey->queues[i].name);
    share_links(job, changes);
    migration_remove_strays(changes);
    migration_commit(changes, import_new_queues, job);
}

/* Links are left without a record if a round and the end of the migration cross. */
static void begin_round(struct job_state *job, const struct vhost_parameter *record) {
    job->round = request_new(job->admin);
    job->round->actor = migration_actor(job->round, record);
    job->has_ended = job->is_busy = false;
    job->began_ms = job->admin->loop->now_ms;
    if (record != NULL) {
        migration_survey(job->round, SURVEY_QUEUES, on_survey, job);
        return;
    }
    struct changes *changes = migration_changes(job->round, NULL);
    migration_remove_strays(changes);
    migration_commit(changes, end_round, job);
}

static uint64_t newest_record(const struct catalog *catalog) {
    uint64_t id = 0;
    catalog_for_each (struct vhost, vhost, &catalog->vhosts)
        if (migration_record(vhost) != NULL)
            id = max_u64(id, migration_record(vhost)->id);
    return id;
}

static void on_tick(struct timer *timer) {
    struct job_state *job = container_of(timer, struct job_state, tick);
    const struct admin_options *node = &job->admin->node;
    uint64_t newest = newest_record(node->catalog);
    bool is_new = newest != job->newest_record;
    if (job->round != NULL && (job->has_ended || is_new)) {
        request_free(job->round);
        job->round = NULL;
    }
    if (job->round == NULL && !migration_has_parameters(node->catalog))
        return;
    timer_start(job->admin->loop, timer, TICK_MS);
    const struct vhost_parameter *record = migration_first_record(node->catalog);
    if (job->round != NULL || !admin_is_ready(job->admin) ||
        (record != NULL && !bridges_runs_here(node->bridges, record)) ||
        (!is_new && job->admin->loop->now_ms < job->next_round_ms))
        return;
    job->newest_record = newest;
    begin_round(job, record);
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct job_state *job = container_of(observer, struct job_state, observer);
    if (event->change == CATALOG_PARAMETERS_CHANGED && !timer_is_running(&job->tick))
        timer_start(job->admin->loop, &job->tick, 0);
}

void *migration_job_new(struct admin *admin) {
    struct job_state *job = memory_alloc(sizeof *job);
    *job = (struct job_state){admin, .observer.changed = on_catalog_change, .tick.run = on_tick};
    catalog_observe(admin->node.catalog, &job->observer);
    if (migration_has_parameters(admin->node.catalog))
        timer_start(admin->loop, &job->tick, 0);
    return job;
}

void migration_job_free(void *state) {
    struct job_state *job = state;
    if (job->round != NULL)
        request_free(job->round);
    catalog_unobserve(&job->observer);
    timer_stop(job->admin->loop, &job->tick);
    free(job);
}
