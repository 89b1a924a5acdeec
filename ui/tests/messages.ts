import assert from "node:assert/strict";
import { eventually } from "./broker";
import { pair, showsTexts, task } from "./operator";

const numbered = (count: number) => Array.from({ length: count }, (_, i) => `order ${i}`);

task("a payment that failed twice is found in the parking lot with its history, and moved back", async (op) => {
  const { amqp, page } = op;
  await amqp.assertQueue("payments", { deadLetterExchange: "", deadLetterRoutingKey: "payments.retry" });
  await amqp.assertQueue("payments.retry", {
    messageTtl: 20,
    deadLetterExchange: "",
    deadLetterRoutingKey: "payments",
  });
  await op.fillQueue("payments.parking-lot", numbered(30));

  let bankIsUp = false;
  const paid: string[] = [];
  await amqp.consume("payments", (message) => {
    if (!message) return;
    const failures = message.properties.headers?.["x-death"]?.find(({ queue }) => queue === "payments")?.count ?? 0;
    if (bankIsUp) paid.push(message.content.toString());
    else if (failures < 2) return amqp.reject(message, false);
    else amqp.sendToQueue("payments.parking-lot", message.content, message.properties);
    amqp.ack(message);
  });
  amqp.sendToQueue("payments", Buffer.from('{"payment":4711}'));
  await op.holds("payments.parking-lot", 31);

  await op.open(["queues"]);
  await op.link("payments.parking-lot").click();
  await op.link("Messages").click();
  await page.getByLabel("Body contains").fill("4711");
  await page.keyboard.press("Enter");
  const history = op.region("History").getByRole("listitem");
  await op.sees("Expired in payments.retry, twice", history.first());
  await op.sees("Rejected by a consumer of payments, twice", history.last());

  bankIsUp = true;
  assert.equal(await op.button("Replay this message").count(), 0); // a consumer published it, not the broker
  await op.act(op.button("Move this message"), { "To queue": "payments" });
  await op.sees("1 moved", op.region("Moves and replays"));
  await op.sees("No message matches");
  await eventually(async () => assert.deepEqual(paid, ['{"payment":4711}']));
  await op.holds("payments.parking-lot", 30);
});

task("browsing pages through a queue and searches headers without touching it", async (op) => {
  await op.fillQueue("orders", numbered(25), { "x-queue-type": "quorum" });
  await op.fillQueue("orders", ["special"], { "x-queue-type": "quorum" }, { headers: { tenant: "acme" } });
  const bodies = op.page.locator(".message-summary code");
  await op.openQueue("orders", "messages");
  await showsTexts(bodies, numbered(20));
  await op.button("Next").click();
  await op.page.reload();
  await showsTexts(bodies, [...numbered(25).slice(20), "special"]);
  await op.button("Previous").click();
  await showsTexts(bodies, numbered(20));

  await op.page.getByLabel("Header value is").fill("acme");
  await op.button("Search").click();
  await showsTexts(bodies, ["special"]);
  await op.sees("tenant", op.region("Headers"));

  const first = await op.amqp.get("orders");
  assert.ok(first);
  assert.deepEqual([first.content.toString(), first.fields.redelivered], ["order 0", false]);
});

task("JSON is indented with every digit kept, and binary is shown in hex", async (op) => {
  const headers = { id: { "!": "long", value: 9007199254740993n } };
  await op.fillQueue("json", ['{"id":9007199254740993,"note":"a, {b}: \\"c\\"","tags":[],"in":[1]}'], {}, { headers });
  await op.fillQueue("binary", [Buffer.from([0xff, 0x00, 0x41])]);
  const body = op.region("Body").locator("pre");
  await op.openQueue("json", "messages");
  await showsTexts(body, [
    '{\n  "id": 9007199254740993,\n  "note": "a, {b}: \\"c\\"",\n  "tags": [],\n  "in": [\n    1\n  ]\n}',
  ]);
  await op.sees("9007199254740993", op.region("Headers"));
  await op.openQueue("binary", "messages");
  await op.sees("0000 ff 00 41 ··A", body);
  await op.button("Base64").click();
  await showsTexts(body, ["/wBB"]);
});

task("a move takes only what matches, and at most the number given", async (op) => {
  await op.fillQueue("from", numbered(20));
  await op.fillQueue("to", []);
  await op.open(["queues", op.vhost, "from", "messages"], { body: "order 1" });
  await op.sees(/nowhere/, (await op.submit(op.button("Move matches"), { "To queue": "nowhere" })).getByRole("alert"));
  await op.page.keyboard.press("Escape");
  await op.act(op.button("Move matches"), { "To queue": "to", "At most": "2" });
  await op.sees("2 moved");
  await op.openQueue("to", "messages");
  await showsTexts(op.page.locator(".message-summary code"), ["order 1", "order 10"]);
});

task("each of the four ways to get a message does what it says", async (op) => {
  await op.fillQueue("dead", []);
  await op.fillQueue("work", numbered(3), { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
  await op.openQueue("work", "get");
  for (const [mode, body, ready, dead] of [
    ["Put them back", "order 0", 3, 0],
    ["Reject and requeue", "order 0", 3, 0],
    ["Reject them", "order 0", 2, 1],
    ["Acknowledge them", "order 1", 1, 1],
  ] as const) {
    await op.act(op.button("Get messages"), { [mode]: true });
    await showsTexts(op.region("Body").locator("pre").first(), [body]);
    await op.holds("work", ready);
    await op.holds("dead", dead);
  }
});

task("a message published to a delayed exchange can be browsed while it waits", async (op) => {
  await op.amqp.assertExchange("later", "x-delayed-message", { arguments: { "x-delayed-type": "fanout" } });
  await op.fillQueue("reminders", []);
  await op.amqp.bindQueue("reminders", "later", "");
  await op.open(["exchanges", op.vhost, "later", "messages"]);
  await op.act(op.button("Publish"), { Body: "wake up" }, pair("header", "x-delay", "600000"));
  await op.sees("wake up", op.region("Body"));
  await op.sees("Due");
  await op.holds("reminders", 0);
});
