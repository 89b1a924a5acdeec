/* remedies.c: the remedies that depend on a queue's settings. They advise nothing that the queue
 * has already, and nothing that cannot work on it. */
#include "admin/diagnostics/findings.h"

#include "queue/settings/argument_table.h"
#include "queue/settings/settings.h"

#include <inttypes.h>

struct advice {
    struct buffer text;
    const struct queue_def *queue;
    const struct queue_settings *settings;
    const json_t *finding;
    bool has_exclusive_consumer;
};

/* Appends a sentence. */
__attribute__((format(printf, 2, 3))) static void say(struct advice *a, const char *format, ...) {
    if (a->text.len > 0)
        write_u8(&a->text, ' ');
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&a->text, format, arguments);
    va_end(arguments);
}

/* A second policy would displace the queue's own. */
static void say_set(struct advice *a, const char *purpose, const char *keys) {
    const struct policy *policy = a->queue->policies[POLICY_USER];
    if (policy != NULL)
        say(a, "To %s, add %s to policy '%.*s'.", purpose, keys, BYTES_ARG(policy->name));
    else
        say(a, "To %s, set %s by a policy.", purpose, keys);
}

static bool has_length_limit(const struct advice *a) {
    return a->settings->max_length != UNLIMITED || a->settings->max_length_bytes != UNLIMITED;
}

static bool has_dead_letter_exchange(const struct advice *a) {
    return a->settings->dead_letter_exchange.data != NULL;
}

static void say_consume_faster(struct advice *a) {
    if (a->settings->single_active_consumer)
        say(a, "Only its single active consumer gets messages: make that faster, or split the work "
               "over more queues.");
    else if (a->has_exclusive_consumer)
        say(a, "It has an exclusive consumer, which allows no other: make that faster.");
    else if (a->queue->exclusive)
        say(a, "Only the connection that owns it can consume from it: make that faster.");
    else
        say(a, "Add consumers or make them faster.");
}

static void advise_growing(struct advice *a) {
    say_consume_faster(a);
    if (!has_length_limit(a))
        say_set(a, "slow the publishers", "'max-length' with overflow 'reject-publish'");
    else if (a->settings->overflow != OVERFLOW_DROP_HEAD)
        say(a, "At its length limit it will refuse publishes.");
    else
        say(a, "At its length limit it will %s its oldest messages.",
            has_dead_letter_exchange(a) ? "dead-letter" : "discard");
}

static void advise_prefetch(struct advice *a) {
    say(a, "Check that the consumers acknowledge. If they are idle between messages, raise their "
           "prefetch. If they are busy, it is not the prefetch that limits them.");
    say_consume_faster(a);
}

static void advise_no_consumer(struct advice *a) {
    if (a->queue->exclusive)
        say(a, "Have the connection that owns it consume from it, or close that connection.");
    else
        say(a, "Start a consumer. If nobody needs the messages, move or purge them.");
    if (a->settings->message_ttl_ms != UNLIMITED)
        say(a, "Its TTL discards each after %" PRId64 " ms.", a->settings->message_ttl_ms);
    else if (!has_length_limit(a))
        say_set(a, "bound it", "'max-length'");
}

static void advise_loop(struct advice *a) {
    const struct queue_settings *settings = a->settings;
    say(a, "Take it out with 'coneyctl %s'.",
        has_dead_letter_exchange(a) ? "dead_letter_message" : "delete_message");
    if (settings->return_limit != UNLIMITED) {
        say(a, "Otherwise the return limit %s it once it has come back %" PRId64 " times.",
            has_dead_letter_exchange(a) ? "dead-letters" : "discards", settings->return_limit);
        return;
    }
    if (settings->delivery_limit != UNLIMITED)
        say(a, "The delivery limit counts basic.reject and closed channels, but not basic.nack.");
    say_set(a, "end such loops",
            has_dead_letter_exchange(a) ? "'return-limit'"
                                        : "'return-limit' and 'dead-letter-exchange'");
}

static void advise_unacked(struct advice *a) {
    say(a, "See whether the consumer is stuck or forgets to acknowledge.");
    if (queue_traits(a->queue)->is_log) {
        say(a, "It gets no more than its prefetch until it does. Other readers are not held up.");
        return;
    }
    say(a, "%s",
        json_object_get(a->finding, "consumer_tag") != NULL
            ? "'coneyctl cancel_consumer' returns its messages, and 'coneyctl release_message' one "
              "of them."
            : "'coneyctl release_message' returns the message, which 'coneyctl browse_queue' "
              "shows.");
    if (json_count(a->finding, "consumer_timeout") > 0)
        say(a, "Its consumer timeout does so after %" PRIu64 " ms.",
            json_count(a->finding, "consumer_timeout"));
    else
        say_set(a, "have that done by itself", "'consumer-timeout'");
}

static bool has_reason(const struct advice *a, const char *reason) {
    return json_object_get(json_object_get(a->finding, "discarded"), reason) != NULL;
}

static void advise_discarding(struct advice *a) {
    if (has_dead_letter_exchange(a))
        say(a, "To keep such messages, see that its dead-letter exchange routes their keys to a "
               "queue in which they have not died before.");
    else
        say_set(a, "keep such messages", "'dead-letter-exchange'");
    if (has_reason(a, "maxlen") && a->settings->overflow == OVERFLOW_DROP_HEAD)
        say(a, "With overflow 'reject-publish' it would refuse new messages instead.");
    if (has_reason(a, "expired"))
        say(a, "Fewer expire with a longer TTL, or if they are consumed sooner.");
    say_set(a, "accept the loss", "'mute-findings'");
}

static void advise_refusing(struct advice *a) {
    if (json_count(a->finding, "consumers") == 0)
        say(a, "Start a consumer.");
    else
        say_consume_faster(a);
    say(a, "Or raise its length limit. Publishers learn of a refusal only if they use confirms.");
}

static void advise_waiting_dead_letters(struct advice *a) {
    if (has_dead_letter_exchange(a))
        return;
    say_set(a, "send them on", "'dead-letter-exchange'");
    say(a, "A purge drops these dead letters.");
}

static void advise_stalled(struct advice *a) {
    if (a->queue->members.count <= 1)
        say(a, "Bring back its node, or make room on that node's disk. If the queue is not needed, "
               "unbind or delete it.");
}

static void advise_damaged(struct advice *a) {
    if (a->queue->members.count <= 1)
        say(a, "Check that node's disk. No other replica can repair it: see 'coneyctl help "
               "salvage_queue'.");
}

static void advise_misspelt(struct advice *a) {
    struct bytes meant = json_bytes(json_object_get(a->finding, "meant"));
    for (const struct argument *row = queue_arguments; row < queue_arguments + ARG_COUNT; row++)
        if (row->name != NULL && row->key == NULL && bytes_is(meant, row->name))
            say(a, "Correct the client and declare the queue anew: no policy can set that.");
}

/* One that says nothing leaves the kind's usual remedy. */
static void (*const advisers[FINDING_KIND_COUNT])(struct advice *a) = {
    [FINDING_REPLICA_DAMAGED] = advise_damaged,
    [FINDING_PUBLISHES_STALLED] = advise_stalled,
    [FINDING_QUEUE_DISCARDING] = advise_discarding,
    [FINDING_QUEUE_REFUSING] = advise_refusing,
    [FINDING_DEAD_LETTERS_WAITING] = advise_waiting_dead_letters,
    [FINDING_NO_CONSUMER] = advise_no_consumer,
    [FINDING_QUEUE_GROWING] = advise_growing,
    [FINDING_PREFETCH_LIMITED] = advise_prefetch,
    [FINDING_REQUEUE_LOOP] = advise_loop,
    [FINDING_OLD_UNACKED] = advise_unacked,
    [FINDING_MISSPELT_ARGUMENT] = advise_misspelt,
};

void finding_fit_remedy(json_t *finding, enum finding_kind kind, const struct queue_def *queue,
                        const struct queue_settings *settings, bool has_exclusive_consumer) {
    struct advice advice = {{0}, queue, settings, finding, has_exclusive_consumer};
    if (advisers[kind] != NULL)
        advisers[kind](&advice);
    if (advice.text.len > 0)
        json_set_bytes(finding, "remedy", buffer_bytes(&advice.text));
    buffer_free(&advice.text);
}
