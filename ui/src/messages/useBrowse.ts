import { useEffect, useRef, useState } from "preact/hooks";
import { api } from "../api/client";
import type { Match, Message } from "../api/types";
import { revision } from "../api/useResource";

export const PAGE_SIZE = 20;
export const BODY_BYTES_SHOWN = 50_000;
const POLL_MS = 3000;
/** A search that looks at more messages than this is not repeated unasked. */
const MOST_SCANNED_TO_POLL = 20_000;
const LARGEST_ANSWER = 1000;

interface Answer {
  messages: Message[];
  scanned: number;
  next_position: string | null;
}

export interface Request {
  match: Match;
  position?: string;
  since?: number;
  /** False leaves out what a move cannot take. */
  held?: boolean;
}

/** The broker searches for a second at a time, so this asks until it has `wanted` messages. It yields the sum so far. */
export async function* browse(url: string, request: Request, wanted: number, truncate?: number) {
  let sum: Answer = { messages: [], scanned: 0, next_position: request.position ?? null };
  for (let searching = true; searching;) {
    const count = Math.min(wanted - sum.messages.length, LARGEST_ANSWER);
    const answer = await api.post<Answer>(`${url}/browse`, {
      ...request,
      position: sum.next_position,
      count,
      truncate,
    });
    sum = { ...answer, messages: [...sum.messages, ...answer.messages], scanned: sum.scanned + answer.scanned };
    searching = sum.next_position !== null && sum.messages.length < wanted;
    yield { ...sum, searching };
  }
}

export async function wholeMessage(url: string, { id }: Message): Promise<Message> {
  for await (const { messages } of browse(url, { match: { ids: [id!] } }, 1)) if (messages[0]) return messages[0];
  throw new Error("The message has left the queue.");
}

interface Browsing extends Answer {
  searching: boolean;
  error?: Error;
  /** When it was read, if it is not being kept up to date. */
  frozenAt?: number;
}

const start: Browsing = { messages: [], scanned: 0, next_position: null, searching: true };

/** One page of messages. It is read again every few seconds, unless that is costly or it is `held`. */
export function useBrowse(url: string, request: Request, held: boolean): Browsing {
  const question = JSON.stringify([url, request]);
  const [shown, setShown] = useState({ ...start, question, readAt: 0 });
  const isHeld = useRef(held);
  isHeld.current = held;

  useEffect(() => {
    let wanted = true;
    let timer: number | undefined;
    const show = (browsing: Browsing) => wanted && setShown({ ...browsing, question, readAt: Date.now() });

    async function read(isFirst: boolean) {
      try {
        for await (const found of browse(url, request, PAGE_SIZE, BODY_BYTES_SHOWN)) {
          if (!wanted) return;
          if (isFirst || !(found.searching || isHeld.current)) show(found);
          if (!found.searching && found.scanned > MOST_SCANNED_TO_POLL) return;
        }
      } catch (error) {
        if (isFirst || !isHeld.current) show({ ...start, searching: false, error: error as Error });
      }
      pollLater();
    }
    function pollLater() {
      if (wanted)
        timer = window.setTimeout(() => (document.hidden || isHeld.current ? pollLater() : read(false)), POLL_MS);
    }

    void read(true);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [question, revision.use()]);

  if (shown.question !== question) return start;
  const isFrozen = !shown.searching && (held || shown.scanned > MOST_SCANNED_TO_POLL);
  return { ...shown, frozenAt: isFrozen ? shown.readAt : undefined };
}
