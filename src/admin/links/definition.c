/* The parameters that define links: from JSON to the catalog, and back. */
#include "admin/links/links.h"

#include "admin/api/change.h"
#include "bridge/author.h"
#include "bridge/settings.h"

static bool author_may_use(void *context, struct bytes vhost) {
    struct draft *draft = context;
    struct error *err = draft->in.err, why;
    struct access access = request_access(draft->req, vhost);
    if (author_check(&access, &why))
        return true;
    return error_set(err, why.code == REPLY_UNDECIDED ? why.code : REPLY_PRECONDITION_FAILED, "%s",
                     error_detail(&why));
}

static void read_settings(struct draft *draft, struct bytes component, struct buffer *out) {
    json_t *value = json_object_get(draft->in.object, "value");
    if (!bytes_is(component, COMPONENT_UPSTREAM_SET)) {
        json_unpair(draft->in.object, "value");
        json_read_settings(&draft->in, "value", out);
        return;
    }
    json_t *wrapped = json_pack("{sO*}", UPSTREAM_SET_KEY, value);
    draft->in.failed = draft->in.failed || !json_to_table(wrapped, out, draft->in.err);
    json_decref(wrapped);
}

/* A file may bring the virtual hosts and permissions that its links need, so an import leaves the
 * author's rights to be checked as they run. */
bool draft_link_parameter(struct draft *draft) {
    struct catalog_command command = {CATALOG_PUT_VHOST_PARAMETER,
                                      .vhost = json_read_name(&draft->in, "vhost", NULL)};
    struct command_parameter *parameter = &command.parameter;
    struct buffer settings = {0}, author = {0};
    parameter->component = json_require_text(&draft->in, "component");
    parameter->name = json_read_name(&draft->in, "name", NULL);
    read_settings(draft, parameter->component, &settings);
    author_put(&author, request_access(draft->req, command.vhost).principal);
    parameter->value = buffer_bytes(&settings);
    parameter->author = buffer_bytes(&author);
    draft->in.failed =
        draft->in.failed ||
        !settings_check(parameter->component, parameter->value, draft->in.err) ||
        !(draft->is_import || settings_each_local_vhost(parameter->value, author_may_use, draft));
    if (!draft->in.failed)
        draft->emit(draft, &command);
    buffer_free(&settings);
    buffer_free(&author);
    return !draft->in.failed;
}

json_t *link_parameter_value(const struct vhost_parameter *parameter) {
    json_t *settings = json_from_table(parameter->settings);
    if (!bytes_is(parameter->component, COMPONENT_UPSTREAM_SET))
        return settings;
    json_t *members = json_incref(json_object_get(settings, UPSTREAM_SET_KEY));
    json_decref(settings);
    return members;
}

void reply_after_parameter_deletion(struct request *req, struct bytes component) {
    reply_after_command(req,
                        &(struct catalog_command){
                            CATALOG_DELETE_VHOST_PARAMETER, request_param(req, "vhost"),
                            .parameter = {request_param(req, "name"), .component = component}});
}
