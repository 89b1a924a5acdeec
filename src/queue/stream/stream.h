/* stream.h: the state of a stream, for the files of this folder. */
#pragma once

#include "base/name_map.h"
#include "queue/core/core.h"
#include "queue/tracking.h"

/* The numbers are stored. */
enum stream_change {
    CHANGE_TRIM = 1,
    CHANGE_OFFSET,
    CHANGE_GROUPS,  /* all of them */
    CHANGE_NOTHING, /* its commit proves that its leader still led */
};

struct span {
    uint64_t first_index, first_offset;
    uint64_t first_ms, last_ms;
    uint64_t record_bytes, body_bytes;
    bool starts_segment; /* retention removes whole segments */
};

struct stream {
    struct ring spans;
    uint64_t next_offset, last_batch_offset, last_index;
    uint64_t record_bytes, body_bytes;
    uint64_t segment_bytes;     /* of the last segment */
    size_t first_segment_spans; /* 0 while it is the only one */
    struct ring uncommitted;    /* struct uncommitted_batch, on the leader */

    uint64_t served_index; /* readers.c: what readers could see when they were last served */

    struct name_map offsets, sequences; /* names.c: the one that changed last comes last */

    /* groups.c */
    struct name_map groups;
    uint64_t last_turn;
    bool groups_need_work, groups_have_changed;
};

static inline struct stream *stream_of(const struct queue *queue) {
    return queue->state;
}

static inline struct span *span_at(const struct stream *stream, size_t position) {
    return ring_at(&stream->spans, position, sizeof(struct span));
}

/* stream.c. Neither counts uncommitted batches, whose offsets the next leader may give to others.
 */

uint64_t stream_next_offset(struct queue *queue);
uint64_t stream_last_batch_offset(struct queue *queue);

/* readers.c */

void readers_serve(struct queue *queue);
bool readers_browse(struct queue *queue, struct origin *origin, const struct mail *mail);

/* names.c */

bool names_find(const struct name_map *names, struct bytes name, uint64_t *value);
void names_set(struct name_map *names, struct tracked tracked);
void names_save(const struct name_map *names, struct buffer *out);
void names_restore(struct name_map *names, struct cursor *in);
void names_free(struct name_map *names);
void names_store_offsets(struct queue *queue, struct origin *origin, const struct mail *settle);
void names_answer(struct queue *queue, struct origin *origin, const struct mail *question);

/* groups.c */

void groups_save(const struct stream *stream, struct buffer *out);
void groups_restore(struct stream *stream, struct cursor *in); /* in place of those that it has */
void groups_clear(struct stream *stream);
void groups_take_over(struct queue *queue);
/* Replaces the node's seats with those that it has listed. */
void groups_take_listing(struct queue *queue, const struct origin *origin, struct bytes seats);
void groups_node_left(struct queue *queue, uint32_t node);
void groups_node_attached(struct queue *queue, uint32_t node);
void groups_end_stepping_down(struct queue *queue, struct bytes name);
void groups_list(const struct stream *stream, struct bytes name, struct buffer *out); /* or all */
void groups_work(struct queue *queue);
