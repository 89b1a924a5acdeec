#include "node/home.h"

#include "base/loop.h"
#include "os/file.h"
#include "os/os.h"
#include "os/process.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>

/* A directory is only sure to outlast a power cut once its parent has been synced. */
static int create_durably(struct os *os, const char *path) {
    struct file_status status;
    int failure = file_status(os, path, &status);
    if (failure != -ENOENT)
        return failure;
    char *copy = memory_strdup(path);
    const char *parent = dirname(copy);
    failure = strcmp(parent, path) == 0 ? 0 : create_durably(os, parent);
    if (failure == 0)
        failure = directory_create(os, path);
    if (failure == 0 || failure == -EEXIST)
        failure = directory_sync(os, parent);
    free(copy);
    return failure;
}

/* The number is for people and scripts. A full disk must not keep the node from starting. */
static void write_process_id(struct os *os, struct file *file) {
    char line[16];
    snprintf(line, sizeof line, "%d\n", process_id(os));
    if (file_write(file, bytes_of(line), 0) == 0)
        file_truncate(file, strlen(line));
}

struct file *home_lock(struct os *os, const char *data_dir, struct error *err) {
    struct file *file = NULL;
    char *path = memory_printf("%s/coney.pid", data_dir);
    int failure = create_durably(os, data_dir);
    if (failure == 0)
        failure = file_open(os, path, FILE_WRITE | FILE_CREATE, &file);
    if (failure == 0)
        failure = file_lock(file);
    free(path);
    if (failure == 0) {
        write_process_id(os, file);
        return file;
    }
    file_close(&file);
    error_set(err, REPLY_PLAIN, "cannot use the data directory %s: %s", data_dir,
              failure == -EWOULDBLOCK ? "it is in use by another broker"
                                      : file_error_text(failure));
    return NULL;
}
