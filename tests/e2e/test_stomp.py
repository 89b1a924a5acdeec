"""STOMP 1.0 to 1.2, over TCP and WebSockets, and how destinations map onto exchanges and queues."""
import os
import socket
import subprocess
import sys
import time

import pytest
import websocket

import stomp_client
from harness import ROOT
from stomp_client import CONNECT, VERSIONS, dashed, texts
from support import TIMEOUT, dead_letters_to, deaths, eventually

globals().update(stomp_client.FIXTURES)
every_version = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture
def wire(dial):
    return dial()


@pytest.fixture
def web(browse):
    return browse(subprotocols=["v10.stomp", "v12.stomp", "v11.stomp"])


# Connecting and framing


@pytest.mark.parametrize("offer, chosen", [("", "1.0"), ("accept-version:1.0,1.1\n", "1.1"),
                                           ("accept-version:1.2,1.0,9.9\n", "1.2")])
def test_the_highest_version_that_both_sides_speak_is_chosen(wire, offer, chosen):
    wire.send(f"CONNECT\n{offer}login:guest\npasscode:guest\n\n\0".encode())
    frame = wire.frame()
    assert (frame.cmd, frame.headers["version"]) == ("CONNECTED", chosen)


def test_a_wrong_password_or_an_unknown_host_is_refused(session):
    for refused in session(login=("guest", "wrong")), session(host="nowhere"):
        assert (refused.greeting.cmd, refused.greeting.headers["message"]) == ("ERROR", "Bad CONNECT")
        eventually(lambda: refused.connection.transport.socket, None)


def test_the_host_header_picks_the_vhost_whose_permissions_apply(amqp, connect, http, name, session, vhost):
    session(host=vhost).send(f"/queue/{name}", "m")
    assert (connect(vhost=vhost).drain(name), amqp.has_queue(name)) == (["m"], False)
    http.put("permissions", vhost, "guest", configure=".*", write=".*", read="^$")
    assert session(host=vhost).refusal("SUBSCRIBE", destination=f"/queue/{name}", id=1) == "access_refused"


def test_heart_beats_flow_to_a_client_that_asks_for_them(wire):
    assert wire.send(f"{CONNECT}heart-beat:0,10\n\n\0").frame().headers["heart-beat"] == "1000,0"
    assert wire.input.read(3) == b"\n\n\n"


def test_frames_may_use_crlf_arrive_in_pieces_and_repeat_a_header_whose_first_value_counts(amqp, wire):
    first, second = amqp.queue(), amqp.queue()
    frames = f"{CONNECT}\n\0\n\nSEND\ndestination:/amq/queue/{first}\ndestination:/amq/queue/{second}\nreceipt:r\n\nm\0"
    wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in frames.replace("\n", "\r\n").encode():
        wire.send(bytes([byte]))
        time.sleep(0.001)
    assert [wire.frame().cmd for _ in range(2)] == ["CONNECTED", "RECEIPT"]
    assert (amqp.drain(first), amqp.drain(second)) == (["m"], [])


def test_any_body_and_any_header_value_arrive_unchanged(name, session):
    body, value = bytes(range(256)) * 1000, "a:b\nc\\d ü"
    session().send(f"/queue/{name}", body, note=value)
    message = session().subscribe(f"/queue/{name}").next()
    assert (message.body, message.headers["note"], message.headers["content-length"]) == (body, value, "256000")


# Destinations


@every_version
def test_a_queue_destination_makes_a_durable_queue_that_holds_messages_for_a_subscriber(amqp, name, session, version):
    session(version).send(f"/queue/{name}", "a", "b")
    assert amqp.channel.queue_declare(name, durable=True).method.message_count == 2
    messages = session(version).subscribe(f"/queue/{name}", id="mine").take(2)
    assert texts(messages) == ["a", "b"]
    assert {(m.headers["destination"], m.headers["subscription"]) for m in messages} == {(f"/queue/{name}", "mine")}
    assert messages[0].headers["message-id"] != messages[1].headers["message-id"]


def test_subscribers_of_a_queue_take_turns_until_one_unsubscribes(name, session):
    leaving, staying = (session().subscribe(f"/queue/{name}", id=1) for _ in range(2))
    session().send(f"/queue/{name}", *"1234")
    assert sorted(texts(each.take(2)) for each in (leaving, staying)) == [list("13"), list("24")]
    leaving.do("UNSUBSCRIBE", id=1)
    session().send(f"/queue/{name}", *"56")
    assert texts(staying.take(2)) == list("56")


def test_a_topic_copies_to_whoever_is_subscribed_with_a_matching_pattern(name, session):
    sender = session()
    sender.send(f"/topic/{name}.eu.order", "too early")
    europe, everywhere = session().subscribe(f"/topic/{name}.eu.*"), session().subscribe(f"/topic/{name}.#")
    sender.send(f"/topic/{name}.us.order", "us")
    sender.send(f"/topic/{name}.eu.order", "eu")
    message = europe.next()
    assert (message.body, message.headers["destination"]) == (b"eu", f"/topic/{name}.eu.order")
    assert texts(everywhere.take(2)) == ["us", "eu"]


def test_an_exchange_destination_sends_with_a_routing_key_and_subscribes_with_a_binding(amqp, session):
    exchange = amqp.exchange("direct")
    bound, subscriber = amqp.bound_queue(exchange, "a/b"), session().subscribe(f"/exchange/{exchange}/a%2Fb")
    session().send(f"/exchange/{exchange}/other", "missed")
    session().send(f"/exchange/{exchange}/a%2Fb", "m")
    message = subscriber.next()
    assert (message.body, message.headers["destination"]) == (b"m", f"/exchange/{exchange}/a%2Fb")
    assert amqp.drain(bound) == ["m"]


def test_an_amq_queue_destination_uses_a_queue_as_it_is_and_never_makes_one(amqp, kind, name, session):
    queue = amqp.queue(kind, {"x-max-length": 10})
    session().send(f"/amq/queue/{queue}", "m")
    assert session().subscribe(f"/amq/queue/{queue}").next().body == b"m"
    assert session().refusal("SUBSCRIBE", destination=f"/amq/queue/{name}", id=1) == "not_found"
    assert not amqp.has_queue(name)


@pytest.mark.parametrize("command, headers, summary", [
    ("SEND", {"destination": "/orders"}, "Unknown destination"),
    ("SEND", {}, "Missing destination"),
    ("SEND", {"destination": "/exchange/absent/key"}, "not_found"),
    ("SUBSCRIBE", {"destination": "/temp-queue/mine", "id": 1}, "Invalid destination"),
    ("COMMIT", {"transaction": "never-begun"}, "Bad transaction"),
])
def test_a_frame_that_cannot_be_obeyed_is_answered_with_an_error(session, command, headers, summary):
    assert session().refusal(command, **headers) == summary


def test_headers_set_the_arguments_of_the_queue_that_a_frame_makes(amqp, name, session):
    session().send(f"/queue/{name}", *"123", x_max_length=2, x_message_ttl=60000)
    amqp.queue(name=name, arguments={"x-max-length": 2, "x-message-ttl": 60000})
    assert amqp.drain(name) == list("23")


def test_the_queue_behind_a_topic_subscription_can_be_named_and_goes_with_the_connection(amqp, name, session):
    subscriber = session().subscribe(f"/topic/{name}", x_queue_name=name)
    amqp.publish(name, "direct")
    assert subscriber.next().body == b"direct"
    subscriber.close()
    eventually(lambda: amqp.has_queue(name), False)


def test_a_durable_subscription_collects_messages_until_it_is_unsubscribed(name, session):
    topic, durable, sender = f"/topic/{name}", {"id": name, "durable": "true", "auto_delete": "false"}, session()
    session().subscribe(topic, **durable).do("DISCONNECT")
    sender.send(topic, "kept")
    back = session().subscribe(topic, **durable)
    assert back.next().body == b"kept"
    back.do("UNSUBSCRIBE", **durable)
    sender.send(topic, "dropped")
    assert back.subscribe(topic, **durable).is_idle()
    back.do("UNSUBSCRIBE", **durable)


def test_a_temp_queue_brings_each_session_the_replies_to_its_own_requests(name, session):
    service, callers = session().subscribe(f"/queue/{name}"), {"a": session(), "b": session()}
    for body, caller in callers.items():
        caller.send(f"/queue/{name}", body, reply_to="/temp-queue/answers")
    for request in service.take(2):
        assert request.headers["reply-to"].startswith("/reply-queue/amq.gen-")
        service.send(request.headers["reply-to"], request.body.upper())
    replies = [caller.next() for caller in callers.values()]
    assert texts(replies) == ["A", "B"] and replies[0].headers["subscription"] == "/temp-queue/answers"


def test_a_stream_is_read_from_the_offset_that_a_subscription_names(amqp, session):
    stream = amqp.queue("stream")
    amqp.publish(stream, *"abcd")
    reader = session().subscribe(f"/amq/queue/{stream}", ack="client", prefetch_count=10, x_stream_offset="offset=2")
    assert [(m.body, m.headers["x-stream-offset"]) for m in reader.take(2)] == [(b"c", "2"), (b"d", "3")]


# Acknowledgements, transactions and receipts


@pytest.mark.parametrize("version, mode, left", [("1.0", "client", "3"), ("1.2", "client", "3"),
                                                 ("1.1", "client-individual", "13"),
                                                 ("1.2", "client-individual", "13")])
def test_an_ack_covers_earlier_messages_unless_it_is_individual(name, session, version, mode, left):
    session().send(f"/queue/{name}", *"123")
    worker = session(version).subscribe(f"/queue/{name}", ack=mode)
    worker.settle("ACK", worker.take(3)[1])
    worker.do("DISCONNECT")
    successor = session().subscribe(f"/queue/{name}")
    assert [(m.body.decode(), m.headers["redelivered"]) for m in successor.take(len(left))] == [
        (body, "true") for body in left]
    assert successor.is_idle()


def test_a_nack_returns_a_message_or_without_requeue_dead_letters_it(amqp, session):
    dead = amqp.queue()
    queue = amqp.queue(arguments=dead_letters_to(dead))
    amqp.publish(queue, "m")
    worker = session().subscribe(f"/amq/queue/{queue}", ack="client-individual")
    worker.settle("NACK", worker.next())
    worker.settle("NACK", worker.next(), requeue="false")
    assert deaths(amqp.consume(dead).next()) == [(queue, "rejected", 1)] and worker.is_idle()


def test_prefetch_count_limits_the_unacknowledged_messages(name, session):
    session().send(f"/queue/{name}", *"1234")
    worker = session().subscribe(f"/queue/{name}", ack="client-individual", prefetch_count=2)
    held = worker.take(2)
    assert worker.is_idle()
    worker.settle("ACK", held[0])
    assert worker.next().body == b"3" and worker.is_idle()


def test_of_interleaved_transactions_only_the_committed_one_sends(amqp, session):
    queue, sender = amqp.queue(), session()
    for transaction in "committed", "aborted", "abandoned":
        sender.do("BEGIN", transaction=transaction)
        sender.connection.send(f"/amq/queue/{queue}", transaction, transaction=transaction)
    sender.send(f"/amq/queue/{queue}", "outside")
    sender.do("ABORT", transaction="aborted")
    sender.do("COMMIT", transaction="committed")
    sender.do("DISCONNECT")
    consumer = amqp.consume(queue)
    assert texts(consumer.take(2)) == ["outside", "committed"] and consumer.is_idle()


@pytest.mark.parametrize("ending, left", [("COMMIT", ["2"]), ("ABORT", ["1", "2"])])
def test_an_ack_in_a_transaction_counts_only_once_committed(amqp, session, ending, left):
    queue = amqp.queue()
    amqp.publish(queue, *"12")
    worker = session().subscribe(f"/amq/queue/{queue}", ack="client-individual")
    worker.do("BEGIN", transaction="t")
    worker.connection.ack(worker.take(2)[0].headers["ack"], transaction="t")
    worker.do(ending, transaction="t")
    worker.do("DISCONNECT")
    eventually(lambda: amqp.ready(queue), len(left))
    assert amqp.drain(queue) == left


def test_the_receipt_of_a_persistent_message_vouches_for_it_and_for_those_before(amqp, kind, session):
    queue, sender = amqp.queue(kind), session()
    for n in range(200):
        sender.connection.send(f"/amq/queue/{queue}", str(n), persistent="true")
    sender.send(f"/amq/queue/{queue}", "200", persistent="true")
    sender.close()
    assert amqp.drain(queue) == [str(n) for n in range(201)]


# Other protocols


def test_headers_become_amqp_properties_and_properties_headers(amqp, session):
    queue = amqp.queue()
    common = {"content_type": "text/plain", "correlation_id": "7", "priority": 3, "expiration": "60000", "type": "job"}
    session().send(f"/amq/queue/{queue}", "m", persistent="true", amqp_message_id="id-1", colour="red", **common)
    message = amqp.get(queue, auto_ack=True)
    properties = common | {"delivery_mode": 2, "message_id": "id-1"}
    assert {name: getattr(message.properties, name) for name in properties} == properties
    assert message.headers["colour"] == "red"
    amqp.publish(queue, "m", headers={"attempt": 2}, reply_to="answers", **properties)
    headers = session().subscribe(f"/amq/queue/{queue}").next().headers
    expected = dashed(common) | dashed(
        {"persistent": "true", "amqp_message_id": "id-1", "attempt": 2, "reply_to": "/reply-queue/answers"})
    assert {name: headers.get(name) for name in expected} == expected


# WebSockets


def test_a_browser_gets_each_frame_as_one_text_message_however_it_splits_its_own(name, web):
    assert web.getsubprotocol() == "v12.stomp"
    web.send(f"{CONNECT}\n\0")
    assert web.recv().startswith("CONNECTED\n")
    frames = f"SUBSCRIBE\nid:1\ndestination:/queue/{name}\n\n\0SEND\ndestination:/queue/{name}\n\n{'é' * 40_000}\0"
    for start in range(0, len(frames), 16384):
        web.send(frames[start:start + 16384])
    message = web.recv()
    assert message.startswith("MESSAGE\n") and message.rstrip("\n").endswith(f"\n\n{'é' * 40_000}\0")


def test_what_a_browser_left_unacknowledged_returns_when_its_websocket_closes(amqp, web):
    queue = amqp.queue()
    amqp.publish(queue, "m")
    web.send_binary(f"{CONNECT}\n\0SUBSCRIBE\nid:1\nack:client\ndestination:/amq/queue/{queue}\n\n\0".encode())
    assert [web.recv().partition("\n")[0] for _ in range(2)] == ["CONNECTED", "MESSAGE"]
    web.ping("there?")
    assert web.recv_data(control_frame=True) == (websocket.ABNF.OPCODE_PONG, b"there?")
    assert amqp.ready(queue) == 0
    web.close()
    eventually(lambda: amqp.ready(queue), 1)


def test_the_example_does_the_tasks_that_it_sent(amqp, broker):
    def run(*arguments):
        return subprocess.run([sys.executable, ROOT / "examples/stomp/worker.py", *arguments], text=True, check=True,
                              env=os.environ | {"STOMP_PORT": str(broker.port_of("stomp"))}, stdout=subprocess.PIPE,
                              timeout=TIMEOUT).stdout.splitlines()

    assert run("send", "wash", "dry", "fold") == ["sent wash", "sent dry", "sent fold"]
    assert run("work", "2") == ["did wash", "did dry"]
    assert amqp.consume("chores").next().body == b"fold"
