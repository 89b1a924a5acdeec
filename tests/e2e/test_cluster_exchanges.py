"""Exchanges whose behaviour depends on the node that a client uses."""
import pytest
from pika.exceptions import UnroutableError

from support import closes_channel, eventually


def test_a_local_random_exchange_uses_only_the_publishers_node(cluster):
    clients = [node.connect() for node in cluster]
    exchange = clients[0].exchange("x-local-random")
    queues = [client.queue(exclusive=True) for client in clients[:2]]
    for client, queue in zip(clients, queues):
        client.channel.queue_bind(queue, exchange, "")
    for number, client in enumerate(clients[:2]):
        client.publish("", *[str(number)] * 20, exchange=exchange)
    assert [client.drain(queue) for client, queue in zip(clients, queues)] == [["0"] * 20, ["1"] * 20]
    with pytest.raises(UnroutableError):
        clients[2].publish("", "2", exchange=exchange, mandatory=True)
    explained = cluster[2].ctl("explain_route", exchange, "")
    assert "has no binding to a queue on this node" in explained
    clients[0].channel.exchange_delete(exchange)
    for client in clients:
        client.close()


def test_a_history_is_the_clusters_and_outlives_each_node(start_cluster):
    cluster = start_cluster()
    clients = [node.connect() for node in cluster]
    exchange = clients[0].exchange("x-recent-history", {"x-recent-history-length": 4})

    def history(node):
        client = node.connect()
        queue = client.queue(exclusive=True)
        client.channel.queue_bind(queue, exchange)
        return client.drain(queue)

    for number in range(6):
        clients[number % 3].channel.exchange_declare(exchange, "x-recent-history", durable=True)
        clients[number % 3].publish("", str(number), exchange=exchange)
    for node in cluster:
        node.restart(kill=True)
        eventually(lambda: history(node), ["2", "3", "4", "5"])


@pytest.mark.parametrize("name", ["", "replies"], ids=["server-named", "named"])
@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_client_that_fails_over_rebuilds_its_auto_delete_topology(start_cluster, name, end):
    """Its old queue takes the exchanges with it when it goes, which must not be in the middle."""
    def declare(node):
        channel = node.connect().channel
        for exchange in ["outer", "inner"]:
            channel.exchange_declare(exchange, "fanout", auto_delete=True)
        queue = channel.queue_declare(name, exclusive=True).method.queue
        eventually(lambda: [row["name"] for row in node.http.get("queues")], [queue])
        channel.exchange_bind("inner", "outer")
        channel.queue_bind(queue, "inner")
        channel.basic_publish("outer", "", b"arrived")
        assert channel.basic_get(queue)[2] == b"arrived"

    cluster = start_cluster()
    declare(cluster[0])
    getattr(cluster[0], end)()
    declare(cluster[1])


def test_local_random_exchanges_can_be_turned_off(start_broker):
    """Behind a load balancer, a client cannot choose its node."""
    client = start_broker({"exchange_types.local_random.enabled": False}).connect()
    with closes_channel(406, "PRECONDITION_FAILED - x-local-random exchange is disabled by configuration"):
        client.exchange("x-local-random")
