"""AMQP 1.0 on the AMQP port: addresses, outcomes, credit, filters, conversions and the management link."""
import json
import os
import socket
import time
import uuid
from contextlib import ExitStack
from datetime import datetime
from fnmatch import fnmatchcase

import pytest
from proton import Message, int32, symbol, timestamp, ulong

from amqp10_client import (ACCEPTED, MODIFIED, REJECTED, RELEASED, Ended, Management, annotations, described, dialler,
                           ends, message, queue_address, sql, starting_at, texts)
from support import QUIET, TIMEOUT, dead_letters_to, deaths, eventually, unique

HISTORY = ["m0", "m1", "m2", "m3", "m4"]


@pytest.fixture
def dial(broker, connect):
    """Its connections close before what the test declared is deleted."""
    with dialler(broker) as open_peer:
        yield open_peer


@pytest.fixture
def peer(dial):
    return dial()


@pytest.fixture
def manage(peer):
    return Management(peer)


@pytest.fixture
def login(http):
    name, password = unique("user"), unique("password")
    http.put("users", name, password=password, tags="")
    yield name, password
    http.request("DELETE", "users", name)


# Connections


def test_the_broker_announces_what_clients_look_for(peer):
    assert {"ANONYMOUS-RELAY", "LINK_PAIR_V1_0"} <= set(peer.connection.remote_offered_capabilities)
    server = peer.connection.remote_properties
    assert int(server["version"].split(".")[0]) >= 4
    assert server["product"] and "@" in server["node"]
    assert (peer.transport.remote_max_frame_size, peer.transport.remote_idle_timeout) == (131072, 30)


def test_a_wrong_password_fails_in_sasl(dial):
    with ends("transport", "amqp:unauthorized-access", "Authentication failed*"):
        dial(login=("guest", "wrong"))


def test_an_anonymous_client_is_guest(amqp, dial):
    queue = amqp.queue()
    dial(mechanism="ANONYMOUS").to(queue).send(message("m", user_id=b"guest"))
    assert amqp.get(queue).properties.user_id == "guest"


def test_a_client_that_skips_sasl_is_shown_the_sasl_header(broker):
    with socket.create_connection((broker.host, broker.port), TIMEOUT) as raw:
        raw.sendall(b"AMQP\x00\x01\x00\x00")
        assert raw.makefile("rb").read(8) == b"AMQP\x03\x01\x00\x00"


def test_the_hostname_picks_the_virtual_host(vhost, connect, dial):
    tenant = connect(vhost=vhost)
    queue = tenant.queue()
    dial(vhost=vhost).to(queue).send("m")
    assert tenant.drain(queue) == ["m"]
    with ends("link", "amqp:not-found"):
        dial().to(queue)


def test_a_quiet_connection_gets_frames_within_its_idle_timeout(amqp, dial):
    queue, peer = amqp.queue(), dial(idle_timeout=2)
    peer.sleep(2.5)
    peer.to(queue).send("still here")
    assert amqp.drain(queue) == ["still here"]


def test_an_operator_sees_the_connection_and_can_close_it(vhost, dial, http):
    peer = dial(vhost=vhost)
    eventually(lambda: [each.get("protocol") for each in http.get("vhosts", vhost, "connections")], ["AMQP 1-0"])
    [connection] = http.get("vhosts", vhost, "connections")
    http.call("DELETE", "connections", connection["name"], headers={"X-Reason": "maintenance"})
    with ends("connection", "amqp:internal-error", "Connection forced: *maintenance*"):
        peer.sleep(TIMEOUT / 2)


@pytest.mark.parametrize("attempt, complaint", [
    (lambda peer: peer.to("jobs"), "write access to exchange 'amq.default'"),
    (lambda peer: peer.sender(None).send(message("m", address="/exchanges/amq.fanout")),
     "write access to exchange 'amq.fanout'"),
    (lambda peer: peer.read("jobs"), "read access to queue 'jobs'"),
    (lambda peer: Management(peer)("DELETE", "/queues/jobs"), "configure access to queue 'jobs'"),
], ids=["send", "relay", "receive", "manage"])
def test_a_missing_permission_ends_the_session(vhost, login, connect, dial, http, attempt, complaint):
    connect(vhost=vhost).queue(name="jobs")
    http.put("permissions", vhost, login[0], configure="^mine$", write="^mine$", read="^mine$")
    peer = dial(vhost=vhost, login=login)
    with ends("session", "amqp:unauthorized-access", f"{complaint} in vhost '{vhost}' refused for user '{login[0]}'"):
        attempt(peer)


def test_a_message_cannot_claim_another_user(amqp, peer):
    queue = amqp.queue()
    with ends("link", "amqp:unauthorized-access", "user_id property set to 'other' but authenticated user was*"):
        peer.to(queue).send(message("m", user_id=b"other"))
    assert amqp.ready(queue) == 0


# Addresses


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_every_queue_type_delivers_in_order(amqp, peer, kind):
    queue = amqp.queue(kind)
    receiver = peer.read(queue)
    peer.to(queue).send(*HISTORY)
    assert texts(receiver.take(5)) == HISTORY


def test_an_exchange_address_routes_by_its_key_or_by_the_empty_key(amqp, peer):
    exchange = amqp.exchange("direct")
    keyed, plain = amqp.bound_queue(exchange, "eu"), amqp.bound_queue(exchange, "")
    peer.sender(f"/exchanges/{exchange}/eu").send("keyed")
    peer.sender(f"/exchanges/{exchange}").send(message("plain", subject="eu"))
    assert amqp.drain(plain) == ["plain"]
    delivery = peer.read(keyed).next()
    assert (delivery.text, delivery.annotations) == ("keyed", {"x-exchange": exchange, "x-routing-key": "eu"})


def test_names_and_keys_in_addresses_are_percent_encoded(amqp, peer):
    queue = amqp.queue(name=unique("a/b é+%"))
    amqp.channel.queue_bind(queue, "amq.direct", "x/y z")
    peer.sender("/exchanges/amq.direct/x%2Fy%20z").send("routed")
    peer.to(queue).send("direct")
    assert texts(peer.read(queue).take(2)) == ["routed", "direct"]


def test_a_link_without_an_address_sends_each_message_where_it_says(amqp, peer):
    exchange = amqp.exchange("topic")
    bound, named = amqp.bound_queue(exchange, "a.*"), amqp.queue()
    peer.sender(None).send(message("1", address=f"/exchanges/{exchange}/a.b"), message("2", address=f"/queues/{named}"))
    assert (amqp.drain(bound), amqp.drain(named)) == (["1"], ["2"])


@pytest.mark.parametrize("to, condition", [
    ("/exchanges/missing", "amqp:not-found"), ("nonsense", "amqp:precondition-failed"),
    (None, "amqp:precondition-failed")])
def test_a_link_without_an_address_rejects_a_bad_destination_and_carries_on(amqp, peer, to, condition):
    queue, relay = amqp.queue(), peer.sender(None)
    state = relay.outcome(message("lost", address=to))
    assert (state.type, state.condition.name) == (REJECTED, condition)
    relay.send(message("m", address=queue_address(queue)))
    assert amqp.drain(queue) == ["m"]


def test_the_x_cc_annotation_adds_routing_keys(amqp, peer):
    exchange = amqp.exchange("direct")
    queues = [amqp.bound_queue(exchange, key) for key in "abc"]
    peer.sender(f"/exchanges/{exchange}/a").send(message("m", annotations=annotations({"x-cc": ["c"]})))
    assert [amqp.drain(queue) for queue in queues] == [["m"], [], ["m"]]


@pytest.mark.parametrize("role, address, condition, text", [
    ("sender", "/queues/missing", "amqp:not-found", "no queue 'missing' in vhost '/'"),
    ("receiver", "/queues/missing", "amqp:not-found", "no queue 'missing' in vhost '/'"),
    ("sender", "/exchanges/missing/key", "amqp:not-found", "no exchange 'missing' in vhost '/'"),
    ("sender", "/exchanges/amq.direct/a/b", "amqp:invalid-field", "*"),
])
def test_a_bad_address_costs_only_its_link(amqp, peer, role, address, condition, text):
    with ends("link", condition, text):
        getattr(peer, role)(address)
    assert peer.to(amqp.queue()).outcome("m").type == ACCEPTED


def test_deleting_a_queue_detaches_its_receiver(amqp, peer, kind):
    queue = amqp.queue(kind)
    receiver = peer.read(queue)
    amqp.channel.queue_delete(queue)
    with ends("link", "amqp:resource-deleted"):
        receiver.next()


def test_a_dynamic_source_is_a_queue_that_lasts_as_long_as_its_link(amqp, dial, peer):
    receiver = peer.receiver(None, dynamic="temporary-queue")
    address = receiver.link.remote_source.address
    dial().sender(address).send("m")
    assert receiver.next().text == "m"
    receiver.detach()
    with ends("link", "amqp:not-found"):
        peer.sender(address)


def test_a_reply_reaches_a_requester_that_has_no_queue(amqp, dial, peer):
    requests, server = amqp.queue(), dial()
    replies = peer.receiver(None, settled=True, dynamic="rabbitmq:volatile-queue")
    peer.to(requests).send(message("ping", id="7", reply_to=replies.link.remote_source.address))
    request = server.read(requests).next().message
    assert request.reply_to.startswith("/queues/amq.rabbitmq.reply-to.")
    server.sender(None).send(message("pong", address=request.reply_to, correlation_id=request.id))
    reply = replies.next()
    assert (reply.text, reply.message.correlation_id) == ("pong", "7")


# Outcomes


def test_a_message_that_no_queue_wants_is_released(amqp, peer):
    assert peer.sender(f"/exchanges/{amqp.exchange('fanout')}").outcome("m").type == RELEASED


def test_a_full_queue_rejects_and_later_accepts_again(amqp, peer):
    queue = amqp.queue(arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    sender = peer.to(queue)
    assert [sender.outcome(text).type for text in "12"] == [ACCEPTED, REJECTED]
    assert amqp.drain(queue) == ["1"]
    assert sender.outcome("3").type == ACCEPTED


def test_a_rejection_names_the_queue_and_the_reason(amqp, peer):
    queue = amqp.queue(arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    assert peer.to(queue).outcome("m").condition.info == {"queue": queue, "reason": "maxlen"}


def test_detaching_returns_what_was_not_accepted(amqp, peer, kind):
    queue = amqp.queue(kind)
    peer.to(queue).send(*"123")
    receiver = peer.read(queue, 3)
    receiver.take(3)[1].settle()
    receiver.detach()
    eventually(lambda: amqp.ready(queue), 2)
    assert amqp.drain(queue) == ["1", "3"]


def test_a_lost_connection_returns_what_it_held(amqp, dial, peer, kind):
    queue, doomed = amqp.queue(kind), dial()
    peer.to(queue).send("m")
    assert doomed.read(queue).next().message.first_acquirer
    doomed.socket.shutdown(socket.SHUT_RDWR)
    again = peer.read(queue).next()
    assert (again.text, again.message.first_acquirer) == ("m", False)


def test_settled_links_need_no_outcomes_in_either_direction(amqp, peer, kind):
    queue = amqp.queue(kind)
    receiver, sender = peer.read(queue, settled=True), peer.to(queue, settled=True)
    for text in "12":
        sender.start(text)
    assert [(each.text, each.delivery.settled) for each in receiver.take(2)] == [("1", True), ("2", True)]
    receiver.detach()
    assert peer.read(queue).is_idle()


@pytest.mark.parametrize("outcome, failed, count", [(RELEASED, False, 0), (MODIFIED, False, 0), (MODIFIED, True, 1)],
                         ids=["released", "modified", "failed"])
def test_a_returned_message_counts_a_delivery_only_if_that_failed(amqp, peer, outcome, failed, count):
    queue = amqp.queue("quorum")
    peer.to(queue).send("m")
    receiver = peer.read(queue)
    receiver.next().settle(outcome, failed)
    again = receiver.next().message
    assert (again.delivery_count, again.first_acquirer) == (count, False)


def test_a_quorum_queue_keeps_the_annotations_of_a_modified_outcome(amqp, peer):
    queue = amqp.queue("quorum")
    peer.to(queue).send(message("m", annotations=annotations({"x-opt-kept": "a", "x-opt-step": 1})))
    receiver = peer.read(queue)
    receiver.next().settle(MODIFIED, changes={"x-opt-step": 2, "x-opt-why": "busy"})
    found = receiver.next().annotations
    assert [found[f"x-opt-{key}"] for key in ("kept", "step", "why")] == ["a", 2, "busy"]


@pytest.mark.parametrize("outcome", [REJECTED, MODIFIED], ids=["rejected", "undeliverable"])
def test_a_refused_message_is_dead_lettered_with_its_history(amqp, peer, kind, outcome):
    dead = amqp.queue()
    queue = amqp.queue(kind, dead_letters_to(dead))
    peer.to(queue).send("m")
    peer.read(queue).next().settle(outcome, undeliverable=True)
    found = peer.read(dead).next().annotations
    [death] = found["x-opt-deaths"]
    assert (death["queue"], death["reason"], death["count"]) == (queue, "rejected", 1)
    assert list(death["routing-keys"]) == [queue]
    assert (found["x-first-death-queue"], found["x-last-death-reason"]) == (queue, "rejected")


def test_failed_deliveries_run_into_the_delivery_limit(amqp, peer):
    dead = amqp.queue()
    queue = amqp.queue("quorum", {"x-delivery-limit": 2} | dead_letters_to(dead))
    peer.to(queue).send("poison")
    receiver = peer.read(queue)
    for _ in range(3):
        receiver.next().settle(MODIFIED, failed=True)
    assert deaths(amqp.consume(dead).next()) == [(queue, "delivery_limit", 1)]
    assert receiver.is_idle()


def test_the_header_sets_priority_and_time_to_live(amqp, peer):
    dead = amqp.queue()
    queue = amqp.queue(arguments={"x-max-priority": 9} | dead_letters_to(dead))
    peer.to(queue).send(message("brief", priority=9, ttl=0.05), message("low", priority=1), message("high", priority=8))
    assert deaths(amqp.consume(dead).next()) == [(queue, "expired", 1)]
    assert texts(peer.read(queue).take(2)) == ["high", "low"]


# Flow control


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_only_credit_brings_more_messages(amqp, peer, kind):
    queue = amqp.queue(kind)
    receiver = peer.read(queue, credit=2)
    peer.to(queue).send(*HISTORY)
    for delivery in receiver.take(2):
        delivery.settle()
    assert receiver.is_idle()
    receiver.link.flow(1)
    assert receiver.next().text == "m2"
    assert receiver.is_idle()


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_a_drain_delivers_what_is_there_and_uses_up_the_rest_of_the_credit(amqp, peer, kind):
    queue = amqp.queue(kind)
    receiver, sender = peer.read(queue, credit=0), peer.to(queue)
    assert receiver.drain(3) == []
    sender.send(*"12")
    assert receiver.is_idle()
    assert texts(receiver.drain(10)) == ["1", "2"]
    sender.send("3")
    assert receiver.is_idle()
    assert texts(receiver.drain(1)) == ["3"]


def test_credit_and_windows_are_renewed_through_a_long_run(amqp, peer, kind):
    queue, numbers = amqp.queue(kind), [str(n) for n in range(3000)]
    sender = peer.to(queue)
    deliveries = [sender.start(number) for number in numbers]
    peer.wait(lambda: all(delivery.settled for delivery in reversed(deliveries)))
    assert {delivery.remote_state for delivery in deliveries} == {ACCEPTED}
    assert texts(peer.read(queue, len(numbers)).take(len(numbers))) == numbers


def test_the_receiver_of_higher_priority_is_served_while_it_has_credit(amqp, peer, kind):
    queue = amqp.queue(kind)
    low, high = peer.read(queue), peer.read(queue, 2, properties={"rabbitmq:priority": int32(5)})
    peer.to(queue).send(*"123")
    assert (texts(high.take(2)), low.next().text) == (["1", "2"], "3")


def test_a_single_active_receiver_hands_over_when_it_detaches(amqp, peer, kind):
    queue = amqp.queue(kind, {"x-single-active-consumer": True})
    first, second, sender = peer.read(queue), peer.read(queue), peer.to(queue)
    sender.send(*"12")
    for delivery in first.take(2):
        delivery.settle()
    assert second.is_idle()
    first.detach()
    sender.send("3")
    assert second.next().text == "3"


def test_an_alarm_stops_sending_but_not_receiving_on_the_same_session(amqp, ctl, http, peer):
    backlog, queue = amqp.queue(), amqp.queue()
    amqp.publish(backlog, "backlog")
    sender = peer.to(queue)
    usual = json.loads(ctl("status", "--formatter", "json"))["disk_free_limit"]
    with ExitStack() as undo:
        undo.callback(ctl, "set_disk_free_limit", str(usual))
        ctl("set_disk_free_limit", str(10 ** 18))
        eventually(lambda: http.request("GET", "health", "checks", "alarms").status_code, 503)
        peer.sleep(QUIET)
        held = sender.start("held")
        assert peer.read(backlog).next().text == "backlog"
        peer.sleep(QUIET)
        assert not held.settled
    peer.wait(lambda: held.settled)
    assert peer.read(queue).next().text == "held"


# Messages


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_the_bare_message_and_the_footer_arrive_byte_for_byte(amqp, peer, kind):
    sent = b"".join([  # in encodings that are longer than they need be
        b"\x00\x53\x73\xd0\x00\x00\x00\x0d\x00\x00\x00\x01\x80" + (7).to_bytes(8, "big"),  # properties
        b"\x00\x53\x74\xc1\x0c\x02\xb1\x00\x00\x00\x01k\x71\x00\x00\x00\x01",  # application properties
        b"\x00\x53\x75\xb0\x00\x00\x00\x03one", b"\x00\x53\x75\xa0\x03two",  # two data sections
        b"\x00\x53\x78\xc1\x0b\x02\xa3\x05x-sum\xa0\x01\xff"])  # footer
    queue = amqp.queue(kind)
    receiver = peer.read(queue)
    peer.to(queue).send(sent)
    assert receiver.next().encoded.endswith(sent)


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_a_large_message_crosses_in_frames_of_the_size_each_side_asked_for(amqp, dial, kind):
    queue, body, peer = amqp.queue(kind), os.urandom(3_000_000), dial(max_frame_size=4096)
    receiver = peer.read(queue)
    peer.to(queue).send(message(body), "next")
    assert [bytes(each.message.body) for each in receiver.take(2)] == [body, b"next"]


def test_a_message_over_the_announced_size_is_refused(amqp, peer):
    queue = amqp.queue()
    sender = peer.to(queue)
    assert sender.link.remote_max_message_size == 16 * 2 ** 20
    with pytest.raises(Ended, match="amqp:link:message-size-exceeded"):
        sender.send(message(bytes(16 * 2 ** 20 + 1)))
    assert amqp.ready(queue) == 0


# Streams


@pytest.mark.parametrize("offset, start", [("first", 0), (ulong(3), 3), ("last", 4), (symbol("next"), 5), ("1h", 0)])
def test_a_stream_is_read_from_the_offset_in_the_filter(amqp, peer, offset, start):
    stream = amqp.queue("stream")
    sender = peer.to(stream)
    sender.send(*HISTORY)
    receiver = peer.read(stream, filters=starting_at(offset))
    sender.send("live")
    seen = [(each.annotations["x-stream-offset"], each.text) for each in receiver.take(6 - start)]
    assert seen == list(enumerate(HISTORY + ["live"]))[start:]


def test_a_timestamp_skips_what_a_stream_stored_before_it(amqp, peer):
    stream = amqp.queue("stream")
    sender = peer.to(stream)
    sender.send("earlier")
    moment = int(time.time()) + 1
    peer.wait(lambda: time.time() > moment + 0.1)
    sender.send("later")
    assert peer.read(stream, filters=starting_at(timestamp(moment * 1000))).next().text == "later"


@pytest.mark.parametrize("filters, wanted", [
    (described("rabbitmq:stream-filter", "eu"), "ac"),
    (described("rabbitmq:stream-filter", ["us"]) | described("rabbitmq:stream-match-unfiltered", True), "bd"),
    (described("amqp:properties-filter", {symbol("subject"): "order.paid"}), "b"),
    (described("amqp:properties-filter", {symbol("subject"): "&p:order."}), "ab"),
    (described("amqp:application-properties-filter", {"region": "eu", "total": 30}), "c"),
    (described("amqp:properties-filter", {symbol("subject"): "&s:.new"})
     | described("amqp:application-properties-filter", {"region": "eu"}), "ac"),
    (sql("region = 'eu' AND total * 2 > 25"), "c"),
    (sql("properties.subject LIKE 'order.%' AND region IN ('us', 'asia') OR region IS NULL"), "bd"),
    (sql("NOT (region = 'eu') OR header.priority > 7"), "ab"),
], ids=["value", "unfiltered", "property", "prefix", "application", "both", "sql", "sql-like", "sql-unknown"])
def test_a_filter_selects_messages_from_a_stream(amqp, peer, filters, wanted):
    def tagged(text, subject, region, total, priority=4):
        return message(text, subject=subject, priority=priority, properties={"region": region, "total": total},
                       annotations=annotations({"x-stream-filter-value": region}))

    stream = amqp.queue("stream")
    peer.to(stream).send(tagged("a", "order.new", "eu", 10, priority=9), tagged("b", "order.paid", "us", 20),
                         tagged("c", "user.new", "eu", 30), "d")
    receiver = peer.read(stream, filters=starting_at("first") | filters)
    assert receiver.filters_in_force() == {"rabbitmq:stream-offset-spec", *filters}
    assert texts(receiver.take(len(wanted))) == list(wanted)
    assert receiver.is_idle()


@pytest.mark.parametrize("unusable", [sql("total >"), described("example:no-such-filter", "x")], ids=["sql", "unknown"])
def test_a_filter_that_is_not_applied_is_left_out_of_the_answer(amqp, peer, unusable):
    receiver = peer.read(amqp.queue("stream"), filters=starting_at("first") | unusable)
    assert receiver.filters_in_force() == {"rabbitmq:stream-offset-spec"}


# Between AMQP 1.0 and 0-9-1


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_an_0_9_1_consumer_gets_sections_as_properties_and_headers(amqp, peer, kind):
    queue, identity = amqp.queue(kind), uuid.uuid4()
    consumer = amqp.consume(queue, prefetch=1)
    peer.to(queue).send(message(
        b"\x00\xff", durable=True, priority=3, ttl=60, id=identity, correlation_id=ulong(42), reply_to="/queues/back",
        content_type="text/plain", content_encoding="gzip", creation_time=1700000000.5, group_id="shop",
        properties={"text": "é", "number": int32(-5), "flag": True, "when": timestamp(1700000000999)},
        annotations=annotations({"x-trace": "abc"})))
    got = consumer.next()
    expected = {"delivery_mode": 2, "priority": 3, "expiration": "60000", "message_id": identity.urn,
                "correlation_id": "42", "reply_to": "back", "content_type": "text/plain",
                "content_encoding": "gzip", "timestamp": 1700000000, "app_id": "shop", "type": None}
    assert {name: getattr(got.properties, name) for name in expected} == expected
    headers = {"text": "é", "number": -5, "flag": True, "when": datetime(2023, 11, 14, 22, 13, 20), "x-trace": "abc"}
    got.headers["when"] = got.headers["when"].replace(tzinfo=None)
    assert {name: got.headers[name] for name in headers} == headers
    assert (got.body, got.method.exchange, got.method.routing_key) == (b"\x00\xff", "", queue)


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_a_1_0_receiver_gets_properties_and_headers_as_sections(amqp, peer, kind):
    queue, identity = amqp.queue(kind), uuid.uuid4()
    receiver = peer.read(queue)
    amqp.publish(queue, b"\x00\xff", delivery_mode=2, priority=3, expiration="60000", message_id=identity.urn,
                 correlation_id="42", content_type="text/plain", timestamp=1700000000, app_id="shop", type="order",
                 user_id=amqp.user, reply_to="a/b",
                 headers={"text": "é", "number": 7, "nested": {"a": 1}, "x-trace": "abc"})
    delivery = receiver.next()
    expected = {"durable": True, "priority": 3, "ttl": 60, "id": identity, "correlation_id": "42",
                "content_type": "text/plain", "creation_time": 1700000000, "group_id": "shop",
                "user_id": amqp.user.encode(), "properties": {"text": "é", "number": 7}, "body": b"\x00\xff",
                "inferred": True, "reply_to": "/queues/a%2Fb"}
    assert {name: getattr(delivery.message, name) for name in expected} == expected
    assert [delivery.annotations[key] for key in ("x-trace", "x-basic-type", "x-routing-key")] == [
        "abc", "order", queue]


def test_a_body_that_is_a_value_reaches_0_9_1_still_encoded(amqp, peer):
    queue = amqp.queue()
    peer.to(queue).send(Message(body="hi"))
    got = amqp.get(queue)
    assert (got.properties.type, got.body) == ("amqp-1.0", b"\x00\x53\x77\xa1\x02hi")


def test_a_headers_exchange_matches_application_properties(amqp, peer):
    exchange = amqp.exchange("headers")
    queue = amqp.bound_queue(exchange, arguments={"x-match": "all", "format": "pdf", "pages": 2})
    sender = peer.sender(f"/exchanges/{exchange}")
    outcomes = [sender.outcome(message(str(n), properties={"format": "pdf", "pages": n})).type for n in (1, 2)]
    assert (outcomes, amqp.drain(queue)) == ([RELEASED, ACCEPTED], ["2"])


# The management link


def test_a_queue_is_declared_inspected_purged_and_deleted(amqp, manage, peer, kind):
    queue = unique("a/b")
    path, arguments = queue_address(queue), {"x-queue-type": kind, "x-max-length": 10}
    status, made = manage("PUT", path, {"durable": True, "arguments": arguments})
    assert (status, made["name"], made["vhost"], made["type"], made["arguments"]) == (201, queue, "/", kind, arguments)
    assert (made["durable"], made["exclusive"], made["auto_delete"]) == (True, False, False)
    assert made["leader"] in list(made["replicas"])
    assert manage("PUT", path, {"arguments": arguments})[0] == 200
    sender = peer.to(queue)
    sender.send(*"123")
    status, found = manage("GET", path)
    assert (status, found["message_count"], found["consumer_count"]) == (200, 3, 0)
    assert manage("DELETE", f"{path}/messages") == (200, {"message_count": 3})
    sender.send("4")
    assert manage("DELETE", path) == (200, {"message_count": 1})
    assert not amqp.has_queue(queue)


def test_a_request_that_fails_gets_a_status_and_leaves_the_link_usable(amqp, manage):
    queue, exchange = amqp.queue(), amqp.exchange("topic")
    for request, status, text in [
        (("GET", "/queues/missing"), 404, "queue 'missing' in vhost '/' not found"),
        (("PUT", f"/queues/{queue}", {"arguments": {"x-max-length": 1}}), 409, "inequivalent arg 'x-max-length'*"),
        (("PUT", f"/exchanges/{exchange}", {"type": "fanout"}), 409, "inequivalent arg 'type'*"),
        (("PUT", "/exchanges/odd", {"type": "odd"}), 400, "unknown exchange type 'odd'"),
        (("PUT", "/queues/amq.mine", {"durable": True}), 403, "*starts with reserved prefix 'amq.'"),
        (("POST", "/bindings", {"source": "missing", "destination_queue": queue, "binding_key": "", "arguments": {}}),
         400, "no exchange 'missing' in vhost '/'"),
    ]:
        answer = manage(*request)
        assert answer[0] == status and fnmatchcase(answer[1], text), answer


def test_exchanges_and_bindings_are_made_found_and_removed(amqp, manage, peer):
    outer, inner, queue = unique("exchange"), amqp.exchange("fanout"), amqp.queue()
    assert manage("PUT", f"/exchanges/{outer}", {"type": "topic"}) == (204, None)
    to_exchange = {"source": outer, "destination_exchange": inner, "binding_key": "a.*", "arguments": {}}
    to_queue = {"source": inner, "destination_queue": queue, "binding_key": "", "arguments": {"note": "n"}}
    assert [manage("POST", "/bindings", binding)[0] for binding in (to_exchange, to_queue)] == [204, 204]
    sender = peer.sender(f"/exchanges/{outer}/a.b")
    sender.send("m")
    assert amqp.drain(queue) == ["m"]

    # A binding with arguments is deleted by the location that a search gives; one without, by a path anyone can build.
    status, [found] = manage("GET", f"/bindings?src={inner}&dstq={queue}&key=")
    assert (status, manage("DELETE", found.pop("location"))[0], found) == (200, 204, to_queue)
    assert sender.outcome("m").type == RELEASED
    assert manage("DELETE", f"/bindings/src={outer};dste={inner};key=a.%2A;args=")[0] == 204
    assert manage("GET", f"/bindings?src={outer}&dste={inner}&key=a.%2A") == (200, [])
    assert manage("DELETE", f"/exchanges/{outer}")[0] == 204
    with ends("link", "amqp:not-found"):
        peer.sender(f"/exchanges/{outer}")


def test_an_exclusive_queue_belongs_to_the_connection_that_declared_it(amqp, dial, peer):
    owner, queue = dial(), unique("queue")
    assert Management(owner)("PUT", queue_address(queue), {"exclusive": True})[0] == 201
    peer.to(queue).send("m")
    assert owner.read(queue).next().text == "m"
    with pytest.raises(Ended, match="amqp:resource-locked"):
        peer.read(queue)
    owner.close()
    eventually(lambda: amqp.has_queue(queue), False)
