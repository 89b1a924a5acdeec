#include "cmd/ctl/limits.h"

#include "cmd/ctl/listing.h"

bool limits_set(struct call *call) {
    json_t *definition = call_value(call, "definition"), *value;
    const char *name;
    if (!json_is_object(definition))
        return call_fail(call, EX_DATAERR, "limits are an object, such as {\"max-connections\":9}");
    json_object_foreach(definition, name, value) {
        call_set(call, "limit_type", json_string(name));
        call_set(call, "value", json_incref(value));
        if (!call_request(call, call->command->request, "{\"value\":<value>}"))
            return false;
    }
    return true;
}

static json_t *first_limits(const struct call *call) {
    json_t *limits = json_object_get(json_array_get(call_value(call, "reply"), 0), "value");
    return json_is_object(limits) ? json_incref(limits) : json_object();
}

bool limits_clear(struct call *call, const char *listing, const char *removal, const json_t *kept) {
    if (!call_request(call, listing, NULL))
        return false;
    json_t *limits = first_limits(call), *value;
    const char *name;
    bool ok = true;
    json_object_foreach(limits, name, value) {
        call_set(call, "limit_type", json_string(name));
        ok = ok && (json_object_get(kept, name) != NULL || call_request(call, removal, NULL));
    }
    json_decref(limits);
    return ok;
}

bool limits_list(struct call *call, const char *owner) {
    if (call_flag(call, "global")) {
        call_set(call, owner, NULL);
        return call_perform(call);
    }
    if (call_value(call, owner) == NULL)
        return call_fail(call, EX_USAGE, "give --%s or --global", owner);
    if (!call_request(call, call->command->request, NULL))
        return false;
    json_t *limits = first_limits(call);
    print_json(limits);
    json_decref(limits);
    return true;
}
