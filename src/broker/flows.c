#include "base/hash.h"
#include "base/numbers.h"
#include "broker/session_state.h"

enum { IDLE_MS = 60 * 1000, REVIEWED_FOR_EACH_NEW = 2 };

static struct bytes exchange_of(const struct flow *flow) {
    return (struct bytes){(const uint8_t *)&flow->counts[flow->counter_count], flow->exchange_len};
}

static const struct vhost *vhost_of(const struct flow *flow) {
    return flow->proxy != NULL ? flow->proxy->def->vhost : flow->session->vhost;
}

static bool has_lost_an_end(const struct flow *flow) {
    const struct vhost *vhost = vhost_of(flow);
    return vhost == NULL || (flow->kind != FLOW_QUEUE_CHANNEL &&
                             vhost_find_exchange(vhost, exchange_of(flow)) == NULL);
}

static struct flow *retain(struct flow *flow) {
    if (flow != NULL)
        flow->references++;
    return flow;
}

void flow_release(struct flow **handle) {
    struct flow *flow = *handle;
    *handle = NULL;
    if (flow != NULL && --flow->references == 0) {
        flow_release(&flow->total);
        free(flow);
    }
}

static void remove_flow(struct flows *flows, struct flow *flow) {
    id_map_remove(&flows->by_key, flow->key);
    if (flows->by_key.count == 0)
        id_map_free(&flows->by_key);
    list_remove(&flow->in_all);
    list_remove(&flow->in_session);
    list_remove(&flow->in_proxy);
    flow->session = NULL;
    flow->proxy = NULL;
    flow_release(&flow);
}

/* Each new flow pays for looking at a few old ones, so no timer has to. */
static bool make_room(struct broker *broker) {
    struct flows *flows = &broker->flows;
    for (int i = 0; i < REVIEWED_FOR_EACH_NEW && !list_is_empty(&flows->all); i++) {
        struct flow *flow = container_of(list_pop_front(&flows->all), struct flow, in_all);
        bool must_yield = flows->by_key.count >= FLOWS_MAX &&
                          broker->loop->now_ms >= flow->period_ends_ms + IDLE_MS;
        if (flow->references == 1 && (must_yield || has_lost_an_end(flow)))
            remove_flow(flows, flow);
        else
            list_push_back(&flows->all, &flow->in_all);
    }
    flows->turned_away += flows->by_key.count >= FLOWS_MAX;
    return flows->by_key.count < FLOWS_MAX;
}

struct ends {
    enum flow_kind kind;
    struct session *session;
    struct proxy *proxy;
    struct bytes exchange;
    uint64_t exchange_key; /* stands for the name, so that it is hashed only once */
};

static uint64_t key_of(const struct ends *ends) {
    static const uint64_t MIXER = 0x9e3779b97f4a7c15;
    uint64_t key = ends->exchange_key + (ends->session != NULL ? ends->session->id : 0);
    return (key * MIXER + (ends->proxy != NULL ? ends->proxy->def->id : 0)) * MIXER + ends->kind;
}

static struct flow *add_flow(struct broker *broker, const struct ends *ends) {
    enum counter first = ends->kind == FLOW_QUEUE_CHANNEL ? COUNT_DELIVER : COUNT_PUBLISH;
    enum counter last = ends->kind == FLOW_QUEUE_CHANNEL      ? COUNT_ACK
                        : ends->kind == FLOW_CHANNEL_EXCHANGE ? COUNT_DROP_UNROUTABLE
                                                              : COUNT_PUBLISH;
    size_t count = last - first + 1;
    struct flow *flow =
        memory_zalloc(sizeof *flow + count * sizeof(struct flow_count) + ends->exchange.len);
    *flow = (struct flow){.key = key_of(ends),
                          .references = 1,
                          .kind = ends->kind,
                          .first_counter = first,
                          .counter_count = (uint8_t)count,
                          .exchange_len = (uint8_t)ends->exchange.len,
                          .session = ends->session,
                          .proxy = ends->proxy};
    bytes_put((uint8_t *)&flow->counts[count], ends->exchange);
    id_map_put(&broker->flows.by_key, flow->key, flow);
    list_push_back(&broker->flows.all, &flow->in_all);
    if (ends->session != NULL)
        list_push_back(&ends->session->flows, &flow->in_session);
    if (ends->proxy != NULL)
        list_push_back(&ends->proxy->flows, &flow->in_proxy);
    return flow;
}

/* Returns a reference, or NULL. */
static struct flow *find_or_add(struct broker *broker, const struct ends *ends) {
    struct flow *flow = id_map_get(&broker->flows.by_key, key_of(ends));
    if (flow == NULL)
        return make_room(broker) ? retain(add_flow(broker, ends)) : NULL;
    bool is_same =
        flow->kind == ends->kind && flow->session == ends->session && flow->proxy == ends->proxy;
    return is_same ? retain(flow) : NULL; /* two keys may collide */
}

static uint64_t hash_exchange(const struct broker *broker, struct bytes name) {
    return hash_bytes(&broker->loop->hash_key, name);
}

struct former_flow {
    struct flow *flow; /* a reference, or NULL */
    uint64_t last_number, unanswered;
};

static struct former_flow *former_at(const struct publisher *publisher, size_t position) {
    return ring_at(&publisher->formers, position, sizeof(struct former_flow));
}

static void leave_exchange(struct session *session) {
    struct publisher *publisher = &session->publisher;
    const struct confirms *confirms = &session->confirms;
    flows_catch_up(session);
    uint64_t unanswered = confirms->unanswered - publisher->former_unanswered;
    if (unanswered > 0)
        *(struct former_flow *)ring_push(&publisher->formers, sizeof(struct former_flow)) =
            (struct former_flow){retain(publisher->flow),
                                 confirms->answered + confirms->publishes.count, unanswered};
    publisher->former_unanswered = confirms->unanswered;
    flow_release(&publisher->flow);
}

/* The position of the former flow that has that publish; past the last if the present one has. */
static size_t former_with(const struct publisher *publisher, uint64_t number) {
    size_t low = 0, high = publisher->formers.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (former_at(publisher, middle)->last_number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void flows_note_confirm(struct session *session, struct confirm confirm, uint64_t count) {
    struct publisher *publisher = &session->publisher;
    const struct loop *loop = session->broker->loop;
    for (size_t i = confirm.multiple ? 0 : former_with(publisher, confirm.number);
         count > 0 && i < publisher->formers.count; i++) {
        struct former_flow *former = former_at(publisher, i);
        uint64_t share = min_u64(count, former->unanswered);
        flow_add(former->flow, loop, COUNT_CONFIRM, confirm.stored ? (uint32_t)share : 0);
        former->unanswered -= share;
        publisher->former_unanswered -= share;
        count -= share;
    }
    flow_add(publisher->flow, loop, COUNT_CONFIRM, confirm.stored ? (uint32_t)count : 0);
    for (; publisher->formers.count > 0 && former_at(publisher, 0)->unanswered == 0;
         ring_drop_front(&publisher->formers, 1))
        flow_release(&former_at(publisher, 0)->flow);
}

void flows_use_exchange(struct session *session, const struct exchange *exchange) {
    struct broker *broker = session->broker;
    struct publisher *publisher = &session->publisher;
    leave_exchange(session);
    publisher->number = broker_next_number(broker);
    publisher->exchange_id = exchange->id;
    publisher->flow =
        find_or_add(broker, &(struct ends){FLOW_CHANNEL_EXCHANGE, session, NULL, exchange->name,
                                           hash_exchange(broker, exchange->name)});
}

void flows_catch_up(struct session *session) {
    struct publisher *publisher = &session->publisher;
    uint64_t published = session->meter.counts[COUNT_PUBLISH];
    flow_add(publisher->flow, session->broker->loop, COUNT_PUBLISH,
             (uint32_t)(published - publisher->counted));
    publisher->counted = published;
}

void flows_catch_up_acks(struct session *session) {
    struct flow *flow = session->source_flow;
    if (flow == NULL || session->source_queue == SEVERAL_QUEUES)
        return;
    uint64_t counted = flow->counts[COUNT_ACK - flow->first_counter].total;
    flow_add(flow, session->broker->loop, COUNT_ACK,
             (uint32_t)(session->meter.counts[COUNT_ACK] - counted));
}

static struct flow *look_up_publishes(const struct flow *source, struct proxy *proxy) {
    struct broker *broker = proxy->broker;
    struct ends ends = {FLOW_CHANNEL_EXCHANGE_QUEUE, source->session, proxy, exchange_of(source),
                        source->key};
    struct flow *flow = find_or_add(broker, &ends);
    if (flow != NULL && flow->total != NULL)
        return flow;
    ends = (struct ends){FLOW_EXCHANGE_QUEUE, NULL, proxy, ends.exchange,
                         hash_exchange(broker, ends.exchange)};
    struct flow *total = find_or_add(broker, &ends);
    if (flow == NULL)
        return total;
    flow->total = total;
    return flow;
}

struct flow *flow_of_publishes(const struct publisher *publisher, struct proxy *proxy) {
    if (publisher->flow == NULL)
        return NULL;
    flows_catch_up(publisher->flow->session);
    if (proxy->last_publisher != publisher->number || proxy->last_flow == NULL) {
        flow_release(&proxy->last_flow);
        proxy->last_flow = look_up_publishes(publisher->flow, proxy);
        proxy->last_publisher = publisher->number;
    }
    return retain(proxy->last_flow);
}

void flows_note_forwarded(const struct exchange *exchange, struct proxy *proxy) {
    struct broker *broker = proxy->broker;
    struct flow *flow =
        find_or_add(broker, &(struct ends){FLOW_EXCHANGE_QUEUE, NULL, proxy, exchange->name,
                                           hash_exchange(broker, exchange->name)});
    flow_add(flow, broker->loop, COUNT_PUBLISH, 1);
    flow_release(&flow);
}

struct flow *flow_of_deliveries(struct session *session, struct proxy *proxy) {
    struct flow *flow =
        find_or_add(session->broker,
                    &(struct ends){.kind = FLOW_QUEUE_CHANNEL, .session = session, .proxy = proxy});
    if (session->source_flow == NULL)
        session->source_flow = retain(flow);
    return flow;
}

void flows_end_session(struct session *session) {
    flow_release(&session->publisher.flow);
    for (size_t i = 0; i < session->publisher.formers.count; i++)
        flow_release(&former_at(&session->publisher, i)->flow);
    ring_free(&session->publisher.formers);
    flow_release(&session->source_flow);
    for (struct list_node *n; (n = list_pop_front(&session->flows)) != NULL;)
        remove_flow(&session->broker->flows, container_of(n, struct flow, in_session));
}

void flows_end_proxy(struct proxy *proxy) {
    flow_release(&proxy->last_flow);
    for (struct list_node *n; (n = list_pop_front(&proxy->flows)) != NULL;)
        remove_flow(&proxy->broker->flows, container_of(n, struct flow, in_proxy));
}

void flow_start_period(struct flow *flow, uint64_t now_ms) {
    bool is_next = now_ms < flow->period_ends_ms + METER_PERIOD_MS;
    for (size_t i = 0; i < flow->counter_count; i++) {
        flow->counts[i].in_former = is_next ? flow->counts[i].in_period : 0;
        flow->counts[i].in_period = 0;
    }
    flow->period_ends_ms = (now_ms / METER_PERIOD_MS + 1) * METER_PERIOD_MS;
}

static bool describe(const struct flow *flow, struct flow_facts *facts) {
    if (has_lost_an_end(flow))
        return false;
    if (flow->session != NULL) {
        flows_catch_up(flow->session);
        flows_catch_up_acks(flow->session);
    }
    uint64_t now_ms =
        (flow->proxy != NULL ? flow->proxy->broker : flow->session->broker)->loop->now_ms;
    *facts = (struct flow_facts){.key = flow->key,
                                 .kind = flow->kind,
                                 .vhost = vhost_of(flow)->name,
                                 .exchange = exchange_of(flow),
                                 .queue = flow->proxy != NULL ? flow->proxy->def : NULL,
                                 .channel = flow->session != NULL ? &flow->session->origin : NULL};
    facts->counters = ((1U << flow->counter_count) - 1) << flow->first_counter;
    facts->counters &= ~(1U << COUNT_ROUTED | 1U << COUNT_PUBLISH_CONFIRMING);
    for (size_t i = 0; i < flow->counter_count; i++) {
        const struct flow_count *count = &flow->counts[i];
        uint64_t recent = now_ms < flow->period_ends_ms
                              ? (uint64_t)count->in_period + count->in_former
                          : now_ms < flow->period_ends_ms + METER_PERIOD_MS ? count->in_period
                                                                            : 0;
        facts->counts[flow->first_counter + i] = count->total;
        facts->rates[flow->first_counter + i] =
            (double)recent * 1000 / (double)(METER_PERIOD_MS + now_ms % METER_PERIOD_MS);
    }
    return true;
}

void flows_visit_queue(const struct queue_def *queue, flow_visitor *visit, void *context) {
    const struct resident *resident = queue->attachment;
    struct flow_facts facts;
    for (int role = 0; resident != NULL && role < PROXY_ROLES; role++)
        if (resident->proxies[role] != NULL)
            catalog_for_each_linked (struct flow, flow, &resident->proxies[role]->flows, in_proxy)
                if (describe(flow, &facts))
                    visit(context, &facts);
}

void flows_visit_exchange(const struct broker *broker, const struct vhost *vhost, struct bytes name,
                          flow_visitor *visit, void *context) {
    struct flow_facts facts;
    catalog_for_each_linked (struct flow, flow, &broker->flows.all, in_all)
        if (flow->kind != FLOW_QUEUE_CHANNEL && bytes_equal(exchange_of(flow), name) &&
            vhost_of(flow) == vhost && describe(flow, &facts))
            visit(context, &facts);
}

void flows_visit_session(const struct session *session, flow_visitor *visit, void *context) {
    struct flow_facts facts;
    catalog_for_each_linked (struct flow, flow, &session->flows, in_session)
        if (describe(flow, &facts))
            visit(context, &facts);
}

uint64_t *flows_keys(const struct broker *broker, enum flow_kind kind, size_t *count) {
    uint64_t *keys = memory_alloc((broker->flows.by_key.count + 1) * sizeof *keys);
    *count = 0;
    catalog_for_each_linked (struct flow, flow, &broker->flows.all, in_all)
        if (flow->kind == kind)
            keys[(*count)++] = flow->key;
    return keys;
}

bool flows_find(const struct broker *broker, uint64_t key, struct flow_facts *facts) {
    const struct flow *flow = id_map_get(&broker->flows.by_key, key);
    return flow != NULL && describe(flow, facts);
}

struct flow_usage flows_usage(const struct broker *broker) {
    return (struct flow_usage){broker->flows.by_key.count, broker->flows.turned_away};
}
