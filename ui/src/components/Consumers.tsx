import { account, api, hasTag, path } from "../api/client";
import type { Consumer } from "../api/types";
import { count, quoted } from "../lib/format";
import { place } from "../lib/location";
import { Action } from "./Action";
import { codeColumn, stateColumn } from "./columns";
import { Meter } from "./figures";
import { ChannelLink, QueueLink } from "./links";
import { LocalList } from "./PagedList";
import { Empty } from "./states";
import type { Column } from "./Table";

const SEEN_AT_A_GLANCE = 10;

function held(consumer: Consumer) {
  const { messages_unacknowledged: unacked, prefetch_count: own } = consumer;
  const { channel_messages_unacknowledged: together, global_prefetch_count: shared } = consumer;
  if (!consumer.ack_required) return <span class="muted">acks automatically</span>;
  return (
    <>
      <Meter used={unacked} limit={own}>
        {count(unacked)} {own > 0 ? `of ${count(own)}` : !shared && "of unlimited"}
      </Meter>
      {shared && (
        <small>
          <Meter used={together} limit={shared}>
            {count(together)} of {count(shared)} for the channel
          </Meter>
        </small>
      )}
    </>
  );
}

function cancel({ queue, consumer_tag: tag, channel_details: channel }: Consumer) {
  const url = path`queues/${queue.vhost}/${queue.name}/consumers/${tag}?channel=${channel.name}`;
  const run = () => api.delete(url).then(() => `Cancelled consumer ${quoted(tag)}.`);
  const isAllowed = hasTag("administrator") || channel.user === account.value?.name;
  return (
    isAllowed &&
    queue.name !== "amq.rabbitmq.reply-to" && (
      <Action label="Cancel consumer" title={`Cancel consumer ${quoted(tag)}?`} look="quiet" danger run={run}>
        <p>It gets no more messages, and those that it holds go back to the queue. Its connection stays open.</p>
      </Action>
    )
  );
}

const places = {
  queue: { title: "Channel", sort: "channel_details.name", cell: (c) => <ChannelLink name={c.channel_details.name} /> },
  channel: { title: "Queue", sort: "queue.name", cell: (consumer) => <QueueLink {...consumer.queue} /> },
} satisfies Record<string, Column<Consumer>>;

export function Consumers({ of, consumers = [] }: { of: keyof typeof places; consumers?: Consumer[] }) {
  const rows = consumers.map((consumer) => ({ ...consumer, state: consumer.active ? "active" : "waiting" }));
  const columns: Column<(typeof rows)[number]>[] = [
    places[of],
    { ...codeColumn("Tag", "consumer_tag"), minor: true },
    stateColumn,
    { title: "Prefetch in use", sort: "messages_unacknowledged", numeric: true, cell: held },
  ];
  if (consumers.some(({ offset_lag }) => offset_lag !== undefined))
    columns.push(
      { title: "Next offset", sort: "offset", numeric: true, minor: true, cell: ({ offset }) => offset },
      { title: "Behind by", sort: "offset_lag", numeric: true, cell: ({ offset_lag }) => count(offset_lag) },
    );
  columns.push({ title: "", cell: cancel });
  const needsFilter = rows.length > SEEN_AT_A_GLANCE || place.value.query["consumers-name"];
  return (
    <LocalList
      title="Consumers"
      rows={{ data: rows }}
      scope="consumers-"
      filter={needsFilter ? "Filter consumers" : undefined}
      columns={columns}
      identify={(consumer) => [consumer.channel_details.name, consumer.consumer_tag]}
      empty={<Empty title="No consumers" />}
    />
  );
}
