/* Any bytes as a backlog's snapshot, followed by the transient state that comes with a moved queue.
 * Whatever is accepted can be saved, and read back again. */
#include "queue/core/core.h"
#include "queue/fifo/backlog.h"

#include <assert.h>

enum { LANES = 4, VERSION = 3 };

/* Returns whether the bytes were a state, which is then appended to `again`. */
static bool pass_through(struct bytes bytes, struct buffer *again) {
    struct account account = {0};
    struct backlog backlog;
    backlog_init(&backlog, LANES, &account);
    struct cursor in = cursor_over(bytes);
    backlog_restore(&backlog, &in, VERSION);
    backlog_restore_transient(&backlog, &in);
    if (!in.failed) {
        struct keep keep = {0};
        backlog_save(&backlog, again, &keep);
        backlog_save_transient(&backlog, again);
        free(keep.ranges);
    }
    backlog_free(&backlog);
    return !in.failed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buffer once = {0}, twice = {0};
    if (pass_through((struct bytes){data, size}, &once))
        assert(pass_through(buffer_bytes(&once), &twice));
    buffer_free(&once);
    buffer_free(&twice);
    return 0;
}
