/* one_message.h: finding a message of a classic or quorum queue by its position, and who holds it.
 */
#pragma once

#include "admin/remote.h"
#include "queue/question.h"

struct queue_def;

/* `id` is the message's id in the API, borrowed. It is NULL, and `err` says why, if there is none.
 */
typedef void message_found(struct request *req, void *ctx, json_t *id, uint32_t holder,
                           const struct error *err);
void message_find(struct request *req, struct queue_def *queue, uint64_t position,
                  message_found *done, void *ctx);

/* Asks the nodes who holds those of the rows whose "state" is "held", and sets their "held_by" and
 * "held_for_ms". The rows have an "id". */
void messages_add_holders(struct request *req, uint64_t queue_id, json_t *rows,
                          void (*done)(struct request *req, void *ctx), void *ctx);
