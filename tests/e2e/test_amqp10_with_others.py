"""AMQP 1.0 from Node.js, over TLS, and beside MQTT and STOMP."""
import os
import subprocess
from contextlib import closing

import pytest

from amqp10_client import Ended, annotations, dialler, message
from harness import ROOT
from mqtt_client import Device
from stomp_client import Session
from support import TIMEOUT


@pytest.mark.parametrize("tutorial, output", [
    ("work", ["wash", "dry"]), ("topics", ["kern.info", "auth.critical"]), ("rpc", ["144"]),
    ("stream", ["order of 50", "order of 500"])])
def test_rhea_runs_the_tutorials(nodes, tutorial, output):
    done = subprocess.run(["node", "tutorials.js", tutorial], cwd=ROOT / "examples/amqp10", capture_output=True,
                          text=True, timeout=2 * TIMEOUT, env=os.environ | {"AMQP_PORT": str(nodes[1].port)})
    assert (done.returncode, done.stdout.splitlines()) == (0, output), done.stderr


def test_a_request_and_its_reply_cross_between_mqtt_and_amqp_1_0(new_broker):
    broker = new_broker().serve("mqtt").start()
    queue, device = broker.connect().bound_queue("amq.topic", "ask.*"), Device(broker)
    device.listen("answers/7")
    device.send("ask/time", "now?", ResponseTopic="answers/7", CorrelationData=b"\xff\1", ContentType="text/plain",
                UserProperty=[("zone", "eu"), ("x-trace", "abc")])
    with dialler(broker) as dial:
        peer = dial()
        delivery = peer.read(queue).next()
        request = delivery.message
        assert (request.reply_to, request.correlation_id) == ("/exchanges/amq.topic/answers.7", b"\xff\1")
        assert (request.durable, request.content_type, request.properties) == (True, "text/plain", {"zone": "eu"})
        assert delivery.annotations == {"x-exchange": "amq.topic", "x-routing-key": "ask.time", "x-trace": "abc"}
        peer.sender(request.reply_to).send(message("noon", correlation_id=request.correlation_id,
                                                   reply_to="/exchanges/amq.topic/ask.more", properties={"n": 1}))
    reply = device.next()
    assert (reply.payload, reply.properties.CorrelationData) == (b"noon", b"\xff\1")
    assert (reply.properties.ResponseTopic, reply.properties.UserProperty) == ("ask/more", [("n", "1")])
    device.disconnect()


def test_a_message_crosses_between_stomp_and_amqp_1_0(new_broker):
    broker = new_broker().serve("stomp").start()
    amqp = broker.connect()
    there, back = amqp.queue(), amqp.queue()
    with dialler(broker) as dial, closing(Session(broker)) as stomp:
        peer = dial()
        peer.to(there).send(message(b"a\0b", durable=True, priority=7, id="m1", correlation_id="c1",
                                    reply_to="/queues/r", content_type="text/plain", group_id="shop",
                                    properties={"n": 1, "odd:key": "a\nb"},
                                    annotations=annotations({"x-trace": "abc", "x-basic-type": "order"})))
        frame = stomp.subscribe(f"/amq/queue/{there}").next()
        assert frame.body == b"a\0b"
        expected = {"persistent": "true", "priority": "7", "amqp-message-id": "m1", "correlation-id": "c1",
                    "content-type": "text/plain", "app-id": "shop", "type": "order", "n": "1", "odd:key": "a\nb",
                    "x-trace": "abc", "reply-to": "/reply-queue/r"}
        assert {name: frame.headers.get(name) for name in expected} == expected

        stomp.send(f"/amq/queue/{back}", "reply", persistent="true", correlation_id="c1", zone="eu", x_trace="def")
        delivery = peer.read(back).next()
        reply = delivery.message
        assert (delivery.text, reply.durable, reply.correlation_id) == ("reply", True, "c1")
        assert (reply.properties["zone"], delivery.annotations["x-trace"]) == ("eu", "def")


def test_a_client_logs_in_by_its_certificate_and_sends_over_tls(new_broker, authority):
    broker = new_broker(authority.settings(authority.issue("server")) | {
        "ssl_options.verify": "verify_peer", "ssl_cert_login_from": "common_name",
        "auth_mechanisms.1": "PLAIN", "auth_mechanisms.2": "EXTERNAL"})
    broker.tls_port = broker.ports.take()
    broker.conf["listeners.ssl.1"] = f"{broker.host}:{broker.tls_port}"
    queue, body = broker.start().connect().queue(), os.urandom(300_000)
    with dialler(broker) as dial:
        peer = dial(mechanism="EXTERNAL", tls=authority.client_context(authority.issue("guest")))
        peer.to(queue).send(message(body, user_id=b"guest"))
        assert bytes(peer.read(queue).next().message.body) == body
        for tls in authority.client_context(authority.issue("mallory")), None:
            with pytest.raises(Ended, match="amqp:unauthorized-access"):
                dial(mechanism="EXTERNAL", tls=tls)
