"""Real processes killed and frozen under load. `make bench` times the pauses."""
from contextlib import closing

import pytest

from steady_traffic import SteadyTraffic
from support import eventually


def declare(node, kind, arguments=None):
    with closing(node.connect()) as client:
        return client.queue(kind, arguments)


def leader(cluster, asked, queue):
    replicas = asked.http.get("queues", "quorum", "/", queue, "status")
    return next((cluster.named(row["Node Name"]) for row in replicas if row["Raft State"] == "leader"), None)


def await_all_caught_up(node, queue):
    def positions():
        rows = node.http.get("queues", "quorum", "/", queue, "status")
        return len({(row["Last Log Index"], row["Commit Index"], row["Term"]) for row in rows})

    eventually(positions, 1)


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_clients_of_a_surviving_node_see_only_a_pause_when_the_leader_is_killed(start_cluster, kind):
    cluster = start_cluster()
    queue = declare(cluster[0], kind)
    traffic = SteadyTraffic(cluster[1], queue)
    assert leader(cluster, cluster[1], queue) is cluster[0]
    traffic.outlive(cluster[0].kill)
    cluster[0].start()
    traffic.await_progress()
    traffic.finish()
    await_all_caught_up(cluster[0], queue)


def test_clients_of_a_surviving_node_see_only_a_pause_when_the_leader_is_frozen(start_cluster):
    cluster = start_cluster()
    queue = declare(cluster[0], "quorum")
    traffic = SteadyTraffic(cluster[1], queue)
    traffic.outlive(cluster[0].freeze)
    cluster[0].thaw()
    traffic.await_progress()
    traffic.finish()
    await_all_caught_up(cluster[0], queue)


def test_five_replicas_outlive_two_leaders(start_cluster):
    cluster = start_cluster(5)
    queue = declare(cluster[0], "quorum", {"x-quorum-initial-group-size": 5})
    cluster[0].connect().publish(queue, "before")
    for _ in range(2):
        alive = [node for node in cluster if node.running]
        eventually(lambda: leader(cluster, alive[0], queue) is not None)
        leader(cluster, alive[0], queue).kill()
    client = next(node for node in cluster if node.running).connect()
    client.publish(queue, "after")
    assert client.drain(queue) == ["before", "after"]
    client.close()


def test_a_clean_stop_hands_over_first(start_cluster):
    cluster = start_cluster()
    queue = declare(cluster[0], "quorum")
    traffic = SteadyTraffic(cluster[2], queue)
    traffic.outlive(cluster[0].stop)
    traffic.finish()
