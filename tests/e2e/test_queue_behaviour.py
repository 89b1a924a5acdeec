"""What queues do beyond the acceptance suite, and what of it lasts across a restart."""
import time

import pika
import pytest
from pika.exceptions import NackError

from support import bodies, closes_channel, dead_letters_to, deaths, eventually, unique

AT_LEAST_ONCE = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
PERSISTENT = {"delivery_mode": 2}


def take_all(client, queue):
    return list(iter(lambda: client.get(queue, auto_ack=True), None))


def bound_queue_with(client, exchange, arguments):
    queue = client.queue("classic", arguments)
    client.channel.queue_bind(queue, exchange)
    return queue


# Across a restart


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_priorities_returns_and_their_counts_outlive_the_broker(start_broker, kind, kill):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue(kind, {"x-delivery-limit": 9} | ({"x-max-priority": 9} if kind == "classic" else {}))
    for priority in [1, 5, 9, 7]:
        client.publish(queue, str(priority), priority=priority, **PERSISTENT)
    client.get(queue).ack()
    for _ in range(2):
        client.get(queue).reject(requeue=True)
    assert client.ready(queue) == 3
    broker.restart(kill=kill)
    messages = take_all(broker.connect(), queue)
    assert bodies(messages) == ["7", "5", "1"]
    assert (messages[0].method.redelivered, messages[0].headers["x-delivery-count"]) == (True, 2)
    assert kill or not messages[1].method.redelivered


def test_a_crash_marks_nothing_as_redelivered_in_a_queue_that_had_no_consumer(start_broker, kind):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue(kind)
    client.publish(queue, *"123", **PERSISTENT)
    broker.restart(kill=True)
    assert [message.method.redelivered for message in take_all(broker.connect(), queue)] == [False] * 3


def test_lifetimes_go_on_counting_while_the_broker_is_down(start_broker, kind):
    broker = start_broker()
    client = broker.connect()
    dead = client.queue()
    queue = client.queue(kind, dead_letters_to(dead))
    client.publish(queue, "brief", expiration="700", **PERSISTENT)
    client.publish(queue, "lasting", expiration=str(5 * 365 * 86400 * 1000), **PERSISTENT)
    published = time.time()
    broker.kill()
    eventually(lambda: time.time() > published + 0.7)
    client = broker.start().connect()
    assert client.drain(queue) == ["lasting"]
    assert deaths(client.consume(dead).next()) == [(queue, "expired", 1)]


def test_a_delayed_retry_keeps_its_time_across_a_crash(start_broker, kind):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue(kind, {"x-delayed-retry-type": "all", "x-delayed-retry-min": 1500})
    client.publish(queue, "m", **PERSISTENT)
    message, returned = client.get(queue), time.monotonic()
    message.nack(requeue=True)
    assert client.ready(queue) == 0
    broker.restart(kill=True)
    assert broker.connect().consume(queue).next().body == b"m"
    assert time.monotonic() - returned > 1.49


def test_a_dead_letter_waits_through_a_crash_for_its_target_to_exist(start_broker):
    broker, target = start_broker(), unique("late")
    client = broker.connect()
    queue = client.queue("quorum", AT_LEAST_ONCE | dead_letters_to(target))
    client.publish(queue, *"12", **PERSISTENT)
    for _ in range(2):
        client.get(queue).reject(requeue=False)
    assert client.ready(queue) == 0
    broker.restart(kill=True)
    client = broker.connect()
    assert bodies(client.consume(client.queue(name=target)).take(2)) == ["1", "2"]


def test_delayed_messages_come_in_the_order_of_their_times_across_a_crash(start_broker):
    broker = start_broker()
    client = broker.connect()
    exchange = client.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    queue, started = client.bound_queue(exchange, "key"), time.monotonic()
    for delay in [2500, 1000, 600000]:
        client.publish("key", str(delay), exchange=exchange, headers={"x-delay": delay}, **PERSISTENT)
    broker.restart(kill=True)
    consumer = broker.connect().consume(queue)
    assert bodies(consumer.take(2)) == ["1000", "2500"]
    assert time.monotonic() - started > 2.5
    assert consumer.is_idle()


def test_transient_messages_go_and_persistent_ones_between_them_stay(start_broker):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue()
    for number in range(10):
        client.publish(queue, str(number), delivery_mode=1 + number % 2)
    broker.restart()
    client = broker.connect()
    assert (client.ready(queue), client.drain(queue)) == (5, list("13579"))


def test_a_purge_outlives_a_crash(start_broker, kind):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue(kind)
    client.publish(queue, *"123", **PERSISTENT)
    assert client.channel.queue_purge(queue).method.message_count == 3
    client.publish(queue, "4", **PERSISTENT)
    broker.restart(kill=True)
    assert broker.connect().drain(queue) == ["4"]


def test_without_syncing_a_clean_stop_still_keeps_everything(start_broker):
    broker = start_broker({"storage.sync": "false"})
    client = broker.connect()
    queue, stream = client.queue(), client.queue("stream")
    for name in [queue, stream]:
        client.publish(name, *"123", **PERSISTENT)
    broker.restart()
    client = broker.connect()
    assert client.drain(queue) == list("123")
    assert bodies(client.consume(stream, 10, arguments={"x-stream-offset": "first"}).take(3)) == list("123")


# Dead letters


def test_a_target_that_has_a_dead_letter_gets_no_more_copies_while_another_refuses_it(amqp):
    dlx = amqp.exchange("fanout")
    willing = amqp.bound_queue(dlx)
    full = bound_queue_with(amqp, dlx, {"x-max-length": 1, "x-overflow": "reject-publish"})
    amqp.publish(full, "occupant")
    queue = amqp.queue("quorum", AT_LEAST_ONCE | {"x-dead-letter-exchange": dlx})
    amqp.publish(queue, "letter")
    amqp.get(queue).reject(requeue=False)
    eventually(lambda: amqp.ready(willing), 1)
    assert bodies(amqp.consume(full).take(2)) == ["occupant", "letter"]
    assert amqp.drain(willing) == ["letter"]


def test_a_history_that_a_client_publishes_is_replaced(amqp):
    dead = amqp.queue()
    queue = amqp.queue("classic", dead_letters_to(dead))
    amqp.publish(queue, "m")
    amqp.get(queue).reject(requeue=False)
    consumer = amqp.consume(dead)
    amqp.publish(queue, "m", headers=consumer.next().headers)
    amqp.get(queue).reject(requeue=False)
    assert deaths(consumer.next()) == [(queue, "rejected", 1)]


def test_a_dead_letter_routing_key_replaces_cc_and_bcc_too(amqp):
    dlx = amqp.exchange("direct")
    named, copied, blind = (amqp.bound_queue(dlx, key) for key in ["named", "cc", "bcc"])
    keeping = amqp.queue("classic", {"x-dead-letter-exchange": dlx})
    replacing = amqp.queue("classic", {"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": "named"})
    for queue in [keeping, replacing]:
        amqp.publish(queue, queue, headers={"CC": ["cc"], "BCC": ["bcc"]})
        amqp.get(queue).reject(requeue=False)
    letter = amqp.consume(named).next()
    assert (letter.headers["x-death"][0]["routing-keys"], "CC" in letter.headers) == ([replacing, "cc"], False)
    assert (amqp.drain(copied), amqp.drain(blind)) == ([keeping], [keeping])


def test_a_classic_queue_has_a_delivery_limit_when_it_asks_for_one(amqp):
    dead = amqp.queue()
    queue = amqp.queue("classic", {"x-delivery-limit": 1} | dead_letters_to(dead))
    amqp.publish(queue, "poison")
    consumer = amqp.consume(queue)
    for _ in range(2):
        consumer.next().reject(requeue=True)
    assert deaths(amqp.consume(dead).next()) == [(queue, "delivery_limit", 1)]


# Limits and consumers


def test_a_lifetime_of_zero_reaches_only_a_consumer_that_is_waiting(amqp, kind):
    queue = amqp.queue(kind, {"x-message-ttl": 0})
    amqp.publish(queue, "missed")
    consumer = amqp.consume(queue)
    amqp.publish(queue, "caught")
    assert consumer.next().body == b"caught"


def test_a_burst_does_not_overflow_a_short_queue_whose_consumer_keeps_up(amqp, kind):
    queue = amqp.queue(kind, {"x-max-length": 1})
    consumer, channel = amqp.consume(queue), amqp.connection.channel()
    channel.tx_select()
    for number in range(50):
        channel.basic_publish("", queue, str(number))
    channel.tx_commit()
    assert bodies(consumer.take(50)) == [str(number) for number in range(50)]


def test_a_publish_is_nacked_if_any_of_its_queues_refuses_it(amqp):
    exchange = amqp.exchange("fanout")
    roomy = amqp.bound_queue(exchange)
    bound_queue_with(amqp, exchange, {"x-max-length": 0, "x-overflow": "reject-publish"})
    with pytest.raises(NackError):
        amqp.publish("", "m", exchange=exchange)
    assert amqp.drain(roomy) == ["m"]


def test_an_exclusive_consumer_keeps_others_out(amqp, connect, kind):
    queue = amqp.queue(kind)
    amqp.consume(queue, exclusive=True)
    with closes_channel(403, f"ACCESS_REFUSED - {amqp.describe(queue)} in exclusive use"):
        connect().consume(queue)


def test_a_better_single_active_consumer_takes_over_once_the_last_is_done(amqp, connect):
    queue = amqp.queue("quorum", {"x-single-active-consumer": True})
    first = connect().consume(queue)
    amqp.publish(queue, "1")
    held = first.next()
    better = connect().consume(queue, arguments={"x-priority": 5})
    amqp.publish(queue, "2")
    assert better.is_idle()
    held.ack()
    assert better.next().body == b"2"


def test_a_shared_prefetch_is_not_used_up_by_empty_queues(amqp):
    queues, arrived = [amqp.queue() for _ in range(5)], []
    channel = amqp.connection.channel()
    channel.basic_qos(prefetch_count=2, global_qos=True)
    for queue in queues:
        channel.basic_consume(queue, lambda _, method, __, body: arrived.append(method.delivery_tag))
    amqp.publish(queues[-1], *"123")
    eventually(lambda: amqp.connection.process_data_events() or arrived, [1, 2])
    assert amqp.ready(queues[-1]) == 1
    channel.basic_ack(1)
    eventually(lambda: amqp.connection.process_data_events() or arrived, [1, 2, 3])


@pytest.mark.parametrize("source", ["argument", "policy", "configuration"])
def test_a_consumer_timeout_that_was_set_holds_for_classic_queues(start_broker, source):
    broker = start_broker({"consumer_timeout": 300} if source == "configuration" else {})
    client = broker.connect()
    queue = client.queue("classic", {"x-consumer-timeout": 300} if source == "argument" else {})
    client.publish(queue, "m")
    stuck = client.consume(queue)
    held = stuck.next()
    if source == "policy":
        broker.http.put("policies", "/", "impatient", pattern=".*", definition={"consumer-timeout": 300})
    eventually(stuck.is_cancelled)
    held.ack()  # too late to count, and no error
    assert client.get(queue).method.redelivered


def test_a_message_got_and_kept_too_long_closes_its_channel(amqp, connect):
    queue = amqp.queue("quorum", {"x-consumer-timeout": 200})
    amqp.publish(queue, "m")
    slow = connect()
    slow.get(queue)
    assert amqp.consume(queue, auto_ack=True).next().body == b"m"
    with closes_channel(406, "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out*"):
        slow.ready(queue)


def test_the_firehose_copies_publishes_and_deliveries(connect, ctl, vhost):
    client = connect(vhost=vhost)
    tap, queue = client.bound_queue("amq.rabbitmq.trace", "#"), client.queue()
    ctl("trace_on", "-p", vhost)
    client.channel.basic_publish("", queue, "m", pika.BasicProperties(app_id="shop"))
    client.get(queue)
    published, delivered = client.consume(tap).take(2)
    assert [published.method.routing_key, delivered.method.routing_key] == ["publish.", f"deliver.{queue}"]
    assert (published.headers["routed_queues"], published.headers["properties"]) == ([queue], {"app_id": "shop"})
    assert (delivered.body, delivered.headers["redelivered"], delivered.headers["user"]) == (b"m", 0, "guest")


@pytest.mark.parametrize("consumers", [1, 2])
@pytest.mark.parametrize("limit", [{"x-message-ttl": 0}, {"x-max-length": 0}], ids=["ttl", "length"])
def test_a_consumer_with_a_shared_prefetch_is_offered_a_message_before_the_limits_are(amqp, limit, consumers):
    queues, arrived = [amqp.queue("classic", limit) for _ in range(consumers)], []
    channel = amqp.connection.channel()
    channel.basic_qos(prefetch_count=10, global_qos=True)
    for queue in queues:
        channel.basic_consume(queue, lambda *parts: arrived.append(parts[-1]))
    amqp.publish(queues[0], *"123")
    eventually(lambda: amqp.connection.process_data_events() or arrived, [b"1", b"2", b"3"])


# The end of a queue


def publish_many(client, queue, count, **properties):
    channel = client.connection.channel()
    channel.tx_select()
    for _ in range(count):
        channel.basic_publish("", queue, bytes(20000), pika.BasicProperties(**properties))
    channel.tx_commit()


def test_a_queue_passes_on_its_dead_letters_before_it_is_deleted(amqp):
    dead = amqp.queue()
    queue = amqp.queue("classic", dead_letters_to(dead))
    publish_many(amqp, queue, 500)
    amqp.consume(queue).take(500)[-1].nack(multiple=True, requeue=False)
    amqp.channel.queue_delete(queue)
    assert amqp.ready(dead) == 500


def test_a_queue_that_outlived_x_expires_while_the_broker_was_down_first_passes_on_what_expired(start_broker):
    broker = start_broker()
    client = broker.connect()
    dead = client.queue()
    queue = client.queue("classic", {"x-message-ttl": 2500, "x-expires": 3000} | dead_letters_to(dead))
    publish_many(client, queue, 300, **PERSISTENT)
    published = time.time()
    eventually(lambda: time.time() > published + 1.2)
    broker.stop()
    eventually(lambda: time.time() > published + 3)
    client = broker.start().connect()
    eventually(lambda: client.ready(dead), 300)


def test_a_queue_whose_only_message_waits_for_a_retry_is_not_empty(amqp):
    queue = amqp.queue("classic", {"x-delayed-retry-type": "all", "x-delayed-retry-min": 600000})
    amqp.publish(queue, "m")
    amqp.get(queue).nack(requeue=True)
    with closes_channel(406, f"PRECONDITION_FAILED - {amqp.describe(queue)} not empty"):
        amqp.channel.queue_delete(queue, if_empty=True)


def test_at_least_once_keeps_a_dead_letter_whose_only_target_is_a_cycle(amqp):
    dlx = amqp.exchange("fanout")
    queue = amqp.queue("quorum", AT_LEAST_ONCE | {"x-message-ttl": 0, "x-dead-letter-exchange": dlx})
    amqp.channel.queue_bind(queue, dlx)
    amqp.publish(queue, "m")
    assert amqp.consume(amqp.queue()).is_idle()
    assert amqp.consume(amqp.bound_queue(dlx)).next().body == b"m"


def test_a_leader_that_was_frozen_past_x_expires_does_not_delete_a_queue_in_use(start_cluster):
    cluster = start_cluster()
    queue = cluster[0].connect().queue("quorum", {"x-expires": 4000})
    declared = time.time()
    cluster[0].freeze()
    survivor = cluster[1].connect()
    consumer = survivor.consume(queue)
    eventually(lambda: time.time() > declared + 4.2)
    cluster[0].thaw()
    eventually(lambda: len(cluster[1].http.get("queues", "/", queue)["online"]), 3)
    assert consumer.is_idle()
    survivor.publish(queue, "m", mandatory=True)
    assert consumer.next().body == b"m"


# During a failover


def test_a_purge_during_a_failover_spares_what_consumers_hold(start_cluster):
    cluster = start_cluster()
    queue = cluster[0].connect().queue("quorum")
    holders = [node.connect() for node in cluster[1:]]
    holders[0].publish(queue, *"0123456789")
    for holder in holders:
        holder.consume(queue, prefetch=5).take(5)
    cluster[0].kill()
    assert holders[0].channel.queue_purge(queue).method.message_count == 0


def test_held_messages_do_not_count_against_the_length_limit_during_a_failover(start_cluster):
    cluster = start_cluster()
    queue = cluster[0].connect().queue("quorum", {"x-max-length": 5, "x-overflow": "reject-publish"})
    client = cluster[1].connect()
    consumer = client.consume(queue, prefetch=10)
    client.publish(queue, *"0123456789")
    consumer.take(10)
    assert client.ready(queue) == 0
    cluster[0].freeze()
    client.publish(queue, "fits")
    cluster[0].kill()
    assert client.ready(queue) == 1


def test_a_consumer_that_left_while_there_was_no_leader_does_not_come_back(start_cluster):
    cluster = start_cluster()
    queue = cluster[0].connect().queue("quorum")
    leaver = cluster[1].connect()
    assert leaver.ready(queue) == 0
    [connection] = [row["name"] for row in cluster[1].http.get("connections") if row["node"] == cluster[1].name]
    cluster[0].freeze()
    leaver.channel._impl.basic_consume(queue, print, auto_ack=True)  # which does not wait for the answer
    leaver.connection.channel()
    cluster[1].http.request("DELETE", "connections", connection)
    client = cluster[1].connect()
    client.publish(queue, *"123")
    cluster[0].kill()
    assert client.drain(queue) == list("123")
