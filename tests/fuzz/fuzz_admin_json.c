/* Any valid table becomes JSON that parses again, and any JSON object becomes a valid table and
 * valid properties, or is refused. */
#include "admin/api/columns.h"
#include "admin/json.h"
#include "codec/amqp091/table.h"
#include "message/admission.h"

#include <assert.h>

static void check_table(struct bytes table) {
    json_t *object = json_from_table(table);
    struct buffer text = {0};
    struct error err;
    json_append(&text, object);
    json_t *again = json_parse_document(buffer_bytes(&text), SIZE_MAX, &err);
    assert(json_equal(object, again));
    json_decref(again);
    json_decref(object);
    buffer_free(&text);
}

static void check_document(json_t *document) {
    struct buffer table = {0}, encoded = {0};
    struct properties properties;
    struct error err;
    if (json_to_table(document, &table, &err)) {
        assert(table_validate(buffer_bytes(&table)) == TABLE_VALID);
        json_t *again = json_from_table(buffer_bytes(&table));
        assert(json_equal(document, again));
        json_decref(again);
    }
    if (json_to_properties(document, &encoded, &err))
        assert(properties_admit(buffer_bytes(&encoded), &properties, &err));
    buffer_free(&table);
    buffer_free(&encoded);
    json_decref(columns_select("a.b,a,b.a.b,b.a,.,", document));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes input = {data, size};
    if (table_validate(input) == TABLE_VALID)
        check_table(input);
    struct error err;
    json_t *document = json_parse_document(input, 1000, &err);
    if (document != NULL)
        check_document(document);
    return 0;
}
