/* secret.h: the files that hold the cluster's secret. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct os;

/* `next` is empty, but while the secret is being changed. */
struct secrets {
    struct buffer current, next;
};

/* Reads `path`, and `path`.next if there is one. It refuses a secret that is short, or that other
 * users can get at. Call secrets_free in any case. */
bool secrets_load(struct os *os, const char *path, struct secrets *out, struct error *err);
void secrets_free(struct secrets *secrets);
