# Alerts for the jobs of prometheus.yml. Check a change with: promtool test rules alerts.test.yml
groups:
  - name: coney-availability
    rules:
      - alert: ConeyNotScraped
        expr: absent(up{job="coney"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no Coney node to scrape.
      - alert: ConeyOutOfService
        expr: max by (cluster) (coney_node_in_service or up{job="coney"} == 0) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No node takes clients. Each is down, drained, cut off or stalled.
      - alert: ConeyNodeDown
        expr: max by (cluster, instance) (up{job="coney"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, or waits for a majority."
      - alert: ConeyNodeOutOfService
        expr: max by (cluster, instance) (coney_node_in_service + coney_node_maintenance) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs, but reaches no majority or has a stalled disk."
      - alert: ConeyNodeInMaintenance
        expr: max by (cluster, instance) (coney_node_maintenance) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been drained for an hour. Run coneyctl revive."
      - alert: ConeyPeerUnreachable
        expr: max by (cluster, instance) (rabbitmq_unreachable_cluster_peers_count{job="coney"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of the other nodes."
      - alert: ConeyQueueUnavailable
        expr: max by (cluster, vhost, queue) (coney_queue_unavailable) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} in vhost {{ $labels.vhost }} is unavailable."

  - name: coney-resources
    rules:
      - alert: ConeyPublishersBlocked
        expr: >
          max by (cluster, instance) (rabbitmq_alarms_memory_used_watermark{job="coney"}
            + rabbitmq_alarms_free_disk_space_watermark{job="coney"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is low on memory or disk, and all publishers are blocked."
      - alert: ConeyDescriptorsLow
        expr: >
          max by (cluster, instance) (rabbitmq_process_open_fds{job="coney"}
            / rabbitmq_process_max_fds{job="coney"}) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its descriptors."
      - alert: ConeyFileDamaged
        expr: max by (cluster, instance) (coney_storage_damaged_files_total) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found a damaged file. Its log names it."
      - alert: ConeyDiskSlow
        expr: >
          histogram_quantile(0.99,
            sum by (cluster, instance, le) (rate(coney_sync_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }}, which confirms wait for, take over 100 ms."

  - name: coney-queues
    rules:
      - alert: ConeyMessagesWaiting
        expr: >
          max by (cluster, vhost, queue) (coney_queue_oldest_message_age_seconds) > 300
            unless on (cluster, vhost, queue) coney_queue_backlog_expected == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited over 5 minutes in queue {{ $labels.queue }} in vhost {{ $labels.vhost }}."
      # The kinds that are left out have alerts of their own above.
      - alert: ConeyFindingCritical
        expr: >
          max without (instance, job) (coney_doctor_finding{severity="critical",
            kind!~"node_down|queue_unavailable|alarm|majority_lost"}) > 0
        for: 2m
        annotations:
          summary: "coneyctl doctor reports {{ $labels.kind }}{{ with $labels.queue }} for queue {{ . }}{{ end }}."
      - alert: ConeyFindingWarning
        expr: max without (instance, job) (coney_doctor_finding{severity="warning"}) > 0
        for: 10m
        annotations:
          summary: "coneyctl doctor reports {{ $labels.kind }}{{ with $labels.queue }} for queue {{ . }}{{ end }}."
      - alert: ConeyDoctorNotScraped
        expr: max by (cluster) (up{job="coney"}) == 1 unless on (cluster) up{job="coney-doctor"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No node's /metrics/doctor is being scraped, so its findings raise no alert.
