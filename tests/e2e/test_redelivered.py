"""A change of leader marks as redelivered only what a consumer may have seen."""
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.exceptions import ConnectionClosedByBroker

from support import bodies, eventually

MESSAGES = [str(number) for number in range(200)]


def leader_of(node, queue):
    return node.http.get("queues", "/", queue).get("leader")


def stop(a, b, queue):
    a.stop()


def kill(a, b, queue):
    a.kill()


def delete_member(a, b, queue):
    b.ctl("delete_member", queue, a.name)


def drain(a, b, queue):
    a.ctl("drain")


@pytest.mark.parametrize("change", [stop, kill, delete_member, drain])
def test_messages_that_nobody_was_sent_are_not_marked(start_cluster, change):
    a, b, _ = start_cluster()
    local, remote = a.connect(), b.connect()
    queue = local.queue("quorum")
    local.publish(queue, *MESSAGES)
    assert leader_of(b, queue) == a.name
    local.consume(queue, prefetch=1).next()
    remote.consume(queue, prefetch=1).next()

    change(a, b, queue)
    eventually(lambda: leader_of(b, queue) not in (a.name, None))
    returned = [] if change is delete_member else ["0"]
    rest = b.connect().consume(queue).take(len(MESSAGES) - 2 + len(returned))
    assert bodies(message for message in rest if message.method.redelivered) == returned
    assert sorted(bodies(rest), key=int) == returned + MESSAGES[2:]


@pytest.mark.parametrize("auto_ack", [False, True])
def test_a_planned_change_amid_deliveries_marks_and_repeats_nothing(start_cluster, auto_ack):
    cluster = start_cluster()
    a, b, c = cluster
    queue = a.connect().queue("quorum")
    publisher, client = c.connect(), c.connect()
    publisher.publish(queue, *MESSAGES)
    consumer = client.consume(queue, prefetch=3, auto_ack=auto_ack)
    received = []
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(lambda: (a.ctl("drain"), b.ctl("drain")))
        sent = len(MESSAGES)
        while not draining.done() or len(received) < sent:
            if not draining.done():
                publisher.publish(queue, str(sent))
                sent += 1
            received.append(consumer.next())
            if not auto_ack:
                received[-1].ack()
        draining.result()
    assert leader_of(c, queue) == c.name
    assert bodies(received) == [str(number) for number in range(sent)]
    assert not any(message.method.redelivered for message in received)


@pytest.mark.parametrize("home", [0, 1])
@pytest.mark.parametrize("auto_ack", [False, True])
def test_a_node_that_stops_amid_deliveries_marks_only_what_it_sent(start_cluster, home, auto_ack):
    cluster = start_cluster()
    a, b, _ = cluster
    queue = cluster[home].connect().queue("quorum")
    publisher, client, sent = b.connect(), a.connect(), []
    count = 0

    def take(channel, method, properties, body):
        sent.append(body.decode())

    def receive():
        with pytest.raises(ConnectionClosedByBroker):
            while True:
                client.connection.process_data_events(0.05)

    # Below pika's blocking layer, which drops what arrives together with a close.
    client.channel._impl.basic_consume(queue, take, auto_ack)
    with ThreadPoolExecutor() as pool:
        receiving, stopping = pool.submit(receive), None
        while not receiving.done():
            publisher.publish(queue, str(count))
            count += 1
            stopping = stopping or (count >= 100 and pool.submit(a.stop))
        receiving.result(), stopping.result()
    seen = set(sent)
    rest = publisher.consume(queue).take(count - len(seen) if auto_ack else count)
    assert set(bodies(message for message in rest if message.method.redelivered)) == (set() if auto_ack else seen)
    assert len(seen | set(bodies(rest))) == count
