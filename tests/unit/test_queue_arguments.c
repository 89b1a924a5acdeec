/* Arguments and policies: their checks, and the settings that they add up to. */
#include "unit/catalog_rig.h"

#include "queue/settings/argument_table.h"
#include "queue/settings/arguments.h"
#include "queue/settings/settings.h"

#include <stdio.h>

static const struct queue_defaults defaults = {.consumer_timeout_ms = 1800000};

/* A table from "name=12 other=text", in memory that lasts until the test ends. */
static struct bytes table_of(void **state, const char *text) {
    struct buffer table = {0};
    char name[64], value[64];
    for (int used; sscanf(text, " %63[^=]=%63s%n", name, value, &used) == 2; text += used) {
        char *end;
        long long number = strtoll(value, &end, 10);
        if (*end == '\0')
            table_put_i64(&table, name, number);
        else
            table_put_text(&table, name, value);
    }
    struct buffer *arena = *state;
    uint8_t *copy = buffer_extend(arena, table.len);
    struct bytes kept = {copy, table.len};
    bytes_put(copy, buffer_bytes(&table));
    buffer_free(&table);
    return kept;
}

static int set_up(void **state) {
    *state = memory_zalloc(sizeof(struct buffer));
    buffer_reserve(*state, 1 << 16);
    return 0;
}

static int tear_down(void **state) {
    buffer_free(*state);
    free(*state);
    return 0;
}

static void bad_arguments_are_refused_in_rabbitmq_s_words(void **state) {
    static const struct {
        enum queue_type type;
        const char *arguments, *text;
    } cases[] = {
        {QUEUE_CLASSIC, "x-max-length=-1", "invalid arg 'x-max-length' for Q: {value_negative,-1}"},
        {QUEUE_CLASSIC, "x-expires=0", "invalid arg 'x-expires' for Q: {value_zero,0}"},
        {QUEUE_QUORUM, "x-message-ttl=315360000001",
         "invalid arg 'x-message-ttl' for Q: {value_too_large,315360000001}"},
        {QUEUE_CLASSIC, "x-message-ttl=soon",
         "invalid arg 'x-message-ttl' for Q: \"expected integer, got longstr\""},
        {QUEUE_CLASSIC, "x-max-priority=256",
         "invalid arg 'x-max-priority' for Q: {max_value_exceeded,256}"},
        {QUEUE_CLASSIC, "x-overflow=spill", "invalid arg 'x-overflow' for Q: invalid_overflow"},
        {QUEUE_CLASSIC, "x-single-active-consumer=1",
         "invalid arg 'x-single-active-consumer' for Q: {unacceptable_type,long}"},
        {QUEUE_CLASSIC, "x-dead-letter-routing-key=k",
         "invalid arg 'x-dead-letter-routing-key' for Q: routing_key_but_no_dlx_defined"},
        {QUEUE_STREAM, "x-max-age=7d", "invalid arg 'x-max-age' for Q: invalid_max_age"},
        {QUEUE_STREAM, "x-max-age=99999999999999999Y",
         "invalid arg 'x-max-age' for Q: invalid_max_age"},
        {QUEUE_QUORUM, "x-max-priority=5",
         "invalid arg 'x-max-priority' for Q of queue type rabbit_quorum_queue"},
        {QUEUE_STREAM, "x-message-ttl=5",
         "invalid arg 'x-message-ttl' for Q of queue type rabbit_stream_queue"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        assert_false(queue_arguments_validate(cases[i].type, table_of(state, cases[i].arguments),
                                              "Q", &err));
        assert_string_equal(error_detail(&err), cases[i].text);
    }
}

static struct queue_settings settings_of(void **state, enum queue_type type, const char *arguments,
                                         const char *policy, const char *operator_policy) {
    struct policy policies[] = {{.definition = table_of(state, policy)},
                                {.definition = table_of(state, operator_policy)}};
    struct queue_def queue = {.type = type,
                              .arguments = table_of(state, arguments),
                              .policies = {&policies[0], &policies[1]}};
    struct queue_settings settings;
    queue_settings_resolve(&settings, &queue, &defaults);
    return settings;
}

static void arguments_and_policies_merge_by_the_rule_of_each_setting(void **state) {
    assert_int_equal(
        settings_of(state, QUEUE_CLASSIC, "x-max-length=5", "max-length=9", "max-length=7")
            .max_length,
        5);
    assert_int_equal(
        settings_of(state, QUEUE_CLASSIC, "x-max-length=9", "max-length=8", "max-length=7")
            .max_length,
        7);
    assert_int_equal(
        settings_of(state, QUEUE_STREAM, "x-max-length-bytes=5", "max-length-bytes=9", "")
            .max_length_bytes,
        9);
    assert_int_equal(
        settings_of(state, QUEUE_CLASSIC, "x-overflow=drop-head", "overflow=reject-publish", "")
            .overflow,
        OVERFLOW_DROP_HEAD);
    assert_int_equal(
        settings_of(state, QUEUE_QUORUM, "x-overflow=drop-head", "overflow=reject-publish", "")
            .overflow,
        OVERFLOW_REJECT_PUBLISH);
    assert_int_equal(settings_of(state, QUEUE_QUORUM, "x-delivery-limit=-1", "delivery-limit=3", "")
                         .delivery_limit,
                     3);
    assert_int_equal(settings_of(state, QUEUE_QUORUM, "x-delivery-limit=-1", "", "").delivery_limit,
                     UNLIMITED);
}

static void the_defaults_depend_on_the_type(void **state) {
    struct queue_settings classic = settings_of(state, QUEUE_CLASSIC, "", "", "");
    struct queue_settings quorum = settings_of(state, QUEUE_QUORUM, "", "", "");
    assert_true(classic.delivery_limit == UNLIMITED && classic.consumer_timeout_ms == UNLIMITED);
    assert_true(quorum.delivery_limit == 20 && quorum.consumer_timeout_ms == 1800000);
    assert_true(classic.max_priority == 0 && quorum.max_priority == 31);
    assert_null(quorum.dead_letter_exchange.data);
}

static void at_least_once_needs_an_exchange_and_reject_publish(void **state) {
    const char *asked = "x-dead-letter-exchange=x x-dead-letter-strategy=at-least-once";
    assert_int_equal(settings_of(state, QUEUE_QUORUM, asked, "", "").dead_letter_strategy,
                     DEAD_LETTER_AT_MOST_ONCE);
    assert_int_equal(
        settings_of(state, QUEUE_QUORUM, asked, "overflow=reject-publish", "").dead_letter_strategy,
        DEAD_LETTER_AT_LEAST_ONCE);
}

static unsigned targets_of(void **state, unsigned apply_to, const char *definition) {
    struct command_policy command = {.apply_to = apply_to,
                                     .definition = table_of(state, definition)};
    struct error err;
    return policy_validate(&command, &err) ? command.targets : 0;
}

static void a_policy_passes_over_the_types_that_lack_one_of_its_keys(void **state) {
    assert_int_equal(targets_of(state, TARGET_QUEUES, "max-length-bytes=1"), TARGET_QUEUES);
    assert_int_equal(targets_of(state, TARGET_QUEUES, "max-length=1"),
                     TARGET_CLASSIC | TARGET_QUORUM);
    assert_int_equal(targets_of(state, TARGET_QUEUES, "delivery-limit=1"), TARGET_QUORUM);
    assert_int_equal(targets_of(state, TARGET_CLASSIC, "delivery-limit=1"), TARGET_CLASSIC);
    assert_int_equal(targets_of(state, TARGET_QUEUES, "max-age=1h max-length=1"), 0);
    assert_int_equal(targets_of(state, TARGET_QUORUM, "delayed-retry-type=all"), 0);
}

static void only_a_name_close_to_a_known_argument_is_a_near_miss(void **state) {
    (void)state;
    assert_string_equal(queue_argument_near_miss(BYTES("x-mesage-ttl")), "x-message-ttl");
    assert_string_equal(queue_argument_near_miss(BYTES("x_max_length")), "x-max-length");
    assert_string_equal(queue_argument_near_miss(BYTES("dead-letter-exchange")),
                        "x-dead-letter-exchange");
    static const char *const innocent[] = {"x-message-ttl", "x-team", "owner", "x-ha-policy",
                                           "x-max-hops"};
    for (size_t i = 0; i < ARRAY_LEN(innocent); i++)
        assert_null(queue_argument_near_miss(bytes_of(innocent[i])));
}

static void a_stream_offset_is_a_place_a_number_or_an_age(void **state) {
    struct vhost vhost = {.name = BYTES("/")};
    struct queue_def stream = {.name = BYTES("s"), .vhost = &vhost, .type = QUEUE_STREAM};
    struct consumer_settings got;
    struct error err;
    assert_true(
        consumer_settings_parse(&got, &stream, table_of(state, "x-stream-offset=last"), 0, &err));
    assert_int_equal(got.start, STREAM_LAST);
    assert_true(
        consumer_settings_parse(&got, &stream, table_of(state, "x-stream-offset=7"), 0, &err));
    assert_true(got.start == STREAM_OFFSET && got.start_at == 7);
    assert_true(
        consumer_settings_parse(&got, &stream, table_of(state, "x-stream-offset=2s"), 5000, &err));
    assert_true(got.start == STREAM_TIME && got.start_at == 3000);
    assert_false(
        consumer_settings_parse(&got, &stream, table_of(state, "x-stream-offset=soon"), 0, &err));
    assert_false(consumer_settings_parse(&got, &stream, table_of(state, "x-priority=1"), 0, &err));
}

static void put_cell(struct buffer *row, const char *name) {
    if (name != NULL)
        buffer_printf(row, " `%s`", name);
    buffer_printf(row, " |");
}

static void put_targets(struct buffer *row, unsigned targets) {
    const char *separator = " ";
    for (unsigned type = 0; (1U << type) <= targets; type++) {
        if (targets & (1U << type)) {
            buffer_printf(row, "%s%s", separator,
                          (1U << type) == TARGET_EXCHANGE ? "exchange" : queue_type_name(type));
            separator = ", ";
        }
    }
}

static void check_row(const char *page, const struct argument *argument) {
    static const char *const both[] = {"", " argument", " policy", " lower", " higher"};
    static const char *const by_operator[] = {"", " policy", " operator", " lower", " higher"};
    struct buffer start = {0}, end = {0};
    buffer_printf(&start, "\n|");
    put_cell(&start, argument->name);
    put_cell(&start, argument->key);
    if (argument->targets != 0) {
        put_targets(&start, argument->targets);
        buffer_printf(&start, " |");
        buffer_printf(&end, "|%s%s", both[argument->with_policy],
                      argument->policy_wins != 0 ? "; policy for" : "");
        put_targets(&end, argument->policy_wins);
        buffer_printf(&end, " |%s |", by_operator[argument->with_operator]);
    }
    const char *row = strstr(page, (const char *)start.data);
    if (row == NULL ||
        !bytes_equal((struct bytes){(const uint8_t *)strchr(row + 1, '\n') - end.len, end.len},
                     buffer_bytes(&end)))
        fail_msg("docs/policies.md lacks the row %s ... %.*s", start.data,
                 BYTES_ARG(buffer_bytes(&end)));
    buffer_free(&start);
    buffer_free(&end);
}

static void the_manual_lists_every_row_of_the_table(void **state) {
    (void)state;
    static char page[1 << 16];
    FILE *file = fopen("docs/policies.md", "r");
    assert_non_null(file);
    assert_in_range(fread(page, 1, sizeof page, file), 1, sizeof page - 1);
    assert_int_equal(fclose(file), 0);
    for (size_t i = 0; i < ARG_COUNT; i++)
        check_row(page, &queue_arguments[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_arguments_are_refused_in_rabbitmq_s_words),
        cmocka_unit_test(arguments_and_policies_merge_by_the_rule_of_each_setting),
        cmocka_unit_test(the_defaults_depend_on_the_type),
        cmocka_unit_test(at_least_once_needs_an_exchange_and_reject_publish),
        cmocka_unit_test(a_policy_passes_over_the_types_that_lack_one_of_its_keys),
        cmocka_unit_test(only_a_name_close_to_a_known_argument_is_a_near_miss),
        cmocka_unit_test(a_stream_offset_is_a_place_a_number_or_an_age),
        cmocka_unit_test(the_manual_lists_every_row_of_the_table),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
