/* filter.h: the "match" of a request to browse, move or replay. */
#pragma once

#include "admin/json.h"
#include "message/view.h"
#include "queue/question.h"

struct queue_def;

/* A position is reused after the queue is recreated, or loses its transient messages in a restart.
 * So a message's id also holds a checksum of the queue's id and of the message. */
struct chosen {
    uint64_t position;
    uint32_t checksum; /* 0 in a stream, whose ids are its offsets */
};

/* A zeroed filter matches everything. */
struct filter {
    json_t *source; /* a reference, which the texts point into */
    struct bytes routing_key, body, header, header_value, header_value_contains;
    struct bytes message_id, correlation_id, property_value;
    bool names_property; /* otherwise any may have the value */
    enum view_field property;
    bool by_id;
    uint64_t queue_id;  /* 0 for a stream */
    struct chosen *ids; /* ascending */
    size_t id_count;
};

/* Reads the member "match". Free the filter whether or not the reader has failed. */
void filter_read(struct filter *filter, struct json_reader *request, const struct queue_def *queue);
/* The same for a request that changes things, where a "match" must narrow it down. */
void filter_read_strictly(struct filter *filter, struct json_reader *request,
                          const struct queue_def *queue);
void filter_free(struct filter *filter);
bool filter_matches(const struct filter *filter, const struct browsed *found,
                    const struct message *message);

/* The first position that can match, and whether none after `position` can. */
uint64_t filter_first_position(const struct filter *filter);
bool filter_ends_at(const struct filter *filter, uint64_t position);

/* Ids and positions are strings, since JavaScript would round them; a number is read too. */
json_t *filter_id_of(const struct filter *filter, const struct browsed *found);
json_t *json_from_position(uint64_t position);
bool json_to_position(const json_t *value, uint64_t *position); /* or a message's id */
