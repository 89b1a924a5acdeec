"""An administrator's action does what it says, stays done, and locks nobody out."""
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness import run_program
from support import TIMEOUT, Api, unique

CONSOLE = {"X-Requested-With": "coney"}


def whoami(node, session):
    return session.get(f"{node.http_url}/api/whoami", headers=CONSOLE, timeout=TIMEOUT).status_code


@pytest.mark.parametrize("method, change", [("DELETE", None), ("PUT", {"password": "other"}), ("PUT", {"tags": ""})])
def test_an_ended_session_stays_ended_on_every_node_when_its_user_is_restored(cluster, method, change):
    http, name = cluster[0].http, unique("user")
    http.put("users", name, password="secret", tags="management")
    saved = http.get("users", name)
    sessions = {node: requests.Session() for node in cluster}
    for node, session in sessions.items():
        session.post(f"{node.http_url}/api/login", json={"username": name, "password": "secret"}, timeout=TIMEOUT)
    http.post("definitions", users=[saved | {"tags": "monitoring"}])
    assert [whoami(*each) for each in sessions.items()] == [200] * 3
    http.call(method, "users", name, json=change)
    http.post("definitions", users=[saved])
    assert [whoami(*each) for each in sessions.items()] == [401] * 3
    http.call("DELETE", "users", name)


def test_the_last_administrator_cannot_lock_everybody_out_over_http(start_broker):
    broker = start_broker()
    http = broker.http
    http.put("users", "by-certificate", password_hash="", tags="administrator")
    before = http.get("users")
    for method, path, body in [
        ("DELETE", "users/guest", None),
        ("PUT", "users/guest", {"tags": "monitoring"}),
        ("PUT", "users/guest", {"password": ""}),
        ("PUT", "users/guest", {"password_hash": ""}),
        ("PUT", "users/guest", {"password_hash": "c2FsdCBhbmQgbW9yZQ=="}),
        ("POST", "users/bulk-delete", {"users": ["by-certificate", "guest"]}),
        ("POST", "definitions", {"users": [{"name": "new"}, {"name": "guest", "tags": []}]}),
    ]:
        refused = http.request(method, *path.split("/"), json=body)
        assert (refused.status_code, "leave no administrator" in refused.text) == (400, True), body
    assert http.get("users") == before
    http.post("definitions", users=[{"name": "guest", "tags": []},
                                    {"name": "heir", "password": "secret", "tags": "administrator"}])
    broker.ctl("delete_user", "heir")


def test_two_administrators_cannot_delete_each_other_at_once(start_cluster):
    cluster = start_cluster()
    cluster[0].ctl("delete_user", "guest")
    for _ in range(5):
        for name in "ab":
            cluster[0].try_ctl("add_user", name, "secret")
            cluster[0].ctl("set_user_tags", name, "administrator")
        with ThreadPoolExecutor() as pool:
            answers = [pool.submit(Api(node.http_url, (own, "secret")).request, "DELETE", "users", other)
                       for node, own, other in zip(cluster, "ab", "ba")]
        assert sorted(answer.result().ok for answer in answers) == [False, True]


def test_a_removal_succeeds_only_if_the_api_says_that_the_thing_is_gone(start_broker):
    broker = start_broker({"management.path_prefix": "/mq"})
    api = f"http://guest:guest@{broker.host}:{broker.http_port}"
    for command in [["clear_topic_permissions", "guest"], ["clear_user_limits", "guest", "all"],
                    ["clear_vhost_limits"], ["close_connection", "nobody", "why"], ["clear_permissions", "guest"]]:
        for wrong in [api, f"{api}/mq/api", f"http://guest:guest@{broker.host}:{broker.metrics_port}"]:
            assert run_program("coneyctl", "--url", wrong, *command).returncode != 0, (wrong, command)
        for _ in range(2):
            assert run_program("coneyctl", "--url", f"{api}/mq", *command).returncode == 0, command


@pytest.mark.parametrize("exchange, flaw", [("amq.topik", "does not exist"), ("amq.direct", "is not a topic exchange")])
def test_a_topic_permission_that_restricts_nothing_is_saved_and_said_to(broker, http, vhost, exchange, flaw):
    warning = (f"The topic permission of user 'guest' in vhost '{vhost}' restricts nothing: "
               f"exchange '{exchange}' {flaw}.")
    entry = {"vhost": vhost, "user": "guest", "exchange": exchange, "write": "^a", "read": "^a"}
    assert http.put("topic-permissions", vhost, "guest", **entry) == {"warning": warning}
    assert http.get("topic-permissions", vhost, "guest") == [entry]
    told = broker.try_ctl("set_topic_permissions", "-p", vhost, "guest", exchange, "^a", "^a")
    assert (told.returncode, told.stderr) == (0, f"Warning: {warning}\n")
    assert http.post("definitions", topic_permissions=[entry, entry | {"exchange": "events"}],
                     exchanges=[{"vhost": vhost, "name": "events", "type": "topic"}])["skipped"] == [warning]
    assert http.put("topic-permissions", vhost, "guest", **entry | {"exchange": "amq.topic"}) is None
    assert [found["message"] for found in http.get("doctor", vhost)["findings"]
            if found["kind"] == "idle_topic_permission"] == [warning]
