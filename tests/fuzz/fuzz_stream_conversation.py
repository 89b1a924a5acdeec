"""Writes seeds for fuzz_stream_conversation.c: scripts that get chunks flowing to a group of consumers."""
import sys
from pathlib import Path

DECLARE, PUBLISH, SUBSCRIBE, CREDIT, STORE, QUERY, UNSUBSCRIBE, CREATE, DELETE, METADATA = 1, 2, 7, *range(9, 16)
UPDATED, CREATE_SUPER, DELETE_SUPER = 26, 29, 30
WAIT = bytes([100 << 1, 50])


def step(key, *fields, client=0):
    return bytes([key << 1 | client, *fields])


for name, create, delete in (("plain", step(CREATE, 1, 0, 0xe0), step(DELETE, 1, 0)),
                             ("super", step(CREATE_SUPER, 1, 2, 2, 2, 0), step(DELETE_SUPER, 1, 2))):
    for properties in 0, 7, 24:
        Path(sys.argv[1], f"{name}-{properties}").write_bytes(b"".join([
            create, WAIT, step(DECLARE, 1, 0, 1, 0), step(PUBLISH, 0, 3, 1, 2, 3), step(METADATA, 1, 3),
            *(step(SUBSCRIBE, 1, 0, 0, 0, 1, properties, client=client) for client in (0, 1)), WAIT,
            step(UPDATED, 1, 1, 0), step(PUBLISH, 0, 2, 3, 4), step(CREDIT, 0, 5), step(STORE, 0, 0, 2), WAIT,
            step(QUERY, 1, 0, 0), step(UNSUBSCRIBE, 1, 0), WAIT, step(UPDATED, 1, 1, 3, client=1), WAIT, delete]))
