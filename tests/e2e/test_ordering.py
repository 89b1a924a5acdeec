"""A queue with an ordering header delivers each key's messages one at a time, in order."""
import pika
import pytest
from pika.exceptions import NackError

from harness import run_program
from support import Consumer, bodies, dead_letters_to, eventually

ORDERED = {"x-ordering-header": "key"}


@pytest.fixture
def broker(nodes):
    return nodes[0]


def send(client, queue, *names, **properties):
    """The key is a name's first letter, unless that is a dash."""
    for name in names:
        client.publish(queue, name, headers={} if name[0] == "-" else {"key": name[0]}, **properties)


def take_all(client, queue):
    return list(iter(lambda: client.get(queue), None))


def blocked(node, queue):
    return node.http.get("queues", "/", queue, "blocked-keys")


def test_a_key_waits_for_its_ack_across_consumers_while_others_flow(nodes, amqp, connect, kind):
    queue = amqp.queue(kind, ORDERED)
    send(amqp, queue, "a1", "a2", "b1", "-1", "a3", "-2", "b2")
    first = connect(nodes[1]).consume(queue, prefetch=1)
    held = first.next()
    second = connect(nodes[2]).consume(queue)
    others = second.take(3)
    assert (held.body, bodies(others)) == (b"a1", ["b1", "-1", "-2"])
    others[0].ack()
    assert second.next().body == b"b2"
    assert amqp.get(queue) is None and amqp.ready(queue) == 2

    [key] = blocked(nodes[0], queue)
    assert (key["key"], key["messages_blocked"], key["state"]) == ("a", 2, "held")
    assert (key["held_by"]["consumer_tag"], key["held_by"]["node"]) == (first.tag, nodes[1].name)
    assert first.tag in nodes[2].ctl("list_blocked_keys", queue)
    assert nodes[2].http.get("queues", "/", queue)["messages_blocked"] == 2
    findings = nodes[2].http.call("GET", "doctor", "/", queue, params={"waiting_seconds": 0})["findings"]
    assert "key_blocked" in [row["kind"] for row in findings]

    first.cancel()
    nodes[0].ctl("delete_message", queue, key["id"])
    assert second.next().body == b"a2"


def test_a_returned_message_goes_again_first_and_a_rejected_one_frees_its_key(amqp, connect, nodes, kind):
    queue = amqp.queue(kind, ORDERED | dead_letters_to(amqp.queue()))
    send(amqp, queue, "a1", "a2", "a3")
    amqp.get(queue).nack(requeue=True)
    crashing = connect(nodes[1])
    assert bodies(take_all(crashing, queue)) == ["a1"]
    crashing.crash()
    consumer = amqp.consume(queue)
    again = consumer.next()
    assert again.body == b"a1"
    again.reject(requeue=False)
    assert consumer.next().body == b"a2" and consumer.is_idle()


def test_a_delayed_retry_holds_its_key(amqp, broker, kind):
    queue = amqp.queue(kind, ORDERED | {"x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000})
    send(amqp, queue, "a1", "a2", "b1")
    amqp.get(queue).nack(requeue=True)
    assert bodies(take_all(amqp, queue)) == ["b1"]
    [key] = blocked(broker, queue)
    assert (key["state"], key["return_count"]) == ("delayed", 1)
    broker.ctl("release_message", queue, key["id"])
    assert bodies(take_all(amqp, queue)) == ["a1"]


def test_priorities_rank_keys_but_not_the_messages_of_one(amqp, kind):
    queue = amqp.queue(kind, ORDERED | ({"x-max-priority": 9} if kind == "classic" else {}))
    channel = amqp.connection.channel()
    channel.tx_select()
    for name, priority in ("a1", 1), ("a2", 9), ("a3", 1), ("b1", 5):
        channel.basic_publish("", queue, name, pika.BasicProperties(headers={"key": name[0]}, priority=priority))
    channel.tx_commit()
    assert amqp.drain(queue) == ["b1", "a1", "a2", "a3"]


def test_waiting_messages_expire_are_purged_and_count_towards_the_limit(amqp, kind):
    queue = amqp.queue(kind, ORDERED | {"x-max-length": 2, "x-overflow": "reject-publish"})
    consumer = amqp.consume(queue)
    send(amqp, queue, "a1")
    held = consumer.next()
    send(amqp, queue, "a2", expiration="1")
    eventually(lambda: amqp.ready(queue), 0)
    send(amqp, queue, "a3", "a4")
    with pytest.raises(NackError):
        send(amqp, queue, "a5")
    assert amqp.channel.queue_purge(queue).method.message_count == 2
    send(amqp, queue, "a6")
    assert consumer.is_idle()
    held.ack()
    assert consumer.next().body == b"a6"


def test_a_policy_orders_a_queue_whose_messages_are_already_held(amqp, http, kind):
    queue = amqp.queue(kind)
    send(amqp, queue, "a1", "a2", "a3", "a4")
    first, second = amqp.get(queue), amqp.get(queue)
    http.put("policies", "/", queue, pattern=queue, definition={"ordering-header": "key"})
    first.nack(requeue=True)
    assert amqp.get(queue) is None
    second.ack()
    assert bodies(take_all(amqp, queue)) == ["a1"]
    http.call("DELETE", "policies", "/", queue)
    assert bodies(take_all(amqp, queue)) == ["a3", "a4"]


def test_consumers_that_share_a_prefetch_are_served(amqp):
    queue = amqp.queue("classic", ORDERED)
    send(amqp, queue, "a1", "a2", "b1")
    amqp.channel.basic_qos(prefetch_count=5, global_qos=True)
    consumer = Consumer(amqp.channel, queue)
    first, _ = consumer.take(2)
    assert consumer.is_idle()
    first.ack()
    assert consumer.next().body == b"a2"


def test_a_stuck_key_with_100_000_messages_behind_it_holds_up_no_other(lone_broker, kind):
    client = lone_broker.connect()
    queue = client.queue(kind, ORDERED)
    run = run_program("coney-bench", "--uri", lone_broker.url, "--queue", queue, "--queue-type", kind, "--consumers",
                      "0", "--ordering-keys", "1", "--messages", "100001", "--confirms", "5000", "--quiet")
    assert run.returncode == 0, run.stderr
    send(client, queue, "z1")
    _, other = client.consume(queue).take(2)
    assert other.body == b"z1"
    row = lone_broker.http.get("queues", "/", queue)
    assert row["messages_blocked"] == 100_000 and row["memory"] < 16_000_000
    client.channel.queue_delete(queue)


def test_a_moved_queue_and_a_new_leader_keep_a_key_blocked(cluster, kind):
    client = cluster[0].connect()
    queue = client.queue(kind, ORDERED)
    send(client, queue, "a1", "a2", "b1")
    holder = cluster[2].connect()
    held = holder.get(queue)
    if kind == "classic":
        cluster[0].ctl("move_queue", queue, cluster[1].name)
    else:
        cluster[0].http.post("queues", "quorum", "/", queue, "leader", node=cluster[1].name)
    eventually(lambda: cluster[0].http.get("queues", "/", queue)["node"], cluster[1].name)
    consumer = client.consume(queue)
    assert consumer.next().body == b"b1" and consumer.is_idle()
    held.ack()
    holder.ready(queue)
    assert consumer.next().body == b"a2"
    client.channel.queue_delete(queue)


def test_at_its_memory_bound_a_queue_reads_no_further_until_messages_have_gone(start_broker):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue("classic", ORDERED)
    channel = client.connection.channel()
    for number in range(1200):  # keys of 120 kB reach the bound with few messages
        channel.basic_publish("", queue, "m", pika.BasicProperties(headers={"key": str(number).ljust(120_000)}))
    eventually(lambda: client.ready(queue), 1200)
    consumer = client.consume(queue)
    held = consumer.take(1100)

    def is_reported():
        client.connection.process_data_events()
        return "ordering_full" in [row["kind"] for row in broker.http.get("doctor", "/", queue)["findings"]]

    eventually(is_reported)
    assert client.ready(queue) > 50
    held[-1].ack(multiple=True)
    assert len(consumer.take(100)) == 100
