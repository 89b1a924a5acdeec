"""Every kind of link between Coney and RabbitMQ, run by each of them, while each is killed under load."""
import time
from contextlib import ExitStack
from itertools import product

from load import Publisher, Receiver

PREFETCH = 100
PATIENCE = 240  # seconds; RabbitMQ's links back off, and it is slow to elect its queues' leaders
# With no limit at all, RabbitMQ puts a returned message at the tail.
QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 1000}


def await_all(routes, condition, what):
    deadline = time.monotonic() + PATIENCE
    while (late := [route.name for route in routes if not condition(route)]) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert late == [], what


class Route:
    """Messages from `source` to `target`, over a link that `runner` runs. Queues and exchanges have its name."""

    def __init__(self, name, vhost, source, target, runner):
        self.name, self.vhost, self.source, self.target, self.runner = name, vhost, source, target, runner
        self.publisher = Publisher(source, vhost, name)
        self.receiver = Receiver(target, vhost, name)
        for broker in source, target:
            broker.http.put("queues", vhost, name, durable=True, arguments=QUORUM)

    def uri(self, broker):
        here = broker is self.runner
        return f"amqp:///{self.vhost}" if here else f"amqp://guest:guest@{broker.host}:{broker.port}/{self.vhost}"

    def shovel(self, protocol):
        value = {"src-prefetch-count": PREFETCH, "reconnect-delay": 1}
        for side, broker in ("src", self.source), ("dest", self.target):
            if protocol == "amqp10" and broker is not self.runner:
                value |= {f"{side}-protocol": "amqp10", f"{side}-address": f"/queues/{self.name}",
                          f"{side}-uri": f"amqp://guest:guest@{broker.host}:{broker.port}?hostname=vhost:{self.vhost}"}
            else:
                value |= {f"{side}-uri": self.uri(broker), f"{side}-queue": self.name}
        self.runner.http.put("parameters", "shovel", self.vhost, self.name, value=value)
        return self

    def federate(self, what):
        upstream = {"uri": self.uri(self.source), "prefetch-count": PREFETCH, "reconnect-delay": 1}
        if what == "exchanges":
            upstream["queue-type"] = "quorum"
            self.publisher.exchange = self.name
            for broker in self.source, self.target:
                broker.http.put("exchanges", self.vhost, self.name, type="direct", durable=True)
            self.target.http.post("bindings", self.vhost, "e", self.name, "q", self.name, routing_key=self.name)
        self.target.http.put("parameters", "federation-upstream", self.vhost, self.name, value=upstream)
        self.target.http.put("policies", self.vhost, self.name, pattern=f"^{self.name}$",
                             definition={"federation-upstream": self.name}, **{"apply-to": what})
        return self

    def is_bound(self):
        """An exchange drops what is published before its link has copied the binding."""
        path = "exchanges", self.vhost, self.name, "bindings", "source"
        return not self.publisher.exchange or self.source.http.get(*path) != []


def await_traffic(routes, what):
    before = {route: len(route.receiver.seen) for route in routes}
    await_all(routes, lambda route: len(route.receiver.seen) >= before[route] + 3 * PREFETCH, what)


def test_no_link_loses_a_message_when_either_side_is_killed(rabbit, vhost, start_broker):
    coney = start_broker()
    coney.http.put("vhosts", vhost)
    routes = []
    for (name, runner, other), protocol in product([("coney", coney, rabbit), ("rabbit", rabbit, coney)],
                                                   ["amqp091", "amqp10"]):
        routes.append(Route(f"{name}-pulls-{protocol}", vhost, other, runner, runner).shovel(protocol))
        routes.append(Route(f"{name}-pushes-{protocol}", vhost, runner, other, runner).shovel(protocol))
        what = "exchanges" if protocol == "amqp091" else "queues"
        routes.append(Route(f"{name}-federates-{what}", vhost, other, runner, runner).federate(what))
    await_all(routes, Route.is_bound, "these never bound their upstream")

    with ExitStack() as stack:
        for worker in (worker for route in routes for worker in (route.publisher, route.receiver)):
            worker.start()
            stack.callback(setattr, worker, "stopping", True)
        await_traffic(routes, "these never started")
        victims = [coney, rabbit, coney]
        for victim in victims:
            victim.kill()
            victim.start()
            await_traffic(routes, f"these did not go on after the kill of {type(victim).__name__}")
        for route in routes:
            route.publisher.stop()
        await_all(routes, lambda route: set(route.publisher.confirmed) <= route.receiver.seen, "these lost messages")
        for route in routes:
            route.receiver.stop()

    for route in routes:
        seen, repeats = route.receiver.seen, route.receiver.deliveries - len(route.receiver.seen)
        in_order = route.receiver.is_in_order(set(route.publisher.confirmed))
        print(f"{route.name}: {len(seen)} messages, {repeats} repeats, {'in' if in_order else 'out of'} order")
        assert max(seen) <= route.publisher.sent
        assert in_order or route.runner is rabbit, route.name
