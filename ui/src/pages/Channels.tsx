import { path } from "../api/client";
import type { Channel } from "../api/types";
import { useResource } from "../api/useResource";
import { byName, countColumn, rateColumn, stateColumn, textColumn } from "../components/columns";
import { Consumers } from "../components/Consumers";
import { Flags, Stat, State, Stats } from "../components/figures";
import { RateChart, WITH_HISTORY } from "../components/history";
import { Page } from "../components/layout";
import { ChannelLink } from "../components/links";
import { PagedList } from "../components/PagedList";
import { Empty, Loaded } from "../components/states";
import type { Column } from "../components/Table";
import { useListPath, VhostFilter } from "../components/vhosts";
import { count } from "../lib/format";
import { href } from "../lib/location";

export const channelColumns: Column<Channel>[] = [
  { title: "Channel", sort: "name", cell: ({ name }) => <ChannelLink name={name} /> },
  textColumn("User", "user", true),
  stateColumn,
  countColumn("Prefetch", "prefetch_count", true),
  countColumn("Unacked", "messages_unacknowledged"),
  countColumn("Unconfirmed", "messages_unconfirmed", true),
  rateColumn("Published", "publish"),
  rateColumn("Delivered", "deliver_get"),
];

export function ChannelsPage() {
  return (
    <Page title="Channels">
      <PagedList
        url={useListPath("channels")}
        filter="Filter by address"
        tools={<VhostFilter />}
        columns={channelColumns}
        identify={byName}
        empty={<Empty title="No channels">They appear here as soon as clients open them.</Empty>}
      />
    </Page>
  );
}

export function ChannelPage({ name }: { name: string }) {
  const resource = useResource<Channel>(path`channels/${name}` + WITH_HISTORY);
  const { data } = resource;
  const about = data && (
    <>
      <State state={data.state} /> <Flags flags={{ confirms: data.confirm, transactional: data.transactional }} />
      {data.user} in virtual host {data.vhost}
    </>
  );
  const actions = data && (
    <a class="button" href={href(["connections", data.connection_details.name])}>
      Open its connection
    </a>
  );
  return (
    <Page title={name} within={["Channels", "channels"]} about={about} actions={actions}>
      <Loaded resource={resource} missing="This channel has closed.">
        {(channel) => (
          <>
            <Stats>
              <Stat label="Unacked" value={count(channel.messages_unacknowledged)} />
              <Stat label="Unconfirmed" value={count(channel.messages_unconfirmed)} />
              <Stat label="Prefetch" value={channel.prefetch_count > 0 ? count(channel.prefetch_count) : "Unlimited"} />
              <Stat label="Consumers" value={count(channel.consumer_count)} />
            </Stats>
            <RateChart stats={channel.message_stats} />
            <Consumers of="channel" consumers={channel.consumer_details} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
