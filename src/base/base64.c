#include "base/base64.h"

#include <limits.h>
#include <openssl/evp.h>

void base64_encode(struct buffer *out, struct bytes data) {
    uint8_t *room = buffer_reserve(out, (data.len + 2) / 3 * 4 + 1);
    out->len += (size_t)EVP_EncodeBlock(room, data.data, (int)data.len);
}

bool base64_decode(struct buffer *out, struct bytes text) {
    if (text.len == 0)
        return true;
    /* OpenSSL takes a '-' for the end of a PEM block, and would drop the rest. */
    if (text.len > INT_MAX || memchr(text.data, '-', text.len) != NULL)
        return false;
    uint8_t *room = buffer_reserve(out, text.len);
    int written = 0, last = 0;
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    EVP_DecodeInit(decoder);
    bool ok = EVP_DecodeUpdate(decoder, room, &written, text.data, (int)text.len) >= 0 &&
              EVP_DecodeFinal(decoder, room + written, &last) >= 0;
    EVP_ENCODE_CTX_free(decoder);
    out->len += ok ? (size_t)(written + last) : 0;
    return ok;
}
