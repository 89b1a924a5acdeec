#include "sim/damage.h"

#include "os/file.h"
#include "sim/run.h"

#include <inttypes.h>

/* Each file that is offered has the same chance of being the one. */
struct lottery {
    struct sim *sim;
    const char *directory;
    uint64_t offered;
    char *winner;
};

static void offer(void *ctx, const char *name) {
    struct lottery *lottery = ctx;
    bool is_of_store = strstr(name, ".segment") != NULL || strstr(name, ".snapshot") != NULL ||
                       strstr(name, "journal-") != NULL || strstr(name, "manifest-") != NULL;
    if (is_of_store && sim_random(lottery->sim, ++lottery->offered) == 0) {
        free(lottery->winner);
        lottery->winner = memory_printf("%s/%s", lottery->directory, name);
    }
}

static char *draw_file(struct sim *sim, struct os *os) {
    static const char *const directories[] = {SITE_DATA_DIR, SITE_DATA_DIR "/logs"};
    struct lottery lottery = {.sim = sim};
    for (size_t i = 0; i < ARRAY_LEN(directories); i++) {
        lottery.directory = directories[i];
        directory_list(os, lottery.directory, offer, &lottery);
    }
    return lottery.winner;
}

static void harm(struct site *site, struct os *os, const char *path) {
    struct run *run = site->run;
    struct file *file;
    file_open(os, path, FILE_WRITE, &file);
    uint64_t offset = sim_random(run->sim, (uint64_t)file_size(file) + 1);
    if (sim_chance(run->sim, 60)) {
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

void damage_a_file(struct site *site) {
    struct os *os = sim_boot(site->host);
    char *path = draw_file(site->run->sim, os);
    if (path != NULL)
        harm(site, os, path);
    free(path);
    os_free(&os);
}
