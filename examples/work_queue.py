#!/usr/bin/python3
"""A durable work queue. A task survives a crash of the broker, and of the worker that holds it."""
import argparse
from contextlib import suppress
from itertools import islice

from connection import PERSISTENT, open_channel

QUEUE = "tasks"


def send(tasks: list[str]) -> None:
    with open_channel() as channel:
        channel.queue_declare(QUEUE, durable=True)
        for task in tasks:
            channel.basic_publish("", QUEUE, task, PERSISTENT)
            print(f"sent {task}")


def work(count: int | None) -> None:
    with open_channel() as channel:
        channel.queue_declare(QUEUE, durable=True)
        channel.basic_qos(prefetch_count=1)  # a busy worker gets no second task
        for delivery, _, body in islice(channel.consume(QUEUE), count):
            print(f"did {body.decode()}", flush=True)
            channel.basic_ack(delivery.delivery_tag)  # only now does the broker forget it


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("send", help="queue some tasks").add_argument("tasks", nargs="+")
    commands.add_parser("work", help="do tasks until Ctrl-C").add_argument("--count", type=int, help="or this many")
    arguments = parser.parse_args()
    if arguments.command == "send":
        send(arguments.tasks)
    else:
        with suppress(KeyboardInterrupt):
            work(arguments.count)


if __name__ == "__main__":
    main()
