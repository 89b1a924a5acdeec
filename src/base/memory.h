/* memory.h: allocation that cannot fail. The memory alarm stops publishers long before memory runs
 * out; if it does all the same, the node stops, and what it confirmed is on disk. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))

__attribute__((returns_nonnull)) void *memory_alloc(size_t size);
__attribute__((returns_nonnull)) void *memory_zalloc(size_t size);
__attribute__((returns_nonnull)) void *memory_realloc(void *memory, size_t size);
__attribute__((returns_nonnull)) char *memory_strdup(const char *text);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *memory_printf(const char *format, ...);

/* Returns `items`, moved if need be so that it has room for `wanted` of them. */
static inline void *array_reserve(void *items, size_t *capacity, size_t wanted, size_t item_size) {
    if (wanted <= *capacity)
        return items;
    *capacity = wanted > *capacity * 2 ? wanted : *capacity * 2;
    return memory_realloc(items, *capacity * item_size);
}
