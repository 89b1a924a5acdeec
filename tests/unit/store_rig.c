#include "unit/store_rig.h"

#include "base/numbers.h"
#include "os/file.h"

#include <libgen.h>

void rig_init(struct rig *rig, uint64_t seed) {
    *rig = (struct rig){
        .sim = sim_new(seed),
        .options = {.directory = "/data",
                    .segment_bytes = 16 * KIB,
                    .journal_bytes = 128 * KIB,
                    .volatile_bytes = 32 * KIB,
                    .cache_bytes = 32 * KIB,
                    .reserve_bytes = 256 * KIB},
    };
    rig->host = sim_add_host(rig->sim, "a");
}

static void keep_line(void *context, struct bytes line) {
    struct rig *rig = context;
    write_bytes(&rig->lines, line);
}

bool rig_try_boot(struct rig *rig) {
    rig->os = sim_boot(rig->host);
    struct logger *logger = &os_loop(rig->os)->logger;
    logger->write = keep_line;
    logger->context = rig;
    rig->store = store_open(rig->os, &rig->options, &rig->error);
    if (rig->store == NULL)
        os_free(&rig->os);
    return rig->store != NULL;
}

void rig_boot(struct rig *rig) {
    if (!rig_try_boot(rig))
        fail_msg("%s", rig->error.text);
}

void rig_stop(struct rig *rig) {
    store_close(&rig->store);
    if (rig->os != NULL)
        os_free(&rig->os);
}

void rig_restart(struct rig *rig) {
    rig_stop(rig);
    rig_boot(rig);
}

void rig_crash(struct rig *rig, enum sim_crash kind) {
    sim_crash(rig->host, kind);
    rig_stop(rig);
}

void store_rig_free(struct rig *rig) {
    rig_stop(rig);
    sim_free(&rig->sim);
    buffer_free(&rig->lines);
}

void rig_settle(struct rig *rig) {
    sim_run_for(rig->sim, 30);
}

bool rig_logged(struct rig *rig, const char *text) {
    return rig->lines.len > 0 &&
           memmem(rig->lines.data, rig->lines.len, text, strlen(text)) != NULL;
}

enum { PATTERN_BYTES = 251 };

static void make_pattern(uint8_t *pattern, uint64_t stamp) {
    for (size_t i = 0; i < PATTERN_BYTES; i++)
        pattern[i] = (uint8_t)((stamp + i) * 0x9e3779b97f4a7c15 >> 56);
}

struct disk_entry stamped_entry(uint64_t stamp, size_t size) {
    uint8_t pattern[PATTERN_BYTES];
    make_pattern(pattern, stamp);
    struct block *block = block_new(size);
    for (size_t at = 0; at < size; at += PATTERN_BYTES)
        memcpy(block->data + at, pattern, min_u64(PATTERN_BYTES, size - at));
    struct disk_entry made = {.entry = {.head_len = 16, .body = {block, {block->data, size}}}};
    store_u64(store_u64(made.entry.head, stamp), size);
    return made;
}

uint64_t stamp_of(const struct log_entry *entry) {
    assert_int_equal(entry->head_len, 16);
    uint64_t stamp = load_u64(entry->head);
    struct disk_entry expected = stamped_entry(stamp, load_u64(entry->head + 8));
    assert_true(bytes_equal(entry->body.bytes, expected.entry.body.bytes));
    slice_release(&expected.entry.body);
    return stamp;
}

void rig_fill(struct log *log, size_t count, size_t size, enum log_durability durability) {
    for (; count > 0; count--) {
        struct log_entry entry = stamped_entry(log_last(log) + 1, size).entry;
        log_append(log, (struct bytes){entry.head, entry.head_len}, entry.body, durability);
        slice_release(&entry.body);
    }
}

struct waiter {
    struct task task;
    struct rig *rig;
    bool woken;
};

static void wake(struct task *task) {
    container_of(task, struct waiter, task)->woken = true;
}

static bool is_woken(void *context) {
    struct waiter *waiter = context;
    return waiter->woken || sim_process(waiter->rig->host) == NULL;
}

/* False if the host has crashed. A log that never wakes its machine fails the test. */
static bool await_wake(struct rig *rig, struct log *log) {
    struct waiter waiter = {.task.run = wake, .rig = rig};
    log_watch(log, &waiter.task);
    assert_true(is_woken(&waiter) || sim_run_until(rig->sim, is_woken, &waiter, 5000));
    log_watch(log, NULL);
    task_cancel(&waiter.task);
    return sim_process(rig->host) != NULL;
}

enum log_read_result rig_read(struct rig *rig, struct log *log, uint64_t index,
                              struct log_entry *entry) {
    enum log_read_result result;
    do
        result = log_read(log, index, entry);
    while (result == LOG_LOADING && await_wake(rig, log));
    return result;
}

enum log_read_result rig_snapshot(struct rig *rig, struct log *log, struct log_snapshot *snapshot) {
    enum log_read_result result;
    do
        result = log_snapshot(log, snapshot);
    while (result == LOG_LOADING && await_wake(rig, log));
    return result;
}

struct survey rig_survey(struct rig *rig, struct log *log) {
    struct survey survey = {0};
    struct log_entry entry;
    for (uint64_t index = 1;; index = entry.index + 1) {
        enum log_read_result result = rig_read(rig, log, index, &entry);
        if (result == LOG_END)
            return survey;
        assert_int_not_equal(result, LOG_LOADING);
        assert_in_range(entry.index, index, log_last(log));
        if (result == LOG_DAMAGED) {
            survey.damaged += entry.index - index + 1;
            continue;
        }
        assert_int_equal(stamp_of(&entry), entry.index);
        slice_release(&entry.body);
        survey.found++;
    }
}

static struct os *borrow_os(struct rig *rig) {
    return rig->os != NULL ? rig->os : sim_boot(rig->host);
}

static void return_os(struct rig *rig, struct os *os) {
    if (os != rig->os)
        os_free(&os);
}

static void note_file(void *context, const char *name) {
    struct file_ids *files = context;
    struct file_id id;
    assert_true(file_id_parse(name, &id));
    file_ids_add(files, id);
    size_t at = files->count - 1;
    for (; at > 0 && files->items[at - 1].number > id.number; at--)
        files->items[at] = files->items[at - 1];
    files->items[at] = id;
}

struct file_ids rig_list_files(struct rig *rig) {
    struct os *os = borrow_os(rig);
    struct file_ids files = {0};
    assert_int_equal(directory_list(os, path_of_logs("/data").text, note_file, &files), 0);
    return_os(rig, os);
    return files;
}

struct buffer rig_load_file(struct rig *rig, struct path path) {
    struct os *os = borrow_os(rig);
    struct buffer content = {0};
    assert_int_equal(file_load(os, path.text, SIZE_MAX, &content), 0);
    return_os(rig, os);
    return content;
}

void rig_replace_file(struct rig *rig, struct path path, struct bytes content) {
    struct os *os = borrow_os(rig);
    struct file *file;
    assert_int_equal(file_open(os, path.text, FILE_WRITE | FILE_CREATE | FILE_TRUNCATE, &file), 0);
    assert_int_equal(file_write(file, content, 0), 0);
    assert_int_equal(file_sync(file), 0);
    file_close(&file);
    return_os(rig, os);
}

void rig_remove_file(struct rig *rig, struct path path) {
    struct os *os = borrow_os(rig);
    assert_int_equal(file_remove(os, path.text), 0);
    assert_int_equal(directory_sync(os, dirname(path.text)), 0);
    return_os(rig, os);
}
