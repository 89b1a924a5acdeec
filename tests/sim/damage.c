#include "sim/damage.h"

#include "os/file.h"
#include "sim/run.h"
#include "store/format.h"

#include <inttypes.h>

enum { USUAL_FLIP_PERCENT = 60 };

/* Chooses uniformly among the files offered. */
struct lottery {
    struct sim *sim;
    const char *directory;
    bool (*is_eligible)(const char *name);
    uint64_t offered;
    char *winner;
};

static bool is_of_a_log(const char *name) {
    struct file_id id;
    return file_id_parse(name, &id);
}

static bool is_of_the_catalog(const char *name) {
    struct file_id id;
    return file_id_parse(name, &id) && id.log == STORE_TWINNED_LOG;
}

static bool is_of_the_store(const char *name) {
    return is_of_a_log(name) || strstr(name, "journal-") != NULL ||
           strstr(name, "manifest-") != NULL;
}

static void offer(void *ctx, const char *name) {
    struct lottery *lottery = ctx;
    if (lottery->is_eligible(name) && sim_random(lottery->sim, ++lottery->offered) == 0) {
        free(lottery->winner);
        lottery->winner = memory_printf("%s/%s", lottery->directory, name);
    }
}

static char *draw_file(struct sim *sim, struct os *os, bool (*is_eligible)(const char *name)) {
    static const char *const directories[] = {SITE_DATA_DIR, SITE_DATA_DIR "/logs"};
    struct lottery lottery = {.sim = sim, .is_eligible = is_eligible};
    for (size_t i = 0; i < ARRAY_LEN(directories); i++) {
        lottery.directory = directories[i];
        directory_list(os, lottery.directory, offer, &lottery);
    }
    return lottery.winner;
}

static void harm(struct site *site, struct os *os, const char *path, unsigned flip_percent) {
    struct run *run = site->run;
    struct file *file;
    struct sim_conditions *conditions = sim_conditions(site->host);
    uint64_t limit = conditions->open_files; /* the limit does not apply to faults */
    conditions->open_files = 0;
    file_open(os, path, FILE_WRITE, &file);
    conditions->open_files = limit;
    uint64_t offset = sim_random(run->sim, (uint64_t)file_size(file) + 1);
    if (sim_chance(run->sim, flip_percent)) {
        run_note(run, "a bit flips at %" PRIu64 " in %s", offset, path);
        sim_flip_bit(site->host, path, offset, sim_random(run->sim, 8));
    } else if (sim_chance(run->sim, 50)) {
        run_note(run, "%s is cut to %" PRIu64 " bytes", path, offset);
        file_truncate(file, offset);
    } else {
        run_note(run, "%s is removed", path);
        file_remove(os, path);
    }
    file_close(&file);
}

static void harm_one(struct site *site, struct os *os, bool (*is_eligible)(const char *name),
                     unsigned flip_percent) {
    char *path = draw_file(site->run->sim, os, is_eligible);
    if (path != NULL)
        harm(site, os, path, flip_percent);
    free(path);
}

void damage_a_file(struct site *site) {
    struct os *os = sim_boot(site->host);
    harm_one(site, os, is_of_the_store, USUAL_FLIP_PERCENT);
    os_free(&os);
}

void damage_a_catalog_file(struct site *site) {
    struct os *os = sim_boot(site->host);
    harm_one(site, os, is_of_the_catalog, USUAL_FLIP_PERCENT);
    os_free(&os);
}

void damage_both_manifests(struct site *site) {
    struct os *os = sim_boot(site->host);
    for (unsigned copy = 0; copy < 2; copy++)
        harm(site, os, path_of_copy(SITE_DATA_DIR, KIND_MANIFEST, copy).text, USUAL_FLIP_PERCENT);
    os_free(&os);
}

void rot_a_file(struct site *site) {
    harm_one(site, site->os, is_of_a_log, 100);
}
