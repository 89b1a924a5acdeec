/* Any bytes can be offered as a queue's account, and one that decodes is written back as itself. */
#include "queue/account.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct cursor in = cursor_over((struct bytes){data, size});
    struct account account = read_account(&in);
    if (in.failed)
        return 0;
    struct buffer out = {0};
    write_account(&out, &account);
    in = cursor_over(buffer_bytes(&out));
    struct account again = read_account(&in);
    assert(cursor_is_done(&in) && memcmp(&account, &again, sizeof account) == 0);
    account_describe_discards(&out, &account);
    buffer_free(&out);
    return 0;
}
