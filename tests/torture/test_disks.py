"""Disks that fill up or fail, and a process that runs out of descriptors."""
import resource
import socket
from contextlib import ExitStack

import pytest

from harness import run_program
from support import eventually
from traffic import KINDS, Flow, declare


def on_a_small_disk(node, megabytes):
    """Mounts a file system over its data directory, which only that process sees."""
    node.data_dir.mkdir()
    mount = f'mount -t tmpfs -o size={megabytes}m,mode=700 small "$0" && exec "$@"'
    node.wrapper = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, node.data_dir]
    return node


@pytest.mark.parametrize("free_limit", ["50MB", 1], ids=["alarm", "no-space-left"])
@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_consumers_drain_a_full_disk_and_publishing_resumes(new_broker, kind, free_limit):
    node = on_a_small_disk(new_broker({"disk_free_limit.absolute": free_limit}), 200).start()
    with Flow([node], kind, sizes=[50_000]) as flow:
        flow.publisher.start()
        eventually(lambda: flow.publisher.blocked)
        assert free_limit != 1 or "is full" in node.log()
        flow.receiver.start()
        flow.publisher.await_confirms(6000)  # more than the disk holds
        assert flow.finish() == []


def test_a_stream_on_a_full_disk_can_be_read_and_deleted(new_broker):
    node = on_a_small_disk(new_broker({"disk_free_limit.absolute": 1}), 120).start()
    with Flow([node], "stream", sizes=[50_000]) as flow:
        flow.publisher.start()
        eventually(lambda: flow.publisher.blocked)
        assert flow.finish() == []
    node.connect().channel.queue_delete(flow.queue)
    eventually(lambda: "has room again" in node.log())
    assert Flow([node], "stream", limit=1000).fill().finish() == []


@pytest.mark.parametrize("call, words", [("fdatasync", "cannot sync"), ("pwritev", "cannot write")])
@pytest.mark.parametrize("kind", KINDS)
def test_a_failing_disk_stops_the_node_and_loses_nothing_confirmed(start_broker, kind, call, words):
    node = start_broker()
    with Flow([node], kind) as flow:
        node.stop()
        node.wrapper = ["strace", "-f", "--seccomp-bpf", "-o", "/dev/null", "-e", f"trace={call}",
                        "-e", f"inject={call}:error=EIO:when=100+"]
        node.start()
        flow.start()
        assert node.await_exit() != 0
        assert f"{words} {node.data_dir}" in node.log()
        node.wrapper = []
        node.start()
        flow.publisher.await_confirms(200)
        assert flow.finish() == []


def test_a_flood_of_connections_leaves_the_store_its_descriptors(start_broker):
    node = start_broker(wrapper=["prlimit", "--nofile=256"])
    amqp = node.connect()
    exchange = amqp.exchange("fanout")
    queues = [declare(node, "quorum")] + [amqp.queue() for _ in range(300)]
    for queue in queues:
        amqp.channel.queue_bind(queue, exchange)
    with ExitStack() as flood:
        for _ in range(300):
            flood.enter_context(socket.create_connection((node.host, node.port)))
        amqp.publish("", "one", "two", exchange=exchange, delivery_mode=2)
        assert all(amqp.drain(queue) == ["one", "two"] for queue in queues)
    assert "Too many open files" not in node.log()


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_descriptor_left_confirms_wait_and_then_resume(start_broker, kind):
    node = start_broker()
    with Flow([node], kind).start() as flow:
        flow.publisher.await_confirms(200)
        eventually(lambda: len(flow.receiver.seen) > 0)
        limits = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        eventually(lambda: "Too many open files" in node.log())
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, limits)
        flow.publisher.await_confirms(2000)
        assert flow.finish() == []


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_many_publishers_at_once_cannot_use_up_the_reserve(new_broker, kind):
    node = on_a_small_disk(new_broker({"disk_free_limit.absolute": 1}), 300).start()
    queues = ["--uri", node.url, "--queue", "flooded", "--queues", 40, "--queue-type", kind, "--quiet"]
    run_program("coney-bench", *queues, "--producers", 40, "--consumers", 0, "--persistent", "--size", 200_000,
                "--messages", 10_000, "--timeout", 3)
    assert "is full" in node.log()
    amqp = node.connect()
    for number in range(40):
        while amqp.get(f"flooded-{number}", auto_ack=True):
            pass
    eventually(lambda: "has room again" in node.log())
