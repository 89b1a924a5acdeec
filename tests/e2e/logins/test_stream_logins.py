"""The stream protocol with a back end that answers later."""
from contextlib import ExitStack

import pytest

from conftest import scratch
from harness import Broker
from streams.client import Code, StreamClient, refused

from .services import Gatekeeper


@pytest.fixture(scope="module")
def broker():
    with Gatekeeper() as service, scratch(Broker) as node:
        service.passwords["zoe"] = "secret"
        node.add_conf(f"auth_backends.1 = internal\nauth_backends.2 = http\n{service.conf()}")
        yield node.serve("stream").start()


@pytest.fixture
def dial(broker):
    with ExitStack() as opened:
        def open_client(**options):
            client = StreamClient(broker)
            opened.callback(client.socket.close)
            return client.open(**options)

        yield open_client


def test_each_command_waits_for_the_answer_of_a_service(dial):
    client = dial(login=("zoe", "secret"))
    client.create("s")
    client.create_super_stream("super", {"super-0": "0", "super-1": "1"})
    assert (client.partitions("super"), client.route("1", "super")) == (["super-0", "super-1"], ["super-1"])
    client.publisher("s", "writer").send("a", "b")
    client.store_offset("reader", "s", 1)
    assert (client.stored_offset("reader", "s"), client.sequence("writer", "s")) == (1, 2)
    subscription = client.subscribe("s")
    assert subscription.take(2) == ["a", "b"]
    client.authenticate("zoe", "secret")
    client.publisher("s").send("c")
    assert subscription.take(1) == ["c"]


def test_what_the_service_denies_is_refused(dial):
    dial().create("private")
    with refused(Code.AUTHENTICATION_FAILURE):
        dial(login=("zoe", "wrong"))
    client = dial(login=("zoe", "secret"))
    client.create("public")
    for command in client.subscribe, client.publisher, client.delete, client.stats:
        with refused(Code.ACCESS_REFUSED):
            command("private")
    assert [code for code, *_ in client.metadata("public", "private").values()] == [Code.OK, Code.ACCESS_REFUSED]
