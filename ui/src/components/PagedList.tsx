import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { ApiError } from "../api/client";
import { pageOf, type ListQuery } from "../api/listing";
import type { PageOf } from "../api/types";
import { useResource, type Resource } from "../api/useResource";
import { count, quoted } from "../lib/format";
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

/** What the URL asks of a list, in the broker's words. */
function useListQuery<T>({ scope = "", columns, sortedBy }: Props<T>): ListQuery {
  const { query } = place.use();
  const [name, regex, sort, reverse, page] = ["name", "regex", "sort", "reverse", "page"].map((k) => query[scope + k]);
  const searched = columns.flatMap(({ search, sort, numeric }) => search ?? (numeric ? [] : (sort ?? [])));
  return {
    name,
    name_in: name && searched.join(),
    use_regex: regex,
    sort: sort ?? sortedBy,
    sort_reverse: reverse,
    page: page ?? "1",
    page_size: `${PAGE_SIZE}`,
  };
}

function List<T>(props: Props<T> & { asked: ListQuery; resource: Resource<PageOf<T>> }) {
  const { title, note, actions, filter, tools, scope = "", asked, resource, ...table } = props;
  const change = (changes: Query, options?: { replace: boolean }) => {
    const scoped = Object.entries({ page: undefined, ...changes }).map(([key, value]) => [scope + key, value]);
    setQuery(Object.fromEntries(scoped), options);
  };

  // The list has shrunk, or the link is old.
  const pastTheEnd = asked.page !== "1" && (resource.error?.status === 400 || resource.data?.items.length === 0);
  useEffect(() => void (pastTheEnd && change({}, { replace: true })), [pastTheEnd]);

  const order = {
    by: asked.sort,
    reversed: asked.sort_reverse === "true",
    change: (by: string, reversed: boolean) => change({ sort: by, reverse: reversed ? "true" : undefined }),
  };

  function empty({ silent_nodes }: PageOf<T>) {
    if (silent_nodes) return <Empty title="Nothing was found on the nodes that answer" />;
    return asked.name ? (
      <Empty title={`Nothing matches ${quoted(asked.name)}`}>Try a shorter filter.</Empty>
    ) : (
      table.empty
    );
  }

  return (
    <Card title={title} note={note} actions={actions}>
      {filter && (
        <div class="toolbar">
          <Filter label={filter} name={`${scope}name`} onChange={(text) => change({ name: text }, { replace: true })} />
          <label class="check">
            <input
              type="checkbox"
              checked={asked.use_regex === "true"}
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
            <SilentNodes nodes={list.silent_nodes} />
            <Table {...table} rows={list.items} order={order} empty={empty(list)} />
            {list.page_count > 1 && <Pager list={list} turn={(to) => change({ page: `${to}` })} />}
          </>
        )}
      </Loaded>
    </Card>
  );
}

/** A list that the broker filters, sorts and pages, as the URL says. With `details` its rows have versions. */
export function PagedList<T>({ url, details, ...props }: Props<T> & { url: string; details?: boolean }) {
  const asked = useListQuery(props);
  const resource = useResource<PageOf<T>>(url + queryString({ ...asked, details: details ? "true" : undefined }));
  return <List {...props} asked={asked} resource={resource} />;
}

/** The same for rows that the page has already, or is loading. */
export function LocalList<T>({ rows, ...props }: Props<T> & { rows: Resource<T[]> }) {
  const asked = useListQuery(props);
  let resource: Resource<PageOf<T>>;
  try {
    resource = { ...rows, data: rows.data && pageOf(rows.data, asked) };
  } catch (error) {
    resource = { error: new ApiError(400, (error as Error).message) };
  }
  return <List {...props} asked={asked} resource={resource} />;
}
