"""The PROXY protocol, by which a load balancer says whose connection it carries."""
import socket
import struct
import subprocess
from contextlib import ExitStack, closing, suppress

import pika
import pytest
import websocket

from certificates import Authority
from conftest import scratch
from harness import PROTOCOLS, ROOT, Broker, is_listening
from support import TIMEOUT, eventually

AMQP = b"AMQP\0\0\x09\x01"
AFAR = b"PROXY TCP4 203.0.113.7 203.0.113.1 40001 5672\r\n"
WAYS = {"version 1": "send-proxy", "version 2": "send-proxy-v2 check",
        "version 2 with extensions": "send-proxy-v2 proxy-v2-options crc32c,unique-id", "before TLS": "send-proxy-v2"}
HAPROXY = """
defaults
    mode tcp
    timeout connect 30s
    timeout client 60s
    timeout server 60s
    source 127.0.0.9
    unique-id-format id-%ci-%cp
"""
MQTT_CONNECT = b"\x10\x1a\0\x04MQTT\x04\xc2\0\0\0\x01c\0\x03app\0\x06secret"
STOMP_CONNECT = b"CONNECT\naccept-version:1.2\nlogin:app\npasscode:secret\n\n\0"


def stream_frame(key, body):
    return struct.pack(">IHHI", 8 + len(body), key, 1, 1) + body


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def node(authority):
    conf = {f"{protocol}.proxy_protocol": "true" for protocol in PROTOCOLS} | {"proxy_protocol": "true"}
    with scratch(Broker, conf | authority.settings(authority.issue("localhost"))) as broker:
        broker.tls_port = broker.ports.take()
        broker.conf["listeners.ssl.1"] = f"{broker.host}:{broker.tls_port}"
        broker.serve(*PROTOCOLS).start()
        broker.http.put("users", "app", password="secret", tags="")
        broker.http.put("permissions", "/", "app", configure=".*", write=".*", read=".*")
        yield broker


@pytest.fixture(scope="module")
def haproxy(node):
    """The balancer's port for each of the WAYS."""
    ports = {way: node.ports.take() for way in WAYS}
    file = node.directory / "haproxy.cfg"
    file.write_text(HAPROXY + "".join(
        f"listen port{port}\n bind 127.0.0.1:{port}\n"
        f" server broker 127.0.0.1:{node.tls_port if 'TLS' in way else node.port} {WAYS[way]}\n"
        for way, port in ports.items()))
    with subprocess.Popen([ROOT / "build/haproxy/usr/sbin/haproxy", "-db", "-f", file]) as process:
        try:
            eventually(lambda: all(map(is_listening, ports.values())))
            yield ports
        finally:
            process.kill()


@pytest.fixture
def dial(node):
    with ExitStack() as stack:
        def send(*pieces, port=node.port):
            peer = stack.enter_context(socket.create_connection((node.host, port), TIMEOUT))
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for piece in pieces:
                peer.sendall(piece)
            return peer

        yield send


def version_2(command, family=0, addresses=b""):
    return b"\r\n\r\n\0\r\nQUIT\n" + struct.pack(">BBH", command, family, len(addresses)) + addresses


def over_ipv6(host, port):
    return version_2(0x21, 0x21, socket.inet_pton(socket.AF_INET6, host) * 2 + struct.pack(">HH", port, 5672))


def next_method(peer):
    """The next method that the broker sends, or None if it hangs up instead."""
    data = b""
    with suppress(ConnectionResetError):
        while piece := peer.recv(65536):
            data += piece
            if frame := pika.frame.decode_frame(data)[1]:
                return frame.method


def answer_to_login(peer, user, password):
    assert isinstance(next_method(peer), pika.spec.Connection.Start)
    properties = {"capabilities": {"authentication_failure_close": True}}
    method = pika.spec.Connection.StartOk(properties, "PLAIN", f"\0{user}\0{password}")
    peer.sendall(pika.frame.Method(0, method).marshal())
    return next_method(peer)


def log_in(peer):
    spec = pika.spec.Connection
    assert isinstance(answer_to_login(peer, "app", "secret"), spec.Tune)
    peer.sendall(b"".join(pika.frame.Method(0, step).marshal() for step in [spec.TuneOk(1, 131072, 0), spec.Open()]))
    assert isinstance(next_method(peer), spec.OpenOk)


def peers(node):
    return [(found["peer_host"], found["peer_port"]) for found in node.http.get("connections")]


@pytest.mark.parametrize("way", WAYS)
def test_a_client_behind_haproxy_is_known_by_its_own_address(authority, haproxy, node, way):
    tls = pika.SSLOptions(authority.client_context(), "localhost") if "TLS" in way else None
    with closing(node.connect(port=haproxy[way], ssl_options=tls)) as client:
        queue = client.queue()
        client.publish(queue, "m")
        assert client.drain(queue) == ["m"]
        host, port = client.connection._impl._transport._sock.getsockname()
        assert (host, port) in peers(node)
        assert f"connection {host}:{port} -> 127.0.0.1:{haproxy[way]}: user 'guest'" in node.log()
        assert node.http.call("GET", "audit", params={"name": queue})[0]["address"] == f"{host}:{port}"


@pytest.mark.parametrize("pieces, address", [
    ([AFAR + AMQP], ("203.0.113.7", 40001)),
    ([bytes([byte]) for byte in b"PROXY TCP6 2001:db8::7 2001:db8::1 40002 5672\r\n" + AMQP], ("2001:db8::7", 40002)),
    ([over_ipv6("2001:db8::8", 40003) + AMQP], ("2001:db8::8", 40003)),
    ([over_ipv6("::ffff:203.0.113.9", 40004), AMQP], ("203.0.113.9", 40004)),
    ([version_2(0x20) + AMQP], None),
    ([b"PROXY UNKNOWN anything\r\n" + AMQP], None),
], ids=["with the first bytes of AMQP", "IPv6, byte by byte", "IPv6 in version 2", "mapped", "LOCAL", "UNKNOWN"])
def test_a_header_gives_the_clients_address_or_leaves_that_of_the_socket(dial, node, pieces, address):
    peer = dial(*pieces)
    log_in(peer)
    assert (address or peer.getsockname()) in peers(node)


@pytest.mark.parametrize("protocol, greeting", [("mqtt", MQTT_CONNECT), ("stomp", STOMP_CONNECT)])
@pytest.mark.parametrize("on_web", [False, True], ids=["TCP", "WebSocket"])
def test_mqtt_and_stomp_take_a_header(dial, node, protocol, greeting, on_web):
    port = node.port_of(f"web_{protocol}" if on_web else protocol)
    peer = dial(b"PROXY TCP4 203.0.113.8 203.0.113.1 %d 1\r\n" % port, port=port)
    if on_web:
        page = websocket.create_connection(f"ws://localhost:{port}/ws", socket=peer,
                                           subprotocols=["mqtt", "v12.stomp"])
        page.send_binary(greeting)
    else:
        peer.sendall(greeting)
    eventually(lambda: ("203.0.113.8", port) in peers(node))


def test_the_stream_protocol_takes_a_header(dial, node):
    response = b"\0guest\0guest"
    dial(b"PROXY TCP4 203.0.113.10 203.0.113.1 7 5552\r\n", stream_frame(0x11, bytes(4)), stream_frame(0x12, b""),
         stream_frame(0x13, b"\0\x05PLAIN" + struct.pack(">I", len(response)) + response), port=node.port_of("stream"))
    eventually(lambda: any("203.0.113.10:7 " in line and "guest" in line for line in node.log().splitlines()))


@pytest.mark.parametrize("header, is_let_in", [
    (AFAR, False), (version_2(0x20), False), (b"PROXY UNKNOWN\r\n", False),
    (b"PROXY TCP4 127.0.0.1 127.0.0.1 1 5672\r\n", True), (over_ipv6("::1", 1), True),
], ids=["from afar", "LOCAL", "UNKNOWN", "loopback", "IPv6 loopback"])
def test_guest_is_let_in_only_when_the_header_names_loopback(dial, header, is_let_in):
    answer = answer_to_login(dial(header + AMQP), "guest", "guest")
    assert isinstance(answer, pika.spec.Connection.Tune) if is_let_in else answer.reply_code == 403


@pytest.mark.parametrize("header, cause", [
    (b"", "is missing"),
    (b"PROXY TCP4 203.0.113.999 203.0.113.1 1 5672\r\n", "has a malformed address"),
    (b"PROXY TCP4 203.0.113.7 203.0.113.1 70000 5672\r\n", "has a malformed port"),
    (b"PROXY TCP4 " + b"1" * 200, "does not end within 107 bytes"),
    (version_2(0x31, 0x11, bytes(12)), "has an unknown version"),
    (version_2(0x21, 0x11, bytes(4)), "is too short for its addresses"),
], ids=["none", "bad address", "bad port", "endless line", "version 3", "too short"])
def test_a_connection_without_a_sound_header_is_dropped_and_the_log_says_why(dial, node, header, cause):
    assert next_method(dial(header + AMQP)) is None
    eventually(lambda: f"its PROXY header {cause}" in node.log())
    assert isinstance(next_method(dial(version_2(0x20) + AMQP)), pika.spec.Connection.Start)


def test_a_header_that_never_ends_meets_the_handshakes_deadline(start_broker):
    node = start_broker({"proxy_protocol": "true", "handshake_timeout": 200})
    with socket.create_connection((node.host, node.port), TIMEOUT) as peer:
        peer.sendall(b"PROXY TCP4")
        assert next_method(peer) is None
