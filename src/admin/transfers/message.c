#include "admin/transfers/message.h"

#include "broker/broker.h"
#include "broker/deaths.h"
#include "broker/onward.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "message/admission.h"
#include "queue/settings/settings.h"

#include <inttypes.h>

const struct skip_words skip_words[SKIP_KINDS] = {
    [SKIP_NEVER_DIED] = {"never_died", "never dead-lettered, so there is no queue to return to"},
    [SKIP_FORGED] = {"published_history",
                     "x-death was written by a publisher, not by the broker, so use a move"},
    [SKIP_QUEUE_GONE] = {"queue_gone", "died in a queue that no longer exists"},
    [SKIP_DIED_HERE] = {"died_here", "last died in this same queue"},
    [SKIP_TAKEN] = {"taken", "went to a consumer or expired meanwhile"},
};

struct queue_def *transfer_replay_address(const struct queue_def *source, struct message *message,
                                          enum skip *why_not) {
    struct field_value deaths = table_find(properties_headers(message->properties), "x-death");
    struct field_value latest, key;
    *why_not = deaths.type == FIELD_ABSENT ? SKIP_NEVER_DIED : SKIP_FORGED;
    if (!message->has_died || !array_next(&deaths.data, &latest))
        return NULL;
    message->exchange = table_find(latest.data, "exchange").data;
    struct field_value keys = table_find(latest.data, "routing-keys");
    if (array_next(&keys.data, &key))
        message->routing_key = key.data;
    struct queue_def *queue =
        vhost_find_queue(source->vhost, table_find(latest.data, "queue").data);
    *why_not = queue == NULL ? SKIP_QUEUE_GONE : SKIP_DIED_HERE;
    return queue != source ? queue : NULL;
}

void transfer_prepare(struct message *message, bool clear_history, struct buffer *properties) {
    static const char *const history[] = {"x-death",
                                          "x-first-death-queue",
                                          "x-first-death-reason",
                                          "x-first-death-exchange",
                                          "x-last-death-queue",
                                          "x-last-death-reason",
                                          "x-last-death-exchange",
                                          NULL};
    if (clear_history) {
        properties->len = 0;
        properties_rewrite(properties, message->properties,
                           &(struct properties_edit){.remove_headers = history});
        message->properties = buffer_bytes(properties);
        message->has_died = false;
    }
    message_rescan(message);
    death_note_move(message);
    message->when_full = WHEN_FULL_REFUSE;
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
