"""Writes seeds for fuzz_amqp10_message.c: filters, each with a message that has every section."""
import sys
import uuid
from pathlib import Path

from proton import Data, Message, symbol

MESSAGE = {"durable": True, "priority": 7, "ttl": 5, "id": uuid.UUID(int=7), "subject": "order.new",
           "reply_to": "/queues/a%2Fb", "correlation_id": b"7", "creation_time": 1.5, "group_id": "shop",
           "properties": {"region": "eu", "total": 2.5, "n": 3},
           "annotations": {symbol("x-cc"): ["a"], symbol("x-opt-deaths"): [{"count": 1}], symbol("x-m"): {"k": [None]}}}


def encoded(value):
    data = Data()
    data.put_object(value)
    return data.encode()


FILTERS = [b"region = 'eu' AND total * -2 < 1.5E3 OR NOT n % 2 IN (1, UTC())",
           b"[a]]b] IS NOT NULL OR h.priority >= 0x0A",
           b"p.subject NOT LIKE 'o_d%!%' ESCAPE '!' OR (TRUE <> \"x\")", encoded({symbol("subject"): "&p:order"}),
           encoded({"region": "&s:u", "n": 3, "total": None})]
for number, text in enumerate(FILTERS):
    for inferred in False, True:
        message = Message(body=b"body" if number % 2 else [1, "two"], inferred=inferred, **MESSAGE)
        Path(sys.argv[1], f"{number}-{inferred}").write_bytes(bytes([len(text)]) + text + message.encode())
