"""What is measured, how, and the goal for each figure."""
import json
import math
import os
import signal
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import growth
import interfaces
import long_jobs
from brokers import wait_until
from trial import Report, Trial

RATE = "msg/s"
SAFE = "--size 1024 --persistent --confirms 1000 --prefetch 1000"
ACKED = "--size 1024 --prefetch 1000"
APP_MESSAGES = "--properties --size 500 --persistent --prefetch 250"
APP = f"{APP_MESSAGES} --confirms 1000"
MQTT_SETTINGS: dict[str, object] = {"mqtt.prefetch": 1000, "mqtt.mailbox_soft_limit": 0}


@dataclass(frozen=True)
class Figure:
    """A rate is better when larger, anything else when smaller."""

    label: str
    unit: str
    goal: float  # how many times better than RabbitMQ; for Coney alone, the most that is allowed


@dataclass(frozen=True)
class Row:
    name: str
    section: str
    figures: tuple[Figure, ...]
    measure: Callable[[Trial], list[float]]  # one value for each figure; the broker is not yet started
    nodes: int = 1
    tls: bool = False
    compared: bool = True
    mosquitto_goal: float = 0  # if set, Mosquitto is measured too, for the first figure


def deliveries(interval: Report) -> float:
    return float(interval["delivered_per_second"])


def reply_queues(interval: Report) -> float:
    return float(interval["reply_queues_per_second"])


def latency(percentile: str) -> Callable[[Report], float]:
    return lambda interval: float(interval["latency_us"][percentile])


def speed(name: str, label: str, goal: float, flags: str, *, unit: str = RATE,
          read: Callable[[Report], float] = deliveries, nodes: int = 1, consumer_node: int = 0,
          tls: bool = False, plugin: str | None = None, settings: dict[str, object] | None = None) -> Row:
    def measure(trial: Trial) -> list[float]:
        protocol = trial.broker.serve(plugin, settings) if plugin else ""
        trial.broker.start()
        report = trial.run(f"{flags} {protocol} {trial.timing} --consumer-uri {trial.broker.uri(consumer_node)}")
        return [statistics.median(map(read, report["intervals"]))]

    return Row(name, "speed", (Figure(label, unit, goal),), measure, nodes, tls)


def mqtt(name: str, label: str, goals: tuple[float, float], flags: str) -> Row:
    row = speed(name, label, goals[0], f"--size 64 {flags}", plugin="mqtt", settings=MQTT_SETTINGS)
    return replace(row, mosquitto_goal=goals[1])


def measure_idle_subscribers(trial: Trial) -> list[float]:
    protocol = trial.broker.serve("mqtt", MQTT_SETTINGS)
    trial.broker.start()
    with trial.holding(f"{protocol} --producers 0 --consumers 0 --queues 0 --idle-connections {trial.scaled(10_000)}"):
        return [settled_mb(trial)]


def measure_unmatched_subscriptions(trial: Trial) -> list[float]:
    def busy_seconds(subscribers: int) -> float:
        idle = f"--producers 0 --consumers 0 --queues 0 --idle-connections {trial.scaled(subscribers)}"
        with trial.holding(f"{protocol} {idle}"):
            before = trial.broker.processor_seconds()
            trial.run(f"{protocol} --size 64 --messages {trial.scaled(5_000_000)}")
            return trial.broker.processor_seconds() - before

    protocol = trial.broker.serve("mqtt", MQTT_SETTINGS)
    trial.broker.start()
    few = busy_seconds(1_000)
    return [busy_seconds(10_000) / few]


def slowdown(flags: str) -> Callable[[Trial], list[float]]:
    """The rate of `durable`, over the rate with these flags too."""
    def measure(trial: Trial) -> list[float]:
        def rate(more: str) -> float:
            return statistics.median(map(deliveries, trial.run(f"{SAFE} {more} {trial.timing}")["intervals"]))

        trial.broker.start()
        return [rate("") / max(rate(flags), 1)]

    return measure


def measure_shovel(trial: Trial) -> list[float]:
    """The destination runs it. It deletes itself once the last message is confirmed, which stops the clock."""
    count = trial.scaled(500_000)
    with trial.second_broker() as source:
        trial.broker.plugins.append("rabbitmq_shovel")
        for side in source, trial:
            side.broker.start()
            side.run("--queue backlog --producers 0 --consumers 0")
        source.run(f"--queue backlog --size 1024 --persistent --confirms 1000 --consumers 0 --messages {count}")
        shovel = {"src-uri": f"{source.broker.uri()}%2F", "src-queue": "backlog", "src-prefetch-count": 1000,
                  "dest-uri": "amqp://", "dest-queue": "backlog", "src-delete-after": count}
        began = time.monotonic()
        trial.broker.call("PUT", "parameters/shovel/%2F/backlog", json.dumps({"value": shovel}).encode())
        wait_until(lambda: not json.loads(trial.broker.call("GET", "parameters/shovel")), "the shovel", 0.005)
        seconds = time.monotonic() - began
    trial.run(f"--queue backlog --size 1024 --producers 0 --prefetch 1000 --messages {count}")
    return [count / seconds]


def measure_cost(trial: Trial) -> list[float]:
    def percent_of_a_core(rate: int) -> float:
        _, spent = trial.run_metered(f"{ACKED} --rate {rate} {trial.timing}",
                                     lambda: [trial.broker.processor_seconds(), time.monotonic()])
        return statistics.median(100 * busy / elapsed for busy, elapsed in spent)

    trial.broker.start()
    return [percent_of_a_core(1_000), percent_of_a_core(10_000)]


def settled_mb(trial: Trial) -> float:
    """Resident memory once a broker has had time to give back what a burst of work took."""
    time.sleep(0.2 if trial.quick else 3)
    return trial.broker.resident_mb()


def measure_start(trial: Trial) -> list[float]:
    return [trial.broker.start(), settled_mb(trial)]


def measure_connections(trial: Trial) -> list[float]:
    trial.broker.start()
    with trial.holding(f"--producers 0 --consumers 0 --queues 0 --idle-connections {trial.scaled(10_000)}") as report:
        return [report["connect_seconds"], settled_mb(trial)]


def declaring(queue_type: str, count: int) -> Callable[[Trial], list[float]]:
    def measure(trial: Trial) -> list[float]:
        trial.broker.start()
        report = trial.run(f"--producers 0 --consumers 0 --queue idle --queue-type {queue_type}"
                           f" --queues {trial.scaled(count)}")
        return [report["declare_seconds"], settled_mb(trial)]

    return measure


def fill_and_crash(trial: Trial, queue: str, count: int) -> list[float]:
    """The memory with the backlog, and the seconds from a new start to its first delivery."""
    trial.broker.start()
    trial.run(f"{queue} --consumers 0 --persistent --confirms 20000 --messages {count}")
    memory = settled_mb(trial)
    trial.broker.kill()
    began = time.monotonic()
    trial.broker.start()
    trial.run_once_served(f"{queue} --producers 0 --prefetch 1 --messages 1")
    return [memory, time.monotonic() - began]


def backlog(queue_type: str) -> Callable[[Trial], list[float]]:
    def measure(trial: Trial) -> list[float]:
        queue, count = f"--queue backlog --queue-type {queue_type} --size 100", trial.scaled(2_000_000)
        figures = fill_and_crash(trial, queue, count)
        return [*figures, trial.run(f"{queue} --producers 0 --prefetch 1000 --messages {count - 1}")["seconds"]]

    return measure


def measure_huge_backlog(trial: Trial) -> list[float]:
    return fill_and_crash(trial, "--queue backlog --size 16", trial.scaled(100_000_000))


def measure_huge_stream(trial: Trial) -> list[float]:
    queue, count = "--queue history --queue-type stream --size 16", trial.scaled(50_000_000)
    began = time.monotonic()
    figures = fill_and_crash(trial, queue, count)

    def seek(offset: object) -> float:
        return float(trial.run(f"{queue} --producers 0 --prefetch 1 --messages 1 --stream-offset {offset}")["seconds"])

    by_offset = [seek(count * tenth // 10) for tenth in (7, 1, 9, 3, 5)]
    by_time = [seek(f"{math.ceil(time.monotonic() - began) - second}s") for second in range(1 if trial.quick else 5)]
    return [*figures, statistics.median(by_offset), statistics.median(by_time)]


def light_client_p99(trial: Trial) -> float:
    """In seconds, from when each of 1,000 messages a second was due until its delivery."""
    return latency("p99")(trial.run(f"--rate 1000 --duration {0.3 if trial.quick else 2}")) / 1e6


def forget_cached_files(trial: Trial) -> None:
    for path in trial.broker.nodes[0].home.rglob("*.segment"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_bystander(trial: Trial) -> list[float]:
    trial.broker.start()
    backlog, history = "--queue backlog --size 100", "--queue history --queue-type stream --size 100"
    for queue, count in (backlog, 20_000_000), (history, 5_000_000):
        trial.run(f"{queue} --consumers 0 --persistent --confirms 20000 --messages {trial.scaled(count)}")
    figures = []
    for load in ("--size 16", f"{backlog} --producers 0", f"{history} --producers 0 --consumers 100"):
        forget_cached_files(trial)
        with trial.alongside(f"{load} --duration 10"):
            figures.append(light_client_p99(trial))
    purge = threading.Timer(0.1, trial.ctl, ["purge_queue", "backlog"])
    purge.start()
    figures.append(light_client_p99(trial))
    purge.join()
    return figures


def measure_replicated_backlog(trial: Trial) -> list[float]:
    trial.broker.start()
    trial.run("--queue backlog --queue-type quorum --size 100 --consumers 0 --persistent --confirms 20000"
              f" --messages {trial.scaled(20_000_000)}")
    return [settled_mb(trial)]


def failover(fault: signal.Signals, queues: int = 1) -> Callable[[Trial], list[float]]:
    """The longest that a message was delayed, for a client of another node, when the leader's got the signal."""
    def measure(trial: Trial) -> list[float]:
        trial.broker.start()
        led = f"--queue led --queue-type quorum --queues {trial.scaled(queues)}"
        trial.run(f"{led} --producers 0 --consumers 0")
        strike = threading.Timer(1.5, trial.broker.signal, [fault])
        strike.start()
        report = trial.run(f"{led} --uri {trial.broker.uri(1)} --persistent --confirms 20000 --prefetch 1000"
                           " --rate 1000 --duration 4.5")
        strike.join()
        return [latency("max")(report) / 1e6]

    return measure


def footprint(name: str, measure: Callable[[Trial], list[float]], *figures: Figure) -> Row:
    return Row(name, "footprint", figures, measure)


def scale(name: str, measure: Callable[[Trial], list[float]], *figures: Figure, nodes: int = 1,
          tls: bool = False) -> Row:
    return Row(name, "scale", figures, measure, nodes, tls, compared=False)


def growing(name: str, measure: Callable[[Trial], list[float]], *figures: Figure) -> Row:
    return Row(name, "growth", figures, measure, compared=False)


def operating(name: str, queues: int, ctl_goal: float) -> Row:
    return scale(name, interfaces.with_queues(queues),
                 Figure(f"{queues:,} queues and bindings; the slowest page of a sorted or filtered listing", "s", 0.05),
                 Figure("the overview", "s", 0.05), Figure("`/metrics`", "s", 0.1),
                 Figure("`coneyctl list_queues`, all of them", "s", ctl_goal))


STRAGGLERS_MB = 4 * 200 * 1024 / 1e6 + 32
BACK = "serving again after `kill -9`"
DRAINED = "then drained, one ack per message"

ROWS = (
    speed("app-transient", "200 B, transient, automatic acks", 50, "--properties --size 200"),
    speed("app-events", "a topic exchange, keys that vary, 20 queues, 1,000 other bindings, 4 producers, 4 consumers",
          60, f"{APP} --exchange topic --keys 100000 --queues 20 --idle-bindings 1000 --producers 4 --consumers 4"),
    speed("app-dead-letters", "each message expires after 1 ms, and is consumed from the dead-letter queue", 40,
          f"{APP} --expire 1"),
    speed("app-transactions", "10 messages to a `tx.commit`", 7, f"{APP_MESSAGES} --transaction 10"),
    speed("app-web", "200 producers that each wait for every confirm, 4 consumers, a quorum queue", 12,
          f"{APP_MESSAGES} --confirms 1 --producers 200 --consumers 4 --queue-type quorum"),
    speed("app-workers", "100 consumers with prefetch 1, a quorum queue", 15,
          f"{APP} --prefetch 1 --consumers 100 --queue-type quorum"),
    speed("app-many-replicated", "200 quorum queues on three nodes, 4 producers, 4 consumers", 130,
          f"{APP} --queue-type quorum --queues 200 --producers 4 --consumers 4", nodes=3),
    speed("app-connect", "connect, declare, publish, await the confirm, close", 8,
          f"{APP_MESSAGES} --confirms 1 --reconnect 1"),
    speed("app-reply-queues-replicated", "declare an exclusive queue, bind, consume, delete, on three nodes", 25,
          "--reply-queues --producers 0 --consumers 0 --queues 0", read=reply_queues, nodes=3),
    speed("transient", "16 B", 90, "--size 16"),
    speed("acked", "1 KiB, prefetch 1,000, one ack per message", 36, ACKED),
    speed("durable", "safe", 28, SAFE),
    speed("quorum", "safe, a quorum queue on one node", 30, f"{SAFE} --queue-type quorum"),
    speed("stream", "safe, a stream on one node", 35, f"{SAFE} --queue-type stream"),
    speed("many-queues", "safe, 100 queues, 4 producers, 4 consumers", 40,
          f"{SAFE} --queues 100 --producers 4 --consumers 4"),
    speed("fanout", "16 B to 10 queues, 10 consumers", 150, "--size 16 --exchange fanout --queues 10 --consumers 10"),
    speed("topic", "16 B, 10 queues, 2 consumers, 10,000 wildcard bindings that do not match", 100,
          "--size 16 --exchange topic --queues 10 --consumers 2 --idle-bindings 10000"),
    speed("large", "1 MiB, 16 in flight, manual acks", 2.2, "--size 1048576 --in-flight 16 --prefetch 16"),
    speed("one-confirm", "a quorum queue, each 1 KiB publish waits for its confirm", 5,
          "--size 1024 --persistent --confirms 1 --queue-type quorum"),
    speed("round-trip", "one message in flight; median, publish to delivery", 4, "--size 16 --in-flight 1",
          unit="µs", read=latency("p50")),
    speed("tail", "`acked` at 10,000 a second; p99 from the intended send time", 3, f"{ACKED} --rate 10000",
          unit="µs", read=latency("p99")),
    Row("cost", "speed", (Figure("the broker's share of a core, for `acked` at an even 1,000 a second", "%", 6),
                          Figure("at 10,000 a second", "%", 6)), measure_cost),
    speed("tls", "`acked` over TLS", 30, ACKED, tls=True),
    speed("replicated", "safe, a quorum queue on three nodes, clients on the leader's", 30,
          f"{SAFE} --queue-type quorum", nodes=3),
    speed("replicated-far", "the same, with the consumer on another node", 25, f"{SAFE} --queue-type quorum",
          nodes=3, consumer_node=1),
    speed("amqp10-classic", "safe, over AMQP 1.0: an outcome for each", 15, f"{SAFE} --protocol amqp10"),
    speed("amqp10-quorum", "the same, a quorum queue", 15, f"{SAFE} --protocol amqp10 --queue-type quorum"),
    mqtt("mqtt-qos0", "MQTT 5.0, 64 B at QoS 0, one publisher, one subscriber", (40, 40), ""),
    mqtt("mqtt-qos1", "the same at QoS 1, 1,000 in flight each way", (15, 10), "--confirms 1000 --prefetch 1000"),
    mqtt("mqtt-fanout", "QoS 0 to 1,000 subscribers", (40, 30),
         "--exchange fanout --queues 1000 --consumers 1000 --in-flight 1000"),
    speed("stomp", "safe, over STOMP: a receipt and an ack for each", 15, SAFE, plugin="stomp"),
    speed("stream-protocol", "the stream protocol: 100 B, 100 to a frame, up to 10,000 unconfirmed", 6,
          "--queue-type stream --size 100 --confirms 10000", plugin="stream"),
    Row("shovel", "speed", (Figure("safe messages from a backlog, between two brokers of one kind", RATE, 10),),
        measure_shovel),
    footprint("start", measure_start, Figure("from an empty directory until the port accepts", "s", 300),
              Figure("memory when idle", "MB", 16)),
    footprint("connections", measure_connections,
              Figure("10,000 connections with a channel each, opened one by one", "s", 13), Figure("memory", "MB", 40)),
    replace(footprint("mqtt-idle", measure_idle_subscribers, Figure("10,000 idle MQTT subscribers", "MB", 20)),
            mosquitto_goal=1),
    footprint("queues", declaring("classic", 10_000),
              Figure("10,000 durable classic queues, declared one by one", "s", 8), Figure("memory", "MB", 25)),
    footprint("quorum-queues", declaring("quorum", 1_000),
              Figure("1,000 quorum queues, declared one by one", "s", 20), Figure("memory", "MB", 15)),
    footprint("backlog", backlog("classic"), Figure("2 million persistent 100 B messages in a classic queue", "MB", 9),
              Figure(BACK, "s", 1500), Figure(DRAINED, "s", 100)),
    footprint("quorum-backlog", backlog("quorum"), Figure("the same in a quorum queue", "MB", 60),
              Figure(BACK, "s", 600), Figure(DRAINED, "s", 120)),
    scale("huge-backlog", measure_huge_backlog, Figure("100 million 16 B messages in a classic queue", "MB", 64),
          Figure(BACK, "s", 2)),
    scale("huge-stream", measure_huge_stream, Figure("50 million 16 B messages in a stream", "MB", 64),
          Figure(BACK, "s", 2), Figure("a seek by offset, until the first delivery", "s", 0.01),
          Figure("a seek by time", "s", 0.01)),
    scale("replicated-backlog", measure_replicated_backlog,
          Figure("20 million 100 B messages in a quorum queue on three nodes; the leader's memory", "MB", 64), nodes=3),
    scale("kill", failover(signal.SIGKILL), Figure("the pause when a quorum queue's leader is killed", "s", 0.1),
          nodes=3),
    scale("kill-many", failover(signal.SIGKILL, 1000), Figure("the same, if it leads 1,000 queues", "s", 0.1), nodes=3),
    scale("stop", failover(signal.SIGTERM), Figure("when it is stopped cleanly", "s", 0.1), nodes=3),
    scale("freeze", failover(signal.SIGSTOP), Figure("when it is frozen", "s", 1.5), nodes=3),
    scale("bystander", measure_bystander, Figure("a light client's p99 while another floods the broker", "s", 0.005),
          Figure("while it drains a cold backlog", "s", 0.005),
          Figure("while 100 readers replay a cold stream", "s", 0.005),
          Figure("while a backlog is purged", "s", 0.005)),
    scale("stalls", long_jobs.measure_stalls,
          Figure("a light client's p99 during a `tx.commit` of 100,000 messages", "s", 0.005),
          Figure("during an import of 100,000 queues and bindings, and the catalog's snapshot", "s", 0.005),
          Figure("while they get a policy", "s", 0.005), Figure("while their vhost is deleted", "s", 0.005),
          Figure("while 5,000 TLS clients connect at once", "s", 0.005), tls=True),
    scale("stalls-replicated", long_jobs.measure_elections,
          Figure("elections during the same work on three nodes", "elections", 0), nodes=3, tls=True),
    operating("few-objects", 100, 0.05),
    operating("many-objects", 100_000, 2),
    scale("backlog-tools", interfaces.measure_backlog,
          Figure("a queue's figures, with 10 million 100 B messages", "s", 0.05),
          Figure("browsing 100 of them", "s", 0.05), Figure("a search through all", "s", 10),
          Figure("a move of all", "s", 30)),
    growing("delayed", growth.measure_delayed,
            Figure("20,000 delayed messages of 2 KB, due at scattered times; bytes read, over their size", "×", 2)),
    growing("cold-backlogs", growth.measure_cold_backlogs,
            Figure("100 cold backlogs of 2 MB, consumed with prefetch 1; bytes read, over their size", "×", 2)),
    growing("wide-fanout", growth.measure_wide_fanout,
            Figure("the processor time of a fan-out of 4 KiB to 10,000 queues, over that to 1,000", "×", 12),
            Figure("bytes written for each of the 10,000, as a share of the body", "%", 10)),
    growing("mqtt-unmatched", measure_unmatched_subscriptions,
            Figure("the processor time of MQTT publishes beside 10,000 other subscriptions, over 1,000", "×", 1.2)),
    growing("ordered", slowdown("--ordering-keys 10000 --consumers 8"),
            Figure("the rate of `durable`, over that with order per key: 10,000 keys, 8 consumers", "×", 2)),
    growing("deduplicated", slowdown("--deduplicate 60000"),
            Figure("the rate of `durable`, over that with deduplication, every id new", "×", 1.25)),
    growing("stragglers", growth.measure_stragglers,
            Figure("disk kept after 30 s, when 200 of 200,000 messages of 1 KiB stay delayed", "MB", STRAGGLERS_MB),
            Figure("when they stay unacknowledged", "MB", STRAGGLERS_MB),
            Figure("when they stay behind for their low priority", "MB", STRAGGLERS_MB)),
)
SECTIONS = tuple(dict.fromkeys(row.section for row in ROWS))
