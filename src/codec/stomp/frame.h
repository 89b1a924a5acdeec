/* frame.h: the frames of STOMP 1.0 to 1.2, read in place. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum stomp_version { STOMP_1_0, STOMP_1_1, STOMP_1_2, STOMP_VERSIONS };

/* A frame's head is its command and headers. Repeats of a header are dropped, and not counted. */
enum { STOMP_MAX_HEADERS = 100, STOMP_MAX_HEAD_BYTES = 64 * 1024 };

struct stomp_header {
    struct bytes name, value;
};

struct stomp_frame {
    struct bytes command, body;
    size_t header_count;
    struct stomp_header headers[STOMP_MAX_HEADERS];
};

/* Set the first two, which may change between frames, and zero the rest. */
struct stomp_reader {
    enum stomp_version version;
    size_t max_frame_bytes;
    size_t searched;         /* of an unfinished body, the bytes that hold no NUL */
    struct buffer unescaped; /* the last frame's headers may point into it; the owner frees it */
};

enum stomp_status { STOMP_COMPLETE, STOMP_INCOMPLETE, STOMP_MALFORMED };

/* Takes heart-beats off *input, and then a frame if that is complete. After STOMP_INCOMPLETE, pass
 * what is left again, with more behind it. */
enum stomp_status stomp_read(struct stomp_reader *reader, struct bytes *input,
                             struct stomp_frame *frame, struct error *err);

/* The `data` of the result is NULL if there is no such header. */
static inline struct bytes stomp_header(const struct stomp_frame *frame, const char *name) {
    struct bytes wanted = bytes_of(name);
    for (size_t i = 0; i < frame->header_count; i++)
        if (bytes_equal(frame->headers[i].name, wanted))
            return frame->headers[i].value;
    return (struct bytes){0};
}

/* `absent` unless the header is true or false. */
bool stomp_flag(const struct stomp_frame *frame, const char *name, bool absent);
struct bytes stomp_trim_start(struct bytes text); /* 1.0 allows spaces before a value */
struct bytes stomp_trim(struct bytes text);       /* without spaces at either end */
/* Takes what precedes the first comma off *list, and that comma. */
struct bytes stomp_take_item(struct bytes *list);

/* Writing: a command and a line feed, any headers, stomp_end_head, the body, stomp_end_frame. */

/* 1.0 has no escapes, but gets that of a line feed, which would otherwise begin another header. */
void stomp_put_escaped(struct buffer *out, enum stomp_version version, struct bytes text);
/* Leaves out a header with a NUL, at which many clients end the frame, or a name that has no form
 * in that version. */
void stomp_put_header(struct buffer *out, enum stomp_version version, struct bytes name,
                      struct bytes value);
void stomp_put_number(struct buffer *out, uint64_t number); /* in decimal */
void stomp_end_head(struct buffer *out, size_t body_len); /* with content-length, unless it is 0 */

/* The line feed is RabbitMQ's, and some clients wait for it. */
static inline void stomp_end_frame(struct buffer *out) {
    write_bytes(out, BYTES("\0\n"));
}
