#include "unit/replica_damage.h"

#include "os/file.h"
#include "store/scanner.h"

static const char directory[] = "/data0";

struct visit {
    struct replica *node;
    struct os *os;
    uint64_t log_id, index;
    bool (*harm)(const struct visit *visit, struct file_id id);
    bool has_harmed;
};

static struct os *borrow_os(struct replica *node) {
    return node->os != NULL ? node->os : sim_boot(node->host);
}

static void return_os(struct replica *node, struct os *os) {
    if (os != node->os)
        os_free(&os);
}

static void visit_file(void *ctx, const char *name) {
    struct visit *visit = ctx;
    struct file_id id;
    assert_true(file_id_parse(name, &id));
    if (id.log == visit->log_id)
        visit->has_harmed |= visit->harm(visit, id);
}

static bool harm_files(struct visit visit) {
    visit.os = borrow_os(visit.node);
    assert_int_equal(directory_list(visit.os, path_of_logs(directory).text, visit_file, &visit), 0);
    return_os(visit.node, visit.os);
    return visit.has_harmed;
}

/* Any bit of the record, its header included. */
static bool flip_record(const struct visit *visit, struct file_id id) {
    struct sim *sim = visit->node->rig->sim;
    struct scanner scanner;
    struct scanned_record found;
    bool is_there = false;
    scanner_open(&scanner, visit->os, directory, id, 0, UINT64_MAX);
    while (!is_there && scanner_next(&scanner, &found))
        is_there = found.record.entry.entry.index == visit->index;
    scanner_close(&scanner);
    return is_there && sim_flip_bit(visit->node->host, path_of_file(directory, id).text,
                                    found.offset + sim_random(sim, scanner.offset - found.offset),
                                    sim_random(sim, 8));
}

static bool flip_in_segment(const struct visit *visit, struct file_id id) {
    return id.kind == KIND_SEGMENT && flip_record(visit, id);
}

static bool flip_in_snapshot(const struct visit *visit, struct file_id id) {
    return id.kind == KIND_SNAPSHOT && flip_record(visit, id);
}

static bool remove_file(const struct visit *visit, struct file_id id) {
    return file_remove(visit->os, path_of_file(directory, id).text) == 0;
}

bool flip_entry(struct replica *node, uint64_t index) {
    return harm_files((struct visit){node, .log_id = RIG_LOG_ID, index, flip_in_segment});
}

bool flip_snapshot(struct replica *node) {
    return harm_files(
        (struct visit){node, .log_id = RIG_LOG_ID, SNAPSHOT_RECORD_INDEX, flip_in_snapshot});
}

void lose_file(struct replica *node, const char *name) {
    struct os *os = borrow_os(node);
    (void)file_remove(os, path_in(directory, name).text);
    return_os(node, os);
}

void lose_files_of_log(struct replica *node, uint64_t log_id) {
    assert_true(harm_files((struct visit){node, .log_id = log_id, .harm = remove_file}));
}

void lose_log_files(struct replica *node) {
    replica_stop(node);
    lose_files_of_log(node, STORE_TWINNED_LOG);
    lose_files_of_log(node, RIG_LOG_ID);
}

void lose_ledger(struct replica *node) {
    static const char *const names[] = {"journal-0", "journal-1", "manifest-0", "manifest-1"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        lose_file(node, names[i]);
}
