/* damage.h: what a bad disk does to a node's files. */
#pragma once

struct site;

/* These are for a node that is down. The first three flip a bit, cut a file short or remove it. */
void damage_a_file(struct site *site); /* any of its store's */
void damage_a_catalog_file(struct site *site);
void damage_both_manifests(struct site *site);

void rot_a_file(struct site *site); /* flips a bit of a segment or snapshot while the node runs */
