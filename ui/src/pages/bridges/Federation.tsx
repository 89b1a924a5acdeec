import { api, hasTag, path } from "../../api/client";
import type { Fields, Named } from "../../api/types";
import { Action, Delete } from "../../components/Action";
import { byName, textColumn } from "../../components/columns";
import { Input, Pairs, type Entries } from "../../components/fields";
import { FieldChips } from "../../components/figures";
import { ExchangeLink, QueueLink } from "../../components/links";
import { PagedList } from "../../components/PagedList";
import { Empty } from "../../components/states";
import type { Column } from "../../components/Table";
import { vhostColumn, VhostField } from "../../components/vhosts";
import { nameText, quoted } from "../../lib/format";
import { End, LinkState, progressColumn, Restart, URI_HINT, type Link } from "./link";

interface FederationLink extends Link {
  type: "exchange" | "queue";
  exchange?: string;
  queue?: string;
  upstream: string;
  uri: string;
  status: string;
  error?: string;
}

interface Upstream extends Named {
  value: Fields & { uri: string | string[] };
}

function Subject({ type, vhost, exchange = "", queue = "" }: FederationLink) {
  return (
    <>
      {type === "queue" ? <QueueLink vhost={vhost} name={queue} /> : <ExchangeLink vhost={vhost} name={exchange} />}
      <small>{type}</small>
    </>
  );
}

function restart({ vhost, id, node, upstream }: FederationLink) {
  const url = path`federation-links/vhost/${vhost}/${id}/${node ?? "any"}/restart`;
  return <Restart what={`the link to ${quoted(upstream)}`} url={url} />;
}

const linkColumns: Column<FederationLink>[] = [
  { title: "Federated", sort: "exchange,queue", cell: (link) => <Subject {...link} /> },
  vhostColumn,
  { title: "Upstream", sort: "upstream", cell: (link) => <End uri={link.uri} what={nameText(link.upstream)} /> },
  { title: "State", sort: "status", cell: (row) => <LinkState link={row} state={row.status} problem={row.error} /> },
  progressColumn,
  { title: "", cell: (link) => hasTag("policymaker") && restart(link) },
];

const otherKeys = ["exchange", "expires", "max-hops", "message-ttl", "prefetch-count", "queue", "queue-type"];

async function define(entries: Entries) {
  const [vhost, name] = [entries.text("vhost"), entries.name("name")];
  const value = { uri: entries.text("uri").trim(), ...entries.fields("settings") };
  await api.put(path`parameters/federation-upstream/${vhost}/${name}`, { value });
  return `Added upstream ${quoted(name)}. A policy with the key federation-upstream puts it to use.`;
}

function AddUpstream() {
  return (
    <Action label="Add upstream" title="Add an upstream" run={define}>
      <div class="side-by-side">
        <Input name="name" label="Name" required />
        <VhostField />
      </div>
      <Input name="uri" label="URI" hint={URI_HINT} required />
      <Pairs name="settings" label="Other settings" noun="setting" suggestions={otherKeys} />
    </Action>
  );
}

/** The options may hold a key's password. */
const withoutSecrets = (uri: string) => uri.replace(/\?.*/s, "").replace(/\/\/[^/]*@/, "//");

const upstreamColumns: Column<Upstream>[] = [
  textColumn("Name", "name"),
  vhostColumn,
  {
    title: "URI",
    cell: ({ value }) => [value.uri].flat().map((uri) => <div class="name">{nameText(withoutSecrets(uri))}</div>),
  },
  { title: "Settings", minor: true, cell: ({ value: { uri: _, ...others } }) => <FieldChips fields={others} /> },
  {
    title: "",
    cell: ({ vhost, name }) => (
      <Delete what={`upstream ${quoted(name)}`} url={path`parameters/federation-upstream/${vhost}/${name}`}>
        Its links stop. Those of exchanges delete their queues upstream, with the messages that wait there.
      </Delete>
    ),
  },
];

export const Federation = () => (
  <>
    <PagedList
      title="Links"
      note="One for each exchange or queue and each upstream that its policy names."
      url="federation-links"
      filter="Filter links"
      columns={linkColumns}
      identify={({ vhost, id }) => [vhost, id]}
      empty={<Empty title="No links">Add an upstream, and set a policy with the key federation-upstream.</Empty>}
    />
    {hasTag("policymaker") && (
      <PagedList
        title="Upstreams"
        actions={<AddUpstream />}
        url="parameters/federation-upstream"
        scope="upstreams-"
        columns={upstreamColumns}
        identify={byName}
        empty={<Empty title="No upstreams" />}
      />
    )}
  </>
);
