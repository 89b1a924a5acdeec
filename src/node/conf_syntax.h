/* conf_syntax.h: the lines of a rabbitmq.conf, without their meaning. A line is `key = value`. A
 * '#' starts a comment unless the value is in quotes, and $(NAME) is a variable of the environment.
 * A value between two ''' that each end a line may have any number of lines. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

struct conf_reader {
    struct bytes rest;
    unsigned line; /* the number of the last one read */
};

struct conf_line {
    char *key, *value; /* valid UTF-8, which the caller frees */
};

struct conf_reader conf_reader_over(struct bytes text);

/* Reads the next setting. At the end of the text it leaves both strings NULL. An error does not
 * quote the line, which may hold a password. */
bool conf_read_line(struct conf_reader *reader, struct conf_line *out, struct error *err);
