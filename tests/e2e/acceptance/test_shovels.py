"""Shovels, between virtual hosts of one broker that reaches itself over the network."""
import json
import time

import pytest

from links import connections_of, cut, dashed, numbers, pick, uri
from support import QUIET, bodies, eventually, unique


@pytest.fixture
def shovel(http, near, far):
    """Defines the shovel "mover" from `far` to `near`. An underscore in a key stands for a dash."""
    def put(**settings):
        value = {"src-uri": uri(far), "dest-uri": uri(near), "reconnect-delay": 1} | dashed(settings)
        http.put("parameters", "shovel", near.vhost, "mover", value=value)

    return put


@pytest.fixture
def shovel_states(http, near):
    return lambda: [status["state"] for status in http.get("shovels", near.vhost)]


def test_a_shovel_moves_a_backlog_and_what_follows_it_in_order(near, far, shovel, kind):
    source, target = far.queue(kind), near.queue(kind)
    far.publish(source, *numbers(200)[:100])
    shovel(src_queue=source, dest_queue=target, src_prefetch_count=10)
    far.publish(source, *numbers(200)[100:])
    assert bodies(near.consume(target, auto_ack=True).take(200)) == numbers(200)
    assert far.ready(source) == 0


def test_a_shovel_keeps_the_body_and_properties_of_a_message(near, far, shovel):
    source, target, body = far.queue(), near.queue(), bytes(range(256)) * 2000
    properties = {"content_type": "image/png", "delivery_mode": 2, "priority": 3, "correlation_id": "c-1",
                  "reply_to": "answers", "message_id": "m-1", "timestamp": 1700000000, "app_id": "shop",
                  "headers": {"text": "é", "count": 7, "nested": {"list": [True, "x"]}}}
    far.publish(source, body, **properties)
    shovel(src_queue=source, dest_queue=target)
    got = near.consume(target).next()
    assert (got.body, {name: getattr(got.properties, name) for name in properties}) == (body, properties)


def test_a_shovel_declares_missing_queues_as_durable_with_the_arguments_given(http, near, far, shovel, shovel_states):
    shovel(src_queue="in", src_queue_args={"x-max-length": 9},
           dest_queue="out", dest_queue_args={"x-queue-type": "quorum"})
    eventually(shovel_states, ["running"])
    source, target = http.get("queues", far.vhost, "in"), http.get("queues", near.vhost, "out")
    assert (source["durable"], source["arguments"]["x-max-length"]) == (True, 9)
    assert pick(target, "durable", "type") == [True, "quorum"]


def test_a_shovel_waits_for_a_queue_that_is_said_to_be_predeclared(near, far, shovel):
    source = far.queue()
    far.publish(source, "m")
    shovel(src_queue=source, dest_queue="late", dest_predeclared=True)
    time.sleep(1.5)
    assert not near.has_queue("late")
    assert near.consume(near.queue(name="late")).next().body == b"m"


@pytest.mark.parametrize("settings, exchange, key", [
    ({}, "amq.topic", "eu.order"),
    ({"dest_exchange": "amq.direct"}, "amq.direct", "eu.order"),
    ({"dest_exchange": "amq.direct", "dest_exchange_key": "imported"}, "amq.direct", "imported"),
], ids=["nothing named", "exchange named", "both named"])
def test_a_shovel_from_an_exchange_keeps_the_exchange_and_key_unless_it_names_others(
        near, far, shovel, shovel_states, settings, exchange, key):
    target = near.bound_queue(exchange, key)
    shovel(src_exchange="amq.topic", src_exchange_key="eu.#", **settings)
    eventually(shovel_states, ["running"])
    far.publish("us.order", "not asked for", exchange="amq.topic")
    far.publish("eu.order", "asked for", exchange="amq.topic")
    got = near.consume(target).next()
    assert (got.body, got.method.exchange, got.method.routing_key) == (b"asked for", exchange, key)


def test_a_shovel_can_stamp_a_message_and_replace_its_properties(near, far, shovel, courier):
    source, target = far.queue(), near.queue()
    far.publish(source, "m", delivery_mode=1, app_id="shop")
    shovel(src_uri=uri(far, courier), src_queue=source, dest_queue=target, dest_add_forward_headers=True,
           dest_add_timestamp_header=True, dest_publish_properties={"delivery_mode": 2})
    got = near.consume(target).next()
    [hop] = got.headers["x-shovelled"]
    assert pick(hop, "shovel-name", "shovel-vhost", "shovel-type", "src-queue", "dest-queue") == [
        "mover", near.vhost, "dynamic", source, target]
    assert hop["src-uri"].endswith(far.vhost) and courier[1] not in hop["src-uri"]
    assert abs(got.headers["x-shovelled-timestamp"] - time.time()) < 60
    assert (got.properties.delivery_mode, got.properties.app_id) == (2, "shop")


@pytest.mark.parametrize("limit, moved", [("queue-length", 10), (4, 4)])
def test_a_shovel_deletes_itself_after_the_backlog_or_a_count(http, near, far, shovel, limit, moved):
    source, target = far.queue(), near.queue()
    far.publish(source, *numbers(10))
    shovel(src_queue=source, dest_queue=target, src_delete_after=limit)
    eventually(lambda: http.get("parameters", "shovel", near.vhost), [])
    eventually(lambda: far.ready(source), 10 - moved)
    assert (near.drain(target), far.drain(source)) == (numbers(10)[:moved], numbers(10)[moved:])


def test_a_shovel_loses_nothing_that_a_full_destination_refuses(near, far, shovel):
    source, target = far.queue(), near.queue("classic", {"x-max-length": 2, "x-overflow": "reject-publish"})
    far.publish(source, *numbers(10))
    shovel(src_queue=source, dest_queue=target)
    eventually(lambda: near.ready(target), 2)
    time.sleep(QUIET)
    assert sorted(bodies(near.consume(target, auto_ack=True).take(10))) == numbers(10)


def test_a_shovel_reads_a_stream_from_the_offset_in_its_consumer_arguments(near, far, shovel):
    source, target = far.queue("stream"), near.queue()
    far.publish(source, *numbers(5))
    shovel(src_queue=source, src_consumer_args={"x-stream-offset": 2}, dest_queue=target)
    assert bodies(near.consume(target).take(3)) == ["2", "3", "4"]


def test_a_shovel_reconnects_after_its_connection_is_closed(http, near, far, shovel, shovel_states, courier):
    source, target = far.queue(), near.queue()
    shovel(src_uri=uri(far, courier), src_queue=source, dest_queue=target)
    eventually(shovel_states, ["running"])
    cut(http, courier[0])
    far.publish(source, "m")
    assert near.consume(target).next().body == b"m"


def test_a_shovel_that_cannot_log_in_keeps_trying_and_shows_no_password(
        http, near, far, shovel, shovel_states, courier):
    source, target, password = far.queue(), near.queue(), unique("password")
    far.publish(source, "m")
    shovel(src_uri=uri(far, (courier[0], password)), src_queue=source, dest_queue=target)
    eventually(shovel_states, ["terminated"])
    assert password not in json.dumps(http.get("shovels"))
    assert far.ready(source) == 1
    http.put("users", courier[0], password=password, tags="")
    assert near.consume(target).next().body == b"m"


def test_a_shovel_with_several_uris_finds_the_one_that_works(near, far, shovel):
    source, target = far.queue(), near.queue()
    far.publish(source, "m")
    shovel(src_uri=[uri(far) + "-missing", uri(far)], src_queue=source, dest_queue=target)
    assert near.consume(target).next().body == b"m"


def test_a_changed_shovel_follows_its_new_definition_and_a_deleted_one_stops(http, near, far, shovel, shovel_states):
    old, new, target = far.queue(), far.queue(), near.queue()
    shovel(src_queue=old, dest_queue=target)
    eventually(shovel_states, ["running"])
    shovel(src_queue=new, dest_queue=target)

    def consumers():
        return [far.channel.queue_declare(queue, passive=True).method.consumer_count for queue in (old, new)]

    eventually(consumers, [0, 1])
    http.call("DELETE", "parameters", "shovel", near.vhost, "mover")
    eventually(lambda: (consumers(), shovel_states()), ([0, 0], []))


def test_the_http_api_shows_restarts_and_deletes_a_shovel(http, near, far, shovel, shovel_states, courier):
    source, target = far.queue(), near.queue()
    far.publish(source, *"123")
    shovel(src_uri=uri(far, courier), src_queue=source, dest_queue=target)
    path = "shovels", "vhost", near.vhost, "mover"
    eventually(lambda: [pick(status, "state", "forwarded") for status in http.get("shovels", near.vhost)],
               [["running", 3]])
    [status] = [status for status in http.get("shovels") if status.get("vhost") == near.vhost]
    assert pick(http.get(*path), "name", "vhost") == ["mover", near.vhost]
    assert pick(status, "name", "vhost", "type", "src_protocol", "src_queue", "dest_queue") == [
        "mover", near.vhost, "dynamic", "amqp091", source, target]
    assert status["node"] in [node["name"] for node in http.get("nodes")]
    assert status["src_uri"].endswith(far.vhost) and courier[1] not in json.dumps(status)
    eventually(lambda: len(connections_of(http, courier[0])), 1)
    before = connections_of(http, courier[0])
    http.call("DELETE", *path, "restart")
    eventually(lambda: connections_of(http, courier[0]) not in ([], before))
    http.call("DELETE", *path)
    eventually(lambda: (shovel_states(), http.get("parameters", "shovel", near.vhost)), ([], []))
    assert http.request("GET", *path).status_code == 404


def test_the_command_line_defines_shows_restarts_and_deletes_a_shovel(ctl, http, near, far, shovel_states):
    source, target = far.queue(), near.queue()
    value = {"src-uri": uri(far), "src-queue": source, "dest-uri": uri(near), "dest-queue": target}
    ctl("set_parameter", "-p", near.vhost, "shovel", "mover", json.dumps(value))
    eventually(shovel_states, ["running"])
    [status] = json.loads(ctl("shovel_status", "-p", near.vhost, "--formatter", "json"))
    assert pick(status, "name", "state", "source_queue", "destination_queue") == ["mover", "running", source, target]
    ctl("restart_shovel", "-p", near.vhost, "mover")
    far.publish(source, "m")
    assert near.consume(target).next().body == b"m"
    ctl("delete_shovel", "-p", near.vhost, "mover")
    assert http.get("parameters", "shovel", near.vhost) == []


def test_a_uri_without_a_host_reaches_only_virtual_hosts_that_its_author_may_use(http, near, far, courier):
    http.put("users", courier[0], password=courier[1], tags="policymaker")
    source, target = far.queue(), near.queue()
    far.publish(source, "m")
    value = {"src-uri": f"amqp:///{far.vhost}", "src-queue": source,
             "dest-uri": f"amqp:///{near.vhost}", "dest-queue": target}

    def define():
        return http.request("PUT", "parameters", "shovel", far.vhost, "mover", json={"value": value}, auth=courier)

    assert define().status_code == 400
    http.put("permissions", near.vhost, courier[0], configure=".*", write=".*", read=".*")
    assert define().status_code == 201
    assert near.consume(target).next().body == b"m"


@pytest.mark.parametrize("change", [
    {"src-queue": None}, {"dest-uri": None}, {"src-exchange": "both"}, {"dest-exchange": "both"},
    {"src-uri": "http://example"}, {"ack-mode": "sometimes"}, {"src-quue": "typo"},
    {"ack-mode": "no-ack", "src-delete-after": 5},
], ids=lambda change: " ".join(change))
def test_a_shovel_that_makes_no_sense_is_refused(http, near, change):
    value = {"src-uri": uri(near), "src-queue": "in", "dest-uri": uri(near), "dest-queue": "out"} | change
    value = {key: setting for key, setting in value.items() if setting is not None}
    response = http.request("PUT", "parameters", "shovel", near.vhost, "mover", json={"value": value})
    assert (response.status_code, http.get("parameters", "shovel", near.vhost)) == (400, [])


def test_exported_definitions_bring_a_shovel_back(http, near, far, shovel, shovel_states):
    source, target = far.queue(), near.queue()
    shovel(src_queue=source, dest_queue=target)
    eventually(shovel_states, ["running"])
    exported = http.get("definitions", near.vhost)
    http.call("DELETE", "parameters", "shovel", near.vhost, "mover")
    eventually(shovel_states, [])
    http.post("definitions", near.vhost, **exported)
    far.publish(source, "m")
    assert near.consume(target).next().body == b"m"
