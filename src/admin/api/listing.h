/* listing.h: lists of any length, with RabbitMQ's name, use_regex, sort, sort_reverse, page,
 * page_size and columns, and Coney's name_in. A listing first collects a small key for each thing,
 * then filters and sorts the keys, and describes only the rows that are wanted, a few dozen in each
 * turn. */
#pragma once

#include "admin/http/route.h"

struct listing;

/* Listings sort by the first two and filter by `name`. The rest is the kind's own. */
struct listing_key {
    struct bytes vhost, name, data;
    uint64_t id;
    uint32_t node, number;
};

struct figure {
    bool is_known;
    uint64_t value;
};

struct cells;

/* A row takes microseconds to make, and a filter or an order needs a few members of every row. */
struct listing_shortcuts {
    const char *const *of_key; /* the members that `add` takes from the key; ended by NULL */
    /* Optional. Whether `add` can give the member from the sum of what the nodes answer. */
    bool (*is_measured)(struct bytes member, bool as_text);
    void (*add)(struct request *req, const struct listing_key *key, struct bytes member,
                struct figure figure, struct cells *cells);
    const char *procedure; /* that measures: see figures.h */
};

struct listing_kind {
    /* Adds keys and then, at once or in a later turn, calls listing_collected. */
    void (*collect)(struct request *req, struct listing *listing, void *ctx);

    /* Optional. What this node knows of a thing, or NULL if it has gone. */
    json_t *(*describe)(struct request *req, const struct listing_key *key, void *ctx);

    /* Optional. A procedure with which every node describes the objects: see listing_answer. The
     * answers are added up and merged into the row, or are the row if there is no `describe`. Only
     * the first answer with a "state" counts, since a deposed leader may answer too. */
    const char *procedure;

    const struct listing_shortcuts *shortcuts; /* optional */
};

void listing_reply(struct request *req, const struct listing_kind *kind, void *ctx);

/* Gives `done` all of the rows, whatever the query says, as a borrowed array. */
void listing_fetch(struct request *req, const struct listing_kind *kind, void *ctx,
                   void (*done)(struct request *req, void *ctx, json_t *rows));

/* Replies with the one row of `key`, or with 404. It does not call `collect`. If `finish` is not
 * NULL, that gets the row instead, with its reference. */
void listing_reply_one(struct request *req, const struct listing_kind *kind, struct listing_key key,
                       void (*finish)(struct request *req, json_t *row));

void listing_add(struct listing *listing, struct listing_key key); /* copies its bytes */
void listing_collected(struct listing *listing);

/* For a kind's procedure, whose `args` hold the keys: the result that has one row for each key, or
 * null where `describe` gave NULL. Keys that go to procedures must hold only UTF-8. */
struct history;
json_t *listing_answer(struct admin *admin, json_t *args,
                       json_t *(*describe)(struct admin *admin, const struct listing_key *key,
                                           struct history history));
json_t *listing_key_json(const struct listing_key *key);
struct listing_key listing_key_read(const json_t *json); /* borrows from it */
