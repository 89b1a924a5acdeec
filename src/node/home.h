/* home.h: the data directory, which a node locks before any layer starts. */
#pragma once

#include "base/error.h"

struct os;

/* Creates the data directory and its parents, and locks it by its file coney.pid, which then names
 * this process. Closing the file gives the directory up. NULL if another broker has it, or if
 * it holds RabbitMQ's data. */
struct file *home_lock(struct os *os, const char *data_dir, struct error *err);
