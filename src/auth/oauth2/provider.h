/* provider.h: what an issuer of tokens publishes: its endpoints and its keys. */
#pragma once

#include "auth/oauth2/options.h"
#include "base/loop.h"
#include "os/web.h"

struct provider_wait {
    struct list_node in_provider; /* remove it to stop waiting */
    void (*done)(struct provider_wait *wait, const char *failure);
};

struct provider {
    const struct provider_options *options;
    struct loop *loop;
    struct web *web;
    json_t *own_keys; /* from files, by id, which it takes over; NULL if no keys are wanted */

    json_t *metadata, *published_keys;
    uint64_t fetched_ms, next_fetch_ms;
    struct web_fetch *fetch;
    struct timer pause;
    struct list waiting, served; /* for the next fetch, and for the one under way */
};

void provider_free(struct provider *provider); /* nobody may be waiting */

/* NULL if it is not known, or not yet. */
const char *provider_endpoint(const struct provider *provider, enum endpoint_kind kind);
json_t *provider_key(struct provider *provider, const char *id); /* borrowed */

/* For one whose keys are not wanted: whether to refresh it before its endpoints are used. */
bool provider_needs_metadata(const struct provider *provider);
bool provider_publishes(const struct provider *provider);

/* Reads again what it publishes. Anybody can cause that, so two readings begin seconds apart. */
void provider_refresh(struct provider *provider, struct provider_wait *wait);
