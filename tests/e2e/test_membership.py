"""Forming a cluster, and changing its nodes and its queues' replicas."""
import json
import shutil
import socket
from contextlib import closing

from harness import is_listening
from support import eventually


def replicas(node, queue):
    """Each member's state, by the first letter of its name."""
    rows = json.loads(node.ctl("quorum_status", queue, "--formatter", "json"))
    return {row["Node Name"][0]: (row["Raft State"], row["Membership"]) for row in rows}


def voters(node, queue):
    return "".join(sorted(name for name, (_, membership) in replicas(node, queue).items() if membership == "voter"))


def nodes(node):
    return {row["name"][0]: row["running"] for row in node.http.get("nodes")}


def filled_queue(node, kind="quorum", arguments=None):
    client = node.connect()
    queue = client.queue(kind, arguments)
    client.publish(queue, "one", "two", delivery_mode=2)
    client.close()
    return queue


def drained(node, queue):
    with closing(node.connect()) as client:
        return client.drain(queue)


def refusal(node, *command):
    done = node.try_ctl(*command)
    assert done.returncode != 0
    return done.stderr


def lose_disk(node):
    node.kill()
    shutil.rmtree(node.data_dir)


def test_a_majority_forms_the_cluster_and_the_last_node_joins_it_later(new_cluster):
    a, b, c = new_cluster()
    c.launch()
    b.start()
    queue = filled_queue(b)
    assert b.http.request("GET", "health", "checks", "reached-target-cluster-size").status_code == 503
    a.start()
    eventually(lambda: nodes(a), {"a": True, "b": True, "c": True})  # it serves once it has met a majority
    assert a.http.get("health", "checks", "reached-target-cluster-size") == {"status": "ok"}
    assert drained(a, queue) == ["one", "two"]


def test_a_node_with_another_secret_is_told_so_and_does_not_serve(new_cluster):
    a, b = new_cluster(2)
    b.conf["cluster.secret_file"] = b.directory / "secret"
    b.conf["cluster.secret_file"].touch(0o600)
    b.conf["cluster.secret_file"].write_text("something else altogether, and long enough")
    a.launch()
    b.launch()
    eventually(lambda: "cluster secret" in a.log() and "cluster secret" in b.log())
    assert not is_listening(a.port) and not is_listening(b.port)


def test_nodes_can_talk_over_tls(new_cluster, authority):
    settings = authority.settings(authority.issue("node"), "cluster.ssl_options")
    a, b = new_cluster(2, settings | {"cluster.ssl_options.verify": "verify_peer"}).start()
    assert drained(b, filled_queue(a)) == ["one", "two"]
    with socket.create_connection((a.host, a.peer_port)) as plain:
        context = authority.client_context(authority.issue("visitor"))
        with context.wrap_socket(plain, server_hostname="localhost") as secured:
            assert secured.recv(5) == b"CONEY"


def test_a_lone_node_with_data_grows_into_a_cluster(new_cluster):
    cluster = new_cluster(1)
    a = cluster[0].start()
    queue, stream = filled_queue(a), filled_queue(a, "stream")
    b, c = cluster.add(), cluster.add()
    b.start()
    # The third runs on its own first, so it has to be told.
    c.conf = {key: value for key, value in c.conf.items() if not key.startswith("cluster_formation")}
    c.conf["distribution.listener.port_range.min"] = c.peer_port
    c.start()
    own = c.connect().queue()
    assert "has queues" in refusal(c, "join_cluster", f"{a.name}:{a.peer_port}")
    c.ctl("delete_queue", own)
    c.ctl("join_cluster", f"{a.name}:{a.peer_port}")
    for node in (b, c):
        a.ctl("grow", node.name, "all")
    assert voters(b, queue) == "abc"
    a.kill()
    assert drained(c, queue) == ["one", "two"]
    reader = b.connect().consume(stream, prefetch=2, arguments={"x-stream-offset": "first"})
    assert [message.body for message in reader.take(2)] == [b"one", b"two"]
    reader.channel.connection.close()


def test_replicas_move_between_nodes(cluster, connect):
    a, b, c = cluster
    client = connect(a)
    queue = client.queue("quorum", {"x-quorum-initial-group-size": 1})
    client.publish(queue, "one", "two")
    assert "last replica" in refusal(c, "delete_member", queue, a.name)
    assert "not a member" in refusal(c, "add_member", queue, "z@localhost")
    assert "classic queue" in refusal(c, "add_member", client.queue("classic"), b.name)
    c.ctl("add_member", queue, b.name)
    assert replicas(c, queue) == {"a": ("leader", "voter"), "b": ("follower", "voter")}
    c.ctl("delete_member", queue, a.name)
    assert replicas(c, queue) == {"b": ("leader", "voter")}
    assert client.drain(queue) == ["one", "two"]
    client.channel.queue_delete(queue)


def test_maintenance_moves_leaders_and_clients_away_and_rebalance_spreads_them_again(start_cluster):
    a, b, c = start_cluster()
    queues = [filled_queue(a) for _ in range(6)]
    a.ctl("check_if_node_is_quorum_critical")
    a.ctl("drain")
    assert not is_listening(a.port)
    assert {replicas(b, queue)["a"][0] for queue in queues} == {"follower"}
    a.ctl("revive")
    assert drained(a, queues[0]) == ["one", "two"]
    assert [row["quorum"] for row in b.http.post("rebalance", "queues", type="all")] == [2, 2, 2]

    a.ctl("drain")
    a.stop()
    eventually(lambda: nodes(b)["a"], False)
    critical = b.http.request("GET", "health", "checks", "node-is-quorum-critical")
    assert critical.status_code == 503
    assert {row["name"] for row in critical.json()["queues"]} == {"catalog", *queues}
    a.start()
    eventually(lambda: [row["being_drained"] for row in b.http.get("nodes")], [False] * 3)

    c.ctl("shrink", a.name)
    assert {voters(a, queue) for queue in queues} == {"bc"}
    assert a.http.get("health", "checks", "quorum-queues-without-elected-leaders", "all-vhosts") == {"status": "ok"}


def test_a_forgotten_node_leaves_every_queue_and_cannot_come_back(start_cluster):
    a, b, c = start_cluster()
    queue = filled_queue(c)
    client = a.connect()
    assert "is running" in refusal(a, "forget_cluster_node", c.name)
    for dead, left in ((c, "ab"), (b, "a")):
        dead.kill()
        eventually(lambda: nodes(a)[dead.name[0]], False)
        a.ctl("forget_cluster_node", dead.name)
        assert "".join(nodes(a)) == left
        eventually(lambda: [len(replicas(a, queue)), voters(a, queue)], [len(left), left])
        client.publish(queue, left)
    assert drained(a, queue) == ["one", "two", "ab", "a"]
    client.close()
    c.launch()
    eventually(lambda: "removed from its cluster" in c.log())
    c.stop()
    assert "removed from its cluster" in c.fail_to_start()


def test_a_node_that_lost_its_disk_is_rebuilt_unless_that_would_drop_messages(start_cluster):
    a, b, c = start_cluster()
    queue = filled_queue(a)
    lose_disk(a)
    a.start()
    eventually(lambda: voters(b, queue), "abc")

    classic = filled_queue(b, "classic")
    lose_disk(b)
    b.launch()
    eventually(lambda: "replace_cluster_node" in c.log())
    assert not is_listening(b.port)
    assert classic in refusal(c, "replace_cluster_node", b.name)
    c.ctl("replace_cluster_node", b.name, "--force")
    b.await_serving()
    eventually(lambda: voters(b, queue), "abc")
    c.kill()
    assert drained(b, queue) == ["one", "two"]
    assert drained(b, classic) == []


def test_a_lone_node_that_lost_its_journal_and_catalog_deletes_no_queue(new_broker):
    node = new_broker().start()
    filled_queue(node, "classic")
    node.kill()
    logs = node.data_dir / "logs"
    for path in [node.data_dir / "journal-0", *logs.glob("0000000000000000-*")]:
        path.unlink()
    left = set(logs.iterdir())
    for _ in range(2):
        assert "has lost its catalog" in node.fail_to_start()
    assert set(logs.iterdir()) == left != set()
