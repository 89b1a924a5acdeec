"""A stored message that only a newer release can read is refused by name, and kept."""
import contextlib
import struct

import pytest
from pika.exceptions import AMQPError

from support import eventually

BODY = b"\x07from the future"
FILE_HEADER_BYTES, ENTRY_FIXED_BYTES = 16, 30
HAS_FORMAT = 32


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def with_flag(segment, flag):
    """The segment's bytes with a flag set in BODY's record, and checksums that are right."""
    data, start = bytearray(segment.read_bytes()), FILE_HEADER_BYTES
    while True:
        body = start + ENTRY_FIXED_BYTES + data[start + ENTRY_FIXED_BYTES - 1]
        end = body + struct.unpack_from(">I", data, start + 8)[0]
        if data[body:end].endswith(BODY):
            break
        start = end
    data[body + 8] |= flag
    if flag == HAS_FORMAT:  # the first byte of the body becomes the tag
        struct.pack_into(">I", data, body, len(BODY) - 1)
    struct.pack_into(">I", data, start + 4, crc32c(data[body:end]))
    place = struct.pack(">QQ", int(segment.stem.split("-")[1], 16), start)
    struct.pack_into(">I", data, start, crc32c(place + data[start + 4:body]))
    return data


def consume(node, queue, kind):
    return node.connect().consume(queue, 1, arguments={"x-stream-offset": "first"} if kind == "stream" else None)


@pytest.mark.parametrize("kind, flag, name", [
    ("classic", 128, "record flag 128"), ("quorum", HAS_FORMAT, "format tag 7"), ("stream", 128, "record flag 128")])
def test_a_newer_record_stops_the_node_and_is_still_there_afterwards(start_broker, kind, flag, name):
    node = start_broker()
    amqp = node.connect()
    queue = amqp.queue(kind)
    amqp.publish(queue, BODY, delivery_mode=2)
    node.stop()
    [segment] = [file for file in node.data_dir.rglob("*.segment") if BODY in file.read_bytes()]
    intact = segment.read_bytes()
    segment.write_bytes(with_flag(segment, flag))

    node.launch()

    def has_stopped():
        with contextlib.suppress(AMQPError, OSError):
            consume(node, queue, kind)
        return not node.running

    eventually(has_stopped)
    assert node.await_exit() > 0
    assert f"a message with the unknown {name} " in node.log() and "newer release" in node.log()
    assert "damaged" not in node.log()

    segment.write_bytes(intact + segment.read_bytes()[len(intact):])
    assert [message.body for message in consume(node.start(), queue, kind).take(1)] == [BODY]
