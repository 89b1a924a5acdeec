#include "os/linux/cgroup.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "os/file.h"

typedef uint64_t limit_reader(struct os *os, const char *directory);

/* With a NUL after it; empty if it cannot be read. */
static struct buffer load_text(struct os *os, const char *directory, const char *name) {
    char *path = memory_printf("%s/%s", directory, name);
    struct buffer text = {0};
    if (file_load(os, path, MIB, &text) != 0)
        text.len = 0;
    write_u8(&text, 0);
    free(path);
    return text;
}

/* The file's number at `position`, from 0. "max", -1 or no file is no limit. */
static uint64_t load_number(struct os *os, const char *directory, const char *name, int position) {
    struct buffer text = load_text(os, directory, name);
    char *rest = (char *)text.data;
    uint64_t number = 0;
    for (int i = 0; i <= position; i++)
        number = strtoull(rest, &rest, 10);
    buffer_free(&text);
    return number > 0 ? number : UINT64_MAX;
}

/* Above memory.high the kernel slows the group down to a halt. */
static uint64_t read_memory(struct os *os, const char *directory) {
    return min_u64(min_u64(load_number(os, directory, "memory.max", 0),
                           load_number(os, directory, "memory.high", 0)),
                   load_number(os, directory, "memory.limit_in_bytes", 0));
}

static uint64_t read_millicores(struct os *os, const char *directory) {
    uint64_t quota_us = min_u64(load_number(os, directory, "cpu.max", 0),
                                load_number(os, directory, "cpu.cfs_quota_us", 0));
    uint64_t period_us = min_u64(load_number(os, directory, "cpu.max", 1),
                                 load_number(os, directory, "cpu.cfs_period_us", 0));
    return quota_us == UINT64_MAX ? UINT64_MAX : max_u64(quota_us * 1000 / period_us, 1);
}

/* The lowest limit of a group and those above it. A container often sees its own group as the root,
 * whatever its path is called. */
static uint64_t lowest_on_path(struct os *os, const char *hierarchy, char *group,
                               limit_reader *read) {
    uint64_t lowest = UINT64_MAX;
    for (char *end = group + strlen(group); end != NULL; end = strrchr(group, '/')) {
        *end = '\0';
        char *directory = memory_printf("/sys/fs/cgroup/%s%s", hierarchy, group);
        lowest = min_u64(lowest, read(os, directory));
        free(directory);
    }
    return lowest;
}

static bool lists(char *controllers, const char *wanted) {
    for (const char *name; (name = strsep(&controllers, ",")) != NULL;)
        if (strcmp(name, wanted) == 0)
            return true;
    return false;
}

static uint64_t lowest_limit(struct os *os, const char *controller, limit_reader *read) {
    uint64_t lowest = UINT64_MAX;
    struct buffer groups = load_text(os, "/proc/self", "cgroup");
    char *rest = (char *)groups.data;
    for (char *line; (line = strsep(&rest, "\n")) != NULL;) {
        strsep(&line, ":"); /* a line is "id:controllers:path", and version 2 names none */
        char *controllers = strsep(&line, ":");
        if (line != NULL && *controllers == '\0')
            lowest = min_u64(lowest, lowest_on_path(os, "", line, read));
        else if (line != NULL && lists(controllers, controller))
            lowest = min_u64(lowest, lowest_on_path(os, controller, line, read));
    }
    buffer_free(&groups);
    return lowest;
}

uint64_t cgroup_memory_bytes(struct os *os) {
    return lowest_limit(os, "memory", read_memory);
}

uint64_t cgroup_millicores(struct os *os) {
    return lowest_limit(os, "cpu", read_millicores);
}
