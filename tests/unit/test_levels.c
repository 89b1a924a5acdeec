/* The cluster's level in the catalog, and what it gates. */
#include "unit/catalog_rig.h"

static void start_node(struct catalog *catalog, uint32_t node, uint32_t level) {
    state_origin(catalog, node)->incarnation++; /* a snapshot omits a node that never ran */
    must_apply(catalog,
               COMMAND(CATALOG_START_NODE, .start_node = {.node = node, .newest_level = level}));
}

static struct catalog *two_nodes(uint32_t level_of_b) {
    struct catalog *catalog = new_catalog();
    must_apply(catalog, COMMAND(CATALOG_PUT_NODE, .put_node = {.node = 1, .name = BYTES("a")}));
    must_apply(catalog, COMMAND(CATALOG_PUT_NODE, .put_node = {.node = 2, .name = BYTES("b")}));
    start_node(catalog, 1, 2);
    start_node(catalog, 2, level_of_b);
    return catalog;
}

static struct catalog *restored(const struct catalog *catalog) {
    struct buffer snapshot = {0};
    struct error err;
    struct catalog *copy = state_new(catalog->hash_key);
    snapshot_write(&snapshot, catalog);
    assert_int_equal(snapshot_level(buffer_bytes(&snapshot)), catalog->level);
    assert_true(snapshot_restore(copy, buffer_bytes(&snapshot), &err));
    buffer_free(&snapshot);
    return copy;
}

static void a_node_that_went_back_before_the_rise_landed_prevents_it(void **state) {
    (void)state;
    struct catalog *catalog = two_nodes(2);
    start_node(catalog, 2, 1);
    struct catalog *copy = restored(catalog);
    must_refuse(copy, COMMAND(CATALOG_RAISE_LEVEL, .raise_level = {.level = 2}),
                "PRECONDITION_FAILED - node b does not speak level 2");
    assert_int_equal(catalog_level(copy), 1);
    start_node(copy, 2, 2);
    must_apply(copy, COMMAND(CATALOG_RAISE_LEVEL, .raise_level = {.level = 2}));
    must_apply(copy, COMMAND(CATALOG_RAISE_LEVEL, .raise_level = {.level = 1}));
    assert_int_equal(catalog_level(copy), 2);
    state_free(&copy);
    state_free(&catalog);
}

static void only_a_cluster_with_no_level_takes_a_first_one(void **state) {
    (void)state;
    struct catalog *catalog = two_nodes(2);
    must_apply(catalog,
               COMMAND(CATALOG_RAISE_LEVEL, .raise_level = {.level = 1, .only_if_unset = true}));
    must_apply(catalog,
               COMMAND(CATALOG_RAISE_LEVEL, .raise_level = {.level = 2, .only_if_unset = true}));
    assert_int_equal(catalog_level(catalog), 1);
    state_free(&catalog);
}

static void only_queues_made_after_the_rise_have_a_log_id_of_their_own(void **state) {
    (void)state;
    struct catalog *catalog = two_nodes(2);
    const struct queue_def *before = add_queue(catalog, "before");
    must_apply(catalog, COMMAND(CATALOG_RAISE_LEVEL, .raise_level = {.level = 2}));
    const struct queue_def *after = add_queue(catalog, "after");
    assert_int_equal(before->log_id, before->id);
    assert_int_not_equal(after->log_id, after->id);
    assert_true(add_queue(catalog, "next")->id > after->log_id);
    assert_null(catalog_queue_by_log_id(catalog, after->id));

    struct catalog *copy = restored(catalog);
    assert_int_equal(catalog_level(copy), 2);
    assert_int_equal(catalog_queue_by_log_id(copy, before->log_id)->id, before->id);
    assert_int_equal(catalog_queue_by_log_id(copy, after->log_id)->id, after->id);
    state_free(&copy);
    state_free(&catalog);
}

static void an_unknown_command_in_a_snapshot_is_newer_and_not_malformed(void **state) {
    (void)state;
    struct catalog *catalog = two_nodes(2);
    struct buffer snapshot = {0};
    struct error err;
    snapshot_write(&snapshot, catalog);
    write_u8(&snapshot, CATALOG_OP_END);
    write_u8(&snapshot, 0);
    assert_false(snapshot_restore(catalog, buffer_bytes(&snapshot), &err));
    assert_string_equal(err.text, "a command in the catalog's snapshot " NEWER_RELEASE_ADVICE);
    buffer_free(&snapshot);
    state_free(&catalog);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_node_that_went_back_before_the_rise_landed_prevents_it),
        cmocka_unit_test(only_a_cluster_with_no_level_takes_a_first_one),
        cmocka_unit_test(only_queues_made_after_the_rise_have_a_log_id_of_their_own),
        cmocka_unit_test(an_unknown_command_in_a_snapshot_is_newer_and_not_malformed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
