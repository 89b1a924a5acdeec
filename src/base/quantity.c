#include "base/quantity.h"

#include "base/memory.h"

#include <ctype.h>

/* What one of `unit` is worth, or 0 if it is not a unit. */
static uint64_t unit_bytes(struct bytes unit) {
    static const char prefixes[] = {'k', 'm', 'g', 't', 'p'};
    if (unit.len > 0 && tolower(unit.data[unit.len - 1]) == 'b')
        unit.len--;
    if (unit.len == 0)
        return 1;
    bool binary = unit.len == 2 && tolower(unit.data[1]) == 'i';
    if (unit.len > 1 && !binary)
        return 0;
    uint64_t worth = 1;
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
        worth *= binary ? 1024 : 1000;
        if (tolower(unit.data[0]) == prefixes[i])
            return worth;
    }
    return 0;
}

static size_t numeral_length(struct bytes text) {
    size_t len = 0;
    while (len < text.len && (isdigit(text.data[len]) || text.data[len] == '.'))
        len++;
    return len;
}

bool quantity_parse_decimal(struct bytes text, double *value) {
    char numeral[32] = {0};
    if (text.len == 0 || text.len >= sizeof numeral || numeral_length(text) != text.len)
        return false;
    bytes_put((uint8_t *)numeral, text);
    char *end;
    *value = strtod(numeral, &end);
    return *end == '\0';
}

static bool scale(struct bytes numeral, uint64_t unit, uint64_t *bytes) {
    uint64_t whole;
    if (bytes_to_u64(numeral, &whole))
        return !__builtin_mul_overflow(whole, unit, bytes);
    double count;
    if (unit == 1 || !quantity_parse_decimal(numeral, &count) || count * (double)unit >= 0x1p64)
        return false;
    *bytes = (uint64_t)(count * (double)unit);
    return true;
}

bool quantity_parse_bytes(struct bytes text, uint64_t *bytes) {
    struct bytes numeral = {text.data, numeral_length(text)};
    struct bytes unit = bytes_skip(text, numeral.len);
    if (numeral.len == 0)
        return false;
    if (bytes_starts_with(unit, BYTES(" ")))
        unit = bytes_skip(unit, 1);
    uint64_t worth = unit_bytes(unit);
    return worth != 0 && scale(numeral, worth, bytes);
}
