#include "cmd/bench/options.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "base/spelling.h"
#include "cmd/bench/dialect.h"

enum { DEFAULT_DURATION_MS = 10000, DEFAULT_PREFETCH = 1000, MAX_SECONDS = 10000000 };

struct flag {
    const char *name;
    enum { SWITCH, COUNT, SECONDS, TEXT, CHOICE } kind;
    size_t offset;
    const char *value; /* its name in the help; for a CHOICE, the choices */
    const char *preset;
    const char *help;
    uint64_t min, max;
};

#define AT(member) offsetof(struct bench_options, member)

/* clang-format off */
static const struct flag flags[] = {
    {"uri", TEXT, AT(uri), "URI", "amqp://guest:guest@127.0.0.1:5672/", .help = "the broker, amqp or amqps"},
    {"consumer-uri", TEXT, AT(consumer_uri), "URI", NULL, .help = "another node for the consumers"},
    {"protocol", TEXT, AT(protocol), "NAME", "amqp091", .help = "what producers and consumers speak, to the URI's host and with its login"},
    {"port", COUNT, AT(port), "PORT", NULL, .help = "that protocol's, if not its usual one", 1, UINT16_MAX},
    {"consumer-port", COUNT, AT(consumer_port), "PORT", NULL, .help = "another for the consumers", 1, UINT16_MAX},
    {"ca-file", TEXT, AT(ca_file), "FILE", NULL, .help = "trust these certificates, not the system's"},
    {"insecure", SWITCH, AT(insecure), NULL, NULL, .help = "do not verify the broker's certificate"},
    {"producers", COUNT, AT(producers), "N", "1", .help = "connections that publish, each to all queues in turn", 0, 1000},
    {"consumers", COUNT, AT(consumers), "N", "1", .help = "connections that consume, spread over the queues", 0, 10000},
    {"queues", COUNT, AT(queues), "N", "1", .help = "durable queues", 0, 1000000},
    {"queue", TEXT, AT(queue), "NAME", NULL, .help = "use and keep NAME (or NAME-0...), not temporary queues"},
    {"queue-type", CHOICE, AT(queue_type), "classic|quorum|stream", "classic", .help = "what to declare"},
    {"exchange", CHOICE, AT(exchange), "default|direct|fanout|topic", "default", .help = "what to publish to"},
    {"keys", COUNT, AT(keys), "N", NULL, .help = "vary each queue's topic key among N", 1, UINT32_MAX},
    {"expire", COUNT, AT(expire_ms), "MS", NULL, .help = "let messages expire after MS, and consume them as dead letters", 1, INT32_MAX},
    {"delay", COUNT, AT(delay_ms), "MS", NULL, .help = "delay each by 1 to MS in an x-delayed-message exchange; order is not checked", 1, INT32_MAX},
    {"idle-bindings", COUNT, AT(idle_bindings), "N", "0", .help = "add bindings that match no message", 0, 10000000},
    {"idle-connections", COUNT, AT(idle_connections), "N", "0", .help = "add connections that only open a channel", 0, 1000000},
    {"size", COUNT, AT(size), "BYTES", "16", .help = "of each body", STAMP_SIZE, 512 * MIB},
    {"persistent", SWITCH, AT(persistent), NULL, NULL, .help = "publish with delivery mode 2"},
    {"properties", SWITCH, AT(properties), NULL, NULL, .help = "add a content type, a timestamp, a message id and four headers, one a trace id"},
    {"priority", COUNT, AT(priority), "N", NULL, .help = "publish with priority N, to queues that have priorities", 1, UINT8_MAX},
    {"ordering-keys", COUNT, AT(ordering_keys), "N", NULL, .help = "spread messages over N keys, in queues that keep each key's order; order is not checked", 1, UINT32_MAX},
    {"deduplicate", COUNT, AT(deduplicate_ms), "MS", NULL, .help = "give each message a new id, in queues that drop duplicates within MS", 1, INT32_MAX},
    {"stragglers", COUNT, AT(stragglers), "N", NULL, .help = "one message in N is never acked, and has priority 0 or a day's delay if others have one", 2, UINT32_MAX},
    {"confirms", COUNT, AT(confirms), "N", NULL, .help = "use confirms, with at most N awaited per producer", 1, 1000000},
    {"transaction", COUNT, AT(transaction), "N", NULL, .help = "commit after every N publishes, and wait for the answer", 1, 1000000},
    {"reconnect", COUNT, AT(reconnect), "N", NULL, .help = "after every N publishes a producer closes, connects and declares a queue again", 1, UINT32_MAX},
    {"reply-queues", SWITCH, AT(reply_queues), NULL, NULL, .help = "add a connection that declares, binds, consumes and deletes exclusive queues"},
    {"prefetch", COUNT, AT(prefetch), "N", NULL, .help = "ack each message, with this prefetch count", 1, UINT16_MAX},
    {"stream-offset", TEXT, AT(stream_offset), "OFFSET", NULL, .help = "where to read a stream from, with --producers 0"},
    {"rate", COUNT, AT(rate), "N", NULL, .help = "publish N a second in all; latency counts from when each was due", 1, 100000000},
    {"in-flight", COUNT, AT(in_flight), "N", "20000", .help = "the most published and not yet delivered", 1, UINT32_MAX},
    {"messages", COUNT, AT(messages), "N", NULL, .help = "stop after publishing N, or with no producer after consuming N", 1, UINT64_C(1) << 40},
    {"duration", SECONDS, AT(duration_ms), "SECONDS", NULL, .help = "stop after measuring this long (10, without --messages)", 1},
    {"warmup", SECONDS, AT(warmup_ms), "SECONDS", "0", .help = "run this long before measuring"},
    {"interval", SECONDS, AT(interval_ms), "SECONDS", "1", .help = "between lines of progress", 10},
    {"timeout", SECONDS, AT(timeout_ms), "SECONDS", "30", .help = "give up after this long with no progress", 1},
    {"hold", SWITCH, AT(hold), NULL, NULL, .help = "after the report, keep consumers and idle connections until interrupted"},
    {"json", SWITCH, AT(json), NULL, NULL, .help = "print the report as one line of JSON"},
    {"quiet", SWITCH, AT(quiet), NULL, NULL, .help = "print no progress"},
    {"help", SWITCH, AT(help), NULL, NULL, .help = "print this"},
    {"version", SWITCH, AT(version), NULL, NULL, .help = "print the version"},
};
/* clang-format on */

static bool is_choice(const char *choices, const char *text) {
    for (const char *at = choices;; at++) {
        size_t len = strcspn(at, "|");
        if (len == strlen(text) && strncmp(at, text, len) == 0)
            return true;
        at += len;
        if (*at == '\0')
            return false;
    }
}

static bool parse_count(const struct flag *flag, const char *text, uint64_t *out,
                        struct error *err) {
    if (bytes_to_u64(bytes_of(text), out) && *out >= flag->min && *out <= flag->max)
        return true;
    return error_set(err, REPLY_PLAIN, "--%s takes a whole number from %ju to %ju, not '%s'",
                     flag->name, (uintmax_t)flag->min, (uintmax_t)flag->max, text);
}

static bool parse_seconds(const struct flag *flag, const char *text, uint64_t *ms,
                          struct error *err) {
    char *end;
    double seconds = strtod(text, &end), least = (double)flag->min / 1000;
    if (end == text || *end != '\0' || !(seconds >= least && seconds <= MAX_SECONDS))
        return error_set(err, REPLY_PLAIN, "--%s takes seconds from %g to %d, not '%s'", flag->name,
                         least, MAX_SECONDS, text);
    *ms = (uint64_t)(seconds * 1000 + 0.25);
    return true;
}

static bool set_flag(struct bench_options *options, const struct flag *flag, const char *text,
                     struct error *err) {
    void *member = (char *)options + flag->offset;
    if (flag->kind == COUNT)
        return parse_count(flag, text, member, err);
    if (flag->kind == SECONDS)
        return parse_seconds(flag, text, member, err);
    if (flag->kind == CHOICE && !is_choice(flag->value, text))
        return error_set(err, REPLY_PLAIN, "--%s takes %s, not '%s'", flag->name, flag->value,
                         text);
    if (flag->kind == SWITCH)
        *(bool *)member = true;
    else
        *(const char **)member = text;
    return true;
}

static const struct flag *find_flag(const char *word, struct error *err) {
    if (strcmp(word, "-h") == 0)
        word = "--help";
    if (strncmp(word, "--", 2) != 0) {
        error_set(err, REPLY_PLAIN, "unexpected argument '%s'", word);
        return NULL;
    }
    struct spelling name = {.typed = {(const uint8_t *)word + 2, strcspn(word + 2, "=")}};
    for (size_t i = 0; i < ARRAY_LEN(flags); i++) {
        if (bytes_is(name.typed, flags[i].name))
            return &flags[i];
        spelling_offer(&name, flags[i].name);
    }
    if (spelling_is_close(&name))
        error_set(err, REPLY_PLAIN, "unknown option --%.*s; did you mean --%s?",
                  BYTES_ARG(name.typed), name.nearest);
    else
        error_set(err, REPLY_PLAIN, "unknown option --%.*s", BYTES_ARG(name.typed));
    return NULL;
}

static const char *contradiction(const struct bench_options *o) {
    if (o->queues == 0 && (o->producers > 0 || o->consumers > 0 || o->idle_bindings > 0))
        return "producers, consumers and bindings need at least one queue";
    if (o->idle_bindings > 0 && !bench_uses_exchange(o, "direct") &&
        !bench_uses_exchange(o, "topic"))
        return "--idle-bindings needs --exchange direct or topic";
    if (o->stream_offset != NULL && (!bench_uses_streams(o) || o->producers > 0))
        return "--stream-offset needs --queue-type stream and --producers 0";
    if (bench_uses_streams(o) && o->consumers > o->queues && o->consumers % o->queues != 0)
        return "each stream needs the same number of consumers";
    if (o->queue != NULL && (o->queue[0] == '\0' || strlen(o->queue) > 200))
        return "--queue takes a name of 1 to 200 bytes";
    if (o->messages > 0 && o->warmup_ms > 0)
        return "--warmup does not go with --messages, which are all measured";
    return NULL;
}

static const char *workload_contradiction(const struct bench_options *o) {
    if (o->keys > 0 && !bench_uses_exchange(o, "topic"))
        return "--keys needs --exchange topic";
    if (o->delay_ms > 0 && bench_uses_exchange(o, "default"))
        return "--delay needs --exchange direct, fanout or topic";
    if (o->delay_ms > 0 && o->producers > 0 && o->consumers == 0)
        return "--delay needs a consumer, since the exchange is deleted when the run ends";
    if (o->delay_ms >= o->timeout_ms)
        return "--timeout must be longer than --delay";
    if (o->expire_ms >= o->timeout_ms)
        return "--timeout must be longer than --expire";
    if (bench_uses_streams(o) && (o->expire_ms > 0 || o->priority > 0))
        return "streams have no --expire or --priority";
    if (o->ordering_keys + o->deduplicate_ms > 0 && (bench_uses_streams(o) || o->dialect != NULL))
        return "--ordering-keys and --deduplicate need classic or quorum queues, and --protocol "
               "amqp091";
    if (o->ordering_keys > 0 && o->stragglers > 0)
        return "--stragglers would block the keys of --ordering-keys for good";
    if (o->transaction > 0 && o->confirms > 0)
        return "--transaction does not go with --confirms";
    if (o->consumers > 0 && o->transaction * o->producers > o->in_flight)
        return "--in-flight must hold a --transaction of every producer";
    if (o->reconnect > 0 && !bench_awaits_confirms(o))
        return "--reconnect needs --confirms or --transaction, to keep the order across "
               "connections";
    if (o->reply_queues && o->messages > 0 && o->duration_ms == 0)
        return "--reply-queues needs a --duration beside --messages, which do not limit it";
    return NULL;
}

static const char *protocol_contradiction(const struct bench_options *o) {
    if (o->dialect == NULL)
        return o->port + o->consumer_port > 0 ? "a port for AMQP 0-9-1 belongs in its URI" : NULL;
    if (o->keys + o->priority + o->delay_ms + o->stragglers + o->transaction + o->reconnect > 0 ||
        o->properties || o->reply_queues)
        return "--keys, --priority, --delay, --stragglers, --transaction, --reconnect, "
               "--properties "
               "and --reply-queues need --protocol amqp091";
    return o->dialect->contradiction != NULL ? o->dialect->contradiction(o) : NULL;
}

static void fill_in_what_follows(struct bench_options *o) {
    if (o->consumer_uri == NULL)
        o->consumer_uri = o->uri;
    if (o->port == 0 && o->dialect != NULL)
        o->port = o->dialect->port;
    if (o->consumer_port == 0)
        o->consumer_port = o->port;
    if (o->duration_ms == 0 && o->messages == 0)
        o->duration_ms = DEFAULT_DURATION_MS;
    /* Streams demand acks, and a backlog must keep what is not counted. */
    if (o->prefetch == 0 && (bench_uses_streams(o) || o->producers == 0))
        o->prefetch = DEFAULT_PREFETCH;
    if (o->stream_offset == NULL)
        o->stream_offset = o->producers > 0 ? "next" : "first";
}

bool bench_options_parse(int argc, char **argv, struct bench_options *out, struct error *err) {
    *out = (struct bench_options){0};
    for (size_t i = 0; i < ARRAY_LEN(flags); i++)
        if (flags[i].preset != NULL && !set_flag(out, &flags[i], flags[i].preset, err))
            return false;
    for (int i = 1; i < argc; i++) {
        const struct flag *flag = find_flag(argv[i], err);
        if (flag == NULL)
            return false;
        const char *equals = strchr(argv[i], '=');
        if (flag->kind == SWITCH ? equals != NULL : equals == NULL && ++i == argc)
            return error_set(err, REPLY_PLAIN, "--%s takes %s value", flag->name,
                             flag->kind == SWITCH ? "no" : "a");
        if (!set_flag(out, flag, equals != NULL ? equals + 1 : argv[i], err))
            return false;
    }
    if (!dialect_find(out->protocol, &out->dialect, err))
        return false;
    const char *problem = contradiction(out);
    if (problem == NULL)
        problem = protocol_contradiction(out);
    if (problem == NULL)
        problem = workload_contradiction(out);
    if (problem != NULL)
        return error_set(err, REPLY_PLAIN, "%s", problem);
    fill_in_what_follows(out);
    return true;
}

void bench_options_print_help(FILE *to) {
    enum { HELP_COLUMN = 26 };
    fputs("Usage: coney-bench [OPTION]...\n"
          "Load an AMQP 0-9-1 broker, measure it, and check every message for loss, order and "
          "damage.\n\n",
          to);
    for (size_t i = 0; i < ARRAY_LEN(flags); i++) {
        const struct flag *flag = &flags[i];
        int width = fprintf(to, "  --%s %s", flag->name, flag->value != NULL ? flag->value : "");
        fprintf(to, "%*s  %s", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", flag->help);
        if (flag->preset != NULL)
            fprintf(to, " (%s)", flag->preset);
        fputc('\n', to);
    }
    fputs("\nExit status: 0 if every message was accounted for, 1 if not, 64 for a wrong option,\n"
          "69 if the broker could not be reached or refused something.\n",
          to);
}

bool bench_uses_streams(const struct bench_options *options) {
    return strcmp(options->queue_type, "stream") == 0;
}

bool bench_uses_exchange(const struct bench_options *options, const char *type) {
    return strcmp(options->exchange, type) == 0;
}

bool bench_has_traffic(const struct bench_options *options) {
    return options->producers + options->consumers > 0 || options->reply_queues;
}

bool bench_awaits_confirms(const struct bench_options *options) {
    return options->confirms > 0 || options->transaction > 0;
}

uint64_t bench_subscriptions(const struct bench_options *options) {
    return options->consumers == 0 ? 0 : max_u64(options->consumers, options->queues);
}

uint64_t bench_copies(const struct bench_options *options) {
    if (options->consumers == 0)
        return 0;
    uint64_t queues = bench_uses_exchange(options, "fanout") ? options->queues : 1;
    bool each_reads_all = bench_uses_streams(options);
    return queues * (each_reads_all ? bench_subscriptions(options) / options->queues : 1);
}
