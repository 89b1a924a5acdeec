/* The catalog over its Raft group, on simulated machines. */
#include "sim/os/sim.h"
#include "unit/catalog_rig.h"
#include "unit/replicas.h"

#include <stdio.h>

enum { TIMEOUT_MS = 90000, ANSWERS_MAX = 1024 };

struct site {
    struct replica *replica;
    struct catalog *catalog;
    size_t snapshot_every_bytes;
    bool is_ready, must_restart;
};

struct answer {
    bool has_come;
    struct catalog_result result;
};

struct world {
    struct rig *rig;
    struct site sites[RIG_NODES_MAX];
};

static void on_ready(void *context, const struct error *err) {
    assert_null(err);
    ((struct site *)context)->is_ready = true;
}

static void on_restart(void *context) {
    ((struct site *)context)->must_restart = true;
}

/* A catalog takes a level only if somebody follows it. */
static void on_level_raised(void *context, uint32_t level) {
    (void)context, (void)level;
}

static void on_answer(void *context, const struct catalog_result *result) {
    struct answer *answer = context;
    assert_false(answer->has_come);
    *answer = (struct answer){true, *result};
}

static bool is_true(void *flag) {
    return *(bool *)flag;
}

static void await(struct world *world, bool *flag) {
    assert_true(sim_run_until(world->rig->sim, is_true, flag, TIMEOUT_MS));
}

static void open_site(struct site *site) {
    if (site->replica->os == NULL)
        replica_start(site->replica);
    site->is_ready = site->must_restart = false;
    site->catalog = catalog_open(&(struct catalog_options){
        os_loop(site->replica->os), group_log(site->replica->catalog), site->replica->peers,
        .snapshot_every_bytes = site->snapshot_every_bytes, .ready = on_ready,
        .level_raised = on_level_raised, .context = site, .group = site->replica->catalog,
        .restart = on_restart});
}

static void crash(struct site *site) {
    catalog_close(&site->catalog);
    replica_crash(site->replica, SIM_POWER_LOSS);
}

static struct catalog_result perform(struct world *world, size_t site,
                                     const struct catalog_command *command) {
    struct answer answer = {0};
    catalog_submit(world->sites[site].catalog, command, on_answer, &answer);
    await(world, &answer.has_come);
    return answer.result;
}

static void world_start_with(struct world *world, uint64_t seed, size_t size,
                             size_t snapshot_every_bytes) {
    *world = (struct world){.rig = rig_formed(seed, size)};
    for (size_t i = 0; i < size; i++) {
        world->sites[i] =
            (struct site){&world->rig->nodes[i], .snapshot_every_bytes = snapshot_every_bytes};
        open_site(&world->sites[i]);
    }
    for (size_t i = 0; i < size; i++)
        await(world, &world->sites[i].is_ready);
    assert_true(
        perform(world, 0, COMMAND(CATALOG_PUT_VHOST, .put_vhost = {.name = BYTES("/")})).ok);
}

static void world_start(struct world *world, uint64_t seed, size_t size) {
    world_start_with(world, seed, size, 512);
}

static void world_end(struct world *world) {
    for (size_t i = 0; i < world->rig->size; i++)
        catalog_close(&world->sites[i].catalog);
    rig_free(&world->rig);
}

static bool has_queue(const struct site *site, const char *name) {
    return vhost_find_queue(root_of(site->catalog), bytes_of(name)) != NULL;
}

#define ADD_QUEUE(site, text, ...)                                                                 \
    COMMAND(CATALOG_ADD_QUEUE, ROOT,                                                               \
            .add_queue = {.name = bytes_of(text), ON_NODE((site)->replica->id), __VA_ARGS__})

static void a_change_through_any_node_holds_on_all_when_it_is_answered(void **state) {
    (void)state;
    static const char *const names[] = {"a", "b", "c"};
    struct world world;
    world_start(&world, 1, 3);
    for (size_t i = 0; i < 3; i++) {
        uint64_t start_us = sim_now_us(world.rig->sim);
        assert_true(perform(&world, i, ADD_QUEUE(world.sites, names[i], .durable = true)).created);
        assert_in_range(sim_now_us(world.rig->sim) - start_us, 0, 20000);
        for (size_t j = 0; j < 3; j++)
            assert_true(has_queue(&world.sites[j], names[i]));
    }
    world_end(&world);
}

static void a_minority_refuses_a_change_and_never_makes_it(void **state) {
    (void)state;
    struct world world;
    world_start(&world, 2, 3);
    replica_cut_off(world.sites[0].replica, true);
    sim_run_for(world.rig->sim, 5000);
    struct catalog_result result =
        perform(&world, 0, ADD_QUEUE(world.sites, "lost", .durable = true));
    assert_string_equal(
        result.error.text,
        "INTERNAL_ERROR - this node is in a minority: it reaches 1 of the cluster's 3 "
        "nodes, and changing definitions takes a majority; nothing was changed");
    assert_true(perform(&world, 1, ADD_QUEUE(world.sites, "kept", .durable = true)).ok);
    replica_cut_off(world.sites[0].replica, false);
    sim_run_for(world.rig->sim, 5000);
    assert_true(perform(&world, 0, ADD_QUEUE(world.sites, "later", .durable = true)).ok);
    assert_true(has_queue(&world.sites[0], "kept"));
    assert_false(has_queue(&world.sites[1], "lost"));
    world_end(&world);
}

static void a_lone_node_answers_for_a_transient_queue_before_any_sync(void **state) {
    (void)state;
    struct world world;
    world_start(&world, 3, 1);
    struct site *site = &world.sites[0];
    sim_run_for(world.rig->sim, 1000);
    uint64_t syncs = sim_disk_counts(site->replica->host).syncs;
    assert_true(perform(&world, 0, ADD_QUEUE(site, "transient", .durable = false)).created);
    assert_int_equal(sim_disk_counts(site->replica->host).syncs, syncs);
    assert_true(perform(&world, 0, ADD_QUEUE(site, "durable", .durable = true)).created);
    crash(site);
    open_site(site);
    await(&world, &site->is_ready);
    assert_true(has_queue(site, "durable") && !has_queue(site, "transient"));
    world_end(&world);
}

static void set_sync_time(struct world *world, uint64_t longest_ms) {
    sim_run_for(world->rig->sim, 1000);
    for (size_t i = 0; i < world->rig->size; i++)
        sim_conditions(world->sites[i].replica->host)->job_delay_us = longest_ms * 1000;
}

static void a_cluster_answers_for_a_transient_queue_before_any_sync(void **state) {
    (void)state;
    for (size_t size = 2; size <= 5; size++) {
        struct world world;
        world_start_with(&world, size, size, 0);
        set_sync_time(&world, 4000);
        for (size_t i = 0; i < size; i++) {
            uint64_t start_us = sim_now_us(world.rig->sim);
            assert_true(
                perform(&world, i, ADD_QUEUE(&world.sites[i], "reply", .durable = false)).created);
            assert_true(perform(&world, i,
                                COMMAND(CATALOG_BIND, ROOT,
                                        .binding = {.source = BYTES("amq.direct"),
                                                    .destination = BYTES("reply")}))
                            .created);
            for (size_t j = 0; j < size; j++)
                assert_int_equal(world.sites[j].catalog->binding_count, 1);
            uint64_t id = vhost_find_queue(root_of(world.sites[i].catalog), BYTES("reply"))->id;
            assert_true(
                perform(&world, i, COMMAND(CATALOG_DELETE_QUEUE, .delete_queue = {.id = id})).ok);
            for (size_t j = 0; j < size; j++)
                assert_false(has_queue(&world.sites[j], "reply"));
            assert_in_range(sim_now_us(world.rig->sim) - start_us, 0, 20000);
        }
        world_end(&world);
    }
}

static uint64_t id_of(const struct site *site, const char *name) {
    return vhost_find_queue(root_of(site->catalog), bytes_of(name))->id;
}

static void a_node_that_applied_what_the_cluster_has_lost_restarts(void **state) {
    (void)state;
    for (size_t survivor = 0; survivor < 3; survivor++) {
        struct world world;
        world_start_with(&world, 6, 3, 0);
        struct site *site = &world.sites[survivor];
        size_t others[] = {(survivor + 1) % 3, (survivor + 2) % 3};
        set_sync_time(&world, 4000);
        assert_true(perform(&world, survivor, ADD_QUEUE(site, "lost", .durable = false)).created);
        replica_cut_off(site->replica, true);
        for (size_t i = 0; i < 2; i++)
            crash(&world.sites[others[i]]);
        set_sync_time(&world, 1);
        for (size_t i = 0; i < 2; i++)
            open_site(&world.sites[others[i]]);
        struct site *other = &world.sites[others[0]];
        await(&world, &other->is_ready);
        assert_false(has_queue(other, "lost"));
        assert_true(perform(&world, others[0], ADD_QUEUE(other, "kept", .durable = true)).created);
        assert_true(id_of(other, "kept") > id_of(site, "lost") + 1);

        replica_cut_off(site->replica, false);
        await(&world, &site->must_restart);
        assert_false(has_queue(site, "kept"));
        crash(site);
        open_site(site);
        await(&world, &site->is_ready);
        assert_true(id_of(site, "kept") == id_of(other, "kept") && !has_queue(site, "lost"));
        world_end(&world);
    }
}

static void one_crash_loses_no_transient_queue_of_the_other_nodes(void **state) {
    (void)state;
    for (size_t victim = 0; victim < 3; victim++) {
        struct world world;
        world_start_with(&world, 7, 3, 0);
        size_t owner = (victim + 1) % 3;
        set_sync_time(&world, 4000);
        assert_true(
            perform(&world, owner, ADD_QUEUE(&world.sites[owner], "reply", .durable = false))
                .created);
        crash(&world.sites[victim]);
        set_sync_time(&world, 1);
        open_site(&world.sites[victim]);
        await(&world, &world.sites[victim].is_ready);
        for (size_t i = 0; i < 3; i++)
            assert_true(has_queue(&world.sites[i], "reply") && !world.sites[i].must_restart);
        world_end(&world);
    }
}

static void the_transient_queues_of_a_node_that_stays_down_are_deleted(void **state) {
    (void)state;
    struct world world;
    world_start(&world, 4, 3);
    assert_true(perform(&world, 0, ADD_QUEUE(world.sites, "transient", .durable = false)).ok);
    assert_true(perform(&world, 0, ADD_QUEUE(world.sites, "durable", .durable = true)).ok);
    for (size_t i = 1; i < 3; i++)
        sim_partition(world.sites[0].replica->host, world.sites[i].replica->host, true);
    sim_run_for(world.rig->sim, 58000);
    assert_true(has_queue(&world.sites[1], "transient"));
    sim_run_for(world.rig->sim, 4000);
    assert_true(has_queue(&world.sites[1], "durable") && !has_queue(&world.sites[1], "transient"));
    world_end(&world);
}

static void an_import_of_several_entries_takes_effect_on_every_node(void **state) {
    (void)state;
    struct world world;
    world_start(&world, 5, 3);
    struct catalog_import import = {0};
    char name[200];
    for (int i = 0; i < 6000; i++) {
        (void)snprintf(name, sizeof name, "%0190d", i);
        catalog_import_add(&import, ADD_QUEUE(world.sites, name, .durable = true));
    }
    struct answer answer = {0};
    catalog_import_submit(world.sites[2].catalog, &import, on_answer, &answer);
    await(&world, &answer.has_come);
    assert_true(answer.result.ok);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(world.sites[i].catalog->queue_count, 6000);
    world_end(&world);
}

static void disturb(struct world *world) {
    struct sim *sim = world->rig->sim;
    struct site *other = &world->sites[1 + sim_random(sim, 2)];
    switch (sim_random(sim, 4)) {
    case 0:
        crash(other);
        sim_run_for(sim, sim_random(sim, 300));
        open_site(other);
        break;
    case 1:
        sim_reset_connections(world->sites[0].replica->host, other->replica->host);
        break;
    default:
        other = &world->sites[sim_random(sim, 3)];
        group_transfer(other->replica->catalog, 0);
    }
}

/* A command that ran twice would not say `created`, and one out of order would have a lower id. */
static void commands_are_applied_once_and_in_order_through_failovers(void **state) {
    (void)state;
    static struct answer answers[ANSWERS_MAX];
    for (uint64_t seed = 1; seed <= 12; seed++) {
        print_message("seed %d\n", (int)seed);
        struct world world;
        world_start(&world, seed, 3);
        struct sim *sim = world.rig->sim;
        char name[16];
        int count = 0;
        memset(answers, 0, sizeof answers);
        for (; count < 150; count++) {
            (void)snprintf(name, sizeof name, "%d", count);
            catalog_submit(world.sites[0].catalog, ADD_QUEUE(world.sites, name, .durable = true),
                           on_answer, &answers[count]);
            sim_run_for(sim, sim_random(sim, 2));
            if (sim_chance(sim, 10))
                disturb(&world);
        }
        uint64_t last_id = 0;
        for (int i = 0; i < count; i++) {
            await(&world, &answers[i].has_come);
            (void)snprintf(name, sizeof name, "%d", i);
            const struct queue_def *queue =
                vhost_find_queue(root_of(world.sites[0].catalog), bytes_of(name));
            if (!answers[i].result.created)
                assert_non_null(strstr(answers[i].result.error.text, "fell behind"));
            assert_true(queue != NULL && queue->id > last_id);
            last_id = queue->id;
        }
        sim_run_for(sim, 5000);
        for (size_t i = 1; i < 3; i++)
            assert_int_equal(world.sites[i].catalog->queue_count, count);
        world_end(&world);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_change_through_any_node_holds_on_all_when_it_is_answered),
        cmocka_unit_test(a_minority_refuses_a_change_and_never_makes_it),
        cmocka_unit_test(a_lone_node_answers_for_a_transient_queue_before_any_sync),
        cmocka_unit_test(a_cluster_answers_for_a_transient_queue_before_any_sync),
        cmocka_unit_test(a_node_that_applied_what_the_cluster_has_lost_restarts),
        cmocka_unit_test(one_crash_loses_no_transient_queue_of_the_other_nodes),
        cmocka_unit_test(the_transient_queues_of_a_node_that_stays_down_are_deleted),
        cmocka_unit_test(an_import_of_several_entries_takes_effect_on_every_node),
        cmocka_unit_test(commands_are_applied_once_and_in_order_through_failovers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
