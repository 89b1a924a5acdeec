#include "cluster/peers/roster.h"

bool contact_parse(const char *text, struct contact *out, struct error *err) {
    const char *at = strchr(text, '@');
    const char *colon = at != NULL ? strchr(at, ':') : NULL;
    size_t len = colon != NULL ? (size_t)(colon - text) : strlen(text);
    if (at == NULL || at == text || at + 1 == text + len || len > PEER_NAME_MAX)
        return error_set(err, REPLY_PLAIN, "'%s' is not a node: write name@host or name@host:port",
                         text);
    uint64_t port = PEERS_DEFAULT_PORT;
    if (colon != NULL &&
        (!bytes_to_u64(bytes_of(colon + 1), &port) || port == 0 || port > UINT16_MAX))
        return error_set(err, REPLY_PLAIN, "the port of node '%s' must be from 1 to 65535", text);
    *out = (struct contact){.port = (uint16_t)port};
    memcpy(out->name, text, len);
    return true;
}

const char *contact_host(const struct contact *contact) {
    const char *at = strchr(contact->name, '@');
    return at != NULL ? at + 1 : contact->name;
}

void contact_encode(const struct contact *contact, struct buffer *out) {
    write_u32(out, contact->id);
    write_u16(out, contact->port);
    write_short_string(out, bytes_of(contact->name));
}

void contact_decode(struct cursor *in, struct contact *out) {
    *out = (struct contact){.id = read_u32(in)};
    out->port = read_u16(in);
    bytes_put((uint8_t *)out->name, read_short_string(in));
}

/* node_count if it is not there. */
static size_t place_of(const struct roster *roster, uint32_t id) {
    size_t place = 0;
    while (place < roster->node_count && roster->nodes[place].id != id)
        place++;
    return place;
}

const struct contact *roster_find(const struct roster *roster, uint32_t id) {
    size_t place = place_of(roster, id);
    return place < roster->node_count ? &roster->nodes[place] : NULL;
}

const struct contact *roster_find_name(const struct roster *roster, struct bytes name) {
    for (size_t i = 0; i < roster->node_count; i++) {
        if (bytes_is(name, roster->nodes[i].name))
            return &roster->nodes[i];
    }
    return NULL;
}

bool roster_has_forgotten(const struct roster *roster, uint32_t id) {
    for (size_t i = 0; i < roster->forgotten_count; i++) {
        if (roster->forgotten[i] == id)
            return true;
    }
    return false;
}

bool roster_admit(struct roster *roster, const struct contact *node) {
    size_t place = place_of(roster, node->id);
    if (node->id == 0 || place == CLUSTER_NODES_MAX || roster_has_forgotten(roster, node->id))
        return false;
    struct contact *entry = &roster->nodes[place];
    if (place == roster->node_count)
        roster->node_count++;
    else if (entry->port == node->port && strcmp(entry->name, node->name) == 0)
        return false;
    *entry = *node;
    return true;
}

bool roster_forget(struct roster *roster, uint32_t id) {
    if (roster_has_forgotten(roster, id))
        return false;
    size_t place = place_of(roster, id);
    if (place < roster->node_count)
        roster->nodes[place] = roster->nodes[--roster->node_count];
    if (roster->forgotten_count == ROSTER_FORGOTTEN_MAX)
        memmove(roster->forgotten, roster->forgotten + 1, --roster->forgotten_count * sizeof id);
    roster->forgotten[roster->forgotten_count++] = id;
    return true;
}

void roster_encode(const struct roster *roster, struct buffer *out) {
    write_u64(out, roster->cluster_id);
    members_encode(&roster->founders, out);
    write_u8(out, (uint8_t)roster->node_count);
    for (size_t i = 0; i < roster->node_count; i++)
        contact_encode(&roster->nodes[i], out);
    write_u16(out, (uint16_t)roster->forgotten_count);
    for (size_t i = 0; i < roster->forgotten_count; i++)
        write_u32(out, roster->forgotten[i]);
}

void roster_decode(struct cursor *in, struct roster *out) {
    *out = (struct roster){.cluster_id = read_u64(in)};
    members_decode(in, &out->founders);
    for (unsigned left = read_u8(in); left > 0 && !in->failed; left--) {
        struct contact node;
        contact_decode(in, &node);
        in->failed |= !roster_admit(out, &node);
    }
    for (unsigned left = read_u16(in); left > 0 && !in->failed; left--)
        in->failed |=
            out->forgotten_count == ROSTER_FORGOTTEN_MAX || !roster_forget(out, read_u32(in));
}
