#include "bridge/federation.h"

#include "bridge/settings.h"

enum { DEFAULT_PREFETCH = 1000 };

void federation_configure(struct link *link) {
    link->sides[SOURCE].type = &amqp091_end;
    link->sides[SOURCE].uris = setting(link->settings, "uri");
    link->prefetch = (uint16_t)setting_number(link->settings, "prefetch-count", DEFAULT_PREFETCH);
}

struct bytes federation_upstream_name(const struct link *link) {
    return setting_text(link->settings, link->kind->name, link->own_name);
}

struct bytes federation_begin_hop(struct link *link, const struct parcel *parcel,
                                  const struct message *message) {
    struct bytes headers = rewrite_begin(&link->rewrite, message);
    if (view_has(&link->rewrite.view, VIEW_USER_ID) &&
        !setting_is_true(link->settings, "trust-user-id"))
        link->rewrite.view.present &= ~(1U << VIEW_USER_ID);
    link->scratch.len = 0;
    table_put_text(&link->scratch, "uri", link->sides[SOURCE].uri.shown);
    table_put_string(&link->scratch, link->kind->name, federation_upstream_name(link));
    table_put_bool(&link->scratch, "redelivered", parcel->redelivered);
    return headers;
}
