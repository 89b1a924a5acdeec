import { api } from "../../api/client";
import type { Queue } from "../../api/types";
import { Action, Delete } from "../../components/Action";
import { count } from "../../lib/format";
import { Publish } from "../../messages/Publish";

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
    <Action label={label} title={`${label} deliveries from “${name}”?`} look={paused ? "primary" : undefined} run={run}>
      <p>
        {paused
          ? "Its consumers will get messages again."
          : "It will go on accepting messages and keep its consumers, but deliver nothing until you resume it."}
      </p>
    </Action>
  );
}

function Purge({ queue, url }: Props) {
  async function run() {
    await api.delete(`${url}/contents`);
    return `Purged “${queue.name}”.`;
  }
  return (
    <Action label="Purge" title={`Purge “${queue.name}”?`} danger run={run}>
      <p>Every ready message ({count(queue.messages_ready)} now) will be discarded. This cannot be undone.</p>
    </Action>
  );
}

export function QueueActions({ queue, url }: Props) {
  return (
    <>
      <Publish to={queue} kind="queue" />
      <Pause queue={queue} url={url} />
      {queue.type !== "stream" && <Purge queue={queue} url={url} />}
      <Delete what={`queue “${queue.name}”`} url={url} then={["queues"]}>
        Its messages ({count(queue.messages)} now) will be discarded and its consumers cancelled. This cannot be undone.
      </Delete>
    </>
  );
}
