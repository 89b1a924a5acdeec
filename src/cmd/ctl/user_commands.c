#include "cmd/ctl/listing.h"

#include <stdlib.h>
#include <unistd.h>

#define PUT_USER "PUT /api/users/<username>"
#define CHANGES_USER .request = PUT_USER, .header = MUST_EXIST, .status_if_absent = EX_NOUSER
#define USER_LIMIT "/api/user-limits/<username>/<limit_type>"
#define PERMISSIONS "/api/permissions/<vhost>/<username>"
#define NO_GRANT "has no such permissions"
#define PATTERNS "{\"configure\":<conf>,\"write\":<write>,\"read\":<read>}"

static bool run_with_password(struct call *call) {
    if (call_value(call, "password") == NULL && !call_read_password(call))
        return false;
    if (call_flag(call, "pre-hashed-password")) {
        call_set(call, "hash", json_incref(call_value(call, "password")));
        call_set(call, "password", NULL);
    }
    return call_perform(call);
}

static bool describe_login(struct call *call) {
    bool is_split = !json_equal(call_value(call, "reply.authenticated_by"),
                                call_value(call, "reply.authorized_by"));
    call_announce(
        call, is_split
                  ? "Back end: <reply.authenticated_by>, with the rights of <reply.authorized_by>"
                  : "Back end: <reply.authenticated_by>");
    call_announce(call, "User: <reply.name>");
    call_announce(call, "Tags: <reply.tags>");
    call_announce(call, "Virtual hosts: <reply.vhosts>");
    json_t *rights = call_value(call, "reply.rights");
    for (size_t i = 0; i < json_array_size(rights); i++) {
        call_set(call, "right", json_incref(json_array_get(rights, i)));
        call_announce(call, "Rights: <right>");
    }
    return true;
}

static bool run_authenticate_user(struct call *call) {
    if (run_with_password(call))
        return describe_login(call);
    if (call->reply.status != 400)
        return false;
    struct error reason = call->failure;
    return call_fail(call, EX_DATAERR, "%s", reason.text);
}

static bool run_delete_user(struct call *call) {
    return call_perform(call) || call->status == EX_NOUSER;
}

static bool run_set_permissions_globally(struct call *call) {
    if (!call_request(call, "GET /api/vhosts?columns=name", NULL))
        return false;
    json_t *vhosts = json_incref(call_value(call, "reply"));
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(vhosts); i++) {
        call_set(call, "vhost", json_string(value_text(json_array_get(vhosts, i), "name")));
        ok = call_perform(call);
    }
    json_decref(vhosts);
    return ok;
}

static bool run_set_user_limits(struct call *call) {
    json_t *definition = call_value(call, "definition"), *value;
    const char *name;
    if (!json_is_object(definition))
        return call_fail(call, EX_DATAERR, "limits are an object, such as {\"max-channels\":9}");
    json_object_foreach(definition, name, value) {
        call_set(call, "limit_type", json_string(name));
        call_set(call, "value", json_incref(value));
        if (!call_perform(call))
            return false;
    }
    return true;
}

static bool run_clear_user_limits(struct call *call) {
    if (strcmp(call_text(call, "limit_type"), "all") != 0)
        return call_perform(call);
    struct bytes rest = BYTES("max-connections max-channels"), name;
    while (word_next(&rest, ' ', &name)) {
        call_set(call, "limit_type", value_from_bytes(name));
        if (!call_perform(call))
            return false;
    }
    return true;
}

static bool run_list_user_limits(struct call *call) {
    call_announce(call, call_flag(call, "global") ? "Listing limits for all users ..."
                                                  : "Listing limits for user \"<user>\" ...");
    return listing_print_limits(call, "user");
}

/* clang-format off */
static const struct command commands[] = {
    {"list_users", .summary = "Lists users and their tags", .banner = "Listing users ...",
     .request = "GET /api/users", .columns = "user=name tags"},
    {"add_user", "pre-hashed-password", "<username> [<password>]", .summary = "Adds a user, with no permissions yet",
     .banner = "Adding user \"<username>\" ...", .request = PUT_USER, .header = MUST_NOT_EXIST,
     .body = "{\"password\":<password>,\"password_hash\":<hash>,\"tags\":[]}", .run = run_with_password},
    {"delete_user", NULL, "<username>", .summary = "Deletes a user, and closes their connections",
     .banner = "Deleting user \"<username>\" ...", .request = "DELETE /api/users/<username>", .run = run_delete_user},
    {"change_password", NULL, "<username> [<password>]", .summary = "Changes a user's password",
     .banner = "Changing password for user \"<username>\" ...", CHANGES_USER,
     .body = "{\"password\":<password>}", .run = run_with_password},
    {"clear_password", NULL, "<username>", .summary = "Stops a user from logging in with a password",
     .banner = "Clearing password for user \"<username>\" ...", CHANGES_USER,
     .body = "{\"password_hash\":\"\"}"},
    {"authenticate_user", NULL, "<username> [<password>]", .summary = "Tries a login, and shows the back end that took it and the rights that it gave",
     .banner = "Authenticating user \"<username>\" ...", .request = "POST /api/auth/check?explain=true",
     .body = "{\"username\":<username>,\"password\":<password>}", .done = "Success", .run = run_authenticate_user},
    {"clear_auth_backend_cache", .summary = "Has every node forget what its login back ends have answered",
     .banner = "Clearing the cache of logins ...", .request = "DELETE /api/auth/cache"},
    {"hash_password", NULL, "[<password>]", .summary = "Prints a password's hash, for a definitions file",
     .banner = "Will hash the password", .request = "GET /api/auth/hash_password/<password>",
     .done = "<reply.ok>", .run = run_with_password},
    {"set_user_tags", NULL, "<username> [<tag>...]", .summary = "Replaces a user's tags",
     .banner = "Setting tags for user \"<username>\" to <tag> ...", CHANGES_USER,
     .body = "{\"tags\":<tag>}"},

    {"list_permissions", "vhost", .summary = "Lists the permissions in a virtual host",
     .banner = "Listing permissions for vhost \"<vhost>\" ...",
     .request = "GET /api/vhosts/<vhost>/permissions", .columns = "user configure write read"},
    {"list_user_permissions", NULL, "<username>", .summary = "Lists a user's permissions",
     .banner = "Listing permissions for user \"<username>\" ...",
     .request = "GET /api/users/<username>/permissions", .columns = "vhost configure write read"},
    {"set_permissions", "vhost", "<username> <conf> <write> <read>",
     .summary = "Sets the names, as regular expressions, that a user may configure, write to and read from",
     .banner = "Setting permissions for user \"<username>\" in vhost \"<vhost>\" ...",
     .request = "PUT " PERMISSIONS, .body = PATTERNS},
    {"set_permissions_globally", NULL, "<username> <conf> <write> <read>",
     .summary = "The same in every virtual host that exists",
     .banner = "Setting permissions for user \"<username>\" in all virtual hosts ...",
     .request = "PUT " PERMISSIONS, .body = PATTERNS, .run = run_set_permissions_globally},
    {"clear_permissions", "vhost", "<username>", .summary = "Takes a virtual host away from a user",
     .banner = "Clearing permissions for user \"<username>\" in vhost \"<vhost>\" ...",
     .request = "DELETE " PERMISSIONS, .gone_already = NO_GRANT},

    {"list_topic_permissions", "vhost", .summary = "Lists the topic permissions in a virtual host",
     .banner = "Listing topic permissions for vhost \"<vhost>\" ...",
     .request = "GET /api/vhosts/<vhost>/topic-permissions", .columns = "user exchange write read"},
    {"list_user_topic_permissions", NULL, "<username>", .summary = "Lists a user's topic permissions",
     .banner = "Listing topic permissions for user \"<username>\" ...",
     .request = "GET /api/users/<username>/topic-permissions", .columns = "vhost exchange write read"},
    {"set_topic_permissions", "vhost", "<username> <exchange> <write> <read>",
     .summary = "Sets the routing keys that a user may publish and bind with on a topic exchange",
     .banner = "Setting topic permissions on \"<exchange>\" for user \"<username>\" in vhost \"<vhost>\" ...",
     .request = "PUT /api/topic-permissions/<vhost>/<username>",
     .body = "{\"exchange\":<exchange>,\"write\":<write>,\"read\":<read>}"},
    {"clear_topic_permissions", "vhost", "<username> [<exchange>]",
     .summary = "Removes a user's topic permissions, on one exchange or all",
     .banner = "Clearing topic permissions for user \"<username>\" in vhost \"<vhost>\" ...",
     .request = "DELETE /api/topic-permissions/<vhost>/<username>/<exchange>", .gone_already = NO_GRANT},

    {"list_user_limits", "user global", .summary = "Prints a user's limits, or everyone's",
     .request = "GET /api/user-limits/<user>", .columns = "user limits=value:json", .run = run_list_user_limits},
    {"set_user_limits", NULL, "<username> <definition>", .summary = "Sets a user's max-connections or max-channels",
     .banner = "Setting user limits to \"<definition:json>\" for user \"<username>\" ...",
     .request = "PUT " USER_LIMIT, .body = "{\"value\":<value>}", .run = run_set_user_limits},
    {"clear_user_limits", NULL, "<username> <limit_type>", .summary = "Removes one of a user's limits, or 'all'",
     .banner = "Clearing \"<limit_type>\" limit for user \"<username>\" ...",
     .request = "DELETE " USER_LIMIT, .run = run_clear_user_limits},
    {0},
};
/* clang-format on */

const struct section user_section = {"Users and permissions", commands};
