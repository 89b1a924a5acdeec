"""The shared brokers of these tests serve the stream protocol."""
from contextlib import ExitStack
from functools import partial

import pytest

from conftest import scratch
from harness import Broker, Cluster
from streams.client import StreamClient


@pytest.fixture(scope="session")
def shared_broker():
    with scratch(Broker) as broker:
        yield broker.serve("stream")


@pytest.fixture(scope="session")
def shared_cluster():
    with scratch(Cluster) as cluster:
        yield cluster.serve("stream")


@pytest.fixture
def dial_node():
    with ExitStack() as opened:
        def open_client(node, tls=None, **options):
            client = StreamClient(node, tls)
            opened.callback(client.socket.close)
            return client.open(**options)

        yield open_client


@pytest.fixture
def dial(broker, connect, dial_node):
    """Its connections close before what the test declared is deleted."""
    return partial(dial_node, broker)


@pytest.fixture
def client(dial):
    return dial()
