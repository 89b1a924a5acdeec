/* The threads behind job.h. libuv's pool has one queue for all work, so a sync could wait behind a
 * cold read, and its uv_async_t makes the loop spin while the sender is off the processor. */
#include "base/numbers.h"
#include "os/job.h"
#include "os/linux/cgroup.h"
#include "os/linux/machine.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    MAX_THREADS = 8,
    SPARE_PROCESSORS = 0,          /* in place of a number of threads */
    STACK_BYTES = 2 * 1024 * 1024, /* all of it counts against ulimit -v and -d */
};

static const struct {
    const char *name;
    size_t threads;
} lane_kinds[JOB_LANE_COUNT] = {
    [JOB_JOURNAL] = {"journal", 1}, [JOB_DISK] = {"disk", 4},
    [JOB_CPU] = {"cpu", 1},         [JOB_SPACE] = {"space", 1},
    [JOB_LOOKUP] = {"lookup", 4},   [JOB_HANDSHAKE] = {"handshake", SPARE_PROCESSORS},
    [JOB_WEB] = {"web", 1},         [JOB_LDAP] = {"ldap", JOB_LDAP_THREADS},
};

struct job_queue {
    struct job *first, *last;
};

struct lane {
    struct workers *workers;
    pthread_cond_t has_work;
    struct job_queue waiting;
    size_t unfinished; /* waiting or running */
    pthread_t threads[MAX_THREADS];
    size_t thread_count, thread_limit;
};

struct workers {
    struct os *os;
    int wake_fd; /* readable when `finished` may hold jobs */
    uv_poll_t poll;
    size_t outstanding; /* submitted and not yet completed; the loop's alone */

    pthread_mutex_t lock; /* of all that follows; no system call is made under it */
    struct lane lanes[JOB_LANE_COUNT];
    struct job_queue finished;
    bool is_stopping;
};

static void push(struct job_queue *queue, struct job *job) {
    job->next = NULL;
    *(queue->first == NULL ? &queue->first : &queue->last->next) = job;
    queue->last = job;
}

/* NULL when it is time to stop. */
static struct job *await_job(struct lane *lane) {
    struct workers *workers = lane->workers;
    pthread_mutex_lock(&workers->lock);
    while (lane->waiting.first == NULL && !workers->is_stopping)
        pthread_cond_wait(&lane->has_work, &workers->lock);
    struct job *job = lane->waiting.first;
    if (job != NULL)
        lane->waiting.first = job->next;
    pthread_mutex_unlock(&workers->lock);
    return job;
}

static void *work(void *argument) {
    struct lane *lane = argument;
    struct workers *workers = lane->workers;
    pthread_setname_np(pthread_self(), lane_kinds[lane - workers->lanes].name);
    for (struct job *job = await_job(lane); job != NULL; job = await_job(lane)) {
        job->run(job);
        pthread_mutex_lock(&workers->lock);
        bool is_first = workers->finished.first == NULL;
        push(&workers->finished, job);
        lane->unfinished--;
        pthread_mutex_unlock(&workers->lock);
        if (is_first)
            eventfd_write(workers->wake_fd, 1);
    }
    return NULL;
}

/* Signals are the loop's, so the thread starts with all of them blocked. */
int thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int failure = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

void thread_require(struct os *os, int failure) {
    if (failure == 0)
        return;
    logger_write(&os->loop.logger, LEVEL_ERROR, "cannot start a thread: %s", strerror(failure));
    os_halt(os);
}

static size_t thread_limit(struct os *os, enum job_lane which) {
    if (lane_kinds[which].threads != SPARE_PROCESSORS)
        return lane_kinds[which].threads;
    uint64_t processors = min_u64(uv_available_parallelism(), cgroup_millicores(os) / 1000);
    return min_u64(max_u64(processors, 2) - 1, MAX_THREADS);
}

static void add_thread(struct lane *lane) {
    int failure = thread_start(&lane->threads[lane->thread_count], work, lane);
    if (lane->thread_count == 0)
        thread_require(lane->workers->os, failure);
    lane->thread_count += failure == 0;
}

void job_submit(struct os *os, enum job_lane which, struct job *job) {
    struct workers *workers = os->workers;
    struct lane *lane = &workers->lanes[which];
    workers->outstanding++;
    pthread_mutex_lock(&workers->lock);
    push(&lane->waiting, job);
    bool all_busy = ++lane->unfinished > lane->thread_count;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&lane->has_work);
    if (lane->thread_limit == 0)
        lane->thread_limit = thread_limit(os, which);
    if (all_busy && lane->thread_count < lane->thread_limit)
        add_thread(lane);
}

static void complete_jobs(struct workers *workers) {
    eventfd_read(workers->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&workers->lock);
    struct job *next = workers->finished.first;
    workers->finished.first = NULL;
    pthread_mutex_unlock(&workers->lock);
    while (next != NULL) {
        struct job *job = next;
        next = job->next;
        workers->outstanding--;
        job->done(job);
    }
}

static void on_wake(uv_poll_t *handle, int status, int events) {
    (void)status, (void)events;
    struct workers *workers = handle->data;
    os_begin_turn(workers->os);
    complete_jobs(workers);
}

struct workers *workers_new(struct os *os) {
    int wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (wake_fd < 0)
        return NULL;
    struct workers *workers = memory_alloc(sizeof *workers);
    *workers = (struct workers){.os = os, .wake_fd = wake_fd, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < JOB_LANE_COUNT; i++)
        workers->lanes[i] = (struct lane){.workers = workers, .has_work = PTHREAD_COND_INITIALIZER};
    uv_poll_init(&os->uv, &workers->poll, wake_fd);
    workers->poll.data = workers;
    uv_poll_start(&workers->poll, UV_READABLE, on_wake);
    return workers;
}

void workers_free(struct workers *workers) {
    while (workers->outstanding > 0) {
        poll(&(struct pollfd){.fd = workers->wake_fd, .events = POLLIN}, 1, -1);
        complete_jobs(workers);
    }
    pthread_mutex_lock(&workers->lock);
    workers->is_stopping = true;
    pthread_mutex_unlock(&workers->lock);
    for (struct lane *lane = workers->lanes; lane < workers->lanes + JOB_LANE_COUNT; lane++) {
        pthread_cond_broadcast(&lane->has_work);
        for (size_t i = 0; i < lane->thread_count; i++)
            pthread_join(lane->threads[i], NULL);
    }
    uv_close((uv_handle_t *)&workers->poll, free_handle_owner);
    close(workers->wake_fd);
}
