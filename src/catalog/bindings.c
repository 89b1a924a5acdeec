#include "catalog/state.h"

#include "catalog/binding_index.h"
#include "catalog/witness.h"
#include "codec/amqp091/table.h"

enum { IDENTITY_KEY_OFFSET = 8 + 4 };

static void write_identity(struct buffer *out, uint64_t destination, struct bytes key,
                           struct bytes arguments) {
    write_u64(out, destination);
    write_long_string(out, key);
    table_put_canonical(out, arguments);
}

struct binding *exchange_find_binding(const struct exchange *source, uint64_t destination,
                                      struct bytes key, struct bytes arguments) {
    struct buffer identity = {0};
    write_identity(&identity, destination, key, arguments);
    struct name_node *found = name_map_find(&source->bindings, buffer_bytes(&identity));
    buffer_free(&identity);
    return (void *)found;
}

struct ends {
    struct exchange *source, *exchange;
    struct queue_def *queue;
    uint64_t destination_id;
};

static bool find_ends(struct change *change, struct ends *ends) {
    const struct command_binding *command = &change->command->binding;
    *ends = (struct ends){vhost_require_exchange(change->vhost, command->source, change->err), NULL,
                          NULL, 0};
    if (ends->source == NULL)
        return false;
    if (command->to_exchange)
        ends->exchange = vhost_require_exchange(change->vhost, command->destination, change->err);
    else
        ends->queue = vhost_require_queue(change->vhost, command->destination, change->err);
    if (ends->exchange == NULL && ends->queue == NULL)
        return false;
    ends->destination_id = ends->queue != NULL ? ends->queue->id : ends->exchange->id;
    return true;
}

static bool check_ends(struct change *change, const struct ends *ends) {
    const struct exchange *default_exchange = change->vhost->default_exchange;
    if (ends->source == default_exchange || ends->exchange == default_exchange)
        return error_set(change->err, REPLY_ACCESS_REFUSED,
                         "operation not permitted on the default exchange");
    return ends->queue == NULL || change->command->binding.ignores_owner ||
           queue_check_owner(ends->queue, change->command->binding.requester, change->err);
}

static void tell_witness(const struct catalog *catalog, const struct binding *binding,
                         bool is_added) {
    struct catalog_witness *witness = current_witness(catalog);
    if (witness != NULL)
        witness->binding(witness, binding, is_added);
}

static void binding_add(struct catalog *catalog, const struct ends *ends, struct bytes identity,
                        const struct command_binding *command) {
    struct binding *binding = named_new(&ends->source->bindings, sizeof *binding, identity);
    binding->source = ends->source;
    binding->queue = ends->queue;
    binding->exchange = ends->exchange;
    binding->key = (struct bytes){binding->name.data + IDENTITY_KEY_OFFSET, command->key.len};
    text_replace(&binding->arguments, command->arguments);
    list_push_back(ends->queue != NULL ? &ends->queue->incoming : &ends->exchange->incoming,
                   &binding->in_destination);
    binding_index_add(binding);
    catalog->binding_count++;
    ends->source->bindings_version = ++catalog->routes_version;
    tell_witness(catalog, binding, true);
}

/* The proposer's verdict is final. This node's rules only supply the error's text, if they
 * agree. */
static bool refuse_as_unfit(struct change *change, const struct exchange *source) {
    const struct command_binding *command = &change->command->binding;
    if (binding_check(source->routes_as, command->key, command->arguments, change->err))
        error_set(change->err, REPLY_PRECONDITION_FAILED, "the binding does not suit %s",
                  exchange_label(source).text);
    return false;
}

bool apply_bind(struct change *change) {
    const struct command_binding *command = &change->command->binding;
    struct ends ends;
    if (!find_ends(change, &ends) || !check_ends(change, &ends))
        return false;
    if (command->unfit_types & 1U << ends.source->routes_as)
        return refuse_as_unfit(change, ends.source);
    if (ends.source->routes_as == EXCHANGE_LOCAL_RANDOM &&
        (ends.queue == NULL || queue_traits(ends.queue)->is_replicated))
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "only a classic queue can be bound to an x-local-random exchange");
    struct buffer identity = {0};
    write_identity(&identity, ends.destination_id, command->key, command->arguments);
    change->result->created =
        name_map_find(&ends.source->bindings, buffer_bytes(&identity)) == NULL;
    if (change->result->created)
        binding_add(change->catalog, &ends, buffer_bytes(&identity), command);
    buffer_free(&identity);
    return true;
}

void binding_remove(struct catalog *catalog, struct binding *binding, struct list *unused) {
    struct exchange *source = binding->source;
    tell_witness(catalog, binding, false);
    binding_index_remove(binding);
    list_remove(&binding->in_destination);
    bytes_free(&binding->arguments);
    named_delete(&source->bindings, &binding->named);
    catalog->binding_count--;
    source->bindings_version = ++catalog->routes_version;
    if (unused != NULL && source->auto_delete && source->bindings.count == 0 &&
        !list_is_linked(&source->in_unused))
        list_push_back(unused, &source->in_unused);
}

bool apply_unbind(struct change *change) {
    const struct command_binding *command = &change->command->binding;
    struct ends ends;
    if (!find_ends(change, &ends))
        return true;
    if (!check_ends(change, &ends))
        return false;
    struct binding *binding =
        exchange_find_binding(ends.source, ends.destination_id, command->key, command->arguments);
    struct list unused = {0};
    if (binding != NULL)
        binding_remove(change->catalog, binding, &unused);
    exchanges_remove_unused(change->catalog, &unused);
    return true;
}

void bindings_remove_outgoing(struct catalog *catalog, struct exchange *source) {
    catalog_for_each_removable (struct binding, binding, &source->bindings)
        binding_remove(catalog, binding, NULL);
}

void bindings_remove_incoming(struct catalog *catalog, struct list *incoming, struct list *unused) {
    for (struct list_node *link; (link = list_pop_front(incoming)) != NULL;)
        binding_remove(catalog, container_of(link, struct binding, in_destination), unused);
}
