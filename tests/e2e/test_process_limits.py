"""Limits that are set on the process: descriptors, addresses, and a log that nobody reads."""
import fcntl
import os
import re
import socket
from contextlib import ExitStack, closing

import pytest
import requests
from pika import spec

from harness import SANITIZED
from support import TIMEOUT, eventually
from wire import Wire, header, method


def metric(broker, name):
    return float(re.search(rf"^{name} (\S+)$", requests.get(broker.metrics_url, timeout=TIMEOUT).text, re.M)[1])


def memory_used(broker):
    return broker.http.get("nodes")[0]["mem_used"]


def test_idle_connections_to_an_http_port_lock_nobody_out(start_broker):
    broker = start_broker(wrapper=["prlimit", "--nofile=1024"])
    with ExitStack() as crowd:
        for _ in range(400):
            crowd.enter_context(socket.create_connection((broker.host, broker.metrics_port)))
        assert metric(broker, "rabbitmq_process_open_fds") < 512
        assert memory_used(broker) > 1e6
        client = broker.connect()
        queue = client.queue("quorum")
        client.publish(queue, "m")
        assert queue in broker.ctl("list_queues")


def test_with_every_port_crowded_the_store_and_coneyctl_work_and_an_alarm_holds(start_broker):
    broker = start_broker({"handshake_timeout": 60000}, wrapper=["prlimit", "--nofile=128"])
    client = broker.connect()
    exchange = client.exchange("fanout")
    queues = [client.bound_queue(exchange) for _ in range(300)]
    with ExitStack() as crowd:
        for port in [broker.metrics_port, broker.http_port, broker.port] * 100:
            crowd.enter_context(socket.create_connection((broker.host, port)))
        client.publish("", "one", "two", exchange=exchange, delivery_mode=2)
        assert all(client.drain(queue) == ["one", "two"] for queue in queues)
        broker.ctl("set_vm_memory_high_watermark", "absolute", "1000")
        assert "memory" in (refusal := broker.try_ctl("check_local_alarms")).stdout + refusal.stderr
    assert "Too many open files" not in broker.log()


@pytest.mark.skipif(SANITIZED, reason="a sanitizer maps terabytes")
@pytest.mark.parametrize("conf", [{}, {"vm_memory_high_watermark.absolute": "2GB"}], ids=["relative", "absolute"])
@pytest.mark.parametrize("limit", ["as", "data"])
def test_a_limit_on_addresses_bounds_the_watermark(start_broker, limit, conf):
    cap = 300_000_000
    broker = start_broker(conf, wrapper=["prlimit", f"--{limit}={cap}"])
    assert cap / 2 < metric(broker, "rabbitmq_resident_memory_limit_bytes") < cap * 0.75
    with ExitStack() as crowd:
        for _ in range(40):  # each announces a body, for which the broker sets room aside
            wire = crowd.enter_context(closing(Wire(broker))).open()
            wire.write(method(1, spec.Basic.Publish(routing_key="nowhere")) + header(1, 16_000_000))
        assert metric(broker, "rabbitmq_alarms_memory_used_watermark") == 1
    eventually(lambda: metric(broker, "rabbitmq_alarms_memory_used_watermark"), 0)


@pytest.mark.skipif(SANITIZED, reason="a sanitizer maps terabytes")
def test_an_import_that_would_not_fit_in_memory_is_refused(start_broker):
    broker = start_broker(wrapper=["prlimit", "--as=200000000"])
    queues = [{"vhost": "/", "name": f"q{number}", "durable": True} for number in range(200_000)]
    refusal = broker.http.request("POST", "definitions", json={"queues": queues})
    assert (refusal.status_code, "too little memory" in refusal.text) == (503, True)
    broker.http.post("definitions", queues=queues[:20_000])


def test_a_log_that_nobody_reads_is_dropped_and_counted(new_broker):
    broker = new_broker()
    pipe = broker.directory / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
    broker.wrapper = ["sh", "-c", 'exec "$@" 2>"$0"', pipe]
    broker.start()

    def logs_more_and_drops():
        for _ in range(50):
            with closing(Wire(broker)) as wire:
                wire.open(connection_name="n" * 7500)
        return metric(broker, "coney_log_dropped_lines_total") > 0

    eventually(logs_more_and_drops)
    broker.stop()
    assert b"serving AMQP" in os.read(reader, 65536)
    os.close(reader)
