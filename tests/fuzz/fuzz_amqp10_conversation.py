"""Writes seeds for fuzz_amqp10_conversation.c: scripts that get messages flowing through each type of queue."""
import sys
from pathlib import Path

from proton import Described, Message, symbol, uint

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))
import amqp10_frames as f  # noqa: E402

WAIT = bytes([48 << 2, 50])


def step(performative, payload=b"", client=0):
    body = f.encode(performative) + payload
    return bytes([client]) + len(body).to_bytes(2, "big") + body


def request(method, path, body=None):
    return step(f.transfer(0, 0, settled=True), Message(id=1, address=path, subject=method, body=body or {}).encode())


PAIR = {"name": "m", "settled": True, "properties": {symbol("paired"): True}}
FILTERS = {symbol("a"): Described(symbol("rabbitmq:stream-offset-spec"), "first"),
           symbol("b"): Described(symbol("amqp:sql-filter"), "n IS NULL")}
for kind in "classic", "quorum", "stream":
    for window in 1, 100:
        Path(sys.argv[1], f"{kind}-{window}").write_bytes(b"".join([
            step(f.begin()), step(f.attach(0, "/management", **PAIR)), step(f.attach(1, "/management", True, **PAIR)),
            step(f.flow(1, 0, 100)),
            request("PUT", "/queues/a", {"arguments": {"x-queue-type": kind, "x-max-length-bytes": 1000}}),
            request("POST", "/bindings", {"source": "amq.topic", "destination_queue": "a", "arguments": {"k": 1}}),
            request("GET", "/bindings?src=amq.topic&dstq=a&key="), request("PUT", "/exchanges/x"), WAIT,
            step(f.begin(window), client=1),
            step(f.attach(0, "/queues/a", True, filters=FILTERS if kind == "stream" else None,
                          properties={symbol("rabbitmq:consumer-timeout"): uint(120)} if kind == "quorum" else None),
                 client=1),
            step(f.flow(0, 0, 9, window=window), client=1), WAIT,
            step(f.attach(2, "/queues/a")), step(f.attach(3, None)), step(f.attach(4, None, dynamic="temporary-queue")),
            step(f.attach(5, None, True, settled=True, dynamic="rabbitmq:volatile-queue")),
            step(f.transfer(2, 1), f.data(b"a")), step(f.transfer(2, 2, more=True), f.data(bytes(600))[:9]),
            step(f.transfer(2, 2), f.data(bytes(600))[9:]),
            step(f.transfer(3, 3), Message(address="/exchanges/amq.topic", body="c").encode()), WAIT,
            step(f.disposition(0, 0, f.composite(f.MODIFIED, True, False, {symbol("x-opt-a"): [1]})), client=1),
            step(f.flow(0, 0, 9, drain=True, seen=1, window=2), client=1), WAIT, WAIT, WAIT,
            step(f.disposition(1, 2, f.composite(f.ACCEPTED), settled=False), client=1),
            step(f.composite(f.DETACH, 0, True), client=1), step(f.composite(f.DETACH, 4, True)),
            request("GET", "/queues/a"), request("DELETE", "/queues/a/messages"), request("DELETE", "/queues/a"), WAIT,
            step(f.composite(f.END)), step(f.composite(f.CLOSE))]))
