#include "admin/definitions/exact.h"

#include "base/base64.h"
#include "codec/amqp091/table.h"

/* A nested table or array matches a header only if their bytes are the same. */
static bool means_the_same(struct bytes a, struct bytes b) {
    struct field left, right;
    while (table_next(&a, &left))
        if (!table_next(&b, &right) || !bytes_equal(left.name, right.name) ||
            !(field_is_container(left.value) ? bytes_equal(left.encoded, right.encoded)
                                             : field_equal(left.value, right.value)))
            return false;
    return true;
}

void exact_set_arguments(json_t *entry, struct bytes arguments, table_reader *read) {
    if (arguments.len == 0)
        return;
    json_t *plain = json_pack("{so}", "arguments", json_from_table(arguments));
    struct error unused;
    struct json_reader in = {.object = plain, .err = &unused};
    struct buffer imported = {0};
    read(&in, "arguments", &imported);
    if (in.failed || !means_the_same(arguments, buffer_bytes(&imported)))
        json_object_set_new(entry, "amqp_arguments", json_from_base64_of(arguments));
    buffer_free(&imported);
    json_decref(plain);
}

/* As json_equal, but 2.0 is 2, since tools that rewrite a file do not keep them apart. */
static bool is_alike(json_t *a, json_t *b) {
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    if (json_is_array(a) && json_is_array(b) && json_array_size(a) == json_array_size(b)) {
        for (size_t i = 0; i < json_array_size(a); i++)
            if (!is_alike(json_array_get(a, i), json_array_get(b, i)))
                return false;
        return true;
    }
    if (json_is_object(a) && json_is_object(b) && json_object_size(a) == json_object_size(b)) {
        const char *key;
        json_t *value;
        json_object_foreach(a, key, value) {
            if (!is_alike(value, json_object_get(b, key)))
                return false;
        }
        return true;
    }
    return json_equal(a, b);
}

static void take_unedited(json_t *arguments, struct bytes table, struct buffer *out) {
    json_t *taken = json_object(); /* JSON shows only the first of the fields that share a name */
    struct field field;
    while (table_next(&table, &field)) {
        json_t *shown = json_from_table(field.encoded);
        const char *name = json_object_iter_key(json_object_iter(shown));
        if (json_object_get(taken, name) != NULL ||
            is_alike(json_object_get(shown, name), json_object_get(arguments, name))) {
            write_bytes(out, field.encoded);
            json_object_set_new_nocheck(taken, name, json_null());
            json_object_del(arguments, name);
        }
        json_decref(shown);
    }
    json_decref(taken);
}

void exact_take_arguments(struct json_reader *entry, struct buffer *out) {
    struct bytes text = json_read_text(entry, "amqp_arguments", "");
    if (text.len == 0)
        return;
    struct buffer table = {0};
    if (base64_decode(&table, text) && table.len <= JSON_TABLE_MAX_BYTES &&
        table_validate(buffer_bytes(&table)) == TABLE_VALID)
        take_unedited(json_object_get(entry->object, "arguments"), buffer_bytes(&table), out);
    else
        json_refuse(entry, "amqp_arguments", "an AMQP table of at most 256 KiB, in base64");
    buffer_free(&table);
}
