#include "cmd/ctl/help.h"

#include "cmd/ctl/arguments.h"
#include "cmd/ctl/listing.h"

#define PURPOSE "operate a Coney message broker"

/* How one entry of a two-column list is printed. */
typedef void entry_printer(FILE *to, const char *term, const char *meaning);

static void write_option(struct buffer *out, const struct parameter *option) {
    buffer_printf(out, "--%s", option->name);
    if (option->kind != PARAMETER_SWITCH)
        buffer_printf(out, " <%s>", option->name);
}

void help_write_usage(struct buffer *out, const struct command *command) {
    buffer_printf(out, "%s", command->name);
    for (struct bytes rest = words_of(command->options), name; word_next(&rest, ' ', &name);) {
        buffer_printf(out, " [");
        write_option(out, parameter_find(name));
        buffer_printf(out, "]");
    }
    if (command->arguments != NULL)
        buffer_printf(out, " %s", command->arguments);
}

static void describe(FILE *to, entry_printer *print, const struct parameter *parameter,
                     bool as_option) {
    struct buffer term = {0}, meaning = {0};
    if (as_option && parameter->letter != '\0')
        buffer_printf(&term, "-%c, ", parameter->letter);
    if (as_option)
        write_option(&term, parameter);
    else
        buffer_printf(&term, "<%s>", parameter->name);
    buffer_printf(&meaning, "%s", parameter->help);
    if (parameter->choices != NULL)
        buffer_printf(&meaning, ": %s", parameter->choices);
    if (parameter->preset != NULL)
        buffer_printf(&meaning, " (default: %s)", parameter->preset);
    print(to, (const char *)term.data, (const char *)meaning.data);
    buffer_free(&term);
    buffer_free(&meaning);
}

static void describe_global_options(FILE *to, entry_printer *print) {
    for (const struct parameter *option = parameters; option->global; option++)
        describe(to, print, option, true);
}

static void describe_parameters(FILE *to, entry_printer *print, const struct command *command) {
    struct placeholder place;
    for (struct bytes rest = words_of(command->arguments); placeholder_next(&rest, &place);) {
        const struct parameter *parameter = parameter_find(place.name);
        if (parameter != NULL)
            describe(to, print, parameter, false);
        if (bytes_is(place.name, "column")) {
            struct buffer titles = {0};
            listing_write_titles(&titles, command->columns);
            buffer_printf(&titles, " (default: %s)", command->default_columns);
            print(to, "<column>", (const char *)titles.data);
            buffer_free(&titles);
        }
    }
    for (struct bytes rest = words_of(command->options), name; word_next(&rest, ' ', &name);)
        describe(to, print, parameter_find(name), true);
}

static void print_plain(FILE *to, const char *term, const char *meaning) {
    enum { INDENT = 38, WIDTH = 100 };
    int column = fprintf(to, "  %-*s", INDENT - 3, term);
    for (struct bytes rest = bytes_of(meaning), word; word_next(&rest, ' ', &word);) {
        if (column + 1 + (int)word.len > WIDTH && column >= INDENT)
            column = fprintf(to, "\n%*s", INDENT - 1, "") - 1;
        column += fprintf(to, " %.*s", BYTES_ARG(word));
    }
    fputc('\n', to);
}

void help_print_commands(FILE *to, const char *program) {
    fprintf(to, "Usage: %s [<option>...] <command> [<argument>...]\n", program);
    for (const struct section *const *section = sections; *section != NULL; section++) {
        fprintf(to, "\n%s:\n", (*section)->title);
        for (const struct command *command = (*section)->commands; command->name; command++)
            print_plain(to, command->name, command->summary);
    }
    fputs("\nOptions of every command:\n", to);
    describe_global_options(to, print_plain);
    fprintf(to, "\n'%s help <command>' describes one.\n", program);
}

static bool run_help(struct call *call) {
    if (call_value(call, "command") == NULL) {
        help_print_commands(stdout, call->program);
        return true;
    }
    const struct command *command = arguments_find_command(call, call_text(call, "command"));
    if (command == NULL)
        return false;
    struct buffer usage = {0};
    help_write_usage(&usage, command);
    printf("Usage: %s %s\n\n%s.\n\n", call->program, (const char *)usage.data, command->summary);
    describe_parameters(stdout, print_plain, command);
    printf("\n'%s help' lists the options that every command takes.\n", call->program);
    buffer_free(&usage);
    return true;
}

static void print_escaped(FILE *to, const char *text, const char *special) {
    for (; *text != '\0'; text++)
        fprintf(to, "%s%c", strchr(special, *text) != NULL ? "\\" : "", *text);
}

static void print_roff(FILE *to, const char *term, const char *meaning) {
    fputs(".TP\n\\fB", to);
    print_escaped(to, term, "-");
    fputs("\\fR\n\\&", to);
    print_escaped(to, meaning, "-");
    fputs(".\n", to);
}

static void print_manual(FILE *to) {
    fputs(".TH CONEYCTL 1 \"\" \"Coney " CONEY_VERSION "\"\n.nh\n.ad l\n"
          ".SH NAME\nconeyctl \\- " PURPOSE "\n"
          ".SH SYNOPSIS\n.B coneyctl\n[<option>...] <command> [<argument>...]\n"
          ".SH DESCRIPTION\nTakes the commands of rabbitmqctl and RabbitMQ's other tools, "
          "and may be linked under their names. It reaches a broker on this "
          "machine through the socket in its data directory, or any broker through its management "
          "listener.\n.SH OPTIONS\n",
          to);
    describe_global_options(to, print_roff);
    fputs(".SH COMMANDS\n", to);
    for (const struct section *const *section = sections; *section != NULL; section++) {
        fprintf(to, ".SS %s\n", (*section)->title);
        for (const struct command *command = (*section)->commands; command->name; command++) {
            struct buffer usage = {0};
            help_write_usage(&usage, command);
            print_roff(to, (const char *)usage.data, command->summary);
            fputs(".RS\n", to);
            describe_parameters(to, print_roff, command);
            fputs(".RE\n", to);
            buffer_free(&usage);
        }
    }
    fputs(".SH ENVIRONMENT\n", to);
    print_roff(to, "CONEY_URL", "Stands for --url, and keeps a password out of the process list");
    print_roff(to, "CONEY_DATA_DIR", "Stands for --data-dir");
    fputs(".SH EXIT STATUS\n0 success; 64 wrong usage; 65 bad data, or no such object; 67 no such "
          "user; 69 no broker, a refusal or a failed check; 70 it exists already; 75 timed out; "
          "77 not permitted.\n.SH SEE ALSO\n.BR coney (8),\n.BR coney\\-bench (1)\n",
          to);
}

static void print_markdown_row(FILE *to, const char *term, const char *meaning) {
    fprintf(to, "| `%s` | ", term);
    print_escaped(to, meaning, "|");
    fputs(" |\n", to);
}

static void print_markdown(FILE *to) {
    fputs("## Options of every command\n\n| Option | Meaning |\n| --- | --- |\n", to);
    describe_global_options(to, print_markdown_row);
    fputs("\n## Commands\n", to);
    for (const struct section *const *section = sections; *section != NULL; section++) {
        fprintf(to, "\n### %s\n\n| Command | What it does |\n| --- | --- |\n", (*section)->title);
        for (const struct command *command = (*section)->commands; command->name; command++) {
            struct buffer usage = {0};
            help_write_usage(&usage, command);
            print_markdown_row(to, (const char *)usage.data, command->summary);
            buffer_free(&usage);
        }
    }
}

static bool run_generate(struct call *call) {
    const char *document = call_text(call, "document");
    if (strcmp(document, "man") == 0)
        print_manual(stdout);
    else if (strcmp(document, "markdown") == 0)
        print_markdown(stdout);
    else
        help_print_completion(stdout);
    return true;
}

static bool run_autocomplete(struct call *call) {
    for (const struct section *const *section = sections; *section != NULL; section++)
        for (const struct command *command = (*section)->commands; command->name; command++)
            if (bytes_starts_with(bytes_of(command->name), bytes_of(call_text(call, "prefix"))))
                puts(command->name);
    return true;
}

static bool run_version(struct call *call) {
    return call_say(call, CONEY_VERSION);
}

static const struct command commands[] = {
    {"help", .arguments = "[<command>]", .summary = "Lists the commands, or describes one",
     .run = run_help},
    {"autocomplete", .arguments = "[<prefix>]", .summary = "Lists the commands that begin so",
     .run = run_autocomplete},
    {"version", .summary = "Prints this program's version", .run = run_version},
    {"generate", .arguments = "<document>", .summary = "Prints documentation or shell completion",
     .run = run_generate},
    {0},
};

const struct section help_section = {"Help", commands};
