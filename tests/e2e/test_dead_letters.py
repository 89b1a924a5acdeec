"""Dead letters and delayed messages whose targets are full, silent or gone, or would multiply them."""
import pika
import pytest
from support import QUIET, bodies, dead_letters_to, eventually, unique

AT_LEAST_ONCE = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
NO_ROOM = {"x-max-length": 0, "x-overflow": "reject-publish"}
EXPIRING = {"x-message-ttl": 0}


def numbers(count):
    return [str(number) for number in range(count)]


def publish_all(client, keys, exchange="", body="m", **properties):
    with client.connection.channel() as channel:
        channel.tx_select()
        for key in keys:
            channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties))
        channel.tx_commit()


def counts(http, queue, *names):
    row = http.get("queues", "/", queue)
    return [row.get(name) for name in names]


def bound(client, exchange, key="", kind="classic", arguments=None):
    queue = client.queue(kind, arguments)
    client.channel.queue_bind(queue, exchange, key)
    return queue


def test_every_total_counts_waiting_dead_letters_and_retries_and_a_purge_takes_them(start_broker):
    broker = start_broker()
    client = broker.connect()
    retrying = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 600000}
    queue = client.queue("quorum", AT_LEAST_ONCE | retrying | dead_letters_to("late"))
    client.publish(queue, *numbers(6))
    for requeue in (False, False, False, True, True):
        client.get(queue).nack(requeue=requeue)
    eventually(lambda: counts(broker.http, queue, "messages", "messages_dlx", "messages_delayed"), [6, 3, 2])
    assert broker.http.get("overview")["queue_totals"]["messages"] == 6
    assert client.channel.queue_purge(queue).method.message_count == 6
    assert counts(broker.http, queue, "messages") == [0]
    client = broker.restart().connect()
    assert client.consume(client.queue(name="late")).is_idle()


def test_a_purge_takes_the_dead_letters_that_wait_for_room(amqp, http):
    dead = amqp.queue("classic", {"x-max-length": 1, "x-overflow": "reject-publish"})
    queue = amqp.queue("classic", EXPIRING | dead_letters_to(dead))
    amqp.publish(queue, *numbers(5))
    eventually(lambda: counts(http, queue, "messages_dlx"), [4])
    assert amqp.channel.queue_purge(queue).method.message_count == 4
    amqp.publish(queue, "later")
    assert bodies(amqp.consume(dead).take(2)) == ["0", "later"]


def test_dead_letters_wait_in_order_for_a_target_with_little_room(amqp, kind):
    dead = amqp.queue(kind, {"x-max-length": 7, "x-overflow": "reject-publish"})
    queue = amqp.queue(kind, EXPIRING | dead_letters_to(dead))
    amqp.publish(queue, *numbers(60))
    got = []
    eventually(lambda: got.extend(amqp.drain(dead)) or got, numbers(60))


@pytest.fixture
def leaderless(start_cluster):
    """A client of a cluster that works, a queue of it that has no majority, and the node that it needs."""
    cluster = start_cluster()
    queue = cluster[2].connect().queue("quorum", {"x-quorum-initial-group-size": 1})
    client = cluster[0].connect()
    cluster[2].kill()
    return client, queue, cluster[2]


def test_an_at_least_once_dead_letter_outlasts_a_target_with_no_majority(leaderless):
    client, dead, _ = leaderless
    queue = client.queue("quorum", AT_LEAST_ONCE | EXPIRING | dead_letters_to(dead))
    client.publish(queue, *numbers(5))
    client.connection.sleep(QUIET)
    client.channel.queue_delete(dead)
    assert bodies(client.consume(client.queue(name=dead)).take(5)) == numbers(5)


@pytest.mark.parametrize("source", ["dead letters", "delayed messages"])
def test_a_target_with_no_majority_holds_up_no_other(leaderless, source):
    client, stuck, node = leaderless
    if source == "dead letters":
        exchange, entrance = client.exchange("direct"), client.exchange("fanout")
        bound(client, entrance, arguments=EXPIRING | {"x-dead-letter-exchange": exchange})
    else:
        exchange = entrance = client.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    client.channel.queue_bind(stuck, exchange, "stuck")
    healthy = bound(client, exchange, "healthy")
    publish_all(client, ["stuck"] * 10000 + ["healthy"] * 10, entrance, "m" * 100, headers={"x-delay": 1})
    eventually(lambda: client.ready(healthy), 10)
    node.start()
    eventually(lambda: client.ready(stuck), 10000)


def test_a_delayed_message_outlasts_a_full_target_that_is_deleted(amqp):
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    full = bound(amqp, exchange, arguments=NO_ROOM)
    amqp.publish("", "m", exchange=exchange, headers={"x-delay": 1})
    amqp.connection.sleep(QUIET)
    amqp.channel.queue_delete(full)
    amqp.connection.sleep(1.5)
    assert amqp.consume(bound(amqp, exchange)).next().body == b"m"


@pytest.mark.parametrize("strategy, passed_on", [(AT_LEAST_ONCE, 0), ({}, 1)])
def test_a_target_that_dead_letters_what_it_refuses_makes_no_copies(amqp, strategy, passed_on):
    spill = amqp.queue()
    dead = amqp.queue("classic", {"x-max-length": 1, "x-overflow": "reject-publish-dlx"} | dead_letters_to(spill))
    amqp.publish(dead, "occupant")
    amqp.publish(amqp.queue("quorum", strategy | EXPIRING | dead_letters_to(dead)), "letter")
    eventually(lambda: amqp.ready(spill), passed_on)
    amqp.connection.sleep(QUIET)
    assert amqp.ready(spill) == passed_on
    assert bodies(amqp.consume(dead).take(2 - passed_on)) == ["occupant", "letter"][:2 - passed_on]


def test_waiting_dead_letters_outlast_a_change_of_policy(amqp, http):
    queue, dead = amqp.queue("quorum", EXPIRING), unique("late")
    policy = {"dead-letter-exchange": "", "dead-letter-routing-key": dead,
              "dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}
    http.put("policies", "/", queue, pattern=queue, definition=policy)
    amqp.publish(queue, "m")
    eventually(lambda: counts(http, queue, "messages_dlx"), [1])
    http.call("DELETE", "policies", "/", queue)
    amqp.connection.sleep(1.5)
    consumer = amqp.consume(amqp.queue(name=dead))
    http.put("policies", "/", queue, pattern=queue, definition=policy)
    assert consumer.next().body == b"m"
    http.call("DELETE", "policies", "/", queue)


def copies_when_all_is_quiet(broker, witness, most):
    """Waits until only the witness holds messages."""
    def is_quiet():
        rows = broker.http.get("queues")
        held = sum(row["messages_ready"] + row["messages_dlx"] for row in rows)
        held += sum(row.get("messages_delayed", 0) for row in broker.http.get("exchanges"))
        assert held <= most
        seen.append(sum(row["messages_ready"] for row in rows if row["name"] == witness))
        return seen[-3:] == [held] * 3 and held > 0
    seen = []
    eventually(is_quiet)
    return seen[-1]


@pytest.mark.parametrize("exchange_type", ["fanout", "x-delayed-message"])
def test_one_message_does_not_multiply_for_ever_in_a_loop_of_twelve_queues(start_broker, exchange_type):
    broker = start_broker()
    client = broker.connect()
    exchange = client.exchange(exchange_type, {"x-delayed-type": "fanout"})
    for _ in range(12):
        bound(client, exchange, arguments=EXPIRING | {"x-dead-letter-exchange": exchange})
    witness = bound(client, exchange)
    client.publish("", "m", exchange=exchange, headers={"x-delay": 1})
    assert copies_when_all_is_quiet(broker, witness, most=5000) > 12
    assert broker.log().count("a dead letter of") <= 13


def test_a_message_that_is_copied_at_each_of_ten_steps_stops_multiplying_and_arrives(start_broker):
    broker = start_broker()
    client = broker.connect()
    exchange = client.exchange("fanout")
    witness = bound(client, exchange)
    for _ in range(10):
        exchange, further = client.exchange("fanout"), exchange
        for _ in range(4):
            bound(client, exchange, arguments=EXPIRING | {"x-dead-letter-exchange": further})
    client.publish("", "m", exchange=exchange)
    assert copies_when_all_is_quiet(broker, witness, most=40000) == 4 ** 7


def test_a_dead_letter_reaches_every_queue_of_a_wide_fanout_whose_queues_have_lifetimes(amqp):
    exchange, dead = amqp.exchange("fanout"), amqp.queue()
    with amqp.connection.channel() as channel:
        for _ in range(300):
            amqp.queues.append(name := unique("queue"))
            channel.queue_declare(name, durable=True, arguments=EXPIRING | dead_letters_to(dead))
            channel.queue_bind(name, exchange)
    amqp.publish(amqp.queue("classic", EXPIRING | {"x-dead-letter-exchange": exchange}), "m")
    eventually(lambda: amqp.ready(dead), 300)


@pytest.mark.parametrize("lifetime", [{"arguments": {"x-expires": 500}}, {"auto_delete": True}], ids=str)
def test_a_queue_does_not_delete_itself_while_its_dead_letters_wait(amqp, http, lifetime):
    dead = amqp.queue("classic", {"x-max-length": 1, "x-overflow": "reject-publish"})
    amqp.publish(dead, "occupant")
    queue = amqp.queue("classic", **lifetime | {"arguments": lifetime.get("arguments", {}) | dead_letters_to(dead)})
    consumer = amqp.consume(queue)
    amqp.publish(queue, "letter")
    consumer.next().reject(requeue=False)
    consumer.cancel()
    eventually(lambda: [row["kind"] for row in http.get("doctor")["findings"] if row.get("queue") == queue],
               ["dead_letters_waiting"])
    amqp.connection.sleep(1)
    assert bodies(amqp.consume(dead).take(2)) == ["occupant", "letter"]
    eventually(lambda: http.request("GET", "queues", "/", queue).status_code, 404)


def test_a_dead_letter_whose_keys_cost_too_much_to_route_goes_by_its_own_key(amqp):
    exchange, entrance = amqp.exchange("topic"), amqp.exchange("fanout")
    own, copied = bound(amqp, exchange, "own"), bound(amqp, exchange, "#." * 120 + "a")
    for number in range(20):
        amqp.channel.queue_bind(copied, exchange, "*." * number + "#.a." * 40 + "b")
    bound(amqp, entrance, arguments=EXPIRING | {"x-dead-letter-exchange": exchange})
    amqp.publish("own", "m", exchange=entrance, headers={"CC": ["a." * 120 + "a"] * 400})
    assert amqp.consume(own).next().body == b"m"
    assert amqp.ready(copied) == 0


def test_a_delete_that_gives_up_on_dead_letters_says_so(broker, amqp):
    queue = amqp.queue("classic", EXPIRING | dead_letters_to(amqp.queue("classic", NO_ROOM)))
    amqp.publish(queue, *numbers(3))
    amqp.channel.queue_delete(queue)
    assert not amqp.has_queue(queue)
    eventually(lambda: f"{amqp.describe(queue)} is being deleted with 3 dead letters" in broker.log())
