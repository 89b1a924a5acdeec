"""coneyctl's commands for finding and rescuing messages."""
import json
import re

import pika
import pytest
from stalls import stalled_disk
from support import dead_letters_to, eventually


@pytest.fixture
def amqp(connect, vhost):
    return connect(vhost=vhost)


@pytest.fixture
def run(ctl, vhost):
    return lambda *arguments: ctl("-q", "-p", vhost, *arguments)


def test_doctor_gives_each_finding_with_its_remedy(amqp, run):
    queue = amqp.queue(arguments={"x-dead-letter-exchange": "nowhere"})
    [finding] = [found for found in json.loads(run("doctor", "--formatter", "json"))["findings"]
                 if found.get("queue") == queue]
    assert f"[critical] {finding['message']}\n  {finding['remedy']}\n" in run("doctor")


def test_browsing_pages_searches_and_takes_nothing(amqp, run):
    queue = amqp.queue()
    amqp.publish(queue, "one", "two\x1b[2J", "three")
    first = run("browse_queue", queue, "--count", "2", "--formatter", "json")
    assert [message["payload"] for message in json.loads(first)["messages"]] == ["one", "two\x1b[2J"]
    rest = run("browse_queue", queue, "--position", json.loads(first)["next_position"])
    assert re.findall(r"body .*: (.*)", rest) == ["three"]
    assert re.findall(r"body .*: (.*)", run("browse_queue", queue, "--body", "tw")) == [r"two\x1b[2J"]
    assert amqp.drain(queue) == ["one", "two\x1b[2J", "three"]


def test_delayed_messages_can_be_browsed(amqp, run):
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    amqp.publish("key", "later", exchange=exchange, headers={"x-delay": 3_600_000})
    assert "): later\n" in run("browse_delayed", exchange)


def test_a_dead_letter_is_shown_with_its_history_and_replayed(amqp, run):
    parked = amqp.queue()
    work = amqp.queue(arguments=dead_letters_to(parked))
    amqp.publish(work, "payment")
    amqp.channel.basic_reject(amqp.get(work).method.delivery_tag, requeue=False)
    eventually(lambda: amqp.ready(parked), 1)
    assert f"died in '{work}': rejected, count 1" in run("browse_queue", parked)
    assert run("replay_dead_letters", parked).startswith("Replayed 1 messages, and left 0")
    assert amqp.drain(work) == ["payment"]


def test_a_move_takes_only_what_matches_and_reports_a_refusal(broker, amqp, run, vhost):
    source, small = amqp.queue(), amqp.queue(arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    amqp.publish(source, "a1", "b1", "a2", "a3")
    assert run("move_messages", source, small, "--body", "a", "--count", "2") == "Moved 2 messages\n"
    refused = broker.try_ctl("-p", vhost, "move_messages", source, small)
    assert refused.returncode == 69 and "the transfer failed" in refused.stderr
    assert sorted(row["state"] for row in json.loads(run("list_transfers", "--formatter", "json"))) == [
        "done", "failed"]
    eventually(lambda: amqp.ready(source), 2)
    assert (amqp.drain(small), amqp.drain(source)) == (["a1", "a2"], ["b1", "a3"])


def test_a_route_is_explained_and_a_miss_remembered(amqp, run, vhost):
    queue = amqp.bound_queue("amq.topic", "order.*")
    assert run("explain_route", "amq.topic", "order.paid").endswith(f"It reaches [{queue}].\n")
    assert run("explain_route", "", "typo").endswith("It reaches no queue.\n")
    amqp.publish("odrer.paid", "1", "2", exchange="amq.topic")
    assert re.fullmatch(rf"{vhost}\tamq.topic\todrer.paid\t2\t20\d\d-.*Z\n", run("list_unroutable", "--silent"))


def test_a_paused_queue_delivers_once_resumed(amqp, run):
    queue = amqp.queue(arguments={"x-max-length": 9})
    run("pause_queue", queue)
    consumer = amqp.consume(queue)
    amqp.publish(queue, "held")
    assert consumer.is_idle()
    assert "max-length\t9\targument\t\n" in run("queue_settings", queue)
    run("resume_queue", queue)
    assert consumer.next().body == b"held"


def test_a_cancelled_move_stops_and_loses_nothing(start_broker):
    broker = start_broker()
    client, count = broker.connect(), 1000
    source, destination = client.queue(), client.queue()
    channel = client.connection.channel()
    for _ in range(count):
        channel.basic_publish("", source, "m", pika.BasicProperties(delivery_mode=2))
    eventually(lambda: client.ready(source), count)
    with stalled_disk(broker):  # so that the move cannot end by itself
        transfer = broker.http.post("queues", "/", source, "move", destination=destination)["id"]
        broker.ctl("cancel_transfer", transfer)
    eventually(lambda: broker.http.get("transfers", "/", transfer)["state"], "cancelled")
    moved = broker.http.get("transfers", "/", transfer)["moved"]
    assert (client.ready(source), client.ready(destination)) == (count - moved, moved) and moved < count
    assert "no such transfer" in broker.try_ctl("cancel_transfer", "unknown").stderr
