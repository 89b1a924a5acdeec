/* Any bytes as the start of a proxied connection. However they are split, the verdict is the same,
 * and a header that is accepted ends where it says. */
#include "os/proxy_header.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct proxy_header whole, part;
    struct error err;
    enum proxy_verdict verdict = proxy_header_parse((struct bytes){data, size}, &whole, &err);
    if (verdict == PROXY_HEADER_WHOLE) {
        assert(whole.size <= size);
        assert(whole.has_addresses == (whole.source.host[0] != '\0'));
    }
    for (size_t len = 0; len < size; len++) {
        enum proxy_verdict early = proxy_header_parse((struct bytes){data, len}, &part, &err);
        if (verdict == PROXY_HEADER_WHOLE)
            assert(early == (len < whole.size ? PROXY_HEADER_SHORT : PROXY_HEADER_WHOLE));
        else
            assert(early == PROXY_HEADER_SHORT || early == verdict);
    }
    return 0;
}
