"""Who publishes to a queue and who consumes from it, on one node and on three."""
import re

import pytest
import requests

from support import dead_letters_to, eventually


@pytest.fixture
def broker(nodes):
    return nodes[0]


def channel_of(client):
    port = client.connection._impl._transport._sock.getsockname()[1]
    return f"127.0.0.1:{port} -> 127.0.0.1:{client.connection._impl.params.port} (1)"


def counts(rows, end, counter="publish"):
    return [(row[end]["name"], row["stats"][counter]) for row in rows]


def series(nodes, name, path="/per-object"):
    """The values of a metric on all nodes, by its labels."""
    found = {}
    for node in set(nodes):
        for labels, value in re.findall(rf"^{name}{{(.*)}} (\d+)$", requests.get(node.metrics_url + path).text, re.M):
            found[labels] = found.get(labels, 0) + int(value)
    return found


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_each_end_names_the_others(nodes, connect, http, kind):
    reader, heavy, light = (connect(node) for node in nodes)
    queue, exchange = reader.queue(kind), reader.exchange("direct")
    reader.channel.queue_bind(queue, exchange, "k")
    consumer = reader.consume(queue, prefetch=100)
    heavy.publish("k", *"abcdefgh", exchange=exchange)
    for body in "xy":
        light.publish("k", body, exchange=exchange)
        light.publish(queue, body)
    light.publish("nowhere", "z", exchange=exchange)
    consumer.take(12)[4].ack(multiple=True)
    reader.ready(queue)

    shown = http.get("queues", "/", queue)
    assert sorted(counts(shown["incoming"], "exchange")) == [("", 2), (exchange, 10)]
    assert sorted((row["channel_details"]["name"], row["exchange"]["name"], row["stats"]["publish"])
                  for row in shown["publishers"]) == sorted(
        [(channel_of(heavy), exchange, 8), (channel_of(light), exchange, 2), (channel_of(light), "", 2)])
    assert counts(shown["deliveries"], "channel_details", "deliver_get") == [(channel_of(reader), 12)]
    assert shown["deliveries"][0]["stats"]["ack"] == 5

    shown = http.get("exchanges", "/", exchange)
    assert dict(counts(shown["incoming"], "channel_details")) == {channel_of(heavy): 8, channel_of(light): 3}
    assert counts(shown["outgoing"], "queue") == [(queue, 10)]
    publishes = http.get("channels", channel_of(light))["publishes"]
    assert sorted(counts(publishes, "exchange", "drop_unroutable")) == [("", 0), (exchange, 1)]
    assert counts(http.get("channels", channel_of(reader))["deliveries"], "queue", "ack") == [(queue, 5)]

    channel = f'channel="{channel_of(heavy)}"'
    assert series(nodes, "rabbitmq_channel_messages_published_total")[f'{channel},vhost="/",exchange="{exchange}"'] == 8
    three_ends = f'{channel},queue_vhost="/",queue="{queue}",exchange_vhost="/",exchange="{exchange}"'
    assert series(nodes, "rabbitmq_queue_messages_published_total")[three_ends] == 8
    assert series(nodes, "rabbitmq_channel_messages_acked_total")[
        f'channel="{channel_of(reader)}",vhost="/",queue="{queue}"'] == 5
    assert series(nodes, "rabbitmq_queue_info")[
        f'vhost="/",queue="{queue}",queue_type="rabbit_{kind}_queue",membership="leader"'] == 1
    assert series(nodes, "rabbitmq_detailed_queue_exchange_messages_published_total",
                  f"/detailed?family=queue_exchange_metrics&queue={queue}") == {
        f'vhost="/",queue="{queue}",exchange="{exchange}"': 10, f'vhost="/",queue="{queue}",exchange=""': 2}

    heavy.close()
    eventually(lambda: len(http.get("queues", "/", queue)["publishers"]), 2)
    assert dict(counts(http.get("queues", "/", queue)["incoming"], "exchange"))[exchange] == 10


def test_one_ack_for_two_queues_is_counted_for_each(amqp, http):
    first, second = amqp.queue(), amqp.queue()
    amqp.publish(first, "before the second", "a")
    amqp.get(first).ack()
    amqp.publish(second, "b", "c")
    amqp.get(first), amqp.get(second), amqp.get(second).ack(multiple=True)
    assert amqp.get(first) is None
    deliveries = http.get("channels", channel_of(amqp))["deliveries"]
    assert dict(counts(deliveries, "queue", "ack")) == {first: 2, second: 2}
    assert dict(counts(deliveries, "queue", "get_empty")) == {first: 1, second: 0}


def test_confirms_count_for_the_exchange_of_their_publish(amqp, broker, http):
    """The publishes are in flight together, and the slower queue's are answered out of order."""
    queues = [amqp.queue("quorum"), amqp.queue("classic", {"x-max-length": 20, "x-overflow": "reject-publish"})]
    exchanges = [amqp.exchange("fanout") for _ in queues]
    for queue, exchange in zip(queues, exchanges):
        amqp.channel.queue_bind(queue, exchange)
    channel = amqp.connection.channel()
    channel._impl.confirm_delivery(lambda answer: None)
    for number in range(90):
        channel._impl.basic_publish(exchanges[number % 3 == 0], "", b"m")
    name = channel_of(amqp).replace("(1)", f"({channel.channel_number})")

    def confirmed():
        amqp.connection.process_data_events()
        return dict(counts(http.get("channels", name)["publishes"], "exchange", "confirm"))

    eventually(confirmed, {exchanges[0]: 60, exchanges[1]: 20})
    assert series([broker], "rabbitmq_channel_messages_confirmed_total")[
        f'channel="{name}",vhost="/",exchange="{exchanges[1]}"'] == 20


def test_a_user_without_the_monitoring_tag_sees_only_their_own_publishers(connect, broker, http, vhost):
    http.put("users", vhost, password="p", tags="management")
    http.put("permissions", vhost, vhost, configure=".*", write=".*", read=".*")
    other, own = connect(vhost=vhost), connect(vhost=vhost, login=(vhost, "p"))
    queue = other.queue()
    other.publish(queue, "a")
    own.publish(queue, "b")
    shown = http.call("GET", "queues", vhost, queue, auth=(vhost, "p"))
    assert counts(shown["publishers"], "channel_details") == [(channel_of(own), 1)]
    http.call("DELETE", "users", vhost)


def test_flows_are_bounded_and_end_with_their_channels_and_queues(start_broker):
    node = start_broker()
    client = node.connect()
    exchange = client.exchange("fanout")
    queues = [client.queue(durable=False, exclusive=True) for _ in range(260)]
    for queue in queues:
        client.channel.queue_bind(queue, exchange)

    def gauge(name):
        return int(re.search(rf"^{name} (\d+)", requests.get(node.metrics_url).text, re.M)[1])

    channels = [client.connection.channel() for _ in range(260)]
    for channel in channels:
        channel.basic_publish(exchange, "", b"x")
    eventually(lambda: client.ready(queues[-1]), 260)
    assert gauge("coney_flows") == 65536 and gauge("coney_flows_turned_away_total") > 0
    for channel in channels:
        channel.close()
    assert gauge("coney_flows") == 260
    client.close()
    eventually(lambda: gauge("coney_flows"), 0)


def test_dead_letters_and_delayed_messages_count_under_their_exchange(nodes, connect, http):
    client = connect(nodes[1])
    target, graves = client.queue(), client.exchange("fanout")
    later = client.exchange("x-delayed-message", arguments={"x-delayed-type": "fanout"})
    for exchange in graves, later:
        client.channel.queue_bind(target, exchange)
    client.publish(client.queue("quorum", {"x-dead-letter-exchange": graves, "x-message-ttl": 0}), *"abc")
    client.publish(client.queue("classic", dead_letters_to(target) | {"x-max-length": 0}), *"de")
    client.publish("", "f", exchange=later, headers={"x-delay": 1})
    eventually(lambda: client.ready(target), 6)
    shown = http.get("queues", "/", target)
    assert dict(counts(shown["incoming"], "exchange")) == {graves: 3, "": 2, later: 1}
    assert shown["publishers"] == []
    assert counts(http.get("exchanges", "/", graves)["outgoing"], "queue") == [(target, 3)]
