"""AMQP 1.0 from Node.js, and beside MQTT."""
import os
import subprocess

import pytest

from amqp10_client import dialler, message
from harness import ROOT
from mqtt_client import Device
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
