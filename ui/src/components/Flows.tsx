import type { Flow } from "../api/types";
import { count, nameText, rate } from "../lib/format";
import { Card } from "./layout";
import { ChannelLink, ExchangeLink, QueueLink } from "./links";
import { Table, type Column } from "./Table";

function client({ channel_details: channel }: Flow) {
  return (
    <>
      <ChannelLink name={channel!.name} />{" "}
      <span class="muted">
        {[channel!.user_provided_name, channel!.user]
          .filter(Boolean)
          .map((name) => nameText(name!))
          .join(", ")}
      </span>
    </>
  );
}

const ends: [keyof Flow, Column<Flow>][] = [
  ["channel_details", { title: "Channel", cell: client }],
  ["exchange", { title: "Exchange", cell: ({ exchange }) => <ExchangeLink {...exchange!} /> }],
  ["queue", { title: "Queue", cell: ({ queue }) => <QueueLink {...queue!} /> }],
];

const published: Column<Flow>[] = [
  { title: "Messages", numeric: true, cell: ({ stats }) => count(stats.publish) },
  { title: "Rate", numeric: true, cell: ({ stats }) => rate(stats.publish_details?.rate) },
];

const delivered: Column<Flow>[] = [
  { title: "Messages", numeric: true, cell: ({ stats }) => count(stats.deliver_get) },
  { title: "Redelivered", numeric: true, minor: true, cell: ({ stats }) => count(stats.redeliver) },
  { title: "Acknowledged", numeric: true, minor: true, cell: ({ stats }) => count(stats.ack) },
  { title: "Rate", numeric: true, cell: ({ stats }) => rate(stats.deliver_get_details?.rate) },
];

/** Who sends what where, the busiest first. It shows nothing if there are none. */
export function Flows({ title, flows = [] }: { title: string; flows?: Flow[] }) {
  const [first] = flows;
  if (!first) return null;
  const named = ends.filter(([end]) => first[end]).map(([, column]) => column);
  return (
    <Card title={title}>
      <Table
        columns={[...named, ...(first.stats.publish !== undefined ? published : delivered)]}
        rows={flows}
        identify={(flow) => [flow.channel_details?.name, flow.exchange?.name, flow.queue?.name]}
        empty={null}
      />
    </Card>
  );
}
