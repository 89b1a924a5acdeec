/* settings.h: every key that Coney knows: its own, and those that only RabbitMQ acts on. */
#pragma once

#include "base/spelling.h"
#include "node/setting_types.h"

/* For the tables: a setting's `offset` and `size`. */
#define FIELD_OF(type, field) offsetof(type, field), sizeof(((type *)NULL)->field)

enum { TEXT_MAX = 4096, COUNT_MAX = INT32_MAX, HOUR_MS = 3600 * 1000 };

extern const struct choice booleans[], verifications[], tls_versions[], backend_names[];

struct setting_table {
    const struct setting *settings;
    size_t count;
};

extern const struct setting_table mqtt_keys, stomp_keys, web_stomp_keys, stream_keys;

/* A table whose keys follow `prefix`, and whose offsets count from `offset` in struct config. */
struct setting_section {
    const char *prefix;
    const struct setting *settings;
    size_t count, offset;
};

enum { AUTH_SECTIONS = 6 };
extern const struct setting_section auth_sections[AUTH_SECTIONS];

/* A setting, at one of the places where it is used. */
struct setting_use {
    char key[96];
    const struct setting *setting;
    size_t offset; /* of its field in struct config */
};

/* Start with *position at 0; false ends the walk. Values are stored in this order, so of two
 * settings that share a field the later wins. */
bool settings_next(size_t *position, struct setting_use *out);

/* The setting for `key`. *name is then the part of `key` that stands for its '*', or empty. */
bool settings_find(const char *key, struct setting_use *out, const char **name);

bool setting_key_matches(const char *pattern, const char *key, const char **name); /* likewise */

/* `key`, or if that is an older name the current one. */
const char *settings_current_name(const char *key);

/* The known key that is spelt most like `key`, which the caller frees; NULL if `only_if_close` and
 * none is. */
char *settings_nearest(const char *key, bool only_if_close);

struct foreign_key {
    const char *patterns; /* for fnmatch, separated by spaces */
    enum { FOREIGN_IGNORED, FOREIGN_REFUSED } verdict;
    const char *reason;
    const char *harmless; /* values that ask for what Coney does anyway, separated by spaces */
};

bool any_word_matches(const char *patterns, const char *text, int fnmatch_flags);

const struct foreign_key *foreign_key_find(const char *key); /* or NULL */
bool foreign_key_is_harmless(const struct foreign_key *foreign, const char *value);
