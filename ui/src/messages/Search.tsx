// The conditions of a search and, in a stream, where it starts. The URL holds both.
import { useState } from "preact/hooks";
import type { Match } from "../api/types";
import { refreshAll } from "../api/useResource";
import { Choice, Entries, Input } from "../components/fields";
import { Form } from "../components/Form";
import { setQuery, type Query } from "../lib/location";
import { propertyNames } from "./properties";

export const conditions = {
  body: "Body contains",
  routing_key: "Routing key contains",
  message_id: "Message id is",
  correlation_id: "Correlation id is",
  header: "Has header",
  header_value: "Header value is",
  header_value_contains: "Header value contains",
  property: "Has property",
  property_value: "Property value is",
} satisfies Record<Exclude<keyof Match, "ids">, string>;

type Condition = keyof typeof conditions;
const names = Object.keys(conditions) as Condition[];

export function matchOf(valueOf: (name: Condition) => string | undefined): Match {
  return Object.fromEntries(names.flatMap((name) => (valueOf(name) ? [[name, valueOf(name)]] : [])));
}

export const isFiltered = (match: Match) => Object.keys(match).length > 0;

const [OLDEST, NEWEST, OFFSET, TIME] = ["the oldest", "the newest", "an offset", "a time"];

function startOf({ offset, since }: Query): string {
  return since ? TIME : offset === "end" ? NEWEST : offset ? OFFSET : OLDEST;
}

/** As a datetime-local input spells it. */
function localTime(ms: number): string {
  const date = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return Number.isNaN(date.getTime()) ? "" : date.toISOString().slice(0, 19);
}

function Start({ query }: { query: Query }) {
  const [start, setStart] = useState(startOf(query));
  return (
    <>
      <Choice
        name="start"
        label="Start at"
        options={[OLDEST, NEWEST, OFFSET, TIME]}
        initial={start}
        onChange={setStart}
      />
      {start === OFFSET && <Input name="offset" label="Offset" type="number" min={0} initial={query.offset} required />}
      {start === TIME && (
        <Input
          name="since"
          label="Local time"
          type="datetime-local"
          step={1}
          initial={localTime(Number(query.since ?? Date.now()))}
          required
        />
      )}
    </>
  );
}

function search({ text }: Entries) {
  if (text("start") === NEWEST && isFiltered(matchOf(text)))
    throw new Error("A search runs forwards. Start it at the oldest message, an offset or a time.");
  setQuery({
    ...Object.fromEntries(names.map((name) => [name, text(name)])),
    offset: text("start") === NEWEST ? "end" : text("offset"),
    since: text("since") && String(new Date(text("since")).getTime()),
    from: undefined,
  });
  refreshAll();
}

interface Props {
  query: Query;
  isStream: boolean;
  /** Told the conditions as they stand in the form, submitted or not. */
  onType: (match: Match) => void;
}

export function Search({ query, isStream, onType }: Props) {
  function field(name: Condition) {
    const props = { name, label: conditions[name], initial: query[name] };
    const key = `${name}=${query[name]}`;
    return name === "property" ? (
      <Choice key={key} {...props} none="(any)" options={propertyNames} />
    ) : (
      <Input key={key} {...props} />
    );
  }
  return (
    <div
      class="toolbar-form search"
      onInput={({ currentTarget }) => onType(matchOf(new Entries(currentTarget.querySelector("form")!).text))}
    >
      <Form submit="Search" run={search}>
        {isStream && <Start key={`${query.offset} ${query.since}`} query={query} />}
        {names.map(field)}
      </Form>
    </div>
  );
}
