/* findings.h: what the doctor has found so far, with a bound on each kind. */
#pragma once

#include "admin/json.h"
#include "catalog/entities.h"

/* Gravest first, which is the order that they are listed in. */
enum finding_kind {
    FINDING_MAJORITY_LOST,
    FINDING_NODE_DOWN,
    FINDING_LINK_CUT,
    FINDING_QUEUE_UNAVAILABLE,
    FINDING_NODE_WITHOUT_DATA,
    FINDING_OTHER_CLUSTER,
    FINDING_ALARM,
    FINDING_REPLICA_DAMAGED,
    FINDING_REPLICA_DIVERGED,
    FINDING_PUBLISHES_STALLED,
    FINDING_DEAD_LETTERS_LOST,
    FINDING_LINK_STUCK,
    FINDING_UNUSABLE_PATTERN,
    FINDING_BACK_END_FAILING,
    FINDING_QUEUE_DISCARDING,
    FINDING_QUEUE_REFUSING,
    FINDING_DEDUPLICATION_FULL,
    FINDING_ORDERING_FULL,
    FINDING_KEY_BLOCKED,
    FINDING_UNROUTABLE,
    FINDING_DEAD_LETTERS_WAITING,
    FINDING_NO_CONSUMER,
    FINDING_QUEUE_GROWING,
    FINDING_PREFETCH_LIMITED,
    FINDING_REQUEUE_LOOP,
    FINDING_OLD_UNACKED,
    FINDING_MISSPELT_ARGUMENT,
    FINDING_INEFFECTIVE_SETTING,
    FINDING_POLICY_DISPLACED,
    FINDING_POLICY_SKIPS_QUEUE,
    FINDING_REPLICA_LAGGING,
    FINDING_TOO_FEW_REPLICAS,
    FINDING_ZONE_CRITICAL,
    FINDING_TWO_NODE_CLUSTER,
    FINDING_UPGRADE_UNFINISHED,
    FINDING_CLOCK_SKEW,
    FINDING_DEFAULT_PASSWORD,
    FINDING_IDLE_TOPIC_PERMISSION,
    FINDING_QUEUE_PAUSED,
    FINDING_KIND_COUNT,
};

const char *finding_name(enum finding_kind kind);
const char *finding_severity(enum finding_kind kind);
bool finding_is_muted(enum finding_kind kind, const struct queue_def *queue); /* by its policy */
struct bytes finding_unknown_mute(const struct queue_def *queue); /* a word there that is no kind */

struct findings {
    uint64_t only_queue; /* unless 0, the id of the one queue whose findings are kept */
    json_t *rows[FINDING_KIND_COUNT];
    uint64_t omitted[FINDING_KIND_COUNT];
    json_t *exclusively_consumed; /* an object with the ids of the queues that are */
};

/* They last as long as the request. */
struct request;
struct findings *findings_new(struct request *req);
bool findings_cover(const struct findings *findings, const struct queue_def *queue);

/* Adds a finding, about `queue` unless that is NULL. Returns it, borrowed, for further members.
 * If it is muted or beyond the kind's limit it returns NULL, which the json_set functions ignore.
 */
__attribute__((format(printf, 4, 5))) json_t *finding_add(struct findings *findings,
                                                          enum finding_kind kind,
                                                          const struct queue_def *queue,
                                                          const char *format, ...);

json_t *findings_json(const struct findings *findings); /* {"findings": [], "omitted": {}} */
void findings_merge(struct findings *findings, const json_t *other); /* from findings_json */

/* doctor_details.c: fits the remedies, names the clients and messages behind findings, and replies.
 */
void findings_reply_in_detail(struct request *req, const struct findings *findings);

/* remedies.c */
struct queue_settings;
void finding_fit_remedy(json_t *finding, enum finding_kind kind, const struct queue_def *queue,
                        const struct queue_settings *settings, bool has_exclusive_consumer);

/* doctor_members.c: nodes that wait to be members, and queues that are short of replicas. */
struct admin_options;
void examine_members(struct findings *findings, struct request *req);

/* doctor_definitions.c: what the catalog alone shows of a queue. `displaced` is an object in which
 * the calls for one request remember the policies that they have reported. */
void examine_definition(struct findings *findings, const struct admin_options *node,
                        const struct queue_def *queue, json_t *displaced);

/* doctor_access.c. `vhosts` is a list of names. Patterns are compiled by each node for itself, and
 * of permissions only those of `only_user` are looked at, unless that is NULL. */
void examine_topic_permissions(struct findings *findings, const struct admin_options *node,
                               const json_t *vhosts);
void examine_back_ends(struct findings *findings, const struct admin_options *node);
void examine_patterns(struct findings *findings, const struct admin_options *node,
                      const json_t *vhosts, const json_t *only_user);
