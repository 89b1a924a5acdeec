/* groups.c: single active consumers. Each node lists its seats whenever they change, and the leader
 * chooses who is active in each group. The choice is committed before a node hears of it, so a new
 * leader keeps it, even for a node that is silent. */
#include "queue/stream/stream.h"

struct group {
    struct name_node named; /* owns the name */
    struct list seats;      /* oldest first */
};

struct seat {
    struct list_node in_group;
    struct group_seat is; /* owns the connection's name */
    bool is_listed, is_told;
};

#define for_each_seat(seat, group)                                                                 \
    catalog_for_each_linked (struct seat, seat, &(group)->seats, in_group)

static struct seat *add_seat(struct stream *stream, struct group_seat is) {
    struct group *group = (struct group *)name_map_find(&stream->groups, is.group);
    if (group == NULL) {
        group = memory_zalloc(sizeof *group);
        group->named.name = bytes_copy(is.group);
        name_map_insert(&stream->groups, &group->named);
    }
    is.group = group->named.name;
    is.connection_name = bytes_copy(is.connection_name);
    struct seat *seat = memory_alloc(sizeof *seat);
    *seat = (struct seat){.is = is};
    list_push_back(&group->seats, &seat->in_group);
    return seat;
}

/* Removes the unlisted seats of that node, or with 0 of every node. Returns whether there were any.
 */
static bool remove_unlisted(struct stream *stream, uint32_t node) {
    bool found = false;
    for (struct name_node *g = name_map_first(&stream->groups), *next_group; g != NULL;
         g = next_group) {
        next_group = name_map_next(&stream->groups, g);
        struct group *group = container_of(g, struct group, named);
        for (struct list_node *n = list_first(&group->seats), *next; n != NULL; n = next) {
            next = list_next(&group->seats, n);
            struct seat *seat = container_of(n, struct seat, in_group);
            if (!seat->is_listed && (node == 0 || seat->is.node == node)) {
                list_remove(n);
                bytes_free(&seat->is.connection_name);
                free(seat);
                found = true;
            } else {
                seat->is_listed = false;
            }
        }
        if (list_is_empty(&group->seats)) {
            name_map_remove(&stream->groups, g);
            bytes_free(&g->name);
            free(group);
        }
    }
    return found;
}

void groups_clear(struct stream *stream) {
    remove_unlisted(stream, 0);
    name_map_free(&stream->groups);
}

void groups_list(const struct stream *stream, struct bytes name, struct buffer *out) {
    catalog_for_each (struct group, group, &stream->groups)
        if (name.len == 0 || bytes_equal(name, group->named.name))
            for_each_seat(seat, group) write_group_seat(out, &seat->is);
}

void groups_save(const struct stream *stream, struct buffer *out) {
    struct buffer seats = {0};
    groups_list(stream, (struct bytes){0}, &seats);
    write_varint(out, stream->last_turn);
    write_long_string(out, buffer_bytes(&seats));
    buffer_free(&seats);
}

void groups_restore(struct stream *stream, struct cursor *in) {
    groups_clear(stream);
    stream->last_turn = read_varint(in);
    struct cursor seats = cursor_over(read_long_string(in));
    for (struct group_seat is; cursor_has_more(&seats) && read_group_seat(&seats, &is);)
        add_seat(stream, is);
    cursor_refuse_unknown(in, seats.is_unknown);
    in->failed |= seats.failed;
}

static void note_change(struct queue *queue) {
    stream_of(queue)->groups_need_work = stream_of(queue)->groups_have_changed = true;
    queue_wake(queue);
}

void groups_take_over(struct queue *queue) {
    catalog_for_each (struct group, group, &stream_of(queue)->groups)
        for_each_seat(seat, group) absence_inherit(queue, seat->is.node, 0);
}

void groups_node_left(struct queue *queue, uint32_t node) {
    if (remove_unlisted(stream_of(queue), node))
        note_change(queue);
}

void groups_node_attached(struct queue *queue, uint32_t node) {
    catalog_for_each (struct group, group, &stream_of(queue)->groups)
        for_each_seat(seat, group) seat->is_told &= seat->is.node != node;
}

void groups_take_listing(struct queue *queue, const struct origin *origin, struct bytes seats) {
    struct stream *stream = stream_of(queue);
    struct id_map known = {0};
    catalog_for_each (struct group, group, &stream->groups) {
        for_each_seat(seat, group) {
            if (seat->is.node == origin->node && seat->is.incarnation == origin->incarnation)
                id_map_put(&known, seat->is.id, seat);
        }
    }
    struct group_seat is;
    for (struct cursor in = cursor_over(seats); read_group_seat(&in, &is) && is.id != 0;) {
        struct seat *seat = id_map_get(&known, is.id);
        if (seat == NULL) {
            is.node = origin->node;
            is.incarnation = origin->incarnation;
            is.state = SEAT_WAITING;
            seat = add_seat(stream, is);
            note_change(queue);
        } else if (seat->is.state == SEAT_STEPPING_DOWN && is.released_turn >= seat->is.turn) {
            seat->is.state = SEAT_WAITING;
            note_change(queue);
        }
        seat->is_listed = true;
    }
    id_map_free(&known);
    groups_node_left(queue, origin->node);
    stream->groups_need_work = stream->groups_need_work || stream->groups.count > 0;
}

void groups_end_stepping_down(struct queue *queue, struct bytes name) {
    struct group *group = (struct group *)name_map_find(&stream_of(queue)->groups, name);
    if (group == NULL)
        return;
    for_each_seat(seat, group) {
        if (seat->is.state == SEAT_STEPPING_DOWN) {
            seat->is.state = SEAT_WAITING;
            note_change(queue);
        }
    }
}

static struct origin *present_origin(const struct queue *queue, const struct seat *seat) {
    struct origin *origin = origin_find(queue, seat->is.node, false);
    bool is_there = origin != NULL && !origin->is_away;
    return is_there && origin->incarnation == seat->is.incarnation ? origin : NULL;
}

/* The oldest seat that can be reached. In a super stream, partition i goes to the i-th, modulo
 * their number, so that a group shares the partitions. */
static struct seat *rightful_seat(const struct queue *queue, const struct group *group,
                                  uint32_t partition) {
    uint32_t present = 0;
    for_each_seat(seat, group) present += present_origin(queue, seat) != NULL;
    uint32_t skipped = partition == NO_PARTITION || present == 0 ? 0 : partition % present;
    for_each_seat(seat, group) {
        if (present_origin(queue, seat) != NULL && skipped-- == 0)
            return seat;
    }
    return NULL;
}

static void set_state(struct stream *stream, struct seat *seat, enum seat_state state) {
    seat->is.state = state;
    seat->is_told = false;
    if (state == SEAT_IS_ACTIVE)
        seat->is.turn = ++stream->last_turn;
    stream->groups_have_changed = true;
}

static void choose(struct queue *queue, const struct group *group) {
    struct seat *holder = NULL;
    for_each_seat(seat, group) {
        if (seat->is.state != SEAT_WAITING)
            holder = seat;
    }
    uint32_t partition =
        container_of(list_first(&group->seats), struct seat, in_group)->is.partition;
    struct seat *rightful = rightful_seat(queue, group, partition);
    if (holder == NULL && rightful != NULL)
        set_state(stream_of(queue), rightful, SEAT_IS_ACTIVE);
    else if (holder != NULL && holder != rightful && holder->is.state == SEAT_IS_ACTIVE &&
             partition != NO_PARTITION && present_origin(queue, holder) != NULL)
        set_state(stream_of(queue), holder, SEAT_STEPPING_DOWN);
}

static void tell(struct queue *queue, struct seat *seat) {
    const struct origin *origin = seat->is_told ? NULL : present_origin(queue, seat);
    if (origin == NULL)
        return;
    seat->is_told = true;
    struct mail mail =
        origin_address(queue, origin,
                       (struct mail){.kind = MAIL_TURN,
                                     .consumer = seat->is.id,
                                     .turn = {seat->is.turn, seat->is.state == SEAT_IS_ACTIVE}});
    outbox_post(queue, &mail, true);
}

void groups_work(struct queue *queue) {
    struct stream *stream = stream_of(queue);
    if (!stream->groups_need_work || absence_is_gathering(queue))
        return;
    catalog_for_each (struct group, group, &stream->groups) {
        choose(queue, group);
        for_each_seat(seat, group) tell(queue, seat);
    }
    if (stream->groups_have_changed) {
        write_u8(&queue->changes, CHANGE_GROUPS);
        groups_save(stream, &queue->changes);
    }
    stream->groups_need_work = stream->groups_have_changed = false;
}
