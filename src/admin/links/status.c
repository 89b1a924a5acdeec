/* A link's state as JSON, with RabbitMQ's members and some more. */
#include "admin/links/links.h"

#include "base/numbers.h"
#include "bridge/author.h"
#include "bridge/bridges.h"
#include "bridge/federation.h"
#include "bridge/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

struct link_id link_id(const struct link *link) {
    static const struct hash_key fixed = {0, 0};
    struct link_id id;
    snprintf(id.text, sizeof id.text, "%08" PRIx32, (uint32_t)hash_bytes(&fixed, link->name));
    return id;
}

const char *link_problem(const struct link *link) {
    return link->is_failing ? link->last_error.text : link_blockage(link);
}

static json_t *date_json(uint64_t ms) {
    time_t seconds = (time_t)(ms / 1000);
    struct tm date;
    char text[32];
    strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", gmtime_r(&seconds, &date));
    return json_string(text);
}

static json_t *time_or_null(uint64_t ms) {
    return ms != 0 ? json_integer((json_int_t)ms) : json_null();
}

static const char *state_of(const struct link *link, const char *if_failing) {
    if (link->is_failing && link->is_wanted)
        return if_failing;
    return link->phase == LINK_RUNNING ? "running" : "starting";
}

static void describe_shovel(json_t *row, const struct link *link) {
    static const char *const members[][2] = {
        {"src_queue", "src-queue"},       {"src_exchange", "src-exchange"},
        {"src_address", "src-address"},   {"src_exchange_key", "src-exchange-key"},
        {"dest_queue", "dest-queue"},     {"dest_exchange", "dest-exchange"},
        {"dest_address", "dest-address"}, {"dest_exchange_key", "dest-exchange-key"}};
    struct bytes settings = link->settings;
    json_set_bytes(row, "name", link->own_name);
    json_set_bytes(row, "type", BYTES("dynamic"));
    json_set_bytes(row, "state", bytes_of(state_of(link, "terminated")));
    json_set_bytes(row, "src_uri", bytes_of(link->sides[SOURCE].uri.shown));
    json_set_bytes(row, "dest_uri", bytes_of(link->sides[DESTINATION].uri.shown));
    json_set_bytes(row, "src_protocol", setting_text(settings, "src-protocol", BYTES("amqp091")));
    json_set_bytes(row, "dest_protocol", setting_text(settings, "dest-protocol", BYTES("amqp091")));
    for (size_t i = 0; i < ARRAY_LEN(members); i++)
        if (setting_is_given(settings, members[i][1]))
            json_set_bytes(row, members[i][0], setting(settings, members[i][1]).data);
    json_object_set_new(row, "remaining",
                        link->limit == UINT64_MAX
                            ? json_string("unlimited")
                            : json_integer((json_int_t)(link->limit - link->moved)));
    if (link->reads_stream)
        json_set_count(row, "next_offset", link->next_offset);
    if (!link->has_counts)
        return;
    json_object_set_new(row, "waiting",
                        json_boolean(link->other_consumers > 0 && !link->reads_stream));
    json_set_count(row, "running_since", link->changed_at_ms);
    uint64_t taken_since =
        subtract_saturating(link->moved + link->pump.parcels.count, link->taken_when_counted);
    json_set_count(
        row, "source_messages",
        subtract_saturating(link->source_messages, link->reads_stream ? 0 : taken_since));
    json_set_count(row, "source_consumers", link->other_consumers);
}

static void describe_federation(json_t *row, const struct link *link) {
    json_set_bytes(row, "type", bytes_of(link->kind->name));
    json_set_bytes(row, link->kind->name, link->own_name);
    json_set_bytes(row, link->kind == &queue_link ? "upstream_queue" : "upstream_exchange",
                   federation_upstream_name(link));
    json_set_bytes(row, "upstream", link->parameter_name);
    json_set_bytes(row, "status", bytes_of(state_of(link, "error")));
    json_set_bytes(row, "uri", bytes_of(link->sides[SOURCE].uri.shown));
}

/* A pace is taken over several seconds, which a new link has not yet run for. */
static double rate_of(const struct link *link) {
    uint64_t running_ms = link->loop->now_ms - link->running_since_ms;
    if (link->last_error_at_ms == 0 && running_ms < PACE_PERIOD_MS &&
        link->pace.total == link->pace.in_period + link->pace.in_former)
        return (double)link->pace.total * 1000 / (double)max_u64(running_ms, 1000);
    return pace_rate(link->pace, link->loop->now_ms);
}

static json_t *describe(const struct admin_options *node, const struct link *link) {
    json_t *row = json_pack(
        "{ss ss so ss? so ss sI sI sf so so}", "id", link_id(link).text, "kind", link->kind->name,
        "vhost", json_from_bytes(link->vhost), "node", link->is_wanted ? node->node_name : NULL,
        "timestamp", date_json(link->changed_at_ms), "blocked_status",
        link_blockage(link) != NULL ? "blocked" : "running", "forwarded", (json_int_t)link->moved,
        "pending", (json_int_t)link->pump.parcels.count, "rate", rate_of(link), "last_moved_at",
        time_or_null(link->last_moved_at_ms), "author", json_from_bytes(author_name(link->author)));
    (link->kind->is_federation ? describe_federation : describe_shovel)(row, link);
    const char *problem = link->is_wanted ? link_problem(link) : "no node runs it at present";
    if (problem != NULL)
        json_set_bytes(row, link->kind->is_federation ? "error" : "reason", bytes_of(problem));
    if (link->last_error_at_ms != 0) {
        json_set_bytes(row, "last_error", bytes_of(link->last_error.text));
        json_set_count(row, "last_error_at", link->last_error_at_ms);
    }
    return row;
}

void links_report(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    const struct admin_options *node = admin_node(admin);
    json_t *rows = json_array();
    for (struct link *link = NULL; (link = bridges_next_link(node->bridges, link)) != NULL;)
        json_array_append_new(rows, describe(node, link));
    call_return(call, rows);
}

static json_t *identity_of(const json_t *row) {
    static const char *const members[] = {"id", "vhost", "name", "exchange", "queue"};
    struct buffer text = {0};
    for (size_t i = 0; i < ARRAY_LEN(members); i++)
        write_bytes(&text, json_bytes(json_object_get(row, members[i])));
    json_t *identity = json_from_bytes(buffer_bytes(&text));
    buffer_free(&text);
    return identity;
}

json_t *links_merge(json_t *results) {
    json_t *by_identity = json_object(), *rows = json_array(), *of_node, *row;
    const char *name;
    size_t index;
    json_object_foreach(results, name, of_node) {
        json_array_foreach(of_node, index, row) {
            json_t *identity = identity_of(row);
            struct bytes key = json_bytes(identity);
            if (json_is_string(json_object_get(row, "node")) ||
                json_object_getn(by_identity, (const char *)key.data, key.len) == NULL)
                json_object_setn_nocheck(by_identity, (const char *)key.data, key.len, row);
            json_decref(identity);
        }
    }
    json_object_foreach(by_identity, name, row) {
        json_array_append(rows, row);
    }
    json_decref(by_identity);
    return rows;
}
