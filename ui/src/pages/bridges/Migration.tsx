import { api } from "../../api/client";
import type { Named } from "../../api/types";
import { useResource } from "../../api/useResource";
import { Action } from "../../components/Action";
import { byName, countColumn, textColumn } from "../../components/columns";
import { State, Stat, Stats } from "../../components/figures";
import { Card } from "../../components/layout";
import { QueueLink } from "../../components/links";
import { LocalList } from "../../components/PagedList";
import { Caution, Empty, Loaded } from "../../components/states";
import type { Column } from "../../components/Table";
import { vhostColumn } from "../../components/vhosts";
import { count, dateTime, duration, nameText, plural, rate } from "../../lib/format";

interface MovingQueue extends Named {
  state: string;
  left: number;
  moved: number;
  consumers: number;
  reason?: string;
}

type Client = Named & Record<"user" | "protocol" | "client" | "label", string>;

interface Status {
  state: "none" | "running";
  from: string;
  started_at: number;
  moved: number;
  left: number;
  movable: number;
  rate: number;
  seconds_left: number | null;
  queues: MovingQueue[];
  clients?: Client[];
  from_error?: string;
}

const meanings: Record<string, string> = {
  queued: "for a free link",
  waiting: "until its consumers have left the old broker",
  following: "what is still published there",
  gone: "from the old broker",
};

const queueColumns: Column<MovingQueue>[] = [
  { title: "Name", sort: "name", cell: (queue) => <QueueLink {...queue} /> },
  vhostColumn,
  {
    title: "State",
    sort: "state",
    cell: ({ state, reason }) => (
      <>
        <State state={state} />
        <small class="name">{reason ?? meanings[state]}</small>
      </>
    ),
  },
  countColumn("Left", "left"),
  countColumn("Moved", "moved"),
  countColumn("Consumers there", "consumers", true),
];

const clientColumns: Column<Client>[] = [
  textColumn("Connection", "name"),
  vhostColumn,
  textColumn("User", "user"),
  textColumn("Protocol", "protocol", true),
  {
    title: "Client",
    sort: "label,client",
    cell: (row) => <span class="name">{nameText(row.label || row.client)}</span>,
  },
];

async function finish() {
  const { moved } = await api.post<Status>("migration/finish");
  return `The migration is finished: ${plural(moved, "message")} moved.`;
}

async function cancel() {
  await api.delete("migration");
  return "The migration is cancelled.";
}

function Endings({ clients = [] }: Status) {
  return (
    <>
      <Action label="Cancel migration" title="Cancel the migration?" danger run={cancel}>
        <p>Nothing more is moved. The definitions and the messages that are here stay here, and the rest there.</p>
      </Action>
      <Action label="Finish" title="Finish the migration?" live run={finish}>
        <p>This is refused while messages remain on the old broker.</p>
        {clients.length > 0 && (
          <Caution>
            The old broker still has {plural(clients.length, "client")}. What they publish afterwards stays there.
          </Caution>
        )}
      </Action>
    </>
  );
}

function Progress(status: Status) {
  const { movable, left, seconds_left: seconds, clients } = status;
  const timeLeft = movable === 0 ? "None" : seconds === null ? "Unknown" : duration(Math.max(seconds, 1) * 1000);
  return (
    <>
      {status.from_error && <Caution>Only the links are counted: {status.from_error}</Caution>}
      <Stats>
        <Stat label="Moved" value={count(status.moved)} note={`since ${dateTime(status.started_at)}`} />
        <Stat label="Left" value={count(left)} note={`${count(movable)} can move now`} />
        <Stat label="Rate" value={rate(status.rate)} />
        <Stat label="Time left" value={timeLeft} />
      </Stats>
      <LocalList
        title="Queues"
        note={`From ${status.from}. Those that have had nothing to move are left out.`}
        actions={<Endings {...status} />}
        filter="Filter queues"
        rows={{ data: status.queues }}
        columns={queueColumns}
        identify={byName}
        empty={<Empty title="No queue has had messages to move" />}
      />
      {clients && (
        <LocalList
          title="Clients of the old broker"
          scope="clients-"
          rows={{ data: clients }}
          columns={clientColumns}
          identify={byName}
          empty={<Empty title="None is left" />}
        />
      )}
    </>
  );
}

export const Migration = () => (
  <Loaded resource={useResource<Status>("migration")}>
    {(status) =>
      status.state === "running" ? (
        <Progress {...status} />
      ) : (
        <Card>
          <Empty title="No migration is under way">
            To see what would come over from a running RabbitMQ, run{" "}
            <code>coneyctl migrate --check --from http://USER@HOST:15672</code>
          </Empty>
        </Card>
      )
    }
  </Loaded>
);
