/* A node that keeps its identity but loses its store, or has it restored from a backup, has lost
 * votes and acknowledged entries. It does not even know which logs it had, so an empty replica
 * looks like a new one. Every replica that it opens at start-up therefore counts as damaged, until
 * all have been repaired. */
#include "cluster/raft/group_private.h"

#include "cluster/peers/peers_private.h"
#include "os/os.h"

static void set_amnesia(struct peers *peers, bool has_amnesia) {
    peers->identity.has_amnesia = has_amnesia;
    peers_save(peers);
}

void amnesia_detect(struct groups *groups, const struct disk_log *catalog) {
    struct peers *peers = groups->peers;
    bool lost_catalog = group_origin(catalog).owner == 0;
    if (!peers->identity.has_catalog || !(lost_catalog || disk_log_has_forgotten(catalog)))
        return;
    if (peers->identity.roster.node_count > 1) {
        logger_write(&groups->loop->logger, LEVEL_WARNING,
                     "%s has this node's identity, but has lost logs; repairing every replica",
                     peers->data_dir);
        set_amnesia(peers, true);
    } else if (lost_catalog && disk_log_last(catalog) == 0 &&
               store_stats(groups->store).files > 0) {
        /* A new catalog would know none of the queues, and their files would be deleted. */
        logger_write(&groups->loop->logger, LEVEL_ERROR,
                     "%s has files of queues, but has lost its catalog: restore the directory from "
                     "a backup, or empty it",
                     peers->data_dir);
        os_halt(groups->os);
    }
}

void amnesia_begin(struct groups *groups) {
    set_amnesia(groups->peers, true);
    struct group *group;
    for (size_t at = 0; (group = id_map_next(&groups->by_id, &at)) != NULL;)
        repair_distrust(group);
}

bool amnesia_taints_new_replicas(const struct groups *groups) {
    return groups->peers->identity.has_amnesia && !groups->are_all_open;
}

void amnesia_review(struct groups *groups) {
    if (!groups->peers->identity.has_amnesia || !groups->are_all_open)
        return;
    const struct group *group;
    for (size_t at = 0; (group = id_map_next(&groups->by_id, &at)) != NULL;) {
        if (group->health != HEALTH_SOUND)
            return;
    }
    set_amnesia(groups->peers, false);
}

void groups_note_all_open(struct groups *groups) {
    groups->are_all_open = true;
    amnesia_review(groups);
}
