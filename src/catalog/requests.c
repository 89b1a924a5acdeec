/* This node's commands, from catalog_submit until their callers have been answered. */
#include "catalog/driver.h"

#include "base/numbers.h"

enum {
    RETRY_MS = 20,
    TIMEOUT_POLL_MS = 250,
    MINORITY_TIMEOUT_MS = 3000, /* enough to ride out a peer's reconnection */
    COMMIT_TIMEOUT_MS = 60000,
    PEER_TIMEOUT_MS = 2000, /* for a live node that lags */
    IMPORT_PART_BYTES = 512 * 1024,
};

struct catalog_request {
    struct list_node in_stage;
    uint64_t sequence;
    struct slice command;
    struct actor actor;
    bool is_lazy;
    bool never_gives_up;
    bool was_sent;
    uint64_t round;    /* of the barrier, which has to pass first; or 0 */
    uint64_t since_ms; /* when it was submitted, and later when it was applied */
    uint64_t index;    /* that the live nodes must have applied before it is answered */
    catalog_done *done;
    void *context;
    struct catalog_result result;
};

static struct catalog_request *request_of(struct list_node *link) {
    return link == NULL ? NULL : container_of(link, struct catalog_request, in_stage);
}

static void request_free(struct catalog_request *request) {
    list_remove(&request->in_stage);
    slice_release(&request->command);
    free(request);
}

static void await_answer(struct catalog_driver *driver, struct catalog_request *request,
                         uint64_t index) {
    list_remove(&request->in_stage);
    slice_release(&request->command);
    request->index = index;
    request->since_ms = driver->loop->now_ms;
    list_push_back(&driver->unanswered, &request->in_stage);
}

static struct catalog_request *request_new(struct catalog_driver *driver, catalog_done *done,
                                           void *context) {
    struct catalog_request *request = memory_zalloc(sizeof *request);
    request->since_ms = driver->loop->now_ms;
    request->done = done;
    request->context = context;
    request->result.failed_command = SIZE_MAX;
    task_schedule(driver->loop, &driver->run);
    return request;
}

static struct catalog_request *refuse(struct catalog_driver *driver, const struct error *why,
                                      catalog_done *done, void *context) {
    struct catalog_request *request = request_new(driver, done, context);
    request->result.error = *why;
    await_answer(driver, request, 0);
    return request;
}

static struct catalog_request *refuse_for_full_disk(struct catalog_driver *driver,
                                                    catalog_done *done, void *context) {
    struct error why;
    error_set(&why, REPLY_RESOURCE_ERROR, "the disk is full, so nothing durable can be added");
    return refuse(driver, &why, done, context);
}

struct catalog_request *catalog_submit(struct catalog *catalog,
                                       const struct catalog_command *command, catalog_done *done,
                                       void *context) {
    struct catalog_driver *driver = catalog->driver;
    struct catalog_command valid = *command;
    struct error why;
    if (!command_validate(&valid, &why))
        return refuse(driver, &why, done, context);
    bool is_transient = state_is_transient(catalog, command);
    if (log_is_full(driver->log) && command_grows_catalog(command) && !is_transient)
        return refuse_for_full_disk(driver, done, context);

    struct buffer encoded = {0};
    command_encode(&encoded, &valid);
    struct catalog_request *request = request_new(driver, done, context);
    request->sequence = ++driver->last_sequence;
    request->command = buffer_take(&encoded);
    if (command->actor != NULL)
        request->actor = *command->actor;
    request->is_lazy = early_suits(driver, command);
    request->never_gives_up =
        done == NULL || command->op == CATALOG_START_NODE || command->op == CATALOG_RELEASE_OWNER;
    /* A proposed command can commit at any later time, so first check for a majority. */
    if (command_harms_if_late(command) && done != NULL && !driver_is_alone(driver))
        request->round = barrier_join(driver);
    list_push_back(&driver->unsent, &request->in_stage);
    return request;
}

struct catalog_request *catalog_await_current(struct catalog *catalog, catalog_done *done,
                                              void *context) {
    struct catalog_driver *driver = catalog->driver;
    struct catalog_request *request = request_new(driver, done, context);
    request->round = barrier_join(driver);
    list_push_back(&driver->reading, &request->in_stage);
    return request;
}

bool requests_are_waiting(const struct catalog_driver *driver) {
    return !list_is_empty(&driver->reading) || !list_is_empty(&driver->unsent);
}

void catalog_cancel(struct catalog_request **request) {
    if (*request != NULL)
        (*request)->done = NULL;
    *request = NULL;
}

void catalog_import_add(struct catalog_import *import, const struct catalog_command *command) {
    assert(command_fits_import(command));
    struct catalog_command valid = *command;
    import->is_refused = import->is_refused || !command_validate(&valid, &import->refusal);
    if (import->is_refused)
        return;
    command_encode(&import->commands, &valid);
    import->valid_count++;
}

void catalog_import_free(struct catalog_import *import) {
    buffer_free(&import->commands);
}

struct catalog_request *catalog_import_submit(struct catalog *catalog,
                                              struct catalog_import *import, catalog_done *done,
                                              void *context) {
    struct catalog_driver *driver = catalog->driver;
    struct bytes rest = buffer_bytes(&import->commands);
    struct catalog_command part = {
        CATALOG_STAGE_IMPORT, .actor = import->actor,
        .keeps_administrator = import->keeps_administrator,
        .import_part = {.node = driver->self, .only_if_unseeded = import->only_if_unseeded}};
    struct catalog_request *request;
    if (import->is_refused) {
        request = refuse(driver, &import->refusal, done, context);
        request->result.failed_command = import->valid_count;
    } else if (!import->only_if_unseeded && !log_has_room(driver->log, rest.len, FOR_MESSAGES)) {
        request = refuse_for_full_disk(driver, done, context);
    } else {
        for (; rest.len > IMPORT_PART_BYTES; rest = bytes_skip(rest, IMPORT_PART_BYTES)) {
            part.import_part.commands = (struct bytes){rest.data, IMPORT_PART_BYTES};
            catalog_submit(catalog, &part, NULL, NULL)->never_gives_up = done == NULL;
            part.import_part.offset += IMPORT_PART_BYTES;
        }
        part.op = CATALOG_FINISH_IMPORT;
        part.import_part.commands = rest;
        request = catalog_submit(catalog, &part, done, context);
        request->never_gives_up |= import->only_if_unseeded;
        /* An import may hold a policy, which does harm if it commits late. */
        if (!request->never_gives_up && !driver_is_alone(driver))
            request->round = barrier_join(driver);
    }
    catalog_import_free(import);
    return request;
}

struct census {
    size_t up, all;
};

static struct census take_census(const struct catalog_driver *driver) {
    struct peer_info members[CLUSTER_NODES_MAX];
    struct census census = {.all = peers_list(driver->peers, members)};
    for (size_t i = 0; i < census.all; i++)
        census.up += members[i].is_up;
    return census;
}

static bool is_majority(struct census census) {
    return 2 * census.up > census.all;
}

static bool send_one(struct catalog_driver *driver, const struct catalog_request *request) {
    const struct catalog_request *previous = request_of(list_last(&driver->unapplied));
    uint8_t message[1 + STAMP_BYTES];
    uint8_t *at = store_u8(store_u8(message, MESSAGE_PROPOSE), ENTRY_VERSION);
    at = store_u64(store_u32(at, driver->self), driver->incarnation);
    store_u64(store_u64(at, request->sequence), previous == NULL ? 0 : previous->sequence);
    struct bytes head = {message, sizeof message};

    if (log_can_append(driver->log)) {
        log_append(driver->log, bytes_skip(head, 1), request->command,
                   request->is_lazy ? LOG_LAZY : LOG_SYNC);
        return true;
    }
    return driver->sent_to != 0 && driver->sent_to != driver->self &&
           peers_send(driver->peers, driver->sent_to, PEER_CATALOG, head, request->command);
}

static void take_back_unapplied(struct catalog_driver *driver) {
    for (struct list_node *link; (link = list_last(&driver->unapplied)) != NULL;) {
        list_remove(link);
        list_push_front(&driver->unsent, link);
    }
}

void requests_send(struct catalog_driver *driver) {
    if (driver->sent_to != log_leader(driver->log) || driver->sent_in_term != log_term(driver->log))
        take_back_unapplied(driver);
    driver->sent_to = log_leader(driver->log);
    driver->sent_in_term = log_term(driver->log);
    if (list_is_empty(&driver->unsent))
        return;
    /* Without a majority, a client's command is not proposed, since it will be reported as failed.
     * The node's own commands always are: while a node is being added, the voters may have a
     * majority although the listed nodes do not. */
    bool has_majority = is_majority(take_census(driver));
    struct catalog_request *request;
    while ((request = request_of(list_first(&driver->unsent))) != NULL) {
        if (request->round != 0 && request->done == NULL) { /* its client has left */
            request_free(request);
            continue;
        }
        if (request->round > driver->barrier.passed || !(has_majority || request->never_gives_up) ||
            !send_one(driver, request))
            return;
        request->was_sent = true;
        list_remove(&request->in_stage);
        list_push_back(&driver->unapplied, &request->in_stage);
    }
}

void requests_send_again(struct catalog_driver *driver) {
    take_back_unapplied(driver);
    task_schedule(driver->loop, &driver->run);
}

void requests_send_again_soon(struct catalog_driver *driver) {
    if (!timer_is_running(&driver->retry))
        timer_start(driver->loop, &driver->retry, RETRY_MS);
}

static void on_retry(struct timer *timer) {
    requests_send_again(container_of(timer, struct catalog_driver, retry));
}

static struct catalog_request *oldest_pending(const struct catalog_driver *driver) {
    return request_of(
        list_first(list_is_empty(&driver->unapplied) ? &driver->unsent : &driver->unapplied));
}

struct actor requests_actor(const struct catalog_driver *driver, uint64_t sequence) {
    const struct list *stages[] = {&driver->unapplied, &driver->unsent};
    for (size_t i = 0; i < ARRAY_LEN(stages); i++)
        catalog_for_each_linked (struct catalog_request, request, stages[i], in_stage)
            if (request->sequence == sequence)
                return request->actor;
    return (struct actor){.user = "unknown", .reason = "a request that had timed out took effect"};
}

void requests_note_applied(struct catalog_driver *driver, uint64_t sequence,
                           const struct catalog_result *result) {
    struct catalog_request *request;
    while ((request = oldest_pending(driver)) != NULL && request->sequence <= sequence) {
        if (result != NULL && request->sequence == sequence)
            request->result = *result;
        else
            error_set(&request->result.error, REPLY_INTERNAL_ERROR,
                      "this node fell behind the cluster, and cannot tell whether the change was "
                      "made");
        await_answer(driver, request, driver->catalog->applied);
    }
}

static bool has_failed(const struct catalog_driver *driver, struct catalog_request *request,
                       struct census census) {
    uint64_t waited_ms = driver->loop->now_ms - request->since_ms;
    struct error *err = &request->result.error;
    const char *outcome = request->was_sent ? "the change may yet be made" : "nothing was changed";
    if (request->never_gives_up)
        return false;
    if (driver->is_broken)
        return !error_set(err, REPLY_INTERNAL_ERROR, "this node cannot read its definitions; %s",
                          outcome);
    if (!is_majority(census) && waited_ms >= MINORITY_TIMEOUT_MS)
        return !error_set(err, REPLY_INTERNAL_ERROR,
                          "this node is in a minority: it reaches %zu of the cluster's %zu nodes, "
                          "and changing definitions takes a majority; %s",
                          census.up, census.all, outcome);
    if (waited_ms >= COMMIT_TIMEOUT_MS)
        return !error_set(err, REPLY_INTERNAL_ERROR,
                          "timed out waiting for a majority of nodes to store the change; %s",
                          outcome);
    return false;
}

static bool give_up_on_overdue(struct catalog_driver *driver, struct list *stage) {
    struct census census = take_census(driver);
    bool any = false;
    for (struct list_node *link = list_first(stage), *next; link != NULL; link = next) {
        next = list_next(stage, link);
        if (has_failed(driver, request_of(link), census)) {
            await_answer(driver, request_of(link), 0);
            any = true;
        }
    }
    return any;
}

static void on_timeout(struct timer *timer) {
    struct catalog_driver *driver = container_of(timer, struct catalog_driver, timeout);
    if (give_up_on_overdue(driver, &driver->unapplied))
        take_back_unapplied(driver); /* later stamps may depend on abandoned commands */
    give_up_on_overdue(driver, &driver->unsent);
    give_up_on_overdue(driver, &driver->reading);
    task_schedule(driver->loop, &driver->run);
}

/* The lowest index that the live peers have applied. A peer that has not reached `overdue_index` is
 * ignored until it does. */
static uint64_t applied_by_live_peers(struct catalog_driver *driver, uint64_t overdue_index) {
    struct peer_info members[CLUSTER_NODES_MAX];
    size_t count = peers_list(driver->peers, members);
    uint64_t index = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        if (!members[i].is_up || members[i].id == driver->self)
            continue;
        struct catalog_peer *peer = driver_peer(driver, members[i].id);
        if (peer->applied < overdue_index)
            peer->overdue_index = overdue_index;
        if (peer->applied >= peer->overdue_index)
            index = min_u64(index, peer->applied);
    }
    return index;
}

/* Readers wait for no other node, so they are answered before commands. */
static void answer_readers(struct catalog_driver *driver) {
    struct catalog_request *request;
    while ((request = request_of(list_first(&driver->reading))) != NULL &&
           request->round <= driver->barrier.passed) {
        request->result.ok = true;
        if (request->done != NULL)
            request->done(request->context, &request->result);
        request_free(request);
    }
}

void requests_answer(struct catalog_driver *driver) {
    answer_readers(driver);
    uint64_t everywhere = list_is_empty(&driver->unanswered) ? 0 : applied_by_live_peers(driver, 0);
    /* A command that a callback submits, and that is refused at once, is answered in the next
     * run. */
    struct list_node *last = list_last(&driver->unanswered);
    for (bool more = last != NULL; more;) {
        struct catalog_request *request = request_of(list_first(&driver->unanswered));
        if (request->done != NULL && request->index > everywhere) {
            if (driver->loop->now_ms - request->since_ms < PEER_TIMEOUT_MS)
                break;
            everywhere = applied_by_live_peers(driver, request->index);
        }
        more = &request->in_stage != last;
        if (request->done != NULL)
            request->done(request->context, &request->result);
        request_free(request);
    }
    if (oldest_pending(driver) == NULL && list_is_empty(&driver->unanswered) &&
        list_is_empty(&driver->reading))
        timer_stop(driver->loop, &driver->timeout);
    else if (!timer_is_running(&driver->timeout))
        timer_start(driver->loop, &driver->timeout, TIMEOUT_POLL_MS);
}

void requests_init(struct catalog_driver *driver) {
    driver->timeout.run = on_timeout;
    driver->retry.run = on_retry;
}

void requests_free(struct catalog_driver *driver) {
    timer_stop(driver->loop, &driver->timeout);
    timer_stop(driver->loop, &driver->retry);
    struct list *stages[] = {&driver->unsent, &driver->unapplied, &driver->unanswered,
                             &driver->reading};
    for (size_t i = 0; i < ARRAY_LEN(stages); i++)
        for (struct list_node *link; (link = list_pop_front(stages[i])) != NULL;)
            request_free(request_of(link));
}
