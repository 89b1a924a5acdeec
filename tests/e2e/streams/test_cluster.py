"""The stream protocol across nodes, failovers, restarts and retention."""
import pytest

from streams.client import FIRST, NEXT, Code, Key, at_offset, entry, in_group
from support import QUIET, eventually, unique


@pytest.fixture
def create(cluster, dial_node):
    names = []

    def create_stream(arguments=None):
        names.append(unique("stream"))
        dial_node(cluster[0]).create(names[-1], arguments)
        return names[-1]

    yield create_stream
    for name in names:
        cluster[0].http.request("DELETE", "queues", "/", name)


def numbered(numbers):
    return [(number, entry(str(number))) for number in numbers]


def address(node):
    return "localhost", node.port_of("stream")


def test_every_node_names_the_leader_and_the_replicas(cluster, dial_node, create):
    wide, narrow = create(), create({"initial-cluster-size": "1"})
    for node in cluster:
        client = dial_node(node)
        eventually(lambda: client.metadata(wide, narrow), {
            wide: (Code.OK, address(cluster[0]), [address(cluster[1]), address(cluster[2])]),
            narrow: (Code.OK, address(cluster[0]), [])})


@pytest.mark.parametrize("replicas", ["3", "1"])
def test_any_node_publishes_reads_and_stores_offsets(cluster, dial_node, create, replicas):
    stream = create({"initial-cluster-size": replicas})
    reader = dial_node(cluster[2])
    subscription = reader.subscribe(stream)
    dial_node(cluster[1]).publisher(stream, "w").send_entries(numbered([1, 2]))
    assert subscription.take(2) == ["1", "2"]
    reader.store_offset("r", stream, 1)
    assert (reader.stored_offset("r", stream), reader.sequence("w", stream)) == (1, 2)
    assert dial_node(cluster[0]).stored_offset("r", stream) == 1


def test_a_group_has_one_active_consumer_across_nodes_and_a_new_leader_keeps_it(cluster, dial_node, create):
    stream = create()
    first = dial_node(cluster[1]).subscribe(stream, NEXT, properties=in_group("g"))
    assert first.answer_update(FIRST)
    second = dial_node(cluster[2]).subscribe(stream, NEXT, properties=in_group("g"))
    cluster[0].ctl("transfer_leadership", stream, cluster[2].name)
    dial_node(cluster[0]).publisher(stream).send("a", "b")
    assert first.take(2) == ["a", "b"]
    assert not any(each.client.arrives(Key.CONSUMER_UPDATE, each.number, QUIET) for each in (first, second))

    first.client.store_offset("g", stream, 0)
    first.cancel()
    assert second.answer_update(at_offset(1))
    assert (second.client.stored_offset("g", stream), second.take(1)) == (0, ["b"])


def test_clients_of_other_nodes_go_on_when_the_leader_dies(new_cluster, dial_node):
    a, b, c = new_cluster().serve("stream").start()
    dial_node(a).create("s")
    active = dial_node(a).subscribe("s", NEXT, properties=in_group("g"))
    assert active.answer_update()
    waiting = dial_node(b).subscribe("s", NEXT, properties=in_group("g"))
    publisher, subscription = dial_node(b).publisher("s", "w"), dial_node(c).subscribe("s")
    dial_node(a).publisher("s", "w").send_entries(numbered(range(1, 11)))
    active.client.store_offset("r", "s", 7)
    assert active.client.stored_offset("r", "s") == 7

    publisher.start(numbered(range(6, 16)))
    a.kill()
    assert publisher.confirms(10) == list(range(6, 16))
    publisher.send_entries(numbered(range(1, 21)))
    assert subscription.records(20) == [(n, str(n + 1)) for n in range(20)]
    assert (publisher.client.sequence("w", "s"), publisher.client.stored_offset("r", "s")) == (20, 7)
    assert waiting.answer_update(at_offset(19))
    assert waiting.take(1)[-1] == "20"
    code, leader, replicas = publisher.client.metadata("s")["s"]
    assert (code, sorted([leader, *replicas])) == (Code.OK, sorted([address(b), address(c)]))


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "stopped"])
def test_sequences_and_offsets_outlive_retention_and_a_restart(new_broker, dial_node, kill):
    broker = new_broker().serve("stream").start()
    client = dial_node(broker)
    client.create("s", {"max-length-bytes": "200000", "stream-max-segment-size-bytes": "100000"})
    client.publisher("s", "early").send_entries(numbered([41, 42]))
    client.store_offset("early", "s", 1)
    assert client.subscribe("s", NEXT, properties=in_group("g")).answer_update(NEXT)
    dial_node(broker).publisher("s").send(*["x" * 500_000] * 24)  # enough for a snapshot, which frees the log
    client.publisher("s", "late").send_entries(numbered([7]))
    client.store_offset("late", "s", 26)
    assert client.stored_offset("late", "s") == 26
    assert client.stats("s")["first_chunk_id"] > 2

    client = dial_node(broker.restart(kill))
    assert [client.sequence(name, "s") for name in ("early", "late")] == [42, 7]
    assert [client.stored_offset(name, "s") for name in ("early", "late")] == [1, 26]
    subscription = client.subscribe("s", NEXT, properties=in_group("g"))
    assert subscription.answer_update(at_offset(27))
    client.publisher("s", "early").send_entries(numbered([42, 43]))
    assert subscription.records(1) == [(27, "43")]


def test_a_super_stream_is_made_on_the_node_that_the_request_names(cluster):
    http, name = cluster[0].http, unique("super")
    body = {"partitions": 2, "arguments": {"queue-leader-locator": "client-local", "initial-cluster-size": 1}}
    refusal = http.request("PUT", "stream", "super-streams", "/", name, json=body | {"node": "nobody@nowhere"})
    assert (refusal.status_code, "a member of the cluster" in refusal.text) == (400, True)
    http.put("stream", "super-streams", "/", name, node=cluster[2].name, **body)
    assert [http.get("queues", "/", f"{name}-{n}")["members"] for n in range(2)] == [[cluster[2].name]] * 2
    http.request("DELETE", "stream", "super-streams", "/", name)
