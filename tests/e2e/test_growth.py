"""Replicated queues get their intended number of replicas by themselves."""
from support import eventually
from test_lost_nodes import findings
from test_membership import drained, filled_queue, nodes, voters


def test_what_was_declared_before_the_last_node_started_grows_onto_it(new_cluster):
    a, b, c = new_cluster()
    a.launch()
    b.start()
    queue, stream = filled_queue(a.await_serving()), filled_queue(a, "stream")
    small = filled_queue(a, "quorum", {"x-quorum-initial-group-size": 2})
    exchange = a.connect().exchange("x-delayed-message", {"x-delayed-type": "direct"})
    assert sorted(findings(a, "too_few_replicas")) == sorted([
        f"Queue '{queue}' has 2 of its 3 replicas.", f"Queue '{stream}' has 2 of its 3 replicas.",
        f"Delayed exchange '{exchange}' has 2 of its 3 replicas."])
    c.start()
    eventually(lambda: [voters(a, name) for name in (queue, stream, small)], ["abc", "abc", "ab"])
    eventually(lambda: findings(a, "too_few_replicas"), [])
    a.kill()
    assert drained(c, queue) == ["one", "two"]


def test_a_policy_or_a_forgotten_node_makes_a_queue_grow_but_an_operators_choice_stands(start_cluster):
    cluster = start_cluster(4)
    a = cluster[0]
    shrunk, other = filled_queue(a), filled_queue(a)
    leaver = cluster.named(voters(a, shrunk)[-1] + "@localhost")
    a.ctl("delete_member", shrunk, leaver.name)
    for node in cluster:
        node.stop()
    cluster.start()
    a.http.put("policies", "/", "wide", pattern=other, definition={"target-group-size": 4})
    eventually(lambda: voters(a, other), "abcd")
    assert len(voters(a, shrunk)) == 2
    assert findings(a, "too_few_replicas") == [
        f"Queue '{shrunk}' has 2 of its 3 replicas, because an operator removed one."]

    leaver.stop()
    eventually(lambda: nodes(a)[leaver.name[0]], False)
    a.ctl("forget_cluster_node", leaver.name)
    eventually(lambda: voters(a, shrunk), "abcd".replace(leaver.name[0], ""))
