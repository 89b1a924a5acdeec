"""What the HTTP API tells an operator across a real partition, and of machines that started at different times."""
import os
import time

import pytest

from history import await_sample, sample_near, samples
from support import eventually
from test_partitions import network, own_namespace  # noqa: F401

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="making namespaces needs root")


def troubles(node):
    kinds = ["majority_lost", "node_down", "queue_unavailable"]
    return [(row["kind"], row.get("queue")) for row in node.http.get("doctor")["findings"] if row["kind"] in kinds]


def test_each_side_of_a_partition_says_what_it_cannot_see(network):  # noqa: F811
    a, b, c = network.cluster
    client = a.connect()
    client.publish(client.queue(name="lone"), "x")
    client.queue("quorum", name="replicated")
    [connection] = [row["name"] for row in b.http.get("connections")]

    network.cut(a, b, c)
    assert b.http.request("DELETE", "connections", connection).status_code == 503
    eventually(lambda: troubles(b), [("node_down", None), ("queue_unavailable", "lone")])
    eventually(lambda: troubles(a), [("majority_lost", None), ("node_down", None), ("node_down", None),
                                     ("queue_unavailable", "replicated")])
    assert [sorted(node.http.get("overview")["silent_nodes"]) for node in (a, b)] == [[b.name, c.name], [a.name]]

    network.heal()
    network.await_whole()
    eventually(lambda: troubles(a) + troubles(b), [])
    assert b.http.get("connections", connection)["state"] == "running"


@pytest.mark.parametrize("offset_s", [2, 3])
def test_a_sample_stays_with_its_timestamp_when_the_periods_of_two_nodes_differ(new_cluster, offset_s):
    cluster = new_cluster()
    a, b, _ = cluster
    b.wrapper = ["unshare", "--time", f"--monotonic={offset_s}", f"--boottime={offset_s}"]
    cluster.start()
    client = b.connect()
    queue = client.queue()
    client.publish(queue, "x")
    moment, seen = await_sample(a, 1, "overview"), set()
    for _ in range(60):
        client.publish(queue, "x")
        time.sleep(0.25)
        now = samples(a, "overview")
        if max(now) > moment + 7500:  # the newest sample may be of a period that has yet to begin on b
            seen.add(sample_near(now, moment + 5000))
    assert len(seen) == 1
