#include "admin/http/library.h"

#include "base/error.h"

#include <dlfcn.h>

bool http_library_load(struct http_library *library, struct error *err) {
    void *handle = dlopen("libmicrohttpd.so.12", RTLD_NOW | RTLD_NODELETE);
    if (handle == NULL)
        return error_set(err, REPLY_PLAIN, "%s", dlerror());
#define X(name) library->name = __extension__(__typeof__(MHD_##name) *) dlsym(handle, "MHD_" #name);
    HTTP_LIBRARY_FUNCTIONS(X)
#undef X
    dlclose(handle);
    return true;
}
