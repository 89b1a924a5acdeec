/* Harms a data directory as the input says, then opens it, reads all of it and goes on using it.
 * Whatever the harm, the store must neither crash nor hang, nor show an entry with wrong bytes. */
#include "base/cursor.h"
#include "base/numbers.h"
#include "os/file.h"
#include "sim/os/sim.h"
#include "store/journal.h"

enum { LOGS = 2, ROUNDS = 6, MOST_HARMS = 8, MOST_READS = 200, BODY_BYTES = 100 };

enum harm { OVERWRITE, CUT, REMOVE, FORGE_COMMIT, FORGE_RECORD, HARM_COUNT };

static const struct store_options options = {
    .directory = "/data",
    .segment_bytes = 400,
    .journal_bytes = 20 * KIB,
    .cache_bytes = 2 * KIB,
    .reserve_bytes = 4 * KIB,
};

static void append(struct disk_log *log) {
    uint8_t body[BODY_BYTES];
    uint64_t index = disk_log_last(log) + 1;
    memset(body, (uint8_t)index, sizeof body);
    struct disk_entry entry = {
        .entry = {.index = index, .body = slice_copy((struct bytes){body, sizeof body})},
        .term = index / 4,
        .type = index == 1,
    };
    disk_log_append(log, &entry, LOG_SYNC);
    slice_release(&entry.entry.body);
}

/* The host is kept for good, and each input gets a copy of its disk. */
static struct sim_host *populated_host(void) {
    static struct sim_host *host; /* NOLINT(*-global-variables) */
    if (host != NULL)
        return host;
    struct sim *sim = sim_new(1);
    host = sim_add_host(sim, "a");
    struct error err;
    struct os *os = sim_boot(host);
    struct store *store = store_open(os, &options, &err);
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        for (uint64_t id = 0; id < LOGS; id++) {
            struct disk_log *log = disk_log_open(store, id);
            append(log);
            /* The first log has its state in a file, and the second in its label. */
            if (round == 3)
                disk_log_save_snapshot(
                    log, (struct disk_label){3, 0, id == 0 ? BYTES("") : BYTES("state")},
                    BYTES("state"), &(struct log_range){1, 2}, 1);
        }
        sim_run_for(sim, 5);
    }
    sim_crash(host, SIM_KILL);
    store_close(&store);
    os_free(&os);
    return host;
}

static void note_file(void *files, const char *name) {
    struct file_id id;
    if (file_id_parse(name, &id))
        file_ids_add(files, id);
}

static bool skip_ledger(void *context, struct bytes ledger) {
    (void)context, (void)ledger;
    return true;
}

static void skip_extent(void *context, struct journal_extent extent, struct bytes bytes) {
    (void)context, (void)extent, (void)bytes;
}

static void skip_damage(void *context, unsigned copy, bool commits_lost) {
    (void)context, (void)copy, (void)commits_lost;
}

/* A fuzzer cannot guess a checksum, so this gives any ledger records a valid one. */
static void forge_commit(struct os *os, struct bytes ledger) {
    struct buffer manifest = {0};
    (void)file_load(os, "/data/manifest-0", SIZE_MAX, &manifest);
    struct cursor c = cursor_over(buffer_bytes(&manifest));
    struct journal journal = {.os = os, .directory = options.directory};
    read_bytes(&c, FILE_HEADER_BYTES);
    journal.next.salt = read_u64(&c);
    journal.next.sequence = read_u64(&c);
    journal.next.copy = read_u8(&c) & 1;
    journal.next.offset = read_u64(&c);
    buffer_free(&manifest);

    bool sync_failed;
    struct journal_visitor visitor = {skip_ledger, skip_extent, skip_damage, NULL};
    if (journal_open(&journal) == 0 && journal_read(&journal, &visitor) == 0 &&
        journal.next.offset < journal.sizes[journal.next.copy])
        (void)journal_write(&journal, &(struct journal_commit){.ledger = ledger}, &sync_failed);
    journal_close(&journal);
}

static void forge_record(struct file *file, struct record_place place, struct bytes bytes) {
    uint8_t record[UINT8_MAX + RECORD_FIXED_BYTES + UINT8_MAX] = {0};
    bytes_put(record, bytes);
    record_seal(record, (struct bytes){0}, place);
    (void)file_write(file, (struct bytes){record, bytes.len}, place.offset);
}

/* Returns whether it made something with a valid checksum. */
static bool do_harm(struct os *os, const struct file_ids *files, struct cursor *input) {
    enum harm harm = read_u8(input) % HARM_COUNT;
    size_t target = read_u8(input) % (files->count + 4);
    uint64_t offset = read_u16(input);
    size_t len = read_u8(input);
    struct bytes bytes = read_bytes(input, min_u64(len, input->rest.len));
    struct file_id id = files->items[target % files->count];
    struct path path = target < files->count
                           ? path_of_file(options.directory, id)
                           : path_of_copy(options.directory,
                                          KIND_JOURNAL + (target - files->count) / 2, target % 2);
    struct file *file;
    if (file_open(os, path.text, FILE_WRITE, &file) != 0)
        return false;
    offset %= file_size(file) + 1;
    if (harm == OVERWRITE)
        (void)file_write(file, bytes, offset);
    else if (harm == CUT)
        (void)file_truncate(file, offset);
    else if (harm == REMOVE)
        (void)file_remove(os, path.text);
    else if (harm == FORGE_COMMIT)
        forge_commit(os, bytes);
    else
        forge_record(file, (struct record_place){id.number, offset}, bytes);
    file_close(&file);
    return harm >= FORGE_COMMIT;
}

static void read_all(struct sim *sim, struct disk_log *log, bool forged) {
    struct log_snapshot snapshot;
    for (int waits = 0; disk_log_snapshot(log, &snapshot) == LOG_LOADING; waits++) {
        assert(waits < 10);
        sim_run_for(sim, 3);
    }
    assert(forged || snapshot.state.block == NULL || bytes_is(snapshot.state.bytes, "state"));
    slice_release(&snapshot.state);

    struct disk_entry found = {0};
    for (uint64_t reads = 0, index = 1;; reads++) {
        assert(reads < MOST_READS);
        enum log_read_result result = disk_log_read(log, index, &found);
        if (result == LOG_END)
            return;
        if (result == LOG_LOADING) {
            sim_run_for(sim, 3);
            continue;
        }
        assert(found.entry.index >= index);
        for (size_t i = 0; result == LOG_FOUND && !forged && i < BODY_BYTES; i++)
            assert(found.entry.body.bytes.data[i] == (uint8_t)found.entry.index);
        slice_release(&found.entry.body);
        index = found.entry.index + 1;
    }
}

static void use(struct sim *sim, struct store *store, bool forged) {
    size_t count;
    uint64_t *ids = store_list_logs(store, &count);
    for (size_t i = 0; i < count; i++) {
        struct disk_log *log = disk_log_open(store, ids[i]);
        read_all(sim, log, forged);
        append(log);
        disk_log_save_snapshot(log, (struct disk_label){.index = disk_log_last(log)},
                               BYTES("state"), NULL, 0);
        sim_run_for(sim, 10);
        assert(disk_log_stored(log) == disk_log_last(log));
    }
    free(ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct sim *sim = sim_new(1);
    struct sim_host *host = sim_add_host(sim, "a");
    sim_copy_disk(host, populated_host());

    struct os *os = sim_boot(host);
    struct file_ids files = {0};
    (void)directory_list(os, path_of_logs(options.directory).text, note_file, &files);
    struct cursor input = cursor_over((struct bytes){data, size});
    bool forged = false;
    for (int i = 0; i < MOST_HARMS && cursor_has_more(&input); i++)
        forged |= do_harm(os, &files, &input);
    file_ids_free(&files);

    struct error err;
    struct store *store = store_open(os, &options, &err);
    if (store != NULL)
        use(sim, store, forged);
    store_close(&store);
    os_free(&os);
    sim_free(&sim);
    return 0;
}
