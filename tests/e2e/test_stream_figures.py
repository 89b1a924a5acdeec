"""Looking at a stream: browsing from any place, and how far behind its readers are."""
import re
import time
from datetime import datetime, timezone

from support import eventually


def read(client, stream, offset="first", prefetch=100, **arguments):
    return client.consume(stream, prefetch, arguments={"x-stream-offset": offset} | arguments)


def places(http, stream):
    return [(row["offset"], row["offset_lag"]) for row in http.get("queues", "/", stream)["consumer_details"]]


def test_a_stream_is_browsed_at_an_offset_behind_thousands_of_small_entries(start_broker):
    broker = start_broker({"storage.sync": False})
    client = broker.connect()
    stream = client.queue("stream")
    client.publish(stream, *map(str, range(3000)))
    [message] = broker.http.post("queues", "/", stream, "browse", position="2990", count=1)["messages"]
    assert message["payload"] == "2990"


def test_a_stream_is_no_backlog_in_the_totals(connect, http, vhost):
    client = connect(vhost=vhost)
    stream = client.queue("stream")
    client.publish(stream, *"abc")
    client.publish(client.queue(), "waiting")
    assert http.get("vhosts", vhost)["messages_ready"] == 1
    assert http.get("queues", vhost, stream)["messages"] == 3


def test_a_reader_that_has_skipped_everything_is_not_behind(amqp, http):
    stream = amqp.queue("stream")
    reader = read(amqp, stream, **{"x-stream-filter": "eu"})
    amqp.publish(stream, "wanted", headers={"x-stream-filter-value": "eu"})
    amqp.publish(stream, *"abcd", headers={"x-stream-filter-value": "us"})
    reader.next()
    eventually(lambda: places(http, stream), [(5, 0)])
    assert [row["offset_lag"] for row in http.get("consumers") if row["queue"]["name"] == stream] == [0]


def test_a_reader_from_a_time_after_the_last_message_is_at_the_end(amqp, http):
    stream = amqp.queue("stream")
    amqp.publish(stream, *"abc")
    second = int(time.time()) + 1
    eventually(lambda: time.time() > second + 0.1)
    read(amqp, stream, datetime.fromtimestamp(second, timezone.utc))
    eventually(lambda: places(http, stream), [(3, 0)])


def test_a_stalled_reader_on_a_node_without_a_replica_falls_behind(cluster):
    client = cluster[0].connect()
    stream = client.queue("stream", {"x-initial-cluster-size": 1})
    other = next(node for node in cluster if node.name not in node.http.get("queues", "/", stream)["members"])
    client.publish(stream, "first")
    read(other.connect(), stream, prefetch=1).next()
    client.publish(stream, *"abcd")
    eventually(lambda: places(cluster[0].http, stream), [(1, 4)])
    client.channel.queue_delete(stream)


def test_a_stream_is_browsed_from_its_end_an_offset_or_a_time(amqp, http, ctl):
    stream = amqp.queue("stream")

    def offsets(**request):
        return [message["offset"] for message in http.post("queues", "/", stream, "browse", **request)["messages"]]

    assert offsets(position="end") == offsets(since=1) == []
    amqp.publish(stream, *"abcd")
    time.sleep(0.01)  # so that the two groups have different times
    amqp.publish(stream, *"efg")
    [fifth] = http.post("queues", "/", stream, "browse", position=4, count=1)["messages"]
    since = fifth["enqueued_at"] - 2
    assert offsets(position="end", count=2) == [5, 6] and offsets(position="end") == list(range(7))
    assert offsets(since=since) == [4, 5, 6] and offsets(since=since, position="6") == [6]
    assert offsets(since=since, match={"body": "g"}) == [6]
    assert offsets(since=since + 3_600_000) == offsets(position="99") == []

    date = datetime.fromtimestamp(since / 1000, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    assert re.findall(r"Offset (\d)", ctl("browse_queue", stream, "--since", date, "--count", "2")) == ["4", "5"]
    assert re.findall(r"Offset (\d)", ctl("browse_queue", stream, "--position", "end", "--count", "1")) == ["6"]


def test_only_a_stream_is_browsed_by_time_or_from_its_end(broker, amqp, http):
    queue = amqp.queue()
    for request in [{"since": 1}, {"position": "end"}]:
        assert http.request("POST", "queues", "/", queue, "browse", json=request).status_code == 400
    assert "--since must be a time" in broker.try_ctl("browse_queue", queue, "--since", "yesterday").stderr
