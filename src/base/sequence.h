/* sequence.h: detects repeats. A node numbers what it sends from 1 in each of its incarnations, and
 * resends whatever may have been lost. The receiver keeps the mark of the last item that it
 * accepted from each node. */
#pragma once

#include <stdint.h>

struct sequence_mark {
    uint64_t incarnation, sequence;
};

enum sequence_order {
    SEQUENCE_NEXT,
    SEQUENCE_REPEAT,
    SEQUENCE_GAP, /* an item that must come first is missing */
    /* From an earlier incarnation than the last mark, so it is unknown whether it was accepted. */
    SEQUENCE_EARLIER_INCARNATION,
};

/* `after` is the sequence, of the same incarnation, that must have been taken first; or 0. */
static inline enum sequence_order sequence_judge(struct sequence_mark last,
                                                 struct sequence_mark arrived, uint64_t after) {
    if (arrived.incarnation < last.incarnation)
        return SEQUENCE_EARLIER_INCARNATION;
    uint64_t taken = arrived.incarnation == last.incarnation ? last.sequence : 0;
    if (arrived.sequence <= taken)
        return SEQUENCE_REPEAT;
    return after > taken ? SEQUENCE_GAP : SEQUENCE_NEXT;
}
