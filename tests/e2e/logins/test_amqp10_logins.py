"""AMQP 1.0 with back ends that answer later, and with tokens that are renewed or expire."""
import os
import time

import pytest

from amqp10_client import Management, dialler, ends, message
from support import TIMEOUT, unique

from .services import Gatekeeper, Provider


@pytest.fixture(scope="module")
def gatekeeper():
    with Gatekeeper() as service:
        service.passwords["zoe"] = "secret"
        yield service


@pytest.fixture(scope="module")
def provider(authority):
    with Provider(authority.issue("provider")) as service:
        service.publish_key("key")
        yield service


@pytest.fixture(scope="module")
def conf(gatekeeper, provider, authority):
    return f"""
auth_backends.1 = internal
auth_backends.2 = oauth2
auth_backends.3 = http
auth_oauth2.resource_server_id = mq
auth_oauth2.issuer = {provider.issuer}
auth_oauth2.https.cacertfile = {authority.cacertfile}
{gatekeeper.conf()}"""


@pytest.fixture
def dial(broker):
    with dialler(broker) as open_peer:
        yield open_peer


def test_frames_wait_in_order_for_each_answer_of_a_service(dial):
    peer, queue, large = dial(login=("zoe", "secret")), unique("queue"), os.urandom(300_000)
    manage = Management(peer)
    assert manage("PUT", f"/queues/{queue}", {})[0] == 201
    binding = {"source": "amq.topic", "destination_queue": queue, "binding_key": "#", "arguments": {}}
    assert manage("POST", "/bindings", binding)[0] == 204
    assert len(manage("GET", f"/bindings?src=amq.topic&dstq={queue}&key=%23")[1]) == 1
    relay, bodies = peer.sender(None), [b"small", large, b"last"]
    deliveries = [relay.start(message(body, address=f"/exchanges/amq.topic/{n}")) for n, body in enumerate(bodies)]
    peer.wait(lambda: all(each.settled for each in deliveries))
    assert [bytes(each.message.body) for each in peer.read(queue).take(3)] == bodies
    assert peer.receiver(None, dynamic="temporary-queue").link.remote_source.address.startswith("/queues/amq.dyn-")
    with ends("session", "amqp:unauthorized-access", "*private*"):
        relay.send(message("m", address="/exchanges/amq.topic/private"))


def test_a_renewed_token_brings_its_rights_and_its_expiry(provider, dial):
    [key] = provider.keys
    manage = Management(peer := dial(login=("any", key.token(scope="mq.configure:*/old.*"))))
    assert manage("PUT", "/auth/tokens", key.token(scope="mq.configure:*/new.*").encode()) == (204, None)
    assert manage("PUT", "/queues/new.jobs", {})[0] == 201
    with ends("connection", "amqp:unauthorized-access", "*expired*"):
        manage("PUT", "/auth/tokens", key.token(exp=int(time.time()) + 3).encode())
        peer.sleep(TIMEOUT / 2)


def test_a_token_that_is_refused_closes_the_connection(provider, dial):
    manage = Management(dial(login=("any", provider.keys[0].token())))
    with ends("connection", "amqp:unauthorized-access"):
        manage("PUT", "/auth/tokens", b"not a token")
