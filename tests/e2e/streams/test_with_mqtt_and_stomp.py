"""One stream, written and read over the stream protocol, MQTT and STOMP."""
from contextlib import closing

from proton import Message

from amqp10_client import message
from mqtt_client import Device
from stomp_client import Session
from streams.client import blob, sub_entry


def test_a_subscriber_gets_what_mqtt_and_stomp_wrote_and_stomp_reads_its_entries(new_broker, dial_node):
    broker = new_broker().serve("stream", "mqtt", "stomp").start()
    client, device = dial_node(broker), Device(broker)
    client.create("s")
    broker.http.call("POST", "bindings", "/", "e", "amq.topic", "q", "s", json={"routing_key": "room.#"})
    subscription = client.subscribe("s")

    def next_message():
        [encoded], found = subscription.chunk().messages, Message()
        found.decode(encoded)
        return bytes(found.body), found.properties["zone"], found.annotations["x-routing-key"]

    device.send("room/1", "warm", UserProperty=[("zone", "eu")])
    assert next_message() == (b"warm", "eu", "room.1")
    device.disconnect()
    with closing(Session(broker)) as stomp:
        stomp.send("/amq/queue/s", "cold", zone="us")
        assert next_message() == (b"cold", "us", "s")
        client.publisher("s").send_entries([(1, blob(message("own", properties={"zone": "asia"}).encode())),
                                            (2, sub_entry(["a", "b"], compressed=True))])
        stomp.subscribe("/amq/queue/s", ack="client", prefetch_count=10, x_stream_offset="first")
        assert [(m.body, m.headers.get("zone"), m.headers["x-stream-offset"]) for m in stomp.take(5)] == [
            (b"warm", "eu", "0"), (b"cold", "us", "1"), (b"own", "asia", "2"), (b"a", None, "3"), (b"b", None, "4")]
