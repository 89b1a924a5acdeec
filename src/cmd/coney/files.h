/* files.h: the files that RabbitMQ's variables ask the process to write. */
#pragma once

#include "base/error.h"

/* Sends standard error to the file of RABBITMQ_LOGS, if that names one. */
bool log_file_open(struct error *err);

/* Writes the process's id to RABBITMQ_PID_FILE, which by default lies beside RabbitMQ's directory
 * for the node. *path is for pid_file_remove, and NULL if there is no file. */
bool pid_file_write(const char *data_dir, char **path, struct error *err);
void pid_file_remove(char **path); /* unless RABBITMQ_KEEP_PID_FILE_ON_EXIT says to keep it */
