import type { Unroutable } from "../api/types";
import { codeColumn, countColumn } from "../components/columns";
import { ExchangeLink, explainHref } from "../components/links";
import { PagedList } from "../components/PagedList";
import type { Column } from "../components/Table";
import { vhostColumn } from "../components/vhosts";
import { useResource } from "../api/useResource";
import { dateTime } from "../lib/format";

function explanation({ vhost, exchange, routing_key, headers }: Unroutable) {
  return (
    <a href={explainHref({ vhost, name: exchange }, routing_key, headers ?? {})}>
      {headers || exchange === "" ? "Explain" : "Explain without its headers"}
    </a>
  );
}

const columns: Column<Unroutable>[] = [
  {
    title: "Exchange",
    sort: "exchange",
    cell: ({ vhost, exchange }) => <ExchangeLink vhost={vhost} name={exchange} />,
  },
  codeColumn("Routing key", "routing_key"),
  vhostColumn,
  countColumn("Messages", "count"),
  { title: "Last seen", sort: "last_at", numeric: true, minor: true, cell: ({ last_at }) => dateTime(last_at) },
  { title: "", cell: explanation },
];

export function UnroutableMessages() {
  const { data } = useResource<unknown[]>("unroutable?columns=count");
  return !data?.length ? null : (
    <PagedList
      title="Unroutable messages"
      note="These were published lately and reached no queue."
      filter="Filter unroutable messages"
      scope="lost-"
      url="unroutable"
      columns={columns}
      identify={(u) => [u.vhost, u.exchange, u.routing_key]}
      empty={null}
    />
  );
}
