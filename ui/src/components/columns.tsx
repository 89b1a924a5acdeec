// Columns that several lists share.
import type { Details, MessageStats } from "../api/types";
import { count, nameText, rate } from "../lib/format";
import { State } from "./figures";
import type { Column } from "./Table";

/** Zeros are dimmed, so that the eye finds the rows where something happens. */
function figure(value: number | undefined, format: typeof count) {
  return <span class={value ? undefined : "faint"}>{format(value)}</span>;
}

export function countColumn<Member extends string>(title: string, member: Member, minor = false) {
  const cell = (row: Partial<Record<Member, number>>) => figure(row[member], count);
  return { title, sort: member, numeric: true, minor, cell };
}

type RateName = "publish" | "deliver_get" | "ack" | "publish_in" | "publish_out";

interface Busy {
  message_stats?: MessageStats;
  state?: string;
}

/** The states of a queue for which no node gives figures. */
const UNREPORTED = ["down", "minority", "electing"];

export function rateColumn(title: string, name: RateName): Column<Busy> {
  const cell = ({ message_stats: stats, state = "" }: Busy) =>
    figure(UNREPORTED.includes(state) ? undefined : rateOf(stats?.[`${name}_details`]), rate);
  return { title, sort: `message_stats.${name}_details.rate`, numeric: true, minor: true, cell };
}

/** A counter that has never moved is left out of an answer. */
export const rateOf = (details?: Details) => details?.rate ?? 0;

export function textColumn<Member extends string>(title: string, member: Member, minor = false) {
  return {
    title,
    sort: member,
    minor,
    cell: (row: Record<Member, string>) => <span class="name">{nameText(row[member])}</span>,
  };
}

export function codeColumn<Member extends string>(title: string, member: Member) {
  return {
    title,
    sort: member,
    cell: (row: Record<Member, string>) => <code class="name">{nameText(row[member]) || '""'}</code>,
  };
}

export const stateColumn: Column<{ state: string; paused?: boolean }> = {
  title: "State",
  sort: "state",
  cell: (row) => <State state={stateOf(row)} />,
};

export const stateOf = ({ state, paused }: { state: string; paused?: boolean }) =>
  paused && state === "running" ? "paused" : state;

export const byName = ({ vhost, name }: { vhost?: string; name: string }) => [vhost, name];
