"""Three nodes that clients see as one broker."""
import pytest

from support import bodies, eventually


@pytest.fixture
def broker(cluster):
    return cluster[0]


@pytest.fixture
def nodes(cluster, connect):
    """A client on each node."""
    return [connect(node) for node in cluster]


def wait_until_known(nodes, queue):
    eventually(lambda: [node.has_queue(queue) for node in nodes], [True] * len(nodes))


def test_what_one_node_declares_or_deletes_holds_on_every_node(nodes):
    exchange = nodes[0].exchange("direct")
    queue = nodes[0].bound_queue(exchange, "key")
    wait_until_known(nodes, nodes[0].queue())  # declared last, so the binding is known too
    for number, node in enumerate(nodes):
        node.publish("key", str(number), exchange=exchange, mandatory=True)
    assert nodes[1].drain(queue) == ["0", "1", "2"]
    nodes[2].channel.queue_delete(queue)
    eventually(lambda: [node.has_queue(queue) for node in nodes], [False] * 3)


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_a_queue_declared_on_one_node_is_fed_on_another_and_read_on_the_third(nodes, kind):
    queue, sent = nodes[0].queue(kind), [str(number) for number in range(20)]
    wait_until_known(nodes, queue)
    nodes[1].publish(queue, *sent, delivery_mode=2)
    arguments = {"x-stream-offset": "first"} if kind == "stream" else None
    assert bodies(nodes[2].consume(queue, prefetch=20, arguments=arguments).take(20)) == sent


def test_what_a_crashed_consumer_held_goes_to_a_consumer_on_another_node(nodes, kind):
    queue = nodes[0].queue(kind)
    wait_until_known(nodes, queue)
    nodes[0].publish(queue, "m")
    nodes[1].consume(queue).next()
    nodes[1].crash()
    inherited = nodes[2].consume(queue).next()
    assert (inherited.body, inherited.method.redelivered) == (b"m", True)


@pytest.mark.parametrize("kind, arguments, replicas", [
    ("quorum", {}, 3), ("stream", {}, 3), ("quorum", {"x-quorum-initial-group-size": 1}, 1),
])
def test_a_replicated_queue_has_three_members_unless_it_asks_for_fewer(amqp, http, kind, arguments, replicas):
    queue = amqp.queue(kind, arguments)

    def membership():
        report = http.get("queues", amqp.vhost, queue)
        members = set(report.get("members", []))
        return len(members), set(report.get("online", [])) == members, report.get("leader") in members

    eventually(membership, (replicas, True, True))


def test_a_classic_queue_lives_on_the_node_that_declared_it(nodes, http):
    queues = [node.queue("classic") for node in nodes]
    for queue in queues:
        wait_until_known(nodes, queue)
    homes = [http.get("queues", nodes[0].vhost, queue)["node"] for queue in queues]
    assert sorted(homes) == sorted(node["name"] for node in http.get("nodes"))


def test_a_direct_reply_finds_its_caller_on_another_node(nodes):
    service, caller, server = nodes[0].queue(), nodes[1], nodes[2]
    wait_until_known(nodes, service)
    replies = caller.consume("amq.rabbitmq.reply-to", auto_ack=True)
    caller.publish(service, "ping", reply_to="amq.rabbitmq.reply-to")
    server.publish(server.consume(service).next().properties.reply_to, "pong")
    assert replies.next().body == b"pong"
