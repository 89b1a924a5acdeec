/* files.h: files that the process writes outside its data directory. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Opens a file for writing, as open(2) does. */
int file_create_with_parents(const char *path, int flags, mode_t mode);

/* Writes the process's id to RABBITMQ_PID_FILE, which by default lies beside RabbitMQ's directory
 * for the node. *path is for pid_file_remove, and NULL if there is no file. */
bool pid_file_write(const char *data_dir, char **path, struct error *err);
void pid_file_remove(char **path); /* unless RABBITMQ_KEEP_PID_FILE_ON_EXIT says to keep it */
