/* import.c: turns a definitions document into one all-or-nothing change of the catalog. */
#include "admin/definitions/import.h"

#include "admin/api/views.h"
#include "base/memory.h"
#include "os/process.h"

#include <stdarg.h>
#include <stdlib.h>

enum { ENTRIES_PER_SLICE = 200, MAX_SENTENCES = 1000, ENTRIES_WORTH_A_TRIM = 5000 };

/* In the order in which they depend on each other. */
static const struct section {
    const char *name, *noun;
    drafter *draft;
    bool is_in_vhost;
} sections[] = {
    {"users", "user", import_user, false},
    {"vhosts", "vhost", import_vhost, false},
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

static json_t *entries_of(const struct import *import, uint32_t section) {
    if (import->vhost != NULL && !sections[section].is_in_vhost)
        return sections[section].draft == import_vhost ? import->own_entry : NULL;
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

bool import_note(struct import *import, json_t *sentences, const char *format, ...) {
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

bool import_count_command(struct import *import) {
    put_origin(&import->origins, import);
    import->command_count++;
    return true;
}

/* Limits on queues are set last: an export may hold more queues than its limit allows. */
static void postpone_queue_limit(struct import *import, struct catalog_command limit) {
    json_array_append_new(import->queue_limits, json_pack("[oIb]", json_from_bytes(limit.vhost),
                                                          (json_int_t)limit.set_limit.value,
                                                          limit.set_limit.keeps_negative));
    limit.set_limit.value = UNLIMITED;
    catalog_import_add(&import->commands, &limit);
    import_count_command(import);
}

static void add_last_commands(struct import *import) {
    for (size_t i = 0; i < json_array_size(import->queue_limits); i++) {
        const json_t *limit = json_array_get(import->queue_limits, i);
        catalog_import_add(
            &import->commands,
            &(struct catalog_command){
                CATALOG_SET_VHOST_LIMIT, .vhost = json_bytes(json_array_get(limit, 0)),
                .set_limit = {.which = VHOST_MAX_QUEUES,
                              .value = json_integer_value(json_array_get(limit, 1)),
                              .keeps_negative = json_is_true(json_array_get(limit, 2))}});
    }
    struct bytes digest = import->options.digest;
    if (digest.len > 0 && !bytes_equal(digest, import->draft.node->catalog->loaded_digest))
        catalog_import_add(&import->commands,
                           &(struct catalog_command){CATALOG_SET_LOADED_DIGEST,
                                                     .set_loaded_digest = {.digest = digest}});
}

static void add_command(struct draft *draft, const struct catalog_command *command) {
    struct import *import = import_of(draft);
    struct buffer difference = {0};
    describe_difference(&difference, draft->node, command);
    if (difference.len > 0)
        import_note(import, import->report.differing, "%.*s", BYTES_ARG(buffer_bytes(&difference)));
    buffer_free(&difference);
    if (command->op == CATALOG_SET_VHOST_LIMIT && command->set_limit.which == VHOST_MAX_QUEUES) {
        postpone_queue_limit(import, *command);
        return;
    }
    if (command->op == CATALOG_SET_TOPIC_PERMISSIONS)
        json_array_append_new(import->topic_permissions,
                              json_pack("[ooo]", json_from_bytes(command->vhost),
                                        json_from_bytes(command->permissions.user),
                                        json_from_bytes(command->permissions.exchange)));
    if (command->op == CATALOG_PUT_POLICY && command->policy.targets == 0)
        import_note(import, import->report.skipped,
                    "kept, but it applies to nothing, as nothing supports all its keys");
    if (command->op == CATALOG_PUT_VHOST)
        json_object_setn_new(import->queue_types, (const char *)command->put_vhost.name.data,
                             command->put_vhost.name.len,
                             json_from_bytes(command->put_vhost.default_queue_type));
    if (command->op == CATALOG_PUT_POLICY)
        policy_trial_add(import->policies, command);
    catalog_import_add(&import->commands, command);
    import_count_command(import);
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
    import->options.done(req, import->options.ctx, &import->report);
}

static void finish(struct import *import, const struct error *failure) {
    import->report.failure = failure;
    request_work(import->req, release_memory, report, import);
}

static void refuse(struct import *import, struct error cause) {
    error_set(&import->err, REPLY_PLAIN, "nothing was imported: %s", error_detail(&cause));
    finish(import, &import->err);
}

/* Runs after the import, when every exchange exists. */
static void note_idle_topic_permissions(struct import *import) {
    json_t *sentences = import->report.skipped;
    for (size_t i = 0; i < json_array_size(import->topic_permissions) &&
                       json_array_size(sentences) < MAX_SENTENCES;
         i++) {
        const json_t *names = json_array_get(import->topic_permissions, i);
        json_t *warning = topic_permission_warning(
            import->draft.node->catalog, json_bytes(json_array_get(names, 0)),
            json_bytes(json_array_get(names, 1)), json_bytes(json_array_get(names, 2)));
        if (warning != NULL)
            json_array_append_new(sentences, warning);
    }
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
    note_idle_topic_permissions(import);
    if (!result->ok && result->failed_command < import->command_count)
        fail_at(import, origin_of(import, result->failed_command), result->error);
    else if (!result->ok && result->error.code == REPLY_PRECONDITION_FAILED)
        refuse(import, result->error);
    else
        finish(import, result->ok ? NULL : &import->err);
}

static void submit(struct request *req, void *ctx) {
    struct import *import = ctx;
    struct catalog *catalog = request_node(req)->catalog;
    add_last_commands(import);
    import->commands.actor = request_actor(req);
    const struct catalog_import *commands = &import->commands;
    bool rehearses = import->options.only_rehearses;
    if (rehearses && commands->is_refused && commands->valid_count < import->command_count)
        fail_at(import, origin_of(import, commands->valid_count), commands->refusal);
    else if (rehearses || (commands->valid_count == 0 && !commands->is_refused && catalog->seeded))
        finish(import, NULL);
    else
        import->pending = catalog_import_submit(catalog, &import->commands, applied, import);
}

static bool import_entry(struct import *import, json_t *entry) {
    if (!json_is_object(entry))
        return error_set(&import->err, REPLY_PLAIN, "it must be an object");
    if (import->vhost != NULL && sections[import->at.section].is_in_vhost)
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
    /* The document is several times the size of its commands, so free it before they are
     * applied. */
    request_work(req, free_documents, submit, import);
}

static bool has_a_section(const json_t *document) {
    for (size_t i = 0; i < SECTION_COUNT; i++)
        if (json_is_array(json_object_get(document, sections[i].name)))
            return true;
    return false;
}

bool definitions_check(const json_t *document, struct error *err) {
    for (size_t i = 0; i < SECTION_COUNT; i++) {
        const json_t *entries = json_object_get(document, sections[i].name);
        if (entries != NULL && !json_is_array(entries) && !json_is_null(entries))
            return error_set(err, REPLY_PLAIN, "'%s' must be an array", sections[i].name);
    }
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)document, key, value) {
        if (has_a_section(value))
            return error_set(err, REPLY_PLAIN,
                             "this is no definitions file, but its member '%.80s' looks like one",
                             key);
    }
    return has_a_section(document) || error_set(err, REPLY_PLAIN,
                                                "this is no definitions file: it has no section "
                                                "such as 'users', 'vhosts' or 'queues'");
}

/* The export of one vhost goes back into that vhost, unless another is named. */
static bool choose_vhost(struct import *import) {
    json_t *document = import->document;
    struct bytes format = json_bytes(json_object_get(document, "rabbitmq_definition_format"));
    if (import->options.vhost.len > 0)
        import->vhost = request_keep(import->req, json_from_bytes(import->options.vhost));
    if (import->vhost != NULL && json_array_size(json_object_get(document, "vhosts")) > 1)
        return error_set(&import->err, REPLY_PLAIN,
                         "the file holds several vhosts, which cannot all go into one");
    if (!bytes_is(format, "single_virtual_host"))
        return true;
    if (import->vhost == NULL)
        import->vhost =
            request_keep(import->req, json_copy(json_object_get(document, "original_vhost_name")));
    import->own_entry =
        request_keep(import->req, json_pack("[{sO* sO* sO* sO*}]", "name", import->vhost,
                                            "metadata", json_object_get(document, "metadata"),
                                            "tracing", json_object_get(document, "tracing"),
                                            "limits", json_object_get(document, "limits")));
    json_object_del(document, "limits");
    return true;
}

/* Reports sections that were not read: misspelt ones, and those that an import into one vhost
 * ignores. */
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

void import_definitions(struct request *req, json_t *document, struct import_options options) {
    struct import *import = request_alloc(req, sizeof *import);
    *import = (struct import){
        .draft = {.node = request_node(req),
                  .req = req,
                  .author = request_user(req),
                  .is_import = true,
                  .lists_permissions = json_is_array(json_object_get(document, "permissions")),
                  .emit = add_command},
        .req = req,
        .document = document,
        .commands.keeps_administrator = request_user(req).len > 0,
        .queue_limits = request_keep(req, json_array()),
        .topic_permissions = request_keep(req, json_array()),
        .queue_types = request_keep(req, json_object()),
        .declared = json_object(),
        .policies = policy_trial_new(request_node(req)->catalog),
        .report = {.skipped = request_keep(req, json_array()),
                   .differing = request_keep(req, json_array())},
        .options = options};
    request_on_close(req, cancel_import, import);
    request_on_end(req, free_import, import);
    if (!definitions_check(document, &import->err) || !choose_vhost(import)) {
        refuse(import, import->err);
        return;
    }
    note_unread_sections(import);
    import_slice(req, import);
}
