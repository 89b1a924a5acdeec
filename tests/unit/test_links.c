/* The pump's promises under seeded refusals, and the catalog's record of a link. */
#include "bridge/pump.h"
#include "catalog/state.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { MESSAGES = 200, MOST_PUBLISHES = 100000 };

struct rig {
    struct pump pump;
    uint64_t seed, finished, published;
    uint64_t tag_of[MOST_PUBLISHES + 1];
    bool is_answered[MOST_PUBLISHES + 1], is_stored[MESSAGES + 1];
};

static uint64_t draw(struct rig *rig, uint64_t below) {
    rig->seed = rig->seed * UINT64_C(6364136223846793005) + 1442695040888963407;
    return (rig->seed >> 33) % below;
}

static enum send_result send_parcel(struct pump *pump, struct parcel *parcel) {
    struct rig *rig = container_of(pump, struct rig, pump);
    assert_false(rig->is_stored[parcel->tag]);
    if (draw(rig, 10) == 0)
        return SEND_LATER;
    assert_true(rig->published < MOST_PUBLISHES);
    rig->tag_of[++rig->published] = parcel->tag;
    return SEND_PUBLISHED;
}

static void finish_parcel(struct pump *pump, const struct parcel *parcel, bool is_last) {
    (void)is_last;
    struct rig *rig = container_of(pump, struct rig, pump);
    assert_int_equal(parcel->tag, ++rig->finished);
    assert_true(rig->is_stored[parcel->tag]);
}

static void do_nothing(struct pump *pump) {
    (void)pump;
}

/* Answers any range, which may hold numbers that were answered before or never used. */
static void answer_some(struct rig *rig) {
    uint64_t last = draw(rig, rig->published + 3), first = draw(rig, 2) == 0 ? 0 : last;
    last = draw(rig, 4) == 0 ? rig->published + 1 : last;
    bool is_stored = draw(rig, 4) != 0;
    for (uint64_t n = first > 0 ? first : 1; n <= last && n <= rig->published; n++) {
        rig->is_stored[rig->tag_of[n]] |= is_stored && !rig->is_answered[n];
        rig->is_answered[n] = true;
    }
    pump_confirm(&rig->pump, first, last, is_stored);
}

static void a_message_is_settled_in_order_once_stored_and_never_sent_after_that(void **state) {
    (void)state;
    static const struct pump_events events = {send_parcel, finish_parcel, do_nothing};
    for (uint64_t seed = 1; seed <= 50; seed++) {
        struct loop loop;
        struct rig *rig = memory_zalloc(sizeof *rig);
        rig->seed = seed;
        loop_init(&loop, (struct hash_key){0});
        pump_init(&rig->pump, &loop, &events);
        for (uint64_t taken = 0, turns = 0; rig->finished < MESSAGES; turns++) {
            if (turns > 100000)
                fail_msg("seed %u does not finish", (unsigned)seed);
            for (uint64_t count = draw(rig, 5); count > 0 && taken < MESSAGES; count--)
                pump_take(&rig->pump, &(struct parcel){slice_copy(BYTES("m")), .tag = ++taken});
            answer_some(rig);
            loop.now_ms += 100;
            loop_run_turn(&loop);
        }
        assert_int_equal(rig->pump.held_bytes, 0);
        pump_free(&rig->pump);
        loop_free(&loop);
        free(rig);
    }
}

#define PARAMETER(...) ((struct command_parameter){.component = BYTES("shovel"), __VA_ARGS__})

static bool apply(struct catalog *catalog, enum catalog_op op, struct command_parameter parameter) {
    struct catalog_result result;
    state_apply(catalog, &(struct catalog_command){op, BYTES("v"), .parameter = parameter},
                &result);
    return result.ok;
}

static const struct vhost_parameter *find(const struct catalog *catalog, const char *name) {
    return vhost_find_parameter(catalog_find_vhost(catalog, BYTES("v")), BYTES("shovel"),
                                bytes_of(name));
}

static struct catalog *new_catalog(void) {
    static const struct hash_key key = {1, 2};
    struct catalog *catalog = state_new(&key);
    struct catalog_result result;
    state_apply(catalog, &(struct catalog_command){CATALOG_PUT_VHOST, .put_vhost.name = BYTES("v")},
                &result);
    return catalog;
}

static void progress_outlasts_a_snapshot_and_a_repeat_but_not_new_settings(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog(), *follower = new_catalog();
    const struct bytes name = BYTES("s");
    const struct command_parameter first =
        PARAMETER(.name = name, .value = BYTES("\1at\1"), .author = BYTES("a:b"));
    assert_true(apply(catalog, CATALOG_PUT_VHOST_PARAMETER, first));
    assert_true(
        apply(catalog, CATALOG_SET_PARAMETER_RUN, PARAMETER(.name = name, .run = {7, 8, 9})));
    assert_true(apply(catalog, CATALOG_PUT_VHOST_PARAMETER, first));
    assert_true(apply(follower, CATALOG_PUT_VHOST_PARAMETER, PARAMETER(.name = BYTES("stale"))));

    struct buffer snapshot = {0};
    struct error err;
    snapshot_write(&snapshot, catalog);
    assert_true(snapshot_restore(follower, buffer_bytes(&snapshot), &err));
    const struct vhost_parameter *copy = find(follower, "s");
    uint64_t id = find(catalog, "s")->id;
    assert_null(find(follower, "stale"));
    assert_true(copy->id == id && bytes_is(copy->author, "a:b"));
    assert_true(copy->run.node == 7 && copy->run.moved == 8 && copy->run.position == 9);

    assert_true(apply(follower, CATALOG_PUT_VHOST_PARAMETER, PARAMETER(.name = name)));
    assert_true(copy->run.node == 7 && copy->run.moved == 0);
    assert_false(
        apply(follower, CATALOG_DELETE_VHOST_PARAMETER, PARAMETER(.name = name, .id = id)));
    buffer_free(&snapshot);
    state_free(&catalog);
    state_free(&follower);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_is_settled_in_order_once_stored_and_never_sent_after_that),
        cmocka_unit_test(progress_outlasts_a_snapshot_and_a_repeat_but_not_new_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
