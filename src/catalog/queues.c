#include "catalog/state.h"

#include <inttypes.h>

/* The exclusive queues of one connection. */
struct holding {
    NAMED;
    struct list queues;
};

struct owner_key {
    uint8_t data[4 + 8 + 8];
};

static struct bytes owner_key(struct owner_key *key, struct queue_owner owner) {
    store_u64(store_u64(store_u32(key->data, owner.node), owner.incarnation), owner.connection);
    return (struct bytes){key->data, sizeof key->data};
}

static struct holding *find_holding(const struct catalog *catalog, struct queue_owner owner) {
    struct owner_key key;
    return (void *)name_map_find(&catalog->owners, owner_key(&key, owner));
}

const struct list *catalog_exclusive_queues(const struct catalog *catalog,
                                            struct queue_owner owner) {
    const struct holding *holding = find_holding(catalog, owner);
    return holding == NULL ? NULL : &holding->queues;
}

static void hold(struct catalog *catalog, struct queue_def *queue) {
    struct owner_key key;
    struct holding *holding = find_holding(catalog, queue->owner);
    if (holding == NULL)
        holding = named_new(&catalog->owners, sizeof *holding, owner_key(&key, queue->owner));
    list_push_back(&holding->queues, &queue->in_owner);
}

static void let_go(struct catalog *catalog, struct queue_def *queue) {
    struct holding *holding = find_holding(catalog, queue->owner);
    list_remove(&queue->in_owner);
    if (list_is_empty(&holding->queues))
        named_delete(&catalog->owners, &holding->named);
}

static void count_load(struct catalog *catalog, const struct queue_def *queue, int step) {
    state_origin(catalog, queue->home)->load.homes += (size_t)step;
    for (size_t i = 0; i < queue->members.count; i++)
        state_origin(catalog, queue->members.nodes[i])->load.replicas += (size_t)step;
}

/* A snapshot's command says where the home is now; a new queue's is its first member. */
static uint32_t home_of(const struct queue_placement *placement) {
    return placement->home != 0 ? placement->home : placement->members.nodes[0];
}

static uint64_t take_log_id(struct catalog *catalog, const struct queue_def *queue,
                            const struct queue_placement *placement, bool is_restored) {
    if (is_restored)
        return placement->log_id != 0 ? placement->log_id : queue->id;
    return catalog_level(catalog) >= CLUSTER_LEVEL_LOG_IDS ? catalog->next_id++ : queue->id;
}

static void enrol(struct catalog *catalog, struct queue_def *queue,
                  const struct queue_placement *placement, bool is_restored) {
    queue->home = home_of(placement);
    queue->members = placement->members;
    queue->replica_limit = placement->replica_limit;
    queue->relocation = placement->relocation;
    queue->paused = placement->is_paused;
    queue->kept_index = placement->kept_index;
    count_load(catalog, queue, +1);
    queue->log_id = take_log_id(catalog, queue, placement, is_restored);
    id_map_put(&catalog->queues_by_id, queue->id, queue);
    id_map_put(&catalog->queues_by_log_id, queue->log_id, queue);
    list_push_back(&catalog->queues, &queue->in_catalog);
    state_notify(catalog, (struct catalog_event){CATALOG_QUEUE_ADDED, .queue = queue});
}

void delay_queue_add(struct catalog *catalog, struct exchange *exchange,
                     const struct queue_placement *placement, bool is_restored) {
    struct queue_def *queue = memory_zalloc(sizeof *queue);
    queue->name = exchange->name;
    queue->id = exchange->id + 1;
    queue->vhost = exchange->vhost;
    queue->type = QUEUE_DELAY;
    queue->durable = true;
    queue->delayed_exchange = exchange;
    exchange->delay_queue = queue;
    enrol(catalog, queue, placement, is_restored);
}

static bool check_limits(struct change *change) {
    const struct command_add_queue *command = &change->command->add_queue;
    int64_t in_vhost = change->vhost->limits[VHOST_MAX_QUEUES];
    if (command->id != 0) /* it is from a snapshot, and may be older than the limit */
        return true;
    if (in_vhost != UNLIMITED && change->vhost->queue_count >= (uint64_t)in_vhost)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "cannot declare queue '%.*s': queue limit in vhost '%.*s' (%" PRId64
                         ") is reached",
                         BYTES_ARG(command->name), BYTES_ARG(change->vhost->name), in_vhost);
    if (command->max_queues > 0 && change->catalog->queue_count >= (uint64_t)command->max_queues)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "cannot declare queue '%.*s': queue limit in cluster (%" PRId64
                         ") is reached",
                         BYTES_ARG(command->name), command->max_queues);
    return true;
}

/* No limit or policy applies to a key-value log. */
static bool add_kv(struct change *change) {
    const struct command_add_queue *command = &change->command->add_queue;
    struct queue_def *kv = vhost_find_kv(change->vhost, command->name);
    if (kv != NULL) {
        if (command->id == kv->id)
            queue_refresh(change->catalog, kv, &command->placement);
        return true;
    }
    uint64_t id = change_take_ids(change, command->id, 1);
    if (command->type != QUEUE_KV || command->placement.members.count == 0 ||
        catalog_queue_by_id(change->catalog, id) != NULL)
        return error_set(change->err, REPLY_INTERNAL_ERROR, "the log '%.*s' has no place",
                         BYTES_ARG(command->name));
    kv = named_new(&change->vhost->kvs, sizeof *kv, command->name);
    kv->id = id;
    kv->vhost = change->vhost;
    kv->type = QUEUE_KV;
    kv->durable = true;
    enrol(change->catalog, kv, &command->placement, command->id != 0);
    change->result->created = true;
    return true;
}

static void set_arguments(struct catalog *catalog, struct queue_def *queue,
                          struct bytes arguments) {
    if (bytes_equal(queue->arguments, arguments))
        return;
    text_replace(&queue->arguments, arguments);
    state_notify(catalog, (struct catalog_event){CATALOG_QUEUE_CHANGED, .queue = queue});
}

bool apply_add_queue(struct change *change) {
    if (queue_type_traits[change->command->add_queue.type].is_hidden)
        return add_kv(change);
    struct catalog *catalog = change->catalog;
    const struct command_add_queue *command = &change->command->add_queue;
    struct vhost *vhost = change->vhost;
    struct queue_def *queue = vhost_find_queue(vhost, command->name);
    if (queue != NULL) {
        if (command->id == queue->id) {
            queue_refresh(catalog, queue, &command->placement);
            set_arguments(catalog, queue, command->arguments);
        }
        return true;
    }
    if (!check_limits(change))
        return false;
    uint64_t id = change_take_ids(change, command->id, 1);
    if (command->placement.members.count == 0 || catalog_queue_by_id(catalog, id) != NULL)
        return error_set(change->err, REPLY_INTERNAL_ERROR, "queue '%.*s' has no place",
                         BYTES_ARG(command->name));

    queue = named_new(&vhost->queues, sizeof *queue, command->name);
    queue->id = id;
    queue->vhost = vhost;
    queue->type = command->type;
    queue->durable = command->durable;
    queue->auto_delete = command->auto_delete;
    queue->owner = command->owner;
    queue->exclusive = command->owner.connection != 0;
    text_replace(&queue->arguments, command->arguments);
    for (int kind = 0; kind < POLICY_KIND_COUNT; kind++)
        queue->policies[kind] = vhost_choose_policy(vhost, kind, 1U << queue->type, queue->name);
    if (queue->exclusive)
        hold(catalog, queue);
    catalog->queue_count++;
    vhost->queue_count++;
    enrol(catalog, queue, &command->placement, command->id != 0);
    change->result->created = true;
    return true;
}

void queue_remove(struct catalog *catalog, struct queue_def *queue) {
    state_notify(catalog, (struct catalog_event){CATALOG_QUEUE_REMOVING, .queue = queue});
    count_load(catalog, queue, -1);
    id_map_remove(&catalog->queues_by_id, queue->id);
    id_map_remove(&catalog->queues_by_log_id, queue->log_id);
    list_remove(&queue->in_catalog);
    if (queue->type == QUEUE_KV) {
        named_delete(&queue->vhost->kvs, &queue->named);
        return;
    }
    if (queue->delayed_exchange != NULL) {
        queue->delayed_exchange->delay_queue = NULL;
        free(queue);
        return;
    }
    struct list unused = {0};
    bindings_remove_incoming(catalog, &queue->incoming, &unused);
    if (queue->exclusive)
        let_go(catalog, queue);
    bytes_free(&queue->arguments);
    catalog->queue_count--;
    catalog->routes_version++;
    queue->vhost->queue_count--;
    named_delete(&queue->vhost->queues, &queue->named);
    exchanges_remove_unused(catalog, &unused);
}

bool queue_was_kept(const struct queue_def *queue, struct deletion_guard guard) {
    return guard.is_retired && guard.kept_index != queue->kept_index;
}

bool apply_keep_queue(struct change *change) {
    struct queue_def *queue = catalog_queue_by_id(change->catalog, change->command->keep_queue.id);
    if (queue == NULL || queue->kept_index != change->command->keep_queue.kept_index)
        return true;
    queue->kept_index = change->catalog->applied;
    queue->vhost->is_closing = false;
    state_notify(change->catalog, (struct catalog_event){CATALOG_QUEUE_CHANGED, .queue = queue});
    return true;
}

bool apply_delete_queue(struct change *change) {
    struct queue_def *queue =
        catalog_queue_by_id(change->catalog, change->command->delete_queue.id);
    if (queue != NULL && !queue_traits(queue)->is_hidden &&
        !queue_was_kept(queue, change->command->delete_queue.guard))
        queue_remove(change->catalog, queue);
    return true;
}

bool apply_release_owner(struct change *change) {
    struct holding *holding;
    while ((holding = find_holding(change->catalog, change->command->release_owner.owner)) != NULL)
        queue_remove(change->catalog,
                     container_of(list_first(&holding->queues), struct queue_def, in_owner));
    return true;
}

void queue_place(struct catalog *catalog, struct queue_def *queue, uint32_t home,
                 const struct members *members) {
    count_load(catalog, queue, -1);
    queue->home = home;
    queue->members = *members;
    count_load(catalog, queue, +1);
    state_notify(catalog, (struct catalog_event){CATALOG_QUEUE_CHANGED, .queue = queue});
}

void queue_refresh(struct catalog *catalog, struct queue_def *queue,
                   const struct queue_placement *placement) {
    queue->replica_limit = placement->replica_limit;
    if (queue->paused == placement->is_paused && queue->home == home_of(placement) &&
        queue->members.version == placement->members.version &&
        queue->kept_index == placement->kept_index &&
        queue->relocation.number == placement->relocation.number)
        return;
    queue->relocation = placement->relocation;
    queue->kept_index = placement->kept_index;
    queue->paused = placement->is_paused;
    queue_place(catalog, queue, home_of(placement), &placement->members);
}

static struct queue_def *require_queue(struct change *change, uint64_t id) {
    struct queue_def *queue = catalog_queue_by_id(change->catalog, id);
    if (queue == NULL)
        error_set(change->err, REPLY_NOT_FOUND, "the queue has been deleted");
    return queue;
}

bool apply_set_members(struct change *change) {
    const struct members *members = &change->command->set_members.members;
    struct queue_def *queue = require_queue(change, change->command->set_members.id);
    if (queue == NULL)
        return false;
    if (!queue_traits(queue)->is_replicated)
        return error_set(change->err, REPLY_PRECONDITION_FAILED, "%s is not replicated",
                         queue_label(queue).text);
    if (members->version != queue->members.version + 1 || members->count == 0)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "the members of %s have changed meanwhile", queue_label(queue).text);
    queue->replica_limit = change->command->set_members.replica_limit;
    queue_place(change->catalog, queue,
                members_has(members, queue->home) ? queue->home : members->nodes[0], members);
    return true;
}

bool apply_set_arguments(struct change *change) {
    const struct command_set_arguments *command = &change->command->set_arguments;
    struct queue_def *queue = catalog_queue_by_id(change->catalog, command->id);
    if (queue != NULL && !queue_traits(queue)->is_hidden)
        set_arguments(change->catalog, queue, command->arguments);
    return true;
}

bool apply_set_paused(struct change *change) {
    struct queue_def *queue = require_queue(change, change->command->set_paused.id);
    if (queue == NULL)
        return false;
    queue->paused = change->command->set_paused.is_paused;
    state_notify(change->catalog, (struct catalog_event){CATALOG_QUEUE_CHANGED, .queue = queue});
    return true;
}
