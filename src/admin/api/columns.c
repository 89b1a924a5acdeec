#include "admin/api/columns.h"

#include "admin/http/text.h"

json_t *columns_find(struct bytes path, json_t *value) {
    while (value != NULL && path.len > 0) {
        struct bytes key = text_take_until(&path, '.');
        value = json_object_getn(value, (const char *)key.data, key.len);
    }
    return value;
}

static json_t *empty_like(const json_t *value) {
    if (!json_is_array(value))
        return json_object();
    json_t *array = json_array();
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_append_new(array, empty_like(json_array_get(value, i)));
    return array;
}

/* `to` is `from` itself, or has grown out of empty_like(from). */
static void copy_path(struct bytes path, json_t *from, json_t *to) {
    if (from == to)
        return;
    for (size_t i = 0; i < json_array_size(from); i++)
        copy_path(path, json_array_get(from, i), json_array_get(to, i));
    struct bytes key = text_take_until(&path, '.');
    const char *name = (const char *)key.data;
    json_t *member = json_object_getn(from, name, key.len);
    if (member != NULL && path.len == 0) {
        json_object_setn_nocheck(to, name, key.len, member);
    } else if (json_is_object(member) || json_is_array(member)) {
        if (json_object_getn(to, name, key.len) == NULL)
            json_object_setn_new_nocheck(to, name, key.len, empty_like(member));
        copy_path(path, member, json_object_getn(to, name, key.len));
    }
}

json_t *columns_select(const char *paths, json_t *value) {
    if (paths == NULL || *paths == '\0' || !(json_is_object(value) || json_is_array(value)))
        return value;
    json_t *selected = empty_like(value);
    for (struct bytes rest = bytes_of(paths); rest.len > 0;)
        copy_path(text_take_until(&rest, ','), value, selected);
    json_decref(value);
    return selected;
}
