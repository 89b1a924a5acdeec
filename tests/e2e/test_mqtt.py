"""MQTT 3.1, 3.1.1 and 5.0 on three nodes, over TCP and WebSockets, and how they map onto exchanges and queues."""
import os
import time
from contextlib import closing

import paho.mqtt.client as paho
import pytest
import websocket
from paho.mqtt.subscribeoptions import SubscribeOptions

import mqtt_client
from conftest import scratch
from harness import Cluster
from mqtt_client import BROKER_ERROR, NO_SUBSCRIBERS, NOT_AUTHORIZED, TAKEN_OVER, VERSIONS, payloads, will
from support import TIMEOUT, eventually

globals().update(mqtt_client.FIXTURES)
every_version = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture(scope="module")
def mqtt_cluster():
    with scratch(Cluster) as cluster:
        yield cluster.serve("mqtt", "web_mqtt")


@pytest.fixture
def broker(mqtt_cluster):
    yield mqtt_cluster.start()[0]
    mqtt_cluster.check()


def is_away(http, device):
    return not any(row["connected"] for row in http.get("mqtt", "sessions") if row["name"] == device.name)


# Connecting


@pytest.mark.parametrize("version, code", [("3.1.1", 4), ("5.0", 0x86)])
def test_a_wrong_password_is_refused_in_the_words_of_each_version(device, tenant, version, code):
    assert device(version=version, login=(tenant[0], "wrong")).code == code
    assert device(version=version, login=tenant).code == 0


def test_clients_without_an_identifier_are_each_given_their_own(device):
    first, second = device(""), device("")
    assert "" != first.granted.AssignedClientIdentifier != second.granted.AssignedClientIdentifier
    assert first.is_idle()


@pytest.mark.parametrize("version, farewell", [("3.1.1", None), ("5.0", TAKEN_OVER)])
def test_a_second_connection_with_the_same_identifier_takes_the_session_over(device, topic, version, farewell):
    old = device(version=version, keeps=60)
    old.listen(topic)
    new = device(old.name, version, keeps=60)
    assert old.is_thrown_out() and old.farewell == farewell
    device().send(topic, "m")
    assert (new.resumed, new.next().payload) == (True, b"m")


def test_a_session_is_taken_over_from_another_node(device, mqtt_cluster, topic):
    old = device(keeps=60)
    old.listen(topic)
    new = device(old.name, keeps=60, node=mqtt_cluster[1])
    assert old.is_thrown_out() and old.farewell == TAKEN_OVER
    device(node=mqtt_cluster[2]).send(topic, "m")
    assert (new.resumed, new.next().payload) == (True, b"m")


# Publishing and subscribing


@every_version
def test_a_message_arrives_at_the_lower_qos_of_its_publisher_and_its_subscription(device, topic, version):
    subscribers, publisher = [device(version=version), device(version=version)], device(version=version)
    assert [subscriber.listen(topic, qos) for qos, subscriber in enumerate(subscribers)] == [0, 1]
    for qos in 0, 1:
        publisher.send(topic, b"\x00\xff", qos=qos)
        got = [subscriber.next() for subscriber in subscribers]
        assert [(m.topic, m.payload, m.qos) for m in got] == [(topic, b"\x00\xff", 0), (topic, b"\x00\xff", qos)]


@pytest.mark.parametrize("pattern, matching, others", [
    ("/eu/+", ["/eu/order", "/eu/"], ["/eu", "/eu/order/paid", "/EU/order"]),
    ("/+/+/paid", ["/eu/order/paid", "///paid"], ["/order/paid", "/eu/order/sent"]),
    ("/eu/#", ["/eu", "/eu/order", "/eu/órder/paid"], ["/us/eu", "/europe"]),
])
def test_a_plus_matches_one_level_and_a_hash_the_rest(device, topic, pattern, matching, others):
    subscriber, publisher = device(), device()
    subscriber.listen(topic + pattern)
    for suffix in others + matching:
        publisher.send(topic + suffix, "m")
    assert [message.topic for message in subscriber.take(len(matching))] == [topic + suffix for suffix in matching]


def test_a_publisher_learns_that_the_last_subscriber_has_unsubscribed(device, topic):
    subscriber, publisher = device(), device()
    subscriber.listen(topic)
    assert publisher.send(topic, "heard") == [0]
    assert subscriber.next().payload == b"heard"
    assert subscriber.answer(paho.UNSUBACK, subscriber.unsubscribe([topic, "never/subscribed"])[1])[-2:] == b"\x00\x11"
    assert publisher.send(topic, "unheard") == [NO_SUBSCRIBERS]
    assert subscriber.is_idle()


def test_no_local_spares_a_client_its_own_messages(device, topic):
    talker = device()
    talker.listen(topic, noLocal=True)
    talker.send(topic, "mine")
    device().send(topic, "theirs")
    assert talker.next().payload == b"theirs"


def test_a_message_names_every_subscription_that_it_matched(device, topic):
    subscriber = device()
    for identifier, suffix in enumerate(["/+", "/#", "/other"], 1):
        subscriber.listen(topic + suffix, identifier=identifier)
    device().send(f"{topic}/a", "m")
    subscriber.wait(lambda: subscriber.arrived, "a message")
    subscriber.is_idle()  # one copy or one for each subscription: both are allowed
    assert sorted(n for message in subscriber.arrived for n in message.properties.SubscriptionIdentifier) == [1, 2]


def test_properties_arrive_unchanged_with_repeated_user_properties_in_order(device, topic):
    subscriber = device()
    subscriber.listen(topic)
    sent = {"PayloadFormatIndicator": 1, "ContentType": "text/plain", "ResponseTopic": "answers/1",
            "CorrelationData": b"\x00\xff", "UserProperty": [("z", "1"), ("a", "2"), ("z", "3")]}
    device().send(topic, "m", **sent)
    properties = subscriber.next().properties
    assert {name: getattr(properties, name) for name in sent} == sent


def test_a_topic_alias_stands_for_the_topic_that_it_was_last_sent_with(device, topic):
    subscriber, publisher = device(), device()
    subscriber.listen(f"{topic}/+")
    for name in f"{topic}/a", "", f"{topic}/b", "":
        publisher.send(name, "m", TopicAlias=publisher.granted.TopicAliasMaximum)
    assert [message.topic for message in subscriber.take(4)] == [f"{topic}/{level}" for level in "aabb"]


def test_a_subscriber_holds_no_more_unacknowledged_messages_than_its_receive_maximum(device, topic):
    subscriber = device(ReceiveMaximum=2)
    subscriber.listen(topic)
    subscriber.acknowledges = False
    device().send(topic, *"1234")
    held = subscriber.take(2)
    assert subscriber.is_idle()
    paho.Client._send_command_with_mid(subscriber, paho.PUBACK, held[0].mid, False)
    assert payloads([*held, subscriber.next()]) == list("123") and subscriber.is_idle()


def test_a_message_too_large_for_a_subscriber_is_skipped_for_that_one_alone(device, topic):
    small, large = device(MaximumPacketSize=200), device()
    small.listen(topic)
    large.listen(topic)
    device().send(topic, "x" * 200, "fits")
    assert (small.next().payload, payloads(large.take(2))) == (b"fits", ["x" * 200, "fits"])


# Sessions and expiry


@every_version
def test_a_kept_session_collects_messages_in_order_while_its_client_is_away(device, topic, version):
    before, messages = device(version=version, keeps=60), [str(n) for n in range(300)]
    before.listen(topic)
    before.leave()
    device().send(topic, *messages)
    assert payloads(device(before.name, version, keeps=60).take(300)) == messages


@pytest.mark.parametrize("version", ["3.1.1", "5.0"])
def test_a_clean_start_discards_the_subscriptions_and_messages_of_the_session(device, topic, version):
    before, publisher = device(version=version, keeps=60), device()
    before.listen(topic)
    before.leave()
    publisher.send(topic, "stored")
    after = device(before.name, version)
    publisher.send(topic, "later")
    assert not after.resumed and after.is_idle()


def test_an_unacknowledged_message_comes_again_marked_as_a_duplicate(device, topic):
    before = device(keeps=60)
    before.listen(topic)
    before.acknowledges = False
    device().send(topic, "m")
    assert not before.next().dup
    before.crash()
    again = device(before.name, keeps=60).next()
    assert (again.payload, again.dup) == (b"m", True)


def test_a_session_ends_when_its_client_stays_away_past_the_expiry_interval(device, http, topic):
    brief, lasting = device(keeps=1), device(keeps=60)
    for each in brief, lasting:
        each.listen(topic)
        each.leave()
    eventually(lambda: brief.name in [session["name"] for session in http.get("mqtt", "sessions")], False)
    assert [device(each.name, keeps=60).resumed for each in (brief, lasting)] == [False, True]


def test_a_waiting_message_expires_or_arrives_with_the_time_that_it_has_left(device, http, topic):
    before, publisher = device(keeps=60), device()
    before.listen(topic)
    before.leave()
    eventually(lambda: is_away(http, before))
    publisher.send(topic, "stale", MessageExpiryInterval=1)
    publisher.send(topic, "fresh", MessageExpiryInterval=100)
    time.sleep(1.3)
    message = device(before.name, keeps=60).next()
    assert message.payload == b"fresh" and 60 < message.properties.MessageExpiryInterval < 100


# Wills


@every_version
def test_a_will_is_published_when_a_client_vanishes_but_not_when_it_says_goodbye(device, topic, version):
    watcher = device()
    watcher.listen(topic)
    device(version=version, will=will(topic, "left")).leave()
    device(version=version, will=will(topic, "crashed")).crash()
    assert watcher.next().payload == b"crashed" and watcher.is_idle()


def test_a_silent_client_is_dropped_after_its_keep_alive(device, topic):
    watcher = device()
    watcher.listen(topic)
    began, silent = time.monotonic(), device(keepalive=1, will=will(topic, "gone"))
    assert watcher.next().payload == b"gone"
    assert time.monotonic() - began > 1.4 and silent.is_thrown_out() and silent.farewell == 0x8D


def test_a_delayed_will_waits_and_is_withdrawn_if_its_client_returns(device, topic):
    watcher = device()
    watcher.listen(topic)
    returning, lost = (device(keeps=60, will=will(topic, body, WillDelayInterval=delay))
                       for body, delay in (("back", 50), ("lost", 1)))
    began = time.monotonic()
    returning.crash()
    lost.crash()
    device(returning.name, keeps=60).leave()
    assert watcher.next().payload == b"lost"
    assert time.monotonic() - began > 0.8
    device(returning.name)  # ends the session, which would publish a will that it still had
    assert watcher.is_idle()


@pytest.mark.parametrize("keeps, wills", [(60, []), (0, [b"gone"])], ids=["resumed", "replaced"])
def test_taking_over_publishes_the_will_unless_the_session_goes_on(device, topic, keeps, wills):
    watcher, first = device(), device(keeps=60, will=will(topic, "gone"))
    watcher.listen(topic)
    device(first.name, keeps=keeps).send(topic, "here")
    assert [message.payload for message in watcher.take(len(wills) + 1)] == wills + [b"here"]


# Retained messages


@every_version
def test_a_new_subscriber_gets_the_last_retained_message_until_an_empty_one_clears_it(device, topic, version):
    publisher, early, late = (device(version=version) for _ in range(3))
    publisher.send(topic, "old", "new", retain=True)
    publisher.send(topic, "passing")
    early.listen(topic)
    message = early.next()
    assert (message.payload, message.retain) == (b"new", True)
    publisher.send(topic, "", retain=True)
    late.listen(topic)
    assert early.next().payload == b"" and late.is_idle()


def test_subscription_options_decide_what_a_client_sees_of_retention(device, topic):
    publisher, bridge, uninterested = device(), device(), device()
    publisher.send(topic, "stored", retain=True)
    for _ in range(2):
        bridge.listen(topic, retainAsPublished=True, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
    uninterested.listen(topic, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
    publisher.send(topic, "live", retain=True)
    assert [(m.payload, m.retain) for m in bridge.take(2)] == [(b"stored", True), (b"live", True)]
    assert [(m.payload, m.retain) for m in uninterested.take(1)] == [(b"live", False)]


def test_a_retained_message_expires(device, topic):
    subscriber = device()
    for level, seconds in ("brief", 1), ("lasting", 100):
        device().send(f"{topic}/{level}", level, retain=True, MessageExpiryInterval=seconds)
    time.sleep(1.3)
    subscriber.listen(f"{topic}/brief")
    subscriber.listen(f"{topic}/lasting")
    assert subscriber.next().payload == b"lasting" and subscriber.is_idle()


# Exchanges, queues and permissions


@pytest.mark.parametrize("qos, delivery_mode", [(0, 1), (1, 2)])
def test_a_publication_reaches_queues_bound_to_amq_topic_with_dots_for_slashes(amqp, device, topic, qos, delivery_mode):
    consumer = amqp.consume(amqp.bound_queue("amq.topic", f"{topic}.*.paid"))
    device().send(f"{topic}/eu/paid", "m", qos=qos, ContentType="text/plain", UserProperty=("unit", "cent"),
                  MessageExpiryInterval=60)
    message = consumer.next()
    assert (message.method.routing_key, message.body, message.headers["unit"]) == (f"{topic}.eu.paid", b"m", "cent")
    properties = message.properties
    assert (properties.delivery_mode, properties.content_type, properties.expiration) == (
        delivery_mode, "text/plain", "60000")


def test_an_amqp_service_answers_an_mqtt_request(amqp, device, topic):
    requests, caller = amqp.consume(amqp.bound_queue("amq.topic", f"{topic}.ask")), device()
    caller.listen(f"{topic}/answers/+")
    caller.send(f"{topic}/ask", "ping", ResponseTopic=f"{topic}/answers/7", CorrelationData=b"call-1")
    request = requests.next()
    assert request.headers["x-reply-to-topic"] == f"{topic}.answers.7"
    amqp.publish(f"{topic}.answers.7", "pong", exchange="amq.topic", delivery_mode=2, headers={"attempt": 2},
                 correlation_id=request.properties.correlation_id)
    answer = caller.next()
    assert (answer.topic, answer.payload, answer.qos) == (f"{topic}/answers/7", b"pong", 1)
    assert (answer.properties.CorrelationData, answer.properties.UserProperty) == (b"call-1", [("attempt", "2")])


def test_a_kept_session_is_an_expiring_queue_and_any_other_goes_with_its_connection(amqp, device, http, topic):
    kept, passing = device(keeps=600), device()
    for each in kept, passing:
        each.listen(f"{topic}/+/#")
        assert amqp.has_queue(f"mqtt-subscription-{each.name}qos1")
        each.leave()
    eventually(lambda: amqp.has_queue(f"mqtt-subscription-{passing.name}qos1"), False)
    queue = f"mqtt-subscription-{kept.name}qos1"
    assert http.get("queues", amqp.vhost, queue)["arguments"]["x-expires"] == 600_000
    bindings = http.get("bindings", amqp.vhost, "e", "amq.topic", "q", queue)
    assert [binding["routing_key"] for binding in bindings] == [f"{topic}.*.#"]
    eventually(lambda: is_away(http, kept))
    device().send(f"{topic}/a", "m")
    assert amqp.ready(queue) == 1


def test_a_publisher_learns_that_a_full_queue_refused_its_message(amqp, device, topic):
    queue = amqp.queue(arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    amqp.channel.queue_bind(queue, "amq.topic", topic)
    publisher = device()
    assert publisher.send(topic, "fits") + publisher.send(topic, "spills") == [0, BROKER_ERROR]
    assert amqp.drain(queue) == ["fits"]


def test_an_operator_sees_a_device_among_the_connections_and_can_close_it(device, http, tenant, vhost):
    sensor = device(login=tenant)
    eventually(lambda: [(c["protocol"], c["client_properties"]["client_id"])
                        for c in http.get("vhosts", vhost, "connections")], [("MQTT 5-0", sensor.name)])
    http.call("DELETE", "connections", http.get("vhosts", vhost, "connections")[0]["name"])
    assert sensor.is_thrown_out()


def test_a_prefix_of_the_user_name_picks_a_vhost_with_its_own_topics_and_client_identifiers(device, tenant, topic):
    outside = device()
    inside = device(outside.name, login=tenant)
    outside.listen(topic)
    inside.listen(topic)
    inside.send(topic, "inside")
    outside.send(topic, "outside")
    assert (inside.next().payload, outside.next().payload) == (b"inside", b"outside")


def test_publishing_needs_write_access_to_the_exchange_and_subscribing_read_access(device, http, tenant, topic, vhost):
    http.put("permissions", vhost, vhost, **dict.fromkeys(["configure", "write", "read"], "^mqtt-subscription-"))
    assert device(login=tenant).listen(topic) == NOT_AUTHORIZED
    assert device(version="3.1.1", login=tenant).listen(topic) == 0x80
    publisher = device(login=tenant)
    publisher.publish(topic, "m")
    assert publisher.is_thrown_out()


def test_topic_permissions_confine_a_device_to_topics_that_hold_its_identifier(device, http, tenant, vhost):
    own = r"^devices\.{client_id}\."
    http.put("topic-permissions", vhost, vhost, exchange="amq.topic", write=own, read=own)
    lamp = device("lamp", login=tenant)
    assert (lamp.listen("devices/lamp/#"), device("door", login=tenant).listen("devices/lamp/#")) == (1, NOT_AUTHORIZED)
    intruder = device("fan", login=tenant)
    intruder.publish("devices/lamp/state", "forged")
    assert intruder.is_thrown_out()
    lamp.send("devices/lamp/state", "on")
    assert lamp.next().payload == b"on"


# WebSockets


@pytest.mark.parametrize("version", ["3.1.1", "5.0"])
def test_a_websocket_client_exchanges_large_messages_with_a_tcp_one_and_leaves_a_will(device, topic, version):
    browser, sensor, body = device(version=version, web=True, will=will(topic, "gone")), device(), os.urandom(200_000)
    browser.listen(f"{topic}/down")
    sensor.listen(topic)
    sensor.send(f"{topic}/down", body)
    browser.send(topic, browser.next().payload)
    browser.crash()
    assert [message.payload for message in sensor.take(2)] == [body, b"gone"]


def test_packets_need_not_line_up_with_websocket_messages(broker):
    connect, ping = b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00", b"\xc0\x00"
    url, received = f"ws://{broker.host}:{broker.port_of('web_mqtt')}/ws", b""
    with closing(websocket.create_connection(url, TIMEOUT, subprotocols=["mqtt"], http_no_proxy=["*"])) as web:
        assert web.getheaders()["sec-websocket-protocol"] == "mqtt"
        for piece in connect[:1], connect[1:5], connect[5:] + ping + ping[:1], ping[1:]:
            web.send_binary(piece)
        while len(received) < 8:
            received += web.recv()
    assert received == b"\x20\x02\x00\x00" + b"\xd0\x00" * 2


# What the specification demands and RabbitMQ lacks


@every_version
def test_qos_2_is_granted_and_delivers_each_message_once_in_order(device, topic, version):
    subscriber, messages = device(version=version), [str(n) for n in range(50)]
    assert subscriber.listen(topic, 2) == 2
    device(version=version).send(topic, *messages, qos=2)
    assert [(m.payload.decode(), m.qos) for m in subscriber.take(50)] == [(body, 2) for body in messages]
    assert subscriber.is_idle()


def test_a_qos_2_message_sent_again_after_a_lost_connection_is_delivered_once(device, topic):
    subscriber, before = device(), device(version="3.1.1", keeps=60)
    subscriber.listen(topic, 2)
    before.acknowledges = False
    packet_id = before.publish(topic, "pay", 2).mid
    before.answer(paho.PUBREC, packet_id)
    before.crash()
    after = device(before.name, "3.1.1", keeps=60)
    after._send_publish(packet_id, topic.encode(), b"pay", 2, dup=True)
    after.answer(paho.PUBREC, packet_id)
    after._send_pubrel(packet_id)
    after.answer(paho.PUBCOMP, packet_id)
    after.send(topic, "next", qos=2)  # with the same packet identifier, which is free again
    assert payloads(subscriber.take(2)) == ["pay", "next"] and subscriber.is_idle()


def test_a_message_that_comes_again_keeps_its_packet_identifier(device, topic):
    before, publisher = device(keeps=60), device()
    before.listen(topic)
    publisher.send(topic, "done")
    before.next()
    before.acknowledges = False
    publisher.send(topic, "open")
    first = before.next()
    before.crash()
    again = device(before.name, keeps=60).next()
    assert (again.payload, again.mid) == (b"open", first.mid)


@pytest.mark.parametrize("version", ["3.1.1", "5.0"])
def test_each_group_of_a_shared_subscription_gets_a_message_once_among_its_members(device, topic, version):
    first, second, auditor = (device(version=version) for _ in range(3))
    for member, group in (first, "workers"), (second, "workers"), (auditor, "audit"):
        assert member.listen(f"$share/{group}/{topic}/+") == 1
    publisher, jobs = device(), list("0123456789")
    publisher.send(f"{topic}/jobs", *jobs)
    assert payloads(auditor.take(10)) == jobs
    eventually(lambda: [first.is_idle(), second.is_idle()] and sorted(payloads(first.arrived + second.arrived)), jobs)
    assert first.arrived and second.arrived
    first.answer(paho.UNSUBACK, first.unsubscribe(f"$share/workers/{topic}/+")[1])
    second.arrived.clear()
    publisher.send(f"{topic}/jobs", *jobs)
    assert payloads(second.take(10)) == jobs


def test_a_wildcard_subscription_gets_every_retained_message_that_it_matches(device, topic):
    publisher, subscriber = device(), device()
    for suffix in "hall/lamp", "attic/lamp", "attic/door", "attic/lamp/colour":
        publisher.send(f"{topic}/{suffix}", suffix, retain=True)
    subscriber.listen(f"{topic}/+/lamp")
    assert sorted(payloads(subscriber.take(2))) == ["attic/lamp", "hall/lamp"] and subscriber.is_idle()
    subscriber.listen(f"{topic}/attic/#")
    assert sorted(payloads(subscriber.take(3))) == ["attic/door", "attic/lamp", "attic/lamp/colour"]


def test_a_message_is_retained_and_cleared_for_the_whole_cluster(device, mqtt_cluster, topic):
    early, late = device(node=mqtt_cluster[1]), device()
    device().send(topic, "m", retain=True)
    early.listen(topic)
    message = early.next()
    assert (message.payload, message.retain) == (b"m", True)
    device(node=mqtt_cluster[2]).send(topic, "", retain=True)
    late.listen(topic)
    assert late.is_idle() or payloads(late.arrived) == [""]


def test_a_delayed_will_can_be_retained(device, topic):
    watcher, late = device(), device()
    watcher.listen(topic)
    device(keeps=60, will=will(topic, "offline", retain=True, WillDelayInterval=1)).crash()
    assert watcher.next().payload == b"offline"
    late.listen(topic)
    assert [(m.payload, m.retain) for m in late.take(1)] == [(b"offline", True)]


def test_dots_and_stars_are_ordinary_characters_in_a_topic(device, topic):
    one_level, literal, publisher = device(), device(), device()
    one_level.listen(f"{topic}/+")
    literal.listen(f"{topic}/*")
    for suffix in "10/0/0/1", "lamp", "10.0.0.1", "*":
        publisher.send(f"{topic}/{suffix}", "m")
    assert [message.topic for message in one_level.take(3)] == [f"{topic}/lamp", f"{topic}/10.0.0.1", f"{topic}/*"]
    assert literal.next().topic == f"{topic}/*"


def test_a_leading_wildcard_does_not_match_a_topic_that_starts_with_a_dollar(device, topic):
    broad, exact, publisher = device(), device(), device()
    broad.listen(f"+/{topic}")
    exact.listen(f"$private/{topic}")
    publisher.send(f"$private/{topic}", "hidden")
    publisher.send(f"public/{topic}", "seen")
    assert (broad.next().payload, exact.next().payload) == (b"seen", b"hidden")
