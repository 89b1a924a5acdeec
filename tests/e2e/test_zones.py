"""Replicas are spread over zones, and the broker says what the loss of a zone would stop."""
import pytest

from support import eventually

ZONES = "aabbc"


def set_zones(cluster, zones):
    for node, zone in zip(cluster, zones):
        node.conf["node_tags.zone"] = zone
    return cluster


def spread(cluster):
    """The distinct ways in which the queues' replicas lie in zones."""
    zone_of = {node.name: node.conf["node_tags.zone"] for node in cluster}
    return {"".join(sorted(zone_of[member] for member in queue["members"]))
            for queue in cluster[-1].http.get("queues") if "members" in queue}


def zone_findings(node):
    return [finding for finding in node.http.get("doctor")["findings"] if finding["kind"] == "zone_critical"]


def test_no_queue_stops_with_a_zone(new_cluster):
    cluster = set_zones(new_cluster(5), ZONES).start()
    clients = [node.connect() for node in cluster]
    queues = [clients[number % 5].queue("stream" if number % 6 == 0 else "quorum") for number in range(30)]
    cluster[0].http.post("definitions", queues=[
        {"vhost": "/", "name": f"imported{n}", "durable": True, "arguments": {"x-queue-type": "quorum"}}
        for n in range(10)])
    classic = clients[1].queue()
    assert spread(cluster) == {"abc"}
    assert [node["zone"] for node in cluster[2].http.get("nodes")] == list(ZONES)
    assert f"Node: {cluster[4].name}, zone: c" in cluster[0].ctl("cluster_status")
    assert zone_findings(cluster[3]) == []
    eventually(lambda: cluster[4].try_ctl("check_if_zone_is_quorum_critical", "a").returncode, 0)
    assert classic in cluster[4].ctl("check_if_zone_is_quorum_critical", "a")

    for node in cluster[:2]:
        node.kill()
    for queue in queues:
        clients[4].publish(queue, "confirmed")
    eventually(lambda: cluster[4].try_ctl("check_if_zone_is_quorum_critical", "b").returncode, 69)


def test_queues_from_before_the_zones_are_named_and_rebalanced(start_cluster):
    cluster = start_cluster(5)
    client = cluster[0].connect()
    queues = [client.queue("quorum") for _ in range(10)]
    for queue in queues:
        client.publish(queue, queue)
    for node in set_zones(cluster, ZONES):
        node.restart()
    names_a = {cluster[0].name, cluster[1].name}
    at_risk = {row["name"] for row in cluster[0].http.get("queues") if names_a <= set(row["members"])}
    assert at_risk
    assert {finding["queue"] for finding in zone_findings(cluster[3]) if finding["zone"] == "a"} == at_risk
    checked = cluster[3].try_ctl("check_if_zone_is_quorum_critical", "a")
    assert (checked.returncode, {queue for queue in queues if queue in checked.stdout}) == (69, at_risk)

    cluster[3].ctl("rebalance")
    eventually(lambda: spread(cluster), {"abc"})
    assert zone_findings(cluster[3]) == []
    eventually(lambda: [cluster[3].try_ctl("check_if_zone_is_quorum_critical", z).returncode for z in "abc"], [0] * 3)
    client = cluster[4].connect()
    assert [client.drain(queue) for queue in queues] == [[queue] for queue in queues]


@pytest.mark.parametrize("how", ["policy", "grow_to_count"])
def test_a_queue_grows_into_the_zones_that_it_lacks(new_cluster, how):
    cluster = set_zones(new_cluster(5), ZONES).start()
    cluster[0].ctl("set_policy", "size", ".", '{"target-group-size": 1}', "--apply-to", "quorum_queues")
    for node in cluster:
        node.connect().queue("quorum")
    assert spread(cluster) == {"a", "b", "c"}
    if how == "policy":
        cluster[0].ctl("set_policy", "size", ".", '{"target-group-size": 3}', "--apply-to", "quorum_queues")
    else:
        cluster[0].ctl("grow_to_count", "3", "all")
    eventually(lambda: spread(cluster), {"abc"})


def test_two_zones_cannot_both_be_survived(new_cluster):
    cluster = set_zones(new_cluster(3), "aab").start()
    queue = cluster[0].connect().queue("quorum")
    assert [(finding["zone"], finding.get("queue")) for finding in zone_findings(cluster[2])] == [
        ("a", None), ("a", queue)]
    checked = cluster[2].try_ctl("check_if_zone_is_quorum_critical", "a")
    assert checked.returncode == 69 and queue in checked.stdout and "definitions" in checked.stdout
    eventually(lambda: cluster[2].try_ctl("check_if_zone_is_quorum_critical", "b").returncode, 0)


def test_a_lone_node_is_its_zone_and_a_misspelt_zone_does_not_pass(start_broker):
    broker = start_broker({"node_tags.zone": "eu 1/a"})
    broker.connect().queue("quorum")
    assert zone_findings(broker) == []
    assert broker.try_ctl("check_if_zone_is_quorum_critical", "eu 1/a").returncode == 69
    misspelt = broker.try_ctl("check_if_zone_is_quorum_critical", "eu")
    assert misspelt.returncode == 65 and "no node has node_tags.zone = eu" in misspelt.stderr
