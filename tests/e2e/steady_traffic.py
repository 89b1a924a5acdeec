"""A publisher and a consumer that keep a queue busy while a test breaks the cluster under them."""
import threading

import pika

from support import TIMEOUT, eventually

WINDOW = 50


class SteadyTraffic:
    """Publishes numbered messages through `node` and consumes them there, on one connection. It must
    see only pauses: finish() checks that nothing was refused, lost, repeated or reordered."""

    def __init__(self, node, queue):
        self.queue = queue
        self.published, self.unconfirmed, self.deliveries, self.errors = 0, set(), [], []
        self.publishing = True
        self.connection = pika.SelectConnection(
            node.parameters(), lambda connection: connection.channel(on_open_callback=self._start),
            self._end, self._end)
        self.thread = threading.Thread(target=self.connection.ioloop.start, daemon=True)
        self.thread.start()
        self.await_progress()

    @property
    def confirmed(self):
        return self.published - len(self.unconfirmed)

    def await_progress(self):
        """Waits until messages that are published from now on have been confirmed and delivered."""
        goal = self.published + 4 * WINDOW
        eventually(lambda: self.errors or self.confirmed >= goal and len(self.deliveries) >= goal)
        assert self.errors == []

    def outlive(self, fault):
        """Calls `fault`, and waits until messages flow again."""
        fault()
        self.await_progress()

    def finish(self, allow_redelivery=False):
        """A consumer whose own node was cut off loses what it held, which comes again, marked."""
        self.publishing = False
        eventually(lambda: self.errors or not self.unconfirmed and len(self._firsts()) == self.published)
        assert self.errors == []
        self.connection.ioloop.add_callback_threadsafe(self.connection.close)
        self.thread.join(TIMEOUT)
        seen, fresh = set(), []
        for number, redelivered in self.deliveries:
            if not (allow_redelivery and redelivered and number in seen):
                fresh.append(number)
            seen.add(number)
        assert fresh == list(range(1, self.published + 1))

    def _firsts(self):
        return {number for number, _ in self.deliveries[:]}

    def _start(self, channel):
        self.channel = channel
        channel.add_on_close_callback(lambda _, reason: self.errors.append(reason))
        channel.add_on_cancel_callback(self.errors.append)
        channel.basic_qos(prefetch_count=4 * WINDOW)
        channel.basic_consume(self.queue, self._on_delivery)
        channel.confirm_delivery(self._on_confirm, lambda _: self._publish())

    def _end(self, connection, reason):
        self.errors.append(reason)
        connection.ioloop.stop()

    def _publish(self):
        while self.publishing and len(self.unconfirmed) < WINDOW:
            self.unconfirmed.add(self.published + 1)
            self.published += 1
            self.channel.basic_publish("", self.queue, str(self.published), pika.BasicProperties(delivery_mode=2))

    def _on_confirm(self, frame):
        if isinstance(frame.method, pika.spec.Basic.Nack):
            self.errors.append(frame.method)
        tag = frame.method.delivery_tag
        self.unconfirmed -= {n for n in self.unconfirmed if n <= tag} if frame.method.multiple else {tag}
        self._publish()

    def _on_delivery(self, channel, method, properties, body):
        self.deliveries.append((int(body), method.redelivered))
        channel.basic_ack(method.delivery_tag)
