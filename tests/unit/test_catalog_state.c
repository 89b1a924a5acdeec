/* The catalog's commands, snapshots and imports. */
#include "unit/catalog_rig.h"

#include "base/cursor.h"
#include "catalog/command_tags.h"
#include "catalog/password.h"
#include "unit/access_rig.h"

#include <stdio.h>

static const struct bytes none = {0};

/* Stands for the broker: it attaches memory to each queue, so a missing notice is a leak. */
struct watcher {
    struct catalog_observer observer;
    size_t queues, changes, removed_users;
};

static void watch(struct catalog_observer *observer, const struct catalog_event *event) {
    struct watcher *watcher = container_of(observer, struct watcher, observer);
    if (event->change == CATALOG_QUEUE_ADDED) {
        assert_null(event->queue->attachment);
        event->queue->attachment = memory_alloc(1);
        watcher->queues++;
    } else if (event->change == CATALOG_QUEUE_REMOVING) {
        assert_non_null(event->queue->attachment);
        free(event->queue->attachment);
        watcher->queues--;
    }
    watcher->changes += event->change == CATALOG_QUEUE_CHANGED;
    watcher->removed_users += event->change == CATALOG_USER_REMOVING;
}

static void free_watched(struct catalog **catalog) {
    catalog_for_each_linked (struct queue_def, queue, &(*catalog)->queues, in_catalog)
        free(queue->attachment);
    state_free(catalog);
}

static void put_number(struct buffer *out, enum command_tag tag, uint64_t number) {
    write_u8(out, tag);
    write_varint(out, number);
}

static void put_text(struct buffer *out, enum command_tag tag, struct bytes text) {
    put_number(out, tag, text.len);
    write_bytes(out, text);
}

/* It is decoded from every tag, whether its operation has it or not, and is valid until the next
 * call. */
static struct catalog_command random_command(uint64_t *seed, const struct catalog *catalog,
                                             struct bytes arguments) {
    static const enum catalog_op common[] = {
        CATALOG_ADD_QUEUE, CATALOG_ADD_QUEUE, CATALOG_ADD_EXCHANGE, CATALOG_BIND,
        CATALOG_BIND,      CATALOG_BIND,      CATALOG_PUT_POLICY,   CATALOG_PUT_VHOST,
        CATALOG_PUT_USER,  CATALOG_PUT_NODE,  CATALOG_KEEP_QUEUE,   CATALOG_SET_CLOSING};
    static const char *const names[] = {"/", "a", "b", "c"};
    static const char *const patterns[] = {"", "^a", ".*", "[bc]", "("};
    uint32_t node = 1 + draw(seed, 3);
    enum catalog_op op =
        draw(seed, 2) ? PICK(seed, common) : 1 + draw(seed, CATALOG_STAGE_IMPORT - 1);
    bool adds = op == CATALOG_ADD_QUEUE || op == CATALOG_ADD_EXCHANGE;
    static struct buffer out;
    out.len = 0;
    write_u8(&out, op);
    put_text(&out, TAG_VHOST, bytes_of(names[draw(seed, 2)]));
    put_text(&out, TAG_ARGUMENTS, arguments);
    const enum command_tag texts[] = {TAG_USER, TAG_NAME, TAG_DESTINATION, TAG_TAGS, TAG_VALUE};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        put_text(&out, texts[i], bytes_of(PICK(seed, names)));
    const enum command_tag flags[] = {TAG_DURABLE, TAG_AUTO_DELETE, TAG_TO_EXCHANGE, TAG_ENABLED};
    for (size_t i = 0; i < ARRAY_LEN(flags); i++)
        put_number(&out, flags[i], draw(seed, 2));
    put_text(&out, TAG_KEY, BYTES("1"));
    struct bytes pattern = bytes_of(PICK(seed, patterns));
    put_text(&out, TAG_PATTERN, pattern);
    put_text(&out, TAG_READ_PATTERN, pattern);
    put_number(&out, TAG_POLICY_KIND, draw(seed, POLICY_KIND_COUNT));
    unsigned targets = draw(seed, 2) ? TARGET_ALL : TARGET_QUORUM;
    put_number(&out, TAG_APPLY_TO, targets);
    put_number(&out, TAG_TARGETS, targets);
    put_number(&out, TAG_EXCHANGE_TYPE, draw(seed, EXCHANGE_TYPE_COUNT));
    put_number(&out, TAG_QUEUE_TYPE, draw(seed, QUEUE_DELAY));
    put_number(&out, TAG_LIMIT, draw(seed, 2));
    struct members members = {draw(seed, 2), 1 + draw(seed, 2), 0, {node, node % 3 + 1}};
    members.version = adds ? 0 : members.version;
    write_u8(&out, TAG_MEMBERS);
    members_encode(&members, &out);
    if (draw(seed, 4) == 0) {
        put_number(&out, TAG_OWNER_NODE, node);
        put_number(&out, TAG_OWNER_INCARNATION, 1);
        put_number(&out, TAG_OWNER_CONNECTION, 1);
    }
    if (!adds) {
        put_number(&out, TAG_NUMBER, draw(seed, 5));
        put_number(&out, TAG_NODE, node);
        put_number(&out, TAG_HEIR, draw(seed, 2) ? 4 : 0);
        unsigned skip = draw(seed, 4);
        catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
            if (op >= CATALOG_DELETE_QUEUE && skip-- == 0)
                put_number(&out, TAG_ID, queue->id);
    }
    write_u8(&out, 0);
    struct cursor in = cursor_over(buffer_bytes(&out));
    struct catalog_command command;
    assert_true(command_decode(&in, &command));
    return command;
}

static void assert_policies_in_effect(const struct catalog *catalog) {
    catalog_for_each (struct vhost, vhost, &catalog->vhosts)
        catalog_for_each (struct queue_def, queue, &vhost->queues)
            for (int kind = 0; kind < POLICY_KIND_COUNT; kind++)
                assert_ptr_equal(queue->policies[kind],
                                 vhost_choose_policy(vhost, kind, 1U << queue->type, queue->name));
}

static void restore(struct catalog *to, const struct catalog *from) {
    struct buffer snapshot = {0};
    struct error err;
    snapshot_write(&snapshot, from);
    if (!snapshot_restore(to, buffer_bytes(&snapshot), &err))
        fail_msg("%s", err.text);
    buffer_free(&snapshot);
}

static void a_replica_that_catches_up_by_snapshots_equals_one_that_saw_every_command(void **state) {
    (void)state;
    struct buffer arguments = {0};
    table_put_text(&arguments, "x-delayed-type", "topic");
    table_put_text(&arguments, "alternate-exchange", "a");
    for (uint64_t first = 1; first <= 30; first++) {
        print_message("seed %d\n", (int)first);
        uint64_t seed = first;
        struct catalog *leader = new_catalog(), *replica = new_catalog();
        struct watcher watcher = {.observer.changed = watch};
        catalog_observe(replica, &watcher.observer);
        for (int round = 0; round < 40; round++) {
            bool is_away = draw(&seed, 2);
            for (unsigned i = draw(&seed, 40); i > 0; i--) {
                struct catalog_command command =
                    random_command(&seed, leader, buffer_bytes(&arguments));
                replica->applied = ++leader->applied;
                bool ok = try_apply(leader, &command).ok;
                if (!is_away)
                    assert_int_equal(try_apply(replica, &command).ok, ok);
            }
            if (is_away)
                restore(replica, leader);
            assert_same_state(leader, replica);
            assert_policies_in_effect(leader);
            assert_policies_in_effect(replica);
            assert_int_equal(watcher.queues, leader->queues_by_id.count);
            assert_int_equal(replica->binding_count, leader->binding_count);
            assert_int_equal(catalog_node_load(replica, 1).replicas,
                             catalog_node_load(leader, 1).replicas);
        }
        state_free(&leader);
        free_watched(&replica);
    }
    buffer_free(&arguments);
}

static void a_replica_hears_from_a_snapshot_that_a_user_was_made_again(void **state) {
    (void)state;
    struct catalog *leader = new_catalog(), *replica = new_catalog();
    struct watcher watcher = {.observer.changed = watch};
    catalog_observe(replica, &watcher.observer);
    leader->applied++;
    must_apply(leader, COMMAND(CATALOG_PUT_USER, .put_user = {.name = BYTES("stays")}));
    must_apply(leader, COMMAND(CATALOG_PUT_USER, .put_user = {.name = BYTES("u")}));
    restore(replica, leader);
    leader->applied++;
    must_apply(leader, COMMAND(CATALOG_DELETE_USER, .delete_user = {.name = BYTES("u")}));
    must_apply(leader, COMMAND(CATALOG_PUT_USER, .put_user = {.name = BYTES("u")}));
    restore(replica, leader);
    assert_int_equal(watcher.removed_users, 1);
    assert_same_state(leader, replica);
    state_free(&leader);
    free_watched(&replica);
}

static void a_snapshot_of_a_newer_format_is_refused(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    struct error err;
    assert_false(snapshot_restore(catalog, BYTES("\3"), &err));
    assert_string_equal(err.text, "the catalog's snapshot, of format 3, " NEWER_RELEASE_ADVICE);
    assert_non_null(root_of(catalog));
    state_free(&catalog);
}

static void an_import_with_one_bad_command_changes_nothing(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog(), *untouched = new_catalog();
    struct catalog_import import = {0};
    catalog_import_add(&import, COMMAND(CATALOG_PUT_USER, .put_user = {.name = BYTES("u")}));
    catalog_import_add(
        &import, COMMAND(CATALOG_ADD_QUEUE, ROOT, .add_queue = {.name = BYTES("q"), ON_NODE(1)}));
    catalog_import_add(
        &import,
        COMMAND(CATALOG_BIND, ROOT, .binding = {.source = BYTES("x"), .destination = BYTES("q")}));
    struct bytes all = buffer_bytes(&import.commands);
    struct catalog_result result = try_apply(
        catalog, COMMAND(CATALOG_FINISH_IMPORT, .import_part = {.node = 1, .commands = all}));
    assert_string_equal(result.error.text, "NOT_FOUND - no exchange 'x' in vhost '/'");
    assert_int_equal(result.failed_command, 2);
    assert_same_state(catalog, untouched);

    add_exchange(catalog, "x", EXCHANGE_FANOUT, none);
    const struct catalog_command *rest =
        COMMAND(CATALOG_FINISH_IMPORT,
                .import_part = {.node = 1, .offset = 5, .commands = bytes_skip(all, 5)});
    must_refuse(catalog, rest, "INTERNAL_ERROR - a part of the import was lost");
    must_apply(catalog, COMMAND(CATALOG_STAGE_IMPORT,
                                .import_part = {.node = 1, .commands = {all.data, 5}}));
    assert_null(catalog_find_user(catalog, BYTES("u")));
    must_apply(catalog, rest);
    assert_int_equal(catalog->binding_count, 1);

    must_apply(catalog, COMMAND(CATALOG_DELETE_USER, .delete_user = {.name = BYTES("u")}));
    must_apply(catalog,
               COMMAND(CATALOG_FINISH_IMPORT,
                       .import_part = {.node = 1, .commands = all, .only_if_unseeded = true}));
    assert_null(catalog_find_user(catalog, BYTES("u")));
    catalog_import_free(&import);
    state_free(&catalog);
    state_free(&untouched);
}

static void an_import_does_what_its_commands_would_do_one_by_one_or_else_nothing(void **state) {
    (void)state;
    struct buffer arguments = {0};
    table_put_text(&arguments, "x-delayed-type", "topic");
    struct catalog *catalog = new_catalog(), *model = new_catalog(), *before = new_catalog();
    uint64_t seed = 1;
    int succeeded = 0;
    for (int round = 0; round < 3000; round++) {
        struct catalog_command command = random_command(&seed, catalog, buffer_bytes(&arguments));
        try_apply(catalog, &command);
        state_free(&model); /* after a failed import, it has used ids that are still free */
        model = new_catalog();
        restore(model, catalog);
        restore(before, catalog);
        struct buffer commands = {0};
        size_t count = 0, failed = SIZE_MAX;
        for (int i = 0; i < 4; i++) {
            command = random_command(&seed, catalog, buffer_bytes(&arguments));
            if (!command_fits_import(&command))
                continue;
            if (command.op == CATALOG_ADD_QUEUE)
                command.add_queue.max_queues = draw(&seed, 30);
            if (command.op == CATALOG_ADD_EXCHANGE)
                command.add_exchange.max_exchanges = draw(&seed, 30);
            command_encode(&commands, &command);
            if (!try_apply(model, &command).ok && failed == SIZE_MAX)
                failed = count;
            count++;
        }
        struct catalog_result result = try_apply(
            catalog, COMMAND(CATALOG_FINISH_IMPORT,
                             .import_part = {.node = 1, .commands = buffer_bytes(&commands)}));
        assert_int_equal(result.failed_command, failed);
        model->seeded |= result.ok;
        assert_same_state(catalog, result.ok ? model : before);
        succeeded += result.ok && count > 0;
        buffer_free(&commands);
    }
    assert_in_range(succeeded, 300, 2700);
    state_free(&catalog);
    state_free(&model);
    state_free(&before);
    buffer_free(&arguments);
}

static void a_long_chain_of_auto_delete_exchanges_goes_with_its_last_queue(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    size_t standard = catalog->exchange_count;
    uint64_t id = add_queue(catalog, "0")->id;
    for (int i = 1; i <= 20000; i++) {
        char name[16], previous[16];
        (void)snprintf(name, sizeof name, "%d", i);
        (void)snprintf(previous, sizeof previous, "%d", i - 1);
        must_apply(catalog, COMMAND(CATALOG_ADD_EXCHANGE, ROOT,
                                    .add_exchange = {.name = bytes_of(name), .auto_delete = true}));
        must_apply(catalog, COMMAND(CATALOG_BIND, ROOT,
                                    .binding = {.source = bytes_of(name),
                                                .destination = bytes_of(previous),
                                                .to_exchange = i > 1}));
    }
    must_apply(catalog, COMMAND(CATALOG_DELETE_QUEUE, .delete_queue = {.id = id}));
    assert_int_equal(catalog->exchange_count, standard);
    state_free(&catalog);
}

static void a_start_clears_the_transient_queues_of_that_node_and_reuses_no_id(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog(), *after_crash = new_catalog();
    add_queue(catalog, "durable");
    must_apply(catalog, COMMAND(CATALOG_ADD_QUEUE, ROOT,
                                .add_queue = {.name = BYTES("elsewhere"), ON_NODE(2)}));
    restore(after_crash, catalog);
    must_apply(catalog, COMMAND(CATALOG_ADD_QUEUE, ROOT,
                                .add_queue = {.name = BYTES("t"), ON_NODE(1), .owner = {1, 1, 1}}));
    uint64_t unsynced_id = vhost_find_queue(root_of(catalog), BYTES("t"))->id;
    must_apply(catalog, COMMAND(CATALOG_START_NODE, .start_node = {.node = 1, .incarnation = 2}));
    assert_null(vhost_find_queue(root_of(catalog), BYTES("t")));
    assert_int_equal(catalog->queue_count, 2);
    must_apply(after_crash,
               COMMAND(CATALOG_START_NODE, .start_node = {.node = 1, .incarnation = 2}));
    assert_true(add_queue(after_crash, "new")->id > unsynced_id);
    state_free(&catalog);
    state_free(&after_crash);
}

static void the_heir_of_a_forgotten_node_takes_its_place_in_durable_queues(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    must_apply(catalog, COMMAND(CATALOG_PUT_NODE, .put_node = {.node = 1, .name = BYTES("a@h")}));
    struct queue_def *classic = add_queue(catalog, "classic");
    must_apply(catalog, COMMAND(CATALOG_ADD_QUEUE, ROOT,
                                .add_queue = {.name = BYTES("transient"), ON_NODE(1)}));
    must_apply(catalog,
               COMMAND(CATALOG_ADD_QUEUE, ROOT,
                       .add_queue = {.name = BYTES("quorum"),
                                     .durable = true,
                                     .type = QUEUE_QUORUM,
                                     .placement.members = {.count = 3, .nodes = {1, 2, 3}}}));
    must_apply(catalog, COMMAND(CATALOG_FORGET_NODE, .forget_node = {.node = 1, .heir = 9}));
    const struct members *members = &vhost_find_queue(root_of(catalog), BYTES("quorum"))->members;
    assert_true(members->version == 1 && members_has(members, 9) && !members_has(members, 1));
    assert_int_equal(classic->home, 9);
    assert_int_equal(catalog->queue_count, 2);
    state_free(&catalog);
}

static void only_the_queues_that_a_policy_touches_are_told(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    struct watcher watcher = {.observer.changed = watch};
    catalog_observe(catalog, &watcher.observer);
    struct queue_def *queue = add_queue(catalog, "a");
    add_queue(catalog, "b");
    must_apply(catalog, COMMAND(CATALOG_PUT_POLICY, ROOT,
                                .policy = {.name = BYTES("p"),
                                           .pattern = BYTES("^a"),
                                           .apply_to = TARGET_ALL,
                                           .targets = TARGET_ALL}));
    assert_non_null(queue->policies[POLICY_USER]);
    must_apply(catalog, COMMAND(CATALOG_DELETE_POLICY, ROOT, .policy = {.name = BYTES("p")}));
    assert_null(queue->policies[POLICY_USER]);
    assert_int_equal(watcher.changes, 2);
    free_watched(&catalog);
}

static void a_password_hash_is_the_salt_and_the_digest_of_salt_and_password(void **state) {
    (void)state;
    /* The worked example of RabbitMQ's guide to passwords. */
    struct bytes known =
        BYTES("\x90\x8d\xc6\x0a\xa5\xb9\x24\xb3\x09\x6b\x88\x97\xd6\x5a\x3b\x5f\x80\xfa"
              "\x5d\xb6\x2a\x94\xb8\x31\x22\xcd\xf4\xf8\xfe\xad\x10\xd5\x15\xd8\xf3\x91");
    struct catalog *catalog = new_catalog();
    must_apply(catalog,
               COMMAND(CATALOG_PUT_USER, .put_user = {.name = BYTES("u"), .password_hash = known}));
    must_apply(catalog, COMMAND(CATALOG_PUT_USER, .put_user = {.name = BYTES("passwordless")}));
    assert_non_null(password_check(catalog, BYTES("u"), BYTES("test12")));
    assert_null(password_check(catalog, BYTES("u"), BYTES("test13")));
    assert_null(password_check(catalog, BYTES("nobody"), BYTES("test12")));
    assert_null(password_check(catalog, BYTES("passwordless"), none));
    state_free(&catalog);
}

static void a_topic_permission_takes_the_user_s_name_literally(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    struct bytes user = BYTES("a.*");
    const struct exchange *topic = vhost_find_exchange(root_of(catalog), BYTES("amq.topic"));
    struct error err;
    must_apply(catalog, COMMAND(CATALOG_PUT_USER, .put_user = {.name = user}));
    must_apply(catalog, COMMAND(CATALOG_SET_PERMISSIONS, ROOT, .permissions = {.user = user}));
    struct access access = access_of(catalog, user);
    assert_true(access_check_topic(&access, ACCESS_WRITE, topic, BYTES("abc"), &err));
    must_apply(catalog,
               COMMAND(CATALOG_SET_TOPIC_PERMISSIONS, ROOT,
                       .permissions = {.user = user,
                                       .exchange = topic->name,
                                       .patterns = {[ACCESS_WRITE] = BYTES("^{username}$")}}));
    assert_true(access_check_topic(&access, ACCESS_WRITE, topic, BYTES("a.*"), &err));
    assert_false(access_check_topic(&access, ACCESS_WRITE, topic, BYTES("abc"), &err));
    assert_false(access_check_topic(&access, ACCESS_READ, topic, BYTES("a.*"), &err));
    access_end(&access);
    state_free(&catalog);
}

static void a_pattern_that_backtracks_for_ever_refuses_instead(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    struct bytes user = BYTES("u");
    uint8_t name[NAME_MAX_BYTES];
    struct error err;
    memset(name, 'a', sizeof name);
    name[sizeof name - 1] = '!';
    must_apply(catalog, COMMAND(CATALOG_PUT_USER, .put_user = {.name = user}));
    must_apply(catalog, COMMAND(CATALOG_SET_PERMISSIONS, ROOT,
                                .permissions = {.user = user,
                                                .patterns = {[ACCESS_READ] = BYTES("^(a+)+$")}}));
    struct access access = access_of(catalog, user);
    assert_true(access_check(&access, ACCESS_READ, RESOURCE_QUEUE, BYTES("aaa"), &err));
    assert_false(access_check(&access, ACCESS_READ, RESOURCE_QUEUE,
                              (struct bytes){name, sizeof name}, &err));
    access_end(&access);
    state_free(&catalog);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replica_that_catches_up_by_snapshots_equals_one_that_saw_every_command),
        cmocka_unit_test(a_replica_hears_from_a_snapshot_that_a_user_was_made_again),
        cmocka_unit_test(a_snapshot_of_a_newer_format_is_refused),
        cmocka_unit_test(an_import_with_one_bad_command_changes_nothing),
        cmocka_unit_test(an_import_does_what_its_commands_would_do_one_by_one_or_else_nothing),
        cmocka_unit_test(a_long_chain_of_auto_delete_exchanges_goes_with_its_last_queue),
        cmocka_unit_test(a_start_clears_the_transient_queues_of_that_node_and_reuses_no_id),
        cmocka_unit_test(the_heir_of_a_forgotten_node_takes_its_place_in_durable_queues),
        cmocka_unit_test(only_the_queues_that_a_policy_touches_are_told),
        cmocka_unit_test(a_password_hash_is_the_salt_and_the_digest_of_salt_and_password),
        cmocka_unit_test(a_topic_permission_takes_the_user_s_name_literally),
        cmocka_unit_test(a_pattern_that_backtracks_for_ever_refuses_instead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
