#include "broker/cluster_name.h"

#include "broker/broker.h"
#include "catalog/catalog.h"
#include "catalog/version.h"
#include "cluster/peers/peers.h"

#include <jansson.h>

#define PARAMETER BYTES("cluster_name")

static const char *first_node(const struct broker_options *parts) {
    struct peer_info nodes[CLUSTER_NODES_MAX];
    return peers_list(parts->peers, nodes) > 0 ? nodes[0].name : parts->stamps.node_name;
}

struct bytes broker_cluster_name(const struct broker *broker) {
    const struct broker_options *parts = broker_parts(broker);
    const struct global_parameter *parameter = catalog_find_parameter(parts->catalog, PARAMETER);
    json_t *json = parameter == NULL ? NULL
                                     : json_loadb((const char *)parameter->value.data,
                                                  parameter->value.len, JSON_DECODE_ANY, NULL);
    const char *name = json_is_string(json) ? json_string_value(json) : parts->cluster_name;
    struct bytes copy = bytes_copy(bytes_of(name != NULL ? name : first_node(parts)));
    json_decref(json);
    return copy;
}

void broker_fix_cluster_name(struct broker *broker) {
    const struct broker_options *parts = broker_parts(broker);
    if (parts->cluster_name != NULL || catalog_find_parameter(parts->catalog, PARAMETER) != NULL)
        return;
    json_t *name = json_string(first_node(parts));
    char *text = json_dumps(name, JSON_ENCODE_ANY);
    if (text != NULL)
        catalog_submit(
            parts->catalog,
            &(struct catalog_command){CATALOG_PUT_PARAMETER, .expected_version = VERSION_ABSENT,
                                      .parameter = {.name = PARAMETER, .value = bytes_of(text)}},
            NULL, NULL);
    free(text);
    json_decref(name);
}
