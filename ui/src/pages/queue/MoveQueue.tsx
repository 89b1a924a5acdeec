import { api, hasTag } from "../../api/client";
import type { ClusterNode, Queue } from "../../api/types";
import { useResource } from "../../api/useResource";
import { Action } from "../../components/Action";
import { Choice, type Entries } from "../../components/fields";
import { quoted } from "../../lib/format";

interface Props {
  queue: Queue;
  url: string;
}

function Cancel({ queue, url }: Props) {
  async function run() {
    await api.delete(`${url}/node`);
    return "Stopped the move.";
  }
  return (
    <Action label="Stop moving" title={`Stop moving ${quoted(queue.name)}?`} run={run}>
      <p>The queue stays on {queue.node}, with all its messages.</p>
    </Action>
  );
}

function Begin({ queue, url }: Props) {
  const { data = [] } = useResource<ClusterNode[]>("nodes");
  const others = data.flatMap(({ name, running, being_drained }) =>
    running && !being_drained && name !== queue.node ? name : [],
  );
  async function run({ text }: Entries) {
    await api.put(`${url}/node`, { node: text("node") });
    return `Moving ${quoted(queue.name)} to ${text("node")}. “Replicas” shows where it is.`;
  }
  return others.length === 0 ? null : (
    <Action label="Move to node" title={`Move ${quoted(queue.name)} to another node?`} submit="Move" run={run}>
      <p>Its messages, consumers and unacknowledged deliveries all stay. Clients see a short pause.</p>
      <Choice name="node" label="To node" options={others} required />
    </Action>
  );
}

export function MoveQueue(props: Props) {
  const { type, exclusive, moving_to } = props.queue;
  if (type !== "classic" || exclusive || !hasTag("administrator")) return null;
  return moving_to ? <Cancel {...props} /> : <Begin {...props} />;
}
