/* isolation.c: finds the sessions that an isolated node can no longer serve: those whose messages
 * or consumers the cluster will reassign, and those that wait for another node. */
#include "broker/session_state.h"

static void mark_publishers(const struct proxy *proxy) {
    for (size_t i = 0; i < proxy->requests.count; i++) {
        const struct request *request = ring_at(&proxy->requests, i, sizeof *request);
        if (request->mail.kind != MAIL_ENQUEUE)
            continue;
        const struct publisher_run *run = request->context;
        for (uint32_t left = request->mail.enqueue.count; left > 0; left -= run->count, run++) {
            struct session *session = session_find(proxy->broker, run->session);
            if (session != NULL)
                session->is_stranded = true;
        }
    }
}

void sessions_mark_stranded(struct broker *broker, bool is_outnumbered) {
    catalog_for_each_linked (struct queue_def, def, &broker->parts.catalog->queues, in_catalog) {
        const struct resident *resident = def->attachment;
        bool is_ours_alone = def->members.count == 1 && def->home == broker->self;
        /* Only a majority can delete a transient queue. */
        if (resident == NULL || (is_ours_alone && (def->durable || !is_outnumbered)))
            continue;
        for (int role = 0; role < PROXY_ROLES; role++) {
            struct proxy *proxy = resident->proxies[role];
            if (proxy == NULL)
                continue;
            proxy_seal(proxy);
            mark_publishers(proxy);
            catalog_for_each_linked (struct subscription, held, &proxy->subscriptions, in_proxy)
                held->session->is_stranded = true;
        }
    }
}

bool session_is_stranded(const struct session *session) {
    return session->is_stranded;
}
