/* status.h: how far a move or a replay has come, and the words for it. */
#pragma once

#include "admin/transfers/destinations.h"
#include "admin/transfers/message.h"

#include <jansson.h>

struct transfer_status {
    bool is_running;
    const char *outcome; /* "done", "cancelled", "failed" or "interrupted", once it takes no more */
    struct error error;
    const char *alarm; /* the reason of the alarm that it waits for, or NULL */
    bool is_filtered, is_by_id, is_dry_run;
    bool is_resumed; /* it began on another node, or before a restart */
    uint64_t total, scanned, moved, skipped[SKIP_KINDS];
    uint64_t remaining; /* in the source */
    struct destinations destinations;
};

/* Sets the members of a transfer's description that change. */
void transfer_status_describe(const struct transfer_status *status, json_t *row);
