// What can be done to one message, wherever in its queue it is.
import { api, path } from "../api/client";
import type { Message, Queue } from "../api/types";
import { Action } from "../components/Action";

export function Disposals({ queue, message: { id, state } }: { queue: Queue; message: Message }) {
  const url = path`queues/${queue.vhost}/${queue.name}/messages/${id!}`;
  const holder = state === "held" && " Its consumer is not told, and may still finish with its own copy.";
  const post = (action: string, done: string) => () => api.post(`${url}/${action}`, {}).then(() => done);
  return (
    <>
      {(state === "held" || state === "delayed") && (
        <Action label="Release" title="Release this message?" run={post("release", "Released the message.")}>
          <p>It becomes ready for any consumer at once.{holder}</p>
        </Action>
      )}
      {state !== "dead_letter" && queue.effective_settings?.["dead-letter-exchange"] && (
        <Action
          label="Dead-letter"
          title="Dead-letter this message?"
          run={post("dead-letter", "Dead-lettered the message.")}
        >
          <p>It goes to the queue’s dead-letter exchange, as if it had been rejected.{holder}</p>
        </Action>
      )}
      <Action
        label="Delete message"
        title="Delete this message?"
        danger
        run={() => api.delete(url).then(() => "Deleted the message.")}
      >
        <p>It is gone for good, and is not dead-lettered.{holder}</p>
      </Action>
    </>
  );
}
