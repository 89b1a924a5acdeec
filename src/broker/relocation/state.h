/* state.h: one node's part in the move of a queue, for the files of this folder. */
#pragma once

#include "broker/state.h"
#include "queue/handover.h"

enum { RELOCATION_WINDOW_BYTES = 4 << 20 }; /* sent, and not yet synced by the new home */

/* The numbers are part of the protocol. Each head starts with the kind, the queue's id and the
 * move's number. */
enum relocation_message {
    RELOCATION_OFFER = 1, /* asks for an ack, in case the first came too early */
    RELOCATION_ACK,       /* the bytes synced so far; there is room for another window */
    RELOCATION_ENTRY,     /* its index and head; the body is the entry's */
    /* Its index, its snapshot's size, and the bytes of all entries sent. The body has the snapshot,
       then `live`. */
    RELOCATION_IMAGE,
};

struct departure {
    bool is_accepted, is_frozen, has_sent_image;
    /* A round sends the entries that the queue needed when the round began. */
    struct log_range *ranges;
    size_t range_count, next_range;
    unsigned rounds;
    uint64_t next_index;
    uint64_t sent_bytes, acked_bytes, bytes_before_round;
};

struct arrival {
    struct disk_log *log;
    struct disk_log *staged; /* NULL once the image is installed */
    uint64_t last_index, received_bytes;
    bool owes_ack;
    uint64_t ack_index, ack_bytes; /* it is due once that entry is synced */
};

struct relocation {
    struct list_node in_broker;
    struct broker *broker;
    struct resident *resident;
    uint64_t number;
    uint32_t peer;
    bool is_departure;
    bool is_ending; /* this node has submitted an end, and waits for the catalog */
    struct task task;
    struct timer timer;
    struct queue_image image;
    union {
        struct departure departure;
        struct arrival arrival;
    };
};

/* What an entry counts for in the window. */
static inline uint64_t relocation_cost(struct slice body) {
    return LOG_HEAD_MAX + body.bytes.len;
}

/* relocation.c */
void relocation_end(struct relocation *relocation, enum relocation_end how);
/* The head ends with `value` and then `rest`. */
void relocation_send(struct relocation *relocation, enum relocation_message kind, uint64_t value,
                     struct bytes rest, struct slice body);

/* departure.c */
void departure_begin(struct relocation *relocation);
void departure_take_ack(struct relocation *relocation, uint64_t bytes);
void departure_free(struct relocation *relocation);

/* arrival.c. Those that take a message return false if it makes no sense. */
void arrival_begin(struct relocation *relocation);
void arrival_take_offer(struct relocation *relocation);
bool arrival_take_entry(struct relocation *relocation, uint64_t index, struct bytes head,
                        struct slice body);
bool arrival_take_image(struct relocation *relocation, uint64_t index, struct bytes sizes,
                        struct slice body);
void arrival_free(struct relocation *relocation, bool keeps_log);
