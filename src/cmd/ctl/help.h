/* help.h: the table of commands, described for people. */
#pragma once

#include "base/buffer.h"
#include "cmd/ctl/command.h"

#include <stdio.h>

void help_print_commands(FILE *to, const char *program);
void help_print_completion(FILE *to); /* a script for bash */

/* Appends "set_policy [--priority <priority>] <name>". */
void help_write_usage(struct buffer *out, const struct command *command);
