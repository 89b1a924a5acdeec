import type { Fields, Message } from "../api/types";
import { QueueLink } from "../components/links";
import { dateTime, exchangeLabel } from "../lib/format";

interface Death extends Fields {
  queue: string;
  reason: string;
}

const reasons = new Map([
  ["rejected", "Rejected by a consumer of"],
  ["expired", "Expired in"],
  ["maxlen", "Pushed out by the length limit of"],
  ["delivery_limit", "Reached the delivery limit of"],
]);

const isDeath = (record: Fields | null): record is Death =>
  typeof record?.queue === "string" && typeof record.reason === "string";

/** Newest first. A publisher can put anything in x-death, and what is no history gives none. */
export function deathsOf(message: Message): Death[] {
  const records = message.properties.headers?.["x-death"];
  return Array.isArray(records) && records.every(isDeath) ? records : [];
}

function times(n: unknown): string {
  return n === 1 ? "once" : n === 2 ? "twice" : `${JSON.stringify(n ?? "several")} times`;
}

function circumstances({ time, exchange, "routing-keys": keys }: Death): string {
  return [
    typeof time === "number" && dateTime(time * 1000),
    typeof exchange === "string" && `exchange ${exchangeLabel(exchange)}`,
    Array.isArray(keys) && `key ${keys.filter((key) => typeof key === "string").join(", ")}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function Deaths({ vhost, deaths }: { vhost: string; deaths: Death[] }) {
  return (
    <section aria-label="History">
      <h3>History, newest first</h3>
      <ol class="deaths">
        {deaths.map((death) => (
          <li>
            {reasons.get(death.reason) ?? `Died (${death.reason}) in`} <QueueLink vhost={vhost} name={death.queue} />,{" "}
            {times(death.count)}
            <small>{circumstances(death)}</small>
          </li>
        ))}
      </ol>
    </section>
  );
}
