#include "cluster/members.h"

#include "base/buffer.h"
#include "base/cursor.h"

/* `count` if the node is not listed. */
static unsigned place_of(const struct members *members, uint32_t node) {
    unsigned place = 0;
    while (place < members->count && members->nodes[place] != node)
        place++;
    return place;
}

bool members_has(const struct members *members, uint32_t node) {
    return place_of(members, node) < members->count;
}

bool members_keeps(const struct members *members, uint32_t node) {
    unsigned place = place_of(members, node);
    return place < members->count && (members->leaving & 1U << place) == 0;
}

unsigned members_kept(const struct members *members) {
    return members->count - (unsigned)__builtin_popcount(members->leaving);
}

bool members_add(struct members *members, uint32_t node) {
    unsigned place = place_of(members, node);
    if (place == CLUSTER_NODES_MAX)
        return false;
    if (place == members->count)
        members->nodes[members->count++] = node;
    members->leaving &= (uint16_t) ~(1U << place);
    return true;
}

void members_mark_leaving(struct members *members, uint32_t node) {
    unsigned place = place_of(members, node);
    if (place < members->count)
        members->leaving |= (uint16_t)(1U << place);
}

void members_drop(struct members *members, uint32_t node) {
    struct members rest = {.version = members->version};
    for (unsigned i = 0; i < members->count; i++) {
        uint32_t other = members->nodes[i];
        if (other == node)
            continue;
        members_add(&rest, other);
        if (!members_keeps(members, other))
            members_mark_leaving(&rest, other);
    }
    *members = rest;
}

void members_encode(const struct members *members, struct buffer *out) {
    write_u32(out, members->version);
    write_u16(out, members->leaving);
    write_u8(out, (uint8_t)members->count);
    for (unsigned i = 0; i < members->count; i++)
        write_u32(out, members->nodes[i]);
}

void members_decode(struct cursor *in, struct members *out) {
    *out = (struct members){.version = read_u32(in)};
    unsigned leaving = read_u16(in);
    unsigned count = read_u8(in);
    for (unsigned i = 0; i < count && !in->failed; i++) {
        uint32_t node = read_u32(in);
        if (node == 0 || members_has(out, node) || !members_add(out, node))
            in->failed = true;
    }
    if (leaving >> out->count != 0)
        in->failed = true;
    out->leaving = (uint16_t)leaving;
}
