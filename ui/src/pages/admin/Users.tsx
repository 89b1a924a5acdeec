import { api, path } from "../../api/client";
import type { User } from "../../api/types";
import { Action, Delete } from "../../components/Action";
import { byName, textColumn } from "../../components/columns";
import { Check, Input, type Entries } from "../../components/fields";
import { Flags } from "../../components/figures";
import { PagedList } from "../../components/PagedList";
import { Empty } from "../../components/states";
import type { Column } from "../../components/Table";
import { quoted } from "../../lib/format";

const tagHints = new Map([
  ["management", "Uses the console, in its own virtual hosts."],
  ["policymaker", "Also sets policies there."],
  ["monitoring", "Sees every virtual host, connection and node."],
  ["administrator", "Does everything."],
]);

function TagFields({ held = [] }: { held?: string[] }) {
  return (
    <fieldset>
      <legend>Tags</legend>
      {[...new Set([...tagHints.keys(), ...held])].map((tag) => (
        <Check name="tags" value={tag} label={tag} hint={tagHints.get(tag)} on={held.includes(tag)} />
      ))}
    </fieldset>
  );
}

function AddUser() {
  async function run({ name, text, all }: Entries) {
    await api.put(path`users/${name("name")}`, { password: text("password"), tags: all("tags") });
    return `Added user ${quoted(name("name"))}. Give it permissions next.`;
  }
  return (
    <Action label="Add user" title="Add a user" look="primary" run={run}>
      <Input name="name" label="Name" required />
      <Input name="password" label="Password" type="password" autocomplete="new-password" required />
      <TagFields />
    </Action>
  );
}

function UserActions({ name, tags, version }: User) {
  const url = path`users/${name}`;
  async function save({ text, all }: Entries) {
    await api.put(url, { password: text("password") || undefined, tags: all("tags") }, version);
    return `Saved user ${quoted(name)}.`;
  }
  return (
    <>
      <Action label="Edit" title={`Edit user ${quoted(name)}`} submit="Save" look="quiet" run={save}>
        <Input
          name="password"
          label="New password"
          type="password"
          autocomplete="new-password"
          placeholder="Unchanged"
        />
        <TagFields held={tags} />
      </Action>
      <Delete what={`user ${quoted(name)}`} url={url} version={version}>
        Its permissions will be removed and its connections closed.
      </Delete>
    </>
  );
}

const columns: Column<User>[] = [
  textColumn("Name", "name"),
  {
    title: "Tags",
    sort: "tags",
    cell: ({ tags }) => <Flags flags={Object.fromEntries(tags.map((tag) => [tag, true]))} />,
  },
  { title: "", cell: (user) => <UserActions {...user} /> },
];

export function Users() {
  return (
    <PagedList
      title="Users"
      note="Tags open the console and the HTTP API. Permissions open virtual hosts."
      actions={<AddUser />}
      url="users"
      details
      filter="Filter users"
      columns={columns}
      identify={byName}
      empty={<Empty title="No users" />}
    />
  );
}
