#include "broker/audit/changes.h"

#include "broker/audit/describe.h"
#include "broker/events.h"
#include "broker/state.h"
#include "catalog/version.h"
#include "codec/amqp091/table.h"

struct change_recorder {
    struct broker *broker;
    struct catalog_witness witness;
    struct catalog_observer observer;
    struct buffer details;

    /* Of the command that is being applied. */
    enum catalog_op op;
    uint64_t version;     /* of its subject, beforehand */
    uint64_t exchange_id; /* that it asks to delete */
    bool changes_password, changes_tags;
    bool is_seeding; /* it is one of the defaults of a first start */
};

/* Completes the details, and leaves them empty for the next. */
static void report(struct change_recorder *recorder, struct audit_entry entry, bool is_audited) {
    struct broker *broker = recorder->broker;
    const struct actor *actor = broker->parts.catalog->actor;
    struct buffer *headers = &recorder->details;
    entry.details = buffer_bytes(headers);
    if (is_audited && !recorder->is_seeding)
        audit_add(broker->trail, actor, &entry);
    if (events_are_wanted(broker)) {
        if (table_find(buffer_bytes(headers), "user").type == FIELD_ABSENT &&
            table_find(buffer_bytes(headers), "source_name").type == FIELD_ABSENT)
            table_put_string(headers, "name", entry.name);
        if (entry.vhost.len > 0)
            table_put_string(headers, "vhost", entry.vhost);
        table_put_text(headers, "user_who_performed_action", actor_name(actor));
        event_raise(broker, entry.action, buffer_bytes(headers));
    }
    headers->len = 0;
}

static enum audit_kind kind_of(bool is_durable, bool is_brief) {
    if (is_durable)
        return is_brief ? AUDIT_EXPIRING : AUDIT_DEFINITIONS;
    return is_brief ? AUDIT_TEMPORARY : AUDIT_TRANSIENT;
}

static enum audit_kind kind_of_queue(const struct queue_def *queue) {
    return kind_of(queue->durable,
                   queue->exclusive || queue->auto_delete ||
                       bytes_starts_with(queue->name, BYTES("amq.")) ||
                       table_find(queue->arguments, "x-expires").type != FIELD_ABSENT);
}

static enum audit_kind kind_of_exchange(const struct exchange *exchange) {
    return kind_of(exchange->durable, exchange->auto_delete);
}

/* Why something goes that the command does not name; else NULL. */
static const char *removal_reason(enum catalog_op op) {
    switch (op) {
    case CATALOG_RELEASE_OWNER:
        return "it was exclusive, and its connection closed";
    case CATALOG_START_NODE:
        return "it was transient, and its node restarted";
    case CATALOG_EXPIRE_NODE:
        return "it was transient, and its node was lost";
    case CATALOG_FORGET_NODE:
        return "its node was removed from the cluster";
    case CATALOG_DELETE_VHOST:
        return "its virtual host was deleted";
    default:
        return NULL;
    }
}

static void report_queue(struct change_recorder *recorder, const struct queue_def *queue,
                         bool is_added) {
    if (is_added && (queue->durable || events_are_wanted(recorder->broker)))
        describe_queue(&recorder->details, queue);
    report(recorder,
           (struct audit_entry){kind_of_queue(queue), is_added ? "queue.created" : "queue.deleted",
                                queue->vhost->name, queue->name,
                                .reason = removal_reason(recorder->op)},
           true);
}

static void report_exchange(struct change_recorder *recorder, const struct exchange *exchange,
                            bool is_added) {
    const char *reason = removal_reason(recorder->op);
    if (is_added)
        describe_exchange(&recorder->details, exchange);
    else if (exchange->auto_delete && exchange->id != recorder->exchange_id &&
             recorder->op != CATALOG_DELETE_VHOST)
        reason = "it was auto-delete, and its last binding was removed";
    report(recorder,
           (struct audit_entry){kind_of_exchange(exchange),
                                is_added ? "exchange.created" : "exchange.deleted",
                                exchange->vhost->name, exchange->name, .reason = reason},
           !exchange_is_standard(exchange->vhost->name, exchange->name));
}

static void on_changed(struct catalog_observer *observer, const struct catalog_event *event) {
    struct change_recorder *recorder = container_of(observer, struct change_recorder, observer);
    bool is_added = event->change == CATALOG_QUEUE_ADDED || event->change == CATALOG_EXCHANGE_ADDED;
    if (recorder->broker->parts.catalog->actor == NULL)
        return;
    if (event->exchange != NULL)
        report_exchange(recorder, event->exchange, is_added);
    else if (event->queue != NULL && event->change != CATALOG_QUEUE_CHANGED &&
             !queue_traits(event->queue)->is_hidden)
        report_queue(recorder, event->queue, is_added);
}

/* A binding that goes with one of its ends has no record of its own. */
static void on_binding(struct catalog_witness *witness, const struct binding *binding,
                       bool is_added) {
    struct change_recorder *recorder = container_of(witness, struct change_recorder, witness);
    bool is_audited = is_added || recorder->op == CATALOG_UNBIND;
    if (!is_audited && !events_are_wanted(recorder->broker))
        return;
    const struct queue_def *queue = binding->queue;
    enum audit_kind of_source = kind_of_exchange(binding->source);
    enum audit_kind kind =
        queue != NULL ? kind_of_queue(queue) : kind_of_exchange(binding->exchange);
    describe_binding(&recorder->details, binding);
    report(recorder,
           (struct audit_entry){kind > of_source ? kind : of_source,
                                is_added ? "binding.created" : "binding.deleted",
                                binding->source->vhost->name,
                                .name = queue != NULL ? queue->name : binding->exchange->name},
           is_audited);
}

/* 0 where a version does not tell whether the command has changed anything. */
static uint64_t version_of(const struct catalog *catalog, const struct catalog_command *command) {
    if (!command_is_versioned(command))
        return 0;
    struct catalog_subject subject = command_subject(command);
    return catalog_version(catalog, &subject);
}

static void on_applying(struct catalog_witness *witness, const struct catalog_command *command) {
    struct change_recorder *recorder = container_of(witness, struct change_recorder, witness);
    const struct catalog *catalog = recorder->broker->parts.catalog;
    recorder->op = command->op;
    recorder->version = version_of(catalog, command);
    recorder->exchange_id =
        command->op == CATALOG_DELETE_EXCHANGE ? command->delete_exchange.id : 0;
    recorder->is_seeding = catalog->actor->protocol == NULL && catalog->actor->reason == NULL &&
                           catalog->import != NULL;
    if (command->op != CATALOG_PUT_USER)
        return;
    const struct user *user = catalog_find_user(catalog, command->put_user.name);
    recorder->changes_password =
        user != NULL && !bytes_equal(user->password_hash, command->put_user.password_hash);
    recorder->changes_tags = user == NULL || !bytes_equal(user->tags, command->put_user.tags);
}

static void report_user(struct change_recorder *recorder, const struct command_put_user *user,
                        bool is_created) {
    struct audit_entry entry = {AUDIT_DEFINITIONS, "user.created", .name = user->name};
    if (is_created) {
        describe_tags(&recorder->details, user->tags);
        report(recorder, entry, true);
    }
    entry.action = user->password_hash.len > 0 ? "user.password.changed" : "user.password.cleared";
    if (recorder->changes_password)
        report(recorder, entry, true);
    entry.action = "user.tags.set";
    if (recorder->changes_tags) {
        describe_tags(&recorder->details, user->tags);
        report(recorder, entry, !is_created);
    }
}

static void on_applied(struct catalog_witness *witness, const struct catalog_command *command,
                       const struct catalog_result *result) {
    struct change_recorder *recorder = container_of(witness, struct change_recorder, witness);
    const struct catalog *catalog = recorder->broker->parts.catalog;
    struct audit_entry entry;
    if (!result->ok)
        return;
    if (command->op == CATALOG_PUT_USER)
        report_user(recorder, &command->put_user, result->created);
    else if (describe_command(catalog, command, result->created, &entry, &recorder->details))
        report(recorder, entry,
               recorder->version == 0 || recorder->version != version_of(catalog, command) ||
                   catalog->sweep != NULL);
}

bool change_is_recorded(enum catalog_op op) {
    return op == CATALOG_PUT_USER || (op >= CATALOG_ADD_EXCHANGE && op <= CATALOG_UNBIND) ||
           command_is_described(op);
}

void audit_add_purge(struct broker *broker, const struct actor *actor, uint64_t queue_id,
                     uint64_t messages) {
    const struct queue_def *queue = catalog_queue_by_id(broker->parts.catalog, queue_id);
    if (queue == NULL)
        return;
    struct buffer details = {0};
    table_put_i64(&details, "messages", (int64_t)messages);
    enum audit_kind kind = kind_of_queue(queue);
    audit_add(broker->trail, actor,
              &(struct audit_entry){kind == AUDIT_DEFINITIONS ? AUDIT_OPERATIONS : kind,
                                    "queue.purged", queue->vhost->name, queue->name,
                                    .details = buffer_bytes(&details)});
    buffer_free(&details);
}

struct change_recorder *change_recorder_new(struct broker *broker) {
    struct change_recorder *recorder = memory_alloc(sizeof *recorder);
    *recorder = (struct change_recorder){.broker = broker,
                                         .witness = {on_applying, on_applied, on_binding},
                                         .observer.changed = on_changed};
    catalog_observe(broker->parts.catalog, &recorder->observer);
    catalog_set_witness(broker->parts.catalog, &recorder->witness);
    return recorder;
}

void change_recorder_free(struct change_recorder **handle) {
    struct change_recorder *recorder = *handle;
    *handle = NULL;
    catalog_set_witness(recorder->broker->parts.catalog, NULL);
    catalog_unobserve(&recorder->observer);
    buffer_free(&recorder->details);
    free(recorder);
}
