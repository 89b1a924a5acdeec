import type { Fields, Named } from "../api/types";
import { exchangeLabel, nameText } from "../lib/format";
import { href } from "../lib/location";

export const queueView = ({ vhost, name }: Named) => ["queues", vhost, name];
export const exchangeView = ({ vhost, name }: Named) => ["exchanges", vhost, name || "amq.default"];

export const explainHref = ({ vhost, name }: Named, routingKey?: string, headers: Fields = {}) =>
  href(["topology"], {
    vhost,
    exchange: name || "amq.default",
    key: routingKey,
    headers: Object.keys(headers).length > 0 ? JSON.stringify(headers) : undefined,
  });

export function NameLink({ to, label }: { to: string[]; label: string }) {
  return (
    <a class="name" href={href(to)}>
      {nameText(label)}
    </a>
  );
}

export const QueueLink = (queue: Named) => <NameLink to={queueView(queue)} label={queue.name} />;
export const ExchangeLink = (to: Named) => <NameLink to={exchangeView(to)} label={exchangeLabel(to.name)} />;
export const ChannelLink = ({ name }: { name: string }) => <NameLink to={["channels", name]} label={name} />;
