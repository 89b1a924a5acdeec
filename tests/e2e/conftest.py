"""The fixtures. `broker` and `cluster` are shared by the tests of a process, so leave them as you
found them; start_broker and start_cluster give a test its own to configure, restart and break."""
import shutil
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")
from certificates import Authority  # noqa: E402
from harness import GUEST, Broker, Cluster  # noqa: E402
from support import Client, unique  # noqa: E402


@contextmanager
def scratch(kind, *arguments, **options):
    """A Broker or a Cluster in a directory whose name is short enough for a Unix socket."""
    directory = Path(tempfile.mkdtemp(prefix="coney-"))
    try:
        with closing(kind(directory, *arguments, **options)) as subject:
            yield subject
            print(subject.log_tail())  # pytest shows it if the test failed
    finally:
        shutil.rmtree(directory)


@pytest.fixture
def new_broker():
    """Makes a Broker of this test's own, not yet started. It must end cleanly."""
    with ExitStack() as stack:
        yield lambda conf=None, **options: stack.enter_context(scratch(Broker, conf, **options))


@pytest.fixture
def new_cluster():
    with ExitStack() as stack:
        yield lambda size=3, conf=None: stack.enter_context(scratch(Cluster, size, conf))


@pytest.fixture
def start_broker(new_broker):
    return lambda *arguments, **options: new_broker(*arguments, **options).start()


@pytest.fixture
def start_cluster(new_cluster):
    return lambda *arguments, **options: new_cluster(*arguments, **options).start()


@pytest.fixture(scope="session")
def shared_broker():
    with scratch(Broker) as broker:
        yield broker


@pytest.fixture(scope="session")
def shared_cluster():
    with scratch(Cluster) as cluster:
        yield cluster


@pytest.fixture
def lone_broker(shared_broker):
    """If a test crashes it, that test fails and the next one starts it again."""
    yield shared_broker if shared_broker.process else shared_broker.start()
    shared_broker.check()


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster.start()
    shared_cluster.check()


@pytest.fixture(params=[1, 3], ids=["one node", "three nodes"])
def nodes(request):
    """Runs a test on one node and on three. The list always has three items."""
    if request.param == 1:
        return [request.getfixturevalue("lone_broker")] * 3
    return list(request.getfixturevalue("cluster"))


@pytest.fixture
def broker(lone_broker):
    """The node behind connect, amqp, http, ctl and vhost. A test file may override it."""
    return lone_broker


@pytest.fixture
def connect(broker):
    """Opens clients, to `broker` or another node. Afterwards it closes them and deletes what they declared."""
    clients = []

    def open_client(node=None, vhost="/", login=GUEST, **options):
        clients.append(Client((node or broker).parameters(vhost, login, **options)))
        return clients[-1]

    yield open_client
    for client in clients:
        client.close()
    with closing(Client(broker.parameters())) as janitor:
        for client in clients:
            for queue in client.queues:
                janitor.channel.queue_delete(queue)
            for exchange in client.exchanges:
                janitor.channel.exchange_delete(exchange)


@pytest.fixture
def amqp(connect):
    return connect()


@pytest.fixture(params=["classic", "quorum"])
def kind(request):
    """Runs a test once for each queue type that removes acknowledged messages."""
    return request.param


@pytest.fixture
def http(broker):
    return broker.http


@pytest.fixture
def metrics_url(broker):
    return broker.metrics_url


@pytest.fixture
def ctl(broker):
    return broker.ctl


@pytest.fixture
def vhost(http):
    """An empty virtual host in which the administrator may do anything."""
    name = unique("vhost")
    http.put("vhosts", name)
    http.put("permissions", name, http.auth[0], configure=".*", write=".*", read=".*")
    yield name
    http.request("DELETE", "vhosts", name)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def site(http, connect):
    """Makes a virtual host that stands for another broker, and returns a client of it."""
    names = []

    def make():
        names.append(unique("site"))
        http.put("vhosts", names[-1])
        http.put("permissions", names[-1], http.auth[0], configure=".*", write=".*", read=".*")
        return connect(vhost=names[-1])

    yield make
    for name in names:
        http.request("DELETE", "vhosts", name)


@pytest.fixture
def near(site):
    """Where shovels and upstreams are defined, and where messages arrive."""
    return site()


@pytest.fixture
def far(near, site):
    """Where messages come from."""
    return site()


@pytest.fixture
def courier(http, far):
    """The name and password of a user who may do anything in `far` alone."""
    name, password = unique("courier"), unique("password")
    http.put("users", name, password=password, tags="")
    http.put("permissions", far.vhost, name, configure=".*", write=".*", read=".*")
    yield name, password
    http.request("DELETE", "users", name)
