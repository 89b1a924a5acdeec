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

export function replaceAddress(address: string): void {
  history.replaceState(null, "", address);
  place.set(currentPlace());
}

/** With `replace`, Back skips the change: for what changes at every keystroke. */
export function setQuery(change: Query, { replace = false } = {}): void {
  const target = href(place.value.path, { ...place.value.query, ...change });
  history[replace ? "replaceState" : "pushState"](null, "", target);
  place.set(currentPlace());
}

/** How each section's own page, which is usually a list, was last seen. */
const lastSeen = new Map<string, { query: Query; scrollY: number }>();
let chosenVhost: string | undefined;

function remember({ path: [section = "overview", ...rest], query }: Place): void {
  if (rest.length > 0) return;
  chosenVhost = query.vhost;
  const seen = lastSeen.get(section);
  const same = seen && queryString(seen.query) === queryString(query);
  lastSeen.set(section, { query, scrollY: same ? seen.scrollY : 0 });
}
remember(place.value);
place.listen(remember);

/** Of the current view, if it is a section's own page. */
export function scrollMemory(): { scrollY: number } | undefined {
  const [section = "overview", ...rest] = place.value.path;
  return rest.length === 0 ? lastSeen.get(section) : undefined;
}

/** Leads to a section as it was left, in the virtual host that was chosen last. */
export function sectionHref(section: string): string {
  const query = lastSeen.get(section)?.query;
  return href([section], query && query.vhost === chosenVhost ? query : { vhost: chosenVhost });
}

export function navigate(path: string[]): void {
  location.hash = path.length === 1 ? sectionHref(path[0]!) : href(path);
}

/** Addresses hold names, which the next person at this browser must not see. */
export function forgetPlaces(): void {
  lastSeen.clear();
  replaceAddress("#/");
}
