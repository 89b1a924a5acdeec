"""What is measured, how, and the goal for each figure."""
import math
import os
import signal
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from trial import Report, Trial

RATE = "msg/s"
SAFE = "--size 1024 --persistent --confirms 1000 --prefetch 1000"
ACKED = "--size 1024 --prefetch 1000"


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


def deliveries(interval: Report) -> float:
    return float(interval["delivered_per_second"])


def latency(percentile: str) -> Callable[[Report], float]:
    return lambda interval: float(interval["latency_us"][percentile])


def speed(name: str, label: str, goal: float, flags: str, *, unit: str = RATE,
          read: Callable[[Report], float] = deliveries, nodes: int = 1, consumer_node: int = 0,
          tls: bool = False) -> Row:
    def measure(trial: Trial) -> list[float]:
        trial.broker.start()
        timing = "--warmup 0.5 --duration 1 --interval 1" if trial.quick else "--warmup 2 --duration 9 --interval 3"
        report = trial.run(f"{flags} {timing} --consumer-uri {trial.broker.uri(consumer_node)}")
        return [statistics.median(map(read, report["intervals"]))]

    return Row(name, "speed", (Figure(label, unit, goal),), measure, nodes, tls)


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


def scale(name: str, measure: Callable[[Trial], list[float]], *figures: Figure, nodes: int = 1) -> Row:
    return Row(name, "scale", figures, measure, nodes, compared=False)


BACK = "serving again after `kill -9`"
DRAINED = "then drained, one ack per message"

ROWS = (
    speed("transient", "16 B", 50, "--size 16"),
    speed("acked", "1 KiB, prefetch 1,000, one ack per message", 25, ACKED),
    speed("durable", "safe", 15, SAFE),
    speed("quorum", "safe, a quorum queue on one node", 15, f"{SAFE} --queue-type quorum"),
    speed("stream", "safe, a stream on one node", 20, f"{SAFE} --queue-type stream"),
    speed("many-queues", "safe, 100 queues, 4 producers, 4 consumers", 25,
          f"{SAFE} --queues 100 --producers 4 --consumers 4"),
    speed("fanout", "16 B to 10 queues, 10 consumers", 60, "--size 16 --exchange fanout --queues 10 --consumers 10"),
    speed("topic", "16 B, 10 queues, 2 consumers, 10,000 wildcard bindings that do not match", 30,
          "--size 16 --exchange topic --queues 10 --consumers 2 --idle-bindings 10000"),
    speed("large", "1 MiB, 16 in flight, manual acks", 1.4, "--size 1048576 --in-flight 16 --prefetch 16"),
    speed("one-confirm", "a quorum queue, each 1 KiB publish waits for its confirm", 3,
          "--size 1024 --persistent --confirms 1 --queue-type quorum"),
    speed("round-trip", "one message in flight; median, publish to delivery", 1.5, "--size 16 --in-flight 1",
          unit="µs", read=latency("p50")),
    speed("tail", "`acked` at 10,000 a second; p99 from the intended send time", 2.5, f"{ACKED} --rate 10000",
          unit="µs", read=latency("p99")),
    speed("tls", "`acked` over TLS", 10, ACKED, tls=True),
    speed("replicated", "safe, a quorum queue on three nodes, clients on the leader's", 10,
          f"{SAFE} --queue-type quorum", nodes=3),
    speed("replicated-far", "the same, with the consumer on another node", 8, f"{SAFE} --queue-type quorum",
          nodes=3, consumer_node=1),
    footprint("start", measure_start, Figure("from an empty directory until the port accepts", "s", 100),
              Figure("memory when idle", "MB", 12)),
    footprint("connections", measure_connections,
              Figure("10,000 connections with a channel each, opened one by one", "s", 5), Figure("memory", "MB", 20)),
    footprint("queues", declaring("classic", 10_000),
              Figure("10,000 durable classic queues, declared one by one", "s", 7), Figure("memory", "MB", 15)),
    footprint("quorum-queues", declaring("quorum", 1_000),
              Figure("1,000 quorum queues, declared one by one", "s", 10), Figure("memory", "MB", 10)),
    footprint("backlog", backlog("classic"), Figure("2 million persistent 100 B messages in a classic queue", "MB", 5),
              Figure(BACK, "s", 200), Figure(DRAINED, "s", 20)),
    footprint("quorum-backlog", backlog("quorum"), Figure("the same in a quorum queue", "MB", 30),
              Figure(BACK, "s", 30), Figure(DRAINED, "s", 20)),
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
)
SECTIONS = tuple(dict.fromkeys(row.section for row in ROWS))
