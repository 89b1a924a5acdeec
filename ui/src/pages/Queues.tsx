import { api, queuePath } from "../api/client";
import type { Queue } from "../api/types";
import { Action } from "../components/Action";
import { byName, countColumn, rateColumn, stateColumn } from "../components/columns";
import { Check, Choice, Input, Pairs, type Entries } from "../components/fields";
import { Badge } from "../components/figures";
import { Page } from "../components/layout";
import { QueueLink, queueView } from "../components/links";
import { PagedList } from "../components/PagedList";
import { Empty } from "../components/states";
import type { Column } from "../components/Table";
import { useListPath, vhostColumn, VhostField, VhostFilter } from "../components/vhosts";
import { navigate } from "../lib/location";
import { queueArguments } from "./settingNames";

const VHOST_DEFAULT = "as the virtual host says";

async function declare(entries: Entries) {
  const queue = { vhost: entries.text("vhost"), name: entries.text("name") };
  const type = entries.text("type") === VHOST_DEFAULT ? undefined : entries.text("type");
  await api.put(queuePath(queue.vhost, queue.name), {
    durable: true,
    auto_delete: entries.flag("auto_delete"),
    arguments: { "x-queue-type": type, ...entries.fields("arguments") },
  });
  navigate(queueView(queue));
  return `Declared queue “${queue.name}”.`;
}

function AddQueue() {
  return (
    <Action label="Add queue" title="Add a durable queue" look="primary" run={declare}>
      <Input name="name" label="Name" required />
      <div class="side-by-side">
        <VhostField />
        <Choice name="type" label="Type" options={[VHOST_DEFAULT, "classic", "quorum", "stream"]} />
      </div>
      <Check name="auto_delete" label="Delete it when its last consumer leaves" hint="For classic queues only." />
      <Pairs name="arguments" label="Arguments" noun="argument" suggestions={queueArguments} />
    </Action>
  );
}

const columns: Column<Queue>[] = [
  { title: "Name", sort: "name", cell: (queue) => <QueueLink {...queue} /> },
  vhostColumn,
  { title: "Type", sort: "type", minor: true, cell: ({ type }) => <Badge>{type}</Badge> },
  stateColumn,
  countColumn("Ready", "messages_ready"),
  countColumn("Unacked", "messages_unacknowledged", true),
  countColumn("Consumers", "consumers", true),
  rateColumn("In", "publish"),
  rateColumn("Out", "deliver_get"),
];

export function QueuesPage() {
  return (
    <Page title="Queues and Streams" actions={<AddQueue />}>
      <PagedList
        url={useListPath("queues")}
        filter="Filter queues"
        tools={<VhostFilter />}
        columns={columns}
        identify={byName}
        empty={<Empty title="No queues yet">They appear here when a client declares them, or when you add one.</Empty>}
      />
    </Page>
  );
}
