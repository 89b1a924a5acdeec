"""The exchange types x-random, x-local-random and x-recent-history."""
import pytest

from support import closes_channel, eventually


def numbers(start, stop):
    return [str(number) for number in range(start, stop)]


@pytest.mark.parametrize("exchange_type", ["x-random", "x-local-random"])
def test_a_random_exchange_gives_each_message_to_one_of_its_queues(amqp, exchange_type):
    exchange = amqp.exchange(exchange_type)
    queues = [amqp.bound_queue(exchange) for _ in range(3)]
    amqp.publish("any key", *numbers(0, 150), exchange=exchange)
    shares = [amqp.drain(queue) for queue in queues]
    assert sorted(sum(shares, []), key=int) == numbers(0, 150)
    assert min(map(len, shares)) >= 15


@pytest.mark.parametrize("queue_type, key", [("classic", "a key"), ("quorum", "")])
def test_a_local_random_exchange_binds_only_classic_queues_and_without_a_key(amqp, queue_type, key):
    exchange, queue = amqp.exchange("x-local-random"), amqp.queue(queue_type)
    with closes_channel(406, "PRECONDITION_FAILED - *"):
        amqp.channel.queue_bind(queue, exchange, key)


@pytest.mark.parametrize("arguments, kept", [(None, 20), ({"x-recent-history-length": 3}, 3)], ids=["default", "3"])
def test_a_recent_history_exchange_gives_a_new_queue_its_last_messages_and_then_all(amqp, arguments, kept):
    exchange = amqp.exchange("x-recent-history", arguments)
    early = amqp.bound_queue(exchange, "ignored")
    amqp.publish("any key", *numbers(0, 30), exchange=exchange)
    late = amqp.bound_queue(exchange)
    eventually(lambda: amqp.ready(late), kept)
    amqp.publish("any key", "30", exchange=exchange)
    assert (amqp.drain(early), amqp.drain(late)) == (numbers(0, 31), numbers(30 - kept, 31))


def test_a_message_can_ask_to_be_left_out_of_the_recent_history(amqp):
    exchange = amqp.exchange("x-recent-history")
    early = amqp.bound_queue(exchange)
    amqp.publish("", "passing", exchange=exchange, headers={"x-recent-history-no-store": True})
    amqp.publish("", "kept", exchange=exchange)
    assert amqp.consume(amqp.bound_queue(exchange)).next().body == b"kept"
    assert amqp.drain(early) == ["passing", "kept"]


def test_the_recent_history_goes_with_its_exchange(amqp):
    exchange = amqp.exchange("x-recent-history")
    amqp.publish("", "old", exchange=exchange)
    amqp.channel.exchange_delete(exchange)
    amqp.channel.exchange_declare(exchange, "x-recent-history", durable=True)
    amqp.publish("", "new", exchange=exchange)
    assert amqp.consume(amqp.bound_queue(exchange)).next().body == b"new"


@pytest.mark.parametrize("length", [0, -1, "ten"])
def test_the_length_of_a_recent_history_must_be_a_positive_number(amqp, length):
    with closes_channel(406, "PRECONDITION_FAILED - *'x-recent-history-length' must be a positive integer"):
        amqp.exchange("x-recent-history", {"x-recent-history-length": length})


def test_a_recent_history_has_a_limit(amqp):
    with closes_channel(406, "PRECONDITION_FAILED - *'x-recent-history-length' may be at most 10000"):
        amqp.exchange("x-recent-history", {"x-recent-history-length": 10001})


def test_a_history_keeps_16_mib(amqp):
    exchange = amqp.exchange("x-recent-history")
    amqp.publish("", *(letter * 6_000_000 for letter in "abc"), exchange=exchange)
    assert [body[0] for body in amqp.drain(amqp.bound_queue(exchange))] == ["b", "c"]


def test_a_history_is_replayed_once_and_through_exchanges(amqp):
    history, before, after = amqp.exchange("x-recent-history"), amqp.exchange("fanout"), amqp.exchange("direct")
    amqp.channel.exchange_bind(history, before)
    amqp.publish("wanted", "1", exchange=before)
    amqp.publish("other", "2", exchange=before)
    queue = amqp.bound_queue(after, "wanted")
    for _ in range(2):
        amqp.channel.exchange_bind(after, history)
    assert amqp.drain(queue) == ["1"]


def test_dead_letters_and_delayed_messages_enter_a_history_once(amqp):
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "x-recent-history"})
    early = amqp.bound_queue(exchange)
    amqp.publish("", "delayed", exchange=exchange, headers={"x-delay": 20})
    eventually(lambda: amqp.ready(early), 1)
    amqp.publish(amqp.queue(arguments={"x-message-ttl": 0, "x-dead-letter-exchange": exchange}), "dead")
    eventually(lambda: amqp.ready(early), 2)
    assert amqp.drain(amqp.bound_queue(exchange)) == ["delayed", "dead"]


def test_a_local_random_exchange_is_not_bound_to_an_exchange(amqp):
    with closes_channel(406, "PRECONDITION_FAILED - *classic queue*"):
        amqp.channel.exchange_bind(amqp.exchange("fanout"), amqp.exchange("x-local-random"))
