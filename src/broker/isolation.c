/* isolation.c: finds the sessions that a node cannot go on serving once it is out of touch with its
 * cluster: those whose messages or consumers' places will go to others, and those that wait for
 * another node. */
#include "broker/session_state.h"

static void mark_publishers(const struct link *link) {
    for (size_t i = 0; i < link->requests.count; i++) {
        const struct request *request = ring_at(&link->requests, i, sizeof *request);
        if (request->mail.kind != MAIL_ENQUEUE)
            continue;
        const struct publisher_run *run = request->context;
        for (uint32_t left = request->mail.count; left > 0; left -= run->count, run++) {
            struct session *session = session_find(link->broker, run->session);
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
        for (int role = 0; role < LINK_ROLES; role++) {
            struct link *link = resident->links[role];
            if (link == NULL)
                continue;
            link_seal(link);
            mark_publishers(link);
            catalog_for_each_linked (struct subscription, held, &link->subscriptions, in_link)
                held->session->is_stranded = true;
        }
    }
}

bool session_is_stranded(const struct session *session) {
    return session->is_stranded;
}
