/* A node that knows the secret, and one that does not, send whatever they like to a member of a
 * cluster of two. The input is a script of Raft messages with small numbers, so that runs reach
 * deep states, of frames of any kind, and of raw bytes. The member may be misled, but must not
 * crash. */
#include "base/numbers.h"
#include "cluster/peers/peers_private.h"
#include "cluster/raft/group_private.h"
#include "sim/os/sim.h"

enum { TARGET, SENDER, STEPS_MAX = 64 };

struct member {
    struct os *os;
    struct store *store;
    struct peers *peers;
    struct groups *groups;
    struct group *group;
};

static void start(struct member *member, struct sim *sim, unsigned which) {
    static const char *const names[] = {"n@a", "n@b"};
    struct error err;
    member->os = sim_boot(sim_add_host(sim, names[which] + 2));
    struct store_options store = {.directory = "/d", .journal_bytes = 65536, .reserve_bytes = 4096};
    struct peers_options peers = {.data_dir = "/d",
                                  .name = names[which],
                                  .seeds = names,
                                  .seed_count = 2,
                                  .secret = BYTES("s")};
    member->store = store_open(member->os, &store, &err);
    member->peers = peers_new(member->os, &peers, &err);
    member->groups = groups_new(member->os, member->store, member->peers);
    member->group = group_open_catalog(member->groups, 0);
}

static void stop(struct member *member) {
    groups_free(&member->groups);
    peers_free(&member->peers);
    store_close(&member->store);
    os_free(&member->os);
}

static bool has_leader(void *group) {
    return log_committed(group_log(group)) > 1;
}

static struct slice read_membership(struct cursor *script, const struct member *members) {
    struct membership membership = {.index = read_u8(script) % 8};
    unsigned roles = read_u8(script);
    for (unsigned i = 0; i < 3; i++, roles >>= 2) {
        uint32_t node = i < 2 ? peers_self(members[i].peers) : 1;
        if (roles % 4 < 3)
            members_add(roles % 4 < 2 ? &membership.voters : &membership.standbys, node);
    }
    struct buffer encoded = {0};
    membership_encode(&membership, &encoded);
    return buffer_take(&encoded);
}

static void send_message(struct cursor *script, const struct member *members) {
    struct group_message msg = {.type = read_u8(script) % GROUP_TYPE_END};
    msg.flags = read_u8(script);
    uint64_t *numbers[] = {&msg.term,   &msg.index, &msg.index_term, &msg.rejected,
                           &msg.commit, &msg.last,  &msg.entry_term};
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        *numbers[i] = read_u8(script) % 8;
    if (read_u8(script) % 8 != 0) { /* or most would be refused as malformed */
        msg.index_term = msg.index == 0 ? 0 : max_u64(msg.index_term, 1);
        msg.entry_term = msg.entry_term == 0 ? 0 : max_u64(msg.entry_term, msg.index_term);
        msg.term = max_u64(msg.term, max_u64(msg.index_term, msg.entry_term));
    }
    msg.entry_type = read_u8(script) % ENTRY_TYPE_END;
    msg.body = read_membership(script, members);
    msg.extra = msg.body.bytes;
    struct buffer head = {0};
    group_message_encode(&msg, &head);
    peers_send(members[SENDER].peers, peers_self(members[TARGET].peers), PEER_RAFT_CONTROL,
               buffer_bytes(&head), msg.body);
    buffer_free(&head);
    slice_release(&msg.body);
}

static size_t ignore(void *ctx, struct bytes data) {
    (void)ctx;
    return data.len;
}

static void ignore_close(void *ctx, const char *reason) {
    (void)ctx;
    (void)reason;
}

static void send_as_stranger(struct os *os, struct bytes data) {
    static const struct socket_events events = {.received = ignore, .closed = ignore_close};
    struct endpoint where = {.host = "a", .port = PEERS_DEFAULT_PORT};
    struct socket *socket = socket_connect(os, where, NULL, &events, NULL);
    socket_send(socket, data);
    socket_close(&socket, 10);
}

static void decode_roster(struct bytes data) {
    struct cursor in = cursor_over(data);
    struct roster roster;
    roster_decode(&in, &roster);
}

static void take_step(struct cursor *script, const struct member *members) {
    unsigned kind = read_u8(script) % 32;
    const struct peering *peering =
        id_map_get(&members[SENDER].peers->up, peers_self(members[TARGET].peers));
    struct peer_line *line = peering != NULL ? peering->control : NULL;
    struct line_frame frame = {.kind = kind == 0 ? read_u8(script) % 16 : 0};
    if (kind > 3) {
        send_message(script, members);
        return;
    }
    frame.head = read_short_string(script);
    if (kind == 0 && line != NULL) {
        frame.body.bytes = read_short_string(script);
        line_send(line, frame);
    } else if (kind == 1 && line != NULL) {
        socket_send(line_socket(line), frame.head);
    } else if (kind == 2) {
        send_as_stranger(members[SENDER].os, frame.head);
    } else {
        decode_roster(frame.head);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct cursor script = cursor_over((struct bytes){data, size});
    struct sim *sim = sim_new(read_u8(&script) % 4);
    struct member members[2];
    start(&members[TARGET], sim, TARGET);
    start(&members[SENDER], sim, SENDER);
    if (!sim_run_until(sim, has_leader, members[TARGET].group, 5000))
        abort();
    groups_free(&members[SENDER].groups); /* from here on the script speaks for it */
    for (int step = 0; step < STEPS_MAX && cursor_has_more(&script); step++) {
        take_step(&script, members);
        sim_run_for(sim, read_u8(&script) % 4);
    }
    sim_run_for(sim, 50);
    stop(&members[TARGET]);
    stop(&members[SENDER]);
    sim_free(&sim);
    return 0;
}
