#include "node/settings.h"

#include "cluster/level.h"
#include "node/config.h"

#include "base/numbers.h"

#include <assert.h>

#define FIELD(field) FIELD_OF(struct config, field)
#define TLS_FIELD(field) FIELD_OF(struct tls_config, field)
#define HTTP_FIELD(field) FIELD_OF(struct http_config, field)
#define LOG_FIELD(field) FIELD_OF(struct log_output_config, field)
#define PORT_FIELD(field) FIELD_OF(struct port_config, field)

// clang-format off
const struct choice booleans[] = {{"true", true}, {"false", false}, {0}};
static const struct choice negated[] = {{"true", false}, {"false", true}, {0}};
static const struct choice none[] = {{"none", true}, {0}};
static const struct choice no_port[] = {{"none", 0}, {0}};
const struct choice verifications[] = {{"verify_peer", true}, {"verify_none", false}, {0}};
const struct choice tls_versions[] = {{"tlsv1.2", TLS_1_2}, {"tlsv1.3", TLS_1_3}, {0}};
static const struct choice formatters[] = {{"plaintext", false}, {"json", true}, {0}};
static const struct choice mechanisms[] = {
    {"PLAIN", AUTH_PLAIN}, {"AMQPLAIN", AUTH_AMQPLAIN}, {"EXTERNAL", AUTH_EXTERNAL},
    {"ANONYMOUS", AUTH_ANONYMOUS}, {0}};
static const struct choice login_sources[] = {
    {"distinguished_name", CERT_LOGIN_DISTINGUISHED_NAME}, {"common_name", CERT_LOGIN_COMMON_NAME},
    {"subject_alternative_name", CERT_LOGIN_SAN_DNS}, {"subject_alt_name", CERT_LOGIN_SAN_DNS}, {0}};
static const struct choice san_types[] = {
    {"dns", CERT_LOGIN_SAN_DNS}, {"ip", CERT_LOGIN_SAN_IP}, {"email", CERT_LOGIN_SAN_EMAIL},
    {"uri", CERT_LOGIN_SAN_URI}, {0}};
static const struct choice hashings[] = {
    {"rabbit_password_hashing_sha256", HASHING_SHA256},
    {"rabbit_password_hashing_sha512", HASHING_SHA512},
    {"rabbit_password_hashing_md5", HASHING_MD5}, {0}};
static const struct choice queue_types[] = {
    {"classic", QUEUE_CLASSIC}, {"quorum", QUEUE_QUORUM}, {"stream", QUEUE_STREAM}, {0}};
static const struct choice locators[] = {
    {"client-local", LOCATOR_CLIENT_LOCAL}, {"balanced", LOCATOR_BALANCED},
    {"min-masters", LOCATOR_BALANCED}, {"least-leaders", LOCATOR_BALANCED},
    {"random", LOCATOR_BALANCED}, {0}};
static const struct choice discoveries[] = {
    {"classic_config", DISCOVERY_LIST}, {"classic", DISCOVERY_LIST}, {"config", DISCOVERY_LIST},
    {"rabbit_peer_discovery_classic_config", DISCOVERY_LIST},
    {"k8s", DISCOVERY_KUBERNETES}, {"kubernetes", DISCOVERY_KUBERNETES},
    {"rabbit_peer_discovery_k8s", DISCOVERY_KUBERNETES},
    {"dns", DISCOVERY_DNS}, {"rabbit_peer_discovery_dns", DISCOVERY_DNS}, {0}};
static const struct choice levels[] = {
    {"debug", LEVEL_DEBUG}, {"info", LEVEL_INFO}, {"notice", LEVEL_INFO},
    {"warning", LEVEL_WARNING}, {"error", LEVEL_ERROR}, {"critical", LEVEL_ERROR},
    {"alert", LEVEL_ERROR}, {"emergency", LEVEL_ERROR}, {"none", LEVEL_NONE}, {0}};
static const struct choice validators[] = {
    {"rabbit_credential_validator_accept_everything", PASSWORD_ANY},
    {"rabbit_credential_validator_min_password_length", PASSWORD_LONG_ENOUGH},
    {"rabbit_credential_validator_password_regexp", PASSWORD_MATCHING}, {0}};
static const struct choice overwrites[] = {{"true", STAMP_ALWAYS}, {"false", STAMP_IF_MISSING}, {0}};
static const struct choice time_formats[] = {
    {"rfc3339_T", LOG_TIME_RFC3339_T}, {"rfc3339_space", LOG_TIME_RFC3339_SPACE}, {"lager_default", LOG_TIME_LAGER},
    {"epoch_secs", LOG_TIME_EPOCH_SECONDS}, {"epoch_usecs", LOG_TIME_EPOCH_MICROSECONDS}, {0}};
static const struct choice level_formats[] = {
    {"lc", 0}, {"lc3", 3}, {"lc4", 4},
    {"uc", LOG_LEVEL_IN_CAPITALS}, {"uc3", LOG_LEVEL_IN_CAPITALS + 3}, {"uc4", LOG_LEVEL_IN_CAPITALS + 4}, {0}};

static const struct setting general[] = {
    {"listeners.tcp.*", FIELD(ports[PORT_KIND_AMQP].listeners), TYPE_ADDRESS_LIST, .fallback = "default = 5672"},
    {"listeners.tcp", FIELD(ports[PORT_KIND_AMQP].listeners), .type = TYPE_EMPTY_LIST},
    {"listeners.ssl.*", FIELD(ports[PORT_KIND_AMQP].tls_listeners), .type = TYPE_ADDRESS_LIST},
    {"listeners.ssl", FIELD(ports[PORT_KIND_AMQP].tls_listeners), .type = TYPE_EMPTY_LIST},

    {"handshake_timeout", FIELD(clients.handshake_timeout_ms), TYPE_NUMBER, "10000", .min = 1, .max = HOUR_MS},
    {"heartbeat", FIELD(clients.heartbeat_s), TYPE_NUMBER, "60", .max = UINT16_MAX},
    {"frame_max", FIELD(clients.frame_max), TYPE_SIZE, "131072", .min = FRAME_MAX_LOWEST, .max = 128 * MIB},
    {"initial_frame_max", FIELD(clients.initial_frame_max), TYPE_SIZE, "8192", .min = FRAME_MAX_LOWEST, .max = MIB},
    {"max_message_size", FIELD(clients.max_message_size), TYPE_SIZE, "16777216", .min = 1, .max = 512 * MIB},
    {"max_connections", FIELD(clients.connection_max), TYPE_LIMIT, "infinity", .max = COUNT_MAX},
    {"max_channels_per_connection", FIELD(clients.channel_max), TYPE_NUMBER, "2047", .max = UINT16_MAX},
    {"channel_max_per_node", FIELD(clients.channel_max_per_node), TYPE_LIMIT, "infinity", .max = COUNT_MAX},
    {"consumer_max_per_channel", FIELD(clients.consumer_max_per_channel), TYPE_LIMIT, "infinity", .min = 1, .max = COUNT_MAX},
    {"session_max_per_connection", FIELD(clients.session_max), TYPE_NUMBER, "64", .min = 1, .max = UINT16_MAX},
    {"link_max_per_session", FIELD(clients.link_max), TYPE_NUMBER, "256", .min = 1, .max = UINT16_MAX},
    {"product.name", FIELD(clients.product), TYPE_TEXT, "Coney", .min = 1, .max = NAME_MAX_BYTES},
    {"vhost_max", FIELD(max_vhosts), TYPE_LIMIT, "infinity", .max = COUNT_MAX},
    {"cluster_queue_limit", FIELD(topology.max_queues), TYPE_LIMIT, "infinity", .min = 1, .max = COUNT_MAX},
    {"cluster_exchange_limit", FIELD(topology.max_exchanges), TYPE_LIMIT, "infinity", .min = 1, .max = COUNT_MAX},

    {"auth_mechanisms.*", FIELD(clients.auth_mechanisms), TYPE_CHOICE_SET, "1 = PLAIN\n2 = AMQPLAIN\n3 = ANONYMOUS", .choices = mechanisms},
    {"ssl_cert_login_from", FIELD(clients.cert_login_from), TYPE_CHOICE, "distinguished_name", .choices = login_sources},
    {"ssl_cert_login_san_type", FIELD(cert_login_san_type), TYPE_CHOICE, "dns", .choices = san_types},
    {"ssl_cert_login_san_index", FIELD(clients.cert_login_san_index), TYPE_NUMBER, "0", .max = UINT16_MAX},
    {"anonymous_login_user", FIELD(clients.anonymous_user), TYPE_TEXT, "guest", .min = 1, .max = NAME_MAX_BYTES},
    {"anonymous_login_pass", FIELD(clients.anonymous_password), TYPE_TEXT, "guest", .min = 1, .max = TEXT_MAX, .is_secret = true},
    {"loopback_users.guest", FIELD(guest_is_loopback), TYPE_CHOICE, "true", .choices = booleans},
    {"loopback_users.*", FIELD(loopback_users), .type = TYPE_NAME_LIST},
    {"loopback_users", FIELD(no_loopback_users), TYPE_CHOICE, .choices = none},
    {"credential_validator.validation_backend", FIELD(password_rule.kind), TYPE_CHOICE, .choices = validators},
    {"credential_validator.min_length", FIELD(password_rule.min_length), TYPE_NUMBER, "5", .max = COUNT_MAX},
    {"credential_validator.regexp", FIELD(password_rule.pattern), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"password_hashing_module", FIELD(password_hashing), TYPE_CHOICE, "rabbit_password_hashing_sha256", .choices = hashings},

    {"default_vhost", FIELD(seed.vhost), TYPE_TEXT, "/", .min = 1, .max = NAME_MAX_BYTES},
    {"default_user", FIELD(seed.user), TYPE_TEXT, "guest", .min = 1, .max = NAME_MAX_BYTES},
    {"default_pass", FIELD(seed.password), TYPE_TEXT, "guest", .min = 1, .max = TEXT_MAX, .is_secret = true},
    {"default_user_tags.*", FIELD(seed.tags), TYPE_NAME_LIST, .fallback = "administrator = true"},
    {"default_permissions.configure", FIELD(seed.permissions[ACCESS_CONFIGURE]), TYPE_TEXT, ".*", .max = TEXT_MAX},
    {"default_permissions.write", FIELD(seed.permissions[ACCESS_WRITE]), TYPE_TEXT, ".*", .max = TEXT_MAX},
    {"default_permissions.read", FIELD(seed.permissions[ACCESS_READ]), TYPE_TEXT, ".*", .max = TEXT_MAX},
    {"default_users.*", FIELD(seed.any_user), TYPE_TEXT, .max = TEXT_MAX, .is_secret = true},
    {"default_policies.operator.*", FIELD(seed.any_policy), TYPE_TEXT, .max = TEXT_MAX},
    {"default_limits.vhosts.*", FIELD(seed.any_limit), TYPE_TEXT, .max = TEXT_MAX},
    {"load_definitions", FIELD(definitions), .type = TYPE_PATH},
    {"definitions.skip_if_unchanged", FIELD(skips_unchanged_definitions), TYPE_CHOICE, "false", .choices = booleans},

    {"default_queue_type", FIELD(topology.default_queue_type), TYPE_CHOICE, "classic", .choices = queue_types},
    {"consumer_timeout", FIELD(queue_defaults.consumer_timeout_ms), TYPE_NUMBER, "1800000", .max = INT64_MAX / 4},
    {"queue_leader_locator", FIELD(queue_defaults.leader_locator), TYPE_CHOICE, "client-local", .choices = locators},
    {"quorum_queue.initial_cluster_size", FIELD(queue_defaults.quorum_group_size), TYPE_NUMBER, "3", .min = 1, .max = 9},
    {"quorum_queue.property_equivalence.relaxed_checks_on_redeclaration", FIELD(topology.relaxed_redeclare), TYPE_CHOICE, "false", .choices = booleans},
    {"queue_types.classic.enabled", FIELD(topology.deny_queue_type[QUEUE_CLASSIC]), TYPE_CHOICE, "true", .choices = negated},
    {"queue_types.quorum.enabled", FIELD(topology.deny_queue_type[QUEUE_QUORUM]), TYPE_CHOICE, "true", .choices = negated},
    {"queue_types.stream.enabled", FIELD(topology.deny_queue_type[QUEUE_STREAM]), TYPE_CHOICE, "true", .choices = negated},
    {"exchange_types.local_random.enabled", FIELD(topology.deny_local_random), TYPE_CHOICE, "true", .choices = negated},
    {"deprecated_features.permit.transient_nonexcl_queues", FIELD(topology.deny_transient_queues), TYPE_CHOICE, "true", .choices = negated},
    {"deprecated_features.permit.queue_master_locator", FIELD(topology.deny_master_locator), TYPE_CHOICE, "true", .choices = negated},
    {"deprecated_features.permit.global_qos", FIELD(clients.permit_global_qos), TYPE_CHOICE, "true", .choices = booleans},
    {"message_interceptors.incoming.set_header_timestamp.overwrite", FIELD(stamps.time), TYPE_CHOICE, .choices = overwrites},
    {"message_interceptors.incoming.set_header_routing_node.overwrite", FIELD(stamps.route), TYPE_CHOICE, .choices = overwrites},
    {"loop.busy_poll_us", FIELD(busy_poll_us), TYPE_NUMBER, "100", .max = 1000},
    {"storage.scrub_interval", FIELD(store.scrub_interval_ms), TYPE_NUMBER, "604800000", .max = INT64_MAX / 4},
    {"storage.sync", FIELD(sync), TYPE_CHOICE, "true", .choices = booleans},

    {"vm_memory_high_watermark.relative", FIELD(alarms.memory_watermark), TYPE_FRACTION, "0.6", .max = 1},
    {"vm_memory_high_watermark.absolute", FIELD(alarms.memory_watermark), .type = TYPE_THRESHOLD},
    {"total_memory_available_override_value", FIELD(alarms.total_memory_bytes), TYPE_SIZE, .min = 1, .max = MIB * GIB},
    {"disk_free_limit.relative", FIELD(alarms.disk_free_limit), TYPE_FRACTION, .max = 1000},
    {"disk_free_limit.absolute", FIELD(alarms.disk_free_limit), TYPE_THRESHOLD, .fallback = "50MB"},

    {"cluster_name", FIELD(cluster.name), TYPE_TEXT, .min = 1, .max = NAME_MAX_BYTES},
    {"cluster_tags.*", FIELD(cluster_tags), .type = TYPE_MAP},
    {"node_tags.*", FIELD(node_tags), .type = TYPE_MAP},
    {"cluster_formation.classic_config.nodes.*", FIELD(cluster.nodes), .type = TYPE_NODE_LIST},
    {"cluster_formation.peer_discovery_backend", FIELD(cluster.discovery.method), TYPE_CHOICE, "classic_config", .choices = discoveries},
    {"cluster_formation.k8s.ordinal_start", FIELD(cluster.discovery.first_ordinal), TYPE_NUMBER, "0", .max = COUNT_MAX},
    {"cluster_formation.k8s.seed_node", FIELD(cluster.discovery.seed_node), TYPE_TEXT, .min = 1, .max = HOST_MAX_BYTES},
    {"cluster_formation.dns.hostname", FIELD(cluster.discovery.dns_host), .type = TYPE_HOST},
    {"cluster_formation.target_cluster_size_hint", FIELD(cluster.target_size), TYPE_NUMBER, .max = CLUSTER_NODES_MAX},
    {"cluster.secret_file", FIELD(cluster.secret_file), .type = TYPE_PATH},
    {"cluster.secret", FIELD(cluster.secret), TYPE_TEXT, .min = 1, .max = TEXT_MAX, .is_secret = true},
    {"cluster.max_level", FIELD(cluster.max_level), TYPE_NUMBER, .min = CLUSTER_LEVEL_OLDEST, .max = UINT16_MAX},
    {"net_ticktime", FIELD(cluster.tick_time_s), TYPE_NUMBER, "60", .min = 2, .max = 86400},
    {"distribution.listener.interface", FIELD(cluster.listen_host), .type = TYPE_HOST},
    {"distribution.listener.port_range.min", FIELD(cluster.listen_port), TYPE_NUMBER, .min = 1, .max = UINT16_MAX},

    {"management.tcp.port", FIELD(management.port), TYPE_PORT, .fallback = "15672"},
    {"management.path_prefix", FIELD(path_prefix), .type = TYPE_URL_PATH},
    {"management.http.max_body_size", FIELD(max_body_bytes), TYPE_SIZE, "20000000", .min = 1, .max = GIB},
    {"management.login_session_timeout", FIELD(login_timeout_minutes), TYPE_NUMBER, "480", .min = 1, .max = COUNT_MAX},
    {"management.hsts.policy", FIELD(headers.hsts), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"management.headers.content_type_options", FIELD(headers.content_type_options), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"management.headers.frame_options", FIELD(headers.frame_options), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"management.headers.referrer_policy", FIELD(headers.referrer_policy), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"management.headers.xss_protection", FIELD(headers.xss_protection), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"management.csp.policy", FIELD(headers.content_security_policy), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"management.cors.allow_origins.*", FIELD(cors_origins), .type = TYPE_TEXT_LIST},
    {"management.cors.allow_origins", FIELD(cors_origins), .type = TYPE_EMPTY_LIST},
    {"management.cors.max_age", FIELD(cors_max_age_s), TYPE_NUMBER, "1800", .max = COUNT_MAX},
    {"management.restrictions.operator_policy_changes.disabled", FIELD(restrictions.operator_policies), TYPE_CHOICE, "false", .choices = booleans},
    {"management.restrictions.quorum_queue_replica_operations.disabled", FIELD(restrictions.quorum_replicas), TYPE_CHOICE, "false", .choices = booleans},
    {"prometheus.authentication.enabled", FIELD(metrics_need_login), TYPE_CHOICE, "false", .choices = booleans},
    {"prometheus.tcp.port", FIELD(prometheus.port), TYPE_PORT, .fallback = "15692"},
    {"prometheus.tcp.listener", FIELD(prometheus.port), TYPE_CHOICE, .choices = no_port},
    {"prometheus.return_per_object_metrics", FIELD(per_object_metrics), TYPE_CHOICE, "false", .choices = booleans},

    {"log.default.level", FIELD(log.default_level), TYPE_CHOICE, "info", .choices = levels},
    {"log.console", FIELD(log.wants_console), TYPE_CHOICE, .choices = booleans},
    {"log.file", FIELD(log.file_name), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"log.dir", FIELD(log.directory), .type = TYPE_PATH},
    {"log.file.rotation.size", FIELD(log.rotation.size), TYPE_SIZE, "0", .max = MIB * GIB},
    {"log.file.rotation.date", FIELD(log.rotation.schedule), .type = TYPE_SCHEDULE},
    {"log.file.rotation.count", FIELD(log.rotation.count), TYPE_NUMBER, "0", .max = 1000},

    {"audit.max_size", FIELD(audit.max_bytes), TYPE_SIZE, "33554432", .max = 256 * MIB},
    {"audit.max_age_days", FIELD(audit.max_age_days), TYPE_NUMBER, "90", .min = 1, .max = 36500},
    {"event_exchange.vhost", FIELD(event_vhost), TYPE_TEXT, .min = 1, .max = NAME_MAX_BYTES},
};

static const struct setting tcp[] = {
    {"proxy_protocol", PORT_FIELD(is_proxied), TYPE_CHOICE, "false", .choices = booleans},
    {"tcp_listen_options.backlog", PORT_FIELD(tcp.backlog), TYPE_NUMBER, .max = COUNT_MAX},
    {"tcp_listen_options.sndbuf", PORT_FIELD(tcp.send_buffer_bytes), TYPE_SIZE, .max = GIB},
    {"tcp_listen_options.recbuf", PORT_FIELD(tcp.receive_buffer_bytes), TYPE_SIZE, .max = GIB},
    {"tcp_listen_options.nodelay", PORT_FIELD(tcp.no_delay), TYPE_CHOICE, "true", .choices = booleans},
    {"tcp_listen_options.keepalive", PORT_FIELD(tcp.keep_alive), TYPE_CHOICE, "true", .choices = booleans},
    {"tcp_listen_options.tos", PORT_FIELD(tcp.type_of_service), TYPE_NUMBER, .max = UINT8_MAX},
    {"tcp_listen_options.priority", PORT_FIELD(tcp.priority), TYPE_NUMBER, .max = COUNT_MAX},
};

static const struct setting listeners[] = {
    {"listeners.tcp.*", PORT_FIELD(listeners), .type = TYPE_ADDRESS_LIST},
    {"listeners.tcp", PORT_FIELD(listeners), .type = TYPE_EMPTY_LIST},
    {"listeners.ssl.*", PORT_FIELD(tls_listeners), .type = TYPE_ADDRESS_LIST},
    {"listeners.ssl", PORT_FIELD(tls_listeners), .type = TYPE_EMPTY_LIST},
    {"login_timeout", PORT_FIELD(login_timeout_ms), TYPE_NUMBER, .min = 1, .max = HOUR_MS},
    {"max_connections", PORT_FIELD(connection_max), TYPE_LIMIT, "infinity", .max = COUNT_MAX},
};

static const struct setting web[] = {
    {"tcp.port", PORT_FIELD(web.port), .type = TYPE_PORT},
    {"port", PORT_FIELD(web.port), .type = TYPE_PORT},
    {"tcp.listener", PORT_FIELD(web.port), TYPE_CHOICE, .choices = no_port},
    {"ssl.listener", PORT_FIELD(web.tls_port), TYPE_CHOICE, .choices = no_port},
    {"tcp.backlog", PORT_FIELD(tcp.backlog), TYPE_NUMBER, .max = COUNT_MAX},
    {"max_connections", PORT_FIELD(connection_max), TYPE_LIMIT, "infinity", .max = COUNT_MAX},
    {"proxy_protocol", PORT_FIELD(is_proxied), TYPE_CHOICE, "false", .choices = booleans},
    {"ws_path", PORT_FIELD(websocket.path), TYPE_URL_PATH, .fallback = "/ws"},
    {"ws_opts.max_frame_size", PORT_FIELD(websocket.message_max), TYPE_LIMIT, "infinity", .min = 1, .max = COUNT_MAX},
    {"hsts.policy", PORT_FIELD(websocket.hsts), TYPE_TEXT, .min = 1, .max = TEXT_MAX},
    {"allow_origins.*", PORT_FIELD(origins), .type = TYPE_TEXT_LIST},
    {"allow_origins", PORT_FIELD(origins), .type = TYPE_EMPTY_LIST},
};

static const struct setting log_output[] = {
    {"level", LOG_FIELD(level), TYPE_CHOICE, .choices = levels},
    {"formatter", LOG_FIELD(format.json), TYPE_CHOICE, "plaintext", .choices = formatters},
    {"formatter.time_format", LOG_FIELD(format.time), TYPE_CHOICE, "rfc3339_T", .choices = time_formats},
    {"formatter.level_format", LOG_FIELD(format.level), TYPE_CHOICE, "lc", .choices = level_formats},
    {"formatter.json.field_map", LOG_FIELD(format.field_map), TYPE_TEXT, .max = TEXT_MAX},
};

static const struct setting http[] = {
    {"tcp.ip", HTTP_FIELD(host), .type = TYPE_HOST},
    {"ssl.ip", HTTP_FIELD(tls_host), .type = TYPE_HOST},
    {"ssl.port", HTTP_FIELD(tls_port), .type = TYPE_PORT},
};

static const struct setting tls[] = {
    {"certfile", TLS_FIELD(options.certfile), .type = TYPE_PATH},
    {"keyfile", TLS_FIELD(options.keyfile), .type = TYPE_PATH},
    {"password", TLS_FIELD(options.password), TYPE_TEXT, .max = TEXT_MAX, .is_secret = true},
    {"cacertfile", TLS_FIELD(options.cacertfile), .type = TYPE_PATH},
    {"verify", TLS_FIELD(options.verify_peer), TYPE_CHOICE, "verify_none", .choices = verifications},
    {"fail_if_no_peer_cert", TLS_FIELD(options.fail_if_no_peer_cert), TYPE_CHOICE, "true", .choices = booleans},
    {"depth", TLS_FIELD(depth), TYPE_NUMBER, "10", .max = 255},
    {"versions.*", TLS_FIELD(options.versions), TYPE_CHOICE_SET, .choices = tls_versions},
    {"ciphers.*", TLS_FIELD(ciphers), .type = TYPE_TEXT_LIST},
    {"honor_cipher_order", TLS_FIELD(options.honor_cipher_order), TYPE_CHOICE, "false", .choices = booleans},
};

static const struct setting_section sections[] = {
    {"",                     general, ARRAY_LEN(general), 0},
    {"",                     tcp,     ARRAY_LEN(tcp),     offsetof(struct config, ports[PORT_KIND_AMQP])},
    {"management.",          http,    ARRAY_LEN(http),    offsetof(struct config, management)},
    {"prometheus.",          http,    ARRAY_LEN(http),    offsetof(struct config, prometheus)},
    {"log.console.",         log_output, ARRAY_LEN(log_output), offsetof(struct config, log.console)},
    {"log.file.",            log_output, ARRAY_LEN(log_output), offsetof(struct config, log.file)},
    {"ssl_options.",         tls,     ARRAY_LEN(tls),     offsetof(struct config, tls)},
    {"management.ssl.",      tls,     ARRAY_LEN(tls),     offsetof(struct config, management.tls)},
    {"prometheus.ssl.",      tls,     ARRAY_LEN(tls),     offsetof(struct config, prometheus.tls)},
    {"cluster.ssl_options.", tls,     ARRAY_LEN(tls),     offsetof(struct config, cluster.tls)},
};

/* What each further kind of port has under its prefix. These offsets are in its port_config. */
static const struct setting_section socket_sections[] = {
    {"",     listeners, ARRAY_LEN(listeners), 0},
    {"",     tcp,       ARRAY_LEN(tcp),       0},
};
static const struct setting_section web_sections[] = {
    {"",     http, ARRAY_LEN(http), offsetof(struct port_config, web)},
    {"",     web,  ARRAY_LEN(web),  0},
    {"ssl.", tls,  ARRAY_LEN(tls),  offsetof(struct port_config, web.tls)},
};

static const struct {
    const char *older, *current;
} renamed[] = {
    {"channel_max",                 "max_channels_per_connection"},
    {"connection_max",              "max_connections"},
    {"ranch_connection_max",        "max_connections"},
    {"queue_master_locator",        "queue_leader_locator"},
    {"definitions.local.path",      "load_definitions"},
    {"management.load_definitions", "load_definitions"},
    {"auth_oauth2.jwks_url",        "auth_oauth2.jwks_uri"},
    {"auth_oauth2.https.peer_verification", "auth_oauth2.https.verify"},
    {"management.listener.port",    "management.tcp.port"},
    {"management.listener.ip",      "management.tcp.ip"},
};
// clang-format on

/* Finds *row in these sections, or else takes their rows off it. */
static bool find_row(const struct setting_section *section, size_t count, const char *prefix,
                     size_t offset, size_t *row, struct setting_use *out) {
    for (; count > 0 && *row >= section->count; count--)
        *row -= section++->count;
    if (count == 0)
        return false;
    out->setting = &section->settings[*row];
    out->offset = offset + section->offset + out->setting->offset;
    assert(strlen(prefix) + strlen(section->prefix) + strlen(out->setting->key) < sizeof out->key);
    stpcpy(stpcpy(stpcpy(out->key, prefix), section->prefix), out->setting->key);
    return true;
}

static bool find_port_row(size_t index, size_t *row, struct setting_use *out) {
    const struct port_kind *kind = &port_kinds[index];
    size_t offset = offsetof(struct config, ports) + index * sizeof(struct port_config);
    if (kind->is_web
            ? find_row(web_sections, ARRAY_LEN(web_sections), kind->prefix, offset, row, out)
            : find_row(socket_sections, ARRAY_LEN(socket_sections), kind->prefix, offset, row, out))
        return true;
    return kind->keys != NULL &&
           find_row(&(struct setting_section){"", kind->keys->settings, kind->keys->count, 0}, 1,
                    kind->prefix, kind->settings_offset, row, out);
}

bool settings_next(size_t *position, struct setting_use *out) {
    size_t row = (*position)++;
    bool found = find_row(sections, ARRAY_LEN(sections), "", 0, &row, out) ||
                 find_row(auth_sections, AUTH_SECTIONS, "", 0, &row, out);
    for (size_t i = PORT_KIND_AMQP + 1; !found && port_kinds[i].title != NULL; i++)
        found = find_port_row(i, &row, out);
    return found;
}

bool setting_key_matches(const char *pattern, const char *key, const char **name) {
    size_t fixed = strcspn(pattern, "*");
    if (strncmp(key, pattern, fixed) != 0 || (pattern[fixed] == '*') != (key[fixed] != '\0'))
        return false;
    *name = key + fixed;
    return true;
}

bool settings_find(const char *key, struct setting_use *out, const char **name) {
    for (size_t position = 0; settings_next(&position, out);)
        if (setting_key_matches(out->key, key, name))
            return true;
    return false;
}

const char *settings_current_name(const char *key) {
    for (size_t i = 0; i < ARRAY_LEN(renamed); i++)
        if (strcmp(key, renamed[i].older) == 0)
            return renamed[i].current;
    return key;
}

struct suggestion {
    struct spelling spelling;
    char *best;
};

/* Takes `known`, which the caller has allocated. */
static void suggest(struct suggestion *s, char *known) {
    spelling_offer(&s->spelling, known);
    if (s->spelling.nearest != known) {
        free(known);
        return;
    }
    free(s->best);
    s->best = known;
}

char *settings_nearest(const char *key, bool only_if_close) {
    struct suggestion s = {.spelling.typed = bytes_of(key)};
    const char *dot = strrchr(key, '.');
    struct setting_use use;
    for (size_t position = 0; settings_next(&position, &use);) {
        int fixed = (int)strcspn(use.key, "*");
        const char *name = use.key[fixed] != '*'           ? ""
                           : dot != NULL && dot[1] != '\0' ? dot + 1
                                                           : "1";
        suggest(&s, memory_printf("%.*s%s", fixed, use.key, name));
    }
    for (size_t i = 0; i < ARRAY_LEN(renamed); i++)
        suggest(&s, memory_strdup(renamed[i].older));
    if (!only_if_close || spelling_is_close(&s.spelling))
        return s.best;
    free(s.best);
    return NULL;
}
