// Places a graph so that messages flow from left to right. Dagre gives each line's label a place of its own.
import { Graph as Drawing, layout, type EdgeLabel, type GraphLabel, type NodeLabel } from "@dagrejs/dagre";
import type { Graph } from "./graph";

export const BOX = { width: 164, height: 46 };
export const LABEL = { characterWidth: 6.4, height: 14 };
const GAP = { x: 84, y: 20 };
const MARGIN = 28;
const LOOSE_COLUMNS = 4;
const MOST_CENTRED = 8;

export interface Point {
  x: number;
  y: number;
}

export interface Arrangement {
  /** The centre of each box. */
  boxes: Map<string, Point>;
  lines: Map<string, { path: string; label: Point }>;
  width: number;
  height: number;
}

/** A line is level while it passes a column, and bends only in the gaps between columns, where nothing is drawn. */
function pathThrough(stops: Point[], columns: Map<number, number>): string {
  const direction = Math.sign(stops.at(-1)!.x - stops[0]!.x);
  const side = (i: number, sign: number) => {
    const isBox = i === 0 || i === stops.length - 1;
    return stops[i]!.x + (sign * direction * (isBox ? BOX.width : (columns.get(stops[i]!.x) ?? 0))) / 2;
  };
  return stops
    .map(({ y }, i) => {
      if (i === 0) return `M${side(i, 1)},${y}`;
      const middle = (side(i - 1, 1) + side(i, -1)) / 2;
      const bend = `C${middle},${stops[i - 1]!.y} ${middle},${y} ${side(i, -1)},${y}`;
      return i < stops.length - 1 ? `${bend}H${side(i, 1)}` : bend;
    })
    .join("");
}

function loopBelow({ x, y }: Point): string {
  return `M${x + 20},${y + BOX.height / 2}c0,20 -40,20 -40,0`;
}

function mostLinesFromOne({ edges }: Graph): number {
  const counts = new Map<string, number>();
  for (const { from } of edges) counts.set(from, (counts.get(from) ?? 0) + 1);
  return Math.max(0, ...counts.values());
}

export const labelWidth = (label: string) => [...label].length * LABEL.characterWidth;

export function arrange(graph: Graph, labels: Map<string, string>): Arrangement {
  const connected = new Set(graph.edges.flatMap(({ from, to }) => [from, to]));
  const loops = graph.edges.filter(({ from, to }) => from === to);
  const between = graph.edges.filter(({ from, to }) => from !== to);

  const drawing = new Drawing<GraphLabel, NodeLabel, EdgeLabel>({ multigraph: true });
  drawing.setGraph({
    rankdir: "LR",
    // In a tall picture an exchange sits beside the first of its queues, and not out of sight halfway down them.
    align: mostLinesFromOne(graph) > MOST_CENTRED ? "UL" : undefined,
    ranksep: GAP.x,
    nodesep: GAP.y + (loops.length > 0 ? LABEL.height : 0),
    edgesep: LABEL.height / 2,
    marginx: MARGIN,
    marginy: MARGIN,
  });
  // Dagre breaks a ring where it first enters it, so where messages enter comes first.
  const fed = new Set(graph.edges.map(({ to }) => to));
  for (const { id } of graph.vertices.toSorted((a, b) => Number(fed.has(a.id)) - Number(fed.has(b.id))))
    if (connected.has(id)) drawing.setNode(id, { ...BOX });
  for (const { id, from, to } of between) {
    const width = Math.max(labelWidth(labels.get(id)!), 1); // dagre places no label without a width
    drawing.setEdge(from, to, { width, height: LABEL.height, labelpos: "c" }, id);
  }
  if (connected.size > 0) layout(drawing);

  const boxes = new Map([...connected].map((id) => [id, drawing.node(id) as Point]));
  const placed = new Map(between.map(({ id, from, to }) => [id, drawing.edge(from, to, id)]));
  const columns = new Map<number, number>();
  for (const { x, width } of [...drawing.nodes().map((id) => drawing.node(id)), ...placed.values()])
    columns.set(x!, Math.max(columns.get(x!) ?? 0, width!));

  const lines: Arrangement["lines"] = new Map();
  for (const { id, from, to } of between) {
    const { points, x, y } = placed.get(id)!;
    const path = pathThrough([boxes.get(from)!, ...points!.slice(1, -1), boxes.get(to)!], columns);
    lines.set(id, { path, label: { x: x!, y: y! } });
  }
  for (const { id, from } of loops) {
    const box = boxes.get(from)!;
    lines.set(id, { path: loopBelow(box), label: { x: box.x, y: box.y + BOX.height / 2 + LABEL.height * 1.7 } });
  }

  const top = connected.size > 0 ? drawing.graph().height! + GAP.y : MARGIN;
  for (const [i, { id }] of graph.vertices.filter(({ id }) => !connected.has(id)).entries())
    boxes.set(id, {
      x: MARGIN + BOX.width / 2 + (i % LOOSE_COLUMNS) * (BOX.width + GAP.y),
      y: top + BOX.height / 2 + Math.floor(i / LOOSE_COLUMNS) * (BOX.height + GAP.y),
    });

  const all = [...boxes.values()];
  const { width = 0, height = 0 } = drawing.graph();
  return {
    boxes,
    lines,
    width: Math.max(width, ...all.map(({ x }) => x + BOX.width / 2 + MARGIN)),
    height: Math.max(height, ...all.map(({ y }) => y + BOX.height / 2 + MARGIN)) + (loops.length > 0 ? MARGIN : 0),
  };
}
