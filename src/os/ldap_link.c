/* libldap speaks LDAP over a socket that is opened, timed and encrypted here. Its own TLS is
 * another library's, with other options, and checks a certificate for "localhost" against the
 * machine's name. */
#include "os/ldap_link.h"

#include "base/library.h"
#include "base/memory.h"
#include "os/tls_private.h"

#include <ctype.h>
#include <errno.h>
#include <ldap.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openldap.h>
#include <unistd.h>

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(ber_sockbuf_add_io) X(ldap_err2string) X(ldap_extended_operation_s) X(ldap_first_entry)      \
    X(ldap_get_dn) X(ldap_get_option) X(ldap_get_values_len) X(ldap_init_fd) X(ldap_memfree)       \
    X(ldap_msgfree) X(ldap_next_entry) X(ldap_sasl_bind_s) X(ldap_search_ext_s)                    \
    X(ldap_set_option) X(ldap_unbind_ext) X(ldap_value_free_len)
// clang-format on

struct ldap_library {
    FUNCTIONS(LIBRARY_MEMBER)
};

struct ldap_link {
    const struct ldap_library *lib;
    const char *host;
    int fd; /* libldap closes it */
    LDAP *ldap;
    SSL *ssl;
    Sockbuf_IO encryption;
    struct timeval timeout;
};

struct ldap_library *ldap_library_load(struct error *err) {
    struct ldap_library *lib = memory_alloc(sizeof *lib);
    if (!library_load(LDAP_LIBRARY_FILE, LIBRARY_NAMES(FUNCTIONS), lib, err)) {
        free(lib);
        return NULL;
    }
    int version; /* its first call sets it up, which is not safe on several threads */
    lib->ldap_get_option(NULL, LDAP_OPT_PROTOCOL_VERSION, &version);
    return lib;
}

static bool dial(struct ldap_link *link, uint16_t port, struct error *err) {
    char service[8];
    (void)snprintf(service, sizeof service, "%u", port);
    struct addrinfo *addresses;
    int failure = getaddrinfo(link->host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                              &addresses);
    if (failure != 0)
        return error_set(err, REPLY_PLAIN, "cannot resolve %s: %s", link->host,
                         gai_strerror(failure));
    for (const struct addrinfo *a = addresses; a != NULL && link->fd < 0; a = a->ai_next) {
        int fd = socket(a->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &link->timeout, sizeof link->timeout);
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &link->timeout, sizeof link->timeout);
        if (fd >= 0 && connect(fd, a->ai_addr, a->ai_addrlen) == 0) {
            link->fd = fd;
        } else {
            failure = errno == EINPROGRESS ? ETIMEDOUT : errno; /* SO_SNDTIMEO has passed */
            close(fd);
        }
    }
    freeaddrinfo(addresses);
    return link->fd >= 0 || error_set(err, REPLY_PLAIN, "cannot reach %s on port %u: %s",
                                      link->host, port, strerror(failure));
}

/* A layer of libldap's stack for I/O. It never reports EAGAIN, on which libldap would spin. */

static int layer_set_up(Sockbuf_IO_Desc *layer, void *ssl) {
    layer->sbiod_pvt = ssl;
    return 0;
}

static int layer_control(Sockbuf_IO_Desc *layer, int option, void *argument) {
    if (option == LBER_SB_OPT_DATA_READY && SSL_pending(layer->sbiod_pvt) > 0)
        return 1;
    return layer->sbiod_next->sbiod_io->sbi_ctrl(layer->sbiod_next, option, argument);
}

static ber_slen_t moved(int count) {
    if (count > 0)
        return count;
    tls_take_failure();
    errno = ECONNRESET;
    return -1;
}

static ber_slen_t layer_read(Sockbuf_IO_Desc *layer, void *data, ber_len_t len) {
    return moved(SSL_read(layer->sbiod_pvt, data, (int)len));
}

static ber_slen_t layer_write(Sockbuf_IO_Desc *layer, void *data, ber_len_t len) {
    return moved(SSL_write(layer->sbiod_pvt, data, (int)len));
}

static enum ldap_outcome outcome_of(const struct ldap_link *link, int result, const char *action,
                                    struct error *err) {
    if (result == LDAP_SUCCESS)
        return OUTCOME_DONE;
    error_set(err, REPLY_PLAIN, "%s on %s: %s", action, link->host,
              link->lib->ldap_err2string(result));
    if (result == LDAP_INVALID_CREDENTIALS || result == LDAP_NO_SUCH_OBJECT ||
        result == LDAP_INVALID_DN_SYNTAX)
        return OUTCOME_DENIED;
    return (result < 0 && result != LDAP_FILTER_ERROR) || result == LDAP_BUSY ||
                   result == LDAP_UNAVAILABLE
               ? OUTCOME_BROKEN
               : OUTCOME_FAILED;
}

static bool secure(struct ldap_link *link, const struct ldap_server *server, struct error *err) {
    const struct ldap_library *lib = link->lib;
    if (server->uses_start_tls &&
        outcome_of(link,
                   lib->ldap_extended_operation_s(link->ldap, LDAP_EXOP_START_TLS, NULL, NULL, NULL,
                                                  NULL, NULL),
                   "StartTLS", err) != OUTCOME_DONE)
        return false;
    link->ssl = tls_client_new(server->tls, server->tls_name);
    SSL_set_fd(link->ssl, link->fd);
    if (SSL_connect(link->ssl) != 1) {
        long verdict = server->tls->options.verify_peer ? SSL_get_verify_result(link->ssl) : 0;
        const char *failure = tls_take_failure();
        return error_set(err, REPLY_PLAIN, "TLS with %s: %s", link->host,
                         verdict != X509_V_OK ? X509_verify_cert_error_string(verdict) : failure);
    }
    Sockbuf *stack;
    link->encryption = (Sockbuf_IO){.sbi_setup = layer_set_up,
                                    .sbi_ctrl = layer_control,
                                    .sbi_read = layer_read,
                                    .sbi_write = layer_write};
    lib->ldap_get_option(link->ldap, LDAP_OPT_SOCKBUF, &stack);
    return lib->ber_sockbuf_add_io(stack, &link->encryption, LBER_SBIOD_LEVEL_TRANSPORT,
                                   link->ssl) == 0 ||
           error_set(err, REPLY_PLAIN, "libldap refused the layer for TLS");
}

struct ldap_link *ldap_link_open(const struct ldap_library *library,
                                 const struct ldap_server *server, struct error *err) {
    struct ldap_link *link = memory_alloc(sizeof *link);
    *link = (struct ldap_link){library, server->host, .fd = -1,
                               .timeout = {(time_t)(server->timeout_ms / 1000),
                                           (suseconds_t)(server->timeout_ms % 1000 * 1000)}};
    bool ok = dial(link, server->port, err) &&
              outcome_of(link, library->ldap_init_fd(link->fd, LDAP_PROTO_TCP, NULL, &link->ldap),
                         "connecting", err) == OUTCOME_DONE;
    if (ok) {
        library->ldap_set_option(link->ldap, LDAP_OPT_PROTOCOL_VERSION, &(int){LDAP_VERSION3});
        library->ldap_set_option(link->ldap, LDAP_OPT_REFERRALS, LDAP_OPT_OFF);
        library->ldap_set_option(link->ldap, LDAP_OPT_TIMEOUT, &link->timeout);
    }
    if (!ok || (server->tls != NULL && !secure(link, server, err)))
        ldap_link_close(&link);
    return link;
}

void ldap_link_close(struct ldap_link **handle) {
    struct ldap_link *link = *handle;
    *handle = NULL;
    if (link == NULL)
        return;
    shutdown(link->fd, SHUT_RDWR); /* so that its goodbye cannot block */
    if (link->ldap != NULL)
        link->lib->ldap_unbind_ext(link->ldap, NULL, NULL);
    else if (link->fd >= 0)
        close(link->fd);
    SSL_free(link->ssl);
    free(link);
}

enum ldap_outcome ldap_link_bind(struct ldap_link *link, const char *name, struct bytes password,
                                 struct error *err) {
    struct berval secret = {password.len, (char *)password.data};
    return outcome_of(
        link,
        link->lib->ldap_sasl_bind_s(link->ldap, name, LDAP_SASL_SIMPLE, &secret, NULL, NULL, NULL),
        "bind", err);
}

static void put_filter(struct buffer *out, const struct ldap_search *search) {
    if (search->attribute == NULL) {
        buffer_printf(out, "(objectClass=*)");
        return;
    }
    buffer_printf(out, "(%s=", search->attribute);
    for (size_t i = 0; i < search->value.len; i++)
        buffer_printf(out, isalnum(search->value.data[i]) ? "%c" : "\\%02x", search->value.data[i]);
    buffer_printf(out, ")");
}

static void put_result(struct buffer *out, struct bytes text) {
    if (text.len > 0 && memchr(text.data, 0, text.len) != NULL)
        return;
    write_bytes(out, text);
    write_u8(out, 0);
}

static void put_entry(const struct ldap_link *link, LDAPMessage *entry, const char *wanted,
                      struct buffer *out) {
    if (wanted == NULL) {
        char *dn = link->lib->ldap_get_dn(link->ldap, entry);
        if (dn != NULL)
            put_result(out, bytes_of(dn));
        link->lib->ldap_memfree(dn);
        return;
    }
    struct berval **values = link->lib->ldap_get_values_len(link->ldap, entry, wanted);
    for (size_t i = 0; values != NULL && values[i] != NULL; i++)
        put_result(out, (struct bytes){(uint8_t *)values[i]->bv_val, values[i]->bv_len});
    link->lib->ldap_value_free_len(values);
}

enum ldap_outcome ldap_link_search(struct ldap_link *link, const struct ldap_search *search,
                                   struct buffer *out, struct error *err) {
    static const int scopes[] = {LDAP_SCOPE_BASE, LDAP_SCOPE_ONELEVEL, LDAP_SCOPE_SUBTREE};
    const struct ldap_library *lib = link->lib;
    char *attributes[] = {(char *)(search->wanted != NULL ? search->wanted : LDAP_NO_ATTRS), NULL};
    struct buffer filter = {0};
    put_filter(&filter, search);
    LDAPMessage *found = NULL;
    int result = lib->ldap_search_ext_s(link->ldap, search->base, scopes[search->reach],
                                        (const char *)filter.data, attributes, 0, NULL, NULL,
                                        &link->timeout, LDAP_MOST_ENTRIES, &found);
    for (LDAPMessage *entry = result == LDAP_SUCCESS ? lib->ldap_first_entry(link->ldap, found)
                                                     : NULL;
         entry != NULL; entry = lib->ldap_next_entry(link->ldap, entry))
        put_entry(link, entry, search->wanted, out);
    lib->ldap_msgfree(found);
    buffer_free(&filter);
    return outcome_of(link, result, "search", err);
}
