/* migration.h: the move from another broker that `coneyctl migrate` starts. All its state is in
 * hidden parameters of the virtual hosts, so it outlasts any node:
 *     a record   in each vhost that is being moved, with the old broker's addresses
 *     a link     for each queue that is being moved now, which bridge/ runs
 *     a tally    for each queue that has had a link, with how far that came
 * A job makes and removes the links. */
#pragma once

#include "admin/json.h"
#include "admin/migration/old_broker.h"
#include "catalog/catalog.h"

/* Each link is a connection to the old broker. Those of streams are not counted. */
enum { MIGRATION_MOST_LINKS = 100 };

static inline struct bytes row_text(const json_t *row, const char *member) {
    return json_bytes(json_object_get(row, member));
}

static inline bool row_flag(const json_t *row, const char *member) {
    return json_is_true(json_object_get(row, member));
}

/* records.c */
const struct vhost_parameter *migration_record(const struct vhost *vhost); /* of NULL too */
const struct vhost_parameter *migration_first_record(const struct catalog *catalog);
uint64_t migration_started_at_ms(const struct vhost_parameter *record);
/* For the audit trail: the user who last ran the command, or the broker if `record` is NULL. */
const struct actor *migration_actor(struct request *req, const struct vhost_parameter *record);
struct old_broker *migration_old_broker(struct request *req, const struct vhost_parameter *record);
bool migration_link_is_current(const struct vhost *vhost, struct bytes queue,
                               const struct old_broker *old);
bool migration_has_parameters(const struct catalog *catalog); /* a record or a link */

/* Each of these only submits its changes. migration_commit calls `done` when those have been made,
 * or with the reason why not. */
struct changes;
struct progress;
struct changes *migration_changes(struct request *req, const struct old_broker *old);
void migration_put_record(struct changes *changes, struct bytes vhost);
void migration_put_link(struct changes *changes, const struct progress *queue);
void migration_remove_link(struct changes *changes, const struct progress *queue);
void migration_remove_records(struct changes *changes);
void migration_remove_strays(struct changes *changes); /* of vhosts that have no record */
void migration_commit(struct changes *changes,
                      void (*done)(struct request *req, void *ctx, const struct error *err),
                      void *ctx);

/* What a queue's earlier links did. `offset` is where the copy of a stream goes on. */
struct tally {
    bool exists;
    uint64_t moved, offset;
    uint64_t open_until_ms; /* a date until which a closing link may yet add to it */
};
struct tally migration_tally(const struct vhost *vhost, struct bytes queue,
                             const struct old_broker *old);

/* progress.c */
enum progress_state {
    PROGRESS_STARTING,
    PROGRESS_QUEUED,  /* all links are in use */
    PROGRESS_WAITING, /* for its consumers to leave the old broker */
    PROGRESS_MOVING,
    PROGRESS_FOLLOWING, /* nothing is left at present */
    PROGRESS_STUCK,
    PROGRESS_STAYING, /* it cannot be moved */
    PROGRESS_GONE,    /* from the old broker */
};

struct progress {
    struct bytes vhost, name;
    const json_t *listed; /* the old broker's row, or NULL */
    const json_t *link;   /* its link's, or NULL */
    bool is_stream, has_link, is_here;
    bool is_outdated;  /* its link has an earlier address or login */
    bool has_backlog;  /* if it has no link: one might find messages to take */
    bool is_unsettled; /* it seems empty, but has not been so for long enough to be sure */
    struct tally tally;
    enum progress_state state;
    uint64_t left, moved, consumers;
    const char *reason; /* for STUCK and STAYING */
};

/* The old broker's queues beside their links. It lasts as long as the request. */
struct survey {
    const struct old_broker *old;
    const json_t *answers; /* NULL if the old broker gave none, and `err` says why */
    struct error err;
    struct progress *queues;
    size_t count, links; /* the latter as MIGRATION_MOST_LINKS counts them */
};

/* Each takes in those before it. The first does not ask the old broker. */
enum survey_depth { SURVEY_LINKS, SURVEY_QUEUES, SURVEY_CLIENTS };

/* Needs a record. */
void migration_survey(struct request *req, enum survey_depth depth,
                      void (*done)(struct request *req, void *ctx, const struct survey *survey),
                      void *ctx);
const char *migration_why_it_stays(const json_t *listed); /* NULL if the queue can be moved */
const json_t *listed_setting(const json_t *listed, const char *key); /* by argument or policy */
json_t *migration_status(struct request *req, const struct survey *survey);

/* The old broker's connections to the vhosts that are the keys of `vhosts`, less the links. */
json_t *migration_clients(const json_t *connections, const json_t *vhosts);

/* selection.c. The first two make a new document from a whole broker's definitions. */
json_t *definitions_of_vhost(const json_t *all, struct bytes vhost);    /* with its users */
json_t *definitions_of_queues(const json_t *all, const json_t *queues); /* with their bindings */
void names_add(json_t *queues, struct bytes vhost, struct bytes name);  /* to such an object */
json_t *definitions_drop_unknown_exchanges(json_t *definitions);        /* returns them */

/* check.c: what would come over and what would differ, as the members of a report. It takes
 * exchanges of unknown types out of the definitions, and names them among the obstacles. */
extern const struct old_broker_question migration_check_questions[];
json_t *migration_check(struct request *req, const struct old_broker *old, const json_t *answers,
                        json_t *definitions);

/* job.c */
void *migration_job_new(struct admin *admin);
void migration_job_free(void *job);
