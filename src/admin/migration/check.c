/* What a migration would bring over, what would behave differently, and what stands in its way. */
#include "admin/migration/migration.h"

#include "admin/state.h"
#include "bridge/settings.h"
#include "cluster/peers/peers.h"
#include "queue/settings/argument_table.h"

#include <inttypes.h>
#include <stdarg.h>

const struct old_broker_question migration_check_questions[] = {
    {"overview", "overview"},      {"definitions", "definitions"},          {"nodes", "nodes"},
    {"queues", OLD_BROKER_QUEUES}, {"connections", OLD_BROKER_CONNECTIONS}, {0}};

struct check {
    const struct admin *admin;
    const struct old_broker *old;
    const json_t *overview, *definitions;
    json_t *vhosts; /* by name, each true if it has a queue to move */
    json_t *obstacles, *differences;
    json_t *subjects; /* for each remark, the queues or exchanges that it is about */
};

__attribute__((format(printf, 2, 3))) static void say(json_t *sentences, const char *format, ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    json_array_append_new(sentences, json_from_bytes(buffer_bytes(&text)));
    buffer_free(&text);
}

/* Remarks are gathered, so that thousands of like queues make one sentence. */
static void remark(struct check *check, const char *noun, const json_t *entry, const char *text) {
    json_t *subjects = json_object_get(check->subjects, text);
    if (subjects == NULL)
        json_object_set_new_nocheck(check->subjects, text, subjects = json_array());
    say(subjects, "%s '%.*s' in vhost '%.*s'", noun, BYTES_ARG(row_text(entry, "name")),
        BYTES_ARG(row_text(entry, "vhost")));
}

static void say_remarks(struct check *check) {
    const char *text;
    json_t *subjects;
    json_object_foreach(check->subjects, text, subjects) {
        const char *first = json_string_value(json_array_get(subjects, 0));
        size_t others = json_array_size(subjects) - 1;
        if (others == 0)
            say(check->differences, "%s: %s", first, text);
        else
            say(check->differences, "%s, and %zu more: %s", first, others, text);
    }
}

static const json_t *find_row(const json_t *rows, const char *member, struct bytes value) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (bytes_equal(row_text(json_array_get(rows, i), member), value))
            return json_array_get(rows, i);
    return NULL;
}

static void check_plugins(struct check *check, const json_t *nodes) {
    const struct admin_host *host = &check->admin->node.host;
    const json_t *node = find_row(nodes, "name", row_text(check->overview, "node"));
    json_t *own = host->plugins(host->ctx), *name;
    size_t index;
    json_array_foreach(json_object_get(node, "enabled_plugins"), index, name) {
        const json_t *plugin = find_row(own, "name", json_bytes(name));
        if (!row_flag(plugin, "running"))
            say(check->differences, "plugin '%.*s': %s", BYTES_ARG(json_bytes(name)),
                plugin != NULL ? "it is built in, but not enabled here" : "Coney lacks it");
    }
    json_decref(own);
}

/* With `port` 0, on any. */
static bool listens(const struct admin *admin, struct bytes protocol, uint64_t port) {
    for (size_t i = 0; i < admin->listener_count; i++)
        if (bytes_is(protocol, admin->listeners[i].protocol) &&
            (port == 0 || port == admin->listeners[i].address.port))
            return true;
    return false;
}

static void check_listeners(struct check *check) {
    const json_t *listener;
    size_t index;
    bool is_this_broker = false;
    json_array_foreach(json_object_get(check->overview, "listeners"), index, listener) {
        struct bytes protocol = row_text(listener, "protocol"), node = row_text(listener, "node");
        uint64_t port = json_count(listener, "port");
        is_this_broker |= bytes_is(node, check->admin->node.node_name) &&
                          listens(check->admin, protocol, port) &&
                          bytes_is(row_text(check->overview, "product_name"), "Coney");
        if (bytes_equal(node, row_text(check->overview, "node")) &&
            !bytes_is(protocol, "clustering") && !listens(check->admin, protocol, 0))
            say(check->differences,
                "protocol '%.*s': the old broker serves it on port %" PRIu64
                ", and this node has no port for it",
                BYTES_ARG(protocol), port);
    }
    if (is_this_broker)
        say(check->obstacles, "%s seems to be this very broker", check->old->shown);
}

static void check_protocols(struct check *check) {
    static const char *const notes[][3] = {
        {"mqtt", "mqtt/ssl",
         "retained messages do not come over, and clients must subscribe again"},
        {"stream", "stream/ssl", "the sequences of named publishers do not come over"}};
    const json_t *listeners = json_object_get(check->overview, "listeners");
    for (size_t i = 0; i < ARRAY_LEN(notes); i++)
        if (find_row(listeners, "protocol", bytes_of(notes[i][0])) != NULL ||
            find_row(listeners, "protocol", bytes_of(notes[i][1])) != NULL)
            say(check->differences, "protocol '%s': %s", notes[i][0], notes[i][2]);
}

static void check_exchanges(struct check *check, json_t *definitions) {
    json_t *unknown = definitions_drop_unknown_exchanges(definitions), *entry;
    size_t index;
    json_array_foreach(unknown, index, entry) {
        say(check->obstacles, "exchange '%.*s' in vhost '%.*s': Coney lacks its type, '%.*s'",
            BYTES_ARG(row_text(entry, "name")), BYTES_ARG(row_text(entry, "vhost")),
            BYTES_ARG(row_text(entry, "type")));
    }
    json_decref(unknown);
    json_array_foreach(json_object_get(definitions, "exchanges"), index, entry) {
        struct bytes type = row_text(entry, "type");
        if (bytes_is(type, "x-consistent-hash") || bytes_is(type, "x-modulus-hash"))
            remark(check, "exchange", entry, "a key may hash to another queue here");
        else if (bytes_is(type, "x-delayed-message"))
            remark(check, "exchange", entry,
                   "messages that it is delaying come over only when they are due, and are not "
                   "counted before then");
    }
}

static void check_links(struct check *check) {
    const json_t *entry;
    size_t index;
    json_array_foreach(json_object_get(check->definitions, "parameters"), index, entry) {
        struct bytes component = row_text(entry, "component");
        if (bytes_is(component, COMPONENT_SHOVEL) || bytes_is(component, COMPONENT_UPSTREAM))
            remark(check, bytes_is(component, COMPONENT_SHOVEL) ? "shovel" : "upstream", entry,
                   "it runs on both brokers until you delete it on the old one, so what it takes "
                   "from an exchange may arrive twice");
    }
}

static bool is_known_argument(const char *name) {
    for (size_t i = 0; i < ARG_COUNT; i++)
        if (queue_arguments[i].name != NULL && strcmp(queue_arguments[i].name, name) == 0)
            return true;
    return false;
}

static void check_queue(struct check *check, const json_t *queue) {
    const char *name;
    json_t *value;
    struct error text;
    struct peer_info nodes[CLUSTER_NODES_MAX];
    json_object_foreach(json_object_get(queue, "arguments"), name, value) {
        if (strncmp(name, "x-", 2) == 0 && !is_known_argument(name)) {
            error_set(&text, REPLY_PLAIN, "the argument '%s' has no effect here", name);
            remark(check, "queue", queue, text.text);
        }
    }
    if (listed_setting(queue, "message-ttl") != NULL)
        remark(check, "queue", queue, "the TTL of a message starts again when it is moved");
    if (bytes_is(row_text(queue, "type"), "stream"))
        remark(check, "stream", queue,
               "its copy has offsets from 0 and the time of the copy, and no stored offsets");
    if (json_array_size(json_object_get(queue, "members")) >
        peers_list(check->admin->node.peers, nodes))
        remark(check, "queue", queue, "it has more replicas than this cluster has nodes");
}

static void check_queues(struct check *check, const json_t *listed, json_t *report) {
    json_t *rows = json_array(), *queue;
    uint64_t messages = 0;
    size_t index;
    json_array_foreach(listed, index, queue) {
        struct bytes vhost = row_text(queue, "vhost");
        const char *stays = migration_why_it_stays(queue);
        if (json_object_getn(check->vhosts, (const char *)vhost.data, vhost.len) == NULL)
            continue;
        bool waits =
            json_count(queue, "consumers") > 0 && !bytes_is(row_text(queue, "type"), "stream");
        if (stays == NULL) {
            json_object_setn(check->vhosts, (const char *)vhost.data, vhost.len, json_true());
            messages += json_count(queue, "messages");
            check_queue(check, queue);
        }
        json_array_append_new(
            rows, json_pack("{sO? sO? sO? ss sI sI ss*}", "vhost", json_object_get(queue, "vhost"),
                            "name", json_object_get(queue, "name"), "type",
                            json_object_get(queue, "type"), "state",
                            stays != NULL ? "staying"
                            : waits       ? "waiting"
                                          : "ready",
                            "left", (json_int_t)json_count(queue, "messages"), "consumers",
                            (json_int_t)json_count(queue, "consumers"), "reason", stays));
    }
    json_object_set_new(report, "queues", rows);
    json_set_count(report, "messages", messages);
}

/* The rights of a user of another back end, such as LDAP, are not in the definitions. */
static void check_rights(struct check *check, const json_t *all) {
    const struct old_broker *old = check->old;
    const char *user = old->amqp.user != NULL ? old->amqp.user : old->api.user, *vhost;
    json_t *closed = json_copy(check->vhosts), *entry;
    size_t index;
    json_array_foreach(json_object_get(all, "permissions"), index, entry) {
        struct bytes name = row_text(entry, "vhost");
        if (bytes_is(row_text(entry, "user"), user))
            json_object_deln(closed, (const char *)name.data, name.len);
    }
    json_object_foreach(closed, vhost, entry) {
        if (json_is_true(entry) && find_row(json_object_get(all, "users"), "name", bytes_of(user)))
            say(check->obstacles,
                "user '%s' has no permissions in vhost '%s' on the old broker, so cannot read its "
                "queues",
                user, vhost);
    }
    json_decref(closed);
}

static json_t *count_sections(const json_t *definitions) {
    static const char *const sections[] = {"vhosts",     "users",     "permissions", "policies",
                                           "parameters", "exchanges", "queues",      "bindings"};
    json_t *counts = json_object();
    for (size_t i = 0; i < ARRAY_LEN(sections); i++)
        json_set_count(counts, sections[i],
                       json_array_size(json_object_get(definitions, sections[i])));
    return counts;
}

json_t *migration_check(struct request *req, const struct old_broker *old, const json_t *answers,
                        json_t *definitions) {
    struct check check = {request_admin(req),
                          old,
                          json_object_get(answers, "overview"),
                          definitions,
                          .vhosts = request_keep(req, json_object()),
                          .obstacles = json_array(),
                          .differences = json_array(),
                          .subjects = request_keep(req, json_object())};
    json_t *names = json_array(), *entry;
    size_t index;
    json_array_foreach(json_object_get(definitions, "vhosts"), index, entry) {
        struct bytes name = row_text(entry, "name");
        json_object_setn(check.vhosts, (const char *)name.data, name.len, json_false());
        json_array_append_new(names, json_from_bytes(name));
    }
    json_t *clients = migration_clients(json_object_get(answers, "connections"), check.vhosts);
    json_t *report = json_pack(
        "{sO? sO? so so so so}", "product", json_object_get(check.overview, "product_name"),
        "version", json_object_get(check.overview, "product_version"), "vhosts", names, "obstacles",
        check.obstacles, "differences", check.differences, "clients", clients);
    json_set_bytes(report, "from", bytes_of(old->shown));
    json_set_bytes(report, "amqp", bytes_of(old->amqp.shown));
    check_plugins(&check, json_object_get(answers, "nodes"));
    check_listeners(&check);
    check_protocols(&check);
    check_exchanges(&check, definitions);
    check_links(&check);
    check_queues(&check, json_object_get(answers, "queues"), report);
    check_rights(&check, json_object_get(answers, "definitions"));
    say_remarks(&check);
    json_object_set_new(report, "definitions", count_sections(definitions));
    return report;
}
