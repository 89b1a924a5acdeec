/* settings.h: the keys stream.* of rabbitmq.conf. */
#pragma once

#include <stdint.h>

struct stream_settings {
    uint32_t frame_max, initial_frame_max; /* 0 leaves the first to the client */
    uint32_t heartbeat_s;
    uint32_t most_unpacked_bytes;
    const char *advertised_host, *advertised_tls_host; /* or NULL */
    uint16_t advertised_port, advertised_tls_port;     /* or 0 */
};
