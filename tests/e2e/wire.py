"""An AMQP client on a bare socket, for what a library would refuse to send or would hide."""
import socket
import struct
from fnmatch import fnmatchcase

import pika
from pika import spec

from harness import GUEST
from support import TIMEOUT

PROTOCOL_HEADER = b"AMQP\0\0\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
CAPABILITIES = {"authentication_failure_close": True, "connection.blocked": True, "consumer_cancel_notify": True}


def frame(kind, channel, payload=b""):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method(channel, *methods):
    return b"".join(pika.frame.Method(channel, each).marshal() for each in methods)


def header(channel, body_size, properties=b"\0\0", class_id=60):
    return frame(HEADER, channel, struct.pack(">HHQ", class_id, 0, body_size) + properties)


def publish(channel, key, body, properties=b"\0\0", frame_max=131072, **options):
    step = frame_max - 8
    parts = (frame(BODY, channel, body[at:at + step]) for at in range(0, len(body), step))
    return (method(channel, spec.Basic.Publish(routing_key=key, **options))
            + header(channel, len(body), properties) + b"".join(parts))


class Wire:
    def __init__(self, broker):
        self.socket = socket.create_connection((broker.host, broker.port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")
        self.write = self.socket.sendall

    def close(self):
        self.stream.close()
        self.socket.close()

    def send(self, channel, *methods):
        self.write(method(channel, *methods))

    def read(self):
        """The next frame, or None once the broker has hung up."""
        start = self.stream.read(7)
        return pika.frame.decode_frame(start + self.stream.read(int.from_bytes(start[3:], "big") + 1))[1]

    def expect(self, kind, channel=None):
        while isinstance(found := self.read(), pika.frame.Heartbeat):
            pass
        assert isinstance(getattr(found, "method", None), kind), found
        assert channel in (None, found.channel_number)
        return found.method

    def expect_close(self, code, text, kind=spec.Connection.Close):
        """In the text, * matches anything."""
        close = self.expect(kind)
        assert close.reply_code == code and fnmatchcase(close.reply_text, text), close
        return close

    def read_content(self):
        """The body frames of the content that comes next."""
        left, parts = self.read().body_size, []
        while left > 0:
            parts.append(self.read().fragment)
            left -= len(parts[-1])
        return parts

    def call(self, channel, request, reply):
        self.send(channel, request)
        return self.expect(reply, channel)

    def greet(self):
        self.write(PROTOCOL_HEADER)
        return self.expect(spec.Connection.Start)

    def log_in(self, login=GUEST, **properties):
        self.greet()
        self.send(0, spec.Connection.StartOk({"capabilities": CAPABILITIES} | properties, "PLAIN", "\0%s\0%s" % login))
        return self

    def open(self, vhost="/", login=GUEST, frame_max=None, channel_max=None, heartbeat=0, **properties):
        """The whole handshake, and channel 1."""
        tune = self.log_in(login, **properties).expect(spec.Connection.Tune)
        self.send(0, spec.Connection.TuneOk(channel_max or tune.channel_max, frame_max or tune.frame_max, heartbeat))
        self.call(0, spec.Connection.Open(vhost), spec.Connection.OpenOk)
        self.call(1, spec.Channel.Open(), spec.Channel.OpenOk)
        return self

    def private_queue(self):
        return self.call(1, spec.Queue.Declare(exclusive=True), spec.Queue.DeclareOk).queue
