/* reaper.c: looks after stored sessions that no node holds, on the node that leads their log: those
 * whose will or expiry is due, and those whose holder has gone without storing them. */
#include "base/numbers.h"
#include "broker/stats.h"
#include "protocol/mqtt/job.h"
#include "protocol/mqtt/stored.h"

enum { PAUSE_MS = 100, MOST_TENDED_AT_ONCE = 256, MOST_ROWS_SCANNED = 8192 };

/* A search of one log for sessions whose holder has gone. */
struct search {
    struct buffer after;
    bool is_over, is_led;
    uint64_t log_id;
};

struct reaper {
    struct mqtt_service *service;
    struct kv_watcher watcher;
    struct timer timer;
    struct id_map searches; /* by the id of each log that this node leads */
};

struct round {
    struct reaper *reaper;
    unsigned room;
    uint64_t next_ms; /* cluster time */
};

static void wake_within(struct reaper *reaper, uint64_t delay_ms) {
    struct loop *loop = reaper->service->server->loop;
    if (!timer_is_running(&reaper->timer) || reaper->timer.due_ms > loop->now_ms + delay_ms)
        timer_start(loop, &reaper->timer, delay_ms);
}

/* It reads the log before it writes, so no row changes within this call. */
static void tend(struct round *round, struct vhost *vhost, struct bytes client_id,
                 struct bytes due_key) {
    struct mqtt_service *service = round->reaper->service;
    mqtt_session_key(&service->key, vhost, client_id);
    round->room--;
    if (name_map_find(&service->sessions, buffer_bytes(&service->key)) == NULL)
        mqtt_session_tend(mqtt_session_new(service, vhost, client_id), due_key);
}

static void tend_due(struct round *round, struct vhost *vhost, const struct kv_rows *rows) {
    uint64_t now_ms = mqtt_service_now_ms(round->reaper->service);
    for (const struct kv_row *row = kv_rows_first(rows, DUE_ROWS, (struct bytes){0}); row != NULL;
         row = kv_row_next(row, DUE_ROWS)) {
        struct cursor key = cursor_over(bytes_skip(row->key, DUE_ROWS.len));
        uint64_t due_ms = read_u64(&key);
        round->next_ms = min_u64(round->next_ms, due_ms);
        if (due_ms > now_ms || round->room == 0)
            return;
        tend(round, vhost, key.rest, row->key);
    }
}

static void search_on(struct round *round, struct vhost *vhost, const struct kv_rows *rows,
                      struct search *search) {
    const struct peers *peers = round->reaper->service->server->peers;
    const struct kv_row *row = kv_rows_first(rows, SESSION_ROWS, buffer_bytes(&search->after));
    for (size_t scanned = 0; row != NULL && round->room > 0 && scanned < MOST_ROWS_SCANNED;
         row = kv_row_next(row, SESSION_ROWS), scanned++) {
        struct session_record record;
        struct bytes client_id;
        search->after.len = 0;
        write_bytes(&search->after, row->key);
        if (stored_is_record(row->key, &client_id) && read_session_record(row->value, &record) &&
            record.left_ms == 0 && stored_holder_is_gone(peers, &record))
            tend(round, vhost, client_id, (struct bytes){0});
    }
    search->is_over = row == NULL;
    if (!search->is_over)
        round->next_ms = 0;
}

static void visit(struct round *round, struct vhost *vhost) {
    struct reaper *reaper = round->reaper;
    const struct queue_def *log = vhost_find_kv(vhost, SESSIONS_LOG);
    struct queue_report unused;
    if (log == NULL || !broker_queue_report(reaper->service->server->broker, log, &unused))
        return;
    struct search *search = id_map_get(&reaper->searches, log->id);
    if (search == NULL) {
        search = memory_zalloc(sizeof *search);
        search->log_id = log->id;
        id_map_put(&reaper->searches, log->id, search);
    }
    search->is_led = true;
    tend_due(round, vhost, kv_local_rows(log));
    if (!search->is_over)
        search_on(round, vhost, kv_local_rows(log), search);
}

static void forget_searches(struct reaper *reaper, bool keeps_led) {
    size_t count = reaper->searches.count;
    void **searches = id_map_values(&reaper->searches);
    for (size_t i = 0; i < count; i++) {
        struct search *search = searches[i];
        if (keeps_led && search->is_led) {
            search->is_led = false;
            continue;
        }
        id_map_remove(&reaper->searches, search->log_id);
        buffer_free(&search->after);
        free(search);
    }
    free((void *)searches);
}

static void run_round(struct timer *timer) {
    struct reaper *reaper = container_of(timer, struct reaper, timer);
    struct round round = {reaper, MOST_TENDED_AT_ONCE, UINT64_MAX};
    catalog_for_each (struct vhost, vhost, &reaper->service->server->catalog->vhosts)
        visit(&round, vhost);
    forget_searches(reaper, true);
    if (round.next_ms != UINT64_MAX)
        wake_within(reaper, max_u64(subtract_saturating(round.next_ms,
                                                        mqtt_service_now_ms(reaper->service)),
                                    PAUSE_MS));
}

static void on_log_changed(struct task *task) {
    wake_within(container_of(task, struct reaper, watcher.task), PAUSE_MS);
}

void reaper_look_again(struct reaper *reaper) {
    forget_searches(reaper, false);
    wake_within(reaper, PAUSE_MS);
}

struct reaper *reaper_new(struct mqtt_service *service) {
    struct reaper *reaper = memory_alloc(sizeof *reaper);
    *reaper = (struct reaper){service, .watcher.task.run = on_log_changed, .timer.run = run_round};
    kv_watch(service->server->broker, &reaper->watcher);
    wake_within(reaper, PAUSE_MS);
    return reaper;
}

void reaper_free(struct reaper **handle) {
    struct reaper *reaper = *handle;
    kv_unwatch(&reaper->watcher);
    timer_stop(reaper->service->server->loop, &reaper->timer);
    forget_searches(reaper, false);
    id_map_free(&reaper->searches);
    free(reaper);
    *handle = NULL;
}
