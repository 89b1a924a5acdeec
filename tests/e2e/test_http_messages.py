"""Publishing and getting over HTTP: the answer says what happened, and why."""
import pytest

from support import eventually

FULL = {"x-max-length": 0, "x-overflow": "reject-publish"}


def publish(http, exchange, key="", **properties):
    return http.request("POST", "exchanges", "/", exchange, "publish",
                        json={"routing_key": key, "payload": "hello", "properties": properties})


def get(http, queue, count=1, ackmode="ack_requeue_true", **more):
    return http.request("POST", "queues", "/", queue, "get", json={"count": count, "ackmode": ackmode} | more)


@pytest.mark.parametrize("name", ["mesage_id", "content-type", "Priority", ""])
def test_a_misspelt_property_is_refused_by_name(amqp, http, name):
    queue = amqp.queue()
    answer = publish(http, "amq.default", queue, **{name: "1"})
    assert answer.status_code == 400 and f"no property '{name}'" in answer.json()["reason"]
    assert amqp.ready(queue) == 0


def test_a_queue_is_not_declared_with_two_types(http):
    answer = http.request("PUT", "queues", "/", "two-types",
                          json={"type": "quorum", "durable": True, "arguments": {"x-queue-type": "classic"}})
    assert answer.status_code == 400 and "x-queue-type" in answer.json()["reason"]


def test_a_publish_that_only_some_queues_take_says_so(amqp, http):
    exchange, full = amqp.exchange("fanout"), amqp.queue(arguments=FULL)
    amqp.channel.queue_bind(full, exchange)
    reason = publish(http, exchange).json()["reason"]
    assert reason.startswith("Unable to publish message. Check queue limits.") and full in reason

    other = amqp.bound_queue(exchange)
    answer = publish(http, exchange)
    assert answer.status_code == 400
    assert "stored in 1 of the 2 queues" in answer.json()["reason"] and full in answer.json()["reason"]
    assert amqp.drain(other) == ["hello"]


def test_a_queue_on_a_dead_node_is_neither_full_nor_missing(start_cluster):
    a, _, c = start_cluster()
    a.http.put("queues", "/", "stranded", durable=True, node=c.name, arguments={"x-queue-type": "classic"})
    a.http.put("queues", "/", "other", durable=True, node=a.name)
    transfer = c.http.post("queues", "/", "stranded", "move", destination="other")
    c.kill()
    eventually(lambda: a.http.get("queues", "/", "stranded")["state"], "down")
    queue = ["queues", "/", "stranded"]
    for answer in [publish(a.http, "amq.default", "stranded"), get(a.http, "stranded"),
                   a.http.request("POST", *queue, "browse"), a.http.request("DELETE", *queue, "contents"),
                   a.http.request("POST", *queue, "move", json={"destination": "other"})]:
        reason = answer.json()["reason"]
        assert answer.status_code == 503 and c.name in reason and "limit" not in reason, answer.url
    # Another node takes the move over, unless it had ended before the kill.
    answer = a.http.request("GET", "transfers", "/", transfer["id"])
    assert answer.json()["id"] == transfer["id"] if answer.ok else answer.status_code == 503 and c.name in answer.text


@pytest.mark.parametrize("retry", ["all", "returned"])
def test_messages_that_are_put_back_do_not_wait_for_the_retry_delay(amqp, http, kind, retry):
    queue = amqp.queue(kind, {"x-delayed-retry-type": retry, "x-delayed-retry-min": 600_000})
    amqp.publish(queue, "first", "second")
    assert [message["payload"] for message in get(http, queue, 2).json()] == ["first", "second"]
    again = get(http, queue, 2).json()
    assert [(message["payload"], message["redelivered"]) for message in again] == [("first", True), ("second", True)]


def test_a_get_from_a_paused_queue_does_not_call_it_empty(amqp, http):
    queue = amqp.queue()
    amqp.publish(queue, "waiting")
    http.post("queues", "/", queue, "pause")
    answer = get(http, queue)
    assert answer.status_code == 400 and "is paused" in answer.json()["reason"]


def test_a_get_that_stops_at_its_size_limit_says_so(amqp, http):
    queue = amqp.queue()
    amqp.publish(queue, *[bytes(12 << 20)] * 4)
    answer = get(http, queue, 10, "ack_requeue_false", truncate=1)
    assert (len(answer.json()), answer.headers.get("X-Limit-Reached")) == (3, "32 MiB")
    answer = get(http, queue, 10, truncate=1)
    assert (len(answer.json()), answer.headers.get("X-Limit-Reached")) == (1, None)
