/* explain.h: the way that a message would take, step by step and in words. */
#pragma once

#include "admin/json.h"
#include "catalog/entities.h"
#include "message/message.h"

json_t *explain_json(struct catalog *catalog, struct exchange *exchange,
                     const struct message *message);
