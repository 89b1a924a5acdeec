#include "base/data_dir.h"

#include "base/memory.h"

#include <unistd.h>

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

char *data_dir_default(void) {
    static const char system_dir[] = "/var/lib/coney";
    const char *chosen = variable("CONEY_DATA_DIR");
    const char *data_home = variable("XDG_DATA_HOME");
    const char *home = variable("HOME");
    if (chosen != NULL)
        return memory_strdup(chosen);
    if (access(system_dir, W_OK) == 0 || (data_home == NULL && home == NULL))
        return memory_strdup(system_dir);
    if (data_home != NULL)
        return memory_printf("%s/coney", data_home);
    return memory_printf("%s/.local/share/coney", home);
}

bool data_dir_is_named(void) {
    return variable("CONEY_DATA_DIR") != NULL;
}
