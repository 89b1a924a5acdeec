/* import.c: turns a definitions document into one all-or-nothing change of the catalog. As in
 * RabbitMQ, queues and exchanges that exist stay as they are, and all else is overwritten. */
#include "admin/definitions.h"
#include "admin/draft.h"
#include "admin/policy_trial.h"
#include "admin/views.h"
#include "amqp/table.h"
#include "base/memory.h"
#include "catalog/catalog.h"
#include "os/process.h"
#include "queue/arguments.h"

#include <stdarg.h>
#include <stdlib.h>

enum { ENTRIES_PER_SLICE = 200, MAX_SENTENCES = 1000, ENTRIES_WORTH_A_TRIM = 5000 };

struct place {
    uint32_t section, index;
};

struct import {
    struct draft draft;
    struct request *req;
    json_t *document, *vhost; /* the latter is NULL unless all goes into one vhost */
    struct place at;

    struct catalog_import commands;
    struct buffer origins; /* for each command, words for its entry and a NUL */
    size_t command_count;
    bool is_large;
    struct catalog_request *pending;

    json_t *queue_types; /* the default of each vhost of the document, by its name */
    json_t *declared;    /* the document's queues and exchanges, as keys: see resource_key */
    struct policy_trial *policies;
    struct buffer scratch;

    struct error err;
    struct import_report report;
    void (*done)(struct request *req, void *ctx, const struct import_report *report);
    void *ctx;
};

static drafter import_user, import_policy, import_parameter, import_global_parameter, import_queue,
    import_exchange, import_binding;

/* In the order in which they depend on each other. */
static const struct section {
    const char *name, *noun;
    drafter *draft;
    bool is_in_vhost;
} sections[] = {
    {"users", "user", import_user, false},
    {"vhosts", "vhost", draft_vhost, false},
    {"permissions", "permissions of", draft_permissions, false},
    {"topic_permissions", "topic permissions of", draft_topic_permissions, false},
    {"global_parameters", "global parameter", import_global_parameter, false},
    {"parameters", "parameter", import_parameter, true},
    {"policies", "policy", import_policy, true},
    {"exchanges", "exchange", import_exchange, true},
    {"queues", "queue", import_queue, true},
    {"bindings", "binding to", import_binding, true},
};

enum { SECTION_COUNT = sizeof sections / sizeof *sections };

static struct import *import_of(struct draft *draft) {
    return container_of(draft, struct import, draft);
}

static json_t *entries_of(const struct import *import, uint32_t section) {
    if (import->vhost != NULL && !sections[section].is_in_vhost)
        return NULL;
    return json_object_get(import->document, sections[section].name);
}

/* Such as "queue 'jobs' in vhost '/'". */
static void describe_entry(struct buffer *out, const struct import *import) {
    struct place place = import->at;
    static const char *const name_keys[] = {"name", "user", "destination"};
    const json_t *entry = json_array_get(entries_of(import, place.section), place.index);
    buffer_printf(out, "%s", sections[place.section].noun);
    for (size_t i = 0; i < sizeof name_keys / sizeof *name_keys; i++)
        if (json_is_string(json_object_get(entry, name_keys[i])))
            buffer_printf(out, " '%.255s'",
                          json_string_value(json_object_get(entry, name_keys[i])));
    if (json_is_string(json_object_get(entry, "vhost")))
        buffer_printf(out, " in vhost '%.255s'",
                      json_string_value(json_object_get(entry, "vhost")));
}

/* Adds a sentence about the current entry. Always returns true, as the import goes on. */
__attribute__((format(printf, 3, 4))) static bool note(struct import *import, json_t *sentences,
                                                       const char *format, ...) {
    if (json_array_size(sentences) == MAX_SENTENCES)
        json_array_append_new(sentences, json_string("and more, which are not listed"));
    if (json_array_size(sentences) > MAX_SENTENCES)
        return true;
    struct buffer text = {0};
    describe_entry(&text, import);
    write_bytes(&text, BYTES(": "));
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    json_array_append_new(sentences, json_from_bytes(buffer_bytes(&text)));
    buffer_free(&text);
    return true;
}

static void put_origin(struct buffer *out, const struct import *import) {
    buffer_printf(out, "entry %u of '%s' (", import->at.index + 1,
                  sections[import->at.section].name);
    describe_entry(out, import);
    write_u8(out, ')');
    write_u8(out, '\0');
}

static const char *origin_of(const struct import *import, size_t command) {
    const char *origin = (const char *)import->origins.data;
    while (command-- > 0)
        origin += strlen(origin) + 1;
    return origin;
}

static bool count_command(struct import *import) {
    put_origin(&import->origins, import);
    import->command_count++;
    return true;
}

static void add_command(struct draft *draft, const struct catalog_command *command) {
    struct import *import = import_of(draft);
    if (command_replaces_something(draft->node->catalog, command))
        note(import, import->report.differing, "differed from the file, and was replaced");
    if (command->op == CATALOG_PUT_VHOST)
        json_object_setn_new(import->queue_types, (const char *)command->name.data,
                             command->name.len, json_from_bytes(command->default_queue_type));
    if (command->op == CATALOG_PUT_POLICY)
        policy_trial_add(import->policies, command);
    catalog_import_add(&import->commands, command);
    count_command(import);
}

static bool import_user(struct draft *draft) {
    struct import *import = import_of(draft);
    struct bytes name = json_bytes(json_object_get(draft->in.object, "name"));
    const struct user *present = catalog_find_user(draft->node->catalog, name);
    if (present != NULL && user_is_protected_from(present, draft->author))
        return note(import, import->report.skipped, "skipped, as the user is protected");
    return draft_user(draft);
}

static bool import_global_parameter(struct draft *draft) {
    struct bytes name = json_read_text(&draft->in, "name", "");
    /* RabbitMQ's own records of the cluster that wrote the file. */
    if (bytes_is(name, "internal_cluster_id") || bytes_is(name, "imported_definition_hash_value"))
        return true;
    return draft_global_parameter(draft);
}

static const char *missing_feature_of(const char *policy_key) {
    if (policy_key_is_mirroring(bytes_of(policy_key)))
        return "classic queues are not mirrored (declare quorum queues instead)";
    if (bytes_starts_with(bytes_of(policy_key), BYTES("federation-upstream")))
        return "there is no federation plugin";
    if (strcmp(policy_key, "shards-per-node") == 0 || strcmp(policy_key, "routing-key") == 0)
        return "there is no sharding plugin";
    return NULL;
}

/* Takes out the keys of features that Coney lacks. False if that leaves nothing. */
static bool prune_policy(struct import *import, json_t *definition) {
    size_t size = json_object_size(definition);
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(definition, next, key, value) {
        const char *missing = missing_feature_of(key);
        if (missing != NULL) {
            note(import, import->report.skipped, "'%s' was left out, as %s", key, missing);
            json_object_del(definition, key);
        }
    }
    if (size == 0 || json_object_size(definition) > 0)
        return true;
    return !note(import, import->report.skipped, "skipped, as nothing else was in it");
}

static bool import_policy(struct draft *draft) {
    return !prune_policy(import_of(draft), json_object_get(draft->in.object, "definition")) ||
           draft_policy(draft);
}

static bool import_parameter(struct draft *draft) {
    struct import *import = import_of(draft);
    struct bytes component = json_require_text(&draft->in, "component");
    if (draft->in.failed)
        return false;
    if (bytes_is(component, COMPONENT_LIMITS))
        return draft_parameter(draft);
    if (!bytes_is(component, COMPONENT_OPERATOR_POLICY))
        return note(import, import->report.skipped, "skipped, as there is no plugin for '%.*s'",
                    BYTES_ARG(component));
    const json_t *policy = json_object_get(draft->in.object, "value");
    return !prune_policy(import, json_object_get(policy, "definition")) || draft_parameter(draft);
}

static bool is_reserved(struct bytes name) {
    return bytes_starts_with(name, BYTES("amq."));
}

static bool keep_existing(struct import *import, bool differs) {
    return !differs ||
           note(import, import->report.differing, "differs from the file, and was kept as it is");
}

struct resource_key {
    uint8_t bytes[2 * NAME_MAX_BYTES + 2];
    size_t len;
};

static struct resource_key resource_key(enum resource_kind kind, struct bytes vhost,
                                        struct bytes name) {
    struct resource_key key = {.bytes = {(uint8_t)kind, (uint8_t)vhost.len},
                               .len = 2 + vhost.len + name.len};
    bytes_put(bytes_put(key.bytes + 2, vhost), name);
    return key;
}

static void note_declared(struct import *import, struct resource_key key) {
    json_object_setn_new_nocheck(import->declared, (const char *)key.bytes, key.len, json_null());
}

static bool import_exchange(struct draft *draft) {
    struct import *import = import_of(draft);
    struct bytes vhost_name = json_read_name(&draft->in, "vhost", NULL);
    struct exchange_declaration wanted =
        read_exchange_declaration(&draft->in, true, &import->scratch);
    if (draft->in.failed)
        return false;
    if (wanted.name.len == 0 || is_reserved(wanted.name)) /* every vhost has these */
        return true;
    const struct vhost *vhost = catalog_find_vhost(draft->node->catalog, vhost_name);
    const struct exchange *found = vhost != NULL ? vhost_find_exchange(vhost, wanted.name) : NULL;
    if (found != NULL)
        return keep_existing(import, !bytes_is(wanted.type, exchange_type_name(found->type)) ||
                                         wanted.durable != found->durable ||
                                         wanted.auto_delete != found->auto_delete ||
                                         wanted.internal != found->internal ||
                                         !table_equal(wanted.arguments, found->arguments));
    note_declared(import, resource_key(RESOURCE_EXCHANGE, vhost_name, wanted.name));
    return policy_trial_try(import->policies, vhost_name, TARGET_EXCHANGE, wanted.name,
                            &import->err) &&
           topology_import_exchange(draft->node->broker, &import->commands, vhost_name, &wanted,
                                    &import->err) &&
           count_command(import);
}

/* `arguments` holds the wanted ones. A file that names no type is content with any. */
static bool queue_differs(const struct queue_def *found, const struct queue_declaration *wanted,
                          struct buffer *arguments) {
    if (table_find(wanted->arguments, "x-queue-type").type == FIELD_ABSENT)
        table_put_text(arguments, "x-queue-type", queue_type_name(found->type));
    struct error ignored;
    return wanted->durable != found->durable || wanted->auto_delete != found->auto_delete ||
           !queue_arguments_equivalent(found, buffer_bytes(arguments), false, &ignored);
}

static const struct queue_def *find_queue(const struct draft *draft, struct bytes vhost_name,
                                          struct bytes name) {
    const struct vhost *vhost = catalog_find_vhost(draft->node->catalog, vhost_name);
    return vhost != NULL ? vhost_find_queue(vhost, name) : NULL;
}

static struct bytes default_queue_type(const struct import *import, struct bytes vhost_name) {
    const json_t *imported =
        json_object_getn(import->queue_types, (const char *)vhost_name.data, vhost_name.len);
    const struct vhost *vhost = catalog_find_vhost(import->draft.node->catalog, vhost_name);
    return imported != NULL || vhost == NULL ? json_bytes(imported) : vhost->default_queue_type;
}

static bool import_queue(struct draft *draft) {
    struct import *import = import_of(draft);
    struct bytes vhost = json_read_name(&draft->in, "vhost", NULL);
    struct queue_declaration wanted = read_queue_declaration(&draft->in, true, &import->scratch);
    if (draft->in.failed)
        return false;
    if (is_reserved(wanted.name))
        return note(import, import->report.skipped, "skipped, as the name is reserved");
    const struct queue_def *found = find_queue(draft, vhost, wanted.name);
    if (found != NULL)
        return keep_existing(import, queue_differs(found, &wanted, &import->scratch));
    const char *unmet = arguments_unmet_promise(wanted.arguments);
    if (unmet != NULL)
        note(import, import->report.skipped, "%s", unmet);
    note_declared(import, resource_key(RESOURCE_QUEUE, vhost, wanted.name));
    return policy_trial_try(import->policies, vhost, ~(unsigned)TARGET_EXCHANGE, wanted.name,
                            &import->err) &&
           topology_import_queue(draft->node->broker, &import->commands, vhost,
                                 default_queue_type(import, vhost), &wanted, &import->err) &&
           count_command(import);
}

static bool will_exist(const struct import *import, enum resource_kind kind,
                       struct bytes vhost_name, struct bytes name) {
    struct resource_key key = resource_key(kind, vhost_name, name);
    if (json_object_getn(import->declared, (const char *)key.bytes, key.len) != NULL)
        return true;
    if (kind == RESOURCE_QUEUE)
        return find_queue(&import->draft, vhost_name, name) != NULL;
    const struct vhost *vhost = catalog_find_vhost(import->draft.node->catalog, vhost_name);
    return exchange_is_standard(name) ||
           (vhost != NULL && vhost_find_exchange(vhost, name) != NULL);
}

/* RabbitMQ exports the bindings of exclusive queues, of internal exchanges and of its plugins'
 * exchanges, but not those themselves. In a file that a person wrote, the same thing is a mistake.
 */
static bool is_left_out(const struct import *import, enum resource_kind kind, struct bytes vhost,
                        struct bytes name) {
    bool has_vhost =
        catalog_find_vhost(import->draft.node->catalog, vhost) != NULL ||
        json_object_getn(import->queue_types, (const char *)vhost.data, vhost.len) != NULL;
    bool is_export = json_object_get(import->document, "rabbitmq_version") != NULL;
    return has_vhost && (is_export || is_reserved(name)) && !will_exist(import, kind, vhost, name);
}

/* Leaving these out makes importing the same file again, as each start may do, cheap. */
static bool is_bound(const struct draft *draft, const struct catalog_command *binding) {
    if (binding->name.len == 0)
        return bytes_equal(binding->key, binding->destination);
    const struct queue_def *queue =
        binding->to_exchange ? NULL : find_queue(draft, binding->vhost, binding->destination);
    const struct exchange *source =
        queue != NULL ? vhost_find_exchange(queue->vhost, binding->name) : NULL;
    return source != NULL &&
           exchange_find_binding(source, queue->id, binding->key, binding->arguments) != NULL;
}

static bool import_binding(struct draft *draft) {
    struct import *import = import_of(draft);
    struct catalog_command binding = {.op = CATALOG_BIND};
    binding.vhost = json_read_name(&draft->in, "vhost", NULL);
    binding.name = json_read_name(&draft->in, "source", NULL);
    binding.destination = json_read_name(&draft->in, "destination", NULL);
    binding.key = json_read_name(&draft->in, "routing_key", "");
    struct bytes type = json_require_text(&draft->in, "destination_type");
    binding.to_exchange = bytes_is(type, "exchange");
    if (!binding.to_exchange && !bytes_is(type, "queue"))
        json_refuse(&draft->in, "destination_type", "queue or exchange");
    json_read_table(&draft->in, "arguments", &import->scratch);
    binding.arguments = buffer_bytes(&import->scratch);
    if (draft->in.failed)
        return false;
    if (is_left_out(import, binding.to_exchange ? RESOURCE_EXCHANGE : RESOURCE_QUEUE, binding.vhost,
                    binding.destination))
        return note(import, import->report.skipped, "skipped, as there is no such %.*s",
                    BYTES_ARG(type));
    if (is_left_out(import, RESOURCE_EXCHANGE, binding.vhost, binding.name))
        return note(import, import->report.skipped, "skipped, as there is no exchange '%.*s'",
                    BYTES_ARG(binding.name));
    if (!is_bound(draft, &binding))
        add_command(draft, &binding);
    return true;
}

/* For a worker, as a large document takes a good part of a second to free. */
static void free_documents(void *ctx) {
    struct import *import = ctx;
    for (uint32_t section = 0; section < SECTION_COUNT; section++)
        import->is_large |= json_array_size(entries_of(import, section)) >= ENTRIES_WORTH_A_TRIM;
    json_decref(import->document);
    json_decref(import->declared);
    import->document = import->declared = NULL;
}

static void release_memory(void *ctx) {
    struct import *import = ctx;
    free_documents(import);
    buffer_free(&import->origins);
    if (import->is_large)
        process_trim_memory(import->draft.node->os);
}

static void report(struct request *req, void *ctx) {
    struct import *import = ctx;
    import->done(req, import->ctx, &import->report);
}

static void finish(struct import *import, const struct error *failure) {
    import->report.failure = failure;
    request_work(import->req, release_memory, report, import);
}

static void fail_at(struct import *import, const char *origin, struct error cause) {
    error_set(&import->err, REPLY_PLAIN, "nothing was imported: %s: %s", origin,
              error_detail(&cause));
    finish(import, &import->err);
}

static void applied(void *ctx, const struct catalog_result *result) {
    struct import *import = ctx;
    import->pending = NULL;
    import->err = result->error;
    if (!result->ok && result->failed_command < import->command_count)
        fail_at(import, origin_of(import, result->failed_command), result->error);
    else
        finish(import, result->ok ? NULL : &import->err);
}

static void submit(struct request *req, void *ctx) {
    struct import *import = ctx;
    struct catalog *catalog = request_node(req)->catalog;
    if (import->command_count == 0 && catalog->seeded)
        finish(import, NULL);
    else
        import->pending = catalog_import_submit(catalog, &import->commands, applied, import);
}

static bool import_entry(struct import *import, json_t *entry) {
    if (!json_is_object(entry))
        return error_set(&import->err, REPLY_PLAIN, "it must be an object");
    if (import->vhost != NULL)
        json_object_set(entry, "vhost", import->vhost);
    import->draft.in = (struct json_reader){.object = entry, .err = &import->err};
    import->scratch.len = 0;
    return sections[import->at.section].draft(&import->draft);
}

static void import_slice(struct request *req, void *ctx) {
    struct import *import = ctx;
    struct place *at = &import->at;
    for (size_t done = 0; at->section < SECTION_COUNT; *at = (struct place){at->section + 1, 0}) {
        json_t *entries = entries_of(import, at->section);
        if (entries != NULL && !json_is_array(entries) && !json_is_null(entries)) {
            error_set(&import->err, REPLY_PLAIN, "nothing was imported: '%s' must be an array",
                      sections[at->section].name);
            finish(import, &import->err);
            return;
        }
        for (; at->index < json_array_size(entries); at->index++) {
            if (done++ == ENTRIES_PER_SLICE) {
                request_later(req, import_slice, import);
                return;
            }
            if (!import_entry(import, json_array_get(entries, at->index))) {
                import->scratch.len = 0;
                put_origin(&import->scratch, import);
                fail_at(import, (const char *)import->scratch.data, import->err);
                return;
            }
        }
    }
    /* The document is several times the size of its commands, so it goes before they are applied.
     */
    request_work(req, free_documents, submit, import);
}

/* So that a misspelt section, or one that an import into a vhost leaves out, is not lost unseen. */
static void note_unread_sections(struct import *import) {
    const char *key;
    json_t *entries;
    json_object_foreach(import->document, key, entries) {
        bool is_read = json_array_size(entries) == 0;
        for (uint32_t section = 0; section < SECTION_COUNT; section++)
            is_read = is_read || entries == entries_of(import, section);
        if (!is_read && json_array_size(import->report.skipped) < MAX_SENTENCES)
            json_array_append_new(
                import->report.skipped,
                json_sprintf("section '%s': skipped, as %s has none such", key,
                             import->vhost != NULL ? "a vhost" : "a definitions file"));
    }
}

static void cancel_import(void *ctx) {
    struct import *import = ctx;
    catalog_cancel(&import->pending);
}

static void free_import(void *ctx) {
    struct import *import = ctx;
    free_documents(import);
    policy_trial_free(&import->policies);
    catalog_import_free(&import->commands);
    buffer_free(&import->origins);
    buffer_free(&import->scratch);
}

void import_definitions(struct request *req, json_t *document, struct bytes vhost,
                        void (*done)(struct request *req, void *ctx,
                                     const struct import_report *report),
                        void *ctx) {
    struct import *import = request_alloc(req, sizeof *import);
    *import = (struct import){
        .draft = {.node = request_node(req), .author = request_user(req), .emit = add_command},
        .req = req,
        .document = document,
        .vhost = vhost.len > 0 ? request_keep(req, json_from_bytes(vhost)) : NULL,
        .queue_types = request_keep(req, json_object()),
        .declared = json_object(),
        .policies = policy_trial_new(request_node(req)->catalog),
        .report = {.skipped = request_keep(req, json_array()),
                   .differing = request_keep(req, json_array())},
        .done = done,
        .ctx = ctx};
    request_on_close(req, cancel_import, import);
    request_on_end(req, free_import, import);
    note_unread_sections(import);
    import_slice(req, import);
}
