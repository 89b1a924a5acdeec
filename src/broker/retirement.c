/* retirement.c: what a queue asks of the catalog by itself: to be deleted, because it is
 * auto-delete or has expired, or to be kept after all. queue/core/removal.c explains the steps. */
#include "broker/state.h"

#include "queue/settings/settings.h"

/* Without a callback the catalog would retry for ever. The queue repeats its request if it needs
 * to. */
static void on_over(void *context, const struct catalog_result *result) {
    (void)context, (void)result;
}

static void allow_end(struct broker *broker, uint64_t queue_id) {
    post_mail(broker,
              &(struct mail){.kind = MAIL_MAY_END, .node = broker->self, .queue = queue_id});
}

static void check_majority(struct broker *broker);

static void on_checked(void *context, const struct catalog_result *result) {
    struct broker *broker = context;
    struct unused_queues *unused = &broker->unused;
    unused->barrier = NULL;
    for (size_t i = 0; result->ok && i < unused->covered; i++)
        allow_end(broker, *(uint64_t *)ring_at(&unused->ids, i, sizeof(uint64_t)));
    ring_drop_front(&unused->ids, unused->covered);
    check_majority(broker);
}

static void check_majority(struct broker *broker) {
    struct unused_queues *unused = &broker->unused;
    if (unused->ids.count == 0) {
        ring_free(&unused->ids);
    } else if (unused->barrier == NULL) {
        unused->covered = unused->ids.count;
        unused->barrier = catalog_await_current(broker->parts.catalog, on_checked, broker);
    }
}

static const char *deletion_reason(const struct broker *broker, uint64_t queue_id) {
    const struct queue_def *queue = catalog_queue_by_id(broker->parts.catalog, queue_id);
    if (queue == NULL || !queue->auto_delete)
        return "it expired, being unused for longer than x-expires";
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, broker->parts.queue_defaults);
    return settings.expires_ms == UNLIMITED
               ? "it was auto-delete, and its last consumer left"
               : "it was auto-delete and its last consumer left, or it expired";
}

void retirement_receive(struct broker *broker, const struct mail *mail) {
    struct catalog *catalog = broker->parts.catalog;
    if (mail->kind != MAIL_UNUSED) {
        uint64_t kept_index = mail->retirement.kept_index;
        struct catalog_command command = {CATALOG_KEEP_QUEUE,
                                          .keep_queue = {mail->queue, kept_index}};
        if (mail->kind == MAIL_RETIRED)
            command = (struct catalog_command){
                CATALOG_DELETE_QUEUE,
                .delete_queue = {mail->queue, {.is_retired = true, .kept_index = kept_index}}};
        command.actor = &(struct actor){.reason = deletion_reason(broker, mail->queue)};
        catalog_submit(catalog, &command, on_over, NULL);
    } else if (catalog_is_alone(catalog)) {
        allow_end(broker, mail->queue);
    } else {
        /* A queue that retired without a majority would stay closed until there is one again. */
        *(uint64_t *)ring_push(&broker->unused.ids, sizeof(uint64_t)) = mail->queue;
        check_majority(broker);
    }
}

void retirement_stop(struct broker *broker) {
    catalog_cancel(&broker->unused.barrier);
    ring_free(&broker->unused.ids);
}
