/* Commands and snapshots that take several turns. */
#include "unit/catalog_rig.h"

#include <stdio.h>

enum { QUEUES = 5 * EFFORT_PER_SLICE };

static struct catalog *large_catalog(void) {
    struct catalog *catalog = new_catalog();
    add_exchange(catalog, "events", EXCHANGE_TOPIC, (struct bytes){0});
    for (int i = 0; i < QUEUES; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "q%d", i);
        add_queue(catalog, name);
        bind_queue(catalog, "events", name, name, (struct bytes){0});
    }
    return catalog;
}

static unsigned finish(struct catalog *catalog, struct catalog_result *result) {
    unsigned slices = 0;
    for (; state_is_busy(catalog); slices++)
        state_continue(catalog, result);
    return slices;
}

static struct catalog_command policy_for(const char *pattern) {
    return (struct catalog_command){CATALOG_PUT_POLICY, ROOT, .is_validated = true,
                                    .policy = {.name = BYTES("p"),
                                               .pattern = bytes_of(pattern),
                                               .apply_to = TARGET_ALL,
                                               .targets = TARGET_ALL}};
}

static void put_policy(struct catalog *catalog, const char *pattern) {
    struct catalog_command command = policy_for(pattern);
    must_apply(catalog, &command);
}

static const struct policy *policy_of_last_queue(const struct catalog *catalog) {
    return container_of(list_last(&catalog->queues), struct queue_def, in_catalog)
        ->policies[POLICY_USER];
}

static void a_large_vhost_goes_in_slices(void **state) {
    (void)state;
    struct catalog *catalog = large_catalog();
    struct catalog_result result = {0};
    must_apply(catalog, COMMAND(CATALOG_DELETE_VHOST, .delete_vhost = {.name = BYTES("/")}));
    assert_true(finish(catalog, &result) >= 2 * QUEUES / EFFORT_PER_SLICE - 1);
    assert_true(result.ok);
    assert_null(root_of(catalog));
    assert_int_equal(catalog->queue_count + catalog->exchange_count + catalog->binding_count, 0);
    state_free(&catalog);
}

static void a_queue_keeps_its_former_policy_until_the_change_reaches_it(void **state) {
    (void)state;
    struct catalog *catalog = large_catalog();
    struct catalog_result result = {0};
    put_policy(catalog, "^q");
    assert_null(policy_of_last_queue(catalog));
    finish(catalog, &result);
    assert_true(result.ok && result.created);

    put_policy(catalog, "^events");
    assert_true(bytes_is(policy_of_last_queue(catalog)->source, "^q"));
    finish(catalog, &result);
    assert_true(result.ok && !result.created);
    assert_null(policy_of_last_queue(catalog));
    assert_non_null(vhost_find_exchange(root_of(catalog), BYTES("events"))->policy);

    put_policy(catalog, "^q");
    state_free(&catalog); /* halfway */
}

static void an_import_waits_for_each_of_its_policies(void **state) {
    (void)state;
    struct catalog *catalog = large_catalog();
    struct catalog_import import = {0};
    struct catalog_command first = policy_for("^q"), second = policy_for("^q[0-9]");
    command_encode(&import.commands, &first);
    command_encode(&import.commands, &second);
    must_apply(catalog,
               COMMAND(CATALOG_FINISH_IMPORT,
                       .import_part = {.node = 1, .commands = buffer_bytes(&import.commands)}));
    struct catalog_result result = {0};
    assert_true(finish(catalog, &result) > 0 && result.ok);
    assert_true(bytes_is(policy_of_last_queue(catalog)->source, "^q[0-9]"));
    catalog_import_free(&import);
    state_free(&catalog);
}

static void a_snapshot_in_slices_holds_everything(void **state) {
    (void)state;
    struct catalog *catalog = large_catalog(), *restored = state_new(catalog->hash_key);
    put_policy(catalog, "^q");
    sweep_finish(catalog);
    struct snapshot_writer writer = {0};
    assert_false(snapshot_write_slice(&writer, catalog));
    while (!snapshot_write_slice(&writer, catalog))
        continue;
    struct error err;
    for (int again = 0; again < 2; again++) {
        assert_true(snapshot_restore(restored, buffer_bytes(&writer.out), &err));
        assert_int_equal(restored->queue_count, QUEUES);
        assert_int_equal(restored->binding_count, QUEUES);
        assert_ptr_equal(policy_of_last_queue(restored),
                         vhost_find_policy(root_of(restored), POLICY_USER, BYTES("p")));
    }
    buffer_free(&writer.out);
    state_free(&restored);
    state_free(&catalog);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_vhost_goes_in_slices),
        cmocka_unit_test(a_queue_keeps_its_former_policy_until_the_change_reaches_it),
        cmocka_unit_test(an_import_waits_for_each_of_its_policies),
        cmocka_unit_test(a_snapshot_in_slices_holds_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
