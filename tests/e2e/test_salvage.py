"""When every replica is damaged: salvaging gives up what none of them has, and nothing else."""
import pytest

from damaged_queues import (ALL, HIT, LARGE, SIZE, await_replicated, await_snapshots, await_sound, filled,
                            leaders, replicas)
from harm import cut, declarations_of, fail_one_scrub, flip, place_of, snapshots, zero
from stalls import slow_down_disk
from support import eventually
from traffic import KINDS, Publisher


def stop(cluster):
    for node in cluster:
        node.stop()


def lose_commits(cluster):
    for node in cluster:
        node.freeze()
    for node in cluster:
        node.kill()
        (node.data_dir / "journal-0").unlink()


def launch(cluster):
    """Such nodes answer commands, but do not serve."""
    for node in cluster:
        node.launch()
    eventually(lambda: all(node.try_ctl("ping").returncode == 0 for node in cluster))


def salvager(cluster):
    return next(node for node in cluster if "salvaging log" in node.log())


def salvage_cluster(cluster, queue):
    cluster[1].ctl("salvage_cluster")
    for node in cluster:
        node.await_serving()
    await_sound(cluster[0], queue)


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_message_that_every_replica_has_lost_stops_its_queue_until_it_is_salvaged(start_cluster, kind):
    cluster = start_cluster()
    a, b, c = cluster
    flow = filled(a, kind)
    assert "needs no salvaging" in b.try_ctl("salvage_queue", flow.queue).stderr
    await_replicated(a, flow.queue)
    stop(cluster)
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
    await_sound(a, flow.queue)
    salvager(cluster).restart(kill=True)
    assert flow.finish() == [HIT]


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_queue_that_is_said_to_be_salvaged_outlives_its_salvager(start_cluster, kind):
    cluster = start_cluster()
    flow = filled(cluster[0], kind)
    await_replicated(cluster[0], flow.queue)
    stop(cluster)
    for node in cluster:
        flip(*place_of(node, HIT, SIZE))
        slow_down_disk(node, sync_ms=50)
    cluster.start()
    cluster[1].ctl("salvage_queue", flow.queue)
    salvager(cluster).kill()
    flow.receiver.nodes = [node for node in cluster if node.running]
    assert flow.finish() == [HIT]


def test_a_cluster_in_which_every_node_has_lost_commits_serves_again_once_it_is_salvaged(start_cluster):
    cluster = start_cluster()
    flows = [filled(cluster[0], kind) for kind in KINDS]
    exchange = cluster[0].connect().exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    assert cluster[1].ctl("-s", "salvage_cluster") == ""
    lose_commits(cluster)
    launch(cluster)

    salvaged = {row.split()[1] for row in cluster[1].ctl("-s", "salvage_cluster").splitlines()}
    assert salvaged == {flows[1].queue, flows[2].queue, exchange}
    for node in cluster:
        node.await_serving()
    assert [flow.finish() for flow in flows] == [[]] * len(flows)
    eventually(lambda: not any("repairing" in replicas(cluster[0], flow.queue, "Raft State") for flow in flows[1:]))


@pytest.mark.parametrize("kind", ["quorum", "stream"])
@pytest.mark.parametrize("victim", range(3))
def test_a_backlog_that_one_replica_lacks_is_taken_from_the_others(start_cluster, kind, victim):
    cluster = start_cluster()
    flow = filled(cluster[0], kind, LARGE)
    await_snapshots(cluster)
    await_replicated(cluster[0], flow.queue)
    lose_commits(cluster)
    cut(*place_of(cluster[victim], HIT, LARGE))
    launch(cluster)
    salvage_cluster(cluster, flow.queue)
    assert flow.finish() == []


@pytest.mark.parametrize("victim", range(3))
def test_what_a_torn_page_took_from_one_replica_is_taken_from_the_others(start_cluster, victim):
    cluster = start_cluster()
    flow = filled(cluster[0], "quorum")
    await_replicated(cluster[0], flow.queue)
    lose_commits(cluster)
    path, end = place_of(cluster[victim], HIT, SIZE)
    zero(path, 16, end)
    launch(cluster)
    salvage_cluster(cluster, flow.queue)
    assert flow.finish() == []


@pytest.mark.parametrize("victims", [[0], [1], [2], [0, 1, 2]], ids=str)
def test_a_damaged_snapshot_costs_no_further_message(start_cluster, victims):
    cluster = start_cluster()
    flow = filled(cluster[0], "quorum", LARGE)
    amqp = cluster[0].connect()
    for _ in range(5):
        amqp.get(flow.queue).ack()
    assert amqp.has_queue(flow.queue)
    await_snapshots(cluster)
    await_replicated(cluster[0], flow.queue)
    stop(cluster)
    for node in cluster:
        flip(*place_of(node, HIT, LARGE))
    for victim in victims:
        flip(snapshots(cluster[victim])[0], 60)
    cluster.start()
    cluster[1].ctl("salvage_queue", flow.queue)
    await_sound(cluster[0], flow.queue)
    assert flow.finish() == [*ALL[:5], HIT]


def test_a_replica_that_cannot_read_its_file_does_not_hold_up_the_salvage(start_cluster):
    cluster = start_cluster()
    a, b, c = cluster
    flow = filled(a, "quorum")
    await_replicated(a, flow.queue)
    stop(cluster)
    for node in [a, b]:
        flip(*place_of(node, HIT, SIZE))
    c.wrapper = ["strace", "-f", "-qq", "-o", "/dev/null", "-P", str(place_of(c, HIT, SIZE)[0]),
                 "-e", "inject=pread64:error=EIO"]
    cluster.start()
    b.ctl("salvage_queue", flow.queue)
    assert "cannot read" in c.log()
    c.kill()
    assert flow.finish() == [HIT]


@pytest.mark.parametrize("size", [SIZE, LARGE], ids=["after the snapshot", "before the snapshot"])
def test_a_message_is_taken_from_a_replica_that_ends_in_an_earlier_term(start_cluster, size):
    cluster = start_cluster()
    a, b, c = cluster
    flow = filled(a, "quorum", size)
    await_snapshots(cluster if size == LARGE else [])
    await_replicated(a, flow.queue)
    assert leaders(a, flow.queue) == [a.name]
    lose_commits([a])
    assert b.connect().ready(flow.queue) == len(ALL)  # so a new leader has committed an entry
    lose_commits([b, c])
    for node in [b, c]:
        flip(*place_of(node, HIT, size))
    launch(cluster)
    salvage_cluster(cluster, flow.queue)
    assert flow.finish() == []


@pytest.mark.parametrize("holder", [0, 2])
def test_a_file_that_failed_once_is_read_again_for_the_salvage(start_cluster, holder):
    cluster = start_cluster(3, {"storage.scrub_interval": 50})
    flow = filled(cluster[0], "quorum")
    await_replicated(cluster[0], flow.queue)
    lose_commits(cluster)
    for node in set(cluster) - {cluster[holder]}:
        flip(*place_of(node, HIT, SIZE))
    launch(cluster)
    fail_one_scrub(cluster[holder], place_of(cluster[holder], HIT, SIZE)[0])
    salvage_cluster(cluster, flow.queue)
    assert flow.finish() == []


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_loss_after_the_snapshot_is_salvaged_on_a_slow_disk(start_cluster, kind):
    cluster = start_cluster()
    flow = filled(cluster[0], kind, LARGE)
    await_snapshots(cluster)
    flow.publisher = Publisher([cluster[0]], flow.queue, sizes=[SIZE], window=1, limit=ALL[-1] + 10)
    flow.publisher.sent, hit = ALL[-1], ALL[-1] + 5
    flow.publisher.start()
    eventually(lambda: len(flow.publisher.confirmed), 10)
    flow.publisher.stop()
    await_replicated(cluster[0], flow.queue)
    stop(cluster)
    for node in cluster:
        flip(*place_of(node, hit, SIZE))
        slow_down_disk(node, sync_ms=20)
    cluster.start()
    cluster[1].ctl("salvage_queue", flow.queue)
    await_sound(cluster[0], flow.queue)
    assert flow.finish() == [hit]


def test_a_catalog_entry_is_taken_from_a_node_that_ends_in_an_earlier_term(start_cluster):
    cluster = start_cluster()
    a, b, c = cluster
    flow = filled(a, "quorum")
    c.connect().queue("classic")  # a later entry of the same term, which shows whose the lost one was
    await_replicated(a, flow.queue)
    lose_commits([c])
    stop([a, b])
    for node in [a.launch(), b.launch()]:
        node.await_serving()
    lose_commits([a, b])
    for place in declarations_of([a, b], flow.queue):
        flip(*place)
    launch(cluster)
    salvage_cluster(cluster, flow.queue)
    assert flow.finish() == []


def test_a_catalog_that_lacks_an_entry_everywhere_is_refused_and_left_as_it_is(start_cluster):
    cluster = start_cluster()
    flow = filled(cluster[0], "quorum")
    await_replicated(cluster[0], flow.queue)
    stop(cluster)
    places = declarations_of(cluster, flow.queue)
    for place in places:
        flip(*place)
    launch(cluster)
    assert "restore every node from a backup" in cluster[1].try_ctl("salvage_cluster").stderr
    stop(cluster)
    for place in places:
        flip(*place)
    cluster.start()
    assert flow.finish() == []
