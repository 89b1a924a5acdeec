"""A flipped bit, a truncated file or a missing file, in each kind of file."""
import re
import time

import pytest

from support import eventually
from traffic import KINDS, Flow, numbered

MESSAGES, SIZE, WINDOW = 1500, 20_000, 10
PER_SEGMENT = (8 << 20) // SIZE + 2 * WINDOW


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 4]))


def cut(path, offset):
    with path.open("r+b") as file:
        file.truncate(offset)


def remove(path, _offset):
    path.unlink()


each_harm = pytest.mark.parametrize("harm", [flip, cut, remove])
each_kind = pytest.mark.parametrize("kind", KINDS)


def filled(nodes, kind):
    return Flow(nodes, kind, sizes=[SIZE], window=WINDOW, limit=MESSAGES).fill()


def place_of(node, number):
    """The segment that holds a message, and the offset."""
    start = numbered(number, SIZE)[:100]
    return next((path, offset) for path in (node.data_dir / "logs").glob("*.segment")
                if (offset := path.read_bytes().find(start)) >= 0)


def snapshot_of(node, number):
    """The snapshot of the queue that holds a message."""
    log = place_of(node, number)[0].name.split("-")[0]
    return next((node.data_dir / "logs").glob(f"{log}-*.snapshot"))


@each_harm
@each_kind
def test_a_lone_node_names_a_damaged_segment_and_delivers_the_rest(start_broker, kind, harm):
    node = start_broker()
    flow, bystander = filled([node], kind), Flow([node], kind, sizes=[50], limit=100).fill()
    node.stop()
    path, offset = place_of(node, MESSAGES // 2)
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
    path, offset = place_of(hurt, MESSAGES // 2) if target == "segment" else (snapshot_of(hurt, 1), 50)
    harm(path, offset)
    hurt.start()
    if (kind, target, harm) == ("quorum", "segment", flip):  # which shows only to a replica that reads it
        eventually(lambda: leads_or_found_damage(cluster, hurt, flow.queue))
    assert flow.finish() == []
    assert f"damaged file: {path}" in hurt.log()
    assert_takes_part_again(hurt, cluster[1], flow.queue)


def leads_or_found_damage(cluster, hurt, queue):
    """Restarts the leader, so that sooner or later `hurt` is elected."""
    leader = hurt.http.get("queues", "/", queue).get("leader")
    if leader == hurt.name or "damaged file" in hurt.log():
        return True
    if leader:
        cluster.named(leader).restart(kill=True)
    return False


@each_harm
@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_damaged_replica_and_a_stale_one_wait_for_the_one_that_is_whole(start_cluster, kind, harm):
    hurt, whole, stale = start_cluster()
    flow = Flow([hurt], kind, sizes=[SIZE], window=WINDOW, limit=MESSAGES)
    stale.stop()
    flow.fill()
    whole.stop()
    hurt.stop()
    harm(*place_of(hurt, MESSAGES // 2))

    for node in [hurt.launch(), stale.launch()]:
        node.await_serving()
    flow.receiver.start()
    eventually(lambda: "repairing it" in hurt.log())
    time.sleep(3)  # several elections' time
    assert max(flow.receiver.seen, default=0) < MESSAGES // 2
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
def test_a_lone_node_deletes_no_message_because_its_catalog_is_damaged(new_broker, harm):
    node = new_broker().start()
    flow = Flow([node], "classic", limit=200).fill()
    node.stop()
    name = flow.queue.encode()
    path, intact = next((path, content) for path in (node.data_dir / "logs").iterdir()
                        if name in (content := path.read_bytes()) and b"message 1;" not in content)
    harm(path, intact.index(name))
    assert f"damaged file: {path}" in node.fail_to_start()
    path.write_bytes(intact)  # as from a backup
    node.start()
    assert flow.finish() == []
