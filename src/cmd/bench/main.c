/* coney-bench: a load generator for any AMQP 0-9-1 broker. */
#include "base/memory.h"
#include "base/printable.h"
#include "cmd/bench/dialect.h"
#include "cmd/bench/traffic.h"
#include "os/os.h"

#include <sysexits.h>

struct run {
    struct load load;
    struct meter meter;
    struct peer *idle;
    double connect_seconds, declare_seconds;
};

static int complain(int status, const struct error *err) {
    struct buffer line = {0};
    write_printable(&line, bytes_of(err->text));
    fprintf(stderr, "coney-bench: %.*s\n", BYTES_ARG(buffer_bytes(&line)));
    buffer_free(&line);
    return status;
}

static double seconds_since(const struct load *load, uint64_t start_ns) {
    return (double)(os_clock_ns(load->driver.os) - start_ns) / 1e9;
}

static bool open_idle_connections(struct run *run) {
    struct load *load = &run->load;
    uint64_t start_ns = os_clock_ns(load->driver.os);
    for (size_t i = 0; i < load->options->idle_connections; i++)
        if (!peer_open_for_traffic(&run->idle[i], load, &load->target, NULL))
            return false;
    run->connect_seconds = seconds_since(load, start_ns);
    return true;
}

static bool declare(struct run *run) {
    struct load *load = &run->load;
    struct peer peer;
    if (load->options->dialect != NULL && load->options->dialect->has_no_queues)
        return true;
    if (peer_open(&peer, &load->driver, &load->target, NULL)) {
        uint64_t start_ns = os_clock_ns(load->driver.os);
        topology_declare(&load->topology, &peer);
        run->declare_seconds = seconds_since(load, start_ns);
    }
    peer_close(&peer);
    return !load->driver.failed;
}

/* Tried after a failure too, on a connection of its own. */
static void clean_up(struct load *load) {
    struct peer peer;
    load->driver.failed = false;
    if (!topology_needs_cleanup(&load->topology))
        return;
    if (peer_open(&peer, &load->driver, &load->target, NULL))
        topology_clean_up(&load->topology, &peer);
    peer_close(&peer);
    if (load->driver.failed)
        fprintf(stderr, "coney-bench: could not delete what it declared as %s\n",
                load->topology.stem);
}

static void print_json(const struct run *run, json_t *summary, struct verdict verdict) {
    struct counts counts = run->load.results.counts;
    const struct {
        const char *name;
        uint64_t value;
    } totals[] = {
        {"published", counts.published},      {"confirmed", counts.confirmed},
        {"delivered", counts.delivered},      {"lost", verdict.lost},
        {"duplicated", verdict.duplicated},   {"out_of_order", verdict.out_of_order},
        {"damaged", verdict.damaged},         {"stragglers", run->load.results.stragglers},
        {"reply_queues", counts.reply_queues}};
    for (size_t i = 0; i < ARRAY_LEN(totals); i++)
        json_object_set_new(summary, totals[i].name, json_integer((json_int_t)totals[i].value));
    json_object_set_new(summary, "connect_seconds", json_real(run->connect_seconds));
    json_object_set_new(summary, "declare_seconds", json_real(run->declare_seconds));
    json_dumpf(summary, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
}

static void print_text(const struct run *run, const json_t *summary, struct verdict verdict) {
    const struct bench_options *options = run->load.options;
    struct counts counts = run->load.results.counts;
    if (options->idle_connections > 0)
        printf("Opened %ju connections in %.3f s.\n", (uintmax_t)options->idle_connections,
               run->connect_seconds);
    if (!bench_has_traffic(options)) {
        printf("Declared %ju queues in %.3f s.\n", (uintmax_t)options->queues,
               run->declare_seconds);
        return;
    }
    meter_print(stdout, "overall", summary);
    if (options->reply_queues)
        printf("Made and deleted %ju reply queues.\n", (uintmax_t)counts.reply_queues);
    if (options->producers + options->consumers == 0)
        return;
    if (options->stragglers > 0)
        printf("Left %ju stragglers behind.\n", (uintmax_t)run->load.results.stragglers);
    printf("Published %ju, confirmed %ju, delivered %ju.%s\n", (uintmax_t)counts.published,
           (uintmax_t)counts.confirmed, (uintmax_t)counts.delivered,
           options->consumers > 0 && verdict_is_clean(verdict)
               ? " None was lost, repeated, out of order or damaged."
               : "");
}

static int report(const struct run *run) {
    const struct load *load = &run->load;
    struct verdict verdict = results_verdict(&load->results, bench_copies(load->options));
    json_t *summary = meter_summary(&run->meter);
    if (load->options->json)
        print_json(run, summary, verdict);
    else
        print_text(run, summary, verdict);
    json_decref(summary);
    fflush(stdout);
    if (verdict_is_clean(verdict))
        return EXIT_SUCCESS;
    fprintf(stderr,
            "coney-bench: %ju lost, %ju repeated, %ju out of order, %ju damaged or not its own\n",
            (uintmax_t)verdict.lost, (uintmax_t)verdict.duplicated, (uintmax_t)verdict.out_of_order,
            (uintmax_t)verdict.damaged);
    return EXIT_FAILURE;
}

static int measure(struct run *run) {
    struct load *load = &run->load;
    const struct bench_options *options = load->options;
    topology_init(&load->topology, options, (uint32_t)os_random_u64(load->driver.os));
    pattern_init(&load->pattern);
    if (options->dialect != NULL)
        payload_put(&load->body, &load->pattern, options->size);
    meter_init(&run->meter, load);
    run->idle = memory_zalloc(options->idle_connections * sizeof *run->idle);

    bool idle = !bench_has_traffic(options);
    bool ran =
        open_idle_connections(run) && declare(run) && (idle || traffic_run(load, &run->meter));
    int status = ran ? report(run) : complain(EX_UNAVAILABLE, &load->driver.failure);
    while (options->hold && driver_run(&load->driver, true) == WAKE_CALLED)
        continue;

    traffic_free(load);
    for (size_t i = 0; i < options->idle_connections; i++)
        peer_close(&run->idle[i]);
    clean_up(load);
    buffer_free(&load->body);
    free(run->idle);
    meter_free(&run->meter);
    return status;
}

static int run_with(const struct bench_options *options) {
    struct error err;
    struct run *run = memory_zalloc(sizeof *run);
    struct load *load = &run->load;
    load->options = options;
    int status;
    if (!target_init(&load->target, options->uri, options->ca_file, !options->insecure, &err) ||
        !target_init(&load->consumer_target, options->consumer_uri, options->ca_file,
                     !options->insecure, &err)) {
        status = complain(EX_USAGE, &err);
    } else if (!driver_init(&load->driver, options->timeout_ms, &err)) {
        status = complain(EX_OSERR, &err);
    } else {
        status = measure(run);
        driver_free(&load->driver);
    }
    target_free(&load->target);
    target_free(&load->consumer_target);
    free(run);
    return status;
}

int main(int argc, char **argv) {
    struct bench_options options;
    struct error err;
    if (!bench_options_parse(argc, argv, &options, &err))
        return complain(EX_USAGE, &err);
    if (options.help)
        bench_options_print_help(stdout);
    else if (options.version)
        puts("coney-bench " CONEY_VERSION);
    else
        return run_with(&options);
    return EXIT_SUCCESS;
}
