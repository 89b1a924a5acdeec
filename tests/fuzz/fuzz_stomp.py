"""Writes seeds for fuzz_stomp.c: conversations in STOMP, an upgrade, and WebSocket frames."""
import sys
from pathlib import Path

TCP, HTTP, WEBSOCKET, LOGGED_IN, LOGGED_IN_ON_WEB = (bytes([n]) for n in range(5))
WAIT, ACK = b"\xfe\x30", b"\xfd"


def frame(command, headers="", body=""):
    return "\n".join([command, *headers.split(), "", body + "\0"]).encode().replace(b"$", ACK)


def masked(first, payload):
    return bytes([first, 0x80 | len(payload), 0, 0, 0, 0]) + payload


def conversation(destination, shape):
    return b"".join([
        frame("SUBSCRIBE", f"id:1 destination:{destination} ack:client prefetch-count:2 receipt:s {shape}"),
        frame("SEND", f"destination:{destination} persistent:true receipt:a priority:1 reply-to:/temp-queue/t", "a"),
        frame("SEND", f"destination:{destination} content-length:1 n\\cb:v expiration:90", "b"), WAIT,
        frame("NACK", "id:$ requeue:true"), WAIT, frame("BEGIN", "transaction:t"), frame("ACK", "id:$ transaction:t"),
        frame("SEND", f"destination:{destination} transaction:t receipt:t"), frame("COMMIT", "transaction:t"), WAIT,
        frame("UNSUBSCRIBE", "id:1 durable:true"), frame("ABORT", "transaction:u"), frame("DISCONNECT", "receipt:d")])


CONNECT = frame("STOMP", "accept-version:1.1 login:guest passcode:guest heart-beat:1,1 host:/")
SEEDS = {
    "queue": LOGGED_IN + conversation("/queue/a%2Fb", "x-max-length:1 x-overflow:reject-publish x-priority:-1"),
    "stream": LOGGED_IN + conversation("s", "x-queue-type:stream x-stream-offset:offset=0 x-stream-filter:a,b"),
    "quorum": LOGGED_IN + conversation("/topic/a.b", "durable:true auto-delete:false x-queue-type:quorum"),
    "exchange": LOGGED_IN_ON_WEB + conversation("/exchange/amq.fanout/k", "x-queue-name:q exclusive:false"),
    "greeting": TCP + CONNECT + WAIT + frame("SEND", "destination:/reply-queue/r") + WAIT,
    "frames": WEBSOCKET + masked(0x01, CONNECT[:9]) + masked(0x89, b"ping") + WAIT + masked(0x80, CONNECT[9:])
    + masked(0x88, b"\x03\xe8bye"),
    "upgrade": HTTP + b"GET /ws?a HTTP/1.1\r\nHost: localhost:1\r\nOrigin: http://localhost:1\r\n" + WAIT
    + b"Connection: a, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nSec-WebSocket-Protocol: a, v11.stomp\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n" + masked(0x82, CONNECT),
}
for name, seed in SEEDS.items():
    Path(sys.argv[1], name).write_bytes(seed)
