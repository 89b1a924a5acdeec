/* versions.h: the catalog's versions over HTTP. A listing with ?details=true gives each row's, and
 * If-Match or If-None-Match makes a change depend on it. */
#pragma once

#include "admin/http/route.h"
#include "catalog/version.h"

/* Sets the command's expected_version from the headers. False, with the reply sent, if they are
 * malformed or this node already knows that the condition does not hold. */
bool request_check_condition(struct request *req, struct catalog_command *command);

void reply_catalog_failure(struct request *req, const struct catalog_result *result);

/* These do nothing unless the request asks for details, and return their argument. `kind` holds the
 * operation that would change a row's object; the row supplies its names. */
json_t *row_with_version(const struct request *req, json_t *row, struct catalog_subject kind);
json_t *rows_with_versions(const struct request *req, json_t *rows, struct catalog_subject kind);
/* Sets "versions", with one for each of the `names` of limits. */
json_t *rows_with_limit_versions(const struct request *req, json_t *rows, enum catalog_op op,
                                 const char *const *names);
