"""Work that does not fit on the disk waits, and leaves consumers, operators and a restart what they need."""
import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import run_program
from support import dead_letters_to, eventually

MEGABYTE = "x" * 1_000_000


@pytest.fixture
def small_disk():
    """Gives a node a file system of its own, which outlives its restarts, and returns our path to it."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs user namespaces")

    def mount(node, options):
        node.data_dir.mkdir()
        script = f'mount -t tmpfs -o {options},mode=700 small "$0" && echo && exec cat'
        holder = holders.enter_context(subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, node.data_dir],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline()
        node.wrapper = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        return Path(f"/proc/{holder.pid}/root{node.data_dir}")

    with ExitStack() as holders:
        yield mount


def is_full(node):
    log = node.log()
    return log.rfind("is full") > log.rfind("has room again")


def take_up(disk, size):
    with (disk / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, size)


def stalled_queues(node):
    return [finding for finding in node.http.get("doctor")["findings"] if finding["kind"] == "publishes_stalled"]


def dead_letter_into_a_fan_out(client, kind, width):
    exchange = client.exchange("fanout")
    queues = [client.queue(kind) for _ in range(width)]
    for queue in queues:
        client.channel.queue_bind(queue, exchange)
    source = client.queue("quorum", {"x-dead-letter-exchange": exchange})
    client.publish(source, MEGABYTE, delivery_mode=2)
    client.consume(source).next().reject(requeue=False)
    return queues


def collect_one_from_each(client, queues):
    left = set(queues)

    def collect():
        left.difference_update([queue for queue in left if client.get(queue, auto_ack=True)])
        return len(left)

    eventually(collect, 0)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_a_dead_letter_that_fans_out_beyond_the_disk_waits_and_arrives(small_disk, new_broker, restarts):
    node = new_broker()
    disk = small_disk(node, "size=300m")
    client = node.start().connect()
    backlog, doomed = client.queue(), client.queue()
    client.publish(backlog, *[MEGABYTE] * 150, delivery_mode=2)
    queues = dead_letter_into_a_fan_out(client, "quorum", 200)  # classic queues would share one copy
    eventually(lambda: is_full(node))
    if restarts:
        client = node.restart(kill=True).connect()
    client.channel.queue_delete(doomed)
    assert backlog in run_program("coneyctl", "--data-dir", disk, "list_queues").stdout
    assert len(client.drain(backlog)) == 150
    collect_one_from_each(client, queues)
    if not restarts:  # a restart sends it again to the queues that had it
        eventually(lambda: is_full(node), False)


@pytest.mark.parametrize("width, restarts", [(3, False), (10, True)], ids=["own copies", "shared and restarted"])
def test_dead_letters_that_fill_the_disk_wait_and_reach_every_classic_queue(small_disk, new_broker, width, restarts):
    node = new_broker()
    disk = small_disk(node, "size=250m")
    client = node.start().connect()
    exchange = client.exchange("fanout")
    owed = {client.bound_queue(exchange): {f"{number:02}{MEGABYTE}" for number in range(20)} for _ in range(width)}
    letters = next(iter(owed.values()))
    backlog, doomed = client.queue(), client.queue()
    source = client.queue("quorum", {"x-dead-letter-exchange": exchange})
    client.publish(backlog, *[MEGABYTE] * 70, delivery_mode=2)
    client.publish(source, *letters, delivery_mode=2)
    last = [client.get(source) for _ in letters][-1]
    take_up(disk, shutil.disk_usage(disk).free - 8_000_000)
    last.nack(multiple=True, requeue=False)
    eventually(lambda: is_full(node))
    if restarts:
        client = node.restart(kill=True).connect()
    client.channel.queue_delete(doomed)
    assert len(client.drain(backlog)) == 70

    def collect():
        for queue, left in owed.items():
            left.difference_update(client.drain(queue))
        return sum(map(len, owed.values()))

    eventually(collect, 0)
    eventually(lambda: is_full(node), False)


def test_a_replica_with_a_smaller_disk_takes_what_fits_and_catches_up(small_disk, new_cluster):
    cluster = new_cluster()
    a, _, c = cluster
    small_disk(c, "size=150m")
    cluster.start()
    client, local = a.connect(), c.connect()
    backlog = local.queue()
    local.publish(backlog, *["m"] * 10, delivery_mode=2)
    queues = dead_letter_into_a_fan_out(client, "quorum", 160)
    eventually(lambda: is_full(c))
    assert local.drain(backlog) == ["m"] * 10
    local.channel.queue_delete(backlog)
    for queue in queues[20:]:
        client.channel.queue_delete(queue)
    eventually(lambda: is_full(c), False)
    cluster[1].stop()  # now nothing is committed without the small one
    collect_one_from_each(client, queues[:20])


@pytest.mark.parametrize("small", [slice(3), slice(1, 3)], ids=["all", "followers"])
def test_quorum_queues_that_fill_most_disks_can_be_purged_deleted_and_drained(small_disk, new_cluster, small):
    cluster = new_cluster(conf={"queue_leader_locator": "client-local" if small.start else "balanced"})
    for node in cluster[small]:
        small_disk(node, "size=170m")
    client = cluster.start()[0].connect()
    backlog = client.queue("quorum")
    client.publish(backlog, *[MEGABYTE] * 60, delivery_mode=2)
    queues = dead_letter_into_a_fan_out(client, "quorum", 110)
    eventually(lambda: any(is_full(node) or stalled_queues(node) for node in cluster))
    client.channel.queue_purge(queues[0])
    client.channel.queue_delete(queues[-1])
    assert len(client.drain(backlog)) == 60
    collect_one_from_each(client, queues[1:-1])


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_disk_full_of_small_queues_has_room_again_once_they_are_consumed(small_disk, new_broker, kind):
    node = new_broker()
    disk = small_disk(node, "size=200m")
    client = node.start().connect()
    queues = [client.queue(kind) for _ in range(150)]
    spare = shutil.disk_usage(disk).free - node.http.get("nodes")[0]["disk_free_limit"]
    for queue in queues:
        client.publish(queue, "x" * 100_000, delivery_mode=2)
    take_up(disk, spare - 12_000_000)  # so that cutting back the journal cannot end the alarm
    alarms = lambda: node.http.get("nodes")[0]["disk_free_alarm"]  # noqa: E731
    eventually(alarms)
    collect_one_from_each(client, queues)
    eventually(alarms, False)


def test_queues_stop_short_of_the_last_inode(small_disk, new_broker):
    node = new_broker()
    small_disk(node, "size=300m,nr_inodes=200")
    client = node.start().connect()
    queues = [client.queue() for _ in range(200)]
    filled = []
    while not is_full(node):
        filled.append(queues[len(filled)])
        client.publish(filled[-1], "m", delivery_mode=2)
    assert "inodes" in node.log()
    client = node.restart().connect()
    assert [client.channel.queue_purge(queue).method.message_count for queue in filled] == [1] * len(filled)
    eventually(lambda: is_full(node), False)
    client.publish(queues[-1], "m", delivery_mode=2)


def test_with_every_inode_taken_by_another_program_a_node_starts_purges_and_deletes(small_disk, new_broker):
    node = new_broker()
    disk = small_disk(node, "size=300m,nr_inodes=1000")
    client = node.start().connect()
    queues = [client.queue(kind) for kind in ["classic", "quorum"] * 50]
    for queue in queues:
        client.publish(queue, "one", "two", delivery_mode=2)
    node.stop()
    with suppress(OSError):
        for number in range(1000):
            (disk / f"other-{number}").touch()
    assert os.statvfs(disk).f_favail == 0
    client = node.start().connect()
    assert queues[0] in run_program("coneyctl", "--data-dir", disk, "list_queues").stdout
    for queue in queues:
        assert client.channel.queue_purge(queue).method.message_count == 2
    for queue in queues:
        client.channel.queue_delete(queue)
    eventually(lambda: is_full(node), False)
    client.publish(client.queue(), "m", delivery_mode=2)


def test_a_purge_on_a_full_disk_takes_the_dead_letters_that_could_not_leave(small_disk, new_broker):
    node = new_broker()
    disk = small_disk(node, "size=200m")
    client = node.start().connect()
    queue = client.queue("classic", dead_letters_to(client.queue()))
    client.publish(queue, *[MEGABYTE] * 5, delivery_mode=2)
    last = client.consume(queue).take(5)[-1]
    take_up(disk, shutil.disk_usage(disk).free)
    eventually(lambda: is_full(node))
    last.nack(multiple=True, requeue=False)
    assert client.channel.queue_purge(queue).method.message_count == 5
    assert node.http.get("queues", "/", queue)["messages"] == 0
