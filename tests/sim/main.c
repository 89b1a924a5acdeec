/* coney-sim: plays seeds, each in a process of its own. docs/internals/testing.md describes it. */
#include "base/numbers.h"
#include "sim/run.h"

#include <getopt.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
    "usage: coney-sim --seeds COUNT [--from SEED] [--jobs COUNT] [--max-failures COUNT]\n"
    "       coney-sim --seed SEED      play one seed, with a trace and the nodes' logs\n";

enum { MAX_JOBS = 256, REPLAY_EVERY = 25, SEED_CPU_S = 120 };

struct options {
    uint64_t seed, seeds, from, jobs, max_failures;
};

/* Shared with the process that plays the seed. */
struct slot {
    pid_t pid;
    uint64_t seed;
    struct run_result result;
};

struct totals {
    uint64_t passed, failed;
    struct run_result sum;
};

/* The second time, fresh memory holds other bytes and lies elsewhere, which must change nothing. */
static void check_replay(uint64_t seed, struct run_result first) {
    mallopt(M_PERTURB, 0xa5);
    if (run_seed(seed, false).fingerprint == first.fingerprint)
        return;
    printf("seed %" PRIu64 " failed: it does not replay exactly\n", seed);
    _exit(EXIT_FAILURE);
}

static void launch(struct slot *slot, uint64_t seed) {
    slot->seed = seed;
    pid_t pid = fork();
    if (pid < 0) {
        perror("coney-sim: fork");
        exit(EXIT_FAILURE);
    }
    if (pid > 0) {
        slot->pid = pid;
        return;
    }
    setrlimit(RLIMIT_CPU, &(struct rlimit){SEED_CPU_S, SEED_CPU_S + 1});
    slot->result = run_seed(seed, false);
    if (seed % REPLAY_EVERY == 0)
        check_replay(seed, slot->result);
    _exit(EXIT_SUCCESS);
}

/* Waits for a seed to end, and returns its slot. */
static struct slot *collect(struct slot *slots, struct totals *totals) {
    int status;
    pid_t pid = wait(&status);
    struct slot *slot = slots;
    while (slot->pid != pid)
        slot++;
    slot->pid = 0;
    if (WIFSIGNALED(status))
        printf("seed %" PRIu64 " failed: %s\n", slot->seed, strsignal(WTERMSIG(status)));
    if (status != 0) {
        printf("    replay it with: coney-sim --seed %" PRIu64 "\n", slot->seed);
        totals->failed++;
        return slot;
    }
    totals->passed++;
    totals->sum.messages += slot->result.messages;
    totals->sum.faults += slot->result.faults;
    totals->sum.virtual_ms += slot->result.virtual_ms;
    return slot;
}

static int play_batch(const struct options *options) {
    struct slot *slots = mmap(NULL, MAX_JOBS * sizeof *slots, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert(slots != MAP_FAILED);
    struct totals totals = {0};
    uint64_t started = 0;
    for (; started < options->seeds; started++) {
        struct slot *slot = started < options->jobs ? &slots[started] : collect(slots, &totals);
        if (totals.failed >= options->max_failures)
            break;
        launch(slot, options->from + started);
    }
    while (totals.passed + totals.failed < started)
        collect(slots, &totals);
    printf("%" PRIu64 " confirmed messages and %" PRIu64 " faults in %" PRIu64
           " s of virtual time\n%" PRIu64 " seeds passed, %" PRIu64 " failed\n",
           totals.sum.messages, totals.sum.faults, totals.sum.virtual_ms / 1000, totals.passed,
           totals.failed);
    return totals.failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static _Noreturn void play_one(uint64_t seed) {
    struct run_result result = run_seed(seed, true);
    printf("seed %" PRIu64 " passed: %" PRIu64 " confirmed messages, %" PRIu64
           " faults, fingerprint %016" PRIx64 "\n",
           seed, result.messages, result.faults, result.fingerprint);
    _exit(EXIT_SUCCESS); /* a run frees nothing, so there is no point in a search for leaks */
}

static bool parse(int argc, char **argv, struct options *options) {
    static const struct option names[] = {
        {.name = "seed", .has_arg = required_argument},
        {.name = "seeds", .has_arg = required_argument},
        {.name = "from", .has_arg = required_argument},
        {.name = "jobs", .has_arg = required_argument},
        {.name = "max-failures", .has_arg = required_argument},
        {0},
    };
    uint64_t *values[] = {&options->seed, &options->seeds, &options->from, &options->jobs,
                          &options->max_failures};
    for (int found, which; (found = getopt_long(argc, argv, "", names, &which)) != -1;)
        if (found != 0 || !bytes_to_u64(bytes_of(optarg), values[which]) || *values[which] == 0)
            return false;
    options->jobs = min_u64(options->jobs, MAX_JOBS);
    return optind == argc && (options->seed == 0) != (options->seeds == 0);
}

int main(int argc, char **argv) {
    struct options options = {
        .from = 1, .jobs = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN), .max_failures = 10};
    if (!parse(argc, argv, &options)) {
        (void)fputs(usage, stderr);
        return 2;
    }
    setlinebuf(stdout);
    if (options.seed != 0)
        play_one(options.seed);
    return play_batch(&options);
}
