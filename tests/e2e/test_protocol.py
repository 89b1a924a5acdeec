"""Connections and channels, seen from a bare socket."""
import os
import struct
import time
from contextlib import ExitStack, closing, suppress
from fnmatch import fnmatchcase
from itertools import takewhile

import pika
import pytest
from pika import spec

from harness import SANITIZED
from support import eventually, unique
from wire import BODY, HEADER, HEARTBEAT, METHOD, PROTOCOL_HEADER, Wire, frame, header, method, publish

PUBLISH = method(1, spec.Basic.Publish(routing_key="nowhere"))
CLOSE = spec.Connection.Close(200, "", 0, 0)


@pytest.fixture
def dial(broker):
    with ExitStack() as stack:
        yield lambda node=broker: stack.enter_context(closing(Wire(node)))


@pytest.fixture
def wire(dial):
    return dial().open()


def sized(payload):
    return struct.pack(">I", len(payload)) + payload


def nested_table(depth):
    table = b""
    for _ in range(depth - 1):
        table = b"\1aF" + sized(table)
    return table


def test_the_server_names_itself_and_the_version_that_clients_gate_features_on(dial):
    start = dial().greet()
    properties = start.server_properties
    assert (properties["product"], properties["version"]) == ("Coney", "4.3.0")
    assert properties["coney_version"].count(".") == 2
    assert properties["capabilities"]["per_consumer_qos"] is True
    assert sorted(start.mechanisms.split()) == [b"AMQPLAIN", b"ANONYMOUS", b"PLAIN"]


@pytest.mark.parametrize("greeting", [b"GET / HTTP/1.1\r\n\r\n", b"AMQP\1\1\10\0", b"\x16\3\1\2\0\1\0\1"])
def test_another_protocol_is_told_which_one_is_spoken(dial, greeting):
    wire = dial()
    wire.write(greeting)
    assert wire.stream.read() == PROTOCOL_HEADER


@pytest.mark.parametrize("mechanism, response, code, text", [
    ("PLAIN", "\0guest\0wrong", 403, "ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN*"),
    ("PLAIN", "\0nobody\0guest", 403, "ACCESS_REFUSED - Login was refused*"),
    ("PLAIN", "other\0guest\0guest", 502, "SYNTAX_ERROR - malformed PLAIN response"),
    ("AMQPLAIN", "guest", 502, "SYNTAX_ERROR - malformed AMQPLAIN response"),
    ("EXTERNAL", "", 503, "COMMAND_INVALID - unknown authentication mechanism 'EXTERNAL'"),
])
def test_a_bad_login_is_refused(dial, mechanism, response, code, text):
    wire = dial()
    wire.greet()
    wire.send(0, spec.Connection.StartOk({"capabilities": {"authentication_failure_close": True}}, mechanism, response))
    wire.expect_close(code, text)


def test_a_malformed_login_meets_silence_before_it_is_refused(dial):
    wire = dial()
    wire.greet()
    began = time.monotonic()
    wire.send(0, spec.Connection.StartOk({}, "PLAIN", ""))
    wire.expect_close(502, "SYNTAX_ERROR - malformed PLAIN response")
    assert time.monotonic() - began > 1.5


def test_a_refusal_is_announced_only_to_a_client_that_can_hear_it(dial, broker):
    assert dial().log_in(("guest", "a-secret-guess"), capabilities={}).read() is None
    assert "login refused" in broker.log() and "a-secret-guess" not in broker.log()


@pytest.mark.parametrize("channel_max, frame_max, text", [
    (10, 4095, "*frame_max = 4095 is lower than the minimum allowed value (4096)"),
    (10, 131073, "*frame_max = 131073 is higher than the maximum allowed value (131072)"),
    (0, 4096, "*channel_max = 0 (no limit) is higher than the maximum allowed value (2047)"),
])
def test_tuning_beyond_what_was_offered_is_refused(dial, channel_max, frame_max, text):
    wire = dial().log_in()
    wire.expect(spec.Connection.Tune)
    wire.send(0, spec.Connection.TuneOk(channel_max, frame_max, 0))
    wire.expect_close(530, text)


@pytest.mark.parametrize("early, code", [(method(0, spec.Connection.Open("/")), 504),
                                         (method(1, spec.Channel.Open()), 505)])
def test_the_login_cannot_be_skipped(dial, early, code):
    wire = dial()
    wire.greet()
    wire.write(early)
    wire.expect_close(code, "*")


def test_a_handshake_that_stalls_is_cut_off(start_broker, dial):
    broker = start_broker({"handshake_timeout": 300})
    silent, stalled = dial(broker), dial(broker)
    stalled.write(PROTOCOL_HEADER[:5])
    assert silent.read() is None and stalled.read() is None
    assert "handshake_timeout" in broker.log()


def test_heartbeats_are_sent_and_a_silent_client_loses_what_it_held(dial, amqp):
    queue = amqp.queue()
    amqp.publish(queue, "job")
    beating, wire = dial().open(heartbeat=1), dial().open(heartbeat=1)
    wire.call(1, spec.Basic.Get(queue=queue), spec.Basic.GetOk)
    wire.read_content()
    for heard in iter(wire.read, None):
        assert isinstance(heard, pika.frame.Heartbeat)
        beating.write(frame(HEARTBEAT, 0))
    beating.call(1, spec.Basic.Qos(), spec.Basic.QosOk)
    eventually(lambda: amqp.drain(queue), ["job"])


BAD_INPUT = {
    "unknown frame type": (frame(9, 1, b"?"), 501, "*unknown_frame"),
    "bad end marker": (frame(METHOD, 1, b"1234")[:-1] + b"\0", 501, "*invalid_frame_end_marker"),
    "oversized frame": (struct.pack(">BHI", BODY, 1, 2**32 - 1), 501, "*frame_too_large*"),
    "empty method": (frame(METHOD, 1), 501, "*too short"),
    "truncated method": (frame(METHOD, 1, b"\0\x32\0\x0a\0"), 501, "*cannot decode queue.declare"),
    "unknown method": (frame(METHOD, 1, b"\0\x32\0\x63"), 503, "*unknown method 99 of class 50"),
    "a server's method": (method(1, spec.Basic.QosOk()), 503, "*unimplemented method"),
    "unopened channel": (method(2, spec.Basic.Qos()), 504, "*expected 'channel.open'"),
    "channel opened twice": (method(1, spec.Channel.Open()), 504, "*second 'channel.open' seen"),
    "channel method on 0": (method(0, spec.Basic.Qos()), 504, "*unexpected method in connection state running"),
    "heartbeat on a channel": (frame(HEARTBEAT, 1), 505, "*type 8 on channel 1"),
    "content on 0": (header(0, 0), 505, "*type 2 on channel 0"),
    "body without a method": (frame(BODY, 1, b"x"), 505, "*expected method frame*"),
    "no header": (PUBLISH + frame(BODY, 1, b"x"), 505, "*got non content header frame instead"),
    "no body": (PUBLISH + header(1, 1) + PUBLISH, 505, "*expected content body*"),
    "wrong class": (PUBLISH + header(1, 0, class_id=50), 505, "*got one for class 50 instead"),
    "short header": (PUBLISH + frame(HEADER, 1, b"\0\x3c"), 501, "*too short"),
    "long body": (PUBLISH + header(1, 1) + frame(BODY, 1, b"xy"), 505, "*exceeds remaining content size"),
    "long last piece": (PUBLISH + header(1, 3) + frame(BODY, 1, b"xy") * 2, 505, "*exceeds remaining content size"),
    "heartbeat with a payload": (frame(HEARTBEAT, 0, b"x"), 501, "*type 8 on channel 0: unknown_frame"),
    "the same on a channel": (frame(HEARTBEAT, 1, b"x"), 501, "*type 8 on channel 1: unknown_frame"),
    "bad properties": (publish(1, "k", b"x", b"\x80\0\x09"), 501, "*cannot decode the message's properties"),
    "bad headers": (publish(1, "k", b"x", b"\x20\0" + sized(b"\1a?")), 501, "*malformed field table"),
    "deep headers": (publish(1, "k", b"x", b"\x20\0" + sized(nested_table(5000))), 501, "*more than 64 deep"),
    "deep arguments": (frame(METHOD, 1, b"\0\x32\0\x0a\0\0\0\0" + sized(nested_table(65))), 501, "*more than 64 deep"),
    "immediate": (publish(1, "k", b"x", immediate=True), 540, "*immediate=true"),
    "prefetch size": (method(1, spec.Basic.Qos(prefetch_size=1)), 540, "*prefetch_size!=0 (1)"),
    "recover in place": (method(1, spec.Basic.Recover(requeue=False)), 540, "*requeue=false"),
    "flow off": (method(1, spec.Channel.Flow(active=False)), 540, "*active=false"),
}


@pytest.mark.parametrize("name", BAD_INPUT)
def test_bad_input_closes_its_own_connection_and_no_other(wire, amqp, name):
    sent, code, text = BAD_INPUT[name]
    queue = wire.private_queue()
    wire.write(sent)
    wire.expect_close(code, text)
    wire.send(0, spec.Connection.CloseOk())
    assert wire.read() is None
    eventually(lambda: amqp.has_queue(queue), False)


@pytest.mark.parametrize("size", [16 * 2**20 + 1, 2**63, 2**64 - 1])
def test_a_message_too_large_is_refused_before_its_body_and_costs_only_the_channel(wire, size):
    wire.write(PUBLISH + header(1, size))
    close = wire.expect_close(406, f"*message size {size} is larger than configured max size 16777216",
                              spec.Channel.Close)
    assert (close.class_id, close.method_id) == (60, 40)
    wire.write(frame(BODY, 1, bytes(100_000)) + method(1, spec.Channel.CloseOk()))
    wire.call(1, spec.Channel.Open(), spec.Channel.OpenOk)


def test_a_damaged_last_frame_publishes_nothing(wire, amqp):
    queue = amqp.queue()
    wire.write(publish(1, queue, bytes(100_000))[:-1])
    wire.write(b"\0")
    wire.expect_close(501, "*invalid_frame_end_marker")
    assert amqp.ready(queue) == 0


@pytest.mark.parametrize("size", [0, 1, 4088, 4089, 16383, 16384, 16 * 2**20])
def test_a_body_is_cut_to_the_frame_size_of_whoever_receives_it(dial, amqp, size):
    queue, body = amqp.queue(), os.urandom(size)
    amqp.publish(queue, body)
    wire = dial().open(frame_max=4096)
    wire.call(1, spec.Basic.Consume(queue=queue, no_ack=True), spec.Basic.ConsumeOk)
    wire.expect(spec.Basic.Deliver)
    parts = wire.read_content()
    assert b"".join(parts) == body and all(len(part) <= 4088 for part in parts)


@pytest.mark.parametrize("step, size", [(1, 100), (4999, 300_000)])
def test_frames_may_be_split_anywhere(wire, amqp, step, size):
    queue, body = wire.private_queue(), os.urandom(size)
    sent = publish(1, queue, body) + method(1, spec.Basic.Get(queue=queue))
    for at in range(0, len(sent), step):
        wire.write(sent[at:at + step])
        amqp.channel.basic_qos()  # by its answer, the broker has read that part
    wire.expect(spec.Basic.GetOk)
    assert b"".join(wire.read_content()) == body


def test_the_frames_of_two_channels_may_interleave(wire):
    queue = wire.private_queue()
    wire.call(2, spec.Channel.Open(), spec.Channel.OpenOk)
    start = spec.Basic.Publish(routing_key=queue)
    wire.write(method(1, start) + method(2, start) + header(2, 4) + header(1, 4) + frame(BODY, 1, b"ab")
               + frame(HEARTBEAT, 0) + frame(BODY, 2, b"12") + frame(BODY, 2, b"34") + frame(BODY, 1, b"cd"))
    for body in [b"1234", b"abcd"]:
        wire.call(1, spec.Basic.Get(queue=queue), spec.Basic.GetOk)
        assert wire.read_content() == [body]


def test_messages_that_arrive_together_each_keep_their_own_key_properties_and_body(wire, amqp):
    first, second = amqp.queue(), amqp.queue()
    urgent = b"".join(spec.BasicProperties(priority=9).encode())
    wire.write(publish(1, first, b"a") + publish(1, first, b"") + publish(1, first, b"ccc") + publish(1, second, b"d")
               + publish(1, first, b"e") + publish(1, first, b"f", urgent))
    wire.call(1, spec.Basic.Qos(), spec.Basic.QosOk)
    assert [(each.body, each.properties.priority) for each in amqp.consume(first).take(5)] == [
        (b"a", None), (b"", None), (b"ccc", None), (b"e", None), (b"f", 9)]
    assert amqp.drain(second) == ["d"]


def test_a_channel_that_waits_for_the_disk_holds_up_no_other(wire, amqp):
    queue = unique("queue")
    amqp.queues.append(queue)
    wire.write(method(1, spec.Queue.Declare(queue=queue, durable=True), spec.Basic.Qos())
               + method(2, spec.Channel.Open()))
    wire.expect(spec.Channel.OpenOk, 2)
    wire.expect(spec.Queue.DeclareOk, 1)
    wire.expect(spec.Basic.QosOk, 1)


def test_methods_sent_without_waiting_are_served_in_order(wire):
    queue, count = unique("queue"), 20_000  # more than a channel holds while it waits
    wire.write(method(1, spec.Queue.Declare(queue=queue, exclusive=True, nowait=True)) + publish(1, queue, b"x") * count
               + method(1, spec.Queue.Purge(), spec.Channel.Close(200, "", 0, 0), spec.Channel.Open())
               + method(1, spec.Queue.Purge()))
    assert wire.expect(spec.Queue.PurgeOk).message_count == count
    wire.expect(spec.Channel.CloseOk)
    wire.expect(spec.Channel.OpenOk)
    wire.expect_close(404, "NOT_FOUND - no previously declared queue", spec.Channel.Close)


@pytest.mark.parametrize("farewell", [method(0, CLOSE), b""], ids=["closing", "vanishing"])
def test_what_a_client_sent_just_before_it_left_takes_effect(wire, amqp, farewell):
    queue = unique("queue")
    amqp.queues.append(queue)
    wire.write(method(1, spec.Queue.Declare(queue=queue, durable=True, nowait=True)) + publish(1, queue, b"last words")
               + farewell)
    wire.close()
    eventually(lambda: amqp.has_queue(queue) and amqp.drain(queue), ["last words"])


def test_exclusive_queues_are_gone_by_the_time_of_close_ok(dial):
    name = unique("queue")
    for _ in range(20):
        wire = dial().open()
        wire.call(1, spec.Queue.Declare(queue=name, exclusive=True), spec.Queue.DeclareOk)
        wire.call(0, CLOSE, spec.Connection.CloseOk)


def test_closes_that_cross_are_both_answered(wire):
    wire.write(method(1, spec.Channel.Open()) + method(0, CLOSE))
    wire.expect_close(504, "*")
    wire.expect(spec.Connection.CloseOk)


UNANSWERED_FAULTS = {"publish": publish(1, "", b"", exchange="missing"), "ack": method(1, spec.Basic.Ack(7)),
                     "nack": method(1, spec.Basic.Nack(7)), "reject": method(1, spec.Basic.Reject(7))}


@pytest.mark.parametrize("name", UNANSWERED_FAULTS)
def test_the_fault_of_a_method_without_a_reply_waits_a_moment_for_the_next_call(wire, name):
    began = time.monotonic()
    wire.write(UNANSWERED_FAULTS[name])
    wire.expect(spec.Channel.Close, 1)
    assert time.monotonic() - began > 0.01


@pytest.mark.parametrize("channel, call, reply", [(1, spec.Channel.Close(200, "", 0, 0), spec.Channel.CloseOk),
                                                  (2, spec.Channel.Open(), spec.Channel.OpenOk),
                                                  (0, CLOSE, spec.Connection.CloseOk)])
def test_no_reply_overtakes_the_fault_of_a_publish_before_it(wire, channel, call, reply):
    wire.write(UNANSWERED_FAULTS["publish"] + method(channel, call))
    wire.expect_close(404, "NOT_FOUND - no exchange 'missing'*", spec.Channel.Close)
    wire.expect(reply, channel)


def test_a_long_reply_text_is_cut_between_characters(wire):
    wire.send(1, spec.Queue.Declare(queue="a" + "é" * 127, passive=True))
    assert len(wire.expect_close(404, "NOT_FOUND - no queue 'aé*é", spec.Channel.Close).reply_text.encode()) <= 255


def test_confirms_cover_every_publish_once_and_a_return_comes_before_its_confirm(wire):
    queue, count = wire.private_queue(), 1000
    wire.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
    wire.write(publish(1, "nowhere", b"lost", mandatory=True) + publish(1, queue, b"x") * (count - 1))
    assert wire.expect(spec.Basic.Return).reply_text == "NO_ROUTE"
    assert wire.read_content() == [b"lost"]
    waiting, acks = set(range(1, count + 1)), 0
    while waiting:
        ack = wire.expect(spec.Basic.Ack)
        waiting.remove(ack.delivery_tag)
        waiting = {tag for tag in waiting if not (ack.multiple and tag < ack.delivery_tag)}
        acks += 1
    assert acks < count / 10


def test_an_unroutable_publish_is_confirmed_alone_and_before_whatever_follows_it(wire):
    wire.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
    wire.write(publish(1, "nowhere", b"dropped") + publish(1, "nowhere", b"returned", mandatory=True) * 2
               + publish(1, "", b"refused", exchange="missing"))
    for number in 1, 2, 3:
        if number > 1:
            wire.expect(spec.Basic.Return)
            assert wire.read_content() == [b"returned"]
        ack = wire.expect(spec.Basic.Ack)
        assert (ack.delivery_tag, ack.multiple) == (number, False)
    wire.expect_close(404, "NOT_FOUND - no exchange 'missing'*", spec.Channel.Close)


AFTER_AN_ACK = {
    "cancel": lambda queue: spec.Basic.Cancel("tag"),
    "get": lambda queue: spec.Basic.Get(queue=queue),
    "purge": lambda queue: spec.Queue.Purge(queue=queue),
}


@pytest.mark.parametrize("name", AFTER_AN_ACK)
def test_the_room_that_an_ack_makes_is_filled_before_the_next_method_is_served(wire, amqp, name):
    queue = amqp.queue()
    amqp.publish(queue, "first", "second")
    wire.call(1, spec.Basic.Qos(prefetch_count=1), spec.Basic.QosOk)
    wire.call(1, spec.Basic.Consume(queue=queue, consumer_tag="tag"), spec.Basic.ConsumeOk)
    wire.expect(spec.Basic.Deliver)
    assert wire.read_content() == [b"first"]
    wire.send(1, spec.Basic.Ack(1), AFTER_AN_ACK[name](queue))
    wire.expect(spec.Basic.Deliver)
    assert wire.read_content() == [b"second"]


def test_a_direct_reply_address_has_the_shape_of_rabbitmqs(wire, amqp):
    queue = amqp.queue()
    wire.call(1, spec.Basic.Consume(queue="amq.rabbitmq.reply-to", no_ack=True), spec.Basic.ConsumeOk)
    wire.write(publish(1, queue, b"request", b"".join(pika.BasicProperties(reply_to="amq.rabbitmq.reply-to").encode())))
    address = amqp.consume(queue).next().properties.reply_to
    assert fnmatchcase(address, "amq.rabbitmq.reply-to.?*.?*==")
    amqp.publish(address, "reply")
    assert wire.expect(spec.Basic.Deliver).routing_key == address
    assert wire.read_content() == [b"reply"]


def test_a_commit_that_a_queue_refuses_keeps_what_the_transaction_acknowledged(wire, amqp):
    jobs, results = amqp.queue(), amqp.queue(arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    amqp.publish(jobs, "job")
    wire.call(1, spec.Tx.Select(), spec.Tx.SelectOk)
    tag = wire.call(1, spec.Basic.Get(queue=jobs), spec.Basic.GetOk).delivery_tag
    wire.read_content()
    wire.write(publish(1, results, b"result") + method(1, spec.Basic.Ack(tag), spec.Tx.Commit()))
    wire.expect_close(406, "PRECONDITION_FAILED - partial tx completion", spec.Channel.Close)
    eventually(lambda: amqp.drain(jobs), ["job"])


@pytest.mark.parametrize("product, delivered", [("py-amqp", 3), ("another", 1)])
def test_a_later_prefetch_reaches_a_running_consumer_only_for_py_amqp(dial, amqp, product, delivered):
    queue = amqp.queue()
    amqp.publish(queue, *"12345")
    wire = dial().open(product=product)
    wire.call(1, spec.Basic.Qos(prefetch_count=1), spec.Basic.QosOk)
    wire.call(1, spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk)
    wire.expect(spec.Basic.Deliver)
    wire.read_content()
    wire.call(1, spec.Basic.Qos(prefetch_count=3), spec.Basic.QosOk)
    eventually(lambda: amqp.ready(queue), 5 - delivered)


def test_a_consumer_that_stops_reading_leaves_the_backlog_in_its_queue(wire, amqp):
    queue, count = amqp.queue(), 400
    wire.call(1, spec.Basic.Consume(queue=queue, no_ack=True), spec.Basic.ConsumeOk)
    amqp.publish(queue, *[bytes(100_000)] * count)
    assert amqp.ready(queue) > count / 2
    for _ in range(count):
        wire.expect(spec.Basic.Deliver)
        wire.read_content()


def test_a_client_that_reads_no_replies_is_no_longer_listened_to(wire, amqp):
    returned, sent = publish(1, "nowhere", bytes(100_000), mandatory=True), 0
    wire.socket.settimeout(0.5)
    with suppress(TimeoutError):
        for sent in range(2000):
            wire.write(returned)
    assert sent < 1000
    assert amqp.ready(amqp.queue()) == 0


def test_gets_that_wait_in_line_take_nothing_once_their_client_has_gone(wire, amqp):
    queue, private, count = amqp.queue(), wire.private_queue(), 100
    amqp.publish(queue, *[bytes(1_000_000)] * count)
    wire.write(method(1, spec.Basic.Get(queue=queue, no_ack=True)) * count)
    wire.expect(spec.Basic.GetOk)
    wire.close()
    eventually(lambda: amqp.has_queue(private), False)
    assert amqp.ready(queue) > count / 2


HOARDS = {
    "uncommitted": lambda channel: method(channel, spec.Tx.Select()) + publish(channel, "nowhere", bytes(1_000_000)),
    "unfinished": lambda channel: publish(channel, "nowhere", bytes(1_000_000))[:-(1_000_000 % 131064 + 8)],
}


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory would raise the alarm")
@pytest.mark.parametrize("name", HOARDS)
def test_messages_that_wait_for_more_input_are_refused_before_they_raise_an_alarm(start_broker, dial, name):
    broker = start_broker({"vm_memory_high_watermark.absolute": "80MB", "max_message_size": "1MB"})
    hoarder, modest = dial(broker).open(), dial(broker).open()
    for channel in range(2, 120):
        hoarder.write(method(channel, spec.Channel.Open()) + HOARDS[name](channel))
    hoarder.send(1, spec.Basic.Qos())
    answers = takewhile(lambda answer: answer.NAME != "Basic.QosOk", (each.method for each in iter(hoarder.read, None)))
    refusals = [answer for answer in answers if answer.NAME == "Channel.Close"]
    assert 70 < len(refusals) < 90 and "half of vm_memory_high_watermark" in refusals[0].reply_text

    modest.call(1, spec.Tx.Select(), spec.Tx.SelectOk)
    for _ in range(5):
        modest.write(publish(1, "nowhere", bytes(1_000_000)))
        modest.call(1, spec.Tx.Commit(), spec.Tx.CommitOk)
    assert "alarm raised" not in broker.log()


def test_a_secret_may_be_updated(wire):
    wire.write(frame(METHOD, 0, b"\0\x0a\0\x46" + sized(b"token") + b"\7refresh"))
    assert wire.stream.read(12) == frame(METHOD, 0, b"\0\x0a\0\x47")


def test_a_shutdown_tells_clients_and_does_not_wait_for_their_answer(start_broker, dial):
    broker = start_broker()
    wire = dial(broker).open()
    wire.private_queue()
    broker.stop()
    wire.expect_close(320, "CONNECTION_FORCED - *shutdown*")
