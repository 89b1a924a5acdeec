"""One real RabbitMQ for the whole run, since it is slow to start, with a new virtual host for each test."""
import tempfile
from contextlib import suppress
from pathlib import Path

import pika
import pytest
import requests

from brokers import RabbitMQ, install_rabbitmq, wait_until
from e2e.conftest import new_broker, start_broker  # noqa: F401
from harness import GUEST
from support import Api, Client, unique

PLUGINS = ["shovel", "shovel_management", "federation", "federation_management"]


class Rabbit:
    """What the tests use of harness.Broker."""

    def __init__(self, server):
        self.server, self.host = server, "127.0.0.1"
        self.port, self.http_port = server.nodes[0].amqp_port, server.nodes[0].http_port
        self.http = Api(f"http://{self.host}:{self.http_port}", GUEST)
        self.kill = server.kill

    def parameters(self, vhost):
        return pika.ConnectionParameters(self.host, self.port, vhost, heartbeat=0)

    def connect(self, vhost):
        return Client(self.parameters(vhost))

    def serves(self):
        with suppress(requests.ConnectionError):
            return self.http.request("GET", "health", "checks", "ready-to-serve-clients").ok
        return False

    def start(self):
        self.server.start()
        wait_until(self.serves, "RabbitMQ's API", pause_seconds=0.2)
        return self


@pytest.fixture(scope="session")
def rabbit():
    with tempfile.TemporaryDirectory() as directory, RabbitMQ(install_rabbitmq(), Path(directory), 1, False) as server:
        server.plugins += [f"rabbitmq_{name}" for name in PLUGINS]
        yield Rabbit(server).start()


@pytest.fixture
def vhost(rabbit):
    name = unique("vhost")
    rabbit.http.put("vhosts", name)
    yield name
    rabbit.http.call("DELETE", "vhosts", name)
