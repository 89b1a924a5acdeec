/* arguments.h: reads the command line into a call. Options may stand anywhere before "--". */
#pragma once

#include "cmd/ctl/call.h"

/* Sets call->command, as soon as it is known, and the values of its parameters. */
bool arguments_parse(struct call *call, int argc, char **argv);

/* Finds a command, or fails with the nearest one. */
const struct command *arguments_find_command(struct call *call, const char *name);
