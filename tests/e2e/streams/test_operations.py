"""The stream protocol as an operator sees it: ports and settings, commands, routes and metrics."""
import json
import re

import pytest
import requests

from harness import run_program
from streams.client import FIRST, NEXT, Code, Key, blob, entry, in_group
from support import QUIET, TIMEOUT, eventually


@pytest.fixture
def broker(cluster):
    return cluster[0]


def table(node, *command):
    return [list(row.values()) for row in json.loads(node.ctl(*command, "--formatter", "json"))]


def metric(node, path, series):
    text = requests.get(node.metrics_url + path, timeout=TIMEOUT).text
    return [float(value) for value in re.findall(f"^{re.escape(series)} (.*)$", text, re.MULTILINE)]


def test_tls_clients_are_sent_to_tls_addresses_and_may_log_in_by_certificate(new_broker, authority, dial_node):
    broker = new_broker(authority.settings(authority.issue("server")) | {
        "ssl_options.verify": "verify_peer", "ssl_cert_login_from": "common_name",
        "auth_mechanisms.1": "PLAIN", "auth_mechanisms.2": "EXTERNAL",
        "stream.advertised_host": "plain.example", "stream.advertised_port": 1234,
        "stream.advertised_tls_host": "tls.example", "stream.frame_max": 65536, "stream.heartbeat": 7,
    }).serve("stream").serve("stream", tls=True).start()
    plain = dial_node(broker)
    secure = dial_node(broker, authority.client_context(authority.issue("guest")), mechanism="EXTERNAL")
    assert (plain.frame_max, plain.heartbeat, plain.mechanisms) == (65536, 7, ["PLAIN"])
    secure.create("s")
    for client, host, port in (plain, "plain.example", 1234), (secure, "tls.example", broker.port_of("stream", True)):
        assert client.advertised == {"advertised_host": host, "advertised_port": str(port)}
        assert client.metadata("s")["s"] == (Code.OK, (host, port), [])
    secure.publisher("s").send("x" * 60000)
    assert secure.subscribe("s").take(1) == ["x" * 60000]


def test_size_limits_are_settings_and_an_alarm_holds_publishes_back(new_broker, dial_node):
    broker = new_broker({"max_message_size": 1000, "stream.frame_max": 0}).serve("stream").start()
    client = dial_node(broker)
    client.create("s")
    publisher = client.publisher("s")
    publisher.start([(1, blob(bytes(1001)))])
    assert publisher.errors() == [(1, Code.PRECONDITION_FAILED)]
    broker.ctl("set_vm_memory_high_watermark", "absolute", "1")
    eventually(lambda: broker.http.get("nodes")[0]["mem_alarm"])
    publisher.start([(2, blob(bytes(1000)))])
    assert not client.arrives(Key.CONFIRM, publisher.number, QUIET)
    broker.ctl("set_vm_memory_high_watermark", "0.6")
    assert publisher.confirms(1) == [2]


def test_commands_and_metrics_show_the_clients_of_every_node(cluster, vhost, dial_node):
    a, b, c = cluster
    within = "--vhost", vhost
    client = dial_node(b, vhost=vhost)
    client.create("s")
    client.publisher("s", "orders", number=3).send(*"abcde")
    active = client.subscribe("s", NEXT, credit=2, properties=in_group("billing"), number=4)
    assert active.answer_update(FIRST)
    assert [active.chunk().first_offset for _ in range(2)] == [0, 1]
    dial_node(c, vhost=vhost).subscribe("s", NEXT, properties=in_group("billing"), number=5)
    client.store_offset("billing", "s", 1)
    assert client.stored_offset("billing", "s") == 1

    assert table(a, "list_stream_publishers", *within) == [[3, "s", "orders", 5, 5, 0]]
    columns = "subscription_id", "node", "messages_consumed", "offset", "offset_lag", "credits", "activity_status"
    assert sorted(table(a, "list_stream_consumers", *within, *columns)) == [
        [4, b.name, 2, 1, 3, 0, "single_active"], [5, c.name, 0, 0, 0, 10, "waiting"]]
    connections = table(a, "list_stream_connections", "vhost", "node", "subscriptions")
    assert sorted(row for row in connections if row[0] == vhost) == [[vhost, b.name, 1], [vhost, c.name, 1]]
    eventually(lambda: table(a, "list_stream_consumer_groups", *within), [["s", "billing", -1, 2]])
    group = *within, "--stream", "s", "--reference", "billing"
    assert table(a, "list_stream_group_consumers", *group, "subscription_id", "state") == [
        [4, "active (connected)"], [5, "waiting (connected)"]]
    assert table(a, "list_stream_tracking", "s", *within) == [["offset", "billing", 1], ["writer", "orders", 5]]
    assert table(a, "list_stream_tracking", "s", "--offset", *within, "name", "offset_lag") == [["billing", 3]]

    labels = f'{{vhost="{vhost}",queue="s"'
    assert metric(b, "/per-object", f"rabbitmq_stream_consumer_max_offset_lag{labels}}}") == [3]
    assert metric(b, "/detailed?family=stream_consumer_metrics",
                  f"rabbitmq_detailed_stream_consumer_max_offset_lag{labels}}}") == [3]
    assert metric(b, "/per-object", f'coney_stream_stored_offset_lag{labels},reference="billing"}}') == [3]
    errors = 'rabbitmq_global_stream_error_publisher_does_not_exist_total{protocol="stream"}'
    [before] = metric(b, "", errors)
    client.request(Key.DELETE_PUBLISHER, b"\x09")
    assert metric(b, "", errors) == [before + 1]

    a.ctl("reset_offset", *group)
    assert client.stored_offset("billing", "s") == 0
    assert "no stored offset named 'other'" in a.try_ctl("reset_offset", *group[:-1], "other").stderr


def test_commands_add_and_delete_a_super_stream(broker, vhost, http, ctl, dial_node):
    client = dial_node(broker, vhost=vhost)
    ctl("add_super_stream", "numbered", "-p", vhost, "--max-length-bytes", "2mb", "--max-age", "P1DT10M30S")
    ctl("add_super_stream", "keyed", "-p", vhost, "--binding-keys", "eu, us")
    assert client.partitions("numbered") == ["numbered-0", "numbered-1", "numbered-2"]
    assert client.route("us", "keyed") == ["keyed-us"]
    assert http.get("queues", vhost, "numbered-2")["arguments"] == {
        "x-queue-type": "stream", "x-max-length-bytes": 2_000_000, "x-max-age": "87030s",
        "x-queue-leader-locator": "balanced"}
    for bad in {}, {"partitions": 0}, {"partitions": 1001}, {"partitions": 1, "binding-keys": "a"}, {"partitions": -1}:
        assert http.request("PUT", "stream", "super-streams", vhost, "bad", json=bad).status_code == 400
    assert "already" in broker.try_ctl("add_super_stream", "keyed", "-p", vhost).stderr
    ctl("delete_super_stream", "numbered", "-p", vhost)
    assert [queue["name"] for queue in http.get("queues", vhost)] == ["keyed-eu", "keyed-us"]


def test_an_operator_can_end_the_wait_for_a_consumer_that_does_not_step_down(broker, vhost, http, ctl, dial_node):
    http.put("stream", "super-streams", vhost, "super", partitions=2)
    old = dial_node(broker, vhost=vhost).subscribe("super-1", properties=in_group("g", "super"))
    assert old.answer_update()
    new = dial_node(broker, vhost=vhost).subscribe("super-1", properties=in_group("g", "super"))
    old.client.receive(Key.CONSUMER_UPDATE, old.number)
    ctl("activate_stream_consumer", "-p", vhost, "--stream", "super-1", "--reference", "g")
    assert new.answer_update(FIRST)
    old.client.publisher("super-1").send_entries([(1, entry("m"))])
    assert new.take(1) == ["m"] and old.is_idle()


def test_users_see_only_their_own_clients_and_readable_streams(broker, vhost, http, dial_node, request):
    client = dial_node(broker, vhost=vhost)
    client.create("s")
    client.publisher("s")
    http.put("users", vhost, password="secret", tags="management")
    request.addfinalizer(lambda: http.request("DELETE", "users", vhost))
    http.put("permissions", vhost, vhost, configure="", write="", read="")
    login = {"auth": (vhost, "secret")}
    for kind in "connections", "publishers":
        assert len(http.get("stream", kind, vhost)) == 1
        assert http.call("GET", "stream", kind, vhost, **login) == []
    assert http.request("GET", "stream", vhost, "s", "tracking", **login).status_code == 401
    answer = http.request("PUT", "stream", "super-streams", vhost, "x", json={"partitions": 1}, **login)
    assert answer.status_code == 401


def test_the_load_generator_speaks_it(broker):
    done = run_program("coney-bench", "--uri", broker.url, "--protocol", "stream", "--port", broker.port_of("stream"),
                       *"--queue-type stream --queues 3 --size 100 --confirms 1000 --messages 20000 --json".split())
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["delivered"] == 20000
