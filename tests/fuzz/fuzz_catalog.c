/* Any commands that decode leave a catalog whose snapshot can be read back, and any bytes can be
 * offered as a snapshot. */
#include "base/cursor.h"
#include "base/hash.h"
#include "catalog/state.h"

static void apply_commands(struct catalog *catalog, struct bytes input) {
    struct cursor in = cursor_over(input);
    struct catalog_command command = {CATALOG_PUT_VHOST, .put_vhost = {.name = BYTES("/")}};
    struct catalog_result result;
    do {
        if (command.vhost.len == 0)
            command.vhost = BYTES("/");
        if (command.op == CATALOG_PUT_VHOST) /* only a snapshot chooses ids */
            command.put_vhost.id = 0;
        else if (command.op == CATALOG_ADD_EXCHANGE)
            command.add_exchange.id = 0;
        else if (command.op == CATALOG_ADD_QUEUE)
            command.add_queue.id = 0;
        state_apply(catalog, &command, &result);
        sweep_finish(catalog);
    } while (command_decode(&in, &command) && command.op < CATALOG_STAGE_IMPORT);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct hash_key key = {1, 2};
    struct catalog *catalog = state_new(&key), *copy = state_new(&key), *other = state_new(&key);
    struct buffer snapshot = {0};
    struct error err;
    apply_commands(catalog, (struct bytes){data, size});
    snapshot_write(&snapshot, catalog);
    bool is_restored = snapshot_restore(copy, buffer_bytes(&snapshot), &err);
    assert(is_restored && copy->binding_count == catalog->binding_count);
    snapshot_restore(other, (struct bytes){data, size}, &err);
    buffer_free(&snapshot);
    state_free(&catalog);
    state_free(&copy);
    state_free(&other);
    return 0;
}
