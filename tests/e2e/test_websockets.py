"""The WebSocket layer, through STOMP: the upgrade, frames, limits, and what a page's origin allows."""
import base64
import socket
import struct

import pytest
from websocket import ABNF, WebSocketBadStatusException

import stomp_client
from stomp_client import CONNECT
from support import TIMEOUT, eventually

globals().update(stomp_client.FIXTURES)

UPGRADE = ("GET /ws?v=1 HTTP/1.1\r\nHost: localhost\r\nconnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n"
           "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n")


def answer_to(broker, request):
    with socket.create_connection((broker.host, broker.port_of("web_stomp")), TIMEOUT) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def greeting(web, frame=f"{CONNECT}\n\0"):
    web.send(frame)
    return web.recv().partition("\n")[0]


def closing_code(web):
    frame = web.recv_frame()
    assert frame.opcode == ABNF.OPCODE_CLOSE
    return struct.unpack("!H", frame.data[:2])[0]


def test_the_upgrade_has_the_key_of_the_rfc_and_frames_may_follow_it_at_once(broker):
    frame = ABNF.create_frame(f"{CONNECT}\n\0", ABNF.OPCODE_TEXT).format()
    answer = answer_to(broker, f"{UPGRADE}\r\n".encode() + frame)
    assert answer.startswith(b"HTTP/1.1 101 ") and b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n" in answer
    assert b"CONNECTED\n" in answer and b"Sec-WebSocket-Protocol" not in answer


@pytest.mark.parametrize("request_text, status", [
    (UPGRADE.replace("/ws", "/other"), 404),
    (UPGRADE.replace("GET", "POST"), 400),
    (UPGRADE.replace("13", "8"), 426),
    (UPGRADE.replace("dGhl", ""), 400),
    ("GET /ws HTTP/1.1\r\nHost: localhost\r\n", 426),
    (UPGRADE + "A: b\r\n" * 100, 431),
    (UPGRADE + f"Cookie: {'c' * 17_000}\r\n", 431),
    (CONNECT, 400),
], ids=range(8))
def test_a_request_that_is_no_upgrade_is_refused(broker, request_text, status):
    assert answer_to(broker, f"{request_text}\r\n".encode()).startswith(f"HTTP/1.1 {status} ".encode())


def test_a_message_may_come_in_fragments_with_a_ping_between_them(browse):
    web = browse()
    web.send_frame(ABNF.create_frame(CONNECT, ABNF.OPCODE_TEXT, fin=0))
    web.ping("now")
    web.send_frame(ABNF.create_frame("\n\0", ABNF.OPCODE_CONT))
    assert web.recv_data(control_frame=True) == (ABNF.OPCODE_PONG, b"now")
    assert web.recv().startswith("CONNECTED")


@pytest.mark.parametrize("size", [1, 200, 70_000])
def test_a_frame_that_is_not_utf8_is_sent_as_binary(amqp, browse, size):
    queue, web = amqp.queue(), browse()
    amqp.publish(queue, b"\xff" * size)
    assert greeting(web) == "CONNECTED"
    web.send(f"SUBSCRIBE\nid:1\ndestination:/amq/queue/{queue}\n\n\0")
    opcode, data = web.recv_data()
    assert opcode == ABNF.OPCODE_BINARY and data.endswith(b"\n\n" + b"\xff" * size + b"\0\n")


@pytest.mark.parametrize("frame, code", [
    (b"\x81\x01a", 1002),
    (ABNF.create_frame(b"\xff", ABNF.OPCODE_TEXT).format(), 1007),
    (ABNF.create_frame(b"a", ABNF.OPCODE_CONT).format(), 1002),
    (ABNF.create_frame(struct.pack("!H", 1001), ABNF.OPCODE_CLOSE).format(), 1001),
], ids=["unmasked", "not UTF-8", "continuing nothing", "closing"])
def test_a_bad_or_closing_frame_is_answered_with_a_close(browse, frame, code):
    web = browse()
    web.sock.sendall(frame)
    assert closing_code(web) == code


def test_what_precedes_a_closing_frame_takes_effect(amqp, browse, name):
    web = browse()
    frames = f"{CONNECT}\n\0" + f"SEND\ndestination:/queue/{name}\n\nm\0" * 3
    web.sock.sendall(ABNF.create_frame(frames, ABNF.OPCODE_TEXT).format()
                     + ABNF.create_frame(b"", ABNF.OPCODE_CLOSE).format())
    eventually(lambda: amqp.has_queue(name) and amqp.ready(name), 3)


@pytest.mark.parametrize("options, answer", [
    ({"suppress_origin": True}, "CONNECTED"),
    ({"origin": "http://localhost:8080"}, "CONNECTED"),
    ({"origin": "http://[::1]"}, "CONNECTED"),
    ({"origin": "https://evil.example"}, "ERROR"),
    ({"origin": "http://localhost.evil.example"}, "ERROR"),
    ({"origin": "http://127.0.0.1.evil.example:80"}, "ERROR"),
    ({"origin": "null"}, "ERROR"),
    ({"origin": "http://rebound.example:15674", "host": "rebound.example:15674"}, "ERROR"),
    ({"suppress_origin": True, "header": ["X-Forwarded-For: 127.0.0.1"]}, "ERROR"),
])
def test_only_a_page_of_this_machine_gets_in_as_guest(browse, options, answer):
    assert greeting(browse(**options)) == greeting(browse(**options), "CONNECT\n\n\0") == answer


def test_a_page_of_another_site_needs_a_password_of_its_own_and_not_the_browsers(browse, new_broker):
    stored = ["Authorization: Basic " + base64.b64encode(b"ann:pass:word").decode()]
    conf = {"default_user": "ann", "default_pass": "pass:word"}
    node = new_broker(conf | {"web_stomp.use_http_auth": True}).serve("web_stomp").start()
    for origin, answer in (None, "CONNECTED"), ("https://evil.example", "ERROR"), ("http://localhost:1", "ERROR"):
        assert greeting(browse(node=node, origin=origin, header=stored), "CONNECT\n\n\0") == answer
    node = new_broker(conf).serve("web_stomp").start()
    assert greeting(browse(node=node, header=stored), "CONNECT\n\n\0") == "ERROR"
    assert greeting(browse(node=node, origin="https://shop.example"),
                    "CONNECT\nlogin:ann\npasscode:pass:word\n\n\0") == "CONNECTED"


def test_the_path_the_origins_and_the_size_of_a_message_can_be_set(browse, new_broker):
    node = new_broker({"web_stomp.ws_path": "/stomp", "web_stomp.allow_origins.1": "https://shop.example",
                       "web_stomp.ws_opts.max_frame_size": 100, "web_stomp.hsts.policy": "max-age=1"})
    node.serve("web_stomp").start()
    with pytest.raises(WebSocketBadStatusException, match="403"):
        browse(node=node, path="/stomp", origin="http://localhost")
    web = browse(node=node, path="/stomp", origin="https://shop.example")
    assert greeting(web) == "CONNECTED" and web.getheaders()["strict-transport-security"] == "max-age=1"
    web.send_frame(ABNF.create_frame("\n" * 60, ABNF.OPCODE_TEXT, fin=0))
    web.send_frame(ABNF.create_frame("\n" * 60, ABNF.OPCODE_CONT))
    assert closing_code(web) == 1009
