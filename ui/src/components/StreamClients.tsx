// The publishers and consumers of the stream protocol, and what a stream keeps for them by name.
import { path } from "../api/client";
import type { Named } from "../api/types";
import { useResource } from "../api/useResource";
import { count, nameText } from "../lib/format";
import { countColumn, stateColumn } from "./columns";
import { NameLink, QueueLink } from "./links";
import { LocalList } from "./PagedList";
import { Empty } from "./states";
import type { Column } from "./Table";

interface Party {
  queue: Named;
  connection_details: { name: string };
}

interface Publisher extends Party {
  publisher_id: number;
  reference: string;
  published: number;
  confirmed: number;
  errored: number;
}

interface Consumer extends Party {
  subscription_id: number;
  properties: { name?: string };
  active: boolean;
  credits: number;
  consumed: number;
  offset: number;
  offset_lag: number;
}

type Tracking = Record<"offsets" | "offset_lags" | "writers", Record<string, number>>;

const places = {
  stream: {
    title: "Connection",
    sort: "connection_details.name",
    cell: ({ connection_details: { name } }) => <NameLink to={["connections", name]} label={name} />,
  },
  connection: { title: "Stream", sort: "queue.name", cell: ({ queue }) => <QueueLink {...queue} /> },
} satisfies Record<string, Column<Party>>;

function Publishers({ of, url }: { of: keyof typeof places; url: string }) {
  const columns: Column<Publisher>[] = [
    places[of],
    { title: "Name", sort: "reference", cell: ({ reference }) => reference && nameText(reference) },
    countColumn("Published", "published"),
    countColumn("Confirmed", "confirmed"),
    countColumn("Refused", "errored", true),
  ];
  return (
    <LocalList
      title="Stream publishers"
      rows={useResource<Publisher[]>(url)}
      scope="publishers-"
      columns={columns}
      identify={(row) => [row.connection_details.name, row.publisher_id]}
      empty={<Empty title="No publishers" />}
    />
  );
}

function Consumers({ of, url }: { of: keyof typeof places; url: string }) {
  const resource = useResource<Consumer[]>(url);
  const data = resource.data?.map((row) => ({ ...row, state: row.active ? "active" : "waiting" }));
  const columns: Column<Consumer & { state: string }>[] = [
    places[of],
    { title: "Name", sort: "properties.name", cell: ({ properties: { name } }) => name && nameText(name) },
    stateColumn,
    countColumn("Credit", "credits", true),
    countColumn("Consumed", "consumed", true),
    { title: "Offset", sort: "offset", numeric: true, cell: ({ offset, consumed }) => consumed > 0 && offset },
    countColumn("Behind by", "offset_lag"),
  ];
  return (
    <LocalList
      title="Stream consumers"
      rows={{ ...resource, data }}
      scope="stream-consumers-"
      columns={columns}
      identify={(row) => [row.connection_details.name, row.subscription_id]}
      empty={<Empty title="No consumers" />}
    />
  );
}

function Tracked({ vhost, name }: Named) {
  const resource = useResource<Tracking>(path`stream/${vhost}/${name}/tracking`);
  const rows = (kind: "offsets" | "writers") => ({
    ...resource,
    data:
      resource.data &&
      Object.entries(resource.data[kind]).map(([name, value]) => ({
        name,
        value,
        lag: resource.data!.offset_lags[name],
      })),
  });
  type Row = NonNullable<ReturnType<typeof rows>["data"]>[number];
  const named: Column<Row> = { title: "Name", sort: "name", cell: (row) => nameText(row.name) };
  const value = (title: string): Column<Row> => ({ title, sort: "value", numeric: true, cell: (row) => row.value });
  return (
    <div class="halves">
      <LocalList
        title="Stored offsets"
        rows={rows("offsets")}
        scope="offsets-"
        columns={[
          named,
          value("Offset"),
          { title: "Behind by", sort: "lag", numeric: true, cell: (r) => count(r.lag) },
        ]}
        identify={(row) => row.name}
        empty={<Empty title="No consumer has stored an offset" />}
      />
      <LocalList
        title="Named publishers"
        rows={rows("writers")}
        scope="writers-"
        columns={[named, value("Last publishing id")]}
        identify={(row) => row.name}
        empty={<Empty title="No publisher has used a name" />}
      />
    </div>
  );
}

export function ClientsOfStream({ vhost, name }: Named) {
  return (
    <>
      <Publishers of="stream" url={path`stream/publishers/${vhost}/${name}`} />
      <Consumers of="stream" url={path`stream/consumers/${vhost}/${name}`} />
      <Tracked vhost={vhost} name={name} />
    </>
  );
}

export function ClientsOfConnection({ vhost, name }: Named) {
  const url = path`stream/connections/${vhost}/${name}`;
  return (
    <>
      <Publishers of="connection" url={`${url}/publishers`} />
      <Consumers of="connection" url={`${url}/consumers`} />
    </>
  );
}
