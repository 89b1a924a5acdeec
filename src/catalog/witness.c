#include "catalog/witness.h"

#include "base/numbers.h"

void actor_set_user(struct actor *actor, struct bytes user) {
    user.len = min_u64(user.len, sizeof actor->user - 1);
    *bytes_put((uint8_t *)actor->user, user) = '\0';
}

void catalog_set_witness(struct catalog *catalog, struct catalog_witness *witness) {
    catalog->witness = witness;
}
