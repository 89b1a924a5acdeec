"""The return limit counts what a crash brings back, and nothing that stays with its consumer."""
import pytest

from support import dead_letters_to, deaths, eventually

KINDS = ["classic", "quorum"]


def hold(node, queue):
    """Takes the message, and makes sure that the queue has that on its disk."""
    client = node.connect()
    message = eventually_get(client, queue)
    client.ready(queue)
    return message


def eventually_get(client, queue):
    eventually(lambda: client.ready(queue), 1)
    return client.get(queue)


@pytest.mark.parametrize("kind", KINDS)
def test_a_crash_of_the_queues_own_node_counts(start_broker, kind):
    node = start_broker()
    client = node.connect()
    parked = client.queue()
    queue = client.queue(kind, dead_letters_to(parked) | {"x-return-limit": 2})
    client.publish(queue, "poison", delivery_mode=2)
    for returns in range(2):
        held = hold(node, queue)
        assert (held.headers or {}).get("x-acquired-count", 0) == returns
        node.restart(kill=True)
    client = node.connect()
    assert deaths(eventually_get(client, parked)) == [(queue, "delivery_limit", 1)]
    assert client.ready(queue) == 0


def test_a_crash_of_the_consumers_node_counts_only_with_a_limit(start_cluster):
    a, b, _ = start_cluster()
    client = a.connect()
    parked = client.queue()
    limited = [client.queue(kind, dead_letters_to(parked) | {"x-return-limit": 1}) for kind in KINDS]
    unlimited = client.queue("quorum")
    held = []
    for queue in *limited, unlimited:
        client.publish(queue, queue, delivery_mode=2)
        held.append(hold(b, queue))
    b.restart(kill=True)
    eventually(lambda: client.ready(parked), 2)
    assert sorted(client.drain(parked)) == sorted(limited)
    assert "x-acquired-count" not in (eventually_get(client, unlimited).headers or {})


def test_a_move_and_a_new_leader_return_nothing(start_cluster):
    a, b, c = start_cluster()
    client = a.connect()
    queues = [client.queue(kind, {"x-return-limit": 1}) for kind in KINDS]
    held = []
    for queue in queues:
        client.publish(queue, "sound", delivery_mode=2)
        held.append(hold(c, queue))
    a.ctl("move_queue", queues[0], b.name)
    a.stop()
    for queue in queues:
        eventually(lambda: c.connect().ready(queue), 0)
        eventually(lambda: c.http.get("queues", "/", queue).get("messages_unacknowledged"), 1)
