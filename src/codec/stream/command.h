/* command.h: the frames of RabbitMQ's stream protocol. A frame is a u32 size, a u16 key, a u16
 * version and the command's fields. What is decoded points into the frame. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

enum stream_key {
    KEY_DECLARE_PUBLISHER = 1,
    KEY_PUBLISH,
    KEY_PUBLISH_CONFIRM,
    KEY_PUBLISH_ERROR,
    KEY_QUERY_SEQUENCE,
    KEY_DELETE_PUBLISHER,
    KEY_SUBSCRIBE,
    KEY_DELIVER,
    KEY_CREDIT,
    KEY_STORE_OFFSET,
    KEY_QUERY_OFFSET,
    KEY_UNSUBSCRIBE,
    KEY_CREATE,
    KEY_DELETE,
    KEY_METADATA,
    KEY_METADATA_UPDATE,
    KEY_PEER_PROPERTIES,
    KEY_SASL_HANDSHAKE,
    KEY_SASL_AUTHENTICATE,
    KEY_TUNE,
    KEY_OPEN,
    KEY_CLOSE,
    KEY_HEARTBEAT,
    KEY_ROUTE,
    KEY_PARTITIONS,
    KEY_CONSUMER_UPDATE,
    KEY_COMMAND_VERSIONS,
    KEY_STATS,
    KEY_CREATE_SUPER_STREAM,
    KEY_DELETE_SUPER_STREAM,
    KEY_RESOLVE_OFFSET,
    KEY_END,
    KEY_RESPONSE = 0x8000, /* added to the key of the request */
};

enum stream_code {
    CODE_OK = 1,
    CODE_NO_STREAM,
    CODE_SUBSCRIPTION_EXISTS,
    CODE_NO_SUBSCRIPTION,
    CODE_STREAM_EXISTS,
    CODE_STREAM_NOT_AVAILABLE,
    CODE_UNKNOWN_MECHANISM,
    CODE_AUTHENTICATION_FAILURE,
    CODE_SASL_ERROR,
    CODE_SASL_CHALLENGE,
    CODE_LOOPBACK_ONLY,
    CODE_VHOST_REFUSED,
    CODE_UNKNOWN_FRAME,
    CODE_FRAME_TOO_LARGE,
    CODE_INTERNAL_ERROR,
    CODE_ACCESS_REFUSED,
    CODE_PRECONDITION_FAILED,
    CODE_NO_PUBLISHER,
    CODE_NO_OFFSET,
    CODE_CANNOT_CHANGE_MECHANISM,
    CODE_CANNOT_CHANGE_USER,
};

enum offset_type { OFFSET_NONE, OFFSET_FIRST, OFFSET_LAST, OFFSET_NEXT, OFFSET_AT, OFFSET_TIME };

struct offset_spec {
    enum offset_type type;
    uint64_t value; /* an offset, or signed milliseconds since 1970 */
};

/* An array that has been checked, so reading its items cannot fail. */
struct stream_array {
    uint32_t count;
    struct bytes items;
};

/* The most items of any array but a publish's. */
enum { STREAM_ARRAY_MAX = 4096 };

/* A frame from a client. Each command has a few of these fields, and the rest are zero. */
struct stream_command {
    enum stream_key key; /* without KEY_RESPONSE */
    uint16_t version;
    uint32_t correlation;
    uint8_t id; /* of a publisher or a subscription */
    uint16_t code, credit;
    uint32_t frame_max, heartbeat_s;
    struct bytes stream;
    /* A reference, a routing key, a mechanism, a vhost, or the reason for a close. */
    struct bytes text;
    struct bytes data; /* of SASL */
    struct offset_spec offset;
    struct stream_array pairs;       /* of strings: properties or arguments */
    struct stream_array names, keys; /* strings: streams, and their binding keys */
    struct stream_array versions;    /* three u16 each: a key, its lowest and its highest */
    struct stream_array published;   /* not checked: see read_published in entry.h */
    bool is_response;
};

/* `frame` is what follows the size. False if it is malformed, or not one that clients send. */
bool stream_command_decode(struct bytes frame, struct stream_command *out);
uint16_t stream_highest_version(enum stream_key key);

static inline struct bytes read_stream_string(struct cursor *in) { /* null reads as empty */
    uint16_t len = read_u16(in);
    return read_bytes(in, len == UINT16_MAX ? 0 : len);
}

/* Starts a frame. What is appended until stream_frame_close is its content. */
size_t stream_frame_open(struct buffer *out, unsigned key, uint16_t version);
void stream_frame_close(struct buffer *out, size_t opened);
void write_stream_string(struct buffer *out, struct bytes text); /* cut to 32,767 bytes */
void write_stream_pair(struct buffer *out, struct bytes name, struct bytes value);
