import { useMemo } from "preact/hooks";
import { path } from "../api/client";
import type { Binding, Exchange, Queue } from "../api/types";
import { refreshAll, useResource } from "../api/useResource";
import { Card, Page } from "../components/layout";
import { Filter } from "../components/PagedList";
import { Empty, Loaded } from "../components/states";
import { useNames } from "../components/vhosts";
import { nameText } from "../lib/format";
import { href, place, setQuery } from "../lib/location";
import { Diagram, Legend } from "./Diagram";
import { Explain, useRoute } from "./Explain";
import { buildGraph, limited, routeGraph, select } from "./graph";

const EXCHANGE_COLUMNS = "name,type,arguments,alternate_exchange";
const QUEUE_COLUMNS = "name,type,messages_ready,arguments,effective_policy_definition";

/** Reads the whole virtual host, so it does that once and not every few seconds. */
function Topology({ vhost }: { vhost: string }) {
  const exchanges = useResource<Exchange[]>(path`exchanges/${vhost}?columns=` + EXCHANGE_COLUMNS, null);
  const queues = useResource<Queue[]>(path`queues/${vhost}?columns=` + QUEUE_COLUMNS, null);
  const bindings = useResource<Binding[]>(path`bindings/${vhost}`, null);
  const outcome = useRoute(vhost);
  const { name = "" } = place.use().query;

  const whole = useMemo(
    () => exchanges.data && queues.data && bindings.data && buildGraph(exchanges.data, queues.data, bindings.data),
    [exchanges.data, queues.data, bindings.data],
  );
  const drawn = useMemo(() => whole && select(whole, name), [whole, name]);
  const passed = useMemo(
    () => whole && outcome.route && limited(routeGraph(outcome.route, exchanges.data!, whole)),
    [whole, outcome.route],
  );

  return (
    <>
      <Explain exchanges={exchanges.data?.map((exchange) => exchange.name) ?? []} outcome={outcome}>
        {passed && <Diagram vhost={vhost} graph={passed} lit />}
      </Explain>
      <Card>
        <div class="toolbar">
          <Filter label="Filter by name" name="name" onChange={(text) => setQuery({ name: text }, { replace: true })} />
          <Legend />
        </div>
        <Loaded resource={{ data: drawn, error: exchanges.error ?? queues.error ?? bindings.error }}>
          {(graph) =>
            graph.vertices.length > 0 ? (
              <Diagram vhost={vhost} graph={graph} />
            ) : (
              <Empty title={name ? `Nothing matches “${name}”` : "Nothing to draw yet"}>
                {!name && "Queues, and the exchanges that lead to them, appear here."}
              </Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}

export function TopologyPage() {
  const vhosts = useNames("vhosts");
  const vhost = place.use().query.vhost ?? vhosts?.[0];
  const actions = vhost && (
    <>
      <label class="row muted">
        Virtual host{" "}
        <select onChange={(event) => (location.hash = href(["topology"], { vhost: event.currentTarget.value }))}>
          {vhosts?.map((name) => (
            <option value={name} selected={name === vhost}>
              {nameText(name)}
            </option>
          ))}
        </select>
      </label>
      <button onClick={refreshAll}>Refresh</button>
    </>
  );
  return (
    <Page title="Topology" actions={actions}>
      {vhost ? <Topology key={vhost} vhost={vhost} /> : vhosts && <Empty title="You may not use any virtual host" />}
    </Page>
  );
}
