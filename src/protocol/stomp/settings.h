/* settings.h: the keys stomp.* and web_stomp.* that are not those of a port. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct stomp_settings {
    const char *default_user, *default_password; /* a NULL user is anonymous_login_user */
    const char *default_vhost, *topic_exchange;
    uint64_t max_frame_bytes, max_frame_bytes_before_login;
    bool nack_requeues, connects_implicitly, hides_server, logs_in_by_certificate;
    bool sends_binary, uses_http_login; /* over WebSockets */
};
