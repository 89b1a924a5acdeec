#!/usr/bin/python3
"""Measures Coney and RabbitMQ, one after the other, and prints each ratio beside its goal."""
import argparse
import os
import re
import resource
import signal
import sys
import tempfile
from collections.abc import Callable
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from brokers import BenchError, Broker, Coney, RabbitMQ, install_rabbitmq
from publish import publish
from results import Run
from rows import ROWS, SECTIONS, Row
from trial import Trial

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
LAYOUT = "{Row:<15} {Coney:>10} {RabbitMQ:>10} {Ratio:>7} {Goal:>8}  {Met:<3}  {Workload}"

BrokerMaker = Callable[[Path, int, bool], Broker]


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {section}: {' '.join(row.name for row in ROWS if row.section == section)}"
                        for section in SECTIONS)
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"sections and their rows:\n{listing}",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a row, a section or 'all' (default: speed)")
    parser.add_argument("--only", choices=("coney", "rabbitmq"), help="measure one broker")
    parser.add_argument("--quick", action="store_true", help="one second a row and a hundredth of each count")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="where coney and coney-bench are")
    parser.add_argument("--results", type=Path, help="where runs are saved and brokers keep data (BUILD/bench)")
    parser.add_argument("--publish", action="store_true",
                        help="measure nothing; write the newest saved figures to docs/performance.md")
    arguments = parser.parse_intermixed_args()
    names = set(arguments.rows or ["speed"])
    if unknown := names - {"all", *SECTIONS, *(row.name for row in ROWS)}:
        parser.error(f"no row is called {', '.join(sorted(unknown))}; the rows are\n{listing}")
    arguments.rows = [row for row in ROWS if names & {"all", row.section, row.name}]
    arguments.build = arguments.build.resolve()
    arguments.results = (arguments.results or arguments.build / "bench").resolve()
    return arguments


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"
            f" with {memory:.0f} GiB and Linux {os.uname().release}")


def built(program: Path) -> Path:
    if not program.exists():
        raise BenchError(f"{program} does not exist: run make")
    return program


def choose_brokers(arguments: argparse.Namespace) -> dict[str, BrokerMaker]:
    makers: dict[str, BrokerMaker] = {}
    if arguments.only != "rabbitmq":
        makers["coney"] = partial(Coney, built(arguments.build / "coney"))
    if arguments.only != "coney" and any(row.compared for row in arguments.rows):
        makers["rabbitmq"] = partial(RabbitMQ, install_rabbitmq())
    return makers


def measure(row: Row, make_broker: BrokerMaker, arguments: argparse.Namespace) -> list[float]:
    # Beside the results, not in /tmp, which may be memory: a sync must reach a disk.
    with tempfile.TemporaryDirectory(dir=arguments.results) as directory:
        with make_broker(Path(directory), row.nodes, row.tls) as broker:
            os.sync()  # so that no broker pays for the writes of the one before it
            return row.measure(Trial(broker, arguments.build / "coney-bench", arguments.quick))


def measure_rows(arguments: argparse.Namespace) -> bool:
    """Goes on after a row that fails, and returns whether none did."""
    built(arguments.build / "coney-bench")
    makers = choose_brokers(arguments)
    arguments.results.mkdir(parents=True, exist_ok=True)
    run = Run(datetime.now(timezone.utc).strftime("%Y-%m-%dT%H%M%SZ"), describe_machine(), arguments.quick)
    path = arguments.results / f"{run.date}.json"
    succeeded = True
    print(LAYOUT.format_map({column: column for column in re.findall(r"{(\w+)", LAYOUT)}), flush=True)
    for row in arguments.rows:
        for name in (name for name in makers if row.compared or name == "coney"):
            try:
                values = measure(row, makers[name], arguments)
                run.rows.setdefault(row.name, {})[name] = values
            except BenchError as error:
                print(f"{row.name} failed on {name}: {error}", file=sys.stderr, flush=True)
                succeeded = False
        for line in run.lines([row]):
            print(LAYOUT.format_map(line.cells()), flush=True)
        run.save(path)
    print(f"\nConey syncs before every confirm of a persistent message; RabbitMQ does so for quorum queues only."
          f"\nSaved in {path}")
    return succeeded


def publish_newest(results: Path) -> None:
    run = Run.newest_of(map(Run.load, results.glob("*.json")))
    if run is None:
        raise BenchError(f"{results} holds no full run: --quick and --only runs are not published")
    publish(run, PAGE)
    print(f"Wrote {len(run.rows)} of {len(ROWS)} rows to {PAGE}")


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # unwinds, which ends the brokers
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        if arguments.publish:
            publish_newest(arguments.results)
            return 0
        return 0 if measure_rows(arguments) else 1
    except BenchError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
