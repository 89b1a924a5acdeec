// What leads to what in one virtual host.
import type { Binding, Exchange, Explanation, Fields, Queue } from "../api/types";
import { valueText } from "../lib/format";

export interface Vertex {
  id: string;
  kind: "exchange" | "queue";
  name: string;
  /** Absent if something points here but it does not exist. */
  type?: string;
  ready?: number;
}

export interface Edge {
  id: string;
  from: string;
  to: string;
  kind: "binding" | "alternate" | "dead-letter";
  /** What each binding between the two asks of a message. */
  keys: string[];
}

export interface Graph {
  vertices: Vertex[];
  edges: Edge[];
}

const vertexId = (kind: Vertex["kind"], name: string) => `${kind}:${name}`;
const edgeId = (kind: Edge["kind"], from: string, to: string) => JSON.stringify([kind, from, to]);

/** An argument wins over a policy. */
function queueSetting(queue: Queue, key: string): string | undefined {
  const value = queue.arguments?.[`x-${key}`] ?? queue.effective_policy_definition?.[key];
  return typeof value === "string" ? value : undefined;
}

export const routingType = ({ type, arguments: args }: Exchange) =>
  type === "x-delayed-message" ? args["x-delayed-type"] : type;

/** These types ignore a binding's key, so it must not be drawn as a condition. */
const KEYLESS_LABELS = new Map<unknown, string>([
  ["fanout", ""],
  ["x-recent-history", ""],
  ["x-modulus-hash", "by hash"],
  ["x-random", "at random"],
  ["x-local-random", "at random, if local"],
]);

/** A headers exchange ignores a binding's key, and matches its arguments. */
function conditionOf(source: Exchange | undefined, key = "", args: Fields = {}): string {
  const type = source && routingType(source);
  if (type !== "headers") return KEYLESS_LABELS.get(type) ?? key;
  const match = String(args["x-match"] ?? "all");
  const conditions = Object.entries(args)
    .filter(([name]) => name !== "x-match" && (match.endsWith("-with-x") || !name.startsWith("x-")))
    .map(([name, value]) => (value === null ? `has ${name}` : `${name}=${valueText(value)}`));
  if (match.startsWith("any")) return conditions.join(" or ") || "no message";
  return conditions.join(" and ") || "every message";
}

class Builder {
  private vertices = new Map<string, Vertex>();
  private edges = new Map<string, Edge>();

  vertex(kind: Vertex["kind"], name: string, known?: Partial<Vertex>): string {
    const id = vertexId(kind, name);
    if (!this.vertices.has(id)) this.vertices.set(id, { id, kind, name, ...known });
    return id;
  }

  connect(kind: Edge["kind"], from: string, to: string, key = "") {
    const id = edgeId(kind, from, to);
    if (!this.edges.has(id)) this.edges.set(id, { id, from, to, kind, keys: [] });
    this.edges.get(id)!.keys.push(key);
  }

  finish = (): Graph => ({ vertices: [...this.vertices.values()], edges: [...this.edges.values()] });
}

const byName = (exchanges: Exchange[]) => new Map(exchanges.map((exchange) => [exchange.name, exchange]));

export function buildGraph(exchanges: Exchange[], queues: Queue[], bindings: Binding[]): Graph {
  const graph = new Builder();
  const sources = byName(exchanges);
  for (const { name, type } of exchanges) graph.vertex("exchange", name, { type });
  for (const { name, type, messages_ready: ready } of queues) graph.vertex("queue", name, { type, ready });

  for (const { source, destination, destination_type, routing_key, arguments: args } of bindings) {
    if (source === "") continue;
    const key = conditionOf(sources.get(source), routing_key, args);
    graph.connect("binding", graph.vertex("exchange", source), graph.vertex(destination_type, destination), key);
  }

  for (const { name, alternate_exchange: alternate } of exchanges)
    if (alternate !== undefined)
      graph.connect("alternate", graph.vertex("exchange", name), graph.vertex("exchange", alternate));

  for (const queue of queues) {
    const exchange = queueSetting(queue, "dead-letter-exchange");
    const key = queueSetting(queue, "dead-letter-routing-key");
    if (exchange === undefined || queue.type === "stream") continue;
    const from = graph.vertex("queue", queue.name);
    if (exchange === "" && key !== undefined) graph.connect("dead-letter", from, graph.vertex("queue", key));
    else graph.connect("dead-letter", from, graph.vertex("exchange", exchange), key);
  }
  return graph.finish();
}

/** Only what one message passes, in the order that it does. */
export function routeGraph(route: Explanation, exchanges: Exchange[], whole: Graph): Graph {
  const graph = new Builder();
  const sources = byName(exchanges);
  const known = new Map(whole.vertices.map((vertex) => [vertex.id, vertex]));
  const vertex = (kind: Vertex["kind"], name: string) => graph.vertex(kind, name, known.get(vertexId(kind, name)));
  for (const { kind, exchange, destination, destination_type, routing_key, arguments: args } of route.steps) {
    const from = vertex("exchange", exchange);
    if (destination === null) continue;
    const key = kind === "binding" ? conditionOf(sources.get(exchange), routing_key, args) : "";
    graph.connect(kind === "alternate" ? kind : "binding", from, vertex(destination_type!, destination), key);
  }
  return graph.finish();
}

/** Laying out takes time in proportion to the lines, and more than this cannot be followed by eye. */
const LIMITS = { boxes: 120, lines: 300 };

export interface Selection extends Graph {
  /** The boxes that were wanted but are over the limit, and the lines between the others that are. */
  omitted: { boxes: number; lines: number };
}

export function limited(graph: Graph, wanted = new Set(graph.vertices.map(({ id }) => id))): Selection {
  const kept = new Set([...wanted].slice(0, LIMITS.boxes));
  const edges = graph.edges.filter(({ from, to }) => kept.has(from) && kept.has(to));
  return {
    vertices: graph.vertices.filter(({ id }) => kept.has(id)),
    edges: edges.slice(0, LIMITS.lines),
    omitted: { boxes: wanted.size - kept.size, lines: Math.max(edges.length - LIMITS.lines, 0) },
  };
}

/**
 * What is worth drawing: the names that contain `filter`, closest first, and then their neighbours. Unused built-in
 * exchanges are drawn only when asked for.
 */
export function select(graph: Graph, filter = ""): Selection {
  const text = filter.toLowerCase();
  const connected = new Set(graph.edges.flatMap(({ from, to }) => [from, to]));
  const isBuiltIn = ({ kind, name }: Vertex) => kind === "exchange" && (name === "" || name.startsWith("amq."));
  const matches = graph.vertices
    .filter((vertex) => vertex.name.toLowerCase().includes(text))
    .filter((vertex) => text !== "" || connected.has(vertex.id) || !isBuiltIn(vertex))
    .sort((a, b) => (text === "" ? 0 : a.name.length - b.name.length))
    .map(({ id }) => id);

  const matched = new Set(matches);
  const joined = graph.edges.flatMap(({ from, to }) => (matched.has(from) || matched.has(to) ? [from, to] : []));
  const wanted = new Set(text === "" ? [...joined, ...matches] : [...matches, ...joined]);
  return limited(graph, wanted);
}
