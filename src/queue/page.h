/* page.h: the answer to a browse, as each machine builds it. */
#pragma once

#include "queue/core.h"
#include "queue/question.h"

struct page {
    struct buffer bytes;
    uint32_t room; /* in messages */
    uint64_t next_position;
};

static inline struct page page_start(const struct mail *question) {
    return (struct page){.room = question->count, .next_position = question->position};
}

bool page_has_room(const struct page *page, const struct queue *queue);
void page_add(struct page *page, const struct browsed *message); /* the next starts after it */

/* Answers, unless nothing has been looked at yet, which returns false. */
bool page_finish(struct page *page, struct queue *queue, const struct origin *origin,
                 const struct mail *question, bool at_end);
