import { hasTag, path } from "../api/client";
import type { Channel } from "../api/types";
import { useResource } from "../api/useResource";
import { byName, countColumn, rateColumn, stateColumn, textColumn } from "../components/columns";
import { Consumers } from "../components/Consumers";
import { Flags, Stat, State, Stats } from "../components/figures";
import { Flows } from "../components/Flows";
import { RateChart, WITH_HISTORY } from "../components/history";
import { Page } from "../components/layout";
import { ChannelLink } from "../components/links";
import { PagedList } from "../components/PagedList";
import { Empty, Loaded } from "../components/states";
import type { Column } from "../components/Table";
import { useListPath, VhostFilter } from "../components/vhosts";
import { count, nameText } from "../lib/format";
import { href } from "../lib/location";

export const BY_NUMBER = "connection_details.name,number";

export const ownOnly = () =>
  !hasTag("monitoring") && "Only your own. It takes the monitoring tag to see those of other users.";

function prefetch({ prefetch_count: own, global_prefetch_count: shared }: Channel): string {
  return [own > 0 && count(own), shared > 0 && `${count(shared)} global`].filter(Boolean).join(", ") || "Unlimited";
}

export const channelColumns: Column<Channel>[] = [
  { title: "Channel", sort: BY_NUMBER, search: "name", cell: ({ name }) => <ChannelLink name={name} /> },
  textColumn("User", "user", true),
  stateColumn,
  countColumn("Consumers", "consumer_count"),
  { title: "Prefetch", sort: "prefetch_count,global_prefetch_count", numeric: true, minor: true, cell: prefetch },
  countColumn("Unacked", "messages_unacknowledged", true),
  countColumn("Unconfirmed", "messages_unconfirmed", true),
  rateColumn("Published", "publish"),
  rateColumn("Delivered", "deliver_get"),
];

export function ChannelsPage() {
  return (
    <Page title="Channels" about={ownOnly()}>
      <PagedList
        url={useListPath("channels")}
        filter="Filter channels"
        sortedBy={BY_NUMBER}
        tools={<VhostFilter />}
        columns={channelColumns}
        identify={byName}
        empty={
          <Empty title={ownOnly() ? "You have no channels" : "No channels"}>
            They appear here as soon as clients open them.
          </Empty>
        }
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
      {nameText(data.user)} in virtual host {nameText(data.vhost)}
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
              <Stat label="Prefetch" value={prefetch(channel)} />
              <Stat label="Consumers" value={count(channel.consumer_count)} />
            </Stats>
            <RateChart stats={channel.message_stats} />
            <Consumers of="channel" consumers={channel.consumer_details} />
            <Flows title="Publishes" flows={channel.publishes} />
            <Flows title="Deliveries" flows={channel.deliveries} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
