/* Forming a cluster, and the links within it. */
#include "unit/replicas.h"

#include "base/buffer.h"
#include "cluster/peers/roster.h"
#include "os/file.h"

enum { A, B, C };

static size_t member_count(const struct replica *node) {
    struct peer_info list[CLUSTER_NODES_MAX];
    return peers_list(node->peers, list);
}

static void nodes_form_one_cluster_in_any_order_and_at_any_pace(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 100; seed++) {
        struct rig *rig = rig_new(seed, seed % 4 == 0 ? 5 : 3);
        for (size_t started = 0; started < rig->size;) {
            struct replica *node = &rig->nodes[sim_random(rig->sim, rig->size)];
            if (node->os != NULL)
                continue;
            replica_start(node);
            started++;
            /* Often just as a majority stops waiting for the rest. */
            sim_run_for(rig->sim, sim_chance(rig->sim, 50) ? 1995 + sim_random(rig->sim, 110)
                                                           : sim_random(rig->sim, 3000));
        }
        rig_await_formed(rig);
        assert_int_equal(member_count(&rig->nodes[A]), rig->size);
        rig_free(&rig);
    }
}

static void a_majority_of_the_configured_nodes_serves_and_a_minority_does_not(void **state) {
    (void)state;
    struct rig *rig = rig_new(1, 5);
    replica_start(&rig->nodes[4]);
    replica_start(&rig->nodes[2]);
    sim_run_for(rig->sim, 30000);
    assert_int_equal(log_leader(group_log(rig->nodes[2].catalog)), 0);
    replica_start(&rig->nodes[3]);
    rig_await_formed(rig);
    assert_int_equal(member_count(&rig->nodes[2]), 3);
    rig_free(&rig);
}

static void a_node_with_another_secret_is_never_let_in(void **state) {
    (void)state;
    struct rig *rig = rig_new(1, 3);
    rig->nodes[C].secret = "guess";
    for (size_t i = 0; i < rig->size; i++)
        replica_start(&rig->nodes[i]);
    sim_run_for(rig->sim, 10000);
    assert_int_equal(member_count(&rig->nodes[A]), 2);
    assert_int_equal(member_count(&rig->nodes[C]), 1);
    assert_false(peers_is_up(rig->nodes[A].peers, rig->nodes[C].id));
    rig_free(&rig);
}

struct outcome {
    int count;
    bool ok;
    char text[ERROR_TEXT_SIZE];
};

static void on_joined(void *ctx, const struct error *err) {
    struct outcome *outcome = ctx;
    *outcome = (struct outcome){.count = outcome->count + 1, .ok = err == NULL};
    if (err != NULL)
        memcpy(outcome->text, err->text, sizeof outcome->text);
}

static struct outcome join(struct replica *node, const char *sponsor) {
    struct outcome outcome = {0};
    struct error err;
    assert_true(peers_join(node->peers, sponsor, on_joined, &outcome, &err));
    sim_run_for(node->rig->sim, 6000);
    assert_int_equal(outcome.count, 1);
    return outcome;
}

static void a_lone_node_joins_another_only_when_told_to(void **state) {
    (void)state;
    struct rig *rig = rig_new(1, 3);
    rig->seed_count = 0;
    rig->nodes[C].secret = "guess";
    for (size_t i = 0; i < rig->size; i++)
        replica_start(&rig->nodes[i]);
    rig_declare(rig, 1);
    rig_commit(rig, 100);
    assert_non_null(strstr(join(&rig->nodes[C], "n@a").text, "secret"));
    replica_stop(&rig->nodes[C]);
    assert_false(join(&rig->nodes[B], "n@c").ok);
    assert_true(join(&rig->nodes[B], "n@a").ok);
    assert_int_equal(member_count(&rig->nodes[A]), 1);
    replica_stop(&rig->nodes[B]);
    replica_start(&rig->nodes[B]);
    rig_await_formed(rig);
    replica_stop(&rig->nodes[B]);
    replica_start(&rig->nodes[B]);
    assert_int_not_equal(log_last(group_log(rig->nodes[B].catalog)), 0);
    rig_await_formed(rig);
    rig_free(&rig);
}

static void a_forgotten_node_learns_it_and_stays_out(void **state) {
    (void)state;
    struct rig *rig = rig_formed(1, 3);
    replica_stop(&rig->nodes[C]);
    peers_forget(rig->nodes[A].peers, rig->nodes[C].id);
    peers_forget(rig->nodes[B].peers, rig->nodes[C].id);
    replica_start(&rig->nodes[C]);
    sim_run_for(rig->sim, 5000);
    assert_false(peers_is_up(rig->nodes[A].peers, rig->nodes[C].id));
    replica_stop(&rig->nodes[C]);
    struct os *os = sim_boot(rig->nodes[C].host);
    struct peers_options options = {.data_dir = "/data0", .name = "n@c", .secret = BYTES("hush")};
    struct error err;
    assert_null(peers_new(os, &options, &err));
    assert_non_null(strstr(err.text, "removed from its cluster"));
    os_free(&os);
    rig_free(&rig);
}

static void an_identity_survives_a_flipped_bit_and_a_change_of_name(void **state) {
    (void)state;
    struct sim *sim = sim_new(1);
    struct sim_host *host = sim_add_host(sim, "a");
    struct os *os = sim_boot(host);
    struct error err;
    struct peers *peers =
        peers_new(os, &(struct peers_options){.data_dir = ".", .name = "old@host"}, &err);
    uint32_t id = peers_self(peers);
    uint64_t incarnation = peers_incarnation(peers);
    peers_free(&peers);
    struct buffer file = {0};
    assert_int_equal(file_load(os, "identity", SIZE_MAX, &file), 0);
    assert_null(memmem(file.data, file.len, "host", 4));
    buffer_free(&file);

    assert_true(sim_flip_bit(host, "identity", 11, 0));
    peers = peers_new(os, &(struct peers_options){.data_dir = ".", .name = "new@elsewhere"}, &err);
    assert_int_equal(peers_self(peers), id);
    assert_true(peers_incarnation(peers) > incarnation);
    assert_string_equal(peers_name(peers, id), "new@elsewhere");
    peers_free(&peers);
    os_free(&os);
    sim_free(&sim);
}

static void a_malformed_node_name_is_refused(void **state) {
    (void)state;
    const char *const bad[] = {"", "a", "@h", "a@", "a@:1", "a@h:", "a@h:0", "a@h:65536", "a@h:x"};
    struct contact contact;
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(contact_parse(bad[i], &contact, &err));
    assert_true(contact_parse("a@h:7", &contact, &err));
    assert_string_equal(contact.name, "a@h");
    assert_int_equal(contact.port, 7);
}

/* The sender numbers its messages from 1 after each `up`. */
struct listener_log {
    bool is_up;
    uint32_t sent, received, ups;
    uint64_t total;
};

static void on_up(void *ctx, uint32_t node) {
    (void)node;
    struct listener_log *log = ctx;
    assert_false(log->is_up);
    *log = (struct listener_log){.is_up = true, .ups = log->ups + 1, .total = log->total};
}

static void on_down(void *ctx, uint32_t node) {
    (void)node;
    ((struct listener_log *)ctx)->is_up = false;
}

static void on_received(void *ctx, uint32_t from, struct bytes head, struct slice body) {
    (void)from;
    struct listener_log *log = ctx;
    assert_true(log->is_up);
    assert_int_equal(load_u32(head.data), ++log->received);
    assert_int_equal(body.bytes.len, log->received * 997 % 70000);
    log->total++;
}

static void messages_come_in_order_and_no_loss_goes_unreported(void **state) {
    (void)state;
    static const struct peer_events events = {
        .received = on_received, .up = on_up, .down = on_down};
    struct rig *rig = rig_new(1, 2);
    struct listener_log logs[2] = {0};
    struct block *filling = block_new(70000);
    memset(filling->data, 0, 70000);
    for (size_t i = 0; i < 2; i++) {
        replica_start(&rig->nodes[i]);
        peers_serve(rig->nodes[i].peers, PEER_QUEUE_MAIL, &events, &logs[i]);
    }
    for (int step = 0; step < 3000; step++) {
        size_t from = sim_random(rig->sim, 2);
        uint8_t head[4];
        store_u32(head, ++logs[from].sent);
        struct slice body = {filling, {filling->data, logs[from].sent * 997 % 70000}};
        assert_int_equal(peers_send(rig->nodes[from].peers, rig->nodes[1 - from].id,
                                    PEER_QUEUE_MAIL, (struct bytes){head, sizeof head}, body),
                         logs[from].is_up);
        if (sim_chance(rig->sim, 1))
            sim_reset_connections(rig->nodes[A].host, rig->nodes[B].host);
        sim_run_for(rig->sim, sim_random(rig->sim, 20));
    }
    assert_true(logs[A].ups > 10 && logs[A].total > 500);
    rig_free(&rig);
    block_release(&filling);
}

static void echo(void *ctx, struct peer_request call, struct bytes request) {
    if (!bytes_is(request, "ignore me"))
        peers_reply(ctx, call, request);
}

static void on_reply(void *ctx, bool answered, struct bytes reply) {
    struct outcome *outcome = ctx;
    *outcome = (struct outcome){.count = outcome->count + 1, .ok = answered};
    bytes_put((uint8_t *)outcome->text, reply);
}

static struct outcome call(struct replica *from, struct replica *to, const char *request) {
    struct outcome outcome = {0};
    peers_call(from->peers, to->id, PEER_ADMIN, bytes_of(request), 500, on_reply, &outcome);
    assert_int_equal(outcome.count, 0);
    sim_run_for(from->rig->sim, 1000);
    assert_int_equal(outcome.count, 1);
    return outcome;
}

static void a_call_ends_exactly_once(void **state) {
    (void)state;
    struct rig *rig = rig_formed(1, 2);
    struct replica *caller = &rig->nodes[A];
    for (struct replica *node = rig->nodes; node < rig->nodes + 2; node++) {
        assert_false(call(caller, node, "nobody serves").ok);
        peers_serve(node->peers, PEER_ADMIN, &(struct peer_events){.called = echo}, node->peers);
        assert_string_equal(call(caller, node, "hello").text, "hello");
        assert_false(call(caller, node, "ignore me").ok);
    }
    replica_crash(&rig->nodes[B], SIM_KILL);
    assert_false(call(caller, &rig->nodes[B], "it dies").ok);
    assert_false(call(caller, &rig->nodes[B], "it is dead").ok);
    rig_free(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nodes_form_one_cluster_in_any_order_and_at_any_pace),
        cmocka_unit_test(a_majority_of_the_configured_nodes_serves_and_a_minority_does_not),
        cmocka_unit_test(a_node_with_another_secret_is_never_let_in),
        cmocka_unit_test(a_lone_node_joins_another_only_when_told_to),
        cmocka_unit_test(a_forgotten_node_learns_it_and_stays_out),
        cmocka_unit_test(an_identity_survives_a_flipped_bit_and_a_change_of_name),
        cmocka_unit_test(a_malformed_node_name_is_refused),
        cmocka_unit_test(messages_come_in_order_and_no_loss_goes_unreported),
        cmocka_unit_test(a_call_ends_exactly_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
