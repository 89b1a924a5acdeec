#include "cmd/bench/dialect.h"

static const struct dialect *const dialects[] = {
    &amqp10_dialect, &mqtt_dialect, &stomp_dialect, &stream_dialect, NULL,
};

bool dialect_find(const char *name, const struct dialect **dialect, struct error *err) {
    struct buffer known = {0};
    buffer_printf(&known, "amqp091");
    *dialect = NULL;
    for (size_t i = 0; dialects[i] != NULL; i++) {
        buffer_printf(&known, "|%s", dialects[i]->name);
        if (strcmp(name, dialects[i]->name) == 0)
            *dialect = dialects[i];
    }
    bool ok =
        *dialect != NULL || strcmp(name, "amqp091") == 0 ||
        error_set(err, REPLY_PLAIN, "--protocol takes %s, not '%s'", (char *)known.data, name);
    buffer_free(&known);
    return ok;
}
