import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Message } from "../api/types";
import { Badge, Facts, FieldList } from "../components/figures";
import { Icon } from "../components/Icon";
import { ChannelLink, ExchangeLink } from "../components/links";
import { bytes, dateTime, duration, nameText, quoted } from "../lib/format";
import { Body, isBinary } from "./Body";
import { Deaths, deathsOf } from "./Deaths";

const PREVIEW_CHARACTERS = 160;
const TOLD_BY_HISTORY = /^x-(death$|first-death-|last-death-)/;

interface Props {
  vhost: string;
  actions?: (message: Message) => ComponentChildren;
  loadWhole?: (message: Message) => Promise<Message>;
  showPriority?: boolean;
}

export function holderOf({ held_by: holder }: Pick<Message, "held_by">) {
  if (!holder?.channel_details) return holder && "a move, or a request to the HTTP API";
  const { name, user } = holder.channel_details;
  return (
    <>
      {holder.consumer_tag === null ? "a get" : `consumer ${quoted(holder.consumer_tag)}`} of {nameText(user)} on{" "}
      <ChannelLink name={name} />
    </>
  );
}

function Detail({ vhost, message, actions, loadWhole }: Props & { message: Message }) {
  const { headers = {}, ...properties } = message.properties;
  const deaths = deathsOf(message);
  const ownHeaders = Object.entries(headers).filter(([name]) => deaths.length === 0 || !TOLD_BY_HISTORY.test(name));
  const delivery = {
    Offset: message.offset?.toString(),
    Exchange: <ExchangeLink vhost={vhost} name={message.exchange} />,
    "Routing key": <code class="name">{nameText(message.routing_key) || '""'}</code>,
    Enqueued: message.enqueued_at ? dateTime(message.enqueued_at) : null,
    Due: message.due_at ? dateTime(message.due_at) : null,
    "Delivery count": message.delivery_count || null,
    Returns: message.return_count || null,
    "Held by": holderOf(message),
    "Held for": message.held_by && duration(message.held_for_ms),
  };
  return (
    <div class="message-detail">
      <div class="stack">
        <Body message={message} loadWhole={loadWhole} />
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

function Item({ open, toggle, ...props }: Props & { message: Message; open: boolean; toggle: () => void }) {
  const { message, showPriority } = props;
  const { priority } = message.properties;
  const [lastDeath] = deathsOf(message);
  return (
    <li>
      <button class="message-summary" aria-expanded={open} onClick={toggle}>
        <Icon name="chevron" />
        {message.offset !== undefined && <span class="muted offset">{message.offset}</span>}
        <strong>{nameText(message.routing_key) || "(no key)"}</strong>
        <code class="muted">{isBinary(message) ? "binary data" : message.payload.slice(0, PREVIEW_CHARACTERS)}</code>
        {lastDeath && <Badge tone="warning">{lastDeath.reason}</Badge>}
        {showPriority && priority !== undefined && <Badge>priority {String(priority)}</Badge>}
        {message.redelivered && <Badge>redelivered</Badge>}
        {message.due_at != null && <Badge tone="info">delayed</Badge>}
        {message.state === "held" && <Badge tone="warning">held</Badge>}
        {message.state === "dead_letter" && <Badge tone="warning">waits to be dead-lettered</Badge>}
        <span class="muted size">{bytes(message.payload_bytes)}</span>
      </button>
      {open && <Detail {...props} />}
    </li>
  );
}

interface ListProps extends Props {
  messages: Message[];
  /** Told whether somebody has opened one of them, and would not want it to move away. */
  onReading?: (reading: boolean) => void;
}

export function MessageList({ messages, onReading, ...props }: ListProps) {
  const [chosen, setChosen] = useState(new Map<string | Message, boolean>());
  const keyOf = (message: Message) => message.id ?? message;
  const reading = messages.some((message) => chosen.get(keyOf(message)));
  useEffect(() => onReading?.(reading), [reading]);
  return (
    <ol class="messages" aria-label="Messages">
      {messages.map((message) => {
        const open = chosen.get(keyOf(message)) ?? messages.length === 1;
        const toggle = () => setChosen(new Map(chosen).set(keyOf(message), !open));
        return <Item key={keyOf(message)} {...{ message, open, toggle, ...props }} />;
      })}
    </ol>
  );
}
