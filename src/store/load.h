/* load.h: reads and checks consecutive entries of one file, on a worker. */
#pragma once

#include "store/state.h"

/* What a worker is given, and what it brings back. */
struct load {
    struct job job;
    struct store *store;
    struct file_id file;
    struct file_end end;
    uint64_t from, wanted_bytes; /* at least one entry is read */
    struct seek_table seeks;
    struct seek_point next; /* where to start, and afterwards where it stopped */
    bool indexes;           /* first list every record after `index_from` in `points` */
    struct seek_point index_from;

    struct seek_points points;
    struct cached_entry *entries;
    size_t count, capacity;
    uint64_t bytes, read_bytes;
    int failure;
    bool found_damage;
    uint64_t damaged_shared_file; /* its number, or 0 */
    struct file_id mended;        /* from its twin */
};

void load_run(struct job *job);
void load_clear(struct load *load); /* frees what it brought back */
