"""The keys of STOMP, and the ports and logins that all further protocols have."""
import re

import pytest
import requests
import websocket

import stomp_client
from harness import is_listening
from stomp_client import CONNECT
from support import eventually

globals().update(stomp_client.FIXTURES)


@pytest.fixture
def serve(new_broker):
    return lambda conf=None: new_broker(conf).serve("stomp", "web_stomp").start()


def listeners(node):
    return {listener["protocol"] for listener in node.http.get("overview")["listeners"]}


def test_no_port_is_open_unless_it_is_asked_for(new_broker):
    assert listeners(new_broker({"stomp.default_vhost": "/"}).start()) == {"amqp", "http", "http/prometheus"}
    assert listeners(new_broker().serve("web_stomp").start()) == {"amqp", "http", "http/prometheus", "http/web-stomp"}


def test_disabling_the_plugin_closes_its_ports_and_connections_until_it_is_enabled_again(browse, dial, serve):
    node = serve()
    amqp, wire = node.connect(), dial(node=node).log_in()
    node.ctl("disable_plugins", "rabbitmq_stomp")
    assert "plugin is disabled" in wire.frame().body.decode() and wire.has_ended()
    assert not any(is_listening(node.port_of(protocol)) for protocol in ("stomp", "web_stomp"))
    assert not {"stomp", "http/web-stomp"} & listeners(node) and amqp.queue()
    node.ctl("enable_plugins", "rabbitmq_web_stomp")
    dial(node=node).log_in()
    assert browse(node=node).connected


def test_a_drain_closes_the_port_and_a_revival_opens_it(dial, serve):
    node = serve()
    wire = dial(node=node).log_in()
    node.ctl("drain")
    assert wire.frame().headers["message"] == "connection_forced" and not is_listening(node.port_of("stomp"))
    node.ctl("revive")
    eventually(lambda: is_listening(node.port_of("stomp")))


def test_the_defaults_of_a_connection_can_be_set(dial, serve):
    node = serve({"default_user": "app", "default_pass": "secret", "default_vhost": "shop",
                  "stomp.default_user": "app", "stomp.default_pass": "secret", "stomp.default_vhost": "shop",
                  "stomp.default_topic_exchange": "amq.direct", "stomp.default_nack_requeue": False,
                  "stomp.implicit_connect": True, "stomp.hide_server_info": True, "stomp.max_frame_size": 200})
    assert "server" not in dial(node=node).send("CONNECT\n\n\0").frame().headers
    assert dial(node=node).send("CONNECT\nlogin:app\n\n\0").frame().cmd == "ERROR"
    wire = dial(node=node).send("SUBSCRIBE\ndestination:/topic/k\nack:client\n\n\0"
                                "SEND\ndestination:/exchange/amq.direct/k\n\nfirst\0")
    message = wire.frame()
    assert message.headers["destination"] == "/topic/k"
    wire.send(f"NACK\nmessage-id:{message.headers['message-id']}\n\n\0SEND\ndestination:/topic/k\n\nsecond\0")
    assert wire.frame().body == b"second"
    assert "larger than 200 bytes" in wire.send(f"SEND\ndestination:/topic/k\n\n{'x' * 200}\0").frame().body.decode()


def test_anonymous_clients_and_the_count_of_connections_can_be_limited(dial, serve):
    node = serve({"anonymous_login_user": "none", "stomp.max_connections": 1})
    assert dial(node=node).send("CONNECT\n\n\0").frame().headers["message"] == "Bad CONNECT"
    dial(node=node).log_in()
    assert "max_connections (1)" in dial(node=node).send(f"{CONNECT}\n\0").frame().body.decode()
    node.connect()


def test_a_client_that_does_not_log_in_is_dropped(dial, serve):
    node = serve({"stomp.login_timeout": 1000, "handshake_timeout": 3600000})
    assert dial(node=node).send("CONN").has_ended()
    assert "(login_timeout)" in node.log()


def test_a_certificate_logs_in_over_tls_but_not_for_another_sites_page(authority, browse, dial, new_broker):
    identity = authority.issue("server")
    node = new_broker(authority.settings(identity) | authority.settings(identity, "web_stomp.ssl") | {
        "ssl_options.verify": "verify_peer", "web_stomp.ssl.verify": "verify_peer", "stomp.ssl_cert_login": True,
        "ssl_cert_login_from": "common_name", "anonymous_login_user": "none"})
    node.serve("stomp", "web_stomp", tls=True).start()
    node.http.put("users", "till", password="unused", tags="")
    node.http.put("permissions", "/", "till", configure=".*", write=".*", read=".*")
    tls = authority.client_context(authority.issue("till"))
    dial(tls, node=node).log_in("CONNECT\n")
    [listed] = node.http.get("connections")
    assert (listed["user"], listed["auth_mechanism"], listed["ssl"]) == ("till", "EXTERNAL", True)
    for options, answer in ({"suppress_origin": True}, "CONNECTED"), ({"origin": "https://evil.example"}, "ERROR"):
        web = browse(tls, node=node, **options)
        web.send("CONNECT\n\n\0")
        assert web.recv().startswith(answer)


def test_an_alarm_holds_a_publisher_back_until_it_ends(browse, dial, serve):
    node = serve({"web_stomp.ws_frame": "binary"})
    amqp, wire, web = node.connect(), dial(node=node).log_in(), browse(node=node)
    web.send(f"{CONNECT}\n\0")
    assert web.recv_data()[0] == websocket.ABNF.OPCODE_BINARY
    node.ctl("set_disk_free_limit", "1000000GB")
    eventually(lambda: "blocking" in {c["state"] for c in node.http.get("connections")})
    for client in wire, web:
        client.send("SEND\ndestination:/queue/q\nreceipt:r\n\nm\0")
    eventually(lambda: [c["state"] for c in node.http.get("connections") if "STOMP" in c["protocol"]], ["blocked"] * 2)
    node.ctl("set_disk_free_limit", "1")
    assert wire.frame().cmd == "RECEIPT" and web.recv().startswith(b"RECEIPT")
    assert amqp.drain("q") == ["m", "m"]


def test_metrics_count_each_protocol_under_its_label(serve, session):
    node = serve()
    amqp, client = node.connect(), session(node=node).subscribe("/queue/q")
    client.send("/queue/q", "a", "b")
    amqp.publish("q", "c")
    client.take(3)
    text = requests.get(node.metrics_url).text

    def series(name):
        return {label: int(value) for label, value in re.findall(rf'^rabbitmq_{name}{{protocol="(\w+)"}} (\d+)', text,
                                                                 re.MULTILINE)}

    assert series("global_messages_received_total") == series("message_size_bytes_count") == {"amqp091": 1, "stomp": 2}
    assert series("global_messages_delivered_total") == {"amqp091": 0, "stomp": 3}
    assert series("global_consumers") == {"amqp091": 0, "stomp": 1}
    assert series("auth_attempts_succeeded_total") == {"amqp091": 1, "stomp": 1}
