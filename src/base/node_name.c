#include "base/node_name.h"

#include "base/environment.h"
#include "base/memory.h"

#include <limits.h>
#include <netdb.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* Bitnami's spelling comes first, since an image may give the other a default. */
const char *node_name_variable(void) {
    static const char *const names[] = {"RABBITMQ_NODE_NAME", "RABBITMQ_NODENAME"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (environment_get(names[i]) != NULL)
            return names[i];
    return NULL;
}

static bool uses_long_names(void) {
    const char *value = environment_get("RABBITMQ_USE_LONGNAME");
    return value != NULL && (strcasecmp(value, "true") == 0 || strcasecmp(value, "yes") == 0 ||
                             strcmp(value, "1") == 0);
}

char *node_name_complete(const char *name) {
    if (name == NULL)
        name = node_name_variable() != NULL ? environment_get(node_name_variable()) : "coney";
    if (strchr(name, '@') != NULL)
        return memory_strdup(name);
    char host[HOST_NAME_MAX + 1] = "localhost";
    gethostname(host, sizeof host - 1);
    if (!uses_long_names())
        return memory_printf("%s@%.*s", name, (int)strcspn(host, "."), host);
    struct addrinfo *found = NULL;
    if (strchr(host, '.') != NULL ||
        getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_CANONNAME}, &found) != 0)
        return memory_printf("%s@%s", name, host);
    char *complete = memory_printf("%s@%s", name, found->ai_canonname);
    freeaddrinfo(found);
    return complete;
}
