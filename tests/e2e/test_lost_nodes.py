"""Nodes that are forgotten, that come back without their data, or with an earlier copy of it."""
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness import is_listening
from support import eventually
from test_membership import drained, filled_queue, nodes, refusal, replicas, voters

FIRST = [f"first {number}" for number in range(10)]
LATER = [f"later {number}" for number in range(100)]


def publish(node, queue, bodies):
    client = node.connect()
    client.publish(queue, *bodies, delivery_mode=2)
    client.close()


def queue_on(cluster, *holders):
    """A quorum queue with FIRST on every one of its replicas."""
    client = holders[0].connect()
    queue = client.queue("quorum", {"x-quorum-initial-group-size": 1})
    client.close()
    for node in holders[1:]:
        cluster[0].ctl("add_member", queue, node.name)
    publish(holders[0], queue, FIRST)
    status = ("queues", "quorum", "/", queue, "status")
    eventually(lambda: len({row["Last Written"] for row in cluster[0].http.get(*status)}), 1)
    return queue


def leave_c_stale(cluster):
    """Of five nodes, only a and b hold LATER, and both are stopped."""
    a, b, c, d, _ = cluster
    queue = queue_on(cluster, a, b, c)
    c.stop()
    publish(a, queue, LATER)
    a.stop()
    b.stop()
    c.start()
    eventually(lambda: nodes(d), {"a": False, "b": False, "c": True, "d": True, "e": True})
    return queue


def set_aside(node):
    return node.data_dir.rename(node.directory / "aside")


def put_back(node, copy):
    shutil.rmtree(node.data_dir)
    copy.rename(node.data_dir)


def copy_of(node):
    return shutil.copytree(node.data_dir, node.directory / "copy", ignore=shutil.ignore_patterns("*.sock", "reserve"))


def findings(node, kind):
    """None while the node restarts, as it does if its catalog is overruled."""
    try:
        report = node.http.request("GET", "doctor")
    except requests.ConnectionError:
        return None
    return [row["message"] for row in report.json()["findings"] if row["kind"] == kind] if report.ok else None


def waiting(node):
    return {row["name"][0]: row["waiting"] for row in node.http.get("nodes") if "waiting" in row}


def test_nodes_that_start_without_their_disks_wait_for_them(start_cluster):
    cluster = start_cluster(5)
    a, b, c, d, _ = cluster
    queue = leave_c_stale(cluster)
    disks = {node: set_aside(node) for node in (a, b)}
    for node in disks:
        node.launch()
    eventually(lambda: {name: queue in why for name, why in waiting(d).items()}, {"a": True, "b": True})
    assert queue in d.log() and queue in d.ctl("cluster_status")
    assert [queue in message for message in findings(d, "node_without_data")] == [True, True]
    assert queue in refusal(d, "replace_cluster_node", a.name)
    assert not is_listening(a.port) and not is_listening(b.port)
    for node, disk in disks.items():
        node.stop()
        put_back(node, disk)
    cluster.start()
    assert drained(c, queue) == FIRST + LATER
    assert waiting(d) == {}


def test_forgetting_the_nodes_that_hold_the_latest_messages_needs_force(start_cluster):
    cluster = start_cluster(5)
    a, b, c, d, _ = cluster
    queue = leave_c_stale(cluster)
    refused = d.http.request("DELETE", "cluster", "nodes", a.name)
    assert refused.status_code == 400
    assert [row["name"] for row in refused.json()["queues"]] == [queue]
    d.ctl("forget_cluster_node", a.name, "--force")
    assert queue in refusal(d, "forget_cluster_node", b.name)
    d.ctl("forget_cluster_node", b.name, "--force")
    assert f"at the cost of queue '{queue}'" in d.log()
    assert drained(d, queue) == FIRST


def test_forgetting_a_node_names_the_queues_that_live_only_there(start_cluster):
    a, b, c = start_cluster()
    client = c.connect()
    doomed = [client.queue("classic"), client.queue("quorum", {"x-quorum-initial-group-size": 1})]
    spared = [client.queue("quorum"), client.queue("classic", durable=False, exclusive=True)]
    c.kill()
    eventually(lambda: nodes(a)["c"], False)
    said = refusal(a, "forget_cluster_node", c.name)
    assert [name in said for name in doomed + spared] == [True, True, False, False] and "--force" in said
    assert "c" in nodes(a)
    a.ctl("forget_cluster_node", c.name, "--force")
    assert [row["name"] for row in b.http.get("queues")] == spared[:1]


def test_after_a_forced_removal_the_replica_that_holds_the_most_leads(start_cluster):
    """c has never heard that d got a replica."""
    cluster = start_cluster(5)
    a, b, c, d, e = cluster
    queue = queue_on(cluster, a, b, c)
    c.stop()
    a.ctl("add_member", queue, d.name)
    publish(a, queue, LATER)
    a.stop()
    b.stop()
    c.start()
    eventually(lambda: [nodes(e)[name] for name in "abc"], [False, False, True])
    for node in (a, b):
        assert e.http.request("DELETE", "cluster", "nodes", node.name, params={"force": "true"}).status_code == 204
    assert drained(c, queue) == FIRST + LATER
    eventually(lambda: voters(e, queue), "cd")


def test_a_node_that_has_gone_back_in_time_helps_elect_nobody(start_cluster):
    cluster = start_cluster()
    a, b, c = cluster
    queue = queue_on(cluster, a, b, c)
    c.stop()
    copy = copy_of(c)
    c.start()
    b.stop()
    publish(a, queue, LATER)
    a.stop()
    c.stop()
    put_back(c, copy)
    b.launch()
    c.launch()
    eventually(lambda: "has gone back in time" in c.log() or is_listening(b.port))
    a.start()
    assert drained(c.await_serving(), queue) == FIRST + LATER
    eventually(lambda: "repairing" in json.dumps(replicas(a, queue)), False)
    cluster[0].restart()
    assert c.log().count("has gone back in time") == 1 and "back in time" not in a.log() + b.log()


def go_back_unseen(cluster, queue, end):
    """Only a, which is down, holds LATER and has seen c since its copy was made."""
    a, b, c = cluster
    b.stop()
    c.stop()
    copy = copy_of(c)
    c.start()
    publish(a, queue, LATER[:1])
    publish(a, queue, LATER[1:])
    for node in (a, c):
        getattr(node, end)()
    put_back(c, copy)
    b.launch()
    c.start()
    b.await_serving()


def await_divergence(cluster, queue):
    for node in cluster:
        eventually(lambda: {queue in message for message in findings(node, "replica_diverged") or []}, {True})


@pytest.mark.parametrize("end, chosen, left", [("stop", "a", FIRST + LATER), ("kill", "b", FIRST + ["since"])])
def test_a_replica_keeps_what_a_leader_lacks_if_nobody_saw_the_node_go_back(start_cluster, end, chosen, left):
    cluster = start_cluster()
    a, b, c = cluster
    queue = queue_on(cluster, a, b, c)
    go_back_unseen(cluster, queue, end)
    publish(b, queue, ["since"])
    a.start()
    eventually(lambda: "This node keeps them" in a.log() + b.log())
    await_divergence(cluster, queue)
    keeper = next(name for name, (state, _) in replicas(b, queue).items() if state == "diverged")
    assert "--force" in refusal(b, "delete_member", queue, f"{keeper}@localhost")
    c.ctl("salvage_queue", queue, "--from", f"{chosen}@localhost")
    assert drained(c, queue) == left
    assert findings(b, "replica_diverged") == []


def test_a_replica_keeps_its_messages_when_the_leader_has_only_a_snapshot_to_send(start_cluster):
    cluster = start_cluster()
    a, b, c = cluster
    queue = queue_on(cluster, a, b, c)
    go_back_unseen(cluster, queue, "stop")
    for number in range(3):  # a term that a has never seen
        publish(b.restart(), queue, [str(number)])
    client = b.connect()
    for _ in range(2):  # the segments from before, and then those in which the new term began
        files = [path for node in (b, c) for path in node.data_dir.glob("logs/*.segment") if path.name[:16] != "0" * 16]
        while any(path.exists() for path in files):
            client.publish(queue, *["x" * 1_000_000] * 3)
            client.drain(queue)
    a.start()
    await_divergence(cluster, queue)
    c.ctl("salvage_cluster", "--from", a.name)
    assert drained(c, queue) == FIRST + LATER


def test_a_node_that_gets_its_true_directory_back_keeps_what_only_that_holds(start_cluster):
    cluster = start_cluster()
    a, b, c = cluster
    queue = queue_on(cluster, a, b, c)
    b.stop()
    c.stop()
    copy = copy_of(c)
    c.start()
    publish(a, queue, LATER)
    a.stop()
    c.stop()
    true = set_aside(c)
    copy.rename(c.data_dir)
    b.launch()
    publish(c.start(), queue, ["since"])
    c.stop()
    put_back(c, true)
    c.launch()
    a.launch()
    await_divergence(cluster, queue)
    assert "has gone back in time" in c.log()
    eventually(lambda: sorted(name for name, (state, _) in replicas(b, queue).items() if state == "diverged")
               in (["a", "c"], ["b"]))
    b.ctl("salvage_queue", queue, "--from", c.name)
    assert drained(b, queue) == FIRST + LATER


def test_a_node_keeps_definitions_that_the_others_lack_and_can_be_made_to_count(start_cluster):
    cluster = start_cluster()
    a, b, c = cluster
    b.stop()
    c.stop()
    copy = copy_of(c)
    c.start()
    queue = a.connect().queue("quorum")
    publish(a, queue, LATER)
    a.stop()
    c.stop()
    put_back(c, copy)
    b.launch()
    c.start()
    b.await_serving().connect().queue()
    a.launch()
    eventually(lambda: "This node keeps them" in a.log() + b.log())
    for node in cluster:
        node.stop()
    for node in (b, c):
        identity = (node.data_dir / "identity").read_bytes()
        shutil.rmtree(node.data_dir)
        node.data_dir.mkdir(0o700)
        (node.data_dir / "identity").write_bytes(identity)
    cluster.start()
    assert drained(b, queue) == LATER


def test_joining_a_cluster_does_not_erase_delayed_messages(new_cluster):
    a = new_cluster(1)[0].start()
    a.connect().exchange("x-delayed-message", {"x-delayed-type": "direct"})
    assert "delayed exchanges" in refusal(a, "join_cluster", f"b@localhost:{a.ports.take()}")


def test_joining_a_cluster_does_not_erase_a_queue_that_is_declared_meanwhile(new_cluster):
    cluster = new_cluster(1)
    a, b = cluster[0].start(), cluster.add()
    b.conf = {key: value for key, value in b.conf.items() if not key.startswith("cluster_formation")}
    b.conf["distribution.listener.port_range.min"] = b.peer_port
    b.start()
    a.freeze()
    with ThreadPoolExecutor() as pool:
        said = pool.submit(refusal, b, "join_cluster", f"{a.name}:{a.peer_port}")
        eventually(lambda: "/api/cluster/join" in b.log())
        queue = filled_queue(b)
        a.thaw()
        assert "has queues" in said.result()
    assert drained(b.restart(), queue) == ["one", "two"]


def test_the_doctor_names_a_node_of_the_cluster_that_empty_nodes_have_replaced(start_cluster):
    cluster = start_cluster()
    a, b, c = cluster
    queue = filled_queue(c)
    for node in cluster:
        node.stop()
    disks = {node: set_aside(node) for node in (a, b)}
    a.launch()
    b.start()
    c.launch()
    eventually(lambda: [c.name in message for message in findings(b, "other_cluster")], [True])
    for node, disk in disks.items():
        node.stop()
        put_back(node, disk)
    cluster.start()
    assert drained(a, queue) == ["one", "two"]
