"""The names of what RabbitMQ 4.3.5 offers an operator, its plugins' commands included."""

COMMANDS = {
    "rabbitmq-diagnostics": """
        alarms certificates check_alarms check_certificate_expiration
        check_for_quorum_queues_without_an_elected_leader check_if_any_deprecated_features_are_used
        check_if_cluster_has_classic_queue_mirroring_policy check_if_metadata_store_is_initialized
        check_if_metadata_store_is_initialized_with_data check_local_alarms check_port_connectivity
        check_port_listener check_protocol_listener check_running check_virtual_hosts cipher_suites
        command_line_arguments consistent_hash_exchange_ring_state consume_event_stream
        disable_auth_attempt_source_tracking discover_peers enable_auth_attempt_source_tracking erlang_cookie_hash
        erlang_cookie_sources erlang_version is_booting is_running list_network_interfaces
        list_node_auth_attempt_stats list_policies_that_match listeners log_location log_tail log_tail_stream
        maybe_stuck memory_breakdown message_size_stats metadata_store_status observer os_env remote_shell
        reset_node_auth_attempt_metrics resolve_hostname resolver_info runtime_thread_stats server_version
        tls_versions""".split(),
    "rabbitmq-plugins": """
        directories disable enable is_enabled list set""".split(),
    "rabbitmq-queues": """
        add_member check_if_new_quorum_queue_replicas_have_finished_initial_sync
        check_if_node_is_mirror_sync_critical check_if_node_is_quorum_critical delete_member force_checkpoint grow
        grow_to_count list_operator_policies_with_classic_queue_mirroring list_policies_with_classic_queue_mirroring
        peek quorum_status rebalance reclaim_quorum_memory shrink transfer_leadership""".split(),
    "rabbitmq-streams": """
        add_replica coordinator_status delete_replica grow restart_stream shrink stream_status
        transfer_leadership""".split(),
    "rabbitmq-upgrade": """
        await_online_quorum_plus_one drain has_reached_target_cluster_size post_upgrade revive""".split(),
    "rabbitmqctl": """
        activate_free_disk_space_monitoring activate_stream_consumer add_signing_key add_super_stream add_uaa_key
        add_user add_vhost authenticate_user autocomplete await_online_nodes await_startup change_password
        clear_auth_backend_cache clear_global_parameter clear_operator_policy clear_parameter clear_password
        clear_permissions clear_policy clear_topic_permissions clear_user_limits clear_vhost_limits
        close_all_connections close_all_user_connections close_connection cluster_status
        deactivate_free_disk_space_monitoring decode decrypt_conf_value delete_queue delete_shovel
        delete_super_stream delete_user delete_vhost disable_vhost_deletion_protection enable_feature_flag
        enable_vhost_deletion_protection encode encrypt_conf_value environment eval eval_file exec
        export_definitions federation_status force_boot force_gc force_reset force_standalone_khepri_boot
        forget_cluster_node hash_password help import_definitions join_cluster list_bindings list_channels
        list_ciphers list_connections list_consumers list_deprecated_features list_exchanges list_feature_flags
        list_global_parameters list_hashes list_mqtt_connections list_operator_policies list_parameters
        list_permissions list_policies list_queues list_stomp_connections list_stream_connections
        list_stream_consumer_groups list_stream_consumers list_stream_group_consumers list_stream_publishers
        list_stream_tracking list_topic_permissions list_trust_store_certificates list_unresponsive_queues
        list_user_limits list_user_permissions list_user_topic_permissions list_users list_vhost_limits list_vhosts
        list_web_mqtt_connections node_health_check ping purge_queue reconcile_vhosts refresh_trust_store
        remove_classic_queue_mirroring_from_policies rename_cluster_node report reset reset_offset reset_stats_db
        restart_federation_link restart_shovel restart_vhost resume_listeners rotate_logs set_cluster_name
        set_disk_free_limit set_global_parameter set_log_level set_operator_policy set_parameter set_permissions
        set_permissions_globally set_policy set_topic_permissions set_user_limits set_user_tags set_vhost_limits
        set_vhost_tags set_vm_memory_high_watermark shovel_status shutdown start_app status stop stop_app
        suspend_listeners trace_off trace_on update_cluster_nodes update_vhost_metadata version wait""".split(),
}

# The paths of the management API, each with its methods.
ROUTES = """
    /overview GET
    /cluster-name GET PUT
    /nodes GET
    /nodes/:node GET
    /nodes/:node/memory GET
    /nodes/:node/memory/relative GET
    /nodes/:node/memory/ets GET
    /nodes/:node/memory/ets/relative GET
    /nodes/:node/memory/ets/:filter GET
    /nodes/:node/memory/ets/:filter/relative GET
    /extensions GET
    /all-configuration GET POST
    /definitions GET POST
    /definitions/:vhost GET POST
    /parameters GET
    /parameters/:component GET
    /parameters/:component/:vhost GET
    /parameters/:component/:vhost/:name DELETE GET PUT
    /global-parameters GET
    /global-parameters/:name DELETE GET PUT
    /policies GET
    /policies/:vhost GET
    /policies/:vhost/:name DELETE GET PUT
    /operator-policies GET
    /operator-policies/:vhost GET
    /operator-policies/:vhost/:name DELETE GET PUT
    /vhost-limits/:vhost/:name DELETE PUT
    /vhost-limits GET
    /vhost-limits/:vhost GET
    /connections GET
    /connections/:connection DELETE GET
    /connections/username/:username DELETE GET
    /connections/:connection/channels GET
    /connections/:connection/sessions GET
    /channels GET
    /channels/:channel GET
    /consumers GET
    /consumers/:vhost GET
    /exchanges GET
    /exchanges/:vhost GET
    /exchanges/:vhost/:exchange DELETE GET PUT
    /exchanges/:vhost/:exchange/publish POST
    /exchanges/:vhost/:exchange/bindings/source GET
    /exchanges/:vhost/:exchange/bindings/destination GET
    /queues GET
    /queues/detailed GET
    /queues/:vhost GET
    /queues/:vhost/:queue DELETE GET PUT
    /queues/:vhost/:destination/bindings GET
    /queues/:vhost/:queue/contents DELETE
    /queues/:vhost/:queue/get POST
    /queues/:vhost/:queue/actions POST
    /queues/quorum/:vhost/:queue/replicas/add POST
    /queues/quorum/:vhost/:queue/replicas/delete DELETE
    /queues/quorum/replicas/on/:node/grow POST
    /queues/quorum/replicas/on/:node/shrink DELETE
    /queues/quorum/:vhost/:queue/status GET
    /bindings GET
    /bindings/:vhost GET
    /bindings/:vhost/e/:source/:dtype/:destination GET POST
    /bindings/:vhost/e/:source/:dtype/:destination/:props DELETE GET
    /vhosts GET
    /vhosts/:vhost DELETE GET PUT
    /vhosts/:vhost/deletion/protection POST DELETE
    /vhosts/:vhost/start/:node POST
    /vhosts/:vhost/permissions GET
    /vhosts/:vhost/topic-permissions GET
    /vhosts/:vhost/connections GET
    /vhosts/:vhost/channels GET
    /users/bulk-delete POST
    /users/without-permissions GET
    /users GET
    /users/:user DELETE GET PUT
    /users/:user/permissions GET
    /users/:user/topic-permissions GET
    /users/:user/queues GET
    /user-limits/:user/:name DELETE PUT
    /user-limits GET
    /user-limits/:user GET
    /feature-flags GET
    /feature-flags/:name/enable PUT
    /deprecated-features GET
    /deprecated-features/used GET
    /whoami GET
    /permissions GET
    /permissions/:vhost/:user DELETE GET PUT
    /topic-permissions GET
    /topic-permissions/:vhost/:user DELETE GET PUT
    /topic-permissions/:vhost/:user/:exchange DELETE GET PUT
    /aliveness-test/:vhost GET
    /healthchecks/node GET
    /healthchecks/node/:node GET
    /health/checks/alarms GET
    /health/checks/local-alarms GET
    /health/checks/metadata-store/initialized GET
    /health/checks/metadata-store/initialized/with-data GET
    /health/checks/certificate-expiration/:within/:unit GET
    /health/checks/port-listener/:port GET
    /health/checks/protocol-listener/:protocols GET
    /health/checks/virtual-hosts GET
    /health/checks/quorum-queues-without-elected-leaders/all-vhosts/ GET
    /health/checks/quorum-queues-without-elected-leaders/vhost/:vhost/ GET
    /health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/:pattern GET
    /health/checks/quorum-queues-without-elected-leaders/vhost/:vhost/pattern/:pattern GET
    /health/checks/node-is-quorum-critical GET
    /health/checks/is-in-service GET
    /health/checks/below-node-connection-limit GET
    /health/checks/ready-to-serve-clients GET
    /health/checks/reached-target-cluster-size GET
    /reset DELETE
    /reset/:node DELETE
    /rebalance/queues POST
    /auth/attempts/:node DELETE GET
    /auth/attempts/:node/source DELETE GET
    /login DELETE POST
    /config/effective GET
    /auth/hash_password/:password GET
    /version GET
""".strip().splitlines()

# The members of objects that have seen some traffic, as 4.2.5 gave them, less each one's rate.
MEMBERS = {
    "overview": """
        churn_rates cluster_name cluster_tags contexts crypto_lib_version default_queue_type disable_stats
        enable_queue_totals erlang_full_version erlang_version exchange_types is_op_policy_updating_enabled
        listeners management_version message_stats node node_tags object_totals product_name product_version
        queue_totals rabbitmq_version rates_mode sample_retention_policies statistics_db_event_queue""".split(),
    "queues/%2F/classic": """
        arguments auto_delete consumer_capacity consumer_details consumer_utilisation consumers deliveries durable
        effective_policy_definition exclusive exclusive_consumer_tag garbage_collection head_message_timestamp
        idle_since incoming internal internal_owner memory message_bytes message_bytes_paged_out
        message_bytes_persistent message_bytes_ram message_bytes_ready message_bytes_unacknowledged message_stats
        messages messages_paged_out messages_persistent messages_ram messages_ready messages_ready_ram
        messages_unacknowledged messages_unacknowledged_ram name node operator_policy policy reductions
        single_active_consumer_tag state storage_version type vhost""".split(),
    "queues/%2F/quorum": """
        arguments auto_delete consumer_capacity consumer_details consumer_utilisation consumers deliveries
        delivery_limit durable effective_policy_definition exclusive garbage_collection incoming internal
        internal_owner leader members memory message_bytes message_bytes_dlx message_bytes_persistent
        message_bytes_ram message_bytes_ready message_bytes_unacknowledged message_stats messages messages_dlx
        messages_persistent messages_ram messages_ready messages_ready_high messages_ready_normal
        messages_ready_returned messages_unacknowledged name node online open_files operator_policy policy
        publishers reductions single_active_consumer_tag state type vhost""".split(),
    "queues/%2F/stream": """
        arguments auto_delete consumer_details consumers deliveries durable effective_policy_definition exclusive
        garbage_collection incoming internal internal_owner leader members memory message_stats messages
        messages_ready messages_unacknowledged name node online operator_policy policy readers reductions segments
        state type vhost""".split(),
    "exchanges/%2F/amq.direct": """
        arguments auto_delete durable incoming internal message_stats name outgoing type user_who_performed_action
        vhost""".split(),
    "vhosts/%2F": """
        cluster_state default_queue_type description message_stats messages messages_ready messages_unacknowledged
        metadata name protected_from_deletion recv_oct send_oct tags tracing""".split(),
    "users/guest": """
        hashing_algorithm limits name password_hash tags""".split(),
    "whoami": """
        is_internal_user name tags""".split(),
    "nodes": """
        applications auth_mechanisms being_drained channel_closed channel_created cluster_links config_files
        connection_closed connection_created context_switches contexts crypto_lib_version db_dir disk_free
        disk_free_alarm disk_free_limit enabled_plugins erlang_full_version erlang_version exchange_types fd_total
        fd_used gc_bytes_reclaimed gc_num io_read_avg_time io_read_bytes io_read_count io_reopen_count
        io_seek_avg_time io_seek_count io_sync_avg_time io_sync_count io_write_avg_time io_write_bytes
        io_write_count log_files mem_alarm mem_calculation_strategy mem_limit mem_used metrics_gc_queue_length
        mnesia_disk_tx_count mnesia_ram_tx_count msg_store_read_count msg_store_write_count name net_ticktime os_pid
        partitions proc_total proc_used processors queue_created queue_declared queue_deleted queue_index_read_count
        queue_index_write_count ra_open_file_metrics rabbitmq_version rates_mode run_queue running sockets_total
        sockets_used type uptime""".split(),
    "connections": """
        auth_mechanism channel_max channels client_properties connected_at frame_max garbage_collection host name
        node peer_cert_issuer peer_cert_subject peer_cert_validity peer_host peer_port port protocol recv_cnt
        recv_oct reductions send_cnt send_oct send_pend ssl ssl_cipher ssl_hash ssl_key_exchange ssl_protocol state
        timeout type user user_who_performed_action vhost""".split(),
    "channels": """
        acks_uncommitted cached_segments confirm connection_details consumer_count garbage_collection idle_since
        message_stats messages_unacknowledged messages_uncommitted messages_unconfirmed name node number
        pending_raft_commands prefetch_count reductions state transactional user user_who_performed_action
        vhost""".split(),
    "consumers": """
        ack_required active activity_status arguments channel_details consumer_tag consumer_timeout exclusive
        prefetch_count queue""".split(),
}
