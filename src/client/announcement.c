#include "client/announcement.h"

#include "broker/cluster_name.h"
#include "client/client.h"
#include "codec/amqp091/table.h"

/* Clients switch features on by RabbitMQ's version, so this names the one whose behaviour they get.
 */
static const char COMPATIBLE_VERSION[] = "4.3.0";

static void put_cluster_name(struct buffer *out, const struct client_server *server) {
    struct bytes name = broker_cluster_name(server->broker);
    table_put_string(out, "cluster_name", name);
    bytes_free(&name);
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
