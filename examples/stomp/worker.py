#!/usr/bin/python3
"""Durable tasks over STOMP. STOMP_PORT names another port than 61613 on this machine.

usage: worker.py send TASK...
       worker.py work COUNT
"""
import os
import sys
from queue import Queue

import stomp
from stomp.utils import Frame

TASKS = "/queue/chores"


class Inbox(stomp.ConnectionListener):  # type: ignore[misc]
    def __init__(self) -> None:
        self.frames: Queue[Frame] = Queue()
        self.on_message = self.on_receipt = self.on_error = self.frames.put

    def next(self) -> Frame:
        frame = self.frames.get()
        if frame.cmd == "ERROR":
            sys.exit(frame.body)
        return frame


def main(action: str, *arguments: str) -> None:
    inbox = Inbox()
    connection = stomp.Connection12([("127.0.0.1", int(os.environ.get("STOMP_PORT", 61613)))], vhost="/")
    connection.set_listener("inbox", inbox)
    connection.connect("guest", "guest", wait=True)
    if action == "send":
        for task in arguments:
            connection.send(TASKS, task, persistent="true", receipt=task)
            print("sent", inbox.next().headers["receipt-id"])  # it is on the disk now
    else:
        connection.subscribe(TASKS, id="1", ack="client-individual", headers={"prefetch-count": 1})
        for _ in range(int(arguments[0])):
            message = inbox.next()
            print("did", message.body)
            connection.ack(message.headers["ack"])
    connection.disconnect(receipt="bye")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
