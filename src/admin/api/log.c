/* log.c: the end of a node's log file, or what it has gained since an earlier answer. */
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/remote.h"
#include "base/numbers.h"
#include "os/file.h"

#include <errno.h>

enum { PIECE_MAX = 1 << 20, USUAL_LINES = 50 };

struct reading {
    struct call *call;
    struct os *os;
    const char *path;
    bool is_tail;
    uint64_t lines, from;
    struct buffer *text;
    int64_t failure;
};

/* On a worker thread. A file that is shorter than `from` has been rotated. */
static void read_piece(void *ctx) {
    struct reading *r = ctx;
    struct file *file = NULL;
    int64_t result = file_open(r->os, r->path, FILE_READ, &file);
    if (result == 0)
        result = file_size(file);
    if (result >= 0) {
        uint64_t size = (uint64_t)result;
        r->from = r->is_tail ? subtract_saturating(size, PIECE_MAX) : r->from > size ? 0 : r->from;
        size_t len = min_u64(size - r->from, PIECE_MAX);
        result = len > 0 ? file_read(file, buffer_reserve(r->text, len), len, r->from) : 0;
    }
    file_close(&file);
    if (result >= 0)
        r->text->len = (size_t)result;
    else if (result == -ENOENT) /* it was moved away, and nothing has been logged since */
        r->from = 0;
    else
        r->failure = result;
}

/* Where the last lines begin. A piece that starts inside the file may start inside a line. */
static size_t start_of_tail(const struct reading *r, size_t end) {
    size_t start = end;
    for (uint64_t left = r->lines; left > 0 && start > 0; left--) {
        const uint8_t *newline = memrchr(r->text->data, '\n', start - 1);
        if (newline == NULL)
            return r->from == 0 ? 0 : start;
        start = (size_t)(newline - r->text->data) + 1;
    }
    return start;
}

static void piece_read(struct request *req, void *ctx) {
    (void)req;
    const struct reading *r = ctx;
    if (r->failure != 0) {
        struct error err;
        error_set(&err, REPLY_PRECONDITION_FAILED, "cannot read %s: %s", r->path,
                  file_error_text(r->failure));
        call_fail(r->call, &err);
        return;
    }
    const uint8_t *text = r->text->data;
    size_t end = r->text->len;
    while (end > 0 && text[end - 1] != '\n')
        end--;
    json_t *lines = json_array(), *answer = json_pack("{so}", "lines", lines);
    for (size_t start = r->is_tail ? start_of_tail(r, end) : 0, at = start; at < end; at++) {
        if (text[at] == '\n') {
            json_array_append_new(lines, json_from_bytes((struct bytes){text + start, at - start}));
            start = at + 1;
        }
    }
    json_set_count(answer, "next",
                   r->from + (end == 0 && r->text->len == PIECE_MAX ? PIECE_MAX : end));
    call_return(r->call, answer);
}

static void report_log(struct admin *admin, struct call *call, json_t *args) {
    const struct admin_options *node = admin_node(admin);
    struct request *req = call_request(call);
    if (node->log_file == NULL) {
        struct error err;
        error_set(&err, REPLY_PRECONDITION_FAILED,
                  "there is no log file: the node logs to standard error, unless log.file is set");
        call_fail(call, &err);
        return;
    }
    struct reading *reading = request_alloc(req, sizeof *reading);
    *reading = (struct reading){.call = call,
                                .os = node->os,
                                .path = node->log_file,
                                .is_tail = json_object_get(args, "from") == NULL,
                                .lines = json_count(args, "lines"),
                                .from = json_count(args, "from"),
                                .text = request_buffer(req)};
    request_work(req, read_piece, piece_read, reading);
}

static void get_log(struct request *req) {
    const char *name = request_query(req, "from") != NULL ? "from" : "lines";
    const char *text = request_query(req, name);
    uint64_t number = USUAL_LINES;
    if (text != NULL && (!bytes_to_u64(bytes_of(text), &number) || number > INT64_MAX))
        reply_error(req, 400, "'%s' must be a whole number, 0 or more", name);
    else
        reply_from_node(req, request_chosen_node(req), "log",
                        json_pack("{sI}", name, (json_int_t)number));
}

static const struct route routes[] = {{HTTP_GET, "/api/log", RIGHT_ADMINISTRATOR, get_log}, {0}};
static const struct procedure procedures[] = {{"log", report_log}, {0}};

const struct admin_module log_module = {.routes = routes, .procedures = procedures};
