/* job.h: work that is too slow for the loop. A lane's threads start with its first job. */
#pragma once

struct os;

enum job_lane {
    JOB_JOURNAL,   /* one thread, so jobs run and complete in order; nothing else delays them */
    JOB_DISK,      /* several threads, in no order: cold reads, checkpoints, unlinks */
    JOB_CPU,       /* one thread: large JSON, slow hashes */
    JOB_LOOKUP,    /* several threads: name servers, which can take seconds to time out */
    JOB_HANDSHAKE, /* TLS and tokens: a thread for each processor that the loop leaves free */
    JOB_SPACE,     /* one thread, for free space, so that no read delays the disk alarm */
    JOB_WEB,       /* one thread, for web.h */
    JOB_LDAP,      /* JOB_LDAP_THREADS, which may each wait for a directory */
    JOB_LANE_COUNT
};

enum { JOB_LDAP_THREADS = 8 };

/* Embed one in the state that the work needs, and find that with container_of. */
struct job {
    /* On a worker. It may call file.h, and touch only memory that the loop leaves alone until
     * `done`: no logging, and no reference counts, which are not atomic. */
    void (*run)(struct job *job);
    /* On the loop, before the tasks of a later turn. It may free the job or submit it again. */
    void (*done)(struct job *job);
    struct job *next; /* private */
};

/* A job cannot be cancelled: it must stay where it is until `done` has been called. */
void job_submit(struct os *os, enum job_lane lane, struct job *job);
