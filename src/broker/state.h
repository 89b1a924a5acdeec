/* state.h: the broker's own structures, for the files of this folder. */
#pragma once

#include "base/id_map.h"
#include "base/ring.h"
#include "broker/alarms.h"
#include "broker/broker.h"
#include "broker/flow_state.h"
#include "broker/history.h"
#include "broker/stats.h"
#include "catalog/catalog.h"
#include "catalog/route.h"
#include "queue/queue.h"

enum proxy_role { PROXY_WRITER, PROXY_READER, PROXY_ROLES };

/* This node's state for one queue. The definition's `attachment` points to it. */
struct resident {
    struct queue_def *def;
    struct proxy *proxies[PROXY_ROLES]; /* each from its first use */
    struct relocation *relocation;      /* while it is being moved from or to this node */
    /* These only where the node has a replica. */
    struct group *group; /* NULL for a classic queue */
    struct log *log;
    struct queue *queue;
    uint32_t leader; /* as in its last MAIL_LEADER */
    /* A classic queue of this node that has no log is opened by its first mail, to save memory. */
    bool is_dormant;
    struct forwarder *forwarder;

    struct list seats; /* of a stream's single active consumers on this node */
};

/* The proxies that have batches unanswered. See stalls.c. */
struct stalls {
    struct list waiting; /* the one that has waited longest comes first */
    struct list stalled;
    uint64_t bytes, bytes_when_shed; /* of the stalled */
    struct timer timer;
};

/* What all the forwarders of a node share. See forwarder.c. */
struct forwarding {
    uint64_t prompt_bytes; /* of the copies that their targets should soon answer for */
    struct list waiting;   /* forwarders, for their turn */
    struct task task;
};

struct recent_records {
    struct slice slots[256];
    struct timer expiry;
};

struct events {
    struct buffer raised; /* keys and headers, until `task` publishes them */
    struct task task;
    uint64_t routes_version; /* of the catalog, when `is_bound` was set */
    bool is_bound;
    struct alarm_watcher alarm_watcher;
    unsigned alarms;
};

struct broker {
    struct broker_options parts;
    struct loop *loop;
    uint32_t self;
    bool started, stopping;
    struct queue_host host;
    struct catalog_observer observer;

    struct ring mail; /* struct mail: arrived, and not yet dispatched */
    struct task mail_task;
    struct buffer mail_head;
    struct recent_records recent_records;

    /* Numbers sessions, consumers, attachments and requests, so none is ever mistaken for another.
     */
    uint64_t last_number;
    struct id_map sessions, subscriptions;
    uint64_t unstored_bytes; /* published here, and not yet answered for */
    struct stalls stalls;
    struct forwarding forwarding;
    /* bytes admitted in that turn, and so not yet sent */
    uint64_t replicated_bytes, replicated_in_turn;
    struct list inquiries, releases, relocations;
    struct unused_queues { /* due for deletion once the node is known to have a majority */
        struct ring ids;
        size_t covered; /* how many of them the pending barrier covers */
        struct catalog_request *barrier;
    } unused;
    struct route_result route;
    struct histories histories;
    struct taps *taps;
    struct events events;
    struct audit_trail *trail;
    struct change_recorder *recorder;

    struct meter meter;
    struct broker_totals totals;
    struct flows flows;
    struct name_map unroutable;
};

static inline uint64_t broker_next_number(struct broker *broker) {
    return ++broker->last_number;
}

/* broker.c */
struct resident *resident_of(struct queue_def *def);
void resident_wake(struct broker *broker, struct resident *resident); /* if it is dormant */

/* events.c */
void events_start(struct broker *broker);
void events_stop(struct broker *broker);
/* Declares the exchange, if it is wanted in a vhost that is not made with one. */
void events_provide_exchange(struct broker *broker);

/* inquiry.c */
void inquiries_free(struct broker *broker);

/* post.c */
void post_start(struct broker *broker);
void post_stop(struct broker *broker);
/* Takes the payload. Mail for a node that is down is dropped, which ends its attachments. */
void post_mail(struct broker *broker, const struct mail *mail);

/* retirement.c */
void retirement_receive(struct broker *broker, const struct mail *mail);
void retirement_stop(struct broker *broker);

/* recent_records.c */
/* Replaces the record with a reference to an equal one that arrived recently, if there is one. */
void recent_records_share(struct broker *broker, struct slice *record);
void recent_records_clear(struct broker *broker);

/* seats.c: each is for a stream's writer. */
struct proxy;
void seats_send(struct proxy *proxy);
void seats_receive(struct proxy *proxy, const struct mail *mail);
void seats_sever(struct proxy *proxy);

/* stats.c */
/* The next offset, as this node's replica reports it. False if there is none here. */
bool broker_stream_end(const struct queue_def *stream, uint64_t *offset);
struct meter *vhost_meter(struct broker *broker, struct vhost *vhost);
struct meter *exchange_meter(struct exchange *exchange);
void meter_detach(void **attachment);

/* topology_release.c */
void releases_free(struct broker *broker);

/* unroutable.c */
void unroutable_note(struct broker *broker, const struct exchange *exchange,
                     const struct message *message);
void unroutable_free(struct broker *broker);
