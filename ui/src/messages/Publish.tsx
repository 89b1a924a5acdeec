import { api, exchangePath } from "../api/client";
import type { Named } from "../api/types";
import { Action } from "../components/Action";
import { Check, Input, LongText, Pairs, type Entries } from "../components/fields";

const properties =
  "app_id content_encoding content_type correlation_id expiration message_id priority reply_to timestamp type user_id".split(
    " ",
  );
const numericProperties = ["priority", "timestamp"];

function propertiesOf(entries: Entries) {
  const given = Object.entries(entries.fields("properties")).map(([name, value]) => [
    name,
    numericProperties.includes(name) || typeof value === "string" ? value : JSON.stringify(value),
  ]);
  const delivery_mode = entries.flag("persistent") ? 2 : 1;
  return { ...Object.fromEntries(given), delivery_mode, headers: entries.fields("headers") };
}

/** To a queue, a message goes through the default exchange. */
export function Publish({ to, kind }: { to: Named; kind: "queue" | "exchange" }) {
  async function run(entries: Entries) {
    const url = `${exchangePath(to.vhost, kind === "queue" ? "" : to.name)}/publish`;
    const { routed } = await api.post<{ routed: boolean }>(url, {
      routing_key: kind === "queue" ? to.name : entries.text("key"),
      payload: entries.text("payload"),
      payload_encoding: entries.flag("base64") ? "base64" : "string",
      properties: propertiesOf(entries),
    });
    if (!routed) throw new Error("The message was published but reached no queue. “Explain a route” shows why.");
    return "Published the message.";
  }
  return (
    <Action label="Publish" title={`Publish to “${to.name || "(default)"}”`} run={run}>
      {kind === "exchange" && <Input name="key" label="Routing key" />}
      <LongText name="payload" label="Body" />
      <div class="side-by-side">
        <Check name="persistent" label="Persistent" on />
        <Check name="base64" label="Decode from Base64" />
      </div>
      <Pairs name="headers" label="Headers" noun="header" />
      <Pairs name="properties" label="Properties" noun="property" suggestions={properties} />
    </Action>
  );
}
