#include "queue/page.h"

enum { PAGE_BYTES = 256 * 1024 };

bool page_has_room(const struct page *page, const struct queue *queue) {
    return page->room > 0 && page->bytes.len < PAGE_BYTES && queue_has_budget(queue);
}

void page_add(struct page *page, const struct browsed *message) {
    write_browsed(&page->bytes, message);
    page->room--;
    page->next_position = message->id + 1;
}

bool page_finish(struct page *page, struct queue *queue, const struct origin *origin,
                 const struct mail *question, bool at_end) {
    if (!at_end && page->next_position == question->position)
        return false;
    queue_spend(queue, page->bytes.len);
    struct queue_report report;
    queue_report(queue, &report);
    origin_answer(queue, origin, question,
                  (struct mail){.total = report.ready + report.delayed,
                                .position = at_end ? 0 : page->next_position,
                                .payload = buffer_take(&page->bytes)});
    return true;
}
