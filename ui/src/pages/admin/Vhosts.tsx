import { api, path } from "../../api/client";
import type { Vhost } from "../../api/types";
import { Action, Delete } from "../../components/Action";
import { byName, countColumn, textColumn } from "../../components/columns";
import { Choice, Input, type Entries } from "../../components/fields";
import { Badge } from "../../components/figures";
import { PagedList } from "../../components/PagedList";
import { Empty } from "../../components/states";
import type { Column } from "../../components/Table";

const settingsOf = ({ text }: Entries) => ({ description: text("description"), default_queue_type: text("type") });

function SettingFields({ vhost }: { vhost?: Vhost }) {
  const types = ["classic", "quorum", "stream"];
  return (
    <>
      <Input name="description" label="Description" initial={vhost?.description} />
      <Choice name="type" label="Default queue type" options={types} initial={vhost?.default_queue_type} />
    </>
  );
}

function AddVhost() {
  async function run(entries: Entries) {
    await api.create(path`vhosts/${entries.text("name")}`, settingsOf(entries));
    return `Added virtual host “${entries.text("name")}”.`;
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
    await api.put(url, settingsOf(entries));
    return `Saved virtual host “${vhost.name}”.`;
  }
  return (
    <>
      <Action label="Edit" title={`Edit virtual host “${vhost.name}”`} submit="Save" look="quiet" run={save}>
        <SettingFields vhost={vhost} />
      </Action>
      {vhost.protected_from_deletion ? (
        <Badge>protected</Badge>
      ) : (
        <Delete what={`virtual host “${vhost.name}”`} url={url}>
          All its queues, messages, exchanges, policies and permissions will be deleted. This cannot be undone.
        </Delete>
      )}
    </>
  );
}

const columns: Column<Vhost>[] = [
  textColumn("Name", "name"),
  textColumn("Description", "description", true),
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
      filter="Filter virtual hosts"
      columns={columns}
      identify={byName}
      empty={<Empty title="No virtual hosts">Clients cannot connect until there is one.</Empty>}
    />
  );
}
