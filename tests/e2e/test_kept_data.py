"""Data directories that earlier releases wrote must open, with all that they hold.

Never replace an archive in kept/. When a format changes, add one, with

    python3 tests/e2e/test_kept_data.py tests/e2e/kept/format-N.tar.xz
"""
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from harness import Broker
from streams.client import StreamClient, blob, data_section
from support import bodies, dead_letters_to, deaths, eventually

ARCHIVES = sorted((Path(__file__).parent / "kept").glob("*.tar.xz"))
YEARS_MS = 9 * 365 * 86_400_000
# A queue's state lies in entries until enough bytes have passed for a snapshot. The directory has both.
FORMS = ["snapshot", "entries"]


def write_definitions(node, form):
    http, amqp = node.http, node.connect()
    http.put("vhosts", form, description="kept")
    http.put("users", form, password="secret", tags="monitoring")
    http.put("permissions", form, form, configure="^c", write=".*", read=".*")
    http.put("topic-permissions", form, form, exchange="amq.topic", write="^w", read="^r")
    http.put("policies", form, "policy", pattern="^p", definition={"max-length": 7})
    http.put("operator-policies", form, "policy", pattern="^o", definition={"max-length": 8})
    http.put("vhost-limits", form, "max-queues", value=9)
    http.put("user-limits", form, "max-channels", value=10)
    http.put("global-parameters", form, value={"kept": True})
    amqp.channel.exchange_declare(form, "topic", durable=True)
    amqp.channel.exchange_bind("amq.fanout", form, "a.#")
    amqp.channel.queue_bind(amqp.queue(name=f"bound-{form}"), "amq.fanout")
    amqp.channel.queue_delete(amqp.queue(name=f"deleted-{form}"))


def check_definitions(node, form):
    http, amqp = node.http, node.connect()
    node.connect(form, (form, "secret"))
    assert http.get("vhosts", form)["description"] == "kept"
    assert http.get("permissions", form, form)["configure"] == "^c"
    assert http.get("topic-permissions", form, form)[0]["write"] == "^w"
    assert http.get("policies", form, "policy")["definition"] == {"max-length": 7}
    assert http.get("operator-policies", form, "policy")["definition"] == {"max-length": 8}
    assert http.get("vhost-limits", form)[0]["value"] == {"max-queues": 9}
    assert http.get("user-limits", form)[0]["value"] == {"max-channels": 10}
    assert http.get("global-parameters", form)["value"] == {"kept": True}
    amqp.publish("a.b", form, exchange=form)
    assert form in amqp.drain(f"bound-{form}")
    assert not amqp.has_queue(f"deleted-{form}")


def write_messages(node, form):
    amqp = node.connect()
    padding = {"headers": {"padding": "x" * 100_000}} if form == "snapshot" else {}

    def publish(key, *messages, headers=None, **options):
        amqp.publish(key, *messages, delivery_mode=2, headers=padding.get("headers", {}) | (headers or {}), **options)

    for kind, arguments in ("classic", {"x-max-priority": 9}), ("quorum", {}):
        dead = amqp.queue(name=f"dead-{kind}-{form}")
        queue = amqp.queue(kind, arguments | dead_letters_to(dead), f"{kind}-{form}")
        publish(queue, "acked", "rejected", "held", "returned", "ready", priority=1)
        acked, rejected, held, returned = (amqp.get(queue) for _ in range(4))
        acked.ack()
        rejected.reject(requeue=False)
        returned.reject()
        publish(queue, "urgent", priority=8, content_type="text/plain")
        eventually(lambda: amqp.ready(dead), 1)

    publish(amqp.queue(name=f"mortal-{form}", arguments={"x-expires": YEARS_MS}), "m", expiration=str(YEARS_MS))

    retention = {"x-max-length-bytes": 2000, "x-stream-max-segment-size-bytes": 500}
    publish(amqp.queue("stream", retention, f"trimmed-{form}"), *[f"{offset:<1000}" for offset in range(10)])
    publish(amqp.queue("stream", name=f"stream-{form}"), "0", "1", "2", headers={"x-stream-filter-value": "v"})

    amqp.channel.exchange_declare(f"delay-{form}", "x-delayed-message", durable=True,
                                  arguments={"x-delayed-type": "fanout"})
    amqp.channel.queue_bind(amqp.queue(name=f"due-{form}"), f"delay-{form}")
    publish("", "soon", exchange=f"delay-{form}", headers={"x-delay": 1})
    publish("", "late", "later", exchange=f"delay-{form}", headers={"x-delay": 86_400_000})
    eventually(lambda: amqp.ready(f"due-{form}"), 1)


def check_messages(node, form, age_ms):
    amqp = node.connect()
    assert age_ms > YEARS_MS or amqp.drain(f"mortal-{form}") == ["m"]
    for kind in "classic", "quorum":
        urgent, held, returned, ready, nothing = (amqp.get(f"{kind}-{form}", auto_ack=True) for _ in range(5))
        assert bodies([urgent, held, returned, ready]) == ["urgent", "held", "returned", "ready"] and not nothing
        assert urgent.properties.content_type == "text/plain"
        assert held.method.redelivered and returned.method.redelivered
        assert kind == "classic" or returned.headers["x-delivery-count"] == 1
        assert deaths(amqp.get(f"dead-{kind}-{form}")) == [(f"{kind}-{form}", "rejected", 1)]

    start = {"x-stream-offset": "first"}
    assert bodies(amqp.consume(f"stream-{form}", 9, arguments=start | {"x-stream-filter": "v"}).take(3)) == list("012")
    oldest = amqp.consume(f"trimmed-{form}", 9, arguments=start).next()
    assert 0 < oldest.headers["x-stream-offset"] == int(oldest.body)

    def delayed_or_due():  # which of them depends on today's date
        return node.http.get("exchanges", "/", f"delay-{form}")["messages_delayed"] + amqp.ready(f"due-{form}")

    eventually(delayed_or_due, 3)


def check_stream_protocol(node, stream):
    client = StreamClient(node).open()
    with client.socket:
        client.publisher(stream, "new").send_entries([(1, blob(data_section("3")))])
        subscription, messages = client.subscribe(stream), []
        while len(messages) < 4:
            messages += subscription.chunk().messages
    assert [message[-1:] for message in messages] == [b"0", b"1", b"2", b"3"]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_kept_data_directory_opens_with_all_that_it_holds(new_broker, archive):
    node = new_broker().serve("stream")
    node.data_dir.mkdir(0o700)
    with tarfile.open(archive) as files:
        for member in files:
            path = node.data_dir / member.name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(files.extractfile(member).read())
    node.start()
    for form in FORMS:
        check_definitions(node, form)
        check_messages(node, form, age_ms=(time.time() - member.mtime + 60) * 1000)
        check_stream_protocol(node, f"stream-{form}")
    assert "[error]" not in node.log()


def await_snapshots(node, count):
    amqp = node.connect()
    for _ in range(50):  # enough changes for a snapshot of the catalog
        amqp.channel.queue_delete(amqp.queue(name="filler", arguments={"filler": "x" * 100_000}))
    eventually(lambda: len(list(node.data_dir.glob("logs/*.snapshot"))) >= count)


def keep(archive):
    """Ends with a kill, so that the journal has commits to replay."""
    with tempfile.TemporaryDirectory() as directory, closing(Broker(directory).start()) as node:
        write_definitions(node, "snapshot")
        write_messages(node, "snapshot")
        await_snapshots(node, count=6)  # the catalog, two queues, two streams and the delayed exchange
        node.restart()
        write_definitions(node, "entries")
        write_messages(node, "entries")
        node.connect().queue(name="last")  # whose sync covers all before it
        node.kill()
        with tarfile.open(archive, "x:xz") as files:
            for pattern in "identity", "journal-*", "manifest-*", "logs/*":
                for path in sorted(node.data_dir.glob(pattern)):
                    files.add(path, path.relative_to(node.data_dir))


if __name__ == "__main__":
    keep(sys.argv[1])
