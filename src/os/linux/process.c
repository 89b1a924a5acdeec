#include "os/process.h"

#include "base/numbers.h"
#include "os/file.h"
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

/* A file of /proc or /sys, with a NUL after it; empty if it cannot be read. */
static struct buffer load_text(struct os *os, const char *path) {
    struct buffer text = {0};
    if (file_load(os, path, MIB, &text) != 0)
        text.len = 0;
    write_u8(&text, 0);
    return text;
}

/* The lowest limit of a group and those above it. A container often sees its own group as the root,
 * whatever its path is called. "max", or no file, is no limit. */
static uint64_t group_limit(struct os *os, const char *root, char *group, const char *file) {
    uint64_t lowest = UINT64_MAX;
    for (char *end = group + strlen(group); end != NULL; end = strrchr(group, '/')) {
        *end = '\0';
        char *path = memory_printf("%s%s/%s", root, group, file);
        struct buffer text = load_text(os, path);
        uint64_t limit = strtoull((const char *)text.data, NULL, 10);
        if (limit > 0)
            lowest = min_u64(lowest, limit);
        buffer_free(&text);
        free(path);
    }
    return lowest;
}

/* libuv's uv_get_constrained_memory knows nothing of cgroup v2 before 1.45. */
uint64_t process_memory_limit_bytes(struct os *os) {
    uint64_t limit = uv_get_total_memory();
    struct buffer groups = load_text(os, "/proc/self/cgroup");
    char *rest = (char *)groups.data;
    for (char *line = strsep(&rest, "\n"); line != NULL; line = strsep(&rest, "\n")) {
        strsep(&line, ":"); /* a line is "id:controllers:path" */
        const char *controllers = strsep(&line, ":");
        if (line == NULL)
            continue;
        if (*controllers == '\0')
            limit = min_u64(limit, group_limit(os, "/sys/fs/cgroup", line, "memory.max"));
        else if (strcmp(controllers, "memory") == 0)
            limit = min_u64(
                limit, group_limit(os, "/sys/fs/cgroup/memory", line, "memory.limit_in_bytes"));
    }
    buffer_free(&groups);
    return limit;
}

uint64_t process_cpu_ms(struct os *os) {
    (void)os;
    return (uint64_t)clock() / (CLOCKS_PER_SEC / 1000);
}

void process_trim_memory(struct os *os) {
    (void)os;
    malloc_trim(0);
}

const char *process_host_name(struct os *os) {
    return os->host_name;
}

unsigned process_processor_count(struct os *os) {
    (void)os;
    return uv_available_parallelism();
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
