"""The quick cases of damaged files. tests/torture/test_damage.py has every kind of file and harm."""
import pytest

from harm import catalog_files, flip, place_of
from support import eventually
from traffic import KINDS, Flow

MESSAGES, SIZE, HIT = 30, 200, 12


def filled(node, kind):
    """Each message is an entry of its own."""
    return Flow([node], kind, sizes=[SIZE], window=1, limit=MESSAGES).fill()


def replicas(node, queue, column):
    return [row[column] for row in node.http.get("queues", "quorum", "/", queue, "status")]


def test_a_scrub_names_a_flipped_bit_that_nobody_reads(start_broker):
    node = start_broker({"storage.scrub_interval": 50})
    filled(node, "classic")
    path, offset = place_of(node, HIT, SIZE)
    flip(path, offset)
    eventually(lambda: f"damaged file: {path}" in node.log())


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_message_that_every_replica_has_lost_stops_its_queue_until_it_is_salvaged(start_cluster, kind):
    cluster = start_cluster()
    a, b, c = cluster
    flow = filled(a, kind)
    assert "needs no salvaging" in b.try_ctl("salvage_queue", flow.queue).stderr
    eventually(lambda: len(set(replicas(a, flow.queue, "Last Written"))), 1)
    for node in cluster:
        node.stop()
    for node in cluster:
        flip(*place_of(node, HIT, SIZE))

    for node in [a.launch(), b.launch()]:
        node.await_serving()
    assert "does not respond" in b.try_ctl("salvage_queue", flow.queue).stderr
    c.start()
    eventually(lambda: all("salvage_queue" in node.log() for node in cluster))
    assert replicas(a, flow.queue, "Raft State") == ["repairing"] * 3
    damaged = [finding for finding in a.http.get("doctor")["findings"] if finding["kind"] == "replica_damaged"]
    assert sorted(finding["node"] for finding in damaged) == [node.name for node in cluster]
    b.ctl("salvage_queue", flow.queue)
    eventually(lambda: sorted(replicas(a, flow.queue, "Raft State")), ["follower", "follower", "leader"])
    eventually(lambda: replicas(a, flow.queue, "Membership"), ["voter"] * 3)
    next(node for node in cluster if "salvaging log" in node.log()).restart(kill=True)
    assert flow.finish() == [HIT]


def test_the_files_of_a_queue_whose_declaration_was_lost_are_kept_and_given_to_no_other(start_broker):
    node = start_broker()
    node.stop()
    earlier = catalog_files(node)
    node.start()
    forgotten = filled(node, "classic").queue
    node.kill()
    # As after a power loss that also ruins the journal.
    for path in {*catalog_files(node), *node.data_dir.glob("journal-*")} - set(earlier):
        path.unlink()

    amqp = node.start().connect()
    assert "its files are kept" in node.log()
    assert not amqp.has_queue(forgotten)
    assert amqp.drain(amqp.queue("classic")) == []
    node.restart()
    assert place_of(node, HIT, SIZE)


def test_a_cluster_in_which_every_node_has_lost_commits_serves_again_once_it_is_salvaged(start_cluster):
    cluster = start_cluster()
    flows = [filled(cluster[0], kind) for kind in KINDS]
    exchange = cluster[0].connect().exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    assert cluster[1].ctl("-s", "salvage_cluster") == ""
    for node in cluster:
        node.kill()
        (node.data_dir / "journal-0").unlink()
    for node in cluster:
        node.launch()
    eventually(lambda: all(node.try_ctl("ping").returncode == 0 for node in cluster))

    salvaged = {row.split()[1] for row in cluster[1].ctl("-s", "salvage_cluster").splitlines()}
    assert salvaged == {flows[1].queue, flows[2].queue, exchange}
    for node in cluster:
        node.await_serving()
    assert [flow.finish() for flow in flows] == [[]] * len(flows)
    eventually(lambda: not any("repairing" in replicas(cluster[0], flow.queue, "Raft State") for flow in flows[1:]))
