#include "cmd/ctl/listing.h"

#define PUT_VHOST "PUT /api/vhosts/<vhost>"
#define METADATA_OPTIONS "description tags default-queue-type"
#define METADATA                                                                                   \
    "{\"description\":<description>,\"tags\":<tags>,\"default_queue_type\":<default-queue-type>}"
#define LIMITS "/api/parameters/vhost-limits/<vhost>/limits"

static bool run_list_vhost_limits(struct call *call) {
    call_announce(call, call_flag(call, "global") ? "Listing limits for all vhosts ..."
                                                  : "Listing limits for vhost \"<vhost>\" ...");
    return listing_print_limits(call, "vhost");
}

/* clang-format off */
static const struct command commands[] = {
    {"list_vhosts", NULL, "[<column>...]", .summary = "Lists virtual hosts", .banner = "Listing vhosts ...",
     .request = "GET /api/vhosts", .default_columns = "name",
     .columns = "name description tags default_queue_type protected_from_deletion tracing cluster_state"},
    {"add_vhost", METADATA_OPTIONS, "<vhost>", .summary = "Adds a virtual host",
     .banner = "Adding vhost \"<vhost>\" ...", .request = PUT_VHOST, .body = METADATA},
    {"delete_vhost", NULL, "<vhost>", .summary = "Deletes a virtual host and all that is in it",
     .banner = "Deleting vhost \"<vhost>\" ...", .request = "DELETE /api/vhosts/<vhost>"},
    {"update_vhost_metadata", METADATA_OPTIONS, "<vhost>", .summary = "Changes what add_vhost's options set",
     .banner = "Updating metadata of vhost \"<vhost>\" ...",
     .request = PUT_VHOST, .header = MUST_EXIST, .body = METADATA},
    {"set_vhost_tags", NULL, "<vhost> [<tag>...]", .summary = "Replaces a virtual host's tags",
     .banner = "Setting tags for virtual host \"<vhost>\" to <tag> ...",
     .request = PUT_VHOST, .header = MUST_EXIST, .body = "{\"tags\":<tag>}"},
    {"enable_vhost_deletion_protection", NULL, "<vhost>", .summary = "Makes delete_vhost refuse",
     .banner = "Protecting virtual host \"<vhost>\" from removal by updating its metadata...",
     .request = "POST /api/vhosts/<vhost>/deletion/protection"},
    {"disable_vhost_deletion_protection", NULL, "<vhost>", .summary = "Lets delete_vhost work again",
     .banner = "Removing deletion protection from virtual host \"<vhost>\" by updating its metadata...",
     .request = "DELETE /api/vhosts/<vhost>/deletion/protection"},
    {"restart_vhost", "vhost", .summary = "Succeeds if the node serves it: a virtual host never stops by itself",
     .banner = "Trying to restart vhost '<vhost>' on node '<node>' ...", .request = "POST /api/vhosts/<vhost>/start/<node>"},
    {"reconcile_vhosts", .summary = "The same for all of them",
     .banner = "Will try to initiate virtual host reconciliation on all reachable cluster nodes...",
     .request = "GET /api/health/checks/virtual-hosts"},
    {"trace_on", "vhost", .summary = "Copies every publish and delivery to amq.rabbitmq.trace",
     .banner = "Starting tracing for vhost \"<vhost>\" ...", .request = PUT_VHOST, .header = MUST_EXIST,
     .body = "{\"tracing\":true}", .done = "Trace enabled for vhost <vhost>"},
    {"trace_off", "vhost", .summary = "Stops that",
     .banner = "Stopping tracing for vhost \"<vhost>\" ...", .request = PUT_VHOST, .header = MUST_EXIST,
     .body = "{\"tracing\":false}", .done = "Trace disabled for vhost <vhost>"},
    {"list_vhost_limits", "vhost global", .summary = "Prints a virtual host's limits, or those of all",
     .request = "GET /api/vhost-limits/<vhost>", .columns = "vhost limits=value:json", .run = run_list_vhost_limits},
    {"set_vhost_limits", "vhost", "<definition>", .summary = "Replaces its max-connections and max-queues",
     .banner = "Setting vhost limits to \"<definition:json>\" for vhost \"<vhost>\" ...",
     .request = "PUT " LIMITS, .body = "{\"value\":<definition>}"},
    {"clear_vhost_limits", "vhost", .summary = "Removes its limits",
     .banner = "Clearing vhost \"<vhost>\" limits ...", .request = "DELETE " LIMITS, .gone_already = "no parameter 'limits'"},
    {0},
};
/* clang-format on */

const struct section vhost_section = {"Virtual hosts", commands};
