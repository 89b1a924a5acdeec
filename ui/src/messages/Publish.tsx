import { api, exchangePath } from "../api/client";
import type { Fields, Named } from "../api/types";
import { Action } from "../components/Action";
import { Check, Input, LongText, Pairs, type Entries } from "../components/fields";
import { exchangeLabel, parseValue, quoted } from "../lib/format";
import { propertyNames } from "./properties";

const TRANSIENT = "1";
const PERSISTENT = "2";

/** Text that would not read back as it was typed, such as 1.50 or 1e3, is no number. */
function headerValue(text: string): unknown {
  const value = parseValue(text);
  return typeof value === "number" && String(value) !== text ? text : value;
}

/** Properties go as they were typed: the broker knows which are numbers, and refuses a name that it does not know. */
function propertiesOf(entries: Entries): Fields {
  const given = Object.fromEntries(entries.pairs("properties"));
  const { delivery_mode = entries.flag("persistent") ? PERSISTENT : TRANSIENT } = given;
  if (delivery_mode !== TRANSIENT && delivery_mode !== PERSISTENT)
    throw new Error("delivery_mode must be 1 (transient) or 2 (persistent).");
  if (Object.hasOwn(given, "headers")) throw new Error("Add headers under Headers, one to a row.");
  const headers = entries.pairs("headers").map(([name, text]) => [name, headerValue(text)]);
  return { ...given, delivery_mode, headers: headers.length > 0 ? Object.fromEntries(headers) : undefined };
}

/** To a queue, a message goes through the default exchange. */
export function Publish({ to, kind }: { to: Named; kind: "queue" | "exchange" }) {
  async function run(entries: Entries) {
    const url = `${exchangePath(to.vhost, kind === "queue" ? "" : to.name)}/publish`;
    const properties = propertiesOf(entries);
    const { routed } = await api.post<{ routed: boolean }>(url, {
      routing_key: kind === "queue" ? to.name : entries.text("key"),
      payload: entries.text("payload"),
      payload_encoding: entries.flag("base64") ? "base64" : "string",
      properties,
    });
    if (!routed)
      throw new Error(
        kind === "queue"
          ? "The queue no longer exists, so the message was dropped."
          : "The message was published but reached no queue. “Explain a route” shows why.",
      );
    return `Published the message as ${properties.delivery_mode === TRANSIENT ? "transient" : "persistent"}.`;
  }
  return (
    <Action label="Publish" title={`Publish to ${quoted(exchangeLabel(to.name))}`} run={run}>
      {kind === "exchange" && <Input name="key" label="Routing key" />}
      <LongText name="payload" label="Body" />
      <div class="side-by-side">
        <Check name="persistent" label="Persistent" hint="Unless delivery_mode is set below." on />
        <Check name="base64" label="Decode from Base64" />
      </div>
      <Pairs name="headers" label="Headers" noun="header" />
      <Pairs name="properties" label="Properties" noun="property" suggestions={propertyNames} verbatim />
    </Action>
  );
}
