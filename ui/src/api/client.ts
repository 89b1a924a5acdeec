import { parseJson } from "../lib/json";
import { Store } from "../lib/store";
import type { Account } from "./types";

const TIMEOUT_MS = 40_000; // the broker gives up on another node after 30 s

/** Who is logged in: undefined until the broker has said, and null for nobody. */
export const account = new Store<Account | null | undefined>(undefined);

/** When the broker stopped answering, or null while it answers. */
export const lostAt = new Store<number | null>(null);

export class ApiError extends Error {
  /** `status` is 0 when there was no answer. */
  constructor(
    readonly status: number,
    reason: string,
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
}

async function exchange(method: string, url: string, { body, headers }: Options) {
  try {
    const response = await fetch(`api/${url}`, {
      method,
      // The session counts only with this header, which no other site can send.
      headers: { "X-Requested-With": "coney", "Content-Type": "application/json", ...headers },
      body: body instanceof Blob ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const text = await response.text();
    lostAt.set(null);
    return { response, text };
  } catch {
    lostAt.set(lostAt.value ?? Date.now());
    const doubt = method === "GET" ? "" : " It may or may not have acted on this request.";
    throw new ApiError(0, `The broker did not answer.${doubt}`);
  }
}

export async function requestText(method: string, url: string, options: Options = {}): Promise<string> {
  // A browser would resolve these, and so act on something else.
  if (/\/\.\.?(\/|\?|$)/.test(url))
    throw new ApiError(400, "A browser cannot address something named “.” or “..”. Use coneyctl for it.");

  const { response, text } = await exchange(method, url, options);
  if (response.ok) return text;
  // 401 also stands for a missing permission, which must not end the session.
  if (response.status === 401 && url !== "whoami" && url !== "login") void checkSession();
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const reason: string | undefined = isJson ? JSON.parse(text).reason : undefined;
  throw new ApiError(response.status, reason ?? `The answer was ${response.status} ${response.statusText}.`);
}

async function request<T>(method: string, url: string, options?: Options): Promise<T> {
  return parseJson((await requestText(method, url, options)) || "null") as T;
}

export const api = {
  get: <T>(url: string) => request<T>("GET", url),
  post: <T = null>(url: string, body: unknown = {}) => request<T>("POST", url, { body }),
  put: (url: string, body: unknown) => request<null>("PUT", url, { body }),
  /** A PUT that refuses to overwrite. */
  create: (url: string, body: unknown) => request<null>("PUT", url, { body, headers: { "If-None-Match": "*" } }),
  delete: (url: string) => request<null>("DELETE", url),
};

export async function checkSession(): Promise<void> {
  try {
    account.set(await api.get<Account>("whoami"));
  } catch (error) {
    if ((error as ApiError).status === 401 || account.value === undefined) account.set(null);
  }
}

export function hasTag(tag: "administrator" | "monitoring" | "policymaker"): boolean {
  return account.value?.tags.some((own) => own === tag || own === "administrator") ?? false;
}
