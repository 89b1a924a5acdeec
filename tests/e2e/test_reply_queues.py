"""Queues that die with their connections, in a cluster."""
from contextlib import ExitStack

import pytest

from stalls import stalled_disk
from support import eventually


@pytest.mark.parametrize("owner", range(3))
def test_a_reply_queue_needs_no_disk_and_is_reached_from_every_node(start_cluster, owner):
    nodes = start_cluster()
    eventually(lambda: nodes[0].http.get("cluster", "level")["level"] > 1)
    clients = [node.connect() for node in nodes]
    for client in clients:
        client.queue()  # after which the cluster has nothing left to write
    channel = clients[owner].connection.channel()
    publishers = [client.connection.channel() for client in clients]
    for publisher in publishers:
        publisher.confirm_delivery()
    with ExitStack() as stack:
        for node in nodes:
            stack.enter_context(stalled_disk(node))
        for key in "abc":
            queue = channel.queue_declare("", exclusive=True).method.queue
            channel.queue_bind(queue, "amq.direct", key)
            for publisher in publishers:
                publisher.basic_publish("amq.direct", key, b"bound", mandatory=True)
                publisher.basic_publish("", queue, b"named", mandatory=True)
            assert channel.queue_delete(queue).method.message_count == 6
