/* Prometheus's text format, version 0.0.4. */
#include "admin/metrics/source.h"

#include <inttypes.h>

const char *metric_type_of(const char *name) {
    return strcmp(strrchr(name, '_'), "_total") == 0 ? "counter" : "gauge";
}

void metric_write_header(struct buffer *out, const char *name, const char *type, const char *help) {
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* The format allows any UTF-8 in a value, with three characters escaped. One byte that is not UTF-8
 * would fail the whole scrape. */
void metric_write_label(struct buffer *labels, const char *name, struct bytes value) {
    buffer_printf(labels, "%s%s=\"", labels->len > 0 ? "," : "", name);
    size_t valid = 0;
    for (size_t at = 0; at < value.len; at++) {
        uint8_t byte = value.data[at];
        if (at >= valid)
            valid = at + bytes_utf8_prefix(bytes_skip(value, at));
        if (at == valid)
            buffer_printf(labels, "%%%02X", byte);
        else if (byte == '\n' || byte == '"' || byte == '\\')
            buffer_printf(labels, "\\%c", byte == '\n' ? 'n' : byte);
        else
            write_u8(labels, byte);
    }
    write_u8(labels, '"');
}

void metric_write_value(struct buffer *out, const char *name, struct bytes labels, uint64_t value,
                        uint64_t divisor) {
    write_bytes(out, bytes_of(name));
    if (labels.len > 0) {
        write_u8(out, '{');
        write_bytes(out, labels);
        write_u8(out, '}');
    }
    if (divisor > 1)
        buffer_printf(out, " %.15g\n", (double)value / (double)divisor);
    else
        buffer_printf(out, " %" PRIu64 "\n", value);
}
