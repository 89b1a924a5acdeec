import { api, path } from "../../api/client";
import { useResource } from "../../api/useResource";
import { Action, Delete } from "../../components/Action";
import { textColumn } from "../../components/columns";
import { Choice, Input, type Entries } from "../../components/fields";
import { Card } from "../../components/layout";
import { Empty, Loaded } from "../../components/states";
import { Table, type Column } from "../../components/Table";
import { UserField, VhostField } from "../../components/vhosts";
import { count } from "../../lib/format";

interface Kind {
  label: string;
  owner: "vhost" | "user";
  names: string[];
}

interface Limit {
  owner: string;
  name: string;
  value: number;
}

type Answer = Record<Kind["owner"], string> & { value: Record<string, number> };

function SetLimit({ kind }: { kind: Kind }) {
  async function run({ text, number }: Entries) {
    await api.put(path`${kind.owner}-limits/${text(kind.owner)}/${text("limit")}`, { value: number("value") });
    return `Set ${text("limit")}.`;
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

function LimitList(kind: Kind) {
  const remove = ({ owner, name }: Limit) => (
    <Delete what={`${name} of “${owner}”`} url={path`${kind.owner}-limits/${owner}/${name}`}>
      There will be no such limit any more.
    </Delete>
  );
  const columns: Column<Limit>[] = [
    textColumn(kind.label, "owner"),
    textColumn("Limit", "name"),
    { title: "Value", numeric: true, cell: ({ value }) => (value < 0 ? "unlimited" : count(value)) },
    { title: "", cell: remove },
  ];
  const limitsOf = (answer: Answer) =>
    Object.entries(answer.value).map(([name, value]) => ({ owner: answer[kind.owner], name, value }));
  return (
    <Card title={`${kind.label} limits`} actions={<SetLimit kind={kind} />}>
      <Loaded resource={useResource<Answer[]>(`${kind.owner}-limits`)}>
        {(answers) => (
          <Table
            columns={columns}
            rows={answers.flatMap(limitsOf)}
            identify={({ owner, name }) => [owner, name]}
            empty={<Empty title="No limits" />}
          />
        )}
      </Loaded>
    </Card>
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
