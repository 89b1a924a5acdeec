#include "admin/diagnostics/keys.h"

#include "admin/diagnostics/filter.h"
#include "admin/diagnostics/findings.h"
#include "admin/diagnostics/one_message.h"
#include "admin/modules.h"
#include "broker/stats.h"
#include "queue/settings/settings.h"

#include <inttypes.h>

enum { LISTED_KEYS = 50, SHOWN_KEY_BYTES = 256 };

void keys_set_figures(json_t *row, const struct queue_settings *settings,
                      const struct queue_report *report) {
    if (settings->ordering_header.len > 0) {
        json_set_count(row, "ordering_keys", report->ordering.keys);
        json_set_count(row, "messages_blocked", report->ordering.waiting);
    }
    if (settings->deduplication_window_ms > 0 || report->deduplication.dropped > 0) {
        json_set_count(row, "messages_deduplicated", report->deduplication.dropped);
        json_set_count(row, "deduplication_ids", report->deduplication.ids);
        json_set_count(row, "deduplication_ids_forgotten", report->deduplication.forgotten);
    }
}

/* It names no key: that is a part of a message, which a user of the doctor may have no right to. */
static void examine_blocked(struct findings *findings, const struct queue_def *queue,
                            uint64_t stuck_ms) {
    struct blocked_key keys[LISTED_KEYS];
    size_t count = broker_blocked_keys(queue, keys, LISTED_KEYS);
    for (const struct blocked_key *key = keys; key < keys + count; key++) {
        if (key->blocked_ms < stuck_ms || (key->holder == 0 && key->due_ms == 0))
            continue;
        finding_add(findings, FINDING_KEY_BLOCKED, queue,
                    "In queue '%.*s', a message that %s has blocked its key for %" PRIu64
                    " s, with %" PRIu64 " more behind it.",
                    BYTES_ARG(queue->name),
                    key->holder != 0 ? "is unacknowledged" : "waits for a retry",
                    key->blocked_ms / 1000, key->waiting);
        return;
    }
}

void keys_examine(struct findings *findings, const struct loop *loop, const struct queue_def *queue,
                  const struct queue_report *report, uint64_t stuck_ms) {
    if (report->ordering.waiting > 0)
        examine_blocked(findings, queue, stuck_ms);
    if (report->ordering.is_full && report->consumer_utilisation > 0.5)
        finding_add(findings, FINDING_ORDERING_FULL, queue,
                    "Queue '%.*s' has %" PRIu64 " messages waiting for their keys, and looks no "
                    "further for ones that could go.",
                    BYTES_ARG(queue->name), report->ordering.waiting);
    const struct deduplication_report *ids = &report->deduplication;
    if (ids->overflowed_ms != 0 && loop->now_ms - ids->overflowed_ms < LOSSES_KEPT_MS)
        finding_add(findings, FINDING_DEDUPLICATION_FULL, queue,
                    "Queue '%.*s' has forgotten %" PRIu64
                    " ids before the end of its deduplication "
                    "window. The %" PRIu64 " that it keeps reach back %" PRIu64 " s.",
                    BYTES_ARG(queue->name), ids->forgotten, ids->ids, ids->oldest_age_ms / 1000);
}

static json_t *key_json(const struct blocked_key *key) {
    struct bytes shown = {key->value.data, min_u64(key->value.len, SHOWN_KEY_BYTES)};
    const char *state = key->holder != 0 ? "held" : key->due_ms != 0 ? "delayed" : "ready";
    json_t *row = json_pack("{so so ss so}", "key", json_from_bytes(shown), "id",
                            json_from_position(key->first_id), "state", state, "due_at",
                            key->due_ms == 0 ? json_null() : json_integer((json_int_t)key->due_ms));
    json_set_count(row, "messages_blocked", key->waiting);
    json_set_count(row, "blocked_for_ms", key->blocked_ms);
    json_set_count(row, "return_count", key->returns);
    return row;
}

void report_blocked_keys(struct admin *admin, struct call *call, json_t *args) {
    const struct admin_options *node = admin_node(admin);
    const struct queue_def *queue = catalog_queue_by_id(node->catalog, json_count(args, "queue"));
    struct queue_report report;
    if (queue == NULL || !broker_queue_report(node->broker, queue, &report)) {
        call_return(call, json_false());
        return;
    }
    struct blocked_key keys[LISTED_KEYS];
    size_t count = broker_blocked_keys(queue, keys, LISTED_KEYS);
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(rows, key_json(&keys[i]));
    call_return(call, rows);
}

struct key_listing {
    uint64_t queue_id;
    json_t *rows;
    size_t identified; /* the rows whose "id" is no longer a mere position */
};

static void reply_with_rows(struct request *req, void *ctx) {
    const struct key_listing *listing = ctx;
    reply_json(req, 200, json_incref(listing->rows));
}

static void identify_next(struct request *req, struct key_listing *listing);

/* A key whose first message has left meanwhile is not stuck, and has no id to act on. */
static void on_identified(struct request *req, void *ctx, json_t *id, uint32_t holder,
                          const struct error *err) {
    (void)holder, (void)err;
    struct key_listing *listing = ctx;
    if (id == NULL)
        json_array_remove(listing->rows, listing->identified);
    else
        json_object_set(json_array_get(listing->rows, listing->identified++), "id", id);
    identify_next(req, listing);
}

static void identify_next(struct request *req, struct key_listing *listing) {
    struct queue_def *queue = catalog_queue_by_id(request_node(req)->catalog, listing->queue_id);
    const json_t *row = json_array_get(listing->rows, listing->identified);
    uint64_t position;
    if (queue != NULL && row != NULL && json_to_position(json_object_get(row, "id"), &position))
        message_find(req, queue, position, on_identified, listing);
    else
        messages_add_holders(req, listing->queue_id, listing->rows, reply_with_rows, listing);
}

static void on_keys(struct request *req, void *ctx, json_t *results) {
    struct key_listing *listing = ctx;
    const char *node;
    json_t *rows;
    json_object_foreach(results, node, rows) {
        if (json_is_array(rows))
            listing->rows = request_keep(req, json_incref(rows));
    }
    if (listing->rows == NULL)
        reply_error(req, 503, "the queue has no leader that could answer");
    else
        identify_next(req, listing);
}

void list_blocked_keys(struct request *req) {
    const struct queue_def *queue = request_readable_queue(req);
    if (queue == NULL)
        return;
    struct key_listing *listing = request_alloc(req, sizeof *listing);
    *listing = (struct key_listing){.queue_id = queue->id};
    remote_gather(req, "keys.blocked", json_pack("{sI}", "queue", (json_int_t)queue->id), on_keys,
                  listing);
}
