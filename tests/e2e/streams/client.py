"""A small, synchronous client of RabbitMQ's stream protocol, which shows the tests what is on the wire."""
import gzip
import itertools
import socket
import struct
import time
import zlib
from collections import defaultdict, deque, namedtuple
from contextlib import contextmanager
from enum import IntEnum

import pytest

from harness import GUEST
from support import QUIET, TIMEOUT

Key = IntEnum("Key", """DECLARE_PUBLISHER PUBLISH CONFIRM PUBLISH_ERROR QUERY_SEQUENCE DELETE_PUBLISHER SUBSCRIBE
    DELIVER CREDIT STORE_OFFSET QUERY_OFFSET UNSUBSCRIBE CREATE DELETE METADATA METADATA_UPDATE PEER_PROPERTIES
    SASL_HANDSHAKE SASL_AUTHENTICATE TUNE OPEN CLOSE HEARTBEAT ROUTE PARTITIONS CONSUMER_UPDATE COMMAND_VERSIONS
    STATS CREATE_SUPER_STREAM DELETE_SUPER_STREAM RESOLVE_OFFSET""")
Code = IntEnum("Code", """OK NO_STREAM SUBSCRIPTION_EXISTS NO_SUBSCRIPTION STREAM_EXISTS STREAM_NOT_AVAILABLE
    UNKNOWN_MECHANISM AUTHENTICATION_FAILURE SASL_ERROR SASL_CHALLENGE LOOPBACK_ONLY VHOST_REFUSED UNKNOWN_FRAME
    FRAME_TOO_LARGE INTERNAL_ERROR ACCESS_REFUSED PRECONDITION_FAILED NO_PUBLISHER NO_OFFSET
    OTHER_MECHANISM OTHER_USER""")
RESPONSE = 0x8000  # added to the key of a request
FIRST, LAST, NEXT = (struct.pack(">H", kind) for kind in (1, 2, 3))

Chunk = namedtuple("Chunk", "first_offset timestamp entries messages committed trailer_size")


class Refused(Exception):
    """A response whose code, the one argument, is not OK."""


@contextmanager
def refused(code):
    with pytest.raises(Refused) as caught:
        yield
    assert caught.value.args == (code,)


def in_group(name, super_stream=None):
    return {"single-active-consumer": "true", "name": name} | ({"super-stream": super_stream} if super_stream else {})


def at_offset(offset):
    return struct.pack(">HQ", 4, offset)


def at_time(milliseconds):
    return struct.pack(">Hq", 5, milliseconds)


def string(text):
    return struct.pack(">h", len(text.encode())) + text.encode()


def blob(data):
    return struct.pack(">i", len(data)) + data


def array(items):
    items = list(items)
    return struct.pack(">i", len(items)) + b"".join(items)


def pairs(values):
    return array(string(key) + string(value) for key, value in values.items())


def data_section(text):
    """The shortest AMQP 1.0 message: a body and nothing else."""
    return b"\x00\x53\x75\xb0" + blob(text.encode())


def text_of(message):
    """The body of a message that data_section() made."""
    assert message[:4] == b"\x00\x53\x75\xb0"
    return message[8:].decode()


def entry(text):
    return blob(data_section(text))


def sub_entry(texts, compressed=False):
    """Many messages in one entry, under one publishing id."""
    plain = b"".join(map(entry, texts))
    header = struct.pack(">BHI", 0x90 if compressed else 0x80, len(texts), len(plain))
    return header + blob(gzip.compress(plain) if compressed else plain)


class Fields:
    """Reads the fields of one frame in order."""

    def __init__(self, data, version=1):
        self.data, self.at, self.version = data, 0, version

    def take(self, size):
        self.at += size
        assert self.at <= len(self.data), "the frame is too short"
        return self.data[self.at - size:self.at]

    def numbers(self, layout):
        return struct.unpack(">" + layout, self.take(struct.calcsize(">" + layout)))

    def number(self, layout):
        return self.numbers(layout)[0]

    def string(self):
        return self.take(self.number("h")).decode()

    def blob(self):
        return self.take(self.number("i"))

    def array(self, read):
        return [read() for _ in range(self.number("i"))]

    def pairs(self):
        return dict(self.array(lambda: (self.string(), self.string())))

    def chunk(self):
        committed = self.number("Q") if self.version == 2 else None
        magic, kind, entries, records, timestamp, _epoch, first, crc, size = self.numbers("BBHIqQQII")
        trailer_size, _filter_size = self.numbers("II")  # neither is sent
        data = Fields(self.take(size))
        assert (magic, kind, crc, self.at) == (0x50, 0, zlib.crc32(data.data), len(self.data))
        messages = [message for _ in range(entries) for message in data.entry()]
        assert (len(messages), data.at) == (records, size)
        return Chunk(first, timestamp, entries, messages, committed, trailer_size)

    def entry(self):
        if self.data[self.at] < 0x80:
            return [self.blob()]
        kind, count, size = self.numbers("BHI")
        batch = Fields(gzip.decompress(self.blob()) if kind == 0x90 else self.blob())
        assert len(batch.data) == size
        return [batch.blob() for _ in range(count)]


class Publisher:
    def __init__(self, client, number):
        self.client, self.number, self.ids = client, number, itertools.count(1)

    def start(self, entries, version=1):
        """Sends (publishing id, entry) pairs in one frame."""
        items = array(struct.pack(">Q", publishing_id) + data for publishing_id, data in entries)
        self.client.send(Key.PUBLISH, bytes([self.number]), items, version=version)

    def confirms(self, count):
        ids = []
        while len(ids) < count:
            frame = self.client.receive(Key.CONFIRM, self.number)
            ids += frame.array(lambda: frame.number("Q"))
        return ids

    def send_entries(self, entries, version=1):
        self.start(entries, version)
        assert sorted(self.confirms(len(entries))) == sorted(publishing_id for publishing_id, _ in entries)

    def send(self, *texts, filter_value=None):
        """Publishes one at a time, waiting for each confirm, so that no two share a chunk."""
        for text in texts:
            if filter_value is None:
                self.send_entries([(next(self.ids), entry(text))])
            else:
                self.send_entries([(next(self.ids), string(filter_value) + entry(text))], version=2)

    def errors(self):
        frame = self.client.receive(Key.PUBLISH_ERROR, self.number)
        return frame.array(lambda: frame.numbers("QH"))

    def delete(self):
        self.client.call(Key.DELETE_PUBLISHER, bytes([self.number]))


class Subscription:
    def __init__(self, client, number):
        self.client, self.number = client, number

    def chunk(self):
        return self.client.receive(Key.DELIVER, self.number).chunk()

    def credit(self, chunks):
        self.client.send(Key.CREDIT, struct.pack(">BH", self.number, chunks))

    def records(self, count):
        """Reads whole chunks, returning their credit, until they hold `count` (offset, text) pairs or more."""
        found = []
        while len(found) < count:
            chunk = self.chunk()
            found += enumerate(map(text_of, chunk.messages), chunk.first_offset)
            self.credit(1)
        return found

    def take(self, count):
        return [text for _, text in self.records(count)]

    def is_idle(self):
        return not self.client.arrives(Key.DELIVER, self.number, QUIET)

    def answer_update(self, start=NEXT):
        """Waits to be told whether it is the active consumer, answers with where to start, and returns which."""
        correlation, active = self.client.receive(Key.CONSUMER_UPDATE, self.number).numbers("I?")
        self.client.send(Key.CONSUMER_UPDATE + RESPONSE, struct.pack(">IH", correlation, Code.OK), start)
        return active

    def cancel(self):
        self.client.call(Key.UNSUBSCRIBE, bytes([self.number]))


class StreamClient:
    """One connection. Frames wait in `inbox`, by key and by publisher or subscription, until they are asked for."""

    def __init__(self, broker, tls=None):
        self.socket = socket.create_connection((broker.host, broker.port_of("stream", bool(tls))), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=broker.host)
        self.unread, self.inbox = bytearray(), defaultdict(deque)
        self.correlations, self.numbers = itertools.count(1), itertools.count()

    def open(self, vhost="/", login=GUEST, heartbeat=0, mechanism="PLAIN"):
        self.server = self.call(Key.PEER_PROPERTIES, pairs({"product": "acceptance"})).pairs()
        answer = self.call(Key.SASL_HANDSHAKE)
        self.mechanisms = answer.array(answer.string)
        self.authenticate(*login, mechanism)
        self.frame_max, self.heartbeat = self.receive(Key.TUNE).numbers("II")
        self.send(Key.TUNE + RESPONSE, struct.pack(">II", self.frame_max, heartbeat))
        self.advertised = self.call(Key.OPEN, string(vhost)).pairs()
        return self

    def authenticate(self, user, password, mechanism="PLAIN"):
        self.call(Key.SASL_AUTHENTICATE, string(mechanism), blob(f"\0{user}\0{password}".encode()))

    def send(self, key, *fields, version=1):
        self.socket.sendall(blob(struct.pack(">HH", key, version) + b"".join(fields)))

    def arrives(self, key, number, seconds):
        """Whether such a frame is in the inbox, or comes in time. Raises EOFError if the broker hangs up."""
        deadline = time.monotonic() + seconds
        while not self.inbox[key, number] and (left := deadline - time.monotonic()) > 0:
            self.socket.settimeout(left)
            try:
                data = self.socket.recv(1 << 20)
            except socket.timeout:
                break
            except ConnectionResetError:
                data = b""
            finally:
                self.socket.settimeout(TIMEOUT)
            if not data:
                raise EOFError("the broker closed the connection")
            self.unread += data
            while len(self.unread) >= (end := 4 + int.from_bytes(self.unread[:4], "big")):
                self._file(bytes(self.unread[4:end]))
                del self.unread[:end]
        return bool(self.inbox[key, number])

    def _file(self, frame):
        key, version = struct.unpack_from(">HH", frame)
        number, rest = None, frame[4:]
        if key in (Key.CONFIRM, Key.PUBLISH_ERROR, Key.DELIVER):
            number, rest = rest[0], rest[1:]
        elif key == Key.CONSUMER_UPDATE:
            number, rest = rest[4], rest[:4] + rest[5:]
        self.inbox[key, number].append(Fields(rest, version))

    def receive(self, key, number=None):
        assert self.arrives(key, number, TIMEOUT), f"no frame with key {key:#x} came"
        return self.inbox[key, number].popleft()

    def request(self, key, *fields):
        correlation = next(self.correlations)
        self.send(key, struct.pack(">I", correlation), *fields)
        answer = self.receive(key + RESPONSE)
        assert answer.number("I") == correlation
        return answer

    def call(self, key, *fields):
        """Returns the fields of the response that follow its code."""
        answer = self.request(key, *fields)
        if (code := Code(answer.number("H"))) != Code.OK:
            raise Refused(code)
        return answer

    def create(self, stream, arguments=None):
        self.call(Key.CREATE, string(stream), pairs(arguments or {}))

    def delete(self, stream):
        self.call(Key.DELETE, string(stream))

    def publisher(self, stream, name="", number=None):
        number = next(self.numbers) if number is None else number
        self.call(Key.DECLARE_PUBLISHER, bytes([number]), string(name), string(stream))
        return Publisher(self, number)

    def subscribe(self, stream, start=FIRST, credit=10, properties=None, number=None):
        number = next(self.numbers) if number is None else number
        self.call(Key.SUBSCRIBE, bytes([number]), string(stream), start, struct.pack(">H", credit),
                  pairs(properties) if properties else b"")
        return Subscription(self, number)

    def sequence(self, name, stream):
        return self.call(Key.QUERY_SEQUENCE, string(name), string(stream)).number("Q")

    def store_offset(self, name, stream, offset):
        self.send(Key.STORE_OFFSET, string(name), string(stream), struct.pack(">Q", offset))

    def stored_offset(self, name, stream):
        """None if nothing is stored under that name."""
        answer = self.request(Key.QUERY_OFFSET, string(name), string(stream))
        code, offset = answer.numbers("HQ")
        if code not in (Code.OK, Code.NO_OFFSET):
            raise Refused(Code(code))
        return offset if code == Code.OK else None

    def metadata(self, *streams):
        """For each stream: a code, the (host, port) of its leader or None, and those of its replicas."""
        answer = self.request(Key.METADATA, array(map(string, streams)))
        nodes = dict(answer.array(lambda: (answer.number("H"), (answer.string(), answer.number("I")))))
        return dict(answer.array(lambda: (answer.string(), (
            answer.number("H"), nodes.get(answer.number("H")), answer.array(lambda: nodes[answer.number("H")])))))

    def stats(self, stream):
        answer = self.call(Key.STATS, string(stream))
        return dict(answer.array(lambda: (answer.string(), answer.number("q"))))

    def exchange_versions(self, ours):
        """Both the argument and the result map keys to (lowest, highest) versions."""
        answer = self.call(Key.COMMAND_VERSIONS, array(struct.pack(">HHH", key, *span) for key, span in ours.items()))
        return dict(answer.array(lambda: (answer.number("H"), answer.numbers("HH"))))

    def create_super_stream(self, name, partitions):
        """`partitions` maps the name of each stream to its binding key."""
        self.call(Key.CREATE_SUPER_STREAM, string(name), array(map(string, partitions)),
                  array(map(string, partitions.values())), pairs({}))

    def partitions(self, name):
        answer = self.call(Key.PARTITIONS, string(name))
        return answer.array(answer.string)

    def route(self, key, name):
        answer = self.call(Key.ROUTE, string(key), string(name))
        return answer.array(answer.string)
