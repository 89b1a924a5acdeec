#include "node/setting_types.h"

#include "base/quantity.h"
#include "broker/alarms.h"
#include "node/log_config.h"

#include <arpa/inet.h>
#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <strings.h>

/* One value on its way into its field. */
struct assignment {
    const struct setting *setting;
    const char *name, *value;
    void *field;
};

static bool is_made_of_alnum_and(struct bytes text, const char *others) {
    for (size_t i = 0; i < text.len; i++)
        if (!isalnum(text.data[i]) && strchr(others, text.data[i]) == NULL)
            return false;
    return text.len > 0;
}

static bool host_is_valid(const char *host) {
    struct in6_addr address;
    if (strchr(host, ':') != NULL)
        return inet_pton(AF_INET6, host, &address) == 1;
    if (strspn(host, "0123456789.") == strlen(host))
        return inet_pton(AF_INET, host, &address) == 1;
    return strlen(host) <= HOST_MAX_BYTES && is_made_of_alnum_and(bytes_of(host), "-._");
}

static bool port_parse(const char *text, uint16_t *port) {
    uint64_t number;
    if (!bytes_to_u64(bytes_of(text), &number) || number == 0 || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

bool listen_address_parse(const char *text, struct listen_address *out) {
    *out = (struct listen_address){0};
    const char *colon = strrchr(text, ':');
    if (colon == NULL)
        return port_parse(text, &out->port);
    struct bytes host = {(const uint8_t *)text, (size_t)(colon - text)};
    if (host.len > 2 && text[0] == '[' && colon[-1] == ']')
        host = (struct bytes){host.data + 1, host.len - 2};
    if (host.len > HOST_MAX_BYTES)
        return false;
    bytes_put((uint8_t *)out->host, host);
    return host_is_valid(out->host) && port_parse(colon + 1, &out->port);
}

bool node_name_is_valid(struct bytes name) {
    const uint8_t *at = name.len == 0 ? NULL : memchr(name.data, '@', name.len);
    if (at == NULL || name.len > HOST_MAX_BYTES)
        return false;
    struct bytes local = {name.data, (size_t)(at - name.data)};
    return is_made_of_alnum_and(local, "-._") &&
           is_made_of_alnum_and(bytes_skip(name, local.len + 1), "-._");
}

static bool put_integer(const struct assignment *a, uint64_t number) {
    switch (a->setting->size) {
    case sizeof(bool):
        *(bool *)a->field = number != 0;
        break;
    case sizeof(uint16_t):
        *(uint16_t *)a->field = (uint16_t)number;
        break;
    case sizeof(uint32_t):
        *(uint32_t *)a->field = (uint32_t)number;
        break;
    default:
        assert(a->setting->size == sizeof(uint64_t));
        *(uint64_t *)a->field = number;
    }
    return true;
}

static bool is_in_range(const struct setting *setting, uint64_t number) {
    return number >= setting->min && number <= setting->max;
}

static bool store_number(const struct assignment *a) {
    uint64_t number;
    return bytes_to_u64(bytes_of(a->value), &number) && is_in_range(a->setting, number) &&
           put_integer(a, number);
}

static bool store_limit(const struct assignment *a) {
    return strcasecmp(a->value, "infinity") == 0 ? put_integer(a, UINT64_MAX) : store_number(a);
}

static bool store_port(const struct assignment *a) {
    return strcasecmp(a->value, "none") == 0 ? put_integer(a, 0) : port_parse(a->value, a->field);
}

static bool store_size(const struct assignment *a) {
    uint64_t bytes;
    return quantity_parse_bytes(bytes_of(a->value), &bytes) && is_in_range(a->setting, bytes) &&
           put_integer(a, bytes);
}

static const struct choice *chosen(const struct assignment *a) {
    for (const struct choice *choice = a->setting->choices; choice->word != NULL; choice++)
        if (strcasecmp(choice->word, a->value) == 0)
            return choice;
    return NULL;
}

static bool store_choice(const struct assignment *a) {
    const struct choice *choice = chosen(a);
    return choice != NULL && put_integer(a, choice->value);
}

static bool store_choice_set(const struct assignment *a) {
    const struct choice *choice = chosen(a);
    return choice != NULL && put_integer(a, *(unsigned *)a->field | choice->value);
}

static bool store_fraction(const struct assignment *a) {
    struct threshold *threshold = a->field;
    threshold->is_relative = true;
    return quantity_parse_decimal(bytes_of(a->value), &threshold->fraction) &&
           threshold->fraction <= (double)a->setting->max;
}

static bool store_threshold(const struct assignment *a) {
    struct threshold *threshold = a->field;
    threshold->is_relative = false;
    return quantity_parse_bytes(bytes_of(a->value), &threshold->bytes);
}

static bool put_text(const struct assignment *a) {
    *(const char **)a->field = a->value;
    return true;
}

static bool store_text(const struct assignment *a) {
    return is_in_range(a->setting, strlen(a->value)) && put_text(a);
}

static bool store_path(const struct assignment *a) {
    return a->value[0] != '\0' && put_text(a);
}

static bool store_url_path(const struct assignment *a) {
    return a->value[0] == '/' && is_made_of_alnum_and(bytes_of(a->value), "/-._~") && put_text(a);
}

static bool store_host(const struct assignment *a) {
    return host_is_valid(a->value) && put_text(a);
}

static bool store_schedule(const struct assignment *a) {
    return log_schedule_parse(a->value, a->field);
}

static bool put_item(const struct assignment *a, const char *item) {
    struct text_list *list = a->field;
    assert(list->count < TEXT_LIST_MAX);
    list->items[list->count++] = item;
    return true;
}

static bool store_item(const struct assignment *a) {
    return a->value[0] != '\0' && put_item(a, a->value);
}

static bool store_address(const struct assignment *a) {
    struct listen_address address;
    return listen_address_parse(a->value, &address) && store_item(a);
}

static bool store_node(const struct assignment *a) {
    struct bytes name = {(const uint8_t *)a->value, strcspn(a->value, ":")};
    const char *rest = a->value + name.len;
    uint16_t port;
    return node_name_is_valid(name) && (*rest == '\0' || port_parse(rest + 1, &port)) &&
           store_item(a);
}

static bool store_name(const struct assignment *a) {
    if (strcasecmp(a->value, "true") == 0)
        return put_item(a, a->name);
    return strcasecmp(a->value, "false") == 0;
}

static bool is_url(const char *text, const char *scheme) {
    size_t len = strlen(scheme);
    return strncasecmp(text, scheme, len) == 0 && text[len] != '\0' && text[len] != '/' &&
           strpbrk(text, " \t\n") == NULL;
}

static bool store_https_url(const struct assignment *a) {
    return is_url(a->value, "https://") && put_text(a);
}

static bool store_url(const struct assignment *a) {
    return is_url(a->value, "http://") ? put_text(a) : store_https_url(a);
}

static bool store_member(const struct assignment *a) {
    json_t **map = a->field;
    if (*map == NULL)
        *map = json_object();
    return json_object_set_new(*map, a->name, json_string(a->value)) == 0;
}

static bool store_empty_list(const struct assignment *a) {
    *(struct text_list *)a->field = (struct text_list){0};
    return strcasecmp(a->value, "none") == 0;
}

static const struct {
    bool (*store)(const struct assignment *a);
    const char *expected; /* the range or the choices follow it */
} types[] = {
    [TYPE_NUMBER] = {store_number, "a whole number"},
    [TYPE_LIMIT] = {store_limit, "infinity or a whole number"},
    [TYPE_PORT] = {store_port, "none or a port from 1 to 65535"},
    [TYPE_SIZE] = {store_size, "a number of bytes, with or without a unit such as MiB,"},
    [TYPE_CHOICE] = {store_choice, "one of"},
    [TYPE_CHOICE_SET] = {store_choice_set, "one of"},
    [TYPE_FRACTION] = {store_fraction, "a number such as 0.6,"},
    [TYPE_THRESHOLD] = {store_threshold, "a size such as 500MB or 2GiB"},
    [TYPE_TEXT] = {store_text, "text whose length in bytes is"},
    [TYPE_PATH] = {store_path, "a path"},
    [TYPE_URL_PATH] = {store_url_path, "a path such as /mq"},
    [TYPE_HOST] = {store_host, "an IP address or a host name"},
    [TYPE_SCHEDULE] = {store_schedule, "a time such as $H00, $D0, $W0D23 or $M1D0"},
    [TYPE_TEXT_LIST] = {store_item, "a name"},
    [TYPE_ADDRESS_LIST] = {store_address,
                           "a port, or an address and a port such as 127.0.0.1:5672"},
    [TYPE_NODE_LIST] = {store_node, "name@host or name@host:port"},
    [TYPE_NAME_LIST] = {store_name, "true or false"},
    [TYPE_URL] = {store_url, "a URL that starts with http:// or https://"},
    [TYPE_HTTPS_URL] = {store_https_url, "a URL that starts with https://"},
    [TYPE_MAP] = {store_member, "text"},
    [TYPE_PATH_MAP] = {store_member, "a path"},
    [TYPE_EMPTY_LIST] = {store_empty_list, "none"},
};

bool setting_store(const struct setting *setting, const char *name, const char *value, void *field,
                   struct buffer *expected) {
    if (types[setting->type].store(&(struct assignment){setting, name, value, field}))
        return true;
    buffer_printf(expected, "%s", types[setting->type].expected);
    if (setting->max > 0)
        buffer_printf(expected, " from %" PRIu64 " to %" PRIu64, setting->min, setting->max);
    for (const struct choice *c = setting->choices; c != NULL && c->word != NULL; c++)
        buffer_printf(expected, "%s %s", c == setting->choices ? "" : ",", c->word);
    return false;
}

char *text_list_join(const struct text_list *list, char separator) {
    struct buffer joined = {0};
    for (size_t i = 0; i < list->count; i++) {
        if (i > 0)
            write_u8(&joined, (uint8_t)separator);
        write_bytes(&joined, bytes_of(list->items[i]));
    }
    char *text = memory_printf("%.*s", BYTES_ARG(buffer_bytes(&joined)));
    buffer_free(&joined);
    return text;
}
