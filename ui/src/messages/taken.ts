// The messages that Get has fetched. Some are no longer in their queue, so they outlast the view that showed them.
import { account } from "../api/client";
import type { Message } from "../api/types";
import { Store } from "../lib/store";

export interface Batch {
  /** Of the queue. */
  url: string;
  at: number;
  messages: Message[];
  /** They have left the queue, and this may be the last copy. */
  removed: boolean;
  /** What became of them, and why there are fewer than were asked for. */
  note: string;
  saved?: boolean;
}

/** Newest first. */
export const batches = new Store<Batch[]>([]);

/** It replaces the queue's earlier batches, except those that were removed from it. */
export function keep(batch: Batch): void {
  batches.set([batch, ...batches.value.filter(({ url, removed }) => url !== batch.url || removed)]);
}

export const dismiss = (batch: Batch) => batches.set(batches.value.filter((other) => other !== batch));

export function markSaved(batch: Batch): void {
  batch.saved = true;
  batches.set([...batches.value]);
}

// A session may run out, so they wait for the next login, and go if that is somebody else's.
let owner: string | undefined;
account.listen((user) => {
  if (user && owner !== undefined && user.name !== owner) batches.set([]);
  owner = user?.name ?? owner;
});
export const isOwner = (name?: string) => name === owner;

addEventListener("beforeunload", (event) => {
  if (batches.value.some(({ removed, saved }) => removed && !saved)) event.preventDefault();
});
