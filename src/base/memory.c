#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *or_abort(void *memory) {
    if (memory == NULL) {
        fputs("coney: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *memory_alloc(size_t size) {
    return or_abort(malloc(size > 0 ? size : 1));
}

void *memory_zalloc(size_t size) {
    return or_abort(calloc(1, size > 0 ? size : 1));
}

void *memory_realloc(void *memory, size_t size) {
    return or_abort(realloc(memory, size > 0 ? size : 1));
}

char *memory_strdup(const char *text) {
    return or_abort(strdup(text));
}

char *memory_printf(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int len = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_abort(len < 0 ? NULL : text);
}
