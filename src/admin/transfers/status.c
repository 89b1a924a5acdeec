#include "admin/transfers/status.h"

#include "admin/json.h"

#include <inttypes.h>

static const char *why_none_matched(const struct transfer_status *status) {
    if (status->is_by_id)
        return "No such message is in the queue: it has left, a consumer holds it, or the queue "
               "was "
               "made anew.";
    return status->total > 0 && status->is_filtered ? "No message matched."
                                                    : "The queue had no messages to take. Those "
                                                      "that consumers hold, and dead letters on "
                                                      "their way out, are not taken.";
}

static void explain(const struct transfer_status *status, uint64_t skipped, struct buffer *text) {
    if (status->error.text[0] != '\0')
        buffer_printf(text, " Stopped because %s.", error_detail(&status->error));
    else if (status->outcome != NULL && strcmp(status->outcome, "cancelled") == 0)
        buffer_printf(text, " It was cancelled.");
    else if (status->outcome == NULL && status->alarm != NULL)
        buffer_printf(text, " Waiting, because a node is %s.", status->alarm);
    else if (!status->is_running && status->moved + skipped == 0)
        buffer_printf(text, " %s", why_none_matched(status));
    if (status->is_resumed)
        buffer_printf(text, " It was resumed after its node had stopped, and may not have counted "
                            "the last messages that it moved there.");
    for (enum skip skip = 0; skip < SKIP_KINDS; skip++)
        if (status->skipped[skip] > 0)
            buffer_printf(text, " Skipped %" PRIu64 ": %s.", status->skipped[skip],
                          skip_words[skip].reason);
    destinations_explain(&status->destinations, text);
    if (!status->is_running && !status->is_dry_run && text->len > 0 && status->remaining > 0)
        buffer_printf(text, " %" PRIu64 " %s in the source.", status->remaining,
                      status->remaining == 1 ? "message remains" : "messages remain");
}

static void set_text_or_null(json_t *row, const char *key, struct bytes text) {
    json_object_set_new(row, key, text.len > 0 ? json_from_bytes(text) : json_null());
}

void transfer_status_describe(const struct transfer_status *status, json_t *row) {
    uint64_t skipped = 0;
    json_t *by_kind = json_object();
    for (enum skip skip = 0; skip < SKIP_KINDS; skip++) {
        skipped += status->skipped[skip];
        if (status->skipped[skip] > 0)
            json_set_count(by_kind, skip_words[skip].kind, status->skipped[skip]);
    }
    json_object_set_new(row, "state",
                        json_string(status->is_running ? "running" : status->outcome));
    json_object_set_new(row, "dry_run", json_boolean(status->is_dry_run));
    json_set_count(row, "total", status->total);
    json_set_count(row, "scanned", status->scanned);
    json_set_count(row, "moved", status->moved);
    json_object_set_new(row, "moved_by_queue", destinations_describe(&status->destinations));
    json_set_count(row, "skipped", skipped);
    json_object_set_new(row, "skipped_by_reason", by_kind);
    json_set_count(row, "remaining", status->remaining);
    bool has_failed = !status->is_running && status->error.text[0] != '\0';
    set_text_or_null(row, "error", bytes_of(has_failed ? error_detail(&status->error) : ""));

    struct buffer text = {0};
    explain(status, skipped, &text);
    set_text_or_null(row, "reason", text.len > 0 ? bytes_skip(buffer_bytes(&text), 1) : BYTES(""));
    buffer_free(&text);
}
