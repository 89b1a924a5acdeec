import { useState } from "preact/hooks";
import { api, path } from "../../api/client";
import type { Permission, TopicPermission } from "../../api/types";
import { useResource } from "../../api/useResource";
import { Action, Delete } from "../../components/Action";
import { codeColumn, textColumn } from "../../components/columns";
import { Input, type Entries } from "../../components/fields";
import { PagedList } from "../../components/PagedList";
import { Caution, Empty, Loaded } from "../../components/states";
import type { Column } from "../../components/Table";
import { announceFailure } from "../../components/Toast";
import { UserField, VhostField } from "../../components/vhosts";
import { exchangeLabel, quoted } from "../../lib/format";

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

const whose = ({ user, vhost }: Pick<Grant, "user" | "vhost">) => `of ${quoted(user)} in ${quoted(vhost)}`;

function PatternFields({ kind, grant }: { kind: Kind; grant?: Grant }) {
  return (
    <>
      <input type="hidden" name="version" value={grant?.version ?? ""} />
      {kind.patterns.map(([name, member]) => (
        <Input name={member} label={name} placeholder="Nothing" initial={grant?.[member]} />
      ))}
      <small>An empty pattern allows nothing, and .* everything.</small>
    </>
  );
}

/** Starts from what the user has there, so that a field that is left alone stays as it is. */
function CurrentPatterns({ kind, user, vhost, exchange }: { kind: Kind } & Pick<Grant, "user" | "vhost" | "exchange">) {
  return (
    <Loaded resource={useResource<Grant[]>(path`users/${user}/${kind.list}?details=true`, null)}>
      {(grants) => {
        const grant = grants.find((g) => g.vhost === vhost && (!kind.byExchange || g.exchange === exchange));
        return (
          <>
            {grant && <Caution>The user has this {kind.noun} already. Saving changes it.</Caution>}
            <PatternFields key={grant?.version} kind={kind} grant={grant} />
          </>
        );
      }}
    </Loaded>
  );
}

function NewGrantFields({ kind }: { kind: Kind }) {
  const [user, setUser] = useState("");
  const [vhost, setVhost] = useState("");
  const [exchange, setExchange] = useState("");
  return (
    <>
      <div class="side-by-side">
        <UserField onChange={setUser} />
        <VhostField onChange={setVhost} />
      </div>
      {kind.byExchange && (
        <Input name="exchange" label="Exchange" onInput={(event) => setExchange(event.currentTarget.value)} required />
      )}
      {user && vhost && <CurrentPatterns key={user} {...{ kind, user, vhost, exchange }} />}
    </>
  );
}

function SetGrant({ kind, grant }: { kind: Kind; grant?: Grant }) {
  async function run({ text, flag }: Entries) {
    if (!flag("version")) throw new Error("The user's permissions have not been read yet.");
    const { vhost, user, exchange } = grant ?? { vhost: text("vhost"), user: text("user"), exchange: text("exchange") };
    const patterns = Object.fromEntries(kind.patterns.map(([, member]) => [member, text(member)]));
    const body = kind.byExchange ? { ...patterns, exchange } : patterns;
    const answer = await api.put<{ warning: string } | null>(
      path`${kind.list}/${vhost}/${user}`,
      body,
      text("version"),
    );
    if (answer) announceFailure(answer.warning);
    return `Saved the ${kind.noun} ${whose({ user, vhost })}.`;
  }
  const label = grant ? "Edit" : `Set ${kind.noun}`;
  const title = grant ? `Edit the ${kind.noun} ${whose(grant)}` : `Set a ${kind.noun}`;
  return (
    <Action label={label} title={title} submit="Save" look={grant ? "quiet" : undefined} run={run}>
      {grant && kind.byExchange && <p>For exchange {quoted(exchangeLabel(grant.exchange))}.</p>}
      {grant ? <PatternFields kind={kind} grant={grant} /> : <NewGrantFields kind={kind} />}
    </Action>
  );
}

function GrantActions({ kind, grant }: { kind: Kind; grant: Grant }) {
  const url = path`${kind.list}/${grant.vhost}/${grant.user}`;
  return (
    <>
      <SetGrant kind={kind} grant={grant} />
      <Delete
        what={`the ${kind.noun} ${whose(grant)}`}
        version={grant.version}
        url={kind.byExchange ? url + path`/${grant.exchange || "amq.default"}` : url}
      >
        {kind.byExchange
          ? `The user will be free to use any routing key with ${quoted(exchangeLabel(grant.exchange))}.`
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
      details
      filter={`Filter ${kind.noun}s`}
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
