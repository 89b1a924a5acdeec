import assert from "node:assert/strict";
import { eventually } from "./broker";
import { pair, showsTexts, task } from "./operator";

task("a queue is added, published to, paused, purged and deleted, and each asks first", async (op) => {
  const { page } = op;
  await op.open(["queues"], { vhost: op.vhost });
  await op.sees("No queues yet");
  await op.act(op.button("Add queue"), { Name: "jobs", Type: "quorum" }, pair("argument", "x-max-length", "5"));
  await op.sees("leader", op.region("Replicas"));
  assert.deepEqual((await op.queue("jobs")).arguments, { "x-queue-type": "quorum", "x-max-length": 5 });

  await op.act(op.button("Publish"), { Body: "hello" }, pair("property", "correlation_id", "42"));
  await showsTexts(page.getByRole("group", { name: "Ready" }), ["Ready1"]);
  const [message] = (await op.broker.call("POST", ["queues", op.vhost, "jobs", "browse"], {})).messages;
  assert.deepEqual([message.payload, message.properties.correlation_id], ["hello", "42"]);

  await op.act(op.button("Pause"));
  assert.equal((await op.queue("jobs")).paused, true);
  await op.act(op.button("Resume"));
  assert.equal((await op.queue("jobs")).paused, false);

  await op.button("Purge").click();
  await page.keyboard.press("Enter"); // Cancel has the focus
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await op.holds("jobs", 1);
  await op.act(op.button("Purge"));
  await op.holds("jobs", 0);

  await op.act(op.button("Delete"));
  await op.openQueue("jobs");
  await op.sees("has no queue of this name");
});

task("a queue's page shows its consumers and where each setting came from", async (op) => {
  await op.broker.call("PUT", ["policies", op.vhost, "cap"], { pattern: "", definition: { "max-length": 1000 } });
  await op.fillQueue("jobs", ["a", "b", "c"], { "x-message-ttl": 600000 });
  await op.amqp.prefetch(2);
  await op.amqp.consume("jobs", () => {}, { consumerTag: "worker" });
  await op.openQueue("jobs");
  await op.sees("2 of 2", op.row("worker"));
  await op.sees(/\d m?s/, op.page.getByRole("group", { name: "Oldest message" }));
  await op.sees(/^1$/, op.region("Queued messages").locator(".u-legend"));
  await op.link("Settings").click();
  await showsTexts(op.row("max-length").getByRole("cell"), ["max-length", "1000", "policy cap"]);
  await op.sees("argument", op.row("message-ttl"));
});

task("an exchange is added, bound and unbound", async (op) => {
  await op.fillQueue("billing", []);
  const bindings = () => op.broker.call("GET", ["exchanges", op.vhost, "orders", "bindings", "source"]);
  await op.open(["exchanges"], { vhost: op.vhost });
  await op.act(op.button("Add exchange"), { Name: "orders", Type: "topic" });
  await op.act(op.button("Add binding").first(), { Named: "billing", "Routing key": "order/%.#" });
  assert.equal((await bindings())[0].routing_key, "order/%.#");
  await op.link("billing").click();
  await op.link("Bindings").click();
  await op.act(op.button("Unbind", op.row("orders")));
  assert.deepEqual(await bindings(), []);
});

task("the overview leads from a finding to its queue, and from a lost message to its route", async (op) => {
  const { page, amqp } = op;
  await amqp.assertExchange("orders", "topic");
  await op.fillQueue("billing", [], { "x-dead-letter-exchange": "misspelt" });
  await op.fillQueue("shipping", []);
  await amqp.bindQueue("billing", "orders", "order.paid");
  await amqp.bindQueue("shipping", "orders", "order.packed");
  amqp.publish("orders", "order.payed", Buffer.from(""));
  await amqp.waitForConfirms();

  await op.open([]);
  await op.sees("running", op.region("Nodes"));
  await op.region("Findings").getByRole("listitem").filter({ hasText: "misspelt" }).getByRole("link").click();
  await page.getByRole("heading", { name: "billing" }).waitFor();
  await page.goBack();

  const lit = page.getByRole("link", { name: "on the route" }).locator("title");
  await op.row("order.payed").getByRole("link", { name: "Explain" }).click();
  await op.sees("Reaches no queue");
  await showsTexts(lit, ["orders"]);
  await op.sees("missing exchange", op.link("exchange misspelt"));
  await page.getByLabel("Routing key").fill("order.paid");
  await op.button("Explain").click();
  await showsTexts(lit, ["orders", "billing"]);
  assert.equal(await page.locator(".line.lit").count(), 1);
  await op.holds("billing", 0);
});

task("a connection leads to its channel and can be closed with a reason", async (op) => {
  const closed = new Promise<Error>((resolve) => op.connection.once("close", resolve));
  await op.fillQueue("jobs", []);
  await op.amqp.consume("jobs", () => {});
  await op.open(["channels"], { vhost: op.vhost });
  await op.page.getByRole("link", { name: "(1)" }).click();
  await op.sees("jobs", op.region("Consumers"));
  await op.open(["connections"], { vhost: op.vhost });
  await op.link(`client of ${op.vhost}`).click();
  await op.act(op.button("Close connection"), { Reason: "déploiement ✓" });
  assert.match((await closed).message, /déploiement ✓/);
});

task("among 10,000 queues the broker filters, sorts and pages, and the URL keeps the view", async (op) => {
  const { page, vhost } = op;
  const name = (i: number) => `q-${String(i).padStart(4, "0")}`;
  const queues = Array.from({ length: 10_000 }, (_, i) => ({ name: name(i), durable: true }));
  await op.broker.call("POST", ["definitions", vhost], { queues });
  await op.fillQueue(name(7777), ["a"]);
  const names = page.locator("tbody a");
  const rowsSent: number[] = [];
  await page.route(/api\/queues\/.*page=/, async (route) => {
    const response = await route.fetch();
    rowsSent.push((await response.json()).items?.length ?? 0);
    await route.fulfill({ response });
  });

  await op.open(["queues"], { vhost, page: "999" });
  await op.sees("1–50 of 10,000");
  await op.button("Next").click();
  await showsTexts(names.first(), [name(50)]);
  await op.button("Ready").click();
  await showsTexts(names.first(), [name(7777)]);
  await page.keyboard.press("/");
  await page.keyboard.type("q-777");
  await eventually(async () => assert.equal(await names.count(), 10));
  await page.unrouteAll({ behavior: "wait" });
  assert.equal(Math.max(...rowsSent), 50);
  await page.reload();
  await showsTexts(names.first(), [name(7777)]);
  assert.equal(await page.getByRole("searchbox").inputValue(), "q-777");

  await op.open(["topology"], { vhost });
  await op.sees("9,880 more are not drawn");
  await page.getByRole("searchbox").fill(name(9999));
  await showsTexts(page.locator(".box title"), [name(9999)]);
});

task("the random and history exchanges are offered, explained and drawn without the keys they ignore", async (op) => {
  await op.fillQueue("jobs", []);
  const types = [
    ["x-random", "ignored", "Routes to one binding, at random"],
    ["x-local-random", "", "Routes to one queue on the publisher's node, at random"],
    ["x-recent-history", "ignored", "Routes to every binding, and gives a new one the last messages"],
  ] as const;
  for (const [type, key, meaning] of types) {
    await op.open(["exchanges"], { vhost: op.vhost });
    await op.act(op.button("Add exchange"), { Name: type, Type: type }, (dialog) => op.sees(meaning, dialog));
    await op.sees(meaning, op.page.locator(".about"));
    await op.act(op.button("Add binding").first(), { Named: "jobs", "Routing key": key });
  }
  await op.button("Delete").click();
  await op.sees("its history of recent messages");
  await op.button("Cancel").click();

  await op.open(["topology"], { vhost: op.vhost });
  const labels = async () => (await op.page.locator(".line text").allTextContents()).filter(Boolean).sort();
  await eventually(async () => assert.deepEqual(await labels(), ["at random", "at random, if local"]));
  await op.open(["topology"], { vhost: op.vhost, exchange: "x-random" });
  await op.sees("passes it to queue 'jobs', chosen at random.");
});
