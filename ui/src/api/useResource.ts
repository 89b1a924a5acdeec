import { useEffect, useState } from "preact/hooks";
import { Store } from "../lib/store";
import { api, type ApiError } from "./client";

const POLL_MS = 3000;
const OVERDUE_MS = 3000;

/** Counts the changes made from this page, so that every view shows each at once. */
export const revision = new Store(0);
export const refreshAll = () => revision.set(revision.value + 1);

export interface Resource<T> {
  data?: T;
  error?: ApiError;
  /** An answer is late, so `data` is old. */
  overdue?: boolean;
}

/**
 * GETs `url` now and then again `everyMs` after each answer, or with null only after a change. The last data stays
 * while another URL loads and while the broker is away, so a view of one object must be keyed by that object.
 */
export function useResource<T>(url: string, everyMs: number | null = POLL_MS): Resource<T> {
  const [resource, setResource] = useState<Resource<T>>({});
  useEffect(() => {
    const wanted = new AbortController();
    let timer: number | undefined;

    async function load() {
      let delayMs = everyMs;
      const slow = setTimeout(() => setResource((shown) => ({ ...shown, overdue: true })), OVERDUE_MS);
      try {
        const data = await api.get<T>(url, wanted.signal);
        if (!wanted.signal.aborted) setResource({ data });
        clearTimeout(slow);
      } catch (thrown) {
        const error = thrown as ApiError;
        clearTimeout(slow);
        if (!wanted.signal.aborted) setResource(({ data }) => (error.status === 0 && data ? { data } : { error }));
        delayMs = POLL_MS;
      }
      if (!wanted.signal.aborted && delayMs !== null) timer = window.setTimeout(loadIfSeen, delayMs);
    }

    function loadIfSeen() {
      if (document.hidden) timer = window.setTimeout(loadIfSeen, 500);
      else void load();
    }

    void load();
    return () => {
      wanted.abort();
      clearTimeout(timer);
    };
  }, [url, everyMs, revision.use()]);
  return resource;
}
