import { queuePath } from "../../api/client";
import type { Named, Queue } from "../../api/types";
import { useResource } from "../../api/useResource";
import { BindingsTo } from "../../components/Bindings";
import { stateOf } from "../../components/columns";
import { Badge, Flags, Stat, State, Stats } from "../../components/figures";
import { WITH_HISTORY } from "../../components/history";
import { Page, Tabs } from "../../components/layout";
import { queueView } from "../../components/links";
import { Loaded } from "../../components/states";
import { bytes, count, duration, percent, plural } from "../../lib/format";
import { Browser } from "../../messages/Browser";
import { Transfers } from "../../messages/transfers";
import { GetMessages } from "./GetMessages";
import { QueueActions } from "./QueueActions";
import { QueueSummary } from "./QueueSummary";
import { Settings } from "./Settings";

function Figures({ queue }: { queue: Queue }) {
  const { messages_ready: ready, messages_delayed: delayed, first_offset: first, last_offset: last } = queue;
  return (
    <Stats>
      {queue.type === "stream" ? (
        <Stat label="Messages" value={count(ready)} note={ready ? `offsets ${count(first)} to ${count(last)}` : ""} />
      ) : (
        <Stat label="Ready" value={count(ready)} note={delayed ? `and ${count(delayed)} delayed` : ""} />
      )}
      <Stat label="Unacked" value={count(queue.messages_unacknowledged)} />
      <Stat label="Oldest message" value={duration(queue.oldest_message_age_ms)} />
      <Stat label="Size" value={bytes(queue.message_bytes)} />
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

function Sections({ queue, url, tab }: { queue: Queue; url: string; tab?: string }) {
  const consumable = queue.type !== "stream" && !queue.exclusive;
  const messages = (
    <>
      <Transfers source={queue} />
      <Browser title="Browse" vhost={queue.vhost} url={url} source={consumable ? queue : undefined} />
    </>
  );
  return (
    <Tabs
      base={queueView(queue)}
      current={tab}
      tabs={[
        { id: "", label: "Overview", view: <QueueSummary queue={queue} /> },
        { id: "messages", label: "Messages", view: messages },
        consumable && { id: "get", label: "Get messages", view: <GetMessages vhost={queue.vhost} url={url} /> },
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
      in virtual host {vhost}
    </>
  );
  const actions = data && <QueueActions queue={data} url={url} />;
  return (
    <Page title={name} within={["Queues and Streams", "queues"]} about={about} actions={actions}>
      <Loaded resource={resource} missing={`Virtual host “${vhost}” has no queue of this name.`}>
        {(queue) => (
          <>
            <Figures queue={queue} />
            <Sections queue={queue} url={url} tab={tab} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
