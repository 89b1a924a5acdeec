#include "cluster/peers/identity.h"

#include <assert.h>
#include <errno.h>

#include "base/checksum.h"
#include "base/logger.h"
#include "base/loop.h"
#include "os/file.h"
#include "os/os.h"

#define MAGIC "coney-id"
enum { FORMAT_VERSION = 1, COPY_SIZE = 8192, CHECKED_SIZE = COPY_SIZE - 4, COPIES = 2 };
enum flag { MUST_RESET = 1 << 0, HAS_CATALOG = 1 << 1, HAS_AMNESIA = 1 << 2 };

static uint32_t copy_checksum(const uint8_t *copy) {
    return ~checksum(0, (struct bytes){copy, CHECKED_SIZE});
}

static void encode(const struct identity *identity, struct buffer *out) {
    struct roster roster = identity->roster;
    if (roster_find(&roster, identity->id) != NULL)
        roster_admit(&roster, &(struct contact){.id = identity->id});
    write_bytes(out, BYTES(MAGIC));
    write_u16(out, FORMAT_VERSION);
    write_u32(out, identity->id);
    write_u64(out, identity->incarnation);
    write_u8(out, (identity->must_reset ? MUST_RESET : 0) |
                      (identity->has_catalog ? HAS_CATALOG : 0) |
                      (identity->has_amnesia ? HAS_AMNESIA : 0));
    contact_encode(&identity->sponsor, out);
    roster_encode(&roster, out);
    write_u32(out, identity->level);
    assert(out->len <= CHECKED_SIZE);
    size_t padding = CHECKED_SIZE - out->len;
    memset(buffer_extend(out, padding), 0, padding);
    write_u32(out, copy_checksum(out->data));
}

/* Returns the copy's format version, or 0 if it is damaged. */
static unsigned decode(uint8_t *copy, struct identity *out) {
    struct cursor in = cursor_over((struct bytes){copy, CHECKED_SIZE});
    if (load_u32(copy + CHECKED_SIZE) != copy_checksum(copy) ||
        !bytes_is(read_bytes(&in, strlen(MAGIC)), MAGIC))
        return 0;
    unsigned version = read_u16(&in);
    if (version != FORMAT_VERSION)
        return version;
    out->id = read_u32(&in);
    out->incarnation = read_u64(&in);
    unsigned flags = read_u8(&in);
    out->must_reset = (flags & MUST_RESET) != 0;
    out->has_catalog = (flags & HAS_CATALOG) != 0;
    out->has_amnesia = (flags & HAS_AMNESIA) != 0;
    contact_decode(&in, &out->sponsor);
    roster_decode(&in, &out->roster);
    out->level = read_u32(&in); /* padding, and so 0, in a file of 1.0.0 */
    return in.failed ? 0 : version;
}

static bool load(struct os *os, const char *path, struct buffer *file, struct identity *out,
                 struct error *err) {
    int result = file_load(os, path, (size_t)COPIES * COPY_SIZE, file);
    if (result < 0 && result != -ENOENT)
        return error_set(err, REPLY_PLAIN, "cannot read %s: %s", path, file_error_text(result));
    unsigned version = 0;
    for (size_t at = 0; version == 0 && at + COPY_SIZE <= file->len; at += COPY_SIZE)
        version = decode(file->data + at, out);
    if (version > FORMAT_VERSION)
        return error_set(err, REPLY_PLAIN, "%s has format version %u, from a newer Coney", path,
                         version);
    if (version == 0)
        *out = (struct identity){0};
    if (version == 0 && result != -ENOENT)
        logger_write(&os_loop(os)->logger, LEVEL_WARNING, "%s is damaged; making it anew", path);
    return true;
}

bool identity_load(struct os *os, const char *data_dir, struct identity *out, struct error *err) {
    char *path = memory_printf("%s/identity", data_dir);
    struct buffer file = {0};
    bool loaded = load(os, path, &file, out, err);
    buffer_free(&file);
    free(path);
    return loaded;
}

static int write_copies(struct os *os, const char *path, struct bytes copy) {
    struct file *file = NULL;
    int result = file_open(os, path, FILE_WRITE | FILE_CREATE, &file);
    for (size_t i = 0; i < COPIES && result == 0; i++) {
        result = file_write(file, copy, i * COPY_SIZE);
        if (result == 0)
            result = file_sync(file);
    }
    file_close(&file);
    return result;
}

bool identity_save(struct os *os, const char *data_dir, const struct identity *identity,
                   struct error *err) {
    char *path = memory_printf("%s/identity", data_dir);
    struct buffer copy = {0};
    encode(identity, &copy);
    int result = write_copies(os, path, buffer_bytes(&copy));
    if (result == 0)
        result = directory_sync(os, data_dir);
    if (result < 0)
        error_set(err, REPLY_PLAIN, "cannot write %s: %s", path, file_error_text(result));
    buffer_free(&copy);
    free(path);
    return result == 0;
}

bool identity_reset(struct os *os, const char *data_dir, struct error *err) {
    struct identity old = {0};
    return identity_load(os, data_dir, &old, err) &&
           identity_save(os, data_dir,
                         &(struct identity){.incarnation = old.incarnation, .must_reset = true},
                         err);
}
