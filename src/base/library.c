#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

bool library_load(const char *file, const char *const *names, void *table, struct error *err) {
    void *handle = dlopen(file, RTLD_NOW | RTLD_NODELETE);
    bool ok = handle != NULL;
    for (size_t i = 0; ok && names[i] != NULL; i++) {
        void *function = dlsym(handle, names[i]);
        memcpy((char *)table + i * sizeof function, &function, sizeof function);
        ok = function != NULL;
    }
    if (!ok)
        error_set(err, REPLY_PLAIN, "%s", dlerror());
    if (handle != NULL)
        dlclose(handle);
    return ok;
}
