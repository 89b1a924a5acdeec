import { queuePath } from "../../api/client";
import type { Named, Queue } from "../../api/types";
import { useResource } from "../../api/useResource";
import { BindingsTo } from "../../components/Bindings";
import { stateOf } from "../../components/columns";
import { Badge, Flags, Stat, State, Stats } from "../../components/figures";
import { WITH_HISTORY } from "../../components/history";
import { Card, Page, Tabs } from "../../components/layout";
import { queueView } from "../../components/links";
import { Caution, Empty, Loaded } from "../../components/states";
import { ClientsOfStream } from "../../components/StreamClients";
import { bytes, count, duration, nameText, percent, plural, quoted } from "../../lib/format";
import { Browser } from "../../messages/Browser";
import { Transfers } from "../../messages/transfers";
import { FetchedMessages, GetMessages } from "./GetMessages";
import { QueueActions } from "./QueueActions";
import { QueueSummary } from "./QueueSummary";
import { Settings } from "./Settings";

function Size({ queue: { message_bytes: bodies, disk_bytes: disk } }: { queue: Queue }) {
  return <Stat label="Size" value={bytes(bodies)} note={disk ? `${bytes(disk)} on disk` : ""} />;
}

/** A stream keeps what has been read, so its backlog is how far its readers are behind. */
function StreamFigures({ queue }: { queue: Queue }) {
  const { messages_ready: stored, first_offset: first, last_offset: last, consumer_details: readers = [] } = queue;
  const lag = readers.reduce((most, { offset_lag = 0 }) => Math.max(most, offset_lag), 0);
  return (
    <Stats>
      <Stat label="Stored" value={count(stored)} note={stored ? `offsets ${first} to ${last}` : ""} />
      <Stat
        label="Unread"
        value={count(readers.length > 0 ? lag : null)}
        note={readers.length > 0 ? "by the slowest consumer" : ""}
      />
      <Stat label="Oldest message" value={duration(queue.oldest_message_age_ms)} />
      <Size queue={queue} />
      <Stat label="Consumers" value={count(queue.consumers)} />
    </Stats>
  );
}

function Figures({ queue }: { queue: Queue }) {
  const { messages_ready: ready, messages_delayed: delayed, messages_dlx: dead } = queue;
  const others = [delayed && `${count(delayed)} delayed`, dead && `${count(dead)} to dead-letter`].filter(Boolean);
  return (
    <Stats>
      <Stat label="Ready" value={count(ready)} note={others.length > 0 ? `and ${others.join(", ")}` : ""} />
      <Stat label="Unacked" value={count(queue.messages_unacknowledged)} />
      <Stat label="Oldest message" value={duration(queue.oldest_message_age_ms)} />
      <Size queue={queue} />
      {queue.consumers ? (
        <Stat
          label="Utilisation"
          value={percent(queue.consumer_utilisation)}
          note={`time with room in ${plural(queue.consumers, "consumer")}`}
        />
      ) : (
        <Stat label="Consumers" value={count(queue.consumers)} />
      )}
    </Stats>
  );
}

function whyUnavailable({ state, node, members = [], online = [] }: Queue): string {
  if (state === "electing") return "It is electing a leader.";
  if (members.length === 0) return `Its only copy is on node ${node}, which does not answer.`;
  return `It needs a majority of its ${plural(members.length, "replica")}, and ${count(online.length)} can be reached.`;
}

function Sections({ queue, url, tab }: { queue: Queue; url: string; tab?: string }) {
  const consumable = queue.type !== "stream" && !queue.exclusive;
  const messages = (
    <>
      <Transfers source={queue} />
      {queue.state === "running" ? (
        <Browser title="Browse" vhost={queue.vhost} url={url} queue={queue} />
      ) : (
        <Card title="Browse">
          <Empty title="Its messages cannot be read now">They appear here when the queue is available again.</Empty>
        </Card>
      )}
    </>
  );
  return (
    <Tabs
      base={queueView(queue)}
      current={tab}
      tabs={[
        { id: "", label: "Overview", view: <QueueSummary queue={queue} /> },
        { id: "messages", label: "Messages", view: messages },
        consumable && { id: "get", label: "Get messages", view: <GetMessages queue={queue} url={url} /> },
        queue.type === "stream" && { id: "clients", label: "Stream protocol", view: <ClientsOfStream {...queue} /> },
        { id: "bindings", label: "Bindings", view: <BindingsTo to={queue} type="queue" url={`${url}/bindings`} /> },
        { id: "settings", label: "Settings", view: <Settings queue={queue} /> },
      ]}
    />
  );
}

export function QueuePage({ vhost, name, tab }: Named & { tab?: string }) {
  const url = queuePath(vhost, name);
  const resource = useResource<Queue>(url + WITH_HISTORY);
  const { data } = resource;
  const about = data && (
    <>
      <State state={stateOf(data)} /> <Badge>{data.type}</Badge>
      <Flags flags={{ transient: !data.durable, exclusive: data.exclusive, "auto-delete": data.auto_delete }} />
      in virtual host {nameText(vhost)}
    </>
  );
  const actions = data && <QueueActions queue={data} url={url} />;
  return (
    <Page title={name} within={["Queues and Streams", "queues"]} about={about} actions={actions}>
      <Loaded resource={resource} missing={`Virtual host ${quoted(vhost)} has no queue of this name.`}>
        {(queue) => (
          <>
            {queue.state !== "running" && (
              <Caution>
                <strong>This queue is unavailable.</strong> {whyUnavailable(queue)}
              </Caution>
            )}
            {queue.type === "stream" ? <StreamFigures queue={queue} /> : <Figures queue={queue} />}
            <Sections queue={queue} url={url} tab={tab} />
          </>
        )}
      </Loaded>
      {resource.error && <FetchedMessages vhost={vhost} url={url} />}
    </Page>
  );
}
