"""The bytes that are read, written and kept grow no faster than the job."""
import re
from pathlib import Path

import pika
import pytest
from support import eventually
from test_bench import bench

STORED = "--persistent --confirms 1000"
PERSISTENT = pika.BasicProperties(delivery_mode=2)


def bytes_read(node):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{node.process.pid}/io").read_text())[1])


def bytes_in_logs(node):
    try:
        return sum(path.stat().st_size for path in node.data_dir.glob("logs/*"))
    except FileNotFoundError:
        return bytes_in_logs(node)


def test_delayed_messages_that_fall_due_in_any_order_are_read_once(start_broker):
    node = start_broker()
    count, size = 2000, 2000
    before = bytes_read(node)
    bench(node.url, f"{STORED} --exchange direct --delay 1500 --size {size} --messages {count}")
    assert bytes_read(node) - before < 2 * count * size


@pytest.mark.parametrize("cause", ["delay", "expiry"])
def test_messages_that_leave_an_idle_queue_by_themselves_do_not_each_cost_a_snapshot(start_broker, cause):
    node = start_broker()
    amqp = node.connect()
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    queue = amqp.bound_queue(exchange)
    count = 300
    channel = amqp.connection.channel()
    for number in range(count):
        after_ms = 3000 + 5 * number  # once the queue has been idle for long enough to save a snapshot
        wait = {"headers": {"x-delay": after_ms}} if cause == "delay" else {"expiration": str(after_ms)}
        channel.basic_publish(exchange, "", "x" * 2000, pika.BasicProperties(delivery_mode=2, **wait))
        channel.queue_declare(queue, passive=True)  # so that each is an entry of its own
    eventually(lambda: amqp.ready(queue), count if cause == "delay" else 0)
    amqp.publish(amqp.queue(), "makes the newest file", delivery_mode=2)
    files_made = max(int(path.name[17:33], 16) for path in node.data_dir.glob("logs/*"))
    assert files_made < 30


def test_cold_backlogs_are_read_once_by_slow_consumers(start_broker):
    node = start_broker()
    count, size = 3000, 8000
    backlogs = f"--queue cold --queues 100 --size {size} --messages {count}"
    bench(node.url, f"{backlogs} {STORED} --consumers 0")
    node.restart()
    bench(node.url, "--queue cold --queues 100 --producers 0 --consumers 0")  # waits until each has replayed its log
    before = bytes_read(node)
    bench(node.url, f"{backlogs} --producers 0 --consumers 100 --prefetch 1")
    assert bytes_read(node) - before < 2 * count * size


def test_a_wide_fan_out_keeps_its_bodies_once_and_frees_them_with_the_last_queue(start_broker):
    node = start_broker()
    amqp = node.connect()
    exchange = amqp.exchange("fanout")
    queues = [amqp.bound_queue(exchange) for _ in range(40)]
    sent = [bytes([number]) * 100_000 for number in range(10)]
    amqp.publish("", *sent, exchange=exchange, delivery_mode=2)
    assert bytes_in_logs(node) < 4 * sum(map(len, sent))
    node.restart(kill=True)
    amqp = node.connect()
    for queue in queues:
        assert [amqp.channel.basic_get(queue, auto_ack=True)[2] for _ in sent] == sent
        amqp.channel.queue_delete(queue)
    eventually(lambda: bytes_in_logs(node) < 100_000)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_messages_that_are_consumed_at_once_reach_no_segment(start_broker, kind):
    node = start_broker()
    count, size = 200, 10_000
    bench(node.url, f"--queue brief --queue-type {kind} {STORED} --prefetch 10 --in-flight 10 --size {size}"
                    f" --messages {count}")
    node.stop()
    assert bytes_in_logs(node) < count * size / 2


def test_stragglers_keep_little_more_than_themselves_and_come_back_whole(start_broker):
    node = start_broker()
    amqp = node.connect()
    sent = [b"%05d" % number * 800 for number in range(3000)]
    stragglers = sent[::100]
    ranked = amqp.queue(arguments={"x-max-priority": 1})
    held = [amqp.queue(kind) for kind in ("classic", "quorum")]
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    delayed = amqp.bound_queue(exchange)
    channel = amqp.connection.channel()
    channel.tx_select()
    for number, body in enumerate(sent):
        stays = number % 100 == 0
        for queue in held:
            channel.basic_publish("", queue, body, PERSISTENT)
        channel.basic_publish("", ranked, body, pika.BasicProperties(delivery_mode=2, priority=int(not stays)))
        channel.basic_publish(exchange, "", body,
                              pika.BasicProperties(delivery_mode=2, headers={"x-delay": 86_400_000 if stays else 1}))
        if number % 100 == 99:
            channel.tx_commit()
    passing = len(sent) - len(stragglers)
    for queue in held:
        for message in amqp.consume(queue).take(len(sent)):
            if message.body not in stragglers:
                message.ack()
    for queue in ranked, delayed:
        eventually(lambda: amqp.ready(queue) >= passing)
        for _ in range(passing):
            amqp.get(queue, auto_ack=True)
    eventually(lambda: bytes_in_logs(node) < 4 * 4 * sum(map(len, stragglers)))

    node.restart(kill=True)
    amqp = node.connect()
    for queue in *held, ranked:
        assert [body.encode() for body in amqp.drain(queue)] == stragglers


def test_a_straggler_keeps_no_segment_that_an_acknowledgement_has_extended_since_the_snapshot(start_broker):
    node = start_broker()
    amqp = node.connect()
    queue = amqp.queue()
    amqp.publish(queue, "stays", "goes later", *["x" * 100_000] * 20, delivery_mode=2)
    held = [amqp.get(queue) for _ in range(22)]
    for message in held[2:]:
        message.ack()
    eventually(lambda: any(not path.name.startswith("0" * 16) for path in node.data_dir.glob("logs/*.snapshot")))
    held[1].ack()
    eventually(lambda: bytes_in_logs(node) < 100_000)
    node.restart(kill=True)
    assert node.connect().drain(queue) == ["stays"]
