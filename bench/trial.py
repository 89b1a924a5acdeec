"""One row's turn on one broker: the load generator, aimed at it."""
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from brokers import BenchError, Broker, wait_until

Report = dict[str, Any]  # what `coney-bench --json` prints
EXIT_BROKER_FAILED = 69  # coney-bench could not connect, or was refused


@dataclass
class Trial:
    broker: Broker
    generator: Path
    coneyctl: Path
    quick: bool
    make_broker: Callable[[Path, int, bool], Broker]

    @contextmanager
    def second_broker(self) -> Iterator["Trial"]:
        """Another node of the same kind, not yet started."""
        directory = self.broker.directory / "second"
        directory.mkdir()
        with self.make_broker(directory, 1, False) as broker:
            yield replace(self, broker=broker)

    def scaled(self, count: int) -> int:
        return max(count // 100, 1) if self.quick else count

    @property
    def timing(self) -> str:
        return "--warmup 0.5 --duration 1 --interval 1" if self.quick else "--warmup 2 --duration 9 --interval 3"

    def run(self, flags: str) -> Report:
        return self._report(subprocess.run(self._command(flags), capture_output=True, text=True))

    def run_metered(self, flags: str, counters: Callable[[], list[float]]) -> tuple[Report, list[list[float]]]:
        """The report of a run with a warm-up, and how much the counters grew in each interval after it."""
        readings, errors = [], ""
        command = [word for word in self._command(flags) if word != "--quiet"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as generator:
            assert generator.stdout and generator.stderr
            try:
                for line in generator.stderr:
                    if line.startswith("coney-bench:"):
                        errors += line
                    else:  # a line of progress ends the warm-up and each interval
                        readings.append(counters())
                output = generator.stdout.read()
                report = self._report(subprocess.CompletedProcess(command, generator.wait(), output, errors))
            finally:
                generator.kill()
        return report, [[new - old for old, new in zip(*pair)] for pair in pairwise(readings)]

    def run_once_served(self, flags: str) -> Report:
        """Tries again while the broker refuses: its port may open before its queues are back."""
        attempts: list[subprocess.CompletedProcess[str]] = []

        def served() -> bool:
            attempts.append(subprocess.run(self._command(flags), capture_output=True, text=True))
            return attempts[-1].returncode != EXIT_BROKER_FAILED

        wait_until(served, f"{self.broker.title} to serve", pause_seconds=0.02)
        return self._report(attempts[-1])

    @contextmanager
    def holding(self, flags: str) -> Iterator[Report]:
        """Yields the report while the generator's connections are still open."""
        with subprocess.Popen(self._command(f"{flags} --hold"), stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                              text=True) as generator:
            assert generator.stdout and generator.stderr
            try:
                line = generator.stdout.readline()
                if not line:
                    raise BenchError(generator.stderr.read().strip())
                yield json.loads(line)
            finally:
                generator.kill()

    @contextmanager
    def alongside(self, flags: str) -> Iterator[None]:
        """Runs a second generator, which must not fail, for at most as long as the block."""
        with subprocess.Popen(self._command(flags), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
                              text=True) as generator:
            assert generator.stderr
            try:
                yield
                if generator.poll():
                    raise BenchError(generator.stderr.read().strip())
            finally:
                generator.kill()

    def run_during(self, flags: str, work: Callable[[], object]) -> Report:
        """The report of a run that lasts as long as the work."""
        command = [word for word in self._command(f"{flags} --warmup 0.2 --duration 900 --interval 900")
                   if word != "--quiet"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as generator:
            assert generator.stderr
            try:
                generator.stderr.readline()  # a line of progress ends the warm-up
                work()
                generator.terminate()
                output, errors = generator.communicate()
                return self._report(subprocess.CompletedProcess(command, generator.returncode, output, errors))
            finally:
                generator.kill()

    def ctl(self, *arguments: str) -> None:
        data = self.broker.nodes[0].home / "data"
        subprocess.run([self.coneyctl, "--data-dir", data, "--quiet", *arguments], check=True,
                       stdout=subprocess.DEVNULL)

    def _command(self, flags: str) -> list[str]:
        trust = ["--ca-file", str(self.broker.certificate)] if self.broker.tls else []
        return [str(self.generator), "--json", "--quiet", "--timeout", "300", "--uri", self.broker.uri(), *trust,
                *flags.split()]

    @staticmethod
    def _report(done: subprocess.CompletedProcess[str]) -> Report:
        if done.returncode:
            raise BenchError(done.stderr.strip() or f"coney-bench ended with status {done.returncode}")
        report: Report = json.loads(done.stdout)
        return report
