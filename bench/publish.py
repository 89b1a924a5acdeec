"""Writes a run into docs/performance.md: its tables, between two marks, and its chart."""
import math
from html import escape
from pathlib import Path

from brokers import RABBITMQ_VERSION, BenchError
from results import Line, Run
from rows import SECTIONS

BEGIN, END = "<!-- results: written by bench/run --publish -->", "<!-- end of results -->"
CHART = "performance.svg"
WIDTH, LEFT, RIGHT, TOP, STEP = 940, 210, 220, 76, 26
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .ratio { font-weight: 600 } .note { fill: #59636e }
.paper { fill: #fff } .grid { stroke: #d1d9e0 } .bar { fill: #2f7d62 } .goal { stroke: #1f2328; stroke-width: 2 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .paper { fill: #0d1117 } .grid { stroke: #3d444d }
  .bar { fill: #4fb591 } .goal { stroke: #f0f6fc }
}
"""


def table(lines: list[Line]) -> str:
    cells = [line.cells() for line in lines]
    columns = [column for column in cells[0] if any(row[column] for row in cells)]
    rule = ["---" if column in ("Row", "Workload", "Met") else "--:" for column in columns]
    body = [[f"`{row[column]}`" if column == "Row" and row[column] else row[column] for column in columns]
            for row in cells]
    return "\n".join("| " + " | ".join(row) + " |" for row in [columns, rule, *body])


def chart(lines: list[Line]) -> str:
    """A bar for each ratio, on a logarithmic axis, with a tick at its goal."""
    ratios = [line.ratio or 1 for line in lines]
    ticks = [step * 10.0 ** power for power in range(-3, 6) for step in (1, 2, 5)]
    low = max(tick for tick in ticks if tick <= min(1, *ratios))
    high = min(tick for tick in ticks if tick >= max(*ratios, *(line.figure.goal for line in lines)))
    bottom = TOP + STEP * len(lines)

    def x(ratio: float) -> int:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * math.log(ratio / low) / math.log(high / low))

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 36}" role="img">',
        f"<title>Coney's speed as a multiple of RabbitMQ's</title><style>{STYLE}</style>",
        '<rect class="paper" width="100%" height="100%"/>',
        f'<text class="title" x="16" y="28">How many times faster Coney is than RabbitMQ {RABBITMQ_VERSION}</text>',
        '<text class="note" x="16" y="50">Each ratio is from one run. Log scale; ticks mark the goals.</text>',
    ]
    for tick in (tick for tick in ticks if low <= tick <= high):
        parts.append(f'<path class="grid" d="M{x(tick)} {TOP - 6}V{bottom}"/>'
                     f'<text class="note" x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick:g}×</text>')
    for i, (line, ratio) in enumerate(zip(lines, ratios)):
        y, cells = TOP + STEP * i, line.cells()
        start, end = sorted((x(1), x(ratio)))
        parts.append(f'<text x="{LEFT - 10}" y="{y + 13}" text-anchor="end">{escape(line.row.name)}</text>'
                     f'<rect class="bar" x="{start}" y="{y}" width="{end - start}" height="17" rx="2"/>'
                     f'<path class="goal" d="M{x(line.figure.goal)} {y - 2}v21"/>'
                     f'<text class="ratio" x="{WIDTH - RIGHT + 56}" y="{y + 13}" text-anchor="end">{cells["Ratio"]}'
                     f'</text><text class="note" x="{WIDTH - RIGHT + 66}" y="{y + 13}">'
                     f'{cells["Coney"]} vs {cells["RabbitMQ"]}</text>')
    return "\n".join([*parts, "</svg>\n"])


def publish(run: Run, page: Path) -> None:
    before, begin, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not begin or not end:
        raise BenchError(f"{page} needs the lines {BEGIN} and {END} around its results")
    blocks = [f"Measured on {run.date[:10]} against RabbitMQ {RABBITMQ_VERSION}, on {run.machine}."]
    for section in SECTIONS:
        if lines := [line for line in run.lines() if line.row.section == section]:
            blocks += [f"### {section.capitalize()}", table(lines)]
            if section == "speed":
                page.with_name(CHART).write_text(chart([line for line in lines if line.figure in line.row.figures]))
                blocks.insert(-1, f"![Coney's speed as a multiple of RabbitMQ's]({CHART})")
    page.write_text(before + "\n\n".join([BEGIN, *blocks, END]) + after)
