"""The exchange amq.rabbitmq.event."""
import json
import time
from contextlib import nullcontext

import pytest
from pika.exceptions import ChannelClosedByBroker, ProbableAuthenticationError

from support import closes_channel, eventually, unique

EVENTS = "amq.rabbitmq.event"


@pytest.fixture
def watch(connect):
    """Subscribes to events. What it returns waits for one with a key and headers, skipping those before it."""
    def subscribe(*patterns):
        client = connect()
        queue = client.queue()
        for pattern in patterns:
            client.channel.queue_bind(queue, EVENTS, pattern)
        consumer = client.consume(queue, auto_ack=True)

        def event(key, **headers):
            while True:
                message = consumer.next()
                if message.method.routing_key == key and headers.items() <= message.headers.items():
                    return message

        return event

    return subscribe


@pytest.fixture
def login(http):
    """The name and password of a user who has the default virtual host, but no right in it."""
    name, password = unique("user"), unique("password")
    http.put("users", name, password=password, tags="")
    http.put("permissions", "/", name, configure="", write="", read="")
    yield name, password
    http.request("DELETE", "users", name)


def pick(message, *headers):
    return [message.headers.get(name) for name in headers]


def test_the_event_exchange_is_an_internal_topic_exchange_of_the_default_vhost_alone(amqp, http, vhost):
    exchange = http.get("exchanges", amqp.vhost, EVENTS)
    assert (exchange["type"], exchange["durable"], exchange["internal"]) == ("topic", True, True)
    assert http.request("GET", "exchanges", vhost, EVENTS).status_code == 404
    with closes_channel(403, f"ACCESS_REFUSED - cannot publish to internal exchange '{EVENTS}' in vhost '/'"):
        amqp.publish("user.created", "forged", exchange=EVENTS)


def test_an_event_of_any_vhost_has_an_empty_body_and_says_who_did_what_and_when(connect, vhost, watch):
    event, client = watch("queue.*"), connect(vhost=vhost)
    client.channel.queue_delete(client.queue(name="jobs"))
    created = event("queue.created", vhost=vhost, name="jobs")
    assert pick(created, "durable", "auto_delete", "user_who_performed_action") == [True, False, client.user]
    assert (created.body, created.properties.delivery_mode) == (b"", 2)
    assert created.properties.timestamp == created.headers["timestamp_in_ms"] // 1000
    assert abs(created.properties.timestamp - time.time()) < 60
    assert pick(event("queue.deleted", vhost=vhost, name="jobs"), "user_who_performed_action") == [client.user]


def test_exchanges_and_bindings_raise_events(amqp, watch):
    event = watch("exchange.*", "binding.*")
    exchange = amqp.exchange("topic")
    queue = amqp.bound_queue(exchange, "eu.#")
    amqp.channel.queue_unbind(queue, exchange, "eu.#")
    amqp.channel.exchange_delete(exchange)
    assert pick(event("exchange.created", name=exchange), "type", "durable") == ["topic", True]
    for key in ["binding.created", "binding.deleted"]:
        binding = event(key, source_name=exchange)
        assert pick(binding, "destination_name", "destination_kind", "routing_key") == [queue, "queue", "eu.#"]
    assert pick(event("exchange.deleted", name=exchange), "vhost") == [amqp.vhost]


def test_a_client_raises_events_as_it_comes_consumes_and_goes(connect, vhost, watch):
    connections, channels, consumers = watch("connection.*"), watch("channel.*"), watch("consumer.*")
    client = connect(vhost=vhost)
    port = client.connection._impl._transport._sock.getsockname()[1]
    client.consume(client.queue(name="jobs"), prefetch=7, consumer_tag="worker").cancel()
    client.close()
    opened = connections("connection.created", vhost=vhost)
    assert pick(opened, "user", "peer_port") == [client.user, port]
    channel = channels("channel.created", vhost=vhost)
    assert pick(channel, "user", "number") == [client.user, 1]
    started = consumers("consumer.created", vhost=vhost)
    assert pick(started, "queue", "consumer_tag", "prefetch_count", "ack_required") == ["jobs", "worker", 7, True]
    assert pick(consumers("consumer.deleted", vhost=vhost), "queue", "consumer_tag") == ["jobs", "worker"]
    assert channels("channel.closed", pid=channel.headers["pid"])
    assert connections("connection.closed", name=opened.headers["name"])


def test_logins_raise_events_that_hold_no_password(connect, login, watch):
    event, wrong = watch("user.authentication.*"), unique("wrong")
    with pytest.raises(ProbableAuthenticationError):
        connect(login=(login[0], wrong))
    connect(login=login)
    for key, password in [("user.authentication.failure", wrong), ("user.authentication.success", login[1])]:
        attempt = event(key, name=login[0])
        assert pick(attempt, "auth_mechanism", "ssl") == ["PLAIN", False]
        assert password not in repr(attempt.headers)


def test_an_administrators_changes_raise_events_for_an_audit(http, watch):
    event, name, password = watch("vhost.*", "user.*", "permission.*", "policy.*"), unique("tenant"), unique("secret")
    http.put("vhosts", name)
    http.put("users", name, password=password, tags="")
    http.put("permissions", name, name, configure="^c", write="^w", read="^r")
    http.put("policies", name, "cap", pattern="^jobs", definition={"max-length": 5})
    for path in [("policies", name, "cap"), ("permissions", name, name), ("users", name), ("vhosts", name)]:
        http.call("DELETE", *path)
    seen = [event("vhost.created", name=name), event("user.created", name=name),
            event("permission.created", user=name, vhost=name, configure="^c", write="^w", read="^r"),
            event("policy.set", vhost=name, name="cap", pattern="^jobs"), event("policy.cleared", vhost=name),
            event("permission.deleted", user=name, vhost=name),
            event("user.deleted", name=name), event("vhost.deleted", name=name)]
    assert {message.headers["user_who_performed_action"] for message in seen} == {http.auth[0]}
    assert password not in repr([message.headers for message in seen])


def test_watching_events_needs_the_right_to_read_the_event_exchange(connect, http, login):
    http.put("permissions", "/", login[0], configure="^queue-", write="^queue-", read="^queue-")
    with closes_channel(403, f"ACCESS_REFUSED - read access to exchange '{EVENTS}' in vhost '/' refused for user *"):
        connect(login=login).bound_queue(EVENTS, "#")
    http.put("permissions", "/", login[0], configure="^queue-", write="^queue-", read=f"^queue-|^{EVENTS}$")
    auditor = connect(login=login)
    consumer = auditor.consume(auditor.bound_queue(EVENTS, "exchange.created"))
    exchange = connect().exchange("fanout")
    assert consumer.next().headers["name"] == exchange


def test_each_event_of_a_cluster_comes_once_whichever_node_it_happens_on(cluster):
    watcher, name = cluster[0].connect(), unique("queue")
    events = watcher.queue(durable=False, exclusive=True)
    watcher.channel.queue_bind(events, EVENTS, "queue.*")
    consumer = watcher.consume(events, auto_ack=True)
    seen = []
    for node in cluster:
        client = node.connect()
        client.channel.queue_delete(client.queue("quorum", name=name))
        client.close()
        count = len(seen) + 2
        while len(seen) < count:
            seen += [message.method.routing_key for message in consumer.take(1) if message.headers["name"] == name]
    assert seen == ["queue.created", "queue.deleted"] * 3
    watcher.close()


def test_deleting_a_queue_ends_its_consumers_and_bindings(amqp, connect, watch):
    consumers, bindings = watch("consumer.deleted"), watch("binding.deleted")
    queue = amqp.bound_queue("amq.topic", "key")
    amqp.consume(queue, consumer_tag="worker")
    connect().channel.queue_delete(queue)
    assert pick(consumers("consumer.deleted", queue=queue), "consumer_tag") == ["worker"]
    assert pick(bindings("binding.deleted", destination_name=queue), "routing_key") == ["key"]


def test_the_exchange_can_be_in_another_vhost_and_tells_of_alarms(start_broker):
    node = start_broker({"event_exchange.vhost": "ops"})
    node.http.put("vhosts", "ops")
    node.http.put("permissions", "ops", "guest", configure=".*", write=".*", read=".*")
    eventually(lambda: node.http.request("GET", "exchanges", "ops", EVENTS).ok)
    watcher = node.connect("ops")
    consumer = watcher.consume(watcher.bound_queue(EVENTS, "alarm.*"), auto_ack=True)
    for limit, key in [("1", "alarm.set"), ("100GB", "alarm.cleared")]:
        node.ctl("set_vm_memory_high_watermark", "absolute", limit)
        event = consumer.next()
        assert (event.method.routing_key, event.headers["source"]) == (key, "memory")


def test_a_first_start_loads_definitions_that_bind_to_the_exchange(new_broker):
    node = new_broker()
    node.conf["load_definitions"] = file = node.directory / "definitions.json"
    file.write_text(json.dumps({
        "vhosts": [{"name": "/"}], "users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
        "permissions": [{"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"vhost": "/", "name": "logins", "durable": True}],
        "bindings": [{"vhost": "/", "source": EVENTS, "destination": "logins", "destination_type": "queue",
                      "routing_key": "user.authentication.success"}]}))
    assert node.start().connect().consume("logins").next().headers["name"] == "guest"


@pytest.mark.parametrize("tags, conf, is_allowed", [
    ("management", {}, False), ("monitoring", {}, True), ("", {"event_exchange.vhost": "/"}, True)])
def test_the_right_to_read_one_vhost_does_not_show_the_events_of_all(start_broker, tags, conf, is_allowed):
    node = start_broker(conf)
    node.http.put("users", "app", password="secret", tags=tags)
    node.http.put("permissions", "/", "app", configure=".*", write=".*", read=".*")
    client = node.connect("/", ("app", "secret"))
    with nullcontext() if is_allowed else pytest.raises(ChannelClosedByBroker, match="403.*the monitoring tag"):
        client.bound_queue(EVENTS, "#")
