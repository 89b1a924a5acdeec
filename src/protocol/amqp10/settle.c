/* The client's outcomes: from delivery ids to the tags of the broker's session. */
#include "base/numbers.h"
#include "codec/amqp10/fields.h"
#include "message/annotations.h"
#include "protocol/amqp10/session.h"

enum { LONGEST_RUN = 1024, COMPACT_AFTER = 64 };

/* Deliveries of one link whose ids and tags are both consecutive. */
struct unsettled_run {
    struct link *link; /* not to be used once `open` is 0 */
    uint64_t first_tag;
    uint32_t first_id, count;
    uint32_t open; /* how many of them are not settled */
};

static struct unsettled_run *run_at(const struct amqp_session *session, size_t position) {
    return ring_at(&session->unsettled, position, sizeof(struct unsettled_run));
}

void settle_expect(struct link *link, uint32_t delivery_id, uint64_t tag) {
    struct amqp_session *session = link->session;
    struct ring *runs = &session->unsettled;
    struct unsettled_run *run = runs->count == 0 ? NULL : run_at(session, runs->count - 1);
    if (run == NULL || run->open == 0 || run->link != link || run->count == LONGEST_RUN ||
        run->first_tag + run->count != tag || run->first_id + run->count != delivery_id) {
        run = ring_push(runs, sizeof *run);
        *run = (struct unsettled_run){.link = link, .first_tag = tag, .first_id = delivery_id};
    }
    run->count++;
    run->open++;
    link->consuming.unsettled++;
}

static void count_settled(struct unsettled_run *run, uint32_t count) {
    struct link *link = run->link;
    run->open -= count;
    link->consuming.unsettled -= count;
    link->session->spent_runs += run->open == 0;
    if (link->consuming.has_timed_out)
        amqp_session_wake(link->session);
}

/* Removes spent runs: at the front at once, and elsewhere once they are the majority. */
static void drop_spent_runs(struct amqp_session *session) {
    struct ring *runs = &session->unsettled;
    for (; runs->count > 0 && run_at(session, 0)->open == 0; session->spent_runs--)
        ring_drop_front(runs, 1);
    if (session->spent_runs <= max_u64(COMPACT_AFTER, runs->count / 2))
        return;
    size_t kept = 0;
    for (size_t i = 0; i < runs->count; i++)
        if (run_at(session, i)->open > 0)
            *run_at(session, kept++) = *run_at(session, i);
    runs->count = kept;
    session->spent_runs = 0;
}

/* Ids wrap around, so they are compared by how far they lie before the next one. */
static int64_t place_of(const struct amqp_session *session, uint32_t id) {
    return (int32_t)(id - session->next_delivery_id);
}

static size_t first_run_reaching(const struct amqp_session *session, int64_t place) {
    size_t low = 0;
    for (size_t high = session->unsettled.count; low < high;) {
        size_t middle = (low + high) / 2;
        const struct unsettled_run *run = run_at(session, middle);
        if (place_of(session, run->first_id) + run->count <= place)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void settle_range(struct amqp_session *session, uint32_t first_id, uint32_t last_id,
                         enum settlement how, struct bytes annotations) {
    int64_t first = place_of(session, first_id), end = first + (last_id - first_id) + 1;
    for (size_t i = first_run_reaching(session, first); i < session->unsettled.count; i++) {
        struct unsettled_run *run = run_at(session, i);
        int64_t start = place_of(session, run->first_id);
        if (start >= end)
            break;
        uint64_t skipped = first > start ? (uint64_t)(first - start) : 0;
        uint32_t count = (uint32_t)(min_u64((uint64_t)(end - start), run->count) - skipped);
        if (run->open > 0)
            count_settled(run, session_settle_run(session->broker, run->first_tag + skipped, count,
                                                  how, annotations));
    }
    drop_spent_runs(session);
}

static bool read_annotations(struct bytes encoded, struct buffer *out, struct fault *fault) {
    struct amqp10_value map = amqp10_decode(encoded), key, value;
    if (encoded.len > RETURN_ANNOTATIONS_MAX)
        return fault_set(fault, FAULT_SESSION, CONDITION_LIMIT,
                         "the annotations of an outcome have %zu bytes, and the limit is %d",
                         encoded.len, RETURN_ANNOTATIONS_MAX);
    for (struct amqp10_items items = amqp10_items_of(&map);
         map.type == AMQP10_MAP && amqp10_next_pair(&items, &key, &value);) {
        if (!amqp10_is_text(key.type) || !bytes_starts_with(key.data, BYTES("x-")) ||
            key.data.len > UINT8_MAX)
            return fault_set(fault, FAULT_SESSION, CONDITION_INVALID_FIELD,
                             "the annotations of an outcome need names that start with x-, of at "
                             "most 255 bytes");
        if (annotation_is_brokers(key.data))
            continue;
        table_put_name(out, key.data);
        if (bytes_is(key.data, DELIVERY_TIME_ANNOTATION) &&
            (value.type == AMQP10_TIMESTAMP || value.type == AMQP10_LONG))
            table_put_i64(out, NULL, (int64_t)value.number);
        else
            table_put(out, NULL, (struct field_value){FIELD_BINARY, value.encoded});
    }
    return true;
}

static enum settlement settlement_of(const struct amqp10_composite *state) {
    if (state->kind == AMQP10_ACCEPTED)
        return SETTLE_ACK;
    if (state->kind == AMQP10_REJECTED)
        return SETTLE_DISCARD;
    if (state->kind != AMQP10_MODIFIED) /* released, which is also the default outcome */
        return SETTLE_REQUEUE;
    return state->modified.undeliverable_here ? SETTLE_DISCARD
           : state->modified.delivery_failed  ? SETTLE_REQUEUE_FAILED
                                              : SETTLE_REQUEUE;
}

bool settle_receive_disposition(struct amqp_session *session,
                                const struct amqp10_disposition *disposition, struct fault *fault) {
    uint32_t last = amqp10_or(disposition->last, disposition->first);
    if (!disposition->is_receiver) /* the broker has settled, or will, without the sender's say */
        return true;
    if (last - disposition->first > INT32_MAX)
        return fault_set(fault, FAULT_SESSION, CONDITION_INVALID_FIELD,
                         "a disposition's last (%u) precedes its first (%u)", last,
                         disposition->first);
    if (bytes_equal(disposition->state, AMQP10_STATE_ACCEPTED) && disposition->settled) {
        settle_range(session, disposition->first, last, SETTLE_ACK, (struct bytes){0});
        return true;
    }
    struct amqp10_composite state;
    const char *why = amqp10_decode_composite(disposition->state, &state);
    bool is_outcome = state.kind >= AMQP10_ACCEPTED && state.kind <= AMQP10_MODIFIED;
    if (why != NULL || (!is_outcome && state.kind != AMQP10_RECEIVED && disposition->state.len > 0))
        return fault_set(fault, FAULT_SESSION, CONDITION_INVALID_FIELD,
                         "unrecognised state in a disposition: %s",
                         why != NULL ? why : amqp10_kind_name(state.kind));
    if (!is_outcome && !disposition->settled)
        return true;
    struct buffer annotations = {0};
    bool ok = state.kind != AMQP10_MODIFIED ||
              read_annotations(state.modified.annotations, &annotations, fault);
    if (ok)
        settle_range(session, disposition->first, last, settlement_of(&state),
                     buffer_bytes(&annotations));
    buffer_free(&annotations);
    if (ok && !disposition->settled)
        amqp_session_send(session,
                          &(struct amqp10_composite){.kind = AMQP10_DISPOSITION,
                                                     .disposition = {.first = disposition->first,
                                                                     .last = disposition->last,
                                                                     .settled = true,
                                                                     .state = disposition->state}});
    return ok;
}

void settle_tell_released(struct link *link) {
    struct amqp_session *session = link->session;
    for (size_t i = 0; i < session->unsettled.count; i++) {
        const struct unsettled_run *run = run_at(session, i);
        for (uint32_t at = 0; run->open > 0 && run->link == link && at < run->count; at++)
            if (session_holds(session->broker, run->first_tag + at))
                amqp_session_send(session, &(struct amqp10_composite){
                                               .kind = AMQP10_DISPOSITION,
                                               .disposition = {.first = run->first_id + at,
                                                               .state = AMQP10_STATE_RELEASED}});
    }
}

void settle_return_all(struct link *link) {
    struct amqp_session *session = link->session;
    for (size_t i = 0; link->consuming.unsettled > 0; i++) {
        struct unsettled_run *run = run_at(session, i);
        if (run->open == 0 || run->link != link)
            continue;
        if (session->broker != NULL)
            session_settle_run(session->broker, run->first_tag, run->count, SETTLE_REQUEUE,
                               (struct bytes){0});
        count_settled(run, run->open);
    }
    drop_spent_runs(session);
}
