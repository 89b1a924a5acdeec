import type { Departure, Queue } from "../../api/types";
import { Badge, type Tone } from "../../components/figures";
import { Card } from "../../components/layout";
import { Table, type Column } from "../../components/Table";
import { count, plural } from "../../lib/format";

const reasons: Record<string, string> = {
  acknowledged: "Acknowledged",
  auto_acknowledged: "Delivered without acknowledgement",
  moved: "Moved by an operator",
  purged: "Purged",
  retention: "Past the retention",
  restart: "Transient at a restart",
  damaged: "Damaged on the disk",
  rejected: "Rejected",
  expired: "Expired",
  maxlen: "Over the length limit",
  delivery_limit: "Over the delivery or return limit",
  deleted: "Removed by an operator",
};

const tones: Record<Departure["outcome"], Tone> = {
  consumed: "good",
  moved: "neutral",
  dead_lettered: "info",
  discarded: "warning",
};

type Line = Pick<Departure, "reason" | "count"> & Partial<Departure>;

const columns: Column<Line>[] = [
  {
    title: "Messages",
    cell: ({ reason, outcome }) => (outcome ? (reasons[reason] ?? reason) : <strong>{reason}</strong>),
  },
  {
    title: "Outcome",
    cell: ({ outcome }) => outcome && <Badge tone={tones[outcome]}>{outcome.replace("_", "-")}</Badge>,
  },
  {
    title: "Count",
    numeric: true,
    cell: (line) => (line.outcome ? `− ${count(line.count)}` : <strong>{count(line.count)}</strong>),
  },
];

export function Account({ queue }: { queue: Queue }) {
  const { messages_entered: entered, messages_left: left = [], messages_refused: refused, messages = 0 } = queue;
  if (!entered && !refused) return null;
  const lines = [{ reason: "Entered", count: entered ?? 0 }, ...left, { reason: "Still here", count: messages }];
  const refusals = refused ? ` It has also refused ${plural(refused, "message")} when it was full.` : "";
  const { messages_deduplicated: dropped, deduplication_ids: ids = 0 } = queue;
  const duplicates =
    dropped === undefined ? "" : ` It has dropped ${plural(dropped, "duplicate")}, and remembers ${plural(ids, "id")}.`;
  return (
    <Card title="Where messages went" note={`Since it was declared.${refusals}${duplicates}`}>
      <Table columns={columns} rows={lines} identify={({ reason, outcome }: Line) => [reason, outcome]} empty={null} />
    </Card>
  );
}
