#include "admin/http/library.h"

#include "base/library.h"

bool http_library_load(struct http_library *library, struct error *err) {
#define X(name) "MHD_" #name,
    static const char *const names[] = {HTTP_LIBRARY_FUNCTIONS(X) NULL};
#undef X
    return library_load("libmicrohttpd.so.12", names, library, err);
}
