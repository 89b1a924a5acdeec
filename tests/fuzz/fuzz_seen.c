/* Any bytes can be offered as a queue's remembered ids, and a set that decodes is written back as
 * itself. */
#include "queue/core/seen.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct cursor in = cursor_over((struct bytes){data, size});
    struct seen seen = {0}, again = {0};
    seen_restore(&seen, &in);
    struct buffer out = {0};
    seen_save(&seen, &out);
    in = cursor_over(buffer_bytes(&out));
    seen_restore(&again, &in);
    assert(cursor_is_done(&in) && again.count == seen.count);
    seen_expire(&seen, size, size / 2);
    buffer_free(&out);
    seen_free(&seen);
    seen_free(&again);
    return 0;
}
