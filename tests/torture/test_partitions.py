"""Partitions between real nodes, each in a network namespace of its own, made with nftables."""
import ctypes
import os
import subprocess
import time
from contextlib import ExitStack

import pytest

from steady_traffic import SteadyTraffic
from support import closes_connection, eventually, unique
from traffic import KINDS, Flow, declare

CLONE_NEWNET = 0x40000000
RULES = "flush ruleset\ntable inet partition {{\n chain input {{\n type filter hook input priority 0\n{}}}\n}}\n"

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="making network namespaces needs root")
each_replicated_kind = pytest.mark.parametrize("kind", ["quorum", "stream"])


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Network:
    """Nodes on a bridge in the test's own namespace. Clients reach all of them, whatever is cut."""

    def __init__(self, cluster, cleanup):
        self.cluster, self.namespaces, self.deaf_to = cluster, {}, {node: set() for node in cluster}
        for number, node in enumerate(cluster, 1):
            name = self.namespaces[node] = unique("coney")
            node.host, node.wrapper = f"10.99.0.{number}", ["ip", "netns", "exec", name]
            node.name = f"{node.name[0]}@{node.host}"
            node.conf |= {"listeners.tcp.1": f"{node.host}:{node.port}", "loopback_users": "none",
                          "management.tcp.ip": node.host, "prometheus.tcp.ip": node.host,
                          "distribution.listener.interface": node.host}
            ip(f"netns add {name}")
            cleanup.callback(ip, f"netns delete {name}")
            ip(f"link add port{number} up master hub type veth peer name eth0 netns {name}")
            ip(f"-n {name} address add {node.host}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
        for node in cluster:
            cluster.introduce(node)

    def drop(self, source, target):
        self.deaf_to[target].add(source)
        self._apply(target)

    def cut(self, node, *others):
        for other in others:
            self.drop(node, other)
            self.drop(other, node)

    def heal(self):
        for node in self.cluster:
            self.deaf_to[node].clear()
            self._apply(node)

    def await_whole(self):
        for node in self.cluster:
            eventually(lambda: all(row["running"] for row in node.http.get("nodes")))

    def _apply(self, node):
        rules = RULES.format("".join(f" ip saddr {source.host} drop\n" for source in self.deaf_to[node]))
        subprocess.run([*node.wrapper, "nft", "-f", "-"], input=rules, text=True, check=True)


@pytest.fixture
def own_namespace():
    """Moves this thread, and all that it starts, off the machine's network."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            for command in ("link set lo up", "link add hub up type bridge", "address add 10.99.0.254/24 dev hub"):
                ip(command)
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


@pytest.fixture
def network(own_namespace, new_cluster, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as cleanup:
        network = Network(new_cluster(), cleanup)
        network.cluster.start()
        yield network


def terms(node, queue):
    return {row["Term"] for row in node.http.get("queues", "quorum", "/", queue, "status")}


@each_replicated_kind
def test_a_leader_that_is_cut_off_confirms_nothing_while_the_majority_goes_on(network, kind):
    a, b, c = network.cluster
    stranded = SteadyTraffic(a, a.connect().queue(kind))
    queue = a.connect().queue(kind)
    traffic = SteadyTraffic(b, queue)
    traffic.outlive(lambda: network.cut(a, b, c))
    confirmed = stranded.confirmed
    with closes_connection(541, "*majority*"):
        a.connect().queue()
    assert stranded.confirmed == confirmed
    network.heal()
    network.await_whole()
    traffic.await_progress()
    traffic.finish()
    stranded.await_progress()
    stranded.finish(allow_redelivery=True)


@each_replicated_kind
@pytest.mark.parametrize("direction", ["deaf", "mute"])
def test_a_leader_whose_links_work_one_way_is_replaced(network, direction, kind):
    a, b, c = network.cluster
    traffic = SteadyTraffic(b, a.connect().queue(kind))

    def break_one_way():
        for other in (b, c):
            network.drop(*((other, a) if direction == "deaf" else (a, other)))

    traffic.outlive(break_one_way)
    network.heal()
    network.await_whole()
    traffic.finish()


@each_replicated_kind
def test_a_node_that_sees_only_one_peer_causes_no_election(network, kind):
    a, b, c = network.cluster
    queue = a.connect().queue(kind)
    traffic = SteadyTraffic(b, queue)
    before = terms(b, queue)
    network.cut(a, c)
    eventually(lambda: f"its traffic goes through {b.name}" in c.log())
    client = c.connect()
    client.publish(client.queue("quorum"), "declared and confirmed")
    a.connect().publish(client.queues[0], "from the other side")
    traffic.await_progress()
    network.heal()
    network.await_whole()
    traffic.finish()
    assert terms(b, queue) == before


def test_flapping_links_lose_nothing(network):
    a, b, c = network.cluster
    traffic = SteadyTraffic(b, a.connect().queue("quorum"))
    with ExitStack() as stack:
        # Every queue type lives on, or is led from, another node than that of its clients.
        flows = [stack.enter_context(Flow([b], kind, declare(a, kind), window=10).start()) for kind in KINDS]
        for seconds, victim, others in [(0.5, a, (b, c)), (1.3, a, (b, c)), (1.5, c, (a, b)), (2, b, (a, c)),
                                        (1.4, a, (b,)), (1.4, c, (b,)), (3, a, (b, c))]:
            network.cut(victim, *others)
            time.sleep(seconds)  # the length of the fault
            network.heal()
            traffic.await_progress()
            for flow in flows:
                flow.publisher.await_confirms(50)
        assert [flow.finish() for flow in flows] == [[]] * len(flows)
    traffic.finish(allow_redelivery=True)


@pytest.mark.parametrize("direction", ["deaf", "mute", "both"])
def test_a_classic_queue_whose_node_is_cut_off_from_its_clients_loses_nothing(network, direction):
    a, b, c = network.cluster
    with Flow([b], "classic", declare(a, "classic")).start() as flow:
        flow.publisher.await_confirms(200)
        for other in b, c:
            if direction != "mute":
                network.drop(other, a)
            if direction != "deaf":
                network.drop(a, other)
        eventually(lambda: [row["running"] for row in b.http.get("nodes")], [False, True, True])
        network.heal()
        flow.publisher.await_confirms(200)
        assert flow.finish() == []
