// The view is named after the "#", so one page serves every URL under any path prefix.
import { Store } from "./store";

export type Query = Record<string, string | undefined>;

export interface Place {
  path: string[];
  query: Query;
}

function decode(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function currentPlace(): Place {
  const [path = "", ...query] = location.hash.slice(2).split("?");
  return {
    path: path.split("/").filter(Boolean).map(decode),
    query: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

export const place = new Store(currentPlace());
addEventListener("hashchange", () => place.set(currentPlace()));

/** Leaves out what is empty, and the "?" too if nothing remains. */
export function queryString(query: Query): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return given.length > 0 ? `?${new URLSearchParams(given)}` : "";
}

export function href(path: string[], query: Query = {}): string {
  return `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

export function navigate(path: string[]): void {
  location.hash = href(path);
}

/** With `replace`, Back skips the change: for what changes at every keystroke. */
export function setQuery(change: Query, { replace = false } = {}): void {
  const target = href(place.value.path, { ...place.value.query, ...change });
  history[replace ? "replaceState" : "pushState"](null, "", target);
  place.set(currentPlace());
}
