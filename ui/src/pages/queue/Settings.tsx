import type { Queue, Setting } from "../../api/types";
import { Badge, FieldList } from "../../components/figures";
import { Card } from "../../components/layout";
import { Empty } from "../../components/states";
import { Table, type Column } from "../../components/Table";
import { valueText } from "../../lib/format";

function source({ origin, policy }: Setting) {
  if (origin === "default") return <span class="muted">default</span>;
  return (
    <span class="row tight">
      <Badge tone={origin === "argument" ? "neutral" : "info"}>{origin.replace("_", " ")}</Badge> {policy}
    </span>
  );
}

const columns: Column<[string, Setting]>[] = [
  { title: "Setting", cell: ([name]) => name },
  { title: "Value", cell: ([, { value }]) => <code class="name">{valueText(value)}</code> },
  { title: "Comes from", cell: ([, setting]) => source(setting) },
];

export function Settings({ queue }: { queue: Queue }) {
  return (
    <>
      <Card
        title="Settings in effect"
        note="Arguments, policies and defaults, after merging. Times are in milliseconds."
      >
        <Table
          columns={columns}
          rows={Object.entries(queue.effective_settings ?? {})}
          identify={([name]) => name}
          empty={<Empty title="No setting applies" />}
        />
      </Card>
      <Card title="Arguments as declared">
        <FieldList fields={queue.arguments} />
      </Card>
    </>
  );
}
