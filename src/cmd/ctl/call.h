/* call.h: one run of one command: its parameters, its requests, its output and how it ends.
 * Whatever returns false has recorded an exit status and a reason. */
#pragma once

#include "cmd/ctl/command.h"
#include "cmd/ctl/http.h"
#include "cmd/ctl/value.h"

#include <sysexits.h>

struct call {
    const char *program; /* the name it was started under */
    const struct command *command;
    json_t *given;  /* the parameters on the command line, by name */
    json_t *values; /* those, the presets, and what else templates may use: "reply", for one */
    struct http http;
    struct http_reply reply;
    uint64_t deadline_ms; /* 0 is none */
    enum http_outcome outcome;
    int status;
    struct error failure;
};

void call_init(struct call *call, const char *program);
void call_free(struct call *call);

__attribute__((format(printf, 3, 4))) bool call_fail(struct call *call, int status,
                                                     const char *format, ...);

json_t *call_value(const struct call *call, const char *path);    /* borrowed; NULL if absent */
const char *call_text(const struct call *call, const char *path); /* "" if absent */
bool call_flag(const struct call *call, const char *name);
void call_set(struct call *call, const char *name, json_t *value); /* takes the reference */
bool call_formats(const struct call *call, const char *formatter);

/* Checks --node, prints the banner, and runs the command. */
bool call_run(struct call *call);

/* Prints a blank line, and runs another command with this one's parameters. */
bool call_run_other(struct call *call, const char *name);

/* Sets the value "node" to the member that --node names, if it was given. That option does not
 * choose the broker, so a name from another cluster is refused. */
bool call_check_node(struct call *call);

/* Sends the command's own request, and prints its table or its `done`. */
bool call_perform(struct call *call);

/* These send a request, given as templates, and leave the answer's JSON in the value "reply". */
bool call_request(struct call *call, const char *request, const char *body);
bool call_send(struct call *call, const char *request, struct bytes body);

/* Sets the value "node" to the name of the node reached, unless --node has set it. */
bool call_learn_node(struct call *call);

/* Sets the value "password" from the terminal, or from a line of standard input. */
bool call_read_password(struct call *call);

void call_set_timeout(struct call *call, json_int_t seconds); /* from now; 0 or less is none */

/* Sleeps a moment between attempts. False, as a timeout of `what`, when the time is up. */
bool call_pause(struct call *call, const char *what);
bool call_pause_ms(struct call *call, const char *what, uint64_t ms);

/* Fills in a template from `values`, and prints it as a line. */
void print_line(const char *template, const json_t *values);
void print_json(const json_t *value);
bool printed_as_json(const struct call *call, const json_t *value); /* if JSON was asked for */

void call_announce(struct call *call, const char *template); /* unless quiet, or for a machine */
bool call_say(struct call *call, const char *template);      /* the result; always true */
