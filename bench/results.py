"""A run's figures: saved, loaded, and set beside their goals."""
from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rows import RATE, ROWS, Figure, Row

AGAINST_MOSQUITTO = "the same against Mosquitto 2.0, whose figure is in RabbitMQ's column"
Values = dict[str, list[float]]  # by broker: one value for each of a row's figures


@dataclass
class Run:
    date: str
    machine: str
    quick: bool
    rows: dict[str, Values] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")

    @staticmethod
    def load(path: Path) -> Run:
        return Run(**json.loads(path.read_text()))

    @staticmethod
    def newest_of(runs: Iterable[Run]) -> Run | None:
        """Each row from the last run that measured it in full, on the machine of the last such run."""
        merged: Run | None = None
        for run in sorted(runs, key=lambda run: run.date):
            whole = {row.name: run.rows[row.name] for row in ROWS
                     if len(run.rows.get(row.name, {}).keys() - {"mosquitto"}) == (2 if row.compared else 1)}
            if whole and not run.quick:
                earlier = merged.rows if merged and merged.machine == run.machine else {}
                merged = Run(run.date, run.machine, False, earlier | whole)
        return merged

    def lines(self, rows: Iterable[Row] = ROWS) -> Iterator[Line]:
        for row in rows:
            if values := self.rows.get(row.name):
                for i, figure in enumerate(row.figures):
                    coney, rabbitmq = (values[name][i] if name in values else None for name in ("coney", "rabbitmq"))
                    yield Line(row, figure, coney, rabbitmq)
                if "mosquitto" in values:
                    figure = Figure(AGAINST_MOSQUITTO, row.figures[0].unit, row.mosquitto_goal)
                    yield Line(row, figure, values["coney"][0] if "coney" in values else None, values["mosquitto"][0])


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == RATE:
        size, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e4 else (1, "")
        return f"{three_digits(value / size)}{suffix}/s"
    if unit == "s" and value < 1:
        return f"{three_digits(value * 1000)} ms"
    return three_digits(value) + ("" if unit in ("%", "×") else " ") + unit


@dataclass(frozen=True)
class Line:
    row: Row
    figure: Figure
    coney: float | None
    rabbitmq: float | None

    @property
    def ratio(self) -> float | None:
        """How many times better Coney did."""
        if not self.coney or not self.rabbitmq:
            return None
        return self.coney / self.rabbitmq if self.figure.unit == RATE else self.rabbitmq / self.coney

    @property
    def met(self) -> bool | None:
        if not self.row.compared:
            return None if self.coney is None else self.coney <= self.figure.goal
        return None if self.ratio is None else self.ratio >= self.figure.goal

    def cells(self) -> dict[str, str]:
        unit, goal = self.figure.unit, self.figure.goal
        return {
            "Row": self.row.name if self.figure is self.row.figures[0] else "",
            "Workload": self.figure.label,
            "Coney": amount(self.coney, unit),
            "RabbitMQ": amount(self.rabbitmq, unit),
            "Ratio": "" if self.ratio is None else f"{three_digits(self.ratio)}×",
            "Goal": f"{goal:g}×" if self.row.compared else f"≤ {amount(goal, unit)}",
            "Met": {None: "", True: "yes", False: "no"}[self.met],
        }
