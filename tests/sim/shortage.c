#include "sim/shortage.h"

#include "base/numbers.h"
#include "broker/session.h"
#include "catalog/catalog.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "message/message.h"
#include "os/file.h"
#include "os/process.h"
#include "sim/run.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    WIDTH = 48,
    BODY_BYTES = 16 * 1024, /* together, with the journal's copy, three times the reserve */
    NOTICE_MS = 100,        /* for which the store trusts a measurement */
    LASTS_MS = 1500,
    MESSAGE_TTL_MS = 1000, /* so that the queues drain by themselves */
    /* The first refusal frees the reserve, and so does each restart. A commit that is stuck is
     * refused twenty times a second. */
    MOST_REFUSALS = 6,
};

struct wide_name {
    char text[16];
};

static struct wide_name name_of(unsigned number) {
    struct wide_name name;
    snprintf(name.text, sizeof name.text, "wide-%u", number);
    return name;
}

static bool find_queues(struct site *site, struct queue_def *queues[WIDTH]) {
    for (unsigned i = 0; i < WIDTH; i++)
        if ((queues[i] = site_find_queue(site, name_of(i).text)) == NULL)
            return false;
    return true;
}

static void ignore_result(void *context, const struct catalog_result *result) {
    (void)context, (void)result;
}

static void declare_queues(const struct node_parts *parts) {
    struct buffer arguments = {0};
    table_put_i32(&arguments, "x-message-ttl", MESSAGE_TTL_MS);
    for (unsigned i = 0; i < WIDTH; i++) {
        struct wide_name name = name_of(i);
        struct catalog_command command = {CATALOG_ADD_QUEUE, .vhost = BYTES("/"),
                                          .add_queue = {.name = bytes_of(name.text),
                                                        .durable = true,
                                                        .type = QUEUE_CLASSIC,
                                                        .arguments = buffer_bytes(&arguments)}};
        members_add(&command.add_queue.placement.members, peers_self(parts->peers));
        catalog_submit(parts->catalog, &command, ignore_result, NULL);
    }
    buffer_free(&arguments);
}

static void publish(const struct node_parts *parts, struct queue_def *queues[WIDTH]) {
    static const struct session_handler handler = {0};
    static const uint8_t body[BODY_BYTES];
    struct message message = {
        .properties = BYTES("\x10\x00\x02"), .persistent = true, .body = {body, sizeof body}};
    struct session *session = session_open(parts->broker, queues[0]->vhost, &handler, NULL);
    for (unsigned i = 0; i < WIDTH; i++)
        session_publish_to(session, queues[i], &(struct publish){.message = &message});
    session_close(&session);
}

static void make_short(struct site *site) {
    struct sim *sim = site->run->sim;
    struct sim_conditions *conditions = sim_conditions(site->host);
    struct disk_space space;
    directory_space(site->os, "/", &space);
    /* The inodes that the store keeps free for draining its queues are left to it. */
    struct store_stats store = store_stats(site_parts(site)->store);
    uint64_t promised_files = 2 * min_u64(store.logs, store.files);
    uint64_t kind = sim_random(sim, 3);
    if (kind == 0)
        conditions->disk_bytes =
            space.total_bytes - space.free_bytes + (200 + sim_random(sim, 400)) * KIB;
    else if (kind == 1)
        conditions->disk_files =
            sim_used_files(site->host) + promised_files + 24 + sim_random(sim, 10);
    else
        conditions->open_files = process_file_limit(site->os) + 2; /* the identity and the lock */
    site->may_log_errors |= kind != 2;
    site->run->may_refuse = true;
}

static bool is_unlimited(const struct sim_conditions *conditions) {
    return conditions->disk_bytes >= GIB && conditions->disk_files == 0 &&
           conditions->open_files == 0;
}

void shortage_fan_out(struct site *site) {
    struct sim_conditions *conditions = sim_conditions(site->host);
    struct queue_def *queues[WIDTH];
    if (site->is_ready && site_parts(site) != NULL && !find_queues(site, queues)) {
        declare_queues(site_parts(site));
        run_for(site->run, 100);
    }
    if (!site->is_ready || !find_queues(site, queues) || !is_unlimited(conditions) ||
        store_is_full(site_parts(site)->store))
        return;
    uint64_t disk_bytes = conditions->disk_bytes;
    uint64_t before = sim_disk_counts(site->host).refusals;
    make_short(site);
    run_for(site->run, NOTICE_MS);
    if (site->is_ready && find_queues(site, queues))
        publish(site_parts(site), queues);
    run_for(site->run, LASTS_MS);
    uint64_t refusals = sim_disk_counts(site->host).refusals - before;
    if (refusals > MOST_REFUSALS)
        run_fail(site->run, "%s took on more than it could write: it was refused %" PRIu64 " times",
                 site->host_name, refusals);
    conditions->disk_bytes = disk_bytes;
    conditions->disk_files = conditions->open_files = 0;
}
