/* The keys of STOMP's own, after "stomp." and "web_stomp.". */
#include "base/numbers.h"
#include "node/config.h"
#include "node/settings.h"

#define FIELD(field) FIELD_OF(struct stomp_settings, field)

// clang-format off
static const struct choice frame_kinds[] = {{"text", false}, {"binary", true}, {0}};

static const struct setting stomp[] = {
    {"default_user", FIELD(default_user), TYPE_TEXT, .min = 1, .max = NAME_MAX_BYTES},
    {"default_pass", FIELD(default_password), TYPE_TEXT, "guest", .min = 1, .max = TEXT_MAX, .is_secret = true},
    {"default_vhost", FIELD(default_vhost), TYPE_TEXT, "/", .min = 1, .max = NAME_MAX_BYTES},
    {"default_topic_exchange", FIELD(topic_exchange), TYPE_TEXT, "amq.topic", .min = 1, .max = NAME_MAX_BYTES},
    {"default_nack_requeue", FIELD(nack_requeues), TYPE_CHOICE, "true", .choices = booleans},
    {"implicit_connect", FIELD(connects_implicitly), TYPE_CHOICE, "false", .choices = booleans},
    {"hide_server_info", FIELD(hides_server), TYPE_CHOICE, "false", .choices = booleans},
    {"ssl_cert_login", FIELD(logs_in_by_certificate), TYPE_CHOICE, "false", .choices = booleans},
    {"max_frame_size", FIELD(max_frame_bytes), TYPE_SIZE, "4194304", .min = 1, .max = GIB},
    {"max_frame_size_unauthenticated", FIELD(max_frame_bytes_before_login), TYPE_SIZE, "65536", .min = 1, .max = GIB},
};

static const struct setting web_stomp[] = {
    {"ws_frame", FIELD(sends_binary), TYPE_CHOICE, "text", .choices = frame_kinds},
    {"use_http_auth", FIELD(uses_http_login), TYPE_CHOICE, "false", .choices = booleans},
};
// clang-format on

const struct setting_table stomp_keys = {stomp, ARRAY_LEN(stomp)};
const struct setting_table web_stomp_keys = {web_stomp, ARRAY_LEN(web_stomp)};
