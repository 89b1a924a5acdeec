import { useId, useMemo, useState } from "preact/hooks";
import { exchangeView, queueView } from "../components/links";
import { compact, count, exchangeLabel, nameText } from "../lib/format";
import { href } from "../lib/location";
import type { Edge, Selection, Vertex } from "./graph";
import { arrange, BOX, LABEL, labelWidth, type Point } from "./layout";

const KEYS_IN_TOOLTIP = 20;
const SMALLEST_SCALE = 0.75;

/** Names in a family differ at the end, so the middle goes. */
function shorten(text: string, limit: number): string {
  const characters = [...text];
  if (characters.length <= limit) return text;
  const tail = Math.floor(limit / 2);
  return `${characters.slice(0, limit - tail - 1).join("")}…${characters.slice(-tail).join("")}`;
}

function aboutBox({ kind, type, ready }: Vertex): string {
  if (!type) return `missing ${kind}`;
  if (kind === "exchange") return type;
  return `${type} · ${ready === undefined ? "unavailable" : `${compact(ready)} ${type === "stream" ? "stored" : "ready"}`}`;
}

interface BoxProps {
  vhost: string;
  vertex: Vertex;
  at: Point;
  lit: boolean;
  /** Told its id while it has the pointer or the focus. */
  onPoint: (id: string) => void;
}

function Box({ vhost, vertex, at, lit, onPoint }: BoxProps) {
  const { kind, name, type } = vertex;
  const label = nameText(exchangeLabel(name));
  return (
    <a
      href={href((kind === "queue" ? queueView : exchangeView)({ vhost, name }))}
      class={`box ${kind} ${type ? "" : "missing"} ${lit ? "lit" : ""}`}
      onPointerEnter={() => onPoint(vertex.id)}
      onPointerLeave={() => onPoint("")}
      onFocus={() => onPoint(vertex.id)}
      onBlur={() => onPoint("")}
      aria-label={`${kind} ${label}${lit ? ", on the route" : ""}`}
    >
      <title>{label}</title>
      <rect x={at.x - BOX.width / 2} y={at.y - BOX.height / 2} {...BOX} rx={kind === "queue" ? 6 : BOX.height / 2} />
      <text x={at.x} y={at.y - 3}>
        {shorten(label, 21)}
      </text>
      <text x={at.x} y={at.y + 12} class="about-box">
        {aboutBox(vertex)}
      </text>
    </a>
  );
}

function labelOf({ keys: [first = "", ...others] }: Edge): string {
  return others.length > 0 ? `${shorten(nameText(first) || '""', 20)} +${others.length}` : shorten(nameText(first), 24);
}

function Label({ text, at }: { text: string; at: Point }) {
  const [width, height] = [labelWidth(text) + 4, LABEL.height];
  return text === "" ? null : (
    <>
      <rect x={at.x - width / 2} y={at.y - height / 2} width={width} height={height} />
      <text {...at}>{text}</text>
    </>
  );
}

function tooltipOf({ kind, from, to, keys }: Edge): string {
  const more = keys.length > KEYS_IN_TOOLTIP ? [`and ${count(keys.length - KEYS_IN_TOOLTIP)} more`] : [];
  return [`${kind} from ${from} to ${to}`, ...keys.slice(0, KEYS_IN_TOOLTIP), ...more].join("\n").trimEnd();
}

/** With `lit`, the graph is the route of one message. */
export function Diagram({ vhost, graph, lit = false }: { vhost: string; graph: Selection; lit?: boolean }) {
  const { boxes, lines, width, height } = useMemo(
    () => arrange(graph, new Map(graph.edges.map((edge) => [edge.id, labelOf(edge)]))),
    [graph],
  );
  const arrow = useId();
  const [pointed, setPointed] = useState("");
  const isFaint = ({ from, to }: Edge) => pointed !== "" && from !== pointed && to !== pointed;
  const { omitted } = graph;
  return (
    <>
      {omitted.boxes + omitted.lines > 0 && (
        <p class="omitted muted">
          {omitted.boxes > 0 && `${count(omitted.boxes)} more are not drawn. `}
          {omitted.lines > 0 && `${count(omitted.lines)} lines between these are not drawn. `}
          {!lit && "Filter by name to see them."}
        </p>
      )}
      <div class="scrolls canvas">
        <svg
          class="diagram"
          viewBox={`0 0 ${width} ${height}`}
          style={{ minWidth: `${width * SMALLEST_SCALE}px`, maxWidth: `${width}px` }}
        >
          {["binding", "alternate", "dead-letter", "lit"].map((kind) => (
            <marker
              id={`${arrow}-${kind}`}
              class={kind}
              markerUnits="userSpaceOnUse"
              markerWidth={8}
              markerHeight={8}
              refX={8}
              refY={4}
              orient="auto"
            >
              <path d="M0 0L8 4L0 8z" />
            </marker>
          ))}
          {graph.edges.map((edge) => (
            <g key={edge.id} class={`line ${edge.kind} ${lit ? "lit" : ""} ${isFaint(edge) ? "faint" : ""}`}>
              <title>{tooltipOf(edge)}</title>
              <path d={lines.get(edge.id)!.path} marker-end={`url(#${arrow}-${lit ? "lit" : edge.kind})`} />
              <Label text={labelOf(edge)} at={lines.get(edge.id)!.label} />
            </g>
          ))}
          {graph.vertices.map((vertex) => (
            <Box
              key={vertex.id}
              vhost={vhost}
              vertex={vertex}
              at={boxes.get(vertex.id)!}
              lit={lit}
              onPoint={setPointed}
            />
          ))}
        </svg>
      </div>
    </>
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
