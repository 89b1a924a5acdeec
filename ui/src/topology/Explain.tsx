import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { api, exchangePath } from "../api/client";
import type { Explanation, Fields } from "../api/types";
import { refreshAll, revision } from "../api/useResource";
import { Choice, Input, Pairs, type Entries } from "../components/fields";
import { Badge } from "../components/figures";
import { Form } from "../components/Form";
import { Card } from "../components/layout";
import { Problem } from "../components/states";
import { parseValue, plural } from "../lib/format";
import { place, setQuery } from "../lib/location";

const STEPS_SHOWN = 12;

interface Outcome {
  route?: Explanation;
  error?: Error;
}

const headersIn = (text = "{}") => Object(parseValue(text)) as Fields;

/** The route of the message that the URL describes, if it describes one. */
export function useRoute(vhost: string): Outcome {
  const { exchange, key = "", headers } = place.use().query;
  const [outcome, setOutcome] = useState<Outcome>({});
  useEffect(() => {
    if (!exchange) return setOutcome({});
    let wanted = true;
    api
      .post<Explanation>(`${exchangePath(vhost, exchange)}/explain`, { routing_key: key, headers: headersIn(headers) })
      .then(
        (route) => wanted && setOutcome({ route }),
        (error: Error) => wanted && setOutcome({ error }),
      );
    return () => void (wanted = false);
  }, [vhost, exchange, key, headers, revision.use()]);
  return outcome;
}

function explain(entries: Entries) {
  const headers = JSON.stringify(entries.fields("headers"));
  setQuery({ exchange: entries.text("exchange"), key: entries.text("key"), headers: headers === "{}" ? "" : headers });
  refreshAll();
}

function Steps({ route }: { route: Explanation }) {
  const omitted = Math.max(route.steps.length - STEPS_SHOWN, 0) + (route.steps_omitted ?? 0);
  return (
    <div class="route">
      <Badge tone={route.routed ? "good" : "critical"}>
        Reaches {route.queues.length > 0 ? plural(route.queues.length, "queue") : "no queue"}
      </Badge>
      <ol>
        {route.steps.slice(0, STEPS_SHOWN).map(({ message }) => (
          <li>{message}</li>
        ))}
        {omitted > 0 && <li class="muted">And {plural(omitted, "more step")}.</li>}
      </ol>
    </div>
  );
}

interface Props {
  exchanges: string[];
  outcome: Outcome;
  /** The picture of the route. */
  children: ComponentChildren;
}

export function Explain({ exchanges, outcome, children }: Props) {
  const { exchange, key, headers } = place.use().query;
  const clear = exchange && (
    <button class="quiet" onClick={() => setQuery({ exchange: "", key: "", headers: "" })}>
      Clear
    </button>
  );
  const options = exchanges.map((name) => name || "amq.default");
  return (
    <Card title="Explain a route" note="Shows where a message would go. Nothing is published." actions={clear}>
      <div class="toolbar-form">
        <Form submit="Explain" run={explain}>
          <Choice key={`exchange=${exchange}`} name="exchange" label="Exchange" options={options} initial={exchange} />
          <Input key={`key=${key}`} name="key" label="Routing key" initial={key} />
          <Pairs key={`headers=${headers}`} name="headers" label="Headers" noun="header" initial={headersIn(headers)} />
        </Form>
      </div>
      <Problem error={outcome.error} />
      {outcome.route && <Steps route={outcome.route} />}
      {children}
    </Card>
  );
}
