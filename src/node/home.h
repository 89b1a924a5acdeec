/* home.h: the files that a node needs before any layer starts. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct os;

/* Creates the data directory and its parents, and locks it by its file coney.pid, which then names
 * this process. Closing the file gives the directory up. NULL if another broker has it. */
struct file *home_lock(struct os *os, const char *data_dir, struct error *err);

/* Appends the cluster's secret to `secret`, without the white space around it. */
bool home_load_secret(struct os *os, const char *path, struct buffer *secret, struct error *err);
