"""A node that falls silent keeps what its clients hold for net_ticktime, and closes them before then."""
import time
from contextlib import closing, contextmanager

import pytest
from pika.exceptions import NackError

from stalls import stalled_disk
from support import bodies, closes_channel, closes_connection, eventually, unique
from wires import Wiring

SHORT_TICK = {"net_ticktime": 4}
ISOLATED = "CONNECTION_FORCED - this node is out of touch with its cluster*"
MESSAGES = [str(number) for number in range(20)]


@pytest.fixture
def wired_cluster(new_cluster):
    cluster = new_cluster(conf=SHORT_TICK)
    with closing(Wiring(cluster)) as wiring:
        yield cluster.start(), wiring


def down_count(observer, node):
    return observer.log().count(f"node {node.name} is down")


@contextmanager
def frozen(node, *observers):
    before = [down_count(observer, node) for observer in observers]
    node.freeze()
    try:
        eventually(lambda: all(down_count(observer, node) > count for observer, count in zip(observers, before)))
        yield
    finally:
        node.thaw()


def health(node, check):
    return node.http.request("GET", "health", "checks", check).status_code


@pytest.mark.parametrize("kind, home", [("classic", 0), ("classic", 1), ("quorum", 0), ("quorum", 1)])
def test_a_frozen_nodes_consumer_keeps_its_deliveries(cluster, connect, kind, home):
    a, b, c = cluster
    queue = connect(cluster[home]).queue(kind)
    # With a classic queue on the frozen node, it is the consumer's node that must be patient.
    holder, other = connect(a if (kind, home) == ("classic", 1) else b), connect(c)
    other.publish(queue, *MESSAGES)
    consumer = holder.consume(queue, prefetch=5)
    held = consumer.take(5)
    rival = other.consume(queue, prefetch=1)
    taken = rival.take(1)

    with frozen(b, a, c):
        for message in taken + held[:1]:
            message.ack()
        if (kind, home) != ("classic", 1):
            taken += rival.take(1)

    holder.channel.basic_ack(held[-1].method.delivery_tag, multiple=True)
    taken += consumer.take(5)
    assert not set(bodies(held)) & set(bodies(taken))
    assert not any(message.method.redelivered for message in taken)
    assert not consumer.is_cancelled() and not rival.is_cancelled()


@pytest.mark.parametrize("kind, home", [("classic", 0), ("quorum", 0), ("quorum", 1)])
def test_a_frozen_nodes_consumers_keep_their_places(cluster, connect, kind, home):
    a, b, c = cluster
    declarer, holder, other = connect(cluster[home]), connect(b), connect(c)
    single, exclusive = declarer.queue(kind, {"x-single-active-consumer": True}), declarer.queue(kind)
    active = holder.consume(single)
    holder.consume(exclusive, exclusive=True)
    other.publish(single, "first")
    active.next().ack()
    standby = other.consume(single)

    with frozen(b, a, c):
        other.publish(single, "second")
        assert standby.is_idle()
        with closes_channel(403, "* in exclusive use"):
            connect(c).consume(exclusive)
    assert bodies(active.take(1)) == ["second"]


def test_auto_delete_and_exclusive_queues_outlive_a_short_silence(cluster, connect):
    a, b, c = cluster
    other, holder = connect(a), connect(b)
    shared, private = other.queue(auto_delete=True), holder.queue(exclusive=True, durable=False)
    other.publish(shared, *MESSAGES)
    other.publish(private, "kept")
    consumer = holder.consume(shared, prefetch=1)
    first = consumer.next()

    with frozen(b, a, c):
        with closes_channel(405, "RESOURCE_LOCKED*"):
            connect(a).queue(name=private, exclusive=True, durable=False)
        with closes_channel(405, "RESOURCE_LOCKED*"):
            connect(a).channel.queue_delete(private)
        assert other.ready(shared) == len(MESSAGES) - 1

    first.ack()
    assert bodies(consumer.take(1)) == ["1"]
    assert holder.drain(private) == ["kept"]


def test_a_killed_node_is_gone_at_once(start_cluster):
    a, b, _ = start_cluster()
    other, holder = a.connect(), b.connect()
    queue, private = other.queue("quorum"), holder.queue(exclusive=True, durable=False)
    other.publish(queue, "held")
    holder.consume(queue).next()
    rival = other.consume(queue)
    b.kill()
    assert rival.next().method.redelivered
    eventually(lambda: a.http.request("GET", "queues", "/", private).status_code, 404)


def test_a_node_that_thaws_too_late_closes_its_clients_before_it_serves_them(start_cluster):
    a, b, c = start_cluster(conf=SHORT_TICK)
    other, holder, owner, bystander = a.connect(), b.connect(), b.connect(), b.connect()
    queue, private, local = other.queue("quorum"), owner.queue(exclusive=True, durable=False), bystander.queue()
    other.publish(queue, "held")
    holder.consume(queue).next()
    rival = other.consume(queue)

    frozen_at = time.monotonic()
    with frozen(b, a, c):
        assert rival.next().method.redelivered
        assert time.monotonic() - frozen_at > 3
        eventually(lambda: a.http.request("GET", "queues", "/", private).status_code, 404)
        owner.connection._impl.ioloop.call_later(0.1, b.thaw)  # once the publish waits in its socket
        with closes_connection(320, ISOLATED):
            owner.publish(private, "not confirmed")
    with closes_connection(320, ISOLATED):
        holder.connection.sleep(30)
    bystander.publish(local, "still served")


def test_a_node_that_is_cut_off_closes_its_clients_before_their_work_moves(wired_cluster):
    (a, b, c), wiring = wired_cluster
    other, holder, publisher = a.connect(), b.connect(), b.connect()
    queue = other.queue("quorum")
    other.publish(queue, "held")
    holder.consume(queue).next()
    rival = other.consume(queue)

    wiring.cut(b, a, c)
    with closes_connection(320, ISOLATED):
        publisher.publish(queue, "waits")
    assert [health(b, "ready-to-serve-clients"), health(b, "is-in-service")] == [503, 503]
    assert health(a, "ready-to-serve-clients") == 200
    assert bodies(rival.take(1)) == ["held"]
    with closes_connection(320, ISOLATED):
        holder.connection.process_data_events()
    wiring.heal()
    eventually(lambda: health(b, "ready-to-serve-clients"), 200)


def test_two_nodes_whose_link_is_cut_go_through_the_third(wired_cluster):
    (a, b, c), wiring = wired_cluster
    at_a, at_b = a.connect(), b.connect()
    queues = [client.queue(kind) for client in (at_a, at_b) for kind in ("quorum", "classic")]
    private = at_b.queue(exclusive=True, durable=False)
    eventually(lambda: all(row["running"] for node in (a, b) for row in node.http.get("nodes")))

    wiring.cut(a, b)
    until = time.monotonic() + SHORT_TICK["net_ticktime"] + 1
    while time.monotonic() < until:
        for publisher, reader in (at_a, at_b), (at_b, at_a):
            for queue in queues:
                publisher.publish(queue, "through")
                assert reader.drain(queue) == ["through"]
        time.sleep(0.1)
    at_a.queue("quorum"), at_b.queue("quorum")
    at_a.publish(private, "kept")
    assert at_b.drain(private) == ["kept"]
    assert f"node {a.name} cannot be reached directly, so its traffic goes through {c.name}" in b.log()
    assert "link_cut" in b.try_ctl("doctor", "--formatter", "json").stdout

    wiring.heal()
    eventually(lambda: "it can be reached directly again" in a.log() + b.log())
    at_b.publish(queues[0], "direct")


def test_declares_do_not_wait_for_a_stalled_disk(start_cluster):
    cluster = start_cluster()
    clients = [node.connect() for node in cluster]
    for node in cluster:
        with stalled_disk(node):
            started = time.monotonic()
            for client in clients * 3:
                name = client.queue(name=unique("queue"))
                assert all(other.has_queue(name) for other in clients)
            assert time.monotonic() - started < 9, "each declare waited for the stalled node"


def test_a_cut_link_loses_nothing_that_was_sent_to_a_consumer_that_does_not_ack(wired_cluster, kind):
    (a, b, _), wiring = wired_cluster
    publisher = a.connect()
    queue = publisher.queue(kind)
    consumer = b.connect().consume(queue, auto_ack=True)
    eventually(lambda: all(row["running"] for node in (a, b) for row in node.http.get("nodes")))
    wiring.cut(a, b)
    publisher.publish(queue, *MESSAGES, delivery_mode=2)
    assert bodies(consumer.take(len(MESSAGES))) == MESSAGES
    assert consumer.is_idle()
    eventually(lambda: a.http.get("queues", "/", queue)["messages"], 0)


def test_publishes_without_confirms_wait_for_a_frozen_home(cluster, connect):
    a, b, c = cluster
    queue, client = connect(b).queue(), connect(a)
    plain = client.connection.channel()
    with frozen(b, a, c):
        for body in MESSAGES:
            plain.basic_publish("", queue, body)
        plain.basic_qos(prefetch_count=1)  # so that the next is in a batch of its own
        with pytest.raises(NackError):
            client.publish(queue, "nacked")
    eventually(lambda: all(row["running"] for row in a.http.get("nodes")))
    client.publish(queue, "later")
    assert client.drain(queue) == MESSAGES + ["later"]
