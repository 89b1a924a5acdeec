/* listing.h: prints a JSON array as a table of a command's columns, in the formatter's form.
 *
 * `columns` is separated by spaces. Each is "title[=path][:form]", where the path into a row is the
 * title unless given, '+' in both stands for a space, and the form is one of:
 *     pid       a name, as one word
 *     json      the value's JSON, as text
 *     table     an AMQP table, which the JSON formatter shows with its types
 *     time      milliseconds since 1970, which people are shown as a date
 *     exchange  always that word
 * The parameter <column> picks among them; without it, `default_columns` does, or all are shown. */
#pragma once

#include "cmd/ctl/call.h"

bool listing_check_columns(struct call *call);
bool listing_shows_any(struct call *call, const char *columns);

/* Sends the request. A GET asks only for the members that the columns need. */
bool listing_fetch(struct call *call, const char *request);

bool listing_print(struct call *call, const json_t *rows); /* always true */

/* call_perform for a table that is read by eye, and so aligned unless another form is asked for. */
bool listing_perform_aligned(struct call *call);

/* For limits: prints those of one `owner`, a parameter, as JSON, or with --global a table of all.
 */
bool listing_print_limits(struct call *call, const char *owner);

/* Appends the titles, separated by commas. */
void listing_write_titles(struct buffer *out, const char *columns);
