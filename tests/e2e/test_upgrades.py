"""Rolling upgrades. A node with cluster.max_level = 1 stands for the previous release."""
import json

import requests

from steady_traffic import SteadyTraffic
from support import bodies, eventually

OLD = {"cluster.max_level": 1}
REFUSAL = "the cluster is at level 2, and this node speaks only up to level 1"


def level(node):
    return node.http.get("cluster", "level")


def await_first_level(nodes, number):
    eventually(lambda: all(f"the cluster is at level {number}" in node.log() for node in nodes))


def restart_as(node, max_level):
    node.stop()
    node.conf["cluster.max_level"] = max_level
    node.start()
    node.ctl("await_online_nodes", 3 if "cluster.secret_file" in node.conf else 1)


def refusal_to_raise(node):
    done = node.try_ctl("raise_cluster_level")
    assert done.returncode != 0
    return done.stderr


def unfinished(node):
    return [row for row in node.http.get("doctor")["findings"] if row["kind"] == "upgrade_unfinished"]


def logs(node):
    return {path.name: path.read_bytes() for path in (node.data_dir / "logs").iterdir()}


def test_three_nodes_are_upgraded_one_by_one_under_load(start_cluster):
    a, b, c = cluster = start_cluster(conf=OLD)
    await_first_level(cluster, 1)
    client = a.connect()
    kept = {kind: client.queue(kind) for kind in ("classic", "quorum")}
    for queue in kept.values():
        client.publish(queue, "old", delivery_mode=2)
    busy = client.queue("quorum")

    def restart_under_load(node, max_level, through):
        traffic = SteadyTraffic(through, busy)
        restart_as(node, max_level)
        traffic.await_progress()
        traffic.finish()
        eventually(lambda: through.http.get("queues", "/", busy)["messages"], 0)

    restart_under_load(a, None, through=b)
    restart_under_load(b, None, through=c)
    assert "stays at level 1, because node c@localhost speaks only up to level 1" in refusal_to_raise(a)
    restart_under_load(c, None, through=a)
    eventually(lambda: level(a)["available_level"], 2)
    assert level(a)["level"] == 1 and unfinished(a)

    # What is declared while all of them speak level 2 is still of level 1, so one can go back.
    client = a.connect()
    kept["mixed"] = client.queue("quorum")
    client.publish(kept["mixed"], "old", delivery_mode=2)
    restart_under_load(b, 1, through=a)
    assert b.connect().ready(kept["mixed"]) == 1
    assert [row["max_level"] for row in level(b)["nodes"]] == [2, 1, 2]
    b.stop()
    eventually(lambda: level(a)["held_by"], "node b@localhost is down: start it, or forget it")
    b.conf["cluster.max_level"] = None
    b.start()
    eventually(lambda: level(c)["available_level"], 2)

    traffic = SteadyTraffic(a, busy)
    assert "Cluster level: 2" in c.ctl("raise_cluster_level")
    traffic.await_progress()
    traffic.finish()
    assert [level(node)["level"] for node in cluster] == [2, 2, 2] and not unfinished(a)
    client = a.connect()
    for kind in ("classic", "quorum"):
        kept[f"new {kind}"] = client.queue(kind)
        client.publish(kept[f"new {kind}"], "old", delivery_mode=2)

    a.stop()
    before = logs(a)
    a.conf |= OLD
    assert REFUSAL in a.fail_to_start()
    assert logs(a) == before
    a.conf["cluster.max_level"] = None
    client = a.start().connect()
    for queue in kept.values():
        assert bodies(client.consume(queue).take(1)) == ["old"]


def test_a_new_node_of_the_previous_release_is_not_let_in(start_cluster):
    cluster = start_cluster()
    await_first_level(cluster, 2)
    late = cluster.add()
    late.conf |= OLD
    late.launch()
    eventually(lambda: f"cannot work with node a@localhost: {REFUSAL}" in late.log())
    eventually(lambda: "cannot work with node d@localhost: the cluster is at level 2, and that node speaks "
                       "levels 1 to 1" in cluster[0].log())
    assert len(level(cluster[0])["nodes"]) == 3
    late.stop()
    late.conf["cluster.max_level"] = None
    assert level(late.start())["level"] == 2


def test_a_lone_node_shows_its_level_and_keeps_it_until_it_is_raised(start_broker):
    node = start_broker(OLD)
    await_first_level([node], 1)
    assert not unfinished(node) and "remove its cluster.max_level" in refusal_to_raise(node)
    restart_as(node, None)
    metrics = requests.get(node.metrics_url).text.splitlines()
    assert {"coney_cluster_level 1", "coney_cluster_available_level 2"} <= set(metrics)
    assert "raise_cluster_level" in json.dumps(unfinished(node))
    assert "Cluster level: 1" in node.ctl("cluster_status")
    assert json.loads(node.ctl("cluster_level", "--formatter", "json")) == {
        "level": 1, "available_level": 2, "held_by": None,
        "nodes": [{"name": node.name, "running": True, "max_level": 2}]}
    for _ in range(2):
        assert node.http.post("cluster", "level", "raise")["level"] == 2

    # Without the file that remembers the level, the catalog's own log refuses the node.
    node.stop()
    (node.data_dir / "identity").unlink()
    node.conf |= OLD
    assert REFUSAL in node.fail_to_start()
    node.conf["cluster.max_level"] = 7
    assert level(node.start())["level"] == 2
