/* The part of a whole broker's definitions that a migration wants. */
#include "admin/migration/migration.h"

static bool has_key(const json_t *set, struct bytes key) {
    return json_object_getn(set, (const char *)key.data, key.len) != NULL;
}

static void add_key(json_t *set, struct bytes key) {
    json_object_setn_nocheck(set, (const char *)key.data, key.len, json_null());
}

/* The version marks it as an export, whose bindings of what it leaves out are skipped. */
static json_t *empty_export(const json_t *all) {
    return json_pack("{sO* sO*}", "rabbitmq_version", json_object_get(all, "rabbitmq_version"),
                     "product_name", json_object_get(all, "product_name"));
}

static void copy_entries(json_t *out, const json_t *all, const char *section, const char *member,
                         const json_t *wanted) {
    json_t *kept = json_array(), *entry;
    size_t index;
    json_array_foreach(json_object_get(all, section), index, entry) {
        if (has_key(wanted, row_text(entry, member)))
            json_array_append(kept, entry);
    }
    json_object_set_new(out, section, kept);
}

json_t *definitions_of_vhost(const json_t *all, struct bytes vhost) {
    static const char *const sections[] = {"permissions", "topic_permissions", "parameters",
                                           "policies",    "exchanges",         "queues",
                                           "bindings"};
    json_t *out = empty_export(all), *vhosts = json_object(), *users = json_object(), *entry;
    size_t index;
    add_key(vhosts, vhost);
    copy_entries(out, all, "vhosts", "name", vhosts);
    for (size_t i = 0; i < ARRAY_LEN(sections); i++)
        copy_entries(out, all, sections[i], "vhost", vhosts);
    for (size_t i = 0; i < 2; i++) {
        json_array_foreach(json_object_get(out, sections[i]), index, entry) {
            add_key(users, row_text(entry, "user"));
        }
    }
    copy_entries(out, all, "users", "name", users);
    json_decref(users);
    json_decref(vhosts);
    return out;
}

static json_t *names_in(const json_t *by_vhost, const json_t *entry) {
    struct bytes vhost = row_text(entry, "vhost");
    return json_object_getn(by_vhost, (const char *)vhost.data, vhost.len);
}

static json_t *named_entries(const json_t *all, const char *section, const json_t *by_vhost) {
    json_t *kept = json_array(), *entry;
    size_t index;
    json_array_foreach(json_object_get(all, section), index, entry) {
        if (has_key(names_in(by_vhost, entry), row_text(entry, "name")))
            json_array_append(kept, entry);
    }
    return kept;
}

void names_add(json_t *by_vhost, struct bytes vhost, struct bytes name) {
    if (!has_key(by_vhost, vhost))
        json_object_setn_new_nocheck(by_vhost, (const char *)vhost.data, vhost.len, json_object());
    add_key(json_object_getn(by_vhost, (const char *)vhost.data, vhost.len), name);
}

json_t *definitions_of_queues(const json_t *all, const json_t *queues) {
    json_t *out = empty_export(all), *bindings = json_array(), *sources = json_object(), *entry;
    size_t index;
    json_array_foreach(json_object_get(all, "bindings"), index, entry) {
        if (!bytes_is(row_text(entry, "destination_type"), "queue") ||
            !has_key(names_in(queues, entry), row_text(entry, "destination")))
            continue;
        json_array_append(bindings, entry);
        names_add(sources, row_text(entry, "vhost"), row_text(entry, "source"));
    }
    json_object_set_new(out, "queues", named_entries(all, "queues", queues));
    json_object_set_new(out, "exchanges", named_entries(all, "exchanges", sources));
    json_object_set_new(out, "bindings", bindings);
    json_decref(sources);
    json_decref(definitions_drop_unknown_exchanges(out));
    return out;
}

json_t *definitions_drop_unknown_exchanges(json_t *definitions) {
    json_t *kept = json_array(), *dropped = json_array(), *entry;
    enum exchange_type type;
    size_t index;
    json_array_foreach(json_object_get(definitions, "exchanges"), index, entry) {
        json_array_append(exchange_type_parse(row_text(entry, "type"), &type) ? kept : dropped,
                          entry);
    }
    json_object_set_new(definitions, "exchanges", kept);
    return dropped;
}
