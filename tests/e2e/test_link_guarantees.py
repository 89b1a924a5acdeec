"""Links lose nothing, keep their order, run on one node, and say why when they cannot run."""
import json
import re
import socket
import threading
from urllib.parse import quote

import pytest
import requests

from links import dashed, numbers, pick, uri
from support import TIMEOUT, Api, bodies, eventually, unique
from test_troubleshooting import fill

PREFETCH = 50


def define(http, vhost="/", **settings):
    http.put("parameters", "shovel", vhost, "mover", value={"reconnect-delay": 1} | dashed(settings))


def status(http, vhost="/"):
    return http.get("shovels", "vhost", vhost, "mover")


def end(side, protocol, client, queue):
    """The settings of one end of a shovel."""
    if protocol == "amqp10":
        return {f"{side}_protocol": protocol, f"{side}_uri": uri(client), f"{side}_address": f"/queues/{queue}"}
    local = "amqp:///" + quote(client.vhost, safe="")
    return {f"{side}_uri": local if protocol == "local" else uri(client), f"{side}_queue": queue}


def take_until(client, queue, last):
    consumer, got = client.consume(queue, auto_ack=True), []
    while last not in got[-1:]:
        got += bodies(consumer.take(1))
    return got


def assert_in_order(got, expected, most_duplicates):
    assert list(dict.fromkeys(got)) == expected and len(got) - len(expected) <= most_duplicates


@pytest.mark.parametrize("source", ["local", "amqp091", "amqp10"])
@pytest.mark.parametrize("destination", ["local", "amqp091", "amqp10"])
def test_every_pair_of_ends_keeps_order_bodies_and_properties(http, near, far, source, destination):
    queues, large = (far.queue(), near.queue()), "é" * 200000
    far.publish(queues[0], large, delivery_mode=2, correlation_id="c", headers={"tenant": 7})
    sent = fill(far, queues[0], 300)
    define(http, near.vhost, src_prefetch_count=7, **end("src", source, far, queues[0]),
           **end("dest", destination, near, queues[1]))
    got = near.consume(queues[1], auto_ack=True).take(301)
    assert bodies(got) == [large, *sent]
    assert (got[0].properties.delivery_mode, got[0].properties.correlation_id, got[0].headers["tenant"]) == (2, "c", 7)
    eventually(lambda: http.get("queues", far.vhost, queues[0])["messages"], 0)


def test_a_shovel_to_amqp10_sets_properties_and_annotations(http, near, far):
    source, target = far.queue(), near.queue()
    far.publish(source, "m", message_id="kept", headers={"a": 1, "b": 2})
    define(http, near.vhost, **end("src", "amqp091", far, source), **end("dest", "amqp10", near, target),
           dest_properties={"content_type": "text/x"}, dest_application_properties={"b": "new"},
           dest_message_annotations={"x-site": "eu"}, dest_add_forward_headers=True, dest_add_timestamp_header=True)
    got = near.consume(target).next()
    assert (got.body, got.properties.message_id, got.properties.content_type) == (b"m", "kept", "text/x")
    assert pick(got.headers, "a", "b", "x-site", "x-opt-shovel-name") == [1, "new", "eu", "mover"]
    assert got.properties.timestamp > 1e9


@pytest.mark.parametrize("protocol", ["amqp091", "amqp10"])
@pytest.mark.parametrize("killed", ["source", "destination"])
def test_killing_either_broker_loses_nothing(start_broker, protocol, killed):
    """The shovel runs on the destination and reaches it by the network, so its death takes the shovel too."""
    there, here = start_broker(), start_broker()
    clients = there.connect(), here.connect()
    source = clients[0].queue()
    target = clients[1].queue("classic", {"x-max-length": 100, "x-overflow": "reject-publish"})
    clients[0].publish(source, *numbers(200), delivery_mode=2)
    define(here.http, src_prefetch_count=1, **end("src", protocol, clients[0], source),
           **end("dest", protocol, clients[1], target))
    eventually(lambda: status(here.http)["blocked_status"], "blocked")
    (there if killed == "source" else here).restart(kill=True)
    # A killed source may also forget the acknowledgements that it had not synced.
    assert_in_order(take_until(here.connect(), target, "199"), numbers(200), 101 if killed == "source" else 1)


def test_a_frozen_destination_gets_everything_once_it_thaws(start_broker):
    here, there = start_broker(), start_broker()
    client, remote = here.connect(), there.connect()
    source, target = client.queue(), remote.queue()
    define(here.http, src_uri="amqp://", src_queue=source, src_prefetch_count=PREFETCH,
           dest_uri=uri(remote) + "?heartbeat=1", dest_queue=target)
    eventually(lambda: status(here.http)["state"], "running")
    there.freeze()
    sent = fill(client, source, 500)
    eventually(lambda: status(here.http)["state"], "terminated")
    assert here.http.get("queues", "/", source)["messages"] == 500
    there.thaw()
    assert_in_order(take_until(there.connect(), target, "499"), sent, 4 * PREFETCH)


def test_a_full_destination_changes_neither_the_order_nor_the_delivery_counts(http, near, far):
    source = far.queue("quorum", {"x-delivery-limit": 1})
    target = near.queue("classic", {"x-max-length": 2, "x-overflow": "reject-publish"})
    far.publish(source, *numbers(12))
    define(http, near.vhost, **end("src", "amqp091", far, source), **end("dest", "local", near, target))
    eventually(lambda: "refuses messages" in status(http, near.vhost).get("reason", ""))
    findings = http.request("GET", "doctor", params={"waiting_seconds": 0}).json()["findings"]
    assert [row["link"] for row in findings if row["kind"] == "link_stuck" and row["vhost"] == near.vhost] == ["mover"]
    got = near.consume(target, prefetch=100).take(12)
    assert bodies(got) == numbers(12) and not any(message.properties.headers for message in got)


@pytest.mark.parametrize("protocol", ["local", "amqp091"])
def test_a_message_reaches_only_the_destination_queue_even_if_that_was_deleted(http, near, far, protocol):
    source, bystander = far.queue(), near.queue()
    define(http, near.vhost, **end("src", "local", far, source), **end("dest", protocol, near, "out"))
    eventually(lambda: status(http, near.vhost)["state"], "running")
    near.channel.queue_delete("out")
    far.publish(source, "m", headers={"CC": [bystander]})
    eventually(lambda: near.has_queue("out"))
    assert (near.consume("out").next().body, near.ready(bystander)) == (b"m", 0)


def test_a_link_within_the_broker_stops_and_resumes_with_its_authors_rights(http, near, far, courier):
    http.put("users", courier[0], password=courier[1], tags="policymaker")
    source, target = far.queue(), far.queue()
    define(Api(http.url, courier), far.vhost, **end("src", "local", far, source), **end("dest", "local", far, target))
    eventually(lambda: pick(status(http, far.vhost), "state", "author"), ["running", courier[0]])
    for lacking in ["read", "write"]:
        http.put("permissions", far.vhost, courier[0], **{"configure": ".*", "write": ".*", "read": ".*", lacking: ""})
        if lacking == "write":
            far.publish(source, "m")
        eventually(lambda: f"{lacking} access" in status(http, far.vhost).get("reason", ""))
    assert far.ready(target) == 0
    http.put("permissions", far.vhost, courier[0], configure=".*", write=".*", read=".*")
    assert far.consume(target).next().body == b"m"
    http.call("DELETE", "users", courier[0])
    eventually(lambda: "no longer a user" in status(http, far.vhost).get("reason", ""))


def test_a_shovel_from_a_stream_goes_on_from_its_offset_after_a_restart(start_broker):
    broker = start_broker()
    client = broker.connect()
    source, target = client.queue("stream"), client.queue("quorum")
    client.publish(source, *"012")
    define(broker.http, **end("src", "amqp091", client, source), **end("dest", "local", client, target),
           src_consumer_args={"x-stream-offset": "first"})
    eventually(lambda: status(broker.http)["forwarded"], 3)
    client = broker.restart().connect()
    client.publish(source, "3")
    assert take_until(client, target, "3") == list("0123")


def test_a_link_runs_on_one_node_and_moves_when_that_is_drained_or_lost(start_cluster):
    cluster = start_cluster()
    client = cluster[0].connect()
    source, target = client.queue("quorum"), client.queue("quorum")
    define(cluster[0].http, src_uri="amqp://", src_queue=source, dest_uri="amqp://", dest_queue=target)

    def runner(asked, other_than=None):
        eventually(lambda: (row := status(asked.http))["state"] == "running" and row["node"] != other_than)
        eventually(lambda: asked.http.get("queues", "/", source).get("consumers"), 1)
        return cluster.named(status(asked.http)["node"])

    first = runner(cluster[0])
    first.ctl("drain")
    second = runner(first, first.name)
    first.ctl("revive")
    assert status(first.http)["node"] == second.name
    second.kill()
    sent = fill(first.connect(), source, 100)
    runner(first, second.name)
    assert_in_order(take_until(first.connect(), target, "99"), sent, 0)


def test_a_servers_certificate_is_verified_unless_the_uri_says_otherwise(new_broker, authority):
    broker = new_broker(authority.settings(authority.issue("server", alt_names="DNS:localhost")))
    port = broker.ports.take()
    broker.conf["listeners.ssl.1"] = f"127.0.0.1:{port}"
    http, trusting = broker.start().http, f"cacertfile={authority.cacertfile}"
    for host, query, reason in [
        ("localhost", "", "certificate"), ("localhost", trusting, None), ("127.0.0.1", trusting, "mismatch"),
        ("127.0.0.1", trusting + "&server_name_indication=localhost", None), ("127.0.0.1", "verify=verify_none", None),
        ("localhost", "cacertfile=/nonexistent", "/nonexistent"),
    ]:
        define(http, src_uri=f"amqps://guest:guest@{host}:{port}?{query}", src_queue="in",
               dest_uri="amqp://", dest_queue="out")
        eventually(lambda: status(http)["state"], "running" if reason is None else "terminated")
        assert reason is None or reason in status(http)["reason"]


@pytest.fixture
def silent_port():
    """Accepts connections, and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_a_link_that_cannot_run_says_why_everywhere_and_shows_no_password(broker, http, ctl, near, silent_port):
    password = unique("password")
    define(http, near.vhost, src_queue="in", dest_uri=f"amqp:///{near.vhost}", dest_queue="out",
           src_uri=f"amqp://user:{password}@127.0.0.1:{silent_port}/v?connection_timeout=100&password={password}")
    eventually(lambda: status(http, near.vhost).get("reason"),
               f"source amqp://127.0.0.1:{silent_port}/v: cannot connect: it has sent nothing for 0.1 s")
    metrics = requests.get(broker.metrics_url + "/per-object", timeout=TIMEOUT).text
    assert re.search(rf'^coney_link_failing{{vhost="{near.vhost}",kind="shovel",name="mover".*}} 1$', metrics, re.M)
    assert re.search(r'^rabbitmq_shovel_dynamic{status="terminated"} [1-9]', metrics, re.M)
    shown = [json.dumps(http.get("doctor")), ctl("shovel_status", "-p", near.vhost), broker.log()]
    assert all("sent nothing" in text and password not in text for text in shown)
    ctl("delete_shovel", "-p", near.vhost, "mover")
    assert http.get("shovels", near.vhost) == []


@pytest.mark.parametrize("protocol", ["amqp091", "amqp10"])
def test_a_server_of_another_protocol_is_named_as_such(http, near, protocol):
    with socket.create_server(("127.0.0.1", 0)) as server:
        def answer():
            with server.accept()[0] as connection:
                connection.recv(8)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                connection.recv(1)

        threading.Thread(target=answer, daemon=True).start()
        source = end("src", protocol, near, "in") | {"src_uri": f"amqp://127.0.0.1:{server.getsockname()[1]}"}
        define(http, near.vhost, reconnect_delay=0, **source, **end("dest", "local", near, "out"))
        eventually(lambda: "does not speak AMQP" in status(http, near.vhost).get("reason", ""))


@pytest.mark.parametrize("text", ["amqp://u:se/cret@host", "amqp://u:1/cret@host", "amqp://u:12?cret@host",
                                  "amqp://u:cret%zz@host", "amqp://u:cret@host?verify=never"])
def test_a_bad_uri_is_refused_without_its_password(http, near, text):
    answer = http.request("PUT", "parameters", "federation-upstream", near.vhost, "u", json={"value": {"uri": text}})
    assert answer.status_code == 400 and "cret" not in answer.text


def test_an_upstream_within_the_broker_rebuilds_its_bindings_and_cleans_up(http, near, far):
    near.channel.exchange_declare("orders", "topic", durable=True)
    queue = near.bound_queue("orders", "eu.#")
    http.put("parameters", "federation-upstream", near.vhost, "origin", value={"uri": f"amqp:///{far.vhost}"})
    http.put("policies", near.vhost, "federated", pattern="^orders$", definition={"federation-upstream": "origin"})

    def copies():
        return [(row["destination"][-1], row["routing_key"]) for row in http.get("bindings", far.vhost)
                if row["source"] == "orders"]

    eventually(copies, [("A", "eu.#")])
    eventually(lambda: http.get("federation-links", near.vhost)[0]["status"], "running")
    http.call("DELETE", "federation-links", "id", http.get("federation-links", near.vhost)[0]["id"], "restart")
    eventually(copies, [("B", "eu.#")])
    far.publish("eu.order", "m", exchange="orders")
    assert near.consume(queue).next().body == b"m"
    near.channel.exchange_delete("orders")
    eventually(lambda: (http.get("queues", far.vhost), copies()), ([], []))


def test_sites_that_federate_everything_leave_the_links_own_objects_alone(http, near, far):
    for here, there in [(near, far), (far, near)]:
        here.channel.exchange_declare("orders", "topic", durable=True)
        http.put("parameters", "federation-upstream", here.vhost, "other", value={"uri": uri(there)})
        http.put("policies", here.vhost, "all", pattern="orders", definition={"federation-upstream-set": "all"})
    for site in (near, far):
        eventually(lambda: len(http.get("queues", site.vhost)), 1)
        eventually(lambda: [row["status"] for row in http.get("federation-links", site.vhost)], ["running"])
    assert [row.get("exchange") for row in http.get("federation-links", near.vhost)] == ["orders"]


def test_a_federated_queue_keeps_its_connection_and_its_order_under_load(http, near, far, kind):
    sent = fill(far, far.queue(name="jobs"), 3000)
    near.queue(kind, name="jobs")
    http.put("parameters", "federation-upstream", near.vhost, "origin", value={"uri": uri(far), "prefetch-count": 200})
    http.put("policies", near.vhost, "federated", pattern="^jobs$", definition={"federation-upstream": "origin"})
    got = near.consume("jobs", auto_ack=True).take(3000)
    assert bodies(got) == sent and not any(m.headers["x-received-from"][0]["redelivered"] for m in got)
