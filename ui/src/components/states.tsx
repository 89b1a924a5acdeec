import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { account, lostAt } from "../api/client";
import type { Resource } from "../api/useResource";
import { quoted } from "../lib/format";
import { place, setQuery } from "../lib/location";
import type { Parent } from "./layout";
import { announce } from "./Toast";

export function Empty({ title, children }: { title: string } & Parent) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Problem({ error }: { error?: Error }) {
  return error ? (
    <p class="problem" role="alert">
      {error.message}
    </p>
  ) : null;
}

export function Caution({ children }: Parent) {
  return (
    <p class="caution" role="status">
      {children}
    </p>
  );
}

export function silenceOf(nodes: string[]): string {
  return `${nodes.length > 1 ? `Nodes ${nodes.join(", ")} do` : `Node ${nodes[0]} does`} not answer.`;
}

/** The nodes that were missing from an answer, but for those that the top of every page names. */
export function SilentNodes({ nodes = [] }: { nodes?: string[] }) {
  const named = account.use()?.unreachable_nodes ?? [];
  const others = nodes.filter((node) => !named.includes(node));
  return others.length > 0 ? <Caution>{silenceOf(others)} What you see here is incomplete.</Caution> : null;
}

/** Drops the choice of a virtual host that is no longer there. */
function useExistingVhost(error?: Error) {
  useEffect(() => {
    const { vhost } = place.value.query;
    if (!vhost || error?.message !== `no vhost '${vhost}'`) return;
    announce(`Virtual host ${quoted(vhost)} has been deleted, or is closed to you.`);
    setQuery({ vhost: undefined, page: undefined }, { replace: true });
  }, [error]);
}

interface LoadedProps<T> {
  resource: Resource<T>;
  /** What to say if the broker has no such thing. */
  missing?: ComponentChildren;
  children: (data: T) => ComponentChildren;
}

export function Loaded<T>({ resource: { data, error, overdue }, missing, children }: LoadedProps<T>) {
  useExistingVhost(error);
  const waiting = lostAt.use() === null && overdue && (
    <Caution>The broker is slow to answer, so this may be out of date.</Caution>
  );
  if (data !== undefined)
    return (
      <>
        {waiting}
        {children(data)}
      </>
    );
  if (error?.status === 404 && missing) return <Empty title="Not found">{missing}</Empty>;
  if (error) return <Problem error={error} />;
  return <p class="empty loading">Loading…</p>;
}
