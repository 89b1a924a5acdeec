/* Drives the core of classic and quorum queues by mail, with random settings and operations, and
 * compares every answer with a list of messages that does the same the obvious way. */
#include "base/numbers.h"
#include "base/ring.h"
#include "cluster/clock.h"
#include "codec/amqp091/table.h"
#include "queue/question.h"
#include "queue/queue.h"
#include "queue/settings/settings.h"
#include "unit/memory_log.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEEDS = 300, STEPS = 250, MOST_MESSAGES = STEPS * 8, NODE = 1, CONSUMER = 7, NONE = -1 };

struct model_message {
    enum { READY, HELD, DELAYED, GONE } state;
    uint8_t lane;
    bool durable, was_delivered;
    uint32_t size, acquired, failures;
    uint64_t id, expires_ms, due_ms;
    int death, reported_death;
};

struct world {
    uint64_t random;
    struct loop loop;
    struct memory_log log;
    struct clock clock;
    struct queue_host host;
    struct queue_defaults defaults;
    struct vhost vhost;
    struct queue_def def;
    struct buffer arguments;
    struct queue_settings settings;
    struct queue *queue;
    struct ring posted;
    uint64_t incarnation, sequence;
    bool has_crashed;

    struct model_message messages[MOST_MESSAGES];
    int count;
};

static uint64_t pick(struct world *w, uint64_t bound) {
    return random_below(&w->random, bound);
}

/* The model */

static int model_head(const struct world *w, int lane) {
    int head = NONE;
    for (int i = 0; i < w->count; i++) {
        const struct model_message *m = &w->messages[i];
        if (m->state == READY && (lane == NONE || m->lane == lane) &&
            (head == NONE || m->lane > w->messages[head].lane))
            head = i;
    }
    return head;
}

static uint64_t model_count(const struct world *w, unsigned state, bool in_bytes) {
    uint64_t sum = 0;
    for (int i = 0; i < w->count; i++)
        sum += w->messages[i].state != state ? 0 : in_bytes ? w->messages[i].size : 1;
    return sum;
}

static uint64_t model_length(const struct world *w) {
    return model_count(w, READY, false) + model_count(w, DELAYED, false);
}

static void model_kill(struct model_message *m, enum death_reason reason) {
    m->state = GONE;
    m->death = (int)reason;
}

static void model_settle_down(struct world *w) {
    for (int i = 0; i < w->count; i++)
        if (w->messages[i].state == DELAYED && w->messages[i].due_ms <= clock_ms(&w->clock))
            w->messages[i].state = READY;
    for (int lane = 0; lane <= w->settings.max_priority; lane++)
        for (int head; (head = model_head(w, lane)) != NONE &&
                       w->messages[head].expires_ms <= clock_ms(&w->clock);)
            model_kill(&w->messages[head], DEATH_EXPIRED);
    if (w->settings.overflow == OVERFLOW_DROP_HEAD &&
        model_length(w) > (uint64_t)w->settings.max_length && model_head(w, NONE) != NONE) {
        model_kill(&w->messages[model_head(w, NONE)], DEATH_MAXLEN);
        model_settle_down(w);
    }
}

/* The queue */

static void on_post(struct queue_host *host, const struct mail *mail) {
    *(struct mail *)ring_push(&container_of(host, struct world, host)->posted, sizeof *mail) =
        *mail;
}

static size_t live_nodes(struct queue_host *host, uint32_t nodes[CLUSTER_NODES_MAX]) {
    nodes[0] = host->node;
    return 1;
}

static bool is_gone(struct queue_host *host, uint32_t node) {
    return node != host->node;
}

static int number_in(struct cursor *records) {
    struct message message;
    assert_true(read_message(records, &message));
    struct cursor body = cursor_over(message.body);
    return (int)read_u32(&body);
}

static void post(struct world *w, struct mail mail) {
    mail.node = NODE;
    mail.attachment = w->incarnation;
    queue_receive(w->queue, &mail);
}

static void take_dead_letter(struct world *w, struct mail mail) {
    struct cursor record = cursor_over(mail.payload.bytes);
    struct model_message *m = &w->messages[number_in(&record)];
    assert_int_equal(m->reported_death, NONE);
    m->reported_death = mail.transfer.reason;
    slice_release(&mail.payload);
    post(w, (struct mail){.kind = MAIL_TRANSFERRED,
                          .transferred = {.term = mail.transfer.term,
                                          .id = mail.transfer.id,
                                          .charged_bytes = mail.transfer.charged_bytes,
                                          .news = TRANSFER_DONE}});
}

/* Runs until nothing moves. Returns the answers and deliveries, which the caller frees. */
static struct ring run(struct world *w) {
    struct ring kept = {0};
    do {
        loop_run_turn(&w->loop);
        while (w->posted.count > 0) {
            struct mail mail = *(struct mail *)ring_at(&w->posted, 0, sizeof mail);
            ring_drop_front(&w->posted, 1);
            if (mail.kind == MAIL_TRANSFER)
                take_dead_letter(w, mail);
            else if (mail_is_answer(&mail) || mail.kind == MAIL_DELIVER)
                *(struct mail *)ring_push(&kept, sizeof mail) = mail;
        }
    } while (loop_timeout_ms(&w->loop) == 0);
    return kept;
}

static void run_quietly(struct world *w) {
    assert_int_equal(run(w).count, 0);
}

static struct mail request(struct world *w, struct mail mail) {
    mail.sequence = ++w->sequence;
    post(w, mail);
    struct ring answers = run(w);
    assert_int_equal(answers.count, 1);
    struct mail answer = *(struct mail *)ring_at(&answers, 0, sizeof answer);
    ring_free(&answers);
    assert_int_equal(answer.sequence, w->sequence);
    assert_true(mail_answers(&answer, &mail));
    return answer;
}

static void start(struct world *w) {
    w->log.log.leader = NODE;
    w->queue = queue_open(&w->host, &w->def, &w->log.log);
    run_quietly(w);
    w->incarnation++;
    post(w, (struct mail){.kind = MAIL_ATTACH, .attach.incarnation = w->incarnation});
    post(w, (struct mail){.kind = MAIL_RECLAIM});
    run_quietly(w);
}

/* The operations */

static void publish(struct world *w) {
    bool durable = w->def.type == QUEUE_QUORUM || pick(w, 3) > 0;
    struct mail mail = {
        .kind = MAIL_ENQUEUE,
        .enqueue = {.has_ttl = true,
                    .is_durable = durable,
                    .lane = (uint8_t)min_u64(pick(w, 4), (uint64_t)w->settings.max_priority),
                    .count = 1 + (uint32_t)pick(w, 8)}};
    struct buffer records = {0};
    uint32_t fitting = 0;
    for (uint32_t i = 0; i < mail.enqueue.count; i++) {
        uint8_t body[64] = {0};
        store_u32(body, (uint32_t)w->count);
        struct message message = {
            .body = {body, 4 + pick(w, 60)}, .has_ttl = pick(w, 8) == 0, .ttl_ms = pick(w, 3000)};
        write_message(&records, &message);
        mail.enqueue.body_bytes += (uint32_t)message.body.len;
        uint64_t ttl_ms = min_u64(message.has_ttl ? message.ttl_ms : UINT64_MAX,
                                  (uint64_t)w->settings.message_ttl_ms);
        bool fits = w->settings.overflow == OVERFLOW_DROP_HEAD ||
                    model_length(w) < (uint64_t)w->settings.max_length;
        fitting += fits;
        w->messages[w->count++] = (struct model_message){
            .state = fits ? READY : GONE,
            .lane = mail.enqueue.lane,
            .durable = durable,
            .size = (uint32_t)message.body.len,
            .expires_ms = add_saturating(clock_ms(&w->clock), ttl_ms),
            .death =
                !fits && w->settings.overflow == OVERFLOW_REJECT_PUBLISH_DLX ? DEATH_MAXLEN : NONE,
            .reported_death = NONE};
    }
    struct slice batch = buffer_take(&records);
    mail.payload = slice_retain(batch);
    assert_int_equal(request(w, mail).stored.count, fitting);
    if (pick(w, 4) == 0) { /* as after a lost answer */
        w->sequence--;
        mail.payload = slice_retain(batch);
        assert_int_equal(request(w, mail).stored.count,
                         fitting == mail.enqueue.count ? fitting : 0);
    }
    slice_release(&batch);
}

/* Checks that the mail carries the model's next messages, or the one numbered `expected`. */
static void receive(struct world *w, struct mail *mail, int expected, bool no_ack) {
    struct cursor records = cursor_over(mail->payload.bytes);
    for (uint32_t i = 0; i < mail->run.count; i++) {
        int number = number_in(&records);
        assert_int_equal(number, expected != NONE ? expected : model_head(w, NONE));
        struct model_message *m = &w->messages[number];
        bool redelivered = mail->run.redelivered;
        assert_true(redelivered == m->was_delivered ||
                    (redelivered && w->has_crashed && w->def.type == QUEUE_CLASSIC));
        if (w->def.type == QUEUE_QUORUM) {
            assert_int_equal(mail->run.acquired, m->acquired);
            assert_int_equal(mail->run.failures, m->failures);
        }
        m->state = no_ack ? GONE : HELD;
        m->id = mail->run.first + i;
        model_settle_down(w);
    }
    assert_true(cursor_is_done(&records));
    slice_release(&mail->payload);
}

static void get(struct world *w) {
    bool no_ack = pick(w, 3) == 0;
    struct mail answer = request(w, (struct mail){.kind = MAIL_GET, .get.no_ack = no_ack});
    assert_int_equal(answer.run.count, model_head(w, NONE) != NONE);
    receive(w, &answer, NONE, no_ack);
    if (no_ack && answer.run.count > 0 && w->def.type == QUEUE_QUORUM) {
        struct buffer runs = {0};
        write_settled_run(&runs, (struct settled_run){answer.run.first, 1, OUTCOME_CONSUMED});
        request(w, (struct mail){.kind = MAIL_SETTLE, .payload = buffer_take(&runs)});
    }
}

static void consume(struct world *w) {
    uint64_t credit = 1 + pick(w, 12);
    post(w, (struct mail){.kind = MAIL_SUBSCRIBE,
                          .consumer = CONSUMER,
                          .subscribe = {.credit = {.limit = credit, .limit_bytes = UINT64_MAX},
                                        .is_resumed = true}});
    struct ring deliveries = run(w);
    for (size_t i = 0; i < deliveries.count; i++) {
        struct mail *mail = ring_at(&deliveries, i, sizeof *mail);
        assert_in_range(mail->run.count, 1, credit);
        credit -= mail->run.count;
        receive(w, mail, NONE, false);
    }
    ring_free(&deliveries);
    assert_true(credit == 0 || model_head(w, NONE) == NONE);
    request(w, (struct mail){.kind = MAIL_UNSUBSCRIBE, .consumer = CONSUMER});
}

/* Browses the whole queue, and takes one of its messages out of turn. */
static void browse_and_take(struct world *w) {
    int number = 0;
    int chosen = NONE;
    uint64_t position = 0;
    do {
        struct mail page = request(
            w, (struct mail){.kind = MAIL_BROWSE, .browse = {.position = position, .limit = 5}});
        struct browsed seen;
        for (struct cursor in = cursor_over(page.payload.bytes);
             cursor_has_more(&in) && read_browsed(&in, &seen); number++) {
            while (number < w->count && w->messages[number].state != READY &&
                   w->messages[number].state != DELAYED)
                number++;
            struct cursor record = cursor_over(seen.record);
            assert_int_equal(number_in(&record), number);
            w->messages[number].id = seen.id;
            chosen = chosen == NONE || pick(w, 4) == 0 ? number : chosen;
        }
        slice_release(&page.payload);
        position = page.page.next_position;
    } while (position != 0);
    for (; number < w->count; number++)
        assert_true(w->messages[number].state == HELD || w->messages[number].state == GONE);
    if (chosen != NONE) {
        struct mail answer =
            request(w, (struct mail){.kind = MAIL_GET, .get.id = w->messages[chosen].id});
        assert_int_equal(answer.run.count, 1);
        receive(w, &answer, chosen, false);
    }
}

static void model_requeue(struct world *w, struct model_message *m, bool failed) {
    m->was_delivered = true;
    m->acquired++;
    m->failures += failed;
    m->state = w->settings.delayed_retry == RETRY_FAILED && failed ? DELAYED : READY;
    m->due_ms = clock_ms(&w->clock) + min_u64(m->failures * 100ULL, 300);
    if (m->failures > (uint64_t)w->settings.delivery_limit)
        model_kill(m, DEATH_DELIVERY_LIMIT);
}

static void settle(struct world *w) {
    struct buffer runs = {0};
    for (int i = 0; i < w->count; i++) {
        struct model_message *m = &w->messages[i];
        if (m->state != HELD || pick(w, 3) == 0)
            continue;
        enum outcome outcome = (enum outcome)pick(w, OUTCOME_PUT_BACK + 1);
        write_settled_run(&runs, (struct settled_run){m->id, 1, outcome});
        if (outcome == OUTCOME_DISCARD)
            model_kill(m, DEATH_REJECTED);
        else if (outcome == OUTCOME_REQUEUE || outcome == OUTCOME_REQUEUE_FAILED)
            model_requeue(w, m, outcome == OUTCOME_REQUEUE_FAILED);
        else
            m->state = outcome == OUTCOME_ACK ? GONE : READY;
    }
    request(w, (struct mail){.kind = MAIL_SETTLE, .payload = buffer_take(&runs)});
}

static void purge(struct world *w) {
    struct mail held =
        request(w, (struct mail){.kind = MAIL_HOLD, .removal.made_ms = clock_ms(&w->clock)});
    struct mail go = {.kind = MAIL_PURGE, .held = held.held};
    assert_int_equal(request(w, go).counted.messages, model_length(w));
    for (int i = 0; i < w->count; i++)
        if (w->messages[i].state != HELD)
            w->messages[i].state = GONE;
}

static void pass_time(struct world *w) {
    uint64_t ms = 1 + pick(w, pick(w, 4) == 0 ? 2500 : 150);
    w->loop.now_ms += ms;
    w->loop.wall_ms = pick(w, 1ULL << 41); /* the date is of no account */
    run_quietly(w);
}

static void restart(struct world *w) {
    if (pick(w, 2) == 0) {
        queue_stop(w->queue);
        run_quietly(w);
    } else {
        w->has_crashed = true;
    }
    queue_close(&w->queue);
    memory_log_restart(&w->log);
    for (int i = 0; i < w->count; i++) {
        struct model_message *m = &w->messages[i];
        m->was_delivered |= m->state == HELD;
        m->state = !m->durable ? GONE : m->state == HELD ? READY : m->state;
    }
    start(w);
}

static void compare(struct world *w) {
    model_settle_down(w);
    struct queue_report report;
    assert_true(queue_report(w->queue, &report));
    assert_int_equal(report.ready, model_count(w, READY, false));
    assert_int_equal(report.ready_bytes, model_count(w, READY, true));
    assert_int_equal(report.unacked, model_count(w, HELD, false));
    assert_int_equal(report.unacked_bytes, model_count(w, HELD, true));
    assert_int_equal(report.delayed, model_count(w, DELAYED, false));
    assert_int_equal(report.dead_letters, 0);
    for (int i = 0; i < w->count; i++)
        assert_int_equal(w->messages[i].reported_death, w->messages[i].death);
}

static void choose_arguments(struct world *w) {
    static const char *const overflows[] = {"drop-head", "reject-publish", "reject-publish-dlx"};
    struct buffer *table = &w->arguments;
    bool classic = w->def.type == QUEUE_CLASSIC;
    table_put_text(table, "x-dead-letter-exchange", "dead");
    if (classic && pick(w, 2) == 0)
        table_put_i64(table, "x-max-priority", 3);
    if (pick(w, 2) == 0) {
        table_put_i64(table, "x-max-length", (int64_t)pick(w, 40));
        table_put_text(table, "x-overflow", overflows[pick(w, classic ? 3 : 2)]);
    }
    if (pick(w, 3) == 0)
        table_put_i64(table, "x-message-ttl", (int64_t)pick(w, 5000));
    if (pick(w, 2) == 0)
        table_put_i64(table, "x-delivery-limit", (int64_t)pick(w, 3));
    if (pick(w, 3) == 0) {
        table_put_text(table, "x-delayed-retry-type", "failed");
        table_put_i64(table, "x-delayed-retry-min", 100);
        table_put_i64(table, "x-delayed-retry-max", 300);
    }
    w->def.arguments = buffer_bytes(table);
    queue_settings_resolve(&w->settings, &w->def, &w->defaults);
}

static void play(struct world *w, uint64_t seed) {
    static void (*const operations[])(struct world *) = {
        publish, publish, publish, get, consume, settle, settle, pass_time, browse_and_take};
    *w = (struct world){.random = seed};
    loop_init(&w->loop, (struct hash_key){0});
    w->clock = (struct clock){.loop = &w->loop, .offset_ms = 1700000000000};
    memory_log_init(&w->log, &w->loop, seed);
    w->host = (struct queue_host){.loop = &w->loop,
                                  .clock = &w->clock,
                                  .defaults = &w->defaults,
                                  .node = NODE,
                                  .sync = true,
                                  .snapshot_every_bytes = 1000 << pick(w, 8),
                                  .post = on_post,

                                  .live_nodes = live_nodes,
                                  .is_gone = is_gone};
    w->def = (struct queue_def){.id = 1, .vhost = &w->vhost, .durable = true};
    w->def.type = pick(w, 2) == 0 ? QUEUE_CLASSIC : QUEUE_QUORUM;
    choose_arguments(w);
    start(w);
    for (int step = 0; step < STEPS; step++) {
        uint64_t dice = pick(w, 100);
        (dice == 0 ? purge : dice < 4 ? restart : operations[dice % ARRAY_LEN(operations)])(w);
        compare(w);
    }
    queue_close(&w->queue);
    memory_log_free(&w->log);
    ring_free(&w->posted);
    buffer_free(&w->arguments);
    loop_free(&w->loop);
}

struct trial {
    uint64_t seed;
    struct world world;
};

static void a_queue_does_what_the_model_does(void **state) {
    struct trial *trial = *state = memory_alloc(sizeof *trial);
    for (trial->seed = 1; trial->seed <= SEEDS; trial->seed++)
        play(&trial->world, trial->seed);
}

static int name_the_failing_seed(void **state) {
    struct trial *trial = *state;
    if (trial->seed <= SEEDS)
        print_error("failed with seed %" PRIu64 "\n", trial->seed);
    free(trial);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_queue_does_what_the_model_does, name_the_failing_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
