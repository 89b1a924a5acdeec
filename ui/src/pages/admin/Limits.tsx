import { api, path } from "../../api/client";
import type { Versioned } from "../../api/types";
import { useResource } from "../../api/useResource";
import { Action, Delete } from "../../components/Action";
import { textColumn } from "../../components/columns";
import { Choice, Input, type Entries } from "../../components/fields";
import { LocalList } from "../../components/PagedList";
import { Empty } from "../../components/states";
import type { Column } from "../../components/Table";
import { UserField, VhostField } from "../../components/vhosts";
import { count, quoted, valueText } from "../../lib/format";

interface Kind {
  label: string;
  owner: "vhost" | "user";
  names: string[];
}

interface Limit extends Versioned {
  owner: string;
  name: string;
  value: number;
}

type Answer = Record<Kind["owner"], string> & { value: Record<string, number>; versions: Record<string, string> };

const urlOf = (kind: Kind, owner: string, name: string) => path`${kind.owner}-limits/${owner}/${name}`;

function SetLimit({ kind }: { kind: Kind }) {
  async function run({ text, exactNumber }: Entries) {
    await api.put(urlOf(kind, text(kind.owner), text("limit")), { value: exactNumber("value") });
    return `Set ${text("limit")} of ${quoted(text(kind.owner))}.`;
  }
  return (
    <Action label="Set limit" title={`Limit a ${kind.label.toLowerCase()}`} submit="Save" run={run}>
      {kind.owner === "vhost" ? <VhostField /> : <UserField />}
      <div class="side-by-side">
        <Choice name="limit" label="Limit" options={kind.names} />
        <Input name="value" label="Value" type="number" min={0} required />
      </div>
    </Action>
  );
}

function LimitActions({ kind, limit: { owner, name, value, version } }: { kind: Kind; limit: Limit }) {
  const [what, url] = [`${name} of ${quoted(owner)}`, urlOf(kind, owner, name)];
  async function save({ exactNumber }: Entries) {
    await api.put(url, { value: exactNumber("value") }, version);
    return `Saved ${what}.`;
  }
  return (
    <>
      <Action label="Edit" title={`Edit ${what}`} submit="Save" look="quiet" run={save}>
        <Input name="value" label="Value" type="number" min={0} initial={valueText(value)} required />
      </Action>
      <Delete what={what} url={url} version={version}>
        There will be no such limit any more.
      </Delete>
    </>
  );
}

function LimitList(kind: Kind) {
  const resource = useResource<Answer[]>(`${kind.owner}-limits?details=true`);
  const limitsOf = ({ value, versions, [kind.owner]: owner }: Answer) =>
    Object.entries(value).map(([name, value]) => ({ owner, name, value, version: versions[name]! }));
  const columns: Column<Limit>[] = [
    textColumn(kind.label, "owner"),
    textColumn("Limit", "name"),
    {
      title: "Value",
      sort: "value",
      numeric: true,
      cell: ({ value }) => (valueText(value).startsWith("-") ? "unlimited" : count(value)),
    },
    { title: "", cell: (limit) => <LimitActions kind={kind} limit={limit} /> },
  ];
  return (
    <LocalList
      title={`${kind.label} limits`}
      actions={<SetLimit kind={kind} />}
      rows={{ ...resource, data: resource.data?.flatMap(limitsOf) }}
      scope={`${kind.owner}-`}
      filter={`Filter ${kind.label.toLowerCase()} limits`}
      columns={columns}
      identify={({ owner, name }) => [owner, name]}
      empty={<Empty title="No limits" />}
    />
  );
}

export function Limits() {
  return (
    <>
      <LimitList label="Virtual host" owner="vhost" names={["max-connections", "max-queues"]} />
      <LimitList label="User" owner="user" names={["max-connections", "max-channels"]} />
    </>
  );
}
