#include "node/seed.h"

#include "admin/definitions/vhost_defaults.h"
#include "catalog/password.h"
#include "os/os.h"

struct seeding {
    struct draft draft;
    struct catalog_import import;
};

static void add_default(struct draft *draft, const struct catalog_command *command) {
    catalog_import_add(&container_of(draft, struct seeding, draft)->import, command);
}

bool seed_catalog(const struct admin_options *node, const struct config *config, catalog_done *done,
                  void *context, struct error *err) {
    struct seeding seeding = {{.in.err = err, .node = node, .emit = add_default},
                              {.only_if_unseeded = true}};
    if (!draft_check_vhost_defaults(&seeding.draft, bytes_of(config->seed.vhost)))
        return false;
    const struct seed_config *seed = &config->seed;
    char *tags = text_list_join(&seed->tags, ',');
    uint8_t hash[PASSWORD_HASH_MAX_BYTES];

    struct catalog_command vhost = {
        .op = CATALOG_PUT_VHOST,
        .put_vhost = {.name = bytes_of(seed->vhost), .description = BYTES("Default virtual host")}};
    struct catalog_command user = {
        .op = CATALOG_PUT_USER,
        .put_user = {.name = bytes_of(seed->user),
                     .password_hash =
                         password_hash(config->password_hashing, (uint32_t)os_random_u64(node->os),
                                       bytes_of(seed->password), hash),
                     .hashing = config->password_hashing,
                     .tags = bytes_of(tags)}};
    struct catalog_command grant = {.op = CATALOG_SET_PERMISSIONS,
                                    .vhost = vhost.put_vhost.name,
                                    .permissions = {.user = user.put_user.name}};
    for (enum access_right right = 0; right < ACCESS_RIGHT_COUNT; right++)
        grant.permissions.patterns[right] = bytes_of(seed->permissions[right]);

    catalog_import_add(&seeding.import, &vhost);
    draft_vhost_defaults(&seeding.draft, bytes_of(seed->vhost));
    catalog_import_add(&seeding.import, &user);
    catalog_import_add(&seeding.import, &grant);
    free(tags);
    catalog_import_submit(node->catalog, &seeding.import, done, context);
    return true;
}
