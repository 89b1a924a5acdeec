"""A node that is stopped or drained first answers every publish that it has read."""
import signal
import threading
from contextlib import closing, suppress

import pytest
from pika import spec

from support import eventually
from wire import Wire, publish

PERSISTENT = b"\x10\0\x02"


def confirming(node):
    wire = Wire(node).open()
    wire.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
    return wire


def answers_until_close(wire):
    """The numbers that were acked, and those that were nacked."""
    acked, nacked = set(), set()
    lowest = 1
    while not isinstance(answer := wire.read().method, spec.Connection.Close):
        numbers = {answer.delivery_tag}
        if answer.multiple:
            numbers, lowest = set(range(lowest, answer.delivery_tag + 1)) - acked - nacked, answer.delivery_tag
        (acked if isinstance(answer, spec.Basic.Ack) else nacked).update(numbers)
    assert answer.reply_code == 320
    return acked, nacked


@pytest.mark.parametrize("how", ["stop", "drain"])
def test_every_message_that_is_kept_was_confirmed(start_cluster, kind, how):
    cluster = start_cluster()
    node, watcher = cluster[0], cluster[1].connect()
    queue = watcher.queue(kind)
    with closing(confirming(node)) as wire:
        ended, result = threading.Event(), []

        def flood():
            with suppress(OSError):
                for _ in range(5000):
                    if not ended.wait(0.001):
                        wire.write(publish(1, queue, b"x" * 100, PERSISTENT) * 100)

        threads = [threading.Thread(target=flood),
                   threading.Thread(target=lambda: result.extend(answers_until_close(wire)))]
        for thread in threads:
            thread.start()
        eventually(lambda: watcher.ready(queue) > 2000)
        node.stop() if how == "stop" else node.ctl("drain")
        ended.set()
        for thread in threads:
            thread.join()
    acked, nacked = result
    assert (acked, nacked) == (set(range(1, len(acked) + 1)), set())
    assert watcher.ready(queue) == len(acked)


def test_what_no_queue_answers_is_nacked_before_the_close(start_cluster):
    cluster = start_cluster()
    node, client = cluster[0], cluster[0].connect()
    local, replicated = client.queue("classic"), client.queue("quorum")
    with closing(confirming(node)) as wire:
        for other in cluster[1:]:
            other.freeze()
        wire.write(publish(1, replicated, b"x") * 2 + publish(1, local, b"x"))
        assert wire.expect(spec.Basic.Ack).delivery_tag == 3
        node.signal(signal.SIGTERM)
        assert answers_until_close(wire) == (set(), {1, 2})
    for other in cluster[1:]:
        other.thaw()
    assert node.await_exit() == 0
