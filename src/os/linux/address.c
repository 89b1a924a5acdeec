#include "os/linux/machine.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

static void describe_v4(struct address *out, const uint8_t *octets) {
    inet_ntop(AF_INET, octets, out->host, sizeof out->host);
    out->is_loopback = octets[0] == IN_LOOPBACKNET;
}

struct address address_describe(const union socket_address *address) {
    struct address out = {.is_loopback = address->any.sa_family == AF_UNIX};
    if (address->any.sa_family == AF_INET) {
        out.port = ntohs(address->v4.sin_port);
        describe_v4(&out, (const uint8_t *)&address->v4.sin_addr);
    } else if (address->any.sa_family == AF_INET6) {
        const struct in6_addr *v6 = &address->v6.sin6_addr;
        out.port = ntohs(address->v6.sin6_port);
        inet_ntop(AF_INET6, v6, out.host, sizeof out.host);
        out.is_loopback = IN6_IS_ADDR_LOOPBACK(v6);
        if (IN6_IS_ADDR_V4MAPPED(v6))
            describe_v4(&out, v6->s6_addr + sizeof *v6 - sizeof(struct in_addr));
    }
    return out;
}

struct address address_of_descriptor(int fd) {
    union socket_address address = {0};
    getsockname(fd, &address.any, &(socklen_t){sizeof address});
    return address_describe(&address);
}

const char *address_resolve(const char *host, uint16_t port, struct addrinfo **found) {
    char service[8];
    (void)snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    *found = NULL;
    int failure = getaddrinfo(host, service, &hints, found);
    if (failure == 0)
        return NULL;
    return failure == EAI_SYSTEM ? strerror(errno) : gai_strerror(failure);
}

static int use_short_path(int fd, const char *path, bool to_listen) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return -ENAMETOOLONG;
    memcpy(address.sun_path, path, strlen(path));
    const struct sockaddr *any = (const struct sockaddr *)&address;
    return (int)negated_errno_if_failed(to_listen ? bind(fd, any, sizeof address)
                                                  : connect(fd, any, sizeof address));
}

/* A socket's address holds only 107 bytes, so a deep directory is named by a descriptor. */
int address_use_path(int fd, const char *path, bool to_listen) {
    int result = use_short_path(fd, path, to_listen);
    const char *name = strrchr(path, '/');
    if (result != -ENAMETOOLONG || name == NULL)
        return result;
    char *directory = memory_printf("%.*s/", (int)(name - path), path);
    int directory_fd = (int)negated_errno_if_failed(open(directory, O_PATH | O_CLOEXEC));
    free(directory);
    if (directory_fd < 0)
        return directory_fd;
    char *alias = memory_printf("/proc/self/fd/%d%s", directory_fd, name);
    result = use_short_path(fd, alias, to_listen);
    free(alias);
    close(directory_fd);
    return result;
}
