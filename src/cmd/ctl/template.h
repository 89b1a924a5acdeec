/* template.h: fills each <path> in a command's strings from a JSON object, escaped for where the
 * text goes. */
#pragma once

#include "cmd/ctl/value.h"

/* For a terminal. <> is `values` itself, and <path:json> is written as JSON. */
void template_write_text(struct buffer *out, const char *template, const json_t *values);

/* A path and its query. A step or a query's pair whose value is absent is left out. False, with the
 * name in *empty, if a step would be empty, since the path would then mean something else. */
bool template_write_route(struct buffer *out, struct bytes template, const json_t *values,
                          struct bytes *empty);

/* A JSON object, less the members whose value is absent. */
void template_write_body(struct buffer *out, const char *template, const json_t *values);
