import type { ComponentChildren } from "preact";
import type { Resource } from "../api/useResource";
import type { Parent } from "./layout";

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

interface LoadedProps<T> {
  resource: Resource<T>;
  /** What to say if the broker has no such thing. */
  missing?: ComponentChildren;
  children: (data: T) => ComponentChildren;
}

export function Loaded<T>({ resource: { data, error }, missing, children }: LoadedProps<T>) {
  if (data !== undefined) return <>{children(data)}</>;
  if (error?.status === 404 && missing) return <Empty title="Not found">{missing}</Empty>;
  if (error) return <Problem error={error} />;
  return <p class="empty loading">Loading…</p>;
}
