#include "base/numbers.h"
#include "base/quantity.h"
#include "node/config.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct config *parsed(const char *text) {
    struct config *config = config_new();
    struct error err;
    if (!config_read(config, "/etc/mq/a.conf", bytes_of(text), &err) ||
        !config_finish(config, &err))
        fail_msg("%s", err.text);
    return config;
}

static void assert_refused(const char *text, const char *expected) {
    struct config *config = config_new();
    struct error err;
    if (config_read(config, "a.conf", bytes_of(text), &err) && config_finish(config, &err))
        fail_msg("accepted: %s", text);
    if (!bytes_starts_with(bytes_of(err.text), bytes_of(expected)))
        fail_msg("for %s\nexpected: %s\n     got: %s", text, expected, err.text);
    config_free(&config);
}

static void assert_list(const struct text_list *list, const char *expected) {
    char *joined = text_list_join(list, ' ');
    assert_string_equal(joined, expected);
    assert_null(list->items[list->count]);
    free(joined);
}

static void an_empty_file_gives_rabbitmqs_defaults(void **state) {
    (void)state;
    struct config *c = parsed("");
    assert_list(&c->ports[PORT_KIND_AMQP].listeners, "5672");
    assert_list(&c->loopback_users, "guest");
    assert_list(&c->seed.tags, "administrator");
    assert_int_equal(c->management.port, 15672);
    assert_int_equal(c->prometheus.port, 15692);
    assert_int_equal(c->clients.frame_max, 131072);
    assert_int_equal(c->clients.max_message_size, 16 * MIB);
    assert_int_equal(c->clients.connection_max, UINT64_MAX);
    assert_int_equal(c->clients.auth_mechanisms, AUTH_PLAIN | AUTH_AMQPLAIN | AUTH_ANONYMOUS);
    assert_int_equal(c->topology.max_queues, 0);
    assert_int_equal(c->alarms.disk_free_limit.bytes, 50000000);
    assert_true(c->alarms.memory_watermark.is_relative &&
                c->alarms.memory_watermark.fraction == 0.6);
    assert_true(c->sync && c->clients.permit_global_qos && !c->topology.deny_transient_queues);
    assert_int_equal(c->queue_defaults.consumer_timeout_ms, 30 * 60 * 1000);
    assert_false(c->queue_defaults.consumer_timeout_is_set);
    config_free(&c);
}

static void a_file_as_people_save_it_reads_like_a_clean_one(void **state) {
    (void)state;
    static const char *const files[] = {
        "heartbeat = 7\ndefault_user = a b\n",
        "\xef\xbb\xbfheartbeat = 7\r\ndefault_user = a b\r\n",
        "heartbeat\u00a0=\u00a07\ndefault_user = a b\u00a0\n",
        "heartbeat=7\rdefault_user=a b",
        "\n\n  # a note in Latin-1: caf\xe9\nheartbeat = 7\n \ndefault_user = a b  \n\n",
        "\theartbeat\t=\t7 # seconds\ndefault_user = a b\n",
        "heartbeat = '7'\ndefault_user = \"a b\" # quoted\n",
        "heartbeat = 1\ndefault_user = a b\nheartbeat = 7\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        struct config *c = parsed(files[i]);
        assert_int_equal(c->clients.heartbeat_s, 7);
        assert_string_equal(c->seed.user, "a b");
        config_free(&c);
    }
}

static void quotes_keep_a_hash_and_variables_are_expanded(void **state) {
    (void)state;
    setenv("CONEY_TEST_NAME", "x#y", 1);
    struct config *c = parsed("default_pass = 'a#b=\"c\" '\ndefault_user = <$(CONEY_TEST_NAME)>$(\n"
                              "default_permissions.read = ''\ndefault_permissions.write = ^(a|b)$");
    assert_string_equal(c->seed.password, "a#b=\"c\" ");
    assert_string_equal(c->seed.user, "<x#y>$(");
    assert_string_equal(c->seed.permissions[ACCESS_READ], "");
    assert_string_equal(c->seed.permissions[ACCESS_WRITE], "^(a|b)$");
    config_free(&c);
}

static void a_written_list_replaces_the_default_one(void **state) {
    (void)state;
    struct config *c = parsed("listeners.tcp.a = [::1]:1\nlisteners.tcp.b = :::2\n"
                              "auth_mechanisms.1 = EXTERNAL\ndefault_user_tags.management = true\n"
                              "default_user_tags.monitoring = false\n");
    assert_list(&c->ports[PORT_KIND_AMQP].listeners, "[::1]:1 :::2");
    assert_list(&c->seed.tags, "management");
    assert_int_equal(c->clients.auth_mechanisms, AUTH_EXTERNAL);
    struct listen_address address;
    assert_true(listen_address_parse(c->ports[PORT_KIND_AMQP].listeners.items[0], &address));
    assert_string_equal(address.host, "::1");
    assert_true(listen_address_parse(c->ports[PORT_KIND_AMQP].listeners.items[1], &address));
    assert_string_equal(address.host, "::");
    assert_int_equal(address.port, 2);
    config_free(&c);
}

static void guest_leaves_loopback_only_when_told(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"loopback_users.ops = true", "ops guest"},
                                           {"loopback_users.guest = false", ""},
                                           {"loopback_users = none", ""}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct config *c = parsed(cases[i][0]);
        assert_list(&c->loopback_users, cases[i][1]);
        config_free(&c);
    }
}

static void keys_that_share_a_field_combine_as_in_rabbitmq(void **state) {
    (void)state;
    struct config *c = parsed(
        "vm_memory_high_watermark.absolute = 2GiB\nvm_memory_high_watermark.relative = 0.1\n"
        "disk_free_limit.relative = 1.5\nchannel_max = 9\nconsumer_timeout = 1800000\n"
        "listeners.tcp = none\nmanagement.ssl.port = 443\nmanagement.ssl.certfile = tls/a.pem\n"
        "ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_type = email\n");
    assert_false(c->alarms.memory_watermark.is_relative);
    assert_int_equal(c->alarms.memory_watermark.bytes, 2 * GIB);
    assert_true(c->alarms.disk_free_limit.is_relative && c->alarms.disk_free_limit.fraction == 1.5);
    assert_int_equal(c->clients.channel_max, 9);
    assert_true(c->queue_defaults.consumer_timeout_is_set);
    assert_list(&c->ports[PORT_KIND_AMQP].listeners, "");
    assert_int_equal(c->management.port, 0);
    assert_string_equal(c->management.tls.options.certfile, "/etc/mq/tls/a.pem");
    assert_null(c->tls.options.certfile);
    assert_int_equal(c->clients.cert_login_from, CERT_LOGIN_SAN_EMAIL);
    config_free(&c);
}

static void a_mistake_is_reported_with_its_line_and_what_was_expected(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\r\n\r\nheartbeat = soon",
         "a.conf:3: heartbeat is 'soon', expected a whole number from 0 to 65535"},
        {"heartbeat = 65536", "a.conf:1: heartbeat is '65536', expected"},
        {"heartbeat = -1", "a.conf:1: heartbeat is '-1', expected"},
        {"storage.sync = maybe", "a.conf:1: storage.sync is 'maybe', expected one of true, false"},
        {"vm_memory_high_watermark.relative = 0,6", "a.conf:1: vm_memory_high_watermark.relative"},
        {"vm_memory_high_watermark.relative = 60", "a.conf:1: vm_memory_high_watermark.relative"},
        {"listeners.tcp.1 = 300.0.0.1:5672", "a.conf:1: listeners.tcp.1 is '300.0.0.1:5672'"},
        {"cluster_formation.classic_config.nodes.1 = host", "a.conf:1: cluster_formation.classic"},
        {"cluster_formation.peer_discovery_backend = consul",
         "a.conf:1: cluster_formation.peer_discovery_backend is 'consul', expected one of"},
        {"cluster_formation.peer_discovery_backend = dns", "a.conf:1: DNS discovery needs"},
        {"hartbeat = 1", "a.conf:1: unknown setting hartbeat; the nearest is heartbeat"},
        {"listener.tcp.x = 1",
         "a.conf:1: unknown setting listener.tcp.x; the nearest is listeners.tcp.x"},
        {"ssl_options.verfy = verify_peer",
         "a.conf:1: unknown setting ssl_options.verfy; the nearest is ssl_options.verify"},
        {"heartbeat 60", "a.conf:1: expected 'key = value'"},
        {"heartbeat = # none", "a.conf:1: expected a value"},
        {"default_pass = 'open", "a.conf:1: the value's opening ' is never closed"},
        {"default_pass = $(CONEY_UNSET)",
         "a.conf:1: the environment variable CONEY_UNSET is not set"},
        {"default_pass = encrypted:abc", "a.conf:1: default_pass is encrypted"},
        {"default_pass = ''", "a.conf:1: default_pass is '(hidden)'"},
        {"[{rabbit, []}].", "a.conf:1: expected 'key = value': sections and Erlang terms"},
        {"\xff\xfeh", "a.conf:1: expected plain text: save the file as UTF-8"},
        {"listeners.ssl.1 = 5671", "a.conf:1: listeners.ssl.1 needs ssl_options.certfile"},
        {"listeners.ssl.1 = 1\nssl_options.certfile = a\nssl_options.verify = verify_peer",
         "a.conf:1: listeners.ssl.1 needs ssl_options.cacertfile"},
        {"cluster.ssl_options.verify = verify_peer", "a.conf:1: cluster.ssl_options.verify needs"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void a_key_that_guards_something_is_never_ignored(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"management.oauth_initiated_logon_type", "idp_initiated", "sp_initiated"},
        {"ssl_options.crl_check", "peer", "false"},
        {"event_exchange.protocol", "amqp_1_0", "amqp_0_9_1"},
        {"management.listener.ssl", "true", "false"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char *unsafe = memory_printf("%s = %s", cases[i][0], cases[i][1]);
        char *harmless = memory_printf("%s = %s", cases[i][0], cases[i][2]);
        char *expected = memory_printf("a.conf:1: %s is not supported", cases[i][0]);
        assert_refused(unsafe, expected);
        struct config *c = parsed(harmless);
        config_free(&c);
        free(unsafe);
        free(harmless);
        free(expected);
    }
}

static void a_list_has_a_stated_limit(void **state) {
    (void)state;
    struct buffer text = {0};
    for (int i = 0; i < TEXT_LIST_MAX; i++)
        buffer_printf(&text, "loopback_users.u%d = true\n", i);
    struct config *c = parsed((const char *)text.data);
    assert_string_equal(c->loopback_users.items[TEXT_LIST_MAX], "guest");
    config_free(&c);
    buffer_printf(&text, "loopback_users.more = true\n");
    assert_refused((const char *)text.data, "a.conf:65: over 64 values for loopback_users.*");
    buffer_free(&text);
}

static void sizes_take_rabbitmqs_units(void **state) {
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"0", 0},
                {"12B", 12},
                {"1k", 1000},
                {"50MB", 50000000},
                {"1Gi", GIB},
                {"1.5 GiB", 3 * GIB / 2},
                {"2tb", 2000000000000},
                {"18446744073709551615", UINT64_MAX}};
    static const char *const bad[] = {"",
                                      "MB",
                                      "1.5",
                                      "-1",
                                      "1XB",
                                      "1MBB",
                                      "1.2.3G",
                                      "1e3",
                                      "20000PB",
                                      "20000.5PB",
                                      "18446744073709551616"};
    uint64_t bytes;
    for (size_t i = 0; i < ARRAY_LEN(good); i++) {
        assert_true(quantity_parse_bytes(bytes_of(good[i].text), &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        if (quantity_parse_bytes(bytes_of(bad[i]), &bytes))
            fail_msg("accepted '%s'", bad[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_file_gives_rabbitmqs_defaults),
        cmocka_unit_test(a_file_as_people_save_it_reads_like_a_clean_one),
        cmocka_unit_test(quotes_keep_a_hash_and_variables_are_expanded),
        cmocka_unit_test(a_written_list_replaces_the_default_one),
        cmocka_unit_test(guest_leaves_loopback_only_when_told),
        cmocka_unit_test(keys_that_share_a_field_combine_as_in_rabbitmq),
        cmocka_unit_test(a_mistake_is_reported_with_its_line_and_what_was_expected),
        cmocka_unit_test(a_key_that_guards_something_is_never_ignored),
        cmocka_unit_test(a_list_has_a_stated_limit),
        cmocka_unit_test(sizes_take_rabbitmqs_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
