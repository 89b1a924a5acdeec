"""One stream, written and read over the stream protocol and over AMQP 1.0."""
from contextlib import closing

from proton import Message

from amqp10_client import Peer, message, sql, starting_at, texts
from streams.client import blob, sub_entry


def test_each_reads_what_the_other_wrote_and_sql_selects_within_a_chunk(broker, amqp, client):
    stream = amqp.queue("stream")
    encoded = [message(str(n), properties={"n": n}).encode() for n in range(4)]
    client.publisher(stream).send_entries([*enumerate(map(blob, encoded)), (4, sub_entry(["a", "b"], True))])
    with closing(Peer(broker)) as peer:
        peer.to(stream).send(message("from 1.0", properties={"n": 9}, subject="s"))
        assert texts(peer.read(stream, filters=starting_at(3)).take(4)) == ["3", "a", "b", "from 1.0"]
        assert texts(peer.read(stream, filters=starting_at("first") | sql("n % 2 = 1")).take(3)) == [
            "1", "3", "from 1.0"]

    subscription, last = client.subscribe(stream), Message()
    assert subscription.chunk().messages[:4] == encoded
    last.decode(subscription.chunk().messages[0])
    assert (last.subject, last.properties, last.annotations["x-routing-key"]) == ("s", {"n": 9}, stream)
