/* job.h: what a session does that may have to wait: beginning, subscribing and ending. It has one
 * job at a time, and reads no packet meanwhile. A job is a chain of steps, each of which names the
 * next or waits for it; one that does neither is the last. A job goes on if the connection ends. */
#pragma once

#include "broker/topology.h"
#include "cluster/peers/peers.h"
#include "protocol/mqtt/session.h"

typedef void job_step(struct mqtt_session *session);

enum { JOB_MOST_CALLS = 6 };

struct job {
    struct mqtt_session *session;
    struct list_node in_service;
    struct task task;
    job_step *next;
    job_step *returns[JOB_MOST_CALLS];
    unsigned depth;
    bool is_waiting;

    /* What it waits for. */
    struct topology_op *op;
    struct catalog_request *request;
    struct inquiry *inquiry;
    struct peer_poll *poll;
    struct timer timer;
    struct answers answers;
    struct access_client access_client;

    /* The outcome of the last wait or call. */
    bool ok;
    struct error error;
    uint64_t consumers;
    struct slice page;

    /* identifiers.c */
    bool is_claiming, is_weak_claim;
    struct list waiters; /* struct job: the claims of this node, until the session has ended */
    struct list_node in_waiters;
    struct ring peer_waiters; /* struct peer_request: likewise, of other nodes */

    /* queues.c */
    struct buffer queue; /* the name of the queue at hand */
    unsigned queue_kind; /* an enum queue_kind */
    unsigned attempts;
    job_step *each;     /* see job_for_each_queue */
    bool spares_groups; /* their queues are left to expire */

    /* begin.c and end.c */
    struct session_wish wish;
    struct buffer resume;   /* the key after which rows are yet to be read */
    struct buffer due_key;  /* the session's row among those that fall due, or empty */
    uint64_t left_ms;       /* when its last connection ended, in cluster time */
    uint64_t began_ms;      /* on the loop's clock */
    unsigned stored_queues; /* a bit for each enum queue_kind that its record names */
    bool has_record, has_taken_record, takes_over, is_present, is_removal;
    bool is_ending;
    struct timer deadline;
    struct client_orphan orphan;

    /* subscribe.c */
    struct slice packet;
    struct mqtt_subscribe rest;
    struct mqtt_filter filter;
    struct buffer reasons;
    struct mqtt_subscription *subscription;
    struct subscription_options old_options; /* unless it is new */
    bool is_new, was_refused, has_new_taps;
};

/* Gives the session a job, for the caller to fill in and run. */
struct job *job_new(struct mqtt_session *session, job_step *first);
/* Takes steps until one waits. After the last the session may have been freed. */
void job_run(struct mqtt_session *session);
void job_free(struct job *job);

static inline void job_go(struct mqtt_session *session, job_step *next) {
    session->job->next = next;
}

/* `next` runs after job_resume, never from within that. */
static inline void job_wait(struct mqtt_session *session, job_step *next) {
    session->job->next = next;
    session->job->is_waiting = true;
}

/* Takes `first` and the steps that follow from it, and after their last `then`. `ok` starts true.
 */
void job_call(struct mqtt_session *session, job_step *first, job_step *then);
void job_resume(struct mqtt_session *session, const struct error *error); /* NULL if it worked */
void job_sleep(struct mqtt_session *session, uint64_t delay_ms, job_step *next);

/* These two are callbacks for the job's `op` and `inquiry`, with the session as context. */
struct topology_caller job_caller(struct mqtt_session *session); /* it needs no permission */
inquiry_callback job_on_answer;
void job_on_poll(void *session, bool is_unopposed);
void job_commit(struct mqtt_session *session, const struct catalog_command *command,
                job_step *next);

/* For checks on behalf of the session's connection. After one has failed, job_is_undecided makes
 * the job wait for the back end and take `again`, or else returns false. */
struct access job_access(struct mqtt_session *session);
bool job_is_undecided(struct mqtt_session *session, job_step *again);

/* To call. Each leaves its outcome in `ok` and `error`. */

job_step claim_identifier;         /* identifiers.c */
job_step mqtt_check_subscriptions; /* subscribe.c */
job_step mqtt_discard_session;     /* end.c: deletes its queues and rows, and forgets its state */
job_step mqtt_end_session;         /* end.c: the first step of a session's last job */

/* identifiers.c */
void identifiers_abandon_claim(struct mqtt_session *session);
void identifiers_release(struct mqtt_session *session);
