"""What the examples share: a channel to the broker that AMQP_URL names, by default on this machine."""
import os
from contextlib import contextmanager
from typing import Iterator

import pika
from pika.adapters.blocking_connection import BlockingChannel

PERSISTENT = pika.BasicProperties(delivery_mode=pika.spec.PERSISTENT_DELIVERY_MODE)


@contextmanager
def open_channel() -> Iterator[BlockingChannel]:
    """The channel is in confirm mode: basic_publish returns once the broker has the message."""
    url = os.environ.get("AMQP_URL", "amqp://guest:guest@localhost:5672/")
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel
