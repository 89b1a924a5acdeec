#include "sim/streamers.h"

#include "base/checksum.h"
#include "base/numbers.h"
#include "codec/stream/command.h"
#include "codec/stream/entry.h"
#include "os/socket.h"
#include "sim/run.h"

#include <inttypes.h>
#include <stdio.h>

#define STREAM BYTES("named")
#define NAME BYTES("writer")

enum { COUNT = 2, WINDOW = 100, MAX_BURST = 20, MAX_GAP_MS = 600, SILENCE_MS = 5000, CREDIT = 3 };

struct streamer {
    struct streamers *all;
    struct site *site;
    uint64_t disturbances; /* the site's, when it connected */
    struct socket *socket;
    struct timer pulse;
    uint64_t heard_ms;
    uint64_t next_id;         /* 0 until it knows the sequence */
    uint64_t asked_confirmed; /* what the answers to its queries must reach */
    uint64_t next_offset;
    bool is_active, asked_stored;
};

struct streamers {
    struct run *run;
    struct streamer each[COUNT];
    uint64_t sent, confirmed; /* the highest ids */
    uint64_t last_id;         /* once it winds down */
    uint64_t read;            /* how many, without a gap */
    bool has_stored;          /* an offset that a query has returned */
};

static struct loop *loop_of(const struct streamer *s) {
    return os_loop(s->all->run->client_os);
}

static void drop(struct streamer *s) {
    socket_abort(&s->socket);
    s->is_active = false;
    s->next_id = 0;
}

/* `content` is freed. A request's correlation id is its key. */
static void send_frame(struct streamer *s, unsigned key, bool is_request, struct buffer *content) {
    struct buffer *out = socket_output(s->socket);
    size_t opened = stream_frame_open(out, key, 1);
    if (is_request)
        write_u32(out, key);
    write_bytes(out, buffer_bytes(content));
    stream_frame_close(out, opened);
    buffer_free(content);
}

static void send_names(struct streamer *s, unsigned key) {
    struct buffer content = {0};
    if (key == KEY_DECLARE_PUBLISHER)
        write_u8(&content, 0);
    write_stream_pair(&content, NAME, STREAM);
    send_frame(s, key, true, &content);
}

static void greet(struct streamer *s) {
    struct buffer content = {0};
    write_stream_string(&content, BYTES("PLAIN"));
    write_long_string(&content, BYTES("\0guest\0guest"));
    send_frame(s, KEY_SASL_AUTHENTICATE, true, &content);
    write_u32(&content, 0);
    write_u32(&content, 2);
    send_frame(s, KEY_TUNE, false, &content);
    write_stream_string(&content, BYTES("/"));
    send_frame(s, KEY_OPEN, true, &content);

    char replicas[8];
    snprintf(replicas, sizeof replicas, "%u", s->all->run->plan.replica_count);
    write_stream_string(&content, STREAM);
    write_u32(&content, 1);
    write_stream_pair(&content, BYTES("initial-cluster-size"), bytes_of(replicas));
    send_frame(s, KEY_CREATE, true, &content);
    send_names(s, KEY_DECLARE_PUBLISHER);
    s->asked_confirmed = s->all->confirmed;
    send_names(s, KEY_QUERY_SEQUENCE);

    write_u8(&content, 0);
    write_stream_string(&content, STREAM);
    write_u16(&content, OFFSET_NEXT);
    write_u16(&content, CREDIT);
    write_u32(&content, 2);
    write_stream_pair(&content, BYTES("single-active-consumer"), BYTES("true"));
    write_stream_pair(&content, BYTES("name"), NAME);
    send_frame(s, KEY_SUBSCRIBE, true, &content);
    s->asked_stored = s->all->has_stored;
    send_names(s, KEY_QUERY_OFFSET);
}

static void publish(struct streamer *s) {
    struct streamers *all = s->all;
    uint64_t end = min_u64(s->next_id + sim_random(all->run->sim, MAX_BURST) + 1,
                           min_u64(all->confirmed + WINDOW, all->last_id) + 1);
    if (s->next_id == 0 || end <= s->next_id)
        return;
    struct buffer content = {0};
    write_u8(&content, 0);
    write_u32(&content, (uint32_t)(end - s->next_id));
    for (; s->next_id < end; s->next_id++) {
        write_u64(&content, s->next_id);
        write_u32(&content, sizeof s->next_id);
        write_u64(&content, s->next_id);
    }
    all->sent = max_u64(all->sent, end - 1);
    send_frame(s, KEY_PUBLISH, false, &content);
}

static void take_sequence(struct streamer *s, uint64_t sequence) {
    struct run *run = s->all->run;
    if (sequence < s->asked_confirmed || sequence > s->all->sent)
        run_fail(run, "the sequence is %" PRIu64 ", though %" PRIu64 " was confirmed", sequence,
                 s->asked_confirmed);
    s->all->confirmed = max_u64(s->all->confirmed, sequence);
    s->next_id = 1 + subtract_saturating(sequence, sim_random(run->sim, MAX_BURST));
}

static void take_chunk(struct streamer *s, struct cursor *in) {
    struct streamers *all = s->all;
    read_bytes(in, 1 + 1 + 1 + 2 + 4 + 8 + 8);
    uint64_t offset = read_u64(in);
    uint32_t crc = read_u32(in);
    read_bytes(in, 4 + 8);
    if (!s->is_active || offset > s->next_offset || crc != checksum_zlib(in->rest))
        run_fail(all->run, "a streamer got a chunk at %" PRIu64 " that was not due", offset);
    for (struct stream_entry entry; cursor_has_more(in) && read_stream_entry(in, &entry);)
        if (load_u64(entry.content.data) != ++offset)
            run_fail(all->run, "message %" PRIu64 " of the named publisher lies at offset %" PRIu64,
                     load_u64(entry.content.data), offset - 1);
    if (offset <= s->next_offset)
        run_fail(all->run, "a streamer got the chunk before %" PRIu64 " again", offset);
    s->next_offset = offset;
    all->read = max_u64(all->read, offset);

    struct buffer content = {0};
    write_stream_pair(&content, NAME, STREAM);
    write_u64(&content, offset - 1);
    send_frame(s, KEY_STORE_OFFSET, false, &content);
    write_u8(&content, 0);
    write_u16(&content, 1);
    send_frame(s, KEY_CREDIT, false, &content);
}

static void take_update(struct streamer *s, struct cursor *in) {
    struct streamers *all = s->all;
    const struct streamer *other = &all->each[s == all->each];
    struct buffer content = {0};
    write_u32(&content, read_u32(in));
    read_u8(in);
    s->is_active = read_u8(in);
    if (s->is_active && other->is_active && other->site->disturbances == other->disturbances &&
        !other->site->is_stopping && !other->site->was_drained && site_parts(other->site) != NULL &&
        !run_may_give_up_on_nodes(all->run))
        run_fail(all->run, "two consumers of one group are active");
    s->next_offset = all->read;
    write_u16(&content, CODE_OK);
    write_u16(&content, OFFSET_AT);
    write_u64(&content, s->next_offset);
    send_frame(s, KEY_CONSUMER_UPDATE | KEY_RESPONSE, false, &content);
}

static void take_response(struct streamer *s, unsigned key, struct cursor *in) {
    read_u32(in);
    enum stream_code code = read_u16(in);
    if (key == KEY_QUERY_OFFSET && code == CODE_NO_OFFSET && s->asked_stored)
        run_fail(s->all->run, "a stored offset is gone");
    if (key == KEY_QUERY_OFFSET && code == CODE_OK)
        s->all->has_stored = true;
    if (code != CODE_OK && code != CODE_STREAM_EXISTS && code != CODE_NO_OFFSET)
        drop(s);
    else if (key == KEY_QUERY_SEQUENCE)
        take_sequence(s, read_u64(in));
}

static void take_frame(struct streamer *s, struct cursor *in) {
    unsigned key = read_u16(in);
    read_u16(in);
    if (key == KEY_PUBLISH_CONFIRM) {
        for (read_bytes(in, 1 + 4); cursor_has_more(in);)
            s->all->confirmed = max_u64(s->all->confirmed, read_u64(in));
    } else if (key == KEY_DELIVER) {
        take_chunk(s, in);
    } else if (key == KEY_CONSUMER_UPDATE) {
        take_update(s, in);
    } else if (key & KEY_RESPONSE) {
        take_response(s, key - KEY_RESPONSE, in);
    } else if (key != KEY_HEARTBEAT && key != KEY_TUNE) {
        drop(s);
    }
}

static size_t received(void *context, struct bytes data) {
    struct streamer *s = context;
    s->heard_ms = loop_of(s)->now_ms;
    for (struct cursor in = cursor_over(data);;) {
        size_t used = data.len - in.rest.len;
        struct cursor frame = cursor_over(read_long_string(&in));
        if (in.failed || s->socket == NULL)
            return used;
        take_frame(s, &frame);
    }
}

static void closed(void *context, const char *reason) {
    (void)reason;
    drop(context);
}

static void on_pulse(struct timer *timer) {
    static const struct socket_events events = {.received = received, .closed = closed};
    struct streamer *s = container_of(timer, struct streamer, pulse);
    struct run *run = s->all->run;
    bool crashes = s->all->last_id == UINT64_MAX && sim_chance(run->sim, 2);
    if (s->socket == NULL) {
        s->site = run_any_site(run);
        s->disturbances = s->site->disturbances;
        s->heard_ms = loop_of(s)->now_ms;
        s->socket = socket_connect(
            run->client_os, (struct endpoint){.host = s->site->host_name, .port = STREAM_PORT},
            NULL, &events, s);
        greet(s);
    } else if (crashes || loop_of(s)->now_ms - s->heard_ms > SILENCE_MS) {
        drop(s);
    } else {
        send_frame(s, KEY_HEARTBEAT, false, &(struct buffer){0});
        publish(s);
    }
    timer_start(loop_of(s), timer, 1 + sim_random(run->sim, MAX_GAP_MS));
}

struct streamers *streamers_new(struct run *run) {
    struct streamers *all = memory_alloc(sizeof *all);
    *all = (struct streamers){.run = run, .last_id = UINT64_MAX};
    for (struct streamer *s = all->each; s < all->each + COUNT; s++) {
        *s = (struct streamer){.all = all, .pulse.run = on_pulse};
        timer_start(loop_of(s), &s->pulse, 0);
    }
    return all;
}

void streamers_wind_down(struct streamers *streamers) {
    if (streamers != NULL)
        streamers->last_id = streamers->sent + 1;
}

void streamers_start_audit(struct streamers *streamers) {
    if (streamers == NULL)
        return;
    streamers->read = 0;
    for (size_t i = 0; i < COUNT; i++)
        drop(&streamers->each[i]);
}

const char *streamers_unfinished(const struct streamers *streamers) {
    if (streamers != NULL && streamers->confirmed < streamers->last_id)
        return "the named publisher gets no confirm";
    if (streamers != NULL && streamers->read < streamers->last_id)
        return "no single active consumer reads the named publisher's stream to its end";
    return NULL;
}
