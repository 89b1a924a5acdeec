"""Who can reach what on each port: the table in docs/access.md, proxies, and opening the metrics."""
import ctypes
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pika
import pytest
import requests

from harness import GUEST, ROOT, is_listening, run_program
from support import TIMEOUT, Api, Client

ELSEWHERE = "192.0.2.1"
WATCHER = ("watcher", "a password")
PROXIED = {"X-Forwarded-For": "203.0.113.7"}
UNASKED = {"prometheus.tcp.ip": None, "prometheus.tcp.port": None}
PUBLIC_ROUTES = ["version", "health/checks/is-in-service", "health/checks/below-node-connection-limit",
                 "health/checks/ready-to-serve-clients", "health/checks/reached-target-cluster-size"]
CLONE_NEWNET = 0x40000000


def in_own_network(work):
    """Runs `work` in a thread whose network has the default ports free, and a second address from
    which connections do not count as loopback. What it starts is in that network too."""
    def run():
        if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
            pytest.skip("this user may not make a network namespace")
        subprocess.run(f"ip link set lo up && ip address add {ELSEWHERE}/32 dev lo", shell=True, check=True)
        return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def get(url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, timeout=TIMEOUT, **options)


def add_watcher(broker):
    broker.ctl("add_user", *WATCHER)
    broker.ctl("set_user_tags", WATCHER[0], "monitoring")
    broker.ctl("set_permissions", WATCHER[0], ".*", ".*", ".*")
    broker.http.put("queues", "/", "payroll", durable=True)


def documented_table():
    section = (ROOT / "docs/access.md").read_text().partition("## Who can reach what")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (\d+) \| (.*?) \| (.*?) \| (.*?) \|$", section, re.MULTILINE)
    return {(int(port), what): [here, elsewhere] for port, what, here, elsewhere in rows}


def who(is_let_in):
    admitted = tuple(is_let_in(login) for login in [None, GUEST, WATCHER])
    return {(True, True, True): "anybody", (False, True, True): "users", (False, False, True): "users, but not `guest`",
            (False, False, False): "nobody"}.get(admitted, admitted)


def survey(host):
    def amqp(login):
        with suppress(pika.exceptions.AMQPConnectionError):
            Client(pika.ConnectionParameters(host, credentials=pika.PlainCredentials(*login or ("", "")))).close()
            return True
        return False

    def shows(port, path, text):
        return lambda login: text in get(f"http://{host}:{port}{path}", auth=login).text

    assert "payroll" not in get(f"http://{host}:15692/metrics").text
    return {
        (5672, "AMQP"): who(amqp),
        (15672, "the API"): who(shows(15672, "/api/queues", "payroll")),
        (15672, "the console's files, which hold no data"):
            who(lambda login: get(f"http://{host}:15672/", auth=login).status_code != 401),
        (15672, "`/api/version`, and the four health checks for probes"):
            who(lambda login: all(get(f"http://{host}:15672/api/{path}", auth=login).ok for path in PUBLIC_ROUTES)),
        (15692, "`/metrics`: totals, and the names of the node and the cluster"):
            who(shows(15692, "/metrics", "rabbitmq_queue_messages ")),
        (15692, "`/metrics/per-object`, `/metrics/detailed` and `/metrics/doctor`: each queue, connection, channel "
                "and finding"):
            who(lambda login: any(shows(15692, path, "payroll")(login) for path in
                                  ["/metrics/per-object", "/metrics/detailed?family=queue_coarse_metrics"])
                or shows(15692, "/metrics/doctor", "coney_doctor_findings")(login)),
        (25672, "links between nodes"): who(lambda login: is_listening(25672, host)),
    }


def test_the_manual_says_who_can_reach_what_by_default(new_broker):
    def work():
        broker = new_broker()
        broker.conf, broker.port, broker.http_port = {}, 5672, 15672
        broker.ports.close()
        add_watcher(broker.start())
        listening = subprocess.run(["ss", "-Htuln"], capture_output=True, text=True, check=True).stdout
        assert {int(line.split()[4].rpartition(":")[2]) for line in listening.splitlines()} == {5672, 15672, 15692}
        assert (broker.data_dir / "coney.sock").stat().st_mode & 0o077 == 0
        here, elsewhere = survey("127.0.0.1"), survey(ELSEWHERE)
        return {row: [here[row], elsewhere[row]] for row in here}

    assert in_own_network(work) == documented_table()


@pytest.mark.parametrize("conf, env, plugins, is_open", [
    ({}, {}, None, False),
    ({"prometheus.tcp.port": 15692}, {}, None, True),
    ({"prometheus.return_per_object_metrics": True}, {}, None, True),
    ({}, {}, "[rabbitmq_management,rabbitmq_prometheus].\n", True),
    ({}, {}, "\ufeff%% ours\r\n[\r\n  'rabbitmq_prometheus', % for graphs\r\n  rabbitmq_management\r\n].\r\n", True),
    ({}, {"RABBITMQ_ENABLED_PLUGINS_FILE": "other"}, "[rabbitmq_management,rabbitmq_prometheus].", True),
    ({}, {"RABBITMQ_ENABLED_PLUGINS": "rabbitmq_management,rabbitmq_prometheus"}, None, True),
])
def test_names_reach_other_machines_only_if_the_port_was_asked_for(new_broker, conf, env, plugins, is_open):
    def work():
        broker = new_broker(UNASKED | conf, env=dict(env))
        file = broker.directory / env.get("RABBITMQ_ENABLED_PLUGINS_FILE", "enabled_plugins")
        if "RABBITMQ_ENABLED_PLUGINS_FILE" in env:
            broker.env["RABBITMQ_ENABLED_PLUGINS_FILE"] = str(file)
        if plugins:
            file.write_text(plugins)
        broker.start().http.put("queues", "/", "payroll", durable=True)
        return ["payroll" in get(f"http://{host}:15692/metrics/per-object", headers=headers).text
                for host, headers in [(ELSEWHERE, {}), ("127.0.0.1", PROXIED)]]

    assert in_own_network(work) == [is_open, is_open]


@pytest.mark.parametrize("header, value", [
    ("Forwarded", "for=203.0.113.7"), ("x-forwarded-for", "203.0.113.7"), ("X-Forwarded-For", "127.0.0.1"),
    ("X-Forwarded-For", ""), ("X-Real-IP", "203.0.113.7"), ("Via", "1.1 proxy")])
def test_guest_does_not_get_in_through_a_proxy(http, header, value):
    proxied, console = {header: value}, {"X-Requested-With": "console"}
    login = {"json": {"username": "guest", "password": "guest"}, "auth": None}
    session = http.request("POST", "login", **login).cookies
    assert http.request("GET", "whoami", auth=None, cookies=session, headers=console).ok
    for answer in [http.request("GET", "whoami", headers=proxied),
                   http.request("POST", "login", headers=proxied, **login),
                   http.request("GET", "whoami", auth=None, cookies=session, headers=console | proxied)]:
        assert (answer.status_code, answer.json()["reason"]) == (401, "User can only log in via localhost")


def test_other_users_get_in_through_a_proxy_but_nobody_to_the_control_socket(start_broker):
    broker = start_broker()
    add_watcher(broker)
    assert Api(broker.http_url, WATCHER).request("GET", "whoami", headers=PROXIED).ok
    with socket.socket(socket.AF_UNIX) as wire:
        wire.connect(str(broker.data_dir / "coney.sock"))
        wire.sendall(b"GET /api/users HTTP/1.0\r\nX-Forwarded-For: 203.0.113.7\r\n\r\n")
        assert wire.recv(100).split()[1] == b"403"


@pytest.mark.parametrize("url, is_tunnelled", [
    ("http://localhost", False), ("http://127.0.0.1", False), (f"http://{ELSEWHERE}", False),
    ("https://LOCALHOST", False), ("https://127.0.0.2", False), ("https://[::1]", False),
    (f"https://{ELSEWHERE}", True)])
def test_coneyctl_shows_no_proxy_its_password(url, is_tunnelled):
    def work():
        with socket.create_server(("127.0.0.1", 0)) as proxy:
            names = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], "http://%s:%d" % proxy.getsockname())
            run_program("coneyctl", "--url", f"{url}:15672", "--timeout", 1, "list_users",
                        env=os.environ | names | {"no_proxy": "", "NO_PROXY": ""})
            proxy.setblocking(False)
            with suppress(BlockingIOError), proxy.accept()[0] as wire:
                return wire.recv(4096)
        return b""

    heard = in_own_network(work)
    assert (heard.split()[:1], b"Authorization" in heard) == ([b"CONNECT"] if is_tunnelled else [], False)


def test_tls_keys_without_a_port_replace_the_plain_ports(new_broker, authority):
    def work():
        broker = new_broker(UNASKED | {"management.tcp.ip": None, "management.tcp.port": None})
        identity = authority.issue("web")
        broker.conf |= authority.settings(identity, "management.ssl") | authority.settings(identity, "prometheus.ssl")
        broker.start()
        assert not is_listening(15672) and not is_listening(15692)
        for port in [15671, 15691]:
            with authority.client_context().wrap_socket(socket.create_connection(("127.0.0.1", port)),
                                                        server_hostname="localhost") as wire:
                assert wire.version() == "TLSv1.3"

    in_own_network(work)
