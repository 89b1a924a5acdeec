/* ldap_link.h: one connection to an LDAP server. These calls block, so make them from a job of
 * JOB_LDAP. None waits for the server longer than the link's timeout. Referrals are not followed.
 */
#pragma once

#include "base/buffer.h"
#include "os/tls.h"

struct ldap_library;
struct ldap_link;

struct ldap_library *ldap_library_load(struct error *err); /* on the loop; give it to free */

struct ldap_server {
    const char *host;
    uint16_t port;
    struct tls_context *tls; /* or NULL */
    bool uses_start_tls;     /* in place of TLS from the first byte */
    const char *tls_name;    /* that its certificate must have */
    uint64_t timeout_ms;
};

struct ldap_link *ldap_link_open(const struct ldap_library *library,
                                 const struct ldap_server *server, struct error *err);
void ldap_link_close(struct ldap_link **link); /* does not block; may be NULL */

/* All but the first set the error. */
enum ldap_outcome {
    OUTCOME_DONE,
    OUTCOME_DENIED, /* wrong credentials, or no such entry */
    OUTCOME_FAILED, /* the server would not do it */
    OUTCOME_BROKEN, /* the link is of no more use */
};

/* An empty name and password bind anonymously. */
enum ldap_outcome ldap_link_bind(struct ldap_link *link, const char *name, struct bytes password,
                                 struct error *err);

enum { LDAP_MOST_ENTRIES = 10000 };

struct ldap_search {
    const char *base;
    enum ldap_reach { REACH_BASE, REACH_ONE_LEVEL, REACH_SUBTREE } reach;
    const char *attribute; /* that must equal `value`; NULL matches every entry */
    struct bytes value;    /* taken as text, never as a filter */
    const char *wanted;    /* the attribute whose values to give; NULL gives the entries' DNs */
};

/* Appends each result to `out`, ended by a NUL. */
enum ldap_outcome ldap_link_search(struct ldap_link *link, const struct ldap_search *search,
                                   struct buffer *out, struct error *err);
