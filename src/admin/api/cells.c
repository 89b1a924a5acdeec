#include "admin/api/cells.h"

#include "admin/json.h"
#include "base/cursor.h"

#include <assert.h>
#include <stdio.h>

/* In the order in which they sort. */
enum cell_kind { CELL_NULL, CELL_FALSE, CELL_TRUE, CELL_NUMBER, CELL_TEXT };

void cells_add_text(struct cells *cells, struct bytes text) {
    write_u8(cells->out, CELL_TEXT);
    write_varint(cells->out, text.len);
    write_bytes(cells->out, text);
}

void cells_add_number(struct cells *cells, double number) {
    assert(!cells->are_texts);
    write_u8(cells->out, CELL_NUMBER);
    memcpy(buffer_extend(cells->out, sizeof number), &number, sizeof number);
}

void cells_add_flag(struct cells *cells, struct bytes name, bool is_set) {
    if (!cells->are_texts)
        write_u8(cells->out, is_set ? CELL_TRUE : CELL_FALSE);
    else if (is_set)
        cells_add_text(cells, name);
}

static void add_texts(struct cells *cells, struct bytes name, json_t *value) {
    char digits[24];
    if (json_is_string(value)) {
        cells_add_text(cells, json_bytes(value));
    } else if (json_is_integer(value)) {
        (void)snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        cells_add_text(cells, bytes_of(digits));
    } else if (json_is_true(value)) {
        cells_add_text(cells, name);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        add_texts(cells, name, json_array_get(value, i));
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        cells_add_text(cells, bytes_of(key));
        add_texts(cells, bytes_of("true"), member);
    }
}

void cells_add_json(struct cells *cells, struct bytes name, json_t *value) {
    if (cells->are_texts || json_is_string(value) || json_is_object(value) || json_is_array(value))
        add_texts(cells, name, value);
    else if (json_is_number(value))
        cells_add_number(cells, json_number_value(value));
    else if (json_is_boolean(value))
        cells_add_flag(cells, name, json_is_true(value));
    else if (value != NULL)
        write_u8(cells->out, CELL_NULL);
}

static struct bytes read_text(struct cursor *in) {
    return read_bytes(in, read_varint(in));
}

static double read_number(struct cursor *in) {
    double number = 0;
    bytes_put((uint8_t *)&number, read_bytes(in, sizeof number));
    return number;
}

struct bytes cells_next_text(struct cursor *texts) {
    read_u8(texts);
    return read_text(texts);
}

/* A cursor at its end yields zeros, so the shorter list goes on with nulls. */
int cells_compare(struct bytes a, struct bytes b) {
    struct cursor left = cursor_over(a), right = cursor_over(b);
    int order = 0;
    while (order == 0 && (cursor_has_more(&left) || cursor_has_more(&right))) {
        int kind = read_u8(&left);
        order = kind - read_u8(&right);
        if (order == 0 && kind == CELL_TEXT) {
            order = bytes_compare(read_text(&left), read_text(&right));
        } else if (order == 0 && kind == CELL_NUMBER) {
            double x = read_number(&left), y = read_number(&right);
            order = (x > y) - (x < y);
        }
    }
    return order;
}
