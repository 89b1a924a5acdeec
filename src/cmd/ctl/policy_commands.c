#include "cmd/ctl/listing.h"

static bool run_list_parameters(struct call *call) {
    static const char *const requests[] = {
        "GET /api/parameters/vhost-limits/<vhost>", "GET /api/parameters/operator_policy/<vhost>",
        "GET /api/parameters/shovel/<vhost>", "GET /api/parameters/federation-upstream/<vhost>",
        "GET /api/parameters/federation-upstream-set/<vhost>"};
    json_t *rows = json_array();
    call_set(call, "rows", rows);
    for (size_t i = 0; i < ARRAY_LEN(requests); i++) {
        if (!call_request(call, requests[i], NULL))
            return false;
        json_array_extend(rows, call_value(call, "reply"));
    }
    return listing_print(call, rows);
}

#define POLICY_COLUMNS "vhost name pattern apply-to definition:json priority"
#define POLICY_OPTIONS "vhost priority apply-to"
#define POLICY_ARGUMENTS "<name> <pattern> <definition>"
#define POLICY_BODY                                                                                \
    "{\"pattern\":<pattern>,\"definition\":<definition>,\"priority\":<priority>,"                  \
    "\"apply-to\":<apply-to>}"
#define POLICY_IN_WORDS                                                                            \
    "\"<name>\" for pattern \"<pattern>\" to \"<definition:json>\" with priority \"<priority>\" "  \
    "for vhost \"<vhost>\" ..."

/* clang-format off */
static const struct command commands[] = {
    {"list_policies", "vhost", .summary = "Lists policies", .banner = "Listing policies for vhost \"<vhost>\" ...",
     .request = "GET /api/policies/<vhost>", .columns = POLICY_COLUMNS},
    {"set_policy", POLICY_OPTIONS, POLICY_ARGUMENTS, .summary = "Applies settings to the names that match a pattern",
     .banner = "Setting policy " POLICY_IN_WORDS, .request = "PUT /api/policies/<vhost>/<name>", .body = POLICY_BODY},
    {"clear_policy", "vhost", "<name>", .summary = "Removes a policy",
     .banner = "Clearing policy \"<name>\" on vhost \"<vhost>\" ...",
     .request = "DELETE /api/policies/<vhost>/<name>", .status_if_absent = EX_UNAVAILABLE},
    {"list_operator_policies", "vhost", .summary = "Lists operator policies",
     .banner = "Listing operator policy overrides for vhost \"<vhost>\" ...",
     .request = "GET /api/operator-policies/<vhost>", .columns = POLICY_COLUMNS},
    {"set_operator_policy", POLICY_OPTIONS, POLICY_ARGUMENTS, .summary = "Sets bounds that users cannot override",
     .banner = "Setting operator policy override " POLICY_IN_WORDS,
     .request = "PUT /api/operator-policies/<vhost>/<name>", .body = POLICY_BODY},
    {"clear_operator_policy", "vhost", "<name>", .summary = "Removes an operator policy",
     .banner = "Clearing operator policy \"<name>\" on vhost \"<vhost>\" ...",
     .request = "DELETE /api/operator-policies/<vhost>/<name>", .status_if_absent = EX_UNAVAILABLE},
    {"list_parameters", "vhost", .summary = "Lists a virtual host's runtime parameters",
     .banner = "Listing runtime parameters for vhost \"<vhost>\" ...",
     .columns = "component name value:json", .run = run_list_parameters},
    {"set_parameter", "vhost", "<component> <name> <value>", .summary = "Sets one, such as a shovel or a federation-upstream",
     .banner = "Setting runtime parameter \"<name>\" for component \"<component>\" in vhost \"<vhost>\" ...",
     .request = "PUT /api/parameters/<component>/<vhost>/<name>", .body = "{\"value\":<value>}"},
    {"clear_parameter", "vhost", "<component> <name>", .summary = "Removes one",
     .banner = "Clearing runtime parameter \"<name>\" for component \"<component>\" on vhost \"<vhost>\" ...",
     .request = "DELETE /api/parameters/<component>/<vhost>/<name>", .status_if_absent = EX_UNAVAILABLE},
    {"list_global_parameters", .summary = "Lists global parameters", .banner = "Listing global runtime parameters ...",
     .request = "GET /api/global-parameters", .columns = "name value:json"},
    {"set_global_parameter", NULL, "<name> <value>", .summary = "Sets a global parameter",
     .banner = "Setting global runtime parameter \"<name>\" to \"<value:json>\" ...",
     .request = "PUT /api/global-parameters/<name>", .body = "{\"value\":<value>}"},
    {"clear_global_parameter", NULL, "<name>", .summary = "Removes a global parameter",
     .banner = "Clearing global runtime parameter \"<name>\" ...",
     .request = "DELETE /api/global-parameters/<name>", .status_if_absent = EX_UNAVAILABLE},
    {0},
};
/* clang-format on */

const struct section policy_section = {"Policies and parameters", commands};
