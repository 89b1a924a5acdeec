#include "broker/confirms.h"

enum { REFUSED = 1 << 29, ANSWERED = 1 << 30, QUEUES_MASK = REFUSED - 1 };

struct number_run {
    uint64_t first, end;
};

static uint32_t *state_of(const struct confirms *confirms, uint64_t number) {
    return ring_at(&confirms->publishes, number - confirms->answered - 1, sizeof(uint32_t));
}

static void note_decided(struct confirms *confirms, uint64_t number) {
    struct ring *decided = &confirms->decided;
    struct number_run *last =
        decided->count == 0 ? NULL : ring_at(decided, decided->count - 1, sizeof *last);
    if (last != NULL && last->end == number)
        last->end++;
    else
        *(struct number_run *)ring_push(decided, sizeof *last) =
            (struct number_run){number, number + 1};
}

void confirms_expect(struct confirms *confirms, uint64_t number, uint32_t queues) {
    assert(number == confirms->answered + confirms->publishes.count + 1);
    *(uint32_t *)ring_push(&confirms->publishes, sizeof queues) = queues;
    confirms->unanswered++;
    if (queues == 0)
        note_decided(confirms, number);
}

void confirms_note(struct confirms *confirms, uint64_t first, uint32_t count, bool stored) {
    for (uint64_t number = first; number < first + count; number++) {
        uint32_t *state = state_of(confirms, number);
        assert((*state & QUEUES_MASK) > 0);
        *state = (*state - 1) | (stored ? 0 : REFUSED);
        if ((*state & QUEUES_MASK) == 0)
            note_decided(confirms, number);
    }
}

void confirms_give_up(struct confirms *confirms) {
    for (uint64_t i = 1; i <= confirms->publishes.count; i++) {
        uint32_t *state = state_of(confirms, confirms->answered + i);
        if ((*state & QUEUES_MASK) > 0) {
            *state = REFUSED;
            note_decided(confirms, confirms->answered + i);
        }
    }
}

/* Covers the decided publishes at the front that have the same outcome. */
static bool next_in_order(struct confirms *confirms, struct confirm *confirm) {
    uint64_t covered = 0;
    while (confirms->publishes.count > 0) {
        uint32_t state = *state_of(confirms, confirms->answered + 1);
        if (!(state & ANSWERED)) {
            if ((state & QUEUES_MASK) > 0 || (covered > 0 && confirm->stored != !(state & REFUSED)))
                break;
            *confirm = (struct confirm){confirms->answered + 1, covered > 0, !(state & REFUSED)};
            covered++;
        }
        ring_drop_front(&confirms->publishes, 1);
        confirms->answered++;
    }
    confirms->unanswered -= covered;
    return covered > 0;
}

bool confirms_next(struct confirms *confirms, struct confirm *confirm) {
    if (confirms->decided.count == 0)
        return false;
    if (next_in_order(confirms, confirm))
        return true;
    for (; confirms->decided.count > 0; ring_drop_front(&confirms->decided, 1)) {
        struct number_run *run = ring_at(&confirms->decided, 0, sizeof *run);
        if (run->first <= confirms->answered)
            run->first = confirms->answered + 1;
        if (run->first < run->end) {
            uint32_t *state = state_of(confirms, run->first);
            *confirm = (struct confirm){run->first++, false, !(*state & REFUSED)};
            *state |= ANSWERED;
            confirms->unanswered--;
            return true;
        }
    }
    ring_trim(&confirms->publishes, sizeof(uint32_t));
    return false;
}

void confirms_free(struct confirms *confirms) {
    ring_free(&confirms->publishes);
    ring_free(&confirms->decided);
}
