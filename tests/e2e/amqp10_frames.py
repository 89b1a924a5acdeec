"""AMQP 1.0 frame by frame, for what a client library would not send or would hide. Proton encodes the values."""
import socket
import struct

from proton import Data, Described, symbol, ubyte, uint, ulong

OPEN, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE = range(0x10, 0x19)
SOURCE, TARGET, SASL_INIT, SASL_CHALLENGE, SASL_RESPONSE, SASL_OUTCOME = 0x28, 0x29, 0x41, 0x42, 0x43, 0x44
ACCEPTED, REJECTED, RELEASED, MODIFIED = range(0x24, 0x28)
SASL_HEADER, HEADER = b"AMQP\3\1\0\0", b"AMQP\0\1\0\0"


def encode(value):
    data = Data()
    data.put_object(value)
    return data.encode()


def decode(encoded):
    """Returns the first value and what follows it."""
    data = Data()
    size = data.decode(encoded)
    return data.get_object(), encoded[size:]


def composite(code, *fields):
    return Described(ulong(code), [uint(field) if type(field) is int else field for field in fields])


def data(content):
    return encode(Described(ulong(0x75), content))


def begin(window=1000):
    return composite(BEGIN, None, 0, window, 1000)


def attach(handle, address, receives=False, name=None, filters=None, properties=None, settled=False, limit=None,
           dynamic=None):
    node = [address, None, None, None, bool(dynamic), None] + ([None, filters, None, None] if receives else [])
    ends = [composite(SOURCE if receives else TARGET, *node, dynamic and symbol(dynamic)), None]
    return composite(ATTACH, name or f"link-{handle}", handle, receives, ubyte(int(settled)), None,
                     *(ends if receives else ends[::-1]), None, None, 0, limit and ulong(limit), None, None, properties)


def flow(handle=None, count=None, credit=None, drain=False, echo=False, seen=0, window=1000):
    return composite(FLOW, seen, window, 0, 1000, handle, count, credit, None, drain, echo)


def transfer(handle, number, more=False, aborted=False, settled=False):
    return composite(TRANSFER, handle, number, b"tag", 0, settled, more, None, None, None, aborted)


def disposition(first, last, state, settled=True):
    return composite(DISPOSITION, True, first, last, settled, state)


class Wire:
    """A connection with a session on channel 0."""

    def __init__(self, broker, timeout, window=1000, frame_max=None, opens=True):
        self.socket = socket.create_connection((broker.host, broker.port), timeout)
        self.input, self.payload = self.socket.makefile("rb"), b""
        self.socket.sendall(SASL_HEADER)
        assert self.input.read(8) == SASL_HEADER
        self.next()
        if opens:
            self.send(composite(SASL_INIT, symbol("ANONYMOUS")), kind=1)
            self.open(window, frame_max)

    def open(self, window=1000, frame_max=None):
        assert self.expect(SASL_OUTCOME)[0] == 0
        self.socket.sendall(HEADER)
        self.send(composite(OPEN, "wire", None, frame_max))
        self.send(begin(window))
        assert self.input.read(8) == HEADER
        self.opening = self.expect(OPEN)
        self.expect(BEGIN)

    def send(self, performative, payload=b"", channel=0, kind=0):
        body = (performative if isinstance(performative, bytes) else encode(performative)) + payload
        self.socket.sendall(struct.pack(">IBBH", 8 + len(body), 2, kind, channel) + body)

    def next(self):
        """The code and the fields of the next performative. Its payload is left in `payload`."""
        while (size := struct.unpack(">I4x", self.input.read(8))[0]) == 8:
            pass
        performative, self.payload = decode(self.input.read(size - 8))
        return performative.descriptor, performative.value + [None] * 14

    def expect(self, code):
        found, fields = self.next()
        assert found == code, fields
        return fields

    def attach(self, handle, address, receives=False, **options):
        self.send(attach(handle, address, receives, **options))
        answer = self.expect(ATTACH)
        if not receives:
            self.expect(FLOW)
        return answer

    def ending(self):
        """What the broker ends next, and the condition."""
        while (frame := self.next())[0] not in (DETACH, END, CLOSE):
            pass
        return frame[0], frame[1][2 if frame[0] == DETACH else 0].value[0]

    def close(self):
        self.input.close()
        self.socket.close()
