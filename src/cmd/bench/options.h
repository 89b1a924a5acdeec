/* options.h: what coney-bench was asked to do. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

enum { KEY_WORD_SIZE = 8 }; /* of the word that --keys varies */

struct dialect;

/* Strings point into the command line. A count of 0 for a limit means that there is none. */
struct bench_options {
    const char *uri, *consumer_uri, *ca_file;
    const char *protocol;
    const struct dialect *dialect; /* NULL for AMQP 0-9-1 */
    uint64_t port, consumer_port;
    const char *queue; /* NULL for queues with made-up names, which are deleted afterwards */
    const char *queue_type, *exchange, *stream_offset;
    uint64_t producers, consumers, queues, idle_bindings, idle_connections;
    uint64_t size, confirms, prefetch, rate, in_flight, messages;
    uint64_t keys, priority, expire_ms, delay_ms, stragglers, transaction, reconnect;
    uint64_t ordering_keys, deduplicate_ms;
    uint64_t duration_ms, warmup_ms, interval_ms, timeout_ms;
    bool persistent, properties, reply_queues, insecure, json, quiet, hold, help, version;
};

bool bench_options_parse(int argc, char **argv, struct bench_options *out, struct error *err);
void bench_options_print_help(FILE *to);

bool bench_uses_streams(const struct bench_options *options);
bool bench_uses_exchange(const struct bench_options *options, const char *type);

/* False for a run that only connects and declares. */
bool bench_has_traffic(const struct bench_options *options);

/* Whether the broker answers for each publish, with a confirm or at a commit. */
bool bench_awaits_confirms(const struct bench_options *options);

/* Each queue gets at least one consumer and each consumer at least one queue: subscription `i`
 * joins queue i % queues to consumer i % consumers. */
uint64_t bench_subscriptions(const struct bench_options *options);

/* How many deliveries one publish leads to. */
uint64_t bench_copies(const struct bench_options *options);
