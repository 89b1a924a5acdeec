"""Each file here has a broker of its own, with the settings of its fixture `conf`."""
import pytest

from certificates import Authority
from conftest import scratch
from harness import Broker


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def broker(conf):
    with scratch(Broker) as node:
        yield node.add_conf(conf).start()


@pytest.fixture
def connect(broker):
    clients = []

    def open_client(user="guest", password="guest", vhost="/"):
        clients.append(broker.connect(vhost, (user, password)))
        return clients[-1]

    yield open_client
    for client in clients:
        client.close()
