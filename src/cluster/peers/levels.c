#include "cluster/peers/levels.h"

#include "cluster/peers/peers_private.h"

struct level_range levels_spoken(const struct peers *peers) {
    return (struct level_range){CLUSTER_LEVEL_OLDEST, peers->newest_level != 0
                                                          ? peers->newest_level
                                                          : CLUSTER_LEVEL_NEWEST};
}

/* 0 stands for a level that is not known yet. */
static bool includes(struct level_range range, uint32_t level) {
    return level == 0 || (range.oldest <= level && level <= range.newest);
}

bool peers_speak_up_to(struct peers *peers, uint32_t newest_level, struct error *err) {
    peers->newest_level = newest_level;
    return includes(levels_spoken(peers), peers->identity.level) ||
           level_refuse(peers->identity.level, newest_level, err);
}

void peers_note_level(struct peers *peers, uint32_t level) {
    if (level <= peers->identity.level)
        return;
    peers->identity.level = level;
    peers_save(peers);
    logger_write(&peers->loop->logger, LEVEL_INFO, "the cluster is at level %u", level);
}

bool levels_check(const struct peers *peers, struct level_range theirs, uint32_t level,
                  struct error *err) {
    struct level_range ours = levels_spoken(peers);
    if (!includes(ours, level))
        return level_refuse(level, ours.newest, err);
    if (!includes(theirs, level))
        return error_set(err, REPLY_PLAIN,
                         "the cluster is at level %u, and that node speaks levels %u to %u", level,
                         theirs.oldest, theirs.newest);
    return (theirs.oldest <= ours.newest && ours.oldest <= theirs.newest) ||
           error_set(err, REPLY_PLAIN,
                     "it speaks levels %u to %u, and this node %u to %u: upgrade one release at a "
                     "time",
                     theirs.oldest, theirs.newest, ours.oldest, ours.newest);
}
