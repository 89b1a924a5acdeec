"""Filtering and sorting a listing by any member of its rows, and what the rows say of clients and policies."""
import pytest

from support import closes_connection, eventually


def found(http, *path, member="name", **query):
    return [row[member] for row in http.call("GET", *path, params=query)]


def test_connections_are_found_and_sorted_by_client_name_and_user(connect, http, vhost):
    for name in ["zebra", "ant"]:
        connect(vhost=vhost, client_properties={"connection_name": name})

    def clients(**query):
        return found(http, "vhosts", vhost, "connections", member="user_provided_name", **query)

    assert clients(name="ZEB", name_in="name,user_provided_name") == ["zebra"]
    assert clients(name="^guest$", use_regex="true", name_in="name,user", sort="user_provided_name,name") == [
        "ant", "zebra"]
    assert clients(name="zebra") == []


def test_channels_sort_by_connection_and_number(connect, http, vhost):
    client = connect(vhost=vhost)
    for number in [10, 2]:
        client.connection.channel(number)
    assert found(http, "vhosts", vhost, "channels", member="number", sort="connection_details.name,number") == [
        1, 2, 10]


def test_queues_are_found_and_sorted_by_a_paused_state(http, vhost):
    for name in "abc":
        http.put("queues", vhost, name, durable=True)
    http.post("queues", vhost, "b", "pause")
    assert found(http, "queues", vhost, name="paused", name_in="name,status") == ["b"]
    assert found(http, "queues", vhost, name="running", name_in="name,status") == ["a", "c"]
    assert found(http, "queues", vhost, sort="status") == ["b", "a", "c"]


def test_a_table_is_searched_by_its_names_and_values_and_the_pages_count_what_matched(http, vhost):
    http.put("policies", vhost, "a", pattern="", definition={"max-length": 417})
    http.put("policies", vhost, "b", pattern="", definition={"dead-letter-exchange": "lost"})
    for text, names in [("417", ["a"]), ("dead-letter", ["b"]), ("lost", ["b"]), ("absent", [])]:
        assert found(http, "policies", vhost, name=text, name_in="definition,no.such") == names
    page = http.call("GET", "policies", vhost, params={"name": "417", "name_in": "definition", "page": 1})
    assert (page["filtered_count"], page["total_count"]) == (1, 2)


def test_a_consumer_tells_of_its_channels_global_prefetch(connect, http, vhost):
    client = connect(vhost=vhost)
    queue = client.queue()
    client.publish(queue, *"abcde")
    client.channel.basic_qos(prefetch_count=3, global_qos=True)
    client.channel.basic_consume(queue, lambda *_: None)
    eventually(lambda: [(row.get("channel_messages_unacknowledged"), row.get("global_prefetch_count"))
                        for row in http.get("consumers", vhost)], [(3, 3)])


def test_a_reason_for_closing_arrives_whole_or_is_refused(connect, http, vhost):
    client = connect(vhost=vhost)
    [name] = found(http, "vhosts", vhost, "connections")
    longest = "r" * 234 + "!"
    refusal = http.request("DELETE", "connections", name, headers={"X-Reason": longest + "!"})
    assert refusal.status_code == 400 and "235" in refusal.json()["reason"]
    http.call("DELETE", "connections", name, headers={"X-Reason": longest})
    with closes_connection(320, f"CONNECTION_FORCED - {longest}"):
        client.connection.sleep(30)


@pytest.mark.parametrize("apply_to, definition", [("queues", {"alternate-exchange": "spare"}),
                                                  ("quorum_queues", {"max-length": 1, "alternate-exchange": "spare"}),
                                                  ("exchanges", {"max-length": 1})])
def test_a_policy_key_that_its_targets_cannot_use_is_refused(http, vhost, apply_to, definition):
    body = {"pattern": "", "definition": definition}
    refusal = http.request("PUT", "policies", vhost, "p", json=body | {"apply-to": apply_to})
    assert refusal.status_code == 400 and list(definition)[-1] in refusal.json()["reason"]
    http.put("policies", vhost, "p", **body)


def test_a_policy_that_passes_over_classic_queues_says_so(http, vhost):
    http.put("queues", vhost, "q", durable=True)
    http.put("operator-policies", vhost, "cap", pattern="", definition={"max-length": 1, "delivery-limit": 3},
             **{"apply-to": "queues"})

    def skipped():
        return [row["queue"] for row in http.get("doctor", vhost)["findings"] if row["kind"] == "policy_skips_queue"]

    assert skipped() == ["q"]
    [skips] = found(http, "operator-policies", vhost, member="skips", details="true")
    assert skips["classic"] == "delivery-limit" and "quorum" not in skips
    http.put("operator-policies", vhost, "classic", pattern="", definition={"max-length": 1})
    assert skipped() == []
