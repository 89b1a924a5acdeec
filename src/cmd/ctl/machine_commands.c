/* The commands that ask the machine on which this tool runs. */
#include "cmd/ctl/listing.h"
#include "cmd/ctl/node_commands.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <unistd.h>

enum { CONNECT_TIMEOUT_SECONDS = 5 };

static bool accepts_connection(const char *host, json_int_t port) {
    char service[8];
    snprintf(service, sizeof service, "%u", (uint16_t)port);
    struct addrinfo *found;
    if (getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return false;
    bool connected = false;
    for (const struct addrinfo *at = found; at != NULL && !connected; at = at->ai_next) {
        int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd < 0)
            continue;
        struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_SECONDS};
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        connected = connect(fd, at->ai_addr, at->ai_addrlen) == 0;
        close(fd);
    }
    freeaddrinfo(found);
    return connected;
}

/* NULL stands for loopback, which is where the control socket's broker is. */
static const char *host_of(const struct call *call, const json_t *listener) {
    const char *bound = value_text(listener, "interface");
    if (call_value(call, "address") != NULL)
        return call_text(call, "address");
    if (!words_contain(":: 0.0.0.0", ' ', bytes_of(bound)))
        return bound;
    if (call->http.data_dir != NULL &&
        json_equal(call_value(call, "node"), call_value(call, "reached")))
        return NULL;
    const char *at = strchr(call_text(call, "node"), '@');
    return at != NULL ? at + 1 : NULL;
}

static bool run_check_port_connectivity(struct call *call) {
    if (!call_request(call, GET_STATUS, NULL))
        return false;
    if (!call_flag(call, "reply.ready"))
        return call_fail(call, EX_UNAVAILABLE, "node %s has not fully booted yet",
                         call_text(call, "node"));
    struct buffer ports = {0};
    const json_t *listeners = call_value(call, "reply.listeners");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(listeners); i++) {
        const json_t *listener = json_array_get(listeners, i);
        json_int_t port = json_integer_value(json_object_get(listener, "port"));
        buffer_printf(&ports, "%s%d", i > 0 ? ", " : "", (int)port);
        ok = accepts_connection(host_of(call, listener), port) ||
             call_fail(call, EX_UNAVAILABLE, "cannot connect to port %d (%s) of node %s", (int)port,
                       value_text(listener, "protocol"), call_text(call, "node"));
    }
    call_set(call, "ports", value_from_bytes(buffer_bytes(&ports)));
    buffer_free(&ports);
    return ok && call_say(call, "Successfully connected to ports <ports> on node <node>");
}

/* Takes the reference to `rows`. */
static bool print_rows(struct call *call, json_t *rows) {
    call_set(call, "rows", rows);
    return listing_print(call, rows);
}

static bool print_words(struct call *call, json_t *words) {
    call_set(call, "words", words);
    if (call_formats(call, "json"))
        print_json(words);
    else
        for (size_t i = 0; i < json_array_size(words); i++)
            print_line("<>", json_array_get(words, i));
    return true;
}

/* NULL if it is no Internet address. */
static json_t *address_json(const struct sockaddr *address) {
    char text[NI_MAXHOST];
    if (address == NULL || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
        return NULL;
    socklen_t size =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    bool is_written = getnameinfo(address, size, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0;
    return is_written ? json_string(text) : NULL;
}

static bool run_resolve_hostname(struct call *call) {
    bool is_ipv6 = strcasecmp(call_text(call, "address-family"), "ipv6") == 0;
    struct addrinfo hints = {.ai_family = is_ipv6 ? AF_INET6 : AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int failure = getaddrinfo(call_text(call, "hostname"), NULL, &hints, &found);
    if (failure != 0)
        return call_fail(call, EX_DATAERR, "cannot resolve %s: %s", call_text(call, "hostname"),
                         gai_strerror(failure));
    json_t *addresses = json_array();
    for (const struct addrinfo *at = found; at != NULL; at = at->ai_next)
        json_array_append_new(addresses, address_json(at->ai_addr));
    freeaddrinfo(found);
    return print_words(call, addresses);
}

static bool run_list_interfaces(struct call *call) {
    struct ifaddrs *found;
    if (getifaddrs(&found) != 0)
        return call_fail(call, EX_OSERR, "cannot list the interfaces: %s", strerror(errno));
    json_t *rows = json_array();
    for (const struct ifaddrs *at = found; at != NULL; at = at->ifa_next) {
        json_t *address = address_json(at->ifa_addr);
        if (address != NULL)
            json_array_append_new(rows, json_pack("{ss so so* sb}", "name", at->ifa_name, "addr",
                                                  address, "netmask", address_json(at->ifa_netmask),
                                                  "up", at->ifa_flags & IFF_UP));
    }
    freeifaddrs(found);
    return print_rows(call, rows);
}

static bool is_secret(const char *name) {
    return strstr(name, "PASS") != NULL || strstr(name, "COOKIE") != NULL ||
           strstr(name, "SECRET") != NULL || strstr(name, "URL") != NULL ||
           strstr(name, "ARGS") != NULL;
}

static bool run_os_env(struct call *call) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/environ", (int)call->http.listener_pid);
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return call_fail(call, EX_UNAVAILABLE,
                         "the broker's variables can be read only on its machine, as its user");
    json_t *words = json_array();
    char *entry = NULL;
    for (size_t room = 0; getdelim(&entry, &room, '\0', file) > 0;) {
        char *value = entry, *name = strsep(&value, "=");
        if (value != NULL && (bytes_starts_with(bytes_of(name), BYTES("RABBITMQ_")) ||
                              bytes_starts_with(bytes_of(name), BYTES("CONEY_"))))
            json_array_append_new(
                words, json_sprintf("%s=%s", name, is_secret(name) ? "********" : value));
    }
    free(entry);
    fclose(file);
    return print_words(call, words);
}

static bool run_tls_versions(struct call *call) {
    return print_words(call, json_pack("[ss]", "tlsv1.3", "tlsv1.2"));
}

static bool run_cipher_suites(struct call *call) {
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (context == NULL)
        return call_fail(call, EX_SOFTWARE, "OpenSSL cannot be set up");
    json_t *names = json_array();
    const STACK_OF(SSL_CIPHER) *ciphers = SSL_CTX_get_ciphers(context);
    for (int i = 0; i < sk_SSL_CIPHER_num(ciphers); i++)
        json_array_append_new(names,
                              json_string(SSL_CIPHER_get_name(sk_SSL_CIPHER_value(ciphers, i))));
    SSL_CTX_free(context);
    return print_words(call, names);
}

/* clang-format off */
static const struct command commands[] = {
    {"check_port_connectivity", "address", .summary = "Fails unless each of the node's ports accepts a connection from here",
     .banner = "Testing TCP connections to all active listeners on node <node> ...", .run = run_check_port_connectivity},
    {"resolve_hostname", "address-family offline", "<hostname>", .summary = "Prints a host's addresses",
     .banner = "Resolving hostname <hostname> to <address-family> addresses...", .run = run_resolve_hostname,
     .reached_node_only = true},
    {"list_network_interfaces", "offline", .summary = "Lists the machine's addresses",
     .columns = "name addr netmask up", .run = run_list_interfaces, .reached_node_only = true},
    {"os_env", .summary = "Prints the broker's RABBITMQ_* and CONEY_* variables, without secrets",
     .banner = "Listing RabbitMQ-specific environment variables defined on node <node>...",
     .run = run_os_env, .reached_node_only = true},
    {"tls_versions", .summary = "Lists the versions of TLS that a port can use",
     .banner = "Listing all TLS versions supported by the runtime...", .run = run_tls_versions, .reached_node_only = true},
    {"cipher_suites", .summary = "Lists OpenSSL's default cipher suites",
     .banner = "Listing available cipher suites in OpenSSL format", .run = run_cipher_suites, .reached_node_only = true},
    {0},
};
/* clang-format on */

const struct section machine_section = {"This machine", commands};
