#include "broker/events.h"

#include "base/cursor.h"
#include "broker/session_state.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "message/format.h"

#include <inttypes.h>

enum { PERSISTENT_DELIVERY_MODE = 2 };

static struct vhost *event_vhost(const struct broker *broker) {
    const char *name = broker->parts.event_vhost;
    return catalog_find_vhost(broker->parts.catalog,
                              bytes_of(name != NULL ? name : EVENT_EXCHANGE_VHOST));
}

static struct exchange *bound_exchange(const struct broker *broker) {
    struct vhost *vhost = event_vhost(broker);
    struct exchange *exchange =
        vhost != NULL ? vhost_find_exchange(vhost, BYTES(EVENT_EXCHANGE)) : NULL;
    return exchange != NULL && exchange->bindings.count > 0 ? exchange : NULL;
}

bool events_are_wanted(struct broker *broker) {
    struct events *events = &broker->events;
    if (events->routes_version != broker->parts.catalog->routes_version) {
        events->routes_version = broker->parts.catalog->routes_version;
        events->is_bound = bound_exchange(broker) != NULL;
    }
    return events->is_bound && broker->started && !broker->stopping;
}

void event_raise(struct broker *broker, const char *key, struct bytes headers) {
    write_short_string(&broker->events.raised, bytes_of(key));
    write_long_string(&broker->events.raised, headers);
    task_schedule(broker->loop, &broker->events.task);
}

void event_put_pid(struct broker *broker, struct buffer *headers, const char *name,
                   uint64_t connection, uint16_t channel) {
    const struct peers *peers = broker->parts.peers;
    char *pid = memory_printf("<%s.%" PRIu64 ".%" PRIu64 ".%u>", peers_name(peers, broker->self),
                              peers_incarnation(peers), connection, channel);
    table_put_text(headers, name, pid);
    free(pid);
}

static void publish(struct session *session, struct exchange *exchange, struct bytes key,
                    struct bytes own_headers) {
    uint64_t now_ms = session->broker->loop->wall_ms;
    struct buffer headers = {0}, properties = {0};
    write_bytes(&headers, own_headers);
    table_put_i64(&headers, "timestamp_in_ms", (int64_t)now_ms);
    struct message_view contents = {0};
    view_set_bytes(&contents, VIEW_HEADERS, buffer_bytes(&headers));
    view_set_number(&contents, VIEW_DELIVERY_MODE, PERSISTENT_DELIVERY_MODE);
    view_set_number(&contents, VIEW_TIMESTAMP, now_ms / 1000);
    struct message message = {.exchange = exchange->name, .routing_key = key, .persistent = true};
    message_compose(&message, &message_formats, FORMAT_AMQP091, &contents, &properties);
    session_publish_own(session, exchange, &message);
    buffer_free(&headers);
    buffer_free(&properties);
}

/* The session is closed before any handler could run. */
static void publish_raised(struct task *task) {
    static const struct session_handler no_handlers;
    struct broker *broker = container_of(task, struct broker, events.task);
    struct slice raised = buffer_take(&broker->events.raised);
    struct exchange *exchange = bound_exchange(broker);
    if (exchange != NULL) {
        struct session *session = session_open(broker, exchange->vhost, &no_handlers, NULL);
        for (struct cursor in = cursor_over(raised.bytes); cursor_has_more(&in);) {
            struct bytes key = read_short_string(&in);
            publish(session, exchange, key, read_long_string(&in));
        }
        session_close(&session);
    }
    slice_release(&raised);
}

static void alarms_changed(struct alarm_watcher *watcher) {
    struct broker *broker = container_of(watcher, struct broker, events.alarm_watcher);
    unsigned before = broker->events.alarms;
    broker->events.alarms = alarms_status(broker->parts.alarms).raised;
    for (unsigned alarm = ALARM_MEMORY; alarm <= ALARM_DISK; alarm <<= 1) {
        if (((before ^ broker->events.alarms) & alarm) == 0 || !events_are_wanted(broker))
            continue;
        struct buffer headers = {0};
        table_put_text(&headers, "source", alarm == ALARM_MEMORY ? "memory" : "disk");
        table_put_text(&headers, "node", peers_name(broker->parts.peers, broker->self));
        event_raise(broker, before & alarm ? "alarm.cleared" : "alarm.set", buffer_bytes(&headers));
        buffer_free(&headers);
    }
}

void events_note_consumer(const struct subscription *consumer, bool is_created) {
    const struct session *session = consumer->session;
    struct broker *broker = session->broker;
    if (!events_are_wanted(broker) || consumer->proxy == NULL)
        return;
    struct buffer headers = {0};
    table_put_string(&headers, "consumer_tag", consumer->named.name);
    table_put_string(&headers, "queue", consumer->proxy->def->name);
    table_put_string(&headers, "vhost", consumer->proxy->def->vhost->name);
    event_put_pid(broker, &headers, "channel", session->origin.connection, session->origin.channel);
    table_put_string(&headers, "user_who_performed_action", session->origin.user);
    if (is_created) {
        table_put_bool(&headers, "exclusive", consumer->exclusive);
        table_put_bool(&headers, "ack_required", !consumer->no_ack);
        table_put_i64(&headers, "prefetch_count", consumer->prefetch);
        table_put(&headers, "arguments",
                  (struct field_value){FIELD_TABLE, consumer->arguments.bytes});
    }
    event_raise(broker, is_created ? "consumer.created" : "consumer.deleted",
                buffer_bytes(&headers));
    buffer_free(&headers);
}

void events_provide_exchange(struct broker *broker) {
    const struct vhost *vhost = event_vhost(broker);
    if (vhost == NULL || bytes_is(vhost->name, EVENT_EXCHANGE_VHOST) ||
        vhost_find_exchange(vhost, BYTES(EVENT_EXCHANGE)) != NULL)
        return;
    catalog_submit(broker->parts.catalog,
                   &(struct catalog_command){CATALOG_ADD_EXCHANGE, .vhost = vhost->name,
                                             .add_exchange = {.name = BYTES(EVENT_EXCHANGE),
                                                              .type = EXCHANGE_TOPIC,
                                                              .durable = true,
                                                              .internal = true}},
                   NULL, NULL);
}

void events_start(struct broker *broker) {
    broker->events = (struct events){.task = {.run = publish_raised, .phase = PHASE_CLIENT},
                                     .alarm_watcher.changed = alarms_changed};
    if (broker->parts.alarms != NULL)
        alarms_watch(broker->parts.alarms, &broker->events.alarm_watcher);
}

void events_stop(struct broker *broker) {
    task_cancel(&broker->events.task);
    list_remove(&broker->events.alarm_watcher.in_alarms);
    buffer_free(&broker->events.raised);
}
