"""RabbitMQ's binary stream protocol."""
import struct
import time

import pytest

from streams.client import (FIRST, LAST, NEXT, RESPONSE, Code, Key, Subscription, at_offset, at_time, blob,
                            data_section, entry, in_group, pairs, refused, string, sub_entry)
from support import QUIET, TIMEOUT, bodies, eventually, unique

HISTORY = ["m0", "m1", "m2", "m3", "m4"]


@pytest.fixture(params=["one_node", "three_nodes"])
def broker(request):
    if request.param == "one_node":
        return request.getfixturevalue("lone_broker")
    return request.getfixturevalue("cluster")[0]


@pytest.fixture
def create(amqp, client):
    def create_stream(arguments=None):
        amqp.queues.append(name := unique("stream"))
        client.create(name, arguments)
        return name

    return create_stream


@pytest.fixture
def stream(create):
    return create()


@pytest.fixture
def super_stream(amqp, client):
    """Its name and its three partitions, which are not in alphabetical order."""
    name = unique("super")
    partitions = {f"{name}-{key}": key for key in ("us", "asia", "eu")}
    amqp.exchanges.append(name)
    amqp.queues += partitions
    client.create_super_stream(name, partitions)
    return name, list(partitions)


def read_over_amqp(amqp, stream, offset="first"):
    return amqp.consume(stream, prefetch=100, arguments={"x-stream-offset": offset})


# Connections


def test_the_handshake_tells_a_client_what_it_needs(broker, client):
    assert int(client.server["version"].split(".")[0]) >= 4
    assert "PLAIN" in client.mechanisms
    assert (client.frame_max, client.heartbeat) == (2 ** 20, 60)
    assert client.advertised == {"advertised_host": "localhost", "advertised_port": str(broker.port_of("stream"))}
    versions = client.exchange_versions({Key.DELIVER: (1, 2)})
    assert versions[Key.PUBLISH] == (1, 2)
    assert {Key.STATS, Key.ROUTE, Key.PARTITIONS, Key.CREATE_SUPER_STREAM, Key.DELETE_SUPER_STREAM} <= set(versions)


@pytest.mark.parametrize("options, code", [
    ({"login": ("guest", "wrong")}, Code.AUTHENTICATION_FAILURE), ({"vhost": "missing"}, Code.VHOST_REFUSED),
], ids=["password", "vhost"])
def test_a_bad_login_is_refused_with_its_reason(dial, options, code):
    with refused(code):
        dial(**options)


def test_heartbeats_are_sent_and_a_silent_client_is_dropped(dial):
    client = dial(heartbeat=1)
    assert client.arrives(Key.HEARTBEAT, None, TIMEOUT)
    with pytest.raises(EOFError):
        client.arrives(Key.DELIVER, 0, TIMEOUT)


def test_a_close_is_answered_and_an_unknown_frame_brings_one(dial):
    assert dial().request(Key.CLOSE, struct.pack(">H", Code.OK), string("bye")).number("H") == Code.OK
    client = dial()
    client.send(0x7000, bytes(4))
    assert client.receive(Key.CLOSE).numbers("IH")[1] == Code.UNKNOWN_FRAME


def test_permissions_are_checked_on_the_stream_s_name(vhost, dial, http, request):
    login = unique("user"), unique("password")
    http.put("users", login[0], password=login[1], tags="")
    request.addfinalizer(lambda: http.request("DELETE", "users", login[0]))
    http.put("permissions", vhost, login[0], configure="^mine$", write="^mine$", read="^mine$")
    dial(vhost=vhost).create("theirs")
    client = dial(vhost=vhost, login=login)
    for attempt in client.create, client.delete, client.publisher, client.subscribe:
        with refused(Code.ACCESS_REFUSED):
            attempt("theirs")
    client.create("mine")
    client.publisher("mine").send("m")
    assert client.subscribe("mine").take(1) == ["m"]


# Streams


def test_a_created_stream_is_a_queue_with_the_same_arguments(client, create, http):
    stream = create({"max-length-bytes": "5000000", "max-age": "1h", "stream-max-segment-size-bytes": "100000"})
    assert http.get("queues", "/", stream)["arguments"] == {
        "x-queue-type": "stream", "x-max-length-bytes": 5000000, "x-max-age": "1h",
        "x-stream-max-segment-size-bytes": 100000}
    client.delete(stream)
    assert http.request("GET", "queues", "/", stream).status_code == 404


def test_a_stream_cannot_be_created_twice_or_with_a_bad_name_or_argument(client, stream):
    with refused(Code.STREAM_EXISTS):
        client.create(stream)
    for name, arguments in (stream, {"max-age": "1h"}), ("amq.mine", {}), ("odd", {"queue-leader-locator": "odd"}):
        with refused(Code.PRECONDITION_FAILED):
            client.create(name, arguments)


def test_a_missing_stream_is_reported_by_every_command(client):
    for attempt in (client.delete, client.publisher, client.subscribe, client.stats, client.partitions,
                    lambda name: client.sequence("p", name), lambda name: client.stored_offset("c", name)):
        with refused(Code.NO_STREAM):
            attempt("missing")


def test_metadata_leads_to_the_node_that_writes_a_stream(broker, amqp, client, stream):
    classic = amqp.queue()
    found = client.metadata(stream, "missing", classic)
    assert found[stream][:2] == (Code.OK, (client.advertised["advertised_host"], broker.port_of("stream")))
    assert found["missing"] == found[classic] == (Code.NO_STREAM, None, [])


def test_deleting_a_stream_tells_its_publishers_and_subscribers(amqp, dial, stream):
    publisher, subscription = dial().publisher(stream), dial().subscribe(stream)
    amqp.channel.queue_delete(stream)
    for client in publisher.client, subscription.client:
        update = client.receive(Key.METADATA_UPDATE)
        assert (update.number("H"), update.string()) == (Code.STREAM_NOT_AVAILABLE, stream)
    publisher.start([(1, entry("late"))])
    assert publisher.errors() == [(1, Code.NO_PUBLISHER)]


def test_retention_moves_the_first_offset_and_readers_start_there(client, create):
    stream = create({"max-length-bytes": "200000", "stream-max-segment-size-bytes": "50000"})
    client.publisher(stream).send(*["x" * 10000] * 100)
    eventually(lambda: client.stats(stream)["first_chunk_id"] > 50)
    assert client.stats(stream)["committed_chunk_id"] == 99
    assert 50 < client.subscribe(stream, at_offset(0)).chunk().first_offset < 99


# Publishing


def test_every_publishing_id_is_confirmed_and_the_order_is_kept(client, stream):
    publisher, count = client.publisher(stream), 20000
    for first in range(0, count, 500):
        publisher.start((n + 2 ** 40, entry(str(n))) for n in range(first, first + 500))
    assert publisher.confirms(count) == [n + 2 ** 40 for n in range(count)]
    assert client.subscribe(stream).records(count) == [(n, str(n)) for n in range(count)]


def test_a_named_publisher_s_repeats_are_confirmed_but_not_stored(dial, stream):
    first, second = dial(), dial()
    assert first.sequence("orders", stream) == 0
    first.publisher(stream, "orders").send_entries([(1, entry("a")), (5, entry("b"))])
    first.socket.close()
    assert second.sequence("orders", stream) == 5
    second.publisher(stream, "orders").send_entries([(3, entry("old")), (5, entry("b")), (6, entry("c"))])
    assert second.subscribe(stream).records(3) == [(0, "a"), (1, "b"), (2, "c")]


def test_other_names_and_nameless_publishers_may_use_the_same_ids(client, stream):
    nameless = client.publisher(stream)
    for text, publisher in zip("abcd", [client.publisher(stream, "x"), client.publisher(stream, "y"), *[nameless] * 2]):
        publisher.send_entries([(1, entry(text))])
    assert client.subscribe(stream).take(4) == list("abcd")


def test_a_publisher_s_number_and_name_are_its_own_until_it_is_deleted(client, stream):
    publisher = client.publisher(stream, "orders", number=200)
    for name, number in ("other", 200), ("orders", 201):
        with refused(Code.PRECONDITION_FAILED):
            client.publisher(stream, name, number)
    publisher.delete()
    with refused(Code.NO_PUBLISHER):
        publisher.delete()
    publisher.start([(1, entry("a")), (2, entry("b"))])
    assert sorted(publisher.errors()) == [(1, Code.NO_PUBLISHER), (2, Code.NO_PUBLISHER)]
    client.publisher(stream, "orders", number=200).send("c")
    assert client.subscribe(stream).records(1) == [(0, "c")]


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
def test_a_sub_entry_batch_has_one_confirm_and_an_offset_for_each_message(client, stream, compressed):
    publisher = client.publisher(stream)
    publisher.send_entries([(1, sub_entry(["a", "b", "c"], compressed))])
    publisher.send_entries([(2, entry("d"))])
    subscription = client.subscribe(stream)
    batch = subscription.chunk()
    assert (batch.first_offset, batch.entries, batch.messages) == (0, 1, [data_section(text) for text in "abc"])
    assert subscription.records(1) == [(3, "d")]
    assert client.subscribe(stream, at_offset(1)).chunk().first_offset == 0


def test_messages_are_opaque_bytes(client, stream):
    messages = [b"", b"not AMQP", bytes(range(256)) * 3000]
    publisher, subscription = client.publisher(stream), client.subscribe(stream)
    for number, message in enumerate(messages):
        publisher.send_entries([(number, blob(message))])
        assert subscription.chunk().messages == [message]


# Subscribing


@pytest.mark.parametrize("start, first", [(FIRST, 0), (at_offset(3), 3), (LAST, 4), (NEXT, 5), (at_offset(999), 5)],
                         ids=["first", "offset", "last", "next", "beyond"])
def test_a_subscription_starts_where_it_asks_and_then_follows_new_messages(client, stream, start, first):
    publisher = client.publisher(stream)
    publisher.send(*HISTORY)
    subscription = client.subscribe(stream, start)
    publisher.send("live")
    assert subscription.records(6 - first) == list(enumerate(HISTORY + ["live"]))[first:]


def test_a_timestamp_finds_the_first_chunk_written_since(client, stream):
    publisher = client.publisher(stream)
    for text in "abc":
        publisher.send(text)
        time.sleep(0.02)
    written = client.subscribe(stream, at_offset(1)).chunk().timestamp
    assert abs(written / 1000 - time.time()) < TIMEOUT
    assert client.subscribe(stream, at_time(written - 5)).take(2) == ["b", "c"]


def test_each_credit_brings_one_chunk(client, stream):
    client.publisher(stream).send(*HISTORY)
    subscription = client.subscribe(stream, credit=2)
    assert [subscription.chunk().first_offset for _ in range(2)] == [0, 1]
    assert subscription.is_idle()
    subscription.credit(2)
    assert [subscription.chunk().first_offset for _ in range(2)] == [2, 3]
    assert subscription.is_idle()


def test_a_subscription_s_number_is_its_own_until_it_is_cancelled(client, stream):
    subscription = client.subscribe(stream, number=200)
    with refused(Code.SUBSCRIPTION_EXISTS):
        client.subscribe(stream, number=200)
    subscription.cancel()
    client.publisher(stream).send("m")
    assert subscription.is_idle()
    with refused(Code.NO_SUBSCRIPTION):
        subscription.cancel()
    Subscription(client, 200).credit(1)
    assert client.receive(Key.CREDIT + RESPONSE).numbers("HB") == (Code.NO_SUBSCRIPTION, 200)


def test_a_client_that_knows_deliver_version_2_is_told_the_last_committed_chunk(client, dial, stream):
    client.publisher(stream).send(*HISTORY)
    newer = dial()
    newer.exchange_versions({Key.DELIVER: (1, 2)})
    assert [each.subscribe(stream).chunk().committed for each in (client, newer)] == [None, 4]


def test_a_stored_offset_is_kept_by_name_for_any_connection(client, dial, stream):
    client.publisher(stream).send(*HISTORY)
    other = dial()
    for offset in 3, 0:
        client.store_offset("billing", stream, offset)
        eventually(lambda: other.stored_offset("billing", stream), offset)
    assert other.stored_offset("shipping", stream) is None


def test_readers_never_see_stored_offsets_as_messages(amqp, client, stream):
    publisher = client.publisher(stream)
    publisher.send("a")
    client.store_offset("billing", stream, 0)
    eventually(lambda: client.stored_offset("billing", stream), 0)
    publisher.send("b")
    assert client.subscribe(stream).take(2) == ["a", "b"]
    assert bodies(read_over_amqp(amqp, stream).take(2)) == ["a", "b"]


@pytest.mark.parametrize("properties, wanted", [
    ({"filter.0": "eu"}, "ad"), ({"filter.0": "us", "filter.1": "asia"}, "be"),
    ({"filter.0": "us", "match-unfiltered": "true"}, "bc"), ({}, "abcde"),
], ids=["one", "two", "unfiltered", "none"])
def test_a_filter_skips_the_chunks_without_its_values(client, stream, properties, wanted):
    publisher = client.publisher(stream)
    for text, value in zip("abcde", ["eu", "us", None, "eu", "asia"]):
        publisher.send(text, filter_value=value)
    subscription = client.subscribe(stream, credit=1, properties=properties)
    assert subscription.take(len(wanted)) == list(wanted)
    assert subscription.is_idle()


def test_an_offset_is_resolved_without_subscribing(client, stream):
    client.publisher(stream).send(*HISTORY)
    answers = [client.call(Key.RESOLVE_OFFSET, string(stream), start, pairs({})) for start in (FIRST, LAST, NEXT)]
    assert [answer.numbers("HQ") for answer in answers] == [(4, 0), (4, 4), (4, 5)]


# Single active consumers and super streams


@pytest.mark.parametrize("leave", [Subscription.cancel, lambda active: active.client.socket.close()],
                         ids=["cancel", "crash"])
def test_one_consumer_of_a_group_is_active_and_the_next_starts_where_it_says(client, dial, stream, leave):
    client.publisher(stream).send(*HISTORY)
    first = dial().subscribe(stream, NEXT, properties=in_group("billing"))
    assert first.answer_update(FIRST)
    second = dial().subscribe(stream, FIRST, properties=in_group("billing"))
    assert first.take(5) == HISTORY
    assert second.is_idle()
    leave(first)
    assert second.answer_update(at_offset(3))
    assert second.take(2) == ["m3", "m4"]


def test_groups_need_a_name_and_do_not_affect_each_other(client, stream):
    with refused(Code.PRECONDITION_FAILED):
        client.subscribe(stream, properties={"single-active-consumer": "true"})
    client.publisher(stream).send("m")
    for name in "billing", "shipping":
        subscription = client.subscribe(stream, properties=in_group(name))
        assert subscription.answer_update(FIRST)
        assert subscription.take(1) == ["m"]


def test_a_super_stream_is_an_exchange_with_ordered_partitions(amqp, client, super_stream):
    name, partitions = super_stream
    assert client.partitions(name) == partitions
    assert (client.route("eu", name), client.route("mars", name)) == ([f"{name}-eu"], [])
    amqp.publish("eu", "m", exchange=name)
    assert client.subscribe(f"{name}-eu").chunk().messages[0].endswith(b"m")
    with refused(Code.STREAM_EXISTS):
        client.create_super_stream(name, {unique("stream"): "0"})
    client.call(Key.DELETE_SUPER_STREAM, string(name))
    assert not any(map(amqp.has_queue, partitions))
    with refused(Code.NO_STREAM):
        client.partitions(name)


def test_a_group_spreads_the_partitions_of_a_super_stream_over_its_consumers(client, dial, super_stream):
    name, partitions = super_stream
    one, two = dial(), dial()
    old = [one.subscribe(partition, properties=in_group("billing", name)) for partition in partitions]
    assert [subscription.answer_update() for subscription in old] == [True] * 3
    new = [two.subscribe(partition, properties=in_group("billing", name)) for partition in partitions]

    # Partition i belongs to consumer i modulo 2, which is told only when the former owner has stepped down.
    assert not two.arrives(Key.CONSUMER_UPDATE, new[1].number, QUIET)
    assert not old[1].answer_update()
    assert new[1].answer_update(FIRST)
    for partition in partitions:
        client.publisher(partition).send(partition)
    assert [owner.take(1)[0] for owner in (old[0], new[1], old[2])] == partitions
    assert all(other.is_idle() for other in (new[0], old[1], new[2]))


# With AMQP 0-9-1


def test_an_amqp_consumer_reads_entries_and_plain_sub_entries(amqp, client, stream):
    properties = b"\x00\x53\x73\xc0\x05\x01\xa1\x02id" + b"\x00\x53\x74\xc1\x07\x02\xa1\x01k\xa1\x01v"
    client.publisher(stream).send_entries([(1, blob(properties + data_section("a"))), (2, sub_entry(["b", "c"]))])
    messages = read_over_amqp(amqp, stream).take(3)
    assert [(each.headers["x-stream-offset"], each.body) for each in messages] == [(0, b"a"), (1, b"b"), (2, b"c")]
    assert (messages[0].properties.message_id, messages[0].headers["k"]) == ("id", "v")
    assert read_over_amqp(amqp, stream, 2).next().body == b"c"


def test_a_subscriber_gets_amqp_messages_in_the_1_0_encoding_and_can_filter_them(amqp, client):
    stream = amqp.queue("stream")
    for region in "us", "eu":
        amqp.publish(stream, f"for {region}", message_id="id-7", headers={"x-stream-filter-value": region, "k": "v"})
    chunk = client.subscribe(stream, properties={"filter.0": "eu"}).chunk()
    [message] = chunk.messages
    assert chunk.first_offset == 1
    assert message.endswith((b"\x00\x53\x75\xa0\x06for eu", data_section("for eu")))
    for part in b"\xa3\x0dx-routing-key", stream.encode(), b"\xa1\x04id-7", b"\xa1\x01k\xa1\x01v":
        assert part in message


# The HTTP API


def test_the_http_api_lists_stream_connections_publishers_and_consumers(vhost, dial, http):
    client = dial(vhost=vhost)
    client.create("events")
    client.publisher("events", "orders").send(*HISTORY)
    client.subscribe("events", properties={"identifier": "mine"}).take(5)

    def listed(path, *keys):
        return [[item.get(key) for key in keys] for item in http.get(*path)]

    eventually(lambda: listed(["stream", "publishers", vhost, "events"], "reference", "confirmed"), [["orders", 5]])
    eventually(lambda: listed(["stream", "consumers", vhost], "consumed", "properties"), [[5, {"identifier": "mine"}]])
    eventually(lambda: listed(["consumers", vhost], "queue"), [[{"name": "events", "vhost": vhost}]])
    eventually(lambda: listed(["vhosts", vhost, "connections"], "protocol"), [["stream"]])
    [connection] = http.get("stream", "connections", vhost)
    assert connection["client_properties"] == {"product": "acceptance"}
    eventually(lambda: listed(["stream", "connections", vhost, connection["name"], "consumers"], "credits"), [[10]])
    http.call("DELETE", "connections", connection["name"])
    with pytest.raises(EOFError):
        client.arrives(Key.DELIVER, 0, TIMEOUT)


def test_a_long_frame_becomes_several_chunks_that_tell_of_their_publisher(amqp, client):
    stream = amqp.queue("stream")
    client.publisher(stream).send("unnamed")
    client.publisher(stream, "test-reference").send_entries([(n, entry("m")) for n in range(1, 5001)])
    assert client.subscribe(stream).chunk().trailer_size == 0
    last = client.subscribe(stream, LAST).chunk()
    assert (last.first_offset, last.entries, last.trailer_size) == (1 + 4096, 5000 - 4096, 24)
