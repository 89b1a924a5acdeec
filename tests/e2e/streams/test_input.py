"""The stream protocol: what clients may send, how readers of other protocols see it, and what is refused."""
import gzip
import struct
import time

import lz4.frame
import pytest
import snappy
import zstandard

from streams.client import (FIRST, LAST, Code, Key, StreamClient, at_offset, at_time, blob, data_section, entry, pairs,
                            refused, string, sub_entry)
from support import TIMEOUT, bodies, eventually, unique


def snappy_framed(data):
    """One compressed block, with no valid checksum: the chunk's own covers it."""
    block = bytes(4) + snappy.compress(data)
    return b"\xff\x06\0\0sNaPpY\0" + len(block).to_bytes(3, "little") + block


COMPRESSORS = {1: gzip.compress, 2: snappy_framed, 3: lz4.frame.compress, 4: zstandard.ZstdCompressor().compress}


def packed(compression, count, size, data):
    return struct.pack(">BHI", 0x80 | compression << 4, count, size) + blob(data)


@pytest.fixture
def stream(amqp):
    return amqp.queue("stream")


def read(amqp, stream, offset="first", prefetch=5000, **arguments):
    arguments = {f"x-stream-{key.replace('_', '-')}": value for key, value in arguments.items()}
    return amqp.consume(stream, prefetch=prefetch, arguments={"x-stream-offset": offset} | arguments)


def offsets(messages):
    return [message.headers["x-stream-offset"] for message in messages]


def is_dropped(client):
    with pytest.raises(EOFError):
        client.arrives(Key.DELIVER, 0, TIMEOUT)
    return True


@pytest.mark.parametrize("compression", COMPRESSORS, ids=["gzip", "snappy", "lz4", "zstd"])
def test_other_protocols_read_compressed_sub_entries(amqp, http, client, stream, compression):
    texts = [f"message {n}" for n in range(1500)]
    plain = b"".join(map(entry, texts))
    batch = packed(compression, len(texts), len(plain), COMPRESSORS[compression](plain))
    client.publisher(stream).send_entries([(1, entry("before")), (2, batch), (3, entry("after"))])
    messages = read(amqp, stream).take(1502)
    assert (bodies(messages), offsets(messages)) == (["before", *texts, "after"], list(range(1502)))
    assert bodies(read(amqp, stream, 1500).take(2)) == ["message 1499", "after"]
    page = http.post("queues", "/", stream, "browse", position="700", count=2)
    assert [message["payload"] for message in page["messages"]][:2] == ["message 699", "message 700"]


@pytest.mark.parametrize("compression", COMPRESSORS, ids=["gzip", "snappy", "lz4", "zstd"])
def test_a_sub_entry_that_does_not_unpack_as_it_says_is_skipped(broker, amqp, client, stream, compression):
    too_much = COMPRESSORS[compression](entry("x" * 50_000) * 2)
    client.publisher(stream).send_entries([(1, entry("a")), (2, packed(compression, 2, 100, too_much)),
                                           (3, packed(compression, 3, 100, b"nonsense")), (4, entry("b"))])
    messages = read(amqp, stream).take(2)
    assert (bodies(messages), offsets(messages)) == (["a", "b"], [0, 6])
    assert f"skips 3 messages at offset 3 of queue '{stream}'" in broker.log()


def test_an_entry_that_is_no_amqp_message_is_the_body_of_one(amqp, client, stream):
    entries = [b"", b"not AMQP", data_section("cut")[:-1]]
    client.publisher(stream).send_entries(enumerate_entries(entries))
    messages = read(amqp, stream).take(3)
    assert [(each.body, each.method.routing_key) for each in messages] == [(body, stream) for body in entries]


def enumerate_entries(messages):
    return [(number, blob(message)) for number, message in enumerate(messages)]


def test_a_reader_with_little_prefetch_gets_a_chunk_piece_by_piece(amqp, client, stream):
    client.publisher(stream).send_entries([(n, entry(str(n))) for n in range(20)] + [(20, sub_entry(["20", "21"]))])
    reader = read(amqp, stream, prefetch=3)
    for number in range(22):
        message = reader.next()
        assert message.body.decode() == str(number)
        amqp.channel.basic_ack(message.method.delivery_tag)


def test_an_amqp_reader_filters_a_chunk_exactly_by_the_values_of_its_entries(amqp, client, stream):
    values = [string("eu"), string("us"), b"\xff\xff", string("eu")]
    client.publisher(stream).send_entries([(n, value + entry(str(n))) for n, value in enumerate(values)], version=2)
    assert bodies(read(amqp, stream, filter="eu").take(2)) == ["0", "3"]
    assert bodies(read(amqp, stream, filter=["us", "asia"], match_unfiltered=True).take(2)) == ["1", "2"]
    assert client.subscribe(stream, properties={"filter.0": "us"}).take(4) == list("0123")
    assert client.subscribe(stream, properties={"filter.0": "asia"}).is_idle()


def test_a_long_run_of_one_filter_value_is_not_mixed_with_others(client, stream):
    values = ["eu"] * 5 + ["us"] * 500 + ["asia"] * 500
    client.publisher(stream).send_entries([(n, string(value) + entry(value)) for n, value in enumerate(values)], 2)
    assert len(client.subscribe(stream, properties={"filter.0": "eu"}).chunk().messages) < 50
    assert client.subscribe(stream, properties={"filter.0": "asia"}).take(500) == ["asia"] * 500


def test_only_rising_ids_of_a_named_publisher_are_stored_and_0_is_one(client, stream):
    publisher = client.publisher(stream, "w")
    publisher.send_entries([(0, entry("a"))])
    publisher.send_entries([(0, entry("x")), (9, entry("b")), (4, entry("x")), (9, entry("x"))])
    publisher.send_entries([(9, sub_entry(["x", "x"])), (10, sub_entry(["c", "d"]))])
    assert client.subscribe(stream).records(4) == list(enumerate("abcd"))


def test_the_ends_of_a_stream_are_told_in_chunks_and_offsets(client, stream):
    assert set(client.stats(stream).values()) == {-1}
    publisher = client.publisher(stream)
    publisher.send("a")
    time.sleep(0.02)
    publisher.send_entries([(5, sub_entry(["b", "c", "d"]))])
    assert client.stats(stream) == {"first_chunk_id": 0, "last_chunk_id": 1, "committed_chunk_id": 1,
                                    "committed_offset": 3}
    written = client.subscribe(stream, LAST).chunk().timestamp
    starts = [at_time(-1), at_time(written - 5), at_time(written + 10 ** 9), at_offset(2 ** 64 - 1)]
    answers = [client.call(Key.RESOLVE_OFFSET, string(stream), start, pairs({})).numbers("HQ") for start in starts]
    assert [offset for _, offset in answers] == [0, 1, 4, 4]


@pytest.mark.parametrize("bad", [
    packed(5, 1, 10, b"x"), packed(1, 0, 10, b"x"), packed(1, 3, 8, b"x"), packed(1, 1, 2 ** 26 + 1, b"x"),
    packed(1, 1, 10, b""), packed(0, 2, 9, entry("a")),
], ids=["compression", "empty", "count", "size", "no-bytes", "plain"])
def test_a_bad_sub_entry_is_refused_with_the_rest_of_its_frame(client, stream, bad):
    publisher = client.publisher(stream)
    publisher.start([(1, entry("a")), (2, bad), (3, entry("x"))])
    assert publisher.errors() == [(2, Code.PRECONDITION_FAILED), (3, Code.PRECONDITION_FAILED)]
    assert publisher.confirms(1) == [1]
    publisher.send_entries([(4, entry("b"))])
    assert client.subscribe(stream).take(2) == ["a", "b"]


@pytest.mark.parametrize("key, version, content", [
    (Key.PUBLISH, 1, b"\0\0\0\0\1" + bytes(8) + b"\0\0\0\x09ab"), (Key.PUBLISH, 3, bytes(5)),
    (Key.METADATA, 1, bytes(4) + b"\x7f\xff\xff\xff"), (Key.SUBSCRIBE, 1, bytes(5) + string("s") + b"\0\x09\0\1"),
    (Key.DELIVER, 1, bytes(60)), (Key.OPEN, 1, bytes(4) + string("/")),
], ids=["entry", "version", "count", "offset-type", "the-broker's", "out-of-turn"])
def test_a_malformed_frame_closes_only_its_connection(dial, stream, key, version, content):
    client, bystander = dial(), dial()
    client.publisher(stream, number=0)
    client.send(key, content, version=version)
    assert client.receive(Key.CLOSE).numbers("IH")[1] == Code.UNKNOWN_FRAME
    bystander.publisher(stream).send("m")
    assert bystander.subscribe(stream).records(1) == [(0, "m")]


def test_a_frame_is_refused_by_its_size_alone(broker, client):
    client.socket.sendall(struct.pack(">I", 2 ** 20 + 1))
    assert client.receive(Key.CLOSE).numbers("IH")[1] == Code.FRAME_TOO_LARGE
    for first_bytes in struct.pack(">I", 8193), blob(struct.pack(">HHI", Key.CREATE, 1, 1) + string("s")):
        stranger = StreamClient(broker)
        with stranger.socket:
            stranger.socket.sendall(first_bytes)
            assert is_dropped(stranger)


def test_names_filters_and_arguments_have_limits(client, stream):
    for attempt in (lambda: client.publisher(stream, "n" * 256), lambda: client.create("s" * 256),
                    lambda: client.subscribe(stream, properties={"name": "n" * 256}),
                    lambda: client.subscribe(stream, properties={f"filter.{n}": "v" for n in range(257)}),
                    lambda: client.create(unique("s"), {"max-age": "soon"}),
                    lambda: client.create(unique("s"), {"max-length-bytes": "many"}),
                    lambda: client.create_super_stream(unique("s"), {str(n): "k" for n in range(1001)})):
        with refused(Code.PRECONDITION_FAILED):
            attempt()
    client.publisher(stream, "n" * 255).send("m")
    assert client.sequence("n" * 255, stream) == 1


def test_a_super_stream_that_fails_halfway_leaves_nothing(vhost, http, dial):
    http.put("vhost-limits", vhost, "max-queues", value=1)
    with refused(Code.PRECONDITION_FAILED):
        dial(vhost=vhost).create_super_stream("super", {"super-0": "0", "super-1": "1"})
    assert http.get("queues", vhost) == []
    assert http.request("GET", "exchanges", vhost, "super").status_code == 404


@pytest.fixture
def login(http, vhost):
    name = unique("user")
    http.put("users", name, password="first", tags="")
    http.put("permissions", vhost, name, configure=".*", write=".*", read=".*")
    yield name, "first"
    http.request("DELETE", "users", name)


def test_a_lost_right_ends_the_use_of_that_stream(http, vhost, dial, login):
    client = dial(vhost=vhost, login=login)
    for name in "kept", "lost":
        client.create(name)
    kept, lost = client.publisher("kept"), client.publisher("lost")
    http.put("permissions", vhost, login[0], configure="", write="^kept$", read="")
    update = client.receive(Key.METADATA_UPDATE)
    assert (update.number("H"), update.string()) == (Code.STREAM_NOT_AVAILABLE, "lost")
    lost.start([(1, entry("m"))])
    assert lost.errors() == [(1, Code.NO_PUBLISHER)]
    kept.send("m")
    assert [found[0] for found in client.metadata("kept", "lost").values()] == [Code.OK, Code.ACCESS_REFUSED]
    client.store_offset("r", "kept", 0)
    with refused(Code.ACCESS_REFUSED):
        client.stored_offset("r", "kept")
    assert http.get("stream", vhost, "kept", "tracking")["offsets"] == {}


def test_a_secret_can_be_renewed_only_by_the_same_user_and_mechanism(http, vhost, dial, login):
    clients = [dial(vhost=vhost, login=login) for _ in range(4)]
    http.put("users", login[0], password="second", tags="")
    clients[0].authenticate(login[0], "second")
    clients[0].create("s")
    attempts = [(login, Code.AUTHENTICATION_FAILURE), (("guest", "guest"), Code.OTHER_USER),
                (("", "", "EXTERNAL"), Code.OTHER_MECHANISM)]
    for client, (credentials, code) in zip(clients[1:], attempts):
        with refused(code):
            client.authenticate(*credentials)
        assert is_dropped(client)


def test_deleting_the_vhost_drops_its_clients(http, vhost, dial):
    client = dial(vhost=vhost)
    client.create("s")
    client.publisher("s").send("m")
    client.subscribe("s", FIRST, properties={"single-active-consumer": "true", "name": "g"})
    http.call("DELETE", "vhosts", vhost)
    assert is_dropped(client)
    eventually(lambda: [each for each in http.get("stream", "connections") if each["vhost"] == vhost], [])
