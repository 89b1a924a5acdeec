#include "admin/http/chunks.h"

#include "base/list.h"
#include "base/memory.h"

#include <http_parser.h>

struct chunk_meter {
    http_parser parser;
    uint64_t limit_bytes, announced_bytes; /* of one body */
    uint64_t requests;
};

static int on_message_begin(http_parser *parser) {
    struct chunk_meter *meter = container_of(parser, struct chunk_meter, parser);
    meter->announced_bytes = 0;
    meter->requests++;
    return 0;
}

static int on_chunk_header(http_parser *parser) {
    struct chunk_meter *meter = container_of(parser, struct chunk_meter, parser);
    if (parser->content_length > meter->limit_bytes - meter->announced_bytes)
        return -1;
    meter->announced_bytes += parser->content_length;
    return 0;
}

struct chunk_meter *chunk_meter_new(uint64_t limit_bytes) {
    struct chunk_meter *meter = memory_alloc(sizeof *meter);
    *meter = (struct chunk_meter){.limit_bytes = limit_bytes};
    http_parser_init(&meter->parser, HTTP_REQUEST);
    return meter;
}

bool chunk_meter_feed(struct chunk_meter *meter, struct bytes *data, struct bytes *ending) {
    static const http_parser_settings settings = {.on_message_begin = on_message_begin,
                                                  .on_chunk_header = on_chunk_header};
    http_parser *parser = &meter->parser;
    size_t used = 0;
    /* The parser stops after a request that offers an upgrade, which is never taken. */
    while (used < data->len && parser->http_errno == HPE_OK)
        used += http_parser_execute(parser, &settings, (const char *)data->data + used,
                                    data->len - used);
    bool overflows = parser->http_errno == HPE_INVALID_CONTENT_LENGTH && parser->flags & F_CHUNKED;
    if (parser->http_errno != HPE_CB_chunk_header && !overflows)
        return true;
    data->len = used;
    *ending = overflows ? BYTES("\r\n  ") : BYTES("  ");
    return false;
}

uint64_t chunk_meter_requests(const struct chunk_meter *meter) {
    return meter->requests;
}
