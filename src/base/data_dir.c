#include "base/data_dir.h"

#include "base/environment.h"
#include "base/memory.h"
#include "base/node_name.h"

#include <unistd.h>

static const char *named_directory(void) {
    const char *own = environment_get("CONEY_DATA_DIR");
    return own != NULL ? own : environment_get("RABBITMQ_MNESIA_DIR");
}

char *data_dir_of(const char *node) {
    const char *base = environment_get("RABBITMQ_MNESIA_BASE");
    const char *data_home = environment_get("XDG_DATA_HOME");
    const char *home = environment_get("HOME");
    if (named_directory() != NULL)
        return memory_strdup(named_directory());
    if (base != NULL) {
        char *name = node_name_complete(node);
        char *path = memory_printf("%s/%s", base, name);
        free(name);
        return path;
    }
    if (access(DATA_DIR_OF_PACKAGE, W_OK) == 0 || (data_home == NULL && home == NULL))
        return memory_strdup(DATA_DIR_OF_PACKAGE);
    if (data_home != NULL)
        return memory_printf("%s/coney", data_home);
    return memory_printf("%s/.local/share/coney", home);
}

char *data_dir_default(void) {
    return data_dir_of(NULL);
}

bool data_dir_is_named(void) {
    return named_directory() != NULL || environment_get("RABBITMQ_MNESIA_BASE") != NULL;
}
