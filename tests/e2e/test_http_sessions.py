"""The console's sessions over TLS, behind a path prefix, across nodes and over IPv6."""
import socket
from urllib.parse import quote

import pytest
import requests

from harness import GUEST
from support import TIMEOUT, Api, closes_connection, unique


class Browser(requests.Session):
    def __init__(self, verify=True):
        super().__init__()
        self.headers["X-Requested-With"] = "coney"
        self.trust_env, self.verify = False, verify

    def log_in(self, url, login=GUEST):
        answer = self.post(f"{url}/api/login", json=dict(zip(["username", "password"], login)), timeout=TIMEOUT)
        assert answer.ok, answer.text
        return answer

    def whoami(self, url, **options):
        answer = self.get(f"{url}/api/whoami", timeout=TIMEOUT, **options)
        return (answer.json()["name"], answer.json()["node"]) if answer.ok else answer.status_code


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_a_session_over_tls_behind_a_prefix_is_sent_nowhere_else(new_broker, authority):
    broker = new_broker(authority.settings(authority.issue("server"), "management.ssl"))
    port = broker.ports.take()
    broker.conf |= {"management.ssl.ip": broker.host, "management.ssl.port": port, "management.path_prefix": "/mq"}
    broker.start()
    url, browser = f"https://{broker.host}:{port}/mq", Browser(str(authority.cacertfile))
    browser.log_in(url)
    [cookie] = browser.cookies
    assert (cookie.secure, cookie.path) == (True, "/mq/api")
    assert browser.whoami(url) == ("guest", broker.name)
    assert browser.whoami(f"{broker.http_url}/mq") == 401
    browser.delete(f"{url}/api/login")
    assert list(browser.cookies) == []
    assert browser.whoami(url, cookies={cookie.name: cookie.value}) == 401


def test_each_node_has_its_own_sessions_and_a_new_password_ends_them_all(cluster):
    a, b, c = cluster
    login, browser = (unique("user"), "first"), Browser()
    a.http.put("users", login[0], password=login[1], tags="management")
    browser.log_in(a.http_url, login)
    assert [browser.whoami(node.http_url) for node in (a, b)] == [(login[0], a.name), 401]
    browser.log_in(b.http_url, login)
    assert [browser.whoami(node.http_url) for node in (a, b)] == [(login[0], a.name), (login[0], b.name)]
    c.http.put("users", login[0], password="second")
    assert [browser.whoami(node.http_url) for node in (a, b)] == [401, 401]
    c.http.call("DELETE", "users", login[0])


def test_a_tab_cannot_act_with_the_session_that_another_tab_made(broker, http):
    name, browser = unique("zoë %"), Browser()
    http.put("users", name, password="x", tags="management")
    as_first_user = {"X-Session-User": quote(name)}
    browser.log_in(broker.http_url, (name, "x"))
    assert browser.get(f"{broker.http_url}/api/queues", headers=as_first_user).ok
    browser.log_in(broker.http_url)
    assert browser.delete(f"{broker.http_url}/api/users/{quote(name)}", headers=as_first_user).status_code == 401
    http.call("DELETE", "users", name)


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback address")
def test_clients_over_ipv6_log_in_and_are_found_and_closed(new_broker, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    broker = new_broker({"management.tcp.ip": "::1"})
    broker.conf["listeners.tcp.2"] = f"::1:{broker.port}"
    url, browser = f"http://[::1]:{broker.http_port}", Browser()
    client, http = broker.start().connect(host="::1"), Api(url, GUEST)
    browser.log_in(url)
    assert browser.whoami(url) == ("guest", broker.name)
    [connection] = http.call("GET", "connections", params={"name": "[::1]"})
    assert connection["peer_host"] == "::1"
    assert http.get("channels", f"{connection['name']} (1)")["number"] == 1
    http.call("DELETE", "connections", connection["name"])
    with closes_connection(320, "CONNECTION_FORCED - *"):
        client.connection.sleep(30)
