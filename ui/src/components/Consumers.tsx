import type { Consumer } from "../api/types";
import { count } from "../lib/format";
import { codeColumn } from "./columns";
import { Meter, State } from "./figures";
import { Card } from "./layout";
import { ChannelLink, QueueLink } from "./links";
import { Empty } from "./states";
import { Table, type Column } from "./Table";

const SHOWN = 200;

function held({ ack_required, messages_unacknowledged: unacked, prefetch_count: prefetch }: Consumer) {
  if (!ack_required) return <span class="muted">acks automatically</span>;
  return (
    <Meter used={unacked} limit={prefetch}>
      {count(unacked)} of {prefetch > 0 ? count(prefetch) : "unlimited"}
    </Meter>
  );
}

const places = {
  queue: { title: "Channel", cell: (consumer) => <ChannelLink name={consumer.channel_details.name} /> },
  channel: { title: "Queue", cell: (consumer) => <QueueLink {...consumer.queue} /> },
} satisfies Record<string, Column<Consumer>>;

export function Consumers({ of, consumers = [] }: { of: keyof typeof places; consumers?: Consumer[] }) {
  const columns: Column<Consumer>[] = [
    places[of],
    { ...codeColumn("Tag", "consumer_tag"), minor: true },
    { title: "State", cell: ({ active }) => <State state={active ? "active" : "waiting"} /> },
    { title: "Prefetch in use", numeric: true, cell: held },
  ];
  if (consumers.some(({ offset_lag }) => offset_lag !== undefined))
    columns.push(
      { title: "Next offset", numeric: true, minor: true, cell: ({ offset }) => offset },
      { title: "Behind by", numeric: true, cell: ({ offset_lag }) => count(offset_lag) },
    );
  return (
    <Card title="Consumers" note={consumers.length > SHOWN ? `The first ${SHOWN} of ${count(consumers.length)}` : ""}>
      <Table
        columns={columns}
        rows={consumers.slice(0, SHOWN)}
        identify={(consumer) => [consumer.channel_details.name, consumer.consumer_tag]}
        empty={<Empty title="No consumers" />}
      />
    </Card>
  );
}
