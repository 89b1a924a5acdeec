/* super_stream.h: a super stream is a direct exchange, and the streams that are bound to it, its
 * partitions. Each binding has its partition's place in x-stream-partition-order. */
#pragma once

#include "base/buffer.h"
#include "broker/topology.h"

enum { SUPER_STREAM_MAX_PARTITIONS = 1000 };

/* The stream of that name. NULL also for a queue of another type. */
struct queue_def *vhost_find_stream(const struct vhost *vhost, struct bytes name);

/* Its partitions in order. The caller frees the array. */
struct queue_def **super_stream_partitions(const struct exchange *exchange, size_t *count);
/* False unless the stream is one of them. *place is NO_PARTITION if nothing tells its place. */
bool super_stream_place(const struct exchange *exchange, const struct queue_def *stream,
                        uint32_t *place);

/* Appends the queue argument for one that the stream protocol names without "x-". As in RabbitMQ,
 * an unknown one is left out. A number may be text. */
struct field_value;
void stream_put_argument(struct buffer *out, struct bytes name, struct field_value value);

struct super_stream {
    struct bytes name;
    size_t count;
    const struct bytes *partitions, *keys;
    struct bytes arguments; /* of each stream, with its x-queue-type */
    uint32_t node;          /* as in a queue_declaration */
};

/* Each copies what it is given and calls `done` once, from the loop. The caller waits on
 * access->answers after REPLY_UNDECIDED. NULL, with nothing changed, after any error. */
struct super_stream_op;
/* RESOURCE_LOCKED if the exchange or a queue exists. After a later failure it deletes what it had
 * declared. */
struct super_stream_op *super_stream_create(const struct topology_caller *caller,
                                            struct access *access, const struct super_stream *what,
                                            struct error *err);
struct super_stream_op *super_stream_delete(const struct topology_caller *caller,
                                            struct access *access, struct bytes name,
                                            struct error *err);
/* Stops after the step that is under way. Clears *op, which may be NULL. */
void super_stream_cancel(struct super_stream_op **op);
