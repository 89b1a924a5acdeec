import { useState } from "preact/hooks";
import { exchangePath, send } from "../api/client";
import type { Exchange, Feeder, Named, Overview, PageOf } from "../api/types";
import { useResource } from "../api/useResource";
import { Action, Delete } from "../components/Action";
import { BindingsFrom, BindingsTo } from "../components/Bindings";
import { byName, rateColumn } from "../components/columns";
import { Dependants, SourcesOf } from "../components/consequences";
import { Check, Choice, Input, Pairs, type Entries } from "../components/fields";
import { Badge, FieldList, Flags } from "../components/figures";
import { Flows } from "../components/Flows";
import { RateChart, WITH_HISTORY } from "../components/history";
import { Card, Page, Tabs } from "../components/layout";
import { ExchangeLink, exchangeView, explainHref, QueueLink } from "../components/links";
import { PagedList } from "../components/PagedList";
import { Empty, Loaded } from "../components/states";
import type { Column } from "../components/Table";
import { useListPath, vhostColumn, VhostField, VhostFilter } from "../components/vhosts";
import { count, exchangeLabel, nameText, quoted } from "../lib/format";
import { navigate } from "../lib/location";
import { Browser } from "../messages/Browser";
import { Publish } from "../messages/Publish";
import { routingType } from "../topology/graph";
import { exchangeArguments } from "./settingNames";

async function declare(entries: Entries) {
  const exchange = { vhost: entries.text("vhost"), name: entries.name("name") };
  const body = {
    type: entries.text("type"),
    durable: entries.flag("durable"),
    auto_delete: entries.flag("auto_delete"),
    internal: entries.flag("internal"),
    arguments: entries.fields("arguments"),
  };
  const { status } = await send("PUT", exchangePath(exchange.vhost, exchange.name), { body });
  navigate(exchangeView(exchange));
  return status === 201
    ? `Declared exchange ${quoted(exchange.name)}.`
    : `Exchange ${quoted(exchange.name)} already exists. Nothing changed.`;
}

const useTypes = () => useResource<Overview>("overview?columns=exchange_types", null).data?.exchange_types ?? [];

function TypeField() {
  const types = useTypes();
  const [chosen, setChosen] = useState<string>();
  const hint = (types.find(({ name }) => name === chosen) ?? types[0])?.description;
  const options = types.map(({ name }) => name);
  return <Choice name="type" label="Type" options={options} hint={hint} onChange={setChosen} required />;
}

function TypeMeaning({ type }: { type: string }) {
  const description = useTypes().find(({ name }) => name === type)?.description;
  return description ? <span>· {description}</span> : null;
}

function AddExchange() {
  return (
    <Action label="Add exchange" title="Add an exchange" look="primary" run={declare}>
      <Input name="name" label="Name" required />
      <div class="side-by-side">
        <VhostField />
        <TypeField />
      </div>
      <Check name="durable" label="Durable" on />
      <Check name="auto_delete" label="Delete it when its last binding is removed" />
      <Check name="internal" label="Internal: only other exchanges can send to it" />
      <Pairs name="arguments" label="Arguments" noun="argument" suggestions={exchangeArguments} />
    </Action>
  );
}

function features({ durable, auto_delete, internal, policy }: Exchange) {
  return <Flags flags={{ transient: !durable, "auto-delete": auto_delete, internal, [`policy ${policy}`]: policy }} />;
}

const columns: Column<Exchange>[] = [
  { title: "Name", sort: "name", cell: (exchange) => <ExchangeLink {...exchange} /> },
  vhostColumn,
  { title: "Type", sort: "type", cell: ({ type }) => <Badge>{type}</Badge> },
  { title: "Features", search: "auto_delete,internal,policy", minor: true, cell: features },
  rateColumn("In", "publish_in"),
  rateColumn("Out", "publish_out"),
];

export function ExchangesPage() {
  return (
    <Page title="Exchanges" actions={<AddExchange />}>
      <PagedList
        url={useListPath("exchanges")}
        filter="Filter exchanges"
        tools={<VhostFilter />}
        columns={columns}
        identify={byName}
        empty={<Empty title="No exchanges">You have no permissions in any virtual host.</Empty>}
      />
    </Page>
  );
}

const feederColumns: Column<Feeder>[] = [
  {
    title: "From",
    sort: "name",
    cell: (feeder) => (feeder.kind === "alternate" ? <ExchangeLink {...feeder} /> : <QueueLink {...feeder} />),
  },
  {
    title: "Sends",
    sort: "kind",
    cell: ({ kind }) => (kind === "alternate" ? "what it cannot route" : "its dead letters"),
  },
];

function Feeders({ url }: { url: string }) {
  const { data } = useResource<PageOf<Feeder>>(`${url}?page=1&page_size=1`);
  return !data?.total_count ? null : (
    <PagedList
      title="Also fed by"
      note="These send here by an argument or a policy, without a binding."
      scope="fed-"
      filter="Filter by name"
      url={url}
      columns={feederColumns}
      identify={({ kind, name }) => [kind, name]}
      empty={null}
    />
  );
}

function Summary({ exchange, url }: { exchange: Exchange; url: string }) {
  return (
    <>
      <div class="halves">
        <RateChart stats={exchange.message_stats} of={["publish_in", "publish_out"]} />
        {Object.keys(exchange.arguments).length > 0 && (
          <Card title="Arguments">
            <FieldList fields={exchange.arguments} />
          </Card>
        )}
      </div>
      <Flows title="Publishers" flows={exchange.incoming} />
      <Flows title="Routed to" flows={exchange.outgoing} />
      <Feeders url={`${url}/feeders`} />
      {exchange.name === "" ? (
        <Card title="Bindings">
          <Empty title="Every queue, by its name">The default exchange takes no other bindings.</Empty>
        </Card>
      ) : (
        <>
          <BindingsFrom from={exchange} url={`${url}/bindings/source`} />
          <BindingsTo to={exchange} type="exchange" url={`${url}/bindings/destination`} />
        </>
      )}
    </>
  );
}

function Actions({ exchange, url }: { exchange: Exchange; url: string }) {
  const builtIn = exchange.name === "" || exchange.name.startsWith("amq.");
  const warnings = (
    <>
      <Dependants url={url} />
      <SourcesOf vhost={exchange.vhost} url={`${url}/bindings/destination`} />
    </>
  );
  return (
    <>
      <a class="button" href={explainHref(exchange)}>
        Explain a route
      </a>
      {!exchange.internal && <Publish to={exchange} kind="exchange" />}
      {!builtIn && (
        <Delete what={`exchange ${quoted(exchange.name)}`} url={url} then={["exchanges"]} warnings={warnings}>
          Its bindings go with it
          {exchange.type === "x-delayed-message" &&
            `, as do the messages that it is delaying (${count(exchange.messages_delayed)} now)`}
          {routingType(exchange) === "x-recent-history" && ", and so does its history of recent messages"}. This cannot
          be undone.
        </Delete>
      )}
    </>
  );
}

export function ExchangePage({ vhost, name, tab }: Named & { tab?: string }) {
  const url = exchangePath(vhost, name);
  const resource = useResource<Exchange>(url + WITH_HISTORY);
  const { data } = resource;
  const about = data && (
    <>
      <Badge>{data.type}</Badge> {features(data)} in virtual host {nameText(vhost)}
      {data.alternate_exchange !== undefined && (
        <span>
          with the alternate exchange <ExchangeLink vhost={vhost} name={data.alternate_exchange} />
        </span>
      )}
      {data.name !== "" && <TypeMeaning type={data.type} />}
    </>
  );
  return (
    <Page
      title={exchangeLabel(data?.name ?? name)}
      within={["Exchanges", "exchanges"]}
      about={about}
      actions={data && <Actions exchange={data} url={url} />}
    >
      <Loaded resource={resource} missing={`Virtual host ${quoted(vhost)} has no exchange of this name.`}>
        {(exchange) => {
          const summary = <Summary exchange={exchange} url={url} />;
          if (exchange.type !== "x-delayed-message") return summary;
          const waiting = <Browser title="Waiting messages" vhost={vhost} url={url} />;
          const tabs = [
            { id: "", label: "Overview", view: summary },
            { id: "messages", label: "Messages", view: waiting },
          ];
          return <Tabs base={exchangeView(exchange)} current={tab} tabs={tabs} />;
        }}
      </Loaded>
    </Page>
  );
}
