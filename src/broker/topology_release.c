/* Deleting the exclusive queues of a connection that has ended. What its client rejected last may
 * still be on its way to a dead-letter exchange, so those queues retire first, as for a delete. */
#include "broker/topology_op.h"

#include "broker/inquiry.h"
#include "broker/state.h"
#include "cluster/clock.h"

enum { ANSWER_TIMEOUT_MS = 10000 };

/* It goes on if its operation is cancelled, or the queues would stay for ever. */
struct release {
    struct broker *broker;
    struct list_node in_broker;
    struct queue_owner owner;
    struct topology_op *op; /* or NULL */
    size_t retiring;
};

static void release_free(struct release *release) {
    if (release->op != NULL)
        release->op->release = NULL;
    list_remove(&release->in_broker);
    free(release);
}

static void delete_queues(struct release *release) {
    struct catalog_command command = {CATALOG_RELEASE_OWNER, .release_owner = {release->owner}};
    if (release->op != NULL) {
        timer_stop(release->broker->loop, &release->op->wait);
        op_commit(release->op, command, NULL);
    } else {
        catalog_submit(release->broker->parts.catalog, &command, NULL, NULL);
    }
    release_free(release);
}

static void on_retired(void *context, const struct inquiry_answer *answer) {
    (void)answer;
    struct release *release = context;
    if (--release->retiring == 0)
        delete_queues(release);
}

static void retire_if_it_dead_letters(struct release *release, struct queue_def *queue) {
    struct broker *broker = release->broker;
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, broker->parts.queue_defaults);
    if (settings.dead_letter_exchange.data == NULL)
        return;
    struct question question = {ASK_RETIRE, .position = clock_ms(broker->parts.clock)};
    release->retiring++;
    inquiry_start(broker, queue, &question, on_retired, release);
}

static void answer_early(struct timer *timer) {
    struct topology_op *op = container_of(timer, struct topology_op, wait);
    release_detach(&op->release);
    op_finish(op, true);
}

struct topology_op *topology_release_connection(const struct topology_caller *caller) {
    struct broker *broker = caller->broker;
    struct topology_op *op = op_new(caller);
    struct release *release = op->release = memory_alloc(sizeof *release);
    *release = (struct release){.broker = broker, .owner = op_owner(op), .op = op};
    list_push_back(&broker->releases, &release->in_broker);
    op->wait.run = answer_early;
    timer_start(broker->loop, &op->wait, ANSWER_TIMEOUT_MS);

    const struct list *queues = catalog_exclusive_queues(broker->parts.catalog, release->owner);
    if (queues != NULL)
        catalog_for_each_linked (struct queue_def, queue, queues, in_owner)
            retire_if_it_dead_letters(release, queue);
    if (release->retiring == 0)
        delete_queues(release);
    return op;
}

void release_detach(struct release **release) {
    if (*release != NULL)
        (*release)->op = NULL;
    *release = NULL;
}

void releases_free(struct broker *broker) {
    for (struct list_node *n; (n = list_first(&broker->releases)) != NULL;)
        release_free(container_of(n, struct release, in_broker));
}
