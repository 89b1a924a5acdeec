"""Memory, descriptors and disk stay flat. ENDURANCE_MINUTES shortens the long test."""
import os
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import pika
import pytest

from harness import SANITIZED
from support import Client
from traffic import KINDS, Flow, Publisher, declare, stored_bytes

MINUTES = float(os.environ.get("ENDURANCE_MINUTES", 20))


def churn(node, chance):
    """One short-lived connection that makes, uses and abandons or deletes things."""
    with closing(Client(node.parameters())) as amqp:
        exchange = amqp.exchange(chance.choice(["direct", "fanout", "topic"]))
        queues = [amqp.queue(kind) for kind in KINDS]
        passing = [amqp.queue(exclusive=True, durable=False), amqp.queue(arguments={"x-message-ttl": 5})]
        for queue in queues + passing:
            amqp.channel.queue_bind(queue, exchange, "key")
        for mode in 1, 2:
            amqp.publish("key", *[bytes(chance.randrange(5000))] * 5, exchange=exchange, delivery_mode=mode)
        for queue in queues[:2]:
            with amqp.connection.channel() as channel:
                assert channel.basic_get(queue)[0] is not None  # and the channel's end returns it
            amqp.consume(queue, prefetch=3).next().reject()
        for queue in queues + passing[1:]:
            amqp.channel.queue_delete(queue)
        amqp.channel.exchange_delete(exchange)
        if chance.random() < 0.5:
            amqp.crash()


def measure(node):
    descriptors = len(list(Path(f"/proc/{node.process.pid}/fd").iterdir()))
    return {"memory_mb": node.resident_mb(), "descriptors": descriptors, "disk_mb": stored_bytes(node) / 1e6}


@pytest.mark.timeout(MINUTES * 60 + 300)
def test_mixed_traffic_with_churn_leaves_memory_descriptors_and_disk_flat(start_broker, chance):
    node = start_broker()
    retention = {"x-max-length-bytes": 10_000_000, "x-stream-max-segment-size-bytes": 2_000_000}
    samples = []
    with ExitStack() as stack:
        flows = [stack.enter_context(Flow([node], kind, window=2).start()) for kind in ("classic", "quorum")]
        streamer = Publisher([node], declare(node, "stream", arguments=retention), window=2)
        streamer.start()
        stack.callback(streamer.stop)
        deadline = time.monotonic() + MINUTES * 60
        while time.monotonic() < deadline:
            churn(node, chance)
            samples.append(measure(node))
        assert [flow.finish() for flow in flows] == [[], []]

    quarter = len(samples) // 4
    print(f"{len(samples)} connections, {sum(flow.publisher.sent for flow in flows) + streamer.sent} messages")
    for name, allowance in ("memory_mb", 3), ("descriptors", 4), ("disk_mb", 20):
        early, late = (median(sample[name] for sample in part) for part in (samples[quarter:][:quarter],
                                                                            samples[-quarter:]))
        print(f"{name}: {early:.1f} in the second quarter, {late:.1f} in the last")
        assert late <= early + allowance, name


@pytest.mark.parametrize("kind, mode", [("classic", 1), ("classic", 2), ("quorum", 2), ("stream", 2)])
def test_500_mb_at_a_consumer_that_stopped_reading_costs_under_64_mb(start_broker, kind, mode):
    node = start_broker()
    queue = declare(node, kind)
    node.connect().consume(queue, prefetch=65535)
    amqp, before, most = node.connect(), node.resident_mb(), 0.0
    for _ in range(250):
        amqp.publish(queue, *[bytes(100_000)] * 20, delivery_mode=mode)
        most = max(most, node.resident_mb())
    print(f"grew by {most - before:.1f} MB")
    assert SANITIZED or most - before < 64


def test_a_million_delayed_messages_need_under_50_mb(start_broker):
    node = start_broker()
    amqp = node.connect()
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    queue, channel = amqp.bound_queue(exchange, "key"), amqp.connection.channel()
    channel.tx_select()
    for thousand in range(1000):
        properties = pika.BasicProperties(delivery_mode=2, headers={"x-delay": 3_600_000 + 977 * thousand})
        for _ in range(1000):
            channel.basic_publish(exchange, "key", b"later", properties)
        channel.tx_commit()
    assert SANITIZED or node.resident_mb() < 50
    assert amqp.ready(queue) == 0
