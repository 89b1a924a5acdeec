import { useState } from "preact/hooks";
import type { Finding } from "../api/types";
import { href, place } from "../lib/location";
import { Badge } from "./figures";
import { exchangeView } from "./links";

const SHOWN_AT_FIRST = 4;

function subject({
  vhost,
  queue,
  exchange,
  connection,
  channel,
  policy,
  user,
}: Finding): [string, string[]] | undefined {
  if (channel) return ["Open channel", ["channels", `${connection} (${channel})`]];
  if (vhost && queue) return ["Open queue", ["queues", vhost, queue]];
  if (vhost && exchange !== undefined) return ["Open exchange", exchangeView({ vhost, name: exchange })];
  if (policy) return ["Open policies", ["admin", "policies"]];
  return user ? ["Open users", ["admin", "users"]] : undefined;
}

function Item({ finding }: { finding: Finding }) {
  const [label, path] = subject(finding) ?? [];
  return (
    <li>
      <Badge tone={finding.severity}>{finding.severity}</Badge>
      <div>
        <strong>{finding.message}</strong>
        <p class="muted">{finding.remedy}</p>
      </div>
      {path && href(place.value.path.slice(0, path.length)) !== href(path) && <a href={href(path)}>{label}</a>}
    </li>
  );
}

export function Findings({ findings }: { findings: Finding[] }) {
  const [all, setAll] = useState(false);
  return (
    <>
      <ul class="findings">
        {findings.slice(0, all ? undefined : SHOWN_AT_FIRST).map((finding) => (
          <Item finding={finding} />
        ))}
      </ul>
      {findings.length > SHOWN_AT_FIRST && (
        <footer>
          <button class="link" onClick={() => setAll(!all)}>
            {all ? "Show fewer" : `Show all ${findings.length}`}
          </button>
        </footer>
      )}
    </>
  );
}
