import { useEffect, useState } from "preact/hooks";
import type { Match, Message, Queue } from "../api/types";
import { refreshAll } from "../api/useResource";
import { Card } from "../components/layout";
import { Empty, Problem } from "../components/states";
import { count, dateTime, plural } from "../lib/format";
import { place, setQuery } from "../lib/location";
import { Disposals } from "./Disposals";
import { MessageList } from "./MessageList";
import { isFiltered, matchOf, Search } from "./Search";
import { Move, Replay } from "./transfers";
import { PAGE_SIZE, useBrowse, wholeMessage } from "./useBrowse";

interface Props {
  title: string;
  vhost: string;
  /** Of a queue or a delayed exchange. */
  url: string;
  queue?: Queue;
}

/** A quorum queue always has priorities, which matter only once a message uses one. */
function hasPriorities(queue: Queue | undefined, messages: Message[]): boolean {
  if (queue?.type === "quorum") return messages.some(({ properties }) => properties.priority !== undefined);
  return queue?.type === "classic" && Number(queue.arguments["x-max-priority"]) > 0;
}

const isMovable = ({ state }: Message) => state === "ready" || state === "delayed";

function Nothing({ filtered, isFirstPage, isStream }: Record<"filtered" | "isFirstPage" | "isStream", boolean>) {
  const hint = filtered && "Searches are case-sensitive.";
  if (isFirstPage)
    return (
      <Empty title={filtered ? "No message matches" : isStream ? "The stream is empty" : "No messages are waiting"}>
        {hint}
      </Empty>
    );
  return (
    <Empty title={filtered ? "No message matches from here on" : "No messages from here on"}>
      There may be earlier ones.{" "}
      <button class="link" onClick={() => setQuery({ from: undefined, offset: undefined, since: undefined })}>
        Go to the first page
      </button>
    </Empty>
  );
}

export function Browser({ title, vhost, url, queue }: Props) {
  const { query } = place.use();
  const isStream = queue?.type === "stream";
  const source = isStream || queue?.exclusive ? undefined : queue;
  const match = matchOf((name) => query[name]);
  const filtered = isFiltered(match);
  const [typed, setTyped] = useState(match);
  useEffect(() => setTyped(match), [JSON.stringify(match)]);

  // Where each page so far began: the broker can only go forwards.
  const starts = query.from?.split(",") ?? [];
  const turnTo = (positions: string[]) => setQuery({ from: positions.join(",") });
  const position = starts.at(-1) ?? query.offset;
  const since = query.since ? Number(query.since) : undefined;
  const [reading, setReading] = useState(false);
  const {
    messages,
    scanned,
    next_position: next,
    searching,
    error,
    frozenAt,
  } = useBrowse(url, { match, position, since }, reading);

  // A stream's offsets have no gaps, so the page before any other can be worked out.
  const top = messages[0]?.offset;
  const oldest = queue?.first_offset ?? 0;
  const earlier = !filtered && top !== undefined && top > oldest && Math.max(top - PAGE_SIZE, oldest);
  const turnBack = () =>
    starts.length > 0 ? turnTo(starts.slice(0, -1)) : setQuery({ offset: String(earlier), since: undefined });

  const transfers = (among: Message[], which: string, match: Match) =>
    source && (
      <>
        {among.some((message) => message.dead_lettered) && <Replay {...{ source, which, match }} />}
        <Move {...{ source, which, match }} />
      </>
    );

  const actionsOn = (message: Message) => (
    <>
      {isMovable(message) && transfers([message], "this message", { ids: [message.id!] })}
      <Disposals queue={queue!} message={message} />
    </>
  );

  const byPriority = hasPriorities(queue, messages);
  const order = byPriority ? "In the order stored. Consumers get higher priorities first." : "Oldest first.";
  return (
    <Card
      title={title}
      note={`${order} Looking changes nothing.`}
      actions={messages.length > 0 && transfers(messages, isFiltered(typed) ? "matches" : "all", typed)}
    >
      <Search query={query} isStream={isStream} onType={setTyped} />
      <Problem error={error} />
      <MessageList
        vhost={vhost}
        messages={messages}
        showPriority={byPriority}
        loadWhole={(message) => wholeMessage(url, message)}
        onReading={setReading}
        actions={queue && !isStream ? actionsOn : undefined}
      />
      {messages.length === 0 && !searching && !error && (
        <Nothing filtered={filtered} isStream={isStream} isFirstPage={!since && (!position || position === "end")} />
      )}
      <footer>
        <span class="muted">
          {!error && (searching ? "Searching…" : plural(messages.length, "message"))}
          {!error && filtered && ` among ${count(scanned)} looked at`}
          {frozenAt && `, as of ${dateTime(frozenAt)}`}
        </span>
        <div class="row">
          {frozenAt && <button onClick={refreshAll}>Refresh</button>}
          <button disabled={starts.length === 0 && earlier === false} onClick={turnBack}>
            Previous
          </button>
          <button disabled={searching || next === null} onClick={() => turnTo([...starts, next!])}>
            Next
          </button>
        </div>
      </footer>
    </Card>
  );
}
