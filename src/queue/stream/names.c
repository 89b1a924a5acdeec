/* names.c: the numbers that a stream keeps by name: stored offsets, and the sequences of named
 * publishers. They are part of its state, so retention does not touch them. */
#include "queue/stream/stream.h"

struct name {
    struct name_node named;
    uint64_t value;
    uint8_t text[];
};

static struct name *name_of(struct name_node *node) {
    return node == NULL ? NULL : container_of(node, struct name, named);
}

bool names_find(const struct name_map *names, struct bytes name, uint64_t *value) {
    const struct name *found = name_of(name_map_find(names, name));
    if (found != NULL)
        *value = found->value;
    return found != NULL;
}

static void drop_oldest(struct name_map *names) {
    struct name *oldest = name_of(name_map_first(names));
    name_map_remove(names, &oldest->named);
    free(oldest);
}

void names_set(struct name_map *names, struct tracked tracked) {
    struct name *name = name_of(name_map_find(names, tracked.name));
    if (name == NULL) {
        if (names->count == TRACKED_NAMES_MAX)
            drop_oldest(names);
        name = memory_zalloc(sizeof *name + tracked.name.len);
        bytes_put(name->text, tracked.name);
        name->named.name = (struct bytes){name->text, tracked.name.len};
        name_map_insert(names, &name->named);
    } else if (name_map_next(names, &name->named) != NULL) {
        name_map_remove(names, &name->named);
        name_map_insert(names, &name->named);
    }
    name->value = tracked.value;
}

static void list_all(const struct name_map *names, struct buffer *out) {
    catalog_for_each (struct name, name, names)
        write_tracked(out, (struct tracked){name->named.name, name->value});
}

void names_save(const struct name_map *names, struct buffer *out) {
    write_varint(out, names->count);
    list_all(names, out);
}

void names_restore(struct name_map *names, struct cursor *in) {
    struct tracked tracked;
    for (uint64_t left = read_varint(in); left > 0 && read_tracked(in, &tracked); left--)
        names_set(names, tracked);
}

void names_free(struct name_map *names) {
    while (names->count > 0)
        drop_oldest(names);
    name_map_free(names);
}

/* Like a settlement, it names its sender in the log, so that it is not applied again after a change
 * of leader, when it might undo a later one. */
void names_store_offsets(struct queue *queue, struct origin *origin, const struct mail *settle) {
    struct tracked tracked;
    for (struct cursor in = cursor_over(settle->payload.bytes); read_tracked(&in, &tracked);) {
        names_set(&stream_of(queue)->offsets, tracked);
        write_u8(&queue->changes, CHANGE_OFFSET);
        write_tracked(&queue->changes, tracked);
    }
    struct sender sender = sender_at(queue, origin);
    sender.settled_sequence = settle->sequence;
    senders_note(queue, sender);
    replica_flush_settled(queue, &sender);
    answer_when_committed(queue, origin,
                          (struct mail){.kind = MAIL_DONE, .sequence = settle->sequence}, false);
}

/* A publisher goes on from the sequence that it is told. One that is too high, as from a batch that
 * is then lost, or too low, as from a deposed leader, would cost it messages. So the answer waits
 * for a commit of its own. */
void names_answer(struct queue *queue, struct origin *origin, const struct mail *question) {
    const struct stream *stream = stream_of(queue);
    enum tracking_subject subject = question->tracking.subject;
    const struct name_map *names =
        subject == TRACKING_OFFSETS ? &stream->offsets : &stream->sequences;
    struct tracked asked = {.name = question->payload.bytes};
    struct buffer found = {0};
    if (subject == TRACKING_ACTIVATE)
        groups_end_stepping_down(queue, asked.name);
    if (subject >= TRACKING_GROUPS)
        groups_list(stream, asked.name, &found);
    else if (asked.name.len == 0)
        list_all(names, &found);
    else if (names_find(names, asked.name, &asked.value))
        write_tracked(&found, asked);

    bool needs_commit = asked.name.len > 0;
    if (needs_commit)
        write_u8(&queue->changes, CHANGE_NOTHING);
    queue_spend(queue, found.len);
    struct mail answer = origin_address(queue, origin,
                                        (struct mail){.kind = MAIL_PAGE,
                                                      .sequence = question->sequence,
                                                      .page.total = stream_next_offset(queue),
                                                      .payload = buffer_take(&found)});
    outbox_post(queue, &answer, needs_commit);
}

bool queue_next_stored_offset(const struct queue *stream, struct tracked *tracked) {
    const struct name_map *names = &stream_of(stream)->offsets;
    const struct name_node *last = name_map_find(names, tracked->name);
    if (last == NULL && tracked->name.len > 0)
        return false;
    const struct name *next =
        name_of(last == NULL ? name_map_first(names) : name_map_next(names, last));
    if (next != NULL)
        *tracked = (struct tracked){next->named.name, next->value};
    return next != NULL;
}
