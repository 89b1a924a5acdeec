import { useState } from "preact/hooks";
import { api } from "../../api/client";
import type { Message } from "../../api/types";
import { Action } from "../../components/Action";
import { Check, Input, type Entries } from "../../components/fields";
import { Card } from "../../components/layout";
import { Empty } from "../../components/states";
import { plural } from "../../lib/format";
import { MessageList } from "../../messages/MessageList";

const modes = [
  ["ack_requeue_true", "Put them back", "They are marked as redelivered."],
  ["reject_requeue_true", "Reject and requeue them", "It counts against their delivery limit."],
  ["reject_requeue_false", "Reject them", "They are dead-lettered, or else discarded."],
  ["ack_requeue_false", "Acknowledge them", "They are gone for good."],
] as const;

export function GetMessages({ vhost, url }: { vhost: string; url: string }) {
  const [messages, setMessages] = useState<Message[]>();

  async function run({ number, text }: Entries) {
    // Bodies are not cut short, as this may be the last that anyone sees of them.
    const got = await api.post<Message[]>(`${url}/get`, {
      count: number("count"),
      ackmode: text("mode"),
      encoding: "auto",
    });
    setMessages(got);
    return `Got ${plural(got.length, "message")}.`;
  }

  const action = (
    <Action label="Get messages" title="Take messages from the queue?" danger run={run}>
      <Input name="count" label="How many" type="number" initial="1" min={1} max={1000} required />
      <fieldset>
        <legend>Afterwards</legend>
        {modes.map(([mode, label, hint], i) => (
          <Check radio name="mode" value={mode} label={label} hint={hint} on={i === 0} />
        ))}
      </fieldset>
    </Action>
  );
  return (
    <Card title="Get messages" note="Takes messages as a consumer would, which changes the queue." actions={action}>
      {messages?.length ? (
        <MessageList vhost={vhost} messages={messages} />
      ) : (
        <Empty title={messages ? "The queue had no message ready" : "Nothing taken yet"}>
          To look without changing anything, use the Messages tab.
        </Empty>
      )}
    </Card>
  );
}
