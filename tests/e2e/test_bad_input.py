"""Input that is meant to cost the broker time or memory, and a bystander who must not notice.

Nothing here is timed: work is counted in steps, so a refusal shows that it was cut short.
"""
import json
import re
import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from select import select
from threading import Event

import pytest
from pika import spec

from harness import SANITIZED
from support import TIMEOUT, closes_channel, eventually, unique
from wire import METHOD, PROTOCOL_HEADER, Wire, frame, header, method, publish

LOGIN = b"Host: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
PUT = b"PUT /api/users/u HTTP/1.1\r\n" + LOGIN
CHUNKED = PUT + b"Transfer-Encoding: chunked\r\n\r\n"
GROWTH_ALLOWED_MB = 64


def peak_mb(node):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())[1]) / 1000


class Bystander:
    """Sends messages through a queue of its own and back, from a thread, until it is closed."""

    def __init__(self, node):
        self.client, self.done, self.trips = node.connect(), Event(), 0
        self.queue = self.client.queue(exclusive=True, durable=False)
        self.thread = ThreadPoolExecutor(1)
        self.outcome = self.thread.submit(self._run)

    def _run(self):
        while not self.done.wait(0.002):
            self.client.publish(self.queue, str(self.trips))
            assert self.client.drain(self.queue) == [str(self.trips)]
            self.trips += 1

    def goes_on(self):
        """Waits for a round trip that began after this call."""
        goal = self.trips + 2
        eventually(lambda: self.trips >= goal or self.outcome.done() and self.outcome.result())

    def close(self):
        self.done.set()
        self.thread.shutdown()
        self.client.close()
        self.outcome.result()


@pytest.fixture
def watch():
    """Puts a bystander on a node, and holds the node's memory to a bound, until the test has ended."""
    with ExitStack() as stack:
        watched = []

        def begin(node):
            Path(f"/proc/{node.process.pid}/clear_refs").write_text("5")  # forgets the peak so far
            watched.append((node, peak_mb(node), stack.enter_context(closing(Bystander(node)))))
            return watched[-1][-1]

        yield begin
        for node, before, bystander in watched:
            bystander.goes_on()
            assert SANITIZED or peak_mb(node) - before < GROWTH_ALLOWED_MB


@pytest.fixture
def bystander(broker, watch):
    return watch(broker)


@pytest.fixture
def dial():
    with ExitStack() as stack:
        def open_socket(node, port, sent=b""):
            peer = stack.enter_context(socket.create_connection((node.host, port), TIMEOUT))
            peer.sendall(sent)
            return peer

        yield open_socket


def await_hang_up(peer):
    """Fails with a timeout if the broker keeps the connection."""
    with suppress(ConnectionError):
        while peer.recv(65536):
            pass


def status_from(peer):
    return int(peer.recv(65536).split()[1])


def refusal(response):
    assert response.status_code == 400, response.text
    return response.json()["reason"]


# Impossible sizes and deep nesting

def nested(depth, kind):
    """A field table with tables (F) or arrays (A) inside each other."""
    value = kind + bytes(4)
    for _ in range(depth):
        inner = (b"\1a" if kind == b"F" else b"") + value
        value = kind + struct.pack(">I", len(inner)) + inner
    return struct.pack(">I", 2 + len(value)) + b"\1a" + value


DECLARE = b"\0\x32\0\x0a\0\0\0\0"
AMQP_INPUT = {
    "body of 2^63": (method(1, spec.Basic.Publish()) + header(1, 2**63), 406, "*larger than configured max size*"),
    "frame of 2^32": (struct.pack(">BHI", METHOD, 1, 2**32 - 1), 501, "*frame_too_large*"),
    "table of 2^32": (frame(METHOD, 1, DECLARE + b"\xff" * 4), 501, "*cannot decode queue.declare*"),
    "deep arguments": (frame(METHOD, 1, DECLARE + nested(2000, b"F")), 501, "*more than 64 deep"),
    "deep tables in headers": (publish(1, "k", b"x", b"\x20\0" + nested(2000, b"F")), 501, "*more than 64 deep"),
    "deep arrays in headers": (publish(1, "k", b"x", b"\x20\0" + nested(2000, b"A")), 501, "*more than 64 deep"),
}


@pytest.mark.parametrize("name", AMQP_INPUT)
def test_an_impossible_frame_is_refused(broker, bystander, name):
    sent, code, text = AMQP_INPUT[name]
    with closing(Wire(broker)) as wire:
        wire.open().write(sent)
        wire.expect_close(code, text, spec.Channel.Close if code == 406 else spec.Connection.Close)


@pytest.mark.parametrize("port, sent, statuses", [
    ("http_port", PUT + b"Content-Length: %d\r\n\r\n" % 2**64, [400, 413]),
    ("http_port", PUT + b"Content-Length: %d\r\n\r\n" % 2**63, [413]),
    ("http_port", CHUNKED + b"%x\r\n" % 2**64, [400, 413]),
    ("http_port", PUT + b"a: b\r\n" * 9000 + b"\r\n", [431]),
    ("metrics_port", b"GET /metrics HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n" % 2**64, [400, 413]),
], ids=["length of 2^64", "length of 2^63", "chunk of 2^64", "many headers", "metrics"])
def test_an_impossible_request_is_refused(broker, bystander, dial, port, sent, statuses):
    assert status_from(dial(broker, getattr(broker, port), sent)) in statuses


def test_an_endless_chunk_is_cut_off(broker, bystander, dial):
    peer = dial(broker, broker.http_port, CHUNKED + b"%x\r\n" % 2**63)
    with suppress(ConnectionError):
        for _ in range(100):
            peer.sendall(bytes(2**20))
    await_hang_up(peer)


QUEUE, PUBLISH = ("PUT", "queues", "/", "q"), ("POST", "exchanges", "/", "amq.fanout", "publish")
JSON_INPUT = {
    "deep": (QUEUE, lambda: "[" * 90000, "depth"),
    "deep definitions": (("POST", "definitions"), lambda: '{"queues":' * 90000, "depth"),
    "deep headers": (PUBLISH, lambda: '{"routing_key": "", "payload": "", "payload_encoding": "string", "properties": '
                     + '{"headers":' * 100 + "1" + "}" * 101, "nest at most 64"),
    "wide": (QUEUE, lambda: '{"arguments": {"a": [' + "[]," * 2_000_000 + "1]}}", "more than 100000 values"),
    "wide definitions": (("POST", "definitions"), lambda: '{"a": [' + "{}," * 2_000_000 + "1]}", "values"),
    "many arguments": (QUEUE, lambda: json.dumps({"arguments": dict.fromkeys(range(50000), 1)}), "262144 bytes"),
}


@pytest.mark.parametrize("name", JSON_INPUT)
def test_json_that_is_too_deep_or_too_wide_is_refused(http, bystander, name):
    route, body, cause = JSON_INPUT[name]
    assert cause in refusal(http.request(*route, data=body()))


# Regular expressions

LONG_LIST = "|".join(f"service-{n}-queue" for n in range(800))  # more than PCRE2 has room to count steps in
SLOW = {
    "nested repeats": ("^(a+)+$", "a" * 40, 2),
    "slow at every place in the name": (r"(a|a){1,12}\d{5}", "a" * 40, 2),
    "many groups": ("^(a+)+$" + "()" * 400, "a" * 13, 2),
    "bearable for one name": ("^(a+)+$", "a" * 14, 600),
}


def queues(vhost, stem, count):
    return [{"vhost": vhost, "name": f"{stem}-{n}"} for n in range(count)]


def policy(vhost, pattern):
    return {"vhost": vhost, "name": "p", "pattern": pattern, "definition": {"max-length": 1}}


@pytest.mark.parametrize("name", SLOW)
def test_a_slow_pattern_is_refused_wherever_it_would_meet_many_names(http, vhost, bystander, name):
    pattern, stem, count = SLOW[name]
    both = {"policies": [policy(vhost, pattern)], "queues": queues(vhost, stem, count)}
    assert "takes too many steps" in refusal(http.request("POST", "definitions", json=both))
    http.post("definitions", queues=both["queues"])
    for response in [http.request("PUT", "policies", vhost, "p", json=policy(vhost, pattern)),
                     http.request("PUT", "operator-policies", vhost, "p", json=policy(vhost, pattern)),
                     http.request("GET", "queues", vhost, params={"name": pattern, "use_regex": "true"})]:
        assert "takes too many steps" in refusal(response)
    assert http.get("policies", vhost) == []


def test_a_slow_pattern_selects_no_queues_to_rebalance(connect, http, vhost, bystander):
    connect(vhost=vhost).queue("quorum", name="a" * 40 + "b")
    assert "too many steps" in refusal(http.request("POST", "rebalance", "queues", json={"queue_pattern": "^(a+)+$"}))


def test_an_import_must_replace_a_policy_that_is_too_slow_for_its_queues(http, vhost, bystander):
    http.put("policies", vhost, "p", **policy(vhost, "^(a+)+$"))
    document = {"queues": queues(vhost, "a" * 40, 2)}
    assert "policy 'p'" in refusal(http.request("POST", "definitions", json=document))
    http.post("definitions", policies=[policy(vhost, "^a+")], **document)
    assert [queue["policy"] for queue in http.get("queues", vhost)] == ["p", "p"]


def test_a_slow_policy_passes_over_a_queue_that_is_declared_later(connect, http, vhost, bystander):
    http.put("policies", vhost, "p", **policy(vhost, "^(a+)+$|b"))
    names = [connect(vhost=vhost).queue(name=name) for name in ["ab", "a" * 250 + "b"]]
    assert [http.get("queues", vhost, name).get("policy") for name in names] == ["p", None]


@pytest.mark.parametrize("pattern, name", [
    (r"[a-z.]+\.dlq$", "long." * 49 + "-x.dlq"),
    (r".*\..*\..*z$", "long." * 20 + "z"),
    (f"^({LONG_LIST})$", "service-799-queue"),
    (LONG_LIST, "the-production-service-799-queue"),
], ids=["unanchored", "three wildcards", "long list", "long unanchored list"])
def test_a_pattern_that_is_merely_clumsy_still_matches(connect, http, vhost, pattern, name):
    connect(vhost=vhost).queue(name=name)
    http.put("policies", vhost, "p", **policy(vhost, pattern))
    assert http.get("queues", vhost, name)["policy"] == "p"


@pytest.mark.parametrize("slow", ["^(a+)+$", r"(a|a){1,14}\d", r"(a|a){1,14}\d|" + LONG_LIST],
                         ids=["nested", "unanchored", "long"])
def test_a_permission_that_takes_too_long_refuses(connect, http, vhost, bystander, slow):
    http.put("permissions", vhost, "guest", configure=f"{slow}|b", write="", read="")
    channel = connect(vhost=vhost).channel
    channel.queue_declare("ab", durable=True)
    with closes_channel(403, "*takes too many steps"):
        channel.queue_declare("a" * 100 + "b", durable=True)


def test_a_permission_that_is_merely_clumsy_still_allows(connect, http, vhost):
    services = "|".join(f".*service{number}.*" for number in range(50))
    http.put("permissions", vhost, "guest", configure=rf"{services}|\.in$", write="", read="")
    client = connect(vhost=vhost)
    assert client.has_queue(client.queue(name="long." * 25 + "in"))


def test_the_keys_of_a_message_share_the_steps_of_a_topic_permission(connect, http, vhost, bystander):
    http.put("topic-permissions", vhost, "guest", exchange="amq.topic", write="^(a+)+$|b", read="")
    client, key = connect(vhost=vhost), "a" * 14 + "b"
    client.publish(key, "m", exchange="amq.topic", headers={"CC": ["b"] * 2000})
    with closes_channel(403, "*write access to topic*takes too many steps"):
        client.publish(key, "m", exchange="amq.topic", headers={"CC": [key] * 2000})


# Topic patterns

LONG_KEY = ".".join("a" * 128)


def bind_wildcards(http, vhost, count):
    """Patterns that stay in the running to the last word of a key like LONG_KEY."""
    keys = [".".join("#" + "".join("a*"[n >> bit & 1] for bit in range(8)) + "#a" * 55) for n in range(count)]
    http.post("definitions", vhost, queues=[{"name": "q"}], bindings=[
        {"source": "amq.topic", "destination": "q", "destination_type": "queue", "routing_key": key} for key in keys])


def test_a_pattern_full_of_wildcards_routes_a_long_key(connect, http, vhost, bystander):
    bind_wildcards(http, vhost, 1)
    client = connect(vhost=vhost)
    client.publish(LONG_KEY, "match", exchange="amq.topic")
    client.publish(LONG_KEY[:-1] + "b", "miss", exchange="amq.topic")
    assert client.drain("q") == ["match"]


@pytest.mark.parametrize("bindings, key, headers", [
    (256, LONG_KEY, {}), (1, "a", {"CC": [".".join("a" * 60000)]}), (4, "a", {"BCC": [LONG_KEY] * 400}),
], ids=["many patterns", "a huge key", "many keys"])
def test_a_message_that_takes_too_long_to_route_is_refused(connect, http, vhost, bystander, bindings, key, headers):
    bind_wildcards(http, vhost, bindings)
    client = connect(vhost=vhost)
    client.channel.exchange_bind("amq.topic", "amq.fanout")
    with closes_channel(406, "*routing this message through exchange 'amq.fanout'*takes over 2000000 steps*"):
        client.publish(key, "m", exchange="amq.fanout", headers=headers)
    message = {"routing_key": key, "properties": {"headers": headers}, "payload": "", "payload_encoding": "string"}
    assert "steps" in refusal(http.request("POST", "exchanges", vhost, "amq.topic", "publish", json=message))
    assert connect(vhost=vhost).ready("q") == 0


# Slow and silent peers

TLS_HELLO_START = b"\x16\x03\x01\x02\x00\x01"


@pytest.fixture
def secure(new_broker, authority):
    """A broker with TLS ports beside the plain ones."""
    identity, prefixes = authority.issue("server"), ["ssl_options", "management.ssl", "prometheus.ssl"]
    broker = new_broker({key: value for prefix in prefixes
                         for key, value in authority.settings(identity, prefix).items()})
    broker.tls_port, broker.https_port, broker.tls_metrics_port = (broker.ports.take() for _ in range(3))
    broker.conf |= {"listeners.ssl.1": f"{broker.host}:{broker.tls_port}", "handshake_timeout": 1000,
                    "management.ssl.ip": broker.host, "management.ssl.port": broker.https_port,
                    "prometheus.ssl.ip": broker.host, "prometheus.ssl.port": broker.tls_metrics_port}
    return broker.start()


def drip(peer):
    """Sends a byte at a time, of something that is longer than our timeout, until it is hung up on."""
    with pytest.raises(ConnectionError):
        for _ in range(TIMEOUT * 20):
            peer.sendall(b"\0")
            if select([peer], [], [], 0.05)[0] and not peer.recv(65536):
                raise ConnectionError


def test_a_slow_or_silent_handshake_is_cut_off(secure, watch, dial, authority):
    watch(secure)
    silent = [dial(secure, secure.port), dial(secure, secure.tls_port), dial(secure, secure.tls_port, TLS_HELLO_START)]
    with authority.client_context().wrap_socket(dial(secure, secure.tls_port), server_hostname="localhost") as mute:
        slow = [dial(secure, secure.port, PROTOCOL_HEADER + struct.pack(">BHI", METHOD, 0, 4000)),
                dial(secure, secure.tls_port, b"\x16\x03\x01\x3f\x00")]
        with ThreadPoolExecutor() as pool:
            list(pool.map(drip, slow))
        for peer in [*silent, mute]:
            with suppress(ssl.SSLError):
                await_hang_up(peer)
    eventually(lambda: len(secure.http.get("connections")), 1)


@pytest.mark.parametrize("port, sent", [
    ("http_port", b"GET /api/over"), ("metrics_port", b"GET /met"), ("https_port", TLS_HELLO_START),
    ("tls_metrics_port", b""),
], ids=["HTTP", "metrics", "HTTPS", "metrics over TLS"])
def test_silent_clients_of_an_http_port_make_way(secure, watch, dial, authority, port, sent):
    bystander = watch(secure)
    silent = [dial(secure, getattr(secure, port), sent) for _ in range(520)]
    await_hang_up(silent[0])
    bystander.goes_on()
    peer = dial(secure, getattr(secure, port))
    if port in ["https_port", "tls_metrics_port"]:
        peer = authority.client_context().wrap_socket(peer, server_hostname="localhost")
    with peer:
        peer.sendall(b"GET %s HTTP/1.1\r\n%s\r\n" % (b"/metrics" if "metrics" in port else b"/api/whoami", LOGIN))
        assert status_from(peer) == 200


def test_bodies_that_never_end_cannot_fill_the_memory(start_broker, watch, dial):
    broker = start_broker({"management.http.max_body_size": 2**20})
    watch(broker)
    unfinished = PUT + b"Content-Length: %d\r\n\r\n" % 2**20 + bytes(2**20 - 1)
    stalled = [dial(broker, broker.http_port, unfinished) for _ in range(100)]

    def status_of_put(size):
        return broker.http.request("PUT", "global-parameters", unique("p"), json={"value": "x" * size}).status_code

    def status_behind_one_more():
        """Those that arrived together may have crowded each other out."""
        stalled.append(dial(broker, broker.http_port, unfinished))
        return status_of_put(1_000_000)

    eventually(status_behind_one_more, 503)
    assert status_of_put(50_000) == 201
    for peer in stalled:
        peer.close()
    eventually(lambda: status_of_put(1_000_000), 201)


def test_strangers_on_the_cluster_port_are_turned_away(cluster, watch, dial):
    node = cluster[0]
    bystander = watch(node)
    greeting = b"CONEY\n\0\1" + bytes(32)
    for sent in [b"\xff" * 1000, greeting + bytes(32) + b"\0\0" + b"\xff" * 8]:
        await_hang_up(dial(node, node.peer_port, sent))
    silent = [dial(node, node.peer_port, greeting[:n % 41]) for n in range(100)]
    bystander.goes_on()
    for peer in silent:
        await_hang_up(peer)
    assert [member["running"] for member in node.http.get("nodes")] == [True] * 3


def test_room_for_a_large_frame_between_nodes_grows_as_it_arrives(cluster, connect):
    sender, body = connect(cluster[0]), "".join(f"{n:09}" for n in range(600_000))
    queue = sender.queue("quorum")
    sender.publish(queue, body)
    assert connect(cluster[1]).drain(queue) == [body]
    sender.channel.queue_delete(queue)
