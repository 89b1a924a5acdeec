import { api, hasTag, path } from "../../api/client";
import type { Named, Policy } from "../../api/types";
import { Action, Delete } from "../../components/Action";
import { byName, codeColumn, countColumn, textColumn } from "../../components/columns";
import { Choice, Input, Pairs, type Entries } from "../../components/fields";
import { FieldChips } from "../../components/figures";
import { PagedList } from "../../components/PagedList";
import { Empty } from "../../components/states";
import type { Column } from "../../components/Table";
import { vhostColumn, VhostField } from "../../components/vhosts";
import { nameText, quoted, valueText } from "../../lib/format";
import { policyKeys } from "../settingNames";

const queueTargets = ["queues", "classic_queues", "quorum_queues", "streams"];

const kinds = [
  {
    title: "Policies",
    note: "Of those that match a queue or an exchange, only the one with the highest priority applies.",
    noun: "policy",
    list: "policies",
    targets: [...queueTargets, "exchanges", "all"],
    needs: "policymaker",
  },
  {
    title: "Operator policies",
    note: "These cap what arguments and policies may ask for.",
    noun: "operator policy",
    list: "operator-policies",
    targets: queueTargets,
    needs: "administrator",
  },
] as const;

type Kind = (typeof kinds)[number];

const nameIn = ({ vhost, name }: Named) => `${quoted(name)} in ${quoted(vhost)}`;

function SetPolicy({ kind, policy }: { kind: Kind; policy?: Policy }) {
  async function run(entries: Entries) {
    const { vhost, name } = policy ?? { vhost: entries.text("vhost"), name: entries.name("name") };
    const body = {
      pattern: entries.text("pattern"),
      "apply-to": entries.text("target"),
      priority: entries.exactNumber("priority"),
      definition: entries.fields("definition"),
    };
    await api.put(path`${kind.list}/${vhost}/${name}`, body, policy?.version);
    return `Saved ${kind.noun} ${nameIn({ vhost, name })}.`;
  }
  const label = policy ? "Edit" : `Set ${kind.noun}`;
  const title = policy ? `Edit ${kind.noun} ${nameIn(policy)}` : label;
  const targets = [...new Set([...kind.targets, policy?.["apply-to"] ?? "queues"])];
  return (
    <Action label={label} title={title} submit="Save" look={policy ? "quiet" : undefined} run={run}>
      {!policy && (
        <div class="side-by-side">
          <Input name="name" label="Name" required />
          <VhostField />
        </div>
      )}
      <Input
        name="pattern"
        label="Pattern"
        hint="A regular expression for names: .* matches all."
        initial={policy && (policy.pattern || ".*")}
        required
      />
      <div class="side-by-side">
        <Choice name="target" label="Applies to" options={targets} initial={policy?.["apply-to"]} />
        <Input name="priority" label="Priority" type="number" initial={valueText(policy?.priority ?? 0)} />
      </div>
      <Pairs
        name="definition"
        label="Definition"
        noun="setting"
        initial={policy?.definition}
        suggestions={policyKeys}
      />
    </Action>
  );
}

function definition({ definition, skips }: Policy) {
  return (
    <>
      <FieldChips fields={definition} />
      {Object.entries(skips).map(([type, key]) => (
        <small>
          Skips {type === "stream" ? "streams" : `${type} queues`}, because of {key}.
        </small>
      ))}
    </>
  );
}

function PolicyList({ kind }: { kind: Kind }) {
  const actions = (policy: Policy) => (
    <>
      <SetPolicy kind={kind} policy={policy} />
      <Delete
        what={`${kind.noun} ${nameIn(policy)}`}
        version={policy.version}
        url={path`${kind.list}/${policy.vhost}/${policy.name}`}
      >
        Its settings stop applying at once, and another that matches may take its place.
      </Delete>
    </>
  );
  const mayChange = hasTag(kind.needs);
  const columns: Column<Policy>[] = [
    textColumn("Name", "name"),
    vhostColumn,
    {
      ...codeColumn("Pattern", "pattern"),
      cell: ({ pattern }) => <code class="name">{nameText(pattern) || ".*"}</code>,
    },
    textColumn("Applies to", "apply-to", true),
    countColumn("Priority", "priority", true),
    { title: "Definition", sort: "definition", cell: definition },
    { title: "", cell: (policy) => mayChange && actions(policy) },
  ];
  return (
    <PagedList
      title={kind.title}
      note={kind.note}
      actions={mayChange && <SetPolicy kind={kind} />}
      url={kind.list}
      details
      filter={`Filter ${kind.title.toLowerCase()}`}
      scope={`${kind.list}-`}
      columns={columns}
      identify={byName}
      empty={<Empty title={`No ${kind.title.toLowerCase()}`} />}
    />
  );
}

export const Policies = () => (
  <>
    {kinds.map((kind) => (
      <PolicyList kind={kind} />
    ))}
  </>
);
