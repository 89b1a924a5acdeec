/* Any bytes as a field table. A valid one has a canonical form that is valid, equal to it and
 * stable. */
#include "codec/amqp091/table.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes table = {data, size};
    struct buffer once = {0};
    struct buffer twice = {0};
    table_put_canonical(&once, table);
    table_put_canonical(&twice, buffer_bytes(&once));

    struct bytes rest = table;
    for (struct field field; table_next(&rest, &field);)
        assert(bytes_is_utf8(bytes_of(field_describe(field.value).text)));
    if (table_validate(table) == TABLE_VALID) {
        assert(rest.len == 0);
        assert(table_validate(buffer_bytes(&once)) == TABLE_VALID);
        assert(table_equal(table, buffer_bytes(&once)));
        assert(bytes_equal(buffer_bytes(&once), buffer_bytes(&twice)));
    }
    buffer_free(&once);
    buffer_free(&twice);
    return 0;
}
