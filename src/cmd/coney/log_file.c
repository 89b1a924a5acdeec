#include "cmd/coney/log_file.h"

#include "base/memory.h"
#include "cmd/coney/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LOG_MODE = 0640 };

struct log_file {
    char *path;
    const struct log_rotation *rotation;
    struct logger *logger;
    int fd;
};

/* O_NONBLOCK is for a path that is a pipe. */
bool log_file_reopen(struct log_file *file) {
    int fd = file_create_with_parents(file->path, O_APPEND | O_NONBLOCK, LOG_MODE);
    if (fd < 0)
        return false;
    if (file->fd >= 0)
        close(file->fd);
    file->fd = fd;
    return true;
}

static char *archive_path(const struct log_file *file, uint32_t number) {
    return memory_printf("%s.%u", file->path, number);
}

/* As in RabbitMQ, the newest archive ends in ".0". */
static void rotate(struct log_file *file) {
    for (uint32_t number = file->rotation->count; number-- > 0;) {
        char *from = number > 0 ? archive_path(file, number - 1) : memory_strdup(file->path);
        char *to = archive_path(file, number);
        rename(from, to);
        free(from);
        free(to);
    }
    if (file->rotation->count == 0)
        unlink(file->path);
    log_file_reopen(file);
}

static bool is_due(const struct log_file *file, const struct stat *status) {
    const struct log_rotation *rotation = file->rotation;
    if (!S_ISREG(status->st_mode) || status->st_size == 0)
        return false;
    return (rotation->size > 0 && (uint64_t)status->st_size >= rotation->size) ||
           log_schedule_is_due(&rotation->schedule, status->st_mtime, time(NULL));
}

static void write_line(void *context, struct bytes line) {
    struct log_file *file = context;
    struct stat named, opened;
    if (stat(file->path, &named) != 0 || fstat(file->fd, &opened) != 0 ||
        named.st_ino != opened.st_ino || named.st_dev != opened.st_dev)
        log_file_reopen(file);
    else if (is_due(file, &opened))
        rotate(file);
    if (write(file->fd, line.data, line.len) != (ssize_t)line.len)
        file->logger->dropped_lines++;
}

struct log_file *log_file_open(const char *path, const struct log_rotation *rotation,
                               struct logger *logger, struct error *err) {
    struct log_file *file = memory_alloc(sizeof *file);
    *file = (struct log_file){memory_strdup(path), rotation, logger, .fd = -1};
    if (!log_file_reopen(file)) {
        error_set(err, REPLY_PLAIN, "cannot write the log to %s: %s", path, strerror(errno));
        log_file_close(&file);
        return NULL;
    }
    logger->file.write = write_line;
    logger->file.context = file;
    return file;
}

void log_file_close(struct log_file **file) {
    if (*file == NULL)
        return;
    (*file)->logger->file.write = NULL;
    if ((*file)->fd >= 0)
        close((*file)->fd);
    free((*file)->path);
    free(*file);
    *file = NULL;
}
