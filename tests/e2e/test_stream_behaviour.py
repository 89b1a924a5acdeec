"""Streams beyond the acceptance suite: retention, filters, restarts and failovers."""
import pytest
import requests

from support import TIMEOUT, bodies, eventually

SMALL_SEGMENTS = {"x-stream-max-segment-size-bytes": 1000}


def read(client, stream, offset="first", prefetch=1000, **arguments):
    return client.consume(stream, prefetch, arguments={"x-stream-offset": offset} | arguments)


def offsets(messages):
    return [message.headers["x-stream-offset"] for message in messages]


def fill(client, stream, numbers):
    client.publish(stream, *(f"{number:0200}" for number in numbers))


def test_retention_by_size_removes_whole_segments_and_keeps_offsets(amqp):
    stream = amqp.queue("stream", SMALL_SEGMENTS | {"x-max-length-bytes": 3000})
    fill(amqp, stream, range(50))
    kept = amqp.ready(stream)
    assert 8 <= kept <= 15
    messages = read(amqp, stream).take(kept)
    assert offsets(messages) == [int(message.body) for message in messages] == list(range(50 - kept, 50))


def test_retention_by_age_works_on_an_idle_stream_and_spares_the_last_segment(amqp):
    stream = amqp.queue("stream", SMALL_SEGMENTS | {"x-max-age": "1s"})
    fill(amqp, stream, range(21))
    eventually(lambda: 0 < amqp.ready(stream) <= 5)


def test_a_policy_trims_a_live_stream_and_a_reader_left_behind_goes_on_from_the_oldest(connect, http, vhost):
    client = connect(vhost=vhost)
    stream = client.queue("stream", SMALL_SEGMENTS)
    fill(client, stream, range(40))
    reader = read(client, stream, prefetch=1)
    held = reader.next()
    http.put("policies", vhost, "short", pattern=".*", definition={"max-length-bytes": 2000})
    eventually(lambda: client.ready(stream) < 12)
    held.ack()
    assert offsets([held, reader.next()]) == [0, 40 - client.ready(stream)]


@pytest.mark.parametrize("arguments, expected", [
    ({"x-stream-filter": "eu"}, ["eu", "eu"]),
    ({"x-stream-filter": ["eu", "us"]}, ["eu", "us", "eu"]),
    ({"x-stream-filter": "us", "x-stream-match-unfiltered": True}, ["us", "None"]),
])
def test_a_filter_passes_just_the_messages_that_match(amqp, arguments, expected):
    stream = amqp.queue("stream")
    for region in ["eu", "us", None, "asia", "eu"]:
        amqp.publish(stream, str(region), headers={"x-stream-filter-value": region} if region else None)
    reader = read(amqp, stream, **arguments)
    assert bodies(reader.take(len(expected))) == expected
    assert reader.is_idle()


@pytest.mark.parametrize("stored", [0, 1])
def test_an_offset_past_the_end_waits_for_that_message(amqp, stored):
    stream = amqp.queue("stream")
    amqp.publish(stream, *["old"] * stored)
    reader = read(amqp, stream, 4)
    amqp.publish(stream, *["new"] * 6)
    assert offsets(reader.take(2)) == [4, 5]


def test_offsets_and_retention_outlive_a_crash(start_broker):
    broker = start_broker()
    client = broker.connect()
    stream = client.queue("stream", SMALL_SEGMENTS | {"x-max-length-bytes": 3000})
    fill(client, stream, range(30))
    kept = client.ready(stream)
    broker.restart(kill=True)
    client = broker.connect()
    assert offsets([read(client, stream).next()]) == [30 - kept]
    reader = read(client, stream, "next")
    fill(client, stream, [30])
    assert offsets([reader.next()]) == [30]


def test_readers_carry_on_through_a_failover_with_no_gap_or_repeat(start_cluster):
    cluster = start_cluster(4)
    stream = cluster[0].connect().queue("stream")
    clients = [node.connect() for node in cluster[1:]]  # one of them has no replica
    readers = [read(client, stream) for client in clients]
    fill(clients[0], stream, range(20))
    cluster[0].kill()
    fill(clients[0], stream, range(20, 40))
    for reader in readers:
        messages = reader.take(40)
        assert offsets(messages) == [int(message.body) for message in messages] == list(range(40))
        assert reader.is_idle()


def test_offsets_and_the_lag_of_a_stalled_reader_are_shown_everywhere(connect, ctl, http, metrics_url, vhost):
    client = connect(vhost=vhost)
    stream = client.queue("stream")
    client.consume(client.queue())
    for tag, prefetch in [("stalled", 2), ("quick", 100)]:
        client.consume(stream, prefetch, consumer_tag=tag, arguments={"x-stream-offset": "first"})
    fill(client, stream, range(10))
    eventually(lambda: {row["consumer_tag"]: row["offset_lag"] for row in http.get("consumers", vhost)
                        if "offset_lag" in row}, {"stalled": 8, "quick": 0})
    assert f"{stream}\t0\t9" in ctl("list_queues", "-p", vhost, "name", "first_offset", "last_offset")
    metrics = requests.get(f"{metrics_url}/per-object", timeout=TIMEOUT).text
    labels = f'vhost="{vhost}",queue="{stream}"'
    for line in [f"coney_stream_first_offset{{{labels}}} 0", f"coney_stream_last_offset{{{labels}}} 9",
                 f'{labels},consumer_tag="stalled"}} 8', f'{labels},consumer_tag="quick"}} 0']:
        assert f"{line}\n" in metrics
