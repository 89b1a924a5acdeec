import { useEffect, useState } from "preact/hooks";
import { api } from "../api/client";
import type { Match, Message } from "../api/types";
import { revision } from "../api/useResource";

const PAGE_SIZE = 20;
const BODY_BYTES_SHOWN = 50_000;

interface Answer {
  messages: Message[];
  scanned: number;
  next_position: string | null;
}

interface Browsing extends Answer {
  searching: boolean;
  error?: Error;
}

const start: Browsing = { messages: [], scanned: 0, next_position: null, searching: true };

/** One page of messages. The broker searches for a second at a time, so this asks until the page is full. */
export function useBrowse(url: string, match: Match, position?: string): Browsing {
  const [browsing, setBrowsing] = useState(start);
  useEffect(() => {
    let wanted = true;
    async function search() {
      let found: Browsing = { ...start, next_position: position ?? null };
      while (wanted && found.searching) {
        const answer = await api.post<Answer>(`${url}/browse`, {
          match,
          position: found.next_position ?? undefined,
          count: PAGE_SIZE - found.messages.length,
          truncate: BODY_BYTES_SHOWN,
        });
        const messages = [...found.messages, ...answer.messages];
        const searching = answer.next_position !== null && messages.length < PAGE_SIZE;
        found = { ...answer, messages, scanned: found.scanned + answer.scanned, searching };
        if (wanted) setBrowsing(found);
      }
    }
    search().catch((error: Error) => wanted && setBrowsing({ ...start, searching: false, error }));
    return () => void (wanted = false);
  }, [url, JSON.stringify(match), position, revision.use()]);
  return browsing;
}
