"""A lone node keeps what is intact, wherever the damage falls in a queue with a history.

ROUNDS sets how many places are tried for each queue.
"""
import os
import shutil

import pytest

from harm import CATALOG, cut, flip, remove
from support import eventually
from traffic import declare, number_of, numbered

ROUNDS = int(os.environ.get("ROUNDS", 20))
SIZE = 3000
BATCHES = [range(1, 150), range(150, 170), range(170, 190)]
PUBLISHED = {number for batch in BATCHES for number in batch}


def make_history(node, publish):
    """Leaves a snapshot, and a segment for each batch. Every message is an entry of its own."""
    for batch in BATCHES:
        amqp = node.connect()
        for number in batch:
            publish(amqp, number)
        amqp.close()
        eventually(lambda: any(node.data_dir.glob("logs/*.snapshot")))
        node.restart()
    node.stop()


def harm_somewhere(node, chance):
    """Harms what was declared first. Returns the harm, and the messages whose bytes it changed or took."""
    log = min({path.name.split("-")[0] for path in node.data_dir.glob("logs/*")} - {CATALOG})
    path = chance.choice(sorted(node.data_dir.glob(f"logs/{log}-*")))
    content = path.read_bytes()
    offset = chance.randrange(len(content))
    if chance.random() < 0.5:  # bodies are most of a file, so aim at what lies before one
        offset = max(16, content.find(b"message", content.find(b"\0", offset)) - chance.randrange(150))
    harm = chance.choice([flip, flip, flip, cut, remove])
    print(harm.__name__, path.name, offset)
    harm(path, offset)
    left = path.read_bytes() if path.exists() else b""
    return harm, {number for number in PUBLISHED if (body := numbered(number, SIZE)) in content and body not in left}


def assert_only_what_is_hit_is_lost(node, chance, receive, settled=frozenset()):
    intact = node.directory / "intact"
    shutil.copytree(node.data_dir, intact, ignore=shutil.ignore_patterns("reserve"))
    for _ in range(ROUNDS):
        shutil.rmtree(node.data_dir)
        shutil.copytree(intact, node.data_dir)
        harm, hit = harm_somewhere(node, chance)
        seen = receive(node.start())
        assert seen <= PUBLISHED
        assert len(PUBLISHED - settled - hit - seen) <= (harm is flip)  # which may be in its entry's header
        node.stop()


def drain(node, queue, count_others=lambda: 0):
    amqp, seen = node.connect(), set()

    def left():
        others = count_others()
        while message := amqp.get(queue, auto_ack=True):
            seen.add(number_of(message.body))
        return others + node.http.get("queues", "/", queue)["messages"]

    eventually(left, 0)
    amqp.publish(queue, "it still works", delivery_mode=2)
    assert amqp.drain(queue) == ["it still works"]
    amqp.close()
    return seen


@pytest.mark.parametrize("kind, arguments", [
    ("classic", {}),
    ("classic", {"x-max-priority": 3}),
    ("quorum", {}),
    ("quorum", {"x-delayed-retry-type": "all", "x-delayed-retry-min": 1}),
], ids=["classic", "priorities", "quorum", "retries"])
def test_a_queue_with_settled_returned_and_held_messages(start_broker, chance, kind, arguments):
    node, acknowledged = start_broker(), set()
    queue = declare(node, kind, arguments=arguments)

    def publish(amqp, number):
        amqp.publish(queue, numbered(number, SIZE), delivery_mode=2, priority=chance.randrange(4))
        if chance.random() < 0.6 and (message := amqp.get(queue)):
            settle = chance.choice([message.ack, message.ack, message.reject, message.nack, lambda: None])
            settle()
            if settle is message.ack:
                acknowledged.add(number_of(message.body))

    def receive(node):
        seen = drain(node, queue)
        assert drain(node.restart(), queue) == set()
        return seen

    make_history(node, publish)
    assert_only_what_is_hit_is_lost(node, chance, receive, acknowledged)


def test_a_stream_whose_offsets_must_not_move(start_broker, chance):
    node = start_broker()
    stream = declare(node, "stream")

    def receive(node):
        amqp, seen = node.connect(), set()
        amqp.publish(stream, "the end")
        reader = amqp.consume(stream, 1000, arguments={"x-stream-offset": "first"})
        while (message := reader.next()).body != b"the end":
            assert message.headers["x-stream-offset"] == number_of(message.body) - 1
            seen.add(number_of(message.body))
        assert message.headers["x-stream-offset"] >= max(seen)
        return seen

    make_history(node, lambda amqp, number: amqp.publish(stream, numbered(number, SIZE)))
    assert_only_what_is_hit_is_lost(node, chance, receive)


def test_a_delayed_exchange(start_broker, chance):
    node = start_broker()
    amqp = node.connect()
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    queue = amqp.bound_queue(exchange)

    def publish(amqp, number):
        amqp.publish("", numbered(number, SIZE), exchange=exchange, delivery_mode=2,
                     headers={"x-delay": chance.choice([1, 5000])})

    def receive(node):
        return drain(node, queue, lambda: node.http.get("exchanges", "/", exchange).get("messages_delayed", 1))

    make_history(node, publish)
    assert_only_what_is_hit_is_lost(node, chance, receive)
