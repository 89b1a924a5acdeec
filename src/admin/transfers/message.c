#include "admin/transfers/message.h"

#include "broker/broker.h"
#include "broker/onward.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "message/deaths.h"
#include "message/format.h"
#include "queue/settings/settings.h"

#include <inttypes.h>

const struct skip_words skip_words[SKIP_KINDS] = {
    [SKIP_NEVER_DIED] = {"never_died", "never dead-lettered, so there is no queue to return to"},
    [SKIP_FORGED] = {"published_history",
                     "x-death was written by a publisher, not by the broker, so use a move"},
    [SKIP_QUEUE_GONE] = {"queue_gone", "died in a queue that no longer exists"},
    [SKIP_DIED_HERE] = {"died_here", "died in this same queue"},
    [SKIP_TAKEN] = {"taken", "went to a consumer or expired meanwhile"},
};

static bool shows_history(const struct message *message) {
    struct message_view view = {0};
    struct bytes headers = view_read_headers(&view, &message_formats, message);
    bool shows = table_find(headers, "x-death").type != FIELD_ABSENT;
    view_free(&view);
    return shows;
}

struct queue_def *transfer_replay_address(const struct queue_def *source, struct message *message,
                                          bool to_first, enum skip *why_not) {
    struct death_place death;
    if (!(to_first ? death_first : death_latest)(message, &death)) {
        *why_not = shows_history(message) ? SKIP_FORGED : SKIP_NEVER_DIED;
        return NULL;
    }
    message->exchange = death.exchange;
    message->routing_key = death.routing_key;
    struct queue_def *queue = vhost_find_queue(source->vhost, death.queue);
    *why_not = queue == NULL ? SKIP_QUEUE_GONE : SKIP_DIED_HERE;
    return queue != source ? queue : NULL;
}

void transfer_prepare(struct message *message, bool clear_history, struct message_view *view) {
    if (clear_history)
        death_clear_history(message);
    message_complete(message, &message_formats, view);
    death_note_move(message);
    message->when_full = WHEN_FULL_REFUSE_MOVE;
}

bool transfer_check_destination(struct broker *broker, const struct queue_def *destination,
                                const struct message *message, struct error *err) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, destination, broker_parts(broker)->queue_defaults);
    return settings.message_ttl_ms != 0 || onward_outlives_expiry(broker, destination, *message) ||
           error_set(err, REPLY_PLAIN,
                     "%s has a message TTL of 0 and nowhere to dead-letter to, so it would destroy "
                     "what it is given",
                     queue_label(destination).text);
}

void transfer_explain_refusal(struct broker *broker, const struct queue_def *destination,
                              struct error *err) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, destination, broker_parts(broker)->queue_defaults);
    struct label label = queue_label(destination);
    bool by_count = settings.max_length != UNLIMITED;
    if (!queue_traits(destination)->is_replicated &&
        !peers_is_up(broker_parts(broker)->peers, destination->home))
        error_set(err, REPLY_PLAIN, "%s refused a message: its node is down", label.text);
    else if (by_count && settings.max_length_bytes != UNLIMITED)
        error_set(err, REPLY_PLAIN,
                  "%s refused a message: it is full, at its limit of %" PRId64
                  " messages or %" PRId64 " bytes",
                  label.text, settings.max_length, settings.max_length_bytes);
    else if (by_count || settings.max_length_bytes != UNLIMITED)
        error_set(err, REPLY_PLAIN,
                  "%s refused a message: it is full, at its limit of %" PRId64 " %s", label.text,
                  by_count ? settings.max_length : settings.max_length_bytes,
                  by_count ? "messages" : "bytes");
    else
        error_set(err, REPLY_PLAIN,
                  "%s refused a message: its node is stopping or its disk is full", label.text);
}
