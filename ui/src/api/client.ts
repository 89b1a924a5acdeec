import { parseJson } from "../lib/json";
import { Store } from "../lib/store";
import { plainReason } from "./reasons";
import type { Account } from "./types";

const TIMEOUT_MS = 40_000; // the broker gives up on another node after 30 s

/** Who is logged in: undefined until the broker has said, and null for nobody. See session.ts. */
export const account = new Store<Account | null | undefined>(undefined);

/** Counts the answers that may mean that the session has ended. */
export const refusals = new Store(0);

/** The time of the broker's last answer if it has stopped answering, or null while it answers. */
export const lostAt = new Store<number | null>(null);
let answeredAt = Date.now();

export function noteSilenceSince(time: number): void {
  if (answeredAt <= time) lostAt.set(answeredAt);
}

export class ApiError extends Error {
  /** `status` is 0 when there was no answer. */
  constructor(
    readonly status: number,
    reason: string,
    /** The whole answer, if it was JSON. */
    readonly body: Record<string, unknown> = {},
  ) {
    super(reason);
  }
}

/** A template tag that percent-encodes the names in a path. */
export function path(fixed: TemplateStringsArray, ...names: string[]): string {
  return String.raw(fixed, ...names.map(encodeURIComponent));
}

export const queuePath = (vhost: string, name: string) => path`queues/${vhost}/${name}`;
export const exchangePath = (vhost: string, name: string) => path`exchanges/${vhost}/${name || "amq.default"}`;

interface Options {
  /** A Blob is sent as it is, and anything else as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

async function exchange(method: string, url: string, { body, headers, signal }: Options) {
  const sentAt = Date.now();
  // Tabs share one cookie. The broker refuses it if another tab has made it somebody else's.
  const user = account.value && url !== "whoami" ? { "X-Session-User": encodeURIComponent(account.value.name) } : null;
  try {
    const response = await fetch(`api/${url}`, {
      method,
      // The session counts only with this header, which no other site can send.
      headers: { "X-Requested-With": "coney", "Content-Type": "application/json", ...user, ...headers },
      body: body instanceof Blob ? body : JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]),
    });
    const text = await response.text();
    // Only a proxy gives these, when the broker behind it is away.
    if (response.status === 502 || response.status === 504) throw new Error(response.statusText);
    answeredAt = Date.now();
    lostAt.set(null);
    return { response, text };
  } catch {
    if (!signal?.aborted) noteSilenceSince(sentAt);
    const doubt = method === "GET" ? "" : " It may or may not have acted on this request.";
    throw new ApiError(0, `The broker did not answer.${doubt}`);
  }
}

export interface Answer {
  status: number;
  headers: Headers;
  text: string;
}

/** Throws an ApiError unless the status is one of success. */
export async function send(method: string, url: string, options: Options = {}): Promise<Answer> {
  // A browser would resolve these, and so act on something else.
  if (/^[^?]*\/\.\.?(\/|\?|$)/.test(url))
    throw new ApiError(400, "A browser cannot address something named “.” or “..”. Use coneyctl for it.");

  const { response, text } = await exchange(method, url, options);
  const { status, statusText, headers } = response;
  if (response.ok) return { status, headers, text };
  // 401 also stands for a missing permission, which must not end the session.
  if (status === 401 && url !== "whoami" && url !== "login") refusals.set(refusals.value + 1);
  const body = headers.get("Content-Type")?.startsWith("application/json") ? JSON.parse(text) : {};
  if (status === 412 && options.headers?.["If-Match"])
    throw new ApiError(status, `Nothing was changed: ${body.reason}. Look at it again first.`);
  throw new ApiError(status, plainReason(body.reason ?? `The answer was ${status} ${statusText}.`), body);
}

async function request<T>(method: string, url: string, options?: Options): Promise<T> {
  return parseJson((await send(method, url, options)).text || "null") as T;
}

const ifMatch = (version?: string): Options["headers"] => (version ? { "If-Match": `"${version}"` } : {});

/** With a `version`, a change is refused unless the thing is still as it was read. */
export const api = {
  get: <T>(url: string, signal?: AbortSignal) => request<T>("GET", url, { signal }),
  post: <T = null>(url: string, body: unknown = {}) => request<T>("POST", url, { body }),
  /** Without a version it only creates. */
  put: <T = null>(url: string, body: unknown, version?: string) =>
    request<T>("PUT", url, { body, headers: version ? ifMatch(version) : { "If-None-Match": "*" } }),
  delete: (url: string, version?: string) => request<null>("DELETE", url, { headers: ifMatch(version) }),
};

export const requestText = async (...args: Parameters<typeof send>) => (await send(...args)).text;

export function hasTag(tag: "administrator" | "monitoring" | "policymaker"): boolean {
  return account.value?.tags.some((own) => own === tag || own === "administrator") ?? false;
}
