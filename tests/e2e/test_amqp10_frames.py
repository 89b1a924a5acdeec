"""AMQP 1.0 frame by frame: windows, echoes, settlement, limits, and the scope of each error."""
import struct
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from proton import UNDESCRIBED, Array, Data, Described, byte, float32, int32, short, symbol, timestamp, ubyte
from proton import uint, ulong, ushort

import amqp10_frames as f
from support import TIMEOUT, eventually


@pytest.fixture
def new_wire(broker, connect):
    with ExitStack() as opened:
        yield lambda node=broker, **options: opened.enter_context(closing(f.Wire(node, TIMEOUT, **options)))


@pytest.fixture
def wire(new_wire):
    return new_wire()


def outcome_of(wire, number, payload):
    wire.send(f.transfer(0, number), payload)
    while (frame := wire.next())[0] == f.FLOW:
        pass
    assert (frame[0], frame[1][1]) == (f.DISPOSITION, number), frame
    return frame[1][4]


def nested(depth):
    value = b"\x45"
    for _ in range(depth - 1):
        value = b"\xd0" + struct.pack(">II", len(value) + 4, 1) + value
    return value


VALUE = b"\x00\x53\x77"


def test_a_bad_message_is_rejected_and_its_link_goes_on(amqp, wire):
    queue = amqp.queue()
    wire.attach(0, f"/queues/{queue}")
    for number, (payload, complaint) in enumerate([
        (b"", "no body"), (f.data(b"abc")[:-1], "cut short"), (f.data(b"a") + b"\x00\x53\x73\x45", "out of order"),
        (VALUE + b"\x40" + f.data(b"a"), "out of order"), (b"\xa1\x01a", "not a section"),
        (b"\x00\x53\x75\xa1\x01a", "wrong type"), (VALUE + nested(65), "nested more than 64"),
        (VALUE + b"\xf0" + struct.pack(">II", 5, 2 ** 32 - 1) + b"\x40", "more than 10000 elements"),
        (VALUE + b"\xc1\x02\x01\x40", "key without a value"), (VALUE + b"\xc0\x02\x09\x40", "cut short"),
    ]):
        outcome = outcome_of(wire, number, payload)
        condition, description = outcome.value[0].value[:2]
        assert (outcome.descriptor, condition) == (f.REJECTED, "amqp:decode-error") and complaint in description
    assert outcome_of(wire, 10, VALUE + nested(64)).descriptor == f.ACCEPTED
    assert amqp.ready(queue) == 1


@pytest.mark.parametrize("frame, ended, condition", [
    (f.attach(1, "/queue/version-1"), f.DETACH, "amqp:invalid-field"),
    (f.attach(1, "/exchanges/amq.default/q"), f.DETACH, "amqp:invalid-field"),
    (f.attach(1, "/queues/%zz", True), f.DETACH, "amqp:invalid-field"),
    (f.attach(1, "/management"), f.DETACH, "amqp:invalid-field"),
    (f.composite(f.ATTACH, "tx", 1, False, None, None, None, f.composite(0x30)), f.DETACH, "amqp:not-implemented"),
    (f.transfer(0, None), f.DETACH, "amqp:invalid-field"),
    (f.transfer(0, 0, settled=True), f.DETACH, "amqp:invalid-field"),
    (f.attach(0, None), f.END, "amqp:session:handle-in-use"),
    (f.attach(256, None), f.END, "amqp:connection:framing-error"),
    (f.transfer(9, 0), f.END, "amqp:session:unattached-handle"),
    (f.flow(seen=5), f.END, "amqp:session:window-violation"),
    (f.disposition(0, 0, f.composite(0x99)), f.END, "amqp:invalid-field"),
    (f.begin(), f.CLOSE, "amqp:illegal-state"),
    (f.composite(f.FLOW, "text"), f.CLOSE, "amqp:decode-error"),
    (b"\xff", f.CLOSE, "amqp:decode-error"),
])
def test_an_error_ends_no_more_than_it_must(wire, frame, ended, condition):
    wire.attach(0, None)
    wire.send(frame)
    assert wire.ending() == (ended, condition)
    if ended == f.DETACH:
        wire.attach(2, None)
    if ended == f.END:
        wire.send(f.transfer(0, 0))  # which was on its way
        wire.send(f.composite(f.END))
        wire.send(f.begin())
        wire.expect(f.BEGIN)


def test_too_many_sessions_or_too_large_a_frame_end_the_connection(new_wire):
    many, large = new_wire(), new_wire()
    many.send(f.begin(), channel=64)
    large.socket.sendall(struct.pack(">IBBH", 131073, 2, 0, 0))
    assert many.ending() == large.ending() == (f.CLOSE, "amqp:connection:framing-error")


def test_plain_without_an_initial_response_is_challenged(new_wire):
    wire = new_wire(opens=False)
    wire.send(f.composite(f.SASL_INIT, symbol("PLAIN")), kind=1)
    assert wire.expect(f.SASL_CHALLENGE)[0] == b""
    wire.send(f.composite(f.SASL_RESPONSE, b"\0guest\0guest"), kind=1)
    wire.open()


def test_an_aborted_delivery_is_dropped_and_descriptors_may_be_symbols(amqp, wire):
    queue = amqp.queue()
    wire.attach(0, f"/queues/{queue}")
    wire.send(f.transfer(0, 0, more=True), f.data(b"abandoned")[:7])
    wire.send(f.transfer(0, 0, aborted=True))
    wire.send(Described(symbol("amqp:transfer:list"), [uint(0), uint(1), b"tag"]),
              f.encode(Described(symbol("amqp:data:binary"), b"kept")))
    assert wire.expect(f.DISPOSITION)[1] == 1
    assert amqp.drain(queue) == ["kept"]


def test_transfers_wait_for_the_window_and_a_drain_is_answered_after_them(amqp, new_wire):
    queue, wire = amqp.queue(), new_wire(window=1, frame_max=512)
    amqp.publish(queue, b"x" * 600, "second")
    wire.attach(0, f"/queues/{queue}", True)
    wire.send(f.flow(0, 0, 5, drain=True, window=1))
    assert wire.expect(f.TRANSFER)[5], "more is to come"
    wire.send(f.flow(seen=1, window=0, echo=True))
    assert wire.expect(f.FLOW)[2:5:2] == [1, None]
    wire.send(f.flow(seen=1, window=9))
    assert [wire.expect(f.TRANSFER)[1] for _ in range(2)] == [0, 1]
    answer = wire.expect(f.FLOW)
    assert (answer[2], answer[4:9]) == (3, [0, 5, 0, 0, True])


def test_what_never_left_the_window_goes_back_and_leaves_no_gap_in_the_ids(amqp, new_wire):
    queue, wire = amqp.queue(), new_wire(window=1)
    amqp.publish(queue, *"abc")
    wire.attach(0, f"/queues/{queue}", True)
    wire.send(f.flow(0, 0, 3, window=1))
    wire.expect(f.TRANSFER)
    wire.send(f.composite(f.DETACH, 0, True))
    wire.expect(f.DETACH)
    wire.attach(0, f"/queues/{queue}", True)
    wire.send(f.flow(0, 0, 3, seen=1))
    assert [(wire.expect(f.TRANSFER)[1], wire.payload[-1:]) for _ in range(3)] == [(1, b"a"), (2, b"b"), (3, b"c")]


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_an_echo_says_how_many_messages_wait(amqp, wire, kind):
    queue = amqp.queue(kind)
    wire.attach(0, f"/queues/{queue}", True)
    amqp.publish(queue, *"abc")
    wire.send(f.flow(0, 0, 0, echo=True))
    assert wire.expect(f.FLOW)[4:9] == [0, 0, 0, 3, None]


def test_a_streams_own_filters_need_no_descriptor(amqp, wire):
    stream, filters = amqp.queue("stream"), {symbol("rabbitmq:stream-offset-spec"): "first"}
    amqp.publish(stream, "old")
    assert wire.attach(0, f"/queues/{stream}", True, filters=filters)[5].value[7] == filters
    wire.send(f.flow(0, 0, 1))
    wire.expect(f.TRANSFER)


def test_a_range_may_span_links_and_an_unsettled_outcome_is_settled(amqp, wire):
    queues = amqp.queue(), amqp.queue()
    for handle, queue in enumerate(queues):
        amqp.publish(queue, *"ab")
        wire.attach(handle, f"/queues/{queue}", True)
        wire.send(f.flow(handle, 0, 2, seen=2 * handle))
        wire.expect(f.TRANSFER), wire.expect(f.TRANSFER)
    wire.send(f.disposition(1, 2, f.composite(f.ACCEPTED), settled=False))
    assert wire.expect(f.DISPOSITION)[:4] == [False, 1, 2, True]
    wire.send(f.disposition(2 ** 32 - 5, 1000, None))  # with no state, the default outcome
    eventually(lambda: [amqp.ready(queue) for queue in queues], [1, 1])
    assert [amqp.drain(queue) for queue in queues] == [["a"], ["b"]]


@pytest.mark.parametrize("settled", [False, True])
def test_a_message_too_large_for_its_receiver_stays_in_the_queue(amqp, wire, settled):
    queue = amqp.queue()
    amqp.publish(queue, "x" * 500, "small")
    wire.attach(0, f"/queues/{queue}", True, limit=400, settled=settled)
    wire.send(f.flow(0, 0, 5))
    assert wire.ending() == (f.DETACH, "amqp:link:message-size-exceeded")
    eventually(lambda: amqp.ready(queue), 2)


def test_a_single_active_consumer_is_told_its_state(amqp, wire):
    queue = amqp.queue("quorum", {"x-single-active-consumer": True})
    for handle in 0, 1:
        wire.attach(handle, f"/queues/{queue}", True)
        wire.send(f.flow(handle, 0, 1))
        assert wire.expect(f.FLOW)[10] == {"rabbitmq:active": handle == 0}
    wire.send(f.composite(f.DETACH, 0, True))
    wire.expect(f.DETACH)
    assert wire.expect(f.FLOW)[4:11:6] == [1, {"rabbitmq:active": True}]


def test_a_consumer_timeout_releases_and_the_link_goes_on_once_it_has_settled(amqp, wire):
    queue = amqp.queue("quorum")
    amqp.publish(queue, "slow")
    wire.attach(0, f"/queues/{queue}", True, properties={symbol("rabbitmq:consumer-timeout"): uint(200)})
    wire.send(f.flow(0, 0, 5))
    wire.expect(f.TRANSFER)
    notice = wire.expect(f.DISPOSITION)
    assert (notice[:2], notice[3], notice[4].descriptor) == ([False, 0], False, f.RELEASED)
    eventually(lambda: amqp.ready(queue), 1)
    wire.send(f.disposition(0, 0, f.composite(f.RELEASED)))
    assert (wire.expect(f.TRANSFER)[1], wire.payload[-4:]) == (1, b"slow")


def test_a_silent_client_loses_its_connection_and_its_messages(start_broker, new_wire):
    broker = start_broker({"heartbeat": 2, "product.name": "RabbitMQ"})
    amqp = broker.connect(heartbeat=0)
    amqp.publish(queue := amqp.queue(), "held")
    wire = new_wire(broker)
    assert (wire.opening[4], wire.opening[9]["product"]) == (1000, "RabbitMQ")
    wire.attach(0, f"/queues/{queue}", True)
    wire.send(f.flow(0, 0, 1))
    assert wire.ending() == (f.CLOSE, "amqp:resource-limit-exceeded")
    eventually(lambda: amqp.ready(queue), 1)


# The codec beside Proton's


def integers(kind, bits, signed):
    return st.integers(-signed * 2 ** (bits - 1), 2 ** (bits - signed) - 1).map(kind)


TEXTS = st.text(st.characters(blacklist_categories=["Cs"], blacklist_characters="\0"), max_size=300)
NAMES = st.text("abcdefgh", min_size=1, max_size=6)
# What a field table holds with no change of type.
SIMPLE = st.one_of(st.none(), st.booleans(), TEXTS, st.floats(allow_nan=False),
                   st.floats(allow_nan=False, width=32).map(float32),
                   st.integers(0, 2 ** 32).map(lambda seconds: timestamp(seconds * 1000)),
                   *(integers(kind, bits, False) for kind, bits in [(ubyte, 8), (ushort, 16), (uint, 32)]),
                   *(integers(kind, bits, True) for kind, bits in [(byte, 8), (short, 16), (int32, 32), (int, 64)]))


def containers(inner):
    return st.lists(inner, max_size=6) | st.dictionaries(NAMES, inner, max_size=6)


ANY = st.recursive(
    SIMPLE | st.uuids() | st.binary(max_size=300) | NAMES.map(symbol) | integers(ulong, 64, False)
    | st.lists(st.integers(0, 999), min_size=1, max_size=5).map(lambda items: Array(UNDESCRIBED, Data.LONG, *items)),
    lambda inner: containers(inner) | st.builds(Described, NAMES.map(symbol), st.lists(inner, max_size=2)),
    max_leaves=12)
GENERATED = settings(max_examples=150, derandomize=True, deadline=None, database=None,
                     suppress_health_check=list(HealthCheck))


def test_what_proton_encodes_is_accepted_whole_and_rejected_when_cut(wire):
    wire.attach(0, "/exchanges/amq.match")
    numbers = iter(range(10 ** 6))

    @GENERATED
    @given(ANY, st.integers(0))
    def check(value, cut):
        encoded = f.encode(value)
        assert outcome_of(wire, next(numbers), VALUE + encoded).descriptor == f.RELEASED
        assert outcome_of(wire, next(numbers), VALUE + encoded[:cut % len(encoded)]).descriptor == f.REJECTED

    check()


def test_proton_reads_back_the_values_that_the_broker_has_decoded_and_encoded(amqp, wire):
    """A binding's arguments are stored as a field table, and so pass through both halves of the codec."""
    pair = {"name": "pair", "settled": True, "properties": {symbol("paired"): True}}
    wire.attach(0, "/management", **pair)
    wire.attach(1, "/management", True, **pair)
    wire.send(f.flow(1, 0, 10 ** 6, window=10 ** 6))
    exchange, queue, keys = amqp.exchange("direct"), amqp.queue(), iter(range(10 ** 6))

    def request(method, path, body):
        wire.send(f.transfer(0, 0, settled=True),
                  f.encode(f.composite(0x73, None, None, path, method)) + VALUE + f.encode(body))
        while wire.next()[0] == f.FLOW:
            pass
        return f.decode(f.decode(f.decode(wire.payload)[1])[1])[0].value

    @GENERATED
    @given(st.recursive(SIMPLE, containers, max_leaves=12))
    def check(value):
        key = str(next(keys))
        binding = {"source": exchange, "destination_queue": queue, "binding_key": key, "arguments": {"v": value}}
        assert request("POST", "/bindings", binding) is None
        [found] = request("GET", f"/bindings?src={exchange}&dstq={queue}&key={key}", None)
        assert f.encode(found["arguments"]["v"]) == f.encode(value)

    check()
