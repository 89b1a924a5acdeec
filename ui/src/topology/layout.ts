// Puts a graph on a grid, so that messages flow from left to right and no line crosses a box.
import { groupBy, type Graph, type Vertex } from "./graph";

export const BOX = { width: 164, height: 46 };
const GAP = { x: 100, y: 26 };
const MARGIN = 32;
const LOOSE_COLUMNS = 4;
const BEND = 8;

export interface Point {
  x: number;
  y: number;
}

/** Where messages enter comes first. In a ring of retries, that is an exchange with no dead letters of its own. */
function byLikelyStart({ vertices, edges }: Graph): Vertex[] {
  const incoming = groupBy(edges, ({ to }) => to);
  const rank = ({ id, kind }: Vertex) => (incoming.has(id) ? 2 : 0) + (kind === "queue" ? 1 : 0);
  return vertices.toSorted((a, b) => rank(a) - rank(b));
}

/** The top left corner of each box, and the size of the whole. */
export function arrange(graph: Graph): { corners: Map<string, Point>; width: number; height: number } {
  const outgoing = groupBy(graph.edges, ({ from }) => from);
  const connected = new Set(graph.edges.flatMap(({ from, to }) => [from, to]));
  const claimed = new Set<string>();
  const corners = new Map<string, Point>();
  let row = 0;

  function put(id: string, column: number, row: number) {
    corners.set(id, { x: MARGIN + column * (BOX.width + GAP.x), y: MARGIN + row * (BOX.height + GAP.y) });
  }
  // A tree: a box shares its row with its first child, and each further child starts a row.
  function putTree(id: string, column: number) {
    put(id, column, row);
    const children = [...new Set(outgoing.get(id)?.map(({ to }) => to))].filter((child) => !claimed.has(child));
    for (const child of children) claimed.add(child);
    for (const child of children) putTree(child, column + 1);
    if (children.length === 0) row++;
  }

  for (const { id } of byLikelyStart(graph)) {
    if (claimed.has(id) || !connected.has(id)) continue;
    claimed.add(id);
    putTree(id, 0);
  }
  graph.vertices
    .filter(({ id }) => !connected.has(id))
    .forEach(({ id }, i) => put(id, i % LOOSE_COLUMNS, row + Math.floor(i / LOOSE_COLUMNS)));

  const all = [...corners.values()];
  return {
    corners,
    width: Math.max(0, ...all.map(({ x }) => x)) + BOX.width + MARGIN,
    height: Math.max(0, ...all.map(({ y }) => y)) + BOX.height + MARGIN,
  };
}

function rounded(points: Point[]): string {
  const near = (corner: Point, other: Point) =>
    `${corner.x + Math.sign(other.x - corner.x) * BEND},${corner.y + Math.sign(other.y - corner.y) * BEND}`;
  return points
    .map((point, i) => {
      const [before, after, here] = [points[i - 1], points[i + 1], `${point.x},${point.y}`];
      if (!before || !after) return `${before ? "L" : "M"}${here}`;
      return `L${near(point, before)}Q${here} ${near(point, after)}`;
    })
    .join("");
}

/** The line between two boxes, and where its label ends. */
export function connector(from: Point, to: Point): { path: string; label: Point } {
  const start = { x: from.x + BOX.width, y: from.y + BOX.height / 2 };
  const end = { x: to.x - 2, y: to.y + BOX.height / 2 };
  if (to.x - start.x === GAP.x) {
    const x = start.x + 14;
    const path = rounded([start, { x, y: start.y }, { x, y: end.y }, end]);
    return { path, label: { x: end.x - 9, y: end.y - 6 } };
  }
  // Any other line runs in the gap below or above the row of its target, and meets it from that side.
  const fromBelow = from.y >= to.y;
  const edgeY = fromBelow ? to.y + BOX.height + 2 : to.y - 2;
  const laneY = edgeY + (fromBelow ? 1 : -1) * (GAP.y / 2 + 3);
  const [outX, inX] = [start.x + 24, to.x + BOX.width / 2];
  const path = rounded([
    start,
    { x: outX, y: start.y },
    { x: outX, y: laneY },
    { x: inX, y: laneY },
    { x: inX, y: edgeY },
  ]);
  return { path, label: { x: inX + (outX > inX ? 90 : -12), y: laneY - 3 } };
}
