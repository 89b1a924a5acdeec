/* connection.h: what the stream protocol adds to a `struct client`. Private to this folder.
 *
 * Commands run one at a time, in order. While one waits for the cluster, the socket is not read;
 * confirms and deliveries go on. Closing only changes the state, and a task frees the connection.
 */
#pragma once

#include "broker/inquiry.h"
#include "broker/streams.h"
#include "broker/super_stream.h"
#include "client/client.h"
#include "client/heartbeat.h"
#include "client/streams.h"
#include "codec/stream/command.h"
#include "message/chunk.h"
#include "protocol/stream/settings.h"

/* A connection only moves down this list. */
enum stream_stage {
    STAGE_LOGGING_IN,
    STAGE_TUNING,
    STAGE_OPENING,
    STAGE_RUNNING,
    STAGE_CLOSED, /* the close was sent; waiting for the client to answer or disconnect */
    STAGE_GONE,   /* about to be freed */
};

struct stream_publisher {
    uint8_t id;
    uint64_t serial;        /* tells it from earlier ones of that id */
    uint64_t stream;        /* its id */
    struct bytes reference; /* owned */
    uint64_t published, confirmed, errored;
    bool has_lost_chunk;
};

struct stream_consumer {
    struct stream_connection *connection;
    uint8_t id;
    char tag[sizeof "stream.subid-255"];
    uint64_t stream;
    struct buffer properties, filter; /* field tables: as sent, and as a consumer's arguments */
    struct offset_spec start;
    uint64_t credits, consumed, last_offset;
    bool is_reading;
    struct timer first_delivery;

    /* Of a single active consumer. */
    bool is_grouped;
    struct seat seat;
    uint32_t update_correlation; /* of the consumer_update that it has yet to answer, or 0 */
    struct timer update_deadline;
};

struct stream_connection {
    struct client client;
    enum stream_stage stage;
    struct task closer;
    struct heartbeat heartbeat;
    struct buffer client_properties; /* a field table */
    uint32_t frame_max, heartbeat_s;
    uint16_t deliver_version;
    uint32_t last_correlation; /* of the broker's own requests */

    struct session *session;
    struct id_map publishers, consumers; /* by their ids plus one */
    struct catalog_observer observer;    /* from the first of either */
    struct answers recheck;              /* of their rights */

    /* The command that is waiting, and what for. */
    struct {
        bool is_waiting;
        enum stream_key key; /* 0 if it gets no response */
        uint32_t correlation;
        struct stream_consumer *consumer; /* whose reader is starting */
        struct offset_spec offset;
        uint64_t stream;
        struct buffer names; /* metadata: each name and its code so far */
        struct inquiry *inquiry;
        struct topology_op *change;
        struct super_stream_op *super_change;
        struct location *location;
    } pending;

    /* publishers.c */
    struct open_chunk {
        struct stream_publisher *publisher; /* NULL if there is none */
        struct chunk_builder builder;
        struct buffer confirm; /* the frame that will confirm it */
        uint32_t ids, messages;
        uint32_t run; /* how many of its last entries have `filter_hash` */
        uint64_t filter_hash;
    } open;
    uint64_t last_serial, unconfirmed_chunks;
    bool is_congested;
};

/* Each handles one command. False if it has to come again: the client is paused. */
typedef bool stream_handler(struct stream_connection *c, const struct stream_command *command);

static inline struct stream_connection *stream_connection_of(const struct client *client) {
    return container_of(client, struct stream_connection, client);
}

static inline const struct stream_settings *stream_settings_of(const struct stream_connection *c) {
    return c->client.service->settings;
}

/* connection.c */

/* Tells the client why, and waits a moment for its answer. */
__attribute__((format(printf, 3, 4))) void
stream_fail(struct stream_connection *c, enum stream_code code, const char *format, ...);
void stream_hang_up(struct stream_connection *c); /* what has been written is still sent */

/* Appends a frame to the socket: open, write the content to *out, and close. */
struct stream_frame {
    struct buffer *out;
    size_t opened;
};
struct stream_frame stream_begin(struct stream_connection *c, unsigned key);
struct stream_frame stream_begin_response(struct stream_connection *c, enum stream_key key,
                                          uint32_t correlation, enum stream_code code);
void stream_write_code(struct stream_connection *c, struct stream_frame frame,
                       enum stream_code code); /* and counts it */
void stream_send(struct stream_connection *c, struct stream_frame frame);
/* A response with only a code, or after that zeros or empty lists. Always returns true. */
bool stream_respond(struct stream_connection *c, const struct stream_command *command,
                    enum stream_code code);

void stream_wait(struct stream_connection *c, const struct stream_command *command);
void stream_end_wait(struct stream_connection *c);
void stream_answer_pending(struct stream_connection *c, enum stream_code code); /* and end it */
void stream_throttle(struct stream_connection *c);

/* rights.c */

#define CODE_UNDECIDED ((enum stream_code)0) /* the client has been paused for a back end */

enum stream_need { NEED_READ, NEED_WRITE, NEED_CONFIGURE, NEED_READ_OR_WRITE };

enum stream_code stream_check(struct stream_connection *c, enum stream_need need,
                              enum resource_kind kind, struct bytes name);
/* Checks the right, and then that the stream exists. */
enum stream_code stream_find(struct stream_connection *c, enum stream_need need, struct bytes name,
                             struct queue_def **stream);
enum stream_code stream_code_of(struct stream_connection *c, const struct error *err);
/* Responds with the code, unless that is CODE_UNDECIDED. Returns as a handler does. */
bool stream_refuse(struct stream_connection *c, const struct stream_command *command,
                   enum stream_code code);
void stream_watch(struct stream_connection *c); /* for the deletion of its streams */
void stream_recheck_rights(struct client *client);
/* Ends its publishers and consumers of the stream, and if there were any tells the client. */
void stream_give_up(struct stream_connection *c, const struct queue_def *stream);

/* input.c */

size_t stream_received(struct client *client, struct bytes data);

/* handshake.c */

stream_handler stream_peer_properties, stream_sasl_handshake, stream_authenticate, stream_tune,
    stream_open, stream_command_versions;
void stream_pairs_to_table(struct stream_array pairs, struct buffer *out);

/* publishers.c */

stream_handler stream_declare_publisher, stream_delete_publisher, stream_publish;
void stream_seal_chunk(struct stream_connection *c);
void stream_chunk_stored(void *context, const struct chunk_receipt *receipt, bool is_stored);
void stream_publisher_free(struct stream_connection *c, struct stream_publisher *publisher);

/* consumers.c */

stream_handler stream_subscribe, stream_unsubscribe, stream_credit, stream_consumer_updated;
void stream_reader_started(void *context, const struct session_answer *answer);
void stream_chunk_delivered(void *context, struct bytes tag, const struct chunk_delivery *delivery);
void stream_consumer_free(struct stream_consumer *consumer);

/* queries.c */

stream_handler stream_store, stream_query, stream_ask_for_ends, stream_metadata;

/* topology.c */

stream_handler stream_create, stream_delete, stream_create_super, stream_delete_super, stream_route,
    stream_partitions;
