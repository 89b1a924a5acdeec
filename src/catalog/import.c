/* An import is atomic. It first runs on a copy of the catalog, which finds every failure without a
 * second set of checks, and leaves nothing to undo. The copy holds only the objects that the
 * commands name, so the cost depends on the import's size and not the catalog's.
 *
 * A large import runs in slices, with no other command between them. It is still one entry of the
 * log, so a node that stops halfway applies all of it when it starts again. */
#include "catalog/state.h"

#include "base/cursor.h"
#include "catalog/version.h"

enum import_stage { IMPORT_REHEARSING, IMPORT_DISCARDING_COPY, IMPORT_APPLYING, IMPORT_DONE };

struct import_job {
    enum import_stage stage;
    struct catalog_result result;
    struct slice commands;
    struct cursor rest;
    size_t position;
    struct catalog *copy; /* NULL once the rehearsal is over */
    bool keeps_administrator;
};

/* A part says how much came before it, so that an import with a part missing is never applied. */
bool apply_stage_import(struct change *change) {
    const struct command_import_part *part = &change->command->import_part;
    struct buffer *staged = &state_origin(change->catalog, part->node)->staged;
    if (part->offset != staged->len)
        buffer_free(staged);
    if (part->offset != staged->len)
        return error_set(change->err, REPLY_INTERNAL_ERROR, "a part of the import was lost");
    write_bytes(staged, part->commands);
    return true;
}

static void borrow(struct catalog *copy, struct catalog_command command) {
    struct catalog_result result;
    command.is_validated = true;
    state_apply(copy, &command, &result);
    assert(result.ok);
}

/* The copy starts with the original's totals, for the limits, so objects copied into it must not be
 * counted again. */
static void borrow_vhost(struct catalog *copy, const struct vhost *vhost) {
    size_t exchange_count = copy->exchange_count;
    borrow(copy, (struct catalog_command){CATALOG_PUT_VHOST,
                                          .put_vhost = {.name = vhost->name, .id = vhost->id}});
    struct vhost *twin = catalog_find_vhost(copy, vhost->name);
    memcpy(twin->limits, vhost->limits, sizeof twin->limits);
    twin->queue_count = vhost->queue_count;
    copy->exchange_count = exchange_count;
}

static void borrow_user(struct catalog *copy, const struct user *user) {
    if (user == NULL || catalog_find_user(copy, user->name) != NULL)
        return;
    borrow(copy, (struct catalog_command){CATALOG_PUT_USER, .put_user = {.name = user->name}});
    catalog_find_user(copy, user->name)->can_administer = user->can_administer;
}

static void borrow_namesakes(struct catalog *copy, const struct vhost *vhost, struct bytes name) {
    struct vhost *twin = catalog_find_vhost(copy, vhost->name);
    const struct queue_def *queue = vhost_find_queue(vhost, name);
    if (queue != NULL && vhost_find_queue(twin, name) == NULL) {
        borrow(copy, queue_as_command(queue));
        copy->queue_count--;
        twin->queue_count--;
    }
    const struct exchange *exchange = vhost_find_exchange(vhost, name);
    if (exchange != NULL && vhost_find_exchange(twin, name) == NULL) {
        borrow(copy, exchange_as_command(exchange));
        copy->exchange_count--;
    }
}

static void borrow_subjects(struct catalog *copy, const struct catalog *original,
                            const struct catalog_command *command) {
    struct catalog_subject subject = command_subject(command);
    borrow_user(copy, catalog_find_user(original, command->op == CATALOG_PUT_USER ? subject.name
                                                                                  : subject.user));
    const struct vhost *vhost = catalog_find_vhost(
        original, command->op == CATALOG_PUT_VHOST ? subject.name : subject.vhost);
    if (vhost == NULL)
        return;
    if (catalog_find_vhost(copy, vhost->name) == NULL)
        borrow_vhost(copy, vhost);
    borrow_namesakes(copy, vhost, subject.name);
    if (command->op == CATALOG_BIND)
        borrow_namesakes(copy, vhost, command->binding.destination);
}

static bool is_from_snapshot(const struct catalog_command *command) {
    switch (command->op) {
    case CATALOG_PUT_VHOST:
        return command->put_vhost.id != 0;
    case CATALOG_PUT_USER:
        return command->put_user.login_epoch != 0;
    case CATALOG_ADD_EXCHANGE:
        return command->add_exchange.id != 0;
    case CATALOG_ADD_QUEUE:
        return command->add_queue.id != 0;
    default:
        return false;
    }
}

/* Applies the next slice to `target`, which is the catalog or its copy. True if there is more. */
static bool apply_slice(struct catalog *catalog, struct catalog *target) {
    struct import_job *job = catalog->import;
    struct catalog_result *result = &job->result;
    uint64_t start = target->effort;
    if (target->sweep != NULL)
        sweep_continue(target);
    for (; target->sweep == NULL && cursor_has_more(&job->rest); job->position++) {
        struct catalog_command command;
        if (state_slice_is_over(target, start))
            return true;
        if (!command_decode(&job->rest, &command) || !command_fits_import(&command) ||
            is_from_snapshot(&command)) {
            catalog->met_newer_data = job->rest.is_unknown;
            return result->ok =
                       error_set(&result->error, REPLY_INTERNAL_ERROR, "the import is malformed");
        }
        if (target != catalog)
            borrow_subjects(target, catalog, &command);
        state_apply(target, &command, result);
        if (!result->ok) {
            result->failed_command = job->position;
            return false;
        }
    }
    return target->sweep != NULL;
}

static void end_rehearsal(struct import_job *job) {
    if (job->result.ok && job->keeps_administrator)
        job->result.ok =
            catalog_check_administrators_left(job->copy->administrator_count, &job->result.error);
    job->rest = cursor_over(job->commands.bytes);
    job->position = 0;
    job->stage = IMPORT_DISCARDING_COPY;
}

static void discard_slice(struct import_job *job) {
    struct catalog *copy = job->copy;
    for (uint64_t start = copy->effort; copy->vhosts.count > 0;) {
        if (state_slice_is_over(copy, start))
            return;
        if (copy->sweep != NULL)
            sweep_continue(copy);
        else
            vhost_remove_in_slices(copy, (void *)name_map_first(&copy->vhosts));
    }
    state_free(&job->copy);
    job->stage = job->result.ok ? IMPORT_APPLYING : IMPORT_DONE;
}

void import_abandon(struct catalog *catalog) {
    if (catalog->import == NULL)
        return;
    state_free(&catalog->import->copy);
    slice_release(&catalog->import->commands);
    free(catalog->import);
    catalog->import = NULL;
}

void import_continue(struct catalog *catalog, struct catalog_result *result) {
    struct import_job *job = catalog->import;
    if (job->stage == IMPORT_REHEARSING && !apply_slice(catalog, job->copy))
        end_rehearsal(job);
    if (job->stage == IMPORT_DISCARDING_COPY)
        discard_slice(job);
    if (job->stage == IMPORT_APPLYING && !apply_slice(catalog, catalog))
        job->stage = IMPORT_DONE;
    *result = job->result;
    result->created = result->ok;
    if (job->stage != IMPORT_DONE)
        return;
    catalog->seeded |= result->ok;
    import_abandon(catalog);
}

bool apply_finish_import(struct change *change) {
    struct catalog *catalog = change->catalog;
    if (!apply_stage_import(change))
        return false;
    struct buffer *staged = &state_origin(catalog, change->command->import_part.node)->staged;
    if (change->command->import_part.only_if_unseeded && catalog->seeded) {
        buffer_free(staged);
        return true;
    }
    catalog->met_newer_data = false;
    struct catalog *copy = state_new(catalog->hash_key);
    copy->next_id = catalog->next_id;
    copy->level = catalog->level;
    copy->queue_count = catalog->queue_count;
    copy->exchange_count = catalog->exchange_count;
    copy->administrator_count = catalog->administrator_count;
    struct import_job *job = catalog->import = memory_alloc(sizeof *job);
    *job = (struct import_job){.result = {.ok = true, .failed_command = SIZE_MAX},
                               .commands = buffer_take(staged),
                               .copy = copy,
                               .keeps_administrator = change->command->keeps_administrator};
    job->rest = cursor_over(job->commands.bytes);
    import_continue(catalog, change->result);
    return change->result->ok;
}

bool apply_set_loaded_digest(struct change *change) {
    text_replace(&change->catalog->loaded_digest, change->command->set_loaded_digest.digest);
    return true;
}
