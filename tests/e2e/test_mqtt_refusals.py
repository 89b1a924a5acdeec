"""An MQTT client cannot get round a limit or a permission, and a refusal costs no other message."""
from contextlib import suppress

import pytest

import mqtt_client
from conftest import scratch
from harness import Broker
from mqtt_client import (NOT_AUTHORIZED, PUBACK, PUBREC, PUBREL, QUOTA_EXCEEDED, SUBSCRIBE, acknowledgement, packet,
                         payloads, publication, string, will)
from support import eventually, unique

globals().update(mqtt_client.FIXTURES)


@pytest.fixture(scope="module")
def broker():
    with scratch(Broker, {"mqtt.max_subscriptions": 3}) as node:
        yield node.serve("mqtt").start()


@pytest.fixture
def small(new_broker):
    return new_broker({"mqtt.max_retained_messages": 1}).serve("mqtt").start()


def test_a_retained_will_needs_room(device, small):
    assert device(node=small).send("a", "1", retain=True) != [QUOTA_EXCEEDED]
    wills = [will("b", "gone", retain=True), will("a", "gone", retain=True), will("b", "gone")]
    assert [device(node=small, will=each).code for each in wills] == [QUOTA_EXCEEDED, 0, 0]


def test_topic_permissions_see_all_of_a_wills_long_topic(device, http, tenant, vhost):
    http.put("topic-permissions", vhost, vhost, exchange="amq.topic", write="^a+$", read=".*")
    topics = ["a" * 300, "a" * 300 + "/secret"]
    assert [device(login=tenant, will=will(each, "gone")).code for each in topics] == [0, NOT_AUTHORIZED]


def test_a_repeat_of_an_accepted_message_is_not_refused(device, small, wire):
    subscriber, other, first = device(node=small), wire(node=small), wire("meter", keeps=60, node=small)
    subscriber.listen("a")
    assert first.send(publication("a", "1", 2, retain=True)).next().kind == PUBREC
    for topic, payload in ("a", ""), ("b", "takes the room"):
        assert other.send(publication(topic, payload, 1, retain=True)).next().kind == PUBACK
    second = wire("meter", keeps=60, node=small)
    answer = second.send(publication("a", "1", 2, dup=True, retain=True)).next()
    assert (answer.kind, answer.reason) == (PUBREC, 0)
    second.send(acknowledgement(PUBREL, 1)).next()
    second.send(publication("a", "2", 2)).next()
    assert payloads(subscriber.take(3)) == ["1", "", "2"]


@pytest.mark.parametrize("configure, kept", [("^$", ["m"]), (".*", [])])
def test_a_clean_start_deletes_a_groups_queue_only_by_right(configure, device, http, kept, tenant, vhost):
    stranger = unique("stranger")
    http.put("users", stranger, password="secret", tags="")
    http.put("permissions", vhost, stranger, configure=configure, write="^$", read="^$")
    worker = device("worker", keeps=60, login=tenant)
    worker.listen("$share/g/jobs")
    worker.leave()
    device(login=tenant).send("jobs", "m")
    assert device("worker", login=(f"{vhost}:{stranger}", "secret")).code == 0
    worker = device("worker", keeps=60, login=tenant)
    worker.listen("$share/g/jobs")
    device(login=tenant).send("jobs", "last")
    assert payloads(worker.take(len(kept) + 1)) == [*kept, "last"]


def test_a_subscriber_that_does_not_read_cannot_pile_up_retained_messages(broker, topic, wire):
    assert wire().send(publication(topic, "x" * 100_000, 1, retain=True)).next().kind == PUBACK
    greedy = wire()
    with suppress(ConnectionError):
        greedy.send(packet(SUBSCRIBE, b"\0\1\0" + string(topic) + b"\0", 2) * 2000)
    eventually(lambda: "subscribes faster than it reads" in broker.log())
