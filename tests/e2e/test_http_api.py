"""What the routes of the HTTP API do, on one node and through another node of a cluster."""
import datetime
import decimal

import pika
import pytest
from pika.exceptions import ConnectionClosedByBroker

from support import eventually, unique


@pytest.fixture
def amqp(vhost, connect):
    return connect(vhost=vhost)


def pick(document, *keys):
    return [document.get(key) for key in keys]


def query(http, *path, **parameters):
    return http.call("GET", *path, params=parameters)


def life_cycle(http, path, **document):
    """The statuses of getting, making, remaking, getting, deleting and deleting again."""
    return [http.request(method, *path, json=document).status_code
            for method in ["GET", "PUT", "PUT", "GET", "DELETE", "DELETE"]]


@pytest.mark.parametrize("path, document", [
    ("users/new", {"password": "p", "tags": "a, b"}),
    ("vhosts/new", {"description": "d"}),
    ("queues/VHOST/a b+c", {"durable": True}),
    ("exchanges/VHOST/new", {"type": "topic"}),
    ("policies/VHOST/new", {"pattern": "", "definition": {"max-length": 1}}),
    ("operator-policies/VHOST/new", {"pattern": "", "definition": {"max-length": 1}}),
    ("topic-permissions/VHOST/guest", {"exchange": "amq.topic", "write": "", "read": ""}),
    ("global-parameters/new", {"value": [1, {"a": None}]}),
])
def test_things_are_made_updated_and_deleted_with_rabbitmqs_statuses(http, vhost, path, document):
    assert life_cycle(http, path.replace("VHOST", vhost).split("/"), **document) == [404, 201, 204, 200, 204, 404]


def test_a_put_changes_only_the_members_that_it_gives(connect, http, vhost):
    name = unique("user")
    http.put("users", name, password="secret", tags=["a"])
    http.put("permissions", vhost, name, configure="", write="", read="")
    http.put("user-limits", name, "max-channels", value=5)
    http.put("users", name, tags="b, c")
    assert pick(http.get("users", name), "tags", "limits") == [["b", "c"], {"max-channels": 5}]
    assert connect(vhost=vhost, login=(name, "secret")).channel.is_open
    assert http.request("PUT", "users", name, json={}, headers={"If-None-Match": "*"}).status_code == 412
    http.post("users", "bulk-delete", users=[name, name, "absent"])
    assert http.request("PUT", "users", name, json={}, headers={"If-Match": "*"}).status_code == 404

    http.put("vhosts", vhost, description="d", default_queue_type="quorum")
    http.put("vhosts", vhost, tracing=True)
    assert pick(http.get("vhosts", vhost), "description", "default_queue_type", "tracing") == ["d", "quorum", True]


def test_limits_are_also_parameters(http, vhost):
    http.put("vhost-limits", vhost, "max-queues", value=1.0)
    http.put("vhost-limits", vhost, "max-connections", value=2)
    http.call("DELETE", "vhost-limits", vhost, "max-connections")
    assert http.get("vhost-limits", vhost) == [{"vhost": vhost, "value": {"max-queues": 1}}]
    assert http.get("parameters", "vhost-limits", vhost, "limits")["value"] == {"max-queues": 1}
    for limit, value in [("max-rabbits", 1), ("max-queues", "many"), ("max-queues", None)]:
        assert http.request("PUT", "vhost-limits", vhost, limit, json={"value": value}).status_code == 400
    http.call("DELETE", "parameters", "vhost-limits", vhost, "limits")
    assert http.get("vhost-limits", vhost) == []


def test_a_protected_vhost_cannot_be_deleted(http, vhost):
    http.post("vhosts", vhost, "deletion", "protection")
    assert http.request("DELETE", "vhosts", vhost).status_code == 412
    http.call("DELETE", "vhosts", vhost, "deletion", "protection")
    assert http.request("DELETE", "vhosts", vhost).status_code == 204


def test_lists_are_filtered_sorted_paged_and_cut_to_columns(amqp, http, vhost):
    http.post("definitions", vhost, queues=[{"name": f"{kind}.{n:02}"} for kind in ["mail", "Job"] for n in range(50)])
    amqp.publish("mail.07", "a", "b")
    amqp.publish("Job.33", "a")

    def names(**parameters):
        return [row["name"] for row in query(http, "queues", vhost, page=1, page_size=3, **parameters)["items"]]

    assert names() == ["Job.00", "Job.01", "Job.02"]
    assert names(name="job.1") == ["Job.10", "Job.11", "Job.12"]
    assert names(name="l.4") == names(name=r"^M.*\.4", use_regex="true") == ["mail.40", "mail.41", "mail.42"]
    assert names(name="l..") == []
    assert names(sort="name", sort_reverse="true") == ["mail.49", "mail.48", "mail.47"]
    for member in ["messages", "message_stats.publish"]:
        assert names(sort=member, sort_reverse="true", columns="name")[:2] == ["mail.07", "Job.33"]
    assert query(http, "queues", vhost, page=8, page_size=7, name="mail", columns="name,messages_details.rate,no") == {
        "items": [{"name": "mail.49", "messages_details": {"rate": 0}}],
        "page": 8, "page_size": 7, "page_count": 8, "item_count": 1, "filtered_count": 50, "total_count": 100}
    assert http.request("GET", "queues", vhost, params={"page": 2}).json()["error"] == "page_out_of_range"


def test_a_binding_is_found_again_by_its_location_and_properties_key(http, vhost):
    http.put("queues", vhost, "a/b", durable=True)
    ends = "bindings", vhost, "e", "amq.topic", "q", "a/b"
    bindings = [("", {}), ("a b~#", {}), ("k", {"x": 1}), ("k", {"x": 2})]
    responses = [http.request("POST", *ends, json={"routing_key": key, "arguments": arguments})
                 for key, arguments in bindings]
    assert [response.headers["Location"] for response in responses[:2]] == ["a%2Fb/%7E", "a%2Fb/a%2Bb%257E%2523"]
    keys = [row["properties_key"] for row in http.get(*ends)]
    assert keys[:2] == ["~", "a+b%7E%23"]
    assert [tuple(pick(http.get(*ends, key), "routing_key", "arguments")) for key in keys] == bindings
    for key in keys:
        http.call("DELETE", *ends, key)
    assert [pick(row, "source", "routing_key") for row in http.get("queues", vhost, "a/b", "bindings")] == [["", "a/b"]]


def test_deleting_and_purging_say_how_many_messages_went(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    amqp.publish(queue, *"123")
    assert http.request("DELETE", "queues", vhost, queue, params={"if-empty": "true"}).status_code == 400
    assert http.request("DELETE", "queues", vhost, queue, "contents").headers["X-Message-Count"] == "3"
    amqp.publish(queue, "4")
    assert http.request("DELETE", "queues", vhost, queue).headers["X-Message-Count"] == "1"


def test_every_property_survives_a_publish_and_a_get(amqp, http, vhost):
    queue = amqp.queue()
    properties = {"content_type": "a", "content_encoding": "b", "correlation_id": "c", "reply_to": "d", "type": "e",
                  "expiration": "600000", "message_id": "f", "user_id": "guest", "app_id": "g", "cluster_id": "h",
                  "delivery_mode": 2, "priority": 3, "timestamp": 4,
                  "headers": {"n": -2 ** 63, "r": 0.5, "t": {"a": [True, None, "\0é"]}}}
    http.post("exchanges", vhost, "amq.default", "publish", routing_key=queue, payload="héllo", properties=properties)
    [got] = http.post("queues", vhost, queue, "get", count="5", ackmode="ack_requeue_true", encoding="auto")
    assert pick(got, "properties", "payload", "payload_bytes", "redelivered") == [properties, "héllo", 6, False]
    [cut] = http.post("queues", vhost, queue, "get", count=1, ackmode="ack_requeue_false", truncate=2)
    assert pick(cut, "payload", "payload_encoding", "payload_bytes", "redelivered") == ["aMM=", "base64", 6, True]


@pytest.mark.parametrize("change, cause", [
    ({"payload": 1}, "'payload' must be a string"),
    ({"payload": "a-b_", "payload_encoding": "base64"}, "base64"),
    ({"properties": {"priority": 256}}, "'priority'"),
    ({"properties": {"expiration": "soon"}}, "expiration"),
    ({"properties": {"headers": {"big": "x" * 200000}}}, "frame"),
    ({"routing_key": "full"}, "queue limits"),
])
def test_a_publish_that_cannot_be_stored_is_refused(amqp, http, vhost, change, cause):
    amqp.queue(name="full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    response = http.request("POST", "exchanges", vhost, "amq.default", "publish",
                            json={"routing_key": "k", "payload": "m"} | change)
    assert (response.status_code, cause in response.json()["reason"]) == (400, True), response.text


def test_odd_bytes_break_no_listing(connect, http, vhost):
    odd = {b"\xff": 1, "nul\0": 2, "bytes": b"\xfe", "decimal": decimal.Decimal("1.5"),
           "time": datetime.datetime(1970, 1, 1, 0, 1)}
    shown = {"Not UTF-8, base64 is: /w==": 1, "Holds a NUL, base64 is: bnVsAA==": 2,
             "bytes": "Not UTF-8, base64 is: /g==", "decimal": 1.5, "time": 60}
    client = connect(vhost=vhost, client_properties={"odd": odd})
    queue = client.queue(arguments={"odd": odd}, name='"\\\x01\0<b>')
    client.channel.queue_bind(queue, "amq.headers", arguments={"odd": odd})
    client.consume(queue, arguments={"odd": odd})
    rows = [http.get("queues", vhost)[0], http.get("bindings", vhost)[-1], http.get("consumers", vhost)[0],
            http.get("queues", vhost, queue), http.get("definitions", vhost)["queues"][0]]
    assert [row["arguments"]["odd"] for row in rows] == [shown] * 5
    assert http.get("vhosts", vhost, "connections")[0]["client_properties"]["odd"] == shown


def test_a_queue_shows_its_policies_consumers_and_owner(amqp, http, vhost):
    http.put("policies", vhost, "p", pattern="", definition={"max-length": 9, "message-ttl": 600000})
    http.put("operator-policies", vhost, "cap", pattern="", definition={"max-length": 5})
    queue = amqp.queue("quorum", {"x-single-active-consumer": True})
    first, _ = amqp.consume(queue), amqp.consume(queue)
    row = http.get("queues", vhost, queue)
    assert pick(row, "policy", "operator_policy", "effective_policy_definition", "delivery_limit") == [
        "p", "cap", {"max-length": 5, "message-ttl": 600000}, 20]
    assert [consumer["activity_status"] for consumer in row["consumer_details"]] == ["single_active", "waiting"]
    assert row["single_active_consumer_tag"] == first.tag
    [connection] = http.get("vhosts", vhost, "connections")
    private = amqp.queue(None, durable=False, exclusive=True)
    assert http.get("queues", vhost, private)["owner_pid_details"]["name"] == connection["name"]
    assert http.request("DELETE", "queues", vhost, private, "contents").status_code == 400


def test_a_stream_shows_its_offsets_and_each_readers_place(amqp, http, vhost):
    stream = amqp.queue("stream")
    amqp.publish(stream, *"12345")
    amqp.consume(stream, prefetch=2, arguments={"x-stream-offset": "first"}).take(2)
    row = http.get("queues", vhost, stream)
    assert pick(row, "type", "messages", "first_offset", "last_offset") == ["stream", 5, 0, 4]
    assert pick(row["consumer_details"][0], "offset", "offset_lag") == [2, 3]
    assert not http.request("POST", "queues", vhost, stream, "get", json={"count": 1, "ackmode": "ack_requeue_true"}).ok


def test_history_comes_in_samples_five_seconds_apart(amqp, http, vhost):
    queue = amqp.queue()
    amqp.publish(queue, *"123")
    row = query(http, "queues", vhost, queue, lengths_age=600, lengths_incr=5, msg_rates_age=20, msg_rates_incr=10)
    for details, count, step in [(row["messages_details"], 13, 5000),
                                 (row["message_stats"]["publish_details"], 3, 10000)]:
        times = [sample["timestamp"] for sample in details["samples"]]
        assert times == [times[0] - step * age for age in range(count)]
        assert details["samples"][-1]["sample"] == 0 and details["rate"] > 0


def test_health_checks_name_what_is_missing(broker, http):
    checks = "health", "checks"
    assert http.get(*checks, "port-listener", str(broker.port))["status"] == "ok"
    assert pick(http.request("GET", *checks, "port-listener", "1").json(), "status", "missing") == ["failed", 1]
    response = http.request("GET", *checks, "protocol-listener", "AMQP091,mqtt")
    assert (response.status_code, response.json()["missing"]) == (503, ["mqtt"])


def test_an_alarm_refuses_a_publish_at_once_and_shutdown_answers_first(start_broker):
    broker = start_broker()
    broker.http.put("limits", "disk", absolute=10 ** 18)
    response = broker.http.request("POST", "exchanges", "/", "amq.direct", "publish",
                                   json={"routing_key": "", "payload": ""})
    assert (response.status_code, "low on disk" in response.json()["reason"]) == (503, True)
    assert broker.http.request("PUT", "limits", "memory", json={"relative": 2}).status_code == 400
    assert broker.http.post("shutdown") == {"pid": broker.process.pid}
    assert broker.await_exit() == 0


# Through another node


def test_any_node_shows_and_works_on_what_lives_on_the_others(cluster, kind):
    a, b, c = cluster
    vhost = unique("vhost")
    c.http.put("vhosts", vhost)
    owner, worker = a.connect(vhost), b.connect(vhost)
    queue = owner.queue(kind)
    owner.publish(queue, *"12")
    worker.publish(queue, *"34")
    worker.consume(queue, prefetch=1).next()
    assert c.http.post("exchanges", vhost, "amq.default", "publish", routing_key=queue, payload="5")["routed"]

    row = c.http.get("queues", vhost, queue)
    assert pick(row, "node", "state", "messages_ready", "messages_unacknowledged") == [a.name, "running", 4, 1]
    assert [consumer["channel_details"]["node"] for consumer in row["consumer_details"]] == [b.name]
    assert c.http.get("exchanges", vhost, "amq.default")["message_stats"]["publish_in"] == 5
    totals = c.http.get("vhosts", vhost)
    assert (totals["messages"], totals["message_stats"]["publish"]) == (5, 5)
    assert {listener["node"] for listener in c.http.get("overview")["listeners"]} == {a.name, b.name, c.name}
    assert query(c.http, "status", node=a.name)["pid"] == a.process.pid
    assert c.http.get("nodes", a.name, "memory")["memory"]["total"]["rss"] > 10 ** 6

    [got] = c.http.post("queues", vhost, queue, "get", count=1, ackmode="ack_requeue_false")
    assert got["payload"] == "2"
    assert c.http.request("DELETE", "queues", vhost, queue, "contents").headers["X-Message-Count"] == "3"

    names = {row["node"]: row["name"] for row in c.http.get("vhosts", vhost, "connections")}
    assert len(c.http.get("channels", f"{names[b.name]} (1)")["consumer_details"]) == 1
    c.http.call("DELETE", "connections", names[b.name], headers={"X-Reason": "tidying up"})
    with pytest.raises(ConnectionClosedByBroker, match="320.*tidying up"):
        worker.connection.sleep(30)
    c.http.call("DELETE", "vhosts", vhost)


def test_a_stream_counts_its_readers_on_every_replica(cluster):
    vhost = unique("vhost")
    cluster[0].http.put("vhosts", vhost)
    clients = [node.connect(vhost) for node in cluster]
    stream = clients[0].queue("stream")
    clients[0].publish(stream, "m")
    for client in clients:
        client.consume(stream, prefetch=1, arguments={"x-stream-offset": "first"}).next()
    row = cluster[1].http.get("queues", vhost, stream)
    assert [*pick(row, "messages", "consumers"), len(row["consumer_details"])] == [1, 3, 3]
    assert pick(row["message_stats"], "publish", "deliver") == [1, 3]
    cluster[0].http.call("DELETE", "vhosts", vhost)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_node_that_is_down_shows_as_such(start_cluster, fault):
    a, b, c = start_cluster()
    client = a.connect()
    classic, quorum = client.queue("classic"), client.queue("quorum")
    client.publish(quorum, "m", delivery_mode=pika.spec.PERSISTENT_DELIVERY_MODE)
    getattr(a, fault)()
    eventually(lambda: [pick(node, "name", "running") for node in c.http.get("nodes")],
               [[a.name, False], [b.name, True], [c.name, True]])
    assert pick(c.http.get("queues", "/", classic), "state", "node", "messages") == ["down", a.name, None]
    eventually(lambda: pick(c.http.get("queues", "/", quorum), "state", "messages"), ["running", 1])
    assert sorted(c.http.get("queues", "/", quorum)["online"]) == [b.name, c.name]
    assert c.http.get("vhosts", "/")["cluster_state"][a.name] == "nodedown"
    assert (c.http.get("connections"), c.http.get("nodes", a.name)["running"]) == ([], False)
    assert c.http.request("GET", "status", params={"node": a.name}).status_code == 503
    b.kill()
    eventually(lambda: c.http.get("queues", "/", quorum)["state"], "minority")
    if a.running:
        a.kill()
