import type { Depths, Details, MessageStats } from "../api/types";
import { count, rate } from "../lib/format";
import { Chart, type Series } from "./Chart";
import { Card } from "./layout";

/** Asks for the minute of samples that a node keeps. */
export const WITH_HISTORY = "?lengths_age=60&lengths_incr=5&msg_rates_age=60&msg_rates_incr=5";

function levels(details?: Details): Series["points"] {
  return (details?.samples ?? [])
    .map(({ timestamp, sample }): [number, number] => [timestamp / 1000, sample])
    .reverse();
}

/** The newest sample is a few seconds old, and the legend must agree with the exact figure beside it. */
function endingAt(now: number | undefined, details?: Details): Series["points"] {
  return levels(details).map(([time, value], i, all) => [time, i === all.length - 1 ? (now ?? value) : value]);
}

/** A counter's gain a second between samples. It falls only when something restarts or is deleted. */
function gains(details?: Details): Series["points"] {
  const points = levels(details);
  return points.slice(1).map(([time, total], i) => {
    if (details && i === points.length - 2) return [time, details.rate]; // as in `endingAt`
    const [earlier, before] = points[i]!;
    return [time, Math.max(total - before, 0) / (time - earlier)];
  });
}

const rateLabels = {
  publish: "Published",
  deliver_get: "Delivered",
  ack: "Acked",
  redeliver: "Redelivered",
  publish_in: "In",
  publish_out: "Out",
};

interface RateProps {
  stats?: MessageStats;
  of?: (keyof typeof rateLabels)[];
}

export function RateChart({ stats, of = ["publish", "deliver_get", "ack", "redeliver"] }: RateProps) {
  const series = of.map((name) => ({ label: rateLabels[name], points: gains(stats?.[`${name}_details`]) }));
  return (
    <Card title="Message rates">
      <Chart series={series} format={rate} />
    </Card>
  );
}

export function DepthChart({ depths }: { depths?: Depths }) {
  const series = [
    { label: "Ready", points: endingAt(depths?.messages_ready, depths?.messages_ready_details) },
    { label: "Unacked", points: endingAt(depths?.messages_unacknowledged, depths?.messages_unacknowledged_details) },
  ];
  return (
    <Card title="Queued messages">
      <Chart series={series} format={count} />
    </Card>
  );
}

/** What a stream keeps is no backlog: it may all have been read. */
export function StoredChart({ stream }: { stream: Depths }) {
  const series = [{ label: "Stored", points: endingAt(stream.messages_ready, stream.messages_ready_details) }];
  return (
    <Card title="Stored messages">
      <Chart series={series} format={count} />
    </Card>
  );
}
