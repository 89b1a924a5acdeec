// What leads to what in one virtual host.
import type { Binding, Exchange, Explanation, Queue } from "../api/types";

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

export function buildGraph(exchanges: Exchange[], queues: Queue[], bindings: Binding[], route?: Explanation): Graph {
  const vertices = new Map<string, Vertex>();
  const edges = new Map<string, Edge>();

  function vertex(kind: Vertex["kind"], name: string, known?: Partial<Vertex>): string {
    const id = vertexId(kind, name);
    if (!vertices.has(id)) vertices.set(id, { id, kind, name, ...known });
    return id;
  }
  function connect(kind: Edge["kind"], from: string, to: string, key?: string) {
    const id = edgeId(kind, from, to);
    if (!edges.has(id)) edges.set(id, { id, from, to, kind, keys: [] });
    if (key) edges.get(id)!.keys.push(key);
  }

  for (const { name, type } of exchanges) vertex("exchange", name, { type });
  for (const { name, type, messages_ready: ready } of queues) vertex("queue", name, { type, ready });

  for (const { source, destination, destination_type, routing_key } of bindings)
    if (source !== "")
      connect("binding", vertex("exchange", source), vertex(destination_type, destination), routing_key);

  for (const { name, arguments: args } of exchanges) {
    const alternate = args?.["alternate-exchange"];
    if (typeof alternate === "string") connect("alternate", vertex("exchange", name), vertex("exchange", alternate));
  }

  for (const queue of queues) {
    const exchange = queueSetting(queue, "dead-letter-exchange");
    const key = queueSetting(queue, "dead-letter-routing-key");
    if (exchange === undefined) continue;
    const from = vertex("queue", queue.name);
    if (exchange === "" && key !== undefined) connect("dead-letter", from, vertex("queue", key));
    else connect("dead-letter", from, vertex("exchange", exchange), key);
  }

  // A route may use what no list shows: the default exchange, or an alternate that a policy sets.
  for (const { kind, from, to } of hops(route)) if (vertices.has(from) && vertices.has(to)) connect(kind, from, to);

  return { vertices: [...vertices.values()], edges: [...edges.values()] };
}

function hops(route?: Explanation): Pick<Edge, "kind" | "from" | "to">[] {
  return (route?.steps ?? []).flatMap(({ kind, exchange, destination, destination_type }) => {
    if (destination === null) return [];
    const to = vertexId(destination_type ?? (kind === "alternate" ? "exchange" : "queue"), destination);
    return { kind: kind === "alternate" ? kind : "binding", from: vertexId("exchange", exchange), to };
  });
}

/** The ids of the vertices and edges that a message passes. */
export function litBy(route?: Explanation): Set<string> {
  const starts = route?.steps.map(({ exchange }) => vertexId("exchange", exchange)) ?? [];
  return new Set([...starts, ...hops(route).flatMap(({ kind, from, to }) => [to, edgeId(kind, from, to)])]);
}

export function groupBy<T>(items: T[], keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item))!.push(item);
  }
  return groups;
}

/**
 * What is worth drawing, most wanted first: the route, then names that contain `filter` and their neighbours. Unused
 * built-in exchanges never are. `omitted` counts what was wanted but is over the limit.
 */
export function select(graph: Graph, lit: Set<string>, filter: string, limit: number): Graph & { omitted: number } {
  const connected = new Set(graph.edges.flatMap(({ from, to }) => [from, to]));
  const isBuiltIn = ({ kind, name }: Vertex) => kind === "exchange" && (name === "" || name.startsWith("amq."));
  const matches = graph.vertices
    .filter((vertex) => vertex.name.toLowerCase().includes(filter.toLowerCase()))
    .filter((vertex) => connected.has(vertex.id) || !isBuiltIn(vertex))
    .map(({ id }) => id);

  const matched = new Set(matches);
  const wanted = new Set([
    ...graph.vertices.map(({ id }) => id).filter((id) => lit.has(id)),
    ...graph.edges.flatMap(({ from, to }) => (matched.has(from) || matched.has(to) ? [from, to] : [])),
    ...matches,
  ]);
  const kept = new Set([...wanted].slice(0, limit));
  return {
    vertices: graph.vertices.filter(({ id }) => kept.has(id)),
    edges: graph.edges.filter(({ from, to }) => kept.has(from) && kept.has(to)),
    omitted: wanted.size - kept.size,
  };
}
