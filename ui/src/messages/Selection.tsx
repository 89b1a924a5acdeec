// What a move or a replay is about to take.
import { useEffect, useState } from "preact/hooks";
import { queuePath } from "../api/client";
import type { Match, Queue } from "../api/types";
import { Facts } from "../components/figures";
import { count, nameText, plural } from "../lib/format";
import { conditions, isFiltered } from "./Search";
import { browse } from "./useBrowse";

const MOST_COUNTED = 10_000;

function MatchCount({ url, match }: { url: string; match: Match }) {
  const [text, setText] = useState("Counting the matches…");
  useEffect(() => {
    let wanted = true;
    async function tally() {
      for await (const { messages, scanned, searching, next_position } of browse(
        url,
        { match, held: false },
        MOST_COUNTED,
        0,
      )) {
        if (!wanted) return;
        const found = `${plural(messages.length, "message")} ${messages.length === 1 ? "matches" : "match"}`;
        if (searching) setText(`So far ${found}, of ${count(scanned)} looked at…`);
        else setText(next_position === null ? `${found} now.` : `At least ${found} now.`);
      }
    }
    tally().catch((error: Error) => setText(`The matches could not be counted: ${error.message}`));
    return () => void (wanted = false);
  }, [url, JSON.stringify(match)]);
  return <p role="status">{text}</p>;
}

export function Selection({ source, match }: { source: Queue; match: Match }) {
  if (match.ids) return null;
  if (!isFiltered(match)) {
    const { messages_ready: ready = 0, messages_delayed: delayed = 0 } = source;
    return (
      <p>
        <strong>There is no search, so this covers every waiting message:</strong> {count(ready + delayed)} now
        {delayed > 0 && `, ${count(delayed)} of them delayed`}.
      </p>
    );
  }
  const facts = Object.entries(match).map(([name, value]) => [
    conditions[name as keyof typeof conditions],
    <code class="name">{nameText(value)}</code>,
  ]);
  return (
    <>
      <Facts facts={Object.fromEntries(facts)} />
      <MatchCount url={queuePath(source.vhost, source.name)} match={match} />
    </>
  );
}
