// What shovels and federation links have in common.
import { api } from "../../api/client";
import { Action } from "../../components/Action";
import { State } from "../../components/figures";
import type { Column } from "../../components/Table";
import { count, dateTime, nameText, rate } from "../../lib/format";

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
      {link.last_moved_at !== null && <small>Last moved {dateTime(link.last_moved_at)}</small>}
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

export const progressColumn: Column<Link> = {
  title: "Moved",
  sort: "forwarded",
  numeric: true,
  cell: (link) => (
    <>
      {count(link.forwarded)}
      <small>{rate(link.rate)}</small>
      {link.pending > 0 && <small>{count(link.pending)} in flight</small>}
    </>
  ),
};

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
