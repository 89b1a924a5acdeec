/* admission.h: from the properties that an AMQP 0-9-1 publisher sent to a message that the broker
 * can route. */
#pragma once

#include "base/error.h"
#include "codec/amqp091/properties.h"
#include "message/message.h"

/* Checks the properties that a client sent, headers and all, and scans them. FRAME_ERROR if not. */
bool properties_admit(struct bytes encoded, struct properties *out, struct error *err);

/* Completes a message of which the exchange, routing key, properties and body are set and the rest
 * is zero, given its scanned properties. PRECONDITION_FAILED for a bad expiration, CC or BCC.
 *
 * The properties are rewritten if they have a BCC header, or if `reply_to` is not empty: they then
 * lie in `scratch`, which must be empty, and which the caller frees when done with the message. */
bool message_admit(struct message *m, const struct properties *properties, struct bytes reply_to,
                   struct buffer *scratch, struct error *err);

/* Sets the fields that a record does not hold, on reading back one that was admitted here. */
void message_rescan(struct message *m);
