/* The doctor's findings as metrics. They have a path of their own because a diagnosis asks every
 * node, and a scrape of this node's figures must not wait for one that is silent. */
#include "admin/metrics/source.h"

#include "admin/diagnostics/findings.h"
#include "admin/diagnostics/routes.h"
#include "admin/http/auth.h"

#define TOTALS "coney_doctor_findings"
#define SUBJECTS "coney_doctor_finding"

static void label_kind(struct buffer *labels, enum finding_kind kind) {
    labels->len = 0;
    metric_write_label(labels, "kind", bytes_of(finding_name(kind)));
    metric_write_label(labels, "severity", bytes_of(finding_severity(kind)));
}

/* Findings that differ only in what has no label, such as a channel, share a series. */
static void count_by_subject(json_t *series, struct buffer *labels, const json_t *finding) {
    static const char *const subjects[] = {"vhost", "queue", "exchange", "policy", "node", "zone"};
    for (size_t i = 0; i < ARRAY_LEN(subjects); i++)
        if (json_object_get(finding, subjects[i]) != NULL)
            metric_write_label(labels, subjects[i],
                               json_bytes(json_object_get(finding, subjects[i])));
    const char *key = (const char *)labels->data;
    json_int_t count = json_integer_value(json_object_getn(series, key, labels->len));
    json_object_setn_new_nocheck(series, key, labels->len, json_integer(count + 1));
}

static void reply_with_metrics(struct request *req, const struct findings *findings) {
    struct buffer *out = request_buffer(req), *labels = request_buffer(req);
    json_t *series = request_keep(req, json_object());
    metric_write_header(out, TOTALS, "gauge", "How many findings of this kind the doctor has");
    for (enum finding_kind kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        const json_t *rows = findings->rows[kind];
        label_kind(labels, kind);
        metric_write_value(out, TOTALS, buffer_bytes(labels),
                           json_array_size(rows) + findings->omitted[kind], 1);
        for (size_t i = 0; i < json_array_size(rows); i++) {
            label_kind(labels, kind);
            count_by_subject(series, labels, json_array_get(rows, i));
        }
    }
    metric_write_header(out, SUBJECTS, "gauge", "The findings that the doctor lists, by subject");
    for (void *at = json_object_iter(series); at != NULL; at = json_object_iter_next(series, at))
        metric_write_value(
            out, SUBJECTS,
            (struct bytes){(const uint8_t *)json_object_iter_key(at), json_object_iter_key_len(at)},
            (uint64_t)json_integer_value(json_object_iter_value(at)), 1);
    reply_bytes(req, 200, METRICS_CONTENT_TYPE, buffer_bytes(out));
}

void metrics_reply_with_findings(struct request *req) {
    auth_act_as_monitor(req);
    diagnose_then(req, reply_with_metrics);
}
