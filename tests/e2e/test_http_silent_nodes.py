"""What the API says while nodes are frozen or dead: never that something is absent when it cannot know."""
from support import eventually


def findings(node, kind):
    return [finding for finding in node.http.get("doctor")["findings"] if finding["kind"] == kind]


def test_the_clients_of_a_frozen_node_are_not_reported_closed(start_cluster):
    a, b, _ = start_cluster()
    client = b.connect()
    [frozen] = [row["name"] for row in a.http.get("connections")]
    a.connect()
    [healthy] = {row["name"] for row in a.http.get("connections")} - {frozen}
    assert "X-Silent-Nodes" not in a.http.request("GET", "connections").headers

    b.freeze()
    for method, *path in [("DELETE", "connections", frozen), ("GET", "connections", frozen),
                          ("GET", "connections", frozen, "channels"), ("GET", "channels", f"{frozen} (1)"),
                          ("DELETE", "connections", "username", "nobody")]:
        answer = a.http.request(method, *path)
        assert answer.status_code == 503 and b.name in answer.json()["reason"], path
    for listing in ["connections", "channels", "consumers", "vhosts"]:
        assert a.http.call("GET", listing, params={"page": 1})["silent_nodes"] == [b.name]
    for listing in ["connections", "channels", "consumers", "overview"]:
        assert a.http.request("GET", listing).headers["X-Silent-Nodes"] == b.name
    assert a.http.get("overview")["silent_nodes"] == [b.name]
    assert f"leaves out {b.name}" in a.try_ctl("list_connections").stderr
    assert a.http.request("DELETE", "connections", healthy).status_code == 204

    b.thaw()
    eventually(lambda: a.http.request("GET", "connections", frozen).status_code, 200)
    assert client.drain(client.queue()) == []
    eventually(lambda: a.http.request("GET", "connections", "no such").status_code, 404)


def test_findings_name_the_queues_of_a_dead_node_and_a_lost_majority(start_cluster):
    a, b, c = start_cluster()
    a.http.put("queues", "/", "on-a", durable=True, node=a.name)
    a.http.put("queues", "/", "on-b", durable=True, node=b.name)
    a.http.put("queues", "/", "replicated", durable=True, arguments={"x-queue-type": "quorum"})

    def unavailable():
        return {finding["queue"]: b.name in finding["message"] for finding in findings(a, "queue_unavailable")}

    assert unavailable() == {}
    b.kill()
    eventually(unavailable, {"on-b": True})
    assert findings(a, "majority_lost") == []
    c.kill()
    eventually(unavailable, {"on-b": True, "replicated": True})
    assert a.http.get("doctor")["findings"][0]["kind"] == "majority_lost"
