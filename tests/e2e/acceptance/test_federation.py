"""Federation, between virtual hosts of one broker that reaches itself over the network."""
import json
import time

import pytest

from links import connections_of, cut, dashed, numbers, pick, stays_empty, uri
from support import QUIET, bodies, eventually, unique


@pytest.fixture
def federate(http):
    """Makes the exchange "orders", or the queue "jobs", of one site draw on another site."""
    def link(downstream, upstream, what="exchanges", login=None, **settings):
        value = {"uri": uri(upstream, login), "reconnect-delay": 1} | dashed(settings)
        http.put("parameters", "federation-upstream", downstream.vhost, "origin", value=value)
        http.put("policies", downstream.vhost, "federated", pattern="^(orders|jobs)$",
                 definition={"federation-upstream": "origin"}, **{"apply-to": what})
        eventually(lambda: link_states(http, downstream), ["running"])

    return link


def link_states(http, client):
    return [link["status"] for link in http.get("federation-links", client.vhost)]


def orders(client, key=None):
    """Declares the topic exchange "orders"; with a key, returns a queue that is bound to it."""
    client.channel.exchange_declare("orders", "topic", durable=True)
    return key and client.bound_queue("orders", key)


def await_flow(publisher, key, receiver, queue, exchange="orders"):
    """Bindings reach an upstream in their own time: sends probes until one arrives, and removes them all."""
    def arrives():
        publisher.publish(key, "probe", exchange=exchange)
        return receiver.ready(queue) > 0

    eventually(arrives)
    last = unique("last probe")  # that of an earlier call may still be on its way
    publisher.publish(key, last, exchange=exchange)
    eventually(lambda: last in receiver.drain(queue))


def test_a_federated_exchange_gets_a_copy_of_what_is_published_upstream_and_not_the_reverse(near, far, federate):
    here = orders(near, "eu.#")
    orders(far)
    federate(near, far)
    await_flow(far, "eu.order", near, here)
    there = orders(far, "#")
    far.publish("eu.order", *numbers(50), exchange="orders")
    assert bodies(near.consume(here).take(50)) == far.drain(there) == numbers(50)
    near.publish("eu.order", "local", exchange="orders")
    assert stays_empty(far, there)


def test_only_what_is_bound_downstream_leaves_the_upstream(http, near, far, federate):
    queue = orders(near, "eu.#")
    federate(near, far)

    def routed():
        message = {"payload": "m", "payload_encoding": "string", "properties": {}}
        return [http.post("exchanges", far.vhost, "orders", "publish", routing_key=key, **message)["routed"]
                for key in ("eu.order", "us.order")]

    eventually(routed, [True, False])
    near.channel.queue_bind(queue, "orders", "us.#")
    eventually(routed, [True, True])
    near.channel.queue_unbind(queue, "orders", "eu.#")
    eventually(routed, [False, True])


def test_a_federated_message_says_where_it_came_from(http, near, far, federate, courier):
    queue = orders(near, "#")
    federate(near, far, login=courier, exchange="amq.topic")
    await_flow(far, "eu.order", near, queue, exchange="amq.topic")
    far.publish("eu.order", "m", exchange="amq.topic", headers={"kept": 1})
    got = near.consume(queue).next()
    [hop] = got.headers["x-received-from"]
    assert (got.method.exchange, got.method.routing_key, got.headers["kept"]) == ("orders", "eu.order", 1)
    assert pick(hop, "vhost", "redelivered", "cluster-name") == [far.vhost, False, http.get("cluster-name")["name"]]
    assert hop["uri"].endswith(far.vhost) and courier[1] not in hop["uri"]


@pytest.mark.parametrize("trusted", [False, True], ids=["by default", "trusted"])
def test_a_user_id_crosses_a_link_only_if_the_upstream_is_trusted(connect, near, far, federate, courier, trusted):
    queue = orders(near, "#")
    federate(near, far, **{"trust_user_id": True} if trusted else {})
    await_flow(far, "key", near, queue)
    connect(vhost=far.vhost, login=courier).publish("key", "m", exchange="orders", user_id=courier[0])
    assert near.consume(queue).next().properties.user_id == (courier[0] if trusted else None)


def test_messages_wait_in_a_queue_upstream_while_the_link_is_down(http, near, far, federate, courier):
    queue = orders(near, "#")
    federate(near, far, login=courier, expires=600000, message_ttl=300000, queue_type="quorum")
    await_flow(far, "key", near, queue)
    name = f"federation: orders -> {http.get('cluster-name')['name']}:{near.vhost}:orders"
    buffer = http.get("queues", far.vhost, name)
    assert [buffer["type"], *pick(buffer["arguments"], "x-expires", "x-message-ttl")] == ["quorum", 600000, 300000]
    http.put("users", courier[0], password="locked out", tags="")
    cut(http, courier[0])
    eventually(lambda: link_states(http, near), ["error"])
    far.publish("key", *numbers(20), exchange="orders")
    assert stays_empty(near, queue)
    http.put("users", courier[0], password=courier[1], tags="")
    assert bodies(near.consume(queue).take(20)) == numbers(20)


@pytest.mark.parametrize("hops", [1, 5])
def test_exchanges_that_federate_each_other_deliver_a_message_once_on_each_side(near, far, federate, hops):
    here, there = orders(near, "#"), orders(far, "#")
    federate(near, far, max_hops=hops)
    federate(far, near, max_hops=hops)
    await_flow(far, "key", near, here)
    far.drain(there)
    await_flow(near, "key", far, there)
    near.drain(here)
    near.publish("key", "from near", exchange="orders")
    far.publish("key", "from far", exchange="orders")
    eventually(lambda: min(near.ready(here), far.ready(there)) >= 2)
    time.sleep(QUIET)
    assert sorted(near.drain(here)) == sorted(far.drain(there)) == ["from far", "from near"]


@pytest.mark.parametrize("hops, expected", [(1, []), (2, ["m"])])
def test_max_hops_limits_how_many_links_a_message_crosses(near, far, site, federate, hops, expected):
    middle = site()
    end, halfway = orders(near, "#"), orders(middle, "#")
    federate(middle, far, max_hops=hops)
    federate(near, middle, max_hops=hops)
    await_flow(far, "key", middle, halfway)
    await_flow(middle, "key", near, end)
    middle.drain(halfway)
    far.publish("key", "m", exchange="orders")
    assert middle.consume(halfway).next().body == b"m"
    middle.publish("key", "behind it", exchange="orders")
    assert bodies(near.consume(end).take(len(expected) + 1)) == [*expected, "behind it"]


@pytest.mark.parametrize("definition, linked", [
    ({"federation-upstream-set": "all"}, ["eu-1", "eu-2", "us-1"]),
    ({"federation-upstream-set": "firsts"}, ["eu-1", "us-1"]),
    ({"federation-upstream-pattern": "^eu-"}, ["eu-1", "eu-2"]),
], ids=["all", "a set", "a pattern"])
def test_a_policy_links_an_exchange_to_several_upstreams(http, near, site, definition, linked):
    queue, upstreams = orders(near, "#"), {name: site() for name in ["eu-1", "eu-2", "us-1"]}
    for name, client in upstreams.items():
        http.put("parameters", "federation-upstream", near.vhost, name, value={"uri": uri(client)})
    http.put("parameters", "federation-upstream-set", near.vhost, "firsts",
             value=[{"upstream": "eu-1"}, {"upstream": "us-1"}])
    http.put("policies", near.vhost, "federated", pattern="^orders$", definition=definition)
    eventually(lambda: sorted(pick(link, "upstream", "status") for link in http.get("federation-links", near.vhost)),
               [[name, "running"] for name in linked])
    for name in linked:
        await_flow(upstreams[name], "key", near, queue)


def test_clearing_the_policy_ends_the_link_and_removes_its_queue_upstream(http, near, far, federate):
    orders(near, "#")
    federate(near, far)
    eventually(lambda: len(http.get("queues", far.vhost)), 1)
    http.call("DELETE", "policies", near.vhost, "federated")
    eventually(lambda: (link_states(http, near), http.get("queues", far.vhost)), ([], []))


def test_a_federated_queue_fetches_messages_only_while_it_has_a_consumer(near, far, federate, kind):
    near.queue(kind, name="jobs")
    far.channel.queue_bind(far.queue(kind, name="jobs"), "amq.direct", "urgent")
    federate(near, far, "queues")
    far.publish("urgent", *"123", exchange="amq.direct")
    assert stays_empty(near, "jobs") and far.ready("jobs") == 3
    consumer = near.consume("jobs", auto_ack=True)
    got = consumer.take(3)
    assert bodies(got) == ["1", "2", "3"]
    assert pick(got[0].headers, "x-original-exchange", "x-original-routing-key") == ["amq.direct", "urgent"]
    assert [hop["queue"] for hop in got[0].headers["x-received-from"]] == ["jobs"]
    consumer.cancel()
    eventually(lambda: far.channel.queue_declare("jobs", passive=True).method.consumer_count, 0)


def test_a_federated_queue_gets_only_what_the_upstreams_own_consumers_cannot_take(near, far, federate):
    near.queue(name="jobs")
    far.queue(name="jobs")
    federate(near, far, "queues")
    remote, local = near.consume("jobs"), far.consume("jobs", prefetch=3)
    eventually(lambda: far.channel.queue_declare("jobs", passive=True).method.consumer_count, 2)
    far.publish("jobs", *"12345")
    assert (bodies(local.take(3)), bodies(remote.take(2))) == (["1", "2", "3"], ["4", "5"])


def test_the_http_api_and_the_command_line_show_and_restart_a_link(ctl, http, near, far, federate, courier):
    queue = orders(near, "#")
    federate(near, far, login=courier)
    [link] = [link for link in http.get("federation-links") if link["vhost"] == near.vhost]
    columns = "id", "type", "exchange", "upstream_exchange", "upstream", "status"
    assert pick(link, *columns[1:]) == ["exchange", "orders", "orders", "origin", "running"]
    assert link["uri"].endswith(far.vhost) and courier[1] not in json.dumps(link)
    listed = json.loads(ctl("federation_status", "--formatter", "json"))
    assert [pick(row, *columns) for row in listed if row["vhost"] == near.vhost] == [pick(link, *columns)]
    for restart in [
        lambda: ctl("restart_federation_link", link["id"]),
        lambda: http.call("DELETE", "federation-links", "vhost", near.vhost, link["id"], link["node"], "restart"),
    ]:
        eventually(lambda: len(connections_of(http, courier[0])), 1)
        before = connections_of(http, courier[0])
        restart()
        eventually(lambda: connections_of(http, courier[0]) not in ([], before))
        await_flow(far, "key", near, queue)


@pytest.mark.parametrize("path, document", [
    (("parameters", "federation-upstream"), {"value": {"max-hops": 1}}),
    (("parameters", "federation-upstream"), {"value": {"uri": "not a uri"}}),
    (("parameters", "federation-upstream"), {"value": {"uri": "amqp://", "ack-mode": "sometimes"}}),
    (("parameters", "federation-upstream-set"), {"value": [{"exchange": "orders"}]}),
    (("policies",), {"pattern": "x", "definition": {"federation-upstream": "a", "federation-upstream-set": "all"}}),
], ids=["no uri", "bad uri", "bad ack-mode", "set without upstream", "upstream and set"])
def test_federation_that_makes_no_sense_is_refused(http, near, path, document):
    response = http.request("PUT", *path, near.vhost, "origin", json=document)
    assert (response.status_code, http.get(*path, near.vhost)) == (400, [])
