"""The HTTP server itself: bad requests, slow and vanishing clients, TLS and the path prefix."""
import base64
import json
import os
import socket
import subprocess
from contextlib import ExitStack

import pytest
import requests

from harness import BUILD, run_program
from support import TIMEOUT, Api, eventually

LOGIN = b"Host: localhost\r\nAuthorization: Basic " + base64.b64encode(b"guest:guest") + b"\r\n"


def dial(broker):
    return socket.create_connection((broker.host, broker.http_port), timeout=TIMEOUT)


def exchange(broker, request):
    """Sends raw bytes and returns all that comes back until the server closes."""
    with dial(broker) as wire, wire.makefile("rb") as stream:
        wire.sendall(request)
        return stream.read()


def head(line, *headers):
    return line + b" HTTP/1.1\r\n" + LOGIN + b"Connection: close\r\n" + b"".join(h + b"\r\n" for h in headers) + b"\r\n"


@pytest.mark.parametrize("request_bytes, statuses", [
    (head(b"PUT /api/users/u", b"Content-Length: 18446744073709551616"), [400, 413]),
    (head(b"PUT /api/users/u", b"Content-Length: 9223372036854775807"), [413]),
    (head(b"PUT /api/users/u", b"Content-Length: -1"), [400, 413]),
    (head(b"PUT /api/users/u", b"Transfer-Encoding: chunked") + b"zz\r\n", [400]),
    (head(b"POST /api/login", b"Content-Length: 100000"), [413]),
    (head(b"GET /api/overview", b"X-Long: " + b"x" * 200000), [413, 431]),
    (head(b"GET /api/" + b"x" * 200000), [414]),
    (head(b"GET /api/queues/%ff"), [400]),
    (head(b"GET /api/queues/%2F/a%00b"), [404]),
    (head(b"GET /api/queues/%"), [400]),
    (head(b"PUT /api/vhosts/100%zz"), [400]),
    (head(b"GET /api/queues?name=%2"), [400]),
    (b"hello\r\n\r\n", [400]),
    (b"\x16\x03\x01\x02\x00\x01", [400]),
    (head(b"GET /api" + b"/queues" * 50), [404]),
    (head(b"GET api/overview"), [404]),
    (head(b"PATCH /api/overview"), [405]),
    (head(b"GET /api/queues?page=0"), [400]),
    (head(b"GET /api/queues?page=1&page_size=501"), [400]),
    (head(b"GET /api/queues?page=99999999999999999999"), [400]),
    (head(b"GET /api/queues?name=(&use_regex=true"), [400]),
    (head(b"GET /api/exchanges?sort=..&columns=,.,%ff&name&lengths_age=-1&msg_rates_incr=0"), [200]),
    (head(b"PUT /api/vhosts/" + b"v" * 256), [400]),
], ids=lambda value: str(value)[:50])
def test_a_bad_request_is_refused_at_once(broker, request_bytes, statuses):
    assert int(exchange(broker, request_bytes).split()[1]) in statuses


@pytest.mark.parametrize("body, cause", [
    (b"[" * 100000, "depth"),
    (b'{"arguments": ' + b'{"a":' * 100 + b"1" + b"}" * 101, "nest at most 64"),
    (b'{"arguments": {"' + b"k" * 256 + b'": 1}}', "255 bytes"),
    (b'{"arguments": {"n": 99999999999999999999}}', "too big"),
    (b'{"durable": "\xff"}', "line 1"),
    (b'{"durable": "perhaps"}', "'durable' must be true or false"),
    (b'{"arguments": "none"}', "'arguments'"),
    (b"[]", "must be an object"),
], ids=lambda value: str(value)[:30])
def test_a_bad_body_gets_an_error_that_names_the_cause(http, vhost, body, cause):
    response = http.request("PUT", "queues", vhost, "q", data=body)
    assert (response.status_code, response.json()["error"]) == (400, "bad_request")
    assert cause in response.json()["reason"]


def test_a_body_beyond_the_limit_is_refused_with_or_without_a_length(start_broker):
    http = start_broker({"management.http.max_body_size": 100000}).http
    body = json.dumps({"value": "x" * 150000}).encode()
    for data in [body, body * 40, iter([body[:70000], body[70000:]])]:
        response = http.request("PUT", "global-parameters", "p", data=data)
        assert (response.status_code, "100000 bytes" in response.json()["reason"]) == (413, True)
    http.put("global-parameters", "p", value="x" * 90000)


def test_requests_may_be_pipelined_and_head_has_no_body(broker):
    plain = b"GET /api/exchanges HTTP/1.1\r\n" + LOGIN + b"\r\n"
    answer = exchange(broker, plain * 20 + head(b"HEAD /api/whoami"))
    assert answer.count(b"HTTP/1.1 200") == 21 and answer.endswith(b"\r\n\r\n") and b'"guest"' not in answer


def half_close(broker, request):
    with dial(broker) as wire, wire.makefile("rb") as stream:
        broker.freeze()  # so that the end is there before the reply can be
        wire.sendall(request)
        wire.shutdown(socket.SHUT_WR)
        broker.thaw()
        return stream.read()


def test_a_client_that_closes_its_side_gets_every_reply(broker, vhost):
    body = b'{"durable": true}'
    declare = f"PUT /api/queues/{vhost}/q HTTP/1.1\r\nContent-Length: {len(body)}\r\n".encode() + LOGIN + b"\r\n" + body
    answer = half_close(broker, declare + (b"GET /api/overview HTTP/1.1\r\n" + LOGIN + b"\r\n") * 3)
    assert (answer.count(b"HTTP/1.1 201"), answer.count(b"HTTP/1.1 200")) == (1, 3)


def test_a_client_that_closes_its_side_may_look_at_messages_but_takes_none(broker, connect, vhost):
    client = connect(vhost=vhost)
    queue = client.queue()
    client.publish(queue, *["kept"] * 200)
    for mode, expected in [("ack_requeue_true", b'"kept"'), ("ack_requeue_false", b"stay in their queue")]:
        body = json.dumps({"count": 200, "ackmode": mode}).encode()
        request = head(f"POST /api/queues/{vhost}/{queue}/get".encode(), b"Content-Length: %d" % len(body)) + body
        assert expected in half_close(broker, request)
        eventually(lambda: client.ready(queue), 200)


def test_silent_clients_cannot_lock_others_out(start_broker):
    broker = start_broker()
    with ExitStack() as wires:
        silent = [wires.enter_context(dial(broker)) for _ in range(520)]
        for wire in silent[10:]:
            wire.sendall(b"GET /api/over")
        assert broker.http.get("whoami")["name"] == "guest"
        assert silent[0].recv(1) == b""


@pytest.fixture
def crowded(start_broker):
    """A broker whose list of queues is larger than a socket's buffers."""
    broker = start_broker()
    broker.http.post("definitions", queues=[{"vhost": "/", "name": f"q{n}", "arguments": {"note": "x" * 8000}}
                                            for n in range(1500)])
    return broker


def test_clients_may_leave_or_stall_at_any_moment_and_the_node_still_stops(crowded):
    paths = [b"queues", b"queues?sort=messages", b"queues?name=1", b"definitions", b"overview", b"connections"]
    for path in paths:
        for wanted in [0, 1, 100000]:
            with dial(crowded) as wire, wire.makefile("rb") as stream:
                wire.sendall(head(b"GET /api/" + path))
                stream.read(wanted)
    assert len(crowded.http.get("queues")) == 1500
    with ExitStack() as wires:
        for path in paths:
            wires.enter_context(dial(crowded)).sendall(head(b"GET /api/" + path))
        wires.enter_context(dial(crowded)).sendall(head(b"PUT /api/users/u", b"Content-Length: 10") + b"{")
        crowded.http.get("whoami")
        crowded.stop()


def test_a_long_reply_reaches_a_client_that_has_closed_its_side(crowded):
    answer = half_close(crowded, b"GET /api/queues HTTP/1.0\r\n" + LOGIN + b"\r\n")
    assert len(json.loads(answer.split(b"\r\n\r\n", 1)[1])) == 1500


def test_a_listing_waits_for_its_reader_while_messages_flow(crowded):
    client = crowded.connect()
    with dial(crowded) as wire, wire.makefile("rb") as stream:
        wire.sendall(b"GET /api/queues HTTP/1.0\r\n" + LOGIN + b"\r\n")
        start = stream.read(1000)
        client.publish("q999", "m")  # the last in order of name
        rows = json.loads((start + stream.read()).split(b"\r\n\r\n", 1)[1])
    assert (len(rows), rows[-1]["name"], rows[-1]["messages"]) == (1500, "q999", 1)


def test_a_get_whose_client_leaves_takes_no_message(broker, connect, http, vhost):
    client = connect(vhost=vhost)
    queue = client.queue()
    for _ in range(3000):
        client.channel.basic_publish("", queue, "m")
    body = json.dumps({"count": 3000, "ackmode": "ack_requeue_false"}).encode()
    with dial(broker) as wire:
        wire.sendall(head(f"POST /api/queues/{vhost}/{queue}/get".encode(), b"Content-Length: %d" % len(body)) + body)
    http.get("whoami")
    eventually(lambda: client.ready(queue), 3000)


def test_the_api_is_served_over_tls_under_a_prefix(new_broker, authority):
    broker = new_broker(authority.settings(authority.issue("server"), "management.ssl"))
    port = broker.ports.take()
    broker.conf |= {"management.ssl.ip": broker.host, "management.ssl.port": port, "management.path_prefix": "/mq"}
    broker.start()
    root, trust = f"https://localhost:{port}", {"verify": authority.cacertfile}
    api = Api(f"{root}/mq", broker.http.auth)
    login = api.request("POST", "login", json={"username": "guest", "password": "guest"}, **trust)
    assert {"Secure", "Path=/mq/api"} <= set(login.headers["Set-Cookie"].split("; "))
    assert Api(root, api.auth).request("GET", "overview", **trust).status_code == 404
    assert requests.get(root, allow_redirects=False, timeout=TIMEOUT, **trust).headers["Location"] == "/mq/"
    expiry = [api.request("GET", "health", "checks", "certificate-expiration", "1", unit, **trust).status_code
              for unit in ["days", "weeks", "eons"]]
    assert expiry == [200, 503, 400]
    assert "guest" in broker.ctl("list_users")
    remote = ["coneyctl", "--url", f"https://guest:guest@localhost:{port}/mq", "list_users"]
    assert "guest\t[administrator]" in run_program(*remote, "--ca-file", authority.cacertfile).stdout
    untrusting = run_program(*remote)
    assert untrusting.returncode == 69 and "certificate" in untrusting.stderr


def test_a_page_size_means_nothing_without_a_page(http):
    assert len(http.call("GET", "exchanges", "/", params={"page_size": 1000})) >= 7


def test_a_loopback_user_is_refused_from_another_address(new_broker):
    own_network = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*own_network, "true"]).returncode != 0:
        pytest.skip("this user may not make a network namespace")
    address = "192.0.2.1"
    set_up = f'ip link set lo up && ip address add {address}/32 dev lo && exec "$@"'
    broker = new_broker({"management.tcp.ip": "0.0.0.0"}, wrapper=[*own_network, "sh", "-c", set_up, "sh"]).launch()
    broker.ctl("await_startup")
    broker.ctl("add_user", "remote", "secret")
    broker.ctl("set_user_tags", "remote", "administrator")

    def list_users(login, host):
        return subprocess.run(["nsenter", f"--target={broker.process.pid}", "--user", "--net", "--preserve-credentials",
                               BUILD / "coneyctl", "--url", f"http://{login}@{host}:{broker.http_port}", "list_users"],
                              capture_output=True, text=True, timeout=TIMEOUT, env=os.environ | {"no_proxy": "*"})

    assert list_users("guest:guest", "127.0.0.1").returncode == list_users("remote:secret", address).returncode == 0
    assert "can only log in via localhost" in list_users("guest:guest", address).stderr
