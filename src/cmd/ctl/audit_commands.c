/* The command that prints the audit trail. */
#include "cmd/ctl/listing.h"

static bool run_audit(struct call *call) {
    if (json_object_get(call->given, "vhost") == NULL)
        call_set(call, "vhost", NULL);
    return listing_perform_aligned(call);
}

/* clang-format off */
static const struct command commands[] = {
    {"audit", "vhost name user action since until limit", "[<column>...]",
     .summary = "Prints who did what, newest first; in every virtual host unless one is given",
     .request = "GET /api/audit?vhost=<vhost>&name=<name>&user=<user>&action=<action>&since=<since>&until=<until>&limit=<limit>",
     .columns = "time:time user action vhost name address protocol reason node details",
     .default_columns = "time user action vhost name address protocol reason", .run = run_audit},
    {0},
};
/* clang-format on */

const struct section audit_section = {"The audit trail", commands};
