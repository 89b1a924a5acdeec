#include "cmd/ctl/foreign_commands.h"

#include "base/memory.h"
#include "cmd/ctl/command.h"

static const struct {
    const char *theirs, *ours;
} plugin_commands[] = {
    {"list", "list_plugins"},        {"enable", "enable_plugins"},
    {"disable", "disable_plugins"},  {"set", "set_plugins"},
    {"is_enabled", "check_plugins"}, {"directories", "plugin_directories"},
};

const char *foreign_command_name(const char *tool, const char *name) {
    for (size_t i = 0; i < ARRAY_LEN(plugin_commands); i++)
        if (strcmp(tool, "rabbitmq-plugins") == 0 && strcmp(name, plugin_commands[i].theirs) == 0)
            return plugin_commands[i].ours;
    return name;
}

#define NO_ERLANG "there is no Erlang here: "
#define NO_PLUGIN(name) "it belongs to the plugin " name ", which Coney lacks"

static const struct {
    const char *names, *advice;
} absent_commands[] = {
    {"eval eval_file exec remote_shell observer erlang_version force_gc maybe_stuck "
     "runtime_thread_stats command_line_arguments resolver_info",
     NO_ERLANG "Coney is written in C. 'environment' prints the settings in effect"},
    {"erlang_cookie_hash erlang_cookie_sources",
     NO_ERLANG "this tool needs no cookie, and 'environment' names the cluster's secret"},
    {"encode decode encrypt_conf_value decrypt_conf_value list_ciphers list_hashes",
     NO_ERLANG "encrypted Erlang terms are not read; keep a secret in a file of mode 600"},
    {"force_checkpoint reclaim_quorum_memory",
     NO_ERLANG "a queue has no heap to collect, and frees its files as their messages are settled"},
    {"restart_stream", NO_ERLANG "a stream has no process to restart; see transfer_leadership"},
    {"reset_stats_db", NO_ERLANG "there is no statistics database, as counts are taken when asked"},
    {"force_standalone_khepri_boot",
     NO_ERLANG "a cluster whose majority has lost its data goes on by salvage_cluster"},
    {"consistent_hash_exchange_ring_state",
     "there is no ring: explain_route shows which queue a key reaches"},
    {"consume_event_stream", "bind a queue to amq.rabbitmq.event, or see 'coneyctl help audit'"},
    {"add_signing_key add_uaa_key", "a key that is added this way would be lost at a restart: name "
                                    "its file in auth_oauth2.signing_keys"},
    {"list_trust_store_certificates refresh_trust_store", NO_PLUGIN("rabbitmq_trust_store")},
};

const char *foreign_command_absence(const char *name) {
    for (size_t i = 0; i < ARRAY_LEN(absent_commands); i++)
        if (words_contain(absent_commands[i].names, ' ', bytes_of(name)))
            return absent_commands[i].advice;
    return NULL;
}
