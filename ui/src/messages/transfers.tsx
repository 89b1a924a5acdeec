import { useEffect, useRef } from "preact/hooks";
import { api, path, queuePath } from "../api/client";
import type { Match, Named, Queue, Transfer } from "../api/types";
import { refreshAll, useResource } from "../api/useResource";
import { Action } from "../components/Action";
import { Check, Input, type Entries } from "../components/fields";
import { Meter, State } from "../components/figures";
import { Card } from "../components/layout";
import { Table, type Column } from "../components/Table";
import { count, dateTime, nameText, plural, quoted } from "../lib/format";
import { isFiltered } from "./Search";
import { Selection } from "./Selection";

const PROGRESS_MS = 1000;
const FOLLOWED_MS = 2000;
const FINISHED_SHOWN = 3;

interface Props {
  source: Queue;
  /** What `match` selects, in words that follow "Move" or "Replay". */
  which: string;
  match: Match;
}

function Options({ match }: Props) {
  return (
    <>
      {!match.ids && <Input name="count" label="At most" type="number" min={1} placeholder="No limit" />}
      <Input name="rate" label="Messages a second" type="number" min={1} placeholder="No limit" />
      <Check name="clear" label="Clear the history" hint="Removes x-death, so consumers count retries afresh." />
      <Check name="dry" label="Dry run" hint="Counts what would go where, and changes nothing." />
    </>
  );
}

const pastTense = { move: "Moved", replay: "Replayed" };

/** Most end at once, and their dialog can then tell how. */
async function followBriefly(transfer: Transfer): Promise<Transfer> {
  for (const until = Date.now() + FOLLOWED_MS; transfer.state === "running" && Date.now() < until;) {
    await new Promise((resolve) => setTimeout(resolve, FOLLOWED_MS / 20));
    transfer = await api.get<Transfer>(path`transfers/${transfer.vhost}/${transfer.id}`).catch(() => transfer);
  }
  return transfer;
}

function shares({ moved_by_queue }: Transfer): string {
  return Object.entries(moved_by_queue)
    .map(([queue, moved]) => `${count(moved)} to ${quoted(queue)}`)
    .join(", ");
}

function outcomeOf(transfer: Transfer): string {
  const { kind, moved, reason, dry_run } = transfer;
  const done = dry_run
    ? `Would ${kind} ${plural(moved, "message")}${moved > 0 ? `: ${shares(transfer)}` : ""}. Nothing was changed.`
    : `${pastTense[kind]} ${plural(moved, "message")}.`;
  return [done, reason].filter(Boolean).join(" ");
}

function start(kind: Transfer["kind"], { source, match }: Props) {
  return async ({ text, number, flag }: Entries) => {
    const started = await api.post<Transfer>(`${queuePath(source.vhost, source.name)}/${kind}`, {
      match: isFiltered(match) ? match : undefined,
      destination: text("to") || undefined,
      count: number("count"),
      clear_history: flag("clear"),
      rate: number("rate"),
      dry_run: flag("dry"),
      to: flag("first") ? "first" : undefined,
    });
    const transfer = await followBriefly(started);
    if (transfer.state === "running") return `The ${kind} is under way. “Moves and replays” shows how it ends.`;
    if (transfer.state === "failed" || transfer.moved === 0) throw new Error(outcomeOf(transfer));
    return outcomeOf(transfer);
  };
}

export function Move(props: Props) {
  const label = `Move ${props.which}`;
  const title = `${label} out of ${quoted(props.source.name)}?`;
  return (
    <Action label={label} title={title} submit="Move" live={!isFiltered(props.match)} run={start("move", props)}>
      <Selection {...props} />
      <Input
        name="to"
        label="To queue"
        hint="A message leaves this queue only once the other has confirmed it."
        required
      />
      <Options {...props} />
    </Action>
  );
}

export function Replay(props: Props) {
  const label = `Replay ${props.which}`;
  const title = `${label} from ${quoted(props.source.name)}?`;
  return (
    <Action label={label} title={title} submit="Replay" live={!isFiltered(props.match)} run={start("replay", props)}>
      <Selection {...props} />
      <p>A dead letter goes back to the queue that it last died in, and to no other. Other messages stay.</p>
      <Check
        name="first"
        label="To the first queue instead"
        hint="The one in which it first died, before any retry queue."
      />
      <Options {...props} />
    </Action>
  );
}

function Stop({ transfer }: { transfer: Transfer }) {
  async function run() {
    await api.delete(path`transfers/${transfer.vhost}/${transfer.id}`);
    return `Stopped the ${transfer.kind}.`;
  }
  return (
    <Action label="Stop" title={`Stop this ${transfer.kind}?`} look="quiet" danger run={run}>
      <p>Messages that have already moved stay where they now are.</p>
    </Action>
  );
}

function progress({ state, scanned, total, moved, skipped, dry_run }: Transfer) {
  return (
    <Meter used={scanned} limit={state === "running" ? total : 0}>
      {count(moved)} {dry_run ? "would move" : "moved"}
      {skipped > 0 && `, ${count(skipped)} skipped`}
    </Meter>
  );
}

function description(transfer: Transfer) {
  const { destination, reason, dry_run, moved } = transfer;
  return (
    <>
      {destination === null ? "Replay" : `Move to ${nameText(destination)}`}
      {dry_run && " (dry run)"}
      {destination === null && moved > 0 && <small class="reason">{shares(transfer)}</small>}
      {reason && <small class="reason">{reason}</small>}
    </>
  );
}

const columns: Column<Transfer>[] = [
  { title: "Transfer", cell: description },
  { title: "State", cell: ({ state }) => <State state={state} /> },
  { title: "Progress", cell: progress },
  { title: "Started", minor: true, cell: ({ started_at, user }) => dateTime(started_at) + (user && ` by ${user}`) },
  { title: "", cell: (transfer) => transfer.state === "running" && <Stop transfer={transfer} /> },
];

const LOST = "Its node has stopped or does not answer, so this is the last that was heard of it. No message is lost.";

/** A node forgets its transfers when it stops, and one that was running must not just vanish. */
function useTransfers(source: Named) {
  const { data } = useResource<Transfer[]>(path`transfers/${source.vhost}`, PROGRESS_MS);
  const seen = useRef(new Map<string, Transfer>()).current;
  if (!data) return undefined;
  for (const [id, transfer] of seen)
    if (transfer.state === "running") seen.set(id, { ...transfer, state: "unknown", reason: LOST });
  for (const transfer of data) if (transfer.source === source.name) seen.set(transfer.id, transfer);
  return [...seen.values()].sort((a, b) => b.started_at - a.started_at);
}

/** The moves and replays out of a queue: those that run, and the last few. */
export function Transfers({ source }: { source: Named }) {
  const own = useTransfers(source);

  const finished = own?.flatMap(({ id, state }) => (state === "running" ? [] : id)).join();
  const finishedBefore = useRef(finished);
  useEffect(() => {
    if (finishedBefore.current !== undefined && finished !== undefined) refreshAll();
    finishedBefore.current = finished;
  }, [finished]);

  const shown = own?.filter(({ state }, i) => state === "running" || i < FINISHED_SHOWN) ?? [];
  return shown.length === 0 ? null : (
    <Card title="Moves and replays">
      <Table columns={columns} rows={shown} identify={({ id }) => id} empty={null} />
    </Card>
  );
}
