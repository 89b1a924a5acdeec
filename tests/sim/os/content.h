/* content.h: the bytes of a simulated file, in pages that copies share until one is written. A
 * zeroed content is empty. Bytes past the size are always zero. */
#pragma once

#include "base/slice.h"

enum { PAGE_BYTES = 4096 };

struct content {
    uint64_t size;
    struct block **pages; /* NULL is a page of zeros, as is any page past page_count */
    size_t page_count;
};

void content_free(struct content *content);
void content_assign(struct content *to, const struct content *from);
void content_resize(struct content *content, uint64_t size);
void content_write(struct content *content, struct bytes data, uint64_t offset);
size_t content_read(const struct content *content, uint8_t *out, size_t len, uint64_t offset);
const uint8_t *content_page(const struct content *content, size_t number); /* never NULL */
