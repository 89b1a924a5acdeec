#include "base/loop.h"
#include "base/numbers.h"
#include "broker/alarms.h"
#include "cluster/peers/peers.h"
#include "os/file.h"
#include "sim/os/sim.h"
#include "store/store.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MEMORY_LIMIT (500 * MIB)
#define DISK_LIMIT (50 * MIB)

struct rig {
    struct sim *sim;
    struct sim_conditions *conditions;
    struct os *os;
    struct peers *peers;
    struct store *store;
    struct alarms *alarms;
    struct alarm_watcher watcher;
    unsigned changes;
};

static void count_change(struct alarm_watcher *watcher) {
    container_of(watcher, struct rig, watcher)->changes++;
}

static int set_up(void **state) {
    struct rig *rig = *state = memory_zalloc(sizeof *rig);
    struct error err;
    rig->sim = sim_new(1);
    struct sim_host *host = sim_add_host(rig->sim, "a");
    rig->conditions = sim_conditions(host);
    rig->conditions->memory_limit_bytes = 2 * MEMORY_LIMIT;
    rig->conditions->resident_bytes = 10 * MIB;
    rig->os = sim_boot(host);
    rig->store = store_open(rig->os, &(struct store_options){"/data", .reserve_bytes = KIB}, &err);
    rig->peers = peers_new(rig->os, &(struct peers_options){"/data", .name = "coney@a"}, &err);
    struct alarm_options options = {.memory_watermark = {.is_relative = true, .fraction = 0.5},
                                    .disk_free_limit.bytes = DISK_LIMIT};
    rig->alarms = alarms_new(rig->os, rig->peers, rig->store, "/data", &options);
    rig->watcher.changed = count_change;
    alarms_watch(rig->alarms, &rig->watcher);
    return 0;
}

static int tear_down(void **state) {
    struct rig *rig = *state;
    alarms_free(&rig->alarms);
    peers_free(&rig->peers);
    store_close(&rig->store);
    os_free(&rig->os);
    sim_free(&rig->sim);
    free(rig);
    return 0;
}

static void an_alarm_follows_its_resource_and_watchers_hear_each_change_once(void **state) {
    struct rig *rig = *state;
    rig->conditions->resident_bytes = MEMORY_LIMIT;
    sim_run_for(rig->sim, 3000);
    assert_int_equal(alarms_in_cluster(rig->alarms), 0);

    rig->conditions->resident_bytes++;
    sim_run_for(rig->sim, 3000);
    assert_int_equal(alarms_in_cluster(rig->alarms), ALARM_MEMORY);
    assert_int_equal(alarms_on_node(rig->alarms, peers_self(rig->peers)), ALARM_MEMORY);

    rig->conditions->resident_bytes = 10 * MIB;
    sim_run_for(rig->sim, 200);
    assert_int_equal(alarms_in_cluster(rig->alarms), 0);
    assert_int_equal(rig->changes, 2);
}

/* No time passes in these two, so only the count of bytes can prompt a measurement. */

static void a_burst_to_ten_queues_is_stopped_at_the_memory_watermark(void **state) {
    struct rig *rig = *state;
    while (alarms_in_cluster(rig->alarms) == 0) {
        rig->conditions->resident_bytes += 10 * KIB;
        assert_in_range(rig->conditions->resident_bytes, 0, MEMORY_LIMIT + 3 * MIB);
        alarms_count_published(rig->alarms, KIB);
    }
    assert_int_equal(alarms_in_cluster(rig->alarms), ALARM_MEMORY);
}

static void a_burst_is_stopped_at_the_disk_limit(void **state) {
    struct rig *rig = *state;
    struct disk_space space;
    rig->conditions->disk_bytes = GIB;
    sim_run_for(rig->sim, 1500);
    while (alarms_in_cluster(rig->alarms) == 0) {
        rig->conditions->disk_bytes -= 64 * KIB;
        assert_int_equal(directory_space(rig->os, "/data", &space), 0);
        assert_in_range(space.free_bytes, DISK_LIMIT - MIB, GIB);
        alarms_count_published(rig->alarms, 64 * KIB);
    }
    assert_int_equal(alarms_in_cluster(rig->alarms), ALARM_DISK);
}

static void ample_space_is_measured_on_a_worker(void **state) {
    struct rig *rig = *state;
    sim_run_for(rig->sim, 1500);
    rig->conditions->disk_bytes = DISK_LIMIT - MIB;
    assert_int_equal(alarms_status(rig->alarms).raised, 0);
    sim_run_for(rig->sim, 5);
    assert_int_equal(alarms_in_cluster(rig->alarms), ALARM_DISK);
}

static void a_new_limit_takes_effect_at_once_and_cannot_pass_the_memory_there_is(void **state) {
    struct rig *rig = *state;
    alarms_set_disk_free_limit(rig->alarms, (struct threshold){true, .fraction = 1e30});
    assert_int_equal(alarms_in_cluster(rig->alarms), ALARM_DISK);
    alarms_set_memory_watermark(rig->alarms, (struct threshold){.bytes = UINT64_MAX});
    assert_int_equal(alarms_status(rig->alarms).memory_limit_bytes, 2 * MEMORY_LIMIT);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(an_alarm_follows_its_resource_and_watchers_hear_each_change_once),
        TEST(a_burst_to_ten_queues_is_stopped_at_the_memory_watermark),
        TEST(a_burst_is_stopped_at_the_disk_limit),
        TEST(ample_space_is_measured_on_a_worker),
        TEST(a_new_limit_takes_effect_at_once_and_cannot_pass_the_memory_there_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
