/* cors.h: the other sites whose pages may use the API, by management.cors.allow_origins. */
#pragma once

#include "admin/http/route.h"

/* Adds the headers that let an allowed site's page read the reply. */
void cors_add_headers(struct request *req);

/* Adds those that answer its browser's OPTIONS request. */
void cors_add_preflight_headers(struct request *req, const char *methods);

/* Whether this request from another site may change something. */
bool cors_allows_change(const struct request *req);
