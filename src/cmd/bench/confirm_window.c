#include "cmd/bench/confirm_window.h"

#include "base/memory.h"
#include "base/numbers.h"

/* How many windows the newest publish may be ahead of one whose queue is slow. */
enum { WINDOWS_AHEAD = 16 };

void confirm_window_init(struct confirm_window *window, uint64_t limit) {
    uint64_t size = 1;
    while (size < limit * WINDOWS_AHEAD)
        size *= 2;
    *window = (struct confirm_window){
        .limit = limit, .oldest = 1, .next = 1, .early = memory_zalloc(size), .mask = size - 1};
}

void confirm_window_free(struct confirm_window *window) {
    free(window->early);
    *window = (struct confirm_window){0};
}

uint64_t confirm_window_room(const struct confirm_window *window) {
    return min_u64(window->limit - window->waiting,
                   window->mask + 1 - (window->next - window->oldest));
}

void confirm_window_sent(struct confirm_window *window, uint64_t count) {
    window->next += count;
    window->waiting += count;
}

bool confirm_window_ack(struct confirm_window *window, struct basic_ack ack) {
    uint64_t tag = ack.multiple && ack.delivery_tag == 0 ? window->next - 1 : ack.delivery_tag;
    if (tag >= window->next)
        return false;
    if (!ack.multiple && (tag < window->oldest || window->early[tag & window->mask]))
        return false;
    for (uint64_t each = ack.multiple ? window->oldest : tag; each <= tag; each++) {
        window->waiting -= !window->early[each & window->mask];
        window->early[each & window->mask] = true;
    }
    while (window->early[window->oldest & window->mask])
        window->early[window->oldest++ & window->mask] = false;
    return true;
}
