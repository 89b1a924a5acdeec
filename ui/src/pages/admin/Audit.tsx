import { useResource } from "../../api/useResource";
import { Card } from "../../components/layout";
import { Filter } from "../../components/PagedList";
import { Empty, Loaded } from "../../components/states";
import { Table, type Column } from "../../components/Table";
import { VhostFilter } from "../../components/vhosts";
import { count, dateTime, nameText, valueText } from "../../lib/format";
import { place, queryString, setQuery } from "../../lib/location";

type AuditRecord = Record<"node" | "user" | "address" | "protocol" | "action" | "vhost" | "name" | "reason", string> & {
  time: number;
  details: Record<string, unknown>;
};

const SHOWN = 200;
const POLL_MS = 15000;

function detailsText({ reason, details }: AuditRecord): string {
  const pairs = Object.entries(details).map(([name, value]) => `${name}: ${valueText(value)}`);
  return reason || pairs.join(", ");
}

const columns: Column<AuditRecord>[] = [
  { title: "Time", cell: ({ time }) => dateTime(time) },
  { title: "User", cell: ({ user }) => <span class="name">{nameText(user)}</span> },
  { title: "Action", cell: ({ action }) => action },
  { title: "Name", cell: ({ name }) => name && <span class="name">{nameText(name)}</span> },
  { title: "Virtual host", cell: ({ vhost }) => vhost && <span class="name muted">{nameText(vhost)}</span> },
  { title: "From", minor: true, cell: ({ protocol, address, node }) => `${protocol} ${address}`.trim() || node },
  { title: "Details", minor: true, cell: (record) => <span class="name muted">{detailsText(record)}</span> },
];

export function Audit() {
  const { vhost, name, user, until } = place.use().query;
  const url = "audit" + queryString({ vhost, name, user, until, limit: `${SHOWN}` });
  const resource = useResource<AuditRecord[]>(url, POLL_MS);
  const filter = (key: string) => (text: string) => setQuery({ [key]: text, until: undefined }, { replace: true });
  return (
    <Card title="Audit trail" note="Who changed definitions or acted on messages, on any node, newest first.">
      <div class="toolbar">
        <Filter label="Whole name of a queue or other object" name="name" onChange={filter("name")} />
        <Filter label="Whole name of a user" name="user" onChange={filter("user")} />
        <VhostFilter />
      </div>
      <Loaded resource={resource}>
        {(records) => (
          <>
            <Table
              columns={columns}
              rows={records}
              identify={(record) => records.indexOf(record)}
              empty={<Empty title="No records" />}
            />
            {(until || records.length === SHOWN) && (
              <footer>
                <span class="muted">{count(records.length)} records</span>
                <div class="row">
                  <button disabled={!until} onClick={() => setQuery({ until: undefined })}>
                    Newest
                  </button>
                  <button disabled={records.length < SHOWN} onClick={() => setQuery({ until: olderThan(records) })}>
                    Older
                  </button>
                </div>
              </footer>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}

/** The next page starts with the last millisecond of this one, unless that fills a page. */
function olderThan(records: AuditRecord[]): string {
  const last = records[records.length - 1]!.time;
  return `${last === records[0]!.time ? last - 1 : last}`;
}
