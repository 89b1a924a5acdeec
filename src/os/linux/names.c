#include "os/names.h"

#include "os/linux/machine.h"

int names_resolve(struct os *os, const char *host, struct address *out, size_t capacity) {
    (void)os;
    struct addrinfo *found = NULL;
    int failure = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure != 0)
        return failure == EAI_NONAME || failure == EAI_NODATA ? 0 : -1;
    size_t count = 0;
    for (const struct addrinfo *each = found; each != NULL; each = each->ai_next, count++) {
        union socket_address address = {0};
        memcpy(&address, each->ai_addr, each->ai_addrlen);
        if (count < capacity)
            out[count] = address_describe(&address);
    }
    freeaddrinfo(found);
    return (int)count;
}

bool names_reverse(struct os *os, const struct address *address, char name[HOST_NAME_SIZE]) {
    (void)os;
    struct addrinfo *found;
    if (address_resolve(address->host, 0, &found) != NULL)
        return false;
    int failure =
        getnameinfo(found->ai_addr, found->ai_addrlen, name, HOST_NAME_SIZE, NULL, 0, NI_NAMEREQD);
    freeaddrinfo(found);
    return failure == 0;
}
