#include "node/secret.h"

#include "base/memory.h"
#include "node/config.h"
#include "os/file.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

/* An Erlang cookie is 20 letters. */
enum { SECRET_MIN_BYTES = 16, SECRET_MAX_BYTES = 4096 };

static void trim(struct buffer *secret) {
    struct bytes byte_order_mark = BYTES("\xef\xbb\xbf");
    size_t leading =
        bytes_starts_with(buffer_bytes(secret), byte_order_mark) ? byte_order_mark.len : 0;
    while (secret->len > leading && isspace(secret->data[secret->len - 1]))
        secret->len--;
    while (leading < secret->len && isspace(secret->data[leading]))
        leading++;
    if (leading > 0)
        buffer_drop_front(secret, leading);
}

/* Group read access is allowed if another user owns the file, since that is how root shares one
 * with a service. */
static bool is_private(const struct file_status *status) {
    unsigned forbidden = S_IRWXO | (status->is_foreign ? S_IWGRP : S_IRWXG);
    return (status->permissions & forbidden) == 0;
}

static bool load(struct os *os, const char *path, struct buffer *secret, struct error *err) {
    struct file_status status;
    int failure = file_status(os, path, &status);
    if (failure == 0)
        failure = file_load(os, path, SECRET_MAX_BYTES, secret);
    if (failure < 0)
        return error_set(err, REPLY_PLAIN, "cluster.secret_file: cannot read %s: %s", path,
                         file_error_text(failure));
    trim(secret);
    if (secret->len == 0)
        return error_set(err, REPLY_PLAIN, "cluster.secret_file: %s is empty", path);
    if (secret->len < SECRET_MIN_BYTES)
        return error_set(err, REPLY_PLAIN,
                         "cluster.secret_file: the secret in %s is too short: it needs %d "
                         "characters, such as those of 'openssl rand -hex 32'",
                         path, SECRET_MIN_BYTES);
    return is_private(&status) ||
           error_set(err, REPLY_PLAIN,
                     "cluster.secret_file: other users can read or change %s (mode %03o): give it "
                     "mode 600, and the broker's user as its owner",
                     path, status.permissions);
}

static bool take(const char *text, struct buffer *secret, struct error *err) {
    write_bytes(secret, bytes_of(text));
    trim(secret);
    return secret->len >= SECRET_MIN_BYTES ||
           error_set(err, REPLY_PLAIN,
                     "the Erlang cookie or cluster.secret is too short: it needs %d characters, "
                     "such as those of 'openssl rand -hex 32'",
                     SECRET_MIN_BYTES);
}

bool secrets_load(struct os *os, const struct cluster_config *config, struct secrets *out,
                  struct error *err) {
    *out = (struct secrets){0};
    const char *path = config->secret_file;
    if (path == NULL)
        return config->secret == NULL || take(config->secret, &out->current, err);
    char *next_path = memory_printf("%s.next", path);
    struct file_status status;
    bool ok =
        load(os, path, &out->current, err) &&
        (file_status(os, next_path, &status) == -ENOENT || load(os, next_path, &out->next, err));
    free(next_path);
    return ok;
}

bool secrets_are_required(const struct cluster_config *config) {
    return !config->secret_is_cookie || config->nodes.count > 1 ||
           config->discovery.method != DISCOVERY_LIST;
}

void secrets_free(struct secrets *secrets) {
    buffer_free(&secrets->current);
    buffer_free(&secrets->next);
}
