"""What survives a restart, what a confirm means, and that disk space comes back."""
import re

import pytest

from support import eventually
from traffic import KINDS, Flow, declare, numbered, stored_bytes

MB = 1_000_000


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_a_restart_keeps_what_is_durable_and_nothing_else(start_broker, kill):
    node = start_broker()
    amqp = node.connect()
    classic, quorum, transient = amqp.queue("classic"), amqp.queue("quorum"), amqp.queue(durable=False)
    exchange = amqp.exchange("fanout")
    for queue in classic, quorum, transient:
        amqp.channel.queue_bind(queue, exchange)
    amqp.publish("", "acked", "held", exchange=exchange, delivery_mode=2)
    amqp.publish("", "transient", exchange=exchange, delivery_mode=1)
    for queue in classic, quorum:
        amqp.get(queue).ack()
        assert amqp.get(queue).body == b"held"
    amqp.publish("", "ready", exchange=exchange, delivery_mode=2)  # whose sync covers the acks

    amqp = node.restart(kill).connect()
    amqp.publish("", "new", exchange=exchange, delivery_mode=2)
    assert not amqp.has_queue(transient)
    for queue, rest in (classic, ["ready", "new"]), (quorum, ["transient", "ready", "new"]):
        held = amqp.get(queue, auto_ack=True)
        assert (held.body, held.method.redelivered) == (b"held", True)
        assert amqp.drain(queue) == rest


def test_transient_messages_that_spilled_do_not_come_back(start_broker):
    node = start_broker()
    amqp = node.connect()
    queue = amqp.queue()
    amqp.publish(queue, "first", delivery_mode=2)
    amqp.publish(queue, *[bytes(MB)] * 40)
    eventually(lambda: stored_bytes(node) > 10 * MB)
    amqp.publish(queue, "last", delivery_mode=2)

    amqp = node.restart(kill=True).connect()
    assert amqp.ready(queue) == 2
    assert amqp.drain(queue) == ["first", "last"]
    eventually(lambda: stored_bytes(node) < MB)


@pytest.mark.parametrize("kind", KINDS)
def test_kills_under_load_lose_nothing_that_was_confirmed(start_broker, kind):
    node = start_broker()
    with Flow([node], kind).start() as flow:
        for _ in range(3):
            flow.publisher.await_confirms(300)
            node.restart(kill=True)
        flow.publisher.await_confirms(300)
        assert flow.finish() == []


def test_settled_messages_free_the_disk_even_behind_one_that_is_stuck(start_broker):
    node = start_broker()
    amqp = node.connect()
    queues, stuck = [amqp.queue("classic"), amqp.queue("quorum")], []
    for queue in queues:
        amqp.publish(queue, "stuck", *[bytes(MB)] * 20, delivery_mode=2)
    assert stored_bytes(node) > 40 * MB
    for queue in queues:
        stuck.append(amqp.get(queue))
        for _ in range(20):
            amqp.get(queue).ack()
    eventually(lambda: stored_bytes(node) < 2 * 10 * MB)  # a segment each
    for message in stuck:
        message.ack()
    eventually(lambda: stored_bytes(node) < MB)


@pytest.mark.parametrize("removal", ["queue_purge", "queue_delete"])
def test_removing_messages_frees_the_disk(start_broker, kind, removal):
    node = start_broker()
    amqp = node.connect()
    queue = amqp.queue(kind)
    amqp.publish(queue, *[bytes(MB)] * 10, delivery_mode=2)
    getattr(amqp.channel, removal)(queue)
    eventually(lambda: stored_bytes(node) < MB)


def test_a_second_broker_is_refused_the_data_directory(start_broker, new_broker):
    first, second = start_broker(), new_broker()
    second.data_dir = first.data_dir
    assert re.search(f"{first.data_dir}.* in use", second.fail_to_start())
    assert first.connect().queue()


class Call:
    """A system call in the output of `strace -f -y -xx`. `began` and `ended` are line numbers."""

    def __init__(self, name, text, line):
        strings = re.findall(r'[<"]((?:\\x..)+)', text)
        self.path, *parts = [bytes.fromhex(string.replace("\\x", "")) for string in strings] or [b""]
        self.name, self.data, self.began, self.ended = name, b"".join(parts), line, line


def calls_in(trace):
    calls, unfinished = [], {}
    for number, line in enumerate(trace.splitlines()):
        if begun := re.match(r"(\d+) +(\w+)\((.*)", line):
            calls.append(Call(begun[2], begun[3], number))
            if line.endswith("<unfinished ...>"):
                calls[-1].ended, unfinished[begun[1]] = float("inf"), calls[-1]
        elif resumed := re.match(r"(\d+) +<\.\.\. \w+ resumed>", line):
            unfinished.pop(resumed[1]).ended = number
    return calls


def test_no_confirm_leaves_before_the_sync_that_covers_it(start_broker, tmp_path):
    """A kill cannot show this, since the page cache outlives it. Each sync is made slow, so that a
    confirm which did not wait would overtake it."""
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-y", "-xx", "-s", "300", "-o", trace,
              "-e", "trace=/^(p?write|send|f(data)?sync)", "-e", "inject=fdatasync:delay_enter=10000"]
    node = start_broker(wrapper=strace, env={"ASAN_OPTIONS": "detect_leaks=0"})  # which needs ptrace itself
    queues = [declare(node, kind) for kind in KINDS]
    amqp = node.connect()
    sizes = [100, 400_000, 100]  # small ones are synced in the journal, large ones in their segment
    messages = [(queue, size) for queue in queues for size in sizes]
    for tag, (queue, size) in enumerate(messages, 1):
        amqp.publish(queue, numbered(tag, size), delivery_mode=2)
    node.stop()

    calls = calls_in(trace.read_text())
    syncs = [call for call in calls if call.name.endswith("sync")]
    for tag in range(1, len(messages) + 1):
        ack = bytes.fromhex("003c0050") + tag.to_bytes(8, "big")
        confirm = next(call for call in calls if call.path.startswith(b"socket:") and ack in call.data)
        writes = [call for call in calls if call.path.startswith(b"/") and b"message %d;" % tag in call.data]
        covering = [sync for write in writes for sync in syncs
                    if sync.path == write.path and write.ended < sync.began and sync.ended < confirm.began]
        assert covering, f"message {tag} to {messages[tag - 1]} was confirmed before it was synced"
        assert any(b"/journal-" in sync.path and covering[0].began <= sync.began and sync.ended < confirm.began
                   for sync in syncs), f"message {tag} was confirmed before its commit was synced"
