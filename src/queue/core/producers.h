/* producers.h: which messages with an identity (message/message.h) a queue has stored, so that it
 * stores none of them twice, whichever node sends it and however much later.
 *
 * Such a message is a batch of its own. Its sender has the node 0, the producer as its incarnation
 * and the serial as its sequence. A queue remembers the last IDENTITY_WINDOW serials of each of its
 * PRODUCERS_KEPT latest producers, in about 80 bytes each. It takes any other message for new. */
#pragma once

#include "queue/core/entry.h"

enum { PRODUCERS_KEPT = 10000 };

struct producers; /* NULL while there are none */

static inline bool sender_is_producer(const struct sender *sender) {
    return sender->node == 0;
}

bool producers_have_stored(const struct producers *producers, const struct sender *sender);
/* For the sender of a batch, or one that producers_save wrote. */
void producers_note(struct producers **producers, const struct sender *sender);
size_t producers_count(const struct producers *producers);
void producers_save(const struct producers *producers, struct buffer *out); /* each as a sender */
void producers_free(struct producers **producers);
