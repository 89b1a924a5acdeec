#include "store/seek.h"

enum { SEEKS_BEFORE_INDEXING = 4, INDEX_BYTES_PER_CACHE_BYTE = 4 };

void seek_table_note(struct seek_table *table, struct seek_point point) {
    table->points[min_u64(point.offset / table->stride, SEEK_POINTS - 1)] = point;
}

void seek_points_add(struct seek_points *points, struct seek_point point) {
    points->items =
        array_reserve(points->items, &points->capacity, points->count + 1, sizeof point);
    points->items[points->count++] = point;
}

void seek_points_free(struct seek_points *points) {
    free(points->items);
    *points = (struct seek_points){0};
}

struct seek_point seek_find(const struct segment *segment, uint64_t index) {
    const struct seek_points *all = &segment->index.points;
    size_t low = 0, high = all->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (all->items[middle].index <= index)
            low = middle + 1;
        else
            high = middle;
    }
    struct seek_point best = low > 0 ? all->items[low - 1] : (struct seek_point){0};
    for (size_t i = 0; i <= SEEK_POINTS; i++) {
        struct seek_point point = i < SEEK_POINTS ? segment->seeks.points[i] : segment->resume;
        if (point.index <= index && point.offset > best.offset)
            best = point;
    }
    return best;
}

bool seek_wants_index(struct segment *segment) {
    if (++segment->index.seeks < SEEKS_BEFORE_INDEXING)
        return false;
    segment->index.seeks = 0;
    return true;
}

struct seek_point seek_index_end(const struct segment *segment) {
    const struct seek_points *all = &segment->index.points;
    return all->count > 0 ? all->items[all->count - 1] : (struct seek_point){0};
}

void seek_extend_index(struct segment *segment, const struct seek_points *more) {
    struct store *store = segment->log->store;
    for (size_t i = 0; i < more->count; i++) {
        if (more->items[i].offset > seek_index_end(segment).offset) {
            seek_points_add(&segment->index.points, more->items[i]);
            store->index_bytes += sizeof(struct seek_point);
        }
    }
    list_remove(&segment->index.in_store);
    list_push_back(&store->indexed_segments, &segment->index.in_store);
    while (store->index_bytes > INDEX_BYTES_PER_CACHE_BYTE * store->options.cache_bytes)
        seek_drop_index(
            container_of(list_first(&store->indexed_segments), struct segment, index.in_store));
}

void seek_drop_index(struct segment *segment) {
    segment->log->store->index_bytes -= segment->index.points.count * sizeof(struct seek_point);
    seek_points_free(&segment->index.points);
    list_remove(&segment->index.in_store);
}
