"""Every message that enters a queue is in it, or is counted by how it left."""
import re

import pytest
import requests
from pika.exceptions import NackError

from support import dead_letters_to, eventually


@pytest.fixture
def broker(nodes):
    return nodes[0]


def account(node, queue):
    """The counts by reason and outcome. They must add up whenever they are read."""
    shown = node.http.get("queues", "/", queue)
    left = {f"{way['reason']} {way['outcome']}": way["count"] for way in shown.get("messages_left", [])}
    if "messages_entered" not in shown:
        return None
    assert shown["messages_entered"] - sum(left.values()) == shown["messages"]
    return {"entered": shown["messages_entered"], "refused": shown["messages_refused"]} | left


def finding(node, queue, kind):
    return next((row for row in node.http.get("doctor", "/", queue)["findings"] if row["kind"] == kind), None)


def global_deaths(nodes, reason, kind, strategy):
    name = (f'rabbitmq_global_messages_dead_lettered_{reason}_total'
            f'{{queue_type="rabbit_{kind}_queue",dead_letter_strategy="{strategy}"}} ')
    scrapes = (requests.get(node.metrics_url).text for node in set(nodes))
    return sum(int(re.search(re.escape(name) + r"(\d+)", text)[1]) for text in scrapes)


def die_in_every_way(client, queue):
    """The queue has a length limit of 3 and a delivery limit of 0."""
    client.publish(queue, "overflows", "overflows too", "rejected", "failed", "acked", delivery_mode=2)
    client.get(queue).reject(requeue=False)
    client.get(queue).reject(requeue=True)
    client.get(queue).ack()
    client.publish(queue, "expires", expiration="0", delivery_mode=2)
    eventually(lambda: client.ready(queue), 0)


LIMITS = {"x-max-length": 3, "x-delivery-limit": 0}


def deaths_as(outcome):
    return {"entered": 6, "refused": 0, "acknowledged consumed": 1, f"maxlen {outcome}": 2, f"rejected {outcome}": 1,
            f"delivery_limit {outcome}": 1, f"expired {outcome}": 1}


@pytest.mark.parametrize("target, strategy, outcome", [
    (None, "disabled", "discarded"), ("a queue", "at_most_once", "dead_lettered"),
    ("nothing", "at_most_once", "discarded")])
def test_each_death_is_counted_with_what_became_of_it(nodes, amqp, connect, kind, target, strategy, outcome):
    arguments = dead_letters_to(amqp.queue() if target == "a queue" else "no such queue") if target else {}
    queue = amqp.queue(kind, LIMITS | arguments)
    before = global_deaths(nodes, "maxlen", kind, strategy)
    die_in_every_way(connect(nodes[1]), queue)
    eventually(lambda: account(nodes[2], queue), deaths_as(outcome))
    assert global_deaths(nodes, "maxlen", kind, strategy) - before == 2
    labels = f'vhost="/",queue="{queue}",queue_type="rabbit_{kind}_queue",dead_letter_strategy="{strategy}"'
    assert f'coney_queue_messages_left_total{{{labels},reason="maxlen",outcome="{outcome}"}} 2\n' in requests.get(
        nodes[0].metrics_url + "/per-object").text

    found = finding(nodes[2], queue, "queue_discarding")
    is_logged = f"{amqp.describe(queue)} has discarded messages that no other queue took: " in nodes[0].log()
    assert (found is not None, is_logged) == (outcome == "discarded",) * 2
    if found:
        assert found["discarded"] == {"maxlen": 2, "rejected": 1, "delivery_limit": 1, "expired": 1}
        assert "1 expired, 2 over the length limit" in found["message"]
        assert ("set 'dead-letter-exchange'" in found["remedy"]) == (target is None)


def test_purges_moves_and_deliveries_without_acks_are_counted(nodes, amqp, connect, kind):
    queue, other = amqp.queue(kind), amqp.queue()
    amqp.publish(queue, *"abcdefg")
    connect(nodes[1]).get(queue, auto_ack=True)
    amqp.get(queue)
    nodes[2].ctl("move_messages", queue, other, "--count", "2")
    amqp.channel.queue_purge(queue)
    eventually(lambda: account(nodes[1], queue), {
        "entered": 7, "refused": 0, "auto_acknowledged consumed": 1, "moved moved": 2, "purged discarded": 3})
    assert finding(nodes[0], queue, "queue_discarding") is None
    assert [line.split() for line in nodes[1].ctl("queue_account", queue, "-s").splitlines()] == [
        ["entered", "7"], ["auto_acknowledged", "consumed", "1"], ["moved", "moved", "2"], ["purged", "discarded", "3"],
        ["in_queue", "1"], ["refused", "0"]]
    assert f"{queue}\t7\t3" in nodes[1].ctl("list_queues", "name", "messages_entered", "messages_discarded")


def test_the_log_says_what_a_deleted_queue_held(nodes, amqp, kind):
    queue = amqp.queue(kind)
    amqp.publish(queue, "a", "b")
    amqp.channel.queue_delete(queue)
    eventually(lambda: f"{amqp.describe(queue)} is being deleted with 2 messages in it" in nodes[0].log())


def test_a_full_queue_counts_its_refusals_and_names_who_sent_them(nodes, amqp, connect, kind):
    queue = amqp.queue(kind, {"x-max-length": 1, "x-overflow": "reject-publish"})
    publisher = connect(nodes[1], client_properties={"connection_name": "billing"})
    publisher.publish(queue, "fits")
    for _ in range(3):
        with pytest.raises(NackError):
            publisher.publish(queue, "does not")
    assert account(nodes[2], queue) == {"entered": 1, "refused": 3}
    found = finding(nodes[2], queue, "queue_refusing")
    assert "has refused 3 messages" in found["message"] and "named 'billing'" in found["message"]
    assert found["remedy"].startswith("Start a consumer.")


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_a_listing_shows_what_a_queue_takes_on_disk(nodes, amqp, kind):
    queue, empty = amqp.queue(kind), amqp.queue(kind)
    amqp.publish(queue, *["x" * 100_000] * 5, delivery_mode=2)
    sizes = dict(line.split() for line in nodes[1].ctl("list_queues", "name", "disk_bytes", "-s").splitlines())
    assert 500_000 < int(sizes[queue]) < 550_000 and int(sizes[empty]) < 10_000


def test_a_streams_retention_is_counted(nodes, amqp):
    stream = amqp.queue("stream", {"x-max-length-bytes": 2000, "x-stream-max-segment-size-bytes": 500})
    amqp.publish(stream, *["x" * 200] * 40)
    counts = account(nodes[1], stream)
    assert counts["entered"] == 40 and 0 < counts["retention discarded"] < 40


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "crash"])
def test_the_account_outlasts_a_restart(start_broker, kind, kill):
    node = start_broker()
    client = node.connect()
    queue = client.queue(kind, LIMITS)
    die_in_every_way(client, queue)
    client.publish(queue, "stays", delivery_mode=2)
    node.restart(kill)
    eventually(lambda: account(node, queue), deaths_as("discarded") | {"entered": 7})


def test_a_stop_counts_the_transient_messages_that_it_drops_and_keeps_refusals(start_broker):
    node = start_broker()
    client = node.connect()
    queue = client.queue("classic", {"x-max-length": 4, "x-overflow": "reject-publish"})
    client.publish(queue, "consumed", "lost", "lost too")
    client.publish(queue, "kept", delivery_mode=2)
    with pytest.raises(NackError):
        client.publish(queue, "refused")
    client.get(queue).ack()
    client.ready(queue)
    for _ in range(2):
        node.restart()
        eventually(lambda: account(node, queue), {
            "entered": 4, "refused": 1, "acknowledged consumed": 1, "restart discarded": 2})


def test_a_new_leader_has_the_same_account(start_cluster):
    first, second, _ = start_cluster()
    client = first.connect()
    queue = client.queue("quorum", LIMITS)
    full = client.queue("quorum", {"x-max-length": 0, "x-overflow": "reject-publish"})
    with pytest.raises(NackError):
        client.publish(full, "refused")
    die_in_every_way(client, queue)
    first.stop()
    eventually(lambda: account(second, queue), deaths_as("discarded"))
    eventually(lambda: account(second, full), {"entered": 0, "refused": 1})


def lose_messages(client, kind):
    dropping = client.queue(kind, {"x-max-length": 0})
    refusing = client.queue(kind, {"x-max-length": 0, "x-overflow": "reject-publish"})
    client.publish(dropping, "a")
    with pytest.raises(NackError):
        client.publish(refusing, "c")
    client.ready(dropping)
    return dropping, refusing


def await_findings(node, dropping, refusing):
    eventually(lambda: (finding(node, dropping, "queue_discarding") or {}).get("discarded"), {"maxlen": 1})
    eventually(lambda: (finding(node, refusing, "queue_refusing") or {}).get("refused"), 1)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_the_findings_outlast_a_restart(start_broker, kind):
    node = start_broker()
    queues = lose_messages(node.connect(), kind)
    node.restart()
    await_findings(node, *queues)


def test_the_findings_outlast_a_move_and_a_change_of_leader(start_cluster):
    first, second, _ = start_cluster()
    classic, quorum = (lose_messages(first.connect(), kind) for kind in ("classic", "quorum"))
    for queue in classic:
        first.ctl("move_queue", queue, second.name)
    first.stop()
    await_findings(second, *classic)
    await_findings(second, *quorum)
