/* filter.h: the "match" of a request to browse, move or replay. */
#pragma once

#include "admin/json.h"
#include "amqp/message.h"

/* A zeroed filter matches everything. */
struct filter {
    json_t *source; /* a reference, which the texts point into */
    struct bytes routing_key, body, header, header_value;
    bool by_id;
    uint64_t *ids; /* ascending */
    size_t id_count;
};

/* Reads the member "match". Free the filter whether or not the reader has failed. */
void filter_read(struct filter *filter, struct json_reader *request);
void filter_free(struct filter *filter);
bool filter_matches(const struct filter *filter, uint64_t id, const struct message *message);

/* The first id that can match, and whether none after `id` can. */
uint64_t filter_first_id(const struct filter *filter);
bool filter_ends_at(const struct filter *filter, uint64_t id);

/* Ids and positions are strings, since JavaScript would round them; a number is read too. */
json_t *json_from_id(uint64_t id);
bool json_to_id(const json_t *value, uint64_t *id);
