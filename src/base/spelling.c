#include "base/spelling.h"

#include "base/numbers.h"

enum { LONGEST_WORD = 127 }; /* the rest of a longer one is not looked at */

/* It stops at `enough`, which it then returns. */
static size_t edit_distance(struct bytes a, struct bytes b, size_t enough) {
    a.len = min_u64(a.len, LONGEST_WORD);
    b.len = min_u64(b.len, LONGEST_WORD);
    if (max_u64(a.len, b.len) - min_u64(a.len, b.len) >= enough)
        return enough;
    uint8_t rows[3][LONGEST_WORD + 1] = {{0}};
    for (size_t j = 0; j <= b.len; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a.len; i++) {
        uint8_t *row = rows[i % 3];
        const uint8_t *above = rows[(i + 2) % 3];
        const uint8_t *two_above = rows[(i + 1) % 3];
        size_t least = row[0] = i;
        for (size_t j = 1; j <= b.len; j++) {
            size_t changed = above[j - 1] + (a.data[i - 1] != b.data[j - 1]);
            row[j] = min_u64(changed, min_u64(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                row[j] = min_u64(row[j], two_above[j - 2] + 1);
            least = min_u64(least, row[j]);
        }
        if (least >= enough)
            return enough;
    }
    return rows[a.len % 3][b.len];
}

void spelling_offer(struct spelling *s, const char *known) {
    size_t best = s->nearest != NULL ? s->distance : SIZE_MAX;
    size_t distance = edit_distance(s->typed, bytes_of(known), best);
    if (distance < best) {
        s->nearest = known;
        s->distance = distance;
    }
}

bool spelling_is_close(const struct spelling *s) {
    return s->nearest != NULL && s->distance <= 1 + strlen(s->nearest) / 6;
}
