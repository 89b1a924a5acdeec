/* message.h: what a move or a replay does with one message: where it goes, in what form,
 * and why it may not. */
#pragma once

#include "base/error.h"
#include "message/view.h"

struct broker;
struct queue_def;

/* Why a message that matches is left in its queue. */
enum skip { SKIP_NEVER_DIED, SKIP_FORGED, SKIP_QUEUE_GONE, SKIP_DIED_HERE, SKIP_TAKEN, SKIP_KINDS };

struct skip_words {
    const char *kind, *reason; /* the second follows a count and a colon */
};

extern const struct skip_words skip_words[SKIP_KINDS];

/* Gives a dead letter its old address, and returns the queue that it died in, first or last; or
 * NULL. */
struct queue_def *transfer_replay_address(const struct queue_def *source, struct message *message,
                                          bool to_first, enum skip *why_not);

/* Prepares the message for its destination. Its headers may then point into the view. */
void transfer_prepare(struct message *message, bool clear_history, struct message_view *view);

/* False if the destination would confirm the message and then destroy it at once. */
bool transfer_check_destination(struct broker *broker, const struct queue_def *destination,
                                const struct message *message, struct error *err);

/* Sets *err to the reason why the destination refused a message. */
void transfer_explain_refusal(struct broker *broker, const struct queue_def *destination,
                              struct error *err);
