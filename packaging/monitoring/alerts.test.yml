# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: nothing is scraped
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 6m
        alertname: ConeyNotScraped
        exp_alerts:
          - exp_labels: {severity: critical, job: coney}
            exp_annotations:
              summary: Prometheus has no Coney node to scrape.

  - name: one node stops, and later the other
    interval: 1m
    input_series:
      - {series: 'up{job="coney", instance="a"}', values: 1x4 0x20}
      - {series: 'coney_node_in_service{job="coney", instance="a"}', values: 1x4 stale}
      - {series: 'up{job="coney", instance="b"}', values: 1x9 0x20}
      - {series: 'coney_node_in_service{job="coney", instance="b"}', values: 1x9 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: ConeyNodeDown}
      - eval_time: 7m
        alertname: ConeyNodeDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a is down, or waits for a majority.
      - {eval_time: 9m, alertname: ConeyOutOfService}
      - eval_time: 12m
        alertname: ConeyOutOfService
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node takes clients. Each is down, drained, cut off or stalled.
      - {eval_time: 12m, alertname: ConeyNotScraped}

  - name: the only node is drained
    interval: 1m
    input_series:
      - {series: 'up{job="coney", instance="a"}', values: 1x70}
      - {series: 'coney_node_in_service{job="coney", instance="a"}', values: 0x70}
      - {series: 'coney_node_maintenance{job="coney", instance="a"}', values: 1x70}
    alert_rule_test:
      - eval_time: 2m
        alertname: ConeyOutOfService
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node takes clients. Each is down, drained, cut off or stalled.
      - {eval_time: 2m, alertname: ConeyNodeOutOfService}
      - {eval_time: 50m, alertname: ConeyNodeInMaintenance}
      - eval_time: 61m
        alertname: ConeyNodeInMaintenance
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has been drained for an hour. Run coneyctl revive.
      - eval_time: 11m
        alertname: ConeyDoctorNotScraped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No node's /metrics/doctor is being scraped, so its findings raise no alert.

  - name: a node is cut off
    interval: 1m
    input_series:
      - {series: 'coney_node_in_service{job="coney", instance="a"}', values: 0x10}
      - {series: 'coney_node_maintenance{job="coney", instance="a"}', values: 0x10}
      - {series: 'rabbitmq_unreachable_cluster_peers_count{job="coney", instance="a"}', values: 2x10}
      - {series: 'coney_queue_unavailable{job="coney", instance="a", vhost="/", queue="orders"}', values: 1x10}
      - {series: 'coney_queue_unavailable{job="coney", instance="a", vhost="/", queue="local"}', values: 0x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: ConeyNodeOutOfService
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a runs, but reaches no majority or has a stalled disk.
      - eval_time: 6m
        alertname: ConeyPeerUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a cannot reach 2 of the other nodes.
      - eval_time: 2m
        alertname: ConeyQueueUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, vhost: /, queue: orders}
            exp_annotations:
              summary: Queue orders in vhost / is unavailable.

  - name: a node's resources run out
    interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="coney", instance="a"}', values: 0x20}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="coney", instance="a"}', values: 0x2 1x20}
      - {series: 'rabbitmq_process_open_fds{job="coney", instance="a"}', values: 900x20}
      - {series: 'rabbitmq_process_max_fds{job="coney", instance="a"}', values: 1024x20}
      - {series: 'coney_storage_damaged_files_total{job="coney", instance="a"}', values: 0x2 1x20}
      - {series: 'coney_sync_duration_seconds_bucket{job="coney", instance="a", le="0.1"}', values: 0x20}
      - {series: 'coney_sync_duration_seconds_bucket{job="coney", instance="a", le="1"}', values: 0+10x20}
      - {series: 'coney_sync_duration_seconds_bucket{job="coney", instance="a", le="+Inf"}', values: 0+10x20}
    alert_rule_test:
      - {eval_time: 2m, alertname: ConeyPublishersBlocked}
      - eval_time: 5m
        alertname: ConeyPublishersBlocked
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a is low on memory or disk, and all publishers are blocked.
      - eval_time: 6m
        alertname: ConeyDescriptorsLow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a uses over 80% of its descriptors.
      - {eval_time: 2m, alertname: ConeyFileDamaged}
      - eval_time: 4m
        alertname: ConeyFileDamaged
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a has found a damaged file. Its log names it.
      - eval_time: 15m
        alertname: ConeyDiskSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Syncs on a, which confirms wait for, take over 100 ms.

  - name: messages wait in a work queue and in a parking lot
    interval: 1m
    input_series:
      - {series: 'coney_queue_oldest_message_age_seconds{job="coney", instance="a", vhost="/", queue="work"}', values: 0+60x10}
      - {series: 'coney_queue_backlog_expected{job="coney", instance="a", vhost="/", queue="work"}', values: 0x10}
      - {series: 'coney_queue_oldest_message_age_seconds{job="coney", instance="a", vhost="/", queue="parked"}', values: 0+60x10}
      - {series: 'coney_queue_backlog_expected{job="coney", instance="a", vhost="/", queue="parked"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: ConeyMessagesWaiting}
      - eval_time: 8m
        alertname: ConeyMessagesWaiting
        exp_alerts:
          - exp_labels: {severity: warning, vhost: /, queue: work}
            exp_annotations:
              summary: A message has waited over 5 minutes in queue work in vhost /.

  - name: two nodes report the same findings
    interval: 1m
    input_series:
      - {series: 'coney_doctor_finding{instance="a", kind="dead_letters_lost", severity="critical", queue="work"}', values: 1x20}
      - {series: 'coney_doctor_finding{instance="b", kind="dead_letters_lost", severity="critical", queue="work"}', values: 1x20}
      - {series: 'coney_doctor_finding{instance="a", kind="clock_skew", severity="warning", node="b"}', values: 1x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: ConeyFindingCritical
        exp_alerts:
          - exp_labels: {severity: critical, kind: dead_letters_lost, queue: work}
            exp_annotations:
              summary: coneyctl doctor reports dead_letters_lost for queue work.
      - {eval_time: 9m, alertname: ConeyFindingWarning}
      - eval_time: 11m
        alertname: ConeyFindingWarning
        exp_alerts:
          - exp_labels: {severity: warning, kind: clock_skew, node: b}
            exp_annotations:
              summary: coneyctl doctor reports clock_skew.
