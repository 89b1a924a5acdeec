import { account, hasTag, path, send } from "../api/client";
import type { Connection, Details } from "../api/types";
import { useResource } from "../api/useResource";
import { Action } from "../components/Action";
import { byName, countColumn, rateOf, stateColumn, textColumn } from "../components/columns";
import { Input, type Entries } from "../components/fields";
import { Facts, FieldList, Stat, State, Stats } from "../components/figures";
import { Card, Page } from "../components/layout";
import { NameLink } from "../components/links";
import { PagedList } from "../components/PagedList";
import { Sessions } from "../components/Sessions";
import { Empty, Loaded } from "../components/states";
import { ClientsOfConnection } from "../components/StreamClients";
import type { Column } from "../components/Table";
import { useListPath, vhostColumn, VhostFilter } from "../components/vhosts";
import { bytes, count, dateTime, nameText } from "../lib/format";
import { href, navigate } from "../lib/location";
import { BY_NUMBER, channelColumns, ownOnly } from "./Channels";
import { Subscriptions } from "./Mqtt";

const flow = (details?: Details) => `${bytes(rateOf(details))}/s`;

function identity({ name, user_provided_name: label }: Connection) {
  return (
    <>
      <NameLink to={["connections", name]} label={label || name} />
      {label && <small class="name">{name}</small>}
    </>
  );
}

const BY_LABEL = "user_provided_name,name";

const columns: Column<Connection>[] = [
  { title: "Connection", sort: BY_LABEL, cell: identity },
  vhostColumn,
  textColumn("User", "user", true),
  textColumn("Protocol", "protocol", true),
  stateColumn,
  countColumn("Channels", "channels", true),
  {
    title: "From client",
    sort: "recv_oct_details.rate",
    numeric: true,
    minor: true,
    cell: (c) => flow(c.recv_oct_details),
  },
  {
    title: "To client",
    sort: "send_oct_details.rate",
    numeric: true,
    minor: true,
    cell: (c) => flow(c.send_oct_details),
  },
];

export function ConnectionsPage() {
  return (
    <Page
      title="Connections"
      about={ownOnly()}
      actions={hasTag("monitoring") && <a href={href(["mqtt"])}>MQTT sessions</a>}
    >
      <PagedList
        url={useListPath("connections")}
        filter="Filter connections"
        sortedBy={BY_LABEL}
        tools={<VhostFilter />}
        columns={columns}
        identify={byName}
        empty={
          <Empty title={ownOnly() ? "You have no connections" : "No connections"}>
            Clients appear here as soon as they connect.
          </Empty>
        }
      />
    </Page>
  );
}

function Close({ url }: { url: string }) {
  async function run({ text }: Entries) {
    // A header's value is bytes, which fetch takes as Latin-1 characters.
    const reason = String.fromCharCode(...new TextEncoder().encode(text("reason")));
    await send("DELETE", url, { headers: { "X-Reason": reason } });
    navigate(["connections"]);
    return "Closed the connection.";
  }
  return (
    <Action label="Close connection" title="Close this connection?" danger run={run}>
      <p>Messages that it has not acknowledged go back to their queues, and its exclusive queues are deleted.</p>
      <Input
        name="reason"
        label="Reason, for the client"
        hint="At most 235 bytes."
        initial="Closed by an operator"
        required
      />
    </Action>
  );
}

function Summary({ connection, url }: { connection: Connection; url: string }) {
  const facts = {
    Node: connection.node,
    Connected: dateTime(connection.connected_at),
    Protocol: connection.protocol,
    Authentication: connection.auth_mechanism,
    TLS: connection.ssl_protocol ?? "No",
    Heartbeat: connection.timeout > 0 ? `${connection.timeout} s` : "Off",
    "Largest frame": bytes(connection.frame_max),
  };
  return (
    <>
      <Stats>
        <Stat label="Channels" value={count(connection.channels)} />
        <Stat
          label="From client"
          value={flow(connection.recv_oct_details)}
          note={`${bytes(connection.recv_oct)} in all`}
        />
        <Stat
          label="To client"
          value={flow(connection.send_oct_details)}
          note={`${bytes(connection.send_oct)} in all`}
        />
      </Stats>
      {connection.protocol === "AMQP 1-0" && <Sessions url={`${url}/sessions`} />}
      {connection.protocol === "stream" && <ClientsOfConnection {...connection} />}
      <PagedList
        title="Channels"
        url={`${url}/channels`}
        sortedBy={BY_NUMBER}
        columns={channelColumns}
        identify={byName}
        empty={<Empty title="No channel is open" />}
      />
      {connection.subscriptions?.[0] && (
        <Card title="Subscriptions">
          <Subscriptions of={connection.subscriptions} />
        </Card>
      )}
      <div class="halves">
        <Card title="Details">
          <Facts facts={facts} />
        </Card>
        <Card title="Client properties">
          <FieldList fields={connection.client_properties} />
        </Card>
      </div>
    </>
  );
}

export function ConnectionPage({ name }: { name: string }) {
  const url = path`connections/${name}`;
  const resource = useResource<Connection>(url);
  const { data } = resource;
  const about = data && (
    <>
      <State state={data.state} /> {data.user_provided_name && `${name} · `}
      {nameText(data.user)} in virtual host {nameText(data.vhost)}
    </>
  );
  return (
    <Page
      title={data?.user_provided_name || name}
      within={["Connections", "connections"]}
      about={about}
      actions={data && (hasTag("administrator") || data.user === account.value?.name) && <Close url={url} />}
    >
      <Loaded resource={resource} missing="This connection has closed.">
        {(connection) => <Summary connection={connection} url={url} />}
      </Loaded>
    </Page>
  );
}
