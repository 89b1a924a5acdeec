#include "unit/catalog_rig.h"

#include "base/cursor.h"
#include "base/hash.h"

struct catalog *new_catalog(void) {
    static const struct hash_key key = {1, 2};
    struct catalog *catalog = state_new(&key);
    must_apply(catalog, COMMAND(CATALOG_PUT_VHOST, .put_vhost = {.name = BYTES("/")}));
    return catalog;
}

struct vhost *root_of(const struct catalog *catalog) {
    return catalog_find_vhost(catalog, BYTES("/"));
}

struct catalog_result try_apply(struct catalog *catalog, const struct catalog_command *command) {
    struct buffer encoded = {0};
    command_encode(&encoded, command);
    struct cursor in = cursor_over(buffer_bytes(&encoded));
    struct catalog_command decoded;
    assert_true(command_decode(&in, &decoded) && cursor_is_done(&in));
    struct catalog_result result = {0};
    state_apply(catalog, &decoded, &result);
    buffer_free(&encoded);
    return result;
}

void must_apply(struct catalog *catalog, const struct catalog_command *command) {
    struct catalog_result result = try_apply(catalog, command);
    if (!result.ok)
        fail_msg("%s", result.error.text);
}

void must_refuse(struct catalog *catalog, const struct catalog_command *command, const char *text) {
    struct catalog_result result = try_apply(catalog, command);
    assert_false(result.ok);
    assert_string_equal(result.error.text, text);
}

struct queue_def *add_queue(struct catalog *catalog, const char *name) {
    must_apply(catalog,
               COMMAND(CATALOG_ADD_QUEUE, ROOT,
                       .add_queue = {.name = bytes_of(name), .durable = true, ON_NODE(1)}));
    return vhost_find_queue(root_of(catalog), bytes_of(name));
}

struct exchange *add_exchange(struct catalog *catalog, const char *name, enum exchange_type type,
                              struct bytes arguments) {
    must_apply(catalog, COMMAND(CATALOG_ADD_EXCHANGE, ROOT,
                                .add_exchange = {.name = bytes_of(name),
                                                 .durable = true,
                                                 .type = type,
                                                 .arguments = arguments,
                                                 ON_NODE(1)}));
    return vhost_find_exchange(root_of(catalog), bytes_of(name));
}

void bind_queue(struct catalog *catalog, const char *exchange, const char *queue, const char *key,
                struct bytes arguments) {
    must_apply(catalog, COMMAND(CATALOG_BIND, ROOT,
                                .binding = {.source = bytes_of(exchange),
                                            .key = bytes_of(key),
                                            .destination = bytes_of(queue),
                                            .arguments = arguments}));
}

void assert_same_state(const struct catalog *a, const struct catalog *b) {
    struct buffer left = {0}, right = {0};
    snapshot_write(&left, a);
    snapshot_write(&right, b);
    assert_int_equal(left.len, right.len);
    assert_memory_equal(left.data, right.data, left.len);
    buffer_free(&left);
    buffer_free(&right);
}

unsigned draw(uint64_t *seed, unsigned bound) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (unsigned)(*seed >> 33) % bound;
}
