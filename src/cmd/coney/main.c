/* coney: the broker. It stays in the foreground and by default logs to standard error. */
#include "base/data_dir.h"
#include "base/environment.h"
#include "base/loop.h"
#include "base/node_name.h"
#include "base/printable.h"
#include "cmd/coney/files.h"
#include "cmd/coney/log_file.h"
#include "node/node.h"
#include "node/plugins.h"
#include "node/secret.h"
#include "node/variables.h"
#include "os/os.h"
#include "os/process.h"

#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { EXIT_USAGE = 64, EXIT_CONFIG = 78 }; /* as in sysexits.h */
enum { GO_ON = -1 };                        /* in place of an exit status */

static const char usage[] =
    "usage: coney [--config FILE] [--data-dir DIR] [--node NAME@HOST] [--check]\n"
    "\n"
    "Runs a message broker for AMQP 0-9-1 clients, in the foreground.\n"
    "\n"
    "  --config FILE     a rabbitmq.conf, or a directory of *.conf files\n"
    "                    (default: rabbitmq.conf and conf.d in /etc/rabbitmq, if they exist)\n"
    "  --data-dir DIR    where messages and definitions are kept (default: %s)\n"
    "  --node NAME@HOST  this node's name in a cluster (default: coney@ and the host's name)\n"
    "  --check           check the configuration, print the settings in force, and exit\n"
    "  --version         print the version\n"
    "  --help            print this\n"
    "\n"
    "SIGTERM or Ctrl-C stops it cleanly. SIGHUP reloads its certificates and secret.\n";

struct flags {
    const char *config, *data_dir, *node;
    bool has_data_dir, check;
};

static int usage_error(const char *problem) {
    if (problem != NULL)
        fprintf(stderr, "coney: %s\n", problem);
    fputs("Try 'coney --help'.\n", stderr);
    return EXIT_USAGE;
}

static int print_usage(void) {
    char *data_dir = data_dir_default();
    printf(usage, data_dir);
    free(data_dir);
    return EXIT_SUCCESS;
}

static int parse_flags(int argc, char **argv, struct flags *flags) {
    static const struct option options[] = {{"config", required_argument, NULL, 'c'},
                                            {"data-dir", required_argument, NULL, 'd'},
                                            {"node", required_argument, NULL, 'n'},
                                            {"check", no_argument, NULL, 'k'},
                                            {"version", no_argument, NULL, 'v'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    *flags = (struct flags){0};
    for (int option, configs = 0; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            if (++configs > 1)
                return usage_error("--config may be given once, but may name a directory");
            flags->config = optarg;
            break;
        case 'd':
            flags->data_dir = optarg;
            flags->has_data_dir = true;
            break;
        case 'n':
            flags->node = optarg;
            break;
        case 'k':
            flags->check = true;
            break;
        case 'v':
            puts("coney " CONEY_VERSION);
            return EXIT_SUCCESS;
        case 'h':
            return print_usage();
        default:
            return usage_error(NULL);
        }
    }
    if (optind < argc)
        return usage_error("it takes only flags; commands belong to coneyctl");
    return flags->has_data_dir && flags->data_dir[0] == '\0' ? usage_error("--data-dir is empty")
                                                             : GO_ON;
}

/* One life of the node, from its configuration to its stop. */
struct run {
    struct os *os;
    struct logger *logger;
    struct config *config;
    struct node *node;
    enum node_event outcome;
    struct app_state *app;
    char *log_path;
    struct log_file *log_file;
};

/* Each gets a line, since the logger would count most of them as repeats. */
static void report_problems(const struct config *config) {
    for (size_t i = 0; i < config->problems.count; i++) {
        struct buffer line = {0};
        write_printable(&line, bytes_of(config->problems.items[i]));
        fprintf(stderr, "%.*s\n", BYTES_ARG(buffer_bytes(&line)));
        buffer_free(&line);
    }
    if (config->problem_count > config->problems.count)
        fputs("and more problems\n", stderr);
}

/* An Erlang cookie may be too weak for Coney, so checking the configuration must report that. */
static void check_cookie(struct run *run) {
    const struct cluster_config *cluster = &run->config->cluster;
    struct secrets secrets = {0};
    struct error err;
    if (cluster->secret_is_cookie && secrets_are_required(cluster) &&
        !secrets_load(run->os, cluster, &secrets, &err))
        config_complain(run->config, "%s", err.text);
    secrets_free(&secrets);
}

/* Without a file the log goes to standard error whatever log.console says, so it is never lost. */
static void open_log(struct run *run, const struct flags *flags, const char *name) {
    const struct log_config *log = &run->config->log;
    struct error err;
    run->log_path = flags->check ? NULL : log_config_path(log, name);
    if (run->log_path != NULL) {
        run->log_file = log_file_open(run->log_path, &log->rotation, run->logger, &err);
        if (run->log_file == NULL)
            config_complain(run->config, "%s", err.text);
    }
    run->logger->level = log->console.level;
    run->logger->format = log->console.format;
    run->logger->is_console_off = run->log_file != NULL && !log->wants_console;
    run->logger->file.level = log->file.level;
    run->logger->file.format = log->file.format;
}

static bool configure(struct run *run, const struct flags *flags, const char *name) {
    struct config_sources sources = {flags->config, flags->has_data_dir};
    struct error err;
    config_load_sources(run->config, run->os, &sources);
    struct plugins plugins;
    if (!plugins_load(run->os, flags->config, flags->data_dir, &plugins, &err))
        config_complain(run->config, "%s", err.text);
    plugins_free(&plugins);
    config_finish(run->config, &err);
    check_cookie(run);
    if (run->config->problem_count == 0)
        open_log(run, flags, name);
    if (run->config->problem_count > 0) {
        report_problems(run->config);
        return false;
    }
    config_warn(run->config, run->logger);
    variables_warn(&sources, run->logger);
    return true;
}

static void print_setting(void *context, const char *key, const char *value, const char *place) {
    (void)context, (void)place;
    if (value == NULL)
        printf("# %s\n", key);
    else if (value[0] == '\0' || strpbrk(value, "# ") != NULL)
        printf("%s = '%s'\n", key, value);
    else
        printf("%s = %s\n", key, value);
}

static void on_node_event(void *context, enum node_event event) {
    struct run *run = context;
    if (event == NODE_READY) {
        process_notify_supervisor(run->os, "READY=1");
        return;
    }
    run->outcome = event;
    os_stop(run->os);
}

static void on_stop_signal(void *context) {
    struct run *run = context;
    process_notify_supervisor(run->os, "STOPPING=1");
    node_stop(run->node);
}

static void on_reload_signal(void *context) {
    struct run *run = context;
    if (run->log_file != NULL)
        log_file_reopen(run->log_file);
    node_reload(run->node);
}

static int serve(struct run *run, const struct flags *flags, const char *name) {
    struct watch *signals[] = {watch_signal(run->os, SIGTERM, on_stop_signal, run),
                               watch_signal(run->os, SIGINT, on_stop_signal, run),
                               watch_signal(run->os, SIGHUP, on_reload_signal, run)};
    struct node_options options = {.config = run->config,
                                   .name = name,
                                   .data_dir = flags->data_dir,
                                   .config_path = flags->config,
                                   .log_path = run->log_path,
                                   .app = run->app,
                                   .notify = on_node_event,
                                   .context = run};
    struct error err;
    run->outcome = NODE_FAILED;
    run->node = node_start(run->os, &options, &err);
    char *pid_file = NULL;
    if (run->node == NULL)
        logger_write(run->logger, LEVEL_ERROR, "%s", error_detail(&err));
    else if (!pid_file_write(flags->data_dir, &pid_file, &err))
        logger_write(run->logger, LEVEL_WARNING, "%s", err.text);
    if (run->node != NULL)
        os_run(run->os);
    node_free(&run->node);
    pid_file_remove(&pid_file);
    for (size_t i = 0; i < ARRAY_LEN(signals); i++)
        watch_close(&signals[i]);

    if (run->outcome == NODE_STOPPED)
        logger_write(run->logger, LEVEL_INFO, "stopped");
    if (run->outcome == NODE_RESTARTING)
        return GO_ON;
    return run->outcome == NODE_STOPPED ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int refuse_name(const struct flags *flags) {
    const char *variable = flags->node == NULL ? node_name_variable() : NULL;
    fprintf(stderr, "coney: %s takes NAME@HOST, made of letters, digits, '-', '_' and '.'\n",
            variable != NULL ? variable : "--node");
    return variable != NULL ? EXIT_CONFIG : usage_error(NULL);
}

static int run_node(struct run *run, const struct flags *flags, const char *name) {
    if (!node_name_is_valid(bytes_of(name)))
        return refuse_name(flags);
    if (!configure(run, flags, name))
        return EXIT_CONFIG;
    if (!flags->check)
        return serve(run, flags, name);
    config_describe(run->config, print_setting, NULL);
    return EXIT_SUCCESS;
}

static int run_once(const struct flags *flags, struct app_state *app) {
    struct error err;
    struct run run = {.os = os_new(&err), .app = app};
    if (run.os == NULL) {
        fprintf(stderr, "coney: %s\n", err.text);
        return EXIT_FAILURE;
    }
    run.logger = &os_loop(run.os)->logger;
    os_log_to_standard_error(run.os);
    run.config = config_new();
    char *name = node_name_complete(flags->node);
    int status = run_node(&run, flags, name);
    log_file_close(&run.log_file);
    os_free(&run.os);
    free(run.log_path);
    free(name);
    config_free(&run.config);
    return status;
}

int main(int argc, char **argv) {
    /* One arena: workers allocate what the loop frees, which would fragment per-thread arenas. */
    mallopt(M_ARENA_MAX, 1);

    struct flags flags;
    int status = parse_flags(argc, argv, &flags);
    if (status != GO_ON)
        return status;
    struct error err;
    if (!environment_load_file(flags.config == NULL, &err)) {
        fprintf(stderr, "coney: %s\n", err.text);
        return EXIT_CONFIG;
    }
    char *default_data_dir = data_dir_of(flags.node);
    if (!flags.has_data_dir)
        flags.data_dir = default_data_dir;
    flags.has_data_dir |= data_dir_is_named();
    struct app_state app = {0};
    while (status == GO_ON)
        status = run_once(&flags, &app);
    free(default_data_dir);
    return status;
}
