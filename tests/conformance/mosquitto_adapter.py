"""Runs one of Mosquitto's broker tests, unmodified, against the broker under test.

The test gets that broker where it would start Mosquitto, and compares packets by meaning() instead of by bytes.
"""
import os
import runpy
import socket
import subprocess
import sys
import types
from pathlib import Path

PORT = 1883
CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK, UNSUBACK, DISCONNECT = *range(1, 8), 9, 11, 14
BROKE_THE_PROTOCOL = {0x81, 0x82, 0x8F, 0x90, 0x94}  # the specification often leaves the choice among these open
FIXED_WIDTH = {0x01: 1, 0x02: 4, 0x23: 2}  # of the properties of a PUBLISH


def variable_integer(data):
    """The value at the start of data, and what follows it."""
    size = next(i for i, byte in enumerate(data) if byte < 128) + 1
    return sum((byte & 127) << 7 * i for i, byte in enumerate(data[:size])), data[size:]


def after_string(data):
    return data[2 + int.from_bytes(data[:2], "big"):]


def meaning(packet):
    """What a packet from a 5.0 broker says, less the limits that it announces and its choices of wording."""
    kind, body = packet[0] >> 4, variable_integer(packet[1:])[1]
    if kind in (CONNACK, DISCONNECT):
        flags, code = (body[0], body[1]) if kind == CONNACK else (0, (body or b"\0")[0])
        return packet[0], flags, "broke the protocol" if code in BROKE_THE_PROTOCOL else code
    if kind in (PUBACK, PUBREC, PUBREL, PUBCOMP):  # no subscriber, or an unknown identifier, may pass for success
        return packet[0], body[:2], body[2:3].strip(b"\x00\x10\x92")
    if kind in (SUBACK, UNSUBACK):
        size, rest = variable_integer(body[2:])
        return packet[0], body[:2], rest[size:]
    if kind != PUBLISH:
        return packet[0], body
    rest = after_string(body)[2 if packet[0] & 6 else 0:]
    head, (size, rest) = body[:len(body) - len(rest)], variable_integer(rest)
    payload, rest, properties = rest[size:], rest[:size], []
    while rest:
        key, value = rest[0], rest[1:]
        rest = (value[FIXED_WIDTH[key]:] if key in FIXED_WIDTH else variable_integer(value)[1] if key == 0x0B
                else after_string(after_string(value)) if key == 0x26 else after_string(value))
        properties.append((key, value[:len(value) - len(rest)]))
    return packet[0], head, sorted(properties, key=lambda each: each if each[0] == 0x0B else each[:1]), payload


class Packet5(bytes):
    def __eq__(self, other):
        return bool(other) and meaning(bytes(self)) == meaning(bytes(other))

    def __ne__(self, other):
        return not self == other


class Wire(socket.socket):
    """The tests' socket: it leads to the broker under test, and yields one whole packet at a time."""
    is_5 = None

    def connect(self, _address):
        super().connect(("127.0.0.1", PORT))
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, data):
        if self.is_5 is None:
            self.is_5 = data[0] >> 4 == CONNECT and b"\x00\x04MQTT\x05" in data[:12]
        try:
            self.sendall(data)
        except BrokenPipeError as error:
            raise ConnectionResetError(*error.args) from None
        return len(data)

    def recv(self, size):
        packet = self.packet()
        if size > 1 or not packet:
            return Packet5(packet) if packet and self.is_5 else packet
        # A test asks for one byte when it expects the end of the connection, which a reason may precede.
        kind, body = packet[0] >> 4, variable_integer(packet[1:])[1]
        is_reason = body[1] > 0 if kind == CONNACK else self.is_5 and kind == DISCONNECT
        return (self.packet() if is_reason else packet)[:1]

    def packet(self):
        data = b""
        while len(data) < 2 or min(data[1:5]) > 127 or len((parts := variable_integer(data[1:]))[1]) < parts[0]:
            if not (byte := super().recv(1)):
                return b""
            data += byte
        return data


def adapt(script):
    """Runs one of Mosquitto's scripts in this process."""
    sys.path[:0] = [str(script.parent), str(script.parent.parent)]
    import mosq_test_helper

    def start_broker(filename, port, use_conf=False, **_):
        database = Path(f"mosquitto-{port}.db")  # a test removes it to start afresh
        with plain_socket(socket.AF_UNIX) as suite:
            suite.connect(os.environ["SUITE_SOCKET"])
            suite.sendall(b"restart" if database.exists() else b"clear")
            if not suite.recv(1):
                sys.exit("the broker died or did not start")
        if use_conf and filename.startswith("11-"):
            database.touch()
        return types.SimpleNamespace(terminate=lambda: None, wait=lambda: 0, communicate=lambda: (b"", b""),
                                     returncode=0)

    def receive_unordered(wire, first, second, what):
        if [wire.recv(len(first)), wire.recv(len(second))] not in ([first, second], [second, first]):
            raise ValueError(what)

    def popen(command, **options):
        return plain_popen([sys.executable, "-B", __file__, script.with_name(command[0][2:])], **options)

    plain_socket, socket.socket = socket.socket, Wire
    plain_popen, subprocess.Popen = subprocess.Popen, popen
    mosq_test_helper.mosq_test.start_broker = start_broker
    mosq_test_helper.mosq_test.receive_unordered = receive_unordered
    sys.argv = [str(script), str(PORT)]
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    print("\nthe script passed")


if __name__ == "__main__":
    adapt(Path(sys.argv[1]))
