"""Measures of whether Coney's costs grow faster than the job. Each returns its row's figures."""
import shutil
import time

from trial import Trial

STORED = "--persistent --confirms 1000"


def start_afresh(trial: Trial) -> None:
    trial.broker.kill()
    shutil.rmtree(trial.broker.nodes[0].home / "data", ignore_errors=True)
    trial.broker.start()


def bytes_read_during(trial: Trial, flags: str) -> int:
    before = trial.broker.file_bytes("rchar")
    trial.run(flags)
    return trial.broker.file_bytes("rchar") - before


def measure_delayed(trial: Trial) -> list[float]:
    count, size = trial.scaled(20_000), 2000
    trial.broker.start()
    flags = f"{STORED} --exchange direct --delay {500 if trial.quick else 10_000} --size {size} --messages {count}"
    return [bytes_read_during(trial, flags) / (count * size)]


def measure_cold_backlogs(trial: Trial) -> list[float]:
    count, size = trial.scaled(200_000), 1024
    backlogs = f"--queue cold --queues 100 --size {size} --messages {count}"
    trial.broker.start()
    trial.run(f"{backlogs} {STORED} --consumers 0")
    trial.broker.kill()
    trial.broker.start()
    trial.run_once_served("--queue cold --queues 100 --producers 0 --consumers 0")
    return [bytes_read_during(trial, f"{backlogs} --producers 0 --consumers 100 --prefetch 1") / (count * size)]


def measure_wide_fanout(trial: Trial) -> list[float]:
    size = 4096

    def cost_of_a_delivery(queues: int) -> list[float]:
        start_afresh(trial)
        report, spent = trial.run_metered(
            f"--exchange fanout --queues {trial.scaled(queues)} --queue wide --consumers 10 --size {size} --persistent"
            f" --confirms 1 --in-flight 1 {trial.timing}",
            lambda: [trial.broker.processor_seconds(), trial.broker.file_bytes("wchar")])
        deliveries = report["delivered_per_second"] * report["seconds"]
        return [sum(amounts) / deliveries for amounts in zip(*spent)]

    narrow_seconds, _ = cost_of_a_delivery(1_000)
    wide_seconds, written = cost_of_a_delivery(10_000)
    return [10 * wide_seconds / narrow_seconds, 100 * written / size]


def measure_stragglers(trial: Trial) -> list[float]:
    count = trial.scaled(200_000)
    mixed = f"{STORED} --size 1024 --stragglers 1000 --messages {count}"

    def disk_kept(*runs: str, held: str = "--producers 0 --consumers 0 --queues 0") -> float:
        """Half a minute after the runs, with the consumer of the `held` one still connected."""
        start_afresh(trial)
        empty = trial.broker.disk_mb()
        for flags in runs:
            trial.run(flags)
        with trial.holding(held):
            time.sleep(0.2 if trial.quick else 30)
            return trial.broker.disk_mb() - empty

    ranked = "--queue ranked --priority 5"
    return [disk_kept(held=f"{mixed} --prefetch 1000 --exchange direct --delay 100"),
            disk_kept(held=f"{mixed} --prefetch 1000"),
            disk_kept(f"{ranked} {mixed} --consumers 0", f"{ranked} --producers 0 --messages {count - count // 1000}")]
