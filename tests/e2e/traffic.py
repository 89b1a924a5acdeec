"""Numbered, checksummed messages, sent and received by threads that outlive whatever befalls the broker."""
import itertools
import threading
import time
import zlib
from contextlib import suppress

import pika
from pika.exceptions import AMQPError

from support import TIMEOUT, eventually

KINDS = ["classic", "quorum", "stream"]
PERSISTENT = pika.BasicProperties(delivery_mode=2)


def numbered(number, size):
    text = (b"message %d;" % number * (size // 10 + 1))[:max(size, 32) - 4]
    return text + zlib.crc32(text).to_bytes(4, "big")


def number_of(body):
    assert zlib.crc32(body[:-4]).to_bytes(4, "big") == body[-4:], f"a corrupt message: {body[:80]}"
    return int(body[len(b"message "):body.index(b";")])


def declare(node, kind, name=None, arguments=None):
    """With no delivery limit, which a test that crashes its consumer again and again would reach."""
    unlimited = {"x-delivery-limit": -1} if kind == "quorum" else {}
    return node.connect().queue(kind, unlimited | (arguments or {}), name)


def stored_bytes(node):
    """The size of its segments and snapshots."""
    total = 0
    for path in (node.data_dir / "logs").iterdir():
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


class Worker(threading.Thread):
    """Holds one connection after another, to each of the nodes in turn, until it is stopped."""

    def __init__(self, nodes, queue):
        super().__init__(daemon=True)
        self.nodes, self.queue, self.stopping, self.failure = nodes, queue, False, None

    def run(self):
        try:
            for node in itertools.cycle(self.nodes):
                if self.stopping:
                    return
                with suppress(AMQPError, OSError):
                    self.work(node.parameters())
                time.sleep(0.02)
        except Exception as failure:
            self.failure = failure

    def stop(self):
        self.stopping = True
        self.join(TIMEOUT)
        if self.failure:
            raise self.failure
        assert not self.is_alive()


class Publisher(Worker):
    """Sends each number once, with up to `window` unconfirmed, in sizes that take turns."""

    def __init__(self, nodes, queue, sizes=(100, 1000, 20000), window=100, limit=None):
        super().__init__(nodes, queue)
        self.sizes, self.window, self.limit = sizes, window, limit
        self.sent, self.confirmed, self.refused, self.blocked = 0, [], [], False

    def work(self, parameters):
        self.unconfirmed, self.tag, self.blocked = {}, 0, False

        def leave(connection, _reason):
            connection.ioloop.stop()

        connection = pika.SelectConnection(parameters, self.on_connection, leave, leave)
        self.look_for_stop(connection)
        connection.ioloop.start()
        connection.ioloop.close()

    def look_for_stop(self, connection):
        if self.stopping and connection.is_open:
            connection._terminate_stream(AMQPError("stopped"))  # a blocked connection cannot close in order
        else:
            connection.ioloop.call_later(0.02, lambda: self.look_for_stop(connection))

    def on_connection(self, connection):
        connection.add_on_connection_blocked_callback(lambda *_: setattr(self, "blocked", True))
        connection.add_on_connection_unblocked_callback(lambda *_: setattr(self, "blocked", False))
        connection.channel(on_open_callback=self.on_channel)

    def on_channel(self, channel):
        self.channel = channel
        channel.add_on_close_callback(lambda *_: channel.connection.is_open and channel.connection.close())
        channel.confirm_delivery(self.on_answer, lambda _: self.fill_window())

    def fill_window(self):
        while len(self.unconfirmed) < self.window and self.sent != self.limit and self.channel.is_open:
            self.sent, self.tag = self.sent + 1, self.tag + 1
            self.unconfirmed[self.tag] = self.sent
            body = numbered(self.sent, self.sizes[self.sent % len(self.sizes)])
            self.channel.basic_publish("", self.queue, body, PERSISTENT)

    def on_answer(self, frame):
        last = frame.method.delivery_tag
        tags = [tag for tag in self.unconfirmed if tag <= last] if frame.method.multiple else [last]
        outcome = self.confirmed if isinstance(frame.method, pika.spec.Basic.Ack) else self.refused
        outcome.extend(self.unconfirmed.pop(tag) for tag in tags)
        self.fill_window()

    def await_confirms(self, more):
        wanted = len(self.confirmed) + more
        eventually(lambda: len(self.confirmed) >= wanted or self.failure is not None)


class Receiver(Worker):
    """Acknowledges all it gets. In a stream it goes on from the offset where it was."""

    def __init__(self, nodes, queue, kind):
        super().__init__(nodes, queue)
        self.offset = 0 if kind == "stream" else None
        self.seen, self.order, self.unmarked_repeats = set(), [], []

    def work(self, parameters):
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=200)
            arguments = {} if self.offset is None else {"x-stream-offset": self.offset}
            channel.basic_consume(self.queue, self.on_message, arguments=arguments)
            while not self.stopping and channel.consumer_tags:
                connection.process_data_events(0.02)

    def on_message(self, channel, method, properties, body):
        number = number_of(body)
        if number not in self.seen:
            self.order.append(number)
        elif not method.redelivered:
            self.unmarked_repeats.append(number)
        self.seen.add(number)
        if self.offset is not None:
            self.offset = properties.headers["x-stream-offset"] + 1
        channel.basic_ack(method.delivery_tag)

    def await_number(self, number):
        """Waits for as long as messages keep coming."""
        while number not in self.seen and self.failure is None:
            before = len(self.seen)
            eventually(lambda: len(self.seen) > before or number in self.seen or self.failure is not None)


class Flow:
    """A publisher and a receiver on one queue, and the promises that hold between them."""

    def __init__(self, nodes, kind, queue=None, **publishing):
        self.queue = queue or declare(nodes[0], kind)
        self.publisher = Publisher(nodes, self.queue, **publishing)
        self.receiver = Receiver(nodes, self.queue, kind)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.publisher.stopping = self.receiver.stopping = True

    def start(self):
        self.publisher.start()
        self.receiver.start()
        return self

    def fill(self):
        """Publishes up to the publisher's limit, with nobody receiving."""
        self.publisher.start()
        eventually(lambda: len(self.publisher.confirmed), self.publisher.limit)
        self.publisher.stop()
        return self

    def finish(self):
        """Receives up to the last confirmed message, and returns the confirmed numbers that never came."""
        self.publisher.stop()
        if self.receiver.ident is None:
            self.receiver.start()
        confirmed = set(self.publisher.confirmed)
        self.receiver.await_number(max(confirmed))
        self.receiver.stop()
        assert max(self.receiver.seen) <= self.publisher.sent, "a message was invented"
        assert self.receiver.unmarked_repeats == [], "repeats were not marked as redelivered"
        order = [number for number in self.receiver.order if number in confirmed]
        assert order == sorted(order), "messages came out of order"
        return sorted(confirmed - self.receiver.seen)
