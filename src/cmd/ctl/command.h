/* command.h: the table of commands. Parsing, requests, help, the manual and shell completion all
 * read the same rows. In their strings, <name> stands for a parameter's value: see template.h. */
#pragma once

#include "base/bytes.h"
#include "base/memory.h"

struct call;

/* An option or a positional argument. One that has no row is plain text. */
struct parameter {
    const char *name;
    enum parameter_kind {
        PARAMETER_TEXT,
        PARAMETER_SWITCH, /* --name, or --no-name */
        PARAMETER_INTEGER,
        PARAMETER_JSON,
        PARAMETER_LIST, /* separated by commas */
    } kind;
    const char *help;
    const char *choices; /* "a|b", if only those are allowed */
    const char *preset;
    char letter;
    bool global; /* every command takes it */
};

struct command {
    const char *name;
    const char *options;   /* names, separated by spaces; those that are global need no mention */
    const char *arguments; /* "<needed> [<optional>] [<any number>...]" */
    const char *summary;
    const char *banner; /* printed first, unless the output is quiet or for a machine */

    const char *request; /* "PUT /api/users/<username>" */
    const char *body;    /* JSON, less the members whose parameters were not given */
    const char *header;
    const char *done; /* printed on success */

    /* The answer is printed as a table. See listing.h. */
    const char *columns, *default_columns;

    bool (*run)(struct call *call); /* in place of call_perform */
    const char *gone_already; /* in the reason of a 404 that says so, which is then no error */
    bool rehearses;           /* `run` handles --dry-run */
    bool reached_node_only;   /* --node cannot aim it at another member */
    bool checks_node_itself;  /* it may run while no broker does: see call_check_node */
    int status_if_absent;     /* where RabbitMQ's is not the usual one */
    unsigned timeout_seconds; /* where a minute is too little */
};

enum { LONG_JOB_SECONDS = 300 };

/* Headers that keep a PUT from creating what it should change, and the reverse. */
#define MUST_EXIST "If-Match: *"
#define MUST_NOT_EXIST "If-None-Match: *"

struct section {
    const char *title;
    const struct command *commands; /* ended by one without a name */
};

extern const struct section node_section, app_section, diagnostic_section, log_section,
    machine_section, upgrade_section, plugin_section, health_section, listing_section,
    operation_section, troubleshooting_section, message_section, user_section, vhost_section,
    policy_section, cluster_section, replica_section, stream_section, link_section,
    migration_section, placement_section, audit_section, help_section;

extern const struct section *const sections[]; /* ended by NULL */
extern const struct parameter parameters[];    /* ended by one without a name */

const struct command *command_find(const char *name);
const struct parameter *parameter_find(struct bytes name); /* NULL if it has no row */
bool command_takes_option(const struct command *command, const struct parameter *option);

/* One of a command's `arguments`. */
struct placeholder {
    struct bytes name;
    bool optional, repeats;
};
bool placeholder_next(struct bytes *rest, struct placeholder *out);

/* Takes the text up to the next separator off *rest. False once nothing is left. */
bool word_next(struct bytes *rest, char separator, struct bytes *word);
bool words_contain(const char *words, char separator,
                   struct bytes wanted);  /* `words` may be NULL */
struct bytes words_of(const char *words); /* the same */
