"""Writes seeds for fuzz_conversation.c: scripts that get messages flowing through each type of queue."""
import sys
from pathlib import Path

PUBLISH, DECLARE, CONSUME, GET, ACK, NACK, REJECT, RECOVER, CANCEL, QOS, BIND = range(11)
PURGE, DELETE, EXCHANGE, CONFIRM, TX, COMMIT = 12, 13, 14, 18, 19, 20
A, B, DEFAULT = range(3)
WAIT = bytes([48 << 2, 50])
TYPES = {"classic": b"", "quorum": b"\6\0", "stream": b"\6\1", "dead": b"\6\2\6\4\4\0\x09\4\2\3", "ranked": b"\4\4\3"}


def step(method, name=A, exchange=DEFAULT, number=0, arguments=b"", flags=0, client=0):
    return bytes([client, method, flags, name, exchange, number]) + arguments + b"\0"


def publish(size, exchange=DEFAULT):
    return step(PUBLISH, exchange=exchange) + bytes([0x18, size, 0, size])


for kind, arguments in TYPES.items():
    for mode in CONFIRM, TX:
        Path(sys.argv[1], f"{kind}-{mode}").write_bytes(b"".join([
            step(DECLARE, B), step(DECLARE, arguments=arguments), step(EXCHANGE, exchange=A, number=1),
            step(BIND, exchange=A), step(mode), WAIT, step(QOS, number=2, client=1),
            step(CONSUME, exchange=B, client=1), *map(publish, range(5)), publish(0, A),
            step(COMMIT) if mode == TX else b"", WAIT, step(NACK, number=1, client=1), WAIT,
            step(REJECT, number=2, flags=1, client=1), WAIT, step(ACK, flags=2, client=1), step(GET),
            step(RECOVER, client=1), step(CANCEL, exchange=B, client=1), WAIT, step(PURGE), step(DELETE)]))
