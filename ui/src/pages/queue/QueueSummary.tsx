import { path } from "../../api/client";
import type { Diagnosis, Queue } from "../../api/types";
import { useResource } from "../../api/useResource";
import { Consumers } from "../../components/Consumers";
import { Badge, State } from "../../components/figures";
import { Findings } from "../../components/Findings";
import { Flows } from "../../components/Flows";
import { DepthChart, RateChart, StoredChart } from "../../components/history";
import { Card } from "../../components/layout";
import { Table, type Column } from "../../components/Table";
import { Account } from "./Account";
import { BlockedKeys } from "./BlockedKeys";

function QueueFindings({ queue }: { queue: Queue }) {
  const { data } = useResource<Diagnosis>(path`doctor/${queue.vhost}/${queue.name}`);
  const findings = data?.findings ?? [];
  return findings.length === 0 ? null : (
    <Card title="Findings">
      <Findings findings={findings} />
    </Card>
  );
}

function Replicas({ queue }: { queue: Queue }) {
  const { members, online, leader, node, state, moving_to, move_error } = queue;
  const note = moving_to ? `It is being moved to ${moving_to}.` : move_error && `Its last move failed: ${move_error}.`;
  const isUp = (member: string) => online?.includes(member) ?? state === "running";
  const role = (member: string) =>
    !members ? "only copy" : member === leader ? <Badge tone="info">leader</Badge> : "follower";
  const columns: Column<string>[] = [
    { title: "Node", cell: (member) => member },
    { title: "Role", cell: role },
    { title: "State", cell: (member) => <State state={isUp(member) ? "running" : "down"} /> },
  ];
  return (
    <Card title="Replicas" note={note}>
      <Table columns={columns} rows={members ?? (node ? [node] : [])} identify={String} empty={null} />
    </Card>
  );
}

export function QueueSummary({ queue }: { queue: Queue }) {
  const isStream = queue.type === "stream";
  return (
    <>
      <QueueFindings queue={queue} />
      <div class="halves">
        {/* A stream's acknowledgements only make room for more, and never reach it. */}
        <RateChart stats={queue.message_stats} of={isStream ? ["publish", "deliver_get"] : undefined} />
        {isStream ? <StoredChart stream={queue} /> : <DepthChart depths={queue} />}
      </div>
      {queue.consumers !== undefined && <Consumers of="queue" consumers={queue.consumer_details} />}
      {queue.messages_blocked !== undefined && <BlockedKeys queue={queue} />}
      <Account queue={queue} />
      <Flows title="Publishers" flows={queue.publishers} />
      <Flows title="Incoming" flows={queue.incoming} />
      <Flows title="Deliveries" flows={queue.deliveries} />
      <Replicas queue={queue} />
    </>
  );
}
