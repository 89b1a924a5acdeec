// Rehearsing a replay, and moving a classic queue to another node.
import assert from "node:assert/strict";
import { task } from "./operator";

const deadLettersTo = (queue: string) => ({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue });

task("a replay to the first queue is rehearsed, and then done at a rate", async (op) => {
  await op.fillQueue("parked", []);
  await op.fillQueue("retry", [], { "x-message-ttl": 0, ...deadLettersTo("parked") });
  await op.fillQueue("work", ["a", "b"], deadLettersTo("retry"));
  await op.broker.call("POST", ["queues", op.vhost, "work", "get"], { count: 2, ackmode: "reject_requeue_false" });
  await op.holds("parked", 2);
  await op.openQueue("parked", "messages");

  await op.act(op.button("Replay all"), { "To the first queue": true, "Dry run": true });
  await op.sees("2 would move", op.region("Moves and replays"));
  await op.sees("2 to “work”", op.region("Moves and replays"));
  assert.equal((await op.queue("parked")).messages_ready, 2);

  await op.act(op.button("Replay all"), { "To the first queue": true, "Messages a second": "50" });
  await op.holds("work", 2);
  assert.equal((await op.broker.call("GET", ["transfers", op.vhost]))[0].rate, 50);
});

task(
  "the overview shows zones, and a classic queue is moved to another node",
  async (op) => {
    await op.fillQueue("jobs", ["kept"]);
    await op.open([]);
    await op.sees("zone-b", op.region("Nodes"));
    await op.openQueue("jobs");
    await op.act(op.button("Move to node"), { "To node": "c@localhost" });
    await op.sees("c@localhost", op.region("Replicas"));
    await op.holds("jobs", 1);
  },
  { ownCluster: true },
);
