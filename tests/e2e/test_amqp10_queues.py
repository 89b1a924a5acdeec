"""AMQP 1.0 through restarts and failovers, its filters' grammar, and how operators see it."""
import json
import time

import pytest
import requests
from proton import UNDESCRIBED, Array, Data, int32, symbol, timestamp, ulong

from amqp10_client import (ACCEPTED, MODIFIED, REJECTED, Management, described, dialler, ends, message, queue_address,
                           sql, starting_at, texts)
from harness import run_program
from support import dead_letters_to, eventually, unique

CHANGES = {"x-opt-list": [1, "two"], "x-opt-map": {"k": symbol("v")}, "x-opt-number": int32(7),
           "x-opt-array": Array(UNDESCRIBED, Data.STRING, "a", "b"), "x-opt-when": timestamp(1700000000123)}


@pytest.fixture
def dial(broker, connect):
    with dialler(broker) as open_peer:
        yield open_peer


def changes_of(delivery):
    return {name: delivery.annotations.get(name) for name in CHANGES}


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "stopped"])
def test_accepted_messages_and_modified_annotations_outlive_a_restart(start_broker, kill):
    broker = start_broker()
    queue = broker.connect().queue("quorum")
    with dialler(broker) as dial:
        peer = dial()
        peer.to(queue).send(*"abc")
        receiver = peer.read(queue, 2)
        receiver.take(2)[1].settle(MODIFIED, failed=True, changes=CHANGES)
        peer.to(queue).send("d")  # which is committed after the outcome
        broker.restart(kill)
        if not kill:
            with ends("connection", "amqp:connection:forced"):
                peer.wait(lambda: False)
    with dialler(broker) as dial:
        found = {each.text: each for each in dial().read(queue).take(4)}
        assert (changes_of(found["b"]), found["b"].message.delivery_count) == (CHANGES, 1)
        assert ["x-opt-list" in found[text].annotations for text in "acd"] == [False] * 3


def test_an_undeliverable_message_takes_its_annotations_to_any_protocol(amqp, dial, kind):
    dead, peer = amqp.queue(), dial()
    queue = amqp.queue(kind, dead_letters_to(dead))
    peer.to(queue).send(*"ab")
    for delivery in peer.read(queue).take(2):
        delivery.settle(MODIFIED, undeliverable=True, changes=CHANGES | {"x-first-death-queue": "forged"})
    assert changes_of(peer.read(dead, 1).next()) == CHANGES
    headers = amqp.consume(dead).next().headers
    assert [headers[f"x-opt-{name}"] for name in ("list", "map", "array")] == [[1, "two"], {"k": "v"}, ["a", "b"]]
    assert headers["x-first-death-queue"] == queue


def test_a_delivery_time_holds_a_returned_message_back(amqp, dial):
    queue, peer = amqp.queue("quorum"), dial()
    peer.to(queue).send("later")
    receiver, due = peer.read(queue), time.time() + 0.7
    receiver.next().settle(MODIFIED, changes={"x-opt-delivery-time": timestamp(int(due * 1000))})
    assert (receiver.next().text, time.time() > due - 0.1) == ("later", True)


def test_a_classic_queue_counts_failed_deliveries(amqp, dial):
    queue, peer = amqp.queue(), dial()
    peer.to(queue).send("m")
    receiver = peer.read(queue)
    receiver.next().settle(MODIFIED, failed=True)
    assert receiver.next().message.delivery_count == 1


def test_links_keep_their_credit_and_their_messages_through_failovers(start_cluster):
    cluster = start_cluster()
    amqp = cluster[0].connect()
    queue, stream = amqp.queue("quorum"), amqp.queue("stream")
    eventually(lambda: cluster[1].http.request("GET", "queues", "/", stream).ok)
    with dialler(cluster[1]) as dial:
        peer = dial()
        manage = Management(peer)
        assert manage("GET", queue_address(queue))[1]["leader"] == cluster[0].name
        senders = [peer.to(queue), peer.to(stream)]
        receivers = [peer.read(queue, 3), peer.read(stream, 3, filters=starting_at("first"))]
        for sender in senders:
            sender.send(*"12")
        held = receivers[0].take(2)
        assert texts(held) == texts(receivers[1].take(2)) == ["1", "2"]
        cluster[0].kill()
        for sender, receiver in zip(senders, receivers):
            sender.send(*"34")
            assert (receiver.next().text, receiver.is_idle()) == ("3", True)
            receiver.link.flow(1)
            assert (receiver.next().text, receiver.drain(5)) == ("4", [])
        held[0].settle(ACCEPTED)
        held[1].settle(MODIFIED, changes=CHANGES)
        [again] = receivers[0].drain(5)
        assert (again.text, changes_of(again)) == ("2", CHANGES)
        assert manage("GET", queue_address(queue))[1]["leader"] != cluster[0].name


def test_one_session_has_several_reply_addresses_that_0_9_1_can_answer(amqp, dial):
    peer, queue = dial(), amqp.queue()
    links = [peer.receiver(None, settled=True, dynamic="rabbitmq:volatile-queue") for _ in range(2)]
    peer.to(queue).send(*(message(str(n), reply_to=each.link.remote_source.address) for n, each in enumerate(links)))
    for request in amqp.consume(queue).take(2):
        amqp.publish(request.properties.reply_to, request.body)
    assert [each.next().text for each in links] == ["0", "1"]


def test_properties_too_large_for_a_frame_do_not_cost_an_0_9_1_consumer_its_connection(amqp, dial):
    queue, peer, properties = amqp.queue(), dial(), {"large": "x" * 200_000, "small": 1}
    peer.to(queue).send(*[message("m", properties=properties)] * 2)
    assert amqp.get(queue).headers == {"small": 1}
    assert peer.read(queue).next().message.properties == properties


def test_a_sender_is_detached_once_its_queue_is_deleted(amqp, dial):
    queue, peer = amqp.queue(), dial()
    sender = peer.to(queue)
    amqp.channel.queue_delete(queue)
    sender.start("m")
    with ends("link", "amqp:resource-deleted"):
        peer.wait(lambda: False, sender.link)


def test_a_revoked_right_ends_a_running_session(vhost, connect, dial, http):
    peer = dial(vhost=vhost)
    receiver = peer.read(connect(vhost=vhost).queue())
    http.put("permissions", vhost, "guest", configure=".*", write=".*", read="^$")
    with ends("session", "amqp:unauthorized-access"):
        receiver.next()


def test_interceptors_stamp_a_message_and_leave_its_bare_part(start_broker):
    broker = start_broker({"message_interceptors.incoming.set_header_timestamp.overwrite": True})
    amqp = broker.connect()
    queue, sent = amqp.queue(), b"\x00\x53\x73\xc0\x05\x04\x40\x40\x40\x40\x00\x53\x77\xb1\0\0\0\1m"
    with dialler(broker) as dial:
        peer = dial()
        peer.to(queue).send(sent, sent)
        delivery = peer.read(queue, 1).next()
        assert delivery.encoded.endswith(sent) and delivery.annotations["x-opt-rabbitmq-received-time"] > 10 ** 12
        assert amqp.get(queue).headers["timestamp_in_ms"] > 10 ** 12


TRUE = ["n = 7 AND n <> 8 AND n != 9 AND n = 7.0", "n / 2 = 3.5 AND n % 4 = 3 AND -n < +1 AND 1 + 2 * 3 = n",
        "big = 18446744073709551615 AND big - 1 < big", "price < 1.5E1 AND price + 0.2 > 0.3", "flag", "flag = TRUE",
        "text = 'it''s 5%' AND text > \"it\"", "text LIKE 'i_''s%!%' ESCAPE '!'", "text NOT LIKE '%x%'",
        "word LIKE '_t_' AND word LIKE '%t%%'", "n IN (1, 3 + 4) AND n NOT IN ('7')", "missing IS NULL",
        "n IS NOT NULL", "missing = 1 OR TRUE", "NOT (missing = 1 AND FALSE)", "NOT text > 1", "[a b]]] = 0x0AFF",
        "a.n = application_properties.n", "p.subject = 's' AND h.priority = 4", "properties.creation_time < UTC()"]
NOT_TRUE = ["missing = 1", "NOT missing = 1", "missing NOT IN (1)", "n / 0 = 1", "NOT n / 0 = 1", "price % 2 = 0.1",
            "n LIKE '7'", "n NOT LIKE '7'", "n", "text LIKE 'it'", "n = '7'"]
INVALID = ["", "n = ", "n = 1 and n = 2", "n == 1", "(n = 1", "text = 'open", "p.nonsense = 1", "footer.x = 1",
           "1 < n < 9", "n IN ()", "text LIKE 'a!' ESCAPE '!'", "text LIKE 'a' ESCAPE 'ab'", "n NOT 1",
           " OR ".join(["n = 1"] * 51), f"text = '{'x' * 4096}'", "(" * 300 + "n" + ")" * 300]


def test_sql_filters_follow_their_grammar_and_three_valued_logic(amqp, dial):
    stream, peer = amqp.queue("stream"), dial()
    peer.to(stream).send(message("m", subject="s", creation_time=1700000000, properties={
        "n": int32(7), "big": ulong(2 ** 64 - 1), "price": 0.1, "flag": True, "text": "it's 5%", "word": "été",
        "a b]": b"\x0a\xff"}))

    def verdict(expression):
        receiver = peer.read(stream, 0, filters=starting_at("first") | sql(expression))
        return bool(receiver.drain(1)) if "sql-filter" in receiver.filters_in_force() else None

    expected = dict.fromkeys(TRUE, True) | dict.fromkeys(NOT_TRUE, False) | dict.fromkeys(INVALID)
    assert {expression: verdict(expression) for expression in expected} == expected


def test_filters_judge_messages_of_other_protocols_and_only_streams_have_them(amqp, dial):
    stream, peer = amqp.queue("stream"), dial()
    for region in "eu", "us", "&eu":
        amqp.publish(stream, region, headers={"region": region}, app_id="shop")
    for filters, wanted in [(sql("region = 'us' AND p.group_id = 'shop'"), ["us"]),
                            (described("amqp:application-properties-filter", {"region": "&&eu"}), ["&eu"])]:
        assert texts(peer.read(stream, 0, filters=starting_at("first") | filters).drain(9)) == wanted
    with ends("link", "amqp:precondition-failed"):
        peer.read(amqp.queue(), filters=sql("region = 'us'"))


def test_sessions_and_links_are_in_the_api_the_tool_and_the_metrics(start_cluster):
    nodes, vhost = start_cluster(), "/"
    http, amqp = nodes[0].http, nodes[0].connect()
    stream = amqp.queue("stream")
    with dialler(nodes[1]) as dial:
        peer = dial()
        eventually(lambda: nodes[1].http.request("GET", "queues", vhost, stream).ok)
        peer.to(stream, name="in").send(*"ab")
        peer.read(stream, 5, name="out", filters=starting_at("first")).take(2)
        rows = {each["protocol"]: each for each in http.get("vhosts", vhost, "connections")}
        connection = rows["AMQP 1-0"]
        assert connection["container_id"] == peer.connection.container
        assert http.request("GET", "connections", rows["AMQP 0-9-1"]["name"], "sessions").status_code == 400
        [session] = http.get("connections", connection["name"], "sessions")
        assert (session["channel_number"], session["outgoing_unsettled_deliveries"]) == (0, 2)
        [incoming], [outgoing] = session["incoming_links"], session["outgoing_links"]
        assert incoming.items() >= {"link_name": "in", "target_address": f"/queues/{stream}", "delivery_count": 2,
                                    "snd_settle_mode": "unsettled", "unconfirmed_messages": 0}.items()
        spec = "rabbitmq:stream-offset-spec"
        assert outgoing.items() >= {"link_name": "out", "queue_name": stream, "credit": 3,
                                    "filter": [{"name": spec, "descriptor": spec, "value": "first"}]}.items()
        [consumer] = http.get("consumers", vhost)
        assert (consumer["queue"]["name"], consumer["offset"], consumer["offset_lag"]) == (stream, 2, 0)
        listed = json.loads(nodes[0].ctl("list_amqp10_connections", "container_id", "--formatter", "json"))
        assert {"container_id": peer.connection.container} in listed
        lines = requests.get(nodes[1].metrics_url).text.splitlines()
        assert 'rabbitmq_global_publishers{protocol="amqp10"} 1' in lines
        assert 'rabbitmq_global_consumers{protocol="amqp10"} 1' in lines


@pytest.mark.parametrize("flags", ["--messages 6000", "--messages 20 --size 300000 --queue-type quorum",
                                   "--messages 600 --queues 3 --queue-type stream"])
def test_coney_bench_speaks_it(broker, flags):
    done = run_program("coney-bench", "--uri", broker.url, "--protocol", "amqp10", "--confirms", 5000,
                       "--prefetch", 100, "--persistent", *flags.split())
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_death_keeps_its_first_and_its_last_time(amqp, dial):
    names = unique("one"), unique("other")
    for name, target in names, names[::-1]:
        amqp.queue("quorum", dead_letters_to(target), name=name)
    peer = dial()
    peer.to(names[0]).send(message("m", durable=True))
    receivers = [peer.read(name) for name in names]
    delivery = receivers[0].next()
    for turn in 1, 0, 1:
        time.sleep(0.02)
        delivery.settle(REJECTED)
        delivery = receivers[turn].next()
    twice, once = delivery.annotations["x-opt-deaths"]
    assert (twice["count"], once["count"]) == (2, 1)
    assert twice["first-time"] < once["first-time"] == once["last-time"] < twice["last-time"]
    assert abs(twice["last-time"] / 1000 - time.time()) < 600
    assert all(name.startswith("x-") for name in delivery.annotations)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_dead_letter_keeps_the_count_of_its_failed_deliveries(amqp, dial, kind):
    last = amqp.queue()
    limited = amqp.queue("quorum", {"x-delivery-limit": 1} | dead_letters_to(last))
    expiring = amqp.queue(kind, {"x-message-ttl": 0} | dead_letters_to(limited))
    first, peer = amqp.queue(kind, dead_letters_to(expiring)), dial()
    peer.to(first).send("m")
    receivers, counts = {queue: peer.read(queue) for queue in (first, limited, last)}, []
    for queue, outcome, failed in [(first, MODIFIED, True), (first, MODIFIED, False), (first, REJECTED, False),
                                   (limited, MODIFIED, True), (limited, MODIFIED, True), (last, ACCEPTED, False)]:
        delivery = receivers[queue].next()
        counts.append(delivery.message.delivery_count)
        delivery.settle(outcome, failed)
    assert counts == [0, 1, 1, 2, 3, 4]  # and the limit counts only those of its own queue
