#include "amqp/message.h"

uint8_t *message_start_record(struct message *m) {
    size_t size = message_record_size(m);
    size_t headers_at = m->headers.len > 0 ? (size_t)(m->headers.data - m->properties.data) : 0;
    struct block *block = block_new(size);
    uint8_t *body = message_store_prefix(block->data, m);
    m->record = (struct slice){block, {block->data, size}};
    struct cursor record = cursor_over(m->record.bytes);
    read_message(&record, m);
    m->headers.data = m->properties.data + headers_at;
    return body;
}
