import { exchangeView, queueView } from "../components/links";
import { compact, exchangeLabel } from "../lib/format";
import { href } from "../lib/location";
import type { Edge, Graph, Vertex } from "./graph";
import { arrange, BOX, connector, type Point } from "./layout";

const SMALLEST_SCALE = 0.75;

/** Names in a family differ at the end, so the middle goes. */
function shorten(text: string, limit: number): string {
  const characters = [...text];
  if (characters.length <= limit) return text;
  const tail = Math.floor(limit / 2);
  return `${characters.slice(0, limit - tail - 1).join("")}…${characters.slice(-tail).join("")}`;
}

function Box({ vhost, vertex, at, lit }: { vhost: string; vertex: Vertex; at: Point; lit: boolean }) {
  const { kind, name, type, ready } = vertex;
  const label = exchangeLabel(name);
  const about = !type ? `missing ${kind}` : kind === "queue" ? `${type} · ${compact(ready)} ready` : type;
  return (
    <a
      href={href((kind === "queue" ? queueView : exchangeView)({ vhost, name }))}
      class={`box ${kind} ${type ? "" : "missing"} ${lit ? "lit" : ""}`}
      aria-label={`${kind} ${label}${lit ? ", on the route" : ""}`}
    >
      <title>{label}</title>
      <rect {...at} {...BOX} rx={kind === "queue" ? 6 : BOX.height / 2} />
      <text x={at.x + BOX.width / 2} y={at.y + 20}>
        {shorten(label, 21)}
      </text>
      <text x={at.x + BOX.width / 2} y={at.y + 35} class="about-box">
        {about}
      </text>
    </a>
  );
}

function Line({ edge, from, to, lit }: { edge: Edge; from: Point; to: Point; lit: boolean }) {
  const { path, label } = connector(from, to);
  const [first = "", ...others] = edge.keys;
  return (
    <g class={`line ${edge.kind} ${lit ? "lit" : ""}`}>
      <title>{[edge.kind, ...edge.keys.slice(0, 20)].join("\n")}</title>
      <path d={path} marker-end={`url(#arrow-${lit ? "lit" : edge.kind})`} />
      <text {...label}>{others.length > 0 ? `${shorten(first, 10)} +${others.length}` : shorten(first, 13)}</text>
    </g>
  );
}

export function Diagram({ vhost, graph, lit }: { vhost: string; graph: Graph; lit: Set<string> }) {
  const { corners, width, height } = arrange(graph);
  const litLast = graph.edges.toSorted((a, b) => Number(lit.has(a.id)) - Number(lit.has(b.id)));
  return (
    <div class="scrolls canvas">
      <svg
        class={lit.size > 0 ? "diagram explaining" : "diagram"}
        viewBox={`0 0 ${width} ${height}`}
        style={{ minWidth: `${width * SMALLEST_SCALE}px`, maxWidth: `${width}px` }}
      >
        {["binding", "alternate", "dead-letter", "lit"].map((kind) => (
          <marker
            id={`arrow-${kind}`}
            class={kind}
            markerUnits="userSpaceOnUse"
            markerWidth={8}
            markerHeight={8}
            refX={7}
            refY={4}
            orient="auto"
          >
            <path d="M0 0L8 4L0 8z" />
          </marker>
        ))}
        {litLast.map((edge) => (
          <Line
            key={edge.id}
            edge={edge}
            from={corners.get(edge.from)!}
            to={corners.get(edge.to)!}
            lit={lit.has(edge.id)}
          />
        ))}
        {graph.vertices.map((vertex) => (
          <Box key={vertex.id} vhost={vhost} vertex={vertex} at={corners.get(vertex.id)!} lit={lit.has(vertex.id)} />
        ))}
      </svg>
    </div>
  );
}

export function Legend() {
  return (
    <ul class="legend">
      {["exchange", "queue", "binding", "dead-letter", "alternate"].map((kind) => (
        <li class={kind}>{kind}</li>
      ))}
    </ul>
  );
}
