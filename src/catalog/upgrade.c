#include "catalog/upgrade.h"

#include "base/numbers.h"
#include "catalog/driver.h"

/* The newest level that every member spoke at its last start. */
static uint32_t common_level(struct catalog *catalog) {
    struct peer_info members[CLUSTER_NODES_MAX];
    uint64_t common = UINT32_MAX;
    for (size_t i = 0, count = peers_list(catalog->driver->peers, members); i < count; i++)
        common = min_u64(common, catalog_node_level(catalog, members[i].id));
    return (uint32_t)common;
}

/* A node that is down, or whose start is not recorded yet, may be about to downgrade. */
static bool check_members(struct catalog *catalog, uint32_t level, struct error *err) {
    struct peer_info members[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(catalog->driver->peers, members); i < count; i++) {
        const struct peer_info *member = &members[i];
        uint32_t spoken = catalog_node_level(catalog, member->id);
        if (!member->is_up || member->incarnation != catalog_node_incarnation(catalog, member->id))
            return error_set(err, REPLY_PRECONDITION_FAILED, "node %s is %s", member->name,
                             member->is_up ? "still starting" : "down: start it, or forget it");
        if (spoken < level)
            return error_set(err, REPLY_PRECONDITION_FAILED,
                             "node %s speaks only up to level %u: upgrade it, or remove its "
                             "cluster.max_level",
                             member->name, spoken);
    }
    return level_check_nodes(catalog, level, err);
}

struct upgrade upgrade_assess(struct catalog *catalog) {
    struct upgrade upgrade = {.level = catalog_level(catalog)};
    upgrade.target = (uint32_t)max_u64(common_level(catalog), upgrade.level);
    if (upgrade.target == upgrade.level && upgrade.level < CLUSTER_LEVEL_NEWEST)
        upgrade.target++;
    upgrade.is_possible =
        upgrade.target > upgrade.level && check_members(catalog, upgrade.target, &upgrade.obstacle);
    return upgrade;
}

struct catalog_request *upgrade_raise(struct catalog *catalog, uint32_t target, catalog_done *done,
                                      void *context) {
    return catalog_submit(
        catalog, &(struct catalog_command){CATALOG_RAISE_LEVEL, .raise_level = {.level = target}},
        done, context);
}

static void on_first_level(void *context, const struct catalog_result *result) {
    struct catalog_driver *driver = context;
    (void)result; /* after a failure the next change of the log or of the peers tries again */
    driver->is_taking_level = false;
}

void upgrade_take_first_level(struct catalog_driver *driver) {
    struct catalog *catalog = driver->catalog;
    if (catalog->level != 0 || !driver->is_ready || driver->is_taking_level ||
        driver->options.level_raised == NULL)
        return;
    struct peer_info members[CLUSTER_NODES_MAX];
    struct error unused;
    uint32_t level = (uint32_t)max_u64(common_level(catalog), CLUSTER_LEVEL_OLDEST);
    if (peers_list(driver->peers, members) < peers_seed_count(driver->peers) ||
        !check_members(catalog, level, &unused))
        return;
    driver->is_taking_level = true;
    catalog_submit(catalog,
                   &(struct catalog_command){
                       CATALOG_RAISE_LEVEL, .raise_level = {.level = level, .only_if_unset = true}},
                   on_first_level, driver);
}
