/* Shares out the limit on descriptors, so that no kind of use can take what another needs. Clients
 * of every port share one budget. Beyond it there is room for peers, and beyond that for the
 * operator's socket. */
#include "base/numbers.h"
#include "os/file.h"
#include "os/linux/machine.h"
#include "os/process.h"

#include <fcntl.h>
#include <sys/resource.h>

enum {
    FEWEST_FILES = 24,
    MOST_FILES = 272,
    FIXED_DESCRIPTORS = 28, /* the standard streams, the loop's own, listeners and locks */
    FEWEST_ESSENTIAL_SOCKETS = 9,
    MOST_ESSENTIAL_SOCKETS = 84,
};

static uint64_t raise_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? limit.rlim_max : limit.rlim_cur;
}

void descriptors_claim(struct os *os) {
    uint64_t limit = os->descriptor_limit = raise_limit();
    os->file_limit = min_u64(max_u64(limit / 8 + 16, FEWEST_FILES), MOST_FILES);
    uint64_t taken = os->file_limit + FIXED_DESCRIPTORS;
    uint64_t kept = min_u64(taken + MOST_ESSENTIAL_SOCKETS, limit / 4 * 3);
    os->socket_limit = limit - kept;
    os->essential_sockets = max_u64(subtract_saturating(kept, taken), FEWEST_ESSENTIAL_SOCKETS);
    os->spare_fd = open("/", O_PATH | O_CLOEXEC);
}

bool descriptors_admit(const struct os *os, enum socket_rank rank) {
    uint64_t extra = rank == RANK_OPERATOR ? os->essential_sockets
                     : rank == RANK_PEER   ? os->essential_sockets / 2
                                           : 0;
    return os->socket_count < os->socket_limit + extra;
}

uint64_t process_file_limit(struct os *os) {
    return os->file_limit;
}

uint64_t process_socket_limit(struct os *os) {
    return os->socket_limit;
}

static void count_entry(void *count, const char *name) {
    (void)name;
    ++*(uint64_t *)count;
}

struct descriptor_usage process_descriptors(struct os *os) {
    struct descriptor_usage usage = {
        .limit = os->descriptor_limit,
        .sockets = os->socket_count,
        .socket_limit = os->socket_limit,
    };
    if (directory_list(os, "/proc/self/fd", count_entry, &usage.open) == -EMFILE)
        usage.open = usage.limit;
    return usage;
}
