import { api, path, send } from "../api/client";
import type { Binding, Named } from "../api/types";
import { exchangeLabel, nameText, quoted } from "../lib/format";
import { Action } from "./Action";
import { codeColumn } from "./columns";
import { LastBindings } from "./consequences";
import { Choice, Input, Pairs, type Entries } from "./fields";
import { Badge, Facts, FieldChips } from "./figures";
import { ExchangeLink, QueueLink } from "./links";
import { PagedList } from "./PagedList";
import { Empty } from "./states";
import type { Column } from "./Table";

type Ends = Pick<Binding, "vhost" | "source" | "destination" | "destination_type">;

const bindingsPath = ({ vhost, source, destination, destination_type }: Ends) =>
  path`bindings/${vhost}/e/${source}/${destination_type === "queue" ? "q" : "e"}/${destination}`;

function Unbind({ binding }: { binding: Binding }) {
  async function run() {
    await api.delete(bindingsPath(binding) + path`/${binding.properties_key}`);
    return "Removed the binding.";
  }
  return (
    <Action label="Unbind" title="Remove this binding?" look="quiet" danger run={run}>
      <p>
        Exchange {quoted(binding.source)} will no longer route to {binding.destination_type}{" "}
        {quoted(binding.destination)} by this binding.
      </p>
      <Facts
        facts={{
          "Routing key": <code class="name">{nameText(binding.routing_key) || '""'}</code>,
          Arguments: Object.keys(binding.arguments).length > 0 ? <FieldChips fields={binding.arguments} /> : "None",
        }}
      />
      <LastBindings vhost={binding.vhost} source={binding.source} going={1} />
    </Action>
  );
}

/** `known` is the end that the page is about; the dialog asks for the other. */
function Bind({ known }: { known: Partial<Ends> & { vhost: string } }) {
  async function run({ text }: Entries, args: unknown) {
    const destination_type = text("type") as Ends["destination_type"];
    const ends = { source: text("source"), destination: text("destination"), destination_type, ...known };
    // As in RabbitMQ, the answer is 201 whether or not the binding is new.
    const before = await api.get<Binding[]>(`${bindingsPath(ends)}?columns=properties_key`);
    const { headers } = await send("POST", bindingsPath(ends), { body: { routing_key: text("key"), arguments: args } });
    const key = decodeURIComponent(headers.get("Location")!.split("/").at(-1)!);
    if (before.some(({ properties_key }) => properties_key === key))
      return "That binding already exists. Nothing changed.";
    return `Bound ${quoted(ends.destination)} to ${quoted(ends.source)}.`;
  }
  return (
    <Action label="Add binding" title="Add a binding" run={(entries) => run(entries, entries.fields("arguments"))}>
      {known.source === undefined ? (
        <Input name="source" label="From exchange" required />
      ) : (
        <div class="side-by-side">
          <Choice name="type" label="To" options={["queue", "exchange"]} />
          <Input name="destination" label="Named" required />
        </div>
      )}
      <Input name="key" label="Routing key" />
      <Pairs name="arguments" label="Arguments" noun="argument" suggestions={["x-match"]} />
    </Action>
  );
}

const sharedColumns: Column<Binding>[] = [
  codeColumn("Routing key", "routing_key"),
  { title: "Arguments", sort: "arguments", cell: (binding) => <FieldChips fields={binding.arguments} /> },
  { title: "", cell: (binding) => binding.source !== "" && <Unbind binding={binding} /> },
];

const identify = (b: Binding) => [b.source, b.destination_type, b.destination, b.properties_key];

export function BindingsTo({ to, type, url }: { to: Named; type: Ends["destination_type"]; url: string }) {
  return (
    <PagedList<Binding>
      title={`Bindings to this ${type}`}
      scope="in-"
      filter="Filter bindings to it"
      url={url}
      actions={<Bind known={{ vhost: to.vhost, destination: to.name, destination_type: type }} />}
      columns={[
        { title: "From", sort: "source", cell: (b) => <ExchangeLink vhost={b.vhost} name={b.source} /> },
        ...sharedColumns,
      ]}
      identify={identify}
      empty={<Empty title="No exchange is bound to this one" />}
    />
  );
}

function destination({ vhost, destination: name, destination_type: type }: Binding) {
  if (type === "queue") return <QueueLink vhost={vhost} name={name} />;
  return (
    <span class="row tight">
      <ExchangeLink vhost={vhost} name={name} /> <Badge>exchange</Badge>
    </span>
  );
}

export function BindingsFrom({ from, url }: { from: Named; url: string }) {
  return (
    <PagedList<Binding>
      title="Bindings from this exchange"
      filter="Filter bindings"
      sortedBy="destination,routing_key"
      url={url}
      actions={<Bind known={{ vhost: from.vhost, source: from.name }} />}
      columns={[{ title: "To", sort: "destination", cell: destination }, ...sharedColumns]}
      identify={identify}
      empty={<Empty title="No bindings">Nothing is bound to {quoted(exchangeLabel(from.name))} yet.</Empty>}
    />
  );
}
