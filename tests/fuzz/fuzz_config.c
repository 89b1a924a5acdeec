/* Any text is either a configuration or gets an error that names the file and a line. */
#include "node/config.h"

#include <assert.h>

static void check_setting(void *context, const char *key, const char *value, const char *place) {
    (void)context, (void)place;
    assert(bytes_is_utf8(bytes_of(key)) && (value == NULL || bytes_is_utf8(bytes_of(value))));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct config *config = config_new();
    struct error err;
    if (config_read(config, "dir/a.conf", (struct bytes){data, size}, &err) &&
        config_finish(config, &err)) {
        config_warn(config, &(struct logger){0});
        config_describe(config, check_setting, NULL);
    } else {
        assert(bytes_starts_with(bytes_of(err.text), BYTES("dir/a.conf:")));
    }
    config_free(&config);
    return 0;
}
