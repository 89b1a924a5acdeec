import { account, send } from "../../api/client";
import type { Message, Queue } from "../../api/types";
import { Action } from "../../components/Action";
import { Check, Input, type Entries } from "../../components/fields";
import { Card } from "../../components/layout";
import { Caution, Empty } from "../../components/states";
import { count, dateTime, plural } from "../../lib/format";
import { parseJson } from "../../lib/json";
import { saveFile } from "../../lib/save";
import { MessageList } from "../../messages/MessageList";
import { batches, dismiss, isOwner, keep, markSaved, type Batch } from "../../messages/taken";

const modes = {
  ack_requeue_true: ["Put them back", "They are ready again at once, marked as redelivered."],
  reject_requeue_true: [
    "Reject and requeue them",
    "It counts against their delivery limit, and any retry delay applies.",
  ],
  reject_requeue_false: ["Reject them", "They are dead-lettered, or else discarded."],
  ack_requeue_false: ["Acknowledge them", "They are gone from the queue for good."],
} as const;

function Fetched({ vhost, batch }: { vhost: string; batch: Batch }) {
  const { messages, at, note, removed, saved } = batch;
  function save() {
    saveFile("messages.json", JSON.stringify(messages, null, 2));
    markSaved(batch);
  }
  async function discard() {
    dismiss(batch);
    return "Discarded the copy.";
  }
  const actions = (
    <>
      <button onClick={save}>Save all</button>
      {removed && !saved ? (
        <Action label="Dismiss" title="Discard this copy?" submit="Discard" danger run={discard}>
          <p>These messages have left the queue, and you have not saved them.</p>
        </Action>
      ) : (
        <button onClick={discard}>Dismiss</button>
      )}
    </>
  );
  return (
    <Card title={`${plural(messages.length, "message")} got on ${dateTime(at)}`} note={note} actions={actions}>
      {removed && !saved && (
        <Caution>This copy lasts until you close or reload this browser tab. Save it to keep it.</Caution>
      )}
      <MessageList vhost={vhost} messages={messages} />
    </Card>
  );
}

/** What was got from the queue, which need not exist any more. */
export function FetchedMessages({ vhost, url }: { vhost: string; url: string }) {
  const own = batches.use().filter((batch) => batch.url === url);
  return (
    <>
      {own.map((batch) => (
        <Fetched key={batch} vhost={vhost} batch={batch} />
      ))}
    </>
  );
}

export function GetMessages({ queue, url }: { queue: Queue; url: string }) {
  async function run({ number, text }: Entries) {
    const [user, ackmode] = [account.value?.name, text("mode") as keyof typeof modes];
    // Bodies are not cut short, as this may be the last that anyone sees of them.
    const answer = await send("POST", `${url}/get`, { body: { count: number("count"), ackmode, encoding: "auto" } });
    const messages = parseJson(answer.text) as Message[];
    if (messages.length === 0) return "The queue had no message ready.";

    const limit = answer.headers.get("X-Limit-Reached");
    const stop = limit ? ` It stopped short of ${count(number("count"))}, since one Get takes at most ${limit}.` : "";
    const removed = ackmode.endsWith("requeue_false");
    if (isOwner(user)) keep({ url, at: Date.now(), messages, removed, note: modes[ackmode][1] + stop });
    return `Got ${plural(messages.length, "message")}.${stop}`;
  }

  const action = (
    <Action label="Get messages" title="Take messages from the queue?" danger run={run}>
      <Input name="count" label="How many" type="number" initial="1" min={1} max={1000} required />
      <fieldset>
        <legend>Afterwards</legend>
        {Object.entries(modes).map(([mode, [label, hint]], i) => (
          <Check radio name="mode" value={mode} label={label} hint={hint} on={i === 0} />
        ))}
      </fieldset>
    </Action>
  );
  return (
    <>
      <Card title="Get messages" note="Takes messages as a consumer would, which changes the queue." actions={action}>
        {queue.paused && <Caution>The queue is paused, so it gives no messages until it is resumed.</Caution>}
        {!batches.use().some((batch) => batch.url === url) && (
          <Empty title="Nothing taken yet">To look without changing anything, use the Messages tab.</Empty>
        )}
      </Card>
      <FetchedMessages vhost={queue.vhost} url={url} />
    </>
  );
}
