// A queue's page: declaring, publishing, getting, and the dialogs that destroy.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import type { Locator } from "playwright-core";
import { eventually } from "./broker";
import { pair, showsTexts, task, type Operator } from "./operator";

type Row = Parameters<typeof pair>;

const rows =
  (...all: Row[]) =>
  async (dialog: Locator) => {
    for (const row of all) await pair(...row)(dialog);
  };

async function isRefused(op: Operator, reason: RegExp, ...submission: Parameters<Operator["submit"]>) {
  await op.sees(reason, (await op.submit(...submission)).getByRole("alert"));
  await op.page.keyboard.press("Escape");
}

task("Publish sends what was typed, or says what is wrong with it", async (op) => {
  await op.fillQueue("jobs", []);
  await op.openQueue("jobs");
  const publish = op.button("Publish");
  await isRefused(op, /no property 'mesage_id'/, publish, {}, pair("property", "mesage_id", "1"));
  await isRefused(op, /Two rows have the name “a”/, publish, {}, rows(["header", "a", "1"], ["header", "a", "2"]));
  await isRefused(op, /has no name/, publish, {}, pair("header", "", "1"));
  await op.holds("jobs", 0);

  const typed = { message_id: "007", correlation_id: "1e3", type: '"x"', priority: "3", delivery_mode: "1" };
  const properties = Object.entries(typed).map(([name, value]): Row => ["property", name, value]);
  await op.act(
    publish,
    {},
    rows(...properties, ["header", "id", "007"], ["header", "v", "1.10"], ["header", "n", "7"]),
  );
  const [message] = (await op.broker.call("POST", ["queues", op.vhost, "jobs", "browse"], {})).messages;
  const headers = { id: "007", v: "1.10", n: 7 };
  assert.deepEqual(message.properties, { ...typed, priority: 3, delivery_mode: 1, headers });
});

task("a publish that one of two queues refuses says that the other has it", async (op) => {
  await op.fillQueue("open", []);
  await op.fillQueue("full", [], { "x-max-length": 0, "x-overflow": "reject-publish" });
  for (const queue of ["open", "full"]) await op.amqp.bindQueue(queue, "amq.fanout", "");
  await op.open(["exchanges", op.vhost, "amq.fanout"]);
  await isRefused(op, /stored in 1 of the 2 queues.*'full'/, op.button("Publish"));
});

task("messages that Get has removed outlast the tab, another Get and the queue, and can be saved", async (op) => {
  const { page } = op;
  await op.fillQueue("jobs", ["first", "second"]);
  await op.openQueue("jobs", "get");
  await op.act(op.button("Get messages"), { "Acknowledge them": true });
  await op.link("Settings").click();
  await op.link("Get messages").click();
  await op.act(op.button("Get messages"));
  await showsTexts(page.locator(".message-summary code"), ["second", "first"]);

  await op.act(op.button("Delete"));
  await op.openQueue("jobs");
  await op.sees("has no queue of this name");
  await op.sees("Save it to keep it");
  const [download] = await Promise.all([page.waitForEvent("download"), op.button("Save all").last().click()]);
  assert.equal(JSON.parse(await readFile(await download.path(), "utf8"))[0].payload, "first");
  await page.getByText("Save it to keep it").waitFor({ state: "detached" });
});

task("Get says when it stopped at its size limit, and when the queue is paused", async (op) => {
  await op.fillQueue("films", Array(4).fill("x".repeat(11 << 20)));
  await op.openQueue("films", "get");
  await op.act(op.button("Get messages"), { "How many": "4" });
  await op.sees("one Get takes at most 32 MiB", op.page.getByRole("region", { name: "3 messages got" }));
  await op.act(op.button("Pause"));
  await isRefused(op, /is paused/, op.button("Get messages"));
});

task("Purge and Delete count delayed messages", async (op) => {
  await op.fillQueue("jobs", ["a", "b", "c"], { "x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000 });
  await op.broker.call("POST", ["queues", op.vhost, "jobs", "get"], { count: 2, ackmode: "reject_requeue_true" });
  await op.openQueue("jobs");
  await op.button("Delete").click();
  await op.sees("3 now: 1 ready, 2 delayed", op.page.getByRole("dialog"));
  await op.page.keyboard.press("Escape");
  await op.act(op.button("Purge"), {}, (dialog) => op.sees("3 now: 1 ready, 2 delayed", dialog));
  await op.sees("Purged 3 messages");
});

task("the Pause dialog still pauses when somebody else has paused first", async (op) => {
  await op.fillQueue("jobs", []);
  await op.openQueue("jobs");
  await op.act(op.button("Pause"), {}, async (dialog) => {
    await op.broker.call("POST", ["queues", op.vhost, "jobs", "pause"], {});
    await op.page.locator(".page-header .state", { hasText: "paused" }).waitFor();
    await op.sees("Pause deliveries", dialog);
  });
  assert.equal((await op.queue("jobs")).paused, true);
});

task("declaring refuses two types, and says when the thing was there already", async (op) => {
  await op.fillQueue("jobs", [], { "x-queue-type": "classic" });
  await op.open(["queues"], { vhost: op.vhost });
  const classic = pair("argument", "x-queue-type", "classic");
  await isRefused(
    op,
    /same as the argument x-queue-type/,
    op.button("Add queue"),
    { Name: "new", Type: "quorum" },
    classic,
  );
  await op.act(op.button("Add queue"), { Name: "jobs" });
  await op.sees("Queue “jobs” already exists");

  await op.amqp.assertExchange("orders", "topic");
  await op.amqp.bindQueue("jobs", "orders", "a b.#");
  await op.open(["exchanges"], { vhost: op.vhost });
  await op.act(op.button("Add exchange"), { Name: "orders", Type: "topic" });
  await op.sees("Exchange “orders” already exists");
  await op.act(op.button("Add binding").first(), { Named: "jobs", "Routing key": "a b.#" });
  await op.sees("That binding already exists");
});

task("a queue's page has its finding although fifty others have the same", async (op) => {
  const queues = Array.from({ length: 60 }, (_, i) => ({
    name: `q${i}`,
    arguments: { "x-dead-letter-exchange": "gone" },
  }));
  await op.broker.call("POST", ["definitions", op.vhost], { queues });
  await op.fillQueue("last", [], { "x-dead-letter-exchange": "gone" });
  await eventually(async () =>
    assert.ok((await op.broker.call("GET", ["doctor", op.vhost])).omitted.dead_letters_lost),
  );
  await op.openQueue("last");
  await op.sees("'last'", op.region("Findings"));
});
