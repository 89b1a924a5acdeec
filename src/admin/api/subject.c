/* subject.c: the things in the catalog that a request's path names. */
#include "admin/http/route.h"

#include "cluster/peers/peers.h"

struct vhost *request_vhost(const struct request *req) {
    if (!request_has_param(req, "vhost"))
        return NULL;
    return catalog_find_vhost(request_node(req)->catalog, request_param(req, "vhost"));
}

static struct vhost *require_vhost(struct request *req, struct error *err) {
    return catalog_require_vhost(request_node(req)->catalog, request_param(req, "vhost"), err);
}

struct queue_def *request_queue(struct request *req) {
    struct error err;
    struct vhost *vhost = require_vhost(req, &err);
    struct queue_def *queue =
        vhost != NULL ? vhost_require_queue(vhost, request_param(req, "queue"), &err) : NULL;
    if (queue == NULL)
        reply_failure(req, &err);
    return queue;
}

/* AMQP words this as 404, which over HTTP would say that the queue does not exist. */
static bool check_home(const struct peers *peers, const struct queue_def *queue,
                       struct error *err) {
    return queue_traits(queue)->is_replicated || peers_is_up(peers, queue->home) ||
           error_set(err, REPLY_INTERNAL_ERROR, "%s is on node %s, which is down",
                     queue_label(queue).text, peers_name(peers, queue->home));
}

struct queue_def *request_readable_queue(struct request *req) {
    struct queue_def *queue = request_queue(req);
    struct access access = request_access(req, request_param(req, "vhost"));
    struct error err;
    if (queue == NULL || (access_readable_queue(&access, queue->vhost, queue->name,
                                                (struct queue_owner){0}, &err) != NULL &&
                          check_home(request_node(req)->peers, queue, &err)))
        return queue;
    reply_failure(req, &err);
    return NULL;
}

struct bytes request_exchange_name(const struct request *req, const char *param) {
    struct bytes name = request_param(req, param);
    return bytes_is(name, "amq.default") ? bytes_of("") : name;
}

struct exchange *request_exchange(struct request *req) {
    struct error err;
    struct vhost *vhost = require_vhost(req, &err);
    struct bytes name = request_exchange_name(req, "exchange");
    struct exchange *exchange = vhost != NULL ? vhost_require_exchange(vhost, name, &err) : NULL;
    if (exchange == NULL)
        reply_failure(req, &err);
    return exchange;
}

struct vhost *request_next_vhost(const struct request *req, const struct vhost *previous) {
    if (request_has_param(req, "vhost"))
        return previous == NULL ? request_vhost(req) : NULL;
    const struct name_map *all = &request_node(req)->catalog->vhosts;
    struct name_node *next =
        previous == NULL ? name_map_first(all) : name_map_next(all, &previous->named);
    while (next != NULL && !request_covers_vhost(req, next->name))
        next = name_map_next(all, next);
    return (struct vhost *)next;
}
