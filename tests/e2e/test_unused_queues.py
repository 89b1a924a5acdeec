"""Classic queues that nothing has used yet, which a node does not open."""
from harness import SANITIZED
from support import eventually


def declare(node, count):
    node.http.post("definitions", queues=[{"vhost": "/", "name": f"q{n}", "durable": True} for n in range(count)])


def test_unused_queues_take_little_memory_and_work_when_they_are_used(start_broker):
    node = start_broker()
    declare(node, 30_000)
    node.connect().publish("q7", "before", delivery_mode=2)
    node.restart()
    assert SANITIZED or node.http.get("nodes")[0]["mem_used"] < 60e6
    unused = node.http.get("queues", "/", "q8")
    assert (unused["state"], unused["messages"], unused["consumers"]) == ("running", 0, 0)
    assert node.http.get("queues", "/", "q7")["messages"] == 1
    client = node.connect()
    client.publish("q8", "after")
    assert len(client.drain("q7")) == len(client.drain("q8")) == 1


def test_a_policy_expires_an_unused_queue(start_broker):
    node = start_broker()
    declare(node, 2)
    node.http.put("policies", "/", "brief", pattern="^q0$", definition={"expires": 100})
    eventually(lambda: [queue["name"] for queue in node.http.get("queues")], ["q1"])


def test_an_unused_queue_is_reached_from_another_node_and_can_be_moved(start_cluster):
    a, b, _ = start_cluster()
    client = a.connect()
    reached, moved = client.queue(), client.queue()
    a.ctl("move_queue", moved, b.name)
    assert a.http.get("queues", "/", moved)["node"] == b.name
    other = b.connect()
    for queue in reached, moved:
        other.publish(queue, "m")
        assert len(client.drain(queue)) == 1
