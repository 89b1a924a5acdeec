/* A link's life: its attempts, each from opening both ends to closing them. */
#include "bridge/link.h"

#include "base/numbers.h"
#include "base/percent.h"
#include "bridge/settings.h"
#include "bridge/state.h"

enum {
    DRAIN_MS = 2000, /* for the last confirms */
    EMPTYING_MS = 4000,
    CLOSE_MS = 1000,
    ANSWER_MS = 60000, /* for an end that is alive to open, or to answer a request */
    SAVE_EVERY_MS = 2000,
    STEADY_MS = 10000, /* after running this long, a failure counts as the first */
    DEFAULT_DELAY_S = 5,
    TRIES_AT_FIRST_DELAY = 3,
    LONGEST_BACKOFF_MS = 30000,
};

static const uint64_t NEVER = UINT64_MAX;

static void enter(struct link *link, enum link_phase phase, uint64_t deadline_ms) {
    link->phase = phase;
    link->deadline_ms = deadline_ms;
}

void link_fail_attempt(struct link *link, enum side side, const struct error *err) {
    struct link_side *failed = &link->sides[side];
    task_schedule(link->loop, &link->step);
    if (link->has_failed || link->phase > LINK_RUNNING)
        return;
    static const char *const roles[2][SIDES] = {{"source", "destination"},
                                                {"upstream", "downstream"}};
    struct error previous = link->last_error;
    error_set(&link->last_error, REPLY_PLAIN, "%s %s: %s", roles[link->kind->is_federation][side],
              failed->uri.shown, err->text);
    if (!link->is_failing || strcmp(previous.text, link->last_error.text) != 0)
        logger_write(&link->loop->logger, LEVEL_WARNING, "%s failed: %s", link->label,
                     link->last_error.text);
    if (!link->is_failing)
        link->changed_at_ms = link->loop->wall_ms;
    if (link->phase == LINK_RUNNING && link->loop->now_ms - link->running_since_ms > STEADY_MS)
        link->failures = 0;
    link->last_error_at_ms = link->loop->wall_ms;
    link->last_code = err->code;
    link->has_failed = link->is_failing = link->must_close = true;
    link->failures++;
    failed->choice++;
}

static void on_opened(void *context, struct end *end) {
    (void)end;
    struct link *link = context;
    task_schedule(link->loop, &link->step);
}

static void on_closed(void *context, struct end *end, const struct error *err) {
    struct link *link = context;
    enum side side = end == link->sides[SOURCE].end ? SOURCE : DESTINATION;
    struct error unasked = {.text = "it closed the connection"};
    link->is_asking &= link->asked_side != side;
    link_fail_attempt(link, side, err != NULL ? err : &unasked);
}

static void choose_uri(struct link *link, struct link_side *side) {
    struct buffer own = {0};
    struct error err;
    size_t count = uris_count(side->uris);
    write_bytes(&own, BYTES("amqp:///"));
    percent_encode(&own, link->vhost);
    uri_free(&side->uri);
    if (!uri_parse(count > 0 ? uris_at(side->uris, side->choice % count) : buffer_bytes(&own),
                   &side->uri, &err))
        side->uri.shown = memory_strdup("an invalid URI");
    buffer_free(&own);
}

static bool needs_confirms(const struct link *link) {
    return !setting_is_given(link->settings, "ack-mode") ||
           setting_is(link->settings, "ack-mode", "on-confirm");
}

static void open_end(struct link *link, enum side which) {
    static const struct end_events events = {on_opened,         script_on_answer, link_on_delivered,
                                             link_on_confirmed, link_on_writable, on_closed};
    struct link_side *side = &link->sides[which];
    choose_uri(link, side);
    if (side->uri.port == 0) {
        link_fail_attempt(link, which, &(struct error){.text = "this release cannot read it"});
        return;
    }
    const struct end_type *type = side->uri.host != NULL ? side->type : &local_end;
    struct bytes properties = setting(link->settings, "dest-publish-properties").data;
    side->end = type->open(
        &(struct end_options){link->bridges, &side->uri, link->label,
                              side->uris.type != FIELD_ABSENT ? link->author : (struct bytes){0},
                              setting(properties, "user_id").data, needs_confirms(link),
                              link->keeps_route, &events, link});
}

static void begin_attempt(struct link *link) {
    link->has_failed = link->must_close = link->is_consuming = link->has_counts = false;
    link->emptying_until_ms = 0;
    pump_init(&link->pump, link->loop, &link_pump_events);
    link->pump.skips_confirms = !needs_confirms(link);
    enter(link, LINK_OPENING, NEVER);
    link->asked_ms = link->loop->now_ms;
    open_end(link, SOURCE);
    open_end(link, DESTINATION);
}

/* The destination is ready before the first message is taken, so that no delivery is counted while
 * it is down. */
static void prepare(struct link *link) {
    enter(link, LINK_PREPARING, NEVER);
    if (needs_confirms(link) || link->sides[DESTINATION].end->type == &amqp10_end)
        link_ask(link, DESTINATION, 0, 0, &(struct method){.id = METHOD_CONFIRM_SELECT});
    link->kind->prepare(link);
}

static void run(struct link *link) {
    enter(link, LINK_RUNNING, NEVER);
    link->is_failing = false;
    link->changed_at_ms = link->loop->wall_ms;
    link->running_since_ms = link->loop->now_ms;
    logger_write(&link->loop->logger, LEVEL_INFO, "%s is running, from %s to %s", link->label,
                 link->sides[SOURCE].uri.shown, link->sides[DESTINATION].uri.shown);
}

/* Its end fails on the deletion of its exchange before the next survey retires it. */
static bool has_lost_exchange(const struct link *link) {
    const struct vhost *vhost = catalog_find_vhost(link->bridges->catalog, link->vhost);
    return vhost == NULL || vhost_find_exchange(vhost, link->own_name) == NULL;
}

static void drain(struct link *link) {
    enter(link, LINK_DRAINING, link->loop->now_ms + DRAIN_MS);
    link->pump.is_stopping = true;
    link_acknowledge_withheld(link);
    script_clear(link);
    if (link->kind->clean_up != NULL && !link->is_replaced &&
        (link->is_retired || has_lost_exchange(link)))
        link->kind->clean_up(link);
}

static bool is_drained(const struct link *link) {
    return script_is_idle(link) && !task_is_scheduled(&link->pump.task) &&
           (link->pump.unanswered == 0 || link_end(link, DESTINATION) == NULL);
}

static void free_end(struct link_side *side) {
    if (side->end != NULL)
        side->end->type->free(side->end);
    side->end = NULL;
}

static void close_ends(struct link *link) {
    for (enum side side = SOURCE; side < SIDES; side++) {
        struct end *end = link_end(link, side);
        if (end != NULL)
            end->type->close(end);
        else
            free_end(&link->sides[side]);
    }
    enter(link, LINK_CLOSING, link->loop->now_ms + CLOSE_MS);
}

static bool is_closed(const struct link_side *side) {
    return side->end == NULL || side->end->is_closed;
}

/* Each URI is tried before the first pause. */
static uint64_t next_attempt_ms(const struct link *link) {
    uint64_t delay_ms = setting_number(link->settings, "reconnect-delay", DEFAULT_DELAY_S) * 1000;
    size_t uris =
        max_u64(uris_count(link->sides[SOURCE].uris), uris_count(link->sides[DESTINATION].uris));
    if (!link->has_failed || link->failures % max_u64(uris, 1) != 0)
        return link->loop->now_ms;
    if (delay_ms == 0)
        return NEVER;
    uint64_t doublings =
        subtract_saturating(link->failures / max_u64(uris, 1), TRIES_AT_FIRST_DELAY);
    return link->loop->now_ms +
           max_u64(delay_ms, min_u64(delay_ms << min_u64(doublings, 5), LONGEST_BACKOFF_MS));
}

static void submit(struct link *link, enum catalog_op op) {
    catalog_submit(
        link->bridges->catalog,
        &(struct catalog_command){op, link->vhost,
                                  .parameter = {link->parameter_name, .component = link->component,
                                                .id = link->subject_id,
                                                .run = {0, link->moved, link->next_offset}}},
        NULL, NULL);
}

static void release_attempt(struct link *link) {
    free_end(&link->sides[SOURCE]);
    free_end(&link->sides[DESTINATION]);
    pump_free(&link->pump);
    script_clear(link);
    link->is_asking = false;
    if (link->kind->forget != NULL)
        link->kind->forget(link);
    rewrite_free(&link->rewrite);
    buffer_free(&link->scratch);
}

static void save_progress(struct link *link) {
    bool is_kept = link->reads_stream || link->limit != NEVER || link->kind == &migration_link;
    if (!is_kept || link->moved == link->saved_moved || link->is_retired)
        return;
    link->saved_moved = link->moved;
    link->saved_ms = link->loop->now_ms;
    submit(link, CATALOG_SET_PARAMETER_RUN);
}

/* Its own parameter has gone, and it may have moved more since the tally was made. */
static void complete_tally(struct link *link) {
    catalog_submit(
        link->bridges->catalog,
        &(struct catalog_command){CATALOG_SET_PARAMETER_RUN, link->vhost,
                                  .parameter = {link->parameter_name,
                                                .component = BYTES(COMPONENT_MIGRATION_TALLY),
                                                .run = {0, link->moved, link->next_offset}}},
        NULL, NULL);
}

static void end_attempt(struct link *link) {
    if (link->kind == &migration_link && link->is_retired && link->moved > 0)
        complete_tally(link);
    release_attempt(link);
    enter(link, LINK_IDLE, link->is_complete ? NEVER : next_attempt_ms(link));
    save_progress(link);
    if (link->is_complete && !link->is_retired) {
        logger_write(&link->loop->logger, LEVEL_INFO, "%s has finished, and deletes itself",
                     link->label);
        submit(link, CATALOG_DELETE_VHOST_PARAMETER);
    }
}

/* A message that goes back to RabbitMQ counts against a quorum queue's delivery limit, so a
 * migration stops consuming, and passes on all that it has been given. False once that is over. */
static bool is_emptying(struct link *link) {
    if (link->kind != &migration_link || link->reads_stream || link->phase == LINK_OPENING ||
        link->has_failed)
        return false;
    if (link->emptying_until_ms == 0)
        link->emptying_until_ms = link->loop->now_ms + EMPTYING_MS;
    link_give_up_source(link);
    return link->loop->now_ms < link->emptying_until_ms && link_blockage(link) == NULL &&
           (link->is_consuming || !script_is_idle(link) || link->pump.parcels.count > 0);
}

static void step(struct task *task) {
    struct link *link = container_of(task, struct link, step);
    uint64_t now_ms = link->loop->now_ms;
    link->is_complete |= link->phase == LINK_RUNNING && link->moved >= link->limit;
    if (link->phase != LINK_IDLE && link->phase <= LINK_RUNNING &&
        (link->must_close || link->is_complete || !link->is_wanted ||
         link->emptying_until_ms != 0) &&
        !is_emptying(link))
        drain(link);
    if (link->phase == LINK_OPENING && link_end(link, SOURCE) != NULL &&
        link_end(link, DESTINATION) != NULL)
        prepare(link);
    link_withhold(link);
    if (link->phase == LINK_RUNNING && link->kind->watch != NULL && script_is_idle(link))
        link->kind->watch(link);
    script_run(link);
    if (link->phase == LINK_PREPARING && script_is_idle(link) && !link->must_close) {
        run(link);
        task_schedule(link->loop, task);
    }
    if (link->phase == LINK_DRAINING && (is_drained(link) || now_ms >= link->deadline_ms))
        close_ends(link);
    if (link->phase == LINK_CLOSING &&
        ((is_closed(&link->sides[SOURCE]) && is_closed(&link->sides[DESTINATION])) ||
         now_ms >= link->deadline_ms))
        end_attempt(link);
    if (link->phase == LINK_IDLE && link->is_retired)
        link_destroy(link);
}

/* Until the link that it replaces has given its messages back, it would take later ones first. */
static bool has_predecessor(const struct link *link) {
    catalog_for_each_linked (struct link, other, &link->bridges->leaving, in_leaving)
        if (bytes_equal(other->name, link->name))
            return true;
    return false;
}

static void follow_catalog(struct link *link) {
    const struct link_kind *kind = link->kind;
    bool was_wanted = link->is_wanted;
    link->is_wanted = kind->runs_here != NULL ? !link->bridges->is_stopping && kind->runs_here(link)
                                              : bridges_runs_here(link->bridges, link->parameter);
    if (link->phase != LINK_IDLE)
        return;
    if (!kind->is_federation) {
        link->moved = max_u64(link->moved, link->parameter->run.moved);
        link->next_offset = max_u64(link->next_offset, link->parameter->run.position);
    }
    if (link->is_wanted && !was_wanted)
        link_restart(link);
    if (link->is_wanted && link->loop->now_ms >= link->deadline_ms && !has_predecessor(link))
        begin_attempt(link);
}

static void check_answer_time(struct link *link) {
    bool is_opening = link->phase == LINK_OPENING;
    /* Nothing is read from the source while the pump is full, and so no answer either. */
    if (link->asked_side == SOURCE && pump_is_full(&link->pump))
        link->asked_ms = link->loop->now_ms;
    if ((!is_opening && !link->is_asking) || link->loop->now_ms - link->asked_ms < ANSWER_MS)
        return;
    enum side unopened = link_end(link, SOURCE) == NULL ? SOURCE : DESTINATION;
    link_fail_attempt(link, is_opening ? unopened : link->asked_side,
                      &(struct error){.text = "it has not answered for a minute"});
}

void link_check(struct link *link) {
    if (!link->is_retired)
        follow_catalog(link);
    if (link->phase == LINK_IDLE)
        return;
    for (enum side side = SOURCE; side < SIDES; side++)
        if (!is_closed(&link->sides[side]))
            link->sides[side].end->type->check(link->sides[side].end);
    check_answer_time(link);
    if (link->loop->now_ms - link->saved_ms >= SAVE_EVERY_MS)
        save_progress(link);
    task_schedule(link->loop, &link->step);
}

void link_restart(struct link *link) {
    link->failures = 0;
    link->must_close = true;
    link->has_failed = false;
    if (link->phase == LINK_IDLE && !link->is_complete)
        link->deadline_ms = 0;
    task_schedule(link->loop, &link->step);
}

void link_leave_vhost(struct link *link, const struct vhost *vhost) {
    for (enum side side = SOURCE; side < SIDES; side++) {
        struct end *end = link->sides[side].end;
        if (end != NULL && end->vhost == vhost) {
            end_finish(end, &(struct error){.text = "the virtual host was deleted"});
            free_end(&link->sides[side]);
        }
    }
}

void link_retire(struct link *link, bool is_replaced) {
    link->is_retired = true;
    link->is_replaced = is_replaced;
    link->is_wanted = false;
    link->parameter = NULL;
    task_schedule(link->loop, &link->step);
}

void link_put_key(struct buffer *out, const struct link_plan *plan) {
    write_short_string(out, bytes_of(plan->kind->name));
    write_short_string(out, plan->vhost->name);
    write_short_string(out, plan->name);
    write_short_string(out, plan->parameter->own_name);
    /* A set may name one upstream several times, each with another exchange or queue. */
    if (plan->kind->is_federation)
        write_bytes(out, setting_text(plan->settings, plan->kind->name, plan->name));
}

bool link_follows(const struct link *link, const struct link_plan *plan) {
    return link->subject_id == plan->subject_id && bytes_equal(link->settings, plan->settings) &&
           bytes_equal(link->author, plan->parameter->author);
}

static char *label_of(const struct link_plan *plan) {
    if (!plan->kind->is_federation)
        return memory_printf("%s '%.*s' in vhost '%.*s'", plan->kind->name, BYTES_ARG(plan->name),
                             BYTES_ARG(plan->vhost->name));
    return memory_printf("federation link of %s '%.*s' in vhost '%.*s' to upstream '%.*s'",
                         plan->kind->name, BYTES_ARG(plan->name), BYTES_ARG(plan->vhost->name),
                         BYTES_ARG(plan->parameter->own_name));
}

struct link *link_new(struct bridges *bridges, const struct link_plan *plan, struct bytes key) {
    struct link *link = memory_zalloc(plan->kind->size);
    *link = (struct link){.name = bytes_copy(key),
                          .bridges = bridges,
                          .loop = bridges->loop,
                          .kind = plan->kind,
                          .vhost = bytes_copy(plan->vhost->name),
                          .own_name = bytes_copy(plan->name),
                          .parameter_name = bytes_copy(plan->parameter->own_name),
                          .component = bytes_copy(plan->parameter->component),
                          .settings = bytes_copy(plan->settings),
                          .author = bytes_copy(plan->parameter->author),
                          .subject_id = plan->subject_id,
                          .label = label_of(plan),
                          .limit = NEVER,
                          .step = {.run = step, .phase = PHASE_CLIENT},
                          .changed_at_ms = bridges->loop->wall_ms};
    pump_init(&link->pump, link->loop, &link_pump_events);
    link->kind->configure(link);
    choose_uri(link, &link->sides[SOURCE]);
    choose_uri(link, &link->sides[DESTINATION]);
    return link;
}

void link_destroy(struct link *link) {
    release_attempt(link);
    task_cancel(&link->step);
    list_remove(&link->in_leaving);
    uri_free(&link->sides[SOURCE].uri);
    uri_free(&link->sides[DESTINATION].uri);
    struct bytes *owned[] = {&link->name,           &link->vhost,     &link->own_name,
                             &link->parameter_name, &link->component, &link->settings,
                             &link->author};
    for (size_t i = 0; i < ARRAY_LEN(owned); i++)
        bytes_free(owned[i]);
    free(link->label);
    free(link);
}
