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

static bool holds(struct os *os, const char *directory, const char *name) {
    struct file_status status;
    char *path = memory_printf("%s/%s", directory, name);
    bool exists = file_status(os, path, &status) == 0;
    free(path);
    return exists;
}

/* What RabbitMQ 3 and 4 keep in a node's directory, or above it. */
static bool holds_rabbitmq_data(struct os *os, const char *directory) {
    static const char *const signs[] = {
        "msg_stores", "quorum", "coordination", "schema.DAT", "cluster_nodes.config", "mnesia"};
    for (size_t i = 0; i < ARRAY_LEN(signs); i++)
        if (holds(os, directory, signs[i]))
            return true;
    return false;
}

struct neighbours {
    struct os *os;
    const char *parent, *data_dir;
};

static void report_neighbour(void *context, const char *name) {
    const struct neighbours *n = context;
    char *path = memory_printf("%s/%s", n->parent, name);
    bool is_rabbitmqs = holds_rabbitmq_data(n->os, path);
    if (strchr(name, '@') != NULL && (is_rabbitmqs || holds(n->os, path, "identity")))
        logger_write(&os_loop(n->os)->logger, LEVEL_WARNING,
                     "this node starts empty in %s, although %s holds %s", n->data_dir, path,
                     is_rabbitmqs ? "RabbitMQ's data, which Coney cannot read"
                                  : "the data of a node of another name: if that is this node, "
                                    "give its host the old name");
    free(path);
}

/* A directory that is named after the node is a new one whenever a container gets a new host name.
 */
static bool check_first_use(struct os *os, const char *data_dir, struct error *err) {
    if (holds_rabbitmq_data(os, data_dir))
        return error_set(
            err, REPLY_PLAIN,
            "cannot use the data directory %s: it holds RabbitMQ's data, which Coney cannot read. "
            "Export the definitions and drain the queues with RabbitMQ, and then move it aside",
            data_dir);
    char *copy = memory_strdup(data_dir);
    struct neighbours neighbours = {os, dirname(copy), data_dir};
    if (strchr(data_dir, '@') != NULL)
        directory_list(os, neighbours.parent, report_neighbour, &neighbours);
    free(copy);
    return true;
}

struct file *home_lock(struct os *os, const char *data_dir, struct error *err) {
    if (!holds(os, data_dir, "identity") && !check_first_use(os, data_dir, err))
        return NULL;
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
