"""Work that costs far more than its size: wide fan-outs, queues that do not answer, large commits and imports."""
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from pika import spec

from harness import SANITIZED
from support import closes_connection, eventually
from wire import Wire, method, publish

PERSISTENT = b"\x10\x00\x02"


def peak_mb(node):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())[1]) / 1000


def definitions(count, exchange=None):
    names = [f"q{number}" for number in range(count)]
    return {"queues": [{"vhost": "/", "name": name, "durable": True} for name in names],
            "bindings": [{"vhost": "/", "source": exchange, "destination": name, "destination_type": "queue",
                          "routing_key": ""} for name in names if exchange]}


@pytest.mark.parametrize("size, publishers", [(31 * 1024, 10), (900, 150)])
def test_a_wide_fan_out_stays_near_the_watermark(start_broker, size, publishers):
    node = start_broker({"vm_memory_high_watermark.absolute": "100MB"})
    node.http.post("definitions", **definitions(2000, "amq.fanout"))
    with ExitStack() as stack:
        wires = [stack.enter_context(closing(Wire(node))).open() for _ in range(publishers)]
        node.freeze()  # so that all arrive in one turn
        for wire in wires:
            wire.write(publish(1, "", bytes(size), exchange="amq.fanout"))
        node.thaw()
        client = node.connect()
        eventually(lambda: client.ready("q1999") > 0)
        assert SANITIZED or peak_mb(node) < 200
        node.ctl("set_vm_memory_high_watermark", "0.6")
        eventually(lambda: client.ready("q1999"), publishers)


def test_a_wide_fan_out_takes_little_memory_on_the_node_that_has_the_queues(start_cluster):
    a, b, _ = start_cluster()
    document = definitions(2000, "amq.fanout")
    for queue in document["queues"]:
        queue["arguments"] = {"x-queue-leader-locator": "client-local"}
    b.http.post("definitions", **document)
    messages = [letter * 31 * 1024 for letter in "abcde"]
    with ExitStack() as stack:
        for message in messages:
            wire = stack.enter_context(closing(Wire(a))).open()
            wire.write(publish(1, "", message.encode(), PERSISTENT, exchange="amq.fanout"))
        client = b.connect()
        eventually(lambda: {client.ready(queue) for queue in ["q0", "q1000", "q1999"]}, {len(messages)})
    assert sorted(client.drain("q1000")) == messages
    assert SANITIZED or peak_mb(b) < 90


def test_publishes_abandoned_at_a_queue_without_a_majority_block_no_other(start_cluster):
    a, b, c = start_cluster(conf={"vm_memory_high_watermark.absolute": "2GB" if SANITIZED else "150MB"})
    client = a.connect()
    stuck, healthy = client.queue("quorum"), client.queue()
    b.stop()
    c.stop()

    def give_up_on_a_publish():
        with closing(Wire(a).open()) as wire:
            wire.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
            wire.write(publish(1, stuck, bytes(1_000_000)))

    def stalled_queues():
        findings = a.http.get("doctor")["findings"]
        return [finding["queue"] for finding in findings if finding["kind"] == "publishes_stalled"]

    give_up_on_a_publish()
    eventually(stalled_queues, [stuck])
    for _ in range(250):
        give_up_on_a_publish()
    client.publish(healthy, "m")
    eventually(lambda: f"unconfirmed publishes: {client.describe(stuck)}" in a.log())
    assert "alarm raised" not in a.log()
    b.start()
    eventually(lambda: client.ready(stuck) > 0)  # the oldest have waited
    eventually(stalled_queues, [])


def test_a_publisher_without_confirms_is_closed_if_its_publishes_are_given_up(start_cluster):
    a, b, c = start_cluster()
    client = a.connect()
    stuck = client.queue("quorum")
    b.stop()
    c.stop()
    client.connection.channel().basic_publish("", stuck, bytes(12_000_000))
    eventually(lambda: "publishes_stalled" in a.try_ctl("doctor", "--formatter", "json").stdout)
    a.ctl("set_vm_memory_high_watermark", "absolute", "40MB")
    with closes_connection(506, f"RESOURCE_ERROR - {client.describe(stuck)} does not answer*"):
        client.connection.sleep(10)


def start_commit(node, messages, queues):
    node.http.post("definitions", **definitions(queues, "amq.fanout"))
    wire = Wire(node).open()
    wire.call(1, spec.Tx.Select(), spec.Tx.SelectOk)
    wire.write(publish(1, "", b"m", PERSISTENT, exchange="amq.fanout") * messages)
    wire.call(1, spec.Basic.Qos(), spec.Basic.QosOk)
    wire.send(1, spec.Tx.Commit())
    return wire


def await_part(client, queue):
    while (ready := client.ready(queue)) == 0:
        pass
    return ready


def test_other_clients_are_served_during_a_large_commit(start_broker):
    node = start_broker()
    client = node.connect()
    with closing(start_commit(node, 100_000, 50)) as wire:
        assert await_part(client, "q0") < 100_000
        wire.expect(spec.Tx.CommitOk)
    assert {client.ready(f"q{number}") for number in range(50)} == {100_000}
    assert SANITIZED or peak_mb(node) < 120


@pytest.mark.parametrize("interruption", ["closed", "stopped"])
def test_a_large_commit_is_finished_once_it_has_begun(start_broker, interruption):
    node = start_broker()
    client = node.connect()
    with closing(start_commit(node, 100_000, 50)):
        await_part(client, "q0")
        if interruption == "closed":
            node.ctl("close_all_connections", "enough")
        else:
            node.restart()
    client = node.connect()
    eventually(lambda: {client.ready(f"q{number}") for number in range(50)}, {100_000})


def test_a_large_import_runs_in_slices_and_outlives_a_kill_whole(start_broker):
    node, count = start_broker(), 40_000
    with closing(Wire(node).open()) as wire, ThreadPoolExecutor() as pool:
        imported = pool.submit(node.http.post, "definitions", **definitions(count))

        def has_queue(name):
            wire.write(method(1, spec.Queue.Declare(queue=name, passive=True)))
            if isinstance(wire.read().method, spec.Queue.DeclareOk):
                return True
            wire.send(1, spec.Channel.CloseOk())
            wire.call(1, spec.Channel.Open(), spec.Channel.OpenOk)
            return False

        while not has_queue("q0"):
            assert not imported.done() or imported.result() is None
            time.sleep(0.001)
        assert not has_queue(f"q{count - 1}")
        node.kill()
    assert node.start().http.get("overview")["object_totals"]["queues"] == count


def test_a_large_import_that_fails_at_its_end_changes_nothing(start_broker):
    node = start_broker()
    node.http.put("vhost-limits", "/", "max-queues", value=4999)
    assert not node.http.request("POST", "definitions", json=definitions(5000)).ok
    assert node.http.get("queues") == []
