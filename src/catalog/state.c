#include "catalog/state.h"

#include "catalog/version.h"
#include "catalog/witness.h"

enum trait {
    IN_VHOST = 1 << 0, /* the command's vhost must exist */
    OF_USER = 1 << 1,  /* and its user */
    ACCESS = 1 << 2,   /* it may change who can do what */
    GROWS = 1 << 3,
    IMPORTED = 1 << 4,
    HARMS_IF_LATE = 1 << 5, /* a late commit can cost messages, or prevent a downgrade */
};

static const struct operation {
    bool (*apply)(struct change *change);
    unsigned traits;
} operations[CATALOG_OP_END] = {
    [CATALOG_PUT_NODE] = {apply_put_node, 0},
    [CATALOG_FORGET_NODE] = {apply_forget_node, 0},
    [CATALOG_SET_DRAINING] = {apply_set_draining, 0},
    [CATALOG_START_NODE] = {apply_start_node, 0},
    [CATALOG_EXPIRE_NODE] = {apply_expire_node, 0},
    [CATALOG_PUT_VHOST] = {apply_put_vhost, ACCESS | GROWS | IMPORTED},
    [CATALOG_DELETE_VHOST] = {apply_delete_vhost, ACCESS},
    [CATALOG_SET_TRACING] = {apply_set_tracing, IN_VHOST | IMPORTED},
    [CATALOG_SET_PROTECTED] = {apply_set_protected, IN_VHOST | IMPORTED},
    [CATALOG_SET_VHOST_LIMIT] = {apply_set_vhost_limit, IN_VHOST | IMPORTED},
    [CATALOG_PUT_USER] = {apply_put_user, ACCESS | IMPORTED},
    [CATALOG_DELETE_USER] = {apply_delete_user, ACCESS},
    [CATALOG_SET_USER_LIMIT] = {apply_set_user_limit, OF_USER | IMPORTED},
    [CATALOG_SET_PERMISSIONS] = {apply_set_permissions, IN_VHOST | OF_USER | ACCESS | IMPORTED},
    [CATALOG_CLEAR_PERMISSIONS] = {apply_clear_permissions, IN_VHOST | OF_USER | ACCESS},
    [CATALOG_SET_TOPIC_PERMISSIONS] = {apply_set_topic_permissions,
                                       IN_VHOST | OF_USER | ACCESS | IMPORTED},
    [CATALOG_CLEAR_TOPIC_PERMISSIONS] = {apply_clear_topic_permissions,
                                         IN_VHOST | OF_USER | ACCESS},
    [CATALOG_PUT_POLICY] = {apply_put_policy, IN_VHOST | IMPORTED | HARMS_IF_LATE},
    [CATALOG_DELETE_POLICY] = {apply_delete_policy, IN_VHOST | HARMS_IF_LATE},
    [CATALOG_PUT_PARAMETER] = {apply_put_parameter, GROWS | IMPORTED},
    [CATALOG_DELETE_PARAMETER] = {apply_delete_parameter, 0},
    [CATALOG_PUT_VHOST_PARAMETER] = {apply_put_vhost_parameter,
                                     IN_VHOST | GROWS | IMPORTED | HARMS_IF_LATE},
    [CATALOG_DELETE_VHOST_PARAMETER] = {apply_delete_vhost_parameter, IN_VHOST | HARMS_IF_LATE},
    [CATALOG_SET_PARAMETER_RUN] = {apply_set_parameter_run, IN_VHOST},
    [CATALOG_ADD_EXCHANGE] = {apply_add_exchange, IN_VHOST | GROWS | IMPORTED},
    [CATALOG_DELETE_EXCHANGE] = {apply_delete_exchange, IN_VHOST | HARMS_IF_LATE},
    [CATALOG_ADD_QUEUE] = {apply_add_queue, IN_VHOST | GROWS | IMPORTED},
    [CATALOG_DELETE_QUEUE] = {apply_delete_queue, 0},
    [CATALOG_RELEASE_OWNER] = {apply_release_owner, 0},
    [CATALOG_BIND] = {apply_bind, IN_VHOST | GROWS | IMPORTED},
    [CATALOG_UNBIND] = {apply_unbind, IN_VHOST | HARMS_IF_LATE},
    [CATALOG_SET_MEMBERS] = {apply_set_members, 0},
    [CATALOG_SET_ARGUMENTS] = {apply_set_arguments, 0},
    [CATALOG_SET_PAUSED] = {apply_set_paused, 0},
    [CATALOG_STAGE_IMPORT] = {apply_stage_import, 0},
    [CATALOG_FINISH_IMPORT] = {apply_finish_import, 0},
    [CATALOG_SET_LOADED_DIGEST] = {apply_set_loaded_digest, IMPORTED},
    [CATALOG_KEEP_QUEUE] = {apply_keep_queue, 0},
    [CATALOG_SET_CLOSING] = {apply_set_closing, IN_VHOST | HARMS_IF_LATE},
    [CATALOG_RAISE_LEVEL] = {apply_raise_level, HARMS_IF_LATE},
    [CATALOG_BEGIN_RELOCATION] = {apply_begin_relocation, HARMS_IF_LATE},
    [CATALOG_END_RELOCATION] = {apply_end_relocation, 0},
    [CATALOG_SET_ZONE] = {apply_set_zone, 0},
    [CATALOG_SET_TERM] = {apply_set_term, 0},
};

struct catalog *state_new(const struct hash_key *hash_key) {
    struct catalog *catalog = memory_alloc(sizeof *catalog);
    *catalog = (struct catalog){
        .generation = 1,
        .access_generation = 1,
        .nodes = {.key = hash_key},
        .users = {.key = hash_key},
        .vhosts = {.key = hash_key},
        .parameters = {.key = hash_key},
        .owners = {.key = hash_key},
        .hash_key = hash_key,
        .next_id = 1,
    };
    return catalog;
}

void state_free(struct catalog **pointer) {
    struct catalog *catalog = *pointer;
    if (catalog == NULL)
        return;
    import_abandon(catalog);
    while (list_pop_front(&catalog->observers) != NULL)
        continue;
    sweep_finish(catalog);
    catalog_for_each_removable (struct vhost, vhost, &catalog->vhosts)
        vhost_remove(catalog, vhost);
    catalog_for_each_removable (struct user, user, &catalog->users)
        user_remove(catalog, user);
    catalog_for_each_removable (struct global_parameter, parameter, &catalog->parameters)
        parameter_remove(catalog, parameter);
    catalog_for_each_removable (struct catalog_node, node, &catalog->nodes)
        node_remove(catalog, node);
    for (struct list_node *link; (link = list_pop_front(&catalog->origins)) != NULL;) {
        struct origin *origin = container_of(link, struct origin, in_catalog);
        buffer_free(&origin->staged);
        bytes_free(&origin->zone);
        free(origin);
    }
    id_map_free(&catalog->queues_by_id);
    id_map_free(&catalog->queues_by_log_id);
    bytes_free(&catalog->loaded_digest);
    free(catalog);
    *pointer = NULL;
}

static struct origin *find_origin(const struct catalog *catalog, uint32_t node) {
    catalog_for_each_linked (struct origin, origin, &catalog->origins, in_catalog)
        if (origin->node == node)
            return origin;
    return NULL;
}

struct origin *state_origin(struct catalog *catalog, uint32_t node) {
    struct origin *origin = find_origin(catalog, node);
    if (origin == NULL) {
        origin = memory_zalloc(sizeof *origin);
        origin->node = node;
        list_push_back(&catalog->origins, &origin->in_catalog);
    }
    return origin;
}

struct node_load catalog_node_load(const struct catalog *catalog, uint32_t node) {
    const struct origin *origin = find_origin(catalog, node);
    return origin == NULL ? (struct node_load){0} : origin->load;
}

struct bytes catalog_node_zone(const struct catalog *catalog, uint32_t node) {
    const struct origin *origin = find_origin(catalog, node);
    return origin == NULL ? (struct bytes){0} : origin->zone;
}

void catalog_observe(struct catalog *catalog, struct catalog_observer *observer) {
    list_push_back(&catalog->observers, &observer->in_catalog);
}

void catalog_unobserve(struct catalog_observer *observer) {
    list_remove(&observer->in_catalog);
}

/* Removals are announced newest observer first, so that upper layers release an object before lower
 * ones. */
void state_notify(struct catalog *catalog, struct catalog_event event) {
    const struct list *observers = &catalog->observers;
    bool backwards = event.change == CATALOG_QUEUE_REMOVING ||
                     event.change == CATALOG_EXCHANGE_REMOVING ||
                     event.change == CATALOG_VHOST_REMOVING;
    struct list_node *link = backwards ? list_last(observers) : list_first(observers);
    catalog->access_generation += event.queue == NULL && event.exchange == NULL;
    while (link != NULL) {
        struct catalog_observer *observer = container_of(link, struct catalog_observer, in_catalog);
        link = backwards ? list_previous(observers, link) : list_next(observers, link);
        observer->changed(observer, &event);
    }
}

static bool find_subjects(struct change *change, unsigned traits) {
    const struct catalog_command *command = change->command;
    if (traits & IN_VHOST) {
        change->vhost = catalog_require_vhost(change->catalog, command->vhost, change->err);
        if (change->vhost == NULL)
            return false;
    }
    if (traits & OF_USER) {
        change->user =
            catalog_require_user(change->catalog, command_subject(command).user, change->err);
        if (change->user == NULL)
            return false;
    }
    return true;
}

void state_apply(struct catalog *catalog, const struct catalog_command *command,
                 struct catalog_result *result) {
    const struct operation *operation = &operations[command->op];
    struct catalog_command valid = *command;
    struct change change = {catalog, &valid, .result = result, .err = &result->error};
    result->created = result->is_conflict = false;
    result->failed_command = SIZE_MAX;
    struct catalog_witness *witness = current_witness(catalog);
    if (witness != NULL)
        witness->applying(witness, command);
    result->ok = catalog_check_version(catalog, command, result) &&
                 find_subjects(&change, operation->traits) &&
                 (valid.is_validated || command_validate_as_first_release(&valid, change.err)) &&
                 operation->apply(&change);
    catalog->generation++;
    catalog->effort++;
    if (operation->traits & ACCESS)
        catalog->access_generation++;
    if (witness != NULL)
        witness->applied(witness, command, result);
}

void state_continue(struct catalog *catalog, struct catalog_result *result) {
    if (catalog->import != NULL) {
        import_continue(catalog, result);
        return;
    }
    *result = (struct catalog_result){
        .ok = true, .created = catalog->sweep->created, .failed_command = SIZE_MAX};
    sweep_continue(catalog);
}

bool command_grows_catalog(const struct catalog_command *command) {
    return operations[command->op].traits & GROWS;
}

bool command_harms_if_late(const struct catalog_command *command) {
    return operations[command->op].traits & HARMS_IF_LATE;
}

bool command_fits_import(const struct catalog_command *command) {
    return operations[command->op].traits & IMPORTED;
}

static bool is_transient_queue(const struct queue_def *queue) {
    return queue != NULL && !queue->durable;
}

static bool is_transient_exchange(const struct vhost *vhost, struct bytes name) {
    const struct exchange *exchange = vhost_find_exchange(vhost, name);
    return exchange != NULL && !exchange->durable;
}

bool state_is_transient(const struct catalog *catalog, const struct catalog_command *command) {
    const struct vhost *vhost = catalog_find_vhost(catalog, command->vhost);
    switch (command->op) {
    case CATALOG_ADD_EXCHANGE:
        return !command->add_exchange.durable && command->add_exchange.type != EXCHANGE_DELAYED;
    case CATALOG_ADD_QUEUE:
        return !command->add_queue.durable;
    case CATALOG_RELEASE_OWNER:
        return true;
    case CATALOG_DELETE_QUEUE:
        return is_transient_queue(catalog_queue_by_id(catalog, command->delete_queue.id));
    case CATALOG_DELETE_EXCHANGE:
        return vhost != NULL && is_transient_exchange(vhost, command->delete_exchange.name);
    case CATALOG_BIND:
    case CATALOG_UNBIND:
        if (vhost == NULL)
            return false;
        if (is_transient_exchange(vhost, command->binding.source))
            return true;
        return command->binding.to_exchange
                   ? is_transient_exchange(vhost, command->binding.destination)
                   : is_transient_queue(vhost_find_queue(vhost, command->binding.destination));
    default:
        return false;
    }
}

uint64_t change_take_ids(struct change *change, uint64_t restored_id, uint64_t count) {
    if (restored_id != 0)
        return restored_id;
    change->catalog->next_id += count;
    return change->catalog->next_id - count;
}

bool change_set_limit(struct change *change, int64_t *limits, int64_t *negative_limits,
                      size_t count) {
    const struct command_set_limit *command = &change->command->set_limit;
    if (command->which >= count)
        return error_set(change->err, REPLY_PRECONDITION_FAILED, "there is no such limit");
    bool is_lifted = command->value < 0;
    limits[command->which] = is_lifted ? UNLIMITED : command->value;
    negative_limits[command->which] = is_lifted && command->keeps_negative ? command->value : 0;
    return true;
}

void *named_new(struct name_map *map, size_t size, struct bytes name) {
    uint8_t *memory = memory_zalloc(size + name.len + 1);
    struct name_node *node = (void *)memory;
    bytes_put(memory + size, name);
    node->name = (struct bytes){memory + size, name.len};
    name_map_insert(map, node);
    return node;
}

void named_delete(struct name_map *map, struct name_node *node) {
    name_map_remove(map, node);
    free(node);
}

void text_replace(struct bytes *owned, struct bytes value) {
    bytes_free(owned);
    if (value.len > 0)
        *owned = bytes_copy(value);
}
