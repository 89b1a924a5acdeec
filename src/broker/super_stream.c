#include "broker/super_stream.h"

#include "codec/amqp091/table.h"
#include "queue/tracking.h"

#define ORDER "x-stream-partition-order"

static bool is_stream(const struct queue_def *queue) {
    return queue != NULL && queue->type == QUEUE_STREAM;
}

struct queue_def *vhost_find_stream(const struct vhost *vhost, struct bytes name) {
    struct queue_def *queue = vhost_find_queue(vhost, name);
    return is_stream(queue) ? queue : NULL;
}

static uint32_t place_in_text(struct bytes text) {
    uint64_t number;
    return bytes_to_u64(text, &number) && number < NO_PARTITION ? (uint32_t)number : NO_PARTITION;
}

static uint32_t place_of(const struct binding *binding) {
    struct field_value value = table_find(binding->arguments, ORDER);
    int64_t number;
    if (field_get_int(value, &number))
        return number >= 0 && number < NO_PARTITION ? (uint32_t)number : NO_PARTITION;
    return value.type == FIELD_STRING ? place_in_text(value.data) : NO_PARTITION;
}

struct placed {
    uint32_t place;
    struct queue_def *stream;
};

static int compare_placed(const void *left, const void *right) {
    const struct placed *a = left;
    const struct placed *b = right;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return bytes_compare(a->stream->name, b->stream->name);
}

struct queue_def **super_stream_partitions(const struct exchange *exchange, size_t *count) {
    struct placed *found = memory_alloc((exchange->bindings.count + 1) * sizeof *found);
    *count = 0;
    catalog_for_each (struct binding, binding, &exchange->bindings)
        if (is_stream(binding->queue))
            found[(*count)++] = (struct placed){place_of(binding), binding->queue};
    qsort(found, *count, sizeof *found, compare_placed);
    struct queue_def **streams = memory_alloc((*count + 1) * sizeof(struct queue_def *));
    for (size_t i = 0; i < *count; i++)
        streams[i] = found[i].stream;
    free(found);
    return streams;
}

bool super_stream_place(const struct exchange *exchange, const struct queue_def *stream,
                        uint32_t *place) {
    catalog_for_each_linked (struct binding, binding, &stream->incoming, in_destination) {
        if (binding->source != exchange)
            continue;
        *place = place_of(binding);
        const uint8_t *dash = memrchr(stream->name.data, '-', stream->name.len);
        if (*place == NO_PARTITION && dash != NULL) /* as in "invoices-2" */
            *place =
                place_in_text(bytes_skip(stream->name, (size_t)(dash + 1 - stream->name.data)));
        return true;
    }
    return false;
}

void stream_put_argument(struct buffer *out, struct bytes name, struct field_value value) {
    static const char *const known[] = {
        "x-max-length-bytes",     "x-max-age",
        "x-initial-cluster-size", "x-stream-max-segment-size-bytes",
        "x-queue-leader-locator", "x-stream-filter-size-bytes",
    };
    uint64_t number;
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (!bytes_is(name, known[i] + strlen("x-")))
            continue;
        if (value.type == FIELD_STRING && bytes_to_u64(value.data, &number) && number <= INT64_MAX)
            table_put_i64(out, known[i], (int64_t)number);
        else
            table_put(out, known[i], value);
    }
}

struct partition {
    struct bytes name, key;
};

struct super_stream_op {
    struct topology_caller asker; /* owns the vhost's name and a reference to the principal */
    struct bytes name, arguments; /* owned, like the partitions */
    struct topology_op *step;
    struct topology_result result;
    uint32_t node;
    size_t count;
    size_t declared; /* how many partitions there are to delete */
    bool has_exchange, needs_binding;
    struct partition partitions[];
};

void super_stream_cancel(struct super_stream_op **handle) {
    struct super_stream_op *op = *handle;
    if (op == NULL)
        return;
    *handle = NULL;
    topology_cancel(&op->step);
    for (size_t i = 0; i < op->count; i++) {
        bytes_free(&op->partitions[i].name);
        bytes_free(&op->partitions[i].key);
    }
    bytes_free(&op->name);
    bytes_free(&op->arguments);
    bytes_free(&op->asker.vhost);
    principal_release(&op->asker.principal);
    free(op);
}

static void finish(struct super_stream_op *op) {
    struct topology_caller asker = op->asker;
    struct topology_result result = op->result;
    super_stream_cancel(&op);
    asker.done(asker.context, &result);
}

static struct topology_caller step_caller(struct super_stream_op *op,
                                          void (*done)(void *, const struct topology_result *)) {
    struct topology_caller caller = op->asker;
    caller.done = done;
    caller.context = op;
    return caller;
}

/* The exchange goes last, so that a deletion which fails halfway can be repeated. */
static void delete_next(void *context, const struct topology_result *previous) {
    struct super_stream_op *op = context;
    struct topology_caller caller = step_caller(op, delete_next);
    op->step = NULL;
    if (previous != NULL && !previous->ok && op->result.ok) {
        op->result = (struct topology_result){.error = previous->error};
        finish(op);
    } else if (op->declared > 0) {
        op->step =
            topology_delete_queue(&caller, op->partitions[--op->declared].name, false, false);
    } else if (op->has_exchange) {
        op->has_exchange = false;
        op->step = topology_delete_exchange(&caller, op->name, false);
    } else {
        finish(op);
    }
}

static bool refuse_as_existing(struct error *err, enum resource_kind kind, struct bytes name,
                               struct bytes vhost) {
    return error_set(err, REPLY_RESOURCE_LOCKED, "there is already a %s",
                     resource_label(kind, name, vhost).text);
}

static void bind_last(struct super_stream_op *op, const struct topology_caller *caller) {
    const struct partition *partition = &op->partitions[op->declared - 1];
    struct buffer arguments = {0};
    table_put_i64(&arguments, ORDER, (int64_t)op->declared - 1);
    op->step =
        topology_bind(caller, &(struct binding_declaration){.source = op->name,
                                                            .destination = partition->name,
                                                            .key = partition->key,
                                                            .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void create_next(void *context, const struct topology_result *previous) {
    struct super_stream_op *op = context;
    struct topology_caller caller = step_caller(op, create_next);
    op->step = NULL;
    if (!previous->ok || !previous->created) {
        op->result = (struct topology_result){.error = previous->error};
        if (previous->ok)
            error_set(&op->result.error, REPLY_RESOURCE_LOCKED,
                      "another client is declaring super stream '%.*s'", BYTES_ARG(op->name));
        delete_next(op, NULL);
        return;
    }
    op->has_exchange = true;
    if (op->needs_binding) {
        op->needs_binding = false;
        op->declared++;
        bind_last(op, &caller);
    } else if (op->declared < op->count) {
        op->needs_binding = true;
        op->step = topology_declare_queue(
            &caller, &(struct queue_declaration){.name = op->partitions[op->declared].name,
                                                 .durable = true,
                                                 .arguments = op->arguments,
                                                 .node = op->node});
    } else {
        op->result.created = true;
        finish(op);
    }
}

static struct super_stream_op *op_new(const struct topology_caller *caller, struct bytes name,
                                      size_t count) {
    struct super_stream_op *op = memory_zalloc(sizeof *op + count * sizeof(struct partition));
    op->asker = *caller;
    op->asker.vhost = bytes_copy(caller->vhost);
    op->asker.principal = principal_retain(caller->principal);
    op->name = bytes_copy(name);
    op->count = count;
    op->result.ok = true;
    return op;
}

static bool check_rights(const struct super_stream_op *op, struct access *access,
                         struct error *err) {
    bool ok = access_check(access, ACCESS_CONFIGURE, RESOURCE_EXCHANGE, op->name, err) &&
              access_check(access, ACCESS_READ, RESOURCE_EXCHANGE, op->name, err);
    for (size_t i = 0; ok && i < op->count; i++)
        ok = access_check(access, ACCESS_CONFIGURE, RESOURCE_QUEUE, op->partitions[i].name, err) &&
             access_check(access, ACCESS_WRITE, RESOURCE_QUEUE, op->partitions[i].name, err);
    return ok;
}

static bool check_name(struct bytes name, const char *what, struct error *err) {
    return (name.len > 0 && name.len <= NAME_MAX_BYTES &&
            !bytes_starts_with(name, BYTES("amq."))) ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "the name of a %s must have 1 to 255 bytes, and not start with 'amq.'", what);
}

static bool check_new(const struct super_stream_op *op, const struct vhost *vhost,
                      struct error *err) {
    if (vhost_find_exchange(vhost, op->name) != NULL)
        return refuse_as_existing(err, RESOURCE_EXCHANGE, op->name, vhost->name);
    for (size_t i = 0; i < op->count; i++) {
        const struct partition *partition = &op->partitions[i];
        if (!check_name(partition->name, "partition", err))
            return false;
        if (partition->key.len > NAME_MAX_BYTES)
            return error_set(err, REPLY_PRECONDITION_FAILED, "a binding key has over 255 bytes");
        if (vhost_find_queue(vhost, partition->name) != NULL)
            return refuse_as_existing(err, RESOURCE_QUEUE, partition->name, vhost->name);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (bytes_equal(op->partitions[earlier].name, partition->name))
                return error_set(err, REPLY_PRECONDITION_FAILED, "partition '%.*s' is named twice",
                                 BYTES_ARG(partition->name));
    }
    return true;
}

struct super_stream_op *super_stream_create(const struct topology_caller *caller,
                                            struct access *access, const struct super_stream *what,
                                            struct error *err) {
    const struct vhost *vhost = catalog_require_vhost(access->catalog, caller->vhost, err);
    if (vhost == NULL || !check_name(what->name, "super stream", err))
        return NULL;
    if (what->count == 0 || what->count > SUPER_STREAM_MAX_PARTITIONS) {
        error_set(err, REPLY_PRECONDITION_FAILED, "a super stream must have 1 to %d partitions",
                  SUPER_STREAM_MAX_PARTITIONS);
        return NULL;
    }
    struct super_stream_op *op = op_new(caller, what->name, what->count);
    for (size_t i = 0; i < op->count; i++)
        op->partitions[i] =
            (struct partition){bytes_copy(what->partitions[i]), bytes_copy(what->keys[i])};
    if (!check_rights(op, access, err) || !check_new(op, vhost, err)) {
        super_stream_cancel(&op);
        return NULL;
    }
    struct buffer arguments = {0};
    write_bytes(&arguments, what->arguments);
    if (table_find(what->arguments, "x-queue-leader-locator").type == FIELD_ABSENT)
        table_put_text(&arguments, "x-queue-leader-locator", "balanced");
    op->node = what->node;
    op->arguments = bytes_copy(buffer_bytes(&arguments));

    arguments.len = 0;
    table_put_bool(&arguments, "x-super-stream", true);
    struct topology_caller first = step_caller(op, create_next);
    op->step = topology_declare_exchange(
        &first, &(struct exchange_declaration){.name = op->name,
                                               .type = BYTES("direct"),
                                               .durable = true,
                                               .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
    return op;
}

struct super_stream_op *super_stream_delete(const struct topology_caller *caller,
                                            struct access *access, struct bytes name,
                                            struct error *err) {
    const struct vhost *vhost = catalog_require_vhost(access->catalog, caller->vhost, err);
    if (vhost == NULL || !access_check(access, ACCESS_CONFIGURE, RESOURCE_EXCHANGE, name, err))
        return NULL;
    const struct exchange *exchange = vhost_require_exchange(vhost, name, err);
    if (exchange == NULL || !check_name(name, "super stream", err))
        return NULL;
    size_t count;
    struct queue_def **streams = super_stream_partitions(exchange, &count);
    struct super_stream_op *op = op_new(caller, name, count);
    for (size_t i = 0; i < count; i++)
        op->partitions[i].name = bytes_copy(streams[i]->name);
    free((void *)streams);
    if (!check_rights(op, access, err)) {
        super_stream_cancel(&op);
        return NULL;
    }
    op->declared = count;
    op->has_exchange = true;
    delete_next(op, NULL);
    return op;
}
