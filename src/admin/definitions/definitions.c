/* definitions.c: the routes that export and import definitions, and loading them at start-up. */
#include "admin/definitions/definitions.h"

#include "admin/http/request.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/state.h"
#include "base/memory.h"
#include "os/file.h"

#include <openssl/sha.h>
#include <stdlib.h>

static const size_t FILE_MAX_BYTES = (size_t)1 << 30;

static void log_report(const struct request *req, const struct import_report *report) {
    json_t *all = json_copy(report->skipped);
    json_array_extend(all, report->differing);
    for (size_t i = 0; i < json_array_size(all); i++)
        logger_write(&req->admin->loop->logger, LEVEL_WARNING, "definitions: %s",
                     json_string_value(json_array_get(all, i)));
    json_decref(all);
}

static void reply_with_report(struct request *req, void *ctx, const struct import_report *report) {
    (void)ctx;
    if (report->failure != NULL) {
        reply_failure(req, report->failure);
        return;
    }
    request_log_action(req);
    log_report(req, report);
    if (json_array_size(report->skipped) + json_array_size(report->differing) == 0)
        reply_empty(req, 204);
    else
        reply_json(
            req, 200,
            json_pack("{sO sO}", "skipped", report->skipped, "differing", report->differing));
}

static void import_body(struct request *req, struct bytes digest) {
    json_t *document = req->json;
    req->json = NULL;
    import_definitions(req, document,
                       (struct import_options){request_param(req, "vhost"), .digest = digest,
                                               .done = reply_with_report});
}

struct hashing {
    const json_t *document;
    struct bytes vhost;
    uint8_t digest[SHA256_DIGEST_LENGTH];
};

static void hash_body(void *ctx) {
    struct hashing *hashing = ctx;
    struct buffer text = {0};
    json_append(&text, hashing->document);
    write_bytes(&text, hashing->vhost);
    SHA256(text.data, text.len, hashing->digest);
    buffer_free(&text);
}

static void body_hashed(struct request *req, void *ctx) {
    const struct hashing *hashing = ctx;
    struct bytes digest = {hashing->digest, sizeof hashing->digest};
    if (bytes_equal(digest, request_node(req)->catalog->loaded_digest))
        reply_json(
            req, 200,
            json_pack("{s[s] s[]}", "skipped", "everything, as it is unchanged", "differing"));
    else
        import_body(req, digest);
}

static void post_definitions(struct request *req) {
    if (req->body_received == 0) {
        reply_error(req, 400, "the body is empty: send the definitions file");
        return;
    }
    if (!request_flag(req, "skip-if-unchanged")) {
        import_body(req, (struct bytes){0});
        return;
    }
    struct hashing *hashing = request_alloc(req, sizeof *hashing);
    *hashing = (struct hashing){.document = req->json, .vhost = request_param(req, "vhost")};
    request_work(req, hash_body, body_hashed, hashing);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/definitions", RIGHT_ADMINISTRATOR, export_definitions},
    {HTTP_POST, "/api/definitions", RIGHT_ADMINISTRATOR, post_definitions},
    {HTTP_GET, "/api/all-configuration", RIGHT_ADMINISTRATOR,
     export_definitions}, /* its old name */
    {HTTP_POST, "/api/all-configuration", RIGHT_ADMINISTRATOR, post_definitions},
    {HTTP_GET, "/api/definitions/:vhost", RIGHT_ADMINISTRATOR, export_definitions},
    {HTTP_POST, "/api/definitions/:vhost", RIGHT_ADMINISTRATOR, post_definitions},
    {0},
};

const struct admin_module definitions_module = {.routes = routes};

/* The files of a directory are read as one document, so they may refer to each other. */
struct loading {
    struct os *os;
    char *path;
    json_t *document;                     /* NULL if reading failed */
    uint8_t digest[SHA256_DIGEST_LENGTH]; /* of the files so far */
    bool skips_unchanged;
    struct error err;
    void (*done)(void *ctx, const struct error *err);
    void *ctx;
};

static bool load_file(struct loading *loading, const char *path) {
    struct buffer text = {0};
    struct error cause;
    int failure = file_load(loading->os, path, FILE_MAX_BYTES, &text);
    json_t *document =
        failure == 0 ? json_parse_document(buffer_bytes(&text), SIZE_MAX, &cause) : NULL;
    write_bytes(&text, (struct bytes){loading->digest, sizeof loading->digest});
    SHA256(text.data, text.len, loading->digest);
    buffer_free(&text);
    if (document == NULL || !definitions_check(document, &cause)) {
        json_decref(document);
        return error_set(&loading->err, REPLY_PLAIN, "%s: %s", path,
                         failure != 0 ? file_error_text(failure) : cause.text);
    }
    const char *key;
    json_t *value;
    json_object_foreach(document, key, value) {
        if (!json_is_null(value) &&
            json_array_extend(json_object_get(loading->document, key), value) != 0)
            json_object_set(loading->document, key, value);
    }
    json_decref(document);
    return true;
}

struct names {
    char **items;
    size_t count, capacity;
};

static void add_if_json(void *ctx, const char *name) {
    struct names *names = ctx;
    const char *extension = strrchr(name, '.');
    if (name[0] == '.' || extension == NULL || strcmp(extension, ".json") != 0)
        return;
    names->items = array_reserve(names->items, &names->capacity, names->count + 1, sizeof(char *));
    names->items[names->count++] = memory_strdup(name);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool load_directory(struct loading *loading) {
    struct names names = {0};
    int failure = directory_list(loading->os, loading->path, add_if_json, &names);
    bool ok = failure == 0 && names.count > 0;
    if (ok)
        qsort(names.items, names.count, sizeof(char *), compare_names);
    else
        error_set(&loading->err, REPLY_PLAIN, "%s: %s", loading->path,
                  failure != 0 ? file_error_text(failure) : "no *.json file is in this directory");
    for (size_t i = 0; i < names.count; i++) {
        char *path = memory_printf("%s/%s", loading->path, names.items[i]);
        ok = ok && load_file(loading, path);
        free(path);
        free(names.items[i]);
    }
    free(names.items);
    return ok;
}

static void read_files(void *ctx) {
    struct loading *loading = ctx;
    struct file_status status;
    bool is_directory =
        file_status(loading->os, loading->path, &status) == 0 && status.is_directory;
    loading->document = json_object();
    if (!(is_directory ? load_directory(loading) : load_file(loading, loading->path))) {
        json_decref(loading->document);
        loading->document = NULL;
    }
}

static void finish_loading(struct request *req, const struct loading *loading, bool ok) {
    struct loading copy = *loading;
    request_free(req);
    copy.done(copy.ctx, ok ? NULL : &copy.err);
}

static void loaded(struct request *req, void *ctx, const struct import_report *report) {
    struct loading *loading = ctx;
    if (report->failure != NULL) {
        error_set(&loading->err, REPLY_PLAIN, "%s: %s", loading->path,
                  error_detail(report->failure));
    } else {
        log_report(req, report);
        logger_write(&req->admin->loop->logger, LEVEL_INFO, "loaded definitions from %s",
                     loading->path);
    }
    finish_loading(req, loading, report->failure == NULL);
}

static void files_read(struct request *req, void *ctx) {
    struct loading *loading = ctx;
    json_t *document = loading->document;
    struct bytes digest = {loading->digest, sizeof loading->digest};
    if (document == NULL) {
        finish_loading(req, loading, false);
    } else if (loading->skips_unchanged &&
               bytes_equal(digest, request_node(req)->catalog->loaded_digest)) {
        logger_write(&req->admin->loop->logger, LEVEL_INFO,
                     "the definitions in %s are unchanged, and are not loaded again",
                     loading->path);
        finish_loading(req, loading, true);
    } else {
        loading->document = NULL;
        import_definitions(
            req, document,
            (struct import_options){.digest = digest, .done = loaded, .ctx = loading});
    }
}

static void free_loading(void *ctx) {
    struct loading *loading = ctx;
    json_decref(loading->document);
    free(loading->path);
}

void admin_load_definitions(struct admin *admin, const char *path, bool skip_if_unchanged,
                            void (*done)(void *ctx, const struct error *err), void *ctx) {
    struct request *req = request_new(admin);
    struct loading *loading = request_alloc(req, sizeof *loading);
    *loading = (struct loading){.os = admin->node.os,
                                .path = memory_strdup(path),
                                .skips_unchanged = skip_if_unchanged,
                                .done = done,
                                .ctx = ctx};
    request_on_end(req, free_loading, loading);
    request_work(req, read_files, files_read, loading);
}
