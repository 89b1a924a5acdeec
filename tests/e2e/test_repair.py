"""The quick cases of damaged files. tests/torture/test_damage.py has every kind of file and harm."""
import pytest

from damaged_queues import HIT, LARGE, SIZE, await_snapshots, await_sound, filled, replicas
from harm import catalog_files, declarations_of, fail_one_scrub, flip, place_of, snapshots
from support import eventually


def test_a_scrub_names_a_flipped_bit_that_nobody_reads(start_broker):
    node = start_broker({"storage.scrub_interval": 50})
    filled(node, "classic")
    path, offset = place_of(node, HIT, SIZE)
    flip(path, offset)
    eventually(lambda: f"damaged file: {path}" in node.log())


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


def test_a_lone_queue_that_finds_its_snapshot_damaged_saves_another(start_broker):
    node = start_broker({"storage.scrub_interval": 50})
    flow = filled(node, "quorum", LARGE)
    await_snapshots([node])
    damaged = snapshots(node)[-1]
    flip(damaged, 60)
    eventually(damaged.exists, False)
    assert f"damaged file: {damaged}" in node.log()
    node.restart(kill=True)
    assert node.log().count("damaged file") == 1
    assert flow.finish() == []


@pytest.mark.parametrize("kind", ["quorum", "stream"])
@pytest.mark.parametrize("size", [SIZE, LARGE], ids=["after the snapshot", "before the snapshot"])
def test_a_lone_queue_that_has_lost_a_message_can_take_on_replicas(new_cluster, kind, size):
    cluster = new_cluster(1).start()
    a = cluster[0]
    flow = filled(a, kind, size)
    await_snapshots([a] if size == LARGE else [])
    a.stop()
    flip(*place_of(a, HIT, size))
    a.start()
    for _ in range(2):
        a.ctl("add_member", flow.queue, cluster.add().start().name)
    await_sound(a, flow.queue)
    a.kill()
    flow.receiver.nodes = [cluster[1]]
    assert flow.finish() == [HIT]


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_queue_that_has_shrunk_to_one_damaged_replica_can_grow_again(start_cluster, kind):
    a, b, c = start_cluster()
    flow = filled(a, kind, LARGE)
    eventually(lambda: replicas(a, flow.queue, "Snapshot Index") == replicas(a, flow.queue, "Last Written"))
    for node in [b, c]:
        a.ctl("delete_member", flow.queue, node.name)
    a.stop()
    flip(*place_of(a, HIT, LARGE))
    a.start()
    for node in [b, c]:
        a.ctl("add_member", flow.queue, node.name)
    await_sound(a, flow.queue)
    assert flow.finish() == [HIT]


def test_a_lone_queue_whose_damaged_segment_once_failed_a_read_can_take_on_replicas(new_cluster):
    cluster = new_cluster(1, {"storage.scrub_interval": 50}).start()
    a = cluster[0]
    flow = filled(a, "quorum", LARGE)
    await_snapshots([a])
    a.stop()
    path, offset = place_of(a, HIT, LARGE)
    flip(path, offset)
    fail_one_scrub(a.start(), path)
    for _ in range(2):
        a.ctl("add_member", flow.queue, cluster.add().start().name)
    await_sound(a, flow.queue)
    assert flow.finish() == [HIT]


def test_a_node_can_join_one_whose_catalog_has_rotted_while_it_ran(new_cluster):
    cluster = new_cluster(1).start()
    queue = filled(cluster[0], "quorum").queue
    for place in declarations_of(cluster, queue):
        flip(*place)
    assert cluster.add().start().connect().has_queue(queue)
