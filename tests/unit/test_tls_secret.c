/* TLS that is keyed from a secret, between two sessions in memory. */
#include "base/memory.h"
#include "os/tls_session.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct end {
    struct tls_session *session;
    struct buffer sent, plain;
};

static void start(struct end *end, const char *server_name, const char *first, const char *second) {
    struct error err;
    struct tls_context *tls = tls_context_new(&(struct tls_options){.is_for_peers = true}, &err);
    struct bytes secrets[] = {bytes_of(first), bytes_of(second)};
    tls_context_set_secrets(tls, secrets, secrets[1].len > 0 ? 2 : 1);
    *end = (struct end){0};
    end->session = tls_session_new(tls, server_name, &end->sent);
    tls_context_free(&tls);
}

static void stop(struct end *end) {
    tls_session_free(end->session);
    buffer_free(&end->sent);
    buffer_free(&end->plain);
}

static enum tls_outcome pass(struct end *from, struct end *to) {
    struct error err;
    enum tls_outcome outcome =
        tls_session_decrypt(to->session, buffer_bytes(&from->sent), &to->plain, &err);
    from->sent.len = 0;
    return outcome;
}

static bool shake_hands(struct end *client, struct end *server) {
    tls_session_greet(client->session);
    pass(client, server);
    pass(server, client);
    pass(client, server);
    return tls_session_is_ready(client->session) && tls_session_is_ready(server->session);
}

static void the_ends_need_the_offered_secret_in_common(void **state) {
    (void)state;
    static const struct {
        const char *client[2], *server[2];
        size_t offered;
        enum tls_refusal refusal;
    } cases[] = {
        {{"old", ""}, {"old", ""}, 0, TLS_NO_REFUSAL},
        {{"new", ""}, {"old", "new"}, 0, TLS_NO_REFUSAL},
        {{"old", "new"}, {"new", ""}, 0, TLS_WILL_RETRY},
        {{"old", "new"}, {"new", ""}, 1, TLS_NO_REFUSAL},
        {{"old", "new"}, {"other", "another"}, 0, TLS_OTHER_SECRET},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct end client, server;
        start(&client, "server", cases[i].client[0], cases[i].client[1]);
        start(&server, NULL, cases[i].server[0], cases[i].server[1]);
        tls_session_offer_secret(client.session, cases[i].offered);
        bool is_met = shake_hands(&client, &server);
        assert_int_equal(is_met, cases[i].refusal == TLS_NO_REFUSAL);
        assert_int_equal(tls_session_refusal(server.session), cases[i].refusal);
        assert_int_equal(tls_session_refusal(client.session),
                         is_met ? TLS_NO_REFUSAL : TLS_OTHER_SECRET);
        stop(&client);
        stop(&server);
    }
}

static void a_long_link_renews_its_key_and_notices_a_changed_bit(void **state) {
    (void)state;
    struct end client, server;
    struct error err;
    start(&client, "server", "secret", "");
    start(&server, NULL, "secret", "");
    assert_true(shake_hands(&client, &server));
    assert_string_equal(tls_session_describe(client.session)->cipher, "TLS_AES_128_GCM_SHA256");

    enum { WRITES = 70000, ONE_BYTE_RECORD = 23 };
    size_t renewals = 0;
    for (size_t i = 0; i < WRITES; i++) {
        assert_true(tls_session_encrypt(client.session, BYTES("x"), &err));
        renewals += client.sent.len > ONE_BYTE_RECORD;
        assert_int_equal(pass(&client, &server), TLS_GOES_ON);
    }
    assert_int_equal(renewals, 1);
    assert_true(tls_session_encrypt(client.session, BYTES("x"), &err));
    client.sent.data[5] ^= 1;
    assert_int_equal(pass(&client, &server), TLS_FAILED);
    assert_int_equal(server.plain.len, WRITES);
    stop(&client);
    stop(&server);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ends_need_the_offered_secret_in_common),
        cmocka_unit_test(a_long_link_renews_its_key_and_notices_a_changed_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
