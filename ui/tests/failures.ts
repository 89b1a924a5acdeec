import assert from "node:assert/strict";
import { connect } from "amqplib";
import { task } from "./operator";

task(
  "every page says which nodes are silent, and nothing of theirs is called closed",
  async (op) => {
    const [b, c] = [op.peers[0]!, op.peers[1]!];
    const client = await connect(b.amqpUrl, { clientProperties: { connection_name: "distant" } });
    client.on("error", () => {});
    await op.broker.call("PUT", ["queues", op.vhost, "stranded"], { durable: true, node: b.name });
    await op.open(["connections"]);
    await op.link("distant").click();
    const dialog = await op.submit(op.button("Close connection"), {}, async () => void b.freeze());
    await op.sees("may still be open", dialog);
    await op.page.keyboard.press("Escape");
    await op.sees("may still be open", op.page.locator("main"));
    assert.equal(await op.page.getByText("has closed").count(), 0);

    for (const section of ["Channels", "Admin", "Overview"]) {
      await op.link(section).click();
      await op.sees(`Node ${b.name} does not answer`);
    }
    await op.sees("Queue 'stranded' is unavailable", op.region("Findings"));
    c.freeze();
    await op.sees("is without a majority");
    await op.sees("which is no majority", op.region("Findings"));

    for (const node of op.peers) node.thaw();
    await op.page.getByText("not answer").waitFor({ state: "detached" });
    await client.close();
  },
  { ownCluster: true },
);
