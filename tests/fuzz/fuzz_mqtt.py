"""Writes seeds for fuzz_mqtt.c: conversations of a subscriber and a publisher."""
import sys
from pathlib import Path

FIRST, SECOND, HANGS_UP = 0, 1, 2


def string(text):
    return len(text).to_bytes(2, "big") + text


def packet(first, body):
    return bytes([first, len(body)]) + body


def step(who, *packets, pause=10):
    data = b"".join(packets)
    return bytes([pause << 2 | who, len(data)]) + data


def conversation(version, is_kept, topic_filter, qos):
    def properties(data):
        return bytes([len(data)]) + data if version == 5 else b""

    def connect(name):
        return packet(0x10, string(b"MQIsdp" if version == 3 else b"MQTT") + bytes([version, 0x2E - 2 * is_kept, 0, 9])
                      + properties(b"\x11\0\0\0" + bytes([2 * is_kept])) + string(name)
                      + properties(b"\x18\0\0\0\1") + string(b"a/w") + string(b"gone"))

    def publish(packet_id, flags):
        own = b"\x02\0\0\0\2\x23\0\1\x08" + string(b"r") + b"\x26" + string(b"k") + string(b"v")
        return packet(0x30 | flags, string(b"a/b.c") + bytes([0, packet_id]) + properties(own) + b"m")

    subscribe = packet(0x82, b"\0\1" + properties(b"\x0b\7") + string(topic_filter) + bytes([qos]))
    return b"".join([
        step(SECOND, connect(b"p"), publish(1, 5)), step(FIRST, connect(b"s"), subscribe),
        step(SECOND, publish(1, 12), packet(0x62, b"\0\1"), publish(2, 2), publish(3, 4)),
        step(FIRST, packet(0x50, b"\0\1"), packet(0xC0, b"")), step(FIRST | HANGS_UP),
        step(FIRST, connect(b"s"), packet(0x70, b"\0\1"), packet(0x40, b"\0\2")), step(SECOND | HANGS_UP, pause=50),
        step(FIRST, packet(0xA2, b"\0\2" + properties(b"") + string(topic_filter)), packet(0xE0, b""), pause=50)])


for index, shape in enumerate([(5, True, b"a/#", 2), (5, False, b"+/+", 0), (4, False, b"a/+", 2), (3, True, b"#", 0),
                               (5, True, b"$share/g/a/#", 2), (4, False, b"$share/g/#", 1)]):
    Path(sys.argv[1], f"conversation-{index}").write_bytes(conversation(*shape))
