"""A flipped bit, a truncated file or a missing file, in each kind of file."""
import re
import time

import pytest

from harm import catalog_files, cut, flip, place_of, remove
from support import eventually
from traffic import KINDS, Flow

MESSAGES, SIZE, WINDOW = 1500, 20_000, 10
PER_SEGMENT = (8 << 20) // SIZE + 2 * WINDOW

each_harm = pytest.mark.parametrize("harm", [flip, cut, remove])
each_kind = pytest.mark.parametrize("kind", KINDS)


def filled(nodes, kind):
    return Flow(nodes, kind, sizes=[SIZE], window=WINDOW, limit=MESSAGES).fill()


def snapshot_of(node, number):
    """The snapshot of the queue that holds a message."""
    log = place_of(node, number, SIZE)[0].name.split("-")[0]
    return next((node.data_dir / "logs").glob(f"{log}-*.snapshot"))


@each_harm
@each_kind
def test_a_lone_node_names_a_damaged_segment_and_delivers_the_rest(start_broker, kind, harm):
    node = start_broker()
    flow, bystander = filled([node], kind), Flow([node], kind, sizes=[50], limit=100).fill()
    node.stop()
    path, offset = place_of(node, MESSAGES // 2, SIZE)
    harm(path, offset)
    node.start()
    lost = flow.finish()
    assert MESSAGES // 2 in lost and len(lost) <= (WINDOW if harm is flip else PER_SEGMENT)
    assert f"damaged file: {path}" in node.log()
    assert bystander.finish() == []
    if kind != "stream":
        eventually(lambda: node.connect().ready(flow.queue), 0)
    node.connect().publish(flow.queue, "it still takes messages", delivery_mode=2)


@each_harm
@each_kind
def test_a_lone_node_rebuilds_a_queue_whose_snapshot_is_damaged(start_broker, kind, harm):
    node = start_broker()
    flow = filled([node], kind)
    node.stop()
    path = snapshot_of(node, 1)
    harm(path, path.stat().st_size // 2)
    node.start()
    assert flow.finish() == []
    assert f"damaged file: {path}" in node.log()


@each_harm
@pytest.mark.parametrize("name", ["manifest-0", "manifest-1", "journal-0", "journal-1", "identity"])
def test_a_lone_node_loses_nothing_with_any_other_file(start_broker, name, harm):
    node = start_broker()
    flows = [Flow([node], kind, limit=200).fill() for kind in KINDS]
    node.kill()
    path = node.data_dir / name
    harm(path, 4096 + 10 if name.startswith("journal") else 30)
    node.start()
    assert [flow.finish() for flow in flows] == [[]] * len(flows)
    is_harmless = harm is flip and name in ("journal-1", "identity")  # which hold no commit yet, and two copies
    assert is_harmless or re.search(rf"\[(warning|error)\].*{name}", node.log())


def assert_takes_part_again(hurt, other, queue):
    eventually(lambda: hurt.log().count("is repaired") == hurt.log().count("repairing it") > 0)
    other.stop()
    hurt.connect().publish(queue, "a majority needs the repaired replica", delivery_mode=2)


@each_harm
@pytest.mark.parametrize("target", ["segment", "snapshot"])
@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_replica_repairs_itself_from_its_peers(start_cluster, kind, target, harm):
    cluster = start_cluster()
    hurt = cluster[0]
    flow = filled([hurt], kind)
    hurt.stop()
    path, offset = place_of(hurt, MESSAGES // 2, SIZE) if target == "segment" else (snapshot_of(hurt, 1), 50)
    harm(path, offset)
    hurt.start()
    eventually(lambda: f"damaged file: {path}" in hurt.log())  # with no consumer to make it read
    assert flow.finish() == []
    assert_takes_part_again(hurt, cluster[1], flow.queue)


@each_harm
@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_damaged_replica_and_a_whole_one_go_on_while_the_third_is_dead(start_cluster, kind, harm):
    hurt, whole, dead = start_cluster()
    flow = filled([hurt], kind)
    eventually(lambda: holds_it_all(whole, flow.queue))
    dead.kill()
    hurt.stop()
    whole.stop()
    harm(*place_of(hurt, MESSAGES // 2, SIZE))
    for node in [hurt.launch(), whole.launch()]:
        node.await_serving()
    assert flow.finish() == []


def holds_it_all(node, queue):
    """Whether every replica has synced the same entries."""
    return len({row["Last Written"] for row in node.http.get("queues", "quorum", "/", queue, "status")}) == 1


@each_harm
@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_replicas_that_are_all_damaged_in_different_places_lose_nothing(start_cluster, kind, harm):
    cluster = start_cluster()
    flow = filled([cluster[0]], kind)
    eventually(lambda: holds_it_all(cluster[0], flow.queue))
    for node in cluster:
        node.stop()
    for position, node in enumerate(cluster):
        harm(*place_of(node, 1 + position * PER_SEGMENT, SIZE))
    cluster.start()
    assert flow.finish() == []
    eventually(lambda: all("is repaired" in node.log() for node in cluster))


@each_harm
@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_damaged_replica_and_a_stale_one_wait_for_the_one_that_is_whole(start_cluster, kind, harm):
    hurt, whole, stale = start_cluster()
    flow = Flow([hurt], kind, sizes=[SIZE], window=WINDOW, limit=MESSAGES)
    stale.stop()
    flow.fill()
    whole.stop()
    hurt.stop()
    harm(*place_of(hurt, MESSAGES // 2, SIZE))

    for node in [hurt.launch(), stale.launch()]:
        node.await_serving()
    flow.receiver.start()
    eventually(lambda: "repairing it" in hurt.log())
    time.sleep(3)  # several elections' time
    assert max(flow.receiver.seen, default=0) < MESSAGES // 2
    assert "leader" not in [row["Raft State"] for row in hurt.http.get("queues", "quorum", "/", flow.queue, "status")]
    whole.start()
    assert flow.finish() == []


@each_harm
def test_a_replica_that_lost_commits_catches_up(start_cluster, harm):
    cluster = start_cluster()
    hurt = cluster[0]
    flow = Flow([hurt], "quorum", limit=200).fill()
    hurt.kill()
    harm(hurt.data_dir / "journal-0", 4096 + 10)
    hurt.start()
    assert "damaged file" in hurt.log()
    assert flow.finish() == []
    assert_takes_part_again(hurt, cluster[1], flow.queue)


@each_harm
def test_a_lone_node_loses_nothing_with_any_file_of_its_catalog(start_broker, harm):
    node = start_broker()
    flows = [Flow([node], kind, limit=200).fill() for kind in KINDS]
    node.http.put("global-parameters", "enough for a snapshot", value="x" * 300_000)
    node.restart()
    flows.append(Flow([node], "classic", limit=200).fill())
    node.stop()
    assert {path.suffix for path in catalog_files(node)} == {".segment", ".snapshot", ".twin"}
    for path in catalog_files(node):
        harm(path, path.stat().st_size // 2)
        node.start().stop()
        assert f"{path} was damaged or missing" in node.log()
    node.start()
    assert [flow.finish() for flow in flows] == [[]] * len(flows)


@each_harm
def test_a_lone_node_deletes_no_message_because_a_file_and_its_twin_are_damaged(start_broker, harm):
    node = start_broker()
    flow = Flow([node], "classic", limit=200).fill()
    node.stop()
    path, twin = catalog_files(node)
    intact = path.read_bytes()
    for each in path, twin:
        harm(each, intact.index(flow.queue.encode()))
    assert f"damaged file: {path}" in node.fail_to_start()
    path.write_bytes(intact)  # as from a backup
    node.start()
    assert flow.finish() == []


@each_harm
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_lone_node_loses_nothing_with_both_manifests(start_broker, end, harm):
    node = start_broker()
    flows = [filled([node], kind) for kind in KINDS]
    getattr(node, end)()
    for path in node.data_dir.glob("manifest-*"):
        harm(path, 30)
    node.start()
    assert f"damaged file: {node.data_dir}/manifest-0" in node.log()
    assert [flow.finish() for flow in flows] == [[]] * len(flows)
