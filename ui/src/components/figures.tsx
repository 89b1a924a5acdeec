import type { ComponentChildren } from "preact";
import type { Fields } from "../api/types";
import { valueText } from "../lib/format";
import type { Parent } from "./layout";

export type Tone = "neutral" | "good" | "warning" | "critical" | "info";

export function Badge({ tone = "neutral", children }: { tone?: Tone } & Parent) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** A badge for each flag that is set. */
export function Flags({ flags }: { flags: Record<string, unknown> }) {
  return (
    <span class="row tight">{Object.entries(flags).map(([label, on]) => (on ? <Badge>{label}</Badge> : null))}</span>
  );
}

const stateTones: Record<string, Tone> = {
  running: "good",
  done: "good",
  active: "good",
  following: "good",
  moving: "info",
  waiting: "warning",
  staying: "warning",
  paused: "warning",
  drained: "warning",
  electing: "warning",
  blocking: "warning",
  flow: "warning",
  blocked: "critical",
  minority: "critical",
  down: "critical",
  failed: "critical",
  terminated: "critical",
  error: "critical",
  stuck: "critical",
};

export function State({ state }: { state: string }) {
  return <span class={`state ${stateTones[state] ?? "neutral"}`}>{state}</span>;
}

export function Stats({ children }: Parent) {
  return <dl class="card stats">{children}</dl>;
}

export function Stat({ label, value, note }: { label: string; value: string; note?: string }) {
  return (
    <div role="group" aria-label={label}>
      <dt>{label}</dt>
      <dd class="figure">{value}</dd>
      {note && <dd class="muted">{note}</dd>}
    </div>
  );
}

export function Meter({ used = 0, limit, children }: { used?: number; limit?: number } & Parent) {
  return (
    <span class="meter">
      {limit ? <progress value={used} max={limit} /> : null}
      {children}
    </span>
  );
}

/** Labelled values, without those that are absent. */
export function Facts({ facts }: { facts: Record<string, ComponentChildren> }) {
  const known = Object.entries(facts).filter(([, value]) => value != null && value !== false);
  return (
    <dl class="facts">
      {known.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** Arguments, headers or properties, one to a line. */
export function FieldList({ fields }: { fields: Fields }) {
  const facts = Object.entries(fields).map(([name, value]) => [name, <code class="name">{valueText(value, 2)}</code>]);
  return facts.length > 0 ? <Facts facts={Object.fromEntries(facts)} /> : <p class="none">None</p>;
}

/** The same, small enough for a table's cell. */
export function FieldChips({ fields }: { fields: Fields }) {
  return (
    <span class="row tight">
      {Object.entries(fields).map(([name, value]) => (
        <code class="chip">
          <span class="muted">{name}</span> {valueText(value)}
        </code>
      ))}
    </span>
  );
}
