/* page.h: the answer to a browse, as each machine builds it. */
#pragma once

#include "queue/core/core.h"
#include "queue/question.h"

struct page {
    struct buffer bytes;
    uint32_t room; /* in messages */
    uint64_t next_position;
    bool shows_all, is_at_end;
};

static inline struct page page_start(const struct mail *question) {
    return (struct page){.room = question->browse.limit,
                         .next_position = question->browse.position,
                         .shows_all = question->browse.shows_all};
}

bool page_has_room(const struct page *page, const struct queue *queue);
/* The message has cluster times. The next page starts after it. */
void page_add(struct page *page, const struct queue *queue, const struct browsed *message);

/* Adds an entry's messages. False if the page is full before the entry's end. */
typedef bool page_filler(struct queue *queue, struct page *page, const struct log_entry *entry);
/* Adds the first entry at or after `index` to the page. False if the page ends here. */
bool page_read(struct page *page, struct queue *queue, uint64_t index, page_filler *fill);

/* Sends the page. Returns false, and sends nothing, if no entry could be examined yet. */
bool page_finish(struct page *page, struct queue *queue, const struct origin *origin,
                 const struct mail *question);
