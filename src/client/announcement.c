#include "client/announcement.h"

#include "client/client.h"
#include "codec/amqp091/table.h"

#include <jansson.h>

/* Clients switch features on by RabbitMQ's version, so this names the one whose behaviour they get.
 */
static const char COMPATIBLE_VERSION[] = "4.3.0";

static void put_cluster_name(struct buffer *out, const struct client_server *server) {
    const struct global_parameter *parameter =
        catalog_find_parameter(server->catalog, BYTES("cluster_name"));
    json_t *json = parameter == NULL ? NULL
                                     : json_loadb((const char *)parameter->value.data,
                                                  parameter->value.len, JSON_DECODE_ANY, NULL);
    const char *name =
        json_is_string(json) ? json_string_value(json) : server->options.cluster_name;
    table_put_text(out, "cluster_name", name != NULL ? name : server->options.node_name);
    json_decref(json);
}

void announcement_put(struct buffer *out, const struct client_server *server) {
    const char *product = server->options.product;
    put_cluster_name(out, server);
    table_put_text(out, "coney_version", server->options.version);
    table_put_text(out, "copyright", "Copyright the Coney authors");
    table_put_text(out, "information", "Licensed under the Apache License 2.0");
    table_put_text(out, "platform", "C");
    table_put_text(out, "product", product != NULL ? product : "Coney");
    table_put_text(out, "version", COMPATIBLE_VERSION);
}
