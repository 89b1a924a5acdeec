/* The commands of rabbitmq-plugins. They go through a running broker, or else use its file. */
#include "base/data_dir.h"
#include "base/memory.h"
#include "base/pattern.h"
#include "cmd/ctl/node_commands.h"
#include "node/plugins.h"
#include "os/os.h"

/* Tries the broker, unless --offline. Sets the value "offline" if the file is to be used. */
static bool ask_broker(struct call *call, const char *request, const char *body) {
    if (call_flag(call, "online") && call_flag(call, "offline"))
        return call_fail(call, EX_USAGE, "Cannot set both online and offline");
    if (call_flag(call, "offline")) {
        /* Ask a running broker first: it knows which file it uses. */
        if (call_value(call, "config") == NULL && call_request(call, GET_STATUS, NULL))
            call_set(call, "config",
                     json_incref(json_array_get(call_value(call, "reply.config_files"), 0)));
    } else if (call_check_node(call) && call_learn_node(call) &&
               call_request(call, request, body)) {
        return true;
    } else if (call_flag(call, "online") ||
               !(call->outcome == HTTP_NO_BROKER || call->reply.status == 409)) {
        if (call->reply.status == 400)
            call->status = EX_SOFTWARE;
        return false;
    }
    call_set(call, "offline", json_true());
    return call->http.data_dir != NULL || call->http.curl == NULL ||
           call_fail(call, EX_UNAVAILABLE,
                     "the broker at %s is not running, or was not to be asked", call->http.place);
}

static bool change_file(struct call *call, struct os *os, struct plugins *plugins,
                        const json_t *change) {
    struct plugins before = *plugins;
    if (!plugins_change(plugins, change, &call->failure) ||
        (plugins->listed != before.listed && !plugins_save(os, plugins, &call->failure)))
        return false;
    call_set(call, "reply",
             json_pack("{sososo}", "enabled", plugins_names_json(plugins, NULL), "started",
                       plugins_names_json(plugins, &before), "stopped",
                       plugins_names_json(&before, plugins)));
    return true;
}

/* Leaves in the value "reply" what a broker would answer to the change, or without one to a GET. */
static bool use_file(struct call *call, const json_t *change) {
    const char *config = json_string_value(call_value(call, "config"));
    call->status = EX_SOFTWARE;
    struct os *os = os_new(&call->failure);
    if (os == NULL)
        return false;
    char *data_dir = call_value(call, "data-dir") != NULL
                         ? memory_strdup(call_text(call, "data-dir"))
                         : data_dir_default();
    struct plugins plugins = {0};
    bool ok = plugins_load(os, config, data_dir, &plugins, &call->failure) &&
              (change == NULL || change_file(call, os, &plugins, change));
    if (ok && change == NULL)
        call_set(call, "reply", plugins_json(&plugins));
    call_set(call, "file", plugins.file != NULL ? json_string(plugins.file) : NULL);
    plugins_free(&plugins);
    free(data_dir);
    os_free(&os);
    return ok;
}

static bool fetch_plugins(struct call *call) {
    return ask_broker(call, "GET /api/plugins?node=<node>", NULL) &&
           (!call_flag(call, "offline") || use_file(call, NULL));
}

static bool is_enabled(const json_t *plugin) {
    return strcmp(value_text(plugin, "enabled"), "not_enabled") != 0;
}

static bool is_listed(const json_t *plugin) {
    return strcmp(value_text(plugin, "enabled"), "enabled") == 0;
}

static void print_plugin(const struct call *call, const json_t *plugin) {
    if (call_flag(call, "minimal")) {
        print_line("<name>", plugin);
        return;
    }
    printf("[%c%c] ",
           is_listed(plugin)    ? 'E'
           : is_enabled(plugin) ? 'e'
                                : ' ',
           json_is_true(json_object_get(plugin, "running")) ? '*' : ' ');
    print_line(call_flag(call, "verbose")
                   ? "<name>\n     Version:     \t<version>\n     Description: \t<description>"
                   : "<name> <version>",
               plugin);
}

static bool run_list(struct call *call) {
    if (call_flag(call, "verbose") && call_flag(call, "minimal"))
        return call_fail(call, EX_USAGE, "Cannot set both verbose and minimal");
    if (call_value(call, "pattern") == NULL)
        call_set(call, "pattern", json_string(".*"));
    if (!fetch_plugins(call))
        return false;
    struct pattern *pattern =
        pattern_compile(value_bytes(call_value(call, "pattern")), &call->failure);
    if (pattern == NULL) {
        call->status = EX_DATAERR;
        return false;
    }
    bool is_offline = call_flag(call, "offline");
    json_t *shown = json_array(), *plugin;
    size_t i;
    json_array_foreach(call_value(call, "reply"), i, plugin) {
        if (is_offline)
            json_object_set_new(plugin, "running", json_false());
        if (pattern_matches(pattern, bytes_of(value_text(plugin, "name"))) &&
            (is_listed(plugin) || !call_flag(call, "enabled")) &&
            (is_enabled(plugin) || !call_flag(call, "implicitly-enabled")))
            json_array_append(shown, plugin);
    }
    pattern_free(&pattern);
    call_set(call, "list",
             json_pack("{ssso}", "status", is_offline ? "node_down" : "running", "plugins", shown));
    if (call_formats(call, "json")) {
        print_json(call_value(call, "list"));
        return true;
    }
    /* Ansible takes each line of the minimal form for a name, and may then disable it. */
    if (!call_flag(call, "minimal")) {
        call_announce(call, "Listing plugins with pattern \"<pattern>\" ...\n"
                            " Configured: E = explicitly enabled; e = implicitly enabled");
        call_announce(call, is_offline ? " | Status: [no broker answers - status not shown]\n |/"
                                       : " | Status: * = running on <node>\n |/");
    }
    json_array_foreach(shown, i, plugin) {
        print_plugin(call, plugin);
    }
    return true;
}

static void print_names(const char *heading, const json_t *names) {
    if (json_array_size(names) > 0)
        puts(heading);
    for (size_t i = 0; i < json_array_size(names); i++)
        print_line("  <>", json_array_get(names, i));
}

static void print_change(struct call *call) {
    size_t started = json_array_size(call_value(call, "reply.started"));
    size_t stopped = json_array_size(call_value(call, "reply.stopped"));
    if (call_formats(call, "json")) {
        print_json(call_value(call, "reply"));
        return;
    }
    print_names("The following plugins have been configured:", call_value(call, "reply.enabled"));
    print_names("The following plugins have been enabled:", call_value(call, "reply.started"));
    print_names("The following plugins have been disabled:", call_value(call, "reply.stopped"));
    if (started + stopped == 0)
        puts("Plugin configuration unchanged.");
    else if (call_flag(call, "offline"))
        puts("\nOffline change; changes will take effect at broker restart.");
    else if (started > 0 && stopped > 0)
        printf("\nstarted %zu plugins and stopped %zu plugins.\n", started, stopped);
    else
        printf("\n%s %zu plugins.\n", started > 0 ? "started" : "stopped", started + stopped);
}

static bool name_all(struct call *call) {
    if (!fetch_plugins(call))
        return false;
    size_t i;
    json_t *plugin;
    json_array_foreach(call_value(call, "reply"), i, plugin) {
        json_array_append(call_value(call, "plugin"), json_object_get(plugin, "name"));
    }
    return true;
}

static bool change(struct call *call, const char *verb) {
    bool has_names = json_array_size(call_value(call, "plugin")) > 0;
    if (strcmp(verb, "set") != 0 && has_names == call_flag(call, "all"))
        return call_fail(call, EX_USAGE, "give either names of plugins or --all");
    if (call_flag(call, "all") && !name_all(call))
        return false;
    call_set(call, "change", json_pack("{sO}", verb, call_value(call, "plugin")));
    if (!ask_broker(call, "PUT /api/plugins?node=<node>", "<change>") ||
        (call_flag(call, "offline") && !use_file(call, call_value(call, "change"))))
        return false;
    print_change(call);
    return true;
}

static bool run_enable(struct call *call) {
    return change(call, "enable");
}

static bool run_disable(struct call *call) {
    return change(call, "disable");
}

static bool run_set(struct call *call) {
    return change(call, "set");
}

static bool has_enabled(const json_t *plugins, const json_t *name) {
    for (size_t i = 0; i < json_array_size(plugins); i++)
        if (json_equal(json_object_get(json_array_get(plugins, i), "name"), name))
            return is_enabled(json_array_get(plugins, i));
    return false;
}

static bool run_check(struct call *call) {
    const json_t *names = call_value(call, "plugin");
    if (!call_flag(call, "offline"))
        call_set(call, "online", json_true());
    if (!fetch_plugins(call))
        return false;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!has_enabled(call_value(call, "reply"), json_array_get(names, i)))
            return call_fail(call, EX_UNAVAILABLE, "Plugin %s is not enabled",
                             json_string_value(json_array_get(names, i)));
    call_set(call, "first", json_incref(json_array_get(names, 0)));
    return call_say(call, json_array_size(names) == 1 ? "Plugin <first> is enabled"
                                                      : "Plugins <plugin> are enabled");
}

static bool run_directories(struct call *call) {
    call_set(call, "online", NULL);
    call_set(call, "offline", json_true());
    if (!fetch_plugins(call))
        return false;
    call_set(call, "places", json_pack("{sO?}", "enabled_plugins_file", call_value(call, "file")));
    if (call_formats(call, "json"))
        print_json(call_value(call, "places"));
    else
        print_line("Enabled plugins file: <file>", call->values);
    return true;
}

#define MODE "online offline config"

/* clang-format off */
static const struct command commands[] = {
    {"list_plugins", "enabled implicitly-enabled minimal verbose " MODE, "[<pattern>]",
     .summary = "Lists the plugins that are built in; list in rabbitmq-plugins", .run = run_list, .checks_node_itself = true},
    {"enable_plugins", "all " MODE, "[<plugin>...]", .summary = "Enables some, which opens their ports; enable",
     .run = run_enable, .checks_node_itself = true},
    {"disable_plugins", "all " MODE, "[<plugin>...]", .summary = "Disables some; disable",
     .run = run_disable, .checks_node_itself = true},
    {"set_plugins", MODE, "[<plugin>...]", .summary = "Enables these and no others; set",
     .run = run_set, .checks_node_itself = true},
    {"check_plugins", MODE, "<plugin>...", .summary = "Fails unless all of these are enabled; is_enabled",
     .run = run_check, .checks_node_itself = true},
    {"plugin_directories", MODE, .summary = "Names the file that lists those enabled; directories",
     .run = run_directories, .checks_node_itself = true},
    {0},
};
/* clang-format on */

const struct section plugin_section = {"Plugins", commands};
