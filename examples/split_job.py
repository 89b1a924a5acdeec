#!/usr/bin/python3
"""One job split over several workers: counting the primes below a million, in twenty parts."""
import json
import math
from multiprocessing import Process

import pika

from connection import open_channel

QUEUE = "primes.parts"
LIMIT, PARTS, WORKERS = 1_000_000, 20, 3


def count_primes(start: int, stop: int) -> int:
    start = max(start, 2)
    composite = {multiple for factor in range(2, math.isqrt(stop) + 1)
                 for multiple in range(max(factor, -(-start // factor)) * factor, stop, factor)}
    return stop - start - len(composite)


def work() -> None:
    with open_channel() as channel:
        channel.queue_declare(QUEUE, durable=True)
        channel.basic_qos(prefetch_count=1)  # so that a quick worker takes more parts
        for delivery, part, body in channel.consume(QUEUE):
            channel.basic_publish("", part.reply_to, str(count_primes(*json.loads(body))),
                                  pika.BasicProperties(correlation_id=part.correlation_id))
            channel.basic_ack(delivery.delivery_tag)  # if it dies before this, another worker gets the part


def run_job() -> int:
    with open_channel() as channel:
        channel.queue_declare(QUEUE, durable=True)
        results = channel.queue_declare("", exclusive=True).method.queue
        for part in range(PARTS):
            bounds = [LIMIT * part // PARTS, LIMIT * (part + 1) // PARTS]
            channel.basic_publish("", QUEUE, json.dumps(bounds),
                                  pika.BasicProperties(reply_to=results, correlation_id=str(part)))

        counts: dict[str, int] = {}  # by part, because one may be done twice
        for _, result, body in channel.consume(results, auto_ack=True):
            counts[result.correlation_id] = int(body)
            if len(counts) == PARTS:
                break
        return sum(counts.values())


def main() -> None:
    for _ in range(WORKERS):
        Process(target=work, daemon=True).start()
    print(f"{run_job()} primes below {LIMIT}")


if __name__ == "__main__":
    main()
