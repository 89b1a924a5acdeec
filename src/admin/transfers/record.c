#include "admin/transfers/record.h"

#include "admin/admin.h"
#include "admin/transfers/status.h"
#include "base/numbers.h"
#include "bridge/author.h"
#include "bridge/settings.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

/* The catalog lets an entry's position only rise. So its high bits count the writes, and its low
 * bits hold the allowance. */
enum { ALLOWANCE_BITS = 24, LARGEST_ALLOWANCE = 1024, WRITE_EVERY_MS = 500 };

static void on_written(void *context, const struct catalog_result *result) {
    struct record *record = context;
    record->write = NULL;
    if (result->ok)
        record->allowed = record->reserving;
    if (record->state == RECORD_STORING)
        record->state = result->ok ? RECORD_STORED : RECORD_ABSENT;
    task_schedule(os_loop(record->node->os), record->wake);
}

static struct catalog_command command_of(const struct record *record, enum catalog_op op) {
    return (struct catalog_command){
        op, record->vhost, .parameter = {record->id, .component = BYTES(COMPONENT_TRANSFER)}};
}

static void submit(struct record *record, struct catalog_command command, uint64_t moved,
                   uint64_t allowance) {
    command.parameter.run.moved = moved;
    command.parameter.run.position =
        ++record->writes << ALLOWANCE_BITS | (record->uncounted + allowance);
    record->reserving = moved + allowance;
    record->written_ms = os_loop(record->node->os)->now_ms;
    record->write = catalog_submit(record->node->catalog, &command, on_written, record);
}

void record_init(struct record *record, const struct admin_options *node, struct task *wake,
                 const struct move_order *order) {
    *record = (struct record){.node = node, .wake = wake};
    if (order->has_count)
        record->allowance =
            order->rate != 0 ? min_u64(order->rate / 4 + 1, LARGEST_ALLOWANCE) : LARGEST_ALLOWANCE;
}

static void put_json(struct buffer *out, const char *name, const json_t *value) {
    struct buffer text = {0};
    json_append(&text, value);
    table_put_string(out, name, buffer_bytes(&text));
    buffer_free(&text);
}

static json_t *json_at(const struct vhost_parameter *entry, const char *name) {
    struct bytes text = setting(entry->settings, name).data;
    return json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
}

void record_store(struct record *record, const struct move_order *order,
                  const json_t *description) {
    if (!catalog_is_alone(record->node->catalog) && !peers_have_majority(record->node->peers))
        return;
    struct buffer settings = {0}, author = {0};
    put_json(&settings, "request", order->request);
    put_json(&settings, "description", description);
    table_put_i64(&settings, "source", (int64_t)order->source->id);
    if (order->destination != NULL)
        table_put_i64(&settings, "destination", (int64_t)order->destination->id);
    author_put(&author, order->access.principal);
    record->vhost = bytes_copy(order->source->vhost->name);
    record->id = bytes_copy(json_bytes(json_object_get(description, "id")));
    record->state = RECORD_STORING;
    struct catalog_command command = command_of(record, CATALOG_PUT_VHOST_PARAMETER);
    command.parameter.value = buffer_bytes(&settings);
    command.parameter.author = buffer_bytes(&author);
    command.parameter.run.node = peers_self(record->node->peers);
    submit(record, command, 0, record->allowance);
    buffer_free(&settings);
    buffer_free(&author);
}

void record_close(struct record *record) {
    catalog_cancel(&record->write);
    bytes_free(&record->vhost);
    bytes_free(&record->id);
    bytes_free(&record->author);
    record->state = RECORD_ABSENT;
}

bool record_allows(struct record *record, uint64_t moved, uint64_t more) {
    if (record->state != RECORD_STORED)
        return record->state == RECORD_ABSENT;
    bool is_allowed = record->allowance == 0 || moved + more <= record->allowed;
    bool is_due = record->allowance != 0
                      ? !is_allowed && moved + record->allowance > record->allowed
                      : os_loop(record->node->os)->now_ms - record->written_ms >= WRITE_EVERY_MS;
    if (is_due && record->write == NULL)
        submit(record, command_of(record, CATALOG_SET_PARAMETER_RUN), moved, record->allowance);
    return is_allowed;
}

static const struct vhost_parameter *entry_of(const struct record *record) {
    const struct vhost *vhost = catalog_find_vhost(record->node->catalog, record->vhost);
    return vhost != NULL && record->id.len > 0
               ? vhost_find_parameter(vhost, BYTES(COMPONENT_TRANSFER), record->id)
               : NULL;
}

bool record_end(struct record *record, uint64_t moved, bool is_kept) {
    if (record->write != NULL)
        return false;
    struct catalog_command removal = command_of(record, CATALOG_DELETE_VHOST_PARAMETER);
    if (record->state == RECORD_STORED) {
        record->state = RECORD_ENDING;
        submit(record, is_kept ? command_of(record, CATALOG_SET_PARAMETER_RUN) : removal, moved, 0);
        return false;
    }
    /* A write that was reported as failed may take effect later. This one is tried until it does.
     */
    if (!is_kept && record->id.len > 0 &&
        (record->state == RECORD_ABSENT || entry_of(record) != NULL))
        catalog_submit(record->node->catalog, &removal, NULL, NULL);
    return true;
}

bool record_has_left(const struct record *record) {
    const struct vhost_parameter *entry = entry_of(record);
    if (entry == NULL)
        return record->state == RECORD_STORED;
    return !catalog_is_alone(record->node->catalog) &&
           entry->run.node != peers_self(record->node->peers);
}

static uint64_t allowance_of(const struct vhost_parameter *entry) {
    return entry->run.position & ((1U << ALLOWANCE_BITS) - 1);
}

json_t *record_read(struct catalog *catalog, const struct vhost_parameter *entry,
                    struct move_order *order) {
    uint64_t destination = setting_number(entry->settings, "destination", 0);
    *order = (struct move_order){
        .source = catalog_queue_by_id(catalog, setting_number(entry->settings, "source", 0)),
        .access = {catalog, .unrestricted = entry->author.len == 0}};
    json_t *request = json_at(entry, "request");
    struct error err;
    bool is_possible = request != NULL && order->source != NULL &&
                       move_order_read(request, order, destination == 0, &err) &&
                       (destination == 0 || order->destination->id == destination);
    json_decref(request);
    order->request = NULL;
    order->count = subtract_saturating(order->count, entry->run.moved + allowance_of(entry));
    json_t *description = is_possible ? json_at(entry, "description") : NULL;
    if (description == NULL)
        filter_free(&order->filter);
    return description;
}

void record_adopt(struct record *record, const struct vhost *vhost,
                  const struct vhost_parameter *entry) {
    record->vhost = bytes_copy(vhost->name);
    record->id = bytes_copy(entry->own_name);
    record->author = bytes_copy(entry->author);
    record->state = RECORD_STORED;
    record->writes = entry->run.position >> ALLOWANCE_BITS;
    record->uncounted = allowance_of(entry);
}

void record_discard(struct catalog *catalog, const struct vhost *vhost,
                    const struct vhost_parameter *entry) {
    struct catalog_command removal =
        command_of(&(struct record){.vhost = vhost->name, .id = entry->own_name},
                   CATALOG_DELETE_VHOST_PARAMETER);
    catalog_submit(catalog, &removal, NULL, NULL);
}

static bool lists(const json_t *rows, struct bytes id) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (bytes_equal(id, json_bytes(json_object_get(json_array_get(rows, i), "id"))))
            return true;
    return false;
}

void records_append_missing(const struct catalog *catalog, json_t *rows) {
    catalog_for_each (struct vhost, vhost, &catalog->vhosts) {
        catalog_for_each (struct vhost_parameter, entry, &vhost->parameters) {
            if (!bytes_is(entry->component, COMPONENT_TRANSFER) || lists(rows, entry->own_name))
                continue;
            json_t *row = json_at(entry, "description");
            transfer_status_describe(
                &(struct transfer_status){.is_running = true, .moved = entry->run.moved}, row);
            json_set_bytes(row, "reason", BYTES("Waiting for a node to go on with it."));
            json_array_append_new(rows, row);
        }
    }
}
