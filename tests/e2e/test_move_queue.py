"""A classic queue moves to another node while it is in use, and its clients see only a pause."""
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from harness import run_program
from stalls import stalled_disk
from steady_traffic import SteadyTraffic
from support import bodies, dead_letters_to, eventually
from test_metrics import scrape
from test_troubleshooting import fill


def placement(node, queue):
    row = node.http.get("queues", "/", queue)
    return row["node"], row.get("moving_to")


@pytest.mark.parametrize("through", [0, 1, 2])
def test_steady_traffic_sees_no_loss_repeat_or_reordering(cluster, connect, through):
    a, b, c = cluster
    queue = connect(a).queue()
    traffic = SteadyTraffic(cluster[through], queue)
    for target in b, c, a, b:
        traffic.outlive(lambda: c.ctl("move_queue", queue, target.name))
        assert placement(a, queue) == (target.name, None)
    traffic.finish()


@pytest.mark.parametrize("holder", [0, 1, 2])
def test_transient_messages_priorities_and_unacknowledged_deliveries_stay(cluster, connect, holder):
    a, b, _ = cluster
    publisher, client = connect(a), connect(cluster[holder])
    queue = publisher.queue(arguments={"x-max-priority": 2})
    for number in range(12):
        publisher.publish(queue, str(number), delivery_mode=1 + number % 2, priority=number >= 8)
    consumer = client.consume(queue, prefetch=3)
    held = consumer.take(3)
    got = client.get(queue)
    a.ctl("move_queue", queue, b.name)

    row = a.http.get("queues", "/", queue)
    assert (row["node"], row["messages_ready"], row["messages_unacknowledged"]) == (b.name, 8, 4)
    eventually(lambda: a.http.get("queues", "/", queue)["consumers"], 1)
    assert consumer.is_idle() and not consumer.is_cancelled()
    consumer.cancel()
    held[0].ack(), held[1].nack(), held[2].ack(), got.ack()
    rest = list(iter(lambda: client.get(queue, auto_ack=True), None))
    assert bodies(held + [got] + rest) == ["8", "9", "10", "11", "9", *"01234567"]
    assert [message.method.redelivered for message in rest] == [True] + [False] * 8


def test_the_single_active_consumer_an_auto_delete_queue_and_dead_letters_go_on(cluster, connect):
    a, b, c = cluster
    client = connect(a)
    dead = client.queue()
    queue = client.queue(arguments={"x-single-active-consumer": True} | dead_letters_to(dead), auto_delete=True)
    active, waiting = connect(c).consume(queue), connect(b).consume(queue)
    a.ctl("move_queue", queue, b.name)
    client.publish(queue, "m")
    active.next().reject(requeue=False)
    assert client.consume(dead).next().body == b"m" and waiting.is_idle()
    active.cancel(), waiting.cancel()
    eventually(lambda: client.has_queue(queue), False)


@pytest.mark.parametrize("consumers_node", [0, 2])
def test_transient_messages_without_confirms_or_acks_arrive_once_and_in_order(cluster, connect, consumers_node):
    a, b, c = cluster
    queue, moves = connect(a).queue(None), 0
    with ThreadPoolExecutor() as pool:
        load = pool.submit(run_program, "coney-bench", "--uri", a.url, "--consumer-uri", cluster[consumers_node].url,
                           "--queue", queue, "--rate", 10000, "--messages", 10000)
        while not load.done():
            moves += 1
            b.ctl("move_queue", queue, cluster[moves % 3].name)
    assert load.result().returncode == 0, load.result().stdout + load.result().stderr


def test_a_transient_queue_moves_and_ends_with_its_new_node(start_cluster):
    a, b, c = start_cluster()
    client = c.connect()
    queue = a.connect().queue(durable=False)
    client.publish(queue, "first", "second", delivery_mode=2)
    c.ctl("move_queue", queue, b.name)
    a.restart()
    assert client.get(queue, auto_ack=True).body == b"first"
    b.restart()
    eventually(lambda: client.has_queue(queue), False)


def test_a_queue_can_be_deleted_on_its_way(start_cluster):
    a, b, c = start_cluster()
    client = a.connect()
    queue = client.queue()
    fill(client, queue, 100)
    with stalled_disk(b):
        c.ctl("move_queue", queue, b.name, "--no-wait")
        assert client.channel.queue_delete(queue).method.message_count == 100
    client.queue(name=queue)
    c.ctl("move_queue", queue, b.name)
    assert client.drain(queue) == []


def test_a_backlog_is_on_the_new_nodes_disk_and_gone_from_the_old(start_cluster):
    a, b, c = start_cluster()
    load = ["--queue", "backlog", "--messages", 30000, "--size", 1000, "--persistent"]
    assert run_program("coney-bench", "--uri", a.url, *load, "--consumers", 0, "--confirms", 1000).returncode == 0
    c.ctl("move_queue", "backlog", b.name)
    eventually(lambda: sum(file.stat().st_size for file in a.data_dir.rglob("*.segment")) < 1e6)
    a.kill()
    b.restart(kill=True)
    drained = run_program("coney-bench", "--uri", c.url, *load, "--producers", 0, "--prefetch", 1000)
    assert drained.returncode == 0, drained.stdout + drained.stderr


@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize("victim", ["old", "new"])
def test_a_crash_during_the_move_leaves_the_queue_whole_on_one_node(start_cluster, victim, is_early):
    a, b, c = start_cluster()
    client = a.connect()
    queue = client.queue()
    numbers, crashed = fill(client, queue, 500), a if victim == "old" else b
    with stalled_disk(b) if is_early else nullcontext():
        c.http.put("queues", "/", queue, "node", node=b.name)
        crashed.signal(signal.SIGKILL)
    crashed.process.wait()
    crashed.process = None
    crashed.start()
    eventually(lambda: placement(c, queue) in [(a.name, None), (b.name, None)])
    eventually(lambda: c.http.get("queues", "/", queue).get("messages"), 500)
    eventually(lambda: c.try_ctl("move_queue", queue, b.name).returncode, 0)
    assert c.connect().drain(queue) == numbers


def test_a_move_to_a_stalled_disk_waits_while_the_queue_serves_and_can_be_cancelled(start_cluster):
    a, b, c = start_cluster()
    client = a.connect()
    queue = client.queue()
    client.publish(queue, "first", "second")
    with stalled_disk(b):
        assert "has begun" in c.ctl("move_queue", queue, b.name, "--no-wait")
        assert f"{queue}\t{b.name}\n" in a.ctl("list_queues", "name", "moving_to")
        assert scrape(c)["coney_queue_moving"] == 1
        assert "being moved to another node" in a.try_ctl("move_queue", queue, c.name).stderr
        assert client.drain(queue) == ["first", "second"]
        c.ctl("cancel_move_queue", queue)
    assert placement(a, queue) == (a.name, None)
    assert a.http.get("queues", "/", queue)["move_error"] == "it was cancelled"
    client.publish(queue, "third")
    c.ctl("move_queue", queue, b.name)
    assert client.drain(queue) == ["third"]


def test_what_cannot_move_is_refused_with_the_reason(cluster, connect):
    a, b, _ = cluster
    client = connect(a)
    for queue, node, reason in [(client.queue("quorum"), b.name, "add_member"), ("nowhere", b.name, "no queue"),
                                (client.queue(), "x@y", "not a member"),
                                (client.channel.queue_declare("", exclusive=True).method.queue, b.name, "exclusive")]:
        done = a.try_ctl("move_queue", queue, node)
        assert done.returncode != 0 and reason in done.stderr
    assert "is not being moved" in a.try_ctl("cancel_move_queue", client.queue()).stderr


def test_on_one_node_a_queue_shows_its_node_and_stays_there(broker, amqp, ctl):
    queue = amqp.queue()
    assert f"is on node {broker.name}" in ctl("move_queue", queue, broker.name)
    assert f"{queue}\t{broker.name}\t{broker.name}\n" in ctl("list_queues", "name", "node", "leader")
    assert amqp.describe(queue) in ctl("check_if_node_is_quorum_critical")


def test_the_check_and_a_drain_name_the_classic_queues_that_will_be_unavailable(start_cluster):
    a, b, c = start_cluster()
    here, elsewhere = a.connect().queue(), b.connect().queue()
    for said in a.ctl("check_if_node_is_quorum_critical"), b.ctl("drain", "-n", a.name):
        assert here in said and elsewhere not in said
    assert "is drained" in b.try_ctl("move_queue", elsewhere, a.name).stderr
    b.ctl("move_queue", here, c.name)
    assert "classic" not in a.ctl("check_if_node_is_quorum_critical")
