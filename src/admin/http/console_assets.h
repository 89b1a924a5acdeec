/* console_assets.h: the console's files, which ui/ builds into the program. */
#pragma once

#include <stddef.h>

struct console_asset {
    const char *name;
    const char *content_type;
    const char *etag; /* in quotes; it changes with the content */
    const void *data;
    size_t size;
};

/* Ended by a row of zeros. One is named index.html. */
extern const struct console_asset console_assets[];
