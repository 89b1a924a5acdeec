#include "node/seed.h"

#include "os/os.h"

struct catalog_request *seed_catalog(struct catalog *catalog, struct os *os,
                                     const struct config *config, catalog_done *done,
                                     void *context) {
    const struct seed_config *seed = &config->seed;
    char *tags = text_list_join(&seed->tags, ',');
    uint8_t hash[PASSWORD_HASH_MAX_BYTES];

    struct catalog_command vhost = {.op = CATALOG_PUT_VHOST,
                                    .name = bytes_of(seed->vhost),
                                    .description = BYTES("Default virtual host")};
    struct catalog_command user = {.op = CATALOG_PUT_USER,
                                   .name = bytes_of(seed->user),
                                   .password_hash = password_hash(config->password_hashing,
                                                                  (uint32_t)os_random_u64(os),
                                                                  bytes_of(seed->password), hash),
                                   .hashing = config->password_hashing,
                                   .tags = bytes_of(tags)};
    struct catalog_command permissions = {
        .op = CATALOG_SET_PERMISSIONS, .vhost = vhost.name, .user = user.name};
    for (enum access_right right = 0; right < ACCESS_RIGHT_COUNT; right++)
        permissions.patterns[right] = bytes_of(seed->permissions[right]);

    struct catalog_import import = {.only_if_unseeded = true};
    catalog_import_add(&import, &vhost);
    catalog_import_add(&import, &user);
    catalog_import_add(&import, &permissions);
    free(tags);
    return catalog_import_submit(catalog, &import, done, context);
}
