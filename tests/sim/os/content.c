#include "sim/os/content.h"

#include "base/memory.h"
#include "base/numbers.h"

static const uint8_t zeros[PAGE_BYTES];

static size_t pages_for(uint64_t size) {
    return (size + PAGE_BYTES - 1) / PAGE_BYTES;
}

static void set_page_count(struct content *content, size_t count) {
    for (size_t i = count; i < content->page_count; i++)
        block_release(&content->pages[i]);
    if (count > content->page_count)
        content->pages = memory_realloc(content->pages, count * sizeof(struct block *));
    for (size_t i = content->page_count; i < count; i++)
        content->pages[i] = NULL;
    content->page_count = count;
}

void content_free(struct content *content) {
    set_page_count(content, 0);
    free(content->pages);
    *content = (struct content){0};
}

void content_assign(struct content *to, const struct content *from) {
    set_page_count(to, from->page_count);
    for (size_t i = 0; i < from->page_count; i++) {
        if (to->pages[i] == from->pages[i])
            continue;
        block_release(&to->pages[i]);
        to->pages[i] = slice_of(from->pages[i], (struct bytes){0}).block;
    }
    to->size = from->size;
}

const uint8_t *content_page(const struct content *content, size_t number) {
    bool exists = number < content->page_count && content->pages[number] != NULL;
    return exists ? content->pages[number]->data : zeros;
}

static uint8_t *own_page(struct content *content, size_t number) {
    set_page_count(content, max_u64(content->page_count, number + 1));
    struct block **page = &content->pages[number];
    if (*page == NULL || (*page)->references > 1) {
        struct block *copy = block_new(PAGE_BYTES);
        memcpy(copy->data, content_page(content, number), PAGE_BYTES);
        block_release(page);
        *page = copy;
    }
    return (*page)->data;
}

void content_resize(struct content *content, uint64_t size) {
    set_page_count(content, min_u64(content->page_count, pages_for(size)));
    size_t kept = size % PAGE_BYTES;
    if (size < content->size && kept > 0)
        memset(own_page(content, size / PAGE_BYTES) + kept, 0, PAGE_BYTES - kept);
    content->size = size;
}

void content_write(struct content *content, struct bytes data, uint64_t offset) {
    while (data.len > 0) {
        size_t number = offset / PAGE_BYTES;
        size_t start = offset % PAGE_BYTES;
        size_t len = min_u64(data.len, PAGE_BYTES - start);
        if (memcmp(content_page(content, number) + start, data.data, len) != 0)
            memcpy(own_page(content, number) + start, data.data, len);
        data = bytes_skip(data, len);
        offset += len;
        content->size = max_u64(content->size, offset);
    }
}

size_t content_read(const struct content *content, uint8_t *out, size_t len, uint64_t offset) {
    len = min_u64(len, subtract_saturating(content->size, offset));
    for (size_t done = 0, part; done < len; done += part) {
        size_t start = (offset + done) % PAGE_BYTES;
        part = min_u64(len - done, PAGE_BYTES - start);
        memcpy(out + done, content_page(content, (offset + done) / PAGE_BYTES) + start, part);
    }
    return len;
}
