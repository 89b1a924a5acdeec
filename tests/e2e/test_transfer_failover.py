"""Moves and replays through the loss of a leader, and replays into each overflow mode."""
import pytest

from stalls import slow_down_disk
from support import dead_letters_to, eventually
from test_troubleshooting import fill, outcome, payloads, run

LOCAL = {"x-queue-leader-locator": "client-local"}


def park(client, work, parked, count):
    """Makes `count` dead letters of `work`, and returns their bodies."""
    numbers = fill(client, work, count)
    eventually(lambda: client.ready(work), count)
    consumer = client.consume(work)
    last = consumer.take(count)[-1]
    consumer.cancel()
    last.nack(multiple=True, requeue=False)
    eventually(lambda: client.ready(parked), count)
    return numbers


@pytest.mark.parametrize("killed", [0, 1], ids=["source", "destination"])
@pytest.mark.parametrize("action", ["move", "replay"])
def test_a_transfer_goes_on_through_the_loss_of_a_leader(new_cluster, action, killed):
    cluster = new_cluster()
    for node in cluster:
        slow_down_disk(node, 15)
    cluster.start()
    http, client = cluster[2].http, cluster[1].connect()
    parked = cluster[0].connect().queue("quorum", LOCAL)
    work = client.queue("quorum", LOCAL | dead_letters_to(parked))
    numbers = park(client, work, parked, 4000)
    assert [http.get("queues", "/", queue)["leader"] for queue in (parked, work)] == [n.name for n in cluster[:2]]

    transfer = http.post("queues", "/", parked, action, **({"destination": work} if action == "move" else {}))
    eventually(lambda: http.get("transfers", "/", transfer["id"])["moved"] > 0)
    cluster[killed].kill()
    assert http.get("transfers", "/", transfer["id"])["state"] == "running"
    done = outcome(http, transfer)
    assert (done["state"], done["moved"], done["reason"]) == ("done", 4000, None)
    assert payloads(http, "/", work, count=1000) == numbers
    eventually(lambda: http.get("queues", "/", parked).get("messages"), 0)


@pytest.mark.parametrize("kind, overflow", [("classic", "drop-head"), ("classic", "reject-publish"),
                                            ("classic", "reject-publish-dlx"), ("quorum", "drop-head"),
                                            ("quorum", "reject-publish")])
def test_a_replay_fills_its_queue_and_leaves_the_rest(connect, http, vhost, kind, overflow):
    client = connect(vhost=vhost)
    parked = client.queue(kind)
    work = client.queue(kind, dead_letters_to(parked))
    numbers = park(client, work, parked, 30)
    client.publish(work, *"abc")
    http.put("policies", vhost, "limit", pattern=work, definition={"max-length": 5, "overflow": overflow})
    done = run(http, vhost, parked, "replay")
    assert (done["moved"], done["remaining"]) == (2, 28) and "full" in done["reason"]
    assert (client.drain(work), client.drain(parked)) == (list("abc01"), numbers[2:])


def start_slowly(http, source, **request):
    transfer = http.post("queues", "/", source, "move", rate=100, **request)
    eventually(lambda: http.get("transfers", "/", transfer["id"])["moved"] > 0)
    return transfer


def await_resumed(http):
    """A transfer that had ended before its node did is forgotten, so there may be none."""
    eventually(lambda: all(row["state"] == "done" and "resumed" in row["reason"] for row in http.get("transfers")))


def test_another_node_goes_on_with_a_transfer_and_leaves_what_came_later(start_cluster):
    cluster = start_cluster()
    client = cluster[0].connect()
    source, destination = client.queue("quorum"), client.queue("quorum")
    numbers = fill(client, source, 300)
    start_slowly(cluster[2].http, source, destination=destination)
    client.publish(source, "later")
    cluster[2].kill()
    await_resumed(cluster[0].http)
    assert list(dict.fromkeys(payloads(cluster[0].http, "/", destination, count=1000))) == numbers
    assert client.drain(source) == ["later"]


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_a_resumed_transfer_never_exceeds_its_count(start_broker, kill):
    broker = start_broker()
    client = broker.connect()
    source, destination = client.queue("quorum"), client.queue("quorum")
    fill(client, source, 400)
    start_slowly(broker.http, source, destination=destination, count=200)
    await_resumed(broker.restart(kill=kill).http)
    assert (140 if kill else 200) <= 400 - broker.connect().ready(source) <= 200


def test_a_cancelled_transfer_does_not_come_back(start_broker):
    broker = start_broker()
    client = broker.connect()
    source, destination = client.queue(), client.queue()
    fill(client, source, 3000)
    transfer = start_slowly(broker.http, source, destination=destination)
    broker.http.call("DELETE", "transfers", "/", transfer["id"])
    assert outcome(broker.http, transfer)["state"] == "cancelled"
    assert broker.restart(kill=True).http.get("transfers") == []
