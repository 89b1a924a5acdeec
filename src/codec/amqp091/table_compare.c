/* Values are equal when their canonical forms are the same bytes. Sorting keeps the comparison of
 * two large tables from being quadratic. */
#include "codec/amqp091/table.h"

#include "base/memory.h"

static int compare_fields(const void *left, const void *right) {
    const struct field *a = left;
    const struct field *b = right;
    int order = bytes_compare(a->name, b->name);
    /* Of two fields with one name the first counts, so they keep their order. */
    return order != 0 ? order
                      : (a->encoded.data > b->encoded.data) - (a->encoded.data < b->encoded.data);
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than TABLE_MAX_DEPTH */
static void put_value(struct buffer *out, struct field_value value, unsigned depth);

static void put_fields(struct buffer *out, struct bytes table, unsigned depth) {
    struct field *fields = NULL;
    size_t count = 0;
    size_t capacity = 0;
    for (struct field field; table_next(&table, &field);) {
        fields = array_reserve(fields, &capacity, count + 1, sizeof *fields);
        fields[count++] = field;
    }
    if (count > 1)
        qsort(fields, count, sizeof *fields, compare_fields);
    for (size_t i = 0; i < count; i++) {
        table_put_name(out, fields[i].name);
        put_value(out, fields[i].value, depth);
    }
    free(fields);
}

static void put_container(struct buffer *out, struct field_value container, unsigned depth) {
    size_t opened = table_open(out, NULL, container.type);
    if (container.type == FIELD_TABLE)
        put_fields(out, container.data, depth);
    else
        for (struct field_value element; array_next(&container.data, &element);)
            put_value(out, element, depth);
    table_close(out, opened);
}

static void put_value(struct buffer *out, struct field_value value, unsigned depth) {
    int64_t integer;
    double real;
    bool flag;
    if (field_get_int(value, &integer))
        table_put_i64(out, NULL, integer);
    else if (field_get_double(value, &real))
        table_put_double(out, NULL, real);
    else if (field_get_bool(value, &flag))
        table_put_bool(out, NULL, flag);
    else if (field_is_container(value) && depth < TABLE_MAX_DEPTH)
        put_container(out, value, depth + 1);
    else
        table_put(out, NULL, value);
}
/* NOLINTEND(misc-no-recursion) */

void table_put_canonical(struct buffer *out, struct bytes table) {
    put_fields(out, table, 1);
}

static bool canonical_forms_equal(struct field_value a, struct field_value b) {
    struct buffer left = {0};
    struct buffer right = {0};
    put_value(&left, a, 0);
    put_value(&right, b, 0);
    bool equal = bytes_equal(buffer_bytes(&left), buffer_bytes(&right));
    buffer_free(&left);
    buffer_free(&right);
    return equal;
}

bool field_equal(struct field_value a, struct field_value b) {
    if (a.type == b.type && bytes_equal(a.data, b.data))
        return true;
    /* A headers exchange compares strings and integers for every message: spare it the buffers. */
    int64_t left;
    int64_t right;
    if (field_get_int(a, &left))
        return field_get_int(b, &right) && left == right;
    if (a.type == FIELD_STRING || a.type == FIELD_ABSENT || b.type == FIELD_ABSENT)
        return false;
    return canonical_forms_equal(a, b);
}

bool table_equal(struct bytes a, struct bytes b) {
    return field_equal((struct field_value){FIELD_TABLE, a}, (struct field_value){FIELD_TABLE, b});
}
