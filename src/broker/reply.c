/* reply.c: direct reply-to. A reply goes from session to session, with no queue between them, and
 * is dropped if its caller has gone or has long stopped reading. */
#include "broker/session_state.h"

#include "cluster/peers/peers.h"
#include "os/os.h"

#include <inttypes.h>
#include <stdio.h>

#define ADDRESS_PREFIX DIRECT_REPLY_QUEUE "."
/* Carries no information. RabbitMQ's addresses end in base64's padding, and some clients check for
 * that. */
#define ADDRESS_SUFFIX "=="

enum { UNREAD_REPLY_BYTES = 32 * 1024 * 1024 };

struct address {
    uint64_t node, session, secret;
};

struct direct_reply {
    struct subscription *subscription;
    uint64_t secret;
    uint64_t unread_bytes; /* delivered since its socket last had room */
    char address[96];
};

static bool parse_address(struct bytes text, struct address *address) {
    if (!bytes_starts_with(text, BYTES(ADDRESS_PREFIX)))
        return false;
    text = bytes_skip(text, strlen(ADDRESS_PREFIX));
    size_t suffix_len = strlen(ADDRESS_SUFFIX);
    if (text.len >= suffix_len && bytes_is(bytes_skip(text, text.len - suffix_len), ADDRESS_SUFFIX))
        text.len -= suffix_len;
    uint64_t *const parts[] = {&address->node, &address->session, &address->secret};
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        const uint8_t *dot = i + 1 < ARRAY_LEN(parts) ? memchr(text.data, '.', text.len) : NULL;
        struct bytes part = {text.data, dot == NULL ? text.len : (size_t)(dot - text.data)};
        if (!bytes_to_u64(part, parts[i]))
            return false;
        text = bytes_skip(text, part.len + (dot != NULL));
    }
    return address->node <= UINT32_MAX;
}

static struct session *caller_at(const struct broker *broker, struct address address,
                                 uint64_t vhost_id) {
    struct session *caller = session_find(broker, address.session);
    bool matches = caller != NULL && caller->reply != NULL && caller->vhost != NULL &&
                   caller->reply->secret == address.secret && caller->vhost->id == vhost_id;
    return matches ? caller : NULL;
}

static bool may_exist(const struct session *asker, struct address address) {
    const struct broker *broker = asker->broker;
    if (asker->vhost == NULL)
        return false;
    if (address.node == broker->self)
        return caller_at(broker, address, asker->vhost->id) != NULL;
    return peers_is_up(broker->parts.peers, (uint32_t)address.node);
}

bool session_reply_address_exists(const struct session *session, struct bytes text) {
    struct address address;
    return parse_address(text, &address) && may_exist(session, address);
}

struct bytes session_reply_address(const struct session *session) {
    return session->reply == NULL ? (struct bytes){0} : bytes_of(session->reply->address);
}

bool reply_consume(struct session *session, const struct consume *consume, struct error *err) {
    if (session->reply != NULL)
        return error_set(err, REPLY_PRECONDITION_FAILED, "reply consumer already set");
    if (!consume->no_ack)
        return error_set(err, REPLY_PRECONDITION_FAILED, "reply consumer cannot acknowledge");
    struct direct_reply *reply = memory_zalloc(sizeof *reply);
    reply->subscription = subscription_new(session, NULL, consume);
    reply->subscription->is_direct_reply = true;
    reply->subscription->stage = SUBSCRIPTION_RUNNING;
    reply->secret = os_random_u64(session->broker->parts.os);
    snprintf(reply->address, sizeof reply->address,
             ADDRESS_PREFIX "%" PRIu32 ".%" PRIu64 ".%" PRIu64 ADDRESS_SUFFIX,
             session->broker->self, session->id, reply->secret);
    session->reply = reply;
    session_answer_later(session, NULL);
    return true;
}

void reply_end(struct session *session) {
    free(session->reply);
    session->reply = NULL;
}

bool reply_send(struct session *session, struct bytes key, const struct message *message) {
    struct broker *broker = session->broker;
    struct address address;
    if (!parse_address(key, &address) || !may_exist(session, address))
        return false;
    if (address.node != broker->self && peers_backlog(broker->parts.peers, (uint32_t)address.node,
                                                      PEER_QUEUE_MAIL) > UNREAD_REPLY_BYTES)
        return false;
    struct buffer record = {0};
    write_message(&record, message);
    post_mail(broker, &(struct mail){.kind = MAIL_REPLY,
                                     .node = (uint32_t)address.node,
                                     .reply = {session->vhost->id, address.session, address.secret},
                                     .payload = buffer_take(&record)});
    return true;
}

void reply_receive(struct broker *broker, const struct mail *mail) {
    struct session *caller =
        caller_at(broker, (struct address){broker->self, mail->reply.session, mail->reply.secret},
                  mail->reply.vhost);
    if (caller == NULL)
        return;
    struct direct_reply *reply = caller->reply;
    reply->unread_bytes = caller->has_room ? 0 : reply->unread_bytes + mail->payload.bytes.len;
    if (reply->unread_bytes <= UNREAD_REPLY_BYTES)
        subscription_deliver(
            reply->subscription,
            &(struct mail){.kind = MAIL_DELIVER, .run.count = 1, .payload = mail->payload});
    else
        logger_write(&broker->loop->logger, LEVEL_WARNING,
                     "dropped a direct reply to %.*s, which is not reading",
                     BYTES_ARG(caller->origin.connection_name));
}
