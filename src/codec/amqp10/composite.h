/* composite.h: the described lists of AMQP 1.0: performatives, SASL frames, termini, outcomes and a
 * message's header. Each is read and written in both directions, for servers and for clients.
 *
 * A text whose `data` is NULL is a null field. A field marked "encoded" holds a whole value, for
 * amqp10_decode or amqp10_decode_composite, and is null if it is empty. */
#pragma once

#include "codec/amqp10/value.h"

/* The codes of the descriptors. */
enum amqp10_kind {
    AMQP10_NO_KIND = 0,
    AMQP10_OPEN = 0x10,
    AMQP10_BEGIN,
    AMQP10_ATTACH,
    AMQP10_FLOW,
    AMQP10_TRANSFER,
    AMQP10_DISPOSITION,
    AMQP10_DETACH,
    AMQP10_END,
    AMQP10_CLOSE,
    AMQP10_ERROR = 0x1d,
    AMQP10_RECEIVED = 0x23,
    AMQP10_ACCEPTED,
    AMQP10_REJECTED,
    AMQP10_RELEASED,
    AMQP10_MODIFIED,
    AMQP10_SOURCE,
    AMQP10_TARGET,
    AMQP10_DELETE_ON_CLOSE = 0x2b,
    AMQP10_COORDINATOR = 0x30,
    AMQP10_SASL_MECHANISMS = 0x40,
    AMQP10_SASL_INIT,
    AMQP10_SASL_CHALLENGE,
    AMQP10_SASL_RESPONSE,
    AMQP10_SASL_OUTCOME,
    AMQP10_HEADER = 0x70,
    /* The other sections of a message are not composites: see sections.h. */
    AMQP10_DELIVERY_ANNOTATIONS,
    AMQP10_MESSAGE_ANNOTATIONS,
    AMQP10_PROPERTIES,
    AMQP10_APPLICATION_PROPERTIES,
    AMQP10_DATA,
    AMQP10_SEQUENCE,
    AMQP10_VALUE,
    AMQP10_FOOTER,
    AMQP10_KINDS
};

/* What a descriptor stands for, be it a code or a symbol. */
enum amqp10_kind amqp10_kind_of(struct bytes descriptor);
const char *amqp10_kind_name(enum amqp10_kind kind); /* "amqp:open:list" */

/* A number that may be null. */
struct amqp10_option {
    bool is_set;
    uint32_t value;
};

static inline struct amqp10_option amqp10_some(uint32_t value) {
    return (struct amqp10_option){true, value};
}

static inline uint32_t amqp10_or(struct amqp10_option option, uint32_t otherwise) {
    return option.is_set ? option.value : otherwise;
}

enum amqp10_sender_mode { SENDER_UNSETTLED, SENDER_SETTLED, SENDER_MIXED };
enum amqp10_receiver_mode { RECEIVER_FIRST, RECEIVER_SECOND };
enum amqp10_sasl_code { SASL_OK, SASL_AUTH, SASL_SYS };

struct amqp10_open {
    struct bytes container_id, hostname;
    struct amqp10_option max_frame_size, channel_max, idle_timeout_ms;
    struct bytes offered_capabilities, desired_capabilities, properties; /* encoded */
};

struct amqp10_begin {
    struct amqp10_option remote_channel;
    uint32_t next_outgoing_id, incoming_window, outgoing_window;
    struct amqp10_option handle_max;
};

struct amqp10_attach {
    struct bytes name;
    uint32_t handle;
    bool is_receiver;
    struct amqp10_option sender_mode, receiver_mode;
    struct bytes source, target, unsettled; /* encoded */
    struct amqp10_option initial_delivery_count;
    uint64_t max_message_size;                                           /* 0 for no limit */
    struct bytes offered_capabilities, desired_capabilities, properties; /* encoded */
};

struct amqp10_flow {
    struct amqp10_option next_incoming_id;
    uint32_t incoming_window, next_outgoing_id, outgoing_window;
    struct amqp10_option handle, delivery_count, link_credit, available;
    bool drain, echo;
    struct bytes properties; /* encoded */
};

struct amqp10_transfer {
    uint32_t handle;
    struct amqp10_option delivery_id;
    struct bytes delivery_tag;
    struct amqp10_option message_format;
    bool settled, more;
    struct amqp10_option receiver_mode;
    struct bytes state; /* encoded */
    bool resume, aborted;
};

struct amqp10_disposition {
    bool is_receiver;
    uint32_t first;
    struct amqp10_option last;
    bool settled;
    struct bytes state; /* encoded */
};

struct amqp10_detach {
    uint32_t handle;
    bool closed;
    struct bytes error; /* encoded */
};

struct amqp10_error {
    struct bytes condition, description;
    struct bytes info; /* encoded */
};

/* A source or a target. A target has no fields from distribution_mode to outcomes. */
struct amqp10_terminus {
    struct bytes address;
    struct amqp10_option durable;
    struct bytes expiry_policy;
    struct amqp10_option timeout_s;
    bool dynamic;
    struct bytes node_properties; /* encoded */
    struct bytes distribution_mode;
    struct bytes filter, default_outcome, outcomes, capabilities; /* encoded */
};

struct amqp10_modified {
    bool delivery_failed, undeliverable_here;
    struct bytes annotations; /* encoded */
};

struct amqp10_header {
    bool durable;
    struct amqp10_option priority, ttl_ms;
    bool first_acquirer;
    struct amqp10_option delivery_count;
};

struct amqp10_sasl {
    struct bytes mechanisms; /* encoded; of sasl-mechanisms */
    struct bytes mechanism;  /* of sasl-init */
    struct bytes data;       /* the response or the challenge */
    uint32_t code;           /* of sasl-outcome */
};

struct amqp10_composite {
    enum amqp10_kind kind;
    union {
        struct amqp10_open open;
        struct amqp10_begin begin;
        struct amqp10_attach attach;
        struct amqp10_flow flow;
        struct amqp10_transfer transfer;
        struct amqp10_disposition disposition;
        struct amqp10_detach detach;
        struct bytes reason; /* an encoded error: of end, close and rejected */
        struct amqp10_error error;
        struct amqp10_terminus terminus;
        struct amqp10_modified modified;
        struct amqp10_header header;
        struct amqp10_sasl sasl;
    };
};

/* Returns NULL, or the fault for an error. It validates the encoded fields. A null, or a list with
 * an unknown descriptor, is read as AMQP10_NO_KIND. */
const char *amqp10_read_composite(struct cursor *c, struct amqp10_composite *out);
const char *amqp10_decode_composite(struct bytes encoded, struct amqp10_composite *out);
void amqp10_put_composite(struct buffer *out, const struct amqp10_composite *composite);
