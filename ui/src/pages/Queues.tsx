import { hasTag, queuePath, send } from "../api/client";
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
import { bytes, count, quoted } from "../lib/format";
import { navigate } from "../lib/location";
import { queueArguments } from "./settingNames";

async function declare(entries: Entries) {
  const queue = { vhost: entries.text("vhost"), name: entries.name("name") };
  const body = {
    type: entries.text("type") || undefined,
    durable: true,
    auto_delete: entries.flag("auto_delete"),
    arguments: entries.fields("arguments"),
  };
  const { status } = await send("PUT", queuePath(queue.vhost, queue.name), { body });
  navigate(queueView(queue));
  return status === 201
    ? `Declared queue ${quoted(queue.name)}.`
    : `Queue ${quoted(queue.name)} already exists. Nothing changed.`;
}

function AddQueue() {
  return (
    <Action label="Add queue" title="Add a durable queue" look="primary" run={declare}>
      <Input name="name" label="Name" required />
      <div class="side-by-side">
        <VhostField />
        <Choice name="type" label="Type" none="as the virtual host says" options={["classic", "quorum", "stream"]} />
      </div>
      <Check name="auto_delete" label="Delete it when its last consumer leaves" hint="For classic queues only." />
      <Pairs name="arguments" label="Arguments" noun="argument" suggestions={queueArguments} />
    </Action>
  );
}

/** A stream keeps what has been read. */
function ready({ type, messages_ready: n }: Queue) {
  return type === "stream" && n !== undefined ? <span class="muted">{count(n)} stored</span> : count(n);
}

/** A stream does not know what its readers hold. */
function unacked({ type, messages_unacknowledged: n }: Queue) {
  return count(type === "stream" ? null : n);
}

const columns: Column<Queue>[] = [
  { title: "Name", sort: "name", cell: (queue) => <QueueLink {...queue} /> },
  vhostColumn,
  { title: "Type", sort: "type", minor: true, cell: ({ type }) => <Badge>{type}</Badge> },
  { ...stateColumn, sort: "status" },
  { ...countColumn("Ready", "messages_ready"), cell: ready },
  { ...countColumn("Unacked", "messages_unacknowledged", true), cell: unacked },
  countColumn("Consumers", "consumers", true),
  { ...countColumn("Disk", "disk_bytes", true), cell: (queue) => bytes(queue.disk_bytes) },
  rateColumn("In", "publish"),
  rateColumn("Out", "deliver_get"),
];

export function QueuesPage() {
  // The overview counts the queues of every virtual host for such a user.
  const about =
    hasTag("monitoring") && !hasTag("administrator") && "Only in the virtual hosts where you have permissions.";
  return (
    <Page title="Queues and Streams" about={about} actions={<AddQueue />}>
      <PagedList
        url={useListPath("queues")}
        filter="Filter queues"
        tools={<VhostFilter />}
        columns={columns}
        identify={byName}
        empty={
          about ? (
            <Empty title="No queues that you may see" />
          ) : (
            <Empty title="No queues yet">They appear here when a client declares them, or when you add one.</Empty>
          )
        }
      />
    </Page>
  );
}
