import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Message } from "../api/types";
import { Badge, Facts, FieldList } from "../components/figures";
import { Icon } from "../components/Icon";
import { ExchangeLink } from "../components/links";
import { bytes, dateTime } from "../lib/format";
import { Body, isBinary } from "./Body";
import { Deaths, deathsOf } from "./Deaths";

const PREVIEW_CHARACTERS = 160;
const TOLD_BY_HISTORY = /^x-(death$|first-death-|last-death-)/;

interface Props {
  vhost: string;
  actions?: (message: Message) => ComponentChildren;
}

function Detail({ vhost, message, actions }: Props & { message: Message }) {
  const { headers = {}, ...properties } = message.properties;
  const deaths = deathsOf(message);
  const ownHeaders = Object.entries(headers).filter(([name]) => deaths.length === 0 || !TOLD_BY_HISTORY.test(name));
  const delivery = {
    Exchange: <ExchangeLink vhost={vhost} name={message.exchange} />,
    "Routing key": <code>{message.routing_key || '""'}</code>,
    Enqueued: message.enqueued_at ? dateTime(message.enqueued_at) : null,
    Due: message.due_at ? dateTime(message.due_at) : null,
    "Delivery count": message.delivery_count || null,
  };
  return (
    <div class="message-detail">
      <div class="stack">
        <Body message={message} />
        {deaths.length > 0 && <Deaths vhost={vhost} deaths={deaths} />}
        {actions && <div class="row">{actions(message)}</div>}
      </div>
      <div class="stack">
        <section>
          <h3>Delivery</h3>
          <Facts facts={delivery} />
        </section>
        <section aria-label="Headers">
          <h3>Headers</h3>
          <FieldList fields={Object.fromEntries(ownHeaders)} />
        </section>
        <section>
          <h3>Properties</h3>
          <FieldList fields={properties} />
        </section>
      </div>
    </div>
  );
}

function Item({ alone, ...props }: Props & { message: Message; alone: boolean }) {
  const { message } = props;
  const [chosen, setOpen] = useState<boolean>();
  const open = chosen ?? alone;
  const [lastDeath] = deathsOf(message);
  return (
    <li>
      <button class="message-summary" aria-expanded={open} onClick={() => setOpen(!open)}>
        <Icon name="chevron" />
        <strong>{message.routing_key || "(no key)"}</strong>
        <code class="muted">{isBinary(message) ? "binary data" : message.payload.slice(0, PREVIEW_CHARACTERS)}</code>
        {lastDeath && <Badge tone="warning">{lastDeath.reason}</Badge>}
        {message.redelivered && <Badge>redelivered</Badge>}
        {message.due_at != null && <Badge tone="info">delayed</Badge>}
        <span class="muted size">{bytes(message.payload_bytes)}</span>
      </button>
      {open && <Detail {...props} />}
    </li>
  );
}

export function MessageList({ messages, ...props }: Props & { messages: Message[] }) {
  return (
    <ol class="messages" aria-label="Messages">
      {messages.map((message) => (
        <Item key={message.id ?? message} message={message} alone={messages.length === 1} {...props} />
      ))}
    </ol>
  );
}
