/* Users and their permissions. */
#include "catalog/state.h"

#include "base/pattern.h"
#include "catalog/password.h"

#include <ctype.h>

static bool notify_user_changed(struct catalog *catalog, struct user *user) {
    state_notify(catalog, (struct catalog_event){CATALOG_USER_CHANGED, .user = user});
    return true;
}

bool catalog_check_administrators_left(size_t count, struct error *err) {
    return count > 0 ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "this would leave no administrator who can log in: make another one first, or "
                     "use coneyctl on a node");
}

/* `user` is NULL for one that is about to be made. */
static bool check_administrator_stays(struct change *change, const struct user *user,
                                      bool will_administer) {
    size_t count = change->catalog->administrator_count + will_administer -
                   (user != NULL && user->can_administer);
    return !change->command->keeps_administrator ||
           catalog_check_administrators_left(count, change->err);
}

static bool ends_sessions(const struct user *user, const struct command_put_user *command) {
    return !bytes_equal(user->password_hash, command->password_hash) ||
           user->hashing != command->hashing ||
           (user->roles & ~roles_of_tags(command->tags) & ROLE_MANAGEMENT) != 0;
}

bool apply_put_user(struct change *change) {
    struct catalog *catalog = change->catalog;
    const struct command_put_user *command = &change->command->put_user;
    struct user *user = catalog_find_user(catalog, command->name);
    bool can_administer = (roles_of_tags(command->tags) & ROLE_ADMINISTRATOR) &&
                          password_is_usable(command->hashing, command->password_hash);
    if (!check_administrator_stays(change, user, can_administer))
        return false;
    change->result->created = user == NULL;
    if (user == NULL) {
        user = named_new(&catalog->users, sizeof *user, command->name);
        for (int limit = 0; limit < USER_LIMIT_COUNT; limit++)
            user->limits[limit] = UNLIMITED;
    }
    if (command->login_epoch != 0) /* it is from a snapshot */
        user->login_epoch = command->login_epoch;
    else if (change->result->created || ends_sessions(user, command))
        user->login_epoch = catalog->applied;
    text_replace(&user->password_hash, command->password_hash);
    user->hashing = command->hashing;
    text_replace(&user->tags, command->tags);
    user->roles = roles_of_tags(user->tags);
    catalog->administrator_count += (size_t)can_administer - user->can_administer;
    user->can_administer = can_administer;
    return notify_user_changed(catalog, user);
}

void user_remove(struct catalog *catalog, struct user *user) {
    state_notify(catalog, (struct catalog_event){CATALOG_USER_REMOVING, .user = user});
    for (struct list_node *link; (link = list_pop_front(&user->grants)) != NULL;)
        grant_remove(catalog, container_of(link, struct grant, in_user));
    catalog->administrator_count -= user->can_administer;
    bytes_free(&user->password_hash);
    bytes_free(&user->tags);
    named_delete(&catalog->users, &user->named);
}

bool apply_delete_user(struct change *change) {
    struct user *user =
        catalog_require_user(change->catalog, change->command->delete_user.name, change->err);
    if (user == NULL || !check_administrator_stays(change, user, false))
        return false;
    user_remove(change->catalog, user);
    return true;
}

bool apply_set_user_limit(struct change *change) {
    struct user *user = change->user;
    return change_set_limit(change, user->limits, user->negative_limits, USER_LIMIT_COUNT) &&
           notify_user_changed(change->catalog, user);
}

static void write_literal(struct buffer *out, struct bytes text) {
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] < 0x80 && !isalnum(text.data[i]))
            write_u8(out, '\\');
        write_u8(out, text.data[i]);
    }
}

#define CLIENT_VARIABLE "{client_id}"

/* The variables of a topic permission stand for just those texts. */
static void expand_variables(struct buffer *out, struct bytes source, struct bytes user,
                             struct bytes vhost, const struct bytes *client_id) {
    const struct bytes variables[][2] = {
        {BYTES("{username}"), user},
        {BYTES("{vhost}"), vhost},
        {BYTES(CLIENT_VARIABLE), client_id != NULL ? *client_id : BYTES(CLIENT_VARIABLE)},
    };
    while (source.len > 0) {
        size_t i = 0;
        while (i < ARRAY_LEN(variables) && !bytes_starts_with(source, variables[i][0]))
            i++;
        bool is_variable = i < ARRAY_LEN(variables);
        if (is_variable)
            write_literal(out, variables[i][1]);
        else
            write_u8(out, source.data[0]);
        source = bytes_skip(source, is_variable ? variables[i][0].len : 1);
    }
}

/* An empty pattern matches only the empty name, and so grants nothing. */
struct bytes permission_source(struct buffer *room, const struct catalog_command *command,
                               enum access_right right) {
    struct bytes source = command->permissions.patterns[right];
    if (source.len == 0)
        return BYTES("^$");
    if (command->op != CATALOG_SET_TOPIC_PERMISSIONS)
        return source;
    room->len = 0;
    expand_variables(room, source, command->permissions.user, command->vhost, NULL);
    return buffer_bytes(room);
}

bool topic_permission_names_client(const struct topic_permission *topic, enum access_right right) {
    struct bytes source = topic->sources[right];
    return source.len > 0 &&
           memmem(source.data, source.len, CLIENT_VARIABLE, strlen(CLIENT_VARIABLE)) != NULL;
}

struct pattern *topic_permission_for_client(const struct grant *grant,
                                            const struct topic_permission *topic,
                                            enum access_right right, struct bytes client_id) {
    struct buffer source = {0};
    expand_variables(&source, topic->sources[right], grant->name, grant->vhost->name, &client_id);
    struct pattern *pattern = pattern_load(buffer_bytes(&source));
    buffer_free(&source);
    return pattern;
}

static void patterns_clear(struct pattern **patterns, struct bytes *sources) {
    for (int right = 0; right < ACCESS_RIGHT_COUNT; right++) {
        pattern_free(&patterns[right]);
        bytes_free(&sources[right]);
    }
}

static void patterns_replace(struct pattern **patterns, struct bytes *sources,
                             const struct catalog_command *command) {
    struct buffer room = {0};
    patterns_clear(patterns, sources);
    for (enum access_right right = 0; right < ACCESS_RIGHT_COUNT; right++) {
        patterns[right] = pattern_load(permission_source(&room, command, right));
        text_replace(&sources[right], command->permissions.patterns[right]);
    }
    buffer_free(&room);
}

static struct grant *grant_for(struct change *change) {
    struct grant *grant = vhost_find_grant(change->vhost, change->user->name);
    if (grant == NULL) {
        grant = named_new(&change->vhost->grants, sizeof *grant, change->user->name);
        grant->user = change->user;
        grant->vhost = change->vhost;
        grant->topics.key = change->catalog->hash_key;
        list_push_back(&change->user->grants, &grant->in_user);
    }
    return grant;
}

static void topic_remove(struct grant *grant, struct topic_permission *topic) {
    patterns_clear(topic->patterns, topic->sources);
    named_delete(&grant->topics, &topic->named);
}

void grant_clear_topics(struct grant *grant) {
    catalog_for_each_removable (struct topic_permission, topic, &grant->topics)
        topic_remove(grant, topic);
}

void grant_remove(struct catalog *catalog, struct grant *grant) {
    catalog->access_generation++;
    grant_clear_topics(grant);
    patterns_clear(grant->patterns, grant->sources);
    list_remove(&grant->in_user);
    named_delete(&grant->vhost->grants, &grant->named);
}

static bool finish_grant_change(struct change *change, struct grant *grant) {
    if (!grant->has_permissions && grant->topics.count == 0)
        grant_remove(change->catalog, grant);
    state_notify(change->catalog,
                 (struct catalog_event){CATALOG_PERMISSIONS_CHANGED, .vhost = change->vhost,
                                        .user = change->user});
    return true;
}

bool apply_set_permissions(struct change *change) {
    struct grant *grant = grant_for(change);
    change->result->created = !grant->has_permissions;
    grant->has_permissions = true;
    patterns_replace(grant->patterns, grant->sources, change->command);
    return finish_grant_change(change, grant);
}

bool apply_clear_permissions(struct change *change) {
    struct grant *grant = grant_for(change);
    grant->has_permissions = false;
    patterns_clear(grant->patterns, grant->sources);
    return finish_grant_change(change, grant);
}

bool apply_set_topic_permissions(struct change *change) {
    struct bytes exchange = change->command->permissions.exchange;
    struct grant *grant = grant_for(change);
    struct topic_permission *topic = grant_find_topic(grant, exchange);
    change->result->created = topic == NULL;
    if (topic == NULL)
        topic = named_new(&grant->topics, sizeof *topic, exchange);
    patterns_replace(topic->patterns, topic->sources, change->command);
    return finish_grant_change(change, grant);
}

bool apply_clear_topic_permissions(struct change *change) {
    struct grant *grant = grant_for(change);
    struct topic_permission *topic = grant_find_topic(grant, change->command->permissions.exchange);
    if (change->command->permissions.clears_all_exchanges)
        grant_clear_topics(grant);
    else if (topic != NULL)
        topic_remove(grant, topic);
    return finish_grant_change(change, grant);
}
