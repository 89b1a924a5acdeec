/* Files, workers and signals on the real machine. */
#include "unit/socket_fixture.h"

#include "os/file.h"
#include "os/job.h"
#include "os/process.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

static void any_number_of_parts_is_written_and_read_back(void **state) {
    struct pair *p = *state;
    assert_int_equal(chdir(p->directory), 0);
    struct buffer source = pattern(3000), loaded = {0};
    struct bytes parts[3000];
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        parts[i] = (struct bytes){source.data + i, i % 2 == 0 ? 2 : 0};
    struct file *file;
    assert_int_equal(file_open(p->os, "f", FILE_WRITE | FILE_CREATE, &file), 0);
    assert_int_equal(file_write_parts(file, parts, ARRAY_LEN(parts), 0), 0);
    assert_int_equal(file_sync(file), 0);
    assert_int_equal(file_load(p->os, "f", 3000, &loaded), 0);
    assert_true(bytes_equal(buffer_bytes(&loaded), buffer_bytes(&source)));
    assert_int_equal(file_load(p->os, "f", 2999, &loaded), -EFBIG);

    uint8_t tail[16];
    assert_int_equal(file_read(file, tail, sizeof tail, 2990), 10);
    assert_memory_equal(tail, source.data + 2990, 10);
    file_close(&file);
    buffer_free(&source);
    buffer_free(&loaded);
}

static void a_lock_is_held_until_its_file_is_closed(void **state) {
    struct pair *p = *state;
    assert_int_equal(chdir(p->directory), 0);
    struct file *first, *second;
    assert_int_equal(file_open(p->os, "lock", FILE_READ, &first), -ENOENT);
    assert_int_equal(file_open(p->os, "lock", FILE_WRITE | FILE_CREATE, &first), 0);
    assert_int_equal(file_open(p->os, "lock", FILE_CREATE | FILE_EXCLUSIVE, &second), -EEXIST);
    assert_int_equal(file_open(p->os, "lock", FILE_WRITE, &second), 0);
    assert_int_equal(file_lock(first), 0);
    assert_int_equal(file_lock(second), -EWOULDBLOCK);
    file_close(&first);
    assert_int_equal(file_lock(second), 0);
    file_close(&second);
}

struct numbered_job {
    struct job job;
    sem_t *gate; /* if set, it waits here */
    size_t *completed;
    size_t place; /* among the completions, from 1 */
};

static void run_numbered(struct job *job) {
    sem_t *gate = container_of(job, struct numbered_job, job)->gate;
    if (gate != NULL)
        sem_wait(gate);
}

static void complete_numbered(struct job *job) {
    struct numbered_job *numbered = container_of(job, struct numbered_job, job);
    numbered->place = ++*numbered->completed;
}

static void the_journal_keeps_its_order_while_the_disk_lane_is_stuck(void **state) {
    struct pair *p = *state;
    enum { STUCK = 10, ALL = 1000 };
    struct numbered_job jobs[ALL];
    size_t completed = 0;
    sem_t gate;
    sem_init(&gate, 0, 0);
    for (size_t i = 0; i < ALL; i++) {
        jobs[i] = (struct numbered_job){.job = {.run = run_numbered, .done = complete_numbered},
                                        .gate = i < STUCK ? &gate : NULL,
                                        .completed = &completed};
        job_submit(p->os, i < STUCK ? JOB_DISK : JOB_JOURNAL, &jobs[i].job);
    }
    RUN_UNTIL(p, completed == ALL - STUCK);
    for (size_t i = STUCK; i < ALL; i++)
        assert_int_equal(jobs[i].place, i - STUCK + 1);
    for (size_t i = 0; i < STUCK; i++)
        sem_post(&gate);
    os_free(&p->os);
    assert_int_equal(completed, ALL);
}

static void close_watch(void *watch) {
    watch_close(watch);
}

static void signals_and_descriptors_reach_the_loop(void **state) {
    struct pair *p = *state;
    int pipe_fds[2];
    assert_int_equal(pipe(pipe_fds), 0);
    struct watch *on_signal = watch_signal(p->os, SIGHUP, close_watch, (void *)&on_signal);
    struct watch *on_pipe = watch_descriptor(p->os, pipe_fds[0], close_watch, (void *)&on_pipe);
    assert_int_equal(raise(SIGHUP), 0);
    RUN_UNTIL(p, on_signal == NULL);
    assert_non_null(on_pipe);
    assert_int_equal(write(pipe_fds[1], "x", 1), 1);
    RUN_UNTIL(p, on_pipe == NULL);
    close(pipe_fds[0]);
    close(pipe_fds[1]);
}

static void the_process_knows_what_it_uses(void **state) {
    struct pair *p = *state;
    uint64_t open_before = process_descriptors(p->os).open;
    pair_connect(p, NULL, NULL);
    struct descriptor_usage usage = process_descriptors(p->os);
    assert_int_equal(usage.sockets, 2);
    assert_int_equal(usage.open, open_before + 3);
    assert_in_range(usage.socket_limit, 1, usage.limit - 1);
    assert_in_range(process_resident_bytes(p->os), MIB, process_memory_limit_bytes(p->os));
    assert_in_range(process_loop_lag(p->os).recent_max_ns, 1, process_loop_lag(p->os).busy_ns);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PAIR_TEST(any_number_of_parts_is_written_and_read_back),
        PAIR_TEST(a_lock_is_held_until_its_file_is_closed),
        PAIR_TEST(the_journal_keeps_its_order_while_the_disk_lane_is_stuck),
        PAIR_TEST(signals_and_descriptors_reach_the_loop),
        PAIR_TEST(the_process_knows_what_it_uses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
