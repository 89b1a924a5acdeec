#include "queue/core/page.h"

enum { PAGE_BYTES = 256 * 1024 };

bool page_has_room(const struct page *page, const struct queue *queue) {
    return page->room > 0 && page->bytes.len < PAGE_BYTES && queue_has_budget(queue);
}

void page_add(struct page *page, const struct queue *queue, const struct browsed *message) {
    struct browsed dated = *message;
    dated.enqueued_ms = clock_to_date_ms(queue->host->clock, message->enqueued_ms);
    dated.due_ms = clock_to_date_ms(queue->host->clock, message->due_ms);
    write_browsed(&page->bytes, &dated);
    page->room--;
    page->next_position = message->id + 1;
}

bool page_read(struct page *page, struct queue *queue, uint64_t index, page_filler *fill) {
    page->is_at_end = index > queue_visible_index(queue);
    if (page->is_at_end || !page_has_room(page, queue))
        return false;
    struct log_entry entry = {0};
    enum log_read_result result = queue_read(queue, index, &entry);
    page->is_at_end = result == LOG_END || entry.index > queue_visible_index(queue);
    bool goes_on = !page->is_at_end && result != LOG_LOADING &&
                   (result == LOG_DAMAGED || fill(queue, page, &entry));
    if (goes_on)
        page->next_position = message_id(entry.index + 1, 0);
    queue_spend(queue, entry.body.bytes.len);
    slice_release(&entry.body);
    return goes_on;
}

bool page_finish(struct page *page, struct queue *queue, const struct origin *origin,
                 const struct mail *question) {
    if (!page->is_at_end && page->next_position == question->browse.position)
        return false;
    queue_spend(queue, page->bytes.len);
    struct queue_report report;
    queue_report(queue, &report);
    origin_answer(queue, origin, question,
                  (struct mail){.kind = MAIL_PAGE,
                                .page = {report.ready + report.delayed,
                                         page->is_at_end ? 0 : page->next_position},
                                .payload = buffer_take(&page->bytes)});
    return true;
}
