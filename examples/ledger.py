#!/usr/bin/python3
"""Books each entry once and each account's entries in order, though entries are sent twice and one fails at first."""
from itertools import islice

import pika
from connection import open_channel
from pika.adapters.blocking_connection import BlockingChannel

QUEUE = "ledger"
ENTRIES = [("ada", "open"), ("bob", "open"), ("ada", "deposit"), ("bob", "close"), ("ada", "close")]


def send(channel: BlockingChannel) -> None:
    for account, action in ENTRIES:
        channel.basic_publish("", QUEUE, f"{account} {action}", pika.BasicProperties(
            delivery_mode=2, message_id=f"{account}-{action}", headers={"account": account}))


def book(channel: BlockingChannel) -> None:
    channel.basic_qos(prefetch_count=10)
    for delivery, _, body in islice(channel.consume(QUEUE), len(ENTRIES) + 1):
        if body == b"ada open" and not delivery.redelivered:
            print("ada open failed, so her later entries wait")
            channel.basic_nack(delivery.delivery_tag, requeue=True)
        else:
            print(f"booked {body.decode()}")
            channel.basic_ack(delivery.delivery_tag)


def main() -> None:
    with open_channel() as channel:
        channel.queue_declare(QUEUE, durable=True, arguments={
            "x-queue-type": "quorum", "x-ordering-header": "account", "x-deduplication-window": 60_000})
        send(channel)
        send(channel)  # as a publisher does that has lost its connection, and with it the confirms
        book(channel)
        channel.cancel()
        print(f"{channel.queue_delete(QUEUE).method.message_count} entries are left")


if __name__ == "__main__":
    main()
