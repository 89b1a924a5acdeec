import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { PageOf } from "../api/types";
import { useResource } from "../api/useResource";
import { count } from "../lib/format";
import { place, queryString, setQuery, type Query } from "../lib/location";
import { Card } from "./layout";
import { Empty, Loaded, SilentNodes } from "./states";
import { Table, type TableProps } from "./Table";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 200;

/** A search box that keeps its text in the URL, under `name`. The "/" key leads to it. */
export function Filter({ label, name, onChange }: { label: string; name: string; onChange: (text: string) => void }) {
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef(0);
  const text = place.use().query[name] ?? "";
  useEffect(() => {
    if (input.current && timer.current === 0) input.current.value = text;
  }, [text]);
  useEffect(() => () => clearTimeout(timer.current), []);

  function typed() {
    clearTimeout(timer.current);
    timer.current = window.setTimeout(() => {
      timer.current = 0;
      onChange(input.current?.value ?? "");
    }, TYPING_PAUSE_MS);
  }
  return <input ref={input} type="search" aria-label={label} placeholder={label} onInput={typed} />;
}

function Pager({ list, turn }: { list: PageOf<unknown>; turn: (page: number) => void }) {
  const first = (list.page - 1) * PAGE_SIZE + 1;
  return (
    <footer>
      <span class="muted">
        {count(first)}–{count(first + list.items.length - 1)} of {count(list.filtered_count)}
      </span>
      <div class="row">
        <button disabled={list.page <= 1} onClick={() => turn(list.page - 1)}>
          Previous
        </button>
        <button disabled={list.page >= list.page_count} onClick={() => turn(list.page + 1)}>
          Next
        </button>
      </div>
    </footer>
  );
}

interface Props<T> extends TableProps<T> {
  url: string;
  title?: string;
  note?: string;
  actions?: ComponentChildren;
  /** The search box's label. Without one there is no toolbar. */
  filter?: string;
  tools?: ComponentChildren;
  /** Sets this list's part of the URL apart from that of another on the same page. */
  scope?: string;
  /** The order until another is chosen, if not by virtual host and name. */
  sortedBy?: string;
}

/** A list that the broker filters, sorts and pages, as the URL says. */
export function PagedList<T>({ url, title, note, actions, filter, tools, scope = "", sortedBy, ...table }: Props<T>) {
  const { query } = place.use();
  const [name, regex, sort, reverse, page] = ["name", "regex", "sort", "reverse", "page"].map((k) => query[scope + k]);
  const change = (changes: Query, options?: { replace: boolean }) => {
    const scoped = Object.entries({ page: undefined, ...changes }).map(([key, value]) => [scope + key, value]);
    setQuery(Object.fromEntries(scoped), options);
  };

  const searched = table.columns.flatMap(({ search, sort, numeric }) => search ?? (numeric ? [] : (sort ?? [])));
  const asked = {
    name,
    name_in: name && searched.join(),
    use_regex: regex,
    sort: sort ?? sortedBy,
    sort_reverse: reverse,
    page: page ?? "1",
    page_size: `${PAGE_SIZE}`,
  };
  const resource = useResource<PageOf<T>>(url + queryString(asked));
  // The list has shrunk, or the link is old.
  const pastTheEnd = page && (resource.error?.status === 400 || resource.data?.items.length === 0);
  useEffect(() => void (pastTheEnd && change({}, { replace: true })), [pastTheEnd]);

  const order = {
    by: sort,
    reversed: reverse === "true",
    change: (by: string, reversed: boolean) => change({ sort: by, reverse: reversed ? "true" : undefined }),
  };
  const noMatch = <Empty title={`Nothing matches “${name}”`}>Try a shorter filter.</Empty>;
  return (
    <Card title={title} note={note} actions={actions}>
      {filter && (
        <div class="toolbar">
          <Filter label={filter} name={`${scope}name`} onChange={(text) => change({ name: text }, { replace: true })} />
          <label class="check">
            <input
              type="checkbox"
              checked={regex === "true"}
              onChange={(event) => change({ regex: event.currentTarget.checked ? "true" : undefined })}
            />
            Regex
          </label>
          {tools}
        </div>
      )}
      <Loaded resource={resource}>
        {(list) => (
          <>
            <SilentNodes nodes={list.silent_nodes}>What is there is missing from this list.</SilentNodes>
            <Table
              {...table}
              rows={list.items}
              order={order}
              empty={list.silent_nodes ? null : name ? noMatch : table.empty}
            />
            {list.page_count > 1 && <Pager list={list} turn={(to) => change({ page: `${to}` })} />}
          </>
        )}
      </Loaded>
    </Card>
  );
}
