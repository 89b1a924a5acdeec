"""RabbitMQ's own stream client for Node.js runs its tutorials, and shares a stream with AMQP 0-9-1."""
import os
import subprocess

import pytest

from harness import ROOT
from support import TIMEOUT


@pytest.fixture(params=["one_node", "three_nodes"])
def broker(request):
    if request.param == "one_node":
        return request.getfixturevalue("lone_broker")
    return request.getfixturevalue("cluster")[1]


@pytest.fixture
def node(broker):
    def run(*arguments):
        done = subprocess.run(["node", *arguments], cwd=ROOT / "examples/stream-protocol", capture_output=True,
                              text=True, timeout=2 * TIMEOUT,
                              env=os.environ | {"STREAM_PORT": str(broker.port_of("stream"))})
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_hello_world(amqp, node):
    amqp.queues.append("hello-stream")
    assert node("hello.js", "send") == ["Sent"]
    assert node("hello.js", "receive") == ["Received Hello, World!"]
    assert amqp.consume("hello-stream", 1, arguments={"x-stream-offset": "first"}).next().body == b"Hello, World!"


def test_it_reads_what_amqp_published(amqp, node):
    amqp.queue("stream", {"x-max-length-bytes": 5 * 10 ** 9}, "hello-stream")
    amqp.publish("hello-stream", "from pika", headers={"k": "v", "x-k": 1}, message_id="id", content_type="text/plain")
    assert node("hello.js", "receive") == ["Received from pika"]


def test_offset_tracking(amqp, node):
    amqp.queues.append("offset-tracking")
    for first in 0, 100:
        assert node("offsets.js", "send") == ["Sent 100 messages"]
        assert node("offsets.js", "receive") == [f"Consumed from offset {first} to {first + 99}"]


def test_a_super_stream(node):
    assert node("partitions.js") == [f"{customer}: 1 2 3" for customer in ("ada", "bob", "cy", "dee")]
