"""The audit trail: who changed definitions or acted on messages, and what the broker deleted by itself."""
import json
import time
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

import amqp10_client
from dates import HOUR, set_date
from mqtt_client import Device
from stomp_client import Session
from support import Api, eventually, unique


def trail(node, **filters):
    return node.http.call("GET", "audit", params=filters)


def actions(node, **filters):
    """Oldest first."""
    return [record["action"] for record in reversed(trail(node, **filters))]


def pick(record, *members):
    return [record[member] for member in members]


@pytest.fixture
def broker(nodes):
    return nodes[0]


@pytest.fixture
def alice(http, vhost):
    """The login of an administrator whom no other test knows."""
    name, password = unique("alice"), unique("password")
    http.put("users", name, password=password, tags="administrator")
    http.put("permissions", vhost, name, configure=".*", write=".*", read=".*")
    yield name, password
    http.request("DELETE", "users", name)


def test_every_node_tells_who_deleted_a_queue_when_and_from_where(alice, connect, nodes, vhost):
    connect(vhost=vhost).queue(name="orders")
    client = connect(nodes[1], vhost, alice)
    client.channel.queue_delete("orders")
    client.channel.queue_delete("orders")
    deleted, created = trail(nodes[2], vhost=vhost, name="orders")
    address = "%s:%d" % client.connection._impl._transport._sock.getsockname()
    assert pick(deleted, "action", "user", "protocol", "address", "node") == [
        "queue.deleted", alice[0], "AMQP 0-9-1", address, nodes[1].name]
    assert abs(deleted["time"] / 1000 - time.time()) < 600
    assert pick(created, "action", "user") == ["queue.created", "guest"]
    assert trail(nodes[0], vhost=vhost) == trail(nodes[1], vhost=vhost) == trail(nodes[2], vhost=vhost)


def test_each_change_to_definitions_has_one_record_and_none_holds_a_secret(alice, broker, vhost):
    api, user, secret = Api(broker.http_url, alice), unique("user"), unique("secret")
    for _ in range(2):
        api.put("exchanges", vhost, "x", type="topic", durable=True)
        api.put("queues", vhost, "q", durable=True)
        api.post("bindings", vhost, "e", "x", "q", "q", routing_key="k")
        api.put("policies", vhost, "cap", pattern="^q", definition={"max-length": 5})
        api.put("vhost-limits", vhost, "max-queues", value=9)
        api.put("global-parameters", user, value={"uri": f"amqp://u:{secret}@host"})
    api.put("users", user, password=secret, tags="")
    api.put("users", user, password=secret + "2", tags="monitoring")
    password_hash = api.get("users", user)["password_hash"]
    api.put("permissions", vhost, user, configure="", write="", read="^q")
    assert not api.request("PUT", "policies", vhost, "bad", json={"pattern": "(", "definition": {}}).ok
    for path in [("bindings", vhost, "e", "x", "q", "q", "k"), ("policies", vhost, "cap"), ("exchanges", vhost, "x"),
                 ("global-parameters", user), ("permissions", vhost, user), ("users", user), ("vhosts", vhost)]:
        api.call("DELETE", *path)
    assert actions(broker, user=alice[0]) == [
        "exchange.created", "queue.created", "binding.created", "policy.set", "vhost.limits.set", "parameter.set",
        "user.created", "user.password.changed", "user.tags.set", "permission.created", "binding.deleted",
        "policy.cleared", "exchange.deleted", "parameter.cleared", "permission.deleted", "user.deleted",
        "queue.deleted", "vhost.deleted"]
    assert trail(broker, vhost=vhost, name="q")[0]["reason"] == "its virtual host was deleted"
    stored = b"".join(file.read_bytes() for file in (broker.data_dir / "audit").iterdir()).decode(errors="replace")
    assert user in stored and not any(text in stored for text in [secret, password_hash, alice[1]])


def test_an_operators_actions_on_messages_and_connections_are_recorded(alice, broker, connect, nodes, vhost):
    api, client = Api(nodes[1].http_url, alice), connect(vhost=vhost)
    client.publish(client.queue(name="q"), "a", "b", "c")
    client.queue(name="other")
    api.post("queues", vhost, "q", "get", count=1, ackmode="ack_requeue_false", encoding="auto")
    api.call("DELETE", "queues", vhost, "q", "contents")
    api.post("queues", vhost, "q", "move", destination="other")
    api.post("definitions", vhost, queues=[{"name": "imported", "durable": True}])
    api.get("definitions", vhost)
    api.get("queues", vhost)
    api.call("DELETE", "vhosts", vhost, "connections")
    assert actions(broker, user=alice[0]) == [
        "messages.got", "queue.purged", "messages.moved", "queue.created", "definitions.imported",
        "definitions.exported", "connection.closed"]
    purge, = trail(broker, user=alice[0], action="queue.purged")
    assert pick(purge, "vhost", "name", "protocol", "details") == [vhost, "q", "HTTP", {"messages": 2}]
    connect(vhost=vhost).channel.queue_purge("q")
    assert pick(trail(broker, vhost=vhost, name="q")[0], "action", "protocol") == ["queue.purged", "AMQP 0-9-1"]


def test_a_deletion_by_the_broker_has_its_reason(broker, connect, nodes, vhost):
    client = connect(nodes[1], vhost)
    client.queue(name="idle", arguments={"x-expires": 100})
    client.channel.exchange_declare("fan", "fanout", auto_delete=True)
    client.channel.queue_bind(client.queue(name="brief", auto_delete=True), "fan")
    client.consume("brief").cancel()
    client.queue(name="own", durable=False, exclusive=True)
    client.close()
    for name, reason in [("idle", "x-expires"), ("brief", "last consumer left"), ("fan", "last binding"),
                         ("own", "its connection closed")]:
        eventually(lambda: len(trail(broker, vhost=vhost, name=name)) > 1 and
                   reason in trail(broker, vhost=vhost, name=name)[0]["reason"])
    assert pick(trail(broker, vhost=vhost, name="idle")[0], "action", "user") == ["queue.deleted", "rmq-internal"]


def test_filters_and_coneyctl(alice, broker, vhost):
    broker.ctl("set_policy", "-p", vhost, "cap", "^q", '{"max-length":1}')
    record, = trail(broker, vhost=vhost, name="cap")
    assert pick(record, "user", "protocol") == ["rmq-cli", "coneyctl"]
    moment = datetime.fromtimestamp(record["time"] // 1000, timezone(timedelta(hours=2)))
    for since, found in [(record["time"], [record]), (record["time"] + 1, []), (record["time"] // 1000, [record]),
                         (moment.isoformat(), [record]), ((moment + timedelta(seconds=1)).isoformat(), []),
                         ("2020-01-01", [record])]:
        assert trail(broker, vhost=vhost, name="cap", since=since) == found
    assert trail(broker, vhost=vhost, limit=1) == [record]
    assert trail(broker, vhost=vhost, name="cap", until=record["time"] - 1) == []
    for bad in [{"since": "last night"}, {"limit": 0}, {"limit": 10001}, {"until": "2026-05-04T"}]:
        assert broker.http.request("GET", "audit", params=bad).status_code == 400
    assert any("policy.set" in line and vhost in line for line in broker.ctl("audit", "--name", "cap").splitlines())
    printed = json.loads(broker.ctl("audit", "-p", vhost, "--user", "rmq-cli", "--formatter", "json"))
    assert [pick(row, "time", "action", "name") for row in printed] == [[record["time"], "policy.set", "cap"]]
    broker.http.put("users", alice[0], password=alice[1], tags="monitoring,policymaker")
    assert Api(broker.http_url, alice).request("GET", "audit").status_code in (401, 403)


def test_the_other_protocols_name_their_users(new_broker):
    node = new_broker().serve("mqtt", "stomp").start()
    device = Device(node, "sensor", keeps=60)
    device.listen("t")
    device.leave()
    stomp = Session(node)
    stomp.send("/queue/by-stomp", "m")
    stomp.connection.disconnect()
    with closing(amqp10_client.Peer(node)) as peer:
        amqp10_client.Management(peer)("PUT", "/queues/by-amqp10", {"durable": True})
    created = {record["name"]: record for record in trail(node, action="queue.created", user="guest")}
    for name, protocol in [("mqtt-subscription-sensorqos1", "MQTT"), ("by-stomp", "STOMP"), ("by-amqp10", "AMQP 1")]:
        assert created[name]["protocol"].startswith(protocol) and created[name]["address"].startswith("127.0.0.1:")
    assert trail(node, action="binding.created")[0]["user"] == "guest"


def test_the_trail_survives_restarts_and_damage_and_a_restart_repeats_nothing(start_broker):
    node = start_broker()
    assert trail(node) == []
    client = node.connect()
    client.queue(name="first"), client.queue(name="transient", durable=False), client.queue(name="last")
    before = trail(node)
    node.restart(kill=True)
    assert trail(node)[1:] == before
    assert pick(trail(node)[0], "name", "reason") == ["transient", "it was transient, and its node restarted"]
    node.stop()
    file = node.data_dir / "audit/definitions"
    file.write_bytes(file.read_bytes().replace(b"first", b"wrong") + b"\xff\xa1\x01")
    node.start().connect().queue(name="later")
    node.restart()
    assert [record["name"] for record in trail(node, action="queue.created")] == ["later", "last", "transient"]


def test_records_outlive_their_node_and_reach_one_that_was_down(start_cluster):
    a, b, c = start_cluster()
    c.stop()
    client = a.connect()
    client.channel.queue_delete(client.queue(name="orders"))
    eventually(lambda: b"queue.deleted" in b"".join(file.read_bytes() for file in b.data_dir.glob("audit/*")))
    c.start()
    a.kill()
    eventually(lambda: actions(c, name="orders"), ["queue.created", "queue.deleted"])
    assert a.name in c.http.request("GET", "audit").headers["X-Silent-Nodes"]


def test_churning_temporary_queues_cannot_push_out_the_rest(start_broker):
    node = start_broker({"audit.max_size": 64 * 1024})
    client = node.connect()
    client.channel.queue_delete(client.queue(name="orders"))
    client.channel.queue_delete(client.queue(name="scratch", durable=False))
    for number in range(200):
        client.channel.queue_delete(client.queue(name=f"reply-{number}", durable=False, exclusive=True))
        if number % 4 == 0:
            client.channel.queue_delete(client.queue(name=f"result-{number}", auto_delete=True))
            trail(node, limit=1)
    for name in ["orders", "scratch", "reply-199"]:
        assert actions(node, name=name) == ["queue.created", "queue.deleted"]
    assert actions(node, name="reply-0") == actions(node, name="result-0") == []
    assert sum(file.stat().st_size for file in (node.data_dir / "audit").iterdir()) <= 64 * 1024


def test_records_older_than_the_age_limit_are_gone(new_broker):
    node = new_broker({"audit.max_age_days": 2})
    for days, name in [(0, "old"), (1, "young"), (2.5, "new")]:
        set_date(node, int(days * 24 * HOUR))
        node.start().connect().queue(name=name)
        names = [record["name"] for record in trail(node)]
        node.stop()
    assert names == ["new", "young"]


def test_temporary_queues_cause_no_sync_of_the_trail_and_lasting_ones_do(start_broker, tmp_path):
    calls = tmp_path / "calls"
    node = start_broker(wrapper=["strace", "-D", "-f", "-y", "--seccomp-bpf", "-e", "trace=fdatasync", "-o", calls],
                        env={"ASAN_OPTIONS": "detect_leaks=0"})
    client = node.connect()
    client.channel.queue_delete(client.queue(durable=False, exclusive=True))
    eventually((node.data_dir / "audit/temporary").exists)
    client.queue()
    eventually(lambda: "audit/definitions" in calls.read_text())
    assert "audit/temporary" not in calls.read_text()


def test_a_shovel_is_recorded_without_its_password(start_broker):
    node, secret = start_broker(), unique("secret")
    node.http.put("users", "mover", password=secret, tags="")
    node.http.put("permissions", "/", "mover", configure=".*", write=".*", read=".*")
    uri = f"amqp://mover:{secret}@{node.host}:{node.port}"
    node.http.put("parameters", "shovel", "/", "s",
                  value={"src-uri": uri, "src-queue": "from", "dest-uri": uri, "dest-queue": "to"})
    node.http.call("DELETE", "parameters", "shovel", "/", "s")
    assert [pick(record, "action", "user", "details") for record in trail(node, name="s")] == [
        [action, "guest", {"component": "shovel"}] for action in ["parameter.cleared", "parameter.set"]]
    assert secret not in json.dumps(trail(node))
