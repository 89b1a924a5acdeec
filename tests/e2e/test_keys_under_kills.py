"""Order per key and deduplication hold under load while nodes are killed."""
import random
import threading
from collections import defaultdict
from contextlib import ExitStack

import pika
import pytest

from support import eventually
from traffic import Worker, declare

KEYS, ROUND = 50, 400


class Resender(Worker):
    """Sends a message of each key at a time. After a failure it sends those again, and some before them."""

    def __init__(self, nodes, queue):
        super().__init__(nodes, queue)
        self.safe, self.limit = 0, 0

    def work(self, parameters):
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            channel.tx_select()
            first = max(1, self.safe - 10)
            while not self.stopping:
                last = min(self.safe + KEYS, self.limit)
                for number in range(first, last + 1):
                    channel.basic_publish("", self.queue, str(number).ljust(300), pika.BasicProperties(
                        delivery_mode=2, message_id=str(number), headers={"key": number % KEYS}))
                channel.tx_commit()
                self.safe, first = last, last + 1
                connection.sleep(0.005)


class Book:
    """What all consumers have finished. A number is entered before its ack is sent."""

    def __init__(self):
        self.lock, self.done, self.fresh = threading.Lock(), defaultdict(int), set()

    def check(self, number, redelivered):
        with self.lock:
            assert number <= self.done[number % KEYS] + KEYS, f"{number} overtook its predecessor"
            assert redelivered or number not in self.fresh, f"{number} was stored twice"
            self.fresh.add(number)

    def finish(self, number):
        with self.lock:
            self.done[number % KEYS] = max(self.done[number % KEYS], number)


class Teller(Worker):
    def __init__(self, nodes, queue, book, seed):
        super().__init__(nodes, queue)
        self.book, self.random = book, random.Random(seed)

    def work(self, parameters):
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=5)
            for method, _, body in channel.consume(self.queue, inactivity_timeout=0.05):
                if self.stopping:
                    return
                if method is None:
                    continue
                self.book.check(int(body), method.redelivered)
                if self.random.random() < 0.05:
                    channel.basic_nack(method.delivery_tag)
                else:
                    self.book.finish(int(body))
                    channel.basic_ack(method.delivery_tag)


@pytest.mark.parametrize("size", [1, 3], ids=["one node", "three nodes"])
def test_each_message_is_stored_once_and_each_key_stays_in_order(start_broker, start_cluster, kind, size):
    nodes = [start_broker()] if size == 1 else list(start_cluster())
    queue = declare(nodes[0], kind, arguments={
        "x-ordering-header": "key", "x-deduplication-window": 3_600_000,
        "x-delayed-retry-type": "returned", "x-delayed-retry-min": 2})
    book, publisher = Book(), Resender(nodes, queue)
    workers = [publisher, *(Teller(nodes[i:] + nodes[:i], queue, book, i) for i in range(3))]

    def await_delivered(count):
        eventually(lambda: len(book.fresh) >= count or any(worker.failure for worker in workers))

    with ExitStack() as running:
        for worker in workers:
            worker.start()
            running.callback(worker.stop)
        for _ in range(3):
            publisher.limit = len(book.fresh) + 3 * ROUND
            await_delivered(len(book.fresh) + ROUND)
            leader = nodes[0].http.get("queues", "/", queue)["node"]
            next(node for node in nodes if node.name == leader).restart(kill=True)
        publisher.limit += ROUND
        await_delivered(publisher.limit)
    row = nodes[0].http.get("queues", "/", queue)
    assert row["messages_entered"] == publisher.limit and row["messages_deduplicated"] > 0
