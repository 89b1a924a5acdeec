/* An import takes effect whole or not at all. It is rehearsed first on a copy, which finds every
 * failure that its commands can have with no second set of checks to keep in step, and leaves
 * nothing to undo. The copy borrows only the things that the commands name, so the cost follows the
 * import and not the catalog. */
#include "catalog/state.h"

#include "base/cursor.h"

/* A part says how much came before it, so that an import with a part missing is never applied. */
bool apply_stage_import(struct change *change) {
    const struct catalog_command *part = change->command;
    struct buffer *staged = &state_origin(change->catalog, part->node)->staged;
    if ((uint64_t)part->number != staged->len)
        buffer_free(staged);
    if ((uint64_t)part->number != staged->len)
        return error_set(change->err, REPLY_INTERNAL_ERROR, "a part of the import was lost");
    write_bytes(staged, part->value);
    return true;
}

static void borrow(struct catalog *copy, struct catalog_command command) {
    struct catalog_result result;
    command.is_validated = true;
    state_apply(copy, &command, &result);
    assert(result.ok);
}

/* The copy counts all that the original holds from the start, for the limits, so what it borrows
 * must not count again. */
static void borrow_vhost(struct catalog *copy, const struct vhost *vhost) {
    size_t exchange_count = copy->exchange_count;
    borrow(copy, (struct catalog_command){CATALOG_PUT_VHOST, .name = vhost->name, .id = vhost->id});
    struct vhost *twin = catalog_find_vhost(copy, vhost->name);
    memcpy(twin->limits, vhost->limits, sizeof twin->limits);
    twin->queue_count = vhost->queue_count;
    copy->exchange_count = exchange_count;
}

static void borrow_user(struct catalog *copy, const struct user *user) {
    if (user == NULL || catalog_find_user(copy, user->name) != NULL)
        return;
    borrow(copy, (struct catalog_command){CATALOG_PUT_USER, .name = user->name});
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
    borrow_user(copy, catalog_find_user(original, command->op == CATALOG_PUT_USER ? command->name
                                                                                  : command->user));
    const struct vhost *vhost = catalog_find_vhost(
        original, command->op == CATALOG_PUT_VHOST ? command->name : command->vhost);
    if (vhost == NULL)
        return;
    if (catalog_find_vhost(copy, vhost->name) == NULL)
        borrow_vhost(copy, vhost);
    borrow_namesakes(copy, vhost, command->name);
    borrow_namesakes(copy, vhost, command->destination);
}

/* `original` is what `catalog` is a copy of, or NULL. */
static bool apply_all(struct catalog *catalog, const struct catalog *original,
                      struct bytes commands, struct catalog_result *result) {
    struct cursor in = cursor_over(commands);
    for (size_t i = 0; cursor_has_more(&in); i++) {
        struct catalog_command command;
        if (!command_decode(&in, &command) || !command_fits_import(&command) || command.id != 0)
            return error_set(&result->error, REPLY_INTERNAL_ERROR, "the import is malformed");
        if (original != NULL)
            borrow_subjects(catalog, original, &command);
        state_apply(catalog, &command, result);
        if (!result->ok) {
            result->failed_command = i;
            return false;
        }
    }
    return true;
}

static bool rehearse(const struct change *change, struct bytes commands) {
    const struct catalog *catalog = change->catalog;
    struct catalog *copy = state_new(catalog->hash_key);
    copy->next_id = catalog->next_id;
    copy->queue_count = catalog->queue_count;
    copy->exchange_count = catalog->exchange_count;
    copy->administrator_count = catalog->administrator_count;
    bool ok = apply_all(copy, catalog, commands, change->result) &&
              (!change->command->keeps_administrator ||
               catalog_check_administrators_left(copy->administrator_count, change->err));
    state_free(&copy);
    return ok;
}

bool apply_finish_import(struct change *change) {
    struct catalog *catalog = change->catalog;
    if (!apply_stage_import(change))
        return false;
    struct slice commands = buffer_take(&state_origin(catalog, change->command->node)->staged);
    bool unwanted = change->command->enabled && catalog->seeded;
    bool ok = unwanted || (rehearse(change, commands.bytes) &&
                           apply_all(catalog, NULL, commands.bytes, change->result));
    catalog->seeded |= ok;
    change->result->created = ok && !unwanted;
    slice_release(&commands);
    return ok;
}

bool apply_set_loaded_digest(struct change *change) {
    text_replace(&change->catalog->loaded_digest, change->command->value);
    return true;
}
