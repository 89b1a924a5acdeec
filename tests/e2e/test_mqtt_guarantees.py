"""What MQTT keeps across restarts and the loss of a node, its limits, and what operators see of it."""
import json
import os
import subprocess
import sys
from contextlib import closing

import paho.mqtt.client as paho
import pytest
import requests

import mqtt_client
from conftest import scratch
from harness import ROOT, Broker, run_program
from mqtt_client import (CONNACK, DISCONNECT, MALFORMED, NOT_AUTHORIZED, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL,
                         QUOTA_EXCEEDED, TOO_LARGE, Packet, acknowledgement, packet, payloads, publication, will)
from stomp_client import Session
from support import TIMEOUT, bodies, dead_letters_to, deaths, eventually, unique

globals().update(mqtt_client.FIXTURES)
REPLICATED = {"mqtt.durable_queue_type": "quorum"}


@pytest.fixture(scope="module")
def mqtt_broker():
    with scratch(Broker, {"mqtt.max_packet_size_authenticated": 100_000, "mqtt.max_subscriptions": 3}) as node:
        yield node.serve("mqtt", "stomp")


@pytest.fixture
def broker(mqtt_broker):
    yield mqtt_broker if mqtt_broker.process else mqtt_broker.start()
    mqtt_broker.check()


def stored(node):
    return {row["name"]: row for row in node.http.get("mqtt", "sessions")}


def retained(node):
    return {row["topic"]: row.get("payload") for row in node.http.get("mqtt", "retained")}


@pytest.fixture(params=["restart", "kill", "lost node"])
def upset(request, new_broker, new_cluster):
    """A node, and a function that ends it and returns one that serves."""
    if request.param == "lost node":
        cluster = new_cluster(conf=REPLICATED).serve("mqtt").start()
        return cluster[0], lambda: cluster[0].kill() or cluster[1]
    node = new_broker().serve("mqtt").start()
    return node, lambda: node.restart(kill=request.param == "kill")


def test_every_step_of_qos_2_and_retained_messages_outlast_their_node(upset, wire, device):
    node, end = upset
    subscriber, publisher = wire("till", keeps=600, node=node), wire("bank", keeps=600, node=node)
    assert subscriber.listen("pay", 2) == 2
    for packet_id in 1, 2:
        assert publisher.send(publication("pay", f"m{packet_id}", 2, packet_id)).next() == Packet(PUBREC, packet_id)
        assert subscriber.next() == Packet(PUBLISH, packet_id, f"m{packet_id}")
    assert subscriber.send(acknowledgement(PUBREC, 1)).next() == Packet(PUBREL, 1)
    assert publisher.send(publication("state/a.b", "on", 1, 9, retain=True)).next().kind == PUBACK

    node = end()
    subscriber, publisher = wire("till", keeps=600, node=node), wire("bank", keeps=600, node=node)
    assert [subscriber.next(), subscriber.next()] == [Packet(PUBREL, 1), Packet(PUBLISH, 2, "m2", dup=True)]
    assert subscriber.send(acknowledgement(PUBCOMP, 1), acknowledgement(PUBREC, 2)).next() == Packet(PUBREL, 2)
    assert publisher.send(publication("pay", "m2", 2, 2, dup=True)).next() == Packet(PUBREC, 2)
    assert publisher.send(acknowledgement(PUBREL, 2)).next() == Packet(PUBCOMP, 2)
    assert publisher.send(publication("pay", "m3", 2, 2)).next() == Packet(PUBREC, 2)
    assert subscriber.next().payload == "m3"
    late = device(node=node)
    late.listen("state/+")
    assert [(m.topic, m.payload) for m in late.take(1)] == [("state/a.b", b"on")]


def test_a_burst_at_qos_2_that_a_crash_interrupts_reaches_an_amqp_queue_once(upset, wire):
    node, end = upset
    amqp = node.connect()
    amqp.channel.queue_bind(amqp.queue("quorum", name="ledger"), "amq.topic", "pay")
    burst = [publication("pay", str(n), 2, n, dup=True) for n in range(1, 301)]
    assert wire("bank", keeps=600, node=node).send(*burst).next().kind == PUBREC
    node = end()
    publisher = wire("bank", keeps=600, node=node).send(*burst)
    assert sorted(publisher.next() for _ in burst) == [Packet(PUBREC, n) for n in range(1, 301)]
    assert bodies(node.connect().consume("ledger").take(300)) == [str(n) for n in range(1, 301)]
    assert node.http.get("queues", "/", "ledger")["messages"] <= 300


def test_a_stored_session_whose_node_dies_has_its_will_published_and_expires(new_cluster, device):
    cluster = new_cluster(conf=REPLICATED).serve("mqtt").start()
    watcher = device(node=cluster[1])
    watcher.listen("wills", 0)
    device("doomed", keeps=1, will=will("wills", "gone", retain=True), node=cluster[0]).listen("a")
    device(node=cluster[2]).send("wills", "first", qos=0)
    assert watcher.next().payload == b"first"
    cluster[0].kill()
    assert watcher.next().payload == b"gone"
    eventually(lambda: (stored(cluster[2]), cluster[2].http.get("queues"), retained(cluster[2])),
               ({}, [], {"wills": "gone"}))


def test_a_new_expiry_interval_reaches_the_queue(device, http, topic):
    first = device(keeps=60)
    first.listen(topic)
    device(first.name, keeps=7200)
    assert http.get("queues", "/", f"mqtt-subscription-{first.name}qos1")["arguments"]["x-expires"] == 7_200_000


def test_a_session_is_adopted_from_a_queue_and_bindings_that_rabbitmq_made(amqp, device, topic):
    name = unique("migrated")
    amqp.channel.queue_bind(amqp.queue(name=f"mqtt-subscription-{name}qos1"), "amq.topic", f"{topic}.*")
    device().send(f"{topic}/a", "waited")
    migrated = device(name, "3.1.1", keeps=60)
    assert (migrated.resumed, migrated.next().payload) == (True, b"waited")
    migrated.answer(paho.UNSUBACK, migrated.unsubscribe(f"{topic}/+")[1])
    assert device().send(f"{topic}/a", "m") == [mqtt_client.NO_SUBSCRIBERS]


def test_a_group_keeps_messages_for_a_stored_member_and_goes_with_the_last(amqp, device, topic):
    shared = f"$share/g/{topic}"
    kept, passing = device(keeps=60), device()
    for member in kept, passing:
        member.listen(shared)
    kept.leave()
    passing.answer(paho.UNSUBACK, passing.unsubscribe(shared)[1])
    assert device().send(topic, "m") == [0]
    assert device(kept.name, keeps=60).next().payload == b"m"
    device(kept.name)
    assert not amqp.has_queue(f"mqtt-subscription-{shared}-shared")


@pytest.mark.parametrize("qos", [0, 1])
def test_retained_messages_come_in_pages_and_only_those_that_match(device, topic, qos):
    publisher, subscriber = device(), device()
    for n in range(700):
        publisher.publish(f"{topic}/{n:03}/{'ab'[n % 7 == 0]}", str(n), 1, retain=True)
    publisher.send(topic, "after them")
    subscriber.listen(f"{topic}/+/a", qos)
    assert payloads(subscriber.take(600)) == [str(n) for n in range(700) if n % 7]


def test_a_topic_and_a_client_identifier_may_be_longer_than_a_routing_key(device, topic):
    subscriber, long = device(unique("é" * 300), keeps=60), f"{topic}/{'é' * 300}"
    subscriber.listen(f"{long}/wanted")
    publisher = device()
    assert publisher.send(f"{long}/other", "m") + publisher.send(f"{long}/wanted", "m") == [0x10, 0]
    assert subscriber.next().topic == f"{long}/wanted"


def test_a_dead_letter_keeps_its_properties_and_reaches_a_subscriber_that_has_no_queue(amqp, device, topic):
    parked = amqp.queue()
    for arguments in dead_letters_to(parked), {"x-dead-letter-exchange": "amq.topic",
                                               "x-dead-letter-routing-key": f"{topic}.dead"}:
        amqp.channel.queue_bind(amqp.queue(arguments={"x-message-ttl": 0} | arguments), "amq.topic", topic)
    watcher = device()
    watcher.listen(f"{topic}/dead", 0)
    device().send(topic, "m", ContentType="text/plain")
    letter = amqp.consume(parked).next()
    assert (letter.properties.content_type, deaths(letter)[0][1]) == ("text/plain", "expired")
    assert [(m.topic, m.properties.ContentType) for m in watcher.take(1)] == [(f"{topic}/dead", "text/plain")]


def test_a_binding_cannot_smuggle_a_filter_past_its_key(amqp, device, topic):
    queue = amqp.queue()
    amqp.channel.queue_bind(queue, "amq.topic", f"{topic}.own", {"x-mqtt-filter": "#"})
    publisher = device()
    publisher.send(f"{topic}/secret", "secret")
    publisher.send(f"{topic}/own", "own")
    assert amqp.drain(queue) == ["own"]


def test_a_subscriber_that_loses_its_right_to_read_is_closed(device, http, tenant, vhost):
    subscriber = device(login=tenant)
    subscriber.listen("a", 0)
    http.put("topic-permissions", vhost, vhost, exchange="amq.topic", write=".*", read="^b$")
    assert subscriber.is_thrown_out() and subscriber.farewell == NOT_AUTHORIZED
    assert device(login=tenant, will=will("w", "m")).code == 0
    http.put("topic-permissions", vhost, vhost, exchange="amq.topic", write="^b$", read=".*")
    assert device(login=tenant, will=will("w", "m")).code == NOT_AUTHORIZED


@pytest.mark.parametrize("data, reason", [
    (publication("a/+", "m"), MALFORMED), (publication("/" * 256, "m"), MALFORMED),
    (b"\x30\xff\xff\xff\xff", MALFORMED), (b"\x30\xa1\x8d\x06", TOO_LARGE), (packet(CONNACK, b"\0\0"), 0x82)])
def test_bad_input_gets_a_reason_and_harms_only_its_sender(wire, data, reason):
    sender, bystander = wire(), wire()
    assert [sender.send(data).next(), sender.next()] == [Packet(DISCONNECT, reason=reason), None]
    assert bystander.is_idle()


def test_packets_that_follow_a_connect_count_although_the_client_has_left(amqp, wire, topic):
    consumer = amqp.consume(amqp.bound_queue("amq.topic", topic))
    wire(unique("hasty"), keeps=60, waits=False).send(publication(topic, "m"), packet(DISCONNECT)).close()
    assert consumer.next().body == b"m"


def test_subscriptions_and_retained_messages_have_limits(device, new_broker):
    subscriber = device()
    assert [subscriber.listen(name, 0) for name in "abcda"] == [0, 0, 0, QUOTA_EXCEEDED, 0]
    publisher = device(node=new_broker({"mqtt.max_retained_messages": 2}).serve("mqtt").start())
    attempts = [("a", "1"), ("b", "1"), ("c", "1"), ("a", "2"), ("b", ""), ("c", "1")]
    assert [publisher.send(*each, retain=True) == [QUOTA_EXCEEDED] for each in attempts] == [0, 0, 1, 0, 0, 0]


def test_a_subscriber_that_does_not_read_loses_messages_at_qos_0_and_holds_up_nobody(http, wire, topic):
    slow, publisher = wire(unique("slow")), wire()
    slow.listen(topic, 0)
    assert publisher.send(*[publication(topic, "x" * 20_000)] * 2000).is_idle()
    assert [row["messages_dropped"] > 0 for row in http.get("connections") if row["client_id"] == slow.name] == [True]


def test_anonymous_clients_can_be_refused_and_certificates_can_log_in(authority, device, new_broker):
    node = new_broker(authority.settings(authority.issue("server")) | {
        "ssl_options.verify": "verify_peer", "ssl_cert_login_from": "common_name", "mqtt.allow_anonymous": "false",
        "mqtt.ssl_cert_login": "true", "mqtt.ssl_cert_client_id_from": "distinguished_name"})
    node.serve("mqtt").serve("mqtt", tls=True).start()
    assert device(node=node).code == 0x86
    tls = authority.client_context(authority.issue("guest"))
    assert [device(name, node=node, tls=tls).code for name in ("CN=guest", "another")] == [0, 0x85]


def test_operators_list_and_remove_sessions_and_retained_messages(broker, ctl, device, http, topic):
    sensor = device(keeps=60)
    sensor.listen(f"{topic}/+", 2)
    sensor.send(topic, "<b>21 °C</b>", retain=True)
    session = stored(broker)[sensor.name]
    assert (session["connected"], session["subscriptions"]) == (True, [{"filter": f"{topic}/+", "qos": 2}])
    assert retained(broker)[topic] == "<b>21 °C</b>"
    assert sensor.name in ctl("list_mqtt_sessions") and sensor.name in ctl("list_mqtt_connections")
    assert topic in ctl("list_mqtt_retained")
    metrics = requests.get(broker.metrics_url, timeout=TIMEOUT).text
    assert 'rabbitmq_global_messages_received_total{protocol="mqtt50"}' in metrics
    assert f"coney_mqtt_retained_messages {len(retained(broker))}\n" in metrics
    ctl("delete_mqtt_retained", topic)
    ctl("delete_mqtt_session", sensor.name)
    assert sensor.is_thrown_out()
    eventually(lambda: (sensor.name in stored(broker), topic in retained(broker)), (False, False))
    assert http.request("DELETE", "mqtt", "sessions", "/", sensor.name).status_code == 404


def test_a_stomp_subscriber_hears_mqtt_publishers(broker, device, topic):
    with closing(Session(broker)) as subscriber:
        subscriber.subscribe(f"/topic/{topic}.*")
        device().send(f"{topic}/lamp", "on")
        message = subscriber.next()
    assert (message.body, message.headers["destination"]) == (b"on", f"/topic/{topic}.lamp")


def test_the_example_leaves_its_last_reading(broker, device):
    subprocess.run([sys.executable, ROOT / "examples/mqtt/thermometer.py", "attic", "30", "31"], check=True,
                   env=os.environ | {"MQTT_PORT": str(broker.port_of("mqtt"))}, timeout=TIMEOUT)
    late = device()
    late.listen("rooms/+/temperature")
    assert late.next().payload.decode() == "31 °C"


def test_mosquittos_own_clients_work(broker, topic):
    common = ["-h", broker.host, "-p", str(broker.port_of("mqtt")), "-q", "2", "-t"]
    subprocess.run(["mosquitto_pub", *common, f"{topic}/a", "-r", "-m", "hello"], check=True, timeout=TIMEOUT)
    heard = subprocess.check_output(["mosquitto_sub", *common, f"{topic}/#", *"-V 5 -v -C 1".split()], timeout=TIMEOUT)
    assert heard.decode() == f"{topic}/a hello\n"


@pytest.mark.parametrize("flags, copies", [("--confirms 50 --prefetch 50", 1),
                                           ("--exchange fanout --queues 3 --consumers 3 --in-flight 100", 3)])
def test_the_load_generator_speaks_mqtt(broker, flags, copies):
    done = run_program("coney-bench", "--json", "--quiet", "--uri", broker.url, "--protocol", "mqtt", "--port",
                       broker.port_of("mqtt"), "--messages", 500, "--idle-connections", 2, *flags.split())
    assert (done.returncode, json.loads(done.stdout)["delivered"]) == (0, 500 * copies)
