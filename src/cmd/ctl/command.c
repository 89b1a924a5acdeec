#include "cmd/ctl/command.h"

const struct section *const sections[] = {
    &node_section,       &app_section,       &health_section,
    &diagnostic_section, &log_section,       &machine_section,
    &listing_section,    &operation_section, &troubleshooting_section,
    &message_section,    &user_section,      &vhost_section,
    &policy_section,     &cluster_section,   &replica_section,
    &stream_section,     &link_section,      &migration_section,
    &placement_section,  &upgrade_section,   &plugin_section,
    &audit_section,      &help_section,      NULL,
};

/* clang-format off */
const struct parameter parameters[] = {
    {"data-dir", .global = true, .help = "the data directory of a broker on this machine"},
    {"url", .global = true, .help = "a management listener instead, as http[s]://user:password@host:15672"},
    {"ca-file", .global = true, .help = "with https, trust these certificates and not the system's"},
    {"node", .letter = 'n', .global = true, .help = "the member of the cluster to act on, if not the one reached"},
    {"vhost", .letter = 'p', .global = true, .preset = "/", .help = "the virtual host"},
    {"formatter", .global = true, .choices = "table|pretty_table|csv|json", .help = "the form of the output"},
    {"quiet", PARAMETER_SWITCH, .letter = 'q', .global = true, .help = "do not announce what is being done"},
    {"silent", PARAMETER_SWITCH, .letter = 's', .global = true, .help = "the same, and print no table headers"},
    {"table-headers", PARAMETER_SWITCH, .global = true, .help = "--no-table-headers leaves them out"},
    {"timeout", PARAMETER_INTEGER, .letter = 't', .global = true, .help = "seconds to wait (60; 300 for long jobs; 0 or less is forever)"},
    {"longnames", PARAMETER_SWITCH, .letter = 'l', .global = true, .help = "changes nothing: long and short node names both work"},
    {"erlang-cookie", .global = true, .help = "changes nothing: the socket or a login lets this tool in"},
    {"dry-run", PARAMETER_SWITCH, .global = true, .help = "announce what would be done, and stop; a move or a replay counts what it would take"},
    {"help", PARAMETER_SWITCH, .letter = 'h', .global = true, .help = "describe a command"},
    {"version", PARAMETER_SWITCH, .global = true, .help = "print this program's version"},

    {"across-all-vhosts", PARAMETER_SWITCH, .help = "in every virtual host"},
    {"address", .letter = 'a', .help = "connect to this address in place of the node's"},
    {"action", .help = "only records of this action, such as queue.deleted"},
    {"address-family", .preset = "ipv4", .choices = "ipv4|ipv6|IPv4|IPv6", .help = "of the addresses"},
    {"all", PARAMETER_SWITCH, .letter = 'a', .help = "every plugin that is built in, every log file, or both kinds of tracking"},
    {"amqp", .help = "the old broker's AMQP port, as amqp[s]://[user:password@]host:port, if not the one that it lists"},
    {"apply-to", .preset = "all", .choices = "all|exchanges|queues|classic_queues|quorum_queues|streams", .help = "what it applies to"},
    {"binding-keys", .help = "one for each partition, separated by commas"},
    {"body", .help = "only messages whose body contains this"},
    {"by-source", PARAMETER_SWITCH, .help = "by address and user, while that is tracked"},
    {"cancel", PARAMETER_SWITCH, .help = "stop; each message stays on the broker where it is"},
    {"channel", .help = "the channel's name, where several consumers have the same tag"},
    {"check", PARAMETER_SWITCH, .help = "report what would come over and what would differ, and change nothing"},
    {"clear-history", PARAMETER_SWITCH, .help = "remove x-death and its kin, for a fresh set of retries"},
    {"config", .help = "with no broker to ask: the --config that it is started with"},
    {"correlation-id", .help = "only messages with exactly this correlation_id"},
    {"count", PARAMETER_INTEGER, .help = "how many"},
    {"default-queue-type", .choices = "classic|quorum|stream", .help = "for queues declared without a type"},
    {"definition", PARAMETER_JSON, .help = "a JSON object"},
    {"description", .letter = 'd', .help = "free text"},
    {"disc", PARAMETER_SWITCH, .help = "changes nothing: every node has a disk"},
    {"document", .choices = "man|markdown|bash", .help = "a manual page, the table of commands, or shell completion"},
    {"duration", PARAMETER_INTEGER, .letter = 'd', .help = "seconds to go on for, if not for ever"},
    {"enabled", PARAMETER_SWITCH, .letter = 'E', .help = "only those enabled by name"},
    {"errors-only", PARAMETER_SWITCH, .help = "list only the queues for which it failed"},
    {"experimental", PARAMETER_SWITCH, .letter = 'e', .help = "the same as --opt-in"},
    {"fail-on", .choices = "critical|warning|info", .help = "exit with 69 if a finding is this grave, or graver"},
    {"file", .help = "a path, or - for standard input or output"},
    {"finish", PARAMETER_SWITCH, .help = "check that nothing remains on the old broker, and remove the links"},
    {"force", PARAMETER_SWITCH, .help = "go ahead although confirmed messages may be lost; for migrate, despite the obstacles"},
    {"format", .choices = "json", .help = "of the file"},
    {"from", .help = "the node whose replica replaces all the others; for migrate, the old broker's API, as http[s]://user[:password]@host:15672"},
    {"global", PARAMETER_SWITCH, .help = "all, not just one"},
    {"header", .help = "only messages with a header of this name"},
    {"header-value", .help = "only messages in which that header, or any, is exactly this"},
    {"header-value-contains", .help = "only messages in which that header, or any, contains this"},
    {"headers", PARAMETER_JSON, .help = "the message's headers, as a JSON object"},
    {"held", PARAMETER_SWITCH, .help = "--no-held leaves out messages that consumers hold, and dead letters"},
    {"idempotent", PARAMETER_SWITCH, .help = "succeed if no broker is running"},
    {"ids", PARAMETER_LIST, .help = "only these messages, separated by commas"},
    {"if-empty", PARAMETER_SWITCH, .letter = 'e', .help = "only if it holds no message"},
    {"if-unused", PARAMETER_SWITCH, .letter = 'u', .help = "only if it has no consumer"},
    {"implicitly-enabled", PARAMETER_SWITCH, .letter = 'e', .help = "those, and the ones that they need"},
    {"initial-cluster-size", PARAMETER_INTEGER, .help = "how many replicas each partition starts with"},
    {"leader-locator", .choices = "client-local|balanced", .help = "where each partition is led at first (balanced)"},
    {"level", .choices = "debug|info|warning|error|none", .help = "the lowest that is logged"},
    {"limit", PARAMETER_INTEGER, .help = "at most this many"},
    {"local", PARAMETER_SWITCH, .help = "those that the node leads, or should"},
    {"max-age", .help = "how long each partition keeps a message, such as P7D or PT10M30S"},
    {"max-length-bytes", .help = "how much each partition keeps, such as 20gb"},
    {"member", .help = "a node of the cluster, as name@host"},
    {"membership", .choices = "promotable|voter", .help = "either way, a new replica votes once it has caught up"},
    {"message-id", .help = "only messages with exactly this message_id"},
    {"minimal", PARAMETER_SWITCH, .letter = 'm', .help = "only their names"},
    {"node_count", PARAMETER_INTEGER, .help = "how many replicas each queue is to have"},
    {"name", .help = "only records about a queue, user or other object of this name"},
    {"number", PARAMETER_INTEGER, .letter = 'N', .preset = "50", .help = "how many lines"},
    {"object-type", .preset = "queue", .choices = "queue|exchange", .help = "what the name is of"},
    {"offline", PARAMETER_SWITCH, .help = "queues that are unavailable; otherwise, do not ask a broker"},
    {"only-down", PARAMETER_SWITCH, .help = "only the links that are not running"},
    {"offset", PARAMETER_SWITCH, .help = "only the offsets that consumers have stored"},
    {"online", PARAMETER_SWITCH, .help = "queues that are available; otherwise, fail if no broker answers"},
    {"opt-in", PARAMETER_SWITCH, .letter = 'o', .help = "changes nothing: no flag is experimental"},
    {"partitions", PARAMETER_INTEGER, .help = "how many (3)"},
    {"password", .help = "read from standard input if it is left out"},
    {"per-connection-delay", PARAMETER_INTEGER, .help = "milliseconds between two of them"},
    {"pid", .letter = 'P', .help = "a connection's pid or name, from list_connections; for wait, a process's id"},
    {"pidfile", .help = "the file of RABBITMQ_PID_FILE, or coney.pid in the data directory"},
    {"place", PARAMETER_INTEGER, .help = "counted from 1, at the head of the queue"},
    {"port", PARAMETER_INTEGER, .help = "a TCP port"},
    {"position", .help = "the id of the message to start at; in a stream its offset, or end for the last few"},
    {"pre-hashed-password", PARAMETER_SWITCH, .help = "the password is a hash from hash_password"},
    {"priority", PARAMETER_INTEGER, .preset = "0", .help = "of the policies that match, the highest applies"},
    {"property", .help = "only messages with a property of this name, such as app_id"},
    {"property-value", .help = "only messages in which that property, or any, is exactly this"},
    {"queue-pattern", .help = "only queues that match this regular expression"},
    {"queue-timeout", PARAMETER_INTEGER, .help = "seconds in which a queue may still become available (0)"},
    {"rate", PARAMETER_INTEGER, .help = "at most this many messages a second"},
    {"reference", .help = "the name of a consumer or of its group"},
    {"routing-key", .help = "only messages whose routing key contains this"},
    {"routing-keys", .help = "the older name of --binding-keys"},
    {"since", .help = "where to start in a stream or in the audit trail: a time in UTC, such as 2026-05-04T09:30:00Z"},
    {"skip-if-unchanged", PARAMETER_SWITCH, .help = "do nothing if these are the definitions last imported with this option"},
    {"status", PARAMETER_SWITCH, .help = "show what is left, and who is still connected to the old broker"},
    {"strategy", .choices = "all|even", .help = "every queue, or those with an even number of replicas"},
    {"stream", .help = "the name of a stream"},
    {"stream-max-segment-size-bytes", .help = "the step in which retention removes messages, such as 500mb"},
    {"tags", PARAMETER_LIST, .help = "separated by commas"},
    {"to", .choices = "first|last", .help = "the queue in which each message died first, or last (the default)"},
    {"truncate", PARAMETER_INTEGER, .help = "show this many bytes of each body"},
    {"type", .preset = "all", .choices = "all|quorum|stream", .help = "of the queues"},
    {"unacked-seconds", PARAMETER_INTEGER, .help = "how long a consumer may hold a message (300)"},
    {"unit", .help = "of sizes: bytes, kb, mb, gb (the default) or tb; of time: days, weeks (the default), months or years"},
    {"until", .help = "where to end: a time, as for --since"},
    {"used", PARAMETER_SWITCH, .help = "only those in use"},
    {"user", .help = "the user"},
    {"value", PARAMETER_JSON, .help = "any JSON"},
    {"verbose", PARAMETER_SWITCH, .letter = 'v', .help = "with their descriptions"},
    {"vhost-pattern", .help = "only virtual hosts that match this regular expression"},
    {"wait", PARAMETER_SWITCH, .help = "--no-wait returns as soon as it has begun"},
    {"waiting-seconds", PARAMETER_INTEGER, .help = "how long a message may wait (5)"},
    {"within", PARAMETER_INTEGER, .preset = "1", .help = "how many units ahead to look"},
    {"writer", PARAMETER_SWITCH, .help = "only the sequences of named publishers"},
    {"zone", .help = "the node_tags.zone of some nodes"},
    {0},
};
/* clang-format on */

const struct command *command_find(const char *name) {
    for (const struct section *const *section = sections; *section != NULL; section++)
        for (const struct command *command = (*section)->commands; command->name; command++)
            if (strcmp(command->name, name) == 0)
                return command;
    return NULL;
}

const struct parameter *parameter_find(struct bytes name) {
    for (const struct parameter *parameter = parameters; parameter->name != NULL; parameter++)
        if (bytes_is(name, parameter->name))
            return parameter;
    return NULL;
}

bool command_takes_option(const struct command *command, const struct parameter *option) {
    return option->global || words_contain(command->options, ' ', bytes_of(option->name));
}

bool placeholder_next(struct bytes *rest, struct placeholder *out) {
    struct bytes word, before;
    if (!word_next(rest, ' ', &word))
        return false;
    word_next(&word, '<', &before);
    word_next(&word, '>', &out->name);
    out->optional = before.len > 0;
    out->repeats = bytes_starts_with(word, BYTES("..."));
    return true;
}

bool word_next(struct bytes *rest, char separator, struct bytes *word) {
    *word = *rest;
    if (rest->len == 0)
        return false;
    const uint8_t *end = memchr(rest->data, separator, rest->len);
    if (end != NULL)
        word->len = (size_t)(end - rest->data);
    *rest = bytes_skip(*rest, word->len + (end != NULL));
    return true;
}

struct bytes words_of(const char *words) {
    return bytes_of(words != NULL ? words : "");
}

bool words_contain(const char *words, char separator, struct bytes wanted) {
    struct bytes word;
    for (struct bytes rest = words_of(words); word_next(&rest, separator, &word);)
        if (bytes_equal(word, wanted))
            return true;
    return false;
}
