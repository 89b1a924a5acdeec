/* settings.h: the keys of shovels and federation upstreams, as RabbitMQ names them. Settings are a
 * field table, which is checked once, when it is defined. */
#pragma once

#include "base/error.h"
#include "codec/amqp091/table.h"

#define COMPONENT_SHOVEL "shovel"
#define COMPONENT_UPSTREAM "federation-upstream"
#define COMPONENT_UPSTREAM_SET "federation-upstream-set"
/* A shovel's settings, for a queue that `coneyctl migrate` moves. */
#define COMPONENT_MIGRATED_QUEUE "coney-migrated-queue"
/* What such a shovel had moved when it was removed. It defines no work. */
#define COMPONENT_MIGRATION_TALLY "coney-migration-tally"

/* A set's value is an array, so its settings hold that under this one key. */
#define UPSTREAM_SET_KEY "upstreams"

enum { SETTINGS_MAX_BYTES = 64 * 1024 };

bool component_is_links(struct bytes component); /* one of the first three */
bool settings_check(struct bytes component, struct bytes settings, struct error *err);

/* Calls `visit` with the virtual host of each URI that uses its author's rights, until one call
 * returns false. */
bool settings_each_local_vhost(struct bytes settings, bool (*visit)(void *ctx, struct bytes vhost),
                               void *ctx);

/* Each of these also finds a shovel's key under its older name, without "src-" or "dest-". */
struct field_value setting(struct bytes settings, const char *key);
uint64_t setting_number(struct bytes settings, const char *key, uint64_t otherwise);
bool setting_is_true(struct bytes settings, const char *key);

static inline bool setting_is_given(struct bytes settings, const char *key) {
    return setting(settings, key).type != FIELD_ABSENT;
}

static inline struct bytes setting_text(struct bytes settings, const char *key,
                                        struct bytes otherwise) {
    field_get_string(setting(settings, key), &otherwise);
    return otherwise;
}

static inline bool setting_is(struct bytes settings, const char *key, const char *value) {
    return bytes_is(setting_text(settings, key, BYTES("")), value);
}

/* A URI may be a list of them. */
size_t uris_count(struct field_value uris);
struct bytes uris_at(struct field_value uris, size_t index);
