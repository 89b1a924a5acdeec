"""coney-bench and the harness behind `make bench`. Nothing here judges speed."""
import json
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import BUILD, Ports, run_program
from support import TIMEOUT, eventually, unique

HARNESS = Path(__file__).resolve().parents[2] / "bench"
CLEAN = {"lost": 0, "duplicated": 0, "out_of_order": 0, "damaged": 0}


def try_bench(url, flags):
    return run_program("coney-bench", "--uri", url, "--json", "--quiet", *flags.split())


def bench(url, flags):
    done = try_bench(url, flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def verdict(report):
    return {key: report[key] for key in CLEAN}


@pytest.fixture
def url(broker, vhost):
    return broker.url + vhost


@pytest.mark.parametrize("flags, confirmed, delivered", [
    ("", 0, 300),
    ("--size 1024 --persistent --confirms 10 --prefetch 7 --queues 5 --producers 3 --consumers 2", 300, 300),
    ("--queue-type quorum --confirms 50 --consumers 3 --prefetch 5", 300, 300),
    ("--queue-type stream --confirms 50 --consumers 2", 300, 600),
    ("--exchange fanout --queues 3 --consumers 3", 0, 900),
    ("--exchange topic --queues 3 --idle-bindings 8", 0, 300),
    ("--exchange direct --size 140000 --in-flight 4", 0, 300),
    ("--properties --size 20000 --exchange topic --keys 50 --queues 3 --producers 2", 0, 300),
    ("--expire 1 --queues 2 --confirms 50 --prefetch 5", 300, 300),
    ("--expire 1 --exchange fanout --queues 2 --properties", 0, 600),
    ("--transaction 7 --producers 3 --in-flight 21 --persistent", 300, 300),
    ("--reconnect 20 --confirms 3 --producers 2 --queues 2", 300, 300),
    ("--reconnect 25 --transaction 10 --reply-queues --duration 600", 300, 300),
    ("--delay 50 --exchange direct --queues 2 --properties", 0, 300),
    ("--ordering-keys 7 --consumers 3 --prefetch 10 --deduplicate 60000 --confirms 50", 300, 300),
    ("--stragglers 100 --delay 5 --exchange direct --confirms 50", 300, 297),
    ("--stragglers 10 --priority 3 --queues 2 --prefetch 40", 0, 270),
])
def test_every_message_is_accounted_for_and_nothing_is_left(url, http, vhost, flags, confirmed, delivered):
    report = bench(url, f"--messages 300 {flags}")
    assert (report["published"], report["confirmed"], report["delivered"]) == (300, confirmed, delivered)
    assert verdict(report) == CLEAN
    assert 0 < report["latency_us"]["p50"] <= report["latency_us"]["max"]
    assert http.get("queues", vhost) == []
    assert not [exchange for exchange in http.get("exchanges", vhost) if exchange["name"].startswith("bench")]


def test_a_rate_is_never_exceeded(url):
    assert bench(url, "--rate 1000 --messages 201")["seconds"] >= 0.2


def test_a_timed_run_reports_each_interval(url):
    report = bench(url, "--rate 500 --warmup 0.05 --duration 0.25 --interval 0.1")
    assert len(report["intervals"]) == 3
    assert report["published"] == report["delivered"] > 0


def test_a_named_queue_keeps_what_was_not_counted(url, http, vhost):
    for _ in range(2):
        bench(url, "--queue backlog --consumers 0 --confirms 100 --messages 50")
    assert "holds 100 messages" in try_bench(url, "--queue backlog --messages 1").stderr
    assert verdict(bench(url, "--queue backlog --producers 0 --messages 70")) == CLEAN
    eventually(lambda: http.get("queues", vhost, "backlog")["messages_ready"], 30)


def backlog(url, http, vhost, count, flags):
    """Publishes to a queue, and returns its messages in the order of their delivery."""
    bench(url, f"--queue backlog --consumers 0 --confirms 100 --messages {count} {flags}")
    return http.post("queues", vhost, "backlog", "get", count=count, ackmode="ack_requeue_false", encoding="base64")


def test_each_message_has_ids_of_its_own_and_one_of_the_keys(url, http, vhost):
    began = int(time.time())
    messages = backlog(url, http, vhost, 200, "--properties --persistent --producers 2 --exchange topic --keys 3")
    assert {message["routing_key"] for message in messages} == {f"orders.q0.0000000{i}" for i in range(3)}
    sent = [message["properties"] for message in messages]
    ids = {each["message_id"] for each in sent} | {each["headers"].pop("trace-id") for each in sent}
    assert len(ids) == 400 and all(re.fullmatch("[0-9a-f]{32}", each) for each in ids)
    for each in sent:
        assert (each["content_type"], each["delivery_mode"]) == ("application/octet-stream", 2)
        assert each["headers"] == {"source": "coney-bench", "event": "order.paid", "schema-version": 3}
        assert began - 1 <= each["timestamp"] <= time.time()


def test_stragglers_have_the_lowest_priority(url, http, vhost):
    messages = backlog(url, http, vhost, 12, "--priority 4 --stragglers 4")
    assert [message["properties"]["priority"] for message in messages] == [4] * 9 + [0] * 3


def test_expired_messages_reach_the_queue_as_dead_letters(url, http, vhost):
    bench(url, "--queue backlog --consumers 0 --confirms 5 --messages 5 --expire 1")
    eventually(lambda: http.get("queues", vhost, "backlog")["messages_ready"], 5)
    [message] = http.post("queues", vhost, "backlog", "get", count=1, ackmode="ack_requeue_false", encoding="base64")
    assert message["properties"]["headers"]["x-first-death-reason"] == "expired"


def test_a_held_consumer_keeps_its_stragglers_unacknowledged(url, http, vhost):
    command = [BUILD / "coney-bench", "--uri", url, *"--json --quiet --hold --queue held --messages 31".split(),
               *"--stragglers 10 --prefetch 5".split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        try:
            assert json.loads(running.stdout.readline())["stragglers"] == 3
            eventually(lambda: http.get("queues", vhost, "held")["messages_unacknowledged"], 3)
        finally:
            running.send_signal(signal.SIGINT)
    assert running.returncode == 0
    assert "filled a --prefetch of 2" in try_bench(url, "--messages 31 --stragglers 10 --prefetch 2").stderr


def test_delayed_messages_are_waited_for(url):
    assert bench(url, "--messages 100 --delay 200 --exchange direct")["latency_us"]["max"] > 100_000


def test_reconnects_and_reply_queues_reach_the_broker(url, http):
    def churn(counter):
        return http.get("overview")["churn_rates"][counter]

    connections, queues = churn("connection_created"), churn("queue_deleted")
    bench(url, "--messages 40 --confirms 1 --reconnect 2")
    eventually(lambda: churn("connection_created") >= connections + 20, True)
    report = bench(url, "--reply-queues --producers 0 --consumers 0 --queues 0 --duration 0.2")
    assert report["reply_queues"] > 0
    eventually(lambda: churn("queue_deleted") > queues + report["reply_queues"], True)


def test_someone_elses_message_is_left_in_its_queue(broker, amqp):
    queue = amqp.queue()
    amqp.publish(queue, "a payment that is longer than a stamp")
    done = try_bench(broker.url, f"--queue {queue} --producers 0 --messages 1")
    assert (done.returncode, json.loads(done.stdout)["damaged"]) == (1, 1)
    eventually(lambda: amqp.ready(queue), 1)


@pytest.mark.parametrize("flags", ["--rate 100", "--reconnect 1 --confirms 1 --reply-queues"])
def test_an_interrupt_ends_a_run_in_good_order(url, http, vhost, flags):
    command = [BUILD / "coney-bench", "--uri", url, *f"--json {flags} --duration 600 --interval 0.05".split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as running:
        assert "published" in running.stderr.readline()
        running.send_signal(signal.SIGINT)
        output, _ = running.communicate(timeout=TIMEOUT)
    assert (running.returncode, verdict(json.loads(output)), http.get("queues", vhost)) == (0, CLEAN, [])


class FaultyLink:
    """Stands between a consumer and the broker, and passes the bodies of a run through `fault`."""

    def __init__(self, broker, count, fault):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.serve, args=(broker, count, fault), daemon=True).start()

    def serve(self, broker, count, fault):
        with self.listener, self.listener.accept()[0] as client, \
                socket.create_connection((broker.host, broker.port)) as server, suppress(OSError):
            threading.Thread(target=self.copy, args=(client, server), daemon=True).start()
            frames, heads, bodies = self.frames(server), [], []
            for frame in frames:
                if frame[7:11] != struct.pack(">HH", 60, 60):
                    client.sendall(frame)
                    continue
                heads.append(frame + next(frames))
                bodies.append(next(frames))
                if len(bodies) == count:
                    client.sendall(b"".join(head + body for head, body in zip(heads, fault(bodies))))

    @staticmethod
    def frames(connection):
        with connection.makefile("rb") as stream:
            while prefix := stream.read(7):
                yield prefix + stream.read(int.from_bytes(prefix[3:], "big") + 1)

    @staticmethod
    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("fault, finding", [
    (lambda bodies: bodies[::-1], "out_of_order"),
    (lambda bodies: bodies[:1] * 2 + bodies[2:], "duplicated"),
    (lambda bodies: [body[:-2] + bytes([body[-2] ^ 1]) + body[-1:] for body in bodies], "damaged"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_faulty_broker_is_caught(broker, url, vhost, fault, finding):
    link = FaultyLink(broker, 4, fault)
    done = try_bench(url, f"--messages 4 --size 32 --consumer-uri amqp://127.0.0.1:{link.port}/{vhost}")
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)[finding] > 0


def test_a_gap_in_a_backlog_is_a_loss(broker, url, vhost):
    bench(url, "--queue backlog --consumers 0 --confirms 4 --messages 4")
    link = FaultyLink(broker, 4, lambda bodies: bodies[:1] + bodies[2:])
    done = try_bench(url, f"--queue backlog --producers 0 --messages 3"
                          f" --consumer-uri amqp://127.0.0.1:{link.port}/{vhost}")
    assert (done.returncode, verdict(json.loads(done.stdout))) == (1, CLEAN | {"lost": 1})


def test_amqps_verifies_the_broker(new_broker, authority):
    broker = new_broker(authority.settings(authority.issue("server")))
    port = broker.ports.take()
    broker.conf["listeners.ssl.1"] = f"127.0.0.1:{port}"
    broker.start()
    url = f"amqps://127.0.0.1:{port}"
    assert bench(url, f"--messages 100 --size 20000 --ca-file {authority.cacertfile}")["delivered"] == 100
    assert bench(url, "--messages 1 --insecure")["delivered"] == 1
    untrusting = try_bench(url, "--messages 1")
    assert untrusting.returncode == 69 and "certificate" in untrusting.stderr


def test_a_refusal_is_quoted_and_an_absent_broker_named(broker):
    done = try_bench(broker.url + unique("missing"), "")
    assert done.returncode == 69 and "NOT_ALLOWED" in done.stderr
    ports = Ports()
    port = ports.take()
    done = try_bench(f"amqp://u:secret@127.0.0.1:{port}", "")
    ports.close()
    assert done.returncode == 69 and f"127.0.0.1:{port} cannot be reached" in done.stderr
    assert "secret" not in done.stderr


@pytest.mark.parametrize("flags, complaint", [
    ("--size 15", "from 16 to"),
    ("--duration nan", "takes seconds"),
    ("--prefech 1", "did you mean --prefetch?"),
    ("--rate", "takes a value"),
    ("--queue-type lazy", "classic|quorum|stream"),
    ("--queues 0", "at least one queue"),
    ("--keys 5", "needs --exchange topic"),
    ("--delay 5", "needs --exchange"),
    ("--expire 30000", "--timeout must be longer"),
    ("--transaction 5 --confirms 5", "does not go with"),
    ("--transaction 5 --producers 2 --in-flight 9", "must hold a --transaction"),
    ("--reconnect 1", "needs --confirms or --transaction"),
    ("--reply-queues --messages 1", "needs a --duration"),
    ("--uri http://127.0.0.1", "starts with amqp://"),
])
def test_a_wrong_option_is_explained(broker, flags, complaint):
    done = try_bench(broker.url, flags)
    assert done.returncode == 64 and complaint in done.stderr


@pytest.mark.parametrize("row, count", [("backlog", 3), ("cost", 2), ("cold-backlogs", 1),
                                        ("many-objects", 4), ("backlog-tools", 4), ("shovel", 1)])
def test_the_harness_measures_and_saves_a_row(tmp_path, row, count):
    done = subprocess.run([sys.executable, HARNESS / "run", "--only", "coney", "--quick", "--build", BUILD,
                           "--results", tmp_path, row], capture_output=True, text=True, timeout=4 * TIMEOUT)
    assert done.returncode == 0, done.stderr
    [saved] = tmp_path.iterdir()
    figures = json.loads(saved.read_text())["rows"][row]["coney"]
    assert len(figures) == count and min(figures) > 0


def test_only_full_runs_are_published_and_ratios_point_the_right_way(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HARNESS)
    from publish import BEGIN, CHART, END, publish
    from results import Run
    page = tmp_path / "performance.md"
    page.write_text(f"before\n{BEGIN}\nstale\n{END}\nafter\n")
    publish(Run.newest_of([
        Run("2030-01-01", "m", False, {"transient": {"coney": [6e6], "rabbitmq": [6e4]},
                                       "tail": {"coney": [1], "rabbitmq": [1]}}),
        Run("2030-01-02", "m", False, {"tail": {"coney": [500], "rabbitmq": [1000]}, "transient": {"coney": [1]}}),
        Run("2030-01-03", "m", True, {"tail": {"coney": [1], "rabbitmq": [9]}}),
    ]), page)
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert "| 6M/s | 60k/s | 100× | 90× | yes |" in text
    assert "| 500 µs | 1,000 µs | 2× | 3× | no |" in text
    assert len(ElementTree.parse(tmp_path / CHART).findall("{*}rect[@class='bar']")) == 2
