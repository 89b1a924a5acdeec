// The Messages tab: finding, reading, saving and moving.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { showsTexts, task, type Operator } from "./operator";

const numbered = (count: number, from = 0) => Array.from({ length: count }, (_, i) => `order ${from + i}`);
const bodies = (op: Operator) => op.page.locator(".message-summary code");
const field = (op: Operator, label: string) => op.page.getByLabel(label, { exact: true });

task("the Messages tab follows the queue, except under a reader, and says when a page has emptied", async (op) => {
  await op.page.clock.install();
  await op.fillQueue("orders", []);
  await op.openQueue("orders", "messages");
  await op.sees("No messages are waiting");
  await op.fillQueue("orders", numbered(22));
  await op.page.clock.fastForward(3000);
  await showsTexts(bodies(op), numbered(20));

  await op.button("Next").click();
  await op.page.getByRole("button", { name: "order 21" }).click();
  await op.sees(/2 messages, as of/);
  for (let i = 0; i < 22; i++) {
    const message = await op.amqp.get("orders");
    if (message && i >= 20) op.amqp.ack(message);
  }
  op.amqp.nackAll();
  await op.holds("orders", 20);
  await op.page.clock.fastForward(3000);
  await op.sees("order 21", op.region("Body"));
  await op.button("Refresh").click();
  await op.sees("No messages from here on");
  await op.button("Go to the first page").click();
  await showsTexts(bodies(op), numbered(20));
});

task("a priority queue does not pass its order off as that of delivery", async (op) => {
  for (const priority of [1, 5]) await op.fillQueue("jobs", [`${priority}`], { "x-max-priority": 5 }, { priority });
  await op.openQueue("jobs", "messages");
  await op.sees("Consumers get higher priorities first");
  await showsTexts(op.page.locator(".message-summary .badge"), ["priority 1", "priority 5"]);
});

task("a message is found by its ids, another property or a decimal", async (op) => {
  const amount = { "!": "decimal", value: { places: 2, digits: 1990 } };
  await op.fillQueue("orders", ["a"], {}, { messageId: "007" });
  await op.fillQueue("orders", ["b"], {}, { correlationId: "007" });
  await op.fillQueue("orders", ["c"], {}, { appId: "shop" });
  await op.fillQueue("orders", ["d"], {}, { headers: { amount } });
  await op.openQueue("orders", "messages");
  for (const [label, text, body] of [
    ["Message id is", "007", "a"],
    ["Correlation id is", "007", "b"],
    ["Property value is", "shop", "c"],
    ["Header value is", "19.9", "d"],
  ] as const) {
    await field(op, label).fill(text);
    await op.button("Search").click();
    await showsTexts(bodies(op), [body]);
    await field(op, label).clear();
  }
});

task("a long body can be read to its end and saved byte for byte", async (op) => {
  const binary = Buffer.from(Array.from({ length: 70_000 }, (_, i) => i % 251));
  await op.fillQueue("text", ["é".repeat(60_000) + "the end"]);
  await op.fillQueue("binary", [binary]);
  await op.openQueue("text", "messages");
  await op.button("Show all").click();
  await op.sees(/the end$/, op.region("Body"));

  await op.openQueue("binary", "messages");
  await op.sees("The first 4 KiB of 68.4 KiB");
  const [download] = await Promise.all([op.page.waitForEvent("download"), op.button("Save").click()]);
  assert.deepEqual(await readFile(await download.path()), binary);
});

task("a move goes by the search as typed, and shows it with its count", async (op) => {
  await op.fillQueue("from", numbered(30));
  await op.fillQueue("to", []);
  await op.openQueue("from", "messages");
  await op.button("Move all").click();
  await op.sees("every waiting message: 30 now");
  await op.page.keyboard.press("Escape");

  await field(op, "Body contains").fill("order 2");
  await op.act(op.button("Move matches"), { "To queue": "to" }, async (dialog) => {
    await op.sees("11 messages match now", dialog);
    await op.sees("order 2", dialog);
  });
  await op.sees("Moved 11 messages.");
  await op.holds("from", 19);
});

task("a replay says what it left, and why it failed", async (op) => {
  const toParked = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked" };
  await op.fillQueue("parked", ["never died"]);
  await op.fillQueue("work", ["a", "b"], toParked);
  await op.broker.call("POST", ["queues", op.vhost, "work", "get"], { count: 2, ackmode: "reject_requeue_false" });
  await op.holds("parked", 3);
  const limit = (length: number) =>
    op.broker.call("PUT", ["policies", op.vhost, "cap"], { pattern: "work", definition: { "max-length": length } });

  await limit(0);
  await op.openQueue("parked", "messages");
  const dialog = await op.submit(op.button("Replay all"));
  await op.sees(/Replayed 0 messages.*is full/, dialog.getByRole("alert"));
  await op.page.keyboard.press("Escape");
  await limit(5);
  await op.act(op.button("Replay all"));
  await op.sees(/Replayed 2 messages.*Skipped 1: never dead-lettered/);
  await op.sees("Skipped 1: never dead-lettered", op.region("Moves and replays"));
});

task("a stream is browsed from its end, an offset or a time, and is no backlog once read", async (op) => {
  const { page } = op;
  const stream = { "x-queue-type": "stream" };
  await op.fillQueue("log", numbered(45), stream);
  const second = Math.ceil((Date.now() + 10) / 1000) * 1000;
  await sleep(second + 10 - Date.now());
  await op.fillQueue("log", numbered(5, 45), stream);
  const offsets = page.locator(".message-summary .offset");
  const range = (from: number, count: number) => Array.from({ length: count }, (_, i) => `${from + i}`);
  async function startAt(start: string, label?: string, value?: string) {
    await field(op, "Start at").selectOption(start);
    if (label) await field(op, label).fill(value!);
    await op.button("Search").click();
  }

  await op.openQueue("log", "messages");
  await startAt("the newest");
  await showsTexts(offsets, range(30, 20));
  await op.button("Previous").click();
  await showsTexts(offsets, range(10, 20));
  await startAt("an offset", "Offset", "48");
  await showsTexts(bodies(op), numbered(2, 48));
  const local = new Date(second - new Date(second).getTimezoneOffset() * 60_000).toISOString();
  await startAt("a time", "Local time", local.slice(0, 19).replace(/:00$/, ""));
  await showsTexts(offsets, range(45, 5));

  await op.amqp.prefetch(100);
  const reader = { consumerTag: "reader", arguments: { "x-stream-offset": "first" } };
  await op.amqp.consume("log", (message) => op.amqp.ack(message!), reader);
  await op.link("Overview").last().click();
  await showsTexts(op.row("reader").locator("td.numeric").last(), ["0"]);
  await op.sees(/^0$/, page.getByRole("group", { name: "Unread" }));
  assert.equal(await page.getByText("Ready").count(), 0);
  await op.open(["queues"], { vhost: op.vhost });
  await op.sees("50 stored", op.row("log"));
});

task("a running move does not just vanish when its node does", async (op) => {
  await op.fillQueue("from", []);
  let transfers = [{ id: "1", kind: "move", source: "from", destination: "to", state: "running", moved: 7 }];
  await op.page.route(/api\/transfers/, (route) => route.fulfill({ json: transfers }));
  await op.openQueue("from", "messages");
  await op.sees("running", op.row("Move to to"));
  transfers = [];
  await op.sees(/Its node has stopped.*unknown.*7 moved/, op.region("Moves and replays"));
  await op.page.unrouteAll({ behavior: "wait" });
});
