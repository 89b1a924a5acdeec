"""Browsing, moving, replaying, explaining and pausing, as docs/troubleshooting.md describes them."""
from contextlib import closing

import pika
import pytest

from support import Api, bodies, dead_letters_to, deaths, eventually, unique


@pytest.fixture
def amqp(connect, vhost):
    return connect(vhost=vhost)


def pages(http, vhost, queue, **request):
    position = None
    while True:
        page = http.post("queues", vhost, queue, "browse", position=position, **request)
        yield page["messages"]
        if (position := page["next_position"]) is None:
            return


def payloads(http, vhost, queue, **request):
    return [message["payload"] for page in pages(http, vhost, queue, **request) for message in page]


def outcome(http, transfer):
    def current():
        return http.get("transfers", transfer["vhost"], transfer["id"])

    eventually(lambda: current()["state"] != "running")
    return current()


def run(http, vhost, queue, action, **request):
    return outcome(http, http.post("queues", vhost, queue, action, **request))


def fill(client, queue, count):
    """Publishes persistent messages quickly, and returns their bodies."""
    numbers = [str(number) for number in range(count)]
    channel = client.connection.channel()
    channel.tx_select()
    for body in numbers:
        channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2))
    channel.tx_commit()
    channel.close()
    return numbers


# Browsing


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_browsing_pages_through_a_queue_in_order(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    numbers = fill(amqp, queue, 25)
    assert [len(page) for page in pages(http, vhost, queue, count=10)] == [10, 10, 5]
    assert payloads(http, vhost, queue, count=7) == numbers


def test_browsing_shows_a_message_and_leaves_no_trace(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    amqp.publish(queue, "held", "returned", "żółw", headers={"tenant": "acme"})
    amqp.get(queue)
    amqp.get(queue).reject(requeue=True)
    eventually(lambda: amqp.ready(queue), 2)
    returned, fresh = next(pages(http, vhost, queue, truncate=3, held=False))
    assert (returned["payload"], returned["payload_bytes"], returned["redelivered"]) == ("ret", 8, True)
    assert (fresh["payload"], fresh["routing_key"]) == ("ż", queue)
    assert fresh["properties"] == {"headers": {"tenant": "acme"}}
    assert [amqp.get(queue).method.redelivered for _ in range(2)] == [True, False]


@pytest.mark.parametrize("match, found", [
    ({"body": "471"}, ["order 4711"]),
    ({"routing_key": "paid"}, ["order 4711", "order 12"]),
    ({"header": "trail"}, ["refund"]),
    ({"header": "tenant", "header_value_contains": "acm"}, ["order 4711"]),
    ({"header": "tenant", "header_value": "acm"}, []),
    ({"header_value": "42"}, ["refund"]),
    ({"routing_key": "paid", "body": "refund"}, []),
    ({"ids": []}, []),
])
def test_a_search_finds_the_messages_that_meet_every_condition(amqp, http, vhost, match, found):
    exchange = amqp.exchange("fanout")
    queue = amqp.bound_queue(exchange)
    amqp.publish("order.paid", "order 4711", exchange=exchange, headers={"tenant": "acme"})
    amqp.publish("order.paid", "order 12", exchange=exchange, headers={"tenant": "initech"})
    amqp.publish("refund", "refund", exchange=exchange, headers={"trail": [{"step": 42}]})
    assert payloads(http, vhost, queue, match=match) == found


def test_a_search_goes_through_more_than_a_page(amqp, http, vhost):
    queue = amqp.queue()
    fill(amqp, queue, 5000)
    assert payloads(http, vhost, queue, match={"body": "4999"}) == ["4999"]


def test_waiting_delayed_messages_can_be_browsed(amqp, http, vhost):
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    amqp.publish("k", "m", exchange=exchange, headers={"x-delay": 600_000})
    [message] = http.post("exchanges", vhost, exchange, "browse")["messages"]
    assert (message["payload"], message["due_at"] - message["enqueued_at"]) == ("m", 600_000)


# Moving and replaying


def test_a_move_takes_everything_in_order(amqp, http, vhost, kind):
    source, destination = amqp.queue(kind), amqp.queue(kind)
    numbers = fill(amqp, source, 1500)
    done = run(http, vhost, source, "move", destination=destination)
    assert (done["state"], done["total"], done["moved"], amqp.ready(source)) == ("done", 1500, 1500, 0)
    assert payloads(http, vhost, destination, count=1000) == numbers
    assert http.get("transfers", vhost) == [done]


def test_a_move_takes_the_first_few_the_matching_or_the_chosen(amqp, http, vhost, kind):
    source, destination = amqp.queue(kind), amqp.queue(kind)
    amqp.publish(source, "a1", "b2", "a3", "b4", "a5", "b6")
    chosen = next(pages(http, vhost, source))[4]["id"]
    for request in [{"count": 1}, {"match": {"body": "b"}, "count": 2}, {"match": {"ids": [chosen]}}]:
        run(http, vhost, source, "move", destination=destination, **request)
    assert amqp.drain(destination) == ["a1", "b2", "b4", "a5"]
    left = amqp.consume(source).take(2)
    assert (bodies(left), [message.method.redelivered for message in left]) == (["a3", "b6"], [False, False])


def test_what_a_full_destination_refuses_stays_where_it_was(amqp, http, vhost, kind):
    source = amqp.queue(kind)
    destination = amqp.queue(kind, {"x-max-length": 2, "x-overflow": "reject-publish"})
    amqp.publish(source, *"12345")
    done = run(http, vhost, source, "move", destination=destination)
    assert (done["state"], done["moved"]) == ("failed", 2) and "refused" in done["error"]
    assert (amqp.drain(destination), amqp.drain(source)) == (list("12"), list("345"))


def test_a_replay_returns_each_dead_letter_to_the_queue_it_died_in(amqp, http, vhost, kind):
    exchange, parked = amqp.exchange("fanout"), amqp.queue(kind)
    first, second, gone = (amqp.queue(kind, dead_letters_to(parked)) for _ in range(3))
    for queue in (first, second, gone):
        amqp.channel.queue_bind(queue, exchange)
    amqp.publish("order.paid", "m", exchange=exchange)
    for queue in (first, second, gone):
        amqp.get(queue).reject(requeue=False)
    eventually(lambda: amqp.ready(parked), 3)
    amqp.channel.queue_delete(gone)
    amqp.publish(parked, "never died")

    run(http, vhost, parked, "replay", match={"header_value": second}, clear_history=True)
    assert amqp.get(second).headers.keys() <= {"x-acquired-count"}
    done = run(http, vhost, parked, "replay")
    assert (done["moved"], done["skipped"], amqp.ready(parked), amqp.ready(second)) == (1, 2, 2, 0)
    again = amqp.get(first)
    assert (again.method.exchange, again.method.routing_key) == (exchange, "order.paid")
    assert deaths(again) == [(first, "rejected", 1)]


def test_a_replay_ends_although_its_messages_die_again(amqp, http, vhost):
    parked = amqp.queue()
    hopeless = amqp.queue(arguments=dead_letters_to(parked) | {"x-message-ttl": 0})
    fill(amqp, hopeless, 1500)
    eventually(lambda: amqp.ready(parked), 1500)
    assert run(http, vhost, parked, "replay")["moved"] == 1500
    eventually(lambda: amqp.ready(parked), 1500)


def test_a_kill_in_the_middle_of_a_move_loses_nothing(start_broker, kind):
    broker = start_broker()
    client = broker.connect()
    source, destination = client.queue(kind), client.queue(kind)
    numbers = fill(client, source, 5000)
    broker.http.post("queues", "/", source, "move", destination=destination)
    while client.ready(destination) == 0:
        pass
    http = broker.restart(kill=True).http
    found = payloads(http, "/", source, count=1000) + payloads(http, "/", destination, count=1000)
    assert set(found) == set(numbers)


def test_a_transfer_is_followed_and_cancelled_through_other_nodes(cluster):
    first, last = cluster[0].connect(), cluster[2].connect()
    source, destination = first.queue(), last.queue()
    numbers = fill(first, source, 3000)
    transfer = cluster[1].http.post("queues", "/", source, "move", destination=destination)
    cluster[2].http.call("DELETE", "transfers", "/", transfer["id"])
    done = outcome(cluster[0].http, transfer)
    assert done["state"] == ("done" if done["moved"] == 3000 else "cancelled")
    assert payloads(cluster[1].http, "/", destination, count=1000) == numbers[:done["moved"]]
    assert payloads(cluster[2].http, "/", source, count=1000) == numbers[done["moved"]:]
    for client, queue in [(first, source), (last, destination)]:
        client.channel.queue_delete(queue)
        client.close()


@pytest.mark.parametrize("source, action, request_body, status, reason", [
    ("q", "move", {}, 400, "destination"),
    ("q", "move", {"destination": "q"}, 400, "the destination is the source"),
    ("q", "move", {"destination": "missing"}, 404, "no queue 'missing'"),
    ("q", "move", {"destination": "s", "match": {"bdoy": "x"}}, 400, "'match' must be"),
    ("q", "replay", {"count": 0}, 400, "'count' must be"),
    ("s", "move", {"destination": "q"}, 400, "is a stream"),
    ("q", "browse", {"position": "start"}, 400, "'position' must be"),
])
def test_a_request_that_makes_no_sense_is_refused(amqp, http, vhost, source, action, request_body, status, reason):
    amqp.queue(name="q")
    amqp.queue("stream", name="s")
    response = http.request("POST", "queues", vhost, source, action, json=request_body)
    assert response.status_code == status and reason in response.json()["reason"]


@pytest.mark.parametrize("action, right", [
    ("browse", "read"), ("move", "read"), ("move", "write"), ("replay", "read"), ("replay", "write"),
    ("pause", "configure"), ("resume", "configure"),
])
def test_each_action_needs_its_permission(amqp, http, vhost, action, right):
    name, queue = unique("user"), amqp.queue()
    request = {"destination": amqp.queue()} if action == "move" else {}
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    http.put("users", name, password="secret", tags="management")
    user = Api(http.url, (name, "secret"))
    http.put("permissions", vhost, name, **everything | {right: ""})
    response = user.request("POST", "queues", vhost, queue, action, json=request)
    assert response.status_code in (401, 403) and f"{right} access" in response.json()["reason"]
    http.put("permissions", vhost, name, **everything)
    user.post("queues", vhost, queue, action, **request)
    http.call("DELETE", "users", name)


# Routes


def steps(explanation):
    return [(step["kind"], step["exchange"], step["destination"]) for step in explanation["steps"]]


def test_a_route_is_explained_step_by_step_and_nothing_is_published(amqp, http, vhost):
    spare = amqp.exchange("headers")
    inner, outer = amqp.exchange("direct", {"alternate-exchange": spare}), amqp.exchange("topic")
    amqp.channel.exchange_bind(inner, outer, "order.*")
    queue = amqp.bound_queue(spare, arguments={"tenant": "acme"})
    way = [("binding", outer, inner), ("alternate", inner, spare)]
    found = http.post("exchanges", vhost, outer, "explain", routing_key="order.paid", headers={"tenant": "acme"})
    assert (found["routed"], found["queues"], steps(found)) == (True, [queue], way + [("binding", spare, queue)])
    words = found["steps"][0]["message"]
    assert words == f"Exchange '{outer}' passes it to exchange '{inner}' by the binding 'order.*'."
    lost = http.post("exchanges", vhost, outer, "explain", routing_key="order.paid")
    assert (lost["routed"], steps(lost)) == (False, way + [("dead_end", spare, None)])
    assert amqp.ready(queue) == 0 and http.get("unroutable", vhost) == []


def test_an_explanation_follows_a_delay_and_the_default_exchange(amqp, http, vhost):
    exchange = amqp.exchange("x-delayed-message", {"x-delayed-type": "direct", "alternate-exchange": ""})
    queue = amqp.queue()
    found = http.post("exchanges", vhost, exchange, "explain", routing_key=queue, headers={"x-delay": 5})
    assert steps(found) == [("delayed", exchange, None), ("alternate", exchange, ""), ("default", "", queue)]


def test_unroutable_messages_are_counted_over_the_cluster(cluster):
    key = unique("key")
    for node in cluster:
        with closing(node.connect()) as client:
            client.publish(key, "m", "m", exchange="amq.direct")
    [row] = [row for row in cluster[0].http.get("unroutable") if row["routing_key"] == key]
    assert (row["vhost"], row["exchange"], row["count"]) == ("/", "amq.direct", 6)


# Pausing


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_a_paused_queue_takes_messages_and_delivers_them_when_resumed(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    consumer = amqp.consume(queue, prefetch=10)
    http.post("queues", vhost, queue, "pause")
    amqp.publish(queue, "m")
    assert consumer.is_idle() and payloads(http, vhost, queue) == ["m"]
    http.post("queues", vhost, queue, "resume")
    assert consumer.next().body == b"m"


def test_a_pause_outlasts_a_kill_and_does_not_stop_a_move(start_broker):
    broker = start_broker()
    source, destination = broker.connect().queue(), broker.connect().queue()
    broker.http.post("queues", "/", source, "pause")
    client = broker.restart(kill=True).connect()
    client.publish(source, "m")
    assert client.consume(source).is_idle()
    assert run(broker.http, "/", source, "move", destination=destination)["moved"] == 1
