#include "cmd/ctl/arguments.h"

#include "base/spelling.h"
#include "cmd/ctl/foreign_commands.h"
#include "cmd/ctl/listing.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

const struct command *arguments_find_command(struct call *call, const char *name) {
    const struct command *found = command_find(foreign_command_name(call->program, name));
    if (found != NULL)
        return found;
    if (foreign_command_absence(name) != NULL) {
        call_fail(call, EX_USAGE, "%s: %s", name, foreign_command_absence(name));
        return NULL;
    }
    struct spelling spelling = {.typed = bytes_of(name)};
    for (const struct section *const *section = sections; *section != NULL; section++)
        for (const struct command *command = (*section)->commands; command->name; command++)
            spelling_offer(&spelling, command->name);
    if (spelling_is_close(&spelling))
        call_fail(call, EX_USAGE, "Command '%s' not found. Did you mean '%s'?", name,
                  spelling.nearest);
    else
        call_fail(call, EX_USAGE, "Command '%s' not found. '%s help' lists them", name,
                  call->program);
    return NULL;
}

static json_t *parse_integer(struct call *call, const char *name, const char *text) {
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    if (end != text && *end == '\0' && errno == 0)
        return json_integer(number);
    call_fail(call, EX_USAGE, "%s must be a whole number, not '%s'", name, text);
    return NULL;
}

static json_t *parse_json(struct call *call, const char *name, const char *text) {
    json_error_t error;
    json_t *value = json_loads(text, JSON_DECODE_ANY, &error);
    if (value == NULL)
        call_fail(call, EX_DATAERR, "%s is not JSON: %s, at line %d, column %d", name, error.text,
                  error.line, error.column);
    return value;
}

static json_t *parse_list(const char *text) {
    json_t *list = json_array();
    for (struct bytes rest = bytes_of(text), item; word_next(&rest, ',', &item);)
        if (item.len > 0)
            json_array_append_new(list, value_from_bytes(item));
    return list;
}

static json_t *parse_value(struct call *call, const struct parameter *parameter, const char *text) {
    bool is_path = parameter != NULL && words_contain("file pidfile config data-dir ca-file", ' ',
                                                      bytes_of(parameter->name));
    if (!is_path && !bytes_is_utf8(bytes_of(text))) {
        call_fail(call, EX_DATAERR, "an argument is not UTF-8");
        return NULL;
    }
    if (parameter == NULL)
        return json_string(text);
    if (parameter->choices != NULL && !words_contain(parameter->choices, '|', bytes_of(text))) {
        call_fail(call, EX_USAGE, "%s must be %s, not '%s'", parameter->name, parameter->choices,
                  text);
        return NULL;
    }
    return parameter->kind == PARAMETER_INTEGER ? parse_integer(call, parameter->name, text)
           : parameter->kind == PARAMETER_JSON  ? parse_json(call, parameter->name, text)
           : parameter->kind == PARAMETER_LIST  ? parse_list(text)
                                                : json_string_nocheck(text);
}

/* Options of different commands may share a letter. */
static const struct parameter *find_own_letter(const struct command *command, const char *word) {
    for (const struct parameter *option = parameters; option->name != NULL; option++)
        if (word[1] == option->letter && !word[2] && command_takes_option(command, option))
            return option;
    return NULL;
}

static const struct parameter *find_option(struct call *call, const struct command *command,
                                           const char *word, bool *negated) {
    bool is_long = word[1] == '-';
    struct spelling name = {.typed = {(const uint8_t *)word + 2, strcspn(word + 2, "=")}};
    *negated = is_long && bytes_starts_with(name.typed, BYTES("no-"));
    if (command != NULL && find_own_letter(command, word) != NULL)
        return find_own_letter(command, word);
    for (const struct parameter *option = parameters; option->name != NULL; option++) {
        bool is_switch = option->kind == PARAMETER_SWITCH;
        struct bytes typed = bytes_skip(name.typed, *negated && is_switch ? strlen("no-") : 0);
        if (is_long ? bytes_is(typed, option->name) : word[1] == option->letter && !word[2])
            return option;
        spelling_offer(&name, option->name);
    }
    if (is_long && spelling_is_close(&name))
        call_fail(call, EX_USAGE, "unknown option --%.*s; did you mean --%s?",
                  BYTES_ARG(name.typed), name.nearest);
    else /* not quoted, because it may be a password */
        call_fail(call, EX_USAGE, "unknown option; put -- before an argument that starts with -");
    return NULL;
}

/* Reads the option at **words, and moves to its last word. */
static bool take_option(struct call *call, const struct command *command, char ***words) {
    bool negated;
    const struct parameter *option = find_option(call, command, **words, &negated);
    if (option == NULL)
        return false;
    const char *equals = strchr(**words, '=');
    json_t *value;
    if (option->kind == PARAMETER_SWITCH) {
        if (equals != NULL && !words_contain("true false", ' ', bytes_of(equals + 1)))
            return call_fail(call, EX_USAGE, "--%s takes no value", option->name);
        value = json_boolean(negated == (equals != NULL && equals[1] == 'f'));
    } else if (equals == NULL && (*words)[1] == NULL) {
        return call_fail(call, EX_USAGE, "--%s needs a value", option->name);
    } else {
        value = parse_value(call, option, equals != NULL ? equals + 1 : *++*words);
    }
    return json_object_set_new(call->given, option->name, value) == 0;
}

static bool check_options(struct call *call) {
    const char *name;
    json_t *value;
    json_object_foreach(call->given, name, value) {
        if (!command_takes_option(call->command, parameter_find(bytes_of(name))))
            return call_fail(call, EX_USAGE, "%s takes no option --%s", call->command->name, name);
    }
    return true;
}

static bool bind_arguments(struct call *call, char **words) {
    struct placeholder place;
    for (struct bytes rest = words_of(call->command->arguments); placeholder_next(&rest, &place);) {
        const char *name = (const char *)place.name.data;
        if (*words == NULL && !place.optional)
            return call_fail(call, EX_USAGE, "not enough arguments: <%.*s> is missing",
                             BYTES_ARG(place.name));
        if (place.repeats)
            json_object_setn_new(call->given, name, place.name.len, json_array());
        for (bool wanted = true; wanted && *words != NULL; wanted = place.repeats) {
            json_t *value = parse_value(call, parameter_find(place.name), *words++);
            if (value == NULL)
                return false;
            if (place.repeats)
                json_array_append_new(json_object_getn(call->given, name, place.name.len), value);
            else
                json_object_setn_new(call->given, name, place.name.len, value);
        }
    }
    return *words == NULL || call_fail(call, EX_USAGE, "too many arguments");
}

static void add_presets(struct call *call) {
    for (const struct parameter *parameter = parameters; parameter->name != NULL; parameter++)
        if (parameter->preset != NULL)
            call_set(call, parameter->name, parse_value(call, parameter, parameter->preset));
    json_object_update(call->values, call->given);
}

static bool is_option(const char *word) {
    return word[0] == '-' && word[1] != '\0' && !isdigit((unsigned char)word[1]);
}

static const struct command *likely_command(const struct call *call, char **words) {
    const struct command *command = NULL;
    for (; *words != NULL && command == NULL; words++)
        command = command_find(foreign_command_name(call->program, *words));
    return command;
}

/* Takes the options, and moves the other words to the front of `words`. */
static bool sift(struct call *call, char **words) {
    const struct command *command = likely_command(call, words);
    char **kept = words;
    bool only_arguments = false;
    for (; *words != NULL; words++) {
        if (only_arguments || !is_option(*words))
            *kept++ = *words;
        else if (strcmp(*words, "--") == 0)
            only_arguments = true;
        else if (!take_option(call, command, &words))
            return false;
    }
    *kept = NULL;
    return true;
}

bool arguments_parse(struct call *call, int argc, char **argv) {
    char **words = argv + (argc > 0);
    if (!sift(call, words))
        return false;
    bool wants_help = json_is_true(json_object_get(call->given, "help"));
    if (wants_help || json_is_true(json_object_get(call->given, "version"))) {
        call->command = command_find(wants_help ? "help" : "version");
        if (*words != NULL)
            call_set(call, "command", json_string_nocheck(*words));
        return true;
    }
    if (*words == NULL)
        return true;
    call->command = arguments_find_command(call, *words);
    if (call->command == NULL || !check_options(call) || !bind_arguments(call, words + 1))
        return false;
    add_presets(call);
    return listing_check_columns(call);
}
