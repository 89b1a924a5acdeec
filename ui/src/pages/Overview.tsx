import { useEffect, useRef } from "preact/hooks";
import { hasTag } from "../api/client";
import type { ClusterNode, Diagnosis, Overview } from "../api/types";
import { refreshAll, useResource } from "../api/useResource";
import { rateOf, textColumn } from "../components/columns";
import { Badge, Meter, Stat, State, Stats } from "../components/figures";
import { Findings } from "../components/Findings";
import { DepthChart, RateChart, WITH_HISTORY } from "../components/history";
import { Icon } from "../components/Icon";
import { Card, Page } from "../components/layout";
import { Loaded, SilentNodes } from "../components/states";
import { Table, type Column } from "../components/Table";
import { bytes, count, duration, plural, rate } from "../lib/format";
import { UnroutableMessages } from "../messages/Unroutable";

const DIAGNOSIS_MS = 5000; // it looks at every queue

function Health() {
  const resource = useResource<Diagnosis>("doctor", DIAGNOSIS_MS);
  const omitted = Object.values(resource.data?.omitted ?? {}).reduce((sum, n) => sum + n, 0);
  return (
    <Card title="Findings" note={omitted > 0 ? `${count(omitted)} more of the same kinds are not listed.` : ""}>
      <Loaded resource={resource}>
        {({ findings }) =>
          findings.length > 0 ? (
            <Findings findings={findings} />
          ) : (
            <p class="healthy">
              <Icon name="check" /> Nothing needs your attention.
            </p>
          )
        }
      </Loaded>
    </Card>
  );
}

function nodeState(node: ClusterNode) {
  return (
    <span class="row tight">
      <State state={!node.running ? "down" : node.being_drained ? "drained" : "running"} />
      {node.mem_alarm && <Badge tone="critical">memory alarm</Badge>}
      {node.disk_free_alarm && <Badge tone="critical">disk alarm</Badge>}
      {node.waiting && <small>{node.waiting}</small>}
    </span>
  );
}

function usage(used: number | undefined, limit: number | undefined, format: typeof count) {
  return (
    <Meter used={used} limit={limit}>
      {format(used)} {limit !== undefined && <span class="muted">of {format(limit)}</span>}
    </Meter>
  );
}

const nodeColumns: Column<ClusterNode>[] = [
  textColumn("Node", "name"),
  { title: "State", cell: nodeState },
  { title: "Memory", cell: (node) => usage(node.mem_used, node.mem_limit, bytes) },
  { title: "Open files", minor: true, cell: (node) => usage(node.fd_used, node.fd_total, count) },
  { title: "Free disk", numeric: true, minor: true, cell: (node) => bytes(node.disk_free) },
  { title: "Uptime", numeric: true, minor: true, cell: (node) => duration(node.uptime) },
];

function columnsFor(nodes: ClusterNode[]): Column<ClusterNode>[] {
  if (!nodes.some(({ zone }) => zone)) return nodeColumns;
  return [...nodeColumns.slice(0, 1), { title: "Zone", cell: ({ zone }) => zone }, ...nodeColumns.slice(1)];
}

function Nodes() {
  const resource = useResource<ClusterNode[]>("nodes");
  // Findings are read less often, and must not contradict this table meanwhile.
  const health = resource.data?.map((node) => [node.running, node.mem_alarm, node.disk_free_alarm]).join();
  const before = useRef(health);
  useEffect(() => {
    if (before.current !== undefined && health !== undefined) refreshAll();
    before.current = health;
  }, [health]);
  return (
    <Card title="Nodes">
      <Loaded resource={resource}>
        {(nodes) => <Table columns={columnsFor(nodes)} rows={nodes} identify={({ name }) => name} empty={null} />}
      </Loaded>
    </Card>
  );
}

function Summary({ queue_totals: depths, message_stats: stats, object_totals: totals }: Overview) {
  return (
    <>
      <Stats>
        <Stat label="Ready" value={count(depths?.messages_ready ?? 0)} note={`in ${plural(totals.queues, "queue")}`} />
        <Stat
          label="Unacked"
          value={count(depths?.messages_unacknowledged ?? 0)}
          note={plural(totals.consumers, "consumer")}
        />
        <Stat
          label="Published"
          value={rate(rateOf(stats?.publish_details))}
          note={plural(totals.exchanges, "exchange")}
        />
        <Stat
          label="Delivered"
          value={rate(rateOf(stats?.deliver_get_details))}
          note={`${rate(rateOf(stats?.ack_details))} acked`}
        />
        <Stat
          label={hasTag("monitoring") ? "Connections" : "Your connections"}
          value={count(totals.connections)}
          note={plural(totals.channels, "channel")}
        />
      </Stats>
      <Health />
      <div class="halves">
        <RateChart stats={stats} />
        <DepthChart depths={depths} />
      </div>
    </>
  );
}

export function OverviewPage() {
  const resource = useResource<Overview>(`overview${WITH_HISTORY}`);
  const about = resource.data && `${resource.data.cluster_name} · Coney ${resource.data.product_version}`;
  return (
    <Page title="Overview" about={about}>
      <Loaded resource={resource}>
        {(overview) => (
          <>
            <SilentNodes nodes={overview.silent_nodes} />
            <Summary {...overview} />
            {hasTag("monitoring") && <Nodes />}
            <UnroutableMessages />
          </>
        )}
      </Loaded>
    </Page>
  );
}
