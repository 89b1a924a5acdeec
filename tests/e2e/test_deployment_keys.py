"""Keys that deployments set to limit, stamp, label and open up a broker do as they do in RabbitMQ."""
import re
import subprocess
import time

import pytest

from support import closes_connection, eventually

STAMP = "message_interceptors.incoming.set_header_{}.overwrite"
VALIDATOR = "credential_validator.validation_backend"


def refusal(response):
    return response.status_code, response.json()["reason"]


def test_no_vhost_is_made_beyond_the_limit(start_broker):
    http = start_broker({"vhost_max": 2}).http
    http.put("vhosts", "a")
    http.put("vhosts", "a", description="changed")
    assert refusal(http.request("PUT", "vhosts", "b")) == (400, "cannot create vhost 'b': vhost limit of 2 is reached")
    http.call("DELETE", "vhosts", "a")
    http.put("vhosts", "b")


@pytest.mark.parametrize("kind, key, value, reason", [
    ("min_password_length", "min_length", 8, "minimum required password length is 8"),
    ("password_regexp", "regexp", "^[a-z]{7}[0-9]$", "does not match the validator"),
])
def test_a_new_password_must_pass_the_validator(start_broker, kind, key, value, reason):
    broker = start_broker({VALIDATOR: f"rabbit_credential_validator_{kind}", f"credential_validator.{key}": value})
    status, text = refusal(broker.http.request("PUT", "users", "a", json={"password": "abcdefg", "tags": []}))
    assert status == 400 and reason in text
    broker.ctl("add_user", "a", "abcdefg1")
    assert reason in broker.try_ctl("change_password", "a", "abc").stderr
    broker.ctl("set_user_tags", "a", "monitoring")


def test_a_validator_needs_its_pattern(new_broker):
    broker = new_broker({VALIDATOR: "rabbit_credential_validator_password_regexp"})
    assert "needs credential_validator.regexp" in broker.fail_to_start()


def test_only_a_listed_site_may_use_the_api(start_broker):
    http = start_broker({"management.cors.allow_origins.1": "https://a.example", "management.cors.max_age": 60}).http
    listed, other = {"Origin": "https://a.example"}, {"Origin": "https://b.example"}
    asked = http.request("OPTIONS", "vhosts", "v", auth=None,
                         headers=listed | {"Access-Control-Request-Headers": "authorization"}).headers
    assert "PUT" in asked["Access-Control-Allow-Methods"]
    assert (asked["Access-Control-Allow-Headers"], asked["Access-Control-Max-Age"]) == ("authorization", "60")
    made = http.request("PUT", "vhosts", "v", headers=listed)
    assert (made.status_code, made.headers["Access-Control-Allow-Origin"]) == (201, "https://a.example")
    assert made.headers["Access-Control-Allow-Credentials"] == "true"
    refused = http.request("PUT", "vhosts", "w", headers=other)
    assert (refused.status_code, refused.headers.get("Access-Control-Allow-Origin")) == (403, None)


def test_allowing_any_site_lets_no_form_change_anything(start_broker):
    http, origin = start_broker({"management.cors.allow_origins.1": "*"}).http, {"Origin": "https://b.example"}
    made = http.request("POST", "definitions", json={"users": []}, headers=origin)
    assert made.ok and made.headers["Access-Control-Allow-Origin"] == "*"
    assert "Access-Control-Allow-Credentials" not in made.headers
    assert http.request("POST", "definitions", data='{"users": []}', headers=origin).status_code == 403


def test_tags_and_the_content_policy_show_in_the_api(start_broker):
    http = start_broker({"node_tags.zone": "a", "node_tags.rack": 7, "cluster_tags.role": "orders",
                         "management.csp.policy": "default-src *"}).http
    assert http.get("overview")["node_tags"] == {"zone": "a", "rack": "7"}
    eventually(lambda: http.get("overview")["cluster_tags"], {"role": "orders"})
    assert http.request("GET", "overview").headers["Content-Security-Policy"] == "default-src *"


def test_restricted_changes_are_left_to_coneyctl(start_broker):
    broker = start_broker({"management.restrictions.operator_policy_changes.disabled": True,
                           "management.restrictions.quorum_queue_replica_operations.disabled": True})
    broker.ctl("set_operator_policy", "p", ".*", '{"max-length": 1}')
    assert broker.http.request("DELETE", "operator-policies", "/", "p").status_code == 405
    assert broker.http.request("POST", *"queues quorum replicas on a grow".split()).status_code == 405
    assert [row["name"] for row in broker.http.get("operator-policies")] == ["p"]


@pytest.mark.parametrize("overwrite", [True, False])
def test_published_messages_are_stamped(start_broker, overwrite):
    amqp = start_broker({STAMP.format("timestamp"): overwrite, STAMP.format("routing_node"): overwrite}).connect()
    queue, own, body = amqp.queue("quorum"), {"timestamp_in_ms": 2, "x-routed-by": "me", "a": "b"}, b"x" * 300_000
    amqp.publish(queue, body)
    amqp.publish(queue, b"", timestamp=1, headers=own)
    (_, bare, received), (_, marked, _) = (amqp.channel.basic_get(queue, True) for _ in range(2))
    assert received == body and marked.headers["a"] == "b"
    for stamped in [bare, marked] if overwrite else [bare]:
        assert stamped.headers["timestamp_in_ms"] // 1000 == stamped.timestamp == pytest.approx(time.time(), abs=600)
        assert stamped.headers["x-routed-by"] == "coney@localhost"
    assert overwrite or (marked.timestamp, marked.headers) == (1, own)


def test_a_queue_type_can_be_turned_off_while_its_queues_live_on(start_broker):
    broker = start_broker()
    queue = broker.connect().queue()
    broker.conf["queue_types.classic.enabled"] = False
    amqp = broker.restart().connect()
    amqp.queue(name=queue)
    amqp.queue("quorum")
    with closes_connection(541, "*queue_types.classic.enabled is false"):
        amqp.queue()


def test_socket_options_reach_the_listener_and_its_sockets(start_broker):
    options = {"backlog": 77, "sndbuf": 40000, "recbuf": 50000, "tos": 32, "keepalive": False}
    broker = start_broker({f"tcp_listen_options.{name}": value for name, value in options.items()})
    broker.connect()

    def sockets(state):
        command = ["ss", "-Hntmo", "--tos", "state", state, f"sport = :{broker.port}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert sockets("listening").split()[1] == "77"
    accepted = sockets("established")
    assert re.search(r"tos:0x20.*rb100000,.*tb80000,", accepted, re.S) and "keepalive" not in accepted
