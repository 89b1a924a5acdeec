#include "os/proxy_header.h"

#include "base/cursor.h"
#include "base/numbers.h"

#include <arpa/inet.h>

#define TEXT_SIGNATURE BYTES("PROXY ")
#define BINARY_SIGNATURE BYTES("\r\n\r\n\0\r\nQUIT\n")

enum { LINE_MAX_BYTES = 107, IPV4_BYTES = 4, IPV6_BYTES = 16 };
enum { VERSION_2_LOCAL = 0x20, VERSION_2_PROXY = 0x21 };
enum { TCP_OVER_IPV4 = 0x11, TCP_OVER_IPV6 = 0x21, LAST_FAMILY = 3, LAST_TRANSPORT = 2 };

static enum proxy_verdict refuse(struct error *err, const char *why) {
    error_set(err, REPLY_PLAIN, "its PROXY header %s", why);
    return PROXY_HEADER_BAD;
}

static void set_host(struct address *address, struct bytes octets) {
    if (bytes_starts_with(octets, BYTES("\0\0\0\0\0\0\0\0\0\0\xff\xff")))
        octets = bytes_skip(octets, IPV6_BYTES - IPV4_BYTES);
    bool is_ipv4 = octets.len == IPV4_BYTES;
    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, octets.data, address->host, sizeof address->host);
    address->is_loopback =
        is_ipv4 ? octets.data[0] == IN_LOOPBACKNET : strcmp(address->host, "::1") == 0;
}

/* Takes a word, and the space after it. */
static struct bytes take_word(struct bytes *line) {
    struct bytes word = {line->data, 0};
    while (word.len < line->len && word.data[word.len] != ' ')
        word.len++;
    *line = bytes_skip(*line, min_u64(word.len + 1, line->len));
    return word;
}

static bool parse_host(struct bytes word, bool is_ipv4, struct address *address) {
    char text[LINE_MAX_BYTES] = {0};
    uint8_t octets[IPV6_BYTES];
    bytes_put((uint8_t *)text, word);
    if (strlen(text) != word.len || inet_pton(is_ipv4 ? AF_INET : AF_INET6, text, octets) != 1)
        return false;
    set_host(address, (struct bytes){octets, is_ipv4 ? IPV4_BYTES : IPV6_BYTES});
    return true;
}

static bool parse_port(struct bytes word, struct address *address) {
    uint64_t port = 0;
    bool is_valid = bytes_to_u64(word, &port) && port <= UINT16_MAX;
    address->port = (uint16_t)port;
    return is_valid;
}

static enum proxy_verdict parse_text(struct bytes data, struct proxy_header *header,
                                     struct error *err) {
    const uint8_t *end = memmem(data.data, min_u64(data.len, LINE_MAX_BYTES), "\r\n", 2);
    if (end == NULL)
        return data.len < LINE_MAX_BYTES ? PROXY_HEADER_SHORT
                                         : refuse(err, "does not end within 107 bytes");
    struct bytes line = {data.data, (size_t)(end - data.data)};
    header->size = line.len + 2;
    line = bytes_skip(line, TEXT_SIGNATURE.len);
    struct bytes family = take_word(&line);
    if (bytes_is(family, "UNKNOWN"))
        return PROXY_HEADER_WHOLE;
    bool is_ipv4 = bytes_is(family, "TCP4");
    if (!is_ipv4 && !bytes_is(family, "TCP6"))
        return refuse(err, "names neither TCP4, TCP6 nor UNKNOWN");
    if (!parse_host(take_word(&line), is_ipv4, &header->source) ||
        !parse_host(take_word(&line), is_ipv4, &header->destination))
        return refuse(err, "has a malformed address");
    if (!parse_port(take_word(&line), &header->source) || !parse_port(line, &header->destination))
        return refuse(err, "has a malformed port");
    header->has_addresses = true;
    return PROXY_HEADER_WHOLE;
}

/* What follows the addresses is a list of extensions, which are all optional. */
static enum proxy_verdict parse_binary(struct bytes data, struct proxy_header *header,
                                       struct error *err) {
    struct cursor in = cursor_over(data);
    read_bytes(&in, BINARY_SIGNATURE.len);
    uint8_t command = read_u8(&in), family = read_u8(&in);
    if (!in.failed && command != VERSION_2_LOCAL && command != VERSION_2_PROXY)
        return refuse(err, "has an unknown version or command");
    struct cursor body = cursor_over(read_bytes(&in, read_u16(&in)));
    if (in.failed)
        return PROXY_HEADER_SHORT;
    header->size = data.len - in.rest.len;
    if (command == VERSION_2_LOCAL)
        return PROXY_HEADER_WHOLE;
    if (family >> 4 > LAST_FAMILY || (family & 0xf) > LAST_TRANSPORT)
        return refuse(err, "has an unknown kind of address");
    if (family != TCP_OVER_IPV4 && family != TCP_OVER_IPV6)
        return PROXY_HEADER_WHOLE;
    size_t width = family == TCP_OVER_IPV4 ? IPV4_BYTES : IPV6_BYTES;
    struct bytes source = read_bytes(&body, width), destination = read_bytes(&body, width);
    header->source.port = read_u16(&body);
    header->destination.port = read_u16(&body);
    if (body.failed)
        return refuse(err, "is too short for its addresses");
    set_host(&header->source, source);
    set_host(&header->destination, destination);
    header->has_addresses = true;
    return PROXY_HEADER_WHOLE;
}

static bool may_start_with(struct bytes data, struct bytes signature) {
    return bytes_starts_with(data, signature) || bytes_starts_with(signature, data);
}

enum proxy_verdict proxy_header_parse(struct bytes data, struct proxy_header *header,
                                      struct error *err) {
    *header = (struct proxy_header){0};
    if (may_start_with(data, BINARY_SIGNATURE))
        return parse_binary(data, header, err);
    if (may_start_with(data, TEXT_SIGNATURE))
        return parse_text(data, header, err);
    return refuse(err, "is missing, and proxy_protocol requires one");
}
