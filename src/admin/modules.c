#include "admin/modules.h"

#include "admin/state.h"

// clang-format off
const struct admin_module *const admin_modules[] = {
    &absent_module,
    &app_module,
    &back_ends_module,
    &bindings_module,
    &clients_module,
    &cluster_module,
    &console_module,
    &definitions_module,
    &exchanges_module,
    &features_module,
    &flows_module,
    &health_module,
    &diagnostics_module,
    &level_module,
    &links_module,
    &log_module,
    &login_module,
    &messages_module,
    &metrics_module,
    &node_tools_module,
    &nodes_module,
    &one_message_module,
    &overview_module,
    &placement_module,
    &plugins_module,
    &policies_module,
    &protocol_listings_module,
    &queues_module,
    &replicas_module,
    &salvage_module,
    &sign_in_module,
    &stopped_module,
    &streams_module,
    &users_module,
    &vhosts_module,
    NULL,
};
// clang-format on
