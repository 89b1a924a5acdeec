/* setting_types.h: the kinds of value that a setting can have, and how each is stored. */
#pragma once

#include "base/buffer.h"

enum { TEXT_LIST_MAX = 64, HOST_MAX_BYTES = 255 };

struct text_list {
    const char *items[TEXT_LIST_MAX + 2]; /* NULL follows the last; one more for a default */
    size_t count;
};

char *text_list_join(const struct text_list *list, char separator); /* the caller frees it */

/* Beside each, the field that it fills. */
enum setting_type {
    TYPE_NUMBER,       /* an integer of any width, from `min` to `max` */
    TYPE_LIMIT,        /* the same, or "infinity" as all ones */
    TYPE_PORT,         /* uint16_t, with "none" as 0 */
    TYPE_SIZE,         /* an integer, written with a unit, from `min` to `max` */
    TYPE_CHOICE,       /* a bool or an enum, from `choices` */
    TYPE_CHOICE_SET,   /* the union of the `choices` of every key that matches */
    TYPE_FRACTION,     /* struct threshold, of at most `max` times the memory */
    TYPE_THRESHOLD,    /* struct threshold, in bytes */
    TYPE_TEXT,         /* const char *, of `min` to `max` bytes */
    TYPE_PATH,         /* const char *, taken from the file's directory if it is relative */
    TYPE_URL_PATH,     /* const char * */
    TYPE_HOST,         /* const char * */
    TYPE_SCHEDULE,     /* struct log_schedule */
    TYPE_TEXT_LIST,    /* struct text_list of the values */
    TYPE_ADDRESS_LIST, /* the same, each for listen_address_parse */
    TYPE_NODE_LIST,    /* the same, each "name@host[:port]" */
    TYPE_NAME_LIST,    /* struct text_list of the keys' last parts whose value is true */
    TYPE_URL,          /* const char *, with http or https */
    TYPE_HTTPS_URL,    /* const char * */
    TYPE_MAP,          /* json_t *: an object of the values, by the keys' last parts */
    TYPE_PATH_MAP,     /* the same, each as TYPE_PATH */
    TYPE_EMPTY_LIST,   /* "none" empties a struct text_list */
};

struct choice {
    const char *word;
    unsigned value;
};

struct setting {
    const char *key; /* a final '*' stands for any name */
    size_t offset, size;
    enum setting_type type;
    const char *fallback; /* the default, or NULL. For a '*', lines of `name = value` */
    uint64_t min, max;
    const struct choice *choices; /* ended by a row of zeros */
    bool is_secret;
};

/* Stores `value` in `field`, which may point to it, or to `name`, what stood for the key's '*'. If
 * that fails, it appends what was expected to `expected`. */
bool setting_store(const struct setting *setting, const char *name, const char *value, void *field,
                   struct buffer *expected);

/* "5672", "127.0.0.1:5672", "[::1]:5672" or "::1:5672". A port alone leaves `host` empty. */
struct listen_address {
    char host[HOST_MAX_BYTES + 1];
    uint16_t port;
};
bool listen_address_parse(const char *text, struct listen_address *out);

bool node_name_is_valid(struct bytes name); /* "name@host" */
