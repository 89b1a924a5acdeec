"""Requests that a real partition holds up, for less and for more time than it takes to notice it."""
import time
from contextlib import closing

import pytest
from pika import spec

from support import eventually
from test_partitions import network, own_namespace, pytestmark  # noqa: F401
from wire import Wire

MESSAGES = [str(number) for number in range(100)]


@pytest.mark.parametrize("cut_s", [0, 2])
@pytest.mark.parametrize("request_", [spec.Queue.Purge, spec.Queue.Delete], ids=["purge", "delete"])
def test_a_request_from_a_cut_off_node_spares_what_came_after_its_client_left(network, request_, cut_s):  # noqa: F811
    a, b, c = network.cluster
    client = a.connect()
    queue = client.queue("quorum")
    with closing(Wire(c).open()) as wire:
        wire.call(1, spec.Queue.Declare(queue=queue, passive=True), spec.Queue.DeclareOk)
        network.cut(c, a, b)
        cut = time.monotonic()
        wire.send(1, request_(queue=queue))
        wire.call(2, spec.Channel.Open(), spec.Channel.OpenOk)
    client.publish(queue, *MESSAGES)
    eventually(lambda: time.monotonic() > cut + cut_s)
    network.heal()
    network.await_whole()
    assert c.connect().drain(queue) == MESSAGES
