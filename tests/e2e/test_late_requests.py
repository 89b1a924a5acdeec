"""A request that destroys messages takes none that was confirmed after it had failed, or its client had left."""
import time
from contextlib import ExitStack, closing, contextmanager

import pytest
import requests
from pika import spec

from stalls import stalled_disk
from support import closes_connection, eventually, unique
from wire import Wire, publish

PERSISTENT = {"delivery_mode": 2}
TEN = [str(number) for number in range(10)]


@contextmanager
def frozen(*nodes):
    for node in nodes:
        node.freeze()
    try:
        yield
    finally:
        for node in nodes:
            node.thaw()


def await_whole(cluster):
    """Returns once every node has applied whatever was on its way."""
    for node in cluster:
        eventually(lambda: node.http.request("PUT", "global-parameters", "mark", json={"value": 1}).ok)


def await_noticed(node, *absent):
    eventually(lambda: {row["name"] for row in node.http.get("nodes") if not row["running"]},
               {other.name for other in absent})


@pytest.mark.parametrize("if_empty", [True, False])
def test_a_delete_that_failed_for_want_of_a_majority_does_not_land_later(start_cluster, if_empty):
    a, b, c = cluster = start_cluster()
    for node in a, c:  # one of them leads the catalog
        others = [other for other in cluster if other is not node]
        client = node.connect()
        queue = client.queue()
        with frozen(*others):
            with closes_connection(541, "*minority*nothing was changed"):
                client.channel.queue_delete(queue, if_empty=if_empty)
            node.connect().publish(queue, *TEN, **PERSISTENT)
        await_whole(cluster)
        assert b.connect().drain(queue) == TEN


@pytest.mark.parametrize("with_consumer", [True, False])
def test_a_queue_that_was_due_to_go_without_a_majority_keeps_what_it_confirms_later(start_cluster, with_consumer):
    a, b, c = cluster = start_cluster()
    client = c.connect()
    expiring, auto_delete = client.queue(arguments={"x-expires": 1000}), client.queue(auto_delete=True)
    consumers = [client.consume(queue) for queue in (expiring, auto_delete)]
    queues = [expiring, auto_delete] if with_consumer else [auto_delete]
    with frozen(a, b):
        for consumer in consumers:
            consumer.cancel()
        for queue in queues:
            if with_consumer:
                c.connect().consume(queue, 1)
            client.publish(queue, *TEN, **PERSISTENT)
    await_whole(cluster)
    for queue in queues:
        eventually(lambda: a.http.get("queues", "/", queue).get("messages"), 10)


def test_an_auto_delete_queue_that_took_nothing_meanwhile_goes_once_the_majority_is_back(start_cluster):
    a, b, c = start_cluster()
    client = c.connect()
    consumer = client.consume(queue := client.queue(auto_delete=True))
    with frozen(a, b):
        await_noticed(c, a, b)
        consumer.cancel()
    eventually(lambda: c.http.request("GET", "queues", "/", queue).status_code, 404)


@pytest.mark.parametrize("waits", [False, True], ids=["client-left", "client-waits"])
@pytest.mark.parametrize("request_", [spec.Queue.Purge, spec.Queue.Delete], ids=["purge", "delete"])
def test_a_request_that_lay_in_a_frozen_node_spares_what_came_meanwhile(start_cluster, request_, waits):
    a, _, c = cluster = start_cluster()
    client = a.connect()
    queue = client.queue("quorum")
    with closing(Wire(c).open()) as wire:
        with frozen(c):
            wire.send(1, request_(queue=queue))
            if not waits:
                wire.close()
            sent = time.monotonic()
            client.publish(queue, *TEN)
            eventually(lambda: time.monotonic() > sent + 2)
        if waits:
            wire.expect_close(406, "*was held up, and * has taken messages since*", spec.Channel.Close)
    await_whole(cluster)
    assert c.connect().drain(queue) == TEN


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_get_without_ack_whose_client_has_left_takes_nothing(start_cluster, kind):
    a, _, c = cluster = start_cluster()
    client = a.connect()
    queue = client.queue(kind)
    with closing(Wire(c).open()) as wire:
        wire.call(1, spec.Basic.Get(queue=queue, no_ack=True), spec.Basic.GetEmpty)
        with frozen(c):
            wire.send(1, spec.Basic.Get(queue=queue, no_ack=True))
            wire.close()
            client.publish(queue, *TEN, **PERSISTENT)
    await_whole(cluster)
    eventually(lambda: client.channel.queue_declare(queue, passive=True).method.message_count, 10)
    with closing(c.connect()) as reader:
        assert reader.channel.basic_get(queue, auto_ack=True)[0] is not None
    eventually(lambda: a.http.get("queues", "/", queue).get("messages"), 9)


def test_an_import_that_failed_for_want_of_a_majority_does_not_land_later(start_cluster):
    a, b, c = cluster = start_cluster()
    for node in a, c:  # one of them leads the catalog
        queue = node.connect().queue()
        policy = {"name": queue, "pattern": queue, "definition": {"max-length": 1}}
        with frozen(*[other for other in cluster if other is not node]):
            refused = node.http.request("POST", "definitions", "/", json={"policies": [policy]})
            assert "nothing was changed" in refused.json()["reason"]
            node.connect().publish(queue, *TEN, **PERSISTENT)
        await_whole(cluster)
        assert b.connect().drain(queue) == TEN


def test_an_http_request_that_lay_in_a_frozen_node_spares_what_came_meanwhile(start_cluster):
    a, _, c = cluster = start_cluster()
    a.http.put("vhosts", "shop")
    a.http.put("permissions", "shop", "guest", configure=".*", write=".*", read=".*")
    client = a.connect("shop")
    queue = client.queue("quorum")
    with frozen(c):
        for path in f"queues/shop/{queue}/contents", f"queues/shop/{queue}", "vhosts/shop":
            with pytest.raises(requests.Timeout):
                requests.delete(f"{c.http_url}/api/{path}", auth=c.http.auth, timeout=0.7)
        client.publish(queue, *TEN)
    await_whole(cluster)
    assert c.connect("shop").drain(queue) == TEN


def test_a_purge_that_waited_for_a_leader_is_not_done_once_its_client_has_left(start_cluster):
    a, b, c = cluster = start_cluster()
    queue = a.connect().queue("quorum")
    a.connect().publish(queue, *TEN)
    with frozen(a, b), closing(Wire(c).open()) as wire:
        await_noticed(c, a, b)
        wire.send(1, spec.Queue.Purge(queue=queue))
        wire.call(2, spec.Channel.Open(), spec.Channel.OpenOk)
    await_whole(cluster)
    assert c.connect().drain(queue) == TEN


@pytest.mark.parametrize("doomed", ["queue", "vhost"])
def test_nothing_is_confirmed_while_a_deletion_may_yet_land(start_cluster, doomed):
    """The majority answers, so the deletion is proposed, but cannot store it until its client has left."""
    a, b, c = cluster = start_cluster()
    c.http.put("vhosts", "shop")
    c.http.put("permissions", "shop", "guest", configure=".*", write=".*", read=".*")
    queue = c.connect("shop").queue()
    with closing(Wire(c).open("shop")) as wire:
        wire.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
        with stalled_disk(a), stalled_disk(b):
            path = "vhosts/shop" if doomed == "vhost" else f"queues/shop/{queue}"
            with pytest.raises(requests.Timeout):
                requests.delete(f"{c.http_url}/api/{path}", auth=c.http.auth, timeout=1)
            wire.write(publish(1, queue, b"m"))
            published = time.monotonic()
            eventually(lambda: time.monotonic() > published + 2.5)
        is_confirmed = isinstance(wire.read().method, spec.Basic.Ack)
    await_whole(cluster)
    if is_confirmed:  # then the deletion must have been called off, or must still be to come
        assert doomed == "vhost" or c.connect("shop").drain(queue) == ["m"]
    else:
        assert c.http.request("GET", "queues", "shop", queue).status_code == 404


def test_a_node_without_a_majority_confirms_no_definition(start_cluster):
    a, b, c = start_cluster()
    client = c.connect()
    exchange = client.exchange("fanout")
    queue = client.bound_queue(exchange)
    requests_ = [spec.Queue.Declare(queue=queue, durable=True),
                 spec.Exchange.Declare(exchange=exchange, type="fanout", durable=True),
                 spec.Queue.Bind(queue=queue, exchange=exchange), spec.Queue.Delete(queue=unique("queue")),
                 spec.Exchange.Delete(exchange=unique("exchange")),
                 spec.Queue.Unbind(queue=queue, exchange=exchange, routing_key="other")]
    with ExitStack() as stack, frozen(a, b):
        wires = [stack.enter_context(closing(Wire(c).open())) for _ in requests_]
        for wire, request in zip(wires, requests_):
            wire.send(1, request)
        for wire in wires:
            wire.expect_close(541, "*minority*")
        client.publish(queue, "m")
        assert client.ready(queue) == 1  # its own queues still work


def test_a_node_that_was_away_does_not_confirm_a_queue_that_has_been_deleted(start_cluster):
    a, _, c = start_cluster()
    queue = c.connect().queue()
    with closing(Wire(c).open()) as wire:
        with frozen(c):
            await_noticed(a, c)
            a.ctl("delete_queue", queue)
            wire.send(1, spec.Queue.Declare(queue=queue, durable=True))
        wire.expect(spec.Queue.DeclareOk)
    c.connect().publish(queue, "m", mandatory=True)
    assert a.connect().drain(queue) == ["m"]


def test_a_queue_whose_majority_is_gone_can_be_deleted_at_once(start_cluster):
    a, b, c = start_cluster()
    queue = a.connect().queue("quorum", {"x-quorum-initial-group-size": 2})
    absent = b if b.name in a.http.get("queues", "/", queue)["members"] else c
    absent.kill()
    with closing(Wire(a).open()) as wire:
        wire.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
        wire.socket.settimeout(10)
        await_noticed(a, absent)
        wire.call(1, spec.Queue.Delete(queue=queue), spec.Queue.DeleteOk)
    assert not a.connect().has_queue(queue)


def test_a_purge_works_while_others_publish(cluster, connect, kind):
    owner, other = connect(cluster[0]), connect(cluster[1])
    queue = owner.queue(kind)
    with closing(Wire(cluster[2]).open()) as wire:
        for _ in range(20):
            wire.write(publish(1, queue, b"m") * 500)
            other.channel.queue_purge(queue)
        wire.call(1, spec.Queue.Purge(queue=queue), spec.Queue.PurgeOk)
    assert owner.channel.queue_delete(queue).method.message_count == 0
    owner.queues.clear()
