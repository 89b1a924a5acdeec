/* tracking.h: what a stream remembers by name for the clients of the stream protocol, in the form
 * that mail carries it. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* The numbers are part of the peer protocol. */
enum tracking_subject {
    TRACKING_OFFSETS,   /* that consumers have stored: `struct tracked` */
    TRACKING_SEQUENCES, /* the highest publishing id of each named publisher: `struct tracked` */
    TRACKING_GROUPS,    /* of single active consumers: `struct group_seat` */
    /* As TRACKING_GROUPS, after ending the wait for a consumer that was told to step down. */
    TRACKING_ACTIVATE,
};

/* A stream keeps this many names of each kind. A further one replaces the one that has gone longest
 * without a change. */
enum { TRACKED_NAMES_MAX = 65536, TRACKED_NAME_BYTES = 255 };

struct tracked {
    struct bytes name;
    uint64_t value;
};

static inline void write_tracked(struct buffer *out, struct tracked tracked) {
    write_short_string(out, tracked.name);
    write_u64(out, tracked.value);
}

static inline bool read_tracked(struct cursor *in, struct tracked *tracked) {
    tracked->name = read_short_string(in);
    tracked->value = read_u64(in);
    return !in->failed;
}

#define NO_PARTITION UINT32_MAX

/* The numbers are stored. */
enum seat_state { SEAT_WAITING, SEAT_IS_ACTIVE, SEAT_STEPPING_DOWN, SEAT_STATES };

/* One consumer's place in a group. A turn is a period in which it is active. */
struct group_seat {
    /* From its node. */
    uint64_t id, released_turn;
    uint32_t partition; /* the stream's place in a super stream, or NO_PARTITION */
    uint8_t subscription_id;
    struct bytes group, connection_name;

    /* From the stream's leader. */
    uint32_t node;
    uint64_t incarnation, turn;
    enum seat_state state;
};

static inline void write_group_seat(struct buffer *out, const struct group_seat *seat) {
    write_varint(out, seat->id);
    write_varint(out, seat->released_turn);
    write_u32(out, seat->partition);
    write_u8(out, seat->subscription_id);
    write_short_string(out, seat->group);
    write_short_string(out, seat->connection_name);
    write_u32(out, seat->node);
    write_varint(out, seat->incarnation);
    write_varint(out, seat->turn);
    write_u8(out, seat->state);
}

static inline bool read_group_seat(struct cursor *in, struct group_seat *seat) {
    seat->id = read_varint(in);
    seat->released_turn = read_varint(in);
    seat->partition = read_u32(in);
    seat->subscription_id = read_u8(in);
    seat->group = read_short_string(in);
    seat->connection_name = read_short_string(in);
    seat->node = read_u32(in);
    seat->incarnation = read_varint(in);
    seat->turn = read_varint(in);
    seat->state = read_u8(in);
    cursor_refuse_unknown(in, seat->state >= SEAT_STATES);
    return !in->failed;
}
