#!/usr/bin/python3
"""Retries with a pause, and a parking lot for what keeps failing.

    payments --rejected--> payments.retry --after the pause--> payments
    payments --failed a third time--> payments.parking-lot

The broker counts the failures in each message's x-death header, so the worker keeps no state.
"""
import json

import pika
from pika.adapters.blocking_connection import BlockingChannel

from connection import PERSISTENT, open_channel

PAYMENTS, RETRY, PARKING_LOT = "payments", "payments.retry", "payments.parking-lot"
PAUSE_MS = 200
RETRIES = 2

# How often the bank will refuse each payment.
REFUSALS = {"P-1": 0, "P-2": 1, "P-3": 99}


def declare(channel: BlockingChannel) -> None:
    def dead_letters_to(queue: str) -> dict[str, object]:
        return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}

    channel.queue_declare(PAYMENTS, durable=True, arguments=dead_letters_to(RETRY))
    channel.queue_declare(RETRY, durable=True, arguments=dead_letters_to(PAYMENTS) | {"x-message-ttl": PAUSE_MS})
    channel.queue_declare(PARKING_LOT, durable=True)


def failures(properties: pika.BasicProperties) -> int:
    deaths = (properties.headers or {}).get("x-death", [])
    return sum(death["count"] for death in deaths if death["queue"] == PAYMENTS)


def main() -> None:
    with open_channel() as channel:
        declare(channel)
        for payment in REFUSALS:
            channel.basic_publish("", PAYMENTS, json.dumps({"id": payment}), PERSISTENT)

        unfinished = set(REFUSALS)
        for delivery, properties, body in channel.consume(PAYMENTS):
            payment, failed = json.loads(body)["id"], failures(properties)
            if failed >= REFUSALS[payment]:
                print(f"{payment} paid")
            elif failed < RETRIES:
                print(f"{payment} failed, and will be tried again")
                channel.basic_reject(delivery.delivery_tag, requeue=False)
                continue
            else:
                print(f"{payment} failed again, and is parked")
                channel.basic_publish("", PARKING_LOT, body, properties)  # confirmed before the ack below
            channel.basic_ack(delivery.delivery_tag)
            unfinished.discard(payment)
            if not unfinished:
                break


if __name__ == "__main__":
    main()
