"""Quorum queues: poison messages, safe dead-lettering, delayed retry and priorities."""
import time

import pytest
from pika.exceptions import NackError

from support import bodies, closes_channel, dead_letters_to, deaths, eventually, unique

AT_LEAST_ONCE = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}


def delay_of(give_back, consumer):
    """Requeues a delivery; returns the seconds it took to come again, and the new delivery."""
    started = time.monotonic()
    give_back(requeue=True)
    again = consumer.next()
    return time.monotonic() - started, again


# Poison messages


@pytest.mark.parametrize("arguments, deliveries", [({"x-delivery-limit": 3}, 4), ({}, 21)], ids=["3", "default"])
def test_a_rejected_message_is_delivered_once_more_than_the_limit_and_then_dead_lettered(amqp, arguments, deliveries):
    dead = amqp.queue()
    queue = amqp.queue("quorum", arguments | dead_letters_to(dead))
    amqp.publish(queue, "poison")
    consumer, counts = amqp.consume(queue), []
    for _ in range(deliveries):
        message = consumer.next()
        counts.append(message.headers.get("x-delivery-count"))
        message.reject(requeue=True)
    assert counts == [None, *range(1, deliveries)]
    assert deaths(amqp.consume(dead).next()) == [(queue, "delivery_limit", 1)]
    assert consumer.is_idle()


def test_a_consumer_crash_counts_as_a_failed_delivery(amqp, connect):
    dead = amqp.queue()
    queue = amqp.queue("quorum", {"x-delivery-limit": 3} | dead_letters_to(dead))
    amqp.publish(queue, "poison")
    for expected in [None, 1, 2, 3]:
        doomed = connect()
        assert doomed.consume(queue).next().headers.get("x-delivery-count") == expected
        doomed.crash()
    assert deaths(amqp.consume(dead).next()) == [(queue, "delivery_limit", 1)]


def test_without_a_dead_letter_exchange_a_poison_message_is_dropped(amqp):
    queue = amqp.queue("quorum", {"x-delivery-limit": 1})
    amqp.publish(queue, "poison", "healthy")
    consumer = amqp.consume(queue, prefetch=1)
    for _ in range(2):
        consumer.next().reject(requeue=True)
    healthy = consumer.next()
    healthy.ack()
    assert healthy.body == b"healthy"
    assert consumer.is_idle()


def test_a_nack_with_requeue_never_reaches_the_delivery_limit(amqp):
    queue = amqp.queue("quorum", {"x-delivery-limit": 3})
    amqp.publish(queue, "m")
    consumer = amqp.consume(queue)
    for _ in range(254):
        consumer.next().nack(requeue=True)
    assert consumer.next().headers == {"x-acquired-count": 254}


def test_x_acquired_count_counts_every_return_and_x_delivery_count_only_failures(amqp):
    queue = amqp.queue("quorum")
    amqp.publish(queue, "m")
    consumer = amqp.consume(queue)
    consumer.next().nack(requeue=True)
    consumer.next().reject(requeue=True)
    consumer.next().nack(requeue=True)
    assert consumer.next().headers == {"x-acquired-count": 3, "x-delivery-count": 1}


def test_a_consumer_that_outstays_its_timeout_is_cancelled_and_its_message_passed_on(amqp, connect):
    queue = amqp.queue("quorum")
    amqp.publish(queue, "m")
    stuck = connect().consume(queue, arguments={"x-consumer-timeout": 1000})
    stuck.next()
    assert amqp.consume(queue).next().headers == {"x-acquired-count": 1}
    eventually(stuck.is_cancelled)
    assert stuck.channel.is_open


# Dead-lettering at least once


def test_at_least_once_dead_lettering_moves_every_poison_message_to_its_target(amqp):
    dlx, dead = amqp.exchange("fanout"), amqp.queue("quorum")
    amqp.channel.queue_bind(dead, dlx)
    queue = amqp.queue("quorum", AT_LEAST_ONCE | {"x-delivery-limit": 5, "x-dead-letter-exchange": dlx})
    amqp.publish(queue, *"123")
    consumer = amqp.consume(queue)
    for _ in range(3 * 6):
        consumer.next().reject(requeue=True)
    letters = amqp.consume(dead).take(3)
    assert sorted(bodies(letters)) == list("123")
    assert [deaths(letter) for letter in letters] == [[(queue, "delivery_limit", 1)]] * 3


@pytest.mark.parametrize("strategy, fills_up", [("at-least-once", True), ("at-most-once", False)])
def test_only_at_least_once_keeps_dead_letters_that_have_nowhere_to_go(amqp, strategy, fills_up):
    arguments = {"x-dead-letter-strategy": strategy, "x-overflow": "reject-publish", "x-max-length": 2}
    queue = amqp.queue("quorum", arguments | dead_letters_to(unique("missing")))
    consumer, nacked = amqp.consume(queue), False
    try:
        for _ in range(20):
            amqp.publish(queue, "m")
            consumer.next().reject(requeue=False)
    except NackError:
        nacked = True
    assert nacked == fills_up


def test_a_full_quorum_queue_with_reject_publish_nacks_and_keeps_what_it_confirmed(amqp):
    queue, confirmed = amqp.queue("quorum", {"x-max-length": 3, "x-overflow": "reject-publish"}), []
    with pytest.raises(NackError):
        for body in map(str, range(20)):
            amqp.publish(queue, body)
            confirmed.append(body)
    assert len(confirmed) >= 3  # the limit may be overshot while the publisher is being told
    assert amqp.drain(queue) == confirmed


# Delayed retry


def test_a_nacked_message_comes_again_after_the_minimum_delay(amqp):
    queue = amqp.queue("quorum", {"x-delayed-retry-type": "all", "x-delayed-retry-min": 500})
    amqp.publish(queue, "m")
    consumer = amqp.consume(queue)
    delay, again = delay_of(consumer.next().nack, consumer)
    assert delay > 0.49
    assert (again.body, again.method.redelivered) == (b"m", True)


def test_the_delay_grows_with_each_failure_up_to_the_maximum(amqp):
    queue = amqp.queue("quorum", {"x-delayed-retry-type": "all", "x-delayed-retry-min": 200,
                                  "x-delayed-retry-max": 600})
    amqp.publish(queue, "m")
    consumer = amqp.consume(queue)
    message, delays = consumer.next(), []
    for failures in range(1, 10):
        delay, message = delay_of(message.reject, consumer)
        assert delay > min(0.2 * failures, 0.6) - 0.01
        delays.append(delay)
    assert min(delays[-2:]) < 1.5  # with no maximum they would be 1.6 and 1.8


@pytest.mark.parametrize("retry_type, undelayed", [
    ("all", []), ("failed", ["nacked"]), ("returned", ["rejected"]), ("disabled", ["nacked", "rejected"]),
])
def test_the_retry_type_chooses_which_returns_wait_while_other_messages_flow(amqp, retry_type, undelayed):
    queue = amqp.queue("quorum", {"x-delayed-retry-type": retry_type, "x-delayed-retry-min": 600000})
    amqp.publish(queue, "nacked", "rejected")
    consumer = amqp.consume(queue)
    first, second = consumer.take(2)
    first.nack(requeue=True)
    second.reject(requeue=True)
    amqp.publish(queue, "new")
    assert sorted(bodies(consumer.take(len(undelayed) + 1))) == sorted(undelayed + ["new"])
    assert consumer.is_idle()


# Priorities


def test_an_urgent_message_overtakes_normal_ones_without_any_argument(amqp):
    queue = amqp.queue("quorum")
    amqp.publish(queue, "first", "second")
    amqp.publish(queue, "urgent", priority=9)
    assert amqp.drain(queue) == ["urgent", "first", "second"]


def test_priorities_are_strict_up_to_31_and_default_to_4(amqp):
    queue = amqp.queue("quorum")
    for priority in [0, 3, None, 5, 31, 200, 30, 4]:
        amqp.publish(queue, str(priority), priority=priority)
    assert amqp.drain(queue) == ["31", "200", "30", "5", "None", "4", "3", "0"]


# Declaration


@pytest.mark.parametrize("options, complaint", [
    ({"exclusive": True}, "property 'exclusive-owner'"),
    ({"auto_delete": True}, "property 'auto-delete'"),
    ({"arguments": {"x-max-priority": 5}}, "arg 'x-max-priority'"),
    ({"arguments": {"x-max-age": "1h"}}, "arg 'x-max-age'"),
])
def test_a_quorum_queue_refuses_what_belongs_to_other_queue_types(amqp, options, complaint):
    name = unique("queue")
    with closes_channel(406, f"PRECONDITION_FAILED - invalid {complaint} for {amqp.describe(name)}*"):
        amqp.queue("quorum", name=name, **options)


def test_the_default_queue_type_of_a_vhost_applies_when_none_is_asked_for(connect, http, vhost):
    client = connect(vhost=vhost)
    before = client.queue(None)
    http.put("vhosts", vhost, default_queue_type="quorum")
    after, explicit = client.queue(None), client.queue("classic")
    types = {queue["name"]: queue["type"] for queue in http.get("queues", vhost)}
    assert types == {before: "classic", after: "quorum", explicit: "classic"}
