/* The keys stream.* that are the stream protocol's own. */
#include "node/settings.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "codec/stream/entry.h"
#include "node/config.h"

#define FIELD(field) FIELD_OF(struct stream_settings, field)

// clang-format off
static const struct setting settings[] = {
    {"advertised_host", FIELD(advertised_host), TYPE_TEXT, .min = 1, .max = HOST_MAX_BYTES},
    {"advertised_tls_host", FIELD(advertised_tls_host), TYPE_TEXT, .min = 1, .max = HOST_MAX_BYTES},
    {"advertised_port", FIELD(advertised_port), .type = TYPE_PORT},
    {"advertised_tls_port", FIELD(advertised_tls_port), .type = TYPE_PORT},
    {"frame_max", FIELD(frame_max), TYPE_NUMBER, "1048576", .min = 0, .max = 512 * MIB},
    {"initial_frame_max", FIELD(initial_frame_max), TYPE_NUMBER, "8192", .min = 1024, .max = MIB},
    {"heartbeat", FIELD(heartbeat_s), TYPE_NUMBER, "60", .min = 0, .max = UINT16_MAX},
    {"max_uncompressed_sub_entry_batch_size", FIELD(most_unpacked_bytes), TYPE_NUMBER, "67108864", .min = 1, .max = UNPACKED_MAX_BYTES},
};
// clang-format on

const struct setting_table stream_keys = {settings, ARRAY_LEN(settings)};
