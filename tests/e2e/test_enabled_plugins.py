"""The built-in plugins: a list enables them, and enabling one opens its port."""
import pytest
import requests

from harness import PROTOCOLS, is_listening, run_program


def states(broker):
    return {row["name"]: row["enabled"] for row in broker.http.get("plugins")}


def change(broker, node="", **body):
    return requests.put(f"{broker.http_url}/api/plugins{node and '?node=' + node}", json=body, auth=broker.http.auth)


def test_disabling_a_plugin_closes_its_port_until_it_is_enabled_again(start_broker):
    broker = start_broker()
    optional = {f"rabbitmq_{name}" for name in (*PROTOCOLS, "stream_management")}
    assert {state for name, state in states(broker).items() if name not in optional} == {"enabled", "implicit"}
    assert {state for name, state in states(broker).items() if name in optional} == {"not_enabled"}
    with requests.Session() as scraper:
        assert scraper.get(broker.metrics_url).ok
        assert change(broker, disable=["rabbitmq_prometheus"]).json()["stopped"] == ["rabbitmq_prometheus"]
        with pytest.raises(requests.ConnectionError):
            scraper.get(broker.metrics_url)
    assert "http/prometheus" not in [row["protocol"] for row in broker.http.get("overview")["listeners"]]
    assert "rabbitmq_prometheus" not in broker.http.get("status")["active_plugins"]
    assert not is_listening(broker.restart().metrics_port)
    assert change(broker, enable=["rabbitmq_prometheus"]).json()["started"] == ["rabbitmq_prometheus"]
    assert requests.get(broker.metrics_url).ok


def test_the_management_plugin_answers_the_request_that_disables_it(start_broker):
    broker = start_broker()
    assert change(broker, disable=["rabbitmq_management"]).json()["stopped"] == ["rabbitmq_management"]
    assert not is_listening(broker.http_port)
    broker.ctl("status")


def test_the_file_decides_and_a_change_is_written_to_it(new_broker):
    broker = new_broker()
    (file := broker.directory / "enabled_plugins").write_text(
        "\ufeff[rabbitmq_management, 'rabbitmq_peer_discovery_aws'\r\n % ,rabbitmq_prometheus\r\n].\r\n")
    listed = states(broker.start())
    assert [listed[f"rabbitmq_{name}"] for name in ("management", "web_dispatch", "prometheus")] == [
        "enabled", "implicit", "not_enabled"]
    assert not is_listening(broker.metrics_port) and "rabbitmq_peer_discovery_aws is ignored" in broker.log()
    assert change(broker, set=["rabbitmq_prometheus", "rabbitmq_management"]).ok
    assert file.read_text() == "[rabbitmq_management,rabbitmq_prometheus].\n"


def test_a_change_that_fails_changes_nothing(new_broker, start_broker):
    broker = new_broker({"prometheus.tcp.port": start_broker().metrics_port})
    (file := broker.directory / "enabled_plugins").write_text("[rabbitmq_management].")
    before = states(broker.start())
    for body, reason in [({"enable": ["rabbitmq_peer_discovery_k8s", "my_plugin"]}, "no plugin my_plugin"),
                         ({"set": ["rabbitmq_peer_discovery_etcd"]}, "no plugin rabbitmq_peer_discovery_etcd"),
                         ({"enable": ["rabbitmq_prometheus"]}, "in use"), ({"enable": [1]}, "list"), ({}, "'set'")]:
        answer = change(broker, **body)
        assert (answer.status_code, reason in answer.json()["reason"]) == (400, True), answer.text
    assert (states(broker), file.read_text()) == (before, "[rabbitmq_management].")


def test_each_node_has_its_own_plugins(start_cluster):
    a, b, _ = start_cluster()
    assert change(a, b.name, disable=["rabbitmq_prometheus"]).ok
    assert (is_listening(a.metrics_port), is_listening(b.metrics_port)) == (True, False)


@pytest.mark.parametrize("text, complaint", [("[rabbitmq_management,my_plugin,other].", "no plugin my_plugin, other"),
                                             ("rabbitmq_management", "expected a list")])
def test_a_list_that_cannot_be_obeyed_stops_the_start(tmp_path, text, complaint):
    (tmp_path / "rabbitmq.conf").touch()
    (tmp_path / "enabled_plugins").write_text(text)
    done = run_program("coney", "--check", "--config", tmp_path / "rabbitmq.conf")
    assert (done.returncode, complaint in done.stderr) == (78, True)
