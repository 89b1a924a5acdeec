#include "base/loop.h"

#include "base/numbers.h"

void loop_init(struct loop *loop, struct hash_key random_key) {
    *loop = (struct loop){.hash_key = random_key};
    loop->logger.level = LEVEL_INFO;
    loop->logger.wall_ms = &loop->wall_ms;
}

void loop_free(struct loop *loop) {
    free(loop->timers);
    loop->timers = NULL;
    loop->timer_count = loop->timer_capacity = 0;
}

void task_postpone(struct loop *loop, struct task *task) {
    task_cancel(task);
    list_push_back(&loop->postponed, &task->in_loop);
}

void task_cancel(struct task *task) {
    list_remove(&task->in_loop);
}

static void place_timer(struct loop *loop, struct timer *timer, size_t place) {
    loop->timers[place] = timer;
    timer->place = place;
}

/* Puts the timer where it belongs in the heap, starting from a vacant place. */
static void sift(struct loop *loop, struct timer *timer, size_t place) {
    for (; place > 1 && loop->timers[place / 2]->due_ms > timer->due_ms; place /= 2)
        place_timer(loop, loop->timers[place / 2], place);
    for (size_t child = place * 2; child <= loop->timer_count; place = child, child *= 2) {
        if (child < loop->timer_count &&
            loop->timers[child + 1]->due_ms < loop->timers[child]->due_ms)
            child++;
        if (loop->timers[child]->due_ms >= timer->due_ms)
            break;
        place_timer(loop, loop->timers[child], place);
    }
    place_timer(loop, timer, place);
}

void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ms) {
    /* At least a millisecond, or a timer that restarts itself would never let the turn end. */
    timer->due_ms = add_saturating(loop->now_ms, max_u64(delay_ms, 1));
    if (!timer_is_running(timer)) {
        timer->place = ++loop->timer_count;
        loop->timers = array_reserve(loop->timers, &loop->timer_capacity, timer->place + 1,
                                     sizeof(struct timer *));
    }
    sift(loop, timer, timer->place);
}

void timer_stop(struct loop *loop, struct timer *timer) {
    if (!timer_is_running(timer))
        return;
    struct timer *last = loop->timers[loop->timer_count--];
    if (last != timer)
        sift(loop, last, timer->place);
    timer->place = 0;
}

static struct task *task_of(struct list_node *node) {
    return container_of(node, struct task, in_loop);
}

static struct task *take_ready_task(struct loop *loop) {
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        if (!list_is_empty(&loop->ready[phase]))
            return task_of(list_pop_front(&loop->ready[phase]));
    return NULL;
}

void loop_run_turn(struct loop *loop) {
    while (!list_is_empty(&loop->postponed))
        task_schedule(loop, task_of(list_pop_front(&loop->postponed)));
    while (loop->timer_count > 0 && loop->timers[1]->due_ms <= loop->now_ms) {
        struct timer *timer = loop->timers[1];
        timer_stop(loop, timer);
        timer->run(timer);
    }
    for (struct task *task = take_ready_task(loop); task != NULL; task = take_ready_task(loop))
        task->run(task);
    loop->turn++;
}

int64_t loop_timeout_ms(const struct loop *loop) {
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        if (!list_is_empty(&loop->ready[phase]))
            return 0;
    if (!list_is_empty(&loop->postponed))
        return 0;
    if (loop->timer_count == 0)
        return -1;
    uint64_t wait_ms = subtract_saturating(loop->timers[1]->due_ms, loop->now_ms);
    return (int64_t)min_u64(wait_ms, INT32_MAX);
}
