/* library.h: a shared library that is loaded when a feature first needs it, so that a broker
 * without that feature pays no memory and no start-up time for it.
 *
 *     #define FUNCTIONS(X) X(lib_open) X(lib_close)
 *     struct { FUNCTIONS(LIBRARY_MEMBER) } lib;
 *     library_load("libx.so.1", LIBRARY_NAMES(FUNCTIONS), &lib, err) */
#pragma once

#include "base/error.h"

#include <stddef.h>

#define LIBRARY_MEMBER(name) __typeof__(name) *(name);
#define LIBRARY_NAME(name) #name,
#define LIBRARY_NAMES(functions) ((const char *const[]){functions(LIBRARY_NAME) NULL})

/* `table` is a struct of one function pointer for each name. The library then stays loaded. */
bool library_load(const char *file, const char *const *names, void *table, struct error *err);
