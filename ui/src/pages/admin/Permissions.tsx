import { api, path } from "../../api/client";
import type { Permission, TopicPermission } from "../../api/types";
import { Action, Delete } from "../../components/Action";
import { codeColumn, textColumn } from "../../components/columns";
import { Input, type Entries } from "../../components/fields";
import { PagedList } from "../../components/PagedList";
import { Empty } from "../../components/states";
import type { Column } from "../../components/Table";
import { UserField, VhostField } from "../../components/vhosts";
import { exchangeLabel } from "../../lib/format";

type Grant = Permission & TopicPermission;

interface Kind {
  title: string;
  note: string;
  noun: string;
  list: string;
  /** Whether there is one for each exchange. */
  byExchange: boolean;
  patterns: [label: string, member: "configure" | "write" | "read"][];
}

const kinds: Kind[] = [
  {
    title: "Permissions",
    note: "Regular expressions for the names of queues and exchanges. An empty one allows nothing.",
    noun: "permission",
    list: "permissions",
    byExchange: false,
    patterns: [
      ["Configure", "configure"],
      ["Write", "write"],
      ["Read", "read"],
    ],
  },
  {
    title: "Topic permissions",
    note: "Regular expressions for routing keys. Without one, every key is allowed.",
    noun: "topic permission",
    list: "topic-permissions",
    byExchange: true,
    patterns: [
      ["Write", "write"],
      ["Read", "read"],
    ],
  },
];

function SetGrant({ kind, grant }: { kind: Kind; grant?: Grant }) {
  async function run({ text }: Entries) {
    const { vhost, user, exchange } = grant ?? { vhost: text("vhost"), user: text("user"), exchange: text("exchange") };
    const patterns = Object.fromEntries(kind.patterns.map(([, member]) => [member, text(member)]));
    await api.put(path`${kind.list}/${vhost}/${user}`, kind.byExchange ? { ...patterns, exchange } : patterns);
    return `Saved the ${kind.noun} of “${user}”.`;
  }
  const label = grant ? "Edit" : `Set ${kind.noun}`;
  const title = grant ? `Edit the ${kind.noun} of “${grant.user}” in “${grant.vhost}”` : `Set a ${kind.noun}`;
  return (
    <Action label={label} title={title} submit="Save" look={grant ? "quiet" : undefined} run={run}>
      {!grant && (
        <div class="side-by-side">
          <UserField />
          <VhostField />
        </div>
      )}
      {!grant && kind.byExchange && <Input name="exchange" label="Exchange" required />}
      {kind.patterns.map(([name, member]) => (
        <Input name={member} label={name} initial={grant?.[member] ?? ".*"} />
      ))}
    </Action>
  );
}

function GrantActions({ kind, grant }: { kind: Kind; grant: Grant }) {
  const url = path`${kind.list}/${grant.vhost}/${grant.user}`;
  return (
    <>
      <SetGrant kind={kind} grant={grant} />
      <Delete
        what={`the ${kind.noun} of “${grant.user}” in “${grant.vhost}”`}
        url={kind.byExchange ? url + path`/${grant.exchange || "amq.default"}` : url}
      >
        {kind.byExchange
          ? `The user will be free to use any routing key with “${exchangeLabel(grant.exchange)}”.`
          : "The user will no longer be able to use this virtual host."}
      </Delete>
    </>
  );
}

function Grants({ kind }: { kind: Kind }) {
  const columns: Column<Grant>[] = [
    textColumn("User", "user"),
    textColumn("Virtual host", "vhost"),
    ...(kind.byExchange ? [textColumn("Exchange", "exchange")] : []),
    ...kind.patterns.map(([label, member]) => codeColumn(label, member)),
    { title: "", cell: (grant) => <GrantActions kind={kind} grant={grant} /> },
  ];
  return (
    <PagedList
      title={kind.title}
      note={kind.note}
      actions={<SetGrant kind={kind} />}
      url={kind.list}
      scope={`${kind.list}-`}
      columns={columns}
      identify={({ vhost, user, exchange }) => [vhost, user, exchange]}
      empty={<Empty title={`No ${kind.noun}s`} />}
    />
  );
}

export const Permissions = () => (
  <>
    {kinds.map((kind) => (
      <Grants kind={kind} />
    ))}
  </>
);
