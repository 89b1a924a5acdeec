/* The keys of RabbitMQ's that Coney does not act on. One is refused if going on without it would
 * let someone in, lift a limit, leave data less safe than its owner believes, or make a cluster
 * fall apart into lone nodes. The first row that matches counts. */
#include "node/settings.h"

#include "base/memory.h"

#include <fnmatch.h>

// clang-format off
static const struct foreign_key foreign_keys[] = {
    {"trust_store.*", FOREIGN_REFUSED, "Coney trusts certificates by their authority, in ssl_options.cacertfile", NULL},
    {"management.oauth_initiated_logon_type management.oauth_resource_servers.*.oauth_initiated_logon_type "
     "management.oauth_response_type management.oauth_resource_servers.*.oauth_response_type",
     FOREIGN_REFUSED, "the console signs in only by authorization code with PKCE", "sp_initiated code"},
    {"auth_*.ssl_options.cert auth_*.ssl_options.key.* auth_*.ssl_options.psk_identity",
     FOREIGN_REFUSED, "use certfile and keyfile", NULL},
    {"*ssl_options.crl_check *.ssl.crl_check *.https.crl_check ssl_options.crl_sources.*",
     FOREIGN_REFUSED, "Coney does not check revocation lists", "false"},
    {"ssl_options.cert ssl_options.key.* ssl_options.psk_identity",
     FOREIGN_REFUSED, "use certfile and keyfile", NULL},
    {"management.listener.ssl management.listener.ssl_opts*",
     FOREIGN_REFUSED, "use management.ssl.port and the other management.ssl keys", "false"},
    {"event_exchange.protocol", FOREIGN_REFUSED, "Coney's events have the headers of AMQP 0-9-1", "amqp_0_9_1"},
    {"prometheus.filter_aggregated_queue_metrics_pattern management_agent.filter_aggregated_queue_metrics_pattern",
     FOREIGN_REFUSED, "Coney cannot enforce it", "false"},
    {"definitions.import_backend definitions.https.url",
     FOREIGN_REFUSED, "Coney loads definitions only from a local file: use load_definitions",
     "local_filesystem local rabbit_definitions_import_local_filesystem"},
    {"cluster_formation.classic*",
     FOREIGN_REFUSED, "list the nodes as cluster_formation.classic_config.nodes.1 and so on", NULL},
    {"message_interceptors.outgoing.timestamp.enabled", FOREIGN_REFUSED, "Coney stamps only incoming messages", "false"},
    {"raft.data_dir stream.data_dir",
     FOREIGN_REFUSED, "all data is kept in the directory that --data-dir names", NULL},
    {"stream.max_super_stream_partitions", FOREIGN_REFUSED, "a super stream has up to 1000 partitions", "1000"},
    {"stream.ssl_cert_login", FOREIGN_REFUSED, "list EXTERNAL in auth_mechanisms instead", "false"},
    {"prevent_startup_if_node_was_reset",
     FOREIGN_REFUSED, "a node whose data directory is empty starts as a new one", "false"},
    {"quorum_queue.continuous_membership_reconciliation.target_group_size",
     FOREIGN_REFUSED, "a queue has the replicas of quorum_queue.initial_cluster_size", "1 2 3"},

    {"auth_*.hostname_verification", FOREIGN_IGNORED, "a verified certificate must always name the host, by a wildcard or in full", "wildcard none"},
    {"auth_*.ssl_options.* auth_oauth2.*https.depth auth_oauth2.https.fail_if_no_peer_cert", FOREIGN_IGNORED, "Coney leaves this to OpenSSL", NULL},
    {"auth_ldap.log", FOREIGN_IGNORED, "the log always says why a login was refused", "false"},
    {"auth_ldap.connection_pool_size", FOREIGN_IGNORED, "Coney has up to 8 connections to a directory", "8"},
    {"auth_ldap.servers auth_cache.cache_module", FOREIGN_IGNORED, "Coney has no use for it", NULL},
    {"auth_http.authorization_failure_disclosure", FOREIGN_IGNORED, "a client is never told what the service answered", "false"},
    {"log.console.stdio", FOREIGN_IGNORED, "Coney's console is standard error", "stderr"},
    {"log.*.single_line", FOREIGN_IGNORED, "each of Coney's entries is one line", "on true"},
    {"log.console.use_colors log.console.color_esc_seqs.*", FOREIGN_IGNORED, "Coney's log has no colours", "off false"},
    {"log.exchange log.syslog log.journald", FOREIGN_IGNORED, "Coney logs only to standard error and to a file", "false"},
    {"log.file.rotation.compress", FOREIGN_IGNORED, "Coney does not compress old logs", "false"},
    {"log.exchange.* log.syslog.* log.journald.*", FOREIGN_IGNORED, "Coney logs only to standard error and to a file", NULL},
    {"log.ra.* log.mirroring.* log.error_logger_format_depth log.summarize_process_state", FOREIGN_IGNORED, "it has no meaning without Erlang", NULL},
    {"log.console.* log.file.*", FOREIGN_IGNORED, "Coney's log has no such option", NULL},
    {"stream.*", FOREIGN_IGNORED, "it tunes the inner workings of RabbitMQ's streams", NULL},
    {"log.*", FOREIGN_IGNORED, "Coney's log has no categories", NULL},
    {"ssl_options auth_*.ssl_options *tcp_listen_options cluster_tags node_tags", FOREIGN_IGNORED, "Coney has no use for it", "none"},
    {"mqtt.retained_message_store*", FOREIGN_IGNORED, "Coney always keeps retained messages on every node's disk", NULL},
    {"mqtt.subscription_ttl", FOREIGN_REFUSED, "use mqtt.max_session_expiry_interval_seconds", NULL},
    {"mqtt.message_interceptors.*", FOREIGN_REFUSED, "Coney does not name a message's publisher in it", "false"},
    {"amqp10_client.* amqp_client.* shovel.* federation.*", FOREIGN_IGNORED, "a link takes its settings from its parameter and its URI", NULL},
    {"web_amqp.* amqp1_0.* "
     "tracing.* runtime_parameters.* cluster_formation.aws.* cluster_formation.consul.* "
     "cluster_formation.etcd.* cluster_formation.proxy.* aws.*",
     FOREIGN_IGNORED, "it is for a plugin or a protocol that Coney lacks", NULL},
    {"*tcp_listen_options.linger.* *tcp_listen_options.send_timeout* *tcp_listen_options.dontroute *tcp_listen_options.port "
     "ssl_handshake_timeout",
     FOREIGN_IGNORED, "Coney opens and closes its sockets by its own rules", NULL},
    {"*ssl_options.secure_renegotiate *ssl_options.client_renegotiation *ssl_options.reuse_sessions "
     "*ssl_options.honor_ecc_order *.ssl.secure_renegotiate *.ssl.client_renegotiation *.ssl.reuse_sessions "
     "*.ssl.honor_ecc_order ssl_options.log_alert ssl_options.log_level ssl_options.bypass_pem_cache "
     "ssl_options.dh ssl_options.dhfile ssl_allow_poodle_attack",
     FOREIGN_IGNORED, "Coney leaves this to OpenSSL", NULL},
    {"erlang.* hipe_compile sysmon_handler.* background_gc_* delegate_count default_worker_pool_size "
     "vhost_restart_strategy vm_memory_calculation_strategy vm_memory_high_watermark_paging_ratio "
     "memory_monitor_interval management.delegate_count *tcp_listen_options.* *num_acceptors.* socket_writer.* "
     "distribution.listener.port_range.max cluster_keepalive_interval",
     FOREIGN_IGNORED, "it has no meaning without Erlang", NULL},
    {"quorum_queue.continuous_membership_reconciliation.*", FOREIGN_IGNORED, "Coney always grows a queue to its size, and never removes a replica unasked", NULL},
    {"raft.* metadata_store.* mnesia_* quorum_queue.* classic_queue.* queue_index_* message_store_* mirroring_* "
     "cluster_partition_handling* cluster_formation.node_type",
     FOREIGN_IGNORED, "it has no meaning without Erlang: it tunes Mnesia, Khepri, Ra or RabbitMQ's own stores", NULL},
    {"cluster_formation.k8s.*", FOREIGN_IGNORED, "as in RabbitMQ 4.3, pods are found by their names and not through the API", NULL},
    {"cluster_formation.* consumer_disconnected_timeout", FOREIGN_IGNORED, "a Coney cluster is formed and kept by its majority", NULL},
    {"collect_statistics* management_agent.* management.rates_mode management.sample_retention_policies.* "
     "management.disable_stats management.enable_queue_totals management.db_cache_multiplier",
     FOREIGN_IGNORED, "Coney's statistics are always on and exact", NULL},
    {"*.compress *.idle_timeout *.inactivity_timeout *.request_timeout *.shutdown_timeout *.max_keepalive "
     "*.cowboy_opts.* *.use_file_handle_cache *.tcp.max_connections *.ssl.max_connections *.ssl.backlog management.http_log_dir http_dispatch.access_log_dir "
     "management.http.hide_allow_header "
     "management.definitions.* management.credential_encryption_secret management.require_auth_for_api_reference "
     "prometheus.path",
     FOREIGN_IGNORED, "Coney's HTTP server has no such option", NULL},
    {"definitions.hashing.algorithm", FOREIGN_IGNORED, "Coney compares definitions by SHA-256", "sha256"},
    {"deprecated_features.permit.* definitions.tls.* product.version motd_file reverse_dns_lookups",
     FOREIGN_IGNORED, "Coney has no such feature", NULL},
};
// clang-format on

bool any_word_matches(const char *patterns, const char *text, int fnmatch_flags) {
    char *copy = memory_strdup(patterns), *rest = copy;
    bool matches = false;
    for (const char *word; !matches && (word = strsep(&rest, " ")) != NULL;)
        matches = fnmatch(word, text, fnmatch_flags) == 0;
    free(copy);
    return matches;
}

const struct foreign_key *foreign_key_find(const char *key) {
    for (size_t i = 0; i < ARRAY_LEN(foreign_keys); i++)
        if (any_word_matches(foreign_keys[i].patterns, key, 0))
            return &foreign_keys[i];
    return NULL;
}

bool foreign_key_is_harmless(const struct foreign_key *foreign, const char *value) {
    return foreign->harmless != NULL && any_word_matches(foreign->harmless, value, FNM_CASEFOLD);
}
