#include "store/load.h"

#include "store/scanner.h"
#include "store/seek.h"

/* A body of this size is stepped over: reading it would cost more than another call. */
enum { SKIPPED_BODY_BYTES = 512 };

static void add_entry(struct load *load, struct cached_entry entry) {
    load->entries = array_reserve(load->entries, &load->capacity, load->count + 1, sizeof entry);
    load->entries[load->count++] = entry;
    load->bytes += entry_cost(&entry);
}

static void add_damage(struct load *load, uint64_t last) {
    load->found_damage = true;
    if (last >= load->from && last >= load->next.index)
        add_entry(load, (struct cached_entry){.value.entry.index = last, .state = ENTRY_DAMAGED});
}

static void add_bad_body(struct load *load, const struct scanned_record *found) {
    bool found_damage = load->found_damage;
    add_damage(load, found->record.entry.entry.index);
    if (found->shared_file != 0) { /* this file is not to blame */
        load->found_damage = found_damage;
        load->damaged_shared_file = found->shared_file;
    }
}

static void step_over(struct scanner *scanner, const struct record *record) {
    uint64_t farther = min_u64(2 * scanner->reach_bytes + RECORD_HEADER_MAX, SCANNER_WINDOW_BYTES);
    scanner->reach_bytes = record->body_bytes >= SKIPPED_BODY_BYTES ? 0 : farther;
}

/* Also moves the start of the load as close to its first entry as it can. */
static void list_records(struct load *load, struct scanner *scanner) {
    scanner->offset = max_u64(load->index_from.offset, FILE_HEADER_BYTES);
    for (struct scanned_record found; scanner_next(scanner, &found);) {
        struct seek_point point = {found.record.entry.entry.index + 1, scanner->offset};
        if (point.index <= load->index_from.index || point.index > load->end.last + 1)
            break;
        seek_points_add(&load->points, load->index_from = point);
        if (point.index <= load->from && point.offset > load->next.offset)
            load->next = point;
        step_over(scanner, &found.record);
    }
    scanner->offset = max_u64(load->next.offset, FILE_HEADER_BYTES);
    scanner->reach_bytes = 0;
}

/* False once the file has no more. */
static bool load_record(struct load *load, struct scanner *scanner) {
    struct scanned_record found;
    uint64_t index = scanner_next(scanner, &found) ? found.record.entry.entry.index : 0;
    if (index == 0 || found.follows_damage)
        add_damage(load, min_u64(index - 1, load->end.last));
    if (index == 0 || index > load->end.last || index < load->next.index) {
        load->next = (struct seek_point){load->end.last + 1, load->end.bytes};
        return false;
    }
    if (index >= load->from) {
        if (scanner_read_body(scanner, &found))
            add_entry(load, (struct cached_entry){found.record.entry, .state = ENTRY_CLEAN});
        else
            add_bad_body(load, &found);
        scanner->reach_bytes = subtract_saturating(load->wanted_bytes, load->bytes);
    } else {
        step_over(scanner, &found.record);
    }
    load->next = (struct seek_point){index + 1, scanner->offset};
    seek_table_note(&load->seeks, load->next);
    return index < load->end.last;
}

static void load_records(struct load *load) {
    struct scanner scanner;
    scanner_open(&scanner, load->store->os, load->store->options.directory, load->file,
                 load->next.offset, load->end.bytes);
    scanner.reach_bytes = 0;
    if (load->indexes)
        list_records(load, &scanner);
    for (bool more = true; more && load->bytes < load->wanted_bytes;)
        more = load_record(load, &scanner);
    load->failure = scanner.failure;
    load->read_bytes = scanner.read_bytes;
    scanner_close(&scanner);
}

void load_run(struct job *job) {
    struct load *load = container_of(job, struct load, job);
    load_records(load);
    if (!file_has_twin(load->file) || (load->failure == 0 && !load->found_damage))
        return;
    struct verdict verdict =
        file_verify(load->store->os, load->store->options.directory, load->file, load->end);
    if (verdict.failure == 0)
        load->mended = verdict.mended;
}

void load_clear(struct load *load) {
    for (; load->count > 0; load->count--)
        slice_release(&load->entries[load->count - 1].value.entry.body);
    free(load->entries);
    load->entries = NULL;
    load->capacity = load->bytes = 0;
    seek_points_free(&load->points);
}
