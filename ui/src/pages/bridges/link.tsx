// What shovels and federation links have in common.
import { api } from "../../api/client";
import { Action } from "../../components/Action";
import { countColumn } from "../../components/columns";
import { State } from "../../components/figures";
import type { Column } from "../../components/Table";
import { dateTime, nameText, rate } from "../../lib/format";

export interface Link {
  id: string;
  vhost: string;
  node: string | null;
  blocked_status: string;
  forwarded: number;
  pending: number;
  rate: number;
  last_moved_at: number | null;
  last_error?: string;
  last_error_at?: number;
}

export const URI_HINT = "amqp://user:password@host/vhost, or amqps://. With no host, as in amqp:///vhost, this broker.";

export function LinkState({ link, state, problem }: { link: Link; state: string; problem?: string }) {
  return (
    <>
      <State state={state === "running" ? link.blocked_status : state} />
      {link.node && <small>on {link.node}</small>}
      {problem && <small class="name">{problem}</small>}
      {!problem && link.last_error && (
        <small class="name">
          Last error, {dateTime(link.last_error_at)}: {link.last_error}
        </small>
      )}
    </>
  );
}

export function End({ uri, what }: { uri: string; what: string }) {
  return (
    <>
      <span class="name">{what}</span>
      <small class="name">{nameText(uri)}</small>
    </>
  );
}

export const progressColumns: Column<Link>[] = [
  {
    ...countColumn("Moved", "forwarded"),
    cell: (link) => (
      <>
        {countColumn("", "forwarded").cell(link)}
        {link.last_moved_at !== null && <small>last {dateTime(link.last_moved_at)}</small>}
      </>
    ),
  },
  countColumn("In flight", "pending", true),
  { title: "Rate", sort: "rate", numeric: true, minor: true, cell: (link) => rate(link.rate) },
];

export function Restart({ what, url }: { what: string; url: string }) {
  async function run() {
    await api.delete(url);
    return `Restarting ${what}.`;
  }
  return (
    <Action label="Restart" title={`Restart ${what}?`} look="quiet" run={run}>
      <p>It finishes with the messages that are in flight, and connects again at once.</p>
    </Action>
  );
}
