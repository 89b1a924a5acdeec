"""The files of packaging/monitoring work in a real Prometheus, and the doctor can be scripted and muted."""
import json
import re
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest
import requests

from harness import ROOT, Ports
from support import TIMEOUT, eventually
from test_metrics import PROMTOOL, fetch, scrape

MONITORING = ROOT / "packaging/monitoring"
PROMETHEUS = ROOT / "build/prometheus/usr/bin/prometheus"


class Prometheus:
    """The shipped configuration with its waits shortened: alerts fire at once, and 300 s is 1 s."""

    def __init__(self, directory, nodes):
        self.ports = Ports()
        address = f"127.0.0.1:{self.ports.take()}"
        self.url = f"http://{address}/api/v1"
        targets = json.dumps([f"{node.host}:{node.metrics_port}" for node in nodes])
        configuration = re.sub(r'\["host1.*\]', targets, (MONITORING / "prometheus.yml").read_text())
        (directory / "prometheus.yml").write_text(re.sub(r"_interval: \w+", "_interval: 500ms", configuration))
        rules = re.sub(r" +for: \w+\n", "", (MONITORING / "alerts.yml").read_text())
        (directory / "alerts.yml").write_text(rules.replace("> 300", "> 1"))
        self.process = subprocess.Popen([PROMETHEUS, "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                                         f"--web.listen-address={address}", "--log.level=warn"], cwd=directory)

    def ask(self, route, **parameters):
        """None until it has started."""
        with suppress(requests.ConnectionError):
            answer = requests.get(f"{self.url}/{route}", parameters, timeout=TIMEOUT)
            assert answer.status_code in (200, 503), answer.text
            return answer.json()["data"] if answer.ok else None

    def firing(self, name, label="cluster"):
        alerts = (self.ask("alerts") or {"alerts": []})["alerts"]
        return sorted(alert["labels"].get(label) for alert in alerts if alert["labels"]["alertname"] == name)

    def query(self, expression):
        expression = expression.replace("$cluster", "main").replace("$__rate_interval", "1m")
        return (self.ask("query", query=expression) or {"result": []})["result"]

    def close(self):
        self.process.kill()
        self.process.wait()
        self.ports.close()


@pytest.fixture
def start_prometheus(tmp_path):
    with ExitStack() as stack:
        yield lambda nodes: stack.enter_context(closing(Prometheus(tmp_path, nodes)))


def test_promtool_checks_every_rule():
    for arguments in ["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]:
        done = subprocess.run([PROMTOOL, *arguments], cwd=MONITORING, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    expected_to_fire = re.findall(r"alertname: (\w+)\n +exp_alerts", (MONITORING / "alerts.test.yml").read_text())
    assert set(expected_to_fire) == set(re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text()))


def test_on_one_node_alerts_name_their_queues_and_every_panel_has_data(start_broker, start_prometheus):
    broker = start_broker()
    prometheus = start_prometheus([broker])
    broker.ctl("set_policy", "parking", "^parked", '{"mute-findings": "no_consumer"}', "--apply-to", "queues")
    client = broker.connect()
    for name in "parked", "work":
        client.publish(client.queue(name=name), "m", delivery_mode=2)
    eventually(lambda: prometheus.firing("ConeyMessagesWaiting", "queue"), ["work"])
    eventually(lambda: prometheus.firing("ConeyFindingWarning", "queue"), ["work"])

    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) > 20
    eventually(lambda: [query for query in queries if not prometheus.query(query)], [])
    read_by_rules = set(re.findall(r"\b(?:coney|rabbitmq)_\w+", (MONITORING / "alerts.yml").read_text()))
    eventually(lambda: [name for name in read_by_rules if not prometheus.query(name)], [])

    eventually(lambda: prometheus.firing("ConeyOutOfService"), [])
    broker.stop()
    eventually(lambda: prometheus.firing("ConeyOutOfService"), ["main"])


def test_on_three_nodes_a_lost_queue_a_full_drain_and_a_full_stop_raise_alerts(start_cluster, start_prometheus):
    a, b, c = cluster = start_cluster()
    prometheus = start_prometheus(cluster)
    client = c.connect()
    client.queue(name="on-c")
    client.queue("quorum", name="replicated")
    eventually(lambda: len(prometheus.query("coney_node_in_service == 1")), 3)
    c.stop()
    eventually(lambda: prometheus.firing("ConeyQueueUnavailable", "queue"), ["on-c"])
    eventually(lambda: prometheus.firing("ConeyNodeDown", "instance"), [f"{c.host}:{c.metrics_port}"])
    eventually(lambda: prometheus.firing("ConeyOutOfService"), [])
    assert scrape(a)["coney_queue_unavailable"] >= 1

    c.start()
    for node in cluster:
        node.ctl("drain")
    eventually(lambda: len(prometheus.firing("ConeyNodeInMaintenance")), 3)
    eventually(lambda: prometheus.firing("ConeyOutOfService"), ["main"])
    b.ctl("revive")
    eventually(lambda: prometheus.firing("ConeyOutOfService"), [])
    for node in cluster:
        node.stop()
    eventually(lambda: len(prometheus.firing("ConeyNodeDown")), 3)
    eventually(lambda: prometheus.firing("ConeyOutOfService"), ["main"])


@pytest.mark.parametrize("size", [1, 3])
def test_the_doctors_exit_status_and_metrics_follow_its_findings_and_a_policy_mutes_them(
        start_broker, start_cluster, size):
    nodes = start_cluster().nodes if size == 3 else [start_broker()]
    node, client = nodes[0], nodes[-1].connect()
    node.ctl("change_password", "guest", "another")

    def statuses():
        return [node.try_ctl("doctor", "--fail-on", level).returncode for level in ("critical", "warning", "info")]

    name = 'lot "7"'
    client.queue(name=name)
    eventually(statuses, [0, 0, 0])
    client.publish(name, "m")
    eventually(statuses, [0, 69, 69])
    assert node.try_ctl("doctor").returncode == 0
    as_json = node.try_ctl("doctor", "--fail-on", "warning", "--formatter", "json")
    assert (as_json.returncode, json.loads(as_json.stdout)["findings"][0]["queue"]) == (69, name)
    series = scrape(node, "/doctor")
    assert series['coney_doctor_findings{kind="no_consumer",severity="warning"}'] == 1
    assert series['coney_doctor_finding{kind="no_consumer",severity="warning",vhost="/",queue="lot \\"7\\""}'] == 1
    assert subprocess.run([PROMTOOL, "check", "metrics"], input=fetch(node, "/doctor"), text=True).returncode == 0

    node.ctl("set_policy", "lot", "^lot", '{"mute-findings": "queue_growing, no_consumer"}')
    assert statuses() == [0, 0, 0]
    assert scrape(node, "/doctor")['coney_doctor_findings{kind="no_consumer",severity="warning"}'] == 0
    node.ctl("pause_queue", name)
    assert statuses() == [0, 0, 69]
    node.ctl("set_policy", "lot", "^lot", '{"mute-findings": "no_consumers"}')
    assert "'no_consumers'" in node.ctl("doctor")
    assert node.try_ctl("doctor", "--fail-on", "grave").returncode == 64


def test_the_doctors_metrics_tell_no_stranger_of_a_default_password(broker):
    assert scrape(broker, "/doctor")['coney_doctor_findings{kind="default_password",severity="warning"}'] == 0
