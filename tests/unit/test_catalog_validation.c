/* A command's values are judged once, by the node that proposes it. A value that this build refuses
 * stands here for one that another release, or another PCRE2, accepted. */
#include "unit/catalog_rig.h"

#include "base/pattern.h"
#include "unit/access_rig.h"

#define ALICE .user = BYTES("alice")

static struct catalog *catalog_with_alice(void) {
    struct catalog *catalog = new_catalog();
    must_apply(catalog, COMMAND(CATALOG_PUT_USER, .put_user = {.name = BYTES("alice")}));
    return catalog;
}

static struct catalog *restored_from(const struct catalog *original, struct catalog *into) {
    struct buffer snapshot = {0};
    struct error err;
    snapshot_write(&snapshot, original);
    if (!snapshot_restore(into, buffer_bytes(&snapshot), &err))
        fail_msg("%s", err.text);
    buffer_free(&snapshot);
    return into;
}

static void what_another_node_accepted_is_applied_and_restored(void **state) {
    (void)state;
    struct buffer odd = {0};
    table_put_i32(&odd, "x-match", 1);
    table_put_i32(&odd, "alternate-exchange", 1);
    const struct catalog_command commands[] = {
        {CATALOG_SET_PERMISSIONS, ROOT,
         .permissions = {ALICE, .patterns = {BYTES("("), BYTES(".*"), BYTES("(")}}},
        {CATALOG_SET_TOPIC_PERMISSIONS, ROOT,
         .permissions = {ALICE, .exchange = BYTES("amq.topic"),
                         .patterns[ACCESS_WRITE] = BYTES("(")}},
        {CATALOG_PUT_POLICY, ROOT,
         .policy = {.name = BYTES("p"),
                    .pattern = BYTES("("),
                    .apply_to = TARGET_ALL,
                    .targets = TARGET_ALL}},
        {CATALOG_ADD_QUEUE, ROOT,
         .add_queue = {.name = BYTES("\xff"), .durable = true, ON_NODE(1)}},
        {CATALOG_ADD_EXCHANGE, ROOT,
         .add_exchange = {.name = BYTES("x"), .arguments = buffer_bytes(&odd)}},
    };
    struct catalog *catalog = catalog_with_alice();
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        struct catalog_command command = commands[i];
        assert_false(command_validate(&command, &err));
        command.is_validated = true;
        must_apply(catalog, &command);
    }
    must_apply(catalog, COMMAND(CATALOG_BIND, ROOT, .is_validated = true,
                                .binding = {.source = BYTES("amq.match"),
                                            .destination = BYTES("\xff"),
                                            .arguments = buffer_bytes(&odd)}));

    struct catalog *copy = restored_from(catalog, state_new(catalog->hash_key));
    assert_same_state(catalog, copy);
    struct access access = access_of(copy, BYTES("alice"));
    assert_false(access_check(&access, ACCESS_READ, RESOURCE_QUEUE, BYTES("("), &err));
    assert_true(access_check(&access, ACCESS_WRITE, RESOURCE_QUEUE, BYTES("("), &err));
    assert_false(access_check_topic(&access, ACCESS_WRITE,
                                    vhost_find_exchange(root_of(copy), BYTES("amq.topic")),
                                    BYTES("("), &err));
    access_end(&access);
    assert_null(vhost_find_queue(root_of(copy), BYTES("\xff"))->policies[POLICY_USER]);
    state_free(&copy);
    state_free(&catalog);
    buffer_free(&odd);
}

static void a_binding_that_its_proposer_found_unfit_is_refused_everywhere(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    add_queue(catalog, "q");
    must_refuse(
        catalog,
        COMMAND(CATALOG_BIND, ROOT, .is_validated = true,
                .binding = {.source = BYTES("amq.direct"),
                            .destination = BYTES("q"),
                            .unfit_types = 1U << EXCHANGE_DIRECT}),
        "PRECONDITION_FAILED - the binding does not suit exchange 'amq.direct' in vhost '/'");
    state_free(&catalog);
}

static void what_the_first_release_logged_and_refused_stays_refused(void **state) {
    (void)state;
    struct catalog *catalog = catalog_with_alice();
    struct catalog_command hyphen = {
        CATALOG_SET_PERMISSIONS, ROOT,
        .permissions = {ALICE, .patterns[ACCESS_READ] = BYTES("[\\w-.]")}};
    struct error err;
    assert_false(try_apply(catalog, &hyphen).ok);
    assert_null(vhost_find_grant(root_of(catalog), BYTES("alice")));
    assert_true(command_validate(&hyphen, &err));
    must_apply(catalog, &hyphen);
    state_free(&catalog);
}

static void a_hyphen_after_a_class_is_a_hyphen(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"^[\\w-.]+$", "a-b.c", "a:b"},
        {"^[[:alpha:]-_0-9]+$", "a-5_", "a."},
        {"^[\\p{L}-.][\\d-x]$", "--", "a."},
        {"^\\Q\\w-\\E[\\s-z]\\\\w-$", "\\w--\\w-", "\\w-y\\w-"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct pattern *pattern = pattern_load(bytes_of(cases[i][0]));
        assert_true(pattern_matches(pattern, bytes_of(cases[i][1])));
        assert_false(pattern_matches(pattern, bytes_of(cases[i][2])));
        pattern_free(&pattern);
    }
}

static void a_snapshot_tells_that_a_user_was_deleted_and_made_again(void **state) {
    (void)state;
    struct catalog *catalog = catalog_with_alice(), *behind = catalog_with_alice();
    uint64_t epoch = catalog_find_user(behind, BYTES("alice"))->login_epoch;
    catalog->applied++;
    must_apply(catalog, COMMAND(CATALOG_DELETE_USER, .delete_user = {.name = BYTES("alice")}));
    catalog->applied++;
    must_apply(catalog, COMMAND(CATALOG_PUT_USER, .put_user = {.name = BYTES("alice")}));
    assert_int_not_equal(
        catalog_find_user(restored_from(catalog, behind), BYTES("alice"))->login_epoch, epoch);
    state_free(&behind);
    state_free(&catalog);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_another_node_accepted_is_applied_and_restored),
        cmocka_unit_test(a_binding_that_its_proposer_found_unfit_is_refused_everywhere),
        cmocka_unit_test(what_the_first_release_logged_and_refused_stays_refused),
        cmocka_unit_test(a_hyphen_after_a_class_is_a_hyphen),
        cmocka_unit_test(a_snapshot_tells_that_a_user_was_deleted_and_made_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
