#include "base/bytes.h"

#include "base/memory.h"
#include "base/numbers.h"

int bytes_compare(struct bytes a, struct bytes b) {
    size_t shared = min_u64(a.len, b.len);
    int order = shared == 0 ? 0 : memcmp(a.data, b.data, shared);
    return order != 0 ? order : (a.len > b.len) - (a.len < b.len);
}

/* The length of the character that starts b, or 0 if RFC 3629 does not allow it. */
static size_t utf8_character_len(struct bytes b) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    uint8_t lead = b.data[0];
    if (lead < 0x80)
        return 1;
    size_t len = lead >= 0xf8 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 0;
    if (len == 0 || len > b.len)
        return 0;
    uint32_t code = lead & (0x7fU >> len);
    for (size_t i = 1; i < len; i++) {
        if ((b.data[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (b.data[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[len] || code > 0x10ffff || surrogate ? 0 : len;
}

/* Names and keys are checked for each message, and most are ASCII. */
static size_t ascii_words_len(struct bytes b) {
    size_t len = 0;
    for (uint64_t word; b.len - len >= sizeof word; len += sizeof word) {
        memcpy(&word, b.data + len, sizeof word);
        if (word & UINT64_C(0x8080808080808080))
            break;
    }
    return len;
}

size_t bytes_utf8_prefix(struct bytes b) {
    size_t valid = ascii_words_len(b);
    while (valid < b.len) {
        size_t len = utf8_character_len(bytes_skip(b, valid));
        if (len == 0)
            break;
        valid += len;
    }
    return valid;
}

bool bytes_is_utf8(struct bytes b) {
    return bytes_utf8_prefix(b) == b.len;
}

bool bytes_to_u64(struct bytes b, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < b.len; i++) {
        unsigned digit = b.data[i] - (unsigned)'0';
        if (digit > 9 || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, digit, value))
            return false;
    }
    return b.len > 0;
}

struct bytes bytes_copy(struct bytes b) {
    uint8_t *copy = memory_alloc(b.len + 1);
    *bytes_put(copy, b) = '\0';
    return (struct bytes){copy, b.len};
}

void bytes_free(struct bytes *copy) {
    free((void *)copy->data);
    *copy = (struct bytes){0};
}
