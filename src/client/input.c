/* Input that arrives while a protocol waits for the broker. It is read all the same, up to a limit,
 * since a socket that is not read loses its input when the client resets the connection. */
#include "base/numbers.h"
#include "client/client.h"

static const size_t HELD_INPUT_LIMIT = 256 * KIB;

bool client_holds_too_much(const struct client *client) {
    return client->input.is_held && client->input.kept.len > HELD_INPUT_LIMIT;
}

static void present_kept(struct task *task) {
    struct client *client = container_of(task, struct client, input.presenter);
    struct buffer *kept = &client->input.kept;
    if (kept->len > 0 && !client->input.is_held && !client->is_paused)
        buffer_drop_front(kept, client->protocol->received(client, buffer_bytes(kept)));
    if (kept->len == 0)
        buffer_free(kept);
    client_throttle(client);
}

size_t client_present(struct client *client, struct bytes data) {
    size_t used = 0;
    if (!client->input.is_held && client->input.kept.len == 0) {
        used = client->protocol->received(client, data);
        if (!client->input.is_held)
            return used;
    }
    write_bytes(&client->input.kept, bytes_skip(data, used));
    present_kept(&client->input.presenter);
    return data.len;
}

void client_present_later(struct client *client) {
    client->input.presenter.run = present_kept;
    if (client->input.kept.len > 0)
        task_schedule(client->server->loop, &client->input.presenter);
}

void client_hold_input(struct client *client) {
    client->input.is_held = true;
}

void client_release_input(struct client *client) {
    client->input.is_held = false;
    client_throttle(client);
    client_present_later(client);
}

bool client_holds_input(const struct client *client) {
    return client->input.is_held || task_is_scheduled(&client->input.presenter) ||
           (client->is_paused && client->input.kept.len > 0);
}
