#!/usr/bin/python3
"""A remote procedure call. The answer comes by direct reply-to, so the caller declares no queue."""
import argparse
import math
import sys
import uuid
from contextlib import suppress
from itertools import islice

import pika

from connection import open_channel

QUEUE = "factorial"
REPLY_TO = "amq.rabbitmq.reply-to"
PATIENCE_S = 10


def serve(count: int | None) -> None:
    with open_channel() as channel:
        channel.queue_declare(QUEUE, durable=True)
        channel.basic_qos(prefetch_count=1)
        for delivery, request, body in islice(channel.consume(QUEUE), count):
            answer = str(math.factorial(int(body))) if body.isdigit() and len(body) < 4 else "expected 0 to 999"
            channel.basic_publish("", request.reply_to, answer,
                                  pika.BasicProperties(correlation_id=request.correlation_id))
            channel.basic_ack(delivery.delivery_tag)


def call(number: str) -> None:
    with open_channel() as channel:
        channel.queue_declare(QUEUE, durable=True)
        # A request that nobody takes in time expires, so a server that starts later does not answer in vain.
        request = pika.BasicProperties(reply_to=REPLY_TO, correlation_id=uuid.uuid4().hex,
                                       expiration=str(PATIENCE_S * 1000))

        def on_reply(_channel: object, _delivery: object, reply: pika.BasicProperties, body: bytes) -> None:
            if reply.correlation_id == request.correlation_id:
                print(body.decode())
                channel.stop_consuming()

        channel.basic_consume(REPLY_TO, on_reply, auto_ack=True)  # before the request is sent
        channel.basic_publish("", QUEUE, number, request)
        channel.connection.call_later(PATIENCE_S, lambda: sys.exit("no answer: is `rpc.py serve` running?"))
        channel.start_consuming()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="answer until Ctrl-C").add_argument("--count", type=int, help="or this often")
    commands.add_parser("call", help="ask for a factorial").add_argument("number")
    arguments = parser.parse_args()
    if arguments.command == "call":
        call(arguments.number)
    else:
        with suppress(KeyboardInterrupt):
            serve(arguments.count)


if __name__ == "__main__":
    main()
