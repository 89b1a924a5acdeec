/* The simulated machine breaks what a real one may break, and nothing else. */
#include "base/memory.h"
#include "os/file.h"
#include "os/job.h"
#include "os/socket.h"
#include "sim/os/sim.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEEDS = 200, BLOCK = 3000 };

static void put(struct os *os, const char *path, uint8_t value, uint64_t offset, bool sync) {
    uint8_t block[BLOCK];
    memset(block, value, sizeof block);
    struct file *file;
    assert_int_equal(file_open(os, path, FILE_WRITE | FILE_CREATE, &file), 0);
    assert_int_equal(file_write(file, (struct bytes){block, sizeof block}, offset), 0);
    if (sync)
        assert_int_equal(file_sync(file), 0);
    file_close(&file);
}

/* -1 if there is no such file. */
static int count_bytes(struct os *os, const char *path, uint8_t value) {
    struct buffer all = {0};
    int count = file_load(os, path, SIZE_MAX, &all) == 0 ? 0 : -1;
    for (size_t i = 0; i < all.len; i++)
        count += all.data[i] == value;
    buffer_free(&all);
    return count;
}

static struct os *crash_and_boot(struct sim_host *host, enum sim_crash kind) {
    struct os *old = sim_process(host);
    sim_crash(host, kind);
    put(old, "/log", 'x', 0, true); /* reaches nothing but its own copy */
    os_free(&old);
    return sim_boot(host);
}

static void power_loss_keeps_what_is_synced_and_may_tear_the_rest(void **state) {
    (void)state;
    unsigned lost = 0, torn = 0, kept = 0, entries_lost = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct sim *sim = sim_new(seed);
        struct sim_host *host = sim_add_host(sim, "a");
        struct os *os = sim_boot(host);
        put(os, "/log", 's', 0, true);
        assert_int_equal(directory_sync(os, "/"), 0);
        put(os, "/log", 'u', BLOCK, false);
        put(os, "/unlisted", 's', 0, true);

        os = crash_and_boot(host, SIM_KILL);
        assert_int_equal(count_bytes(os, "/log", 'u'), BLOCK);
        os = crash_and_boot(host, SIM_POWER_LOSS);
        assert_int_equal(count_bytes(os, "/log", 's'), BLOCK);
        int unsynced = count_bytes(os, "/log", 'u');
        ++*(unsynced == 0 ? &lost : unsynced == BLOCK ? &kept : &torn);
        entries_lost += count_bytes(os, "/unlisted", 's') < 0;
        os_free(&os);
        sim_free(&sim);
    }
    assert_true(lost > 0 && torn > 0 && kept > 0);
    assert_in_range(entries_lost, 1, SEEDS - 1);
}

static void a_rename_is_atomic_wherever_the_power_fails(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct sim *sim = sim_new(seed);
        struct sim_host *host = sim_add_host(sim, "a");
        struct os *os = sim_boot(host);
        put(os, "/state", 'o', 0, true);
        directory_sync(os, "/");
        sim_crash_at_change(host, 1 + seed % 5, SIM_POWER_LOSS);
        put(os, "/next", 'n', 0, true);
        assert_int_equal(file_rename(os, "/next", "/state"), 0);
        directory_sync(os, "/");
        assert_null(sim_process(host));
        os_free(&os);
        os = sim_boot(host);
        assert_true(count_bytes(os, "/state", 'o') == BLOCK ||
                    count_bytes(os, "/state", 'n') == BLOCK);
        os_free(&os);
        sim_free(&sim);
    }
}

static void a_full_disk_takes_writes_again_after_a_removal(void **state) {
    (void)state;
    struct sim *sim = sim_new(1);
    struct sim_host *host = sim_add_host(sim, "a");
    struct os *os = sim_boot(host);
    sim_conditions(host)->disk_bytes = BLOCK + 2;
    put(os, "/big", 'b', 0, false);
    struct file *file;
    assert_int_equal(file_open(os, "/small", FILE_WRITE | FILE_CREATE, &file), 0);
    assert_int_equal(file_write(file, BYTES("abc"), 0), -ENOSPC);
    assert_int_equal(file_size(file), 2);
    assert_int_equal(file_remove(os, "/big"), 0);
    assert_int_equal(file_write(file, BYTES("abc"), 0), 0);
    assert_true(sim_flip_bit(host, "/small", 1, 0));
    assert_int_equal(count_bytes(os, "/small", 'c'), 2);
    file_close(&file);
    os_free(&os);
    sim_free(&sim);
}

struct halting_job {
    struct job job;
    struct os *os;
};

static void do_nothing(struct job *job) {
    (void)job;
}

static void halt(struct job *job) {
    os_halt(container_of(job, struct halting_job, job)->os);
}

static void a_halt_ends_the_process_and_not_the_world(void **state) {
    (void)state;
    struct sim *sim = sim_new(1);
    struct sim_host *host = sim_add_host(sim, "a");
    struct halting_job halting = {{.run = do_nothing, .done = halt}, sim_boot(host)};
    job_submit(halting.os, JOB_DISK, &halting.job);
    sim_pause(host, true);
    sim_run_for(sim, 100);
    assert_false(sim_has_halted(host));
    sim_pause(host, false);
    sim_run_for(sim, 1);
    assert_true(sim_has_halted(host));
    sim_abandon(&halting.os, NULL);
    sim_free(&sim);
}

struct end {
    struct socket *socket;
    size_t received;
    bool is_closed;
};

static size_t count_received(void *ctx, struct bytes data) {
    ((struct end *)ctx)->received += data.len;
    return data.len;
}

static void note_closed(void *ctx, const char *reason) {
    (void)reason;
    ((struct end *)ctx)->is_closed = true;
}

static const struct socket_events counting = {.received = count_received, .closed = note_closed};

static void on_accepted(void *ctx, struct socket *socket) {
    ((struct end *)ctx)->socket = socket;
    socket_start(socket, &counting, ctx);
}

static void check_a_connection_through(enum sim_crash kind) {
    struct sim *sim = sim_new(1);
    struct sim_host *a = sim_add_host(sim, "a"), *b = sim_add_host(sim, "b");
    struct os *client_os = sim_boot(a), *server_os = sim_boot(b);
    struct end client = {0}, server = {0};
    struct endpoint where = {.host = "b", .port = 7};
    struct listener *listener = listener_open(server_os, where, NULL, on_accepted, &server, NULL);
    client.socket = socket_connect(client_os, where, NULL, &counting, &client);
    sim_run_for(sim, 10);

    sim_link(a, b)->is_cut = true;
    socket_send(client.socket, BYTES("held"));
    socket_send(server.socket, BYTES("passes"));
    sim_run_for(sim, 1000);
    assert_int_equal(server.received, 0);
    assert_int_equal(client.received, 6);
    sim_link(a, b)->is_cut = false;
    sim_run_for(sim, 1000);
    assert_int_equal(server.received, 4);

    sim_crash(b, kind);
    socket_send(client.socket, BYTES("anyone?"));
    sim_run_for(sim, 1000);
    assert_int_equal(client.is_closed, kind == SIM_KILL);
    struct os *rebooted = sim_boot(b);
    sim_run_for(sim, 1000);
    assert_true(client.is_closed);

    socket_abort(&client.socket);
    socket_abort(&server.socket);
    listener_close(&listener);
    os_free(&client_os);
    os_free(&server_os);
    os_free(&rebooted);
    sim_free(&sim);
}

static void peers_hear_of_a_kill_at_once_and_of_a_power_loss_after_the_reboot(void **state) {
    (void)state;
    check_a_connection_through(SIM_KILL);
    check_a_connection_through(SIM_POWER_LOSS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(power_loss_keeps_what_is_synced_and_may_tear_the_rest),
        cmocka_unit_test(a_rename_is_atomic_wherever_the_power_fails),
        cmocka_unit_test(a_full_disk_takes_writes_again_after_a_removal),
        cmocka_unit_test(a_halt_ends_the_process_and_not_the_world),
        cmocka_unit_test(peers_hear_of_a_kill_at_once_and_of_a_power_loss_after_the_reboot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
