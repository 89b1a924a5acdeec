import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { compact } from "../lib/format";

export interface Series {
  label: string;
  /** Oldest first, as seconds since 1970 and a value. */
  points: [number, number][];
}

const HEIGHT = 180;
// A canvas cannot follow the theme, so these read on both backgrounds.
const COLOURS = ["#14a394", "#6d7ff2", "#dd9420", "#dd5f7e"];
const AXIS = { stroke: "#7d8590", font: "11px Inter, system-ui, sans-serif", ticks: { show: false } };

function options(series: Series[], format: (value: number | null) => string): uPlot.Options {
  return {
    width: 0,
    height: HEIGHT,
    padding: [10, 14, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: {
      x: { time: false, range: (_plot, min) => [min || -60, 0] },
      y: { range: (_plot, _min, max) => [0, Math.max(max * 1.15, 4)] },
    },
    axes: [
      {
        ...AXIS,
        size: 26,
        grid: { show: false },
        splits: [-50, -40, -30, -20, -10, 0],
        values: (_plot, ticks) => ticks.map((tick) => (tick === 0 ? "now" : `−${-tick} s`)),
      },
      { ...AXIS, size: 44, grid: { stroke: "#7d859026", width: 1 }, values: (_plot, ticks) => ticks.map(compact) },
    ],
    series: [
      {},
      ...series.map(({ label }, i): uPlot.Series => ({
        label,
        stroke: COLOURS[i],
        fill: i === 0 ? `${COLOURS[i]}1a` : undefined,
        width: 2,
        dash: i >= 2 ? [4 * devicePixelRatio, 4 * devicePixelRatio] : undefined, // these often lie on another line
        points: { show: false },
        // The legend shows the newest value until the pointer picks another.
        value: (plot, value, index, at) => format(at === null ? (plot.data[index]?.at(-1) ?? null) : value),
      })),
    ],
  };
}

function columns(series: Series[]): uPlot.AlignedData {
  const times = series.find(({ points }) => points.length > 0)?.points.map(([time]) => time) ?? [];
  const now = times.at(-1) ?? 0;
  return [times.map((time) => time - now), ...series.map(({ points }) => times.map((_, i) => points[i]?.[1] ?? 0))];
}

export function Chart({ series, format }: { series: Series[]; format: (value: number | null) => string }) {
  const frame = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);

  useEffect(() => {
    const element = frame.current!;
    const made = (plot.current = new uPlot(options(series, format), columns(series), element));
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, []);
  useEffect(() => plot.current?.setData(columns(series)), [series]);

  return <div class="chart" ref={frame} />;
}
