/* export.c: definitions as RabbitMQ writes them. So that the file is of one moment, everything is
 * copied at once, the numerous things in a compact form, and then worded in slices. */
#include "admin/api/views.h"
#include "admin/definitions/definitions.h"
#include "admin/definitions/exact.h"
#include "base/cursor.h"

enum { ROWS_PER_SLICE = 200 };

static void copy_queues(struct buffer *out, const struct vhost *vhost) {
    catalog_for_each (struct queue_def, queue, &vhost->queues) {
        if (queue->exclusive)
            continue;
        write_short_string(out, vhost->name);
        write_short_string(out, queue->name);
        write_u8(out, queue->durable);
        write_u8(out, queue->auto_delete);
        write_long_string(out, queue->arguments);
        write_u8(out, (uint8_t)queue->type);
    }
}

static void copy_exchanges(struct buffer *out, const struct vhost *vhost) {
    catalog_for_each (struct exchange, exchange, &vhost->exchanges) {
        if (exchange->name.len == 0 || bytes_starts_with(exchange->name, BYTES("amq.")))
            continue;
        write_short_string(out, vhost->name);
        write_short_string(out, exchange->name);
        write_u8(out, exchange->durable);
        write_u8(out, exchange->auto_delete);
        write_long_string(out, exchange->arguments);
        write_u8(out, (uint8_t)exchange->type);
        write_u8(out, exchange->internal);
    }
}

static void copy_bindings(struct buffer *out, const struct vhost *vhost) {
    catalog_for_each (struct exchange, exchange, &vhost->exchanges) {
        catalog_for_each (struct binding, binding, &exchange->bindings) {
            struct binding_view view = binding_view_of(binding);
            if (binding->queue == NULL || !binding->queue->exclusive)
                write_binding_view(out, &view);
        }
    }
}

static json_t *read_common_part(struct cursor *in, table_reader *importer) {
    json_t *row = json_object();
    json_set_bytes(row, "vhost", read_short_string(in));
    json_set_bytes(row, "name", read_short_string(in));
    json_object_set_new(row, "durable", json_boolean(read_u8(in)));
    json_object_set_new(row, "auto_delete", json_boolean(read_u8(in)));
    struct bytes arguments = read_long_string(in);
    json_object_set_new(row, "arguments", json_from_table(arguments));
    exact_set_arguments(row, arguments, importer);
    return row;
}

/* The type is always written, or a broker with another default would choose differently. */
static json_t *read_queue(struct cursor *in) {
    json_t *row = read_common_part(in, json_read_settings);
    json_object_set_new(json_object_get(row, "arguments"), "x-queue-type",
                        json_string(queue_type_name((enum queue_type)read_u8(in))));
    return row;
}

static json_t *read_exchange(struct cursor *in) {
    json_t *row = read_common_part(in, json_read_table);
    json_object_set_new(row, "type",
                        json_string(exchange_type_name((enum exchange_type)read_u8(in))));
    json_object_set_new(row, "internal", json_boolean(read_u8(in)));
    return row;
}

static json_t *read_binding(struct cursor *in) {
    struct binding_view binding = read_binding_view(in);
    json_t *row = binding_json(&binding);
    exact_set_arguments(row, binding.arguments, json_read_table);
    return row;
}

static const struct section {
    const char *name;
    void (*copy)(struct buffer *out, const struct vhost *vhost);
    json_t *(*read)(struct cursor *in);
} sections[] = {
    {"queues", copy_queues, read_queue},
    {"exchanges", copy_exchanges, read_exchange},
    {"bindings", copy_bindings, read_binding},
};

enum { SECTION_COUNT = sizeof sections / sizeof *sections };

struct export {
    struct cursor rest[SECTION_COUNT];
    size_t section, rows_written; /* of that section */
};

static void write_slice(struct request *req, void *ctx) {
    struct export *export = ctx;
    struct buffer *out = stream_output(req);
    struct cursor *in = &export->rest[export->section];
    if (export->rows_written == 0)
        buffer_printf(out, ",\n\"%s\":[", sections[export->section].name);
    for (size_t i = 0; i < ROWS_PER_SLICE && in->rest.len > 0; i++) {
        json_t *row = sections[export->section].read(in);
        if (request_has_param(req, "vhost"))
            json_object_del(row, "vhost");
        write_bytes(out, export->rows_written++ > 0 ? BYTES(",\n") : BYTES("\n"));
        json_append(out, row);
        json_decref(row);
    }
    if (in->rest.len == 0) {
        export->rows_written = 0;
        write_bytes(out, ++export->section < SECTION_COUNT ? BYTES("]") : BYTES("]}\n"));
    }
    if (export->section < SECTION_COUNT)
        stream_continue(req);
    else
        stream_finish(req);
}

static json_t *without_vhost(json_t *rows) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_del(json_array_get(rows, i), "vhost");
    return rows;
}

static void append_policies(json_t *rows, const struct vhost *vhost) {
    catalog_for_each (struct policy, policy, &vhost->policies[POLICY_USER])
        json_array_append_new(rows, policy_json(vhost, policy));
}

/* Omits the default queue type unless the vhost sets one, so that it keeps following the broker's
 * default. */
static json_t *vhost_entry(const struct vhost *vhost) {
    json_t *entry = vhost_json(vhost, NULL);
    if (vhost->tracing)
        json_object_set_new(entry, "tracing", json_true());
    return entry;
}

static json_t *head_of_vhost(const struct vhost *vhost) {
    json_t *about = vhost_entry(vhost);
    json_t *parameters = json_array(), *policies = json_array();
    append_parameters(parameters, vhost);
    append_policies(policies, vhost);
    json_t *head = json_pack(
        "{ss sO sO sO sO* so so so}", "rabbitmq_definition_format", "single_virtual_host",
        "original_vhost_name", json_object_get(about, "name"), "description",
        json_object_get(about, "description"), "metadata", json_object_get(about, "metadata"),
        "tracing", json_object_get(about, "tracing"), "limits", vhost_limits_json(vhost),
        "parameters", without_vhost(parameters), "policies", without_vhost(policies));
    json_decref(about);
    return head;
}

static json_t *head_of_cluster(const struct admin_options *node) {
    json_t *head = json_pack("{ss so s[] s[] s[] s[] s[] s[] s[]}", "rabbitmq_definition_format",
                             "cluster", "original_cluster_name", cluster_name_json(node), "users",
                             "vhosts", "permissions", "topic_permissions", "parameters",
                             "global_parameters", "policies");
    catalog_for_each (struct user, user, &node->catalog->users)
        json_array_append_new(json_object_get(head, "users"), user_json(user));
    catalog_for_each (struct global_parameter, parameter, &node->catalog->parameters)
        json_array_append_new(json_object_get(head, "global_parameters"),
                              global_parameter_json(parameter));
    catalog_for_each (struct vhost, vhost, &node->catalog->vhosts) {
        json_array_append_new(json_object_get(head, "vhosts"), vhost_entry(vhost));
        append_parameters(json_object_get(head, "parameters"), vhost);
        append_policies(json_object_get(head, "policies"), vhost);
        catalog_for_each (struct grant, grant, &vhost->grants) {
            append_permissions(json_object_get(head, "permissions"), grant);
            append_topic_permissions(json_object_get(head, "topic_permissions"), grant);
        }
    }
    return head;
}

void export_definitions(struct request *req) {
    const struct admin_options *node = request_node(req);
    struct export *export = request_alloc(req, sizeof *export);
    for (size_t i = 0; i < SECTION_COUNT; i++) {
        struct buffer *copy = request_buffer(req);
        for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;)
            sections[i].copy(copy, vhost);
        export->rest[i].rest = buffer_bytes(copy);
    }
    json_t *head = request_keep(req, product_json());
    json_object_set_new(head, "rabbit_version", json_string(RABBITMQ_VERSION));
    json_object_update_new(head, request_has_param(req, "vhost") ? head_of_vhost(request_vhost(req))
                                                                 : head_of_cluster(node));
    json_append(stream_output(req), head);
    stream_output(req)->len--; /* its closing brace comes after the other sections */
    if (request_query(req, "download") != NULL)
        reply_header(req, "Content-Disposition", "attachment; filename=definitions.json");
    reply_stream(req, "application/json", write_slice, export);
}
