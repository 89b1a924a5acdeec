"""Finding one message, and removing it or its consumer."""
import pytest

from support import bodies, dead_letters_to, deaths, eventually


@pytest.fixture
def broker(nodes):
    return nodes[0]


def browse(node, queue, **request):
    return node.http.post("queues", "/", queue, "browse", **request)["messages"]


def states(node, queue):
    return [(message["payload"], message["state"]) for message in browse(node, queue)]


def finding(node, queue, kind, **thresholds):
    seen = []

    def is_there():
        found = node.http.call("GET", "doctor", "/", queue, params=thresholds)["findings"]
        seen[:] = [row for row in found if row["kind"] == kind]
        return bool(seen)

    eventually(is_there)
    return seen[0]


def test_browsing_shows_who_holds_a_message_and_for_how_long(nodes, amqp, connect, kind):
    queue = amqp.queue(kind)
    amqp.publish(queue, "consumed", "got", "ready")
    consumer = connect(nodes[1]).consume(queue, prefetch=1)
    consumer.next()
    amqp.get(queue)
    consumed, got, ready = browse(nodes[2], queue)
    assert [message["state"] for message in (consumed, got, ready)] == ["held", "held", "ready"]
    assert (consumed["held_by"]["consumer_tag"], consumed["held_by"]["node"]) == (consumer.tag, nodes[1].name)
    assert (got["held_by"]["consumer_tag"], got["held_by"]["channel_details"]["user"]) == (None, "guest")
    eventually(lambda: browse(nodes[2], queue)[0]["held_for_ms"] > consumed["held_for_ms"] + 20)
    assert f"ms by consumer '{consumer.tag}' of user 'guest'" in nodes[2].ctl("browse_queue", queue, "--body", "cons")
    assert "held" not in nodes[2].ctl("browse_queue", queue, "--no-held")


@pytest.mark.parametrize("command, outcome", [
    ("delete_message", "discarded"), ("dead_letter_message", "dead_lettered")])
def test_one_message_is_removed_whether_it_is_held_or_ready(nodes, amqp, connect, kind, command, outcome):
    parked = amqp.queue()
    queue = amqp.queue(kind, dead_letters_to(parked))
    amqp.publish(queue, "held", "stays", "ready", "stays too")
    holder = connect(nodes[1])
    held = holder.get(queue)
    ids = [message["id"] for message in browse(nodes[2], queue)]
    for chosen in ids[0], ids[2]:
        nodes[2].ctl(command, queue, chosen)
    held.nack(requeue=True)
    assert holder.drain(queue) == ["stays", "stays too"]
    eventually(lambda: nodes[0].http.get("queues", "/", queue)["messages"], 0)
    left = nodes[0].http.get("queues", "/", queue)["messages_left"]
    assert {"reason": "deleted", "outcome": outcome, "count": 2} in left
    if outcome == "dead_lettered":
        assert deaths(amqp.get(parked)) == [(queue, "rejected", 1)]
    assert amqp.drain(parked) == ["ready"] * (outcome == "dead_lettered")
    assert "no longer in the queue" in nodes[2].try_ctl(command, queue, ids[0]).stderr


def test_a_released_message_goes_to_another_consumer_and_its_old_tag_does_nothing(nodes, amqp, connect, kind):
    queue = amqp.queue(kind, {"x-return-limit": 1})
    amqp.publish(queue, "m")
    stuck_client = connect(nodes[1])
    stuck = stuck_client.consume(queue, prefetch=1)
    old = stuck.next()
    other = connect(nodes[1]).consume(queue)
    nodes[2].ctl("release_message", queue, browse(nodes[2], queue)[0]["id"])
    assert other.next().method.redelivered
    old.reject(requeue=False)
    stuck_client.ready(queue)
    assert browse(nodes[0], queue)[0]["held_by"]["consumer_tag"] == other.tag


def test_a_release_ends_the_wait_for_a_retry(nodes, amqp, kind):
    queue = amqp.queue(kind, {"x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000})
    amqp.publish(queue, "m")
    amqp.get(queue).nack(requeue=True)
    eventually(lambda: states(nodes[1], queue), [("m", "delayed")])
    nodes[1].ctl("release_message", queue, browse(nodes[1], queue)[0]["id"])
    assert amqp.drain(queue) == ["m"]


def test_a_dead_letter_that_waits_can_be_seen_and_deleted(nodes, amqp, kind):
    queue = amqp.queue(kind, dead_letters_to(amqp.queue(arguments={"x-max-length": 0, "x-overflow": "reject-publish"})))
    amqp.publish(queue, "m")
    amqp.get(queue).reject(requeue=False)
    eventually(lambda: states(nodes[1], queue), [("m", "dead_letter")])
    chosen = browse(nodes[1], queue)[0]["id"]
    assert "a dead letter already" in nodes[1].try_ctl("release_message", queue, chosen).stderr
    nodes[1].ctl("delete_message", queue, chosen)
    assert nodes[1].http.get("queues", "/", queue)["messages"] == 0


def test_an_action_that_cannot_be_done_says_why_and_changes_nothing(amqp, http, vhost):
    queue, other, stream = amqp.queue(), amqp.queue(), amqp.queue("stream")
    amqp.publish(queue, "m")
    amqp.publish(other, "m")
    chosen = http.post("queues", "/", queue, "browse")["messages"][0]["id"]
    http.put("users", vhost, password="p", tags="management")
    http.put("permissions", "/", vhost, configure=".*", write=".*", read="")
    amqp.consume(amqp.queue(name=vhost), consumer_tag="theirs")
    for method, path, login, status, reason in [
            ("POST", (queue, "messages", chosen, "dead-letter"), http.auth, 400, "has no dead-letter exchange"),
            ("DELETE", (other, "messages", chosen), http.auth, 404, "no longer in the queue"),
            ("DELETE", (queue, "messages", chosen.split("-")[0]), http.auth, 400, "the one that browsing shows"),
            ("DELETE", (queue, "messages", f"{2 ** 64 - 1}-1"), http.auth, 404, "no longer in the queue"),
            ("DELETE", (stream, "messages", "0"), http.auth, 400, "is a stream"),
            ("DELETE", (queue, "messages", chosen), (vhost, "p"), 401, "refused"),
            ("DELETE", (queue, "consumers", "nobody"), http.auth, 404, "no consumer 'nobody'"),
            ("DELETE", (vhost, "consumers", "theirs"), (vhost, "p"), 401, "another user's consumer")]:
        response = http.request(method, "queues", "/", *path, auth=login)
        assert response.status_code == status and reason in response.json()["reason"], response.text
    assert (amqp.ready(queue), amqp.ready(other)) == (1, 1)
    http.call("DELETE", "users", vhost)


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_cancelling_a_consumer_returns_its_messages_and_spares_its_channel(nodes, amqp, connect, kind):
    queue = amqp.queue(kind)
    client = connect(nodes[1])
    stuck = client.consume(queue, prefetch=5, consumer_tag="worker")
    amqp.publish(queue, "a", "b")
    held = stuck.take(2)
    namesake = amqp.consume(queue, prefetch=5, consumer_tag="worker")
    assert "name the channel too" in nodes[2].try_ctl("cancel_consumer", queue, "worker").stderr
    channel = next(row["channel_details"]["name"] for row in nodes[2].http.get("queues", "/", queue)["consumer_details"]
                   if row["messages_unacknowledged"] == 2)
    nodes[2].ctl("cancel_consumer", queue, "worker", "--channel", channel)
    eventually(stuck.is_cancelled)
    held[1].ack(multiple=True)
    client.publish(queue, "c")
    expected = ["c"] if kind == "stream" else ["a", "b", "c"]
    assert sorted(bodies(namesake.take(len(expected)))) == expected


def test_the_return_limit_counts_every_kind_of_return(nodes, amqp, connect, http, kind):
    parked = amqp.queue()
    queue = amqp.queue(kind, dead_letters_to(parked) | {"x-return-limit": 4})
    amqp.publish(queue, "poison", "sound")
    client = connect(nodes[1])
    client.get(queue).nack(requeue=True)
    client.get(queue).reject(requeue=True)
    client.get(queue)
    client.close()
    eventually(lambda: amqp.ready(queue), 2)
    assert amqp.get(queue).headers["x-acquired-count"] == 3
    amqp.get(queue).nack(multiple=True, requeue=True)
    eventually(lambda: amqp.ready(parked), 1)
    assert deaths(amqp.get(parked)) == [(queue, "delivery_limit", 1)]
    assert states(nodes[2], queue) == [("sound", "ready")]

    http.put("policies", "/", queue, pattern=queue, definition={"return-limit": 2})
    amqp.get(queue).nack(requeue=True)
    eventually(lambda: amqp.drain(parked), ["sound"])
    refused = http.request("PUT", "policies", "/", queue, json={"pattern": queue, "definition": {"return-limit": 0}})
    assert refused.status_code == 400
    http.call("DELETE", "policies", "/", queue)


def test_the_doctor_names_a_looping_message_and_a_remedy_that_works(nodes, amqp, connect, kind):
    queue = amqp.queue(kind, dead_letters_to(amqp.queue()) | {"x-delivery-limit": 3})
    amqp.publish(queue, "poison")
    consumer = connect(nodes[1]).consume(queue, prefetch=1)
    for _ in range(12):
        consumer.next().nack(requeue=True)
    consumer.next()
    found = finding(nodes[2], queue, "requeue_loop")
    assert found["id"] == browse(nodes[2], queue)[0]["id"] and found["id"] in found["message"]
    assert f"as consumer '{consumer.tag}'" in found["message"]
    assert "but not basic.nack. To end such loops, set 'return-limit' by a policy." in found["remedy"]
    nodes[2].ctl("dead_letter_message", queue, found["id"])
    assert nodes[2].http.call("GET", "doctor", "/", queue, params={"unacked_seconds": 0})["findings"] == []


@pytest.mark.parametrize("arguments, options, advised, not_advised", [
    ({}, {}, "Add consumers", "single active"),
    ({"x-single-active-consumer": True}, {}, "single active consumer", "Add consumers"),
    ({"x-max-length": 500, "x-overflow": "reject-publish"}, {"exclusive": True}, "exclusive consumer", "max-length")])
def test_a_growing_queue_names_its_heaviest_publishers_and_a_fitting_remedy(
        nodes, amqp, connect, arguments, options, advised, not_advised):
    queue = amqp.queue("classic", arguments)
    connect(nodes[1]).consume(queue, prefetch=1, **options)
    light, heavy = (connect(node, client_properties={"connection_name": name})
                    for node, name in zip(nodes[1:], ["light", "heavy"]))
    light.publish(queue, *"m" * 10)
    heavy.publish(queue, *"m" * 110)
    found = finding(nodes[0], queue, "queue_growing", waiting_seconds=0)
    assert [row["channel_details"]["user_provided_name"] for row in found["publishers"]] == ["heavy", "light"]
    assert found["message"].index("named 'heavy'") < found["message"].index("named 'light'")
    for remedy in found["remedy"], finding(nodes[0], queue, "prefetch_limited", waiting_seconds=0)["remedy"]:
        assert advised in remedy and not_advised not in remedy
    assert "guest\t\t110\t" in nodes[0].ctl("queue_publishers", queue)
    assert "guest\t1\t0\t0\t" in nodes[0].ctl("queue_deliveries", queue)


@pytest.mark.parametrize("kind, arguments, found, advised, not_advised", [
    ("classic", {}, "old_unacked", "set 'consumer-timeout'", "Its consumer timeout"),
    ("quorum", {}, "old_unacked", "after 1800000 ms", "set 'consumer-timeout'"),
    ("stream", {}, "old_unacked", "Other readers", "returns"),
    ("classic", {"x-max-priorty": 3}, "misspelt_argument", "no policy can", "give the setting by a policy")])
def test_a_remedy_fits_the_queue(lone_broker, kind, arguments, found, advised, not_advised):
    client = lone_broker.connect()
    queue = client.queue(kind, arguments)
    consumer = client.consume(queue, prefetch=1)
    client.publish(queue, "m")
    consumer.next()
    remedy = finding(lone_broker, queue, found, unacked_seconds=0)["remedy"]
    assert advised in remedy and not_advised not in remedy
    client.channel.queue_delete(queue)
    client.close()
