import type { Match, Message, Named } from "../api/types";
import { refreshAll } from "../api/useResource";
import { Input, type Entries } from "../components/fields";
import { Form } from "../components/Form";
import { Card } from "../components/layout";
import { Empty, Problem } from "../components/states";
import { count, plural } from "../lib/format";
import { place, setQuery } from "../lib/location";
import { deathsOf } from "./Deaths";
import { MessageList } from "./MessageList";
import { Move, Replay } from "./transfers";
import { useBrowse } from "./useBrowse";

const conditions = {
  body: "Body contains",
  routing_key: "Routing key contains",
  header: "Has header",
  header_value: "Header value is",
};

function Search({ match }: { match: Match }) {
  function search({ text }: Entries) {
    setQuery({ ...Object.fromEntries(Object.keys(conditions).map((name) => [name, text(name)])), from: undefined });
    refreshAll();
  }
  return (
    <div class="toolbar-form">
      <Form submit="Search" run={search}>
        {Object.entries(conditions).map(([name, label]) => {
          const initial = match[name as keyof typeof conditions];
          return <Input key={`${name}=${initial}`} name={name} label={label} initial={initial} />;
        })}
      </Form>
    </div>
  );
}

interface Props {
  title: string;
  vhost: string;
  /** Of a queue or a delayed exchange. */
  url: string;
  /** The queue, if messages can be moved out of it. */
  source?: Named;
}

export function Browser({ title, vhost, url, source }: Props) {
  const { query } = place.use();
  const match: Match = Object.fromEntries(Object.entries(query).filter(([name]) => Object.hasOwn(conditions, name)));
  const filtered = Object.keys(match).length > 0;
  // Where each page so far began: the broker can only go forwards.
  const starts = query.from?.split(",") ?? [];
  const turnTo = (positions: string[]) => setQuery({ from: positions.join(",") });
  const { messages, scanned, next_position: next, searching, error } = useBrowse(url, match, starts.at(-1));

  const transfers = (among: Message[], which: string, match: Match) =>
    source && (
      <>
        {among.some((message) => deathsOf(message).length > 0) && <Replay {...{ source, which, match }} />}
        <Move {...{ source, which, match }} />
      </>
    );

  return (
    <Card
      title={title}
      note="Oldest first. Looking changes nothing."
      actions={messages.length > 0 && transfers(messages, filtered ? "matches" : "all", match)}
    >
      <Search match={match} />
      <Problem error={error} />
      <MessageList
        vhost={vhost}
        messages={messages}
        actions={source && ((message) => transfers([message], "this message", { ids: [message.id!] }))}
      />
      {messages.length === 0 && !searching && !error && (
        <Empty title={filtered ? "No message matches" : "No messages are waiting"}>
          {filtered && "Searches are case-sensitive. "}Messages that a consumer holds are not shown.
        </Empty>
      )}
      <footer>
        <span class="muted">
          {searching ? "Searching…" : plural(messages.length, "message")}
          {filtered && ` among ${count(scanned)} looked at`}
        </span>
        <div class="row">
          <button disabled={starts.length === 0} onClick={() => turnTo(starts.slice(0, -1))}>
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
