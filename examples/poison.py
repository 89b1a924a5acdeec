#!/usr/bin/python3
"""A worker with a common mistake: it requeues a message that it cannot parse, and so gets it for ever."""
import argparse
import json
import time
from contextlib import suppress

from connection import PERSISTENT, open_channel
from pika.adapters.blocking_connection import BlockingChannel

QUEUE, PARKING_LOT = "invoices", "invoices.parked"


def declare(channel: BlockingChannel) -> None:
    channel.queue_declare(PARKING_LOT, durable=True, arguments={"x-queue-type": "quorum"})
    channel.queue_declare(QUEUE, durable=True, arguments={
        "x-queue-type": "quorum", "x-delivery-limit": 5,
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": PARKING_LOT})


def work(channel: BlockingChannel) -> None:
    channel.basic_qos(prefetch_count=1)
    for delivery, _, body in channel.consume(QUEUE):
        try:
            print(f"booked {json.loads(body)}", flush=True)
            channel.basic_ack(delivery.delivery_tag)
        except ValueError:
            time.sleep(0.05)
            channel.basic_nack(delivery.delivery_tag, requeue=True)  # the mistake: it should not requeue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("send", help="queue some invoices").add_argument("invoices", nargs="+")
    commands.add_parser("work", help="book invoices until Ctrl-C")
    arguments = parser.parse_args()
    with open_channel() as channel, suppress(KeyboardInterrupt):
        declare(channel)
        if arguments.command == "work":
            work(channel)
        else:
            for invoice in arguments.invoices:
                channel.basic_publish("", QUEUE, invoice, PERSISTENT)


if __name__ == "__main__":
    main()
