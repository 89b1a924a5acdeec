"""A link does not trust a replaced queue, exceed its author's rights, or take deliveries from its destination."""
import socket

from pika import frame, spec

from support import TIMEOUT, Api, eventually
from test_link_guarantees import define, end, status


def test_a_link_starts_again_when_its_queue_is_replaced_by_one_of_the_same_name(start_broker):
    broker = start_broker()
    client = broker.connect()
    source, target = client.queue(), client.queue()
    define(broker.http, **end("src", "local", client, source), **end("dest", "local", client, target))
    client.publish(source, "first")
    eventually(lambda: status(broker.http)["forwarded"], 1)
    client.channel.queue_delete(target)
    client.queue(name=target)
    client.publish(source, "second")
    assert client.consume(target).next().body == b"second"
    assert "the queue was deleted" in status(broker.http)["last_error"]


def test_a_shovel_gives_messages_another_users_name_only_for_an_impersonator(http, far, courier):
    http.put("users", courier[0], password=courier[1], tags="policymaker")
    source, target = far.queue(), far.queue()
    far.publish(source, "m")
    define(Api(http.url, courier), far.vhost, **end("src", "local", far, source), **end("dest", "local", far, target),
           dest_publish_properties={"user_id": "guest"})
    eventually(lambda: "user_id property set to 'guest'" in status(http, far.vhost).get("reason", ""))
    assert far.ready(target) == 0
    http.put("users", courier[0], password=courier[1], tags="policymaker,impersonator")
    assert far.consume(target).next().properties.user_id == "guest"


def test_a_password_with_an_at_sign_and_a_slash_is_not_taken_for_a_host_and_a_vhost(http, near):
    value = {"src-uri": "amqp://me:p@127.0.0.1/word@127.0.0.1", "src-queue": "q", "dest-uri": "amqp://"}
    reply = http.request("PUT", "parameters", "shovel", near.vhost, "mover", json={"value": value})
    assert reply.status_code == 400 and "%2F" in reply.text and "word@" not in reply.text


def test_a_destination_that_delivers_a_message_is_dropped(http, near):
    frames = [frame.Method(0, spec.Connection.Start(server_properties={})), frame.Method(0, spec.Connection.Tune()),
              frame.Method(0, spec.Connection.OpenOk()), frame.Method(1, spec.Channel.OpenOk()),
              frame.Method(1, spec.Basic.Deliver("tag", 1000, exchange="", routing_key="key")),
              frame.Header(1, 0, spec.BasicProperties())]
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        define(http, near.vhost, **end("src", "amqp10", near, near.queue()), reconnect_delay=0,
               dest_uri=f"amqp://127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as peer:
            peer.sendall(b"".join(each.marshal() for each in frames))
            eventually(lambda: "basic.deliver" in status(http, near.vhost).get("reason", ""))
