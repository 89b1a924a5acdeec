"""The Prometheus endpoint."""
import re
import subprocess

import pytest
import requests

from harness import ROOT
from support import TIMEOUT, eventually

PROMTOOL = ROOT / "build/promtool/usr/bin/promtool"

# What RabbitMQ's Grafana dashboard "RabbitMQ-Overview" reads, each after "rabbitmq_".
DASHBOARD = """
    identity_info build_info erlang_uptime_seconds unreachable_cluster_peers_count
    disk_space_available_bytes disk_space_available_limit_bytes process_max_fds process_open_fds
    process_resident_memory_bytes resident_memory_limit_bytes
    connections connections_opened_total connections_closed_total channels channels_opened_total channels_closed_total
    queues queues_declared_total queues_created_total queues_deleted_total queue_messages_ready queue_messages_unacked
    message_size_bytes_bucket message_size_bytes_sum global_consumers global_publishers
    global_messages_received_total global_messages_received_confirm_total global_messages_confirmed_total
    global_messages_routed_total global_messages_unroutable_dropped_total global_messages_unroutable_returned_total
    global_messages_delivered_total global_messages_redelivered_total global_messages_acknowledged_total
    global_messages_delivered_consume_auto_ack_total global_messages_delivered_consume_manual_ack_total
    global_messages_delivered_get_auto_ack_total global_messages_delivered_get_manual_ack_total
    global_messages_get_empty_total
""".split()


def fetch(node, path=""):
    response = requests.get(node.metrics_url + path, timeout=TIMEOUT)
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return response.content.decode()


def scrape(node, path=""):
    samples = [line.rsplit(" ", 1) for line in fetch(node, path).split("\n") if line and not line.startswith("#")]
    assert len(dict(samples)) == len(samples), "a series appears twice"
    return {series: float(value) for series, value in samples}


@pytest.mark.parametrize("path", ["", "/per-object"])
def test_promtool_accepts_the_output_whatever_the_queues_are_called(broker, amqp, path):
    for name in ['quote" back\\slash {a="b"}', "tab\t bell\a é\U0001f407"]:
        amqp.publish(amqp.queue(name=name), "m")
    checked = subprocess.run([PROMTOOL, "check", "metrics"], input=fetch(broker, path), capture_output=True, text=True)
    # RabbitMQ chose this name, and alerts rely on it.
    assert [line.split()[0] for line in checked.stderr.splitlines()] == ["rabbitmq_unreachable_cluster_peers_count"]


def test_everything_that_the_overview_dashboard_reads_is_there(broker, http):
    series = scrape(broker)
    assert {f"rabbitmq_{name}" for name in DASHBOARD} <= {name.split("{")[0] for name in series}
    labels = f'rabbitmq_node="{broker.name}",rabbitmq_cluster="{http.get("cluster-name")["name"]}"'
    assert series[f'rabbitmq_identity_info{{{labels},rabbitmq_endpoint="aggregated"}}'] == 1


def test_the_manual_lists_every_metric_of_coneys_own(broker, vhost, amqp):
    amqp.publish(amqp.queue("stream"), "m")  # only a stream with messages has offsets
    queue = amqp.queue()
    amqp.publish(queue, "m")
    amqp.drain(queue)  # a way to leave has a series once a message has taken it
    shovel = {"src-uri": f"amqp:///{vhost}", "src-queue": "in", "dest-uri": f"amqp:///{vhost}", "dest-queue": "out"}
    broker.http.put("parameters", "shovel", vhost, "mover", value=shovel)
    eventually(lambda: broker.http.get("shovels", vhost)[0]["state"], "running")
    paths = "", "/per-object", "/doctor"
    served = set(re.findall(r"^# TYPE (coney_\w+)", "".join(fetch(broker, path) for path in paths), re.MULTILINE))
    served |= {"coney_auth_backend_answers_total", "coney_auth_backend_cache_hits_total"}  # see logins/
    assert set(re.findall(r"`(coney_\w+)`", (ROOT / "docs/operations.md").read_text())) == served


def test_the_figures_are_exact_and_counters_outlast_their_objects(start_broker):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue(name="jobs")
    client.queue(name="jobs")
    client.channel.queue_delete(client.queue())
    client.publish(queue, "a" * 100, "b" * 101, "c" * 20_000, delivery_mode=2)
    client.publish("nowhere", "")
    client.get(queue).ack()
    client.get(queue)
    amqp = '{protocol="amqp091"}'
    counters = {
        "rabbitmq_queues_declared_total": 3, "rabbitmq_queues_created_total": 2, "rabbitmq_queues_deleted_total": 1,
        "rabbitmq_channel_messages_published_total": 4, "rabbitmq_channel_get_ack_total": 2,
        f"rabbitmq_global_messages_routed_total{amqp}": 3, f"rabbitmq_global_messages_confirmed_total{amqp}": 4,
        f"rabbitmq_global_messages_unroutable_dropped_total{amqp}": 1,
        f"rabbitmq_global_messages_acknowledged_total{amqp}": 1,
        f"rabbitmq_message_size_bytes_sum{amqp}": 20_201, f"rabbitmq_message_size_bytes_count{amqp}": 4,
        'rabbitmq_message_size_bytes_bucket{protocol="amqp091",le="100"}': 2,
        'rabbitmq_message_size_bytes_bucket{protocol="amqp091",le="10000"}': 3,
    }
    gauges = {"rabbitmq_queues": 1, "rabbitmq_connections": 1, "rabbitmq_channel_messages_unacked": 1,
              "rabbitmq_queue_messages_ready_bytes": 20_000, "rabbitmq_queue_messages_unacked_bytes": 101}
    series = scrape(broker)
    assert {name: series[name] for name in counters | gauges} == counters | gauges
    assert series["coney_sync_duration_seconds_count"] >= 3
    eventually(lambda: 0 < scrape(broker)["coney_queue_oldest_message_age_seconds"] < TIMEOUT)

    client.close()
    eventually(lambda: scrape(broker)["rabbitmq_connections"], 0)
    assert scrape(broker).items() >= counters.items()
    assert "rabbitmq_queues_created_total 0" in fetch(broker.restart())


def test_a_scrape_of_many_slices_lists_every_object_once(start_broker):
    broker = start_broker({"prometheus.return_per_object_metrics": True})
    broker.http.post("definitions", queues=[{"vhost": "/", "name": f"q{n}", "durable": True} for n in range(2500)])
    for client in [broker.connect() for _ in range(3)]:
        client.connection.channel()
    names = [series.split("{")[0] for series in scrape(broker)]
    assert (names.count("rabbitmq_queue_messages"), names.count("rabbitmq_channel_consumers")) == (2500, 6)


def test_in_a_cluster_each_queue_is_reported_by_one_node(cluster, connect, kind):
    client = connect(cluster[1])
    queue = client.queue(kind)
    client.publish(queue, "m")
    series = f'rabbitmq_queue_messages_ready{{vhost="/",queue="{queue}"}}'
    eventually(lambda: [scrape(node, "/per-object").get(series) for node in cluster], [None, 1, None])
    client.channel.queue_delete(queue)


def test_the_metrics_port_serves_nothing_else(broker):
    for path in ["/api/overview", "/"]:
        url = f"http://{broker.host}:{broker.metrics_port}{path}"
        assert requests.get(url, auth=("guest", "guest"), timeout=TIMEOUT).status_code == 404
