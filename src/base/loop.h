/* loop.h: the tasks and timers of one node. It does no I/O and reads no clock: os/ sets the time,
 * reads the sockets, calls loop_run_turn, and sleeps for at most loop_timeout_ms.
 *
 * Tasks and timers live inside their owners, who set `run` (and `phase`) in an otherwise zeroed
 * struct, and cancel them before freeing them. Both may free their owner while they run. */
#pragma once

#include "base/hash.h"
#include "base/list.h"
#include "base/logger.h"

/* The next task to run is always the oldest of the lowest phase, so work piles up into batches
 * before it reaches a disk or a socket. */
enum phase {
    PHASE_CLIENT, /* connections going on with their input; the catalog; operator actions */
    PHASE_MAIL,   /* proxies handing batches to queues */
    PHASE_QUEUE,  /* queues applying, dispatching and appending */
    PHASE_RAFT,   /* groups stepping */
    PHASE_STORE,  /* writing files and starting a sync */
    PHASE_WRITE,  /* writing sockets */
    PHASE_COUNT
};

struct task {
    void (*run)(struct task *task);
    enum phase phase;
    struct list_node in_loop;
};

struct timer {
    void (*run)(struct timer *timer);
    uint64_t due_ms; /* on now_ms */
    size_t place;    /* in the heap, from 1; 0 while stopped */
};

struct loop {
    uint64_t now_ms;  /* monotonic */
    uint64_t wall_ms; /* since 1970 */
    uint64_t turn;    /* how many have been completed */
    struct hash_key hash_key;
    struct logger logger;
    struct list ready[PHASE_COUNT];
    struct list postponed;
    struct timer **timers;
    size_t timer_count, timer_capacity;
};

void loop_init(struct loop *loop, struct hash_key random_key); /* it must not move afterwards */
void loop_free(struct loop *loop);
/* Runs the timers that are due, then tasks until none is ready. */
void loop_run_turn(struct loop *loop);
/* 0 if there is work now, -1 if there is none to wait for. */
int64_t loop_timeout_ms(const struct loop *loop);

static inline bool task_is_scheduled(const struct task *task) {
    return list_is_linked(&task->in_loop);
}

/* Runs the task once in this turn, however often this is called before then. A postponed task stays
 * postponed. */
static inline void task_schedule(struct loop *loop, struct task *task) {
    if (!task_is_scheduled(task))
        list_push_back(&loop->ready[task->phase], &task->in_loop);
}

/* Runs the task in the next turn, after the sockets have been read: for the next slice of a long
 * job. */
void task_postpone(struct loop *loop, struct task *task);
void task_cancel(struct task *task); /* harmless if it is not scheduled */

static inline bool timer_is_running(const struct timer *timer) {
    return timer->place != 0;
}

/* Runs the timer once, in a later turn. Starting a running timer moves it. */
void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ms);
void timer_stop(struct loop *loop, struct timer *timer); /* harmless if it is stopped */
