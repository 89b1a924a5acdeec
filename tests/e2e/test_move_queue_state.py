"""What a classic queue has besides ready messages goes with it to its new node, and is on the disk there."""
import random

import pytest

from support import dead_letters_to, deaths, eventually


def shown(node, queue, *fields):
    row = node.http.get("queues", "/", queue)
    return tuple(row.get(field) for field in fields)


def test_retries_counts_waiting_dead_letters_and_a_pause(start_cluster):
    a, b, c = start_cluster()
    client = a.connect()
    full = client.queue("quorum", {"x-max-length": 1, "x-overflow": "reject-publish"})
    client.publish(full, "in the way")
    queue = client.queue("classic", dead_letters_to(full) | {
        "x-delayed-retry-type": "failed", "x-delayed-retry-min": 3600000, "x-return-limit": 3})
    client.publish(queue, "delayed", "dead", "returned", delivery_mode=2)
    client.get(queue).reject(requeue=True)
    client.get(queue).reject(requeue=False)
    client.get(queue).nack(requeue=True)
    client.ready(queue)
    a.ctl("pause_queue", queue)

    def states():
        messages = c.http.post("queues", "/", queue, "browse")["messages"]
        return [(message["payload"], message["state"]) for message in messages]

    before = states()
    assert len({state for _, state in before}) == 3
    c.ctl("move_queue", queue, b.name)
    b.restart(kill=True)
    eventually(lambda: shown(c, queue, "messages", "messages_entered"), (3, 3))
    assert states() == before
    client = c.connect()
    assert client.get(queue) is None
    c.ctl("resume_queue", queue)
    assert client.get(queue).headers["x-acquired-count"] == 1
    client.get(full).ack()
    assert deaths(client.consume(full).next()) == [(queue, "rejected", 1)]


@pytest.mark.parametrize("seed", [1, 2])
def test_any_order_of_moves_crashes_and_traffic_keeps_what_was_confirmed(start_cluster, seed):
    nodes, draw = list(start_cluster()), random.Random(seed)
    queue, home, expected = nodes[0].connect().queue(), nodes[0], []
    for step in range(8):
        home = draw.choice([node for node in nodes if node is not home])
        eventually(lambda: home.try_ctl("move_queue", queue, home.name).returncode, 0)
        if draw.random() < 0.3:
            home.restart(kill=True)
        client = home.connect()
        for _ in range(draw.randint(0, len(expected))):
            message = client.get(queue)
            assert message.body.decode() == expected.pop(0)
            message.ack()
        if draw.random() < 0.2:
            assert client.channel.queue_purge(queue).method.message_count == len(expected)
            expected = []
        for number in range(draw.choice([0, 1, 20])):
            expected.append(f"{step}.{number} " + "x" * (6 << 20 if (step, number) == (3, 0) else draw.randint(0, 999)))
            client.publish(queue, expected[-1], delivery_mode=2)
        assert client.ready(queue) == len(expected)
    assert home.connect().drain(queue) == expected
