/* foreign_commands.h: the commands of RabbitMQ's tools that Coney names otherwise, or lacks. */
#pragma once

/* Coney's name for what `tool` calls `name`; usually `name` itself. */
const char *foreign_command_name(const char *tool, const char *name);

/* Why there is no such command, and what to do in its place. NULL if RabbitMQ has none either. */
const char *foreign_command_absence(const char *name);
