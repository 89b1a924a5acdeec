#include "cmd/ctl/listing.h"

static bool run_federation_status(struct call *call) {
    if (!call_request(call,
                      call_flag(call, "only-down") ? "GET /api/federation-links/state/down"
                                                   : call->command->request,
                      NULL))
        return false;
    return listing_print(call, call_value(call, "reply"));
}

#define SHOVEL "/api/shovels/vhost/<vhost>/<name>"
#define FIGURES "forwarded pending rate last_moved_at:time "

/* clang-format off */
static const struct command commands[] = {
    {"shovel_status", "vhost", "[<column>...]", .summary = "Lists a virtual host's shovels, with their state and last error",
     .banner = "Shovels in vhost \"<vhost>\" ...", .request = "GET /api/shovels/<vhost>",
     .default_columns = "name state node source source_queue destination destination_queue forwarded rate termination_reason",
     .columns = "name vhost type state node source=src_uri source_protocol=src_protocol source_queue=src_queue "
                "source_exchange=src_exchange source_exchange_key=src_exchange_key source_address=src_address "
                "destination=dest_uri destination_protocol=dest_protocol destination_queue=dest_queue "
                "destination_exchange=dest_exchange destination_exchange_key=dest_exchange_key "
                "destination_address=dest_address " FIGURES "remaining termination_reason=reason last_error "
                "last_changed=timestamp"},
    {"restart_shovel", "vhost", "<name>", .summary = "Closes a shovel's connections and opens them again",
     .banner = "Restarting dynamic Shovel <name> in virtual host <vhost>", .request = "DELETE " SHOVEL "/restart"},
    {"delete_shovel", "vhost", "<name>", .summary = "Deletes a shovel, whatever its state",
     .banner = "Deleting shovel <name> in vhost <vhost>", .request = "DELETE " SHOVEL},
    {"federation_status", "only-down", "[<column>...]", .summary = "Lists the federation links, with their state and last error",
     .banner = "Listing federation links ...", .request = "GET /api/federation-links", .run = run_federation_status,
     .default_columns = "id vhost type exchange upstream_exchange queue upstream_queue upstream status node uri forwarded rate error",
     .columns = "id vhost type exchange upstream_exchange queue upstream_queue upstream status node uri " FIGURES
                "error last_error last_changed=timestamp"},
    {"restart_federation_link", NULL, "<link_id>", .summary = "Closes a federation link's connection and opens it again",
     .banner = "Restarting federation link <link_id>", .request = "DELETE /api/federation-links/id/<link_id>/restart"},
    {0},
};
/* clang-format on */

const struct section link_section = {"Shovels and federation", commands};
