// The sessions of an AMQP 1.0 connection, and their links.
import { useResource } from "../api/useResource";
import { nameText } from "../lib/format";
import { countColumn, textColumn } from "./columns";
import { Card } from "./layout";
import { Empty, Loaded } from "./states";
import { Table, type Column } from "./Table";

interface Link {
  handle: number;
  link_name: string;
  delivery_count: number;
  credit: number;
}

interface IncomingLink extends Link {
  target_address: string | null;
  snd_settle_mode: string;
  unconfirmed_messages: number;
}

interface OutgoingLink extends Link {
  source_address: string | null;
  send_settled: boolean;
  filter: { name: string; value: unknown }[];
}

interface Session {
  channel_number: number;
  incoming_window: number;
  remote_incoming_window: number;
  outgoing_unsettled_deliveries: number;
  incoming_links: IncomingLink[];
  outgoing_links: OutgoingLink[];
}

type Placed<T> = T & { session: number };

const sessionColumns: Column<Session>[] = [
  countColumn("Channel", "channel_number"),
  countColumn("Broker's window", "incoming_window"),
  countColumn("Client's window", "remote_incoming_window"),
  countColumn("Unsettled deliveries", "outgoing_unsettled_deliveries"),
];

const identity: Column<Placed<Link>>[] = [
  { title: "Link", cell: (link) => nameText(link.link_name) },
  countColumn("Channel", "session", true),
];
const counts: Column<Link>[] = [countColumn("Delivery count", "delivery_count"), countColumn("Credit", "credit")];

const incomingColumns: Column<Placed<IncomingLink>>[] = [
  ...identity,
  { title: "Target", cell: (link) => link.target_address ?? "Named by each message" },
  textColumn("Mode", "snd_settle_mode", true),
  ...counts,
  countColumn("Unconfirmed", "unconfirmed_messages"),
];

const outgoingColumns: Column<Placed<OutgoingLink>>[] = [
  ...identity,
  { title: "Source", cell: (link) => link.source_address },
  { title: "Mode", minor: true, cell: (link) => (link.send_settled ? "settled" : "unsettled") },
  {
    title: "Filters",
    minor: true,
    cell: (link) => link.filter.map(({ name, value }) => `${name}: ${JSON.stringify(value)}`).join(", "),
  },
  ...counts,
];

function Links<T extends Link>(props: {
  title: string;
  sessions: Session[];
  of: (session: Session) => T[];
  columns: Column<Placed<T>>[];
}) {
  const rows = props.sessions.flatMap((session) =>
    props.of(session).map((link) => ({ ...link, session: session.channel_number })),
  );
  return (
    <Card title={props.title}>
      <Table
        columns={props.columns}
        rows={rows}
        identify={(link) => [link.session, link.handle]}
        empty={<Empty title="None is attached" />}
      />
    </Card>
  );
}

export function Sessions({ url }: { url: string }) {
  return (
    <Loaded resource={useResource<Session[]>(url)} missing="This connection has closed.">
      {(sessions) => (
        <>
          <Card title="Sessions">
            <Table
              columns={sessionColumns}
              rows={sessions}
              identify={(session) => session.channel_number}
              empty={<Empty title="No session has begun" />}
            />
          </Card>
          <Links title="Incoming links" sessions={sessions} of={(s) => s.incoming_links} columns={incomingColumns} />
          <Links title="Outgoing links" sessions={sessions} of={(s) => s.outgoing_links} columns={outgoingColumns} />
        </>
      )}
    </Loaded>
  );
}
