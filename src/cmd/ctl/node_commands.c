#include "cmd/ctl/node_commands.h"

#include "base/quantity.h"
#include "cmd/ctl/report.h"

#include <ctype.h>

/* clang-format off */
static const struct paragraph status_paragraphs[] = {
    {"Runtime", NULL,
     "OS PID: <pid>\nOS: <os>\nUptime (seconds): <uptime>\nIs under maintenance?: <is_under_maintenance>\n"
     "Product name: <product_name>\nProduct version: <product_version>\n"
     "RabbitMQ version: <rabbitmq_version>\nNode name: <node>"},
    {"Plugins", "active_plugins", " * <>"},
    {"Data directory", NULL, "Node data directory: <data_directory>"},
    {"Config files", "config_files", " * <>"},
    {"Log file(s)", "log_files", " * <>"},
    {"Alarms", "alarms", ALARM_TEXT},
    {"Memory", NULL,
     "Total memory used: <sizes.memory>\nCalculation strategy: <memory.strategy>\n"
     "Memory high watermark setting: <watermark>, computed to: <sizes.memory_limit>"},
    {"File Descriptors", NULL,
     "Total: <file_descriptors.total_used>, limit: <file_descriptors.total_limit>\n"
     "Sockets: <file_descriptors.sockets_used>, limit: <file_descriptors.sockets_limit>"},
    {"Free Disk Space", NULL, "Low free disk space watermark: <sizes.disk_limit>\nFree disk space: <sizes.disk>"},
    {"Totals", NULL,
     "Connection count: <totals.connection_count>\nQueue count: <totals.queue_count>\n"
     "Virtual host count: <totals.virtual_host_count>"},
    {"Listeners", "listeners", LISTENER_TEXT},
    {0},
};
/* clang-format on */

static json_t *size_in(const char *unit, const json_t *status, const char *path) {
    double size = json_number_value(value_at(status, bytes_of(path)));
    for (const char *prefix = "bkmgt"; *prefix != tolower((unsigned char)unit[0]); prefix++)
        size /= 1000;
    return json_sprintf("%.*f %s", tolower((unsigned char)unit[0]) == 'b' ? 0 : 4, size, unit);
}

static void add_readable_sizes(json_t *status, const char *unit) {
    json_t *sizes = json_pack(
        "{sosososo}", "memory", size_in(unit, status, "memory.total.rss"), "memory_limit",
        size_in(unit, status, "vm_memory_high_watermark_limit"), "disk",
        size_in(unit, status, "disk_free"), "disk_limit", size_in(unit, status, "disk_free_limit"));
    json_object_set_new(status, "sizes", sizes);
    const json_t *relative = value_at(status, BYTES("vm_memory_high_watermark_setting.relative"));
    json_object_set_new(status, "watermark",
                        relative != NULL
                            ? json_sprintf("%g of available memory", json_number_value(relative))
                            : size_in(unit, status, "vm_memory_high_watermark_setting.absolute"));
}

static bool check_size_unit(struct call *call) {
    static const char *const units[] = {"bytes", "kb",        "kilobytes", "mb",       "megabytes",
                                        "gb",    "gigabytes", "tb",        "terabytes"};
    if (call_value(call, "unit") == NULL)
        call_set(call, "unit", json_string("gb"));
    for (size_t i = 0; i < ARRAY_LEN(units); i++)
        if (strcasecmp(call_text(call, "unit"), units[i]) == 0)
            return true;
    return call_fail(call, EX_USAGE, "unit must be bytes, kb, mb, gb or tb, not '%s'",
                     call_text(call, "unit"));
}

static bool run_memory_breakdown(struct call *call) {
    if (!check_size_unit(call) || !call_request(call, GET_STATUS, NULL))
        return false;
    if (call_formats(call, "json")) {
        print_json(call_value(call, "reply.memory"));
        return true;
    }
    add_readable_sizes(call_value(call, "reply"), call_text(call, "unit"));
    return call_say(call, "other_system: <reply.sizes.memory> (100.0%)");
}

static bool run_status(struct call *call) {
    if (!check_size_unit(call) || !call_request(call, GET_STATUS, NULL))
        return false;
    json_t *status = call_value(call, "reply");
    if (call_formats(call, "json")) {
        print_json(status);
    } else {
        add_readable_sizes(status, call_text(call, "unit"));
        report_print(status_paragraphs, status);
    }
    return true;
}

static bool run_environment(struct call *call) {
    bool is_json = call_formats(call, "json");
    if (!call_request(call,
                      is_json ? "GET /api/environment?node=<node>"
                              : "GET /api/environment?node=<node>&sources=true",
                      NULL))
        return false;
    if (is_json) {
        print_json(call_value(call, "reply"));
        return true;
    }
    const char *key;
    json_t *value;
    json_object_foreach(call_value(call, "reply"), key, value) {
        json_t *setting = json_pack("{sssO}", "key", key, "in_force", value);
        print_line("<key> = <in_force.value>  # <in_force.source>", setting);
        json_decref(setting);
    }
    return true;
}

/* Sends a threshold that was given as `[<keyword>] <amount>`, where the keyword picks the kind that
 * is not the usual one. */
static bool set_threshold(struct call *call, const char *keyword, bool usually_relative) {
    bool has_keyword = strcmp(call_text(call, "threshold"), keyword) == 0;
    if (has_keyword != (call_value(call, "amount") != NULL))
        return call_fail(call, EX_USAGE, "give one value, or '%s' and a value", keyword);
    const char *amount = call_text(call, has_keyword ? "amount" : "threshold");
    double fraction;
    uint64_t size;
    if (has_keyword != usually_relative) {
        if (!quantity_parse_decimal(bytes_of(amount), &fraction))
            return call_fail(call, EX_DATAERR, "'%s' is not a fraction, such as 0.6", amount);
        call_set(call, "relative", json_real(fraction));
        call_set(call, "shown", json_sprintf("%s times the total RAM", amount));
    } else {
        if (!quantity_parse_bytes(bytes_of(amount), &size) || size > INT64_MAX)
            return call_fail(call, EX_DATAERR, "'%s' is not a size, such as 500MB", amount);
        call_set(call, "absolute", json_integer((json_int_t)size));
        call_set(call, "shown", json_sprintf("%ju bytes", (uintmax_t)size));
    }
    if (!call_learn_node(call))
        return false;
    call_announce(call, usually_relative ? "Setting memory threshold on <node> to <shown> ..."
                                         : "Setting disk free limit on <node> to <shown> ...");
    return call_request(call, call->command->request,
                        "{\"relative\":<relative>,\"absolute\":<absolute>}");
}

static bool run_set_memory_threshold(struct call *call) {
    return set_threshold(call, "absolute", true);
}

static bool run_set_disk_threshold(struct call *call) {
    return set_threshold(call, "mem_relative", false);
}

/* clang-format off */
static const struct command commands[] = {
    {"status", "unit", .summary = "Shows a node's versions, memory, disk, alarms and listeners",
     .banner = "Status of node <node> ...", .run = run_status},
    {"environment", .summary = "Prints the settings in effect, and where each came from",
     .banner = "Application environment of node <node> ...", .run = run_environment},
    {"server_version", .summary = "Prints the RabbitMQ version that the node announces to clients",
     .banner = "Asking node <node> for its RabbitMQ version...",
     .request = GET_STATUS, .done = "<reply.rabbitmq_version>"},
    {"memory_breakdown", "unit", .summary = "Prints the memory in use, which has no Erlang parts to be broken into",
     .banner = "Reporting memory breakdown on node <node>...", .run = run_memory_breakdown},
    {"set_vm_memory_high_watermark", NULL, "<threshold> [<amount>]",
     .summary = "Sets the memory alarm, until a restart: a fraction of RAM, or 'absolute' and a size",
     .request = "PUT /api/limits/memory?node=<node>", .run = run_set_memory_threshold},
    {"set_disk_free_limit", NULL, "<threshold> [<amount>]",
     .summary = "Sets the disk alarm, until a restart: a size, or 'mem_relative' and a multiple of RAM",
     .request = "PUT /api/limits/disk?node=<node>", .run = run_set_disk_threshold},
    {"deactivate_free_disk_space_monitoring", .summary = "Raises the disk alarm only when the disk is full, until a restart",
     .banner = "Deactivating free disk space monitoring on node <node>...", .request = "DELETE /api/limits/disk/monitoring?node=<node>"},
    {"activate_free_disk_space_monitoring", .summary = "Brings back the limit from before",
     .banner = "[Re-]activating free disk space monitoring on node <node>...", .request = "PUT /api/limits/disk/monitoring?node=<node>"},
    {"set_log_level", NULL, "<level>", .summary = "Sets how much is logged, until a restart",
     .banner = "Setting log level to \"<level>\" ...",
     .request = "PUT /api/log-level?node=<node>", .body = "{\"level\":<level>}"},
    {0},
};
/* clang-format on */

const struct section node_section = {"A node", commands};
