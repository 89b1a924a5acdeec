import { api, send } from "../../api/client";
import type { Queue } from "../../api/types";
import { Action, Delete } from "../../components/Action";
import { SourcesOf } from "../../components/consequences";
import { count, plural, quoted } from "../../lib/format";
import { Publish } from "../../messages/Publish";
import { MoveQueue } from "./MoveQueue";

interface Props {
  queue: Queue;
  url: string;
}

function Pause({ queue: { paused, name }, url }: Props) {
  const label = paused ? "Resume" : "Pause";
  async function run() {
    await api.post(`${url}/${label.toLowerCase()}`);
    return `${label}d deliveries.`;
  }
  return (
    <Action
      label={label}
      title={`${label} deliveries from ${quoted(name)}?`}
      look={paused ? "primary" : undefined}
      run={run}
    >
      <p>
        {paused
          ? "Its consumers will get messages again."
          : "It will go on accepting messages and keep its consumers, but deliver nothing until you resume it."}
      </p>
    </Action>
  );
}

/** Such as "12 now: 9 ready, 3 delayed". */
function tally(parts: Record<string, number | undefined>): string {
  if (parts.ready === undefined) return "the queue does not answer, so their number is not known";
  const some = Object.entries(parts).filter(([, n]) => n);
  const total = `${count(some.reduce((sum, [, n]) => sum + n!, 0))} now`;
  if (some.every(([state]) => state === "ready")) return total;
  return `${total}: ${some.map(([state, n]) => `${count(n)} ${state}`).join(", ")}`;
}

function waitingIn({ messages_ready: ready, messages_delayed: delayed, messages_dlx: dead }: Queue) {
  return { ready, delayed, "waiting to be dead-lettered": dead };
}

function Purge({ queue, url }: Props) {
  async function run() {
    const { headers } = await send("DELETE", `${url}/contents`);
    return `Purged ${plural(Number(headers.get("X-Message-Count")), "message")} from ${quoted(queue.name)}.`;
  }
  return (
    <Action label="Purge" title={`Purge ${quoted(queue.name)}?`} danger live run={run}>
      <p>Every message that no consumer holds ({tally(waitingIn(queue))}) will be discarded. This cannot be undone.</p>
    </Action>
  );
}

export function QueueActions({ queue, url }: Props) {
  const messages = tally({ ...waitingIn(queue), unacknowledged: queue.messages_unacknowledged });
  return (
    <>
      <Publish to={queue} kind="queue" />
      <Pause queue={queue} url={url} />
      <MoveQueue queue={queue} url={url} />
      {queue.type !== "stream" && <Purge queue={queue} url={url} />}
      <Delete
        what={`queue ${quoted(queue.name)}`}
        url={url}
        then={["queues"]}
        warnings={<SourcesOf vhost={queue.vhost} url={`${url}/bindings`} />}
      >
        Its messages ({messages}) will be discarded and its consumers cancelled. This cannot be undone.
      </Delete>
    </>
  );
}
