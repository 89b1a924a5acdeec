/* spelling.h: finds the known word that a mistyped one was probably meant to be. */
#pragma once

#include "base/bytes.h"

/* Start one as {.typed = word}, offer it every known word, and read `nearest`. */
struct spelling {
    struct bytes typed;
    const char *nearest; /* NULL until a word has been offered */
    size_t distance;     /* insertions, deletions, changes and swaps from typed to nearest */
};

void spelling_offer(struct spelling *s, const char *known);
/* True if the nearest word is near enough to suggest. */
bool spelling_is_close(const struct spelling *s);
