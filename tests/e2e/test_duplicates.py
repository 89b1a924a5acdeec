"""A queue with a deduplication window stores each id once."""
import pika
import pytest
import requests
from pika.exceptions import ChannelClosedByBroker, NackError

import amqp10_client
import mqtt_client
import stomp_client
from support import closes, dead_letters_to, eventually, unique

WINDOW = {"x-deduplication-window": 3_600_000}


@pytest.fixture
def broker(nodes):
    return nodes[0]


def send(client, queue, *ids, delivery_mode=2):
    for name in ids:
        client.publish(queue, name, message_id=name, delivery_mode=delivery_mode)


def figures(node, queue, *names):
    row = node.http.get("queues", "/", queue)
    return [row.get(name) for name in names]


def test_a_duplicate_is_confirmed_and_not_stored_even_after_the_first_was_consumed(nodes, amqp, connect, kind):
    queue = amqp.queue(kind, WINDOW)
    send(amqp, queue, "a", "b", "a")
    assert amqp.drain(queue) == ["a", "b"]
    send(connect(nodes[1]), queue, "b", "c")
    amqp.publish(queue, "no id", "no id")
    amqp.publish(queue, "empty id", "empty id", message_id="")
    assert amqp.drain(queue) == ["c", "no id", "no id", "empty id", "empty id"]
    eventually(lambda: figures(nodes[2], queue, "messages_entered", "messages_deduplicated", "deduplication_ids"),
               [7, 2, 3])
    assert nodes[2].ctl("queue_account", queue).split()[-2:] == ["deduplicated", "2"]


def test_the_header_comes_before_the_message_id(lone_broker, kind):
    client = lone_broker.connect()
    queue = client.queue(kind, WINDOW)
    for body, header, message_id in [("1", "h", "m"), ("-", "h", "other"), ("2", "i", "m"), ("3", None, "m"),
                                     ("-", None, "h"), ("4", 7, None), ("-", 7, None), ("5", "7", None),
                                     ("6", "x" * 5000 + "a", None), ("7", "x" * 5000 + "b", None)]:
        client.publish(queue, body, message_id=message_id, headers={"x-deduplication-header": header})
    assert client.drain(queue) == list("1234567")
    client.channel.queue_delete(queue)


def test_duplicates_within_one_batch(amqp, kind):
    queue = amqp.queue(kind, WINDOW)
    channel = amqp.connection.channel()
    channel.tx_select()
    for name in "abacbdaa":
        channel.basic_publish("", queue, name, pika.BasicProperties(message_id=name))
    channel.tx_commit()
    assert amqp.drain(queue) == list("abcd")


def test_a_refused_message_does_not_count_as_seen(amqp, kind):
    queue = amqp.queue(kind, WINDOW | {"x-max-length": 1, "x-overflow": "reject-publish"})
    send(amqp, queue, "a", "a")
    with pytest.raises(NackError):
        send(amqp, queue, "b")
    assert amqp.drain(queue) == ["a"]
    send(amqp, queue, "b")
    assert amqp.drain(queue) == ["b"]


def test_a_policy_starts_and_ends_it_and_an_id_leaves_with_its_window(amqp, http, broker, kind):
    queue = amqp.queue(kind)
    http.put("policies", "/", queue, pattern=queue, definition={"deduplication-window": 3_600_000})
    send(amqp, queue, "a", "a")
    assert amqp.drain(queue) == ["a"]
    http.put("policies", "/", queue, pattern=queue, definition={"deduplication-window": 50})
    eventually(lambda: figures(broker, queue, "deduplication_ids"), [0])
    send(amqp, queue, "a")
    http.call("DELETE", "policies", "/", queue)
    send(amqp, queue, "a", "a")
    assert amqp.drain(queue) == ["a"] * 3


def test_at_its_limit_it_forgets_the_oldest_ids_and_says_so(start_broker):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue("quorum", WINDOW | {"x-deduplication-max-ids": 2})
    send(client, queue, *"abcca")
    assert client.drain(queue) == list("abca")
    eventually(lambda: figures(broker, queue, "deduplication_ids", "deduplication_ids_forgotten"), [2, 2])
    assert "deduplication_full" in [row["kind"] for row in broker.http.get("doctor", "/", queue)["findings"]]
    metrics = requests.get(broker.metrics_url + "/per-object", timeout=30).text
    assert f'coney_queue_messages_deduplicated_total{{vhost="/",queue="{queue}"}} 1' in metrics


def test_a_dead_letter_or_a_moved_message_that_comes_back_is_no_duplicate(amqp, broker, kind):
    queue, aside = unique("queue"), amqp.queue()
    retry = amqp.queue(kind, dead_letters_to(queue) | {"x-message-ttl": 1})
    amqp.queue(kind, WINDOW | dead_letters_to(retry), queue)
    send(amqp, queue, "retried")
    amqp.get(queue).reject(requeue=False)
    eventually(lambda: amqp.drain(queue), ["retried"])
    send(amqp, queue, "moved")
    broker.ctl("move_messages", queue, aside)
    broker.ctl("move_messages", aside, queue)
    assert amqp.drain(queue) == ["moved"]


@pytest.mark.parametrize("arguments, text", [
    ({"x-message-deduplication": True}, "set 'x-deduplication-window'"), ({"x-deduplication-window": 0}, "value_zero"),
    ({"x-ordering-header": ""}, "empty_name"), ({"x-queue-type": "stream"} | WINDOW, "of queue type")])
def test_what_would_not_work_is_refused(lone_broker, arguments, text):
    with closes(ChannelClosedByBroker, 406, f"*{text}*"):
        lone_broker.connect().queue(None, arguments)


def test_ids_and_keys_mean_the_same_in_every_protocol(new_broker):
    broker = new_broker().serve("stomp", "mqtt").start()
    client = broker.connect()
    queue = client.queue("quorum", WINDOW | {"x-ordering-header": "account"})
    client.channel.queue_bind(queue, "amq.topic", "in")
    client.publish(queue, "0-9-1", message_id="a", headers={"account": 7})
    peer, session = amqp10_client.Peer(broker), stomp_client.Session(broker)
    device = mqtt_client.Device(broker)
    sender = peer.to(queue)
    for name in "a", "b", "c" * 300, "c" * 300:
        sender.send(amqp10_client.message("1.0", id=name, properties={"account": 7}))
    for name in "bd":
        session.send(f"/amq/queue/{queue}", "stomp", amqp_message_id=name, account="7")
    for name in "de":
        device.send("in", "mqtt", UserProperty=[("x-deduplication-header", name), ("account", "7")])
    for body in "0-9-1", "1.0", "1.0", "stomp", "mqtt":
        message = client.get(queue)
        assert (message.body.decode(), client.get(queue)) == (body, None)
        message.ack()
    assert client.ready(queue) == 0
    peer.close()
    session.close()
    device.leave()


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_a_restart_keeps_the_ids_of_the_messages_that_it_would_have_kept(start_broker, kind, kill):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue(kind, WINDOW)
    send(client, queue, "consumed")
    assert client.drain(queue) == ["consumed"]
    send(client, queue, "transient", "promoted", delivery_mode=1)
    send(client, queue, "promoted", "kept")
    broker.restart(kill)
    client = broker.connect()
    send(client, queue, "consumed", "transient", "promoted", "kept")
    assert sorted(client.drain(queue)) == ["kept", "promoted", "transient"]


def test_a_moved_queue_keeps_its_ids(cluster):
    client = cluster[0].connect()
    queue = client.queue("classic", WINDOW)
    send(client, queue, "persistent")
    send(client, queue, "transient", delivery_mode=1)
    assert len(client.drain(queue)) == 2
    cluster[0].ctl("move_queue", queue, cluster[1].name)
    send(client, queue, "persistent", "new")
    send(client, queue, "transient", delivery_mode=1)
    assert client.drain(queue) == ["new"]
    client.channel.queue_delete(queue)
