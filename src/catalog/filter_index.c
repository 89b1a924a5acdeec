#include "catalog/filter_index.h"

#include "base/topic.h"
#include "catalog/state.h"
#include "codec/amqp091/table.h"

static struct filter_level *find_child(const struct filter_level *level, struct bytes name) {
    return level->children == NULL ? NULL : (void *)name_map_find(level->children, name);
}

static struct filter_level **wildcard_child(struct filter_level *level, struct bytes name) {
    return topic_level_is(name, '+')   ? &level->one_level
           : topic_level_is(name, '#') ? &level->any_levels
                                       : NULL;
}

static struct filter_level *descend(struct filter_level *level, struct bytes name,
                                    const struct hash_key *key) {
    struct filter_level *child = find_child(level, name);
    struct filter_level **wildcard = wildcard_child(level, name);
    if (wildcard != NULL)
        child = *wildcard;
    if (child != NULL)
        return child;
    if (wildcard != NULL) {
        child = *wildcard = memory_zalloc(sizeof *child);
    } else {
        if (level->children == NULL) {
            level->children = memory_zalloc(sizeof *level->children);
            level->children->key = key;
        }
        child = named_new(level->children, sizeof *child, name);
    }
    child->parent = level;
    return child;
}

void filter_index_add(struct exchange *exchange, struct bytes filter, struct filter_entry *entry) {
    if (exchange->filters == NULL)
        exchange->filters = memory_zalloc(sizeof *exchange->filters);
    struct filter_level *level = exchange->filters;
    struct bytes name;
    for (struct topic_levels levels = topic_levels_of(filter); topic_levels_next(&levels, &name);)
        level = descend(level, name, exchange->bindings.key);
    entry->level = level;
    list_push_back(&level->entries, &entry->in_level);
}

static bool is_unused(const struct filter_level *level) {
    return list_is_empty(&level->entries) && level->children == NULL && level->one_level == NULL &&
           level->any_levels == NULL;
}

static void detach(struct filter_level *level, struct filter_level *parent) {
    if (parent->one_level == level) {
        parent->one_level = NULL;
    } else if (parent->any_levels == level) {
        parent->any_levels = NULL;
    } else {
        name_map_remove(parent->children, &level->named);
        if (parent->children->count == 0) {
            free(parent->children);
            parent->children = NULL;
        }
    }
}

void filter_index_remove(struct exchange *exchange, struct filter_entry *entry) {
    list_remove(&entry->in_level);
    for (struct filter_level *level = entry->level, *parent; level != NULL && is_unused(level);
         level = parent) {
        parent = level->parent;
        if (parent != NULL)
            detach(level, parent);
        else
            exchange->filters = NULL;
        free(level);
    }
    entry->level = NULL;
}

/* Topic permissions see only the key, so a filter that differs from it must not count. */
struct bytes binding_filter(const struct binding *binding) {
    struct bytes filter;
    bool counts = binding->source->routes_as == EXCHANGE_TOPIC &&
                  field_get_string(table_find(binding->arguments, FILTER_ARGUMENT), &filter) &&
                  topic_filter_is_valid(filter) && topic_has_key(filter, binding->key);
    return counts ? filter : (struct bytes){0};
}

bool filter_index_add_binding(struct binding *binding) {
    struct bytes filter = binding_filter(binding);
    if (filter.len == 0)
        return false;
    binding->filter = memory_zalloc(sizeof *binding->filter);
    binding->filter->binding = binding;
    filter_index_add(binding->source, filter, binding->filter);
    return true;
}

void filter_index_remove_binding(struct binding *binding) {
    if (binding->filter != NULL)
        filter_index_remove(binding->source, binding->filter);
    free(binding->filter);
}

struct search {
    void (*reached)(void *context, struct filter_level *level);
    void *context;
};

/* It goes no deeper than the longest filter. */
static void search_from(const struct search *search, struct filter_level *level,
                        struct topic_levels rest, bool takes_wildcards) {
    for (struct bytes name; level != NULL; takes_wildcards = true) {
        if (level->any_levels != NULL && takes_wildcards)
            search->reached(search->context, level->any_levels);
        if (!topic_levels_next(&rest, &name)) {
            search->reached(search->context, level);
            return;
        }
        if (level->one_level != NULL && takes_wildcards)
            search_from(search, level->one_level, rest, true);
        level = find_child(level, name);
    }
}

void filter_index_match(struct filter_level *root, struct bytes topic,
                        void (*reached)(void *context, struct filter_level *level), void *context) {
    search_from(&(struct search){reached, context}, root, topic_levels_of(topic),
                !topic_is_reserved(topic));
}
