import { queuePath } from "../../api/client";
import type { Message, Queue } from "../../api/types";
import { useResource } from "../../api/useResource";
import { Card } from "../../components/layout";
import { Empty } from "../../components/states";
import { Table, type Column } from "../../components/Table";
import { count, dateTime, duration, nameText, plural } from "../../lib/format";
import { holderOf } from "../../messages/MessageList";

interface BlockedKey extends Pick<Message, "held_by"> {
  key: string;
  id: string;
  state: "held" | "delayed" | "ready";
  due_at: number | null;
  messages_blocked: number;
  blocked_for_ms: number;
  return_count: number;
}

function blocker(row: BlockedKey) {
  if (row.state === "delayed") return `a retry, due ${dateTime(row.due_at)}`;
  return row.state === "held" ? (holderOf(row) ?? "a consumer") : <span class="muted">no consumer has room</span>;
}

const columns: Column<BlockedKey>[] = [
  { title: "Key", cell: ({ key }) => <code class="name">{nameText(key)}</code> },
  { title: "Blocked by", cell: blocker },
  { title: "Message", minor: true, cell: ({ id }) => id },
  { title: "Returns", numeric: true, minor: true, cell: (row) => count(row.return_count) },
  { title: "For", numeric: true, cell: (row) => duration(row.blocked_for_ms) },
  { title: "Waiting", numeric: true, cell: (row) => count(row.messages_blocked) },
];

/** Of a queue with an ordering header. A user who may not read its messages sees only the totals. */
export function BlockedKeys({ queue }: { queue: Queue }) {
  const { data, error } = useResource<BlockedKey[]>(`${queuePath(queue.vhost, queue.name)}/blocked-keys`);
  const waiting = plural(queue.messages_blocked ?? 0, "message");
  return (
    <Card title="Blocked keys" note={`${waiting} behind another of the same key. The longest lines come first.`}>
      {data && !error && (
        <Table columns={columns} rows={data} identify={({ id }) => id} empty={<Empty title="No key is blocked" />} />
      )}
    </Card>
  );
}
