"""Finding a binding by its properties_key, and what the API says of the ways into an exchange."""
from urllib.parse import quote, quote_plus

import pytest
import requests

from support import eventually, unique

KEYS = ["#", "order.*", "eu:paid", "two words", "a+b", "100%", "%41", "a~b", "~", "a/b", "é"]


def at(http, method, exchange, queue, segment):
    """The segment goes out exactly as it is."""
    url = f"{http.url}/api/bindings/%2F/e/{exchange}/q/{queue}/"
    request = requests.Request(method, url, auth=http.auth).prepare()
    request.url = url + segment
    with requests.Session() as session:
        return session.send(request)


@pytest.mark.parametrize("arguments", [None, {"tenant": "acme"}])
@pytest.mark.parametrize("key", KEYS)
def test_a_binding_is_found_under_every_escaping(amqp, http, key, arguments):
    exchange = amqp.exchange("topic")
    queue = amqp.bound_queue(exchange, key, arguments)
    [row] = http.get("bindings", "/", "e", exchange, "q", queue)
    amqp.channel.queue_bind(queue, exchange, "stays", arguments)
    amqp.channel.queue_bind(queue, exchange, key, {"other": 1})
    listed = row["properties_key"]
    digest = listed[listed.rindex("~"):] if arguments else ""
    once = quote(key, safe="") + digest
    for segment in [quote(listed, safe=""), listed, once, quote(once, safe=""),
                    quote(quote_plus(key), safe="") + digest]:
        assert at(http, "GET", exchange, queue, segment).json() == row, segment
    assert [at(http, "DELETE", exchange, queue, once).status_code for _ in range(2)] == [204, 404]
    assert len(http.get("bindings", "/", "e", exchange, "q", queue)) == 2


def test_keys_that_are_each_others_escapings_are_told_apart_as_listed(amqp, http):
    exchange, queue = amqp.exchange("direct"), amqp.queue()
    keys = ["a b", "a+b", "a%2Bb", "a%20b", "", "~", "%7E", ".", "..", "%2E"]
    for key in keys:
        amqp.channel.queue_bind(queue, exchange, key, {})
    http.post("bindings", "/", "e", exchange, "q", queue, routing_key="")  # pika sends the queue's name for ""
    path = ["bindings", "/", "e", exchange, "q", queue]
    rows = http.get(*path)
    assert {row["routing_key"] for row in rows} >= set(keys)
    assert [http.get(*path, row["properties_key"]) for row in rows] == rows
    for row in rows:
        http.call("DELETE", *path, row["properties_key"])
    assert http.get(*path) == []


def passed(http, exchange):
    stats = http.get("exchanges", "/", exchange).get("message_stats", {})
    return stats.get("publish_in"), stats.get("publish_out")


def test_an_exchange_counts_what_other_exchanges_and_dead_letters_bring_it(amqp, http):
    inner, alternate, dead = (amqp.exchange("fanout") for _ in range(3))
    front = amqp.exchange("direct", {"alternate-exchange": alternate})
    amqp.channel.exchange_bind(inner, front, "known")
    for exchange in (inner, inner, dead):
        amqp.bound_queue(exchange)
    expiring = amqp.queue(arguments={"x-message-ttl": 0, "x-dead-letter-exchange": dead})
    amqp.publish("known", "1", "2", "3", exchange=front)
    amqp.publish("unknown", "4", exchange=front)
    amqp.publish(expiring, "5", "6")
    eventually(lambda: [passed(http, name) for name in (front, inner, alternate, dead)],
               [(4, 6), (3, 6), (1, 0), (2, 2)])


def test_an_exchange_names_what_feeds_it_by_argument_or_policy(connect, http, ctl, vhost):
    amqp = connect(vhost=vhost)
    target, by_policy = amqp.exchange("fanout"), amqp.exchange("direct")
    by_argument = amqp.exchange("direct", {"alternate-exchange": target})
    queues = [amqp.queue(arguments={"x-dead-letter-exchange": target}), amqp.queue("quorum", name=unique("covered"))]
    amqp.queue()
    http.put("policies", vhost, "queues", pattern="^covered", definition={"dead-letter-exchange": target})
    http.put("policies", vhost, "exchanges", pattern=by_policy, definition={"alternate-exchange": target})
    assert {(row["kind"], row["name"]) for row in http.get("exchanges", vhost, target, "feeders")} == {
        ("alternate", by_argument), ("alternate", by_policy), *(("dead_letter", queue) for queue in queues)}
    assert http.get("exchanges", vhost, by_policy)["alternate_exchange"] == target
    assert http.get("exchanges", vhost, by_policy, "feeders") == []
    assert f"dead_letter\t{queues[1]}\n" in ctl("list_exchange_feeders", "-p", vhost, target)
