"""The exchange types beyond the standard four, and what exchanges and bindings keep over a restart."""
import time

import pytest
from pika.exceptions import UnroutableError

from support import bodies, closes_channel, eventually, unique


def spread(client, exchange, queues, keys):
    for key in keys:
        client.publish(key, key, exchange=exchange)
    return [client.drain(queue) for queue in queues]


@pytest.mark.parametrize("kind_of_exchange", ["x-consistent-hash", "x-modulus-hash"])
def test_a_hash_exchange_sends_each_key_to_one_queue_and_the_same_after_a_restart(start_broker, kind_of_exchange):
    broker = start_broker()
    client = broker.connect()
    exchange = client.exchange(kind_of_exchange)
    queues = [client.bound_queue(exchange, "1") for _ in range(3)]
    keys = [f"key-{number}" for number in range(40)]
    shares = spread(client, exchange, queues, keys)
    assert all(shares) and sorted(sum(shares, [])) == sorted(keys)
    assert spread(broker.restart(kill=True).connect(), exchange, queues, keys) == shares


@pytest.mark.parametrize("arguments, properties", [
    ({"hash-header": "tenant"}, lambda value: {"headers": {"tenant": value}}),
    ({"hash-property": "message_id"}, lambda value: {"message_id": value}),
], ids=["header", "property"])
def test_consistent_hashing_can_go_by_a_header_or_a_property(amqp, arguments, properties):
    exchange = amqp.exchange("x-consistent-hash", arguments)
    queues = [amqp.bound_queue(exchange, "1") for _ in range(2)]
    for value in "abcdefghijkl":
        for _ in range(3):
            amqp.publish(unique("key"), value, exchange=exchange, **properties(value))
    first, second = (set(amqp.drain(queue)) for queue in queues)
    assert first and second and not first & second


@pytest.mark.parametrize("kind_of_exchange, arguments, text", [
    ("x-unheard-of", {}, "unknown exchange type 'x-unheard-of'"),
    ("x-delayed-message", {}, "Invalid argument, 'x-delayed-type' must be an existing exchange type"),
    ("x-delayed-message", {"x-delayed-type": "x-delayed-message"}, "Invalid argument, 'x-delayed-type' *"),
    ("x-consistent-hash", {"hash-property": "type"}, "Unsupported property: type"),
    ("x-consistent-hash", {"hash-property": "message_id", "hash-header": "h"}, "* are mutually exclusive"),
    ("direct", {"alternate-exchange": 7}, "invalid type 'signedint' for arg 'alternate-exchange' in exchange *"),
])
def test_an_exchange_that_cannot_work_is_refused(amqp, kind_of_exchange, arguments, text):
    with closes_channel(406, f"PRECONDITION_FAILED - {text}"):
        amqp.exchange(kind_of_exchange, arguments)


@pytest.mark.parametrize("kind_of_exchange, key, arguments, text", [
    ("x-consistent-hash", "heavy", None, "The binding key must be an integer: *"),
    ("x-consistent-hash", "0", None, "The binding key must be greater than 0"),
    ("x-consistent-hash", "10001", None, "The binding key must not exceed 10000"),
    ("headers", "", {"x-match": "some"}, "Invalid x-match field value *some*"),
])
def test_a_binding_that_cannot_work_is_refused(amqp, kind_of_exchange, key, arguments, text):
    with closes_channel(406, f"PRECONDITION_FAILED - {text}"):
        amqp.bound_queue(amqp.exchange(kind_of_exchange), key, arguments)


def test_delayed_messages_come_out_by_their_due_time_and_not_before(amqp):
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "topic"})
    consumer = amqp.consume(amqp.bound_queue(exchange, "a.*"))
    amqp.publish("a.b", "never", exchange=exchange, headers={"x-delay": 3_600_000})
    amqp.publish("a.b", "now", exchange=exchange)
    start = time.monotonic()
    amqp.publish("a.b", "later", exchange=exchange, headers={"x-delay": 300})
    assert bodies(consumer.take(2)) == ["now", "later"]
    assert time.monotonic() - start >= 0.295


def test_a_delayed_message_outlasts_a_kill(start_broker):
    broker = start_broker()
    client = broker.connect()
    exchange = client.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    queue = client.bound_queue(exchange, "k")
    client.publish("k", "m", exchange=exchange, headers={"x-delay": 500}, delivery_mode=2)
    assert broker.restart(kill=True).connect().consume(queue).next().body == b"m"


def test_a_delayed_message_outlasts_the_node_that_took_it(start_cluster):
    cluster = start_cluster()
    client = cluster[0].connect()
    exchange = client.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    queue = client.queue("quorum")
    client.channel.queue_bind(queue, exchange, "k")
    client.publish("k", "m", exchange=exchange, headers={"x-delay": 500}, delivery_mode=2)
    cluster[0].kill()
    assert cluster[1].connect().consume(queue).next().body == b"m"


def test_a_cycle_of_exchanges_delivers_once(amqp):
    first, second = amqp.exchange("fanout"), amqp.exchange("fanout")
    amqp.channel.exchange_bind(second, first)
    amqp.channel.exchange_bind(first, second)
    queue = amqp.bound_queue(first)
    amqp.channel.queue_bind(queue, second)
    amqp.publish("", "m", exchange=second)
    assert amqp.drain(queue) == ["m"]


def test_a_binding_is_the_same_whatever_the_order_of_its_arguments(amqp):
    exchange = amqp.exchange("headers")
    queue = amqp.bound_queue(exchange, arguments={"a": 1, "b": "x"})
    amqp.channel.queue_unbind(queue, exchange, "", {"b": "x", "a": 1})
    with pytest.raises(UnroutableError):
        amqp.publish("", "m", exchange=exchange, mandatory=True, headers={"a": 1, "b": "x"})


def test_an_auto_delete_exchange_goes_with_the_exclusive_queue_that_was_bound_to_it(connect, http, vhost):
    client = connect(vhost=vhost)
    client.channel.exchange_declare("brief", "fanout", auto_delete=True)
    client.channel.queue_bind(client.channel.queue_declare("", exclusive=True).method.queue, "brief")
    client.crash()
    eventually(lambda: http.request("GET", "exchanges", vhost, "brief").status_code, 404)


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_a_restart_keeps_what_is_durable_and_nothing_else(start_broker, kill):
    broker = start_broker()
    client = broker.connect()
    for name, durable in [("durable", True), ("transient", False)]:
        client.channel.exchange_declare(name, "topic", durable=durable)
        client.queue(name=name, durable=durable)
    client.queue(name="exclusive", exclusive=True)
    for exchange in ["durable", "transient"]:
        for queue in ["durable", "transient", "exclusive"]:
            client.channel.queue_bind(queue, exchange, "a.#")
    http = broker.restart(kill=kill).http
    assert [queue["name"] for queue in http.get("queues")] == ["durable"]
    assert {"durable", "transient"} & {exchange["name"] for exchange in http.get("exchanges")} == {"durable"}
    assert [(row["source"], row["destination"]) for row in http.get("bindings") if row["source"]] == [("durable",) * 2]
    client = broker.connect()
    client.publish("a.b.c", "m", exchange="durable")
    assert client.drain("durable") == ["m"]
