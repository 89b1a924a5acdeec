/* modules.h: the groups of routes. Each is listed in modules.c. */
#pragma once

#include "admin/http/route.h"

extern const struct admin_module absent_module;
extern const struct admin_module app_module;
extern const struct admin_module audit_module;
extern const struct admin_module back_ends_module;
extern const struct admin_module bindings_module;
extern const struct admin_module clients_module;
extern const struct admin_module cluster_module;
extern const struct admin_module console_module;
extern const struct admin_module definitions_module;
extern const struct admin_module exchanges_module;
extern const struct admin_module features_module;
extern const struct admin_module flows_module;
extern const struct admin_module health_module;
extern const struct admin_module diagnostics_module;
extern const struct admin_module level_module;
extern const struct admin_module links_module;
extern const struct admin_module log_module;
extern const struct admin_module login_module;
extern const struct admin_module messages_module;
extern const struct admin_module metrics_module;
extern const struct admin_module migration_module;
extern const struct admin_module node_tools_module;
extern const struct admin_module nodes_module;
extern const struct admin_module one_message_module;
extern const struct admin_module overview_module;
extern const struct admin_module placement_module;
extern const struct admin_module plugins_module;
extern const struct admin_module policies_module;
extern const struct admin_module protocol_listings_module;
extern const struct admin_module queues_module;
extern const struct admin_module replicas_module;
extern const struct admin_module salvage_module;
extern const struct admin_module sign_in_module;
extern const struct admin_module stopped_module;
extern const struct admin_module streams_module;
extern const struct admin_module users_module;
extern const struct admin_module vhosts_module;
