"""Writes the seeds of fuzz_link.c, what a server says to a shovel, into the directory given."""
import struct
import sys
from pathlib import Path

from pika import frame, spec

WAIT = b"\xfe"


def method(channel, value):
    return frame.Method(channel, value).marshal() + WAIT


def performative(code, *fields, payload=b"", sasl=False):
    items = b"".join(fields)
    body = bytes([0, 0x53, code, 0xc0, len(items) + 1, len(fields)]) + items + payload
    return struct.pack(">IBBH", len(body) + 8, 2, sasl, 0) + body + WAIT


OPENED = b"".join([
    method(0, spec.Connection.Start(server_properties={"cluster_name": "c"})),
    method(0, spec.Connection.Tune(9, 4096, 1)), method(0, spec.Connection.OpenOk()), method(1, spec.Channel.OpenOk())])
DECLARED = b"".join([
    method(2, spec.Channel.OpenOk()), method(2, spec.Channel.Close(404, "no", 50, 10)),
    method(2, spec.Channel.OpenOk()), method(2, spec.Queue.DeclareOk("a", 1, 0))])
DELIVERED = b"".join([
    method(1, spec.Basic.QosOk()), method(1, spec.Basic.ConsumeOk("t")),
    method(1, spec.Basic.Deliver("t", 1, False, "e", "k")),
    frame.Header(1, 2, spec.BasicProperties(headers={"CC": ["q"], "x-shovelled": [1]}, expiration="9")).marshal(),
    frame.Body(1, b"a").marshal(), frame.Body(1, b"b").marshal(), WAIT, method(1, spec.Basic.Cancel("t"))])

ZERO, NINE, NULL, TRUE, FALSE, TEXT = b"\x43", b"\x52\x09", b"\x40", b"\x41", b"\x42", b"\xa1\x01a"
BEGUN = b"".join([
    b"AMQP\3\1\0\0", performative(0x40, b"\xa3\x05PLAIN", sasl=True), performative(0x44, b"\x50\0", sasl=True),
    b"AMQP\0\1\0\0", performative(0x10, TEXT), performative(0x11, b"\x60\0\0", ZERO, NINE, NINE)])
TERMINI = b"\0\x53\x28\x45", b"\0\x53\x29\x45"

SEEDS = {
    "source": b"\2" + OPENED + DECLARED + DELIVERED,
    "destination": b"\0" + OPENED + method(1, spec.Confirm.SelectOk()) + DECLARED
    + method(0, spec.Connection.Blocked("r")) + method(1, spec.Basic.Nack(1, True)),
    "source10": b"\3" + BEGUN + performative(0x12, TEXT, ZERO, FALSE, NULL, NULL, *TERMINI, NULL, NULL, ZERO)
    + performative(0x14, ZERO, ZERO, b"\xa0\x01t", ZERO, FALSE, TRUE, payload=b"\0\x53\x75")
    + performative(0x14, ZERO, payload=b"\xa0\x01m") + performative(0x16, ZERO, TRUE),
    "destination10": b"\1" + BEGUN + performative(0x12, TEXT, ZERO, TRUE, NULL, NULL, *TERMINI)
    + performative(0x13, ZERO, NINE, ZERO, NINE, ZERO, ZERO, NINE)
    + performative(0x15, TRUE, ZERO, NULL, TRUE, b"\0\x53\x24\x45"),
    "uri": b"amqps://u%40:p@[::1]:5671/v%2F?verify=verify_none&heartbeat=5",
}
for name, seed in SEEDS.items():
    Path(sys.argv[1], name).write_bytes(seed)
