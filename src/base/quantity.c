#include "base/quantity.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <ctype.h>
#include <strings.h>

static const struct {
    const char *name;
    uint64_t bytes;
} units[] = {
    {"", 1},
    {"B", 1},
    {"kB", 1000},
    {"MB", 1000000},
    {"GB", 1000000000},
    {"TB", 1000000000000},
    {"KiB", KIB},
    {"MiB", MIB},
    {"GiB", GIB},
    {"TiB", 1024 * GIB},
    {"Ki", KIB},
    {"Mi", MIB},
    {"Gi", GIB},
    {"Ti", 1024 * GIB},
    {"K", KIB},
    {"M", MIB},
    {"G", GIB},
    {"T", 1024 * GIB},
};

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
    for (size_t i = 0; i < ARRAY_LEN(units); i++)
        if (strlen(units[i].name) == unit.len &&
            strncasecmp(units[i].name, (const char *)unit.data, unit.len) == 0)
            return scale(numeral, units[i].bytes, bytes);
    return false;
}
