import { hasTag, path, send } from "../api/client";
import type { MqttSession, MqttSubscription, Named, RetainedMessage } from "../api/types";
import { Action } from "../components/Action";
import { byName, codeColumn, textColumn } from "../components/columns";
import { Page, Tabs } from "../components/layout";
import { QueueLink } from "../components/links";
import { PagedList } from "../components/PagedList";
import { Empty } from "../components/states";
import type { Column } from "../components/Table";
import { vhostColumn, VhostFilter } from "../components/vhosts";
import { bytes, dateTime, nameText, quoted } from "../lib/format";
import { place } from "../lib/location";

type List = "sessions" | "retained";

export const Subscriptions = ({ of }: { of: MqttSubscription[] }) => (
  <>
    {of.map(({ filter, qos }) => (
      <div>
        <code class="name">{nameText(filter)}</code> <span class="muted">QoS {qos}</span>
      </div>
    ))}
  </>
);

function deletion(list: List, what: string, consequence: string): Column<Named> {
  const cell = ({ vhost, name }: Named) => {
    async function run() {
      await send("DELETE", path`mqtt/${list}/${vhost}/${name}`);
      return `Deleting the ${what} ${quoted(name)}.`;
    }
    return (
      hasTag("administrator") && (
        <Action label="Delete" title={`Delete the ${what} ${quoted(name)}?`} look="quiet" danger run={run}>
          <p>{consequence}</p>
        </Action>
      )
    );
  };
  return { title: "", cell };
}

const expiry: Column<{ expires_at?: number }> = {
  title: "Expires",
  sort: "expires_at",
  numeric: true,
  minor: true,
  cell: (row) => dateTime(row.expires_at),
};

const sessionColumns: Column<MqttSession>[] = [
  textColumn("Client", "name"),
  vhostColumn,
  { title: "State", cell: (row) => (row.connected ? `Connected to ${row.node}` : "Away") },
  { title: "Subscriptions", cell: (row) => <Subscriptions of={row.subscriptions} /> },
  {
    title: "Queues",
    minor: true,
    cell: ({ vhost, queues }) =>
      queues.map((name) => (
        <div>
          <QueueLink vhost={vhost} name={name} />
        </div>
      )),
  },
  expiry,
  deletion("sessions", "session", "Its client is disconnected, and loses its subscriptions and waiting messages."),
];

const retainedColumns: Column<RetainedMessage>[] = [
  codeColumn("Topic", "name"),
  vhostColumn,
  { title: "Payload", cell: ({ payload }) => <span class="name">{nameText(payload ?? "(binary)")}</span> },
  { title: "Size", sort: "payload_bytes", numeric: true, cell: (row) => bytes(row.payload_bytes) },
  { title: "QoS", sort: "qos", numeric: true, minor: true, cell: (row) => row.qos },
  expiry,
  deletion("retained", "retained message of", "New subscribers no longer get it. Current ones are not told."),
];

function Rows<T extends Named>({ list, what, columns }: { list: List; what: string; columns: Column<T>[] }) {
  const { vhost } = place.use().query;
  return (
    <PagedList
      key={list}
      url={vhost ? path`mqtt/${list}/${vhost}` : path`mqtt/${list}`}
      filter={`Filter ${what}`}
      tools={<VhostFilter />}
      columns={columns}
      identify={byName}
      empty={<Empty title={`No ${what}`} />}
    />
  );
}

export function MqttPage({ tab }: { tab?: string }) {
  return (
    <Page
      title="MQTT"
      within={["Connections", "connections"]}
      about="A session that ends with its connection is shown only with that connection."
    >
      <Tabs
        base={["mqtt"]}
        current={tab}
        tabs={[
          { id: "", label: "Sessions", view: <Rows list="sessions" what="stored sessions" columns={sessionColumns} /> },
          hasTag("administrator") && {
            id: "retained",
            label: "Retained messages",
            view: <Rows list="retained" what="retained messages" columns={retainedColumns} />,
          },
        ]}
      />
    </Page>
  );
}
