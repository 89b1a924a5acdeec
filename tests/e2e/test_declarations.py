"""Declaring and deleting queues: defaults, limits, warnings, and where a cluster puts them."""
from contextlib import closing

import pytest

from support import closes_channel, closes_connection, unique


def test_the_default_type_of_a_vhost_applies_where_it_can(connect, http, vhost):
    http.put("vhosts", vhost, default_queue_type="quorum")
    client = connect(vhost=vhost)
    queues = [client.queue(None), client.queue(None, auto_delete=True), client.queue(None, exclusive=True),
              client.queue("stream")]
    assert [http.get("queues", vhost, queue)["type"] for queue in queues] == ["quorum", "classic", "classic", "stream"]


def test_a_vhost_at_its_limit_refuses_new_queues_but_not_old_ones(connect, http, vhost):
    http.put("vhost-limits", vhost, "max-queues", value=1)
    client = connect(vhost=vhost)
    client.queue(name=client.queue())
    with closes_channel(406, f"PRECONDITION_FAILED - cannot declare queue 'q': queue limit in vhost '{vhost}' (1) is*"):
        client.queue(name="q")


def test_settings_limit_and_relax_declarations(start_broker):
    broker = start_broker({"cluster_queue_limit": 1, "cluster_exchange_limit": 7,
                           "deprecated_features.permit.transient_nonexcl_queues": False,
                           "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration": True})
    with closes_connection(541, "INTERNAL_ERROR - Feature `transient_nonexcl_queues` is deprecated.*"):
        broker.connect().queue(durable=False)
    queue = broker.connect().queue("quorum")
    broker.connect().queue("classic", name=queue, auto_delete=True)
    with closes_channel(406, "PRECONDITION_FAILED - inequivalent arg 'x-max-length' *"):
        broker.connect().queue("classic", {"x-max-length": 1}, name=queue)
    with closes_channel(406, "* queue limit in cluster (1) is reached"):
        broker.connect().queue()
    with closes_channel(406, "* exchange limit of 7 is reached"):
        broker.connect().exchange("direct")


@pytest.mark.parametrize("kind_of_queue, flags, code, text", [
    ("lifo", {}, 406, "invalid arg 'x-queue-type' for queue *: \"unsupported queue type 'lifo'\""),
    ("quorum", {"exclusive": True}, 406, "invalid property 'exclusive-owner' for queue *"),
    ("stream", {"auto_delete": True}, 406, "invalid property 'auto-delete' for queue *"),
    ("classic", {"name": "amq.mine"}, 403, "queue name 'amq.mine' contains reserved prefix 'amq.[*]'"),
])
def test_a_queue_that_cannot_be_is_refused(amqp, kind_of_queue, flags, code, text):
    with closes_channel(code, f"* - {text}"):
        amqp.queue(kind_of_queue, **flags)


def test_likely_mistakes_in_a_declaration_are_logged(amqp, broker):
    queue = amqp.queue(arguments={"x-mesage-ttl": 5, "x-dead-letter-exchange": "nowhere"})
    warnings = [line for line in broker.log().splitlines() if queue in line]
    assert len(warnings) == 2
    assert "did you mean 'x-message-ttl'" in warnings[0] and "'nowhere', which does not exist" in warnings[1]


def test_a_binding_made_through_one_node_routes_on_another_at_once(cluster):
    first, second = cluster[1].connect(), cluster[2].connect()
    exchange = first.exchange("direct")
    queue = first.queue()
    for key in map(str, range(20)):
        first.channel.queue_bind(queue, exchange, key)
        second.publish(key, key, exchange=exchange, mandatory=True)
    assert first.channel.queue_delete(queue).method.message_count == 20
    first.channel.exchange_delete(exchange)
    first.close()
    second.close()


def test_balanced_queues_are_spread_and_others_stay_with_their_client(start_cluster):
    cluster = start_cluster()
    with closing(cluster[1].connect()) as client:
        def place(kind, locator):
            queue = client.queue(kind, {"x-queue-leader-locator": locator})
            client.publish(queue, "m")
            return cluster[0].http.get("queues", "/", queue)["node"]

        for kind in ["classic", "quorum"]:
            assert {place(kind, "balanced") for _ in range(3)} == {node.name for node in cluster}
        assert place("classic", "client-local") == place("quorum", "client-local") == cluster[1].name


def test_a_client_that_fails_over_gets_its_exclusive_queue_again_but_not_a_durable_one(start_cluster):
    cluster = start_cluster()
    exclusive, durable = unique("queue"), cluster[0].connect().queue()
    cluster[0].connect().queue(name=exclusive, exclusive=True)
    with closes_channel(405, "RESOURCE_LOCKED - *"):
        cluster[1].connect().queue(name=exclusive, exclusive=True)
    cluster[0].kill()
    with closes_channel(404, f"NOT_FOUND - home node '{cluster[0].name}' of durable queue * is down or inaccessible"):
        cluster[1].connect().queue(name=durable)
    client = cluster[1].connect()
    client.publish(client.queue(name=exclusive, exclusive=True), "m")
    assert client.drain(exclusive) == ["m"]
