/* The parameters of virtual hosts. What their settings mean is in bridge/. */
#include "catalog/state.h"

/* A component's name has no colon, so the key is unambiguous. */
static void write_key(struct buffer *out, struct bytes component, struct bytes name) {
    write_bytes(out, component);
    write_u8(out, ':');
    write_bytes(out, name);
}

struct vhost_parameter *vhost_find_parameter(const struct vhost *vhost, struct bytes component,
                                             struct bytes name) {
    struct buffer key = {0};
    write_key(&key, component, name);
    struct name_node *found = name_map_find(&vhost->parameters, buffer_bytes(&key));
    buffer_free(&key);
    return (void *)found;
}

static struct vhost_parameter *parameter_add(struct vhost *vhost,
                                             const struct command_parameter *command) {
    struct buffer key = {0};
    write_key(&key, command->component, command->name);
    struct vhost_parameter *parameter =
        named_new(&vhost->parameters, sizeof *parameter, buffer_bytes(&key));
    buffer_free(&key);
    parameter->component = (struct bytes){parameter->name.data, command->component.len};
    parameter->own_name = bytes_skip(parameter->name, command->component.len + 1);
    return parameter;
}

static bool notify_changed(struct catalog *catalog, struct vhost *vhost) {
    state_notify(catalog, (struct catalog_event){CATALOG_PARAMETERS_CHANGED, .vhost = vhost});
    return true;
}

bool apply_put_vhost_parameter(struct change *change) {
    const struct command_parameter *command = &change->command->parameter;
    struct vhost_parameter *parameter =
        vhost_find_parameter(change->vhost, command->component, command->name);
    change->result->created = parameter == NULL;
    if (parameter == NULL)
        parameter = parameter_add(change->vhost, command);
    /* The same settings keep their progress, since a node may import them at each start. */
    if (command->id != 0 || change->result->created ||
        !bytes_equal(parameter->settings, command->value)) {
        uint32_t node =
            command->id != 0 || change->result->created ? command->run.node : parameter->run.node;
        parameter->id = change_take_ids(change, command->id, 1);
        parameter->run = command->run;
        parameter->run.node = node;
    }
    text_replace(&parameter->settings, command->value);
    text_replace(&parameter->author, command->author);
    return notify_changed(change->catalog, change->vhost);
}

void vhost_parameter_remove(struct catalog *catalog, struct vhost *vhost,
                            struct vhost_parameter *parameter) {
    bytes_free(&parameter->settings);
    bytes_free(&parameter->author);
    named_delete(&vhost->parameters, &parameter->named);
    notify_changed(catalog, vhost);
}

static struct vhost_parameter *require_parameter(struct change *change) {
    const struct command_parameter *command = &change->command->parameter;
    struct vhost_parameter *parameter =
        vhost_find_parameter(change->vhost, command->component, command->name);
    if (parameter != NULL && (command->id == 0 || command->id == parameter->id))
        return parameter;
    error_set(change->err, REPLY_NOT_FOUND, "no parameter '%.*s' of '%.*s' in vhost '%.*s'",
              BYTES_ARG(command->name), BYTES_ARG(command->component),
              BYTES_ARG(change->vhost->name));
    return NULL;
}

bool apply_delete_vhost_parameter(struct change *change) {
    struct vhost_parameter *parameter = require_parameter(change);
    if (parameter != NULL)
        vhost_parameter_remove(change->catalog, change->vhost, parameter);
    return parameter != NULL;
}

bool apply_set_parameter_run(struct change *change) {
    const struct parameter_run *run = &change->command->parameter.run;
    struct vhost_parameter *parameter = require_parameter(change);
    if (parameter == NULL)
        return false;
    if (run->moved > parameter->run.moved)
        parameter->run.moved = run->moved;
    if (run->position > parameter->run.position)
        parameter->run.position = run->position;
    if (run->node == 0)
        return true;
    parameter->run.node = run->node;
    return notify_changed(change->catalog, change->vhost);
}
