/* The cluster's level. Each start of a node records the newest level that it speaks, so the log
 * orders a rise of the level and a node's downgrade: whichever comes second is refused. */
#include "catalog/state.h"

#include "base/numbers.h"

uint32_t catalog_level(const struct catalog *catalog) {
    return (uint32_t)max_u64(catalog->level, CLUSTER_LEVEL_OLDEST);
}

uint32_t catalog_node_level(struct catalog *catalog, uint32_t node) {
    return state_origin(catalog, node)->newest_level;
}

bool level_check_nodes(struct catalog *catalog, uint32_t level, struct error *err) {
    catalog_for_each (struct catalog_node, node, &catalog->nodes)
        if (catalog_node_level(catalog, node->id) < level)
            return error_set(err, REPLY_PRECONDITION_FAILED, "node %.*s does not speak level %u",
                             BYTES_ARG(node->name), level);
    return true;
}

bool apply_raise_level(struct change *change) {
    struct catalog *catalog = change->catalog;
    const struct command_raise_level *command = &change->command->raise_level;
    if (command->level <= catalog->level || (command->only_if_unset && catalog->level != 0))
        return true;
    if (!level_check_nodes(catalog, command->level, change->err))
        return false;
    catalog->level = command->level;
    change->result->created = true;
    return true;
}
