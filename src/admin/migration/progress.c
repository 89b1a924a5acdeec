/* How far a migration has come, from the old broker's list of queues and the links' own counts.
 * That list is some seconds old, so a link's count comes first. */
#include "admin/migration/migration.h"

#include "admin/links/links.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "bridge/settings.h"
#include "os/os.h"

enum {
    SETTLED_MS = 2000,
    STREAM_PAUSE_MS = 1000, /* the length that RabbitMQ gives for a stream is seconds old */
    /* A stream's length also counts its consumers' stored offsets, which are never delivered. */
    STREAM_ENDED_MS = 10000,
};

struct surveying {
    struct survey survey;
    struct catalog *catalog;
    uint64_t now_ms;
    void (*done)(struct request *req, void *ctx, const struct survey *survey);
    void *ctx;
};

const char *migration_why_it_stays(const json_t *listed) {
    if (row_flag(listed, "exclusive"))
        return "it is exclusive";
    if (!row_flag(listed, "durable"))
        return "it is not durable";
    if (row_flag(listed, "auto_delete"))
        return "it is auto-delete, so the move would delete it there";
    if (bytes_starts_with(row_text(listed, "name"), BYTES("amq.")))
        return "its name is reserved";
    return NULL;
}

const json_t *listed_setting(const json_t *listed, const char *key) {
    char argument[64];
    snprintf(argument, sizeof argument, "x-%s", key);
    const json_t *given = json_object_get(json_object_get(listed, "arguments"), argument);
    return given != NULL
               ? given
               : json_object_get(json_object_get(listed, "effective_policy_definition"), key);
}

static void judge_without_link(struct progress *queue) {
    bool is_counted = json_is_integer(json_object_get(queue->listed, "messages"));
    queue->has_backlog =
        queue->consumers == 0 && (queue->left > 0 || !(is_counted || queue->tally.exists));
    if (queue->listed != NULL && !queue->is_here)
        queue->reason = "it is not declared here yet: if that lasts, the log says why";
    if (queue->listed == NULL)
        queue->state = PROGRESS_GONE;
    else if (!queue->is_here)
        queue->state = PROGRESS_STUCK;
    else if (queue->is_stream)
        queue->state = PROGRESS_STARTING;
    else if (queue->consumers > 0)
        queue->state = PROGRESS_WAITING;
    else
        queue->state = queue->has_backlog ? PROGRESS_QUEUED : PROGRESS_FOLLOWING;
}

static uint64_t left_in_stream(const struct progress *queue, uint64_t still_ms) {
    uint64_t pending = json_count(queue->link, "pending");
    if (pending == 0 && still_ms >= STREAM_ENDED_MS)
        return 0;
    uint64_t length = max_u64(json_count(queue->link, "source_messages"), queue->left);
    return max_u64(subtract_saturating(length, queue->moved), pending);
}

static void judge_link(struct progress *queue, uint64_t now_ms) {
    const json_t *link = queue->link;
    queue->reason = json_is_string(json_object_get(link, "node"))
                        ? json_string_value(json_object_get(link, "reason"))
                        : NULL;
    queue->state = queue->reason != NULL ? PROGRESS_STUCK : PROGRESS_STARTING;
    if (!bytes_is(row_text(link, "state"), "running") || !json_object_get(link, "source_messages"))
        return;
    uint64_t listed = queue->left;
    uint64_t still_ms = subtract_saturating(
        now_ms, max_u64(json_count(link, "last_moved_at"), json_count(link, "running_since")));
    queue->consumers = json_count(link, "source_consumers");
    queue->left = queue->is_stream
                      ? left_in_stream(queue, still_ms)
                      : json_count(link, "source_messages") + json_count(link, "pending");
    if (row_flag(link, "waiting"))
        queue->left += json_count(queue->listed, "messages_unacknowledged");
    queue->is_unsettled =
        queue->left == 0 && (still_ms < SETTLED_MS || (listed > 0 && !queue->is_stream));
    bool is_moving = queue->left > 0 || (queue->is_stream && still_ms < STREAM_PAUSE_MS);
    if (queue->reason == NULL)
        queue->state = row_flag(link, "waiting") ? PROGRESS_WAITING
                       : is_moving               ? PROGRESS_MOVING
                                                 : PROGRESS_FOLLOWING;
}

static void add_queue(struct surveying *surveying, const json_t *listed, const json_t *link) {
    struct survey *survey = &surveying->survey;
    struct bytes name = row_text(listed != NULL ? listed : link, "name");
    struct bytes vhost_name = row_text(listed != NULL ? listed : link, "vhost");
    const struct vhost *vhost = catalog_find_vhost(surveying->catalog, vhost_name);
    if (migration_record(vhost) == NULL)
        return;
    struct progress *queue = &survey->queues[survey->count++];
    *queue = (struct progress){
        vhost_name,
        name,
        listed,
        link,
        .is_stream =
            bytes_is(row_text(listed, "type"), "stream") || json_object_get(link, "next_offset"),
        .has_link = vhost_find_parameter(vhost, BYTES(COMPONENT_MIGRATED_QUEUE), name) != NULL,
        .is_here = vhost_find_queue(vhost, name) != NULL,
        .tally = migration_tally(vhost, name, survey->old),
        .left = json_count(listed, "messages"),
        .consumers = json_count(listed, "consumers")};
    queue->moved = queue->tally.moved + (queue->has_link ? json_count(link, "forwarded") : 0);
    queue->is_outdated = queue->has_link && !migration_link_is_current(vhost, name, survey->old);
    survey->links += queue->has_link && !queue->is_stream;
    if (listed != NULL && (queue->reason = migration_why_it_stays(listed)) != NULL)
        queue->state = PROGRESS_STAYING;
    else if (queue->is_outdated)
        queue->state = PROGRESS_STARTING;
    else if (queue->has_link && (listed != NULL || survey->answers == NULL))
        judge_link(queue, surveying->now_ms);
    else
        judge_without_link(queue);
}

static const char *key_of(struct buffer *key, const json_t *row) {
    key->len = 0;
    write_bytes(key, row_text(row, "vhost"));
    write_u8(key, '\0');
    write_bytes(key, row_text(row, "name"));
    return (const char *)key->data;
}

static void on_links(struct request *req, void *ctx, json_t *results) {
    struct surveying *surveying = ctx;
    struct survey *survey = &surveying->survey;
    json_t *rows = request_keep(req, links_merge(results)), *row;
    json_t *links = request_keep(req, json_object());
    json_t *listed = json_object_get(survey->answers, "queues");
    struct buffer *key = request_buffer(req);
    size_t index;
    json_array_foreach(rows, index, row) {
        const char *text = key_of(key, row);
        if (bytes_is(row_text(row, "kind"), "migration"))
            json_object_setn_nocheck(links, text, key->len, row);
    }
    surveying->now_ms = os_loop(request_node(req)->os)->wall_ms;
    survey->queues = request_alloc(req, (json_array_size(listed) + json_object_size(links)) *
                                            sizeof *survey->queues);
    json_array_foreach(listed, index, row) {
        const char *text = key_of(key, row);
        add_queue(surveying, row, json_object_getn(links, text, key->len));
        json_object_deln(links, text, key->len);
    }
    const char *name;
    json_object_foreach(links, name, row) {
        add_queue(surveying, NULL, row);
    }
    /* The job is about to give these a link, and their listed counts may be out of date. */
    for (size_t i = 0; i < survey->count && survey->links < MIGRATION_MOST_LINKS; i++)
        if (!survey->queues[i].has_link && survey->queues[i].state < PROGRESS_STUCK)
            survey->queues[i].state = PROGRESS_STARTING;
    surveying->done(req, surveying->ctx, survey);
}

static void on_answers(struct request *req, void *ctx, json_t *answers, const struct error *err) {
    struct surveying *surveying = ctx;
    surveying->survey.answers = answers;
    if (err != NULL)
        surveying->survey.err = *err;
    remote_gather(req, "links.list", NULL, on_links, surveying);
}

void migration_survey(struct request *req, enum survey_depth depth,
                      void (*done)(struct request *req, void *ctx, const struct survey *survey),
                      void *ctx) {
    static const struct old_broker_question questions[] = {
        {"connections", OLD_BROKER_CONNECTIONS}, {"queues", OLD_BROKER_QUEUES}, {0}};
    struct surveying *surveying = request_alloc(req, sizeof *surveying);
    struct catalog *catalog = request_node(req)->catalog;
    *surveying =
        (struct surveying){.survey.old = migration_old_broker(req, migration_first_record(catalog)),
                           .catalog = catalog,
                           .done = done,
                           .ctx = ctx};
    if (depth == SURVEY_LINKS)
        on_answers(req, surveying, NULL, NULL);
    else
        old_broker_ask(req, surveying->survey.old, questions + (depth == SURVEY_QUEUES), on_answers,
                       surveying);
}

json_t *migration_clients(const json_t *connections, const json_t *vhosts) {
    json_t *clients = json_array(), *row;
    size_t index;
    json_array_foreach(connections, index, row) {
        const json_t *properties = json_object_get(row, "client_properties");
        struct bytes label = row_text(properties, "connection_name");
        struct bytes vhost = row_text(row, "vhost");
        bool is_link = bytes_is(row_text(properties, "product"), "Coney") &&
                       bytes_starts_with(label, BYTES("migration '"));
        if (!is_link && json_object_getn(vhosts, (const char *)vhost.data, vhost.len) != NULL)
            json_array_append_new(
                clients,
                json_pack("{sO? sO? sO? sO? sO? so so}", "name", json_object_get(row, "name"),
                          "vhost", json_object_get(row, "vhost"), "user",
                          json_object_get(row, "user"), "host", json_object_get(row, "peer_host"),
                          "protocol", json_object_get(row, "protocol"), "client",
                          json_from_bytes(row_text(properties, "product")), "label",
                          json_from_bytes(label)));
    }
    return clients;
}

static double rate_of(const struct progress *queue) {
    return json_number_value(json_object_get(queue->link, "rate"));
}

static json_t *queue_json(const struct progress *queue) {
    static const char *const states[] = {
        [PROGRESS_STARTING] = "starting",   [PROGRESS_QUEUED] = "queued",
        [PROGRESS_WAITING] = "waiting",     [PROGRESS_MOVING] = "moving",
        [PROGRESS_FOLLOWING] = "following", [PROGRESS_STUCK] = "stuck",
        [PROGRESS_STAYING] = "staying",     [PROGRESS_GONE] = "gone"};
    return json_pack("{so so sO? ss sI sI sI sf ss*}", "vhost", json_from_bytes(queue->vhost),
                     "name", json_from_bytes(queue->name), "type",
                     json_object_get(queue->listed, "type"), "state", states[queue->state], "left",
                     (json_int_t)queue->left, "moved", (json_int_t)queue->moved, "consumers",
                     (json_int_t)queue->consumers, "rate", rate_of(queue), "reason", queue->reason);
}

static bool is_worth_a_row(const struct progress *queue) {
    return queue->left > 0 || queue->moved > 0 ||
           (queue->state != PROGRESS_FOLLOWING && queue->state != PROGRESS_STAYING);
}

json_t *migration_status(struct request *req, const struct survey *survey) {
    const struct catalog *catalog = request_node(req)->catalog;
    json_t *rows = json_array(), *names = json_array(), *vhosts = request_keep(req, json_object());
    uint64_t left = 0, moved = 0, movable = 0, started_at_ms = 0;
    double rate = 0;
    catalog_for_each (struct vhost, vhost, &catalog->vhosts) {
        if (migration_record(vhost) == NULL)
            continue;
        started_at_ms = migration_started_at_ms(migration_record(vhost));
        json_array_append_new(names, json_from_bytes(vhost->name));
        json_object_setn_nocheck(vhosts, (const char *)vhost->name.data, vhost->name.len,
                                 json_null());
    }
    for (const struct progress *queue = survey->queues; queue < survey->queues + survey->count;
         queue++) {
        if (is_worth_a_row(queue))
            json_array_append_new(rows, queue_json(queue));
        left += queue->left;
        moved += queue->moved;
        rate += rate_of(queue);
        if (queue->state != PROGRESS_WAITING && queue->state != PROGRESS_STAYING)
            movable += queue->left;
    }
    json_t *status = json_pack(
        "{ss so so sI so sI sI sI sf so}", "state", "running", "from",
        json_from_bytes(bytes_of(survey->old->shown)), "vhosts", names, "started_at",
        (json_int_t)started_at_ms, "queues", rows, "moved", (json_int_t)moved, "left",
        (json_int_t)left, "movable", (json_int_t)movable, "rate", rate, "seconds_left",
        rate >= 1 ? json_integer((json_int_t)((double)movable / rate + 0.5)) : json_null());
    json_set_bytes(status, "amqp", bytes_of(survey->old->amqp.shown));
    const json_t *connections = json_object_get(survey->answers, "connections");
    if (connections != NULL)
        json_object_set_new(status, "clients", migration_clients(connections, vhosts));
    if (survey->err.text[0] != '\0')
        json_set_bytes(status, "from_error", bytes_of(survey->err.text));
    return status;
}
