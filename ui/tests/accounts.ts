// Where a queue's messages went, who sent them, and dealing with one that a consumer holds.
import { showsTexts, task } from "./operator";

task("a queue's page says what it discarded and who published", async (op) => {
  await op.fillQueue("orders", ["a", "b", "c", "d", "e"], { "x-max-length": 2 });
  await op.holds("orders", 2);
  await op.openQueue("orders");
  await op.sees(/is discarding messages.*3 over the length limit/);
  await showsTexts(op.region("Where messages went").locator("td.numeric"), ["5", "− 3", "2"]);
  await op
    .region("Publishers")
    .getByRole("link", { name: /127\.0\.0\.1/ })
    .click();
  await op.region("Publishes").getByRole("link").click();
  await op.sees("orders", op.region("Routed to"));
});

task("a queue's page says which keys are blocked, and by whom", async (op) => {
  await op.fillQueue("ledger", [], { "x-ordering-header": "account", "x-deduplication-window": 600000 });
  for (const messageId of ["1", "2", "2", "3"])
    op.amqp.sendToQueue("ledger", Buffer.from("entry"), { messageId, headers: { account: "<b>ada</b>" } });
  await op.amqp.consume("ledger", () => {}, { consumerTag: "teller" });
  await op.openQueue("ledger");
  await op.sees("<b>ada</b>", op.region("Blocked keys"));
  await op.sees(/consumer “teller”/, op.region("Blocked keys"));
  await op.sees(/2 messages behind another/);
  await op.sees(/dropped 1 duplicate, and remembers 3 ids/);
});

task("a held message is found and dead-lettered, and its consumer cancelled", async (op) => {
  await op.fillQueue("parked", []);
  await op.fillQueue("orders", ["poison"], { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked" });
  await op.amqp.consume("orders", () => {}, { consumerTag: "worker" });
  await op.openQueue("orders", "messages");
  await op.sees(/consumer “worker”/);
  await op.act(op.button("Dead-letter"));
  await op.holds("parked", 1);
  await op.sees("No messages are waiting");

  await op.openQueue("orders");
  await op.sees("Removed by an operator");
  await op.act(op.button("Cancel consumer"));
  await op.sees("No consumers");
});
