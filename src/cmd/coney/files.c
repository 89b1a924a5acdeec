#include "cmd/coney/files.h"

#include "base/environment.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FILE_MODE = 0644, DIRECTORY_MODE = 0755 };

/* A failure shows when the file is opened. */
static void create_parents(const char *path) {
    char *copy = memory_strdup(path);
    const char *parent = dirname(copy);
    if (access(parent, F_OK) != 0 && strcmp(parent, path) != 0) {
        create_parents(parent);
        mkdir(parent, DIRECTORY_MODE);
    }
    free(copy);
}

int file_create_with_parents(const char *path, int flags, mode_t mode) {
    create_parents(path);
    return open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, mode);
}

bool pid_file_write(const char *data_dir, char **path, struct error *err) {
    const char *named = environment_get("RABBITMQ_PID_FILE");
    *path = NULL;
    if (named == NULL && environment_get("RABBITMQ_MNESIA_BASE") == NULL &&
        environment_get("RABBITMQ_MNESIA_DIR") == NULL)
        return true;
    *path = named != NULL ? memory_strdup(named) : memory_printf("%s.pid", data_dir);
    int fd = file_create_with_parents(*path, O_TRUNC, FILE_MODE);
    bool ok =
        (fd >= 0 && dprintf(fd, "%d", getpid()) > 0) ||
        error_set(err, REPLY_PLAIN, "cannot write the pid file %s: %s", *path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return ok;
}

void pid_file_remove(char **path) {
    const char *keep = environment_get("RABBITMQ_KEEP_PID_FILE_ON_EXIT");
    if (*path != NULL && (keep == NULL || strchr("fFnN0", keep[0]) != NULL))
        unlink(*path);
    free(*path);
    *path = NULL;
}
