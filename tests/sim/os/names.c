/* The simulated network has no name servers: hosts are dialed by their names. */
#include "os/names.h"

int names_resolve(struct os *os, const char *host, struct address *out, size_t capacity) {
    (void)os, (void)host, (void)out, (void)capacity;
    return -1;
}

bool names_reverse(struct os *os, const struct address *address, char name[HOST_NAME_SIZE]) {
    (void)os, (void)address;
    name[0] = '\0';
    return false;
}
