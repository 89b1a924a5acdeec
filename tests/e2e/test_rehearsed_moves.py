"""A move or a replay can be rehearsed and slowed, and a replay can go back to a message's first queue."""
import time

import pytest
from support import dead_letters_to, eventually
from test_troubleshooting import fill, outcome, payloads, run


@pytest.fixture(params=["one node", "three nodes"])
def broker(request):
    return request.getfixturevalue("lone_broker") if request.param == "one node" else request.getfixturevalue(
        "cluster")[1]


def parked_after_two_deaths(amqp, kind, *bodies):
    """Returns the queues work, retry and parked. The messages were rejected in the first two."""
    parked = amqp.queue(kind)
    retry = amqp.queue(kind, dead_letters_to(parked))
    work = amqp.queue(kind, dead_letters_to(retry))
    amqp.publish(work, *bodies)
    for queue in work, retry:
        consumer = amqp.consume(queue)
        for message in consumer.take(len(bodies)):
            message.reject(requeue=False)
        consumer.cancel()
    eventually(lambda: amqp.ready(parked), len(bodies))
    return work, retry, parked


def test_a_dry_run_counts_what_would_move_and_touches_nothing(amqp, http, ctl, kind):
    source, destination = amqp.queue(kind), amqp.queue(kind, {"x-max-length": 5})
    amqp.publish(destination, "old")
    numbers = fill(amqp, source, 30)
    done = run(http, "/", source, "move", destination=destination, dry_run=True, match={"body": "1"})
    assert (done["state"], done["dry_run"], done["moved"], done["remaining"]) == ("done", True, 12, 30)
    assert done["moved_by_queue"] == {destination: 12}
    assert f"'{destination}' has room for 4 of the 12 messages" in done["reason"]

    said = ctl("move_messages", source, destination, "--dry-run", "--count", "3")
    assert "Would move 3 messages" in said and "room" not in said
    assert (payloads(http, "/", source, count=100), amqp.drain(destination)) == (numbers, ["old"])
    assert not amqp.get(source).method.redelivered


def test_a_dry_run_fails_where_the_move_would(amqp, http):
    source = amqp.queue()
    amqp.publish(source, "m")
    done = run(http, "/", source, "move", destination=amqp.queue(arguments={"x-message-ttl": 0}), dry_run=True)
    assert (done["state"], done["moved"]) == ("failed", 0) and "TTL of 0" in done["error"]


def test_a_replay_reaches_the_queue_of_the_first_death(amqp, http, ctl, kind):
    work, retry, parked = parked_after_two_deaths(amqp, kind, "a", "b", "c")
    amqp.publish(parked, "never died")
    assert f"3 to '{retry}'" in ctl("replay_dead_letters", parked, "--dry-run")
    assert f"3 to '{work}'" in ctl("replay_dead_letters", parked, "--dry-run", "--to", "first")
    done = run(http, "/", parked, "replay", to="first")
    assert (done["moved_by_queue"], done["skipped_by_reason"]) == ({work: 3}, {"never_died": 1})
    first = amqp.get(work, auto_ack=True)
    assert (first.body, first.method.routing_key) == (b"a", work)
    assert (amqp.drain(work), amqp.drain(retry), amqp.drain(parked)) == (["b", "c"], [], ["never died"])


def test_a_rate_slows_a_move_down(amqp, http, kind):
    source, destination = amqp.queue(kind), amqp.queue(kind)
    numbers = fill(amqp, source, 21)
    began = time.monotonic()
    done = run(http, "/", source, "move", destination=destination, rate=40)
    assert time.monotonic() - began >= 0.45
    assert (done["rate"], amqp.drain(destination)) == (40, numbers)


def test_a_slow_move_can_be_cancelled(amqp, http):
    source, destination = amqp.queue(), amqp.queue()
    numbers = fill(amqp, source, 200)
    transfer = http.post("queues", "/", source, "move", destination=destination, rate=1)
    eventually(lambda: amqp.ready(destination) > 0)
    http.call("DELETE", "transfers", "/", transfer["id"])
    assert outcome(http, transfer)["state"] == "cancelled"
    assert amqp.drain(destination) + amqp.drain(source) == numbers


@pytest.mark.parametrize("action, member, value", [("move", "rate", 0), ("move", "to", "first"),
                                                   ("replay", "to", "second"), ("replay", "dry_run", "maybe")])
def test_a_bad_option_is_refused_by_name(amqp, http, action, member, value):
    order = {member: value} | ({"destination": amqp.queue()} if action == "move" else {})
    answer = http.request("POST", "queues", "/", amqp.queue(), action, json=order)
    assert answer.status_code == 400 and f"'{member}'" in answer.json()["reason"]
