#include "catalog/state.h"

#include "catalog/binding_index.h"
#include "codec/amqp091/table.h"

#include <inttypes.h>

enum { HISTORY_DEFAULT_LENGTH = 20, HISTORY_MAX_LENGTH = 10000 };

static const char history_length_argument[] = "x-recent-history-length";

static bool check_string(struct bytes arguments, const char *name, const char *label,
                         struct error *err) {
    enum field_type type = table_find(arguments, name).type;
    return type == FIELD_ABSENT || type == FIELD_STRING ||
           error_set(err, REPLY_PRECONDITION_FAILED, "invalid type '%s' for arg '%s' in %s",
                     field_type_name(type), name, label);
}

static bool check_hash_arguments(struct bytes arguments, const char *label, struct error *err) {
    if (!check_string(arguments, "hash-header", label, err) ||
        !check_string(arguments, "hash-property", label, err))
        return false;
    struct bytes property;
    if (!field_get_string(table_find(arguments, "hash-property"), &property))
        return true;
    if (table_find(arguments, "hash-header").type != FIELD_ABSENT)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "hash-header and hash-property are mutually exclusive");
    return hashed_property_parse(property) != HASH_KEY ||
           error_set(err, REPLY_PRECONDITION_FAILED, "Unsupported property: %.*s",
                     BYTES_ARG(property));
}

static bool check_history_arguments(struct bytes arguments, struct error *err) {
    struct field_value value = table_find(arguments, history_length_argument);
    int64_t length = HISTORY_DEFAULT_LENGTH;
    if (value.type != FIELD_ABSENT && (!field_get_int(value, &length) || length <= 0))
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "Invalid argument %s, '%s' must be a positive integer",
                         field_format(value).text, history_length_argument);
    return length <= HISTORY_MAX_LENGTH ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "Invalid argument %" PRId64 ", '%s' may be at most %d", length,
                     history_length_argument, HISTORY_MAX_LENGTH);
}

uint32_t exchange_history_length(struct bytes arguments) {
    int64_t length;
    bool is_given = field_get_int(table_find(arguments, history_length_argument), &length);
    return is_given ? (uint32_t)length : HISTORY_DEFAULT_LENGTH;
}

/* EXCHANGE_DELAYED if the arguments name no other type. */
static enum exchange_type routing_type(enum exchange_type type, struct bytes arguments) {
    struct bytes name;
    if (type == EXCHANGE_DELAYED &&
        field_get_string(table_find(arguments, "x-delayed-type"), &name))
        exchange_type_parse(name, &type);
    return type;
}

bool exchange_check_arguments(enum exchange_type type, struct bytes arguments, const char *label,
                              struct error *err) {
    if (!check_string(arguments, "alternate-exchange", label, err))
        return false;
    switch (routing_type(type, arguments)) {
    case EXCHANGE_DELAYED:
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "Invalid argument, 'x-delayed-type' must be an existing exchange type");
    case EXCHANGE_CONSISTENT_HASH:
        return check_hash_arguments(arguments, label, err);
    case EXCHANGE_RECENT_HISTORY:
        return check_history_arguments(arguments, err);
    default:
        return true;
    }
}

struct exchange *exchange_add(struct catalog *catalog, struct vhost *vhost, uint64_t id,
                              const struct command_add_exchange *command) {
    struct exchange *exchange = named_new(&vhost->exchanges, sizeof *exchange, command->name);
    exchange->id = id;
    exchange->vhost = vhost;
    exchange->type = command->type;
    exchange->routes_as = routing_type(command->type, command->arguments);
    exchange->durable = command->durable;
    exchange->auto_delete = command->auto_delete;
    exchange->internal = command->internal;
    exchange->bindings.key = catalog->hash_key;
    text_replace(&exchange->arguments, command->arguments);
    if (exchange->name.len == 0)
        vhost->default_exchange = exchange;
    else
        exchange_set_policy(
            exchange, vhost_choose_policy(vhost, POLICY_USER, TARGET_EXCHANGE, exchange->name));
    catalog->exchange_count++;
    state_notify(catalog, (struct catalog_event){CATALOG_EXCHANGE_ADDED, .exchange = exchange});
    return exchange;
}

bool apply_add_exchange(struct change *change) {
    struct catalog *catalog = change->catalog;
    const struct command_add_exchange *command = &change->command->add_exchange;
    struct exchange *exchange = vhost_find_exchange(change->vhost, command->name);
    if (exchange != NULL) {
        if (exchange->delay_queue != NULL && command->id == exchange->id)
            queue_refresh(catalog, exchange->delay_queue, &command->placement);
        return true;
    }
    struct label label = resource_label(RESOURCE_EXCHANGE, command->name, change->vhost->name);
    /* Release 1.0.0 had no event exchange, and what it accepted must be accepted on replay. */
    size_t counted = catalog->exchange_count -
                     (catalog_find_vhost(catalog, BYTES(EVENT_EXCHANGE_VHOST)) != NULL);
    if (command->max_exchanges > 0 && counted >= (uint64_t)command->max_exchanges)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "cannot declare %s: exchange limit of %" PRId64 " is reached", label.text,
                         command->max_exchanges);
    bool is_delayed = command->type == EXCHANGE_DELAYED;
    uint64_t id = change_take_ids(change, command->id, 2); /* the second is for a delay queue */
    if (is_delayed &&
        (command->placement.members.count == 0 || catalog_queue_by_id(catalog, id + 1) != NULL))
        return error_set(change->err, REPLY_INTERNAL_ERROR, "%s has no place", label.text);

    exchange = exchange_add(catalog, change->vhost, id, command);
    if (is_delayed)
        delay_queue_add(catalog, exchange, &command->placement, command->id != 0);
    change->result->created = true;
    return true;
}

static void remove_one(struct catalog *catalog, struct exchange *exchange, struct list *unused) {
    if (exchange->delay_queue != NULL)
        queue_remove(catalog, exchange->delay_queue);
    state_notify(catalog, (struct catalog_event){CATALOG_EXCHANGE_REMOVING, .exchange = exchange});
    bindings_remove_outgoing(catalog, exchange);
    bindings_remove_incoming(catalog, &exchange->incoming, unused);
    if (exchange == exchange->vhost->default_exchange)
        exchange->vhost->default_exchange = NULL;
    bytes_free(&exchange->arguments);
    catalog->exchange_count--;
    named_delete(&exchange->vhost->exchanges, &exchange->named);
}

/* A list and not recursion, since a client can make a chain of auto-delete exchanges any length. */
void exchanges_remove_unused(struct catalog *catalog, struct list *unused) {
    for (struct list_node *link; (link = list_pop_front(unused)) != NULL;)
        remove_one(catalog, container_of(link, struct exchange, in_unused), unused);
}

void exchange_remove(struct catalog *catalog, struct exchange *exchange) {
    struct list unused = {0};
    remove_one(catalog, exchange, &unused);
    exchanges_remove_unused(catalog, &unused);
}

bool apply_delete_exchange(struct change *change) {
    const struct command_delete_exchange *command = &change->command->delete_exchange;
    struct exchange *exchange = vhost_find_exchange(change->vhost, command->name);
    if (exchange == NULL || (command->id != 0 && command->id != exchange->id) ||
        (exchange->delay_queue != NULL && queue_was_kept(exchange->delay_queue, command->guard)))
        return true;
    if (vhost_has_standard_exchange(change->vhost, exchange))
        return error_set(change->err, REPLY_ACCESS_REFUSED, "deletion of system %s not allowed",
                         exchange_label(exchange).text);
    if (command->if_unused && exchange->bindings.count > 0)
        return error_set(change->err, REPLY_PRECONDITION_FAILED, "%s in use",
                         exchange_label(exchange).text);
    exchange_remove(change->catalog, exchange);
    return true;
}
