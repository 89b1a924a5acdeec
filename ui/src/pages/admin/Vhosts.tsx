import { api, path } from "../../api/client";
import type { Overview, Vhost } from "../../api/types";
import { useResource } from "../../api/useResource";
import { Action, Delete } from "../../components/Action";
import { byName, countColumn, textColumn } from "../../components/columns";
import { Choice, Input, type Entries } from "../../components/fields";
import { Badge } from "../../components/figures";
import { PagedList } from "../../components/PagedList";
import { Empty } from "../../components/states";
import type { Column } from "../../components/Table";
import { quoted } from "../../lib/format";

const settingsOf = ({ text }: Entries) => ({ description: text("description"), default_queue_type: text("type") });

function SettingFields({ vhost }: { vhost?: Vhost }) {
  const inherited = useResource<Overview>("overview?columns=default_queue_type", null).data?.default_queue_type;
  const types = ["classic", "quorum", "stream"];
  return (
    <>
      <Input name="description" label="Description" initial={vhost?.description} />
      <Choice
        name="type"
        label="Default queue type"
        none={`as the broker says${inherited ? `: ${inherited}` : ""}`}
        options={types}
        initial={vhost?.inherits_queue_type ? "" : vhost?.default_queue_type}
      />
    </>
  );
}

function AddVhost() {
  async function run(entries: Entries) {
    await api.put(path`vhosts/${entries.name("name")}`, settingsOf(entries));
    return `Added virtual host ${quoted(entries.name("name"))}.`;
  }
  return (
    <Action label="Add virtual host" title="Add a virtual host" look="primary" run={run}>
      <Input name="name" label="Name" required />
      <SettingFields />
    </Action>
  );
}

function VhostActions({ vhost }: { vhost: Vhost }) {
  const url = path`vhosts/${vhost.name}`;
  async function save(entries: Entries) {
    await api.put(url, settingsOf(entries), vhost.version);
    return `Saved virtual host ${quoted(vhost.name)}.`;
  }
  return (
    <>
      <Action label="Edit" title={`Edit virtual host ${quoted(vhost.name)}`} submit="Save" look="quiet" run={save}>
        <SettingFields vhost={vhost} />
      </Action>
      {vhost.protected_from_deletion ? (
        <Badge>protected</Badge>
      ) : (
        <Delete what={`virtual host ${quoted(vhost.name)}`} url={url} version={vhost.version}>
          All its queues, messages, exchanges, policies and permissions will be deleted. This cannot be undone.
        </Delete>
      )}
    </>
  );
}

const columns: Column<Vhost>[] = [
  textColumn("Name", "name"),
  {
    title: "Description",
    sort: "description",
    minor: true,
    cell: ({ description }) => <span class="name">{description}</span>,
  },
  textColumn("Default queue type", "default_queue_type", true),
  countColumn("Ready", "messages_ready"),
  countColumn("Unacked", "messages_unacknowledged", true),
  { title: "", cell: (vhost) => <VhostActions vhost={vhost} /> },
];

export function Vhosts() {
  return (
    <PagedList
      title="Virtual hosts"
      note="Each has its own queues, exchanges, policies and permissions."
      actions={<AddVhost />}
      url="vhosts"
      details
      filter="Filter virtual hosts"
      columns={columns}
      identify={byName}
      empty={<Empty title="No virtual hosts">Clients cannot connect until there is one.</Empty>}
    />
  );
}
