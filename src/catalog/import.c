/* An import is atomic. It first runs on a copy of the catalog, which finds every failure without a
 * second set of checks, and leaves nothing to undo. The copy holds only the objects that the
 * commands name, so the cost depends on the import's size and not the catalog's.
 *
 * A large import runs in slices, with no other command between them. It is still one entry of the
 * log, so a node that stops halfway applies all of it when it starts again. */
#include "catalog/state.h"

#include "base/cursor.h"
#include "catalog/version.h"

enum { COMMANDS_PER_SLICE = 1024 };

struct import_job {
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

/* Applies the next slice to the copy while there is one, and otherwise to the catalog. */
static bool apply_slice(struct catalog *catalog, struct catalog_result *result) {
    struct import_job *job = catalog->import;
    for (size_t i = 0; i < COMMANDS_PER_SLICE && cursor_has_more(&job->rest);
         i++, job->position++) {
        struct catalog_command command;
        if (!command_decode(&job->rest, &command) || !command_fits_import(&command) ||
            is_from_snapshot(&command))
            return error_set(&result->error, REPLY_INTERNAL_ERROR, "the import is malformed");
        if (job->copy != NULL)
            borrow_subjects(job->copy, catalog, &command);
        state_apply(job->copy != NULL ? job->copy : catalog, &command, result);
        if (!result->ok) {
            result->failed_command = job->position;
            return false;
        }
    }
    return true;
}

static bool end_rehearsal(struct import_job *job, struct error *err) {
    bool ok = !job->keeps_administrator ||
              catalog_check_administrators_left(job->copy->administrator_count, err);
    state_free(&job->copy);
    job->rest = cursor_over(job->commands.bytes);
    job->position = 0;
    return ok;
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
    result->failed_command = SIZE_MAX;
    bool ok = apply_slice(catalog, result);
    catalog->met_newer_data = job->rest.is_unknown;
    if (ok && job->copy != NULL && !cursor_has_more(&job->rest))
        ok = end_rehearsal(job, &result->error) && apply_slice(catalog, result);
    result->ok = result->created = ok;
    if (ok && cursor_has_more(&job->rest))
        return;
    catalog->seeded |= ok;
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
    struct catalog *copy = state_new(catalog->hash_key);
    copy->next_id = catalog->next_id;
    copy->level = catalog->level;
    copy->queue_count = catalog->queue_count;
    copy->exchange_count = catalog->exchange_count;
    copy->administrator_count = catalog->administrator_count;
    struct import_job *job = catalog->import = memory_alloc(sizeof *job);
    *job = (struct import_job){.commands = buffer_take(staged),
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
