/* alarms.h: the memory and disk alarms. A node raises one when its resident memory passes the
 * watermark or its free disk falls below the limit, and tells its peers. While any running node has
 * one, every node stops reading from publishers, and consumers go on draining. */
#pragma once

#include "base/list.h"

#include <stdint.h>

struct alarms;
struct os;
struct peers;
struct store;

enum alarm { ALARM_MEMORY = 1 << 0, ALARM_DISK = 1 << 1 }; /* an `unsigned` holds a set of them */

/* A number of bytes, or a multiple of the memory that the process may use. */
struct threshold {
    bool is_relative;
    double fraction;
    uint64_t bytes;
};

struct alarm_options {
    struct threshold memory_watermark, disk_free_limit;
    uint64_t total_memory_bytes; /* 0 asks the machine, which knows of cgroups */
};

/* Watches the disk that holds `data_dir`, which is copied. A full store raises the disk alarm too.
 */
struct alarms *alarms_new(struct os *os, struct peers *peers, struct store *store,
                          const char *data_dir, const struct alarm_options *options);
void alarms_free(struct alarms **alarms);

/* The alarms of all running nodes. Cheap enough to ask for each publish. */
unsigned alarms_in_cluster(const struct alarms *alarms);
/* Those of one member, by its id in cluster/peers/peers.h. None while it is down. */
unsigned alarms_on_node(const struct alarms *alarms, uint32_t node);

/* The free disk space that a peer last reported. UINT64_MAX if it is down, or is this node. */
uint64_t alarms_spare_bytes_on_node(const struct alarms *alarms, uint32_t node);

/* For connection.blocked: "low on memory", "low on disk" or "low on disk & memory". */
const char *alarms_reason(unsigned set);

/* `changed` is called, from a task, whenever alarms_in_cluster has changed. Set it in a zeroed
 * watcher; list_remove(&watcher->in_alarms) ends the watch. */
struct alarm_watcher {
    void (*changed)(struct alarm_watcher *watcher);
    struct list_node in_alarms;
};
void alarms_watch(struct alarms *alarms, struct alarm_watcher *watcher);

/* Counts message bytes taken from publishers. Memory and disk are measured every second, and also
 * after enough bytes to come near a limit, so that a fast publisher cannot overshoot. */
void alarms_count_published(struct alarms *alarms, uint64_t bytes);

/* As alarms_count_published, for memory that will be allocated later in this turn. It counts as
 * used until then. */
void alarms_expect(struct alarms *alarms, uint64_t bytes);

/* True once so much is expected that further publishes should wait for the next turn. Cheap. */
bool alarms_turn_is_spent(const struct alarms *alarms);

/* The resident size above which this node raises its memory alarm. Cheap. */
uint64_t alarms_memory_limit_bytes(const struct alarms *alarms);

/* This node's figures, measured now. Free space that is ample may be a second old. */
struct alarm_status {
    unsigned raised;
    struct alarm_options options;
    uint64_t memory_used_bytes, memory_limit_bytes, memory_total_bytes;
    uint64_t disk_free_bytes, disk_limit_bytes;
};
struct alarm_status alarms_status(struct alarms *alarms);

/* Both settings last until this node restarts. The alarm is raised or cleared before they
 * return. */
void alarms_set_memory_watermark(struct alarms *alarms, struct threshold watermark);
void alarms_set_disk_free_limit(struct alarms *alarms, struct threshold limit);
