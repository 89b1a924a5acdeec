#include "admin/api/figures.h"

#include "admin/json.h"
#include "base/base64.h"
#include "base/cursor.h"

static json_t *pack(struct buffer *varints) {
    json_t *packed = json_from_base64_of(buffer_bytes(varints));
    buffer_free(varints);
    return packed;
}

/* Ids mostly rise in small steps, so each is sent as the step from the last. */
json_t *figures_ask(const struct list_entry *entries, size_t count, struct bytes member) {
    struct buffer steps = {0};
    for (size_t i = 0; i < count; i++)
        write_varint(&steps, entries[i].key.id - (i > 0 ? entries[i - 1].key.id : 0));
    return json_pack("{so so}", "ids", pack(&steps), "member", json_from_bytes(member));
}

struct bytes figures_member(const json_t *args) {
    return json_bytes(json_object_get(args, "member"));
}

/* A figure is sent as one more than its value, so that 0 can mean none. */
json_t *figures_answer(const json_t *args, bool (*measure)(void *ctx, uint64_t id, uint64_t *value),
                       void *ctx) {
    struct buffer steps = {0}, figures = {0};
    base64_decode(&steps, json_bytes(json_object_get(args, "ids")));
    uint64_t id = 0, value;
    for (struct cursor in = cursor_over(buffer_bytes(&steps)); cursor_has_more(&in);) {
        id += read_varint(&in);
        write_varint(&figures, measure(ctx, id, &value) ? value + 1 : 0);
    }
    buffer_free(&steps);
    return pack(&figures);
}

void figures_sum(json_t *answers, struct figure *sums, size_t count) {
    const char *node;
    json_t *answer;
    json_object_foreach(answers, node, answer) {
        struct buffer figures = {0};
        base64_decode(&figures, json_bytes(answer));
        struct cursor in = cursor_over(buffer_bytes(&figures));
        for (size_t i = 0; i < count; i++) {
            uint64_t sent = read_varint(&in);
            if (sent > 0)
                sums[i] = (struct figure){true, sums[i].value + sent - 1};
        }
        buffer_free(&figures);
    }
}
