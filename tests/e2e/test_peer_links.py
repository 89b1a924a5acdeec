"""What crosses between nodes, who is let in, and what a node says when it cannot get through."""
import os
import select
import signal
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from certificates import Authority
from steady_traffic import SteadyTraffic
from support import TIMEOUT, eventually

WRONG_SECRET = "its cluster secret differs"
GREETING_OF_1_0_0 = b"CONEY\n\x00\x01" + bytes(32)


class Server:
    """Calls `serve` with each connection, in a thread, and closes the connection afterwards."""

    def __init__(self, serve):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.serve, self.served = self.listener.getsockname()[1], serve, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self.listener.accept()[:1], daemon=True).start()

    def _serve(self, wire):
        with wire, suppress(OSError):
            self.serve(wire)
        self.served += 1

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


@pytest.fixture
def server():
    with ExitStack() as stack:
        yield lambda serve: stack.enter_context(closing(Server(serve)))


def recorder(port, chunks):
    def relay(wire):
        with socket.create_connection(("127.0.0.1", port)) as onward:
            while True:
                for source in select.select([wire, onward], [], [])[0]:
                    if not (chunk := source.recv(1 << 20)):
                        return
                    chunks.append(chunk)
                    (onward if source is wire else wire).sendall(chunk)
    return relay


def route(node, number, peer, port):
    node.conf[f"cluster_formation.classic_config.nodes.{number}"] = f"{peer.name}:{port}"


def write_secret(path, text, mode=0o600):
    path.unlink(missing_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def reload(node, said="reloaded the cluster's secret"):
    before = node.log().count(said)
    node.signal(signal.SIGHUP)
    eventually(lambda: node.log().count(said), before + 1)


def with_certificates(node, authority, **options):
    node.conf |= authority.settings(authority.issue(node.name[0], **options), "cluster.ssl_options")


def running(node):
    return sum(member["running"] for member in node.http.get("nodes"))


@pytest.mark.parametrize("certificates", [False, True])
def test_nothing_crosses_between_nodes_in_clear(new_cluster, server, authority, certificates):
    a, b = cluster = new_cluster(2)
    chunks = []
    route(a, 2, b, server(recorder(b.peer_port, chunks)).port)
    route(b, 1, a, server(recorder(a.peer_port, chunks)).port)
    for node in cluster if certificates else []:
        with_certificates(node, authority)
    cluster.start()
    a.ctl("add_user", "treasurer", "a password")
    client = a.connect()
    queue, sent = client.queue("quorum"), ["payment " * count for count in [1, 300, 2047, 2049, 100_000]]
    client.publish(queue, *sent)
    assert b.connect().drain(queue) == sent
    traffic = b"".join(chunks)
    assert len(traffic) > 800_000
    assert [word for word in [b"payment", b"treasurer", b"CONEY", b"a@localhost"] if word in traffic] == []


def test_without_the_secret_there_is_no_handshake(cluster):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection((cluster[0].host, cluster[0].peer_port), TIMEOUT) as wire:
        with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
            context.wrap_socket(wire)


@pytest.mark.parametrize("fault, said", [
    ("authority", "certificate is refused"), ("secret", WRONG_SECRET), ("none", "it uses certificates")])
def test_a_node_needs_both_a_certificate_of_the_authority_and_the_secret(new_cluster, authority, tmp_path, fault, said):
    a, b, c = new_cluster()
    for node in [a, b] if fault == "none" else [a, b, c]:
        with_certificates(node, authority)
    if fault == "authority":
        with_certificates(c, Authority(tmp_path, "other"))
        c.conf["cluster.ssl_options.cacertfile"] = authority.cacertfile
    elif fault == "secret":
        c.conf["cluster.secret_file"] = write_secret(c.directory / "secret", "another secret altogether")
    for node in [a, b, c]:
        node.launch()
    eventually(lambda: said in (a if fault == "authority" else c).log())
    assert running(a.await_serving()) == 2


@pytest.mark.parametrize("key, value", [
    ("verify", "verify_none"), ("fail_if_no_peer_cert", "false"), ("versions.1", "tlsv1.2"), ("cacertfile", None)])
def test_verification_between_nodes_cannot_be_turned_off(new_cluster, authority, key, value):
    [node] = new_cluster(1)
    with_certificates(node, authority)
    node.conf[f"cluster.ssl_options.{key}"] = value
    assert f"cluster.ssl_options.{key}" in node.fail_to_start()


@pytest.mark.parametrize("text, mode, said", [
    ("fifteen letters\n", 0o600, "too short"), ("x" * 32, 0o644, "other users"), ("x" * 32, 0o640, "other users"),
    ("x" * 32, 0o602, "other users")])
def test_a_weak_secret_stops_start_up(new_cluster, text, mode, said):
    cluster = new_cluster(1)
    write_secret(cluster.secret_file, text, mode)
    assert said in cluster[0].fail_to_start()


def test_an_erlang_cookie_serves_however_it_was_saved(new_cluster):
    cluster = new_cluster(2)
    for node, text in zip(cluster, ["QZJXKWVMBNRTPLHGFDSA", "\ufeffQZJXKWVMBNRTPLHGFDSA\r\n"]):
        node.conf["cluster.secret_file"] = write_secret(node.directory / ".erlang.cookie", text, 0o400)
    assert running(cluster.start()[0]) == 2


def with_own_secrets(cluster, text):
    for node in cluster:
        node.conf["cluster.secret_file"] = write_secret(node.directory / "secret", text)
    return cluster


def test_the_secret_changes_under_traffic_without_a_link_going_down(new_cluster):
    cluster = with_own_secrets(new_cluster(), "the first secret of all").start()
    eventually(lambda: [running(node) for node in cluster], [3, 3, 3])
    traffic = SteadyTraffic(cluster[0], cluster[1].connect().queue("quorum"))
    earlier = [len(node.log()) for node in cluster]
    for node in cluster:
        write_secret(node.directory / "secret.next", "the secret that follows")
        reload(node)
        traffic.await_progress()
    for node in cluster:
        os.replace(node.directory / "secret.next", node.directory / "secret")
        reload(node)
        traffic.await_progress()
    traffic.finish()
    since = "".join(node.log()[start:] for node, start in zip(cluster, earlier))
    assert WRONG_SECRET not in since
    assert "is down" not in since or "silent" in since  # as on a machine that is overloaded

    write_secret(cluster[2].directory / "secret", "short")
    reload(cluster[2], "kept the old secret")
    write_secret(cluster[2].directory / "secret", "the first secret of all")
    reload(cluster[2])
    eventually(lambda: running(cluster[0]), 2)
    eventually(lambda: WRONG_SECRET in cluster[0].log())


@pytest.mark.parametrize("secret", ["the first secret of all", "the secret that follows"])
@pytest.mark.parametrize("dialer", [0, 1])
def test_a_node_with_both_secrets_meets_one_with_either(new_cluster, secret, dialer):
    a, b = cluster = with_own_secrets(new_cluster(2), "the first secret of all")
    write_secret(a.directory / "secret.next", "the secret that follows")
    write_secret(b.directory / "secret", secret)
    route(cluster[1 - dialer], dialer + 1, cluster[dialer], a.ports.take())
    assert running(cluster.start()[0]) == 2
    assert "secret" not in a.log() + b.log()


def test_a_peer_that_hangs_up_is_not_said_to_have_another_secret(new_cluster, server):
    a, b = new_cluster(2)

    def cut_short(wire):
        with socket.create_connection((b.host, b.peer_port)) as onward:
            onward.sendall(wire.recv(4096))
            wire.sendall(onward.recv(4096))
            wire.recv(4096)

    route(b, 1, a, a.ports.take())
    route(a, 2, b, server(cut_short).port)
    a.launch(), b.launch()
    eventually(lambda: "cannot reach node b@localhost" in a.log() or "secret" in a.log())
    assert "secret" not in a.log() + b.log()


def test_a_node_of_1_0_0_is_told_apart_whichever_end_dials(new_cluster, server):
    a, b = new_cluster(2)

    def greet(wire):
        wire.sendall(GREETING_OF_1_0_0)
        wire.recv(4096)

    route(a, 2, b, server(greet).port)
    a.launch()
    eventually(lambda: "cannot connect to node b@localhost: it runs Coney 1.0.0" in a.log())
    with socket.create_connection((a.host, a.peer_port)) as wire:
        wire.sendall(GREETING_OF_1_0_0)
        eventually(lambda: "from 127.0.0.1: it runs Coney 1.0.0, and the upgrade needs one full stop" in a.log())


def test_a_node_that_is_listed_under_another_name_does_not_start(new_cluster):
    node = new_cluster()[0]
    node.name, node.conf["distribution.listener.port_range.min"] = "misspelt@localhost", node.peer_port
    assert "start it with --node a@localhost" in node.fail_to_start()


def test_a_node_that_is_not_listed_says_so_and_joins_once_there_is_a_cluster(new_cluster):
    a, b = cluster = new_cluster(2)
    c = cluster.add()
    c.conf |= {"cluster_formation.classic_config.nodes.3": None, "distribution.listener.port_range.min": c.peer_port}
    c.launch()
    eventually(lambda: "this node, c@localhost, is not listed" in c.log())
    cluster.start()
    c.await_serving()


def test_systemd_is_not_kept_waiting_for_a_majority(new_cluster):
    a, b = new_cluster(2)
    a.env = {"NOTIFY_SOCKET": str(a.directory / "notify")}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(a.env["NOTIFY_SOCKET"])
        systemd.settimeout(TIMEOUT)
        a.launch()
        assert systemd.recv(100) == b"READY=1\nSTATUS=Waiting for the cluster"
        b.start()
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"STATUS=Serving"]


def test_an_address_that_drops_packets_does_not_hide_the_next(new_cluster):
    own_files = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*own_files, "true"]).returncode != 0:
        pytest.skip("this user may not make a mount namespace")
    cluster = new_cluster(2, {"distribution.listener.interface": "127.0.0.3"})
    hosts = cluster.directory / "hosts"
    hosts.write_text("127.0.0.2 twofold\n127.0.0.3 twofold\n")
    with ExitStack() as stack:
        for node in cluster:
            node.name, node.env = f"{node.name[0]}@twofold", {"RESOLV_MULTI": "on"}
            node.wrapper = [*own_files, "sh", "-c", f'mount --bind {hosts} /etc/hosts && exec "$@"', "sh"]
            silent = ("127.0.0.2", node.peer_port)  # a listener whose backlog is full answers nothing
            stack.enter_context(socket.create_server(silent, backlog=0))
            stack.enter_context(socket.create_connection(silent))
        for node in cluster:
            cluster.introduce(node)
        assert running(cluster.start()[0]) == 2
