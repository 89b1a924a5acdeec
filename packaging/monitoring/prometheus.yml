# A Prometheus configuration for one Coney cluster. Add the nodes of another with another `cluster` label.
# Each node needs `prometheus.tcp.port = 15692`, or a login, to show names to another machine.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # With many thousands of queues or connections use /metrics. Alerts then name no queue.
  - job_name: coney
    metrics_path: /metrics/per-object
    static_configs: &nodes
      - targets: ["host1:15692", "host2:15692", "host3:15692"]
        labels: {cluster: main}

  # Any node answers for the whole cluster.
  - job_name: coney-doctor
    metrics_path: /metrics/doctor
    scrape_interval: 60s
    static_configs: *nodes
