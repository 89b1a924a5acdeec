/* damage.h: harm to data that had been synced, which only a node's peers can make good. */
#pragma once

struct site;

/* Flips a bit in one of the store's files, cuts one short or removes one. The node is down. */
void damage_a_file(struct site *site);
