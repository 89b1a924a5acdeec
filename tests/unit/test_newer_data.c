/* What a newer release may have stored is refused by name, and left as it is. */
#include "unit/store_rig.h"

#include "catalog/catalog.h"
#include "node/node.h"
#include "queue/core/entry.h"
#include "store/store.h"
#include "unit/node_rig.h"

enum { RUN_MS = 10000 };

/* The files of the logs other than the catalog's, which every start adds to. */
static struct buffer stored_files(struct rig *rig) {
    struct buffer all = {0};
    struct file_ids files = rig_list_files(rig);
    for (size_t i = 0; i < files.count; i++) {
        if (files.items[i].log == STORE_TWINNED_LOG)
            continue;
        struct buffer file = rig_load_file(rig, path_of_file("/data", files.items[i]));
        write_bytes(&all, buffer_bytes(&file));
        buffer_free(&file);
    }
    file_ids_free(&files);
    return all;
}

static void assert_files_are(struct rig *rig, struct buffer *before) {
    struct buffer after = stored_files(rig);
    assert_true(before->len > 0 && bytes_equal(buffer_bytes(before), buffer_bytes(&after)));
    buffer_free(before);
    buffer_free(&after);
}

static void an_unknown_mark_is_refused_wherever_it_is_found(void **state) {
    (void)state;
    enum { IN_MANIFEST, IN_JOURNAL, IN_SEGMENT, PLACES };
    static const char *const named[] = {"/data/manifest-", "/data/journal-", "/data/logs"};
    for (int place = 0; place < PLACES; place++) {
        struct rig rig;
        rig_init(&rig, 1);
        rig_boot(&rig);
        struct disk_entry entry = stamped_entry(1, 20);
        entry.entry.index = entry.term = 1;
        entry.type = DISK_ENTRY_TYPES;
        disk_log_append(disk_log_open(rig.store, 1), &entry, LOG_SYNC);
        slice_release(&entry.entry.body);
        rig_settle(&rig);
        if (place == IN_JOURNAL)
            rig_crash(&rig, SIM_KILL);
        else
            rig_stop(&rig);
        for (unsigned copy = 0; copy < 2 && place == IN_SEGMENT; copy++) {
            rig_remove_file(&rig, path_of_copy("/data", KIND_MANIFEST, copy));
            rig_remove_file(&rig, path_of_copy("/data", KIND_JOURNAL, copy));
        }
        struct buffer before = stored_files(&rig);
        for (int starts = 0; starts < 2; starts++) {
            assert_false(rig_try_boot(&rig));
            assert_non_null(strstr(rig.error.text, named[place]));
            assert_non_null(strstr(rig.error.text, NEWER_RELEASE_ADVICE));
        }
        assert_true(place == IN_SEGMENT || !rig_logged(&rig, "damaged"));
        assert_files_are(&rig, &before);
        store_rig_free(&rig);
    }
}

static void collect_line(void *lines, struct bytes line) {
    write_bytes(lines, line);
}

static void ignore_event(void *context, enum node_event event) {
    (void)context;
    (void)event;
}

/* Runs a whole node on the rig's host for a while. */
static struct node *run_node(struct rig *rig, const struct config *config, struct os **os) {
    struct error err;
    *os = sim_boot(rig->host);
    os_loop(*os)->logger.write = collect_line;
    os_loop(*os)->logger.context = &rig->lines;
    struct node *node = node_start(*os,
                                   &(struct node_options){.config = config,
                                                          .name = "coney@host",
                                                          .data_dir = "/data",
                                                          .without_http = true,
                                                          .notify = ignore_event},
                                   &err);
    assert_non_null(node);
    sim_run_for(rig->sim, RUN_MS);
    return node;
}

/* Returns the id of its log. */
static uint64_t declare_queue(struct rig *rig, const struct config *config) {
    struct os *os;
    struct node *node = run_node(rig, config, &os);
    struct catalog *catalog = node_parts(node)->catalog;
    catalog_submit(catalog,
                   &(struct catalog_command){
                       CATALOG_ADD_QUEUE, .vhost = BYTES("/"),
                       .add_queue = {.name = BYTES("orders"),
                                     .durable = true,
                                     .placement.members = {.count = 1, .nodes = {catalog->self}}}},
                   NULL, NULL);
    sim_run_for(rig->sim, RUN_MS);
    uint64_t log_id =
        vhost_find_queue(catalog_find_vhost(catalog, BYTES("/")), BYTES("orders"))->log_id;
    node_stop(node);
    sim_run_for(rig->sim, RUN_MS);
    node_free(&node);
    os_free(&os);
    return log_id;
}

static void a_queue_stops_the_node_at_what_it_does_not_know(void **state) {
    (void)state;
    uint8_t room[LOG_HEAD_MAX];
    const struct {
        const char *named;
        struct bytes head, body, snapshot;
    } cases[] = {
        {"an entry of an unknown kind", .head = BYTES("\x70"), .body = BYTES("x")},
        {"a batch with unknown flags", .body = BYTES("x"),
         .head = batch_encode(&(struct batch){.flags = BATCH_DURABLE | 0x80, .count = 1}, room)},
        {"an unknown change", .head = BYTES("\2"), .body = BYTES("\x70")},
        {"a snapshot of an unknown version", BYTES("\4"), BYTES("\0\0\0\0\0\0\0\0"), BYTES("\x70")},
    };
    struct config *config = node_rig_configure("disk_free_limit.absolute = 64KB");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct rig rig;
        rig_init(&rig, 1);
        uint64_t log_id = declare_queue(&rig, config);
        rig_boot(&rig);
        struct log *log = store_open_log(rig.store, log_id, LOG_DURABLE);
        struct slice body = slice_copy(cases[i].body), snapshot = slice_copy(cases[i].snapshot);
        uint64_t index = log_append(log, cases[i].head, body, LOG_SYNC);
        if (cases[i].snapshot.len > 0)
            log_save_snapshot(log, (struct log_snapshot){index, snapshot}, NULL, 0);
        slice_release(&body);
        slice_release(&snapshot);
        rig_settle(&rig);
        rig_stop(&rig);

        struct buffer before = stored_files(&rig);
        struct os *os;
        struct node *node = run_node(&rig, config, &os);
        assert_true(sim_has_halted(rig.host));
        sim_abandon(&os, node);
        assert_true(rig_logged(&rig, cases[i].named));
        assert_true(rig_logged(&rig, "queue 'orders' in vhost '/' " NEWER_RELEASE_ADVICE));
        assert_false(rig_logged(&rig, "damaged"));
        assert_files_are(&rig, &before);
        store_rig_free(&rig);
    }
    config_free(&config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unknown_mark_is_refused_wherever_it_is_found),
        cmocka_unit_test(a_queue_stops_the_node_at_what_it_does_not_know),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
