/* hash.h: SipHash-1-3, a keyed hash, so that clients cannot choose names that collide. */
#pragma once

#include "base/bytes.h"

struct hash_key {
    uint64_t k0, k1;
};

uint64_t hash_bytes(const struct hash_key *key, struct bytes input);
