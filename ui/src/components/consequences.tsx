// What else a deletion takes with it or breaks, for its dialog.
import { exchangePath, path } from "../api/client";
import type { Binding, Exchange, Feeder, PageOf } from "../api/types";
import { useResource, type Resource } from "../api/useResource";
import { count, quoted } from "../lib/format";
import { Caution } from "./states";

const NAMED = 10;

/** Silence would say that there is nothing to warn of. */
function Unchecked({ resources, what }: { resources: Resource<unknown>[]; what: string }) {
  const error = resources.find(({ error }) => error)?.error;
  if (error)
    return (
      <Caution>
        Could not check {what}: {error.message}
      </Caution>
    );
  return <p class="muted loading">Checking {what}…</p>;
}

/** Warns if `source` is an auto-delete exchange, and has no bindings but those that are `going`. */
export function LastBindings({ vhost, source, going }: { vhost: string; source: string; going: number }) {
  const url = exchangePath(vhost, source);
  const exchange = useResource<Exchange>(`${url}?columns=auto_delete`, null);
  const bindings = useResource<PageOf<Binding>>(`${url}/bindings/source?page=1&page_size=1`);
  if (exchange.data?.auto_delete === false) return null;
  if (!exchange.data || !bindings.data)
    return <Unchecked resources={[exchange, bindings]} what={`exchange ${quoted(source)}`} />;
  return bindings.data.total_count > going ? null : (
    <Caution>
      <strong>Exchange {quoted(source)} will be deleted too,</strong> since it is auto-delete and this removes its last
      binding. Publishing to it will then fail.
    </Caution>
  );
}

/** The same for each exchange that has one of the bindings at `url`. */
export function SourcesOf({ vhost, url }: { vhost: string; url: string }) {
  const bindings = useResource<Binding[]>(`${url}?columns=source`, null);
  const exchanges = useResource<Exchange[]>(path`exchanges/${vhost}?columns=name,auto_delete`, null);
  if (!bindings.data || !exchanges.data) return <Unchecked resources={[bindings, exchanges]} what="its bindings" />;
  const going = new Map<string, number>();
  for (const { source } of bindings.data) going.set(source, (going.get(source) ?? 0) + 1);
  return (
    <>
      {exchanges.data
        .filter(({ name, auto_delete }) => auto_delete && going.has(name))
        .map(({ name }) => (
          <LastBindings key={name} vhost={vhost} source={name} going={going.get(name)!} />
        ))}
    </>
  );
}

const dependences = {
  dead_letter: [
    "These queues dead-letter to it:",
    "Their dead letters will be dropped, or held back if they are at-least-once.",
  ],
  alternate: ["It is the alternate of these exchanges:", "What they cannot route will be dropped or returned."],
};

/** Names what sends to the exchange at `url` by a setting. */
export function Dependants({ url }: { url: string }) {
  const feeders = useResource<Feeder[]>(`${url}/feeders`, null);
  if (!feeders.data) return <Unchecked resources={[feeders]} what="what sends to it" />;
  return (
    <>
      {Object.entries(dependences).map(([kind, [lead, outcome]]) => {
        const names = feeders.data!.filter((feeder) => feeder.kind === kind).map(({ name }) => quoted(name));
        const more = names.length > NAMED ? ` and ${count(names.length - NAMED)} more` : "";
        return (
          names.length > 0 && (
            <Caution>
              <strong>{lead}</strong> {names.slice(0, NAMED).join(", ") + more}. {outcome}
            </Caution>
          )
        );
      })}
    </>
  );
}
