/* TLS between two sockets of the real machine, with certificates made on the spot. */
#include "unit/socket_fixture.h"

#include "os/job.h"
#include "os/tls.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

/* Writes a self-signed certificate and its key to one file in the working directory. */
static void make_identity(const char *file, const char *name, const char *password) {
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    X509 *x509 = X509_new();
    X509_set_version(x509, X509_VERSION_3);
    X509_NAME *subject = X509_get_subject_name(x509);
    X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_UTF8, (const uint8_t *)"A, B", -1, -1, 0);
    X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_UTF8, (const uint8_t *)name, -1, -1, 0);
    X509_set_issuer_name(x509, subject);
    X509_gmtime_adj(X509_getm_notBefore(x509), -3600);
    X509_gmtime_adj(X509_getm_notAfter(x509), 3600);
    X509_set_pubkey(x509, key);
    X509_EXTENSION *names =
        X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "IP:127.0.0.1,email:a@example.org");
    X509_add_ext(x509, names, -1);
    X509_sign(x509, key, EVP_sha256());
    BIO *out = BIO_new_file(file, "w");
    PEM_write_bio_X509(out, x509);
    PEM_write_bio_PrivateKey(out, key, password != NULL ? EVP_aes_128_cbc() : NULL, NULL, 0, NULL,
                             (void *)password);
    BIO_free(out);
    X509_EXTENSION_free(names);
    X509_free(x509);
    EVP_PKEY_free(key);
}

static struct pair *with_identities(void **state) {
    struct pair *p = *state;
    assert_int_equal(chdir(p->directory), 0);
    make_identity("server.pem", "server", NULL);
    make_identity("client.pem", "Zoë", NULL);
    make_identity("stranger.pem", "stranger", NULL);
    return p;
}

static const struct tls_options strict_server = {.certfile = "server.pem",
                                                 .cacertfile = "client.pem",
                                                 .verify_peer = true,
                                                 .fail_if_no_peer_cert = true};
static const struct tls_options good_client = {
    .certfile = "client.pem", .cacertfile = "server.pem", .verify_peer = true};

/* True if a first message gets through. The contexts are freed while their sockets live on. */
static bool greet(struct pair *p, const char *host, struct tls_options server_options,
                  struct tls_options client_options) {
    struct error err;
    struct tls_context *server = tls_context_new(&server_options, &err);
    struct tls_context *client = tls_context_new(&client_options, &err);
    pair_dial(p, pair_listen(p, (struct endpoint){.host = host}, server), client);
    socket_send(p->client.socket, BYTES("hi"));
    RUN_UNTIL(p, p->server.received.len == 2 || (p->client.is_closed && p->server.is_closed));
    listener_close(&p->listener);
    tls_context_free(&server);
    tls_context_free(&client);
    return p->server.received.len == 2;
}

static void both_ends_learn_who_the_other_is(void **state) {
    struct pair *p = with_identities(state);
    assert_true(greet(p, "127.0.0.1", strict_server, good_client));
    const struct tls_session_info *info = socket_tls(p->server.socket);
    assert_string_equal(info->protocol, "tlsv1.3");
    assert_string_equal(info->peer->subject, "CN=Zo\\C3\\AB,O=A\\, B");
    assert_string_equal(info->peer->common_name, "Zoë");
    assert_int_equal(info->peer->alt_name_count, 2);
    assert_string_equal(info->peer->alt_names[0].value, "127.0.0.1");
    assert_int_equal(info->peer->alt_names[1].kind, TLS_NAME_EMAIL);
    assert_string_equal(socket_tls(p->client.socket)->peer->common_name, "server");
}

static void a_large_transfer_and_its_orderly_end_come_through(void **state) {
    struct pair *p = with_identities(state);
    struct error err;
    struct tls_context *server = tls_context_new(&strict_server, &err);
    struct tls_context *client = tls_context_new(&good_client, &err);
    check_a_large_mixed_transfer(pair_connect(p, server, client));
    socket_send(p->server.socket, BYTES("goodbye"));
    socket_close(&p->server.socket, 5000);
    RUN_UNTIL(p, p->client.is_closed);
    assert_true(bytes_is(buffer_bytes(&p->client.received), "goodbye"));
    assert_string_equal(p->client.reason, "");
    tls_context_free(&server);
    tls_context_free(&client);
}

static void a_peer_that_cannot_prove_itself_is_refused(void **state) {
    struct pair *p = with_identities(state);
    assert_false(greet(p, "127.0.0.1", strict_server, (struct tls_options){0}));
    assert_string_equal(p->server.reason, "TLS: peer did not return a certificate");
    assert_false(
        greet(p, "127.0.0.1", strict_server, (struct tls_options){.certfile = "stranger.pem"}));
    assert_non_null(strstr(p->server.reason, "self-signed"));
    assert_false(greet(p, "localhost", strict_server, good_client));
    assert_non_null(strstr(p->client.reason, "hostname mismatch"));
    assert_false(greet(p, "127.0.0.1", strict_server, (struct tls_options){.verify_peer = true}));
    assert_non_null(strstr(p->client.reason, "self-signed"));
}

static void a_certificate_that_was_not_verified_names_nobody(void **state) {
    struct pair *p = with_identities(state);
    assert_true(greet(p, "127.0.0.1", (struct tls_options){.certfile = "server.pem"},
                      (struct tls_options){.certfile = "client.pem"}));
    assert_null(socket_tls(p->server.socket)->peer);
    assert_null(socket_tls(p->client.socket)->peer);
}

static void versions_and_ciphers_can_be_narrowed(void **state) {
    struct pair *p = with_identities(state);
    struct tls_options server = {.certfile = "server.pem", .versions = TLS_1_3};
    assert_false(greet(p, "127.0.0.1", server, (struct tls_options){.versions = TLS_1_2}));
    server.versions = 0;
    server.ciphers = "ECDHE-ECDSA-AES128-GCM-SHA256:TLS_CHACHA20_POLY1305_SHA256";
    assert_true(greet(p, "127.0.0.1", server, (struct tls_options){.versions = TLS_1_2}));
    assert_string_equal(socket_tls(p->server.socket)->cipher,
                        "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256");
    assert_true(greet(p, "127.0.0.1", server, (struct tls_options){0}));
    assert_string_equal(socket_tls(p->server.socket)->cipher, "TLS_CHACHA20_POLY1305_SHA256");
}

static void check_refusal(struct tls_options options, const char *expected) {
    struct error err;
    assert_null(tls_context_new(&options, &err));
    assert_non_null(strstr(err.text, expected));
}

static void unusable_settings_are_named(void **state) {
    with_identities(state);
    make_identity("locked.pem", "locked", "sesame");
    check_refusal((struct tls_options){.certfile = "absent.pem"}, "'absent.pem': No such file");
    check_refusal((struct tls_options){.certfile = "server.pem", .keyfile = "client.pem"},
                  "key 'client.pem'");
    check_refusal((struct tls_options){.certfile = "locked.pem"}, "key 'locked.pem'");
    check_refusal((struct tls_options){.ciphers = "ROT13"}, "ciphers 'ROT13'");
    struct tls_context *tls = tls_context_new(
        &(struct tls_options){.certfile = "locked.pem", .password = "sesame"}, &(struct error){0});
    assert_in_range(tls_context_expiry_s(tls) - time(NULL), 3000, 3600);
    tls_context_free(&tls);
}

static void a_reload_takes_new_files_or_keeps_the_old(void **state) {
    struct pair *p = with_identities(state);
    struct error err;
    struct tls_context *server = tls_context_new(&strict_server, &err);
    make_identity("server.pem", "renewed", NULL);
    struct tls_context *client = tls_context_new(&good_client, &err);
    assert_true(tls_context_reload(server, &err));
    assert_int_equal(unlink("server.pem"), 0);
    assert_false(tls_context_reload(server, &err));
    pair_connect(p, server, client);
    assert_string_equal(socket_tls(p->client.socket)->peer->common_name, "renewed");
    tls_context_free(&server);
    tls_context_free(&client);
}

struct obstacle {
    struct job job;
    sem_t *gate;
    unsigned *finished;
};

static void wait_at_gate(struct job *job) {
    sem_wait(container_of(job, struct obstacle, job)->gate);
}

static void count_finished(struct job *job) {
    (*container_of(job, struct obstacle, job)->finished)++;
}

static void a_handshake_waits_for_a_worker_and_may_be_abandoned_meanwhile(void **state) {
    struct pair *p = with_identities(state);
    struct obstacle obstacles[16]; /* more than the lane has threads */
    unsigned finished = 0;
    sem_t gate;
    sem_init(&gate, 0, 0);
    for (size_t i = 0; i < ARRAY_LEN(obstacles); i++) {
        obstacles[i] =
            (struct obstacle){{.run = wait_at_gate, .done = count_finished}, &gate, &finished};
        job_submit(p->os, JOB_HANDSHAKE, &obstacles[i].job);
    }
    struct error err;
    struct tls_context *server = tls_context_new(&strict_server, &err);
    struct tls_context *client = tls_context_new(&good_client, &err);
    struct endpoint where = pair_listen(p, (struct endpoint){.host = "127.0.0.1"}, server);
    for (unsigned dialled = 1; dialled <= 2; dialled++) {
        pair_dial(p, where, client);
        RUN_UNTIL(p, p->accepted == dialled && socket_traffic(p->server.socket).reads > 0);
        assert_int_equal(socket_traffic(p->server.socket).writes, 0);
        assert_null(socket_tls(p->server.socket));
    }
    socket_send(p->client.socket, BYTES("hi"));
    for (size_t i = 0; i < ARRAY_LEN(obstacles); i++)
        sem_post(&gate);
    RUN_UNTIL(p, p->server.received.len == 2 && finished == ARRAY_LEN(obstacles));
    tls_context_free(&server);
    tls_context_free(&client);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PAIR_TEST(both_ends_learn_who_the_other_is),
        PAIR_TEST(a_large_transfer_and_its_orderly_end_come_through),
        PAIR_TEST(a_peer_that_cannot_prove_itself_is_refused),
        PAIR_TEST(a_certificate_that_was_not_verified_names_nobody),
        PAIR_TEST(versions_and_ciphers_can_be_narrowed),
        PAIR_TEST(unusable_settings_are_named),
        PAIR_TEST(a_handshake_waits_for_a_worker_and_may_be_abandoned_meanwhile),
        PAIR_TEST(a_reload_takes_new_files_or_keeps_the_old),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
