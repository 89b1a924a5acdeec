/* Virtual time, chance and hosts. */
#include "sim/os/world.h"

#include "sim/os/disk.h"

struct sim *sim_new(uint64_t seed) {
    struct sim *sim = memory_zalloc(sizeof *sim);
    sim->random_state = seed;
    sim->shows_logs = getenv("SIM_LOG") != NULL;
    loop_init(&sim->agenda, (struct hash_key){0});
    return sim;
}

void sim_free(struct sim **owner) {
    struct sim *sim = *owner;
    network_free(sim);
    for (size_t i = 0; i < sim->host_count; i++) {
        disk_free(sim->hosts[i]->disk);
        free(sim->hosts[i]->name);
        free(sim->hosts[i]);
    }
    loop_free(&sim->agenda);
    free(sim);
    *owner = NULL;
}

uint64_t sim_now_us(const struct sim *sim) {
    return sim->agenda.now_ms;
}

uint64_t sim_random(struct sim *sim, uint64_t bound) { /* SplitMix64 */
    uint64_t z = sim->random_state += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return (z ^ (z >> 31)) % bound;
}

bool sim_chance(struct sim *sim, unsigned percent) {
    return sim_random(sim, 100) < percent;
}

void sim_show_logs(struct sim *sim) {
    sim->shows_logs = true;
}

struct sim_host *sim_add_host(struct sim *sim, const char *name) {
    assert(sim->host_count < SIM_MAX_HOSTS);
    struct sim_host *host = memory_alloc(sizeof *host);
    *host = (struct sim_host){
        .sim = sim,
        .name = memory_strdup(name),
        .number = sim->host_count,
        .disk = disk_new(),
        .conditions = {.job_delay_us = 400,
                       .disk_bytes = 1024 * GIB,
                       .resident_bytes = 10 * MIB,
                       .memory_limit_bytes = 4 * GIB},
    };
    for (size_t i = 0; i < SIM_MAX_HOSTS; i++)
        host->links[i].delay_us = 200;
    sim->hosts[sim->host_count++] = host;
    return host;
}

struct sim_conditions *sim_conditions(struct sim_host *host) {
    return &host->conditions;
}

struct disk *sim_save_disk(const struct sim_host *host) {
    return disk_copy(host->disk);
}

void sim_restore_disk(struct sim_host *host, struct disk *saved) {
    assert(host->process == NULL);
    disk_free(host->disk);
    host->disk = saved;
}

void sim_replace_disk(struct sim_host *host) {
    sim_restore_disk(host, disk_new());
}

void sim_copy_disk(struct sim_host *to, const struct sim_host *from) {
    sim_restore_disk(to, sim_save_disk(from));
}

/* The processes that get turns are numbered 0 to host_count; some places are empty. */
static struct os *process_at(const struct sim *sim, size_t place) {
    return place < sim->host_count ? sim->hosts[place]->process : sim->lingering;
}

static void advance_to(struct sim *sim, uint64_t time_us) {
    sim->agenda.now_ms = max_u64(sim_now_us(sim), time_us);
}

/* Does the one thing that is due next. False if nothing is, up to `end_us`. */
static bool step(struct sim *sim, uint64_t end_us) {
    int64_t wait_us = loop_timeout_ms(&sim->agenda);
    uint64_t due_us = wait_us < 0 ? UINT64_MAX : sim_now_us(sim) + (uint64_t)wait_us;
    struct os *next = NULL;
    for (size_t i = 0; i <= sim->host_count; i++) {
        struct os *os = process_at(sim, i);
        uint64_t turn_us = os != NULL ? os_next_turn_us(os) : UINT64_MAX;
        if (turn_us < due_us) {
            due_us = turn_us;
            next = os;
        }
    }
    if (due_us > end_us)
        return false;
    advance_to(sim, due_us);
    if (next != NULL)
        os_take_turn(next);
    else
        loop_run_turn(&sim->agenda);
    return true;
}

bool sim_run_until_us(struct sim *sim, bool (*is_done)(void *ctx), void *ctx, uint64_t limit_us) {
    uint64_t end_us = sim_now_us(sim) + limit_us;
    bool done = is_done(ctx);
    while (!done && step(sim, end_us))
        done = is_done(ctx);
    if (!done)
        advance_to(sim, end_us);
    for (size_t i = 0; i <= sim->host_count; i++) /* the caller may start timers */
        if (process_at(sim, i) != NULL)
            os_set_clocks(process_at(sim, i));
    return done;
}

bool sim_run_until(struct sim *sim, bool (*is_done)(void *ctx), void *ctx, uint64_t limit_ms) {
    return sim_run_until_us(sim, is_done, ctx, limit_ms * US_PER_MS);
}

static bool never(void *ctx) {
    (void)ctx;
    return false;
}

void sim_run_for(struct sim *sim, uint64_t ms) {
    sim_run_until(sim, never, NULL, ms);
}
