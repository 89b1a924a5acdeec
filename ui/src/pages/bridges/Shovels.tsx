import { api, hasTag, path } from "../../api/client";
import { Action, Delete } from "../../components/Action";
import { byName, textColumn } from "../../components/columns";
import { Choice, Input, Pairs, type Entries } from "../../components/fields";
import { PagedList } from "../../components/PagedList";
import { Empty } from "../../components/states";
import type { Column } from "../../components/Table";
import { vhostColumn, VhostField } from "../../components/vhosts";
import { quoted } from "../../lib/format";
import { End, LinkState, progressColumn, Restart, URI_HINT, type Link } from "./link";

type Side = "src" | "dest";

type Shovel = Link &
  Record<`${Side}_uri`, string> &
  Partial<Record<`${Side}_${"queue" | "exchange" | "exchange_key" | "address"}`, string>> & {
    name: string;
    state: string;
    reason?: string;
  };

const KINDS = ["queue", "exchange", "AMQP 1.0 address"];

const otherKeys = [
  "ack-mode",
  "dest-add-forward-headers",
  "dest-exchange-key",
  "reconnect-delay",
  "src-consumer-args",
  "src-delete-after",
  "src-exchange-key",
  "src-prefetch-count",
];

function endOf(entries: Entries, side: Side) {
  const [kind, name] = [entries.text(`${side}-kind`), entries.text(`${side}-name`)];
  const place =
    kind === KINDS[2] ? { [`${side}-protocol`]: "amqp10", [`${side}-address`]: name } : { [`${side}-${kind}`]: name };
  return { [`${side}-uri`]: entries.text(`${side}-uri`).trim(), ...place };
}

async function define(entries: Entries) {
  const [vhost, name] = [entries.text("vhost"), entries.name("name")];
  const value = { ...endOf(entries, "src"), ...endOf(entries, "dest"), ...entries.fields("settings") };
  await api.put(path`parameters/shovel/${vhost}/${name}`, { value });
  return `Added shovel ${quoted(name)}.`;
}

function EndFields({ side, label }: { side: Side; label: string }) {
  return (
    <>
      <Input name={`${side}-uri`} label={`${label} URI`} hint={side === "src" ? URI_HINT : undefined} required />
      <div class="side-by-side">
        <Choice name={`${side}-kind`} label={`${label} kind`} options={KINDS} />
        <Input name={`${side}-name`} label={`${label} name`} required />
      </div>
    </>
  );
}

function AddShovel() {
  return (
    <Action label="Add shovel" title="Add a shovel" run={define}>
      <div class="side-by-side">
        <Input name="name" label="Name" required />
        <VhostField />
      </div>
      <EndFields side="src" label="Source" />
      <EndFields side="dest" label="Destination" />
      <Pairs name="settings" label="Other settings" noun="setting" suggestions={otherKeys} />
    </Action>
  );
}

function placeOf(shovel: Shovel, side: Side): string {
  const key = shovel[`${side}_exchange_key`];
  for (const kind of ["queue", "exchange", "address"] as const) {
    const name = shovel[`${side}_${kind}`];
    if (name !== undefined) return `${kind} ${quoted(name)}${key === undefined ? "" : `, key ${quoted(key)}`}`;
  }
  return "each message's own exchange";
}

const endsColumn: Column<Shovel> = {
  title: "From and to",
  search: "src_uri,src_queue,src_exchange,src_address,dest_uri,dest_queue,dest_exchange,dest_address",
  cell: (shovel) => (
    <>
      <End uri={shovel.src_uri} what={placeOf(shovel, "src")} />
      <End uri={shovel.dest_uri} what={`→ ${placeOf(shovel, "dest")}`} />
    </>
  ),
};

function actions({ vhost, name }: Shovel) {
  const [what, url] = [`shovel ${quoted(name)}`, path`shovels/vhost/${vhost}/${name}`];
  return (
    <>
      <Restart what={what} url={`${url}/restart`} />
      <Delete what={what} url={url}>
        What it has not moved stays in its source queue. A shovel from an exchange has a queue of its own, which goes
        with it.
      </Delete>
    </>
  );
}

const columns: Column<Shovel>[] = [
  textColumn("Name", "name"),
  vhostColumn,
  endsColumn,
  { title: "State", sort: "state", cell: (row) => <LinkState link={row} state={row.state} problem={row.reason} /> },
  progressColumn,
  { title: "", cell: (shovel) => hasTag("policymaker") && actions(shovel) },
];

export const Shovels = () => (
  <PagedList
    title="Shovels"
    note="Each moves messages from a queue or an exchange to another, in this broker or between two."
    actions={hasTag("policymaker") && <AddShovel />}
    url="shovels"
    filter="Filter shovels"
    columns={columns}
    identify={byName}
    empty={<Empty title="No shovels" />}
  />
);
