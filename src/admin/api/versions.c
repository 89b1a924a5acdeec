#include "admin/api/versions.h"

#include "admin/json.h"
#include "catalog/catalog.h"

#include <inttypes.h>
#include <stdlib.h>

enum { VERSION_DIGITS = 16 };

/* 0 if it is not a version in quotes. */
static uint64_t parse_entity_tag(const char *text) {
    if (text[0] != '"' || strspn(text + 1, "0123456789abcdef") != VERSION_DIGITS ||
        strcmp(text + 1 + VERSION_DIGITS, "\"") != 0)
        return 0;
    uint64_t version = strtoull(text + 1, NULL, 16);
    return version > VERSION_ANY ? version : 0;
}

void reply_catalog_failure(struct request *req, const struct catalog_result *result) {
    if (result->is_conflict)
        reply_error(req, 412, "%s", error_detail(&result->error));
    else
        reply_failure(req, &result->error);
}

bool request_check_condition(struct request *req, struct catalog_command *command) {
    const char *match = request_header(req, "If-Match");
    const char *none_match = request_header(req, "If-None-Match");
    if (match == NULL && none_match == NULL)
        return true;
    if (none_match == NULL)
        command->expected_version = strcmp(match, "*") == 0 ? VERSION_ANY : parse_entity_tag(match);
    else if (match == NULL && strcmp(none_match, "*") == 0)
        command->expected_version = VERSION_ABSENT;
    if (command->expected_version == 0) {
        reply_error(req, 400,
                    "give either If-Match, with * or one version in quotes, or If-None-Match: *");
        return false;
    }
    struct catalog_result result = {0};
    if (catalog_check_version(request_node(req)->catalog, command, &result))
        return true;
    reply_catalog_failure(req, &result);
    return false;
}

static json_t *version_json(const struct request *req, const json_t *row,
                            struct catalog_subject subject) {
    const json_t *name = json_object_get(row, "name");
    subject.name = json_bytes(name != NULL ? name : json_object_get(row, "exchange"));
    subject.vhost = json_bytes(json_object_get(row, "vhost"));
    subject.user = json_bytes(json_object_get(row, "user"));
    uint64_t version = catalog_version(request_node(req)->catalog, &subject);
    return version == VERSION_ABSENT ? json_null() : json_sprintf("%016" PRIx64, version);
}

json_t *row_with_version(const struct request *req, json_t *row, struct catalog_subject kind) {
    if (request_flag(req, "details"))
        json_object_set_new(row, "version", version_json(req, row, kind));
    return row;
}

json_t *rows_with_versions(const struct request *req, json_t *rows, struct catalog_subject kind) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        row_with_version(req, json_array_get(rows, i), kind);
    return rows;
}

json_t *rows_with_limit_versions(const struct request *req, json_t *rows, enum catalog_op op,
                                 const char *const *names) {
    for (size_t i = 0; request_flag(req, "details") && i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i), *versions = json_object();
        for (struct catalog_subject kind = {.op = op}; names[kind.limit] != NULL; kind.limit++)
            json_object_set_new(versions, names[kind.limit], version_json(req, row, kind));
        json_object_set_new(row, "versions", versions);
    }
    return rows;
}
