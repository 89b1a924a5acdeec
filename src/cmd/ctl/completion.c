#include "cmd/ctl/help.h"
#include "cmd/ctl/listing.h"

static void print_words(FILE *to, const char *prefix, const char *words, char separator) {
    for (struct bytes rest = words_of(words), word; word_next(&rest, separator, &word);)
        fprintf(to, " %s%.*s", prefix, BYTES_ARG(word));
}

static void print_command_case(FILE *to, const struct command *command) {
    fprintf(to, "        %s) options+='", command->name);
    print_words(to, "--", command->options, ' ');
    fputs("'; words='", to);
    struct placeholder place;
    for (struct bytes rest = words_of(command->arguments); placeholder_next(&rest, &place);) {
        const struct parameter *parameter = parameter_find(place.name);
        struct buffer titles = {0};
        if (bytes_is(place.name, "column"))
            listing_write_titles(&titles, command->columns);
        print_words(to, "", parameter != NULL ? parameter->choices : NULL, '|');
        print_words(to, "", (const char *)titles.data, ',');
        buffer_free(&titles);
    }
    fputs("'; break ;;\n", to);
}

static void print_value_case(FILE *to, const struct parameter *option) {
    fprintf(to, "    --%s", option->name);
    if (option->letter != '\0')
        fprintf(to, " | -%c", option->letter);
    fputs(") words='", to);
    print_words(to, "", option->choices, '|');
    fputs("' ;;\n", to);
}

void help_print_completion(FILE *to) {
    fputs("# Completion for bash, from 'coneyctl generate bash'.\n_coneyctl() {\n"
          "    local word options='--no-table-headers",
          to);
    for (const struct parameter *option = parameters; option->global; option++)
        fprintf(to, " --%s", option->name);
    fputs("'\n    local words='", to);
    for (const struct section *const *section = sections; *section != NULL; section++)
        for (const struct command *command = (*section)->commands; command->name; command++)
            fprintf(to, " %s", command->name);
    fputs("'\n    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n        case $word in\n"
          "        help) break ;;\n",
          to);
    for (const struct section *const *section = sections; *section != NULL; section++)
        for (const struct command *command = (*section)->commands; command->name; command++)
            if (strcmp(command->name, "help") != 0)
                print_command_case(to, command);
    fputs("        esac\n    done\n    case $3 in\n", to);
    for (const struct parameter *option = parameters; option->name != NULL; option++)
        if (option->kind != PARAMETER_SWITCH)
            print_value_case(to, option);
    fputs("    esac\n    [[ $2 != -* ]] || words=$options\n"
          "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
          "complete -o default -F _coneyctl coneyctl rabbitmqctl rabbitmq-diagnostics "
          "rabbitmq-queues rabbitmq-streams rabbitmq-upgrade\n",
          to);
}
