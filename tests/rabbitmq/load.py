"""The end-to-end tests' publisher and receiver, for one virtual host of either broker."""
from functools import partial
from types import SimpleNamespace

import traffic


def place(broker, vhost):
    return [SimpleNamespace(parameters=partial(broker.parameters, vhost))]


class Publisher(traffic.Publisher):
    def __init__(self, broker, vhost, key, exchange="", window=10):
        super().__init__(place(broker, vhost), key, sizes=(100, 1000), window=window, limit=200_000)
        self.exchange = exchange

    def on_channel(self, channel):
        publish = channel.basic_publish
        channel.basic_publish = lambda _, *rest: publish(self.exchange, *rest)
        super().on_channel(channel)


class Receiver(traffic.Receiver):
    def __init__(self, broker, vhost, queue, kind="quorum"):
        super().__init__(place(broker, vhost), queue, kind)
        self.deliveries = 0

    def on_message(self, *delivery):
        self.deliveries += 1
        super().on_message(*delivery)

    def is_in_order(self, confirmed):
        order = [number for number in self.order if number in confirmed]
        return order == sorted(order)
