"""MQTT clients for the tests: Device, which is paho, and Wire, which sends and reads single packets."""
import socket
import struct
import time
from collections import namedtuple
from contextlib import suppress

import paho.mqtt.client as paho
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from support import QUIET, TIMEOUT, unique

VERSIONS = {"3.1": paho.MQTTv31, "3.1.1": paho.MQTTv311, "5.0": paho.MQTTv5}
NO_SUBSCRIBERS, MALFORMED, BROKER_ERROR, NOT_AUTHORIZED, TAKEN_OVER = 0x10, 0x81, 0x83, 0x87, 0x8E
TOO_LARGE, QUOTA_EXCEEDED = 0x95, 0x97
CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBSCRIBE, SUBACK = range(1, 10)
PINGREQ, PINGRESP, DISCONNECT = 12, 13, 14


def properties_of(packet_type, values):
    properties = Properties(packet_type)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


def will(topic, body, retain=False, **properties):
    return topic, body, 1, retain, properties_of(PacketTypes.WILLMESSAGE, properties)


def payloads(messages):
    return [message.payload.decode() for message in messages]


class Device(paho.Client):
    """One connection. It has no thread: it reads, acknowledges and pings only while a test waits on it."""

    def __init__(self, node, name=None, version="5.0", keeps=0, clean=None, will=None, login=None, keepalive=60,
                 web=False, tls=None, **properties):
        """`keeps` is how many seconds the session outlives the connection; before 5.0 the broker chooses."""
        self.name, self.is_5 = unique("device") if name is None else name, version == "5.0"
        clean = not keeps if clean is None else clean
        super().__init__(self.name, None if self.is_5 else clean, protocol=VERSIONS[version],
                         transport="websockets" if web else "tcp", reconnect_on_failure=False)
        self.arrived, self.answers, self.acknowledges, self.code, self.farewell = [], {}, True, None, None
        self.on_connect = self._connected
        self.on_message = lambda _client, _data, message: self.arrived.append(message)
        self.ws_set_options("/ws")
        self.max_inflight_messages_set(10)
        if will:
            self.will_set(*will)
        if tls:
            self.tls_set_context(tls)
        if login:
            self.username_pw_set(*login)
        properties = properties_of(PacketTypes.CONNECT, {"SessionExpiryInterval": keeps} | properties)
        self.connect(node.host, node.port_of("web_mqtt" if web else "mqtt", tls is not None), keepalive,
                     **{"clean_start": clean, "properties": properties} if self.is_5 else {})
        self.wait(lambda: self.code is not None, "CONNACK")

    def wait(self, condition, what):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert self.socket(), f"disconnected (reason {self.farewell}) while waiting for {what}"
            assert time.monotonic() < deadline, f"waited in vain for {what}; got {self.arrived}"
            self.loop(0.05)

    def answer(self, packet_type, packet_id):
        """Waits for an acknowledgement and returns what follows its packet identifier."""
        self.wait(lambda: (packet_type, packet_id) in self.answers, f"a packet of type {packet_type >> 4}")
        return self.answers.pop((packet_type, packet_id))

    def listen(self, topic, qos=1, identifier=None, **options):
        """Subscribes, and returns the granted QoS or the reason for refusal."""
        properties = identifier and properties_of(PacketTypes.SUBSCRIBE, {"SubscriptionIdentifier": identifier})
        _, packet_id = self.subscribe((topic, SubscribeOptions(qos, **options) if self.is_5 else qos),
                                      properties=properties)
        return self.answer(paho.SUBACK, packet_id)[-1]

    def send(self, topic, *messages, qos=1, retain=False, **properties):
        """Publishes, waits for the acknowledgements, and returns their reason codes."""
        properties = properties_of(PacketTypes.PUBLISH, properties) if self.is_5 else None
        sent = [self.publish(topic, body, qos, retain, properties).mid for body in messages]
        return [(self.answer(paho.PUBCOMP if qos == 2 else paho.PUBACK, mid) or [0])[0] for mid in sent if qos]

    def take(self, count):
        self.wait(lambda: len(self.arrived) >= count, f"{count} messages")
        taken, self.arrived = self.arrived[:count], self.arrived[count:]
        return taken

    def next(self):
        return self.take(1)[0]

    def is_idle(self, seconds=QUIET):
        deadline = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() > deadline, "nothing")
        return not self.arrived

    def is_thrown_out(self):
        """Waits for the broker to end the connection; `farewell` then holds the reason that it gave."""
        self.wait(lambda: not self.socket(), "the end of the connection")
        return True

    def leave(self):
        self.disconnect()
        while self.socket():
            self.loop(0.05)

    def crash(self):
        self._sock_close()

    def _connected(self, _client, _data, flags, code, properties=None):
        self.code, self.resumed, self.granted = getattr(code, "value", code), flags["session present"], properties

    def _packet_handle(self):  # paho 1.6 keeps these reason codes to itself
        packet_type, body = self._in_packet["command"] & 0xF0, bytes(self._in_packet["packet"])
        if packet_type == paho.DISCONNECT:
            self.farewell = body[0] if body else 0
            return paho.MQTT_ERR_CONN_LOST
        if packet_type in (paho.PUBACK, paho.PUBREC, paho.PUBCOMP, paho.SUBACK, paho.UNSUBACK):
            self.answers[packet_type, int.from_bytes(body[:2], "big")] = body[2:]
        return super()._packet_handle()

    def _send_command_with_mid(self, command, mid, dup):  # PUBACK, PUBREC, PUBREL and PUBCOMP
        return super()._send_command_with_mid(command, mid, dup) if self.acknowledges else paho.MQTT_ERR_SUCCESS


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def string(text):
    return struct.pack(">H", len(text.encode())) + text.encode()


def packet(kind, body=b"", flags=0):
    return bytes([kind << 4 | flags]) + varint(len(body)) + body


def publication(topic, payload, qos=0, packet_id=1, dup=False, retain=False):
    body = string(topic) + (struct.pack(">H", packet_id) if qos else b"") + b"\0" + payload.encode()
    return packet(PUBLISH, body, dup << 3 | qos << 1 | retain)


def acknowledgement(kind, packet_id):
    return packet(kind, struct.pack(">H", packet_id), 2 * (kind == PUBREL))


Packet = namedtuple("Packet", "kind id payload dup reason", defaults=(None, None, False, 0))


class Wire:
    """A 5.0 client that sends nothing by itself. It has no CONNACK yet if `waits` is false."""

    def __init__(self, node, name="", keeps=0, waits=True):
        self.socket = socket.create_connection((node.host, node.port_of("mqtt")), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input, self.name = self.socket.makefile("rb"), name
        self.send(packet(CONNECT, string("MQTT") + struct.pack(">BBHBBI", 5, 0 if keeps else 2, 0, 5, 0x11, keeps)
                         + string(name)))
        if waits:
            self.greeting = self.next()

    def send(self, *packets):
        self.socket.sendall(b"".join(packets))
        return self

    def next(self):
        """None once the connection has ended."""
        with suppress(ConnectionResetError, IndexError, struct.error):
            first, size, shift = self.input.read(1)[0], 0, 0
            while (byte := self.input.read(1)[0]) > 127:
                size, shift = size | (byte & 127) << shift, shift + 7
            size |= byte << shift
            body, kind = self.input.read(size), first >> 4
            if len(body) < size:
                return None
            if kind == PUBLISH:
                rest = body[2 + int.from_bytes(body[:2], "big"):]
                packet_id, rest = (int.from_bytes(rest[:2], "big"), rest[2:]) if first & 6 else (None, rest)
                return Packet(kind, packet_id, rest[1 + rest[0]:].decode(), bool(first & 8))
            if kind in (CONNACK, DISCONNECT, PINGRESP):
                return Packet(kind, reason=(body + b"\0\0")[kind == CONNACK])
            return Packet(kind, int.from_bytes(body[:2], "big"), reason=body[-1] if len(body) > 2 else 0)

    def listen(self, topic, qos):
        self.send(packet(SUBSCRIBE, b"\0\1\0" + string(topic) + bytes([qos]), 2))
        return self.next().reason

    def is_idle(self):
        return self.send(packet(PINGREQ)).next().kind == PINGRESP

    def close(self):
        self.input.close()
        self.socket.close()


def opener(kind, close):
    @pytest.fixture
    def fixture(broker):
        opened = []

        def open_one(*arguments, node=broker, **options):
            opened.append(kind(node, *arguments, **options))
            return opened[-1]

        yield open_one
        for each in opened:
            close(each)

    return fixture


device, wire = opener(Device, Device.disconnect), opener(Wire, Wire.close)


@pytest.fixture
def topic():
    return unique("topic")


@pytest.fixture
def tenant(http, vhost):
    """A user, named like the virtual host, who may do anything there. Gives the login that selects both."""
    http.put("users", vhost, password="opensesame", tags="")
    http.put("permissions", vhost, vhost, configure=".*", write=".*", read=".*")
    yield f"{vhost}:{vhost}", "opensesame"
    http.request("DELETE", "users", vhost)


FIXTURES = {key: globals()[key] for key in ("device", "wire", "topic", "tenant")}  # for a test file's globals
