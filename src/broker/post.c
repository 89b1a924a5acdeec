/* post.c: carries mail to its node, and there to its queue, proxy, forwarder or session. */
#include "broker/state.h"

#include "broker/forwarder.h"
#include "broker/proxy.h"
#include "broker/session_state.h"
#include "cluster/peers/peers.h"

enum { KEPT_MAIL_CAPACITY = 4096 };

static void arrive(struct broker *broker, const struct mail *mail) {
    *(struct mail *)ring_push(&broker->mail, sizeof *mail) = *mail;
    task_schedule(broker->loop, &broker->mail_task);
}

void post_mail(struct broker *broker, const struct mail *mail) {
    if (mail->node == broker->self) {
        arrive(broker, mail);
        return;
    }
    struct slice payload = mail->payload;
    broker->mail_head.len = 0;
    write_mail(&broker->mail_head, mail);
    peers_send(broker->parts.peers, mail->node, PEER_QUEUE_MAIL, buffer_bytes(&broker->mail_head),
               payload);
    slice_release(&payload);
}

static void send_back(struct broker *broker, const struct mail *mail, enum mail_kind kind) {
    post_mail(broker, &(struct mail){.kind = kind,
                                     .is_reader = mail->is_reader,
                                     .node = mail->node,
                                     .queue = mail->queue,
                                     .attachment = mail->attachment});
}

static void to_queue(struct broker *broker, struct resident *resident, struct mail *mail) {
    if (resident != NULL)
        resident_wake(broker, resident);
    if (resident != NULL && resident->queue != NULL)
        queue_receive(resident->queue, mail);
    else if (mail->kind == MAIL_ATTACH)
        send_back(broker, mail, MAIL_MOVED);
}

static bool is_about_retirement(enum mail_kind kind) {
    return kind == MAIL_UNUSED || kind == MAIL_RETIRED || kind == MAIL_KEEP;
}

static void note_leader(struct resident *resident, uint32_t leader) {
    resident->leader = leader;
    for (int role = 0; role < PROXY_ROLES; role++)
        if (resident->proxies[role] != NULL)
            proxy_reconsider(resident->proxies[role]);
}

static void from_queue(struct broker *broker, struct resident *resident, const struct mail *mail) {
    struct proxy *proxy =
        resident == NULL ? NULL : resident->proxies[mail->is_reader ? PROXY_READER : PROXY_WRITER];
    if (mail->kind == MAIL_SUMMON) {
        if (proxy == NULL || !proxy_summoned(proxy, mail->node))
            send_back(broker, mail, MAIL_ABSENT);
    } else if (is_about_retirement(mail->kind)) {
        retirement_receive(broker, mail);
    } else if (mail->kind == MAIL_LEADER) {
        if (resident != NULL && resident->queue != NULL)
            note_leader(resident, mail->leader.node);
    } else if (mail->kind == MAIL_TRANSFER) {
        if (resident != NULL && resident->queue != NULL)
            forwarder_take(broker, resident, mail);
    } else if (proxy != NULL) {
        proxy_receive(proxy, mail);
    }
}

static void hand_over_all(struct broker *broker) {
    while (broker->mail.count > 0) {
        struct mail mail = *(struct mail *)ring_at(&broker->mail, 0, sizeof mail);
        ring_drop_front(&broker->mail, 1);
        if (mail.kind == MAIL_REPLY) {
            reply_receive(broker, &mail);
        } else {
            const struct queue_def *def = catalog_queue_by_id(broker->parts.catalog, mail.queue);
            struct resident *resident = def == NULL ? NULL : def->attachment;
            if (mail_is_for_queue(&mail))
                to_queue(broker, resident, &mail);
            else
                from_queue(broker, resident, &mail);
        }
        slice_release(&mail.payload);
    }
}

static void run(struct task *task) {
    struct broker *broker = container_of(task, struct broker, mail_task);
    hand_over_all(broker);
    if (broker->mail.capacity > KEPT_MAIL_CAPACITY)
        ring_free(&broker->mail);
}

static void on_received(void *context, uint32_t from, struct bytes head, struct slice body) {
    struct broker *broker = context;
    struct cursor in = cursor_over(head);
    struct mail mail = {.node = from};
    if (!read_mail(&in, &mail)) {
        logger_write(&broker->loop->logger, LEVEL_ERROR, "%s sent mail that makes no sense",
                     peers_name(broker->parts.peers, from));
        return;
    }
    /* Copy a small batch: it may be kept for long, and would pin the whole read buffer. */
    bool pins_much = body.block != NULL && body.bytes.len < body.block->capacity / 4;
    mail.payload =
        mail.kind == MAIL_ENQUEUE && pins_much ? slice_copy(body.bytes) : slice_retain(body);
    if (mail.kind == MAIL_ENQUEUE && mail.enqueue.is_fanned_out)
        recent_records_share(broker, &mail.payload);
    arrive(broker, &mail);
}

static void spread(struct broker *broker, uint32_t node, enum node_change change) {
    hand_over_all(broker); /* first, or the node's queued mail would attach it again */
    catalog_for_each_linked (struct queue_def, def, &broker->parts.catalog->queues, in_catalog) {
        const struct resident *resident = def->attachment;
        if (resident == NULL)
            continue;
        if (resident->queue != NULL)
            queue_node_changed(resident->queue, node, change);
        for (int role = 0; role < PROXY_ROLES; role++)
            if (resident->proxies[role] != NULL)
                proxy_node_changed(resident->proxies[role], node, change);
    }
}

static void on_up(void *broker, uint32_t node) {
    spread(broker, node, NODE_IS_UP);
}

static void on_down(void *broker, uint32_t node) {
    spread(broker, node, NODE_IS_DOWN);
}

static void on_gone(void *broker, uint32_t node) {
    spread(broker, node, NODE_IS_GONE);
}

void post_start(struct broker *broker) {
    static const struct peer_events events = {
        .received = on_received, .up = on_up, .down = on_down, .gone = on_gone};
    broker->mail_task = (struct task){.run = run, .phase = PHASE_MAIL};
    peers_serve(broker->parts.peers, PEER_QUEUE_MAIL, &events, broker);
}

void post_stop(struct broker *broker) {
    peers_serve(broker->parts.peers, PEER_QUEUE_MAIL, NULL, NULL);
    task_cancel(&broker->mail_task);
    retirement_stop(broker);
    for (size_t i = 0; i < broker->mail.count; i++)
        slice_release(&((struct mail *)ring_at(&broker->mail, i, sizeof(struct mail)))->payload);
    ring_free(&broker->mail);
    buffer_free(&broker->mail_head);
    recent_records_clear(broker);
}
