/* secret.h: the files that hold the cluster's secret. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct cluster_config;
struct os;

/* `next` is empty unless the secret is being changed. */
struct secrets {
    struct buffer current, next;
};

/* Reads the secret's file, and that name with .next if there is one; or else takes the secret from
 * the settings, where there may be none. It refuses one that is short, or that other users can get
 * at. Call secrets_free in any case. */
bool secrets_load(struct os *os, const struct cluster_config *config, struct secrets *out,
                  struct error *err);
/* Whether the node needs a valid secret to start: it looks for peers, or was given one
 * explicitly. */
bool secrets_are_required(const struct cluster_config *config);
void secrets_free(struct secrets *secrets);
