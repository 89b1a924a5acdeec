#include "os/process.h"

#include "base/numbers.h"
#include "os/linux/cgroup.h"
#include "os/linux/machine.h"

#include <malloc.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

/* The fields of /proc/self/statm. */
enum { STATM_SIZE, STATM_RESIDENT, STATM_DATA = 5, STATM_FIELDS };

static void read_statm(const struct os *os, uint64_t bytes[STATM_FIELDS]) {
    char text[160] = {0};
    char *rest = pread(os->statm_fd, text, sizeof text - 1, 0) > 0 ? text : "";
    for (size_t i = 0; i < STATM_FIELDS; i++)
        bytes[i] = strtoull(rest, &rest, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t process_resident_bytes(struct os *os) {
    uint64_t bytes[STATM_FIELDS];
    read_statm(os, bytes);
    return bytes[STATM_RESIDENT];
}

struct memory_cap process_memory_cap(struct os *os) {
    struct rlimit all, data;
    getrlimit(RLIMIT_AS, &all);
    getrlimit(RLIMIT_DATA, &data);
    if (all.rlim_cur == RLIM_INFINITY && data.rlim_cur == RLIM_INFINITY)
        return (struct memory_cap){.limit_bytes = UINT64_MAX};
    uint64_t bytes[STATM_FIELDS];
    read_statm(os, bytes);
    uint64_t limit = min_u64(all.rlim_cur, data.rlim_cur);
    uint64_t room = min_u64(subtract_saturating(all.rlim_cur, bytes[STATM_SIZE]),
                            subtract_saturating(data.rlim_cur, bytes[STATM_DATA]));
    /* The allocator seldom gives addresses back, but it uses them again. */
    return (struct memory_cap){limit, subtract_saturating(limit, room + mallinfo2().fordblks)};
}

uint64_t process_memory_limit_bytes(struct os *os) {
    return min_u64(uv_get_total_memory(), cgroup_memory_bytes(os));
}

uint64_t process_cpu_ms(struct os *os) {
    (void)os;
    return (uint64_t)clock() / (CLOCKS_PER_SEC / 1000);
}

void process_trim_memory(struct os *os) {
    (void)os;
    malloc_trim(0);
}

unsigned process_processor_count(struct os *os) {
    return (unsigned)min_u64(uv_available_parallelism(), (cgroup_millicores(os) - 1) / 1000 + 1);
}

int process_id(struct os *os) {
    (void)os;
    return getpid();
}

/* The protocol of sd_notify(3): one datagram to the socket that the variable names. */
void process_notify_supervisor(struct os *os, const char *state) {
    (void)os;
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t len = path != NULL ? strlen(path) : 0;
    if (len == 0 || len > sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, len);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (const struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len));
    close(fd);
}
