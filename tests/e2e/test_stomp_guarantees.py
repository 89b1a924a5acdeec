"""What STOMP's receipts and acknowledgements vouch for, and what bad input and limits do."""
import json
import socket
import struct

import pytest

import stomp_client
from harness import run_program
from stomp_client import CONNECT, texts
from support import eventually

globals().update(stomp_client.FIXTURES)


def test_a_cumulative_ack_leaves_the_messages_of_other_subscriptions(amqp, session):
    first, second = amqp.queue(), amqp.queue()
    amqp.publish(first, "kept")
    amqp.publish(second, "a", "b")
    worker = session().subscribe(f"/amq/queue/{first}", ack="client")
    worker.next()
    worker.settle("ACK", worker.subscribe(f"/amq/queue/{second}", ack="client", id="a@@b").take(2)[1])
    worker.do("DISCONNECT")
    assert (amqp.drain(first), amqp.drain(second)) == (["kept"], [])


def test_an_ack_from_an_earlier_connection_settles_nothing(amqp, session):
    queue = amqp.queue()
    amqp.publish(queue, "m")
    before = session().subscribe(f"/amq/queue/{queue}", ack="client", id=1)
    stale = before.next()
    before.do("DISCONNECT")
    after = session().subscribe(f"/amq/queue/{queue}", ack="client", id=1)
    after.next()
    assert after.refusal("ACK", id=stale.headers["ack"]) == "Subscription not found"
    after.do("DISCONNECT")
    assert amqp.drain(queue) == ["m"]


def test_messages_can_be_acknowledged_after_their_subscription_has_ended(amqp, session):
    queue = amqp.queue()
    amqp.publish(queue, *"123")
    worker = session().subscribe(f"/amq/queue/{queue}", ack="client", id=1)
    held = worker.take(3)
    worker.do("UNSUBSCRIBE", id=1)
    worker.settle("ACK", held[1])
    worker.do("DISCONNECT")
    assert amqp.drain(queue) == ["3"]


def test_the_receipt_of_a_subscription_precedes_its_first_message(amqp, dial):
    queue = amqp.queue()
    amqp.publish(queue, "m")
    wire = dial().log_in().send(f"SUBSCRIBE\nid:1\ndestination:/amq/queue/{queue}\nreceipt:s\n\n\0")
    assert [wire.frame().cmd for _ in range(2)] == ["RECEIPT", "MESSAGE"]
    assert wire.send("DISCONNECT\nreceipt:d\n\n\0").frame().headers["receipt-id"] == "d"


def full_queue(amqp):
    queue = amqp.queue(arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    amqp.publish(queue, "first")
    return queue


def test_a_refused_message_gets_an_error_in_place_of_its_receipt(amqp, dial):
    full, roomy = full_queue(amqp), amqp.queue()
    sends = "".join(f"SEND\ndestination:/amq/queue/{queue}\npersistent:true\nreceipt:{n}\n\nm\0"
                    for n, queue in enumerate([roomy, full, roomy]))
    wire = dial().log_in().send(f"{sends}DISCONNECT\nreceipt:3\n\n\0")
    answers = [wire.frame() for _ in range(4)]
    assert [(frame.cmd, frame.headers["receipt-id"]) for frame in answers] == [
        ("RECEIPT", "0"), ("ERROR", "1"), ("RECEIPT", "2"), ("RECEIPT", "3")]
    assert answers[1].headers["message"] == "Message not stored" and wire.has_ended()


def test_a_commit_whose_message_is_refused_acknowledges_nothing(amqp, dial):
    tasks, full = amqp.queue(), full_queue(amqp)
    amqp.publish(tasks, "task")
    wire = dial().log_in().send(f"SUBSCRIBE\nid:1\nack:client\ndestination:/amq/queue/{tasks}\n\n\0")
    wire.send(f"BEGIN\ntransaction:t\n\n\0ACK\ntransaction:t\nid:{wire.frame().headers['ack']}\n\n\0"
              f"SEND\ntransaction:t\ndestination:/amq/queue/{full}\n\nresult\0COMMIT\ntransaction:t\nreceipt:r\n\n\0")
    assert [wire.frame().headers["message"] for _ in range(2)] == ["Message not stored", "precondition_failed"]
    assert wire.has_ended() and amqp.drain(tasks) == ["task"]


def test_a_large_transaction_is_whole_and_in_order_at_its_receipt(amqp, dial):
    queue, padding = amqp.queue(), "x" * 100_000
    wire = dial().log_in().send("BEGIN\ntransaction:t\n\n\0")
    for n in range(200):
        wire.send(f"SEND\ntransaction:t\npersistent:true\ndestination:/amq/queue/{queue}\n\n{n} {padding}\0")
    assert wire.send("COMMIT\ntransaction:t\nreceipt:r\n\n\0").frame().cmd == "RECEIPT"
    assert amqp.drain(queue) == [f"{n} {padding}" for n in range(200)]


@pytest.mark.parametrize("resets", [False, True])
def test_frames_behind_a_declaration_take_effect_although_their_sender_has_left(amqp, dial, name, resets):
    wire = dial().log_in()
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    wire.send("".join(f"SEND\ndestination:/queue/{name}\n\n{n}\0" for n in range(100))).close()
    eventually(lambda: amqp.has_queue(name) and amqp.ready(name), 100)


def test_a_deleted_queue_cancels_its_subscription_and_is_declared_again_by_a_send(amqp, name, session):
    client = session().subscribe(f"/queue/{name}", id="mine")
    amqp.channel.queue_delete(name)
    error = client.answers.get(timeout=30)
    assert (error.headers["message"], error.headers["subscription"]) == ("Server cancelled subscription", "mine")
    client.send(f"/queue/{name}", "m", persistent="false")
    client.do("DISCONNECT")
    assert amqp.drain(name) == ["m"]


def test_a_subscription_that_fails_leaves_no_queue_behind(amqp, name, session):
    assert session().refusal("SUBSCRIBE", destination="/exchange/absent", id=1, x_queue_name=name,
                             exclusive="false") == "not_found"
    assert not amqp.has_queue(name)


def test_a_durable_subscription_has_the_name_that_rabbitmq_gives_it(amqp, session):
    queue = "stomp-subscription-wySbbadZosiW17uZz2B0QQ"
    client = session().subscribe("/topic/news.eu", id="reader", durable="true", auto_delete="false")
    assert amqp.has_queue(queue)
    client.do("UNSUBSCRIBE", id="reader", durable="true")
    assert not amqp.has_queue(queue)


@pytest.mark.parametrize("version, shown", [("1.0", b"a:b\\nid:9\\"), ("1.2", b"a\\cb\\nid\\c9\\\\")])
def test_a_publishers_headers_cannot_forge_a_header_or_a_frame(amqp, dial, version, shown):
    queue = amqp.queue()
    amqp.publish(queue, "m", headers={"note": "a:b\nid:9\\", "cut": "\0ERROR\n\n", "content-length": "0",
                                      "subscription": "other", "user-id": "admin", "tries": 3, "late": True})
    wire = dial().log_in(f"CONNECT\naccept-version:{version}\n")
    head, _, body = wire.send(f"SUBSCRIBE\nid:1\ndestination:/amq/queue/{queue}\n\n\0").raw_frame().partition(b"\n\n")
    lines = [line for line in head.split(b"\n") if not line.startswith((b"destination", b"message-id"))]
    assert (lines, body) == ([b"MESSAGE", b"subscription:1", b"redelivered:false", b"note:" + shown, b"tries:3",
                              b"late:true", b"content-length:1"], b"m")


def test_a_stream_is_filtered(amqp, session):
    stream, client = amqp.queue("stream"), session()
    for colour in "red", "green", "blue":
        client.send(f"/amq/queue/{stream}", colour, x_stream_filter_value=colour)
    client.subscribe(f"/amq/queue/{stream}", ack="client", prefetch_count=9, x_stream_offset="first",
                     x_stream_filter="red,blue")
    assert texts(client.take(2)) == ["red", "blue"]


@pytest.mark.parametrize("frame, reason", [
    ("SEND\nno colon\n\n\0", "has no colon"),
    ("SEND\nnote:\\t\n\n\0", "undefined escape"),
    ("SEND\ncontent-length:-1\n\n\0", "not a number"),
    ("SEND\ncontent-length:1\n\nab\0", "no NUL follows"),
    ("SEND\ncontent-length:5000000\n\n", "larger than 4194304 bytes"),
    ("SEND\n" + "".join(f"h{n}:\n" for n in range(101)), "over 100 headers"),
    ("SEND\nnote:" + "x" * 70_000, "larger than 65536 bytes"),
    ("CONNECT\n\n\0", "logged in already"),
    ("SEND\ndestination:/topic/a\nuser-id:another\n\n\0", "user_id property set to 'another'"),
    ("SUBSCRIBE\nid:1\ndestination:/topic/a\n\n\0" * 2, "already exists"),
], ids=lambda value: value[:20])
def test_a_bad_frame_gets_an_error_that_names_the_cause_and_ends_the_connection(dial, frame, reason):
    wire = dial().log_in().send(frame)
    error = wire.frame()
    assert error.cmd == "ERROR" and reason in error.body.decode() and wire.has_ended()


@pytest.mark.parametrize("command, headers, summary", [
    ("SHOUT", {}, "Bad command"),
    ("SEND", {"destination": "/queue/a/b"}, "Invalid destination"),
    ("SEND", {"destination": "/topic/" + "k" * 256}, "Invalid destination"),
    ("SEND", {"destination": "/topic/a", "priority": 256}, "Invalid header"),
    ("SEND", {"destination": "/topic/a", "correlation_id": "c" * 256}, "Invalid header"),
    ("SEND", {"destination": "/topic/a", "message_id": 1}, "Invalid header"),
    ("SEND", {"destination": "/topic/a", "transaction": "none"}, "Bad transaction"),
    ("SUBSCRIBE", {"destination": "/topic/a", "ack": "later"}, "Invalid header"),
    ("SUBSCRIBE", {"destination": "/topic/a", "durable": "true"}, "Missing Header"),
    ("SUBSCRIBE", {"destination": "/topic/a", "id": "i" * 254}, "Invalid id"),
    ("UNSUBSCRIBE", {"id": "absent"}, "No subscription found"),
    ("ACK", {"id": "7"}, "Invalid header"),
])
def test_a_mistake_gets_an_error_and_the_connection_goes_on(session, command, headers, summary):
    client = session()
    assert client.refusal(command, **headers) == summary
    client.send("/topic/a", "m")


def test_open_transactions_have_a_limit(dial):
    wire = dial().log_in().send("".join(f"BEGIN\ntransaction:{n}\n\n\0" for n in range(1001)))
    assert "1000 open transactions" in wire.frame().body.decode()


@pytest.mark.parametrize("greeting, summary", [("SEND\ndestination:a\n", "Illegal command"),
                                               ("CONNECT\naccept-version:2.0\n", "Version mismatch"),
                                               (f"{CONNECT}heart-beat:often\n", "Bad CONNECT")])
def test_a_bad_greeting_ends_the_connection(dial, greeting, summary):
    wire = dial().send(f"{greeting}\n\0")
    assert wire.frame().headers["message"] == summary and wire.has_ended()


def test_topic_permissions_apply_and_a_lost_right_ends_a_subscription(http, session, vhost):
    http.put("topic-permissions", vhost, "guest", exchange="amq.topic", write="^{username}\\.", read="^news\\.")
    assert session(host=vhost).refusal("SEND", destination="/topic/news.eu") == "access_refused"
    assert session(host=vhost).refusal("SUBSCRIBE", destination="/topic/#", id=1) == "access_refused"
    reader = session(host=vhost).subscribe("/topic/news.#")
    reader.send("/topic/guest.hello", "m")
    http.put("permissions", vhost, "guest", configure=".*", write=".*", read="^$")
    assert reader.answers.get(timeout=30).headers["message"] == "access_refused"


def test_an_operator_sees_and_closes_a_connection(broker, ctl, http, session, vhost):
    client = session(host=vhost).subscribe("/queue/q", id="s", ack="client")
    client.send("/queue/q", "m")
    [listed] = http.get("vhosts", vhost, "connections")
    assert (listed["protocol"], listed["user"], listed["channels"]) == ("STOMP 1.2", "guest", 1)
    assert [consumer["consumer_tag"] for consumer in http.get("consumers", vhost)] == ["T_s"]
    rows = json.loads(ctl("list_stomp_connections", "session_id", "version", "--formatter", "json"))
    assert {"session_id": client.greeting.headers["session"], "version": "1.2"} in rows
    assert {row["version"] for row in rows} <= {"1.0", "1.1", "1.2"}
    http.request("DELETE", "connections", listed["name"])
    assert client.answers.get(timeout=30).headers["message"] == "connection_forced"


def test_a_receipt_survives_the_loss_of_the_node_that_gave_it(new_cluster, session):
    cluster, queue = new_cluster().serve("stomp").start(), "orders"
    sender = session(node=cluster[0])
    sender.send(f"/queue/{queue}", *"abc", persistent="true", x_queue_type="quorum")
    eventually(lambda: cluster[1].http.request("GET", "queues", "/", queue).ok)
    cluster[0].kill()
    assert texts(session(node=cluster[1]).subscribe(f"/amq/queue/{queue}").take(3)) == list("abc")


@pytest.mark.parametrize("flags", ["--persistent --confirms 100 --prefetch 100 --size 1024",
                                   "--exchange topic --queues 3 --size 40000",
                                   "--queue-type stream --confirms 100"])
def test_the_load_generator_speaks_it(broker, flags):
    done = run_program("coney-bench", "--uri", broker.url, "--protocol", "stomp", "--port", broker.port_of("stomp"),
                       "--messages", 1000, "--json", "--quiet", *flags.split())
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["delivered"] == 1000


def test_an_operator_sees_and_cancels_a_subscription_that_holds_a_message(broker, amqp, session):
    queue = amqp.queue()
    amqp.publish(queue, "m")
    session().subscribe(f"/amq/queue/{queue}", ack="client", id=1).next()
    holder = broker.http.post("queues", "/", queue, "browse")["messages"][0]["held_by"]
    deliveries = broker.http.get("queues", "/", queue)["deliveries"]
    assert [(row["channel_details"], row["stats"]["deliver"]) for row in deliveries] == [(holder["channel_details"], 1)]
    broker.ctl("cancel_consumer", queue, holder["consumer_tag"])
    eventually(lambda: amqp.drain(queue), ["m"])
