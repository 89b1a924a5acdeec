/* metadata.h: the properties of test messages. They are encoded once, and the values that differ
 * have a fixed width, so each message gets its own by overwriting them in its copy. */
#pragma once

#include "base/buffer.h"
#include "cmd/bench/options.h"

#define ORDERING_HEADER "key"

struct metadata {
    const struct bench_options *options;
    struct buffer encoded;
    uint64_t salt; /* keeps the ids of different runs apart */
    /* Offsets in `encoded`, or 0 for a value that is absent. */
    size_t message_id_at, timestamp_at, trace_id_at, priority_at, delay_at, key_at;
};

void metadata_init(struct metadata *metadata, const struct bench_options *options, uint64_t salt);
void metadata_free(struct metadata *metadata);

/* What one message's values are made from. */
struct variation {
    uint64_t serial; /* no other message of the run has the same */
    uint64_t unix_seconds;
    bool straggles;
};

void metadata_vary(const struct metadata *metadata, uint8_t *copy, struct variation variation);

/* Overwrites the last word of a topic key, of KEY_WORD_SIZE bytes, with one of --keys words. */
void metadata_vary_key(const struct metadata *metadata, uint8_t *word, uint64_t serial);
